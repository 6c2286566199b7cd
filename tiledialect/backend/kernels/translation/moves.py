"""The dialect's ops that move data. Most of them only change the indices of a formula."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tiledialect.backend.kernels.terms import TRUE, Term, affines, load, make, reindexed
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.values import Value, identity, shifted
from tiledialect.geometry.dim_box import DimBox
from tiledialect.geometry.run_time_valid import covering_valid, derived_valid
from tiledialect.geometry.valid import clamp_valid, join_valid, may_cover_padding, reshape_valid
from tiledialect.ops import CopyOutOp, PlacedOp, ReshapeOp, ViewOp
from tiledialect.runtime.faults import Fault, Misfit
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, bounds, clip, constants, minimum
from tiledialect.symbolic.order import at_most
from tiledialect.symbolic.products import matching_axes, product
from tiledialect.tensors import shape_of


def check_placed(builder: Builder, offset: Dims, valid: Dims, shape: Dims) -> None:
    builder.require(offset, "the offset ", offset, " is below 0")
    problem = ("the valid part ", offset, " + ", valid, " leaves the tensor ", shape)
    for start, length, size in zip(offset, valid, shape, strict=True):
        builder.require([size - start - length], *problem, unless=[-length])


def _rest(end: Dim, start: Dim) -> Dim:
    return end - start if start == 0 or at_most(start, end) else clip(end - start, 0, None)


def view(builder: Builder, op: ViewOp, source: Value, *indices: Value) -> Value:
    offset, stated = builder.dims(op.offsets), shape_of(op.result)
    if len(offset) != len(source.shape):
        raise Misfit(f"an offset of {len(offset)} entries is for a rank of {len(source.shape)}")
    if (size := op.stated_size) is not None:
        shape = builder.natural(builder.dims(size))
    else:
        sizes = zip(stated or [None] * len(offset), source.shape, offset, strict=True)
        shape = tuple([_rest(end, start) if n is None else n for n, end, start in sizes])

    def reach(ends: Dims) -> Dims:
        return tuple(
            n if at_most(start + n, end) else builder.short(clamp_valid((end,), (start,), (n,))[0])
            for start, n, end in zip(offset, shape, ends, strict=True)
        )

    stated_valid = op.stated_valid
    valid = reach(source.valid) if stated_valid is None else builder.dims(stated_valid)
    if is_derived := stated_valid is None:
        builder.require(offset, "the offset ", offset, " is below 0")
    else:
        check_placed(builder, offset, valid, source.shape)
        builder.limited(Value.of(source.data, shape), valid)
    # Where the valid shape is full, the check above has shown the view to be inside.
    reached = shape if valid == shape else reach(source.shape)
    inside = tuple([n if v == n else r for n, v, r in zip(shape, valid, reached, strict=True)])

    def part(term: Term) -> Term:
        moved = reindexed(term, shifted(offset))
        if inside == shape or term.op in ("const", "undefined"):
            return moved
        return builder.updated(
            make("undefined", term.type), shape, identity(len(shape)), moved, inside
        )

    if source.is_defined_in(DimBox(offset, valid)) or (is_derived and source.mask is TRUE):
        return Value(shape, part(source.data), valid)
    return Value(
        shape, part(source.data), valid, part(source.mask if is_derived else source.defined)
    )


def _filled_around(builder: Builder, filled: Value, box: DimBox) -> Term:
    """Writes a constant only outside the box, which for padding is a small part of the tensor."""
    data, shape = make("undefined", filled.data.type), filled.shape
    starts, sizes = list[Dim]([0] * len(shape)), list(shape)
    for axis, (first, length, size) in enumerate(zip(*box, shape, strict=True)):
        # An empty box may lie past the end.
        first = first if at_most(first, size) else minimum(first, size)
        for starts[axis], sizes[axis] in (0, first), (first + length, size - first - length):
            if bounds(sizes[axis])[1] > 0:
                data = builder.updated(data, shape, shifted(starts), filled.data, tuple(sizes))
        starts[axis], sizes[axis] = first, length
    return data


def written(
    builder: Builder, tile: Value, target: Value, at: Sequence[Affine], box: DimBox | None
) -> Value:
    """Writes the valid part of the tile at these indices, which fill the box if there is one."""
    if box == DimBox.whole(target.shape):
        return Value.of(tile.data, target.shape, tile.mask)
    if box is not None and target.data.op == "const" and builder.fills_borders:
        target = replace(target, data=_filled_around(builder, target, box))
    data, mask = (
        builder.updated(old, target.shape, at, new, tile.valid)
        for old, new in ((target.data, tile.data), (target.defined, tile.mask))
    )
    return Value(target.shape, data, target.shape, mask, is_exact=True)


def assembled(builder: Builder, tile: Value, target: Value, offset: Dims) -> Value:
    if not len(tile.shape) == len(target.shape) == len(offset):
        raise Misfit("the tile, the tensor and the offset differ in rank")
    check_placed(builder, offset, tile.valid, target.shape)
    result = written(builder, tile, target, shifted(offset), DimBox(offset, tile.valid))
    if result.is_whole:
        return result
    reached = join_valid(target.valid, [(tile.valid, offset)])
    sizes = zip(target.valid, reached, target.shape, strict=True)
    valid = tuple([size if old == size else builder.short(new) for old, new, size in sizes])
    return replace(result, valid=valid)


def placed_tile(builder: Builder, op: PlacedOp, tile: Value) -> Value:
    return tile if op.stated_valid is None else builder.limited(tile, builder.dims(op.stated_valid))


def assemble(builder: Builder, op: PlacedOp, tile: Value, target: Value, *indices: Value) -> Value:
    return assembled(builder, placed_tile(builder, op, tile), target, builder.dims(op.offsets))


def reshaped_term(builder: Builder, term: Term, old: Dims, new: Dims) -> Term:
    groups = list(matching_axes(old, new))
    neighbours = [pair for sources, _ in groups for pair in pairwise(sources)]
    if not all(
        affine.stride(outer) == product((affine.stride(inner), old[inner]))
        for affine in (affines(term) if neighbours else ())
        for outer, inner in neighbours
    ):
        return load(builder.buffer(term, old), Affine.dense(new))
    indices = dict.fromkeys(range(len(old)), Affine())
    for sources, results in groups:
        if sources:
            dense = Affine.dense(tuple([new[axis] for axis in results]))
            indices[sources[-1]] = dense.at(dict(enumerate(map(Affine.along, results))))
    return reindexed(term, indices)


def reshaped(builder: Builder, source: Value, shape: Dims) -> Value:
    """The result is valid throughout, and has the padding of the source in its mask."""
    problem = ("shapes ", source.shape, " and ", shape, " differ in their number of elements")
    builder.same([product(source.shape), product(shape)], *problem)
    data, mask = (
        reshaped_term(builder, t, source.shape, shape) for t in (source.data, source.defined)
    )
    return Value.of(data, shape, mask)


def inferred_shape(source: Value, stated: Sequence[int | None] | None) -> Dims:
    """Returns the stated shape with its one `?` axis filled in."""
    known = product(size for size in stated or () if size is not None)
    if stated is None or list(stated).count(None) > 1 or (None in stated and not known):
        raise Fault("the result's shape is not determined")
    return tuple([product(source.shape) // known if size is None else size for size in stated])


def reshape(builder: Builder, op: ReshapeOp, source: Value, *indices: Value) -> Value:
    if (size := op.stated_size) is not None:
        shape = builder.natural(builder.dims(size))
    else:
        shape = inferred_shape(source, shape_of(op.result))
    result, valid = reshaped(builder, source, shape), shape
    old, new = constants(source.shape), constants(shape)
    if source.valid != source.shape and old is not None and new is not None:
        valid = reshape_valid(source.valid, old, new)
        if source.mask is TRUE and not may_cover_padding(source.valid, old, new):
            result = Value(shape, result.data, valid)
    elif source.valid != source.shape:
        known = derived_valid(source.valid, source.shape, shape)
        valid = covering_valid(source.valid, source.shape, shape) if known is None else known
    valid = valid if op.stated_valid is None else builder.dims(op.stated_valid)
    return builder.limited(result, tuple(map(builder.short, valid)))


def copy_out(builder: Builder, op: CopyOutOp, source: Value, *indices: Value) -> Value:
    """The back end has one memory, so nothing is copied."""
    return source
