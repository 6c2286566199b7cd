"""The axis groups of a reshape, and where they take a box, if sizes or offsets are symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from tiledialect.geometry.aligned import flat_span, hull
from tiledialect.geometry.dim_box import ENDLESS, Axes, DimBox, picked
from tiledialect.symbolic.bases import base_and_constant, bases_and_constants, distance, divisor_of
from tiledialect.symbolic.expr import (
    Dim,
    Dims,
    ceildiv,
    constants,
    linear,
)
from tiledialect.symbolic.order import at_most
from tiledialect.symbolic.products import matching_axes, product

_MOST_ROWS_TRIED = 64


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
def rows_around(box: DimBox, shape: Dims) -> Rows:
    """[2, 32] at [h, 16] of [8, 64] lies at [0, 16] in the rows [2, 64], from `h * 64` on."""
    outer = next((axis for axis, n in enumerate(box.size) if n != 1), len(shape) - 1)
    kept = [at if axis > outer and isinstance(at, int) else 0 for axis, at in enumerate(box.offset)]
    first = tuple([at - inside for at, inside in zip(box.offset, kept, strict=True)])
    return Rows(flat_index(first, shape), box.size[: outer + 1] + shape[outer + 1 :], tuple(kept))


def _rows_of_unknown_length(start: Dim, end: Dim, shape: Dims) -> tuple[DimBox, Dim]:
    """Of [2, n], the elements from `n` on are in row 1. Else all rows may hold some."""
    count, row = shape[0], product(shape[1:])
    rows = range(min(count, _MOST_ROWS_TRIED) + 1 if isinstance(count, int) else 1)
    first = max([k for k in rows if k == 0 or at_most(row * k, start)])
    past: Dim = next((k for k in rows if k > first and at_most(end, row * k)), count)
    return DimBox((first, *[0] * len(shape[1:])), (past - first, *shape[1:])), start - row * first


@lru_cache(maxsize=1 << 16)
def box_around(start: Dim, length: Dim, shape: Dims) -> tuple[DimBox, Dim]:
    """A box of an axis group that holds a run of its elements, and where the run starts in it.

    Of [8, 64], the 32 elements from `h * 64 + 16` on are the box [1, 32] at [h, 16]. Those from
    `i` on need the box [2, 64] at `[i floordiv 64, 0]`, in which they start at `i mod 64`.
    """
    if len(shape) <= 1:
        return (DimBox((start,), (length,)), 0) if shape else (DimBox((), ()), start)
    if (inner := constants(shape[1:])) is None:
        return _rows_of_unknown_length(start, start + length, shape)
    (base, constant), row = base_and_constant(start), product(inner)
    assert isinstance(row, int)
    step, zeros = gcd(divisor_of(base), row), (0,) * len(inner)
    if step == row and isinstance(length, int) and length:
        box = hull((constant % row, constant % row + length), (ENDLESS, *inner))
        skipped = constant % row - flat_span(box, (ENDLESS, *inner))[0]
        return DimBox((start // row, *box.offset[1:]), box.size), skipped
    most_skipped = row - step + constant % step
    skipped_now = most_skipped if step == row else start % row
    return DimBox(
        (start // row, *zeros), (ceildiv(length + most_skipped, row), *inner)
    ), skipped_now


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
