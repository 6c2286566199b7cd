"""A write in a normal form without its addresses, so that equal ones are compiled once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from tiledialect.backend.kernels.statements import Write
from tiledialect.backend.kernels.terms import Buffer, Term, affines, nodes, reduced_axes, rewritten
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, Operand, substitute
from tiledialect.symbolic.products import product


class Address(NamedTuple):
    buffer: Buffer
    offset: Dim


class Kernel(NamedTuple):
    """A write whose run-time numbers are `Operand`s. A buffer's count is its address operand.

    The first operand is the address of the target.
    """

    sizes: Dims
    place: Affine
    term: Term
    kept_panels: int | None = None
    """This operand is the address of memory in which a contraction keeps its packed weights."""


class Launch(NamedTuple):
    kernel: Kernel
    operands: list[Address | Dim]

    @property
    def numbers(self) -> list[Dim]:
        """The operands, with its offset in place of each address."""
        return [each.offset if isinstance(each, Address) else each for each in self.operands]

    def bound(self, dim: Dim) -> Dim:
        """Turns an expression in the kernel's operands into one of its caller."""
        numbers = self.numbers
        return substitute(dim, lambda s: numbers[s.position] if isinstance(s, Operand) else s)


@cache
def parameter(position: int, type: str) -> Buffer:
    return Buffer(type, Operand(position))


def reduction_in(term: Term) -> Term | None:
    found = [each for each in nodes(term, enters=lambda each: each.reduces) if each.op == "reduce"]
    assert not found[1:]
    return found[0] if found else None


def are_adjacent(affine: Affine, axes: Sequence[int], sizes: dict[int, Dim]) -> bool:
    """Whether one stride walks through these axes."""
    return all(affine.stride(a) == product((affine.stride(b), sizes[b])) for a, b in pairwise(axes))


def _merged(axes: Sequence[int], sizes: dict[int, Dim], every: Sequence[Affine]) -> list[list[int]]:
    groups: list[list[int]] = []
    for axis in (axis for axis in axes if sizes[axis] != 1):
        if groups and all(are_adjacent(each, (groups[-1][-1], axis), sizes) for each in every):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups


def launch_of(write: Write) -> Launch:
    """Sorts the axes by their strides in the target, and merges those that lie back to back."""
    reduction, place = reduction_in(write.term), write.place
    inner = reduction.detail if reduction else ()
    sizes = dict(enumerate(write.sizes)) | dict(zip(reduced_axes(len(inner)), inner, strict=True))
    every, order = [place, *affines(write.term)], list(range(len(write.sizes)))
    if all(isinstance(stride, int) for _, stride in place.terms):
        order.sort(key=lambda axis: -abs(place.stride(axis)))  # type: ignore[arg-type]
    parallel, reduced = (_merged(axes, sizes, every) for axes in (order, reduced_axes(len(inner))))
    renamed = {group[-1]: axis for axis, group in enumerate(parallel)}
    renamed |= {group[-1]: -1 - axis for axis, group in enumerate(reduced)}
    operands: dict[Address | Dim, int] = {Address(write.target, place.constant): 0}

    def number(dim: Dim) -> Dim:
        return dim if isinstance(dim, int) else Operand(operands.setdefault(dim, len(operands)))

    def abstract(affine: Affine, base: Dim = 0) -> Affine:
        strides = {renamed[a]: number(stride) for a, stride in affine.terms if a in renamed}
        return Affine.of(base, strides)

    def lengths(groups: Sequence[Sequence[int]]) -> Dims:
        return tuple([number(product(sizes[axis] for axis in group)) for group in groups])

    def detail_of(term: Term) -> Any:
        if term.op == "load":
            position = operands.setdefault(
                Address(term.detail[0], term.affine.constant), len(operands)
            )
            return parameter(position, term.type), abstract(term.affine)
        if term.op == "index":
            return abstract(term.affine, number(term.affine.constant))
        return lengths(reduced) if term.op == "reduce" else term.detail

    kernel = Kernel(lengths(parallel) or (1,), abstract(place), rewritten(write.term, detail_of))
    return Launch(kernel, list(operands))
