"""Formulas and stages in Python. The parser builds `.cinn` text through the same functions."""
