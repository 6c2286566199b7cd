"""Boxes of indices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from operator import add, le, lt, sub
from typing import NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]
# The indices from the first up to, but without, the second.
Span: TypeAlias = tuple[int, int]


class Box(NamedTuple):
    """The indices `offset[i] <= index[i] < offset[i] + size[i]`."""

    offset: Shape
    size: Shape

    @staticmethod
    def whole(shape: Shape) -> Box:
        return Box((0,) * len(shape), shape)

    @staticmethod
    def from_spans(spans: Sequence[Span]) -> Box:
        return Box(tuple([lo for lo, _ in spans]), tuple([hi - lo for lo, hi in spans]))

    @property
    def end(self) -> Shape:
        return tuple(map(add, self.offset, self.size))

    @property
    def spans(self) -> list[Span]:
        return list(zip(self.offset, self.end, strict=True))

    @property
    def volume(self) -> int:
        return prod(self.size)

    def inside(self, shape: Shape) -> bool:
        return len(shape) == len(self.size) and Box.whole(shape).contains(self)

    def contains(self, other: Box) -> bool:
        return all(map(le, self.offset, other.offset)) and all(map(le, other.end, self.end))

    def intersect(self, other: Box) -> Box | None:
        start = tuple(map(max, self.offset, other.offset))
        end = tuple(map(min, self.end, other.end))
        return Box(start, tuple(map(sub, end, start))) if all(map(lt, start, end)) else None

    def clipped(self, shape: Shape) -> Box | None:
        """The part inside a tensor, if there is one."""
        return self.intersect(Box.whole(shape))

    def shifted(self, by: Shape) -> Box:
        return Box(tuple(map(add, self.offset, by)), self.size)

    def relative_to(self, origin: Shape) -> Box:
        return Box(tuple(map(sub, self.offset, origin)), self.size)

    def __str__(self) -> str:
        return f"{list(self.offset)} + {list(self.size)}"


@lru_cache(maxsize=4096)
def strides_of(shape: Shape) -> Shape:
    """Row-major strides, in elements."""
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def grid(spans: Iterable[Sequence[Span]]) -> Iterator[Box]:
    """Every box that takes one of the given spans on each axis."""
    return map(Box.from_spans, product(*spans))


def tiling(shape: Shape, tile: Shape) -> Iterator[Box]:
    """Cuts a shape into tiles, in row-major order. Ragged edges get smaller ones."""
    return grid(
        [(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, tile, strict=True)
    )


def subtract(box: Box, cutters: Iterable[Box]) -> list[Box]:
    """Disjoint boxes that hold what no cutter holds of `box`."""
    left: list[Box] = []
    pending = [(box, list(cutters))]
    while pending:
        cell, near = pending.pop()
        near = [part for cutter in near if (part := cell.intersect(cutter))]
        if not near:
            left.append(cell)
        elif cell not in near:
            pending += [(half, near) for half in _halves(cell, near)]
    return left


def _halves(cell: Box, parts: Sequence[Box]) -> tuple[Box, Box]:
    """Cuts at a median edge of the parts, which keeps many of them from costing their square."""
    spans = cell.spans
    edges = [
        [
            edge
            for part in parts
            for edge in (part.offset[axis], part.offset[axis] + part.size[axis])
            if lo < edge < hi
        ]
        for axis, (lo, hi) in enumerate(spans)
    ]
    axis = max(range(len(spans)), key=lambda axis: len(set(edges[axis])))
    cut = sorted(edges[axis])[len(edges[axis]) // 2]
    before, (lo, hi), after = spans[:axis], spans[axis], spans[axis + 1 :]
    return Box.from_spans([*before, (lo, cut), *after]), Box.from_spans(
        [*before, (cut, hi), *after]
    )
