"""Converts between f32 and the floats of 8 bits in integer arithmetic, since LLVM lacks them."""

from collections.abc import Callable
from math import inf, nan
from typing import Any, NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f32, i8, i32
from xdsl.ir import Attribute, Operation, SSAValue


class SmallFloat(NamedTuple):
    """Codes are given without their sign."""

    mantissa: int
    bias: int
    largest: int
    infinity: int | None
    nan: int
    """This is 128 in a format that uses the code of -0.0 for NaN."""


FORMATS = {
    "f8E5M2": SmallFloat(2, 15, 0x7B, 0x7C, 0x7E),
    "f8E4M3": SmallFloat(3, 7, 0x77, 0x78, 0x7C),
    "f8E3M4": SmallFloat(4, 3, 0x6F, 0x70, 0x78),
    "f8E4M3FN": SmallFloat(3, 7, 0x7E, None, 0x7F),
    "f8E5M2FNUZ": SmallFloat(2, 16, 0x7F, None, 0x80),
    "f8E4M3FNUZ": SmallFloat(3, 8, 0x7F, None, 0x80),
    "f8E4M3B11FNUZ": SmallFloat(3, 11, 0x7F, None, 0x80),
}


class _Bits:
    def __init__(self, add: Callable[[Operation], SSAValue]) -> None:
        self._add = add

    def value(self, given: SSAValue | float) -> SSAValue:
        if isinstance(given, SSAValue):
            return given
        number = IntegerAttr(given, i32) if isinstance(given, int) else FloatAttr(given, f32)
        return self._add(arith.ConstantOp(number))

    def __call__(self, kind: Any, *given: Any) -> SSAValue:
        return self._add(kind(*[self.value(g) if isinstance(g, int | float) else g for g in given]))

    def where(
        self, a: SSAValue, predicate: str, b: int, then: SSAValue | float, otherwise: SSAValue
    ) -> SSAValue:
        return self(arith.SelectOp, self(arith.CmpiOp, a, b, predicate), then, otherwise)


def widened(add: Callable[[Operation], SSAValue], value: SSAValue) -> SSAValue:
    do, form = _Bits(add), FORMATS[value.type.name]
    bits = do(arith.ExtUIOp, do(arith.BitcastOp, value, i8), i32)
    code = do(arith.AndIOp, bits, 0x7F)
    # Read as an f32, the code is the number scaled by the difference of the biases.
    scaled = do(arith.BitcastOp, do(arith.ShLIOp, code, 23 - form.mantissa), f32)
    size = do.where(
        code, "ugt", form.largest, nan, do(arith.MulfOp, scaled, 2.0 ** (127 - form.bias))
    )
    size = size if form.infinity is None else do.where(code, "eq", form.infinity, inf, size)
    signed = do.where(bits, "ugt", 0x7F, do(arith.NegfOp, size), size)
    return do.where(bits, "eq", 0x80, nan, signed) if form.nan == 0x80 else signed


def narrowed(add: Callable[[Operation], SSAValue], value: SSAValue, to: Attribute) -> SSAValue:
    """Rounds to the nearest, with ties to even."""
    do, form = _Bits(add), FORMATS[to.name]
    bits, dropped = do(arith.BitcastOp, value, i32), 23 - form.mantissa
    size = do(arith.AndIOp, bits, 0x7FFFFFFF)
    odd = do(arith.AndIOp, do(arith.ShRUIOp, size, dropped), 1)
    biased = do(arith.AddiOp, do(arith.AddiOp, size, odd), 2 ** (dropped - 1) - 1)
    rounded = do(arith.ShRUIOp, biased, dropped)
    normal = do(arith.SubiOp, rounded, 127 - form.bias << form.mantissa)
    # Adding a power of two whose last place is the least step rounds to whole steps.
    exponent = 24 - form.bias - form.mantissa
    stepped = do(arith.AddfOp, do(arith.BitcastOp, size, f32), 2.0**exponent)
    tiny = do(arith.SubiOp, do(arith.BitcastOp, stepped, i32), 127 + exponent << 23)
    code = do.where(size, "ult", 128 - form.bias << 23, tiny, normal)
    code = do.where(code, "ugt", form.largest, form.infinity or form.nan, code)
    code = do.where(size, "ugt", 0x7F800000, form.nan, code)
    signed = do.where(bits, "slt", 0, do(arith.OrIOp, code, 0x80), code)
    signed = do.where(code, "eq", 0, code, signed) if form.nan == 0x80 else signed
    return do(arith.BitcastOp, do(arith.TruncIOp, signed, i8), to)
