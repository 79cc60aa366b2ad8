"""Runs the examples in the README and the docs, and keeps the generated pages current."""

import os
import re
import runpy
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import pytest

import cinn_dialects as cinn

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"))


def run_console(block):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    for command in re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)", block):
        done = subprocess.run(
            command, shell=True, cwd=ROOT, env=os.environ | {"PATH": path}, capture_output=True
        )
        assert done.returncode == 0, f"{command}\n{done.stderr.decode()}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, capsys, monkeypatch, tmp_path):
    """A `text` block that follows a `python` block is what that prints."""
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("CINN_TUNING_DB", str(tmp_path / "tuning.db"))
    namespace, printed = {"__name__": "__main__"}, None
    for language, block in blocks_of(page):
        if language == "text" and printed:
            assert printed == block
        printed = None
        if language == "python":
            exec(compile(block, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
        elif language == "cinn":
            program = cinn.parse(block)
            assert all(cinn.build(program[name]).source for name in program)
        elif language == "console":
            run_console(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_architecture_page_has_the_layers_that_are_enforced():
    [contract] = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
        "contracts"
    ]
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    cells = re.findall(r"(?m)^\| (`.*?) \|", page.partition("| Package |")[2].partition("\n\n")[0])
    assert re.findall(r"[\w.]+", " ".join(cells)) == re.findall(r"[\w.]+", str(contract["layers"]))


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python docs/generate.py"
