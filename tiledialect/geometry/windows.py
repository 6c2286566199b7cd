"""Windows: the small tensors in which exact splitting gathers what a view reads.

A window is a box of the refined source shape. Packed densely on the source's own axes, it keeps
every box of the source a box, because packing preserves the order along each axis.
"""

from collections.abc import Sequence
from enum import Enum
from math import prod
from typing import NamedTuple

from tiledialect.geometry.aligned import (
    axis_groups,
    by_axis,
    concatenate,
    digits_of,
    flat_span,
    hull,
    nearest_aligned,
)
from tiledialect.geometry.box import Box, Shape, Span, strides_of
from tiledialect.geometry.strided import Run

_TOLERATED_PADDING = 3


class Cutting(Enum):
    """How far to cut a span that is no box in digits. Finer cuts mean less memory and more ops."""

    FRAGMENTS = "into boxes"
    HALVES = "in two, where the bounding box is much larger"
    NONE = "not at all"

    def cut(self, span: Span, digits: Shape) -> list[Span]:
        lo, hi = span
        padded = hull(span, digits).volume
        tolerated = _TOLERATED_PADDING if self is Cutting.HALVES else 1
        if self is Cutting.NONE or padded <= (hi - lo) * tolerated:
            return [span]
        row = next(stride for stride in strides_of(digits) if lo // stride != (hi - 1) // stride)
        edge = (lo // row + 1) * row if lo % row else hi // row * row
        if self is Cutting.HALVES:
            return [(lo, edge), (edge, hi)]
        return self.cut((lo, edge), digits) + self.cut((edge, hi), digits)


class WindowAxis(NamedTuple):
    """The indices that a window takes from one axis."""

    digits: Shape
    box: Box
    run: Run

    @staticmethod
    def of(box: Box, digits: Shape) -> "WindowAxis":
        return WindowAxis(digits, box, Run.of_digits(box, digits))

    def packed(self, span: Span) -> Span:
        """Where the indices of a span lie once the window is packed."""
        return self.run.count_below(span[0]), self.run.count_below(span[1])

    def tightened(self, span: Span) -> Span:
        """From the first to past the last index that the window takes from a span."""
        lo, hi = self.packed(span)
        return self.run.nth(lo), self.run.nth(hi - 1) + 1

    def takes_one_span(self, span: Span) -> bool:
        if self.run.dense:
            return True
        (lo, hi), (first, end) = self.packed(span), self.tightened(span)
        return end - first == hi - lo


def plain_window(box: Box) -> list[WindowAxis]:
    return [WindowAxis.of(Box((lo,), (hi - lo,)), (hi,)) for lo, hi in box.spans]


class Window(NamedTuple):
    """How to read a box of a reshape's result from a part of its source.

    Pack `axes` of the source, reshape to `flat`, view `flat_box`, reshape to `shape`, view `box`.
    `flat_box` is all of `flat` unless some axes have no aligned shape.
    """

    axes: list[WindowAxis]
    flat: Shape
    flat_box: Box
    shape: Shape
    box: Box


def window_of(box: Box, source: Shape, result: Shape) -> Window:
    fine_source, fine_result = nearest_aligned(source, result)
    source_digits, result_digits = digits_of(source, fine_source), digits_of(result, fine_result)
    bounding = concatenate(map(hull, box.spans, result_digits))
    groups = [
        (fine_source[old.start : old.stop], fine_result[new.start : new.stop])
        for old, new in axis_groups(fine_source, fine_result)
    ]
    taken, given, flat_spans = [], [], []
    parts = by_axis(bounding, [new for _, new in groups])
    for part, (old, new) in zip(parts, groups, strict=True):
        # In an aligned group, which is one axis, both hulls are the part itself.
        given.append(hull(flat_span(part, new), new))
        lo, hi = flat_span(given[-1], new)
        taken.append(hull((lo, hi), old))
        origin = flat_span(taken[-1], old)[0]
        flat_spans.append((lo - origin, hi - origin))
    result_axes = list(
        map(WindowAxis.of, by_axis(concatenate(given), result_digits), result_digits)
    )
    return Window(
        list(map(WindowAxis.of, by_axis(concatenate(taken), source_digits), source_digits)),
        tuple([part.volume for part in taken]),
        Box.from_spans(flat_spans),
        tuple([axis.box.volume for axis in result_axes]),
        Box.from_spans(list(map(WindowAxis.packed, result_axes, box.spans))),
    )


class Extraction(NamedTuple):
    """How to pack the part of a piece that a window takes, when that part has gaps.

    Pad the piece to `padded`, reshape to `digits`, view `taken`, reshape to `merged`, view `kept`.
    """

    padded: Box
    digits: Shape
    taken: Box
    merged: Shape
    kept: Box


def extraction(piece: Box, window: Sequence[WindowAxis]) -> Extraction:
    padded, digits, taken, kept = [], [], [], []
    for span, axis in zip(piece.spans, window, strict=True):
        lo, hi = axis.packed(span)
        if axis.takes_one_span(span):
            padded.append(span)
            digits.append(span[1] - span[0])
            taken.append(Box((axis.run.nth(lo) - span[0],), (hi - lo,)))
            kept.append((0, hi - lo))
            continue
        bounding = hull(span, axis.digits)
        common = bounding.intersect(axis.box)
        assert common is not None
        padded.append(flat_span(bounding, axis.digits))
        digits += bounding.size
        taken.append(common.relative_to(bounding.offset))
        origin = axis.packed(padded[-1])[0]
        kept.append((lo - origin, hi - origin))
    merged = tuple([prod(part.size) for part in taken])
    return Extraction(
        Box.from_spans(padded), tuple(digits), concatenate(taken), merged, Box.from_spans(kept)
    )
