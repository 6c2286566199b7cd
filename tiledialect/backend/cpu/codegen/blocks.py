"""Writes a formula for a block of rows and columns. Every kernel is made of such blocks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from tiledialect.backend.cpu.codegen.code import I1, I64, POINTER, VOID, Index, value_of
from tiledialect.backend.cpu.codegen.memory import Lanes
from tiledialect.backend.cpu.codegen.vectors import Scope, Span, runs, transposable
from tiledialect.backend.kernels.terms import Buffer, Term, bytes_per_element
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim
from tiledialect.symbolic.products import product

# It stands for the rows of a block that has only one.
NO_AXIS = 2**16
ONE_ROW = Span({NO_AXIS: 1}, 0, 1)


def even_part(length: Dim, most: int, multiple: int) -> int:
    """Returns a step of at most `most` whose last part is not much shorter than the others."""
    if not isinstance(length, int):
        return most
    return -(-length // (-(-length // most) * multiple)) * multiple


def vectors_along(
    scope: Scope, first: Index, end: Index, is_whole: bool, masks_are_free: bool
) -> Iterator[Scope]:
    """Yields inside the loop, and again for the remainder if that has code of its own."""
    code, width = scope.code, scope.lanes.count
    if is_whole or masks_are_free:
        with code.count(first, end, width) as at:
            yield scope.at(
                {scope.axis: at},
                Lanes(code, width, None if is_whole else code.least(end - at, width)),
            )
        return
    with code.count(first, end - (width - 1), width) as at:
        yield scope.at({scope.axis: at})
    rest = (end - first) % width
    with code.builder.if_then(code.compare(rest, ">", 0)):
        yield scope.at({scope.axis: end - rest}, Lanes(code, width, rest))


class Blocks(NamedTuple):
    scope: Scope

    @property
    def masks_are_free(self) -> bool:
        return self.scope.processor.masks_are_free

    def write_strips(
        self, rows: Span, columns: Span, target: Buffer, place: Affine, term: Term, width: int
    ) -> None:
        """Writes `width` columns at a time, with what is the same for all rows in registers.

        Several vectors run side by side, since a long formula waits for its own steps.
        """
        is_whole, length = columns.multiple % width == 0, rows.sizes[rows.axis]
        is_plain = len(columns.sizes) == 1 and place.stride(columns.axis) == 1
        is_plain &= not transposable([term], columns.axis, rows.axis, length)
        if not (is_plain and (is_whole or self.masks_are_free)):
            return self.write(rows, columns, target, place, term)
        code = self.scope.code
        start = replace(self.scope, axis=columns.axis, values={}, lanes=Lanes(code, width))
        for strip in vectors_along(start, columns.first, columns.end, is_whole, True):
            strip.hoist([term], rows.sizes)
            with runs(strip, rows) as (scope, top, bottom), code.count(top, bottom) as row:
                scope.at({rows.axis: row}).store(target, place, term)

    def copy(self, rows: Span, columns: Span, target: Buffer, place: Affine, source: Term) -> None:
        """Copies contiguous rows by the C library, which writes lines without reading them."""
        code, count = self.scope.code, columns.end - columns.first
        size = value_of(count * bytes_per_element(source.type))
        with runs(self.scope, rows) as (scope, top, bottom), code.count(top, bottom) as row:
            start = scope.at({rows.axis: row, columns.axis: columns.first})
            ends = start.address(target, place), start.address(*source.detail)
            code.intrinsic("memmove", (POINTER, POINTER, I64), VOID, *ends, size, I1(0))

    def panel(
        self, type: str, start: Any, rows: Span, columns: Span, stride: int
    ) -> tuple[Buffer, Affine]:
        """Wraps row-major memory for a block as a buffer that takes the kernel's indices."""
        buffer, corner = Buffer(type, 0), rows.first * stride + columns.first
        self.scope.pointers[buffer] = self.scope.code.moved(
            start, corner * -bytes_per_element(type)
        )
        place = Affine()
        for span, scale in ((rows, stride), (columns, 1)):
            dense = Affine.dense(tuple(span.sizes.values()))
            place += dense.at(dict(enumerate(map(Affine.along, span.sizes)))) * scale
        return buffer, place

    def write(
        self,
        rows: Span,
        columns: Span,
        target: Buffer,
        place: Affine,
        term: Term,
        is_padded: bool = False,
    ) -> None:
        """Lanes run across the columns. If the target is padded, all of them may be written."""
        start = replace(self.scope, axis=columns.axis, values={})
        code, width, length = start.code, start.lanes.count, columns.sizes[columns.axis]
        is_whole = width == 1 or (
            columns.multiple % width == 0 and (len(columns.sizes) == 1 or length % width == 0)
        )
        staged = (
            []
            if term.reduces
            else transposable([term], columns.axis, rows.axis, rows.sizes[rows.axis])
        )
        with (
            runs(start, rows) as (outer, top, bottom),
            runs(outer, columns) as (scope, first, end),
        ):
            if not staged:
                with code.count(top, bottom) as row:
                    scope = scope.at({rows.axis: row})
                    scope.hoist([term], [columns.axis])
                    for vector in vectors_along(scope, first, end, is_whole, self.masks_are_free):
                        vector.store(target, place, term)
                return
            is_copy = staged == [term] and term.bits >= 8 and place.stride(columns.axis) == 1
            is_direct = is_copy and (is_whole or is_padded)
            for vector in vectors_along(
                scope, first, end, is_whole, self.masks_are_free or is_direct
            ):
                if is_direct:
                    with code.count(top, bottom, width) as row:
                        corner, stride = (
                            vector.at({rows.axis: row}),
                            scope.number(place.stride(rows.axis)),
                        )
                        corner.transpose(
                            term,
                            corner.address(target, place),
                            stride,
                            code.least(bottom - row, width),
                        )
                else:
                    with vector.walk(rows.axis, top, bottom, staged) as each:
                        each.store(target, place, term)

    def write_windows(
        self, rows: Span, columns: Span, target: Buffer, place: Affine, term: Term
    ) -> None:
        """Packs the windows of a convolution. Only channels are cut, and taps go innermost."""
        start, (channel, *window) = replace(self.scope, axis=columns.axis, values={}), rows.sizes
        code, size = start.code, start.number(product(rows.sizes[axis] for axis in window))
        ends = {channel: (rows.first // size, rows.end // size)}
        ends |= {axis: (0, start.number(rows.sizes[axis])) for axis in window[:-1]}
        unrolled = rows.sizes[rows.axis]
        assert isinstance(unrolled, int)
        with runs(start, columns) as (scope, first, end):
            for vector in vectors_along(scope, first, end, False, self.masks_are_free):
                with ExitStack() as loops:
                    at = {axis: loops.enter_context(code.count(*ends[axis])) for axis in ends}
                    for step in range(unrolled):
                        vector.at({**at, rows.axis: step}).store(target, place, term)
