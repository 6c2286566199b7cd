"""Lowers the ops that move data to slices and reshapes."""

from collections.abc import Sequence
from itertools import pairwise, starmap
from math import prod
from typing import Any

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, IntegerAttr, i64
from xdsl.dialects.utils import split_dynamic_index_list
from xdsl.ir import Attribute, Operation, SSAValue

from tiledialect.compute_ops import ConcatOp
from tiledialect.diagnostics import TileError
from tiledialect.geometry import Shape, axis_groups, clamp_valid
from tiledialect.indices import names_values
from tiledialect.ops import AssembleOp, ParallelAssembleOp, ReshapeOp, ViewOp
from tiledialect.passes.emitter import Emitter, type_of
from tiledialect.symbolic.expr import Dim, Dims, Expr, bounds, constants, minimum
from tiledialect.tensors import element_of, shape_of
from tiledialect.upstream.attributes import integer_array
from tiledialect.upstream.ops import make


def _slice(
    emit: Emitter,
    name: str,
    offset: Dims,
    size: Dims,
    results: Sequence[Attribute],
    **tensors: SSAValue,
) -> Operation:
    groups, properties = {group: [value] for group, value in tensors.items()}, {}
    for group, dims in (("offsets", offset), ("sizes", size), ("strides", (1,) * len(size))):
        static, groups[group] = split_dynamic_index_list(emit.mixed(dims), DYNAMIC_INDEX)
        properties[f"static_{group}"] = integer_array(static)
    return make(f"tensor.{name}", groups, results, properties)


def _extract(emit: Emitter, source: SSAValue, offset: Dims, size: Dims) -> SSAValue:
    result = type_of(size, element_of(source))
    return emit(_slice(emit, "extract_slice", offset, size, [result], tensor=source))


def _insert(emit: Emitter, tile: SSAValue, target: SSAValue, offset: Dims, size: Dims) -> SSAValue:
    tile = emit.cast(tile, type_of(size, element_of(tile)))
    return emit(_slice(emit, "insert_slice", offset, size, [target.type], tile=tile, tensor=target))


def _inside(offset: Dims, shape: Dims) -> Dims:
    """A box without elements may lie anywhere, but a slice may not."""
    pairs = zip(offset, shape, strict=True)
    return tuple([o if bounds(o)[1] <= bounds(n)[0] else minimum(o, n) for o, n in pairs])


def _holds_nothing(offset: Dims, size: Dims, shape: Dims) -> bool:
    """MLIR refuses a slice that starts at the end of its tensor, even without elements."""
    return 0 in size or any(
        bounds(o)[0] >= bounds(n)[1] for o, n in zip(offset, shape, strict=True)
    )


def lower_view(emit: Emitter, op: ViewOp) -> SSAValue:
    source, offset, shape = emit.shape(op.source), emit.valids.offset(op), emit.shape(op.result)
    # What is valid lies inside the source.
    if op.indices and emit.valids.stated(op) == shape and not _holds_nothing(offset, shape, source):
        return _extract(emit, op.source, offset, shape)
    held = clamp_valid(source, offset, shape)
    if held == shape and not _holds_nothing(offset, held, source):
        return _extract(emit, op.source, _inside(offset, source), shape)
    padded = emit.empty(shape, element_of(op.result))
    if _holds_nothing(offset, held, source):
        return padded
    part = _extract(emit, op.source, _inside(offset, source), held)
    return _insert(emit, part, padded, (0,) * len(shape), held)


def _written(
    emit: Emitter, op: AssembleOp | ParallelAssembleOp
) -> tuple[SSAValue, Dims, Dims] | None:
    """Returns the part of its tile that an assemble writes, with its offset and its size."""
    tile, size, shape = op.operands[0], emit.valids.written(op), emit.shape(op.destination)
    offset = emit.valids.offset(op)
    if _holds_nothing(offset, size, shape):
        return None
    is_whole = size == emit.shape(tile)
    if not is_whole:
        tile = _extract(emit, tile, (0,) * len(size), size)
    is_inside = constants(size) is not None or (is_whole and names_values(offset))
    tile = emit.cast(tile, type_of(size, element_of(tile)))
    return tile, offset if is_inside else _inside(offset, shape), size


def lower_assemble(emit: Emitter, op: AssembleOp) -> SSAValue:
    if (written := _written(emit, op)) is None:
        return op.destination
    tile, offset, size = written
    return _insert(emit, tile, op.destination, offset, size)


def lower_parallel_assemble(emit: Emitter, op: ParallelAssembleOp) -> None:
    """`emit` stands at the terminator that holds the op."""
    if (written := _written(emit, op)) is not None:
        tile, offset, size = written
        write = _slice(
            emit, "parallel_insert_slice", offset, size, [], tile=tile, tensor=op.destination
        )
        write.location, write.attributes = op.location, dict(op.attributes)
        emit.at(op).add(write)


