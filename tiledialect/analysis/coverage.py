"""Whether writes into a tensor leave gaps between them."""

from collections.abc import Sequence
from math import prod
from typing import TypeAlias

import numpy as np

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.sizes import Sizes
from tiledialect.geometry.trip_counts import tiles_axis
from tiledialect.symbolic.expr import Dim, Dims, constants, leaves, substitute

_MOST_CELLS = 2**22
_MOST_ITERATIONS = 4096

# For each axis, the ranges [start, end) that a write covers, in any combination.
Spans: TypeAlias = list[list[tuple[Dim, Dim]]]


def spans_of(
    sizes: Sizes, offset: Dims, size: Dims, shape: Dims, loops: Sequence[Loop]
) -> Spans | None:
    """What a write covers over all iterations. None unless each loop moves it along one axis."""
    ranges = {sizes.index(c.value): sizes.range_of(c) for loop in loops for c in loop.counters}
    found: Spans = []
    moved: set[Dim] = set()
    for start, length, whole in zip(offset, size, shape, strict=True):
        counters: set[Dim] = {s for dim in (start, length) for s in leaves(dim) if s in ranges}
        if len(counters) > 1 or counters & moved:
            return None
        moved |= counters
        counter = counters.pop() if counters else None
        if counter is None:
            found.append([(start, start + length)])
        elif tiles_axis(start, length, whole, counter, *ranges[counter]):
            found.append([(0, whole)])
        elif (ends := constants(ranges[counter])) and ends[2] > 0 and ends[0] < ends[1]:
            if len(iterations := range(*ends)) > _MOST_ITERATIONS:
                return None
            found.append(
                [(_at(start, counter, i), _at(start + length, counter, i)) for i in iterations]
            )
        else:
            return None
    return found


def _at(dim: Dim, counter: Dim, value: int) -> Dim:
    return substitute(dim, lambda symbol: value if symbol == counter else symbol)


def gaps(writes: Sequence[Spans], rank: int) -> set[int] | None:
    """The axes along which written and unwritten elements meet, in a box from the origin.

    Rows 0 to 2 and 3 to 5 leave a gap along axis 0. None if that depends on symbols.
    """
    writes = [spans for spans in writes if not any(axis == [(0, 0)] for axis in spans)]
    cuts: list[dict[Dim, int]] = []
    for axis in range(rank):
        ends = tuple({0, *[end for spans in writes for span in spans[axis] for end in span]})
        numbers = constants(ends)
        if numbers is None and len(ends) > 2:
            return None
        order = sorted(ends, key=lambda end: end != 0) if numbers is None else sorted(numbers)
        cuts.append({end: position for position, end in enumerate(order)})
    if prod(map(len, cuts)) > _MOST_CELLS:
        return None
    covered = np.zeros([len(each) - 1 for each in cuts], np.bool_)
    for spans in writes:
        cells = [
            [cell for start, end in axis for cell in range(cut[start], cut[end])]
            for axis, cut in zip(spans, cuts, strict=True)
        ]
        covered[np.ix_(*cells)] = True
    if covered.size and not covered.any():
        return None
    return {axis for axis in range(rank) if np.diff(covered, axis=axis).any()}


def fills(writes: Sequence[Spans], shape: Dims) -> bool:
    """Whether they surely write each element."""
    reach = all(
        any(end == size for spans in writes for _, end in spans[axis])
        for axis, size in enumerate(shape)
    )
    return reach and bool(writes) and gaps(writes, len(shape)) == set()
