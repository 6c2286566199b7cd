"""Ops that work on the bits of floats."""

from math import inf

import torch
from xdsl.dialects import arith, math

from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.elements import Element, Unsupported, element_type
from tiledialect.pytorch.importing.pointwise import apply
from tiledialect.pytorch.importing.rules import Call, rule

_INTEGERS = {torch.float32: torch.int32, torch.float64: torch.int64}
_MANTISSA_BITS = 52
# An f64 from 0.5 up to 1 has this exponent.
_HALF = 1022


def _bitcast(x: Element, dtype: torch.dtype) -> Element:
    return Element(x.block, dtype, x.scalars(arith.BitcastOp(x.value, element_type(dtype))))


@rule("nextafter")
def _next_after(call: Call, x: Array, goal: Array) -> Array:
    def formula(x: Element, goal: Element) -> Element:
        start = x.compare("eq", 0).select(x.call(math.CopySignOp, goal), x)
        bits = _bitcast(start, _INTEGERS[x.dtype])
        shrinks = x.compare("ne", 0) & (x.compare("gt", 0) ^ goal.compare("gt", x))
        moved = _bitcast(shrinks.select(bits - 1, bits + 1), x.dtype)
        differs = x.compare("lt", goal) | x.compare("gt", goal)
        return differs.select(moved, x.compare("ne", x).select(x, goal))

    if call.dtype not in _INTEGERS:
        raise Unsupported(f"it has elements of {call.dtype}")
    return apply(formula, 8, call, x, goal)


def _fraction_and_exponent(x: Element) -> tuple[Element, Element]:
    size = abs(x := x.to(torch.float64))
    is_tiny, is_split = size.compare("lt", 2.0**-1000), size.compare("gt", 0)
    bits = _bitcast(is_tiny.select(size * 2.0**64, size), torch.int64)
    shift = bits.call(arith.ShRUIOp, _MANTISSA_BITS) - _HALF
    fraction = _bitcast(bits - shift * 2**_MANTISSA_BITS, x.dtype).call(math.CopySignOp, x)
    is_split &= size.compare("lt", inf)
    return is_split.select(fraction, x), is_split.select(is_tiny.select(shift - 64, shift), 0)


@rule("frexp")
def _frexp(call: Call, x: Array) -> list[Array]:
    builder, x = call.builder, call.builder.shared(x)
    return [
        builder.pointwise(lambda x: _fraction_and_exponent(x)[0], call.dtype, x, cost=10),
        builder.pointwise(lambda x: _fraction_and_exponent(x)[1], torch.int32, x, cost=10),
    ]
