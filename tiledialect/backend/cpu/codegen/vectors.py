"""Evaluates a formula for several elements at once, one in each lane.

Lanes never meet: a sum adds in the order of its program, whatever the vector's width.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple

from llvmlite import ir

from tiledialect.backend.cpu.codegen import avx512
from tiledialect.backend.cpu.codegen.code import (
    I1,
    I32,
    Code,
    Index,
    Number,
    scalar_type,
    splat,
    value_of,
)
from tiledialect.backend.cpu.codegen.memory import Lanes, transposer
from tiledialect.backend.cpu.codegen.threads import has_ended
from tiledialect.backend.cpu.extremes import on_integers
from tiledialect.backend.cpu.narrow_floats import rounded_to_bf16
from tiledialect.backend.cpu.processor import LIBM, Processor
from tiledialect.backend.kernels.terms import (
    Buffer,
    Term,
    bytes_per_element,
    loads,
    nodes,
    reduced_axes,
)
from tiledialect.backend.kernels.vector_math import formula
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, bounds

_CASTS = [
    "trunc",
    "zext",
    "sext",
    "fptrunc",
    "fpext",
    "bitcast",
    "fptosi",
    "fptoui",
    "sitofp",
    "uitofp",
]
_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# A reduction of more steps looks whether the run has been cancelled.
_STEPS_UNWATCHED = 2**16
_LEAST_TRANSPOSED = 4


def transposable(terms: Iterable[Term], across: int, along: int, length: Dim) -> list[Term]:
    """Returns the loads whose lanes lie apart, but are each contiguous along another axis."""
    return [
        each
        for each in loads(*terms)
        if not each.operands
        and each.affine.stride(along) == 1
        and each.affine.stride(across) not in (0, 1)
        and bounds(length)[1] >= _LEAST_TRANSPOSED
    ]


def _is_long(sizes: Mapping[int, Dim]) -> bool:
    return prod(bounds(size)[1] for size in sizes.values()) > _STEPS_UNWATCHED


def _dependent(roots: Sequence[Term], is_source: Callable[[Term], bool]) -> set[Term]:
    found: set[Term] = set()
    for term in nodes(*roots, enters=lambda term: term.op != "reduce"):
        if is_source(term) or (term.op != "reduce" and found.intersection(term.operands)):
            found.add(term)
    return found


class Span(NamedTuple):
    """A range of the row-major positions in some axes."""

    sizes: Mapping[int, Dim]
    first: Index
    end: Index
    multiple: int = 1
    """The length of the span is surely a multiple of this."""

    @property
    def axis(self) -> int:
        return list(self.sizes)[-1]


def indices_at(scope: Scope, sizes: Mapping[int, Dim], position: Index) -> dict[int, Index]:
    indices, axes = {}, list(sizes)
    for axis in reversed(axes[1:]):
        size = scope.number(sizes[axis])
        position, indices[axis] = position // size, position % size
    return indices | dict.fromkeys(axes[:1], position)


@contextmanager
def runs(scope: Scope, span: Span) -> Iterator[tuple[Scope, Index, Index]]:
    """Loops over the parts of the span that lie along its last axis."""
    if len(span.sizes) == 1:
        yield scope, span.first, span.end
        return
    code, (*outer, (_, length)) = scope.code, span.sizes.items()
    size = scope.number(length)
    with code.count(span.first // size, (span.end + size - 1) // size) as run:
        first, end = (
            code.greatest(span.first - run * size, 0),
            code.least(span.end - run * size, size),
        )
        yield scope.at(indices_at(scope, dict(outer), run)), first, end


@dataclass
class Scope:
    """A place in a kernel. `axis` runs across the lanes, from its entry in `position`."""

    code: Code
    processor: Processor
    thread: Any
    number: Callable[[Dim], Index]
    pointers: dict[Buffer, Any]
    lanes: Lanes
    axis: int = 0
    position: Mapping[int, Index] = field(default_factory=dict)
    values: dict[Term, Any] = field(default_factory=dict)

    def at(self, position: Mapping[int, Index], lanes: Lanes | None = None) -> Scope:
        moved = {**self.position, **position}
        return replace(self, position=moved, lanes=lanes or self.lanes, values=dict(self.values))

    def offset(self, affine: Affine) -> Index:
        steps = (self.position[axis] * self.number(stride) for axis, stride in affine.terms)
        return sum(steps, self.number(affine.constant))

    def address(self, buffer: Buffer, affine: Affine, further: Index = 0) -> Any:
        offset = (self.offset(affine) + further) * bytes_per_element(buffer.type)
        return self.code.moved(self.pointers[buffer], offset)

    def store(self, target: Buffer, place: Affine, term: Term) -> None:
        self.lanes.store(
            self(term), self.address(target, place), self.number(place.stride(self.axis))
        )

    def hoist(self, roots: Sequence[Term], axes: Iterable[int]) -> None:
        """Evaluates what stays the same in a loop over these axes."""
        moving = set(axes)
        varying = _dependent(roots, lambda t: t.op == "accumulator" or bool(t.axes & moving))
        for term in nodes(*roots, enters=lambda term: term.op != "reduce"):
            if term not in varying:
                self(term)

    def __call__(self, root: Term) -> Any:
        values = self.values
        for term in nodes(root, enters=lambda term: term.op != "reduce" and term not in values):
            if term not in values:
                operands = [] if term.op == "reduce" else [values[each] for each in term.operands]
                values[term] = self._computed(term, operands)
        return values[root]

    def _computed(self, term: Term, operands: Sequence[Any]) -> Any:
        code, builder, op, lanes = self.code, self.code.builder, term.op, self.lanes
        type = lanes.type(term.type)
        if op in ("const", "undefined"):
            return splat(type, term.detail or 0)
        if op == "index":
            return lanes.ramp(self.offset(term.affine), self.number(term.affine.stride(self.axis)))
        if op == "load":
            return self._loaded(term, operands)
        if op == "reduce":
            return self(keyed) if (keyed := on_integers(term)) else self._reduced(term)
        if op == "math":
            names, steps = formula(term.detail, term.type, len(operands))
            return replace(self, values=dict(zip(names, operands, strict=True)))(steps[-1])
        if op == "to_bf16":
            return self._to_bf16(term.operands[0], operands[0])
        if op == "scaled":
            is_native = self.processor.scales_by_powers
            return avx512.scaled(code, *operands[:2]) if is_native else operands[2]
        if op in ("libm", "libm_where"):
            return self._from_libm(term, operands)
        if op == "intrinsic":
            is_zero_poison = [I1(0)] if term.detail in ("ctlz", "cttz") else []
            return code.intrinsic(term.detail, [type], type, *operands, *is_zero_poison)
        if op == "icmp":
            compare = builder.icmp_unsigned if term.detail[0] == "u" else builder.icmp_signed
            return compare(_SIGNS[term.detail[-2:]], *operands)
        if op == "fcmp":
            return builder.fcmp_ordered(term.detail, *operands)
        if op in _CASTS:
            return getattr(builder, op)(*operands, type)
        return getattr(builder, f"{op}_" if op in ("and", "or") else op)(*operands)

    def _loaded(self, term: Term, offsets: Sequence[Any]) -> Any:
        (buffer, place), lanes = term.detail, self.lanes
        further: Index = 0
        stride = self.number(place.stride(self.axis))
        if offsets:
            offset = term.operands[0]
            if self.axis in offset.axes or offset in _dependent(
                [offset], lambda t: t.op == "accumulator"
            ):
                every = self.code.builder.add(lanes.ramp(0, stride), offsets[0])
                return lanes.gather(term.type, self.address(buffer, place), every)
            further = Number(self.code, self.code.builder.extract_element(offsets[0], I32(0)))
        return lanes.load(term.type, self.address(buffer, place, further), stride)

    def _to_bf16(self, term: Term, single: Any) -> Any:
        """The instruction takes a denormal as 0, so a vector that holds one goes the long way."""
        code, builder, type = self.code, self.code.builder, self.lanes.type("i16")
        narrow = builder.bitcast(avx512.to_bf16(code, single), type)
        builder.store(narrow, result := code.local(type))
        with builder.if_then(avx512.has_denormal(code, single), likely=False):
            builder.store(replace(self, values={term: single})(rounded_to_bf16(term)), result)
        return builder.load(result, typ=type)

    def _from_libm(self, term: Term, operands: Sequence[Any]) -> Any:
        code, builder, double = self.code, self.code.builder, ir.DoubleType()
        result = code.local(type := self.lanes.type(term.type))
        builder.store(operands[-1], result)
        with ExitStack() as stack:
            wanted = splat(self.lanes.type("i1"), 1)
            if term.op == "libm_where":
                wanted, *operands = operands[:-1]
                anywhere = code.intrinsic("vector.reduce.or", [wanted.type], I1, wanted)
                stack.enter_context(builder.if_then(anywhere, likely=False))
            lane = value_of(stack.enter_context(code.count(0, self.lanes.count)))
            stack.enter_context(builder.if_then(builder.extract_element(wanted, lane)))
            wide = [builder.fpext(builder.extract_element(each, lane), double) for each in operands]
            found = builder.fptrunc(code.external(LIBM + term.detail, double, *wide), type.element)
            builder.store(
                builder.insert_element(builder.load(result, typ=type), found, lane), result
            )
        return builder.load(result, typ=type)

    def _reduced(self, term: Term) -> Any:
        code, builder, count = self.code, self.code.builder, len(term.operands) // 2
        steps, sizes = (
            term.operands[:count],
            dict(zip(reduced_axes(len(term.detail)), term.detail, strict=True)),
        )
        totals = [code.local(self.lanes.type(each.type)) for each in steps]
        for total, start in zip(totals, term.operands[count:], strict=True):
            builder.store(self(start), total)
        with ExitStack() as stack:
            for length in (self.number(n) for n in term.detail if not isinstance(n, int)):
                stack.enter_context(builder.if_then(code.compare(length, ">", 0)))
            scope = self.at({})
            scope.hoist(steps, sizes)
            if steps[0].op == "block_sum":
                scope.add_in_blocks(steps[0], sizes, totals[0])
            else:
                scope.take_steps(steps, sizes, totals)
        return builder.load(totals[0], typ=self.lanes.type(term.type))

    def take_steps(
        self, steps: Sequence[Term], sizes: Mapping[int, Dim], totals: Sequence[Any]
    ) -> None:
        code, builder, scope, axes = self.code, self.code.builder, self, list(sizes)
        with ExitStack() as stack:
            for axis in axes[:-1]:
                scope = scope.at(
                    {axis: stack.enter_context(code.count(0, self.number(sizes[axis])))}
                )
            if axes:
                first: Index = 0
                end = self.number(sizes[axes[-1]])
                if _is_long(sizes):
                    first = stack.enter_context(code.count(0, end, _STEPS_UNWATCHED))
                    end = code.least(first + _STEPS_UNWATCHED, end)
                    code.return_if(has_ended(code, self.thread))
                staged = transposable(steps, self.axis, axes[-1], sizes[axes[-1]])
                scope = stack.enter_context(scope.walk(axes[-1], first, end, staged))
            for each in (each for each in nodes(*steps) if each.op == "accumulator"):
                scope.values[each] = builder.load(
                    totals[each.detail], typ=self.lanes.type(each.type)
                )
            for total, value in zip(totals, list(map(scope, steps)), strict=True):
                builder.store(value, total)

    def add_in_blocks(self, step: Term, sizes: Mapping[int, Dim], total: Any) -> None:
        code, builder, factors = self.code, self.code.builder, step.operands[1:]
        type, wide = self.lanes.type(factors[0].type), self.lanes.type(step.type)
        # A kernel drops the axes of one element, which may be all.
        sizes = sizes or {-1: 1}
        count: Index = 1
        for size in sizes.values():
            count = count * self.number(size)
        partial, length = code.local(type), step.detail.length or _STEPS_UNWATCHED
        with code.count(0, count, length) as first:
            if _is_long(sizes):
                code.return_if(has_ended(code, self.thread))
            builder.store(splat(type, 0), partial)
            block = Span(sizes, first, code.least(first + length, count))
            staged = transposable(factors, self.axis, block.axis, sizes[block.axis])
            with (
                runs(self, block) as (run, start, end),
                run.walk(block.axis, start, end, staged) as scope,
            ):
                values = [*map(scope, factors), builder.load(partial, typ=type)]
                added = (
                    code.intrinsic("fma", [type], type, *values)
                    if factors[1:]
                    else builder.fadd(*values)
                )
                builder.store(added, partial)
            block_sum = builder.fpext(builder.load(partial, typ=type), wide)
            builder.store(builder.fadd(builder.load(total, typ=wide), block_sum), total)

    def transpose(self, source: Term, to: Any, stride: Index, steps: Index) -> None:
        """Writes the lanes of a load for each of the next steps, `stride` elements apart."""
        size, lanes = bytes_per_element(source.type), self.lanes
        apart = self.number(source.affine.stride(self.axis))
        function = transposer(self.code.module, size, lanes.count)
        active = lanes.count if lanes.active is None else lanes.active
        self.code.call(
            function, to, stride * size, self.address(*source.detail), apart * size, active, steps
        )

    @contextmanager
    def walk(self, axis: int, first: Index, end: Index, staged: Sequence[Term]) -> Iterator[Scope]:
        """Loops along another axis. The staged loads are transposed, a square at a time."""
        code, width = self.code, self.lanes.count
        if not staged or width < _LEAST_TRANSPOSED:
            with code.count(first, end) as step:
                yield self.at({axis: step})
            return
        squares = [
            code.local(scalar_type("i8"), width * width * bytes_per_element(s.type)) for s in staged
        ]
        with code.count(first, end, width) as corner:
            steps = code.least(end - corner, width)
            for source, square in zip(staged, squares, strict=True):
                self.at({axis: corner}).transpose(source, square, width, steps)
            with code.count(0, steps) as step:
                scope = self.at({axis: corner + step})
                for source, square in zip(staged, squares, strict=True):
                    row = code.moved(square, step * (width * bytes_per_element(source.type)))
                    scope.values[source] = self.lanes.load(source.type, row, 1)
                yield scope
