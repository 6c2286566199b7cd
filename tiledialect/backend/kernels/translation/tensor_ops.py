"""Translates constants, concatenations, the tensor dialect, and linalg's unstructured ops."""

from collections.abc import Callable, Iterable, Sequence
from math import inf, prod
from typing import Any

from xdsl.dialects import arith
from xdsl.ir import Operation

from tiledialect.backend.kernels.terms import (
    TRUE,
    Buffer,
    Term,
    accumulator,
    const,
    index,
    load,
    make,
    reduction,
    reindexed,
)
from tiledialect.backend.kernels.translation.bodies import BodyTranslator, Scalar, size_along
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.elements import constant_of, narrowed, type_of, widened
from tiledialect.backend.kernels.translation.moves import (
    assembled,
    inferred_shape,
    reshaped,
    written,
)
from tiledialect.backend.kernels.translation.scalars import math_function
from tiledialect.backend.kernels.translation.values import Value, identity, shifted
from tiledialect.compute_ops import ConcatOp
from tiledialect.geometry.dim_box import DimBox
from tiledialect.geometry.valid import concat_offsets
from tiledialect.runtime.constants import stored
from tiledialect.runtime.faults import Fault
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, ceildiv, clip
from tiledialect.symbolic.products import product
from tiledialect.tensors import element_of, shape_of, static_shape
from tiledialect.upstream.attributes import integer, integers
from tiledialect.upstream.ops import groups_of
from tiledialect.upstream.syntax.parts import mixed
from tiledialect.upstream.syntax.tensor import reassociation


def _numbers(builder: Builder, op: Operation, given: Iterable[Value], *names: str) -> list[Dims]:
    """Returns each property's entries, with the given values in place of the dynamic ones."""
    dynamic = map(builder.integer, given)
    return [tuple(mixed(op, f"static_{name}", dynamic)) for name in names]


def _filled_in(builder: Builder, op: Operation, sizes: Iterable[Value]) -> Dims:
    given = map(builder.integer, sizes)
    return builder.natural([next(given) if n is None else n for n in shape_of(op.results[0]) or ()])


def slice_of(builder: Builder, op: Operation, indices: Sequence[Value], shape: Dims) -> list[Dims]:
    """Returns the offsets, sizes and strides, and checks that they stay inside the tensor."""
    offsets, sizes, strides = _numbers(builder, op, indices, "offsets", "sizes", "strides")
    problem = ("the slice ", offsets, " + ", sizes, " leaves the tensor ", shape)
    builder.require(sizes, *problem)
    for first, size, step, length in zip(offsets, sizes, strides, shape, strict=True):
        last = first + (size - 1) * step
        inside = [first, length - 1 - last, *([] if step == 1 else [last, length - 1 - first])]
        builder.require(inside, *problem, unless=[-size])
    return [offsets, tuple([max(n, 0) if isinstance(n, int) else n for n in sizes]), strides]


def _kept_axes(op: Operation, sizes: Dims) -> Dims:
    """Returns the sizes without the static ones of 1 that the slice drops."""
    stated, kept = list(shape_of(op.results[0]) or ()), []
    for axis, static in enumerate(integers(op, "static_sizes")):
        if stated and (static != 1 or stated[0] == 1):
            kept.append(sizes[axis])
            stated.pop(0)
    return tuple(kept)


def _extract_slice(builder: Builder, op: Operation, source: Value, *indices: Value) -> Value:
    offsets, sizes, strides = slice_of(builder, op, indices, source.shape)
    part = source.rearranged(shifted(offsets, strides), sizes)
    return reshaped(builder, part, _kept_axes(op, sizes))


def inserted(builder: Builder, tile: Value, target: Value, where: Sequence[Dims]) -> Value:
    offsets, sizes, strides = where
    for size, step in zip(sizes, strides, strict=True):
        repeats = "a stride of 0 writes one element several times"
        builder.require([1 - size], repeats, unless=[step - 1, -step - 1])
    if len(tile.shape) == len(sizes):
        problem = ("a tile of ", tile.shape, " does not fit the slice of ", sizes)
        for size, own in zip(sizes, tile.shape, strict=True):
            builder.same([size, own], *problem)
        tile = tile.with_equal_shape(sizes)
    box = DimBox(offsets, sizes) if set(strides) <= {1} else None
    return written(builder, reshaped(builder, tile, sizes), target, shifted(offsets, strides), box)


def _insert_slice(
    builder: Builder, op: Operation, tile: Value, target: Value, *rest: Value
) -> Value:
    return inserted(builder, tile, target, slice_of(builder, op, rest, target.shape))


def _put(builder: Builder, tile: Value, target: Value, offset: Dims) -> Value:
    whole = builder.limited(tile, tile.shape)
    return written(builder, whole, target, shifted(offset), DimBox(offset, tile.shape))


def _insert(builder: Builder, op: Operation, element: Value, target: Value, *rest: Value) -> Value:
    at = tuple(map(builder.integer, rest))
    inside = [*at, *[size - 1 - position for size, position in zip(target.shape, at, strict=True)]]
    builder.require(inside, at, " lies outside the tensor ", target.shape)
    return _put(builder, Value.of(element.data, (1,) * len(at), element.mask), target, at)


