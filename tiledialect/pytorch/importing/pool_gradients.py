"""The gradients of pools and of `im2col`. Each pixel gathers from the windows that hold it."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch

from tiledialect.pytorch.importing.arrays import Array, axes, axis
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.pytorch.importing.elements import Element, working
from tiledialect.pytorch.importing.phases import Run, overlapped, per_axis
from tiledialect.pytorch.importing.pools import (
    Averaging,
    adapted_shares,
    adapted_sums,
    flat_index,
    pooled_axes,
    windows,
    within,
)
from tiledialect.pytorch.importing.reductions import combined
from tiledialect.pytorch.importing.rules import Call, require_one_type, rule
from tiledialect.pytorch.importing.sums import accumulator_type
from tiledialect.symbolic.products import product


def _covering(builder: Builder, runs: Sequence[Run], part: Array) -> Array:
    """Its last axes become the phases, the places, and the windows that cover each."""
    count, first = len(runs), part.rank - len(runs)
    settings = [len(run.taps) for run in runs], [1], [0], [run.dilation for run in runs]
    seen = windows(builder, part, tuple([run.places for run in runs]), settings, 0)
    shape = (*seen.shape[:first], *[run.phases for run in runs], *seen.shape[first:])
    return seen.with_axes(range(first, first + count)).broadcast(shape)


def _sum_over(builder: Builder, terms: Array, over: range) -> Array:
    wide = accumulator_type(builder, terms.dtype, product(terms.shape[i] for i in over))
    sums = combined(builder, "add", terms, over, wide).to(working(terms.dtype))
    return builder.reshaped(sums, tuple([n for i, n in enumerate(terms.shape) if i not in over]))


def _where_chosen(builder: Builder, gradient: Array, chosen: Array, pixel: Array) -> Array:
    def term(gradient: Element, chosen: Element, pixel: Element) -> Element:
        return chosen.compare("eq", pixel).select(gradient, 0)

    return builder.pointwise(term, gradient.dtype, gradient, chosen, pixel)


def _positions(builder: Builder, run: Run) -> Array:
    """Gives the position in the image of each phase and place."""
    operands = Array.range(run.phases).with_axes([1]), Array.range(run.places)
    return builder.pointwise(lambda r, q: r + q * run.stride + run.origin, torch.int64, *operands)


@rule("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def _max_pool(
    call: Call,
    gradient: Array,
    x: Array,
    size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    indices: Array,
) -> Array:
    builder, count = call.builder, pooled_axes(call)
    require_one_type(gradient, x)
    image = x.shape[-count:]

    def gather(runs: Sequence[Run], *parts: Array) -> Array:
        terms, chosen = (_covering(builder, runs, each) for each in parts)
        at = [
            _positions(builder, run).reindexed(
                terms.shape[-3 * count :], [axis(i), axis(count + i)]
            )
            for i, run in enumerate(runs)
        ]
        terms = _where_chosen(
            builder, terms, chosen, builder.stored(flat_index(builder, at, image))
        )
        return _sum_over(builder, terms, range(terms.rank - count, terms.rank))

    settings = within(image, (size, stride or size, padding, dilation))
    return overlapped(builder, [gradient, indices], image, settings, gather)


@rule("avg_pool2d_backward avg_pool3d_backward")
def _average_pool(call: Call, gradient: Array, x: Array, *settings: Any) -> Array:
    builder, pool, image = call.builder, Averaging(*settings), x.shape[-pooled_axes(call) :]
    require_one_type(gradient, x)

    def gather(runs: Sequence[Run], part: Array) -> Array:
        terms = _covering(builder, runs, part)
        return _sum_over(builder, terms, range(terms.rank - len(runs), terms.rank))

    shares = pool.divided(builder, gradient, image)
    return overlapped(builder, [shares], image, within(image, pool.window), gather)


@rule("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def _adaptive_average_pool(call: Call, gradient: Array, x: Array) -> Array:
    """The places whose windows hold a pixel are that pixel's window in the reverse pool."""
    builder, image = call.builder, x.shape[-pooled_axes(call) :]
    require_one_type(gradient, x)
    return adapted_sums(builder, adapted_shares(builder, gradient, image), image)


@rule("col2im")
def _fold(
    call: Call, x: Array, image: object, size: Any, dilation: Any, padding: Any, stride: Any
) -> Array:
    """Adds up the windows that `im2col` has laid side by side, which is that op's gradient."""
    builder, settings = call.builder, per_axis(2, size, stride, padding, dilation)
    front, pixels = call.shape[:-2], call.shape[-2:]
    places = [
        (length + 2 * pad - apart * (taps - 1) - 1) // step + 1
        for length, taps, step, pad, apart in zip(pixels, *settings, strict=True)
    ]

    def gather(runs: Sequence[Run], part: Array) -> Array:
        counts = [(run.phases, run.places, len(run.taps)) for run in runs]
        shape = (*front, *chain(*zip(*counts, strict=True)))
        loops = axes(len(shape))
        along = list(zip(runs, loops[-6:-4], loops[-4:-2], loops[-2:], strict=True))
        taps = [run.taps.start + phase + tap * run.taps.step for run, phase, _, tap in along]
        covering = [place + tap * run.dilation for run, _, place, tap in along]
        terms = part.reindexed(shape, [*loops[:-6], *taps, *covering])
        return _sum_over(builder, terms, range(terms.rank - 2, terms.rank))

    x = builder.reshaped(x, (*front, *settings[0], *places))
    return overlapped(builder, [x], pixels, settings, gather)
