"""Sums of products, such as matmuls and convolutions: a register tile over packed panels.

A task owns a block of the result, and keeps its totals in a panel until they are complete.
"""

from __future__ import annotations

from math import gcd, prod
from typing import Any

from tiledialect.backend.cpu.codegen.blocks import Blocks
from tiledialect.backend.cpu.codegen.code import Code, Index
from tiledialect.backend.cpu.codegen.register_tile import Tile, register_tile
from tiledialect.backend.cpu.codegen.threads import PANELS, Tail, has_ended
from tiledialect.backend.cpu.codegen.vectors import Span, indices_at, transposable
from tiledialect.backend.cpu.narrow_floats import as_integers
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.contractions import Contraction, contraction_in
from tiledialect.backend.kernels.normal_form import Kernel, are_adjacent, parameter, reduction_in
from tiledialect.backend.kernels.terms import (
    TRUE,
    Buffer,
    bytes_per_element,
    load,
    loads,
    substituted,
)
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, bounds, ceildiv, constants
from tiledialect.symbolic.products import product

# A panel stays in the first cache, and the rows that pass over it in the second.
_PANEL_BYTES, _MOST_ROWS = 2**15, 256
# Where the left operand is packed, this many panels of columns share the effort.
_PANELS_PER_PACKING = 4
# The rows of a window are unrolled. Longer ones are better transposed.
_WIDEST_WINDOW = 11
_FEW_COLUMNS = 4
# A task of so many products takes some microseconds, and is worth sharing.
_PRODUCTS_TO_SHARE = 2**20
# Threads that share a task's rows each pack its whole right factor.
_LEAST_ROWS = 24


def _fits_register_tile(found: Contraction) -> bool:
    """Whether a register tile rounds as the program says. It has no masks and no narrow totals."""
    fold = found.fold
    is_exact = fold.is_fused or found.product_type in ("i32", "i64")
    return is_exact and fold.given is TRUE and all((found.m, found.n, found.k))