def _extract(builder: Builder, op: Operation, *operands: Value) -> Value:
    body = BodyTranslator(builder)
    (element,) = body.results(op)
    body.check([element], ())
    # At once, so that a later write to the tensor can go in place.
    data, mask = (
        term if term.op in ("const", "index") else _in_memory(builder, term) for term in element[:2]
    )
    return Value.of(data, (), mask)


def _in_memory(builder: Builder, scalar: Term) -> Term:
    return load(builder.buffer(scalar, ()), Affine())


def _expand_shape(builder: Builder, op: Operation, source: Value, *sizes: Value) -> Value:
    shape = builder.natural(_numbers(builder, op, sizes, "output_shape")[0])
    problem = ("shapes ", source.shape, " and ", shape, " differ in their number of elements")
    indices = [Affine()] * len(source.shape)
    for axis, axes in enumerate(reassociation(op)):
        group = tuple([shape[each] for each in axes])
        builder.same([source.shape[axis], product(group)], *problem)
        indices[axis] = Affine.dense(group).at(dict(enumerate(map(Affine.along, axes))))
    return source.rearranged(indices, shape)


def _collapse_shape(builder: Builder, op: Operation, source: Value) -> Value:
    shape = tuple([product(source.shape[i] for i in axes) for axes in reassociation(op)])
    return reshaped(builder, source, shape)


def _reshape(builder: Builder, op: Operation, source: Value, sizes: Value) -> Value:
    stated = static_shape(op.results[0])
    if stated is not None or not isinstance(rank := sizes.shape[0], int):
        return reshaped(builder, source, inferred_shape(source, shape_of(op.results[0])))
    entries = [builder.number(reindexed(sizes.data, [Affine.of(axis)])) for axis in range(rank)]
    return reshaped(builder, source, builder.natural(entries))


def _concat(builder: Builder, op: Operation, *inputs: Value) -> Value:
    """Ours joins the operands' valid shapes, as assembles do. Upstream's is valid throughout."""
    axis = op.joined_axis(len(inputs[0].shape)) if isinstance(op, ConcatOp) else integer(op, "dim")
    shapes = [part for each in inputs for part in (" and ", each.shape)][1:]
    shape = tuple(
        sum(sizes) if i == axis else builder.same(sizes, "shapes ", *shapes, f" differ on axis {i}")
        for i, sizes in enumerate(zip(*[each.shape for each in inputs], strict=True))
    )
    result = Value.undefined(shape, inputs[0].data.type)
    if all(each.is_whole for each in inputs):
        result = Value.of(result.data, shape)
    put = assembled if isinstance(op, ConcatOp) else _put
    for each, offset in zip(inputs, concat_offsets([v.shape for v in inputs], axis), strict=True):
        own = (*shape[:axis], each.shape[axis], *shape[axis + 1 :])
        result = put(builder, each.with_equal_shape(own), result, offset)
    return result


def _generated(builder: Builder, op: Operation, shape: Dims) -> Value:
    body = BodyTranslator(builder, (), dict(enumerate(shape)))
    (element,) = body.run(op.regions[0].block, [Scalar(index(i)) for i in identity(len(shape))])
    body.check([element], shape)
    return Value.of(element.term, shape, element.defined)


def _pad(builder: Builder, op: Operation, source: Value, *sizes: Value) -> Value:
    low, high = map(builder.natural, _numbers(builder, op, sizes, "low", "high"))
    shape = tuple(map(sum, zip(low, source.shape, high, strict=True)))
    return _put(builder, source, _generated(builder, op, shape), low)


def _from_elements(builder: Builder, op: Operation, *elements: Value) -> Value:
    shape = static_shape(op.results[0]) or ()
    position = index(Affine.dense(shape))
    data, mask = make("undefined", type_of(element_of(op.results[0]))), TRUE
    for number, element in enumerate(map(builder.unreduced, elements)):
        is_here = position.compare("eq", number) if number else TRUE
        data, mask = is_here.select(element.data, data), is_here.select(element.mask, mask)
    return Value.of(data, shape, mask)


def _packing(
    builder: Builder, op: Operation, rank: int, rest: Sequence[Value]
) -> tuple[Dims, list[int]]:
    """Returns the tile along each axis, and the packed order of the axes once each is cut."""
    count = len(groups_of(op)["tiles"])
    (sizes,) = _numbers(builder, op, rest[len(rest) - count :], "inner_tiles")
    builder.require([size - 1 for size in sizes], "a tile has no elements")
    tiles = dict(zip(integers(op, "inner_dims_pos"), sizes, strict=True))
    outer = [2 * axis for axis in integers(op, "outer_dims_perm") or range(rank)]
    every = tuple([clip(tiles.get(axis, 1), 1, None) for axis in range(rank)])
    return every, [*outer, *[2 * axis + 1 for axis in tiles]]


