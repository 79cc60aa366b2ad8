"""What the importers share: one error for all that a model needs and we lack, and safe files."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cinn_dialects.errors import CinnError, ParseError

_REQUIRED: Any = object()


class UnsupportedError(CinnError, ValueError, NotImplementedError):
    """A valid model that needs what we lack. `causes` has one line for each such thing."""

    def __init__(self, message: str, causes: Collection[str] = (), *, help: str = "") -> None:
        super().__init__(message, help=help)
        self.causes = list(causes) or [message]


class MissingExtraError(CinnError, ImportError):
    """An optional dependency that is not installed."""


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Goes around the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {error.name}, which is not installed",
            help=f'pip install "cinn-dialects[{extra}]"',
        ) from None


class Refusals:
    """Collects what is unsupported while an import goes on, so that one error names it all."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.places: dict[str, list[str]] = {}

    def __bool__(self) -> bool:
        return bool(self.places)

    def add(self, cause: str, place: str) -> None:
        """`cause` is a phrase such as "the operator Loop", and `place` names the node."""
        self.places.setdefault(cause, []).append(place)

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Notes and swallows an `UnsupportedError`. Any other mistake is given the place."""
        try:
            yield
        except UnsupportedError as error:
            for cause in error.causes:
                self.add(cause, place)
        except CinnError as error:
            error.message = f"in {place} of {self.model}, {error.message}"
            raise

    def raise_if_any(self, help: str = "") -> None:
        if not self.places:
            return
        lines = [f"{self.model} needs what is not supported:"]
        for cause, (first, *others) in self.places.items():
            lines.append(f"  {cause} (at {first}{f' and {len(others)} more' if others else ''})")
        raise UnsupportedError("\n".join(lines), self.places, help=help)


class Attributes:
    """A node's attributes. It knows which were never read, so that none is ignored in silence."""

    def __init__(self, op_type: str, values: Mapping[str, Any]) -> None:
        self.op_type = op_type
        self._values = dict(values)
        self._read: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __getitem__(self, name: str) -> Any:
        return self.get(name, _REQUIRED)

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        if default is _REQUIRED and name not in self._values:
            raise ParseError(f"{self.op_type} lacks its attribute {name}")
        return self._values.get(name, default)

    def choice(self, name: str, choices: Collection[Any], default: Any = _REQUIRED) -> Any:
        """A value that must be among `choices`. A mapping also translates it."""
        value = self.get(name, default)
        if value not in list(choices):
            raise UnsupportedError(f"{self.op_type} with {name}={value!r}")
        return choices[value] if isinstance(choices, Mapping) else value

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change the result of inference."""
        self._read.update(names)

    @property
    def unread(self) -> list[str]:
        return [name for name in self._values if name not in self._read]

    def refuse_unread(self) -> None:
        if causes := [f"the attribute {name} of {self.op_type}" for name in self.unread]:
            raise UnsupportedError(", ".join(causes), causes)


def file_inside(folder: Path, name: str, what: str) -> Path:
    """The file that a model names for `what`. Not even a link may lead out of its folder."""
    try:
        path = (folder / name).resolve()
        is_inside, is_file = path.is_relative_to(folder.resolve()), path.is_file()
    except (OSError, RuntimeError, ValueError) as error:
        raise ParseError(f"the file name {name!r} of {what} cannot be used: {error}") from None
    if not is_inside:
        raise ParseError(
            f"the file {name!r} of {what} leaves the model's folder",
            help="copy the file into that folder; a link is not enough.",
        )
    if not is_file:
        raise ParseError(f"the file {folder / name} of {what} is missing")
    return path
