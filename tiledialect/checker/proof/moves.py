"""The prover's rules for the ops that move data: ours, and those of the tensor dialect."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any

import islpy as isl
import numpy as np
from xdsl.ir import Operation

from tiledialect.checker.proof.integers import Integers, Unproved, is_linear_in_symbols
from tiledialect.checker.proof.tracer import (
    Rule,
    Traced,
    Tracer,
    Value,
    defined,
    marked,
    merged,
    through,
    unmarked,
)
from tiledialect.compute_ops import ConcatOp
from tiledialect.geometry.run_time_valid import derived_valid
from tiledialect.geometry.valid import concat_offsets
from tiledialect.ops import PlacedOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Dim, Dims, constants, maximum, minimum
from tiledialect.tensors import shape_of
from tiledialect.upstream.attributes import integer, integers
from tiledialect.upstream.slices import slice_parameters
from tiledialect.upstream.syntax.parts import mixed
from tiledialect.upstream.syntax.tensor import reassociation


def _sizes(tracer: Tracer, sizes: Sequence[Dim]) -> Dims:
    settled = tuple(map(tracer.integers.settled, sizes))
    for size in settled:
        tracer.integers.require(tracer.integers.ordered(0, size))
    return settled


def _filled_in(tracer: Tracer, op: Operation, sizes: Sequence[Value]) -> Dims:
    """The result's shape, with these sizes for its `?` axes."""
    given = map(tracer.number, sizes)
    return _sizes(tracer, [next(given) if n is None else n for n in shape_of(op.results[0]) or ()])


def _place(tracer: Tracer, offset: Dims, size: Dims, strides: Dims | None = None) -> isl.Map:
    """From each index of a box to that of the tensor in which it lies."""
    index = tracer.integers.variables(len(size))
    steps = zip(offset, index, strides or (1,) * len(size), strict=True)
    outer = tuple([start + i * stride for start, i, stride in steps])
    return tracer.integers.graph(index, outer, tracer.integers.within(index, size))


def _written(tile: Traced, target: Traced, place: isl.Map) -> isl.UnionMap:
    kept = target.elements.subtract_domain(place.range())
    return merged(kept.union(through(place.reverse(), tile.elements)))


def _require_placed(tracer: Tracer, offset: Dims, valid: Dims, shape: Dims) -> None:
    if not len(offset) == len(valid) == len(shape):
        raise Unproved("its tensors and its offset differ in rank")
    ordered = tracer.integers.ordered
    for start, length, size in zip(offset, valid, shape, strict=True):
        tracer.integers.require(ordered(0, start))
        if not tracer.integers.holds(fits := ordered(start + length, size)):
            tracer.integers.require(fits | ordered(length, 0))


def _assembled(tracer: Tracer, tile: Traced, target: Traced, offset: Dims) -> Traced:
    numbers = tracer.integers
    _require_placed(tracer, offset, tile.valid, target.shape)
    valid = [
        old
        if old == size
        else numbers.settled(
            maximum(old, numbers.choose(numbers.ordered(1, length), start + length, 0))
        )
        for old, size, start, length in zip(
            target.valid, target.shape, offset, tile.valid, strict=True
        )
    ]
    elements = _written(tile, target, _place(tracer, offset, tile.valid))
    return Traced(target.shape, tracer.fullest(tuple(valid), target.shape), elements)


def assemble(tracer: Tracer, op: PlacedOp, tile: Traced, target: Traced, *_: Value) -> Traced:
    if op.stated_valid is not None:
        tile = tracer.limited(tile, tracer.numbers(op.stated_valid))
    return _assembled(tracer, tile, target, tracer.numbers(op.offsets))


def _view(tracer: Tracer, op: ViewOp, source: Traced, *_: Value) -> Traced:
    offset, stated = tracer.numbers(op.offsets), shape_of(op.result)
    if len(offset) != len(source.shape):
        raise Unproved("its tensor and its offset differ in rank")
    if op.stated_size is not None:
        shape = _sizes(tracer, tracer.numbers(op.stated_size))
    else:
        axes = zip(stated or [None] * len(offset), source.shape, offset, strict=True)
        shape = _sizes(
            tracer, [maximum(end - start, 0) if n is None else n for n, end, start in axes]
        )
    if op.stated_valid is not None:
        valid = tracer.numbers(op.stated_valid)
    else:
        ends = zip(shape, source.valid, offset, strict=True)
        valid = _sizes(tracer, [minimum(maximum(end - start, 0), n) for n, end, start in ends])
    valid = tracer.limited(tracer.undefined(shape), valid).valid
    _require_placed(tracer, offset, valid, source.shape)
    return Traced(shape, valid, through(_place(tracer, offset, valid), source.elements))


def _flat(index: Dims, shape: Dims) -> Dim:
    return sum([i * prod(shape[axis + 1 :]) for axis, i in enumerate(index)], 0)


def _equal_strides(numbers: Integers, one: Dim, other: Dim) -> bool:
    """Sizes such as `64 * min(9 - k, 5)` and `min(576 - 64 * k, 320)` go by different symbols."""
    linear = is_linear_in_symbols(one) and is_linear_in_symbols(other)
    return linear and numbers.holds(numbers.equal(one, other))


