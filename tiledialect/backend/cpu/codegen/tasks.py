"""Cuts a kernel into tasks, and writes the function that runs one."""

from functools import partial
from math import gcd
from typing import Any, NamedTuple

from tiledialect.backend.cpu.codegen.blocks import NO_AXIS, Blocks
from tiledialect.backend.cpu.codegen.code import Code, Evaluator, Index
from tiledialect.backend.cpu.codegen.contractions import PackedContraction
from tiledialect.backend.cpu.codegen.depthwise import Depthwise
from tiledialect.backend.cpu.codegen.memory import Lanes, is_dense
from tiledialect.backend.cpu.codegen.row_reductions import RowReductions
from tiledialect.backend.cpu.codegen.threads import TASK, Tail
from tiledialect.backend.cpu.codegen.vectors import Scope, Span, transposable
from tiledialect.backend.cpu.narrow_floats import as_integers
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.normal_form import Kernel, parameter, reduction_in
from tiledialect.backend.kernels.terms import bytes_per_element, loads, nodes
from tiledialect.symbolic.expr import Dim, Operand, bounds, ceildiv, clip
from tiledialect.symbolic.products import product

# So many elements take some microseconds, against a tenth of one for claiming a task.
_TASK_ELEMENTS = 2**14
# A sum waits for its last step, so several vectors of them run side by side.
_SUMS_IN_FLIGHT = 4
_TRANSPOSED_COST, _TYPICAL_LENGTH = 3, 256
_LONG_COPY_BYTES = 2**15
TAIL_WORDS = -2, -1


class Compiled(NamedTuple):
    function: Any
    tasks: Dim
    """Their number is stated in terms of the kernel's operands."""
    panel_bytes: int
    most_parts: int
    """A task can be cut into this many parts. With several, a `Tail` precedes the operands."""


