"""From formulas and `schedule` ops to loops.

`plan.py` replays the primitives, `placement.py` infers each stage's loops and storage,
`legality.py` proves the result, and `emit.py` builds it. `auto/` writes schedules.
"""
