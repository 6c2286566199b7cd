"""The program that the back end compiles: writes of formulas to buffers, in loops and branches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation

from tiledialect.backend.kernels.sizes import Counter, Variable
from tiledialect.backend.kernels.terms import Buffer, Term, load, nodes
from tiledialect.runtime.elements import DType
from tiledialect.runtime.faults import Fault
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims

# Text, and lists of numbers that the running program fills in.
Message: TypeAlias = tuple[str | Dims, ...]


@dataclass(eq=False)
class Write:
    """`target` is `old` with `term` at `place`, for all indices below `sizes`."""

    target: Buffer
    old: Buffer | None
    sizes: Dims
    place: Affine
    term: Term
    op: Operation

    @staticmethod
    def copy(source: Buffer, op: Operation) -> Write:
        target, each = Buffer(source.type, source.count, op), Affine.along(0)
        return Write(target, None, (source.count,), each, load(source, each), op)


@dataclass(eq=False)
class Report(Write):
    """A check on a GPU, which fails the run if the term holds anywhere, and writes no tensor."""

    message: Message = ()


@dataclass(eq=False)
class Read:
    variable: Variable
    buffer: Buffer


@dataclass(eq=False)
class Check:
    """Ends the run, unless all of `holds` or one of `unless` is at least 0."""

    holds: Dims
    unless: Dims
    fault: type[Fault]
    message: Message
    op: Operation


@dataclass(eq=False)
class Carried:
    init: Buffer
    argument: Buffer
    yielded: Buffer
    result: Buffer
    is_disjoint: bool = False
    """Whether each iteration keeps to a part of its own."""


@dataclass(eq=False)
class Loop:
    counters: list[Counter]
    carried: list[Carried]
    body: list[Statement]
    op: Operation
    is_forall: bool = False
    repeats: Dim | None = None
    """A loop without counters runs again for as long as this is not 0 after an iteration."""

    @property
    def is_shared(self) -> bool:
        """Whether threads can share its iterations."""
        is_single = all(counter.iterations == 1 for counter in self.counters)
        return self.is_forall and not is_single and all(each.is_disjoint for each in self.carried)


class Merged(NamedTuple):
    result: Buffer
    yields: tuple[Buffer, ...]


@dataclass(eq=False)
class Branch:
    """Runs the first side unless `condition` is 0, and then the second."""

    condition: Dim
    sides: list[list[Statement]]
    merged: list[Merged]
    op: Operation


Statement: TypeAlias = Write | Read | Check | Loop | Branch


class Result(NamedTuple):
    dtype: DType
    shape: Dims
    valid: Dims
    data: Buffer
    mask: Buffer | None
    """It tells which elements are defined. Without it, those of the valid shape are."""


class Input(NamedTuple):
    buffer: Buffer
    shape: Dims
    strides: Dims | None
    """They count elements, and None means row-major. The array binds their variables."""


@dataclass
class Function:
    op: Operation
    inputs: list[Input]
    body: list[Statement] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    @property
    def returned(self) -> list[Buffer]:
        return [b for each in self.results for b in (each.data, each.mask) if b is not None]

    @property
    def reported(self) -> list[Dim]:
        return [dim for each in self.results for dim in (*each.shape, *each.valid)]


def blocks_of(statement: Statement) -> list[list[Statement]]:
    if isinstance(statement, Loop):
        return [statement.body]
    return statement.sides if isinstance(statement, Branch) else []


def walk(block: list[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def uses_of(statement: Statement) -> tuple[list[Buffer], list[Dim]]:
    """Returns what the statement reads, apart from its blocks and what it carries or merges."""
    if isinstance(statement, Write):
        buffers = [] if statement.old is None else [statement.old]
        dims = [*statement.sizes, *statement.place.dims]
        for term in nodes(statement.term):
            buffers += term.detail[:1] if term.op == "load" else ()
            dims += term.affine.dims if term.op in ("load", "index") else ()
            dims += term.detail if term.op == "reduce" else ()
        return buffers, dims
    if isinstance(statement, Read):
        return [statement.buffer], []
    if isinstance(statement, Check):
        shown = [dim for part in statement.message if isinstance(part, tuple) for dim in part]
        return [], [*statement.holds, *statement.unless, *shown]
    if isinstance(statement, Branch):
        return [], [statement.condition]
    bounds = [
        dim for each in statement.counters for dim in (each.first, each.step, each.iterations)
    ]
    return [], bounds if statement.repeats is None else [statement.repeats]


def carried_by(statement: Statement) -> list[Buffer]:
    """Returns what the statement carries or merges, as its blocks see it."""
    if isinstance(statement, Loop):
        return [buffer for each in statement.carried for buffer in (each.init, each.yielded)]
    if isinstance(statement, Branch):
        return [buffer for each in statement.merged for buffer in each.yields]
    return []


def defined_by(statement: Statement) -> list[Buffer]:
    if isinstance(statement, Loop):
        return [buffer for each in statement.carried for buffer in (each.argument, each.result)]
    if isinstance(statement, Branch):
        return [each.result for each in statement.merged]
    return [statement.target] if isinstance(statement, Write) else []


def variables_of(statement: Statement) -> list[Variable]:
    """Returns the variables that the statement defines."""
    if isinstance(statement, Read):
        return [statement.variable]
    return list(statement.counters) if isinstance(statement, Loop) else []


def local_names(block: list[Statement]) -> set[str]:
    return {variable.text for statement in walk(block) for variable in variables_of(statement)}
