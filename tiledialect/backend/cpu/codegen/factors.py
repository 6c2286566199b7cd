"""Brings the factors of a contraction into the forms that its register tile reads.

The tile takes one *step* along the sum at a time. A step is one element of each factor, or, for
a dot-product instruction, a word of several.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

from tiledialect.backend.cpu.codegen.blocks import ONE_ROW, Blocks
from tiledialect.backend.cpu.codegen.code import I64, POINTER, Code, Index, splat
from tiledialect.backend.cpu.codegen.dot_products import WORD_BYTES
from tiledialect.backend.cpu.codegen.memory import Lanes, transposer
from tiledialect.backend.cpu.codegen.register_tile import Rows, Scattered
from tiledialect.backend.cpu.codegen.vectors import Span, indices_at, transposable
from tiledialect.backend.kernels.normal_form import are_adjacent
from tiledialect.backend.kernels.terms import (
    Term,
    affines,
    bytes_per_element,
    const,
    index,
    loads,
    reindexed,
)
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, constants
from tiledialect.symbolic.products import product

# The rows of a window are unrolled. Longer ones are better transposed.
WIDEST_WINDOW = 11
# Steps that lie further apart would fall into few sets of the first cache.
_NEAR_BYTES = 512


def _flattened(term: Term, sizes: Mapping[int, Dim]) -> tuple[Term, dict[int, Dim]]:
    """Merges the axes into the last one if this factor allows that, as a window's weights do."""
    *outer, last = sizes
    if not all(are_adjacent(each, list(sizes), dict(sizes)) for each in affines(term)):
        return term, dict(sizes)
    return reindexed(term, dict.fromkeys(outer, Affine())), {last: product(sizes.values())}


def _is_plain_load(term: Term) -> bool:
    return term.op == "load" and not term.operands


def _is_multiple(size: Dim, group: int) -> bool:
    return group == 1 or (isinstance(size, int) and size % group == 0)


def _steps_in(depths: Span, group: int) -> Index:
    return (depths.end - depths.first + (group - 1)) // group


def _range(first: Index, end: Index) -> Span:
    """Returns a span of positions in a panel or a table, whose own size does not matter."""
    return Span({0: 2**31}, first, end)


def _write_offsets(blocks: Blocks, table: Any, span: Span, offset: Affine) -> None:
    blocks.write(ONE_ROW, span, *blocks.panel("i64", table, ONE_ROW, span, 0), index(offset))


