"""Errors, warnings and remarks, each with the place in the user's source that it is about."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, Self

from xdsl.dialects.builtin import ArrayAttr, CallSiteLoc, FileLineColLoc, FusedLoc, NameLoc
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import DiagnosticException

Severity = Literal["error", "warning", "note", "remark"]


class Location(NamedTuple):
    """A line of 0 stands for the file as a whole."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


def _resolve(location: Attribute) -> Location | None:
    if isinstance(location, FileLineColLoc):
        return Location(location.filename.data, location.line.data, location.column.data)
    if isinstance(location, NameLoc):
        return _resolve(location.location)
    if isinstance(location, CallSiteLoc):
        return _resolve(location.callee)
    if isinstance(location, FusedLoc) and isinstance(location.locations, ArrayAttr):
        return next(filter(None, map(_resolve, location.locations)), None)
    return None


def location_of(op: Operation) -> Location:
    """Where the op, or else the nearest op around it, comes from."""
    around: Operation | None = op
    while around is not None:
        if location := _resolve(around.location):
            return location
        around = around.parent_op()
    return Location("<unknown>")


class Diagnostic(NamedTuple):
    severity: Severity
    location: Location
    message: str

    def __str__(self) -> str:
        line = f"{self.location}: {self.severity}: {self.message}"
        # It may quote the user's text, which must not break the line or steer the terminal.
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


class TileError(DiagnosticException):
    """Bad input. `str` of it is the line to show the user."""

    def __init__(self, location: Location, message: str) -> None:
        self.diagnostic = Diagnostic("error", location, message)
        super().__init__(str(self.diagnostic))

    @classmethod
    def at(cls, op: Operation, message: str) -> Self:
        return cls(location_of(op), message)


_collector: ContextVar[tuple[list[Diagnostic], bool] | None] = ContextVar("collector", default=None)


@contextmanager
def collect(*, remarks: bool = True) -> Iterator[list[Diagnostic]]:
    """Gathers what passes report. Outside of this, remarks go nowhere and the rest to stderr."""
    diagnostics: list[Diagnostic] = []
    token = _collector.set((diagnostics, remarks))
    try:
        yield diagnostics
    finally:
        _collector.reset(token)


def remarks_wanted() -> bool:
    """Lets a pass skip work that only a remark needs."""
    collector = _collector.get()
    return collector is not None and collector[1]


def remark(op: Operation, message: str) -> None:
    if (collector := _collector.get()) and collector[1]:
        collector[0].append(Diagnostic("remark", location_of(op), message))


def note(op: Operation, message: str) -> None:
    """For advice that is shown without `--remarks`, although nothing is wrong with the input."""
    report(Diagnostic("note", location_of(op), message))


def warn(op: Operation, message: str) -> None:
    report(Diagnostic("warning", location_of(op), message))


def report(diagnostic: Diagnostic) -> None:
    if collector := _collector.get():
        collector[0].append(diagnostic)
    else:
        print(diagnostic, file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, and the others to the right."""
    first, *widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    return "\n".join(map(str.rstrip, lines))
