"""Reductions along contiguous rows whose order is free, as in a maximum or a matrix-vector product.

Lanes run along the reduction, so each row is read once, as it lies, and widened in registers.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tiledialect.backend.cpu.codegen.blocks import ONE_ROW, Blocks, vectors_along
from tiledialect.backend.cpu.codegen.code import Index
from tiledialect.backend.cpu.codegen.memory import Lanes
from tiledialect.backend.cpu.codegen.threads import PANELS, Tail
from tiledialect.backend.cpu.codegen.vectors import Scope, Span, indices_at, runs
from tiledialect.backend.cpu.extremes import on_integers
from tiledialect.backend.cpu.processor import LINE_BYTES, Processor
from tiledialect.backend.kernels.folds import Fold, fold_of
from tiledialect.backend.kernels.normal_form import Kernel, parameter, reduction_in
from tiledialect.backend.kernels.terms import (
    TRUE,
    Term,
    accumulator,
    bytes_per_element,
    load,
    loads,
    substituted,
)
from tiledialect.symbolic.expr import bounds, ceildiv
from tiledialect.symbolic.products import product

# These rows share what they have in common, and each has two registers of totals in flight.
_ROWS_AT_ONCE, _VECTORS = 4, 2
_TASK_ROWS, _TASK_TERMS = 64, 2**16


def _is_in_any_order(fold: Fold) -> bool:
    is_unordered = fold.is_unordered and (fold.element.type == fold.type or not fold.is_fused)
    return fold.given is TRUE and (fold.type[0] == "i" or is_unordered)


class RowReductions:
    """The tasks of such a kernel."""

    most_parts = 1

    @staticmethod
    def of(kernel: Kernel, processor: Processor) -> RowReductions | None:
        """The kernel holds no narrow floats."""
        if (reduction := reduction_in(kernel.term)) is None or not reduction.detail:
            return None
        if (keyed := on_integers(reduction)) is not None:
            term = substituted(kernel.term, {reduction: keyed})
            return RowReductions.of(kernel._replace(term=term), processor)
        if (fold := fold_of(reduction)) is None or not _is_in_any_order(fold):
            return None
        read, last = loads(fold.element), fold.axes[-1]
        is_suited = (
            all(each.affine.stride(last) in (0, 1) and not each.operands for each in read)
            # A task does not look whether its run has been cancelled, so memory must bound it.
            and any(each.axes.issuperset(fold.axes) for each in read)
            and bounds(reduction.detail[-1])[1] >= _VECTORS * processor.vector_bytes // 4
        )
        return RowReductions(kernel, fold, processor) if is_suited else None

    def __init__(self, kernel: Kernel, fold: Fold, processor: Processor) -> None:
        reduction = reduction_in(kernel.term)
        assert reduction is not None
        # Each lane adds a block of terms in their own type, and widens only their sum.
        self._block = fold.block if fold.element.type != fold.type else 0
        self._kernel, self._reduction, self._fold = kernel, reduction, fold
        self._depths = dict(zip(fold.axes, reduction.detail, strict=True))
        *batch, (self._axis, self._length) = enumerate(kernel.sizes)
        self._batch, self._total = dict(batch), accumulator(0, fold.element.type)
        self._step = fold.combined(self._total, fold.element)
        if fold.is_fused:
            left, right = fold.element.operands
            self._step = left.call("fma", right, self._total)
        size = bytes_per_element(fold.type)
        self.lanes = processor.vector_bytes // max(bytes_per_element(fold.element.type), 4)
        self.panel_bytes = _TASK_ROWS * size
        groups = _TASK_TERMS // (_ROWS_AT_ONCE * int(max(bounds(product(reduction.detail))[0], 1)))
        self._rows = min(max(groups, 1) * _ROWS_AT_ONCE, _TASK_ROWS)
        self._across = ceildiv(self._length, self._rows)
        self.tasks = product((*self._batch.values(), self._across))

    def write(self, blocks: Blocks, task: Index, tail: Tail) -> None:
        code, number, fold = blocks.scope.code, blocks.scope.number, self._fold
        batch, first = task // number(self._across), task % number(self._across) * self._rows
        scope = blocks.scope.at(indices_at(blocks.scope, self._batch, batch))
        end = code.least(first + self._rows, number(self._length))
        totals, one_lane = code.pointer(scope.thread, PANELS), Lanes(code, 1)
        count = 1 if self._length == 1 else _ROWS_AT_ONCE
        with code.count(first, end, count) as top:
            # Past the end, the last row is computed again.
            rows = [code.least(top + i, end - 1) for i in range(count)]
            for i, total in enumerate(self._totals(scope, rows)):
                at = code.moved(totals, (top - first + i) * bytes_per_element(fold.type))
                one_lane.store(one_lane.spread(total), at, 1)
        blocks = blocks._replace(scope=scope)
        one, results = ONE_ROW, Span({self._axis: self._length}, first, end)
        found = load(*blocks.panel(fold.type, totals, one, results, 0))
        term = substituted(self._kernel.term, {self._reduction: fold.combined(fold.start, found)})
        blocks.write(one, results, parameter(0, term.type), self._kernel.place, term)

    def _totals(self, outer: Scope, rows: list[Index]) -> list[Any]:
        code, builder, depths = outer.code, outer.code.builder, self._depths
        every = Span(depths, 0, outer.number(product(depths.values())))
        start = replace(outer, lanes=Lanes(code, _VECTORS * self.lanes), axis=every.axis, values={})
        registers = self._registers(start, self._fold.neutral.cast("fpext", self._fold.type), rows)
        type, length = start.lanes.type(self._fold.type), self._block * start.lanes.count
        with runs(start, every) as (run, first, end):
            if not self._block:
                self._take_steps(run, first, end, rows, registers)
            else:
                with code.count(first, end, length) as at:
                    sums = self._registers(start, self._fold.neutral, rows)
                    self._take_steps(run, at, code.least(at + length, end), rows, sums)
                    for own, register in zip(sums, registers, strict=True):
                        narrow = builder.load(own, typ=start.lanes.type(self._total.type))
                        old = builder.load(register, typ=type)
                        builder.store(builder.fadd(old, builder.fpext(narrow, type)), register)
        return [self._across_lanes(start, builder.load(each, typ=type)) for each in registers]

    @staticmethod
    def _registers(scope: Scope, start: Term, rows: list[Index]) -> list[Any]:
        registers = [scope.code.local(scope.lanes.type(start.type)) for _ in rows]
        for register in registers:
            scope.code.builder.store(scope(start), register)
        return registers

    def _take_steps(
        self, run: Scope, first: Index, end: Index, rows: list[Index], registers: list[Any]
    ) -> None:
        builder, type = run.code.builder, run.lanes.type(self._total.type)
        is_whole = self._depths[run.axis] % run.lanes.count == 0
        for scope in vectors_along(run, first, end, is_whole, False):
            scope.hoist([self._step], [self._axis])
            for row, register in zip(rows, registers, strict=True):
                own = scope.at({self._axis: row})
                own.values[self._total] = old = builder.load(register, typ=type)
                self._prefetch(own)
                builder.store(builder.select(own.lanes.mask, own(self._step), old), register)

    def _prefetch(self, scope: Scope) -> None:
        """Fetches a matrix's next rows, since weights come from memory. Cached rows would lose."""
        element = self._fold.element
        for each in loads(element) if element.op in ("mul", "fmul") else ():
            if {self._axis, scope.axis} <= each.axes:
                further = scope.number(each.affine.stride(self._axis)) * _ROWS_AT_ONCE
                for lane in range(0, scope.lanes.count, 8 * LINE_BYTES // max(each.bits, 8)):
                    scope.code.prefetch(scope.address(each.detail[0], each.affine, further + lane))

    def _across_lanes(self, scope: Scope, totals: Any) -> Any:
        name, type = f"vector.reduce.{self._fold.combiner}", totals.type
        if self._fold.type[0] == "i":
            return scope.code.intrinsic(name, [type], type.element, totals)
        found = scope.code.intrinsic(name, [type], type.element, type.element(0), totals)
        found.fastmath.add("reassoc")
        return found
