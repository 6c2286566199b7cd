"""Ops that write at the places that a tensor of indices names."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tiledialect.arithmetic.scalars import neutral
from tiledialect.pytorch.importing.arrays import Array, axis, long_axes
from tiledialect.pytorch.importing.builder import Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported, element_type
from tiledialect.pytorch.importing.moves import selection
from tiledialect.pytorch.importing.pools import pooled_axes
from tiledialect.pytorch.importing.rules import (
    RULES,
    Call,
    as_array,
    require_one_type,
    rule,
    setting,
)
from tiledialect.pytorch.importing.scattering import Indices, is_few, scattered
from tiledialect.symbolic.expr import bounds
from tiledialect.symbolic.products import product

_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "maximum",
    "amin": "minimum",
}
# One element takes us several times as long as eager, which past this outweighs a call of PyTorch.
_MOST_ELEMENTS = 2**16


def _reduced(
    call: Call, x: Array, at: Indices, values: Array, reduce: str | None, include_self: bool = True
) -> Array:
    """`reduce` is ATen's name for how values meet in one place. Without one, the last stays."""
    builder = call.builder
    if reduce is None:
        return builder.reshaped(scattered(builder, x, at, values, None), call.shape)
    if reduce not in _REDUCTIONS or (reduce == "mean" and not x.dtype.is_floating_point):
        raise Unsupported(f"it takes the '{reduce}' of {x.dtype}")
    name, shape = _REDUCTIONS[reduce], values.shape
    if not include_self:
        start = 1 if name == "mul" else neutral(name, element_type(x.dtype))
        x = scattered(builder, x, at, Array.number(start, x.dtype).broadcast(shape), None)
    x = scattered(builder, x, at, values, lambda old, new: old.binary(name, new))
    if reduce == "mean":
        counts = Array.number(int(include_self), torch.int64).broadcast(x.shape)
        ones = Array.number(1, torch.int64).broadcast(shape)
        counts = scattered(builder, counts, at, ones, Element.__add__)
        x = builder.pointwise(lambda x, n: x / n.binary("maximum", 1), x.dtype, x, counts)
    return builder.reshaped(x, call.shape)


def _along(x: Array, dim: int, index: Array) -> Indices:
    return [index if i == x.position_of(dim) else axis(i) for i in range(x.rank)]


def _masked(call: Call, x: Array, first: int, mask: Array, value: Array, adds: bool) -> Array:
    """`x[mask] = value` with a single value needs no count of the mask's elements."""

    def formula(is_chosen: Element, old: Element, new: Element) -> Element:
        return is_chosen.select(old + new if adds else new, old)

    if not mask.rank or mask.shape != x.shape[first : first + mask.rank]:
        raise Unsupported("its mask may not have the shape of the axes that it indexes")
    mask = mask.with_axes(range(first + mask.rank - x.rank, 0))
    return call.builder.pointwise(formula, x.dtype, mask, x, value)


@rule("index_put _unsafe_index_put")
def _index_put(
    call: Call, x: Array, indices: Sequence[Array | None], values: Array, accumulate: bool
) -> Array:
    require_one_type(x, values)
    (first, index), *others = [(i, each) for i, each in enumerate(indices) if each is not None]
    if index.dtype == torch.bool and not (others or values.rank):
        return _masked(call, x, first, index, values, accumulate)
    shape, at = selection(call, x, indices)
    # The values may have further axes of one element in front.
    own = values.shape[max(values.rank - len(shape), 0) :]
    if product(own) != product(values.shape) or any(
        n not in (1, size) for n, size in zip(own[::-1], shape[::-1], strict=False)
    ):
        raise Unsupported("its values may not have the shape that its indices select")
    values = call.builder.reshaped(values, own).broadcast(shape)
    return _reduced(call, x, at, values, "add" if accumulate else None)


@rule("index_reduce")
def _slices(
    call: Call,
    x: Array,
    dim: int,
    index: Array,
    source: Array,
    reduce: str | None,
    include_self: bool = True,
) -> Array:
    """Each index names a whole slice. A negative one is an error."""
    require_one_type(x, source)
    if not x.rank and not source.rank:
        x, source = x.with_axes([0]), source.with_axes([0])
    dim, index = x.position_of(dim), index.at_least_1d
    if index.dtype != torch.int64 and (index.dtype != torch.int32 or reduce is None):
        raise Unsupported(f"its indices are of {index.dtype}")
    shape = (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :])
    if index.rank != 1 or not x.rank or source.shape != shape:
        raise Unsupported("its source may not have one slice for each index")
    named = call.builder.checked(index, x.shape[dim]).reindexed(shape, [axis(dim)])
    return _reduced(call, x, _along(x, dim, named), source, reduce, include_self)


RULES["index_copy"] = partial(_slices, reduce=None)


@rule("index_add")
def _index_add(call: Call, x: Array, dim: int, index: Array, source: Array, alpha: Any) -> Array:
    if alpha != 1:
        factor = as_array(setting(call, alpha), call.dtype)
        source = call.builder.pointwise(Element.__mul__, source.dtype, source, factor)
    return _slices(call, x, dim, index, source, "add")


@rule("scatter scatter_reduce")
def _elements(
    call: Call,
    x: Array,
    dim: int,
    index: Array,
    source: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Array:
    builder = call.builder
    if not isinstance(source, Array):
        source = as_array(setting(call, source), x.dtype).broadcast(index.shape)
    require_one_type(x, source)
    x, index, source = x.at_least_1d, index.at_least_1d, source.at_least_1d
    if not x.rank == index.rank == source.rank or index.dtype not in (torch.int32, torch.int64):
        raise Unsupported("its operands differ in rank, or its indices are no integers")
    dim, count = x.position_of(dim), product(index.shape)
    is_by_element = (
        x.rank > 1 and long_axes(index.shape) == index.varies and not is_few(index.shape[dim])
    )
    if builder.purpose is Purpose.CPU and is_by_element and bounds(count)[0] > _MOST_ELEMENTS:
        raise Unsupported("eager is faster for so many single elements")
    at = _along(x, dim, builder.checked(index, x.shape[dim]))
    return _reduced(call, x, at, source.sliced_to(index.shape), reduce, include_self)


RULES["scatter_add"] = partial(_elements, reduce="add")


def _to_pixels(call: Call, values: Array, pixels: Array, reduce: str | None) -> Array:
    """Writes each value to the pixel of its image that a pool's index names."""
    builder, count = call.builder, pooled_axes(call)
    if values.shape != pixels.shape or pixels.dtype != torch.int64:
        raise Unsupported("it may not have one index of int64 for each value")
    old, new = ((*each[:-count], product(each[-count:])) for each in (values.shape, call.shape))
    zeros = Array.number(0, call.dtype).broadcast(new)
    pixels, values = (builder.reshaped(each, old) for each in (pixels, values))
    return _elements(call, zeros, -1, pixels, values, reduce)


@rule("max_unpool2d max_unpool3d")
def _unpool(call: Call, x: Array, indices: Array, *_: object) -> Array:
    return _to_pixels(call, x, indices, None)


@rule("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def _adaptive_max_pool_gradient(call: Call, gradient: Array, x: Array, indices: Array) -> Array:
    return _to_pixels(call, gradient, indices, "add")
