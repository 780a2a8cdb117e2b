"""The closed-form head. `learner.py` puts it in the loop, and `head.py` says how its parts fit together."""
