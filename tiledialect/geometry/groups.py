"""Groups: a block of a reshape's source and one of its result, with the same elements.

Both are made of whole tiles of their side. Within one axis group, the two sides share no stride but
the outermost. So a group is a *run* there: so many elements that follow each other in row-major
order. [4096] in tiles of [256], and [32, 128] in tiles of [4, 64], have runs of 512.
"""

from collections.abc import Iterator
from math import lcm, prod
from typing import NamedTuple

from tiledialect.geometry.aligned import AxisGroup, axis_groups
from tiledialect.geometry.box import Shape, strides_of
from tiledialect.geometry.strided import TooIntricate
from tiledialect.limits import MAX_TRACE_STEPS
from tiledialect.symbolic.expr import Dims, Expr

# Stands for the size of a `?` axis. It is a prime, and larger than any static size.
_LONG = 2**127 - 1


class Grid(NamedTuple):
    """A shape cut into tiles. The last along an axis may be short."""

    shape: Shape
    tile: Shape

    def on(self, axes: range) -> "Grid":
        return Grid(self.shape[axes.start : axes.stop], self.tile[axes.start : axes.stop])

    @property
    def counts(self) -> Shape:
        return tuple([-(-size // step) for size, step in zip(self.shape, self.tile, strict=True)])


def with_stand_ins(source: Dims, result: Dims) -> tuple[Shape, Shape] | None:
    """Static shapes whose axes are grouped as these are, whatever the sizes of the `?` axes."""
    open_sizes = [[size for size in shape if isinstance(size, Expr)] for shape in (source, result)]
    known = [prod(size for size in shape if isinstance(size, int)) for shape in (source, result)]
    if open_sizes[0] == open_sizes[1] and known[0] == known[1]:
        known = [1, 1]
    elif list(map(len, open_sizes)) != [1, 1]:
        return None
    return (
        tuple([n if isinstance(n, int) else _LONG * known[1] for n in source]),
        tuple([n if isinstance(n, int) else _LONG * known[0] for n in result]),
    )


class _Runs(NamedTuple):
    """The runs that end along one axis: multiples of `unit` below `span`."""

    unit: int
    span: int
    may_be_ragged: bool

    def has(self, run: int) -> bool:
        return run < self.span and (self.may_be_ragged or self.span % run == 0)


def _runs(grid: Grid) -> Iterator[_Runs]:
    for size, tile, stride in zip(*grid, strides_of(grid.shape), strict=True):
        yield _Runs(stride * tile, stride * size, stride * size == prod(grid.shape))
        if tile != 1:
            return


def _common_run(one: Grid, other: Grid) -> int:
    total = prod(one.shape)
    if any(size >= _LONG for grid in (one, other) for size in grid.shape[1:]):
        return total
    pairs = [(lcm(a.unit, b.unit), a, b) for a in _runs(one) for b in _runs(other)]
    return min([run for run, a, b in pairs if a.has(run) and b.has(run)], default=total)


def _block(run: int, shape: Shape) -> Shape:
    return tuple([min(max(run // s, 1), n) for n, s in zip(shape, strides_of(shape), strict=True)])


def smallest_groups(source: Grid, result: Grid) -> tuple[Shape, Shape]:
    """The block on each side."""
    blocks: tuple[Shape, Shape] = (), ()
    for group in axis_groups(source.shape, result.shape):
        one, other = source.on(group.source), result.on(group.result)
        run = _common_run(one, other)
        blocks = blocks[0] + _block(run, one.shape), blocks[1] + _block(run, other.shape)
    return blocks


def better_tile(kept: Grid, changed: Grid) -> Shape:
    """A tile for the second side that gives the most groups, and differs only where it must."""
    free = Grid(changed.shape, (1,) * len(changed.shape))
    now, best = (smallest_groups(kept, side)[1] for side in (changed, free))
    tile = list(changed.tile)
    for group in axis_groups(kept.shape, changed.shape):
        if any(best[axis] != now[axis] for axis in group.result):
            tile[group.result.start : group.result.stop] = [best[axis] for axis in group.result]
    return tuple(tile)


def _tile_at(grid: Grid, index: int) -> tuple[Shape, int]:
    """The tile that holds an element, and the first later element that another tile holds."""
    place, ends = [], [prod(grid.shape)]
    for size, tile, stride in zip(*grid, strides_of(grid.shape), strict=True):
        place.append((digit := index // stride % size) // tile)
        if tile < size:
            ends.append((index // stride - digit + min(place[-1] * tile + tile, size)) * stride)
    return tuple(place), min(ends)


def _pairs_between(one: Grid, other: Grid, start: int, end: int) -> int:
    pairs: set[tuple[Shape, Shape]] = set()
    for _ in range(MAX_TRACE_STEPS):
        if start >= end:
            return len(pairs)
        (a, a_end), (b, b_end) = _tile_at(one, start), _tile_at(other, start)
        pairs.add((a, b))
        start = min(a_end, b_end)
    raise TooIntricate


def _pairs_in(group: AxisGroup, source: Grid, result: Grid) -> int:
    one, other = source.on(group.source), result.on(group.result)
    total, run = prod(one.shape), _common_run(one, other)
    whole = total // run
    return whole * _pairs_between(one, other, 0, run) + _pairs_between(
        one, other, whole * run, total
    )


def overlapping_pairs(source: Grid, result: Grid) -> int:
    """How many tiles of the two sides share an element. Raises TooIntricate."""
    return prod(_pairs_in(each, source, result) for each in axis_groups(source.shape, result.shape))
