"""Which buffer holds each tensor of the IR, which updates go in place, and how long each lives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from xdsl.dialects import scf, tensor
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.aliasing import INSERTIONS, SLICING, aliased
from tiledialect.analysis.liveness import Lifetime, Readers, Timeline
from tiledialect.analysis.loops import Loop, carrier_of, destination_of
from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.structure import iteration_space, structured
from tiledialect.analysis.valid_shapes import ValidShapes, yielded_by
from tiledialect.ops import AssembleOp, PlacedOp, ViewOp
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import is_tensor
from tiledialect.upstream.ops import groups_of
from tiledialect.upstream.syntax.parts import mixed

_LOOPS = "scf.for", "scf.forall", "scf.while"
SLICE_PARTS = "offsets", "sizes", "strides"


@dataclass(eq=False)
class Buffer(Lifetime):
    bytes: float
    space: str
    is_free: bool = False
    """Whether the caller provides its memory, as for an argument or a result."""
    is_writable: bool = True
    values: list[SSAValue] = field(default_factory=list)
    """It has held these tensors since its last update."""


_Buffer = TypeVar("_Buffer", bound=Buffer)


def updated_by(value: SSAValue) -> SSAValue | None:
    """Returns the tensor whose buffer a result may take over."""
    if not isinstance(value, OpResult):
        return None
    if (loop := Loop.of(value.op)) is not None:
        return loop.inits[value.index]
    if value.op.name == "linalg.softmax":
        return value.op.operands[1]
    if (destination := destination_of(value)) is not None:
        return destination
    view = structured(value.op)
    return view.inits[value.index] if view and view.inits else None


def continued_from(value: SSAValue) -> SSAValue | None:
    """Does what `updated_by` does, and also gives the init of a tensor that a loop carries."""
    if (carrier := carrier_of(value)) is not None:
        return carrier[0].inits[carrier[1]]
    return updated_by(value)


class Place(NamedTuple):
    """Describes the elements of a tensor that a slice reads, or that an insertion writes."""

    offsets: Dims
    sizes: Dims
    strides: Dims


def place_of(op: Operation, sizes: Sizes) -> Place:
    """Takes a view or an assemble, or one of MLIR's ops on slices."""
    if isinstance(op, PlacedOp):
        offsets, tile = sizes.offset(op), op.result if isinstance(op, ViewOp) else op.operands[0]
        return Place(offsets, sizes.shape(tile), (1,) * len(offsets))
    groups = groups_of(op)
    entries = [mixed(op, f"static_{part}", groups[part]) for part in SLICE_PARTS]
    return Place(*[tuple(map(sizes.index, each)) for each in entries])


def is_arithmetic(op: Operation) -> bool:
    """Whether it is an op of `arith` or `math` that applies to each element."""
    return op.name.startswith(("arith.", "math.")) and len(op.results) == 1 and not op.attributes


def is_placeable(value: OpResult, valids: ValidShapes) -> bool:
    """Whether its op can compute it in a view of a larger tensor, so that nothing is copied.

    A partly valid result would overwrite data that has to stay. An op of `arith` or `math` gets a
    destination by becoming a `linalg.generic`, in which a select would take the valid shape of the
    operand that it leaves aside.
    """
    if is_arithmetic(op := value.op):
        return all(map(valids.is_full, filter(is_tensor, (*op.operands, value))))
    return updated_by(value) is not None and valids.is_full(value)


def _blocks_of(op: Operation) -> list[Iterable[Operation]]:
    """Only the regions of an `scf.if` are known to exclude each other."""
    regions = [[each for block in region.blocks for each in block.ops] for region in op.regions]
    return [*regions] if isinstance(op, scf.IfOp) or not regions else [chain(*regions)]


def _tensors_read(op: Operation) -> Iterable[SSAValue]:
    return () if isinstance(op, tensor.DimOp) else filter(is_tensor, op.operands)


