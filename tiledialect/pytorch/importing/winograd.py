"""Winograd's F(2 x 2, 3 x 3): 16 products for four pixels, where a plain convolution takes 36.

Along one axis, four pixels `d` and three taps `g` give two results, from two kinds of product:

    outer[p] = (d[p] - d[p + 2]) * g[2 * p]
    inner[p] = (d[2] + sign(p) * d[1]) * (g[0] + g[2] + sign(p) * g[1]) / 2
    y[p] = inner[0] + sign(p) * (inner[1] + outer[p])

Here `p` is 0 or 1, and `sign(p)` is 1 or -1. An inner product pairs pixels with taps that they do
not meet, and those terms cancel. So the error grows with the inner products, and an infinity
becomes a NaN. Each call checks for both, and computes the plain convolution if it finds either.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product as combinations
from math import inf

import torch
from xdsl.dialects import math, tensor
from xdsl.dialects.builtin import i1

from tiledialect.pytorch.importing.arrays import Array, axes
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.pytorch.importing.elements import Element
from tiledialect.pytorch.importing.sums import contracted
from tiledialect.symbolic.expr import Dim, Dims, constants

# With fewer channels the transforms outweigh the saving, and with fewer tiles the larger weights.
_LEAST_CHANNELS, _LEAST_TILES = 128, 32
# Inner products may be so many times the largest result. With normal data, they are 0.7 of it.
_MOST_CANCELLATION = 1.5
# It gives the element at an index along one axis.
_Line = Callable[[Dim], Array]


def suits_winograd(x: Array, weight: Array, settings: Sequence[Sequence[int]], shape: Dims) -> bool:
    """The weights must be frozen, so that the back end transforms them once, as it packs them."""
    sizes, (stride, padding, dilation) = constants((*weight.shape, *shape[2:])), settings
    if sizes is None or x.rank != 4 or x.dtype != torch.float32 or not weight.is_frozen:
        return False
    filters, depth, *window, height, width = sizes
    return (
        (window, {*stride, *dilation}, depth) == ([3, 3], {1}, x.shape[1])
        and constants(tuple(padding)) is not None
        and min(filters, depth) >= _LEAST_CHANNELS
        and -(-height // 2) * -(-width // 2) >= _LEAST_TILES
    )


class _Transforms:
    """The formulas of the module's description, over arrays of one shape."""

    def __init__(self, builder: Builder, shape: Dims) -> None:
        self._builder, self._shape = builder, shape

    def _apply(self, formula: Callable[..., Element], *operands: Array) -> Array:
        return self._builder.pointwise(formula, torch.float32, *operands, cost=0)

    def _add_signed(self, total: Array, p: Dim, term: Array) -> Array:
        def formula(total: Element, p: Element, term: Element) -> Element:
            return p.compare("eq", 0).select(total.like(1), -1).call(math.FmaOp, term, total)

        return self._apply(formula, total, Array.range(2).reindexed(self._shape, [p]), term)

    def pixels(self, is_inner: bool, p: Dim, d: _Line) -> Array:
        if is_inner:
            return self._add_signed(d(2), p, d(1))
        return self._apply(Element.__sub__, d(p), d(p + 2))

    def taps(self, is_inner: bool, p: Dim, g: _Line) -> Array:
        if not is_inner:
            return g(2 * p)
        ends = self._apply(Element.__add__, g(0), g(2))
        return self._apply(lambda total: total * 0.5, self._add_signed(ends, p, g(1)))

    def results(self, p: Dim, products: Callable[[bool, Dim], Array]) -> Array:
        rest = self._apply(Element.__add__, products(True, 1), products(False, p))
        return self._add_signed(products(True, 0), p, rest)


