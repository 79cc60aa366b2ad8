"""Records as a winner what one wish makes of the plan or the graph in a file."""

import sys

import cinn_dialects as cinn
from cinn_dialects.tuning import Database, Record, jobs, tasks

program, wishes = cinn.load(sys.argv[1]), {sys.argv[2]: sys.argv[3]}
[task] = (tasks.graph_task_of if program.is_model else tasks.tasks_of)(
    program, None, tasks.Machine.here()
)
text = jobs.sketch(task, wishes).text
Database().add([Record(task.key, {}, text, "", "", "", wishes, [], 1.0, 2.0, won_at=1.0)])
