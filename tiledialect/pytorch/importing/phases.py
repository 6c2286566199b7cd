"""The reverse of sliding a window: each place adds something to all that its window covers.

That is a gather once the result is split by the phase of the stride. With a stride of 2 and a
window of 3, `out[2 * i]` gets tap 2 of place `i - 1` and tap 0 of place `i`, and `out[2 * i + 1]`
gets tap 1 of place `i`. No tap is padded with zeros, which would turn an infinity into a NaN.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from itertools import product as combinations
from math import gcd
from typing import NamedTuple

from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.pytorch.importing.rules import static
from tiledialect.symbolic.expr import Dim, Dims, ceildiv


class Run(NamedTuple):
    """Neighbouring phases along one axis that read the same places."""

    phase: int
    phases: int
    taps: range
    """The taps of the first phase, in the order of their places. Each next phase has the next."""
    dilation: int
    """The places lie so far apart."""
    reach: int
    """The first place lies so far before the result's own."""
    places: Dim
    stride: int
    origin: int
    """The position in the result of the first phase at the first place."""


def per_axis(count: int, *settings: Sequence[Dim]) -> list[list[int]]:
    """ATen lets one number stand for all axes."""
    return [static(*each) * (count // len(each)) for each in settings]


def _runs(size: int, stride: int, padding: int, dilation: int, places: Dim) -> list[Run]:
    period, runs = stride // gcd(stride, dilation), []
    every = [range(first, size, period)[::-1] for first in range(min(size, period))]
    for _, group in groupby(every, len if dilation == 1 else None):
        taps, *others = group
        reach, phase = divmod(taps[0] * dilation, stride)
        spacing, origin = period * dilation // stride, phase - padding % stride
        reach -= padding // stride
        runs.append(Run(phase, 1 + len(others), taps, spacing, reach, places, stride, origin))
    return runs


def _places(old: Dim, new: Dim, size: int, stride: int, padding: int, dilation: int) -> Dim:
    """Counts the places that fill the result. Past the last window, it may have some more."""
    if isinstance(old, int) and isinstance(new, int):
        return ceildiv(new + padding % stride, stride)
    beyond = (size - 1) * dilation + max(stride, dilation) - padding
    return old - 1 + ceildiv(beyond, stride) - padding // stride


def overlapped(
    builder: Builder,
    sources: Sequence[Array],
    sizes: Dims,
    settings: Sequence[Sequence[Dim]],
    gather: Callable[..., Array],
) -> Array:
    """`settings` has the window's size, the stride, the padding and the dilation.

    `gather` takes a run along each axis, and the part of each source that these read. The last
    axes of what it gives are the runs' phases, and then their places.
    """
    count, old = len(sizes), sources[0].shape[-len(sizes) :]
    size, stride, padding, dilation = per_axis(count, *settings)
    along = list(zip(size, stride, padding, dilation, strict=True))
    places = [_places(old[i], sizes[i], *along[i]) for i in range(count)]
    runs = [_runs(*along[i], places[i]) for i in range(count)]
    before = [max(0, *[run.reach for run in each]) for each in runs]
    after = [max(0, *static(places[i] - old[i] + padding[i] // stride[i])) for i in range(count)]
    front = [0] * (sources[0].rank - count)
    sources = [
        builder.stored(builder.padded(each, (*front, *before), (*front, *after), 0))
        for each in sources
    ]
    pieces = []
    for chosen in combinations(*runs):
        parts = sources
        for i, run in enumerate(chosen):
            length = run.places + (len(run.taps) - 1) * run.dilation
            parts = [each.sliced(i - count, before[i] - run.reach, length) for each in parts]
        piece = gather(chosen, *parts)
        outer = piece.shape[: -2 * count]
        pieces.append((piece, (*[0] * len(outer), *[run.phase for run in chosen], *[0] * count)))
    whole = pieces[0][0]
    if whole.shape != (shape := (*outer, *stride, *places)):
        whole = builder.assembled(Array.number(0, whole.dtype).broadcast(shape), *pieces)
    order = [each for i in range(len(outer), len(outer) + count) for each in (count + i, i)]
    lengths = [n * step for n, step in zip(places, stride, strict=True)]
    whole = builder.reshaped(whole.permuted([*range(len(outer)), *order]), (*outer, *lengths))
    for i in range(count):
        whole = whole.sliced(i - count, padding[i] % stride[i], sizes[i])
    return whole
