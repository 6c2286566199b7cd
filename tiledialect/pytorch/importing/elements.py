"""PyTorch's arithmetic on one element, as ops in the body of a `linalg.generic`."""

from __future__ import annotations

from dataclasses import dataclass
from math import isfinite
from typing import Any, TypeAlias

import torch
from xdsl.dialects import arith, builtin
from xdsl.ir import Attribute, Block, SSAValue

from tiledialect.arithmetic.scalars import Scalars


class Unsupported(Exception):
    """The op runs in PyTorch. The message says why."""


_TYPES: dict[torch.dtype, Attribute] = {
    torch.bool: builtin.i1,
    torch.uint8: builtin.IntegerType(8, builtin.Signedness.UNSIGNED),
    torch.int8: builtin.i8,
    torch.int16: builtin.i16,
    torch.int32: builtin.i32,
    torch.int64: builtin.i64,
    torch.float16: builtin.f16,
    torch.bfloat16: builtin.bf16,
    torch.float32: builtin.f32,
    torch.float64: builtin.f64,
}
DTYPES = frozenset(_TYPES)


def fits(number: object, dtype: torch.dtype) -> bool:
    """Whether ATen surely takes this number as a setting of that type, and does not overflow."""
    if dtype == torch.bool or isinstance(number, bool):
        return True
    if not isinstance(number, int | float):
        return dtype in (torch.int64, torch.bfloat16, torch.float32, torch.float64)
    if dtype.is_floating_point:
        return not isfinite(number) or abs(number) <= torch.finfo(dtype).max
    return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max


def element_type(dtype: torch.dtype) -> Attribute:
    if dtype not in _TYPES:
        raise Unsupported(f"it has elements of {dtype}")
    return _TYPES[dtype]


def working(dtype: torch.dtype) -> torch.dtype:
    """The type in which an op on such elements computes."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


@dataclass(frozen=True, eq=False)
class Element:
    block: Block
    dtype: torch.dtype
    """Never a narrow float."""
    value: SSAValue

    @staticmethod
    def number(block: Block, dtype: torch.dtype, number: float) -> Element:
        if isinstance(number, complex):
            raise Unsupported("it has a complex number")
        return Element(block, working(dtype), Scalars(block, element_type(dtype)).number(number))

    @staticmethod
    def loaded(block: Block, dtype: torch.dtype, value: SSAValue) -> Element:
        """Converts from the type that a tensor holds."""
        signless = builtin.i8 if dtype == torch.uint8 else element_type(working(dtype))
        return Element(block, working(dtype), Scalars(block, value.type).retyped(value, signless))

    def for_memory(self, dtype: torch.dtype) -> SSAValue:
        element = self.to(working(dtype))
        return element.scalars.retyped(element.value, element_type(dtype))

    @property
    def scalars(self) -> Scalars:
        return Scalars(self.block, element_type(self.dtype))

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    def like(self, other: Operand) -> Element:
        if isinstance(other, Element):
            return other.to(self.dtype)
        return Element.number(self.block, self.dtype, other)

    def to(self, dtype: torch.dtype) -> Element:
        if dtype == self.dtype:
            return self
        if dtype != working(dtype):
            return Element.loaded(self.block, dtype, self.for_memory(dtype))
        return Element(self.block, dtype, self.scalars.converted(self.value, element_type(dtype)))

    def call(self, kind: Any, *others: Operand) -> Element:
        """An op of `arith` or `math` whose operands and result have one type."""
        operands = [self.like(other).value for other in others]
        return Element(self.block, self.dtype, self.scalars(kind(self.value, *operands)))

    def binary(self, name: str, other: Operand) -> Element:
        if self.dtype == torch.bool and name in ("sub", "div", "pow"):
            raise Unsupported("it does arithmetic on booleans")
        value = self.scalars.binary(name, self.value, self.like(other).value)
        return Element(self.block, self.dtype, value)

    def compare(self, predicate: str, other: Operand) -> Element:
        value = self.scalars.compare(predicate, self.value, self.like(other).value)
        return Element(self.block, torch.bool, value)

    def select(self, then: Operand, otherwise: Operand) -> Element:
        model = then if isinstance(then, Element) else otherwise
        assert isinstance(model, Element)
        choice = arith.SelectOp(self.value, model.like(then).value, model.like(otherwise).value)
        return Element(self.block, model.dtype, self.scalars(choice))

    def __add__(self, other: Operand) -> Element:
        return self.binary("add", other)

    def __sub__(self, other: Operand) -> Element:
        return self.binary("sub", other)

    def __mul__(self, other: Operand) -> Element:
        return self.binary("mul", other)

    def __truediv__(self, other: Operand) -> Element:
        return self.binary("div", other)

    def __rtruediv__(self, other: float) -> Element:
        return self.like(other) / self

    def __neg__(self) -> Element:
        return Element(self.block, self.dtype, self.scalars.negated(self.value))

    def __abs__(self) -> Element:
        return Element(self.block, self.dtype, self.scalars.magnitude(self.value))

    def __and__(self, other: Operand) -> Element:
        return self.call(arith.AndIOp, other)

    def __or__(self, other: Operand) -> Element:
        return self.call(arith.OrIOp, other)

    def __xor__(self, other: Operand) -> Element:
        return self.call(arith.XOrIOp, other)

    def __invert__(self) -> Element:
        return self ^ -1


Operand: TypeAlias = Element | float
