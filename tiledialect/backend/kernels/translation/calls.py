"""Copies the statements of a call for a later call that differs only in its buffers.

Copying takes a small part of the time of translating, which matters for a stack of equal layers.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tiledialect.backend.kernels.normal_form import parameter
from tiledialect.backend.kernels.sizes import Counter, Variable
from tiledialect.backend.kernels.statements import (
    Branch,
    Carried,
    Check,
    Merged,
    Read,
    Statement,
    Write,
    variables_of,
    walk,
)
from tiledialect.backend.kernels.terms import Buffer, Part, Term, loads, rewritten
from tiledialect.backend.kernels.translation.values import Value
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims


def form_of_arguments(arguments: Sequence[Value]) -> tuple[Hashable, list[Buffer]]:
    """Returns all that a translation can depend on, and the buffers that it has numbers for."""
    read = [each.detail[0] for v in arguments for each in loads(v.data, v.mask)]
    # A translation looks into a constant, and follows a tile to the buffer that it lies in.
    free = [] if any(each.parts for each in read) else [b for b in read if b.constant is None]
    numbers = {buffer: number for number, buffer in enumerate(dict.fromkeys(free))}

    def numbered(term: Term) -> Any:
        if term.op != "load" or term.detail[0] not in numbers:
            return term.detail
        return parameter(numbers[term.detail[0]], term.type), term.affine

    values = [
        (v.shape, v.valid, v.is_exact, rewritten(v.data, numbered), rewritten(v.mask, numbered))
        for v in arguments
    ]
    return (*values, *[(each.count, each.shape) for each in numbers]), list(numbers)


class TranslatedCall(NamedTuple):
    buffers: list[Buffer]
    """The arguments read these."""
    body: list[Statement]
    results: list[Value]

    def copied(self, buffers: Sequence[Buffer]) -> "TranslatedCall":
        """Returns the call for other arguments of its form, with new buffers and variables."""
        copier = _Copier(dict(zip(self.buffers, buffers, strict=True)), self.body)
        body = copier.block(self.body)
        return TranslatedCall(list(buffers), body, list(map(copier.value, self.results)))


class _Copier:
    def __init__(self, arguments: dict[Buffer, Buffer], body: list[Statement]) -> None:
        self._buffers, self._dims = arguments, dict[Dim, Dim]()
        defined = [each for statement in walk(body) for each in variables_of(statement)]
        self._names = {each.text for each in defined}
        # Names are given in order, so the copy's expressions have their terms in the same order.
        for old in sorted(defined, key=str):
            self._dims[old] = (
                Counter(*self._all((old.first, old.end, old.step)))
                if isinstance(old, Counter)
                else Variable(old.lo, old.hi)
            )

    def _dim(self, dim: Dim) -> Any:
        if isinstance(dim, int) or self._names.isdisjoint(dim.symbols):
            return dim
        if dim not in self._dims:
            self._dims[dim] = dim.rebuild(self._all(dim.operands))
        return self._dims[dim]

    def _all(self, dims: Iterable[Dim]) -> Dims:
        return tuple(map(self._dim, dims))

    def _affine(self, affine: Affine) -> Affine:
        factors = {loop: self._dim(factor) for loop, factor in affine.terms}
        return Affine.of(self._dim(affine.constant), factors)

    def _used(self, buffer: Buffer) -> Buffer:
        return self._buffers.get(buffer, buffer)

    def _defined(self, buffer: Buffer) -> Buffer:
        parts = [
            Part(self._affine(each.place), self._all(each.shape), self._used(each.enclosing))
            for each in buffer.parts
        ]
        shape = buffer.shape and self._all(buffer.shape)
        new = replace(buffer, count=self._dim(buffer.count), parts=tuple(parts), shape=shape)
        self._buffers[buffer] = new
        return new

    def _detail(self, term: Term) -> Any:
        if term.op == "load":
            return self._used(term.detail[0]), self._affine(term.affine)
        if term.op == "index":
            return self._affine(term.affine)
        return self._all(term.detail) if term.op == "reduce" else term.detail

    def value(self, value: Value) -> Value:
        data, mask = (rewritten(each, self._detail) for each in (value.data, value.mask))
        return Value(self._all(value.shape), data, self._all(value.valid), mask, value.is_exact)

    def block(self, block: list[Statement]) -> list[Statement]:
        return list(map(self._statement, block))

    def _statement(self, old: Statement) -> Statement:
        if isinstance(old, Write):
            return Write(
                self._defined(old.target),
                old.old and self._used(old.old),
                self._all(old.sizes),
                self._affine(old.place),
                rewritten(old.term, self._detail),
                old.op,
            )
        if isinstance(old, Read):
            return Read(self._dim(old.variable), self._used(old.buffer))
        if isinstance(old, Check):
            message = tuple([p if isinstance(p, str) else self._all(p) for p in old.message])
            return Check(self._all(old.holds), self._all(old.unless), old.fault, message, old.op)
        if isinstance(old, Branch):
            sides = list(map(self.block, old.sides))
            merged = [
                Merged(self._defined(result), tuple(map(self._used, yields)))
                for result, yields in old.merged
            ]
            return Branch(self._dim(old.condition), sides, merged, old.op)
        arguments = [self._defined(each.argument) for each in old.carried]
        body = self.block(old.body)
        carried = [
            Carried(
                self._used(each.init),
                argument,
                self._used(each.yielded),
                self._defined(each.result),
                each.is_disjoint,
            )
            for each, argument in zip(old.carried, arguments, strict=True)
        ]
        counters = list(map(self._dim, old.counters))
        repeats = None if old.repeats is None else self._dim(old.repeats)
        return replace(old, counters=counters, carried=carried, body=body, repeats=repeats)
