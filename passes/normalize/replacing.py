"""What the rewrites for an accelerator share: which ops they touch, and how they replace one."""

from collections.abc import Container, Iterable, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IndexType, IntegerAttr, IntegerType
from xdsl.dialects.linalg.ops import FillOp, YieldOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tiledialect.analysis.structure import StructuredOp
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.attributes import VALID
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import generic_around
from tiledialect.schedule.tileable import Tileable
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import is_tensor, space_name


def unpadded(op: Operation, valids: ValidShapes) -> Tileable | None:
    """Gives the loops of an op that reads no padding, and has one result in no stated memory."""
    if len(op.results) != 1 or VALID in op.attributes or not (found := Tileable.find(op, valids)):
        return None
    read = [v for i, v in enumerate(op.operands) if is_tensor(v) and i not in found.space.unread]
    is_full = all(map(valids.is_full, (*read, *op.results)))
    return found if is_full and space_name(op.results[0]) == "undecided" else None


def filled(emit: Emitter, shape: Dims, element: Attribute, number: float) -> SSAValue:
    """A unit can start its accumulators from a `linalg.fill` without any copy."""
    room = emit.empty(shape, element)
    assert isinstance(element, AnyFloat | IntegerType | IndexType)
    scalar = (
        FloatAttr(number, element)
        if isinstance(element, AnyFloat)
        else IntegerAttr(int(number), element)
    )
    return emit(FillOp([emit(arith.ConstantOp(scalar))], [room], [room.type]))


def values_behind(value: SSAValue, body: Block, known: Container[SSAValue] = ()) -> set[SSAValue]:
    """Lists the value and all that the body computes it from, but nothing behind `known` ones."""
    needed = {value}
    for op in reversed(list(body.ops)):
        if any(result in needed and result not in known for result in op.results):
            needed.update(op.operands)
    return needed


def computed_in(
    block: Block, value: SSAValue, body: Block, known: dict[SSAValue, SSAValue]
) -> SSAValue:
    """Appends to `block` the ops of `body` that compute the value. `known` has the copies."""
    needed = values_behind(value, body, known) - known.keys()
    block.add_ops([op.clone(known) for op in body.ops if needed.intersection(op.results)])
    return known.get(value, value)


def with_same_loops(
    emit: Emitter,
    view: StructuredOp,
    operands: Sequence[SSAValue],
    block: Block,
    result: SSAValue,
    positions: Iterable[int] | None = None,
) -> SSAValue:
    """Builds a generic with the op's maps, or with those at `positions`, that yields `result`."""
    block.add_op(YieldOp(result))
    maps = view.maps if positions is None else [view.maps[i] for i in positions]
    new = generic_around(emit, block, operands, [each.results for each in maps], maps[0].num_dims)
    assert isinstance(new.owner, Operation)
    new.owner.attributes.update(view.op.attributes)
    return new


def replace(emit: Emitter, op: Operation, new: SSAValue) -> None:
    new.name_hint = new.name_hint or op.results[0].name_hint
    Rewriter.replace_op(op, [], [emit.cast(new, op.results[0].type)])


def result_shape(found: Tileable) -> Dims:
    """Gives it in terms of the op's loops, since the result itself is about to be replaced."""
    axes = zip(found.space.results[0], found.shapes[-1], strict=True)
    return tuple([n if i is None or i.loop is None else found.sizes[i.loop] for i, n in axes])
