"""Tasks, search and replay. Times are made up from each candidate's text, so nothing is luck."""

import re
import zlib
from pathlib import Path
from random import Random

import numpy as np
import pytest
from conftest import assert_close, check, randn

import cinn_dialects as cinn
from cinn_dialects import fft
from cinn_dialects.tuning import Database, Record, TaskScheduler, jobs, tasks_of
from cinn_dialects.tuning.cost_model import CostModel
from cinn_dialects.tuning.executors import Executor, Times
from cinn_dialects.tuning.search import Search
from cinn_dialects.tuning.tasks import Machine

EXAMPLES = Path(__file__).parent.parent / "examples"
PRODUCT = """func product(A: f32[37, 70], B: f32[70, 45]) -> Y {
  C[i: 37, j: 45] = sum(A[i, k] * B[k, j] for k: 70)
  Y[i: 37, j: 45] = max(C[i, j], 0.0)
}"""
# The same, with names that sort the other way, and that clash with the canonical ones.
RENAMED = """func other(X1: f32[37, 70], T1: f32[70, 45]) -> T0 {
  `a b`[k0: 37, i1: 45] = sum(X1[k0, i0] * T1[i0, i1] for i0: 70)
  T0[z: 37, a: 45] = max(`a b`[z, a], 0.0)
}"""


def product(a, b):
    return np.maximum(a @ b, 0)


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("CINN_TUNING_DB", str(tmp_path / "tuning.db"))
    return Database()


class Pretending(Executor):
    """Derives candidates in this process. `in_turns` is what their gains are worth in a duel."""

    machine, width = Machine.here(), 1

    def __init__(self, rounds=2, in_turns=1):
        self.rounds, self.in_turns, self.measured = rounds, in_turns, []

    @staticmethod
    def seconds(default, text):
        return 1e-3 * (1 if text == default else 0.5 + zlib.crc32(text.encode()) % 1000 / 2500)

    def sketch(self, wishes, seconds):
        return [jobs.sketch(*each) for each in wishes]

    def measure(self, batches, seconds):
        self.rounds -= any(each.texts for each in batches)
        if self.rounds < 0:
            raise KeyboardInterrupt
        self.measured += [text for each in batches for text in each.texts]
        return [Times(1e-3, [self.seconds(e.default, text) for text in e.texts]) for e in batches]

    def duel(self, batches, seconds):
        [(_, default, texts)] = batches
        gains = [1e-3 - self.seconds(default, text) for text in (default, *texts)]
        return [[[1e-3 - gain * self.in_turns] * 7 for gain in gains]]

    def close(self):
        pass


def tune(program, executor=None, **options):
    options.setdefault("cost_model", False)
    return cinn.tune(program, 600, executor=executor or Pretending(), **options)


def test_a_key_has_structure_and_target_but_no_names():
    def task(text, machine=None):
        return next(iter(tasks_of(cinn.parse(text), machine=machine)))

    first, (cpu, target) = task(PRODUCT), Machine.here()
    assert task(RENAMED).key == first.key
    wider = task(PRODUCT.replace("45", "46"))
    assert wider.key != first.key and wider.family == first.family
    assert task(PRODUCT.replace("max", "min")).family != first.family
    for machine in (Machine("another", target), Machine(cpu, cinn.Target(threads=7))):
        assert task(PRODUCT, machine).key != first.key


def test_a_model_has_a_task_for_each_distinct_kernel():
    model = cinn.parse(
        "graph g(x: f32[N, 8], w: f32[8, 8]) -> y {\n"
        "  y = softmax(matmul(matmul(matmul(x, w), w), w))\n}"
    )
    assert max(task.calls for task in tasks_of(model, {"N": 4})) >= 2
    with pytest.raises(cinn.ArgumentError, match="g has the open dimensions N, and tuning needs"):
        tasks_of(model)


def test_builds_use_the_winner_under_any_names(database):
    program, inputs = cinn.parse(PRODUCT), (randn(37, 70), randn(70, 45))
    untuned = (early := cinn.build(program)).source
    report = tune(program, cost_model=True)
    assert report.interrupted and report.speedup > 1.1 and report.tasks[0].changes
    assert report.history[0][1] == report.before and report.history[-1][1] == report.after
    assert re.search(r"product +1 +12 +0 +1 ms +\d+ us", str(report))
    kernel = cinn.build(program)
    assert kernel.source != untuned and kernel.schedule == report.schedule
    twin = cinn.build(cinn.parse(RENAMED))
    primitives = [re.findall(r"\.(\w+)\(", each.schedule) for each in (kernel, twin)]
    assert primitives[0] == primitives[1] and "unroll" in primitives[0]
    check(kernel, product, *inputs), check(twin, product, *inputs)
    assert "schedule" not in cinn.build(program, schedule="none").schedule
    explained = early.schedule
    database.dethrone(report.tasks[0].task.key)
    assert cinn.build(program).source == untuned
    assert explained == cinn.build(program).schedule != kernel.schedule


def test_a_gain_that_does_not_hold_in_turns_is_not_kept(database):
    report = tune(cinn.parse(PRODUCT), Pretending(in_turns=0))
    assert report.measured and report.speedup == 1 and not database.revision()


def test_the_next_run_goes_on_from_there_and_drops_a_winner_that_loses(database):
    program, first, second = cinn.parse(PRODUCT), Pretending(), Pretending()
    speedups = [tune(program, each).speedup for each in (first, second)]
    assert 1 < speedups[0] <= speedups[1] + 1e-9
    assert second.measured and not set(first.measured) & set(second.measured)
    report = tune(program, Pretending(1, in_turns=-1))
    assert report.speedup == 1 and not database.winners(report.tasks[0].task.key)


