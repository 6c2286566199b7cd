"""Puts lowered loops into a form that MLIR's bufferizer takes, and cannot get wrong."""

from collections.abc import Iterable, Sequence

from xdsl.dialects import scf, tensor
from xdsl.dialects.linalg.ops import CopyOp, GenericOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.loops import Loop, carrier_of, updates_of
from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.valid_shapes import ValidShapes, yielded_by
from tiledialect.analysis.walks import all_ops
from tiledialect.ops import ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.lowering.computes import lower_copy, zeroed
from tiledialect.schedule.tileable import Tileable
from tiledialect.tensors import element_kind, element_of, shape_of, static_shape
from tiledialect.upstream.structured import STRUCTURED


def yield_in_place(loop: Loop, valids: ValidShapes) -> None:
    """MLIR bufferizes a loop only if each iteration leaves a tensor in the memory it came in."""
    end, emit = loop.terminator, Emitter(loop.terminator, valids, None)
    moved = {
        position: value
        for position, value in enumerate(end.operands)
        if static_shape(value) is not None and updates_of(loop, position) is None
    }
    # All are read before any is overwritten.
    fresh = {
        i: v if isinstance(v.owner, GenericOp) and v.has_one_use() else lower_copy(emit, v)
        for i, v in moved.items()
    }
    for position, value in fresh.items():
        end.operands[position] = emit(CopyOp([value], [loop.arguments[position]], [value.type]))


def compute_tiles_apart(root: Operation) -> None:
    """In a loop, an op that only overwrites a view gets an empty tensor in its place.

    IREE cannot compile a matmul whose sums start in a slice of the tensor that the loop carries.
    """
    valids = ValidShapes()
    for op in all_ops(root):
        if op.name in STRUCTURED and loops_around(op) and (tileable := Tileable.find(op, valids)):
            for position in tileable.space.unread.intersection(tileable.space.destinations):
                if isinstance((view := op.operands[position]).owner, ViewOp):
                    empty = Emitter(op, valids, None).empty_as(view.type, valids.shape(view))
                    op.operands[position] = empty


def _reads(op: Operation, value: SSAValue) -> bool:
    """Whether the op surely looks at the elements of an operand."""
    if op.name in STRUCTURED:
        arguments = zip(op.operands, op.regions[0].block.args, strict=False)
        return any(operand is value and argument.first_use for operand, argument in arguments)
    if isinstance(op, tensor.InsertSliceOp) and value is not op.source:
        return static_shape(op.source) not in (None, static_shape(value))
    return not isinstance(op, tensor.DimOp)


def _made_from(value: SSAValue) -> Iterable[SSAValue]:
    op = value.owner
    if (carrier := carrier_of(value)) is not None:
        loop, position = carrier
        if loop.is_parallel:
            return [loop.inits[position], *[w.operands[0] for w in loop.parallel_writes(position)]]
        return loop.inits[position], loop.terminator.operands[position]
    if not isinstance(value, OpResult) or not isinstance(op, Operation):
        return ()
    if isinstance(op, scf.IfOp):
        return yielded_by(op, value)
    return [v for each in all_ops(op) for v in each.operands if _reads(each, v)]


def _needed(root: Operation) -> set[SSAValue]:
    """Finds the values whose elements reach the results of a function."""
    pending = [v for op in all_ops(root) if op.name == "func.return" for v in op.operands]
    needed = set(pending)
    while pending:
        new = [value for value in _made_from(pending.pop()) if value not in needed]
        needed.update(new)
        pending += new
    return needed


def _is_uninitialised(value: SSAValue) -> bool:
    while (source := aliased(value)) is not None:
        value = source
    return isinstance(value.owner, tensor.EmptyOp)


def start_apart(loops: Sequence[Loop], root: Operation) -> None:
    """Zeroes each carried tensor that starts empty, and that nothing reads after its loop.

    MLIR 22 sees no conflict between two such, and gives them one buffer, though the body may read
    them. An empty tensor for each would not survive `--cse`.
    """
    empty = [
        (loop, position)
        for loop in loops
        for position, init in enumerate(loop.inits)
        if len(loop.inits) > 1 and _is_uninitialised(init)
    ]
    needed = _needed(root) if empty else set()
    for loop, position in empty:
        init, first = loop.inits[position], len(loop.op.operands) - len(loop.inits)
        has_zero = element_kind(element_of(init)) != "other" and shape_of(init) is not None
        if loop.op.results[position] not in needed and has_zero:
            loop.op.operands[first + position] = zeroed(Emitter(loop.op, ValidShapes(), None), init)
