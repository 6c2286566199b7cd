"""The arithmetic of several ops on one element, as a value that equal layers share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, i1
from xdsl.ir import Operation, SSAValue

from tiledialect.limits import MAX_FORMULA_SIZE
from tiledialect.tensors import bytes_of, element_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.syntax.scalar import FLOAT_PREDICATES, INTEGER_PREDICATES

FLOAT_CASTS = ("arith.extf", "arith.truncf")


class NoRepair(Exception):
    """The message says why, in words for the user."""


class Formula(NamedTuple):
    op: str
    """The name of a scalar op, or `number`, or `leaf`."""
    operands: tuple[Formula, ...] = ()
    detail: float | str = ""
    """The number, the name of the leaf, or the predicate."""
    is_condition: bool = False

    def parts(self) -> Iterator[Formula]:
        yield self
        for operand in self.operands:
            yield from operand.parts()


REDUCED = Formula("leaf", detail="r")
"""The result of the reduction that a term waits for."""


class Repair(NamedTuple):
    """A sum that was taken at `old` is multiplied by `exp(rate * (old - new))`."""

    is_ratio: bool
    """Then it is by `(old / new) ** rate`."""
    rate: Fraction
    is_binary: bool = False
    """Whether the exponential has the base 2."""
    vanishes: bool = False
    """Whether an element of -inf adds nothing."""
    is_nan_if_empty: bool = False
    """Whether the sum is NaN where the maximum ends as -inf, or for a ratio as 0."""
    is_bounded: bool = False
    """Whether the maximum alone bounds the terms, so that no other data can make them large."""
    is_normaliser: bool = False
    """Whether the maximum's own term is also never 0. The sum is then neither tiny nor huge."""

    @property
    def stand_in(self) -> int:
        """What the terms read until the maximum has left that value."""
        return int(self.is_ratio)


def number_of(value: SSAValue) -> float | None:
    """Of a constant scalar, or of a constant tensor of one repeated element."""
    stated: object = value.owner.value if isinstance(value.owner, arith.ConstantOp) else None
    if isinstance(stated, DenseIntOrFPElementsAttr) and len(stated):
        raw, width = stated.data.data, bytes_of(1, element_of(value))
        is_splat = memoryview(raw)[width:] == memoryview(raw)[: len(raw) - width]
        stated = next(iter(stated.iter_attrs())) if is_splat else None
    if not isinstance(stated, FloatAttr | IntegerAttr):
        return None
    number: float = stated.value.data
    return abs(number) if element_of(value) == i1 else number


def predicate_of(op: Operation) -> str:
    predicates = {"arith.cmpf": FLOAT_PREDICATES, "arith.cmpi": INTEGER_PREDICATES}.get(op.name)
    return "" if predicates is None else predicates.split()[integer(op, "predicate")]


def formula_of(
    value: SSAValue, given: Mapping[SSAValue, Formula], leaf: Callable[[SSAValue], Formula]
) -> Formula:
    """Of a value in a body, whose arguments `given` begins with.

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
