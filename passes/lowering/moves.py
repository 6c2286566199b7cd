"""Lowers the ops that move data to slices and reshapes."""

from collections.abc import Sequence
from math import prod
from typing import Any

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    TensorType,
    i64,
)
from xdsl.dialects.utils import split_dynamic_index_list
from xdsl.ir import Attribute, SSAValue

from tiledialect.compute_ops import ConcatOp
from tiledialect.diagnostics import TileError
from tiledialect.geometry import Shape, clamp_valid
from tiledialect.geometry.valid import concat_offsets
from tiledialect.ops import AssembleOp, ReshapeOp, ViewOp
from tiledialect.passes.lowering.emitter import Emitter, type_of
from tiledialect.symbolic.expr import Dim, Dims, bounds, constants, maximum, minimum
from tiledialect.tensors import element_of, shape_of


def _slice(
    emit: Emitter, tensors: Sequence[SSAValue], offset: Dims, size: Dims, result: Attribute
) -> SSAValue:
    lists = [
        split_dynamic_index_list(emit.mixed(dims), DYNAMIC_INDEX)
        for dims in (offset, size, (1,) * len(size))
    ]
    names = ("static_offsets", "static_sizes", "static_strides")
    kind = tensor.InsertSliceOp if tensors[1:] else tensor.ExtractSliceOp
    return emit(
        kind.build(
            operands=[*tensors, *[dynamic for _, dynamic in lists]],
            result_types=[result],
            properties={
                n: DenseArrayBase.from_list(i64, static)
                for n, (static, _) in zip(names, lists, strict=True)
            },
        )
    )


def _extract(emit: Emitter, source: SSAValue, offset: Dims, size: Dims) -> SSAValue:
    return _slice(emit, [source], offset, size, type_of(size, element_of(source)))


def _insert(emit: Emitter, tile: SSAValue, target: SSAValue, offset: Dims, size: Dims) -> SSAValue:
    return _slice(emit, [tile, target], offset, size, target.type)


def _inside(offset: Dims, shape: Dims) -> Dims:
    """A box without elements may lie anywhere, but a slice may not."""
    return tuple(
        [
            o if bounds(o)[1] <= bounds(n)[0] else minimum(o, n)
            for o, n in zip(offset, shape, strict=True)
        ]
    )


def lower_view(emit: Emitter, op: ViewOp) -> SSAValue:
    source, offset = emit.shape(op.source), op.offset.data
    emit.shape(op.result)
    shape = tuple(
        maximum(length - start, 0) if size is None else size
        for length, start, size in zip(source, offset, shape_of(op.result) or (), strict=True)
    )
    held = clamp_valid(source, offset, shape)
    if held == shape and 0 not in held:
        return _extract(emit, op.source, _inside(offset, source), shape)
    padded = emit.empty(shape, element_of(op.result))
    if 0 in held:
        return padded
    part = _extract(emit, op.source, _inside(offset, source), held)
    return _insert(emit, part, padded, (0,) * len(shape), held)


def lower_assemble(emit: Emitter, op: AssembleOp) -> SSAValue:
    tile, size, shape = op.operands[0], emit.valids.written(op), emit.shape(op.destination)
    if 0 in size:
        return op.destination
    if size != emit.shape(tile):
        tile = _extract(emit, tile, (0,) * len(size), size)
    offset = op.offset.data if constants(size) is not None else _inside(op.offset.data, shape)
    return _insert(emit, tile, op.destination, offset, size)


def lower_concat(emit: Emitter, op: ConcatOp, shape: Dims) -> SSAValue:
    result, sizes = emit.empty(shape, element_of(op.result)), list(map(emit.shape, op.inputs))
    offsets = concat_offsets(sizes, op.joined_axis(len(shape)))
    for operand, offset, size in zip(op.inputs, offsets, sizes, strict=True):
        result = result if 0 in size else _insert(emit, operand, result, offset, size)
    return result


def _reassociation(coarse: Shape, fine: Shape) -> list[range] | None:
    """Which axes of `fine` make each axis of `coarse`, if they do."""
    groups, end = [], 0
    for size in coarse:
        start, end = end, end + 1
        while end < len(fine) and prod(fine[start:end]) < size:
            end += 1
        if end > len(fine) or prod(fine[start:end]) != size:
            return None
        groups.append(range(start, end))
    return [*groups[:-1], range(groups[-1].start, len(fine))] if groups else []


def _regroup(emit: Emitter, source: SSAValue, shape: Dims, groups: Sequence[range]) -> SSAValue:
    attribute = ArrayAttr(
        [ArrayAttr([IntegerAttr(axis, i64) for axis in group]) for group in groups]
    )
    result = type_of(shape, element_of(source))
    if len(shape) < len(shape_of(source) or ()):
        properties = {"reassociation": attribute}
        return emit(
            tensor.CollapseShapeOp.create(
                operands=[source], result_types=[result], properties=properties
            )
        )
    static, dynamic = split_dynamic_index_list(emit.mixed(shape), DYNAMIC_INDEX)
    expand: Any = tensor.ExpandShapeOp
    return emit(expand(source, dynamic, attribute, static, result))


def lower_reshape(emit: Emitter, op: ReshapeOp) -> SSAValue:
    source, result = constants(emit.shape(op.source)), constants(emit.shape(op.result))
    if source is not None:
        result = tuple([size or 0 for size in op.result_shape([source]) or ()])
    if source is None or result is None:
        return _through_one_axis(emit, op)
    if source == result:
        return op.source
    if 0 in result:
        return emit.empty(result, element_of(op.result))
    coarse, fine = sorted((source, result), key=len)
    # xDSL's verifier refuses an `expand_shape` from rank 0.
    if source and len(coarse) < len(fine) and (groups := _reassociation(coarse, fine)) is not None:
        return _regroup(emit, op.source, result, groups)
    # xDSL prints the attributes of a `tensor.reshape` where upstream does not read them.
    if op.attributes and source:
        return _through_one_axis(emit, op)
    sizes = DenseIntOrFPElementsAttr.from_list(TensorType(i64, [len(result)]), result)
    return emit(
        tensor.ReshapeOp(
            op.source, emit(arith.ConstantOp(sizes)), type_of(result, element_of(op.result))
        )
    )


def _through_one_axis(emit: Emitter, op: ReshapeOp) -> SSAValue:
    source, stated = emit.shape(op.source), shape_of(op.result) or ()
    known = prod(size for size in stated if size is not None)
    if stated.count(None) > 1 or not known:
        raise TileError.at(op, "the result's shape is not determined: only one axis may be `?`")
    count: Dim = prod(source)
    shape = tuple(count // known if size is None else size for size in stated)
    flat: SSAValue = op.source
    if len(source) != 1:
        flat = _regroup(emit, flat, (count,), [range(len(source))])
    flat = emit.cast(flat, type_of((prod(shape),), element_of(flat)))
    return (
        flat
        if len(shape) == 1
        else _regroup(emit, flat, shape, [range(len(shape))] if shape else [])
    )
