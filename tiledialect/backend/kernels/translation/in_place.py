"""Finds the tiles that a loop can read and update where they lie in a carried tensor."""

from contextlib import suppress

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, OpResult, SSAValue

from tiledialect.analysis.loops import Loop, carrier_of, destination_of
from tiledialect.analysis.nests import Irregular, Nest
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.ops import AssembleOp, ParallelAssembleOp, PlacedOp
from tiledialect.tensors import is_tensor, shape_of


def _comes_before(value: SSAValue, op: Operation) -> bool:
    """For a value that is used later in the block of the op."""
    owner = value.owner
    return isinstance(owner, Block) or owner.parent is not op.parent or owner.is_before_in_block(op)


def _start_of(value: SSAValue) -> SSAValue | None:
    """The first of a chain of updates that nothing else reads."""
    while value.has_one_use():
        if (carrier := carrier_of(value)) is not None and isinstance(value, OpResult):
            value = carrier[0].inits[carrier[1]]
        elif (destination := destination_of(value)) is not None:
            value = destination
        else:
            return value
    return None


def write_of(result: OpResult, valids: ValidShapes) -> PlacedOp | None:
    """The assemble that puts all of a loop's result into what the loop around it carries.

    None if that tensor is read for anything but the start of this result, and so is still needed.
    """
    write = result.get_user_of_unique_use()
    if not isinstance(write, AssembleOp | ParallelAssembleOp) or not is_tensor(result):
        return None
    tile, target = write.operands[:2]
    block = result.op.parent
    if tile is not result or target.owner is not block or carrier_of(target) is None:
        return None
    if isinstance(write, AssembleOp) and write.parent is not block:
        return None
    start = _start_of(result)
    readers = {use.operation for use in target.uses} - {write, start and start.owner}
    is_placed = all(_comes_before(index, result.op) for index in write.indices)
    if readers or not is_placed or shape_of(result) is None:
        return None
    return write if valids.is_full(result) and valids.written(write) == valids[result] else None


def reads_own_tiles(loop: Loop, valids: ValidShapes) -> bool:
    """Whether no iteration of an `scf.forall` reads what another writes to its one output."""
    if len(loop.inits) == 1 == len(loop.parallel_writes(0)):
        with suppress(Irregular):
            return {*loop.counters} <= {*Nest(loop, valids).free}
    return False


def is_passed_on(result: OpResult, valids: ValidShapes) -> bool:
    """Whether an inner loop alone updates what an `scf.for` carries, and so can do it in place."""
    inner, outer = Loop.of(result.op), Loop.of(result.op.parent_op())
    if inner is None or outer is None or not (init := inner.inits[result.index]).has_one_use():
        return False
    pairs = zip(outer.arguments, outer.terminator.operands, strict=False)
    return (init, result) in pairs and (not inner.is_parallel or reads_own_tiles(inner, valids))


def is_yielded(copy: Operation) -> bool:
    """Whether the op copies into a carried tensor, for the next iteration alone."""
    if copy.name != "linalg.copy" or not copy.results:
        return False
    end, old = copy.results[0].get_user_of_unique_use(), copy.operands[1]
    return isinstance(end, scf.YieldOp) and old.owner is end.parent is copy.parent