def _groups(numbers: Integers, old: Dims, new: Dims) -> list[tuple[slice, slice]]:
    """Runs of axes with the same number of elements, so that fewer strides hold a symbol."""
    ends = {prod(reversed(new[axis:])): axis for axis in range(len(new), 0, -1)}
    cuts = [(0, 0)]
    for axis in range(1, len(old)):
        if (other := ends.get(stride := prod(reversed(old[axis:])))) is None:
            other = next((ends[end] for end in ends if _equal_strides(numbers, stride, end)), None)
        if other is not None and other >= cuts[-1][1]:
            cuts.append((axis, other))
    cuts.append((len(old), len(new)))
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in pairwise(cuts)]


def _reshaped(tracer: Tracer, source: Traced, shape: Dims) -> Traced:
    numbers, old = tracer.integers, source.shape
    if shape == old:
        return source._replace(valid=shape)
    groups = _groups(numbers, old, shape)
    if not numbers.holds(numbers.equal(prod(old[groups[0][0]]), prod(shape[groups[0][1]]))):
        numbers.require(numbers.equal(prod(old), prod(shape)))
    index, before = numbers.variables(len(shape)), numbers.variables(len(old), len(shape))
    boxes = numbers.within(index, shape) & numbers.within(before, old)
    with numbers.inside(boxes, (*index, *before)):
        same = [
            numbers.equal(_flat(before[a], old[a]), _flat(index[b], shape[b])) for a, b in groups
        ]
    pairs = numbers.graph((*index, *before), (), numbers.all([boxes, *same])).domain()
    relation = isl.Map.from_range(pairs).move_dims(
        isl.dim_type.in_, 0, isl.dim_type.out, 0, len(shape)
    )
    elements = through(relation, source.elements)
    # isl may not see that the two boxes are as full as each other.
    if isl.UnionSet.from_set(numbers.box(old).intersect_params(numbers.where)).is_subset(
        defined(source.elements)
    ):
        elements = unmarked(elements).union(marked(numbers.box(shape)))
    return Traced(shape, shape, elements)


