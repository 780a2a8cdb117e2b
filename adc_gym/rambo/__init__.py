"""RAMBO (Ding, Chen, Jia and Chen, UAI 2024): a learnt ranking of subsets, followed greedily.

docs/rambo.md says which parts are from the authors' poster and which are our reconstruction.
"""
