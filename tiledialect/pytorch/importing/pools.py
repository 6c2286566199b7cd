"""Windows over images, and the pools that reduce them."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from xdsl.dialects import arith

from tiledialect.arithmetic.scalars import neutral
from tiledialect.pytorch.importing.arrays import Array, axes, axis
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.pytorch.importing.elements import Element, Unsupported, element_type, working
from tiledialect.pytorch.importing.reductions import as_result, combined, summed
from tiledialect.pytorch.importing.rules import RULES, Call, rule, static
from tiledialect.pytorch.importing.sums import accumulator_type
from tiledialect.symbolic.expr import Dim, Dims, ceildiv, maximum, minimum


def windows(
    builder: Builder, x: Array, places: Dims, settings: Sequence[Sequence[Dim]], number: float
) -> Array:
    """Its last axes become the places, and then the positions in a window.

    `settings` has the window's size, the stride, the padding and the dilation.
    """
    count, first = len(places), x.rank - len(places)
    builder.note_image(x, count)
    size, stride, padding, dilation = (static(*each) * (count // len(each)) for each in settings)
    ends = [(places[i] - 1) * stride[i] + (size[i] - 1) * dilation[i] + 1 for i in range(count)]
    after = [
        maximum(ends[i] - padding[i] - x.shape[first + i], 0)
        if isinstance(ends[i], int)
        else padding[i]
        for i in range(count)
    ]
    x = builder.padded(x, (*[0] * first, *padding), (*[0] * first, *after), number)
    inner = [axis(first + i) * stride[i] + axis(x.rank + i) * dilation[i] for i in range(count)]
    return builder.stored(x).reindexed((*x.shape[:first], *places, *size), axes(first) + inner)


def _pooled(call: Call, x: Array, ceil_mode: bool, *settings: Any, number: float) -> Array:
    places = call.shape[-2:]
    if ceil_mode and not all(isinstance(each, int) for each in places):
        raise Unsupported("it rounds up a size that is known only at run time")
    return windows(call.builder, x, places, settings, number)


@rule("max_pool2d_with_indices")
def _max_pool(
    call: Call, x: Array, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Array]:
    builder, settings = call.builder, (size, stride or size, padding, dilation)
    seen = _pooled(call, x, ceil_mode, *settings, number=neutral("maximum", element_type(x.dtype)))
    best = combined(builder, "maximum", seen, over := [x.rank, x.rank + 1])
    (height, width), last = x.shape[-2:], 2**63 - 1
    parts = Array.range(height).with_axes([1]), Array.number(width, torch.int64), Array.range(width)
    places = builder.pointwise(lambda row, n, column: row * n + column, torch.int64, *parts)
    places = _pooled(call, places, ceil_mode, *settings, number=last)

    def rank(each: Element, best: Element, at: Element) -> Element:
        """Eager takes the first of equal maxima, but the last NaN."""
        return each.compare("ne", each).select(~at, each.compare("eq", best).select(at, last))

    ranks = builder.pointwise(rank, torch.int64, seen, best, places)
    least = combined(builder, "minimum", ranks, over)
    index = builder.pointwise(lambda i: i.compare("lt", 0).select(~i, i), torch.int64, least)
    return [as_result(call, best), as_result(call, index, torch.int64)]


@rule("avg_pool2d")
def _average_pool(
    call: Call,
    x: Array,
    size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Array:
    builder, dtype = call.builder, working(x.dtype)
    if not x.dtype.is_floating_point:
        raise Unsupported("it averages integers")

    def sums(x: Array, padding: Any) -> Array:
        seen = _pooled(call, x, ceil_mode, size, stride or size, padding, [1], number=0)
        wide = accumulator_type(builder, x.dtype, prod(seen.shape[-2:]))
        return combined(builder, "add", seen, [x.rank, x.rank + 1], wide).to(dtype)

    count = Array.number(divisor or prod(static(*size) * (2 // len(size))), dtype)
    if divisor is None and (ceil_mode or (any(padding) and not counts_padding)):
        more = [2 * each * counts_padding for each in padding * (2 // len(padding))]
        shape = tuple([n + extra for n, extra in zip(x.shape[-2:], more, strict=True)])
        count = sums(Array.number(1, dtype).broadcast(shape), [0] if counts_padding else padding)
    return as_result(call, builder.pointwise(Element.__truediv__, dtype, sums(x, padding), count))


def _adapted(builder: Builder, name: str, x: Array, along: int, places: int) -> tuple[Array, Array]:
    """Place `p` combines `p * n // places` up to `ceil((p + 1) * n / places)`. With the count."""
    length, dtype = x.shape[along], working(x.dtype)
    n, place = Array.number(length, torch.int64), Array.range(places)

    def bound(further: int, p: Element, n: Element) -> Element:
        return ((p + further) * n + further * (places - 1)).call(arith.DivSIOp, places)

    first, end = (builder.pointwise(partial(bound, i), torch.int64, place, n) for i in (0, 1))
    count = builder.stored(builder.pointwise(Element.__sub__, torch.int64, end, first))
    steps = Array.range(minimum(ceildiv(length, places) + 1, length)).with_axes([1])
    is_inside = builder.pointwise(lambda k, count: k.compare("lt", count), torch.bool, steps, count)
    at = builder.pointwise(
        lambda k, first, count: first + k.binary("minimum", count - 1),
        torch.int64,
        steps,
        first,
        count,
    )
    # The steps of a window become the first axis.
    shape = (steps.shape[0], *x.shape[:along], places, *x.shape[along + 1 :])
    at, is_inside = (
        builder.stored(each).reindexed(shape, [axis(0), axis(along + 1)])
        for each in (at, is_inside)
    )
    indices = list[Array | Dim](axes(x.rank + 1)[1:])
    indices[along] = at
    terms = builder.gathered(x, shape, indices).to(dtype)
    if name == "add":
        terms = builder.pointwise(lambda inside, x: inside.select(x, 0), dtype, is_inside, terms)
    pooled = summed(builder, terms, 0) if name == "add" else combined(builder, name, terms, [0])
    return builder.reshaped(pooled, shape[1:]), count


def _adaptive_pool(name: str, call: Call, x: Array, size: Sequence[Dim]) -> Array:
    builder, counts = call.builder, []
    builder.note_image(x, len(size))
    if not x.dtype.is_floating_point:
        raise Unsupported("it pools integers")
    for along, places in enumerate(static(*size), x.rank - len(size)):
        x, count = _adapted(builder, name, x, along, places)
        counts.append(count.with_axes(range(along + 1 - x.rank, 0)))
    for count in counts if name == "add" else ():
        x = builder.pointwise(Element.__truediv__, x.dtype, x, count.to(x.dtype))
    return x.to(call.dtype)


RULES["_adaptive_avg_pool2d"] = RULES["_adaptive_avg_pool3d"] = partial(_adaptive_pool, "add")


@rule("adaptive_max_pool2d")
def _adaptive_max_pool(call: Call, x: Array, size: Sequence[Dim]) -> list[Array]:
    if any(user.args[1] and user.users for user in call.node.users):
        raise Unsupported("its indices are used")
    return [_adaptive_pool("maximum", call, x, size)]
