"""The operator library. Each operator is defined once, as formulas, and all else follows."""
