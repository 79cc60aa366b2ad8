"""The tuning database: one SQLite file with every candidate that was measured, and the winners.

Each write is one transaction, so a kill loses at most that write, and writers wait for each other.
"""

from __future__ import annotations

import json
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import platformdirs

from cinn_dialects.errors import CinnError
from cinn_dialects.reading import read_text
from cinn_dialects.target import host_cpu
from cinn_dialects.writing import is_same, write_files

if TYPE_CHECKING:
    from sqlite3 import Connection

_T = TypeVar("_T")
File = str | os.PathLike[str]

VERSION = 1
_APPLICATION = int.from_bytes(b"cinn")
_LONGEST_WAIT_SECONDS = 60
_SCHEMA = (
    """CREATE TABLE records (
        key TEXT NOT NULL, sizes TEXT NOT NULL, text TEXT NOT NULL, family TEXT NOT NULL,
        name TEXT NOT NULL, cpu TEXT NOT NULL, wishes TEXT NOT NULL, features TEXT NOT NULL,
        seconds REAL NOT NULL, default_seconds REAL NOT NULL, failure TEXT NOT NULL,
        won_at REAL NOT NULL, PRIMARY KEY (key, sizes, text))""",
    "CREATE INDEX families ON records (family)",
    "CREATE TABLE revision (stamp TEXT NOT NULL)",
    "INSERT INTO revision VALUES ('')",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)
_NEW_REVISION = "UPDATE revision SET stamp = hex(randomblob(16))"
_warned: set[Path] = set()


class DatabaseError(CinnError, RuntimeError):
    """A tuning database that cannot be used."""


class Record(NamedTuple):
    """One candidate of one task, as it ran at some sizes on one model of CPU."""

    key: str
    sizes: dict[str, int]
    # A schedule in the task's canonical names, or a plan's tree.
    text: str
    # The key without the extents, which similar tasks share.
    family: str
    name: str
    cpu: str
    wishes: dict[str, str]
    features: list[float]
    seconds: float
    default_seconds: float
    failure: str = ""
    # When it beat the default in turns, or 0. Builds use the latest winner that applies.
    won_at: float = 0.0

    @property
    def ratio(self) -> float:
        return self.seconds / self.default_seconds

    @staticmethod
    def checked(fields: dict[str, Any]) -> Record:
        record = Record(**fields)
        kinds = (str, dict, str, str, str, str, dict, list, float, float, str, float)
        if not (
            all(map(isinstance, record, kinds))
            and all(isinstance(wish, str) for wish in record.wishes.values())
            and all(isinstance(feature, int | float) for feature in record.features)
            and record.default_seconds > 0
            and (record.seconds > 0 or record.failure)
        ):
            raise ValueError("a record has a field of the wrong kind")
        return record


_AS_JSON = ("sizes", "wishes", "features")


def _row_of(record: Record) -> list[Any]:
    fields = record._asdict().items()
    return [json.dumps(v, sort_keys=True) if name in _AS_JSON else v for name, v in fields]


def _record_of(row: tuple[Any, ...]) -> Record:
    fields = zip(Record._fields, row)
    return Record.checked({name: json.loads(v) if name in _AS_JSON else v for name, v in fields})


def default_path() -> Path:
    moved = os.environ.get("CINN_TUNING_DB")
    return Path(moved or Path(platformdirs.user_data_dir("cinn-dialects"), "tuning.db"))


