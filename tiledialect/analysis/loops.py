"""`scf.for` and `scf.forall` seen alike, and the writes by which a loop fills a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import scf, tensor
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from tiledialect.ops import AssembleOp
from tiledialect.upstream.ops import groups_of
from tiledialect.upstream.structured import STRUCTURED, count_outputs
from tiledialect.upstream.syntax.control import FORALL_BOUNDS
from tiledialect.upstream.syntax.parts import mixed


class Counter(NamedTuple):
    """`value` takes `lower`, `lower + step` and so on, below `upper`."""

    value: SSAValue
    lower: int | SSAValue
    upper: int | SSAValue
    step: int | SSAValue


class Loop(NamedTuple):
    op: Operation
    counters: Sequence[Counter]
    inits: Sequence[SSAValue]
    arguments: Sequence[SSAValue]
    """What the body sees of each carried value."""

    @staticmethod
    def of(op: object) -> Loop | None:
        if not isinstance(op, Operation) or op.name not in ("scf.for", "scf.forall"):
            return None
        groups, arguments = groups_of(op), op.regions[0].block.args
        if op.name == "scf.for":
            counters = [Counter(arguments[0], *op.operands[:3])]
        else:
            bounds = [mixed(op, static, groups[group]) for group, static in FORALL_BOUNDS.items()]
            counters = list(map(Counter, arguments, *bounds))
        return Loop(op, counters, groups["carried"], arguments[len(counters) :])

    @property
    def body(self) -> Block:
        return self.op.regions[0].block

    @property
    def terminator(self) -> Operation:
        assert self.body.last_op is not None
        return self.body.last_op

    @property
    def is_parallel(self) -> bool:
        return not isinstance(self.op, scf.ForOp)

    def parallel_writes(self, position: int) -> list[Operation]:
        """The ops in the terminator of an `scf.forall` that write to one of its outputs."""
        writes = self.terminator.regions[0].block.ops
        return [write for write in writes if self.arguments[position] in write.operands[1:2]]

    def has_upstream_writes(self, position: int) -> bool:
        """Whether a `tensor.parallel_insert_slice` makes that result valid throughout."""
        writes = self.parallel_writes(position) if self.is_parallel else ()
        return any(write.name == "tensor.parallel_insert_slice" for write in writes)


def carrier_of(value: SSAValue) -> tuple[Loop, int] | None:
    """Returns the loop and the position, if `value` is carried by a loop or is its result."""
    if isinstance(value, OpResult):
        loop = Loop.of(value.op)
        return None if loop is None else (loop, value.index)
    loop = Loop.of(value.block.parent_op()) if isinstance(value, BlockArgument) else None
    if loop is None or not isinstance(value, BlockArgument) or value.index < len(loop.counters):
        return None
    return loop, value.index - len(loop.counters)


def destination_of(value: SSAValue) -> SSAValue | None:
    """Returns the tensor that `value` is an update of. The two may share memory."""
    op = value.owner
    if isinstance(op, AssembleOp | tensor.InsertSliceOp | tensor.InsertOp):
        return op.operands[1]
    if isinstance(value, OpResult) and value.op.name in STRUCTURED:
        return value.op.operands[value.index - count_outputs(value.op)]
    return None


class Update(NamedTuple):
    """An op that updates a carried tensor, and the loops around it, outermost first."""

    op: Operation
    loops: tuple[Loop, ...]


def updates_of(loop: Loop, position: int) -> list[Update] | None:
    """Lists them in program order, or returns None if an iteration may yield another tensor."""
    if loop.is_parallel:
        return [Update(write, (loop,)) for write in loop.parallel_writes(position)]
    found: list[Update] = []
    value = loop.terminator.operands[position]
    while value is not loop.arguments[position]:
        if not isinstance(value, OpResult) or value.op.parent is not loop.body:
            return None
        if (inner := Loop.of(value.op)) is not None:
            if (updates := updates_of(inner, value.index)) is None:
                return None
            found += [Update(op, (loop, *loops)) for op, loops in reversed(updates)]
            value = inner.inits[value.index]
        elif (destination := destination_of(value)) is not None:
            found.append(Update(value.op, (loop,)))
            value = destination
        else:
            return None
    return found[::-1]