class LeftFactor:
    """The tile broadcasts its elements, so it can read them at any offsets."""

    def __init__(self, term: Term, depths: Mapping[int, Dim], group: int) -> None:
        self._group, self._bytes = group, bytes_per_element(term.type)
        self._term, self._depths = _flattened(term, depths)
        last = list(self._depths)[-1]
        # Packing is faster unless the steps lie near each other, as the pixels of an image do.
        near = range(1, 2 if group > 1 else _NEAR_BYTES // self._bytes + 1)
        self.is_in_place = (
            _is_plain_load(term)
            and any(term.affine.stride(axis) in near for axis in ([last] if group > 1 else depths))
            and _is_multiple(self._depths[last], group)
        )

    def _stride(self, depth: int, lanes: int) -> int:
        return depth + -depth % lanes

    def scratch_bytes(self, height: int, depth: int, lanes: int) -> list[int]:
        """The two tables of offsets, and the panel."""
        panel = 0 if self.is_in_place else height * self._stride(depth, lanes) * self._bytes
        return [8 * height, 8 * (depth // self._group), panel]

    def write_rows(self, blocks: Blocks, scratch: list[Any], rows: Span, depth: int) -> None:
        """Lists the offsets of a task's rows."""
        if self.is_in_place:
            offset = Affine.of(0, {axis: self._term.affine.stride(axis) for axis in rows.sizes})
        else:
            rows = _range(0, rows.end - rows.first)
            offset = Affine.along(0) * self._stride(depth, blocks.scope.lanes.count)
        _write_offsets(blocks, scratch[0], rows, offset * self._bytes)

    def read(
        self, blocks: Blocks, scratch: list[Any], rows: Span, depths: Span, depth: int
    ) -> Scattered:
        """Lists the offsets of a block's steps, and packs the block if it must."""
        scope, group, (*outer, last) = blocks.scope, self._group, self._depths
        depths = depths._replace(sizes=self._depths)
        if self.is_in_place:
            sizes = {**self._depths, last: self._depths[last] // group}
            steps = Span(sizes, depths.first // group, depths.end // group)
            strides = {axis: self._term.affine.stride(axis) for axis in outer}
            offset = Affine.of(0, {**strides, last: self._term.affine.stride(last) * group})
            corner = scope.at(dict.fromkeys([*rows.sizes, *sizes], 0))
            start = corner.address(*self._term.detail)
        else:
            steps = _range(0, _steps_in(depths, group))
            offset, start = Affine.along(0) * group, scratch[2]
            self._pack(blocks, start, rows, depths, self._stride(depth, scope.lanes.count))
        _write_offsets(blocks, scratch[1], steps, offset * self._bytes)
        return Scattered(start, *scratch[:2])

    def _pack(self, blocks: Blocks, panel: Any, rows: Span, depths: Span, stride: int) -> None:
        code, term = blocks.scope.code, self._term
        is_whole = _is_multiple(product(self._depths.values()), self._group)
        if not is_whole:
            # What the last step lacks must be 0, since 0 times a NaN would not be.
            last = code.moved(panel, (_steps_in(depths, self._group) - 1) * WORD_BYTES)
            with code.count(0, rows.end - rows.first) as row:
                word = Lanes(code, 1)
                at = code.moved(last, row * (stride * self._bytes))
                word.store(splat(word.type("i32"), 0), at, 1)
        packed = blocks.panel(term.type, panel, rows, depths, stride)
        blocks.write(rows, depths, *packed, term, is_whole and len(depths.sizes) == 1)


def _interleaver(module: Any, group: int, lanes_count: int) -> Any:
    """`void(to, from, steps, width)` joins each `group` rows of a panel into one row of words."""
    if (name := f"interleave.{group}.{lanes_count}") in module.globals:
        return module.globals[name]
    code = Code(module, name, (POINTER, POINTER, I64, I64))
    (to, source, steps, width), builder, size = code.arguments, code.builder, WORD_BYTES // group
    lanes = Lanes(code, lanes_count)
    words = lanes.type("i32")
    with code.count(0, steps) as step, code.count(0, width, lanes.count) as column:
        word = splat(words, 0)
        for part in range(group):
            at = code.moved(source, ((step * group + part) * width + column) * size)
            wide = builder.zext(lanes.load(f"i{8 * size}", at, 1), words)
            word = builder.or_(word, builder.shl(wide, splat(words, 8 * size * part)))
        lanes.store(word, code.moved(to, (step * width + column) * WORD_BYTES), 1)
    return code.finish()


class RightFactor:
    """The tile reads it from a panel, which has a row of vectors for each step."""

    def __init__(
        self,
        term: Term,
        depths: Mapping[int, Dim],
        columns: Mapping[int, Dim],
        group: int,
        block: int,
        deepest: int,
    ) -> None:
        self._group, self._bytes = group, bytes_per_element(term.type)
        self.term, self._depths = _flattened(term, depths)
        self._k, last, across = product(depths.values()), min(depths), max(columns)
        window = constants(tuple(self._depths.values())[1:]) or (1,)
        is_short = 1 < prod(window) <= deepest and window[-1] <= WIDEST_WINDOW
        apart = transposable([self.term], across, last, self._depths[last])
        is_dense = all(each.affine.stride(across) == 2 for each in apart)
        is_windowed = is_short and is_dense and block % prod(window) == 0
        self.window = prod(window) if is_windowed else 0
        """An image has this many elements for each channel. A panel holds whole channels."""
        self._transposes_words = (
            group > 1
            and _is_plain_load(self.term)
            and len(self._depths) == len(columns) == 1
            and self.term.affine.stride(last) == 1
            and _is_multiple(self._k, group)
        )

    def scratch_bytes(self, depth: int, width: int) -> list[int]:
        """The panel, and the rows that are interleaved into it."""
        size = depth * width * self._bytes
        return [size, size if self._group > 1 and not self._transposes_words else 0]

    def pack(
        self, blocks: Blocks, scratch: list[Any], depths: Span, columns: Span, width: int
    ) -> None:
        code, lanes = blocks.scope.code, blocks.scope.lanes.count
        depths, steps = depths._replace(sizes=self._depths), _steps_in(depths, self._group)
        if self._transposes_words:
            return self._transpose_words(blocks, scratch[0], depths, columns, width)
        plain = scratch[self._group > 1]
        packed = blocks.panel(self.term.type, plain, depths, columns, width)
        if self.window:
            blocks.write_windows(depths, columns, *packed, self.term)
        else:
            blocks.write(depths, columns, *packed, self.term, len(columns.sizes) == 1)
        if not _is_multiple(self._k, self._group):
            rest = _range(depths.end - depths.first, steps * self._group)
            every, origin = Span({1: width}, 0, width, lanes), rest._replace(first=0)
            zeros = blocks.panel(self.term.type, plain, origin, every, width)
            blocks.write(rest, every, *zeros, const(0, self.term.type))
        if self._group > 1:
            code.call(_interleaver(code.module, self._group, lanes), *scratch, steps, width)

    def _transpose_words(
        self, blocks: Blocks, panel: Any, depths: Span, columns: Span, width: int
    ) -> None:
        scope, steps = blocks.scope, _steps_in(depths, self._group)
        code, lanes = scope.code, scope.lanes.count
        apart = scope.number(self.term.affine.stride(columns.axis)) * self._bytes
        with (
            code.count(columns.first, columns.end, lanes) as column,
            code.count(0, steps, lanes) as step,
        ):
            corner = {columns.axis: column, depths.axis: depths.first + step * self._group}
            code.call(
                transposer(code.module, WORD_BYTES, lanes),
                code.moved(panel, (step * width + column - columns.first) * WORD_BYTES),
                width * WORD_BYTES,
                scope.at(corner).address(*self.term.detail),
                apart,
                code.least(columns.end - column, lanes),
                code.least(steps - step, lanes),
            )

    def ahead(
        self, blocks: Blocks, depths: Span, columns: Span, depth: int, width: int
    ) -> tuple[Rows, Index]:
        """Returns the rows that the next panel is packed from, since weights come from memory."""
        scope, code = blocks.scope, blocks.scope.code
        read = [each for each in loads(self.term) if each.axes == self.term.axes]
        if len(read) != 1 or read[0].operands or len(self._depths) > 1 or len(columns.sizes) > 1:
            return Rows(scope.thread, 0), 0
        goes_down = code.compare(depths.end, "<", scope.number(self._k))
        corner = indices_at(scope, self._depths, code.select(goes_down, depths.end, 0))
        corner[columns.axis] = columns.first + code.select(goes_down, 0, width)
        buffer, place = read[0].detail
        is_transposed, size = place.stride(depths.axis) == 1, bytes_per_element(buffer.type)
        stride = scope.number(place.stride(columns.axis if is_transposed else depths.axis))
        rows = Rows(scope.at(corner).address(buffer, place), stride * size)
        return rows, (depth if is_transposed else width) * size
