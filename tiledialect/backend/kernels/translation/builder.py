"""Appends statements, and decides which formulas go to memory and which are fused."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.calls import reachable_ops
from tiledialect.analysis.holes import Holes
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.backend.kernels.contractions import contraction_in
from tiledialect.backend.kernels.sizes import Variable
from tiledialect.backend.kernels.statements import Check, Message, Read, Statement, Write
from tiledialect.backend.kernels.terms import (
    FALSE,
    TRUE,
    Buffer,
    Part,
    Term,
    accumulator,
    dim_of,
    index,
    load,
    loads,
    nodes,
    reduced_axes,
    reduction,
    reindexed,
)
from tiledialect.backend.kernels.translation.scalars import resized
from tiledialect.backend.kernels.translation.values import Value, shifted
from tiledialect.geometry.dim_box import DimBox
from tiledialect.indices import IndexValue
from tiledialect.runtime.elements import Array
from tiledialect.runtime.faults import Fault, Misfit
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, Expr, bounds, clip, substitute
from tiledialect.symbolic.order import at_most
from tiledialect.symbolic.products import product
from tiledialect.target.cost import EXPENSIVE, Level, is_cheap_to_recompute
from tiledialect.tensors import is_tensor, shape_of

_FREE = ("const", "undefined", "index", "load", "bitcast", "zext", "sext", "trunc", "fpext")
_EXPENSIVE = ("math", "fdiv", "sdiv", "udiv", "srem", "urem")
# Past these, a fused loop runs out of registers and of streams that the processor prefetches.
_MOST_NODES, _MOST_LOADS = 128, 10
_LONGEST_EXPRESSION = 40


def _instructions(term: Term) -> int:
    """A CPU rounds to f16 by one instruction, and to other narrow floats by many."""
    is_rounding = term.op == "fptrunc" and term.type not in ("f16", "f32")
    if is_rounding or term.op in _EXPENSIVE or term.detail == "sqrt":
        return EXPENSIVE
    return term.op not in _FREE


def is_cheap(term: Term) -> bool:
    """Whether to compute it for each use. It may keep only one tensor of its own size alive."""
    if term.reduces:
        return False
    every = nodes(term)
    read = [each for each in every if each.op == "load"]
    large = [each for each in read if each.axes == term.axes or each.operands]
    if large[1:] or any(each.operands and each.detail[0].constant is None for each in read):
        return False
    return is_cheap_to_recompute(sum(map(_instructions, every)), Level.CACHE)


def is_large(term: Term) -> bool:
    every = nodes(term)
    return len(every) > _MOST_NODES or sum(each.op == "load" for each in every) > _MOST_LOADS


def without_unit_axes(term: Term, shape: Dims) -> Term:
    return reindexed(term, {axis: Affine() for axis, size in enumerate(shape) if size == 1})


def _without_units(place: Affine, sizes: Dims) -> Affine:
    return place.at({axis: Affine() for axis, size in enumerate(sizes) if size == 1})


def _place_in(layout: Affine, at: Sequence[Affine], sizes: Dims) -> Affine:
    return _without_units(layout.at(dict(enumerate(at))), sizes)


class Builder:
    sums_in_blocks = True
    """Whether a sum keeps to its `tile.sum_block`."""
    sums_in_place = True
    """Whether an `scf.for` may carry a tile inside the tensor that the tile is then put into."""
    fills_borders = True
    """Whether a constant around a tile is written border by border, by a kernel for each."""
    copies_calls = True
    """Whether a call may be a copy of an earlier one. That needs buffers to be all alike."""

    def __init__(
        self, op: FuncOp, constants: dict[Operation, Array | None], valids: ValidShapes
    ) -> None:
        self.valids, self.holes = valids, Holes(reachable_ops(op), valids)
        self.op: Operation = op
        """This op is being translated."""
        self.block: list[Statement] = []
        self.values: dict[SSAValue, Value] = {}
        self.varying: dict[Operation, Any] = {}
        """This remembers what varies in each loop, so that no nest is translated many times."""
        self.constants = constants
        self._numbers: ChainMap[Term, Dim] = ChainMap()

    def __getitem__(self, value: SSAValue) -> Value:
        if value not in self.values:
            raise Fault("a value is used before its definition")
        return self.values[value]

    @contextmanager
    def nested(self, block: list[Statement]) -> Iterator[None]:
        outer, op = self.block, self.op
        self.block, self._numbers = block, self._numbers.new_child()
        yield
        self.block, self.op, self._numbers = outer, op, self._numbers.parents

    @contextmanager
    def callee(self, block: list[Statement]) -> Iterator[None]:
        """The statements of a callee depend on its arguments alone."""
        numbers, self._numbers = self._numbers, ChainMap()
        with self.nested(block):
            yield
        self._numbers = numbers

    def passed(self, value: Value) -> Value:
        """A number that the caller has read keeps its name in the callee."""
        known = self._numbers.get(value.data)
        return value if known is None else replace(value, data=index(known))

    def buffer(self, term: Term, shape: Dims) -> Buffer:
        """Returns a buffer that holds these elements in row-major order, and no others."""
        term, dense, count = without_unit_axes(term, shape), Affine.dense(shape), product(shape)
        if term.op == "load" and not term.operands and term.affine == dense:
            source: Buffer = term.detail[0]
            if source.count == count:
                return source
        target = Buffer(term.type, count, self.op, shape=shape)
        self.block.append(Write(target, None, shape, dense, term, self.op))
        return target

    def stored(self, term: Term, shape: Dims) -> Term:
        """Returns the elements as a plain load. Axes along which they are equal take no memory."""
        if term.op == "load" and not term.operands:
            return term
        kept = [
            size if i in term.axes or not at_most(1, size) else 1 for i, size in enumerate(shape)
        ]
        return load(self.buffer(term, tuple(kept)), Affine.dense(tuple(kept)))

    def reusable(self, term: Term, shape: Dims) -> Term:
        return term if is_cheap(term) else self.stored(term, shape)

    def shared(self, value: Value) -> Value:
        """Prepares a value whose elements are used more than once."""
        data, mask = (self.reusable(term, value.shape) for term in (value.data, value.mask))
        return replace(value, data=data, mask=mask)

    def as_factor(self, value: Value) -> Value:
        """A CPU reads a stored factor where it lies, and would pack a formula for each use."""
        every = nodes(value.data)
        is_computed = any(map(_instructions, every)) and any(each.op == "load" for each in every)
        return replace(value, data=self.stored(value.data, value.shape)) if is_computed else value

    def before_transposing(self, value: Value) -> Value:
        """Fused with a transpose, a contraction would exchange its factors and pack the other."""
        found = contraction_in(value.data)
        return self.unreduced(value) if found and found.m and found.n else value

    def unreduced(self, value: Value) -> Value:
        """Stores a reduction, so that it can be used inside another or beside one."""
        if not value.data.reduces:
            return value
        return replace(value, data=self.stored(value.data, value.shape))

    def fusable(self, values: Sequence[Value]) -> list[Value]:
        """Stores all reductions but the last, since a kernel has only one."""
        last = next((value for value in reversed(values) if value.data.reduces), None)
        apart = {value: value if value is last else self.unreduced(value) for value in values}
        return [apart[value] for value in values]

    def _located(self, term: Term, shape: Dims) -> tuple[Buffer, Affine, tuple[Part, ...]]:
        """Returns a buffer to update a tensor in, its place there, and the parts around it."""
        term = without_unit_axes(term, shape)
        parts = term.detail[0].parts if term.op == "load" and not term.operands else ()
        for depth, part in enumerate(parts, 1):
            if (part.place, part.shape) == (term.affine, shape):
                return term.detail[0], part.place, parts[:depth]
        return self.buffer(term, shape), Affine.dense(shape), ()

    def parts_for(self, whole: Term, shape: Dims, box: DimBox) -> tuple[Part, ...]:
        """Returns the parts for a loop that is to carry this box of a tensor where it lies."""
        source, layout, around = self._located(whole, shape)
        return *around, Part(_place_in(layout, shifted(box.offset), box.size), box.size, source)

    def updated(self, old: Term, shape: Dims, at: Sequence[Affine], new: Term, sizes: Dims) -> Term:
        """Returns `old` with `new` at these indices."""
        if old is new and not old.axes:
            return old
        source, layout, around = self._located(old, shape)
        return load(self.written(source, _place_in(layout, at, sizes), new, sizes, around), layout)

    def written(
        self, source: Buffer, place: Affine, new: Term, sizes: Dims, around: tuple[Part, ...]
    ) -> Buffer:
        """Returns `source` with `new` at this place, which lies inside the parts `around`."""
        new = without_unit_axes(new, sizes)
        if new.op == "load" and not new.operands:
            there: Buffer = new.detail[0]
            if there is source and new.affine == place:
                return source
            for part in (part for part in there.parts if part.place == new.affine):
                is_returned = (
                    part.enclosing is source and _without_units(place, part.shape) == part.place
                )
                if is_returned or (part in around and (part.place, part.shape) == (place, sizes)):
                    return there
        # A tile that is made from other parts of the tensor is finished before it is written.
        if any(each.detail[0] is source and each is not load(source, place) for each in loads(new)):
            aside = Buffer(new.type, product(sizes), self.op, shape=sizes)
            self.block.append(Write(aside, None, sizes, Affine.dense(sizes), new, self.op))
            new = load(aside, Affine.dense(sizes))
        target = Buffer(source.type, source.count, self.op, parts=around, shape=source.shape)
        self.block.append(Write(target, source, sizes, place, new, self.op))
        return target

    def read(self, buffer: Buffer, lo: float = -inf, hi: float = inf) -> Dim:
        self.block.append(Read(variable := Variable(lo, hi), buffer))
        return variable

    def number(self, term: Term, is_signed: bool = True) -> Dim:
        """Turns an integer scalar into a size, an offset or a condition for the host."""
        if term.op == "load" and not term.operands and isinstance(term.affine.constant, int):
            constant = term.detail[0].constant
            if constant is not None and term.type == "i64" and term.affine.constant < constant.size:
                return int(constant.view("int64")[term.affine.constant])
        is_signed = is_signed and term.type != "i1"
        wide = index(term.detail) if term.op == "const" and not is_signed else term
        wide = resized(wide, "i64", is_signed)
        if (dim := dim_of(wide)) is not None:
            return dim
        if wide not in self._numbers:
            self._numbers[wide] = self.read(self.buffer(wide, ()))
        return self._numbers[wide]

    def integer(self, value: Value, is_signed: bool = True) -> Dim:
        return self.number(value.mask.select(value.data, value.data.like(0)), is_signed)

    def dims(self, entries: Iterable[Dim]) -> Dims:
        """Resolves the entries that an op states, which may name `index` values."""

        def resolved(leaf: Dim) -> Dim:
            return self.integer(self[leaf.value]) if isinstance(leaf, IndexValue) else leaf

        return tuple([substitute(entry, resolved) for entry in entries])

    def short(self, dim: Dim) -> Dim:
        """Keeps an expression from growing along a chain of ops."""
        if not isinstance(dim, Expr) or dim.size <= _LONGEST_EXPRESSION:
            return dim
        return self.read(self.buffer(index(dim), ()), *bounds(dim))

    def require(
        self,
        holds: Iterable[Dim],
        *message: str | Dims,
        unless: Iterable[Dim] = (),
        fault: type[Fault] = Misfit,
    ) -> None:
        """Checks that each of `holds` is at least 0, or else that one of `unless` is."""
        unproved = tuple([dim for dim in dict.fromkeys(holds) if not at_most(0, dim)])
        exceptions = tuple([dim for dim in unless if bounds(dim)[1] >= 0])
        if unproved and not any(at_most(0, dim) for dim in exceptions):
            self.block.append(Check(unproved, exceptions, fault, message, self.op))

    def same(self, sizes: Sequence[Dim], *message: str | Dims) -> Dim:
        """Checks that the sizes are equal, and returns the simplest."""
        best = min(sizes, key=lambda size: 0 if isinstance(size, int) else size.size)
        for size in dict.fromkeys(sizes):
            if size != best:
                self.block.append(Check((size - best, best - size), (), Misfit, message, self.op))
        return best

    def unmasked(self, value: Value, declared: SSAValue) -> Value:
        """Drops the mask, and the valid shape too, as far as the analysis of holes allows."""
        if self.holes.counts_as_defined(declared):
            return value if value.is_whole else Value.of(value.data, value.shape)
        if value.mask is TRUE or self.holes.may_have_holes(declared):
            return value
        return Value(value.shape, value.data, value.valid)

    def typed(self, value: Value, declared: SSAValue) -> Value:
        """Checks the sizes that the value's type states, and gives it those."""
        stated = shape_of(declared) if is_tensor(declared) else None
        if stated is None:
            return value
        if len(stated) != len(value.shape):
            raise Misfit(f"a tensor of rank {len(value.shape)} does not fit {declared.type}")
        if all(size in (None, own) for size, own in zip(stated, value.shape, strict=True)):
            return value
        problem = "the shape ", value.shape, f" does not fit {declared.type}"
        shape = tuple(
            own if size is None else self.same([size, own], *problem)
            for size, own in zip(stated, value.shape, strict=True)
        )
        return value.with_equal_shape(shape)

    def natural(self, sizes: Sequence[Dim]) -> Dims:
        self.require(sizes, "the size ", tuple(sizes), " is below 0")
        return tuple([max(size, 0) if isinstance(size, int) else size for size in sizes])

    def forbid(self, failing: Term, sizes: Dims, fault: type[Fault], message: Message) -> None:
        """Ends the run if the condition holds for any indices below `sizes`."""
        if failing is FALSE:
            return
        if failing.reduces:
            failing = self.stored(failing, sizes)
        axes = sorted(failing.axes)
        inside = dict(zip(axes, map(Affine.along, reduced_axes(len(axes))), strict=True))
        step = accumulator(0, "i1") | reindexed(failing, inside)
        # An empty axis along which the condition does not vary must keep it from being read.
        lengths = [sizes[axis] for axis in axes]
        lengths += [clip(size, 0, 1) for axis, size in enumerate(sizes) if axis not in failing.axes]
        anywhere = reduction(tuple(lengths), [step], [FALSE]) if lengths else failing
        self.require([-self.number(anywhere)], *message, fault=fault)

    def limited(self, value: Value, valid: Dims) -> Value:
        """Gives the value another valid shape, outside of which nothing is defined."""
        if valid == value.valid:
            return value
        problem = ("the valid shape ", valid, " does not fit the shape ", value.shape)
        if len(valid) != len(value.shape):
            raise Misfit(
                f"a valid shape of {len(valid)} entries is for a rank of {len(value.shape)}"
            )
        self.require([*valid, *[n - v for n, v in zip(value.shape, valid, strict=True)]], *problem)
        if valid == value.shape:
            return replace(value, valid=valid, mask=value.defined)
        if value.is_defined_in(DimBox.whole(valid)):
            return Value(value.shape, value.data, valid)
        return Value(value.shape, value.data, valid, value.mask_within(valid))
