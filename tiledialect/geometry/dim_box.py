"""A box whose offset and size may be expressions, as those of a tile in a loop are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from tiledialect.geometry.box import Shape
from tiledialect.symbolic.expr import Dim, Dims, Ranges, bounds, constants, maximum, minimum
from tiledialect.symbolic.order import at_most

# No index reaches this, so it stands for the length of a `?` axis in static geometry.
ENDLESS = 2**64
Axes: TypeAlias = tuple[int, ...]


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


def clamped(position: Dim, extent: Dim) -> Dim:
    return minimum(maximum(position, 0), extent)


class DimBox(NamedTuple):
    offset: Dims
    size: Dims

    @staticmethod
    def whole(shape: Dims) -> DimBox:
        return DimBox((0,) * len(shape), shape)

    @staticmethod
    def of(spans: Iterable[tuple[Dim, Dim]]) -> DimBox:
        spans = list(spans)
        return DimBox(tuple([start for start, _ in spans]), tuple([size for _, size in spans]))

    @property
    def spans(self) -> list[tuple[Dim, Dim]]:
        return list(zip(self.offset, self.size, strict=True))

    def on(self, axes: Axes) -> DimBox:
        return DimBox(picked(self.offset, axes), picked(self.size, axes))

    def is_inside(self, shape: Dims) -> bool:
        return all(at_most(at + n, size) for at, n, size in zip(*self, shape, strict=True))

    def within(self, other: DimBox) -> Dims:
        return tuple([start - own for start, own in zip(self.offset, other.offset, strict=True)])

    def clipped_to(self, other: DimBox) -> DimBox:
        spans = []
        for (start, size), (base, extent) in zip(self.spans, other.spans, strict=True):
            begin, end = start - base, start + size - base
            if not (at_most(0, begin) and at_most(end, extent)):
                begin, end = clamped(begin, extent), clamped(end, extent)
            spans.append((base + begin, end - begin))
        return DimBox.of(spans)
