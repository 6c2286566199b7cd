"""Makes one tile of an op."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from xdsl.dialects.builtin import AffineMapAttr, TensorType
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.dialects.linalg.ops import GenericOp, YieldOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.rewriter import Rewriter

from tiledialect.attributes import TILE_SHAPE, VALID
from tiledialect.compute_ops import CastOp
from tiledialect.interfaces import Elementwise, Tile, Tiling
from tiledialect.passes.emitter import Emitter, type_like
from tiledialect.schedule.tileable import Cut, Tileable, constant_maker, cut_for
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import element_of, is_tensor, resized, running_element, shape_of
from tiledialect.upstream.traits import trait_of

# MLIR's verifier takes no `?` in one operand of these for a size that another states.
_ALIKE_IN_TYPE = ("linalg.broadcast", "linalg.transpose", "linalg.reduce", "linalg.map")
# Gives the part of a tensor at an offset, of a size.
Reader: TypeAlias = Callable[[SSAValue, Dims, Dims], SSAValue]


def _of_element(tensor: Attribute, element: Attribute) -> Attribute:
    assert isinstance(tensor, TensorType)
    return TensorType(element, tensor.shape, tensor.encoding)


def make_tile(
    tileable: Tileable, emit: Emitter, cut: Cut, read: Reader, totals: Sequence[SSAValue] = ()
) -> Operation:
    """Makes one tile. It continues from `totals`, where an earlier tile has begun a reduction."""
    op, operands = tileable.op, list[SSAValue]()
    going_on = dict(zip(tileable.space.destinations, totals, strict=False))
    resumed = totals if tileable.resumes else ()
    for position, value in enumerate(op.operands[: tileable.space.resumes_at if resumed else None]):
        offset, size = tileable.part(position, cut)
        if position in going_on or not is_tensor(value):
            operands.append(going_on.get(position, value))
        elif position in tileable.space.unread and position in tileable.space.destinations:
            operands.append(emit.empty_like(value, size))
        elif 0 not in size:
            operands.append(read(value, offset, size))
    if trait_of(op, Elementwise) is not None:
        # Their types must agree, but some may have a `?` for what others know.
        size = tileable.result_part(0, cut)[1]
        operands = [emit.cast(v, type_like(v, size)) if is_tensor(v) else v for v in operands]
    elif op.name in _ALIKE_IN_TYPE:
        operands = _typed_alike(tileable, emit, operands)
    types = [operands[position].type for position in tileable.space.destinations]
    types = types or [type_like(v, tileable.result_part(v.index, cut)[1]) for v in op.results]
    if tileable.resumes and any(tileable.space.kinds[loop] == "reducing" for loop in cut):
        operands += resumed
        types = [_of_element(types[0], running_element(element_of(op.results[0])))]
    tiling = trait_of(op, Tiling)
    assert tiling is not None
    moved = [
        cut[loop][0] if loop in cut and tiling.needs_offsets(op) else 0
        for loop in range(len(tileable.sizes))
    ]
    small = tiling.make(op, Tile(emit.mixed(moved), operands, types))
    for name in (TILE_SHAPE, VALID):
        small.attributes.pop(name, None)
    for old, new in zip(op.results, small.results, strict=True):
        new.name_hint = old.name_hint and f"{old.name_hint}_tile"
    return emit.add(small)


def _typed_alike(tileable: Tileable, emit: Emitter, operands: Sequence[SSAValue]) -> list[SSAValue]:
    """Along each loop, all take the size or the `?` of the last operand that has the loop."""
    loops = [[index and index.loop for index in access] for access in tileable.space.operands]
    stated = {
        loop: size
        for axes, value in zip(loops, operands, strict=True)
        for loop, size in zip(axes, shape_of(value) or (), strict=True)
    }
    return [
        emit.cast(value, resized(value, [stated[loop] for loop in axes]))
        for axes, value in zip(loops, operands, strict=True)
    ]


def rounded(tileable: Tileable, emit: Emitter, totals: Sequence[SSAValue]) -> Sequence[SSAValue]:
    """Makes the tiles of the results from the totals that a reduction ends with."""
    result = tileable.op.results[0]
    if element_of(totals[0]) == element_of(result):
        return totals
    rounded = _of_element(totals[0].type, element_of(result))
    return [hint(emit(CastOp.create(operands=totals, result_types=[rounded])), result, "_tile")]


def recomputed(emit: Emitter, value: SSAValue, offset: Dims, size: Dims) -> SSAValue | None:
    """Makes a tile of an empty or a filled tensor as a small tensor of its own."""
    if isinstance(value.owner, EmptyOp) and VALID not in value.owner.attributes:
        return emit.empty_like(value, size)
    if (maker := constant_maker(value, emit.valids)) is None:
        return None
    return make_tile(maker, emit, cut_for(maker, 0, offset, size), emit.view).results[0]


def computed_in(op: Operation, room: SSAValue, emit: Emitter) -> Operation:
    """Replaces an op of `arith` or `math` by a `linalg.generic` that writes into `room`."""
    inputs, rank = list(dict.fromkeys(filter(is_tensor, op.operands))), len(shape_of(room) or ())
    body = Block(arg_types=[element_of(value) for value in (*inputs, room)])
    elements = dict(zip(inputs, body.args, strict=False))
    operands = [elements.get(value, value) for value in op.operands]
    scalar = op.create(
        operands=operands, result_types=[element_of(room)], properties=dict(op.properties)
    )
    body.add_ops([scalar, YieldOp(*scalar.results)])
    maps, kinds = (
        [AffineMapAttr(AffineMap.identity(rank))] * len(body.args),
        [IteratorTypeAttr.parallel()] * rank,
    )
    generic = GenericOp(inputs, [room], Region(body), maps, kinds, [room.type])
    for each in generic.walk():
        each.location = op.location
    Rewriter.erase_op(op)
    return emit.add(generic)


def hint(value: SSAValue, like: SSAValue, suffix: str) -> SSAValue:
    value.name_hint = like.name_hint and f"{like.name_hint.removesuffix(suffix)}{suffix}"
    return value
