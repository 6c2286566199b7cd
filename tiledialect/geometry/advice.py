"""The nearest tile shape with which the default rule would split a reshape.

One side keeps its tiles. Those of the other side must then be finer (each lies in one kept tile)
or coarser (each kept tile lies in one of them). The coarser of the two must be a box on both sides.
"""

from collections.abc import Iterable, Sequence
from math import gcd, isqrt, log2, prod
from typing import NamedTuple

from tiledialect.geometry.aligned import (
    by_axis,
    digits_of,
    flat_span,
    from_aligned,
    to_aligned,
)
from tiledialect.geometry.box import Box, Shape, Span, strides_of

_LARGEST_TRIAL_DIVISOR = 4096
_SIZES_PER_AXIS = 32
_BEAM_WIDTH = 64


class Retiling(NamedTuple):
    distance: float
    tile: Shape


def _distance(tile: Iterable[int], current: Iterable[int]) -> float:
    """How many doublings and halvings lie between two tile shapes."""
    return round(sum(abs(log2(a / b)) for a, b in zip(tile, current, strict=False)), 9)


def _divisors(number: int) -> set[int]:
    trials = range(1, min(isqrt(number), _LARGEST_TRIAL_DIVISOR) + 1)
    return {divisor for d in trials if number % d == 0 for divisor in (d, number // d)}


def _makes_boxes(size: int, digits: Shape) -> bool:
    """Whether every tile of this size along an axis is a box in its digits."""
    for position, stride in enumerate(strides_of(digits)):
        if size >= stride:
            return size % stride == 0 and (position == 0 or digits[position] * stride % size == 0)
    return True


def _sizes(spans: set[Span], digits: Shape, current: int, finer: bool) -> list[int]:
    """Tile sizes that work along one axis, nearest first."""
    length = prod(digits)
    edges = {edge for span in spans for edge in span} - {0, length}
    sizes = {min(current, length), length} | _divisors(length)
    if edges:
        sizes |= _divisors(gcd(*edges)) if finer else edges
    for stride in strides_of(digits):
        sizes |= {min(current // stride * stride + extra, length) for extra in (0, stride)} - {0}
    fitting = [
        size
        for size in sizes
        if _makes_boxes(size, digits)
        and (
            all(edge % size == 0 for edge in edges)
            if finer
            else all(lo // size == (hi - 1) // size for lo, hi in spans)
        )
    ]
    return sorted(fitting, key=lambda size: (_distance([size], [current]), size))[:_SIZES_PER_AXIS]


def _box_on_both_sides(tile: Shape, shape: Shape, other: Shape, aligned: Shape) -> bool:
    box = to_aligned(Box.whole(tile), shape, aligned)
    return box is not None and from_aligned(box, other, aligned) is not None


def nearest_tile(
    shape: Shape, current: Shape, other: Shape, kept: Sequence[Box], aligned: Shape
) -> Retiling | None:
    """The best way to tile `shape`, while the other side of the reshape keeps its tiles.

    One tile for the whole tensor is no advice: it keeps the barrier.
    """
    boxes = [box for tile in set(kept) if (box := to_aligned(tile, other, aligned))]
    if len(boxes) < len(set(kept)):
        return None
    digits = digits_of(shape, aligned)
    spans = [list(map(flat_span, by_axis(box, digits), digits)) for box in boxes]
    by_axes = [set(axis) for axis in zip(*spans, strict=True)]
    options: list[Retiling] = []
    for finer in (True, False):
        if finer and not all(from_aligned(box, shape, aligned) for box in boxes):
            continue
        tiles: list[Shape] = [()]
        for axis in range(len(shape)):
            sizes = _sizes(by_axes[axis], digits[axis], current[axis], finer)
            tiles = [(*tile, size) for tile in tiles for size in sizes]
            if not finer:
                # If a tile is no box with the later axes whole, cutting them does not help.
                rest = shape[axis + 1 :]
                tiles = [t for t in tiles if _box_on_both_sides(t + rest, shape, other, aligned)]
            tiles = sorted(tiles, key=lambda tile: _distance(tile, current))[:_BEAM_WIDTH]
        options += [Retiling(_distance(tile, current), tile) for tile in tiles if tile != shape]
    return min(options, default=None)
