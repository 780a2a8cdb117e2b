"""Pickers choose items. Each file here is one picker and defines `make(candidates, count, rng)`.

It returns `count` distinct indices into the candidates, best first; `count` is never more than there are.
"""
