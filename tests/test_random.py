"""A seeded slice of the random programs and schedules. `random_schedules.py` runs more."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from random_schedules import check_automatic, check_schedule


@pytest.mark.parametrize(
    "seed", [*range(60), 1301, 4073, 5152, 5188, 21401, 25334, 25711, 26044, 23279]
)
def test_a_random_schedule_is_refused_or_right(seed):
    check_schedule(seed, Counter())


@pytest.mark.parametrize("seed", [*range(40), 58, 411, 856])
def test_a_random_program_is_right_with_its_automatic_schedule(seed):
    check_automatic(seed)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs GCC's ASan")
@pytest.mark.parametrize("mode", [["100", "12"], ["100", "12", "--automatic"], ["28527", "1"]])
def test_generated_code_is_clean_under_the_sanitizers(mode):
    script = Path(__file__).with_name("random_schedules.py")
    command = [sys.executable, script, *mode, "--sanitize"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{mode[1]} seeds, 0 failed" in done.stdout
