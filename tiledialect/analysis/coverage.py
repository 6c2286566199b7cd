"""Whether writes into a tensor fill it, or leave gaps between them."""

from collections.abc import Sequence
from functools import cmp_to_key
from itertools import pairwise
from math import prod
from typing import TypeAlias

import numpy as np

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.sizes import Sizes
from tiledialect.geometry.trip_counts import tiles_axis
from tiledialect.indices import IndexValue
from tiledialect.symbolic.expr import (
    Dim,
    Dims,
    Symbol,
    Unnamed,
    bounds,
    ceildiv,
    clip,
    constants,
    leaves,
    minimum,
    substitute,
)
from tiledialect.symbolic.order import at_most

_MOST_CELLS = 2**22
_MOST_ITERATIONS = 4096
# The first value that a counter does not take lies this far past its upper bound.
_OVERSHOOT = Unnamed("overshoot")

# The range [start, end) along one axis.
Span: TypeAlias = tuple[Dim, Dim]
# For each axis, the ranges that a write covers, in any combination.
Spans: TypeAlias = list[list[Span]]


def spans_of(
    sizes: Sizes, offset: Dims, size: Dims, shape: Dims, loops: Sequence[Loop]
) -> Spans | None:
    """Returns what a write covers over all iterations of these loops, outermost first.

    That is None unless each loop moves the write along one axis, or surely runs and keeps it still.
    """
    found = [
        [(0, whole) if _covers(start, start + length, whole) else (start, start + length)]
        for start, length, whole in zip(offset, size, shape, strict=True)
    ]
    counters = [counter for loop in loops for counter in loop.counters]
    fixed = {*_leaves(shape), *[sizes.index(counter.value) for counter in counters]}
    used = _leaves([dim for (span,) in found for dim in span])
    used |= _leaves([dim for counter in counters for dim in sizes.range_of(counter)])
    if loops and any(_may_vary(each, loops[0], sizes) for each in used - fixed):
        return None
    for counter in reversed(counters):
        symbol, ends = sizes.index(counter.value), sizes.range_of(counter)
        moved = [i for i, spans in enumerate(found) if symbol in _leaves(sum(spans, ()))]
        if len(moved) > 1 or not (moved or at_most(ends[0] + 1, ends[1])):
            return None
        for axis in moved:
            swept = [_swept(span, shape[axis], symbol, ends) for span in found[axis]]
            found[axis] = [span for spans in swept for span in spans]
            if not all(swept) or len(found[axis]) > _MOST_ITERATIONS:
                return None
    return found


def _leaves(dims: Sequence[Dim]) -> set[Dim]:
    return {symbol for dim in dims for symbol in leaves(dim)}


def _may_vary(symbol: Dim, loop: Loop, sizes: Sizes) -> bool:
    """Whether the symbol may differ between the iterations of the loop."""
    if isinstance(symbol, IndexValue):
        return loop.body.is_ancestor(symbol.value.owner)
    if str(symbol) in sizes.axes:
        return loop.body.is_ancestor(sizes.axes[str(symbol)][0].owner)
    return type(symbol) is not Symbol


def _covers(start: Dim, end: Dim, size: Dim) -> bool:
    return at_most(start, 0) and at_most(size, end)


def _swept(span: Span, size: Dim, counter: Dim, ends: tuple[Dim, Dim, Dim]) -> list[Span]:
    """Returns what all iterations cover of an axis of this size, or nothing if that is unknown."""
    (start, end), (lower, upper, step) = span, ends

    def at(dim: Dim, value: Dim) -> Dim:
        return substitute(dim, lambda symbol: value if symbol == counter else symbol)

    if bounds(step)[0] < 1:
        return []
    if tiles_axis(start, end - start, size, counter, *ends):
        return [(0, size)]
    after = lower + clip(ceildiv(upper - lower, step), 0, None) * step
    beyond = after if isinstance(after, int) else upper + _OVERSHOOT
    # A tile may reach the start of the next, or in a reversed axis the end of the next.
    for first, last in ((start, end), (size - end, size - start)):
        is_seamless = at_most(minimum(at(first, counter + step), size), last)
        if is_seamless and _covers(at(first, lower), at(first, beyond), size):
            return [(0, size)]
    if at(start, counter + step) == end:
        return [(at(start, lower), at(start, after))]
    known = constants(ends)
    if known is None or len(range(*known)) > _MOST_ITERATIONS:
        return []
    return [(at(start, i), at(end, i)) for i in range(*known)]


def _compared(one: Dim, other: Dim) -> int:
    return -1 if at_most(one, other) else 1


def _in_order(ends: set[Dim]) -> list[Dim] | None:
    """Sorts the ends of writes, none of which is below 0. Fails if symbols decide their order."""
    if (numbers := constants(tuple(ends))) is not None:
        return [*sorted({0, *numbers})]
    order = sorted(ends - {0}, key=cmp_to_key(_compared))
    return [0, *order] if all(at_most(a, b) for a, b in pairwise(order)) else None


def gaps(writes: Sequence[Spans], rank: int) -> set[int] | None:
    """Returns the axes along which written and unwritten elements meet, in a box from the origin.

    Rows 0 to 2 and 3 to 5 leave a gap along axis 0. The answer is None if it depends on symbols.
    """
    # A write that is empty along one axis still extends the valid shape along the others.
    writes = [[[(a, b) for a, b in axis if a != b] for axis in spans] for spans in writes]
    cuts: list[dict[Dim, int]] = []
    for axis in range(rank):
        order = _in_order({end for spans in writes for span in spans[axis] for end in span})
        if order is None:
            return None
        cuts.append({end: position for position, end in enumerate(order)})
    if prod(map(len, cuts)) > _MOST_CELLS:
        return None
    covered = np.zeros([len(each) - 1 for each in cuts], np.bool_)
    for spans in writes:
        cells = [
            [cell for start, end in axis for cell in range(cut[start], cut[end])]
            for axis, cut in zip(spans, cuts, strict=True)
        ]
        covered[np.ix_(*[np.array(each, int) for each in cells])] = True
    if covered.size and not covered.any():
        return None
    found = {axis for axis in range(rank) if np.diff(covered, axis=axis).any()}
    # A gap between two symbolic ends may be empty.
    return None if any(constants(tuple(cuts[axis])) is None for axis in found) else found


def contain(writes: Sequence[Spans], offset: Dims, size: Dims) -> bool:
    """Whether the writes surely reach each element of this box."""
    ends = tuple([start + length for start, length in zip(offset, size, strict=True)])
    return fills(writes, ends) or any(
        all(
            any(at_most(start, first) and at_most(last, end) for start, end in axis)
            for axis, first, last in zip(spans, offset, ends, strict=True)
        )
        for spans in writes
    )


def fills(writes: Sequence[Spans], shape: Dims) -> bool:
    """Whether the writes surely reach each element."""
    if [[(0, size)] for size in shape] in writes:
        return True
    writes = [spans for spans in writes if all(any(a != b for a, b in axis) for axis in spans)]
    reach = all(
        any(at_most(size, end) for spans in writes for _, end in spans[axis])
        for axis, size in enumerate(shape)
    )
    return reach and bool(writes) and gaps(writes, len(shape)) == set()