class _Elementwise:
    """One loop for a formula, with the reduction that it may hold."""

    panel_bytes, most_parts = 0, 1

    def __init__(self, kernel: Kernel, processor: Processor) -> None:
        self._kernel, self._reduction = kernel, reduction_in(kernel.term)
        sizes, width = dict(enumerate(kernel.sizes)), processor.vector_bytes // 4
        axis = min(reversed(sizes), key=lambda axis: self._cost(axis, width))
        self._columns = {axis: (length := sizes.pop(axis))}
        rows = sorted(
            sizes, key=lambda row: len(transposable([kernel.term], axis, row, sizes[row]))
        )
        self._rows = {row: sizes[row] for row in rows} or {NO_AXIS: 1}
        is_streaming = all(each.affine.stride(axis) in (0, 1) for each in loads(kernel.term))
        self.lanes = width * (_SUMS_IN_FLIGHT if self._reduction and is_streaming else 1)
        if is_streaming and processor.masks_are_free and self.lanes == width:
            # A long formula waits for its own steps, so it runs on two vectors side by side.
            self.lanes *= 1 + any(each.op == "math" for each in nodes(kernel.term))
        while isinstance(length, int) and (
            self.lanes >= 2 * length or self.lanes > max(length, width)
        ):
            self.lanes //= 2
        steps = clip(product(self._reduction.detail if self._reduction else ()), 1, None)
        share, together = _TASK_ELEMENTS // steps, 1 if is_streaming or self._reduction else width
        self._width = clip(share // (together * self.lanes), 1, None) * self.lanes
        self._height = clip(share // clip(length * together, 1, None), 1, None) * together
        self._across = ceildiv(length, self._width)
        self.tasks = self._across * ceildiv(product(self._rows.values()), self._height)

    @property
    def _is_long_copy(self) -> bool:
        term, ((axis, length),) = self._kernel.term, self._columns.items()
        if term.op != "load" or term.bits < 8 or term.operands:
            return False
        is_contiguous = self._kernel.place.stride(axis) == term.affine.stride(axis) == 1
        return is_contiguous and bounds(length)[0] * term.bits >= 8 * _LONG_COPY_BYTES

    @property
    def _gathers_columns(self) -> bool:
        """Whether all rows pick the same columns, so that a strip of them needs its places once."""
        offsets = [offset for each in loads(self._kernel.term) for offset in each.operands]
        picks = any(each.axes == self._columns.keys() for each in nodes(*offsets))
        return picks and self._reduction is None

    def _cost(self, axis: int, width: int) -> float:
        """Estimates the cost of an element if lanes run across this axis."""
        kernel, size = self._kernel, self._kernel.sizes[axis]
        length = size if isinstance(size, int) else _TYPICAL_LENGTH
        inner = kernel.term if self._reduction is None else self._reduction
        along = (
            {-len(inner.detail): inner.detail[-1]}
            if self._reduction and inner.detail
            else dict(enumerate(kernel.sizes))
        )
        staged = {
            each for other, n in along.items() for each in transposable([inner], axis, other, n)
        }
        cost = len(nodes(inner)) / 2
        for each in loads(inner):
            is_gather = any(axis in offset.axes for offset in each.operands)
            is_plain = each.affine.stride(axis) in (0, 1) and not is_gather
            cost += (
                1
                if is_plain
                else _TRANSPOSED_COST
                if each in staged or each.affine.stride(axis) == 2
                else width
            )
        if (stride := kernel.place.stride(axis)) != 1:
            is_near = is_dense(stride, bytes_per_element(kernel.term.type))
            cost += 1 if self._reduction else _TRANSPOSED_COST if is_near else width
        return cost * -(-length // width) * width / length

    def write(self, blocks: Blocks, task: Index, tail: Tail) -> None:
        scope, (length,) = blocks.scope, self._columns.values()
        code, number = scope.code, scope.number
        top = task // number(self._across) * number(self._height)
        left = task % number(self._across) * number(self._width)
        bottom = code.least(top + number(self._height), number(product(self._rows.values())))
        right = code.least(left + number(self._width), number(length))
        multiple = gcd(length, self.lanes) if isinstance(length, int) else 1
        kernel, write = self._kernel, blocks.copy if self._is_long_copy else blocks.write
        if self._gathers_columns:
            write = partial(blocks.write_strips, width=self.lanes)
        rows, columns = Span(self._rows, top, bottom), Span(self._columns, left, right, multiple)
        write(rows, columns, parameter(0, kernel.term.type), kernel.place, kernel.term)


def packed_form(kernel: Kernel, processor: Processor) -> Depthwise | PackedContraction | None:
    """Returns the form of a kernel that reads one factor from packed panels, if it has one."""
    return Depthwise.of(kernel, processor) or PackedContraction.of(kernel, processor)


def compile_kernel(module: Any, name: str, kernel: Kernel, processor: Processor) -> Compiled:
    lowered = kernel._replace(term=as_integers(kernel.term, processor))
    form = (
        packed_form(kernel, processor)
        or RowReductions.of(lowered, processor)
        or _Elementwise(lowered, processor)
    )
    code = Code(module, name, TASK)
    operands, task, thread = code.arguments
    pointers = {}
    for buffer in (parameter(0, lowered.term.type), *[t.detail[0] for t in loads(lowered.term)]):
        if buffer.constant is not None:
            pointers[buffer] = code.constant(buffer.constant)
        elif isinstance(buffer.count, Operand):
            pointers[buffer] = code.pointer(operands, buffer.count.position)
    if kernel.kept_panels is not None:
        pointers[parameter(kernel.kept_panels, "i8")] = code.pointer(operands, kernel.kept_panels)
    numbers: dict[Dim, Index] = {n: code.word(operands, n.position) for n in _numbers_of(kernel)}

    def number(dim: Dim) -> Index:
        return Evaluator(code, numbers.__getitem__)(dim)

    scope = Scope(code, processor, thread, number, pointers, Lanes(code, form.lanes))
    tail = Tail(*[code.word(operands, position) for position in TAIL_WORDS])
    form.write(Blocks(scope), task, tail)
    return Compiled(code.finish(), form.tasks, form.panel_bytes, form.most_parts)


def _numbers_of(kernel: Kernel) -> list[Operand]:
    dims = [*kernel.sizes, *kernel.place.dims]
    for term in nodes(kernel.term):
        dims += term.affine.dims if term.op in ("load", "index") else ()
        dims += term.detail if term.op == "reduce" else ()
    return [dim for dim in dict.fromkeys(dims) if isinstance(dim, Operand)]
