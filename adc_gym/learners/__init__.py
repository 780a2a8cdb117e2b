"""Learners: whatever learns from a collection and predicts. `base.py` has the interface."""
