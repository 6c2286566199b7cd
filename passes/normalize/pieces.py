"""Moves each write of a piece up to the op that makes the piece."""

from xdsl.dialects import tensor
from xdsl.ir import Block, OpResult, SSAValue

from tiledialect.ops import AssembleOp

_MANY_PIECES = 8


def write_pieces_early(block: Block) -> None:
    """In a long concatenation, one loop can then hold both a piece and the write of it."""
    places = {op: (position, 0) for position, op in enumerate(block.ops)}
    lengths: dict[SSAValue, int] = {}
    writes = [op for op in block.ops if isinstance(op, AssembleOp)]
    for write in writes:
        lengths[write.result] = lengths.get(write.destination, 0) + 1
    for write in reversed(writes):
        lengths[write.destination] = lengths[write.result]
    for write in (each for each in writes if lengths[each.result] > _MANY_PIECES):
        if isinstance(start := write.destination.owner, tensor.EmptyOp) and not start.operands:
            if start.parent is block and (first := block.first_op) not in (start, None):
                block.insert_op_before(block.detach_op(start), first)
                places[start] = -1, 0
        if makers := [v.op for v in write.operands if isinstance(v, OpResult) and v.op in places]:
            last = max(makers, key=places.__getitem__)
            block.insert_op_after(block.detach_op(write), last)
            places[write] = places[last][0], places[last][1] + 1
