"""A matrix times a vector, where the order of the sum is free and the rows are contiguous.

Lanes run along the sum, so the matrix is read once, as it lies, and widened in registers.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tiledialect.backend.cpu.codegen.blocks import NO_AXIS, Blocks, vectors_along
from tiledialect.backend.cpu.codegen.code import Index, splat
from tiledialect.backend.cpu.codegen.memory import Lanes
from tiledialect.backend.cpu.codegen.threads import PANELS, Tail
from tiledialect.backend.cpu.codegen.vectors import Scope, Span, indices_at, runs
from tiledialect.backend.cpu.narrow_floats import as_integers
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.contractions import Contraction, contraction_in
from tiledialect.backend.kernels.normal_form import Kernel, parameter, reduction_in
from tiledialect.backend.kernels.terms import TRUE, bytes_per_element, load, loads, substituted
from tiledialect.symbolic.expr import bounds, ceildiv
from tiledialect.symbolic.products import product

# These rows share each load of the vector, and each has two registers of sums in flight.
_ROWS_AT_ONCE, _VECTORS = 4, 2
_TASK_ROWS = 64
# A task does not look whether its run has been cancelled, so its rows must be short.
_LONGEST_ROW = 2**20


class RowProducts:
    """The tasks of such a kernel."""

    most_parts = 1

    @staticmethod
    def of(kernel: Kernel, processor: Processor) -> RowProducts | None:
        found, reduction = contraction_in(kernel.term), reduction_in(kernel.term)
        if found is None or reduction is None or not found.k or found.fold.given is not TRUE:
            return None
        found = found if found.n else found.transposed()
        is_free = found.fold.is_unordered or found.product_type == "i32"
        is_contiguous = all(
            each.affine.stride(found.k[-1]) in (0, 1) and not each.operands
            for each in loads(found.left, found.right)
        )
        shortest = _VECTORS * processor.vector_bytes // 4
        is_suited = (
            found.n == (len(kernel.sizes) - 1,)
            and not found.m
            and found.product_type == found.accumulator_type
            and shortest <= bounds(reduction.detail[-1])[1]
            and bounds(product(reduction.detail))[0] <= _LONGEST_ROW
        )
        return (
            RowProducts(kernel, found, processor)
            if is_free and is_contiguous and is_suited
            else None
        )

    def __init__(self, kernel: Kernel, found: Contraction, processor: Processor) -> None:
        self._term, self._vector, self._matrix = (
            as_integers(term, processor) for term in (kernel.term, found.left, found.right)
        )
        reduction = reduction_in(self._term)
        assert reduction is not None
        self._reduction, self._place, self._type = reduction, kernel.place, reduction.type
        self._depths = dict(zip(found.k, reduction.detail, strict=True))
        self._batch, (self._axis,) = dict(enumerate(kernel.sizes[:-1])), found.n
        self._length, size = kernel.sizes[-1], bytes_per_element(self._type)
        self.lanes, self.panel_bytes = processor.vector_bytes // size, _TASK_ROWS * size
        self._across = ceildiv(self._length, _TASK_ROWS)
        self.tasks = product((*self._batch.values(), self._across))

    def write(self, blocks: Blocks, task: Index, tail: Tail) -> None:
        code, number = blocks.scope.code, blocks.scope.number
        batch, first = task // number(self._across), task % number(self._across) * _TASK_ROWS
        blocks = blocks._replace(
            scope=blocks.scope.at(indices_at(blocks.scope, self._batch, batch))
        )
        end = code.least(first + _TASK_ROWS, number(self._length))
        totals = code.pointer(blocks.scope.thread, PANELS)
        with code.count(first, end, _ROWS_AT_ONCE) as top:
            # Past the end, the last row is computed again.
            rows = [code.least(top + i, end - 1) for i in range(_ROWS_AT_ONCE)]
            for i, total in enumerate(self._sums(blocks, rows)):
                at = code.moved(totals, (top - first + i) * bytes_per_element(self._type))
                code.builder.store(total, at)
        one, results = Span({NO_AXIS: 1}, 0, 1), Span({self._axis: self._length}, first, end)
        found = load(*blocks.panel(self._type, totals, one, results, 0))
        term = substituted(self._term, {self._reduction: self._reduction.operands[1] + found})
        blocks.write(one, results, parameter(0, term.type), self._place, term)

    def _sums(self, blocks: Blocks, rows: list[Index]) -> list[Any]:
        code, builder = blocks.scope.code, blocks.scope.code.builder
        lanes = Lanes(code, _VECTORS * self.lanes)
        type, depths = lanes.type(self._type), self._depths
        registers = [code.local(type) for _ in rows]
        for register in registers:
            builder.store(splat(type, 0), register)
        every = Span(depths, 0, blocks.scope.number(product(depths.values())))
        start = replace(blocks.scope, lanes=lanes, axis=every.axis, values={})
        is_whole = depths[every.axis] % lanes.count == 0
        with runs(start, every) as (run, first, end):
            for scope in vectors_along(run, first, end, is_whole, False):
                scope(self._vector)
                for row, register in zip(rows, registers, strict=True):
                    total = self._step(
                        scope.at({self._axis: row}), builder.load(register, typ=type)
                    )
                    builder.store(total, register)
        sums = [builder.load(register, typ=type) for register in registers]
        if self._type[0] == "i":
            return [code.intrinsic("vector.reduce.add", [type], type.element, s) for s in sums]
        zero = type.element(0)
        found = [code.intrinsic("vector.reduce.fadd", [type], type.element, zero, s) for s in sums]
        for each in found:
            each.fastmath.add("reassoc")
        return found

    def _step(self, scope: Scope, total: Any) -> Any:
        code, builder, type = scope.code, scope.code.builder, total.type
        for each in (each for each in loads(self._matrix) if each.axes == self._matrix.axes):
            buffer, place = each.detail
            further = scope.number(place.stride(self._axis)) * _ROWS_AT_ONCE
            code.prefetch(scope.address(buffer, place, further))
        left, right = scope(self._vector), scope(self._matrix)
        if self._type[0] == "i":
            added = builder.add(total, builder.mul(left, right))
        else:
            added = code.intrinsic("fma", [type], type, left, right, total)
        return builder.select(scope.lanes.mask, added, total)
