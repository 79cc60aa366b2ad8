"""The NumPy back end: prints `loops` as a Python module of whole-array calls."""
