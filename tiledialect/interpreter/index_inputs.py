"""The arguments from which a function takes indices, so that made-up ones can be in range."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.dialects import func, tensor
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.calls import callees
from tiledialect.ops import PlacedOp
from tiledialect.runtime.elements import Array
from tiledialect.tensors import element_kind, element_of, is_tensor, shape_of

# For an offset, a size, or an index along a `?` axis, whose room only a run shows.
_USUAL_ROOM = 2


def _indices(op: Operation) -> Iterator[tuple[SSAValue, int]]:
    """Each with the number of values that it may take."""
    if isinstance(op, tensor.ExtractOp | tensor.InsertOp):
        shape = shape_of(next(filter(is_tensor, op.operands))) or ()
        yield from zip(op.indices, [size or _USUAL_ROOM for size in shape], strict=False)
    elif isinstance(op, PlacedOp) or "static_offsets" in op.properties:
        yield from [(each, _USUAL_ROOM) for each in op.operands if not is_tensor(each)]


def _sources(value: SSAValue, calls: dict[Operation, list[Operation]]) -> Sequence[SSAValue]:
    """What it may be computed from. `calls` leads from a call to its callee, and back."""
    if isinstance(value.owner, Block):
        holder = value.owner.parent_op()
        assert holder is not None
        return [each for op in (holder, *calls[holder]) for each in op.operands]
    if isinstance(op := value.owner, tensor.DimOp):
        return ()
    blocks = [block for each in (op, *calls[op]) for r in each.regions for block in r.blocks]
    ends = [block.last_op for block in blocks if block.last_op]
    return [each for giver in (op, *ends) for each in giver.operands]


def index_arguments(function: func.FuncOp, ops: Sequence[Operation]) -> dict[int, int]:
    """For the position of each, the length of the shortest axis that it indexes."""
    if not any(element_kind(element_of(each)) in ("signed", "unsigned") for each in function.args):
        return {}
    calls: dict[Operation, list[Operation]] = defaultdict(list)
    for caller in (op for op in ops if isinstance(op, func.FuncOp)):
        for call, callee in callees(caller).items():
            calls[call].append(callee)
            calls[callee].append(call)
    rooms: dict[SSAValue, int] = {}
    for index, room in sorted((each for op in ops for each in _indices(op)), key=lambda e: e[1]):
        pending = [index]
        while pending:
            value = pending.pop()
            if value not in rooms and element_kind(element_of(value)) in ("signed", "unsigned"):
                rooms[value] = room
                pending += _sources(value, calls)
    return {each.index: rooms[each] for each in function.args if each in rooms}


def as_indices(numbers: Array, room: int) -> Array:
    """Integers of the same type, from 0 to below `room`."""
    natural = numbers.astype(np.int64) % 2 ** min(8 * numbers.itemsize - 1, 62)
    wrapped = np.asarray(natural % room).astype(numbers.dtype)
    # A type of less than a byte may have turned one negative again.
    return np.where(wrapped.astype(np.int64) < 0, np.zeros((), numbers.dtype), wrapped)