def test_a_similar_task_starts_from_the_best_wishes(database):
    [winner, *_] = database.winners(tune(cinn.parse(PRODUCT)).tasks[0].task.key)
    [entry] = tune(cinn.parse(PRODUCT.replace("70", "71")), executor := Pretending(1)).tasks
    assert executor.measured[0] == jobs.sketch(entry.task, winner.wishes).text


def test_a_record_that_no_longer_applies_is_skipped_and_kept(database):
    program = cinn.parse(PRODUCT)
    [task] = tasks_of(program)
    # The oldest applies. The others name a loop that is gone, do not parse, and fail the proof.
    lines = ["T0.unroll(i1)", "T0.unroll(gone)", "T0.skew(", "T0.ctrl_depend(T1)"]
    database.add(
        Record(task.key, {}, f"schedule task {{\n{line}\n}}", "", "", "", {}, [], 1.0, 2.0, "", n)
        for n, line in enumerate(lines, 1)
    )
    assert cinn.build(program).schedule.endswith("schedule product {\n  C.unroll(j)\n}\n")
    assert len(database.winners(task.key)) == 4


def test_given_sizes_tune_both_the_open_function_and_the_fixed_one():
    program = cinn.parse(PRODUCT.replace("37", "N"))
    report = tune(program, sizes={"N": 20}, strategy="round_robin")
    assert [each.task.name for each in report.tasks] == ["product", "product N=20"]
    for entry, sizes in zip(report.tasks, ({}, {"N": 20})):
        kernel = cinn.build(program, sizes=sizes)
        assert kernel.schedule == entry.schedule
        check(kernel, product, randn(20, 70), randn(70, 45))


def test_a_tuned_model_gives_the_same_answers():
    program, x = cinn.load(EXAMPLES / "block.cinn"), randn(2, 1, 56, 56)
    expected = (before := cinn.build(program))(x)
    report = tune(program, Pretending(3), sizes={"N": 2})
    assert report.speedup > 1
    for result, wanted in zip((after := cinn.build(program))(x), expected):
        assert_close(result, wanted)
    assert after.source != before.source


def test_another_layout_can_win_for_a_whole_graph():
    def model(name):
        net = cinn.NetBuilder(name)
        x = net.create_input("float32", [1, 32, 9, 9], name)
        return net.build([net.relu(net.conv2d(x, net.constant(randn(32, 32, 3, 3), name * 2)))])

    x, before = randn(1, 32, 9, 9), cinn.build(model("a"))
    graph = tune(model("a"), Pretending(3)).graph
    assert "graph.layout" in graph.changes and graph.after < graph.before
    assert jobs.measure(graph.task, graph.search.default.text, graph.search.best, 1.0) > 0
    after = cinn.build(model("b"))
    assert after.source.count("for (") != before.source.count("for (")
    assert_close(after(x), before(x), 1e-4)


def test_a_tuned_plan_has_another_tree():
    plan, x = fft.Plan(360), randn(3, 360, 2, dtype=np.float64) @ [1, 1j]
    [entry] = tune(plan, Pretending(1)).tasks
    assert entry.changes and "fft.node" in entry.schedule
    tuned = fft.Plan(360)
    assert tuned.tree != plan.tree
    np.testing.assert_allclose(tuned(x), np.fft.fft(x), atol=1e-11)
    texts = entry.search.default.text, entry.search.best
    assert jobs.measure(entry.task, *texts, 1.0) > 0


def test_the_threshold_ends_a_run_early():
    config = TaskScheduler.Config(minimum_gain_threshold=0.9)
    report = tune(cinn.parse(PRODUCT), Pretending(5), config=config)
    assert not report.interrupted and report.measured == 6


def test_a_small_search_space_ends_a_run_early():
    assert not tune(cinn.parse("func f(X: f32[8]) -> Y { Y[i: 8] = X[i] }")).interrupted


def test_a_seed_decides_the_search():
    [task] = tasks_of(cinn.parse(PRODUCT))
    default = jobs.sketch(task, {})
    first, again, other = (Search(task, default, 1.0, Random(n)).breed(12) for n in (1, 1, 2))
    assert first == again != other and all(1 <= len(wishes) <= 3 for wishes in first)


def test_the_cost_model_learns_an_order():
    model, rows = CostModel(0), np.random.default_rng(0).random((80, 4)).tolist()
    for row in rows[:60]:
        model.learn(Record("", {}, "", "", "", "", {}, row, 0.5 + row[2], 1.0))
    assert np.corrcoef(model.predict(rows[60:]), [row[2] for row in rows[60:]])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"program": "text"}, "tune takes a program or an FFT plan, not str"),
        ({"seconds": 0}, "seconds must be a positive number, not 0"),
        ({"seed": "a"}, "seed must be a whole number"),
        ({"strategy": "best"}, "unknown strategy 'best'"),
        ({"sizes": {"M": 1}}, "this program has no size M"),
        ({"sizes": 3}, "sizes must be a dict"),
        ({"weights": {}}, "weights and valid_places are for graphs"),
        ({"program": cinn.load(EXAMPLES / "matmul_scheduled.cinn")}, "has nothing to tune"),
    ],
)
def test_refusals(options, message):
    given = {"program": cinn.parse(PRODUCT), "executor": Pretending(), "cost_model": False}
    with pytest.raises(cinn.ArgumentError, match=message):
        cinn.tune(**given | options)
