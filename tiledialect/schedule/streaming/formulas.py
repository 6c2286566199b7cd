"""Holds the arithmetic of several ops on one element as a value, which equal layers can share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, i1
from xdsl.ir import Operation, SSAValue

from tiledialect.limits import MAX_FORMULA_SIZE
from tiledialect.tensors import element_bytes, element_of
from tiledialect.upstream.syntax.scalar import predicate_of

FLOAT_CASTS = ("arith.extf", "arith.truncf")


class NoRepair(Exception):
    """The message says why, in words for the user."""


class Formula(NamedTuple):
    op: str
    """This is the name of a scalar op, or `number`, or `leaf`."""
    operands: tuple[Formula, ...] = ()
    detail: float | str = ""
    """This is the number, the name of the leaf, or the predicate."""
    is_condition: bool = False

    def parts(self) -> Iterator[Formula]:
        yield self
        for operand in self.operands:
            yield from operand.parts()


REDUCED = Formula("leaf", detail="r")
"""This stands for the result of the reduction that a term waits for."""


class Repair(NamedTuple):
    """A sum that was taken at `old` is multiplied by `exp(rate * (old - new))`."""

    is_ratio: bool
    """If true, the sum is multiplied by `(old / new) ** rate` instead."""
    rate: Fraction
    is_binary: bool = False
    """If true, the exponential has the base 2."""
    vanishes: bool = False
    """If true, an element of -inf adds nothing to the sum."""
    is_nan_if_empty: bool = False
    """If true, the sum is NaN where the maximum ends as -inf, or for a ratio as 0."""
    is_bounded: bool = False
    """If true, the maximum alone bounds the terms, so that no other data can make them large."""
    is_normaliser: bool = False
    """If true, the maximum's own term is also never 0, so the sum is neither tiny nor huge."""

    @property
    def stand_in(self) -> int:
        """The terms read this in place of a maximum that is still -inf, or for a ratio still 0."""
        return int(self.is_ratio)


def number_of(value: SSAValue) -> float | None:
    """Gives the number in a constant scalar, or in a constant tensor that repeats one element."""
    stated: object = value.owner.value if isinstance(value.owner, arith.ConstantOp) else None
    if isinstance(stated, DenseIntOrFPElementsAttr) and len(stated):
        raw, width = stated.data.data, element_bytes(value)
        is_splat = memoryview(raw)[width:] == memoryview(raw)[: len(raw) - width]
        stated = next(iter(stated.iter_attrs())) if is_splat else None
    if not isinstance(stated, FloatAttr | IntegerAttr):
        return None
    number: float = stated.value.data
    return abs(number) if element_of(value) == i1 else number


def formula_of(
    value: SSAValue, given: Mapping[SSAValue, Formula], leaf: Callable[[SSAValue], Formula]
) -> Formula:
    """Gives the formula of a value in a body. `given` starts with the arguments of that body.

    Over the reals, a cast between floats does nothing.
    """
    left = MAX_FORMULA_SIZE

    def build(value: SSAValue) -> Formula:
        nonlocal left
        left -= len(list(given[value].parts())) if value in given else 1
        if left < 0:
            raise NoRepair(f"a term is past the limit of {MAX_FORMULA_SIZE} ops")
        if value in given:
            return given[value]
        op, is_condition = value.owner, value.type == i1
        if (number := number_of(value)) is not None:
            return Formula("number", (), number, is_condition)
        if not isinstance(op, Operation) or not (op.operands or op.regions):
            return leaf(value)
        is_inside = op.parent is body
        if is_inside and (op.regions or op.results[1:]):
            raise NoRepair(f"a term has a {op.name}")
        if op.name in FLOAT_CASTS:
            return build(op.operands[0])
        if not is_inside:
            return leaf(value)
        if not op.name.startswith(("arith.", "math.")):
            operands = map(build, op.operands)
            return Formula("unknown", (leaf(value), *operands), "", is_condition)
        return Formula(op.name, tuple(map(build, op.operands)), predicate_of(op), is_condition)

    body = next(iter(given)).owner
    return build(value)
