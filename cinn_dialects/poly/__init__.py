"""Exact questions about sets of iterations, which isl answers with a concrete witness."""
