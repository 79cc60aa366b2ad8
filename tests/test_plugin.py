"""Installs the example plugin into a temporary folder, and uses it in each way that users do."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

SCRIPTS = Path(sysconfig.get_path("scripts"))
PLUGIN = Path(__file__).parent.parent / "examples" / "plugin"

IN_A_BUILD = """
import numpy as np
import cinn_dialects as cinn
from cinn_loop_order.interchange import LoopOrderPass

program = cinn.load("tests/loop-order.cinn")["columns"]
a, b = np.random.default_rng(0).random((2, 64, 32), np.float32)
for passes in ({}, {"after-loops": [LoopOrderPass()]}):
    kernel = cinn.build(program, schedule="none", passes=passes)
    np.testing.assert_array_equal(kernel(a, b), (a + b).T)
    print(*(line.split()[2] for line in kernel.source.splitlines() if "for (" in line))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a command in a copy of the plugin's folder, with the plugin installed."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(PLUGIN, folder / "source", ignore=shutil.ignore_patterns("build"))
    paths = filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")])
    settings = {"PYTHONPATH": os.pathsep.join(paths), "CINN_CACHE_DIR": str(folder / "cache")}

    def run(*command, cwd=source):
        done = subprocess.run(
            command, cwd=cwd, env=os.environ | settings, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", ".")
    # Only the installed copy may be found.
    shutil.rmtree(source / "cinn_loop_order")
    return run


@pytest.mark.parametrize("tool, target", [("cinn-opt", "loops"), ("xdsl-opt", "cinn-loops")])
def test_on_the_command_line(run, tool, target):
    passes = "cinn-apply-schedule,loop-order"
    listing = run(SCRIPTS / tool, "tests/loop-order.cinn", "-p", passes, "-t", target)
    assert listing.index("for (k, 0, 64)") < listing.index("for (j, 0, 32)")


def test_under_lit(run):
    assert "Passed: 1" in run(SCRIPTS / "lit", "-v", "tests")


def test_in_a_build(run):
    assert run(sys.executable, "-c", IN_A_BUILD).splitlines() == ["j k", "k j"]
