"""Passes on formulas."""
