"""The `compute`, `schedule` and `loops` dialects, and the index expressions that they share."""
