"""Sums of products, such as matmuls and convolutions: a register tile over packed panels.

A task owns a block of the result, and keeps its totals in a panel until they are complete.
"""

from __future__ import annotations

from itertools import accumulate
from math import gcd, lcm
from typing import Any

from tiledialect.backend.cpu.codegen.blocks import NO_AXIS, ONE_ROW, Blocks, even_part
from tiledialect.backend.cpu.codegen.code import Code, Index
from tiledialect.backend.cpu.codegen.dot_products import dot_product_for
from tiledialect.backend.cpu.codegen.factors import WIDEST_WINDOW, LeftFactor, RightFactor
from tiledialect.backend.cpu.codegen.kept_panels import KeptPanels
from tiledialect.backend.cpu.codegen.register_tile import Operands, Rows, Tile, register_tile
from tiledialect.backend.cpu.codegen.threads import PANELS, Tail, has_ended
from tiledialect.backend.cpu.codegen.vectors import Span, indices_at
from tiledialect.backend.cpu.narrow_floats import as_integers
from tiledialect.backend.cpu.processor import LINE_BYTES, Processor
from tiledialect.backend.kernels.contractions import SHORT_ROW, Contraction, contraction_in
from tiledialect.backend.kernels.normal_form import Kernel, parameter, reduction_in
from tiledialect.backend.kernels.terms import TRUE, bytes_per_element, load, loads, substituted
from tiledialect.symbolic.expr import Dim, bounds, ceildiv
from tiledialect.symbolic.products import product

# A panel stays in the first cache, and the rows that pass over it in the second.
_PANEL_BYTES, _MOST_ROWS = 2**15, 256
# Where the left operand is packed, this many panels of columns share the effort.
_PANELS_PER_PACKING = 4
# A task of so many products takes some microseconds, and is worth sharing.
_PRODUCTS_TO_SHARE = 2**20
# Threads that share a task's rows each pack its whole right factor.
_LEAST_ROWS = 24
# It is a multiple of the rows of every register tile.
_BAND_ROWS = 24


