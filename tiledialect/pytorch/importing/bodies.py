"""Builds one `linalg.generic` from its body: what the body reads becomes the op's inputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import reduce

import torch
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.linalg.ops import IndexOp, YieldOp
from xdsl.ir import Block, SSAValue
from xdsl.ir.affine import AffineExpr

from tiledialect.arithmetic.scalars import Scalars
from tiledialect.passes.emitter import INDEX, Emitter
from tiledialect.passes.generics import generic_around
from tiledialect.pytorch.importing.elements import Element
from tiledialect.symbolic.expr import Dim, Dims, Operand, leaves, linear_terms
from tiledialect.tensors import element_of


def loops_in(index: Dim) -> frozenset[int]:
    """An index is a sum of `Operand`s, which stand for loops, and of sizes."""
    return frozenset(each.position for each in leaves(index) if isinstance(each, Operand))


def _terms(index: Dim) -> tuple[dict[int, int], Dim]:
    """Splits an index into the factor of each loop, and the rest."""
    pairs = linear_terms(index)
    factors = {term.position: factor for term, factor in pairs if isinstance(term, Operand)}
    return factors, index - sum(Operand(loop) * factor for loop, factor in factors.items())


class GenericBody:
    def __init__(
        self, emit: Emitter, sizes: Dims, view: Callable[[SSAValue, Dims, Dims], SSAValue]
    ) -> None:
        self._emit, self._sizes, self._view = emit, sizes, view
        self.block = Block()
        self.loops: Dims = tuple([0 if n == 1 else Operand(i) for i, n in enumerate(sizes)])
        self.known: dict[Hashable, Element] = {}
        self._add = Scalars(self.block, i64)
        self._inputs: dict[tuple[SSAValue, tuple[AffineExpr, ...]], SSAValue] = {}

    def number(self, dtype: torch.dtype, number: float) -> Element:
        return Element.number(self.block, dtype, number)

    def _integer(self, index: SSAValue) -> Element:
        return Element(self.block, torch.int64, self._add(arith.IndexCastOp(index, i64)))

    def position(self, index: Dim) -> Element:
        factors, rest = _terms(index)
        parts = [(self._integer(self._add(IndexOp(loop))), n) for loop, n in factors.items()]
        terms = [each if factor == 1 else each * factor for each, factor in parts]
        if not isinstance(rest, int):
            terms.append(self._integer(self._emit.index(rest)))
        elif rest or not terms:
            terms.append(self.number(torch.int64, rest))
        return reduce(Element.__add__, terms)

    def gather(self, value: SSAValue, dtype: torch.dtype, at: list[Element | Dim]) -> Element:
        def index(entry: Element | Dim) -> SSAValue:
            if isinstance(entry, Operand):
                return self._add(IndexOp(entry.position))
            if isinstance(entry, int):
                return self._add(arith.ConstantOp(IntegerAttr(entry, INDEX)))
            number = entry if isinstance(entry, Element) else self.position(entry)
            return self._add(arith.IndexCastOp(number.value, INDEX))

        found = self._add(tensor.ExtractOp(value, list(map(index, at)), element_of(value)))
        return Element.loaded(self.block, dtype, found)

    def load(self, value: SSAValue, shape: Dims, dtype: torch.dtype, at: Dims) -> Element:
        """The input is a view of the box that the loops touch."""
        split = list(map(_terms, at))
        if any(factor < 0 for factors, _ in split for factor in factors.values()):
            return self.gather(value, dtype, list(at))
        offset = tuple([rest for _, rest in split])
        size = tuple([1 + sum((self._sizes[i] - 1) * n for i, n in f.items()) for f, _ in split])
        source = value if size == shape and not any(offset) else self._view(value, offset, size)
        indices = [
            sum((AffineExpr.dimension(i) * n for i, n in factors.items()), AffineExpr.constant(0))
            for factors, _ in split
        ]
        return Element.loaded(self.block, dtype, self._input(source, tuple(indices)))

    def _input(self, value: SSAValue, indices: tuple[AffineExpr, ...]) -> SSAValue:
        if (value, indices) not in self._inputs:
            argument = self.block.insert_arg(element_of(value), len(self._inputs))
            self._inputs[value, indices] = argument
        return self._inputs[value, indices]

    def finish(
        self,
        output: SSAValue,
        dtype: torch.dtype,
        written: Sequence[int | None],
        result: Callable[[Element], Element],
    ) -> SSAValue:
        """`written` has the loop along each axis of the output, which `result` is given."""
        place = tuple(
            [AffineExpr.constant(0) if i is None else AffineExpr.dimension(i) for i in written]
        )
        stated = {index for _, indices in self._inputs for index in indices}.union(place)
        loops = list(map(AffineExpr.dimension, range(len(self._sizes))))
        # As in linalg's pooling, an operand that is never read gives a window its size.
        if unstated := [i for i, loop in enumerate(loops) if loop not in stated]:
            window = self._emit.empty(tuple([self._sizes[i] for i in unstated]), element_of(output))
            self._input(window, tuple([loops[i] for i in unstated]))
        old = self.block.insert_arg(element_of(output), len(self._inputs))
        self.block.add_op(YieldOp(result(Element.loaded(self.block, dtype, old)).for_memory(dtype)))
        for op in reversed(list(self.block.ops)):
            if op.results and op.results[0].first_use is None:
                self.block.erase_op(op)
        operands, indices = zip(*self._inputs, (output, place), strict=True)
        return generic_around(self._emit, self.block, operands, indices, len(loops))
