"""The commands behind the manual. Run them from the checkout: `python -m scripts.speed.episode --help`.

A script is a module with `main(argv)` and a short run in tests/test_scripts.py. No script imports another.
"""
