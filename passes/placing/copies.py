"""Writes the copies that a placed function only implies, so that each is a command."""

from xdsl.dialects import scf, tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.aliasing import RESHAPING
from tiledialect.analysis.buffers import updated_by
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import CORE
from tiledialect.ops import CopyOutOp
from tiledialect.passes.mutation import erase_unused, insert_before
from tiledialect.target.buffers import PlanBuffers
from tiledialect.target.commands.regions import Regions


def before(user: Operation, new: Operation) -> SSAValue:
    """Inserts an op that runs on the core of its user."""
    new.location = user.location
    if CORE in user.attributes:
        new.attributes[CORE] = user.attributes[CORE]
    return insert_before(user, new)


def _copy_operand(op: Operation, position: int) -> None:
    copy = before(op, CopyOutOp(source := op.operands[position]))
    copy.name_hint, op.operands[position] = source.name_hint, copy


def _separate_empty_tensors(function: FuncOp) -> None:
    """Each use of one makes a buffer, which needs an op of its own for its address."""
    for op in all_ops(function):
        for position, value in enumerate(op.operands):
            is_apart = value.has_more_than_one_use() or op.parent is not value.owner.parent
            if isinstance(empty := value.owner, tensor.EmptyOp) and is_apart and op.results:
                op.operands[position] = before(op, empty.clone())


def _is_replaced(buffers: PlanBuffers, carried: OpResult) -> bool:
    """Whether a loop yields another tensor for this one, and so only starts from its init."""
    if not isinstance(loop := carried.op, scf.ForOp) or (end := loop.body.block.last_op) is None:
        return False
    inner = end.operands[carried.index]
    return buffers.yields_copy(end, carried.index) or (
        isinstance(inner, OpResult) and _is_replaced(buffers, inner)
    )


def _overwrites_argument(buffers: PlanBuffers, op: Operation) -> list[int]:
    """Only an argument that is updated and then returned may change where it lies."""
    updated = [(value, old) for value in op.results if (old := updated_by(value)) is not None]
    return [
        len(op.operands) - 1 - list(op.operands)[::-1].index(old)
        for value, old in updated
        if (buffer := buffers.buffer_of.get(value)) in buffers.arguments
        and (buffer not in buffers.results or _is_replaced(buffers, value))
    ]


def write_implied_copies(function: FuncOp, home: str) -> None:
    _separate_empty_tensors(function)
    erase_unused(function)
    buffers = PlanBuffers(function, home)
    regions = Regions(buffers)
    for op in buffers.ops:
        if isinstance(op, RESHAPING) and buffers.buffer_of[result := op.results[0]].space == home:
            source = regions[op.operands[0]]
            if regions[result].strided() is None and source.strided() is not None:
                _copy_operand(op, 0)
    buffers, copied = PlanBuffers(function, home), set[object]()
    for op in buffers.ops:
        positions = buffers.copied_operands(op)
        for position in _overwrites_argument(buffers, op):
            if (buffer := buffers.used_by(op, position)) not in copied:
                copied.add(buffer)
                positions.append(position)
        for position in positions:
            _copy_operand(op, position)