class Buffers(ABC, Generic[_Buffer]):
    """An update goes in place, unless the old data is needed again.

    A subclass says which tensors have a buffer, and what a new one is like.
    """

    def __init__(self, body: Iterable[Operation], sizes: Sizes) -> None:
        self._sizes = sizes
        self.timeline = Timeline(body, _blocks_of, lambda op: op.name in _LOOPS)
        self.ops = list(self.timeline.spans)
        self.buffer_of: dict[SSAValue, _Buffer] = {}
        self._readers = Readers(self.timeline, _tensors_read)
        self._used: dict[tuple[Operation, int], _Buffer] = {}
        self._made_at: dict[SSAValue, int] = {}
        spans, running = self.timeline.spans, list[Operation]()
        for op in self.ops:
            self._begin(op)
            if op.regions:
                running.append(op)
            while running and spans[running[-1]].last == spans[op].first:
                self._end(running.pop())

    @abstractmethod
    def new_buffer(self, value: SSAValue, op: Operation) -> _Buffer | None:
        """Makes the buffer of a result of `op`, unless that result has none."""

    @abstractmethod
    def given_buffer(self, value: SSAValue, op: Operation) -> _Buffer | None:
        """Gives the buffer in which `op` finds an operand that has none yet."""

    def shared_source(self, value: SSAValue) -> SSAValue | None:
        """Returns the tensor that the value is a view of, if both lie in one memory."""
        return aliased(value)

    def may_overwrite(self, buffer: _Buffer, value: OpResult) -> bool:
        """Whether this result may take over the buffer, provided that its data is dead."""
        return buffer.is_writable

    def used_by(self, op: Operation, position: int) -> _Buffer | None:
        return self._used.get((op, position))

    def needs_copy(self, insertion: Operation) -> bool:
        """A tile that was computed in a view of its place is there already."""
        tile, whole = insertion.operands[:2]
        return self.buffer_of.get(tile) is not self.buffer_of.get(whole) or bool(aliased(tile))

    def _hold(self, value: SSAValue, buffer: _Buffer, position: int) -> None:
        self.buffer_of[value], self._made_at[value] = buffer, position
        buffer.values.append(value)

    def _begin(self, op: Operation) -> None:
        for position, value in enumerate(() if isinstance(op, tensor.DimOp) else op.operands):
            if is_tensor(value) and (
                buffer := self.buffer_of.get(value) or self.given_buffer(value, op)
            ):
                self._used[op, position] = buffer
                self.timeline.use(buffer, op)
        if isinstance(op, scf.IfOp):
            return
        loop, position = Loop.of(op), self.timeline.spans[op].first
        for value in (each for each in op.results if is_tensor(each)):
            if buffer := self._reused(value) or self.new_buffer(value, op):
                # A loop's argument is made anew by each iteration, and its result only at the end.
                self.buffer_of[value] = buffer
                self._hold(loop.arguments[value.index] if loop else value, buffer, position)

    def _end(self, op: Operation) -> None:
        position = self.timeline.spans[op].first
        for value in filter(is_tensor, op.results):
            if isinstance(op, scf.IfOp):
                if buffer := self.merged(op, value):
                    self._hold(value, buffer, position)
            elif Loop.of(op) and (buffer := self.buffer_of.get(value)):
                self._made_at[value] = position
                buffer.values.insert(0, value)

    def merged(self, branch: scf.IfOp, value: SSAValue) -> _Buffer | None:
        """A branch's result needs no buffer of its own if all sides yield the same one."""
        first, *others = {self.buffer_of.get(each) for each in yielded_by(branch, value)}
        return first if first and not others else self.new_buffer(value, branch)

    def _reused(self, value: OpResult) -> _Buffer | None:
        op = value.op
        if self.shared_source(value) is not None:
            return self.used_by(op, 0)
        if (source := updated_by(value)) is None:
            return None
        position = len(op.operands) - 1 - list(op.operands)[::-1].index(source)
        if op.name.startswith("linalg.") or Loop.of(op) is not None:
            position = len(op.operands) - len(op.results) + value.index
        buffer = self.used_by(op, position)
        if buffer is None or not self.may_overwrite(buffer, value):
            return None
        if op.name in INSERTIONS and self._is_in_place(op, buffer):
            return buffer
        if any(self._is_needed(each, op, position) for each in buffer.values):
            return None
        buffer.values.clear()
        return buffer

    def _is_in_place(self, insertion: Operation, buffer: _Buffer) -> bool:
        """Whether its tile was computed where it is written to, so that no data changes."""
        tile, whole = insertion.operands[:2]
        while self.buffer_of.get(tile) is buffer and (old := updated_by(tile)) is not None:
            tile = old
        return self.buffer_of.get(tile) is buffer and self._only_replaces(insertion, whole, tile)

    def _is_needed(self, value: SSAValue, op: Operation, written: int) -> bool:
        """Whether data of `value` would be lost if the op wrote into its operand `written`."""
        reads = [position for position, each in enumerate(op.operands) if each is value]
        if not all(_reads_in_step(op, read, written) for read in reads):
            return True
        later = self._readers.after(value, self._made_at[value], op)
        return not all(self._only_replaces(user, value, op.operands[written]) for user in later)

    def _only_replaces(self, user: Operation, whole: SSAValue, tile: SSAValue) -> bool:
        """Whether `user` only overwrites the box of `whole` that `tile` is a view of."""
        while isinstance(tile.owner, tensor.CastOp):
            tile = tile.owner.source
        view = tile.owner
        if not isinstance(view, SLICING) or user.name not in INSERTIONS:
            return False
        if (
            view.operands[0] is not whole
            or user.operands[1] is not whole
            or user.operands[0] is whole
        ):
            return False
        read, written = place_of(view, self._sizes), place_of(user, self._sizes)
        is_same = read.offsets == written.offsets and read.strides == written.strides
        return is_same and self._sizes.shape(tile) == self.written(user)

    def written(self, insertion: Operation) -> Dims:
        """Returns the size of the box that an insertion overwrites."""
        return self._sizes.shape(insertion.operands[0])


def _reads_in_step(op: Operation, read: int, written: int) -> bool:
    """Whether each element of the one operand is read only where the other is then written."""
    if read == written or (isinstance(op, AssembleOp) and read == 0):
        return True
    if op.operands[read] is not op.operands[written] or (space := iteration_space(op)) is None:
        return False
    return set(space.kinds) <= {"parallel"} and space.operands[read] == space.operands[written]
