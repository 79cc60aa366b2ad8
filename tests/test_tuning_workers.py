"""Real workers: bad candidates, the command, two tuners at once, and a Dask cluster."""

import signal
import subprocess
import sys
import threading
import time

import pytest

import cinn_dialects as cinn
from cinn_dialects.cli.main import main
from cinn_dialects.runtime.toolchain import Compiler
from cinn_dialects.tuning import DaskExecutor, Database, LocalExecutor, jobs, tasks_of
from cinn_dialects.tuning.cluster import ClusterError
from cinn_dialects.tuning.executors import Batch
from cinn_dialects.tuning.pool import LATE

PRODUCT = """func product(A: f32[24, 40], B: f32[40, 40], rows: i32[24]) -> C {
  C[i: 24, j: 40] = sum(A[rows[i], k] * B[k, j] for k: 40)
}"""
# The first source is compiled as it is. Those that follow crash, hang, or write nothing.
SABOTEUR = """#!/bin/sh
source=$(cat)
mark="FOLDER/$(printf %s "$source" | cksum | cut -d' ' -f1)"
[ -e "$mark" ] || { count=$(ls FOLDER | wc -l); echo $count > "$mark"; }
case $(cat "$mark") in
  0) fault= ;;
  1) fault='__builtin_trap();' ;;
  2) fault='for (;;) __asm__ volatile("");' ;;
  *) fault='return 0;' ;;
esac
printf '%s\\n' "$source" | sed "s/int status = 0;/& $fault/" | exec COMPILER "$@"
"""


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("CINN_TUNING_DB", str(tmp_path / "tuning.db"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.cinn").write_text(PRODUCT)
    return Database()


def tune_until(is_done, executor):
    def progress(report):
        if is_done(report):
            raise KeyboardInterrupt

    options = {"executor": executor, "progress": progress, "cost_model": False, "threads": 1}
    return cinn.tune(cinn.parse(PRODUCT), 600, **options)


def test_a_candidate_that_crashes_hangs_or_is_wrong_never_wins(database, tmp_path, monkeypatch):
    (marks := tmp_path / "marks").mkdir()
    script = SABOTEUR.replace("FOLDER", str(marks)).replace("COMPILER", Compiler.find().command[0])
    (compiler := tmp_path / "cc").write_text(script)
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    with LocalExecutor(workers=1) as executor:
        report = tune_until(lambda report: report.tasks[0].failures.total() >= 3, executor)
    reasons = " ".join(report.tasks[0].failures)
    assert "it crashed" in reasons and "it took over" in reasons and "output differs" in reasons
    assert report.speedup == 1 and not database.revision()
    assert {each.failure for each in database.records()} == set(report.tasks[0].failures)


def test_work_that_misses_the_deadline_is_not_blamed():
    [task] = tasks_of(cinn.parse(PRODUCT))
    with LocalExecutor(workers=1) as executor:
        [times] = executor.measure([Batch(task, jobs.sketch(task, {}).text, [""])], 1e-3)
    assert times == (LATE, [LATE])


def test_two_tuners_share_a_database_and_ctrl_c_keeps_what_they_found(database, tmp_path):
    (tmp_path / "q.cinn").write_text(PRODUCT.replace("product", "second").replace("24", "25"))
    command = [
        sys.executable,
        "-c",
        "from cinn_dialects.cli.main import main; exit(main())",
        "tune",
    ]
    options = ["--seconds", "600", "--threads", "1", "--no-cost-model", "-o"]
    tuners = [
        subprocess.Popen(
            [*command, f"{name}.cinn", *options, f"best_{name}.cinn"],
            stdout=subprocess.PIPE,
            text=True,
            # A test runner in the background would pass on its deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        for name in "pq"
    ]
    try:
        while len({each.name for each in database.records()}) < 2:
            assert all(each.poll() is None for each in tuners)
            time.sleep(0.1)
    finally:
        for each in tuners:
            each.send_signal(signal.SIGINT)
        outputs = [each.communicate(timeout=120)[0] for each in tuners]
    assert [each.returncode for each in tuners] == [130, 130]
    assert all("speed-up" in out and "then interrupted" in out for out in outputs)
    assert not any(each.failure for each in database.check().records())
    assert "schedule second {" in cinn.build(cinn.load("best_q.cinn")).schedule


def test_the_command_draws_its_curve(tmp_path, capsys):
    (tmp_path / "copy.cinn").write_text("func f(X: f32[8]) -> Y { Y[i: 8] = X[i] }")
    assert main(["tune", "copy.cinn", "--seconds", "600", "--plot", "curve.svg", "-o", "-"]) == 0
    out, err = capsys.readouterr()
    assert "schedule f {" in out and "speed-up" in err
    assert "seconds of tuning" in (tmp_path / "curve.svg").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "name a FILE to tune"),
        ("p.cinn --seconds 0", "seconds must be a positive number"),
        ("p.cinn --plot curve.txt", "cannot draw curve.txt"),
        ("p.cinn -o p.cinn", "would overwrite the program"),
        ("p.cinn -o absent/best.cinn", "there is no folder absent"),
        ("p.cinn --size N=3", "product has no size N"),
    ],
)
def test_mistakes_on_the_command_line(words, message, capsys):
    assert main(["tune", *words.split()]) == 2 and message in capsys.readouterr().err


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(cinn.CinnError, match=r'pip install "cinn-dialects\[cluster\]"'):
        DaskExecutor(None)


@pytest.fixture
def cluster():
    """A scheduler's address, and two workers' processes by name. No nanny restarts them."""
    from distributed import Client, LocalCluster

    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **here) as local, Client(local) as client:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address]
        command += ["--no-nanny", "--no-dashboard", "--nthreads=1", "--local-directory=."]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in here.items()]
        workers = {name: subprocess.Popen([*command, f"--name={name}"]) for name in "ab"}
        try:
            client.wait_for_workers(2, timeout=120)
            yield client, workers
        finally:
            for each in workers.values():
                each.kill(), each.wait()


def test_tuning_outlives_a_lost_dask_worker(database, cluster):
    (client, workers), lost = cluster, []

    def is_done(report):
        if report.tasks[0].search and not lost:
            [address] = executor._used
            lost.append(workers[client.scheduler_info()["workers"][address]["name"]])
            # It hangs with the next job in its hands, and then dies.
            lost[0].send_signal(signal.SIGSTOP)
            threading.Timer(0.5, lost[0].kill).start()
        return report.measured > 0

    with DaskExecutor(client.scheduler.address) as executor:
        report = tune_until(is_done, executor)
        assert lost[0].wait() == -signal.SIGKILL and not report.tasks[0].failures
        assert {each.cpu for each in database.records()} == {executor.machine.cpu}
        for each in workers.values():
            each.kill()
        with pytest.raises(ClusterError, match="the cluster has lost every worker"):
            tune_until(is_done, executor)
    with pytest.raises(ClusterError, match="has no worker that can tune"):
        DaskExecutor(client)