def _even_part(length: Dim, most: int, multiple: int) -> int:
    """Returns a step of at most `most` whose last part is not much shorter than the others."""
    if not isinstance(length, int):
        return most
    return -(-length // (-(-length // most) * multiple)) * multiple


def _multiple(length: Dim, part: int) -> int:
    return gcd(length, part) if isinstance(length, int) else 1


def _part(code: Code, span: Span, part: Index, parts: Index, multiple: int) -> Span:
    """Returns one of several parts of a span, and ends the task if that part is empty."""
    length = ((span.end - span.first - 1) // (parts * multiple) + 1) * multiple
    first = span.first + part * length
    code.return_if(code.compare(first, ">=", span.end))
    return span._replace(first=first, end=code.least(first + length, span.end))


class PackedContraction:
    """The tasks of a kernel whose reduction is a contraction."""

    @staticmethod
    def of(kernel: Kernel, processor: Processor) -> PackedContraction | None:
        found = contraction_in(kernel.term)
        if found is None or not _fits_register_tile(found):
            return None
        # Columns run along the innermost axis of the result, unless a pixel shuffle has put a few
        # channels there.
        found = found if found.m[-1] < found.n[-1] else found.transposed()
        height, width = (bounds(kernel.sizes[group[-1]])[1] for group in (found.m, found.n))
        if found.n[0] < found.m[-1] and width <= _FEW_COLUMNS < height:
            found = found.transposed()
        return PackedContraction(kernel, found, processor)

    def __init__(self, kernel: Kernel, found: Contraction, processor: Processor) -> None:
        self._processor, self._tile = processor, Tile.of(found, processor)
        self._term, left, right = (
            as_integers(term, processor) for term in (kernel.term, found.left, found.right)
        )
        reduction = reduction_in(self._term)
        assert reduction is not None
        self._place, self._reduction, self._left, self._right = kernel.place, reduction, left, right
        self._bytes = bytes_per_element(self._tile.factor_type)
        self._block_length = found.fold.block
        """A panel holds one block of a sum that is taken in blocks."""
        sizes = dict(enumerate(kernel.sizes))
        self._rows, self._columns = ({i: sizes[i] for i in group} for group in (found.m, found.n))
        self._batch = {i: n for i, n in sizes.items() if i not in (*found.m, *found.n)}
        self._depths = dict(zip(found.k, reduction.detail, strict=True))
        self._m, self._n, self._k = (
            product(axes.values()) for axes in (self._rows, self._columns, self._depths)
        )
        self._is_in_place = (
            left.op == "load"
            and not left.operands
            and left.affine.stride(-len(self._depths)) == 1
            and all(
                are_adjacent(left.affine, list(axes), axes) for axes in (self._rows, self._depths)
            )
        )
        self.lanes = processor.vector_bytes // self._bytes
        self._panel_width = _even_part(self._n, self._tile.vectors * self.lanes, self.lanes)
        panels = 1 if self._is_in_place else _PANELS_PER_PACKING
        self._width = _even_part(self._n, panels * self._panel_width, self._panel_width)
        self._height = _even_part(
            self._m, _MOST_ROWS // (1 if self._is_in_place else 2), processor.tile_rows
        )
        deepest = _PANEL_BYTES // (self._tile.vectors * processor.vector_bytes)
        window = constants(reduction.detail[1:]) or (1,)
        is_short = 1 < prod(window) <= deepest and window[-1] <= _WIDEST_WINDOW
        is_short = is_short and self._block_length % prod(window) == 0
        across = max(self._columns)
        apart = transposable([right], across, -len(self._depths), reduction.detail[-1])
        is_dense = all(each.affine.stride(across) == 2 for each in apart)
        self._window = prod(window) if is_short and is_dense else 0
        """A convolution has this many steps for each channel. A panel holds whole channels."""
        multiple = self._window or self.lanes
        self._depth = self._block_length or _even_part(
            self._k, deepest - deepest % multiple, multiple
        )
        self._padded_depth = self._depth + -self._depth % self.lanes
        self._down, self._across = ceildiv(self._m, self._height), ceildiv(self._n, self._width)
        self.tasks = product((*self._batch.values(), self._down, self._across))
        is_long = self._height * self._width * bounds(self._k)[1] >= _PRODUCTS_TO_SHARE
        panels = self._width // self._panel_width
        parts = panels if panels > 1 else self._height // _LEAST_ROWS
        self.most_parts = max(parts, 1) if is_long else 1
        self._parts_bytes = [
            self._padded_depth * self._panel_width * self._bytes,
            self._height * self._width * bytes_per_element(reduction.type),
            0 if self._is_in_place else self._height * self._padded_depth * self._bytes,
        ]
        self.panel_bytes = sum(self._parts_bytes)

    def _panel(
        self, blocks: Blocks, type: str, start: Any, rows: Span, columns: Span, stride: int
    ) -> tuple[Buffer, Affine]:
        """Wraps row-major memory for this block as a buffer that takes the kernel's indices."""
        buffer, scope = Buffer(type, 0), blocks.scope
        corner = rows.first * stride + columns.first
        scope.pointers[buffer] = scope.code.moved(start, corner * -bytes_per_element(type))
        place = Affine()
        for span, scale in ((rows, stride), (columns, 1)):
            dense = Affine.dense(tuple(span.sizes.values()))
            place += dense.at(dict(enumerate(map(Affine.along, span.sizes)))) * scale
        return buffer, place

    def _block(self, blocks: Blocks, task: Index, tail: Tail) -> tuple[Blocks, Span, Span]:
        """Returns the rows and columns of a task. One in the tail has only a part of its block."""
        code, number = blocks.scope.code, blocks.scope.number
        if self.most_parts > 1:
            parts, past = tail.threads_for(code, task), code.greatest(task - tail.first, 0)
            task, part = task - past + past // parts, past % parts
        task, left = task // number(self._across), task % number(self._across) * self._width
        batch, top = task // number(self._down), task % number(self._down) * self._height
        rows = Span(self._rows, top, code.least(top + self._height, number(self._m)))
        right = code.least(left + self._width, number(self._n))
        columns = Span(self._columns, left, right, _multiple(self._n, self._panel_width))
        if self.most_parts > 1 and self._width > self._panel_width:
            columns = _part(code, columns, part, parts, self._panel_width)
        elif self.most_parts > 1:
            rows = _part(code, rows, part, parts, self._processor.tile_rows)
        scope = blocks.scope.at(indices_at(blocks.scope, self._batch, batch))
        return blocks._replace(scope=scope), rows, columns

    def write(self, blocks: Blocks, task: Index, tail: Tail) -> None:
        code, number = blocks.scope.code, blocks.scope.number
        blocks, rows, columns = self._block(blocks, task, tail)
        right_panel = code.pointer(blocks.scope.thread, PANELS)
        totals = code.moved(right_panel, self._parts_bytes[0])
        left_panel = code.moved(totals, self._parts_bytes[1])
        total_bytes = bytes_per_element(self._reduction.type)
        kept = self._panel(blocks, self._reduction.type, totals, rows, columns, self._width)
        blocks.write(rows, columns, *kept, self._reduction.operands[1])
        with code.count(0, number(self._k), self._depth) as first:
            code.return_if(has_ended(code, blocks.scope.thread))
            end = code.least(first + self._depth, number(self._k))
            depths = Span(self._depths, first, end, _multiple(self._k, self._depth))
            factors, stride = self._left_factors(blocks, left_panel, rows, depths)
            with code.count(0, self._width, self._panel_width) as offset:
                start = columns.first + offset
                panel = columns._replace(
                    first=start, end=code.least(start + self._panel_width, columns.end)
                )
                with code.builder.if_then(code.compare(panel.first, "<", panel.end)):
                    packed = self._panel(
                        blocks, self._right.type, right_panel, depths, panel, self._panel_width
                    )
                    if self._window:
                        blocks.write_windows(depths, panel, *packed, self._right)
                    else:
                        blocks.write(depths, panel, *packed, self._right, len(self._columns) == 1)
                    self._multiply(
                        code,
                        panel.end - panel.first,
                        rows.end - rows.first,
                        end - first,
                        *(factors, stride * self._bytes),
                        *(right_panel, self._panel_width * self._bytes),
                        *(code.moved(totals, offset * total_bytes), self._width * total_bytes),
                        *self._ahead(blocks, depths, panel),
                    )
        term = substituted(self._term, {self._reduction: load(*kept)})
        blocks.write(rows, columns, parameter(0, term.type), self._place, term)

    def _multiply(self, code: Code, columns: Index, *arguments: Any) -> None:
        """Calls the register tile. The last panel may need one of fewer vectors."""
        most = self._panel_width // self.lanes
        last = ceildiv(self._n % self._panel_width, self.lanes)
        fewer = last if isinstance(last, int) else most // 2

        def call(vectors: int) -> None:
            tile = self._tile._replace(vectors=vectors)
            code.call(register_tile(code.module, tile, self._processor), *arguments)

        if fewer in (0, most):
            return call(most)
        with code.builder.if_else(code.compare(columns, "<=", fewer * self.lanes)) as sides:
            for side, vectors in zip(sides, (fewer, most), strict=True):
                with side:
                    call(vectors)

    def _ahead(self, blocks: Blocks, depths: Span, panel: Span) -> tuple[Any, Index, Index]:
        """Returns the rows to prefetch for the next panel, since weights come from memory."""
        scope, right = blocks.scope, self._right
        code, read = scope.code, [each for each in loads(right) if each.axes == right.axes]
        if len(read) != 1 or read[0].operands or len(depths.sizes) > 1 or len(panel.sizes) > 1:
            return scope.thread, 0, 0
        goes_down, (buffer, place) = (
            code.compare(depths.end, "<", scope.number(self._k)),
            read[0].detail,
        )
        corner = {
            depths.axis: code.select(goes_down, depths.end, 0),
            panel.axis: panel.first + code.select(goes_down, 0, self._panel_width),
        }
        is_transposed, size = place.stride(depths.axis) == 1, bytes_per_element(buffer.type)
        stride = scope.number(place.stride(panel.axis if is_transposed else depths.axis))
        length = self._depth if is_transposed else self._panel_width
        return scope.at(corner).address(buffer, place), stride * size, length * size

    def _left_factors(
        self, blocks: Blocks, panel: Any, rows: Span, depths: Span
    ) -> tuple[Any, Index]:
        """Packs the left factors if need be, and returns their address and their row stride."""
        scope = blocks.scope
        if self._is_in_place:
            corner = indices_at(scope, rows.sizes, rows.first) | indices_at(
                scope, depths.sizes, depths.first
            )
            return scope.at(corner).address(*self._left.detail), scope.number(
                self._left.affine.stride(rows.axis)
            )
        packed = self._panel(blocks, self._left.type, panel, rows, depths, self._padded_depth)
        blocks.write(rows, depths, *packed, self._left, len(depths.sizes) == 1)
        return panel, self._padded_depth
