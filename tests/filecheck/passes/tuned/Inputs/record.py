"""Records a winner, in canonical names, for the function in a file."""

import sys

import cinn_dialects as cinn
from cinn_dialects.tuning import Database, Record, tasks_of

TEXT = """schedule task {
  outer, inner = T1.split(i0, 8)
  T1.vectorize(inner)
  T0.compute_at(T1, outer)
}"""
[task] = tasks_of(cinn.load(sys.argv[1]))
Database().add([Record(task.key, {}, TEXT, "", "", "", {}, [], 1.0, 2.0, won_at=1.0)])
