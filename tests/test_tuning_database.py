"""The tuning database: several writers, a kill, and files that must be left alone."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from conftest import check, randn, run_python

import cinn_dialects as cinn
from cinn_dialects.cli.main import main
from cinn_dialects.tuning import Database, DatabaseError, Record

RECORD = Record("key", {"N0": 8}, "text", "family", "f", "cpu", {"a": "1"}, [0.5], 1.0, 2.0)
DOUBLE = "func f(X: f32[64]) -> Y { Y[i: 64] = 2.0 * X[i] }"
PRELUDE = f"from cinn_dialects.tuning import Database, Record\nrecord = {RECORD!r}\n"


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("CINN_TUNING_DB", str(tmp_path / "tuning.db"))
    return Database()


def start(script):
    return subprocess.Popen([sys.executable, "-c", PRELUDE + script], stdout=subprocess.PIPE)


def test_only_winners_change_the_revision(database):
    assert database.revision() == "" and not database.path.exists()
    assert database.add([RECORD]) == 1 and database.add([RECORD]) == 0
    assert database.revision() == "" and database.records() == [RECORD]
    early, late = RECORD._replace(won_at=1.0), RECORD._replace(text="other", won_at=2.0)
    database.add([late, early])
    assert database.winners("key") == [late, early] and (first := database.revision())
    database.dethrone("key")
    assert database.winners("key") == [] and len(database.records()) == 2
    assert database.revision() != first


def test_a_kill_during_a_write_loses_only_that_write(database):
    database.add([RECORD])
    size = database.path.stat().st_size
    with start(
        "def records():\n"
        "    yield from (record._replace(text=f'{n:20000}') for n in range(500))\n"
        "    print(flush=True)\n"
        "    import time; time.sleep(600)\n"
        "Database().add(records())"
    ) as writer:
        writer.stdout.readline()
        writer.kill()
    assert database.path.stat().st_size > size, "the write had not reached the file"
    assert database.check().records() == [RECORD]
    assert database.add([RECORD._replace(text="next")]) == 1


def test_several_writers_make_and_share_one_file(database):
    script = "for n in range(20): Database().add([record._replace(text=f'{} {{n}}')])"
    for writer in [start(script.format(name)) for name in "abc"]:
        with writer:
            assert writer.wait() == 0
    assert len(database.check().records()) == 60


def _execute(path, statement):
    with closing(sqlite3.connect(path)) as link:
        link.execute(statement)


FAULTS = {
    "is damaged: file is not a database": lambda path: path.write_bytes(b"garbage " * 999),
    "is damaged: database disk image is malformed": lambda path: os.truncate(path, 5000),
    "is from a newer version": lambda path: _execute(path, "PRAGMA user_version = 99"),
    "belongs to another program": lambda path: _execute(path, "PRAGMA application_id = 5"),
}


@pytest.mark.parametrize("problem", FAULTS)
def test_a_bad_database_is_refused_by_name_and_left_untouched(database, problem, capsys, tmp_path):
    database.add([RECORD._replace(won_at=1.0)])
    database.export(export := tmp_path / "export.jsonl")
    FAULTS[problem](database.path)
    before, message = database.path.read_bytes(), f"{database.path} {problem}"
    with pytest.raises(DatabaseError, match=message):
        cinn.tune(cinn.parse(DOUBLE), 1)
    for words in (["--list"], ["--export", f"{export}2"], ["--merge", str(export)]):
        assert main(["tune", *words]) == 1 and message in capsys.readouterr().err
    with pytest.warns(RuntimeWarning, match=message) as warned:
        for _ in range(2):
            check(cinn.build(cinn.parse(DOUBLE)), lambda x: 2 * x, randn(64))
    assert len(warned) == 1 and database.path.read_bytes() == before
    assert {each.name for each in tmp_path.iterdir()} == {"tuning.db", "export.jsonl"}


def test_records_are_listed_exported_and_merged(database, tmp_path, capsys):
    (other := Database(tmp_path / "other.db")).add([RECORD._replace(text="won", won_at=1.0)])
    database.add([RECORD])
    export = str(tmp_path / "all.jsonl")
    assert main(["tune", "--merge", str(other.path), "--export", export, "--list"]) == 0
    out = " ".join(capsys.readouterr().out.split())
    assert "merged 1 records" in out and "f key 2 0 2 s 1 s 2.00x cpu" in out
    assert [other.merge(export), other.merge(export)] == [1, 0]
    assert sorted(other.records(), key=str) == sorted(database.records(), key=str)


def test_files_that_cannot_be_merged_or_exported(database, tmp_path):
    database.add([RECORD])
    for text, message in {
        '{"version": 1}\n{"key": 1}': "is not a whole export",
        '{"version": 2}': "is from a newer version",
        "words " * 99: "is damaged",
    }.items():
        (tmp_path / "bad").write_text(text)
        with pytest.raises(DatabaseError, match=f"bad {message}"):
            database.merge(tmp_path / "bad")
    with pytest.raises(DatabaseError, match=r"cannot read .*absent"):
        database.merge(tmp_path / "absent")
    with pytest.raises(DatabaseError, match="would overwrite the tuning database"):
        database.export(database.path)
    assert database.records() == [RECORD]


def test_a_build_without_a_database_imports_none_of_the_tuner(database):
    loaded = run_python(f"import sys\ncinn.build(cinn.parse({DOUBLE!r}))\nprint(*sys.modules)")
    heavy = {"sqlite3", "lightgbm", "cinn_dialects.tuning", "cinn_dialects.passes.tuned.transplant"}
    assert not heavy & set(loaded.split()) and not database.path.exists()