class Database:
    """The file is made by the first write. One that is damaged or newer is never written."""

    def __init__(self, file: File | None = None) -> None:
        self.path = default_path() if file is None else Path(file)

    def _refusal(self, problem: str, way_out: str = "move it away") -> DatabaseError:
        return DatabaseError(
            f"the tuning database {self.path} {problem}",
            help=f"{way_out}, or name another in CINN_TUNING_DB.",
        )

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[Connection]:
        import sqlite3

        try:
            if writes:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            # Even a reader may have to roll back what a killed writer left.
            address = f"{self.path.absolute().as_uri()}?mode={'rwc' if writes else 'rw'}"
            link = sqlite3.connect(
                address, timeout=_LONGEST_WAIT_SECONDS, isolation_level=None, uri=True
            )
            with closing(link):
                link.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield link
                link.execute("COMMIT")
        except (OSError, sqlite3.OperationalError) as error:
            raise self._refusal(f"cannot be used: {error}", "check the file") from None
        except (sqlite3.DatabaseError, ValueError, TypeError) as error:
            raise self._refusal(f"is damaged: {error}") from None

    def _has_tables(self, link: Connection) -> bool:
        application, version, tables = (
            link.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if tables and application != _APPLICATION:
            raise self._refusal("belongs to another program")
        if version > VERSION:
            problem = f"is from a newer version (format {version}, and this one reads {VERSION})"
            raise self._refusal(problem, "upgrade cinn-dialects")
        return bool(tables)

    def _read(self, query: str, *values: Any, convert: Callable[[Any], Any] = _record_of) -> Any:
        if not os.path.exists(self.path):
            return []
        with self._transaction(writes=False) as link:
            return [*map(convert, link.execute(query, values))] if self._has_tables(link) else []

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._transaction(writes=True) as link:
            for statement in () if self._has_tables(link) else _SCHEMA:
                link.execute(statement)
            yield link

    def check(self) -> Database:
        """Reads the whole file, and refuses it if any page is damaged."""
        for verdict in self._read("PRAGMA quick_check(1)", convert=lambda row: row[0]):
            if verdict != "ok":
                raise self._refusal(f"is damaged: {verdict.splitlines()[-1]}")
        return self

    def revision(self) -> str:
        """Changes whenever a build could come out differently."""
        return "".join(self._read("SELECT stamp FROM revision", convert=lambda row: str(row[0])))

    def records(self, key: str | None = None) -> list[Record]:
        if key is None:
            return self._read("SELECT * FROM records ORDER BY name, key, seconds")
        return self._read("SELECT * FROM records WHERE key = ? ORDER BY rowid", key)

    def winners(self, key: str) -> list[Record]:
        """The latest first."""
        return self._read("SELECT * FROM records WHERE key = ? AND won_at ORDER BY -won_at", key)

    def similar(self, family: str, key: str, most: int) -> list[Record]:
        """The best records of the other tasks of a family, winners first."""
        return self._read(
            "SELECT * FROM records WHERE family = ? AND key != ? AND failure = ''"
            " ORDER BY won_at = 0, seconds / default_seconds LIMIT ?",
            *(family, key, most),
        )

    def add(self, records: Iterable[Record]) -> int:
        """Gives how many were new. A known one is replaced only by a later win."""
        marks = ", ".join("?" * len(Record._fields))
        updates = ", ".join(f"{name} = excluded.{name}" for name in Record._fields[3:])
        statement = (
            f"INSERT INTO records VALUES ({marks}) ON CONFLICT (key, sizes, text)"
            f" DO UPDATE SET {updates} WHERE excluded.won_at > won_at"
        )
        with self._writing() as link:
            added = [each for each in records if link.execute(statement, _row_of(each)).rowcount]
            if any(each.won_at for each in added):
                link.execute(_NEW_REVISION)
        return len(added)

    def dethrone(self, key: str) -> None:
        """Gives a task back to its default. Its records stay."""
        with self._writing() as link:
            link.execute("UPDATE records SET won_at = 0 WHERE key = ?", [key])
            link.execute(_NEW_REVISION)

    def export(self, file: File) -> int:
        """Writes JSON lines: the format's version, and then one record a line."""
        if is_same(os.fspath(file), os.fspath(self.path)):
            raise DatabaseError(f"exporting to {file} would overwrite the tuning database")
        records = self.check().records()
        lines = [{"version": VERSION}, *(each._asdict() for each in records)]
        write_files({os.fspath(file): "".join(f"{json.dumps(e)}\n" for e in lines).encode()})
        return len(records)

    def merge(self, file: File) -> int:
        """Adds the records of an export or of another database, and gives how many were new."""
        self.check()
        try:
            with open(file, "rb") as stream:
                is_export = stream.read(1) == b"{"
        except OSError as error:
            raise DatabaseError(f"cannot read {file}: {error.strerror}") from None
        return self.add(_exported(file) if is_export else Database(file).check().records())


def _exported(file: File) -> list[Record]:
    try:
        head, *rest = map(json.loads, read_text(os.fspath(file)).splitlines())
        if head["version"] > VERSION:
            raise DatabaseError(f"{file} is from a newer version", help="upgrade cinn-dialects.")
        return [Record.checked(fields) for fields in rest]
    except (ValueError, TypeError, KeyError) as error:
        raise DatabaseError(f"{file} is not a whole export of tuning records: {error}") from None


def _for_build(question: Callable[[Database], _T], otherwise: _T) -> _T:
    """Asks the database. If it cannot be used, a build warns once and goes on without it."""
    database = Database()
    try:
        return question(database)
    except DatabaseError as error:
        if database.path not in _warned:
            _warned.add(database.path)
            warnings.warn(f"{error.message}; building without it", RuntimeWarning, stacklevel=2)
        return otherwise


class Snapshot(NamedTuple):
    """The database as a build found it, so that a kernel still explains itself after tuning."""

    # For the keys of the compile cache, which machines may share. Empty if nothing ever won.
    revision: str = ""
    time: float = 0.0

    @staticmethod
    def current() -> Snapshot:
        return _pinned.get() or Snapshot(_revision(), time.time())

    @contextmanager
    def pinned(self) -> Iterator[None]:
        token = _pinned.set(self)
        try:
            yield
        finally:
            _pinned.reset(token)

    def winners(self, key: str) -> list[Record]:
        found = _for_build(lambda database: database.winners(key), list[Record]())
        is_current = not found or self.revision == _revision()
        return [each for each in found if is_current or each.won_at <= self.time]


_pinned: ContextVar[Snapshot | None] = ContextVar("snapshot", default=None)


def _revision() -> str:
    stamp = _for_build(Database.revision, "")
    return stamp and f"{stamp} {host_cpu()}"