def _by_count(tracer: Tracer, op: Operation, source: Traced) -> Dims:
    """The shape of a reshape that leaves one axis open."""
    stated = shape_of(op.results[0])
    known = prod(size for size in stated or () if size is not None)
    if stated is None or stated.count(None) > 1 or (None in stated and not known):
        raise Unproved("the result's shape is not determined")
    return _sizes(tracer, [prod(source.shape) // known if n is None else n for n in stated])


def _reshape(tracer: Tracer, op: ReshapeOp, source: Traced, *_: Value) -> Traced:
    size = op.stated_size
    shape = _by_count(tracer, op, source) if size is None else _sizes(tracer, tracer.numbers(size))
    result = _reshaped(tracer, source, shape)
    if op.stated_valid is not None:
        return tracer.limited(result, tracer.numbers(op.stated_valid))
    if source.valid == source.shape:
        return result
    if (valid := derived_valid(source.valid, source.shape, shape)) is None:
        raise Unproved("it derives a partial valid shape across `?` axes that cannot be matched")
    return tracer.limited(result, valid)


def _concat(tracer: Tracer, op: Operation, *inputs: Traced) -> Traced:
    rank, is_ours = len(inputs[0].shape), isinstance(op, ConcatOp)
    axis = op.joined_axis(rank) if isinstance(op, ConcatOp) else integer(op, "dim")
    length = tracer.integers.settled(sum([each.shape[axis] for each in inputs], 0))
    result = tracer.undefined((*inputs[0].shape[:axis], length, *inputs[0].shape[axis + 1 :]))
    for each, offset in zip(inputs, concat_offsets([i.shape for i in inputs], axis), strict=True):
        others = (*each.shape[:axis], length, *each.shape[axis + 1 :])
        tracer.integers.require(tracer.integers.same(others, result.shape))
        result = _assembled(tracer, each, result, offset)
    return result if is_ours else result._replace(valid=result.shape)


def _slice(
    tracer: Tracer, op: Operation, indices: Sequence[Value], shape: Dims
) -> tuple[isl.Map, Dims]:
    given: Any = map(tracer.number, indices)
    offsets, sizes, strides = slice_parameters(op, given)
    ordered = tracer.integers.ordered
    if 0 in (constants(strides) or (0,)) and strides:
        raise Unproved("a stride is 0, or not a constant")
    for first, size, step, length in zip(
        offsets, _sizes(tracer, sizes), strides, shape, strict=True
    ):
        fits = ordered(0, first, length - 1) & ordered(0, first + (size - 1) * step, length - 1)
        tracer.integers.require(fits | ordered(size, 0))
    return _place(tracer, offsets, sizes, strides), sizes


def _extract_slice(tracer: Tracer, op: Operation, source: Traced, *indices: Value) -> Traced:
    place, sizes = _slice(tracer, op, indices, source.shape)
    stated = integers(op, "static_sizes")
    dynamic = [size for size, static in zip(sizes, stated, strict=True) if static < 0]
    part = Traced(sizes, sizes, through(place, source.elements))
    return _reshaped(tracer, part, _filled_in(tracer, op, dynamic))


def insert_slice(
    tracer: Tracer, op: Operation, tile: Traced, target: Traced, *indices: Value
) -> Traced:
    place, sizes = _slice(tracer, op, indices, target.shape)
    return Traced(
        target.shape, target.shape, _written(_reshaped(tracer, tile, sizes), target, place)
    )


def _insert(
    tracer: Tracer, op: Operation, element: Value, target: Traced, *indices: Value
) -> Traced:
    index = tuple(map(tracer.number, indices))
    tracer.integers.require(tracer.integers.within(index, target.shape))
    elements = _written(tracer.traced(element), target, tracer.integers.graph((), index))
    return Traced(target.shape, target.shape, elements)


def from_elements(tracer: Tracer, op: Operation, *elements: Value) -> Traced:
    shape = _filled_in(tracer, op, ())
    result = tracer.undefined(shape)._replace(valid=shape)
    for index, element in zip(np.ndindex(*constants(shape) or ()), elements, strict=True):
        result = _insert(tracer, op, element, result, *index)
    return result


def _dim(tracer: Tracer, op: Operation, source: Traced, axis: Value) -> Dim:
    if (known := tracer.number(axis)) not in range(len(source.shape)):
        raise Unproved("the axis is not a constant within the rank")
    assert isinstance(known, int)
    return source.shape[known]


def _collapse_shape(tracer: Tracer, op: Operation, source: Traced) -> Traced:
    sizes = [prod(source.shape[i] for i in axes) for axes in reassociation(op)]
    return _reshaped(tracer, source, _sizes(tracer, sizes))


def _expand_shape(tracer: Tracer, op: Operation, source: Traced, *sizes: Value) -> Traced:
    shape = _sizes(tracer, mixed(op, "static_output_shape", map(tracer.number, sizes)))
    for size, axes in zip(source.shape, reassociation(op), strict=True):
        tracer.integers.require(tracer.integers.equal(size, prod(shape[axis] for axis in axes)))
    return _reshaped(tracer, source, shape)


def _upstream_reshape(tracer: Tracer, op: Operation, source: Traced, sizes: Traced) -> Traced:
    stated = shape_of(op.results[0])
    if stated is None or None not in stated:
        return _reshaped(tracer, source, _by_count(tracer, op, source))
    given = [tracer.known(tracer.element(sizes, (axis,))) for axis in range(len(stated))]
    # A size that the type states needs no other source.
    given = [
        n if isinstance(v, Traced) and n is not None else v
        for v, n in zip(given, stated, strict=True)
    ]
    return _reshaped(tracer, source, _sizes(tracer, list(map(tracer.number, given))))


def _generated(tracer: Tracer, op: Operation, shape: Dims) -> Traced:
    return tracer.tabulated(shape, lambda index: tracer.run_pure(op.regions[0].block, index))[0]


def _pad(tracer: Tracer, op: Operation, source: Traced, *sizes: Value) -> Traced:
    given = map(tracer.number, sizes)
    low, high = (_sizes(tracer, mixed(op, name, given)) for name in ("static_low", "static_high"))
    shape = _sizes(tracer, [a + n + b for a, n, b in zip(low, source.shape, high, strict=True)])
    elements = _written(source, _generated(tracer, op, shape), _place(tracer, low, source.shape))
    return Traced(shape, shape, elements)


def splat(tracer: Tracer, op: Operation, element: Value, *sizes: Value) -> Traced:
    return tracer.tabulated(_filled_in(tracer, op, sizes), lambda _: [element])[0]


def _rule(function: Callable[..., Value]) -> Rule:
    def rule(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> list[Value]:
        """A parallel write has no result. Its rule gives the loop's output after the write."""
        found = function(tracer, op, *operands)
        return [tracer.typed(op.results[0], found) if op.results else found]

    return rule


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "tile.assemble": assemble,
    "tile.concat": _concat,
    "tile.copy_out": lambda tracer, op, source: source,
    "tile.parallel_assemble": assemble,
    "tile.reshape": _reshape,
    "tile.view": _view,
    "tensor.cast": lambda tracer, op, source: source,
    "tensor.collapse_shape": _collapse_shape,
    "tensor.concat": _concat,
    "tensor.dim": _dim,
    "tensor.empty": lambda tracer, op, *sizes: tracer.undefined(_filled_in(tracer, op, sizes)),
    "tensor.expand_shape": _expand_shape,
    "tensor.extract_slice": _extract_slice,
    "tensor.from_elements": from_elements,
    "tensor.generate": lambda tracer, op, *n: _generated(tracer, op, _filled_in(tracer, op, n)),
    "tensor.insert": _insert,
    "tensor.insert_slice": insert_slice,
    "tensor.pad": _pad,
    "tensor.parallel_insert_slice": insert_slice,
    "tensor.rank": lambda tracer, op, source: len(source.shape),
    "tensor.reshape": _upstream_reshape,
    "tensor.splat": splat,
}
RULES = {name: _rule(function) for name, function in _FUNCTIONS.items()}