def _pack(builder: Builder, op: Operation, source: Value, output: Value, *rest: Value) -> Value:
    tiles, order = _packing(builder, op, len(source.shape), rest)
    cut = [
        n
        for size, tile in zip(source.shape, tiles, strict=True)
        for n in (ceildiv(size, tile), tile)
    ]
    shape = tuple([cut[axis] for axis in order])
    for size, own in zip(shape, output.shape, strict=True):
        builder.same([size, own], "the result has the shape ", shape, ", and not ", output.shape)
    whole = tuple([count * tile for count, tile in zip(cut[::2], tiles, strict=True)])
    padding = Value.undefined(whole, source.data.type)
    if groups_of(op)["padding"]:
        padding = Value.of(builder.shared(rest[0]).data, whole, rest[0].mask)
    packed = {axis: Affine.along(position) for position, axis in enumerate(order)}
    indices = [packed[2 * i] * n + packed.get(2 * i + 1, Affine()) for i, n in enumerate(tiles)]
    return _put(builder, source, padding, (0,) * len(whole)).rearranged(indices, shape)


def _unpack(builder: Builder, op: Operation, source: Value, output: Value, *rest: Value) -> Value:
    _, order = _packing(builder, op, len(output.shape), rest)
    cut: list[Dim] = [1 for _ in range(2 * len(output.shape))]
    for axis, size in zip(order, source.shape, strict=True):
        cut[axis] = size
    whole = tuple([product(cut[i : i + 2]) for i in range(0, len(cut), 2)])
    room = [size - own for size, own in zip(whole, output.shape, strict=True)]
    builder.require(room, "the tiles of ", source.shape, " do not cover ", output.shape)
    merged = reshaped(builder, source.rearranged(list(map(Affine.along, order)), tuple(cut)), whole)
    return merged.rearranged(identity(len(whole)), output.shape)


def _softmax(builder: Builder, op: Operation, source: Value, output: Value) -> Value:
    if not op.results:
        raise Fault("the back end compiles it on tensors alone")
    axis, element, shape = integer(op, "dimension"), element_of(op.results[0]), source.shape
    source, along = builder.shared(source), {axis: Affine.along(-1)}
    is_read = reindexed(source.defined, along)

    def total(term: Term, combine: Callable[[Term, Term], Term], start: float) -> Term:
        so_far = accumulator(0, term.type)
        step = is_read.select(combine(so_far, reindexed(term, along)), so_far)
        totals = reduction((shape[axis],), [step], [const(start, term.type)])
        return builder.stored(totals, (*shape[:axis], 1, *shape[axis + 1 :]))

    scores = widened(source.data)
    greatest = total(scores, lambda a, b: a.call("maximum", b), -inf)
    weights = builder.stored(math_function("exp", scores - greatest), shape)
    return Value.of(
        narrowed(weights / total(weights, Term.__add__, 0), element), shape, source.defined
    )


def _splat(builder: Builder, op: Operation, element: Value, *sizes: Value) -> Value:
    element = builder.shared(element)
    return Value.of(element.data, _filled_in(builder, op, sizes), element.mask)


def _empty(builder: Builder, op: Operation, *sizes: Value) -> Value:
    return Value.undefined(_filled_in(builder, op, sizes), type_of(element_of(op.results[0])))


def _constant(builder: Builder, op: arith.ConstantOp) -> Value:
    if op not in builder.constants:
        builder.constants[op] = stored(op)
    if (numbers := builder.constants[op]) is None:
        raise Fault("its data is left out, or is of a type that the back end lacks")
    shape, element = static_shape(op.result) or (), element_of(op.result)
    if numbers.size == 1:
        return Value.of(constant_of(numbers, element), shape)
    if numbers.size != prod(shape):
        raise Fault(f"its data has {numbers.size} elements, but its type has {prod(shape)}")
    buffer = Buffer(type_of(element), numbers.size, constant=numbers, shape=shape)
    return Value.of(load(buffer, Affine.dense(shape)), shape)


TENSOR_OPS: dict[str, Callable[..., Any]] = {
    "arith.constant": _constant,
    "tensor.cast": lambda builder, op, source: source,
    "tensor.collapse_shape": _collapse_shape,
    "tensor.concat": _concat,
    "tile.concat": _concat,
    "tensor.dim": lambda builder, op, source, axis: Value.of(
        index(size_along(builder, source, axis.data))
    ),
    "tensor.empty": _empty,
    "tensor.expand_shape": _expand_shape,
    "tensor.extract": _extract,
    "tensor.extract_slice": _extract_slice,
    "tensor.from_elements": _from_elements,
    "tensor.generate": lambda builder, op, *sizes: _generated(
        builder, op, _filled_in(builder, op, sizes)
    ),
    "tensor.insert": _insert,
    "tensor.insert_slice": _insert_slice,
    "tensor.pad": _pad,
    "tensor.rank": lambda builder, op, source: Value.of(index(len(source.shape))),
    "tensor.reshape": _reshape,
    "tensor.splat": _splat,
    "linalg.pack": _pack,
    "linalg.unpack": _unpack,
    "linalg.softmax": _softmax,
}
