"""The two strategies that share a budget out among tasks, and telling a win from noise."""

from types import SimpleNamespace

import numpy as np
import pytest

import cinn_dialects as cinn
from cinn_dialects.tuning import TaskScheduler, timing


def weighing(*weights, threshold=0.0):
    tasks = [SimpleNamespace(weight=weight) for weight in weights]
    return TaskScheduler.make(tasks, TaskScheduler.Config(threshold), "efficiency_priority")


def test_round_robin_makes_one_pass_until_it_is_reset():
    scheduler = TaskScheduler.make("abc", TaskScheduler.Config())
    assert scheduler.name == "round_robin"
    assert [scheduler.next_task_id() for _ in range(5)] == [0, 1, 2, -1, -1]
    scheduler.retire(1)
    scheduler.reset()
    assert [scheduler.next_task_id() for _ in range(3)] == [0, 2, -1]


def test_efficiency_starts_with_the_heaviest_and_leaves_it_when_it_stops_gaining():
    scheduler, picks = weighing(3, 4, 0.01), []
    for _ in range(4):
        picks.append(pick := scheduler.next_task_id())
        scheduler.report(pick, *[scheduler.tasks[pick].weight] * 2, 1.0)
    assert scheduler.name == "efficiency_priority" and picks == [1, 0, 1, 0]


def test_efficiency_is_gain_for_each_second():
    scheduler = weighing(1, 1, 1)
    for task, after, seconds in ((0, 0.5, 10.0), (1, 0.8, 1.0), (2, 0.99, 1.0)):
        scheduler.report(task, 1.0, after, seconds)
    assert scheduler.next_task_id() == 1


def test_a_task_that_gains_too_little_is_dropped():
    scheduler = weighing(9, 1, threshold=0.05)
    scheduler.report(0, 9, 8.9, 1.0)
    assert scheduler.next_task_id() == 1
    scheduler.report(1, 1, 0.9, 1.0)
    assert scheduler.next_task_id() == 1
    scheduler.report(1, 0.9, 0.9, 1.0)
    assert scheduler.next_task_id() == -1
    scheduler.reset()
    assert scheduler.next_task_id() == 0


def test_tasks_of_unknown_weight_are_each_tried_once():
    scheduler, picks = TaskScheduler.make("abc", None, "efficiency_priority"), []
    for _ in range(3):
        picks.append(scheduler.next_task_id())
        scheduler.report(picks[-1], 1.0, 0.5, 1.0)
    assert picks == [0, 1, 2]


def test_refusals():
    with pytest.raises(cinn.ArgumentError, match="needs at least one task"):
        TaskScheduler.make([], TaskScheduler.Config())
    with pytest.raises(cinn.ArgumentError, match=r"(?s)unknown strategy 'robin'.*round_robin"):
        TaskScheduler.make("a", TaskScheduler.Config(), "robin")
    with pytest.raises(cinn.ArgumentError, match="there is no task 2 among 2"):
        weighing(1, 1).report(2, 1, 1, 1)


@pytest.mark.parametrize(
    ("ratio", "noise", "least", "most"),
    [(1.0, 0.05, 0, 2), (0.99, 0.001, 0, 0), (0.9, 0.02, 200, 200), (0.95, 0.5, 0, 15)],
)
def test_a_win_is_by_more_than_the_noise(ratio, noise, least, most):
    first, second = np.random.default_rng(0).lognormal(0, noise, (2, 200, 25))
    assert least <= sum(map(timing.beats, first * ratio, second)) <= most
