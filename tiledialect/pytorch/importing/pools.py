"""Windows over images, and the pools that reduce them."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from xdsl.dialects import arith

from tiledialect.arithmetic.scalars import neutral
from tiledialect.pytorch.importing.arrays import Array, axes, axis
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.pytorch.importing.elements import Element, Unsupported, element_type, working
from tiledialect.pytorch.importing.phases import per_axis
from tiledialect.pytorch.importing.reductions import as_result, combined, summed
from tiledialect.pytorch.importing.rules import Call, rule, static
from tiledialect.pytorch.importing.sums import accumulator_type
from tiledialect.pytorch.nodes import name_of
from tiledialect.symbolic.expr import Dim, Dims, ceildiv, maximum, minimum
from tiledialect.symbolic.products import product

_NO_PIXEL = 2**63 - 1


def windows(
    builder: Builder, x: Array, places: Dims, settings: Sequence[Sequence[Dim]], number: float
) -> Array:
    """Its last axes become the places, and then the positions in a window.

    `settings` has the window's size, the stride, the padding and the dilation.
    """
    count, first = len(places), x.rank - len(places)
    builder.note_image(x, count)
    size, stride, padding, dilation = per_axis(count, *settings)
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


def pooled_axes(call: Call) -> int:
    return 3 if "3d" in name_of(call.node) else 2


def within(image: Dims, settings: Sequence[Sequence[Dim]]) -> list[list[int]]:
    """Cuts a pool's window and stride off at the image's end, which `ceil_mode` lets them pass."""
    size, stride, padding, dilation = per_axis(len(image), *settings)
    for i, length in enumerate(image):
        if isinstance(length, int) and dilation[i] > 0:
            size[i] = min(size[i], -(-(padding[i] + length) // dilation[i]))
            stride[i] = min(stride[i], padding[i] + length)
    return [size, stride, padding, dilation]


def _pooled(
    builder: Builder, x: Array, places: Dims, ceil_mode: bool, *settings: Any, number: float
) -> Array:
    if ceil_mode and not all(isinstance(each, int) for each in places):
        raise Unsupported("it rounds up a size that is known only at run time")
    return windows(builder, x, places, within(x.shape[-len(places) :], settings), number)


def flat_index(builder: Builder, indices: Sequence[Array], sizes: Dims) -> Array:
    """Counts the pixels of an image in row-major order, as the indices of a pool do."""
    flat = indices[0]
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        parts = flat, Array.number(size, torch.int64), index
        flat = builder.pointwise(lambda row, n, column: row * n + column, torch.int64, *parts)
    return flat


def pixel_numbers(builder: Builder, sizes: Dims) -> Array:
    indices = [Array.range(n).reindexed(sizes, [axis(i)]) for i, n in enumerate(sizes)]
    return flat_index(builder, indices, sizes)


def _greatest(
    builder: Builder, seen: Array, pixels: Array, over: Sequence[int]
) -> tuple[Array, Array]:
    """The maximum, and its pixel."""

    def rank(each: Element, best: Element, at: Element) -> Element:
        """Eager takes the first of equal maxima, but the last NaN."""
        return each.compare("ne", each).select(~at, each.compare("eq", best).select(at, _NO_PIXEL))

    best = combined(builder, "maximum", seen, over)
    least = combined(
        builder, "minimum", builder.pointwise(rank, torch.int64, seen, best, pixels), over
    )
    return best, builder.pointwise(lambda i: i.compare("lt", 0).select(~i, i), torch.int64, least)


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(
    call: Call, x: Array, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Array]:
    builder, count = call.builder, pooled_axes(call)
    settings = call.shape[-count:], ceil_mode, size, stride or size, padding, dilation
    seen = _pooled(builder, x, *settings, number=neutral("maximum", element_type(x.dtype)))
    pixels = _pooled(builder, pixel_numbers(builder, x.shape[-count:]), *settings, number=_NO_PIXEL)
    best, index = _greatest(builder, seen, pixels, range(x.rank, seen.rank))
    return [as_result(call, best), as_result(call, index, torch.int64)]


class Averaging(NamedTuple):
    """The settings of an average pool."""

    size: Any
    stride: Any
    padding: Any
    ceil_mode: bool
    counts_padding: bool
    divisor: int | None

    @property
    def window(self) -> list[Any]:
        return [self.size, self.stride or self.size, self.padding, [1]]

    def sums(self, builder: Builder, x: Array, places: Dims) -> Array:
        seen = _pooled(builder, x, places, self.ceil_mode, *self.window, number=0)
        wide = accumulator_type(builder, x.dtype, product(seen.shape[x.rank :]))
        sums = combined(builder, "add", seen, range(x.rank, seen.rank), wide).to(working(x.dtype))
        return builder.reshaped(sums, seen.shape[: x.rank])

    def divided(self, builder: Builder, x: Array, image: Dims) -> Array:
        """Divides each place by the number of pixels that its window counts."""
        if not x.dtype.is_floating_point:
            raise Unsupported("it averages integers")
        if self.divisor == 0:
            raise Unsupported("its divisor is 0")
        dtype, (size, padding) = working(x.dtype), per_axis(len(image), self.size, self.padding)
        count = Array.number(self.divisor or prod(size), dtype)
        if self.divisor is None and (self.ceil_mode or (any(padding) and not self.counts_padding)):
            counting = self._replace(padding=[0]) if self.counts_padding else self
            shape = [
                n + 2 * more * self.counts_padding for n, more in zip(image, padding, strict=True)
            ]
            ones = Array.number(1, dtype).broadcast(tuple(shape))
            count = counting.sums(builder, ones, x.shape[-len(image) :])
        return builder.pointwise(Element.__truediv__, dtype, x, count)


@rule("avg_pool2d avg_pool3d")
def _average_pool(call: Call, x: Array, *settings: Any) -> Array:
    pool, count = Averaging(*settings), pooled_axes(call)
    sums = pool.sums(call.builder, x, call.shape[-count:])
    return pool.divided(call.builder, sums, x.shape[-count:])


def _adapted_bounds(builder: Builder, length: Dim, places: Dim) -> tuple[Array, Array]:
    """Place `p` takes `p * n // places` up to `ceil((p + 1) * n / places)`: a start and a count."""

    def bound(further: int, p: Element, n: Element, places: Element) -> Element:
        return ((p + further) * n + (places - 1) * further).call(arith.DivSIOp, places)

    operands = Array.range(places), *[Array.number(n, torch.int64) for n in (length, places)]
    first, end = (builder.pointwise(partial(bound, i), torch.int64, *operands) for i in (0, 1))
    return first, builder.stored(builder.pointwise(Element.__sub__, torch.int64, end, first))


def adapted(builder: Builder, x: Array, along: int, places: Dim, is_summed: bool) -> Array:
    """Gives the windows along one axis, whose steps become the first axis.

    A short window is filled up with zeros if it `is_summed`, and else with its last element.
    """
    length = x.shape[along]
    first, count = _adapted_bounds(builder, length, places)
    steps = Array.range(minimum(ceildiv(length, maximum(places, 1)) + 1, length)).with_axes([1])
    is_inside = builder.pointwise(lambda k, count: k.compare("lt", count), torch.bool, steps, count)
    at = builder.pointwise(
        lambda k, first, count: first + k.binary("minimum", count - 1),
        torch.int64,
        steps,
        first,
        count,
    )
    shape = (steps.shape[0], *x.shape[:along], places, *x.shape[along + 1 :])
    at, is_inside = (
        builder.stored(each).reindexed(shape, [axis(0), axis(along + 1)])
        for each in (at, is_inside)
    )
    indices = list[Array | Dim](axes(x.rank + 1)[1:])
    indices[along] = at
    terms = builder.gathered(x, shape, indices).to(working(x.dtype))
    if not is_summed:
        return terms
    return builder.pointwise(lambda inside, x: inside.select(x, 0), terms.dtype, is_inside, terms)


def adapted_sums(builder: Builder, x: Array, places: Dims) -> Array:
    for along, count in enumerate(places, x.rank - len(places)):
        terms = adapted(builder, x, along, count, is_summed=True)
        x = builder.reshaped(summed(builder, terms, 0), terms.shape[1:])
    return x


def adapted_shares(builder: Builder, x: Array, image: Dims) -> Array:
    """Divides each place by the number of pixels in its window."""
    for along, length in enumerate(image, -len(image)):
        count = _adapted_bounds(builder, length, x.shape[along])[1].with_axes(range(along + 1, 0))
        x = builder.pointwise(Element.__truediv__, working(x.dtype), x, count.to(working(x.dtype)))
    return x


def _adapted_image(call: Call, x: Array, size: Sequence[Dim]) -> Dims:
    call.builder.note_image(x, len(static(*size)))
    if not x.dtype.is_floating_point:
        raise Unsupported("it pools integers")
    return x.shape[-len(size) :]


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_average_pool(call: Call, x: Array, size: Sequence[Dim]) -> Array:
    image = _adapted_image(call, x, size)
    return adapted_shares(call.builder, adapted_sums(call.builder, x, tuple(size)), image)


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Array, size: Sequence[Dim]) -> list[Array]:
    builder = call.builder
    index = pixel_numbers(builder, _adapted_image(call, x, size)).broadcast(x.shape)
    for along, places in enumerate(size, x.rank - len(size)):
        seen, pixels = (
            adapted(builder, each, along, places, is_summed=False) for each in (x, index)
        )
        x, index = (
            builder.reshaped(each, seen.shape[1:]) for each in _greatest(builder, seen, pixels, [0])
        )
    return [x, index]