def lower_concat(emit: Emitter, op: ConcatOp) -> SSAValue:
    # Asking for the shape of the result refuses an unranked one.
    *sizes, _ = map(emit.shape, (*op.inputs, op.result))
    result, offsets = emit.empty(op.joined_shape(sizes), element_of(op.result)), op.offsets(sizes)
    for operand, offset, size in zip(op.inputs, offsets, sizes, strict=True):
        result = result if 0 in size else _insert(emit, operand, result, offset, size)
    return result


def _makes(parts: Dims, size: Dim) -> bool:
    """`[n floordiv 6, 6]` makes n too: with a remainder, the reshape would lose elements."""
    known = prod(part for part in parts if isinstance(part, int))
    is_divided = isinstance(size, Expr) and known > 0 and prod(parts) == size // known * known
    return is_divided or prod(parts) == size


def _reassociation(coarse: Dims, fine: Dims) -> list[range] | None:
    """Finds the axes of `fine` that make each axis of `coarse`, if there is such a grouping."""
    groups, end = [], 0
    for size in coarse:
        start = end
        end = next((i for i in range(start + 1, len(fine) + 1) if _makes(fine[start:i], size)), 0)
        if not end:
            return None
        groups.append(range(start, end))
    if any(size != 1 for size in fine[end:]):
        return None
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
    if any(sum(isinstance(shape[axis], Expr) for axis in group) > 1 for group in groups):
        # MLIR 22 crashes on an `expand_shape` that cuts one axis into two `?`.
        # And its `--convert-to-llvm` leaves a reshape whose sizes are of type `index`.
        entries = [emit(arith.IndexCastOp(emit.index(size), i64)) for size in shape]
        sizes = emit(tensor.FromElementsOp(*entries))
        return emit(tensor.ReshapeOp.create(operands=[source, sizes], result_types=[result]))
    static, dynamic = split_dynamic_index_list(emit.mixed(shape), DYNAMIC_INDEX)
    expand: Any = tensor.ExpandShapeOp
    return emit(expand(source, dynamic, attribute, static, result))


def lower_reshape(emit: Emitter, op: ReshapeOp) -> SSAValue:
    source, shape, element = emit.shape(op.source), emit.shape(op.result), element_of(op.result)
    if any(emit.valids.axes.get(str(size), (None,))[0] is op.result for size in shape):
        raise TileError.at(
            op, "the result's shape is not determined: without `size`, only one axis may be `?`"
        )
    if source == shape:
        return op.source
    if 0 in shape:
        return emit.empty(shape, element)
    value = emit.cast(op.source, type_of(source, element))
    coarse, fine = sorted((source, shape), key=len)
    if len(coarse) < len(fine) and (groups := _reassociation(coarse, fine)) is not None:
        return _regroup(emit, value, shape, groups)
    if (result := constants(shape)) is not None and constants(source) is not None:
        return _in_two_steps(emit, value, constants(source) or (), result)
    return _through_one_axis(emit, value, source, shape)


def _through_one_axis(emit: Emitter, value: SSAValue, source: Dims, shape: Dims) -> SSAValue:
    """Leaves alone the axes at either end that stay, so that fewer `?` axes are merged."""
    spare = max(min(len(source) - 1, len(shape) - 2), 0)
    head = next((i for i in range(spare) if source[i] != shape[i]), spare)
    tail = next((i for i in range(spare - head) if source[~i] != shape[~i]), spare - head)

    def groups(dims: Dims) -> list[range]:
        ends = [*range(head + 1), *range(len(dims) - tail, len(dims) + 1)]
        return list(starmap(range, pairwise(ends))) if dims else []

    def merged(dims: Dims) -> Dims:
        return tuple([prod(dims[axis] for axis in group) for group in groups(dims)]) or (1,)

    if len(merged(source)) != len(source):
        value = _regroup(emit, value, merged(source), groups(source))
    value = emit.cast(value, type_of(merged(shape), element_of(value)))
    return (
        value if len(merged(shape)) == len(shape) else _regroup(emit, value, shape, groups(shape))
    )


def _in_two_steps(emit: Emitter, value: SSAValue, source: Shape, result: Shape) -> SSAValue:
    """Merges each axis group, then cuts it anew: `tensor.reshape` cannot take strided memory."""
    groups = [
        group for group in axis_groups(source, result) if prod(source[i] for i in group.source) > 1
    ]
    merged = tuple([prod(source[axis] for axis in group.source) for group in groups])
    for shape, other in ((merged, source), (result, result)):
        if shape_of(value) != shape:
            value = _regroup(emit, value, shape, _reassociation(merged, other) or [])
    return value
