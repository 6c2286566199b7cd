"""The arithmetic of each compute op on one element, in `arith` and `math` ops."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import (
    AnyFloat,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    UnrealizedConversionCastOp,
    f32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tiledialect import compute_ops as tile
from tiledialect.arithmetic import small_floats
from tiledialect.compute_ops import ComputeOp
from tiledialect.diagnostics import TileError
from tiledialect.tensors import element_bits, element_kind, element_of, running_element

# Each entry has the op for floats, signed integers, unsigned integers and booleans.
_BINARY: dict[str, tuple[Any, ...]] = {
    "add": (arith.AddfOp, arith.AddiOp, arith.AddiOp, arith.OrIOp),
    "sub": (arith.SubfOp, arith.SubiOp, arith.SubiOp),
    "mul": (arith.MulfOp, arith.MuliOp, arith.MuliOp, arith.AndIOp),
    "div": (arith.DivfOp, arith.DivSIOp, arith.DivUIOp),
    "maximum": (arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp, arith.OrIOp),
    "minimum": (arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp, arith.AndIOp),
    "pow": (math.PowFOp,),
}
COMBINERS: dict[type[ComputeOp], str] = {
    tile.ReduceSumOp: "add",
    tile.ReduceMaxOp: "maximum",
    tile.ReduceMinOp: "minimum",
    tile.MatmulOp: "add",
}


def working_type(element: Attribute) -> Attribute:
    """`arith` takes no signedness, and narrow floats are rounded once, from f32."""
    if isinstance(element, IntegerType):
        return IntegerType(element.bitwidth)
    if isinstance(element, IndexType):
        return i64
    return running_element(element)


def number_attribute(number: float, element: Attribute) -> FloatAttr | IntegerAttr:
    working = working_type(element)
    if isinstance(working, AnyFloat):
        overflows = working == f32 and abs(number) > 3.4028235e38
        return FloatAttr(number * inf if overflows else float(number), working)
    assert isinstance(working, IntegerType)
    return IntegerAttr(
        int(bool(number) if working.bitwidth == 1 else number), working, truncate_bits=True
    )


def neutral(combiner: str, element: Attribute) -> float:
    kind, bits = element_kind(element), element_bits(element)
    if combiner == "add":
        return 0
    if kind == "float":
        return -inf if combiner == "maximum" else inf
    lo, hi = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if kind == "signed" else (0, 2**bits - 1)
    return int(lo if combiner == "maximum" else hi)


class Scalars:
    """Appends to a block. Values have the working type of `element`."""

    def __init__(self, block: Block, element: Attribute) -> None:
        self.block, self.element, self.kind = block, element, element_kind(element)

    def __call__(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0]

    def number(self, number: float) -> SSAValue:
        return self(arith.ConstantOp(number_attribute(number, self.element)))

    def retyped(self, value: SSAValue, to: Attribute) -> SSAValue:
        """Converts between an element type and its working type."""
        if value.type == to:
            return value
        if value.type.name in small_floats.FORMATS:
            return self.retyped(small_floats.widened(self, value), to)
        if to.name in small_floats.FORMATS:
            return small_floats.narrowed(self, self.retyped(value, f32), to)
        if isinstance(to, AnyFloat):
            resize = arith.ExtFOp if to.bitwidth > element_bits(value.type) else arith.TruncFOp
            return self(resize(value, to))
        if IndexType() in (to, value.type):
            return self(arith.IndexCastOp(value, to))
        return self(UnrealizedConversionCastOp.get([value], [to]))

    def converted(self, value: SSAValue, to: Attribute) -> SSAValue:
        """Converts to the working type of another element type."""
        target: Any = working_type(to)
        signed = self.kind == "signed"
        if element_kind(to) == "bool":
            return self.compare("ne", value, self.number(0))
        if element_kind(to) == "float" and self.kind == "float":
            return self.retyped(value, target)
        if element_kind(to) == "float":
            return self((arith.SIToFPOp if signed else arith.UIToFPOp)(value, target))
        if self.kind == "float":
            # It goes through i64, so that what a narrow type cannot hold wraps, as in numpy.
            wide = element_kind(to) == "unsigned" and target.bitwidth >= 64
            value = self((arith.FPToUIOp if wide else arith.FPToSIOp)(value, i64))
            signed = True
        if (bits := element_bits(value.type)) > target.bitwidth:
            return self(arith.TruncIOp(value, target))
        if bits == target.bitwidth:
            return value
        return self((arith.ExtSIOp if signed else arith.ExtUIOp)(value, target))

    def compare(self, predicate: str, a: SSAValue, b: SSAValue) -> SSAValue:
        if self.kind == "float":
            return self(arith.CmpfOp(a, b, "une" if predicate == "ne" else "o" + predicate))
        sign = "" if predicate in ("eq", "ne") else "s" if self.kind == "signed" else "u"
        return self(arith.CmpiOp(a, b, sign + predicate))

    def binary(self, name: str, a: SSAValue, b: SSAValue) -> SSAValue:
        if name == "pow" and self.kind != "float":
            return self._integer_power(a, b)
        kind = _BINARY[name][("float", "signed", "unsigned", "bool").index(self.kind)]
        if name != "div" or self.kind == "float":
            return self(kind(a, b))
        # A division may trap, on padding too: by 0, and of the least integer by -1.
        by_zero = self.compare("eq", b, self.number(0))
        traps = (
            self(arith.OrIOp(by_zero, self.compare("eq", b, self.number(-1))))
            if self.kind == "signed"
            else by_zero
        )
        quotient = self(kind(a, self(arith.SelectOp(traps, self.number(1), b))))
        return self(arith.SelectOp(traps, self.binary("mul", a, b), quotient))

    def _integer_power(self, base: SSAValue, exponent: SSAValue) -> SSAValue:
        """Unrolls repeated squaring, since `math.ipowi` needs its own pass and traps on 0 ** -1."""
        one, zero = self.number(1), self.number(0)
        result, square, rest = one, base, exponent
        for _ in range(element_bits(self.element)):
            odd = self.compare("ne", self(arith.AndIOp(rest, one)), zero)
            result = self(arith.SelectOp(odd, self.binary("mul", result, square), result))
            square, rest = self.binary("mul", square, square), self(arith.ShRUIOp(rest, one))
        if self.kind != "signed":
            return result
        fraction = self(
            arith.AndIOp(
                self.compare("lt", exponent, zero), self.compare("ne", self.magnitude(base), one)
            )
        )
        return self(arith.SelectOp(fraction, zero, result))

    def negated(self, a: SSAValue) -> SSAValue:
        return (
            self(arith.NegfOp(a)) if self.kind == "float" else self.binary("sub", self.number(0), a)
        )

    def magnitude(self, a: SSAValue) -> SSAValue:
        if self.kind == "float":
            return self(math.AbsFOp(a))
        # `math.absi` would do, but `convert-math-to-libm` refuses it.
        return a if self.kind == "unsigned" else self.binary("maximum", a, self.negated(a))

    def elementwise(self, op: ComputeOp, values: Sequence[SSAValue]) -> SSAValue:
        if type(op) not in ELEMENTWISE:
            raise TileError.at(op, f"'{op.name}' op: it has no lowering")
        return ELEMENTWISE[type(op)](self, op, *values)


# A rule takes the builder, the op, and an element of each operand.
_Rule = Callable[..., SSAValue]


def _math(kind: Any) -> _Rule:
    return lambda add, op, a: add(kind(a))


def _binary(name: str) -> _Rule:
    return lambda add, op, a, b: add.binary(name, a, b)


def _with_scalar(name: str) -> _Rule:
    return lambda add, op, a: add.binary(name, a, add.number(op.number("scalar")))


def _sigmoid(add: Scalars, op: ComputeOp, a: SSAValue) -> SSAValue:
    one = add.number(1)
    return add.binary("div", one, add.binary("add", one, add(math.ExpOp(add.negated(a)))))


def _gelu(add: Scalars, op: ComputeOp, a: SSAValue) -> SSAValue:
    erf = add(math.ErfOp(add.binary("mul", a, add.number(0.5**0.5))))
    return add.binary(
        "mul", add.binary("mul", a, add.number(0.5)), add.binary("add", add.number(1), erf)
    )


def _addr(add: Scalars, op: ComputeOp, x: SSAValue, u: SSAValue, v: SSAValue) -> SSAValue:
    outer = add.binary("mul", add.binary("mul", add.number(op.number("alpha")), u), v)
    if op.ignores(0):
        return outer
    return add.binary("add", add.binary("mul", add.number(op.number("beta")), x), outer)


# An op that only moves elements needs no entry, and one that reduces has its entry in COMBINERS.
ELEMENTWISE: dict[type[ComputeOp], _Rule] = {
    tile.ExpOp: _math(math.ExpOp),
    tile.LogOp: _math(math.LogOp),
    tile.SqrtOp: _math(math.SqrtOp),
    tile.RsqrtOp: lambda add, op, a: add.binary("div", add.number(1), add(math.SqrtOp(a))),
    tile.SigmoidOp: _sigmoid,
    tile.TanhOp: _math(math.TanhOp),
    tile.ErfOp: _math(math.ErfOp),
    tile.GeluOp: _gelu,
    tile.SinOp: _math(math.SinOp),
    tile.CosOp: _math(math.CosOp),
    tile.NegOp: lambda add, op, a: add.negated(a),
    tile.AbsOp: lambda add, op, a: add.magnitude(a),
    tile.ReluOp: lambda add, op, a: add.binary("maximum", a, add.number(0)),
    tile.CastOp: lambda add, op, a: add.converted(a, element_of(op.result)),
    tile.AddOp: _binary("add"),
    tile.SubOp: _binary("sub"),
    tile.MulOp: _binary("mul"),
    tile.DivOp: _binary("div"),
    tile.MaximumOp: _binary("maximum"),
    tile.MinimumOp: _binary("minimum"),
    tile.PowOp: _binary("pow"),
    tile.AddsOp: _with_scalar("add"),
    tile.MulsOp: _with_scalar("mul"),
    tile.CompareOp: lambda add, op, a, b: add.compare(op.predicate.data, a, b),
    tile.SelectOp: lambda add, op, *values: add(arith.SelectOp(*values)),
    tile.AddrOp: _addr,
}
