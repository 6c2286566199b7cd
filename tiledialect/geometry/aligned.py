"""The aligned shape of a reshape, and boxes moved through it.

A shape refines another by writing each axis as mixed-radix *digits*: [32, 2, 64] writes the axes
of [64, 64] as (32, 2) and (64), and those of [32, 128] as (32) and (2, 64).
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from math import gcd, lcm, prod
from typing import NamedTuple

from tiledialect.geometry.box import Box, Shape, Span, strides_of


class AxisGroup(NamedTuple):
    """Axes of a reshape's two sides that hold the same elements.

    One side is empty for an axis of size 1 that has no partner.
    """

    source: range
    result: range

    @property
    def unchanged(self) -> bool:
        return len(self.source) == len(self.result) == 1


def _check_counts(one: Shape, other: Shape) -> None:
    if prod(one) != prod(other):
        raise ValueError(f"{list(one)} and {list(other)} differ in their number of elements")


@lru_cache(maxsize=4096)
def axis_groups(source: Shape, result: Shape) -> tuple[AxisGroup, ...]:
    """The smallest groups with equal element counts. Between groups, axes of size 1 pair off."""
    _check_counts(source, result)
    if 0 in source:
        return (AxisGroup(range(len(source)), range(len(result))),)
    groups = []
    i = j = 0
    while i < len(source) or j < len(result):
        first_i, first_j = i, j
        i += source[i : i + 1] == (1,)
        j += result[j : j + 1] == (1,)
        if (i, j) == (first_i, first_j):
            i, j = i + 1, j + 1
            while (left := prod(source[first_i:i])) != (right := prod(result[first_j:j])):
                i, j = (i + 1, j) if left < right else (i, j + 1)
        groups.append(AxisGroup(range(first_i, i), range(first_j, j)))
    return tuple(groups)


def _boundaries(shape: Shape) -> set[int]:
    return {1, prod(shape), *strides_of(shape)}


def _shape_between(boundaries: Iterable[int]) -> Shape:
    return tuple(outer // inner for outer, inner in pairwise(sorted(boundaries, reverse=True)))


@lru_cache(maxsize=4096)
def nearest_aligned(source: Shape, result: Shape) -> tuple[Shape, Shape]:
    """Refines both shapes until all that can be aligned is, and drops axes of size 1.

    [64, 6] and [96, 4] give [32, 2, 6] and [32, 3, 4]: only blocks of 12 stay unaligned.
    """
    _check_counts(source, result)
    ours, theirs = _boundaries(source), _boundaries(result)
    strides = sorted(ours | theirs)
    shared: set[int] = set()
    for count in range(1, len(strides)):
        inner, outer = lcm(*strides[:count]), gcd(*strides[count:])
        if outer % inner == 0:
            shared |= {inner, outer}
    return _shape_between(ours | shared), _shape_between(theirs | shared)


def aligned_shape(one: Sequence[int], other: Sequence[int]) -> Shape | None:
    """The coarsest shape that refines both, without axes of size 1."""
    one, other = tuple(one), tuple(other)
    _check_counts(one, other)
    if 0 in one:
        return None
    refined, other_refined = nearest_aligned(one, other)
    return refined if refined == other_refined else None


@lru_cache(maxsize=4096)
def digits_of(shape: Shape, refined: Shape) -> tuple[Shape, ...]:
    """For each axis of `shape`, the axes of `refined` that it is cut into."""
    _check_counts(shape, refined)
    digits, end = [], 0
    for size in shape:
        start = end
        while end < len(refined) and prod(refined[start:end]) < size:
            end += 1
        if prod(refined[start:end]) != size:
            raise ValueError(f"{list(refined)} does not refine {list(shape)}")
        digits.append(refined[start:end])
    if digits:
        digits[-1] += refined[end:]
    return tuple(digits)


def hull(span: Span, digits: Shape) -> Box:
    """The bounding box of a span in digits. It is itself one span."""
    first, last = span[0], span[1] - 1
    offset, size = [], []
    stride, spread = prod(digits), False
    for digit in digits:
        stride //= digit
        lo, hi = (0, digit - 1) if spread else (first // stride % digit, last // stride % digit)
        offset.append(lo)
        size.append(hi - lo + 1)
        spread = spread or lo != hi
    return Box(tuple(offset), tuple(size))


def flat_span(box: Box, digits: Shape) -> Span:
    """From the first to past the last element of a box, in row-major order."""
    first = last = 0
    for offset, size, digit in zip(box.offset, box.size, digits, strict=True):
        first, last = first * digit + offset, last * digit + offset + size - 1
    return first, last + 1


def by_axis(box: Box, digits: Iterable[Shape]) -> list[Box]:
    """Cuts a box of a refined shape into one box for each unrefined axis."""
    parts, start = [], 0
    for axis in digits:
        end = start + len(axis)
        parts.append(Box(box.offset[start:end], box.size[start:end]))
        start = end
    return parts


def concatenate(boxes: Iterable[Box]) -> Box:
    """The inverse of `by_axis`."""
    offset: Shape = ()
    size: Shape = ()
    for box in boxes:
        offset, size = offset + box.offset, size + box.size
    return Box(offset, size)


def _check_box(box: Box, shape: Shape) -> None:
    if not box.inside(shape) or min(box.size, default=1) < 1:
        raise ValueError(f"box {box} is empty or leaves {list(shape)}")


def to_aligned(box: Box, shape: Sequence[int], aligned: Sequence[int]) -> Box | None:
    """The same elements as a box of `aligned`, if they are one."""
    digits = digits_of(tuple(shape), tuple(aligned))
    _check_box(box, tuple(shape))
    moved = concatenate(map(hull, box.spans, digits))
    return moved if moved.volume == box.volume else None


def from_aligned(box: Box, shape: Sequence[int], aligned: Sequence[int]) -> Box | None:
    """The elements of a box of `aligned` as a box of `shape`, if they are one."""
    digits = digits_of(tuple(shape), tuple(aligned))
    _check_box(box, tuple(aligned))
    moved = Box.from_spans(list(map(flat_span, by_axis(box, digits), digits)))
    return moved if moved.volume == box.volume else None
