"""Boxes whose offset or size is known only at run time, and where a reshape takes them.

An offset is a symbolic *base* plus a constant. Offsets with the same base are a known distance
apart, so the static geometry applies to them, relative to that base.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import gcd
from typing import NamedTuple, TypeAlias

from tiledialect.geometry.aligned import flat_span, hull
from tiledialect.geometry.box import Shape
from tiledialect.symbolic.expr import (
    Clip,
    Dim,
    Dims,
    Extreme,
    Ranges,
    Sum,
    bounds,
    ceildiv,
    constants,
    linear,
    linear_terms,
    maximum,
    minimum,
)
from tiledialect.symbolic.order import at_most
from tiledialect.symbolic.products import matching_axes, product

# No index reaches this, so it stands for the length of a `?` axis in static geometry.
ENDLESS = 2**64
_MOST_ROWS_TRIED = 64
Axes: TypeAlias = tuple[int, ...]


class Place(NamedTuple):
    """A box whose entries may be symbolic."""

    offset: Dims
    size: Dims

    @staticmethod
    def whole(shape: Dims) -> Place:
        return Place((0,) * len(shape), shape)

    def is_inside(self, shape: Dims) -> bool:
        return all(is_at_most(at + n, size) for at, n, size in zip(*self, shape, strict=True))

    def on(self, axes: Axes) -> Place:
        return Place(picked(self.offset, axes), picked(self.size, axes))


def picked(dims: Dims, axes: Axes) -> Dims:
    return tuple([dims[axis] for axis in axes])


def replaced(dims: Dims, axes: Axes, entries: Dims) -> Dims:
    new = dict(zip(axes, entries, strict=True))
    return tuple([new.get(axis, dim) for axis, dim in enumerate(dims)])


def finite_bounds(dim: Dim, ranges: Ranges | None = None) -> tuple[int, int]:
    least, most = bounds(dim, ranges)
    return int(max(least, -ENDLESS)), int(min(most, ENDLESS))


def longest(sizes: Dims, ranges: Ranges | None = None) -> Shape:
    known = constants(sizes)
    return tuple([max(finite_bounds(n, ranges)[1], 0) for n in sizes]) if known is None else known


def _constant_in(dim: Dim) -> int:
    """The normal form moves a constant into a minimum, so `min(n, 4) + 2` is `min(n + 2, 6)`."""
    if isinstance(dim, Clip | Extreme):
        return min(map(_constant_in, dim.operands))
    if isinstance(dim, Sum):
        return dim.constant + sum([_constant_in(term) * n for term, n in linear_terms(dim)])
    return dim if isinstance(dim, int) else 0


@lru_cache(maxsize=1 << 16)
def base_and_constant(dim: Dim) -> tuple[Dim, int]:
    """`t0 * 2 + 16` gives `t0 * 2` and 16. A static offset has the base 0."""
    if isinstance(dim, int):
        return 0, dim
    terms = [(term - _constant_in(term), n) for term, n in linear_terms(dim)]
    return linear(terms), _constant_in(dim)


@lru_cache(maxsize=1 << 16)
def bases_and_constants(offset: Dims) -> tuple[Dims, Shape]:
    parts = list(map(base_and_constant, offset))
    return tuple([base for base, _ in parts]), tuple([constant for _, constant in parts])


@lru_cache(maxsize=1 << 16)
def distance(start: Dim, end: Dim) -> Dim:
    """`end - start`, which is a constant if they have the same base."""
    (first, before), (second, after) = base_and_constant(start), base_and_constant(end)
    return after - before if first == second else second - first + (after - before)


def step_of(base: Dim) -> int:
    """A number of which a base is always a multiple."""
    steps = [
        gcd(*map(step_of, term.operands), term.floor or 0, term.cap or 0) * n
        if isinstance(term, Clip)
        else n
        for term, n in linear_terms(base)
    ]
    return gcd(*steps, base.constant if isinstance(base, Sum) else 0) if base != 0 else 0


@lru_cache(maxsize=1 << 16)
def is_at_most(small: Dim, large: Dim) -> bool:
    """Tiles ask the same few questions, so the answers are kept."""
    apart = distance(small, large)
    return apart >= 0 if isinstance(apart, int) else at_most(small, large)


def least_of(one: Dim, other: Dim) -> Dim:
    """Their minimum, which is simply one of them if their order can be proved."""
    if isinstance(one, int) and isinstance(other, int):
        return min(one, other)
    return (
        one if is_at_most(one, other) else other if is_at_most(other, one) else minimum(one, other)
    )


def not_negative(dim: Dim) -> Dim:
    least = least_of(dim, 0)
    return dim if least == 0 else 0 if least == dim else maximum(dim, 0)


@lru_cache(maxsize=4096)
def matched_groups(source: Dims, result: Dims) -> tuple[tuple[Axes, Axes], ...]:
    """The axis groups of a reshape whatever its `?` sizes are, without the axes of size 1.

    Groups are matched from the left and then from the right. What remains between them holds as
    many elements on both sides, even if the sizes do not show it.
    """
    groups = [(tuple(old), tuple(new)) for old, new in matching_axes(source, result)]
    if not groups:
        return ()
    old, new = (axes[::-1] for axes in groups.pop())
    from_right = [
        (tuple([old[i] for i in reversed(ours)]), tuple([new[i] for i in reversed(theirs)]))
        for ours, theirs in matching_axes(picked(source, old), picked(result, new))
    ]
    return (*groups, *reversed(from_right))


def flat_index(index: Dims, shape: Dims) -> Dim:
    return linear([(product([at, *shape[axis + 1 :]]), 1) for axis, at in enumerate(index)])


class Rows(NamedTuple):
    """A run of consecutive elements, and the shape in which it holds a box of an axis group."""

    start: Dim
    shape: Dims
    offset: Dims
    """Where the box lies in that shape."""


@lru_cache(maxsize=1 << 16)
def rows_around(box: Place, shape: Dims) -> Rows:
    """[2, 32] at [h, 16] of [8, 64] lies at [0, 16] in the rows [2, 64], from `h * 64` on."""
    outer = next((axis for axis, n in enumerate(box.size) if n != 1), len(shape) - 1)
    kept = [at if axis > outer and isinstance(at, int) else 0 for axis, at in enumerate(box.offset)]
    first = tuple([at - inside for at, inside in zip(box.offset, kept, strict=True)])
    return Rows(flat_index(first, shape), box.size[: outer + 1] + shape[outer + 1 :], tuple(kept))


def _rows_of_unknown_length(start: Dim, end: Dim, shape: Dims) -> tuple[Place, Dim]:
    """Of [2, n], the elements from `n` on are in row 1. Else all rows may hold some."""
    count, row = shape[0], product(shape[1:])
    rows = range(min(count, _MOST_ROWS_TRIED) + 1 if isinstance(count, int) else 1)
    first = max([k for k in rows if k == 0 or at_most(row * k, start)])
    past: Dim = next((k for k in rows if k > first and at_most(end, row * k)), count)
    return Place((first, *[0] * len(shape[1:])), (past - first, *shape[1:])), start - row * first


@lru_cache(maxsize=1 << 16)
def box_around(start: Dim, length: Dim, shape: Dims) -> tuple[Place, Dim]:
    """A box of an axis group that holds a run of its elements, and where the run starts in it.

    Of [8, 64], the 32 elements from `h * 64 + 16` on are the box [1, 32] at [h, 16]. Those from
    `i` on need the box [2, 64] at `[i floordiv 64, 0]`, in which they start at `i mod 64`.
    """
    if len(shape) <= 1:
        return (Place((start,), (length,)), 0) if shape else (Place((), ()), start)
    if (inner := constants(shape[1:])) is None:
        return _rows_of_unknown_length(start, start + length, shape)
    (base, constant), row = base_and_constant(start), product(inner)
    assert isinstance(row, int)
    step, zeros = gcd(step_of(base), row), (0,) * len(inner)
    if step == row and isinstance(length, int) and length:
        box = hull((constant % row, constant % row + length), (ENDLESS, *inner))
        skipped = constant % row - flat_span(box, (ENDLESS, *inner))[0]
        return Place((start // row, *box.offset[1:]), box.size), skipped
    most_skipped = row - step + constant % step
    skipped_now = most_skipped if step == row else start % row
    return Place((start // row, *zeros), (ceildiv(length + most_skipped, row), *inner)), skipped_now


def shared_origin(offsets: Sequence[Dims], start: Dim, shape: Dims) -> Dims | None:
    """The least corner of some boxes of an axis group, if `start` is a known distance from it.

    It is asked for where their base lies on an inner axis, as [b, s] does under `b * 128 + s`.
    """
    parts = list(map(bases_and_constants, offsets))
    if len({base for base, _ in parts}) != 1 or not any(n != 0 for n in parts[0][0][1:]):
        return None
    least = map(min, zip(*[constant for _, constant in parts], strict=True))
    origin = tuple([base + n for base, n in zip(parts[0][0], least, strict=True)])
    return origin if isinstance(distance(flat_index(origin, shape), start), int) else None