def _fits_register_tile(found: Contraction) -> bool:
    """Whether a register tile rounds as the program says. It has no masks and no narrow totals."""
    fold = found.fold
    is_exact = fold.is_fused or found.product_type in ("i32", "i64")
    return is_exact and fold.given is TRUE and bool(found.k)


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
        if not (found.m and found.n):
            # A single row does not repay packing, unless the panels are kept.
            is_packed = kernel.kept_panels is not None and (found.m or found.n)
            found = found if found.n else found.transposed()
            return PackedContraction(kernel, found, processor) if is_packed else None
        # Columns run along the innermost axis of the result, unless that is short: a pixel shuffle
        # puts a few channels there, and the gradient of a convolution's weights a row of taps.
        found = found if found.m[-1] < found.n[-1] else found.transposed()
        height, width = (bounds(kernel.sizes[group[-1]])[1] for group in (found.m, found.n))
        is_shuffle = found.n[0] < found.m[-1] and width <= SHORT_ROW < height
        is_window = len(found.n) > 1 and width <= WIDEST_WINDOW < height
        is_dense = all(each.affine.stride(found.m[-1]) == 1 for each in loads(found.left))
        if is_shuffle or (is_window and is_dense):
            found = found.transposed()
        return PackedContraction(kernel, found, processor)

    def __init__(self, kernel: Kernel, found: Contraction, processor: Processor) -> None:
        self._processor, self._place, fold = processor, kernel.place, found.fold
        dot, left, right = dot_product_for(found, processor) or (None, found.left, found.right)
        is_block = bool(fold.block) or fold.is_unordered
        self._tile = Tile(found.product_type, fold.type, processor.tile_vectors, is_block, dot)
        self._term, left, right = (
            as_integers(term, processor) for term in (kernel.term, left, right)
        )
        reduction = reduction_in(self._term)
        assert reduction is not None
        self._reduction, self._start = reduction, reduction.operands[1]
        sizes = dict(enumerate(kernel.sizes))
        self._rows = {i: sizes[i] for i in found.m} or {NO_AXIS: 1}
        self._columns = {i: sizes[i] for i in found.n}
        self._batch = {i: n for i, n in sizes.items() if i not in (*found.m, *found.n)}
        self._depths = dict(zip(found.k, reduction.detail, strict=True))
        self._m, self._n, self._k = (
            product(axes.values()) for axes in (self._rows, self._columns, self._depths)
        )
        self._group, step_bytes = dot.group if dot else 1, bytes_per_element(found.product_type)
        self.lanes = processor.vector_bytes // step_bytes
        deepest = _PANEL_BYTES // (self._tile.vectors * processor.vector_bytes) * self._group
        # A panel holds one block of a sum that is taken in blocks.
        block = 0 if fold.is_unordered else fold.block
        self._left = LeftFactor(left, self._depths, self._group)
        self.right = RightFactor(right, self._depths, self._columns, self._group, block, deepest)
        multiple = lcm(self.right.window or self.lanes * self._group, self._group)
        self._depth = block or even_part(
            self._k, max(deepest - deepest % multiple, multiple), multiple
        )
        self._cut_into_tasks()
        self._row_bytes = self._panel_width * step_bytes
        self.kept = KeptPanels(
            {i: n for i, n in self._batch.items() if i in right.axes},
            ceildiv(self._n, self._panel_width),
            ceildiv(self._k, self._group),
            self._depth // self._group,
            self._row_bytes,
            kernel.kept_panels,
        )
        self.right_sizes = [*self.kept.batch.values(), *self._columns.values(), *reduction.detail]
        totals_row = self._width * bytes_per_element(fold.type)
        parts = [
            self._height * totals_row,
            totals_row,
            *self.right.scratch_bytes(self._depth, self._panel_width),
            *self._left.scratch_bytes(self._height, self._depth, self.lanes),
        ]
        *self._offsets, self.panel_bytes = accumulate(
            (size + -size % LINE_BYTES for size in parts), initial=0
        )

    def _cut_into_tasks(self) -> None:
        is_in_place = self._left.is_in_place
        self._panel_width = even_part(self._n, self._tile.vectors * self.lanes, self.lanes)
        panels = 1 if is_in_place else _PANELS_PER_PACKING
        self._width = even_part(self._n, panels * self._panel_width, self._panel_width)
        self._height = even_part(
            self._m, _MOST_ROWS // (1 if is_in_place else 2), self._processor.tile_rows
        )
        self._down, self._across = ceildiv(self._m, self._height), ceildiv(self._n, self._width)
        self.tasks = product((*self._batch.values(), self._down, self._across))
        is_long = self._height * self._width * bounds(self._k)[1] >= _PRODUCTS_TO_SHARE
        panels = self._width // self._panel_width
        parts = panels if panels > 1 else self._height // _LEAST_ROWS
        self.most_parts = max(parts, 1) if is_long else 1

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
        code, k = blocks.scope.code, blocks.scope.number(self._k)
        blocks, rows, columns = self._block(blocks, task, tail)
        panels = code.pointer(blocks.scope.thread, PANELS)
        totals, first_row, *scratch = (code.moved(panels, each) for each in self._offsets)
        total_bytes = bytes_per_element(self._reduction.type)
        sums = Rows(totals, self._width * total_bytes)
        starts = self._write_starts(blocks, rows, columns, sums, first_row)
        self._left.write_rows(blocks, scratch[2:], rows, self._depth)
        length = self._width if self._width == self._panel_width else columns.end - columns.first
        is_one_panel = bounds(self._k)[1] <= self._depth and self._width == self._panel_width
        is_in_bands = is_one_panel and starts is not sums
        with code.count(0, k, self._depth) as first:
            code.return_if(has_ended(code, blocks.scope.thread))
            end, is_first = code.least(first + self._depth, k), code.compare(first, "==", 0)
            depths = Span(self._depths, first, end, _multiple(self._k, self._depth))
            steps = (end - first + (self._group - 1)) // self._group
            left = self._left.read(blocks, scratch[2:], rows, depths, self._depth)
            old = Rows(
                code.builder.select(is_first, starts.start, sums.start),
                code.select(is_first, starts.stride, sums.stride),
            )
            with code.count(0, length, self._panel_width) as offset:
                start = columns.first + offset
                panel = columns._replace(
                    first=start, end=code.least(start + self._panel_width, columns.end)
                )
                right, ahead, ahead_bytes = self._right_panel(blocks, scratch[:2], depths, panel)
                before, after = (
                    Rows(code.moved(each.start, offset * total_bytes), each.stride)
                    for each in (old, sums)
                )
                height = rows.end - rows.first
                given = Operands(height, steps, left, right, before, after, ahead, ahead_bytes)
                if is_in_bands:
                    self._write_in_bands(blocks, rows, columns, given)
                else:
                    self._multiply(code, panel.end - panel.first, given)
        if not is_in_bands:
            self._write_results(blocks, rows, columns, totals)

    def _write_in_bands(self, blocks: Blocks, rows: Span, columns: Span, given: Operands) -> None:
        """A short sum finishes a few rows at a time, so its totals stay in the first cache."""
        code = blocks.scope.code
        with code.count(rows.first, rows.end, _BAND_ROWS) as top:
            band = rows._replace(first=top, end=code.least(top + _BAND_ROWS, rows.end))
            own = given.for_rows(code, top - rows.first, band.end - top, self._processor)
            self._multiply(code, columns.end - columns.first, own)
            self._write_results(blocks, band, columns, given.totals.start)

    def _write_results(self, blocks: Blocks, rows: Span, columns: Span, totals: Any) -> None:
        found = load(*blocks.panel(self._reduction.type, totals, rows, columns, self._width))
        term, width = substituted(self._term, {self._reduction: found}), self._panel_width
        # Strips are the largest power of two that divides the panel, so no lane is masked in vain.
        width &= -width
        blocks.write_strips(rows, columns, parameter(0, term.type), self._place, term, width)

    def _write_starts(
        self, blocks: Blocks, rows: Span, columns: Span, totals: Rows, first_row: Any
    ) -> Rows:
        """Rows that start alike share one. A sum that may have no terms starts in its totals."""
        starts = totals
        if bounds(self._k)[0] > 0 and not self._start.axes & self._rows.keys():
            starts, rows = Rows(first_row, 0), ONE_ROW
        stride = 0 if starts.stride == 0 else self._width
        panel = blocks.panel(self._start.type, starts.start, rows, columns, stride)
        blocks.write(rows, columns, *panel, self._start)
        return starts

    def _right_panel(
        self, blocks: Blocks, scratch: list[Any], depths: Span, columns: Span
    ) -> tuple[Rows, Rows, Index]:
        """Returns the packed panel, and the rows to prefetch with their length."""
        width, row_bytes = self._panel_width, self._row_bytes
        if self.kept.operand is None:
            self.right.pack(blocks, scratch, depths, columns, width)
            ahead = self.right.ahead(blocks, depths, columns, self._depth, width)
            return Rows(scratch[0], row_bytes), *ahead
        panel, following = self.kept.panel(
            blocks.scope,
            columns.first // width,
            depths.first // self._depth,
            scratch[0],
            lambda: self.right.pack(blocks, scratch, depths, columns, width),
        )
        return Rows(panel, row_bytes), Rows(following, row_bytes), row_bytes

    def _multiply(self, code: Code, columns: Index, operands: Operands) -> None:
        """Calls the register tile. The last panel may need one of fewer vectors."""
        most = self._panel_width // self.lanes
        last = ceildiv(self._n % self._panel_width, self.lanes)
        fewer = last if isinstance(last, int) else most // 2

        def call(vectors: int) -> None:
            tile = self._tile._replace(vectors=vectors)
            code.call(register_tile(code.module, tile, self._processor), *operands.flat)

        if fewer in (0, most):
            return call(most)
        with code.builder.if_else(code.compare(columns, "<=", fewer * self.lanes)) as sides:
            for side, vectors in zip(sides, (fewer, most), strict=True):
                with side:
                    call(vectors)