def _products(
    builder: Builder, x: Array, weight: Array, tiles: Dims, kinds: Sequence[bool]
) -> Array:
    """Sums one kind of product over the channels, for each `p`, `q`, tile and filter."""
    filters, depth = weight.shape[:2]
    shape, (p, q, image, row, column, channel) = (2, 2, *tiles, depth), axes(6)

    def pixel(i: Dim, j: Dim) -> Array:
        return x.reindexed(shape, [image, channel, 2 * row + i, 2 * column + j])

    pixels = _Transforms(builder, shape).pixels
    seen = pixels(kinds[0], p, lambda i: pixels(kinds[1], q, partial(pixel, i)))
    seen = builder.row_major(seen).with_axes([-2])
    loops, (*_, filter, term) = (2, 2, *tiles, filters, depth), axes(7)

    def tap(i: Dim, j: Dim) -> Array:
        return weight.reindexed(loops, [filter, term, i, j])

    taps = _Transforms(builder, loops).taps
    factors = taps(kinds[0], p, lambda i: taps(kinds[1], q, partial(tap, i)))
    return contracted(builder, seen, factors, [6])


def _greatest(builder: Builder, *arrays: Array) -> Array:
    """Gives the largest magnitude. The last three axes are rows, columns and filters."""

    def step(total: Element, *elements: Element) -> Element:
        return total.binary(
            "maximum", reduce(lambda a, b: a.binary("maximum", b), map(abs, elements))
        )

    zero, rank = Array.number(0, torch.float32), arrays[0].rank
    # A figure for each row keeps the rows independent, so they can share loops with their products.
    over = [*range(rank - 4), rank - 2, rank - 1]
    rows = builder.reduced(step, zero, over, *arrays, keeps_axes=False)
    return builder.reduced(step, zero, [0, 1], rows, keeps_axes=False)


def _unless_inexact(
    builder: Builder, found: Array, inner: Sequence[Array], plain: Callable[[Builder], Array]
) -> Array:
    def is_inexact(products: Element, results: Element) -> Element:
        is_small = products.compare("le", results * _MOST_CANCELLATION)
        return ~(is_small & results.compare("lt", inf))

    sizes = _greatest(builder, *inner), _greatest(builder, found)
    verdict = builder.tensor(builder.pointwise(is_inexact, torch.bool, *sizes))
    condition = builder.emit(tensor.ExtractOp(verdict, [], i1))
    branch, emit = builder.emit.branch(condition, [builder.tensor(found)])
    again = Builder(emit, builder.purpose)
    emit.op.operands = [again.tensor(plain(again).moved(1, -1))]
    return builder.named(branch.results[0], found.shape, found.dtype)


def winograd(
    builder: Builder,
    x: Array,
    weight: Array,
    padding: Sequence[int],
    shape: Dims,
    plain: Callable[[Builder], Array],
) -> Array:
    """Gives the convolution, of this shape, with its channels innermost. So must `plain`."""
    (batch, filters, *places), before = shape, (*padding, *padding)[:2]
    tiles = (batch, *[(size + 1) // 2 for size in places])
    after = [own + size % 2 for own, size in zip(before, places, strict=True)]
    x = builder.stored(builder.padded(x, (0, 0, *before), (0, 0, *after), 0))
    every = combinations((False, True), repeat=2)
    sums = {kinds: _products(builder, x, weight, tiles, kinds) for kinds in every}
    split, (image, row, p, column, q, filter) = (*tiles[:2], 2, tiles[2], 2, filters), axes(6)

    def product(down: bool, i: Dim, across: bool, j: Dim) -> Array:
        return sums[down, across].reindexed(split, [i, j, image, row, column, filter])

    results = _Transforms(builder, split).results
    whole = results(p, lambda down, i: results(q, partial(product, down, i)))
    whole = builder.reshaped(builder.row_major(whole), (batch, 2 * tiles[1], 2 * tiles[2], filters))
    found = builder.row_major(whole.sliced_to((batch, *places, filters)))
    found = _unless_inexact(builder, found, [sums[kinds] for kinds in sums if any(kinds)], plain)
    return replace(found, channels=3).moved(-1, 1)
