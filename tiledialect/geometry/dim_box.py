"""A box whose offset and size may be expressions, as those of a tile in a loop are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tiledialect.symbolic.expr import Dim, Dims, maximum, minimum
from tiledialect.symbolic.order import at_most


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
