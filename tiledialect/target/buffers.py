"""The buffers of a function in the memories of one core, from its IR alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import TypeVar

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.aliasing import RESHAPING, SLICING
from tiledialect.analysis.liveness import Lifetime, Timeline
from tiledialect.analysis.loops import Loop, destination_of
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.valid_shapes import ValidShapes, yielded_by
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import ADDRESS, SECOND_ADDRESS
from tiledialect.compute_ops import ComputeOp
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import Tiling, Untileable
from tiledialect.ops import AssembleOp, ParallelAssembleOp, ViewOp
from tiledialect.tensors import is_tensor
from tiledialect.upstream.traits import trait_of

_Alive = TypeVar("_Alive", bound=Lifetime)
ALIASING = (*SLICING, *RESHAPING, tensor.CastOp)


@dataclass(eq=False)
class Buffer(Lifetime):
    made: SSAValue
    """The result of the op that makes it, and that states its address."""
    op: Operation
    memory: str
    bytes: float
    address: int | None
    second_address: int | None
    values: list[SSAValue] = field(default_factory=list)
    """Those that it holds since its last update."""

    @property
    def addresses(self) -> list[int]:
        return [each for each in (self.address, self.second_address) if each is not None]

    @property
    def name(self) -> str:
        named = (each.name_hint for each in (*self.values[-1:], self.made) if each.name_hint)
        return next((f"%{name}" for name in named), self.op.name)


def stated_address(value: SSAValue, name: str = ADDRESS) -> int | None:
    """An op with several results states a list. Raises TileError."""
    if not isinstance(value, OpResult) or (stated := value.op.attributes.get(name)) is None:
        return None
    if isinstance(stated, ArrayAttr) and len(stated) == len(value.op.results):
        stated = stated.data[value.index]
    if not isinstance(stated, IntegerAttr) or stated.value.data < 0:
        raise TileError.at(value.op, f"'{name}' must be an integer of 0 or more, not {stated}")
    return int(stated.value.data)


def updated_by(value: SSAValue) -> SSAValue | None:
    """The tensor whose buffer a result may take over."""
    if not isinstance(value, OpResult):
        return None
    if (loop := Loop.of(value.op)) is not None:
        return loop.inits[value.index]
    if value.op.name == "linalg.softmax":
        return value.op.operands[1]
    return value.op.start if isinstance(value.op, ComputeOp) else destination_of(value)


class Buffers:
    """`memory_of` gives None for a tensor at home.

    An update goes in place, unless it states an address or the old data is needed again. Each use
    of an empty tensor starts a buffer.
    """

    def __init__(self, function: FuncOp, memory_of: Callable[[SSAValue], str | None]) -> None:
        self.valids, self.memory_of, self.ops = ValidShapes(), memory_of, all_ops(function)[1:]
        self.lengths = Lengths(self.valids, None)
        self.timeline = Timeline(
            self.ops,
            lambda op: len(all_ops(op)) - 1 if op.regions else 0,
            lambda op: Loop.of(op) is not None or isinstance(op, scf.WhileOp),
        )
        self.all: list[Buffer] = []
        self.of: dict[SSAValue, Buffer] = {}
        self._used: dict[tuple[Operation, int], Buffer] = {}
        self._defined: dict[SSAValue, int] = defaultdict(int)
        branches: list[Operation] = []
        for op in self.timeline:
            while (
                branches and self.timeline.spans[branches[-1]].last < self.timeline.spans[op].first
            ):
                self._merge(branches.pop())
            self._step(op)
            branches += [op] * isinstance(op, scf.IfOp)

    def used_by(self, op: Operation, position: int) -> Buffer | None:
        return self._used.get((op, position))

    def alive_at(self, position: int, memory: str) -> list[Buffer]:
        return [b for b in self.all if b.memory == memory and b.first <= position <= b.last]

    def add(self, made: SSAValue, user: Operation, memory: str) -> Buffer:
        span, op = self.timeline.spans[user], made.op if isinstance(made, OpResult) else user
        addresses = stated_address(made), stated_address(made, SECOND_ADDRESS)
        if addresses[1] is not None and self.timeline.loops:
            # The next iteration's copy runs beside all of this one.
            span = self.timeline.spans[self.timeline.loops[-1]]
        size = self.lengths.bytes(made)
        self.all.append(Buffer(span.first, span.last, made, op, memory, size, *addresses))
        return self.all[-1]

    def _hold(self, value: SSAValue, buffer: Buffer, op: Operation) -> None:
        self.of[value], self._defined[value] = buffer, self.timeline.spans[op].first
        buffer.values.append(value)

    def _step(self, op: Operation) -> None:
        for position, value in enumerate(() if isinstance(op, tensor.DimOp) else op.operands):
            buffer = self.of.get(value)
            if buffer is None and is_tensor(value) and (memory := self.memory_of(value)):
                buffer = self.add(value, op, memory)
            if buffer is not None:
                self._used[op, position] = buffer
                self.timeline.use(buffer, op)
        if isinstance(op, tensor.EmptyOp | scf.IfOp):
            return
        for value in op.results:
            if is_tensor(value) and (memory := self.memory_of(value)) is not None:
                buffer = self._shared(value, memory) or self.add(value, op, memory)
                self._hold(value, buffer, op)
                if (loop := Loop.of(op)) is not None:
                    buffer.values[-1] = argument = loop.arguments[value.index]
                    self.of[argument], self._defined[argument] = buffer, self._defined[value] + 1
                    buffer.values.insert(0, value)

    def _shared(self, value: OpResult, memory: str) -> Buffer | None:
        op = value.op
        source = op.operands[0] if isinstance(op, ALIASING) else updated_by(value)
        if source is None or self.memory_of(source) != memory:
            return None
        position = len(op.operands) - 1 - list(op.operands)[::-1].index(source)
        if op.name.startswith("linalg.") or Loop.of(op) is not None:
            position = len(op.operands) - len(op.results) + value.index
        buffer = self._used[op, position]
        if isinstance(op, ALIASING):
            return buffer
        if ADDRESS in op.attributes or any(self._later_reads(buffer, op, position)):
            return None
        buffer.values[:] = [each for each in buffer.values if self._is_open(each, op)]
        return buffer

    def _is_open(self, value: SSAValue, op: Operation) -> bool:
        """Whether it is a result of a loop that is still running."""
        return isinstance(value, OpResult) and value.op is not op and value.op.is_ancestor(op)

    def _later_reads(self, buffer: Buffer, op: Operation, position: int) -> Iterator[SSAValue]:
        """What would be lost if the op wrote into this operand."""
        spans, updated = self.timeline.spans, op.operands[position]
        for value in (each for each in buffer.values if not self._is_open(each, op)):
            repeats = any(spans[loop].first >= self._defined[value] for loop in self.timeline.loops)
            for use in (u for u in value.uses if not isinstance(u.operation, tensor.DimOp)):
                user = use.operation
                if user is op:
                    is_lost = repeats or not _reads_in_step(op, use.index, position)
                else:
                    is_later = spans[user].first > spans[op].first and not _exclude(user, op)
                    is_lost = is_later and not self._puts_back(user, use.index, updated)
                if is_lost:
                    yield value

    def _puts_back(self, write: Operation, position: int, tile: SSAValue) -> bool:
        """Whether the op only replaces the box that `tile` is a view of."""
        view = tile.owner
        return (
            isinstance(write, AssembleOp | ParallelAssembleOp)
            and isinstance(view, ViewOp)
            and (position, view.source) == (1, write.operands[1])
            and self.valids.offset(view) == self.valids.offset(write)
            and self.valids.shape(tile) == self.valids.written(write)
        )

    def _merge(self, branch: Operation) -> None:
        assert isinstance(branch, scf.IfOp)
        for value in filter(is_tensor, branch.results):
            if (memory := self.memory_of(value)) is not None:
                first, *others = {self.of.get(each) for each in yielded_by(branch, value)}
                is_shared = first is not None and not others and ADDRESS not in branch.attributes
                buffer = first if first and is_shared else self.add(value, branch, memory)
                if not is_shared and first:
                    self._take_over(buffer, {first, *others}, branch)
                self._hold(value, buffer, branch)

    def _take_over(self, result: Buffer, yielded: set[Buffer | None], branch: Operation) -> None:
        """If all sides make their tiles at one address, the result is there without a copy."""
        span = self.timeline.spans[branch]
        places = {each.address if each and each.first > span.first else None for each in yielded}
        if len(places) == 1 and None not in places and result.address in (None, *places):
            (result.address,) = places
            result.first = result.last = span.last + 1


def _exclude(one: Operation, other: Operation) -> bool:
    """Whether the two stand on different sides of a branch."""
    around = other.parent_op()
    while around is not None and not around.is_ancestor(one):
        around = around.parent_op()
    return isinstance(around, scf.IfOp) and any(
        side.is_ancestor(one) != side.is_ancestor(other) for side in around.regions
    )


def _reads_in_step(op: Operation, read: int, written: int) -> bool:
    """Whether each element of the one operand is read only where the other is then written."""
    if read == written or (isinstance(op, AssembleOp) and read == 0):
        return True
    if op.operands[read] is op.operands[written] and (tiling := trait_of(op, Tiling)) is not None:
        with suppress(Untileable):
            space = tiling.loops(op)
            is_parallel = set(space.kinds) <= {"parallel"}
            return is_parallel and space.operands[read] == space.operands[written]
    return False


def most_alive(buffers: Iterable[_Alive], size: Callable[[_Alive], float]) -> tuple[float, int]:
    """The most bytes that are alive at once, and the first position at which they are."""
    changes = sorted([e for b in buffers for e in ((b.first, size(b)), (b.last + 1, -size(b)))])
    most, at, alive = 0.0, 0, 0.0
    for position, change in changes:
        if (alive := alive + change) > most:
            most, at = alive, position
        if most == inf:
            break
    return most, at
