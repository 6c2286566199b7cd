"""Ops that make each element from the operands' elements at its place, or from its index."""

import math as constants
from collections.abc import Callable, Container, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import torch
from torch.fx.node import map_arg
from xdsl.dialects import arith, math
from xdsl.ir import Operation

from tiledialect.backend.kernels.approximations import LN2, LONGEST_CHAIN, fitted
from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported, fits, working
from tiledialect.pytorch.importing.rules import (
    RULES,
    Call,
    as_array,
    require_fit,
    rule,
    setting,
    static,
)
from tiledialect.target.cost import EXPENSIVE
from tiledialect.upstream.ops import make

_Formula = Callable[..., Element]
_MOST_DECIMALS = 38
_FUNCTIONS = """
    Sqrt Exp Exp2 Log Log2 Log10 Erf Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan
    Atan2 Asinh Acosh Atanh
"""


def _upstream(name: str) -> Callable[..., Operation]:
    """Gives the constructor of an op that xDSL lacks."""
    return lambda a, *b: make(name, {"a": [a], "b": b}, [a.type])


def _math(kind: Any) -> _Formula:
    return lambda x, *others: x.call(kind, *others)


erfc = _math(_upstream("math.erfc"))


def _rounding(kind: Any) -> _Formula:
    return lambda x: x.call(kind) if x.is_float else x


def _sigmoid(x: Element) -> Element:
    return 1 / ((-x).call(math.ExpOp) + 1)


def _truncated_remainder(x: Element, y: Element) -> Element:
    if x.is_float:
        return x.call(_upstream("arith.remf"), y)
    return x.call(arith.RemUIOp if x.dtype == torch.uint8 else arith.RemSIOp, y)


def _is_short(rest: Element, y: Element) -> Element:
    """Tells whether the truncated quotient lies above the floored one."""
    return rest.compare("ne", 0) & (rest.compare("lt", 0) ^ y.compare("lt", 0))


def _remainder(x: Element, y: Element) -> Element:
    rest = _truncated_remainder(x, y)
    return _is_short(rest, y).select(rest + y, rest)


def _truncated_quotient(x: Element, y: Element) -> Element:
    if x.is_float:
        return (x / y).call(math.TruncOp)
    return x.call(arith.DivUIOp if x.dtype == torch.uint8 else arith.DivSIOp, y)


def _floored_quotient(x: Element, y: Element) -> Element:
    if not x.is_float:
        return x.call(arith.DivUIOp if x.dtype == torch.uint8 else arith.FloorDivSIOp, y)
    # As in Python, 1 // 0.1 is 9, though the quotient rounds to 10.
    rest, plain = _truncated_remainder(x, y), x / y
    whole = ((x - rest) / y - _is_short(rest, y)).call(math.RoundEvenOp)
    return y.compare("eq", 0).select(plain, whole.call(math.CopySignOp, plain))


def _shifted(is_left: bool, x: Element, count: Element) -> Element:
    """A count out of range shifts all bits out."""
    if x.is_float or x.dtype == torch.bool:
        raise Unsupported(f"it shifts elements of {x.dtype}")
    last = 8 * x.dtype.itemsize - 1
    is_inside = count.compare("ge", 0) & count.compare("le", last)
    count = is_inside.select(count, last)
    if not is_left and x.dtype.is_signed:
        return x.call(arith.ShRSIOp, count)
    return is_inside.select(x.call(arith.ShLIOp if is_left else arith.ShRUIOp, count), 0)


def _ignoring_nan(name: str, x: Element, y: Element) -> Element:
    return x.compare("ne", x).select(y, y.compare("ne", y).select(x, x.binary(name, y)))


def _hypotenuse(x: Element, y: Element) -> Element:
    if x.dtype != torch.float32:
        raise Unsupported("its squares have no wider type")
    a, b = (abs(each).to(torch.float64) for each in (x, y))
    is_infinite = a.compare("eq", constants.inf) | b.compare("eq", constants.inf)
    return is_infinite.select(constants.inf, (a * a + b * b).call(math.SqrtOp))


_CHEAP: dict[str, _Formula] = {
    "neg": Element.__neg__,
    "abs": Element.__abs__,
    "relu": lambda x: x.binary("maximum", 0),
    "maximum": lambda x, y: x.binary("maximum", y),
    "minimum": lambda x, y: x.binary("minimum", y),
    "fmax": partial(_ignoring_nan, "maximum"),
    "fmin": partial(_ignoring_nan, "minimum"),
    "copysign": _math(math.CopySignOp),
    "angle": lambda x: x.compare("ne", x).select(x, x.like(x.compare("lt", 0)) * constants.pi),
    "prims::fma": lambda x, y, z: x.call(math.FmaOp, y, z) if x.is_float else x * y + z,
    "sign": lambda x: x.like(x.compare("gt", 0)) - x.compare("lt", 0),
    "floor": _rounding(math.FloorOp),
    "ceil": _rounding(math.CeilOp),
    "trunc": _rounding(math.TruncOp),
    "round.default": _rounding(math.RoundEvenOp),
    "bitwise_and": Element.__and__,
    "bitwise_or": Element.__or__,
    "bitwise_xor": Element.__xor__,
    "bitwise_not": Element.__invert__,
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), partial(_shifted, True)),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), partial(_shifted, False)),
    "logical_and": Element.__and__,
    "logical_or": Element.__or__,
    "logical_xor": Element.__xor__,
    "logical_not": Element.__invert__,
}
_EXPENSIVE: dict[str, _Formula] = {
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.call(math.SqrtOp),
    "sigmoid": _sigmoid,
    "hypot": _hypotenuse,
    "silu": lambda x: x / ((-x).call(math.ExpOp) + 1),
    **{name.lower(): _math(getattr(math, f"{name}Op")) for name in _FUNCTIONS.split()},
    "erfc": erfc,
    "expm1": _math(math.ExpM1Op),
    "log1p": _math(math.Log1pOp),
}


def apply(
    formula: _Formula, cost: int, call: Call, *operands: Any, unrounded: Container[int] = ()
) -> Array:
    """Eager rounds the operands to the type of the result, but for the `unrounded` ones."""
    arrays = [
        as_array(each, working(call.dtype) if position in unrounded else call.dtype)
        for position, each in enumerate(operands)
    ]
    call.builder.try_out(formula, *arrays)
    return call.builder.pointwise(formula, call.dtype, *arrays, cost=cost)


def _unrounded(call: Call, *operands: Any, is_scaling: bool = False) -> list[int]:
    """Finds the operands that eager's arithmetic does not round to 16 bits.

    On the CPU, that is a second factor or a divisor of one element. On a GPU, it is any number.
    """
    if call.node.meta["val"].is_cpu:
        is_single = not isinstance(operands[1], Array) or set(operands[1].shape) <= {1}
        return [1] if is_scaling and is_single else []
    examples = map_arg(call.node.args, lambda node: node.meta["val"])
    on_gpu = [i for i, each in enumerate(examples) if getattr(each, "is_cuda", False)]
    return [position for position in range(len(operands)) if position not in on_gpu]


RULES.update({name: partial(apply, formula, 1) for name, formula in _CHEAP.items()})
RULES.update({name: partial(apply, formula, EXPENSIVE) for name, formula in _EXPENSIVE.items()})


@rule("mul")
def _mul(call: Call, *factors: Any) -> Array:
    unrounded = _unrounded(call, *factors, is_scaling=True)
    return apply(Element.__mul__, 1, call, *factors, unrounded=unrounded)


def _add(subtracts: bool, call: Call, x: Any, other: Any, alpha: Any) -> Array:
    def scaled(x: Element, y: Element, factor: Element) -> Element:
        factor = -factor if subtracts else factor
        return y.call(math.FmaOp, factor, x) if x.is_float else x + y * factor

    unrounded = _unrounded(call, x, other, alpha)
    if alpha != 1:
        return apply(scaled, 2, call, x, other, setting(call, alpha), unrounded=unrounded)
    is_integer = call.dtype != torch.bool and not call.dtype.is_floating_point
    if other == 0 and isinstance(x, Array) and is_integer:
        return x.to(call.dtype)
    combine = Element.__sub__ if subtracts else Element.__add__
    return apply(combine, 1, call, x, other, unrounded=unrounded)


RULES["add"], RULES["sub"] = partial(_add, False), partial(_add, True)


@rule("leaky_relu")
def _leaky_relu(call: Call, x: Array, slope: Any) -> Array:
    return apply(lambda x, n: x.compare("gt", 0).select(x, x * n), 1, call, x, slope, unrounded=[1])


def _divide(formula: _Formula, call: Call, x: Any, other: Any) -> Array:
    if working(call.dtype) != call.dtype and formula is not Element.__truediv__:
        raise Unsupported("its result depends on how each step is rounded to 16 bits")
    if not call.dtype.is_floating_point and not (
        isinstance(other, int) and other and fits(other, call.dtype)
    ):
        other = call.builder.shared(as_array(other, call.dtype))
        call.builder.require(lambda n: n.compare("ne", 0), "an integer is divided by zero", other)
    return apply(
        formula, EXPENSIVE, call, x, other, unrounded=_unrounded(call, x, other, is_scaling=True)
    )


RULES["fmod"] = partial(_divide, _truncated_remainder)
RULES["remainder"] = partial(_divide, _remainder)
RULES["floor_divide"] = partial(_divide, _floored_quotient)


@rule("div true_divide")
def _div(call: Call, x: Any, other: Any, rounding_mode: str | None = None) -> Array:
    formulas = {None: Element.__truediv__, "trunc": _truncated_quotient, "floor": _floored_quotient}
    return _divide(formulas[rounding_mode], call, x, other)


@rule("pow")
def _pow(call: Call, x: Any, exponent: Any) -> Array:
    special: dict[object, _Formula] = {
        1: lambda x: x,
        2: lambda x: x * x,
        3: lambda x: x * x * x,
        0.5: _math(math.SqrtOp),
        -0.5: _EXPENSIVE["rsqrt"],
        -1: _EXPENSIVE["reciprocal"],
        -2: lambda x: 1 / (x * x),
    }
    if not (isinstance(exponent, Array) or call.dtype.is_floating_point) and call.is_negative(
        exponent
    ):
        raise Unsupported("it raises integers to a negative power")
    if exponent in special:
        return apply(special[exponent], 2 if exponent in (1, 2, 3) else EXPENSIVE, call, x)
    return apply(lambda x, y: x.binary("pow", y), EXPENSIVE, call, x, setting(call, exponent))


def _tail(size: Decimal) -> Decimal:
    """The normal distribution's tail from here on."""
    return Decimal(constants.erfc(float(size) / 2**0.5) / 2)


def _root_of_the_tail(size: Decimal) -> Decimal:
    return _tail(size) ** Decimal(-1 / 16)


def _slope_of_the_logarithm(size: Decimal) -> Decimal:
    return (2 * _tail(size)).ln() / (size * LN2)


def polynomial(x: Element, coefficients: Sequence[float]) -> Element:
    """The constant comes first."""
    if len(coefficients) > LONGEST_CHAIN:
        square = x * x
        even, odd = (polynomial(square, coefficients[first::2]) for first in (0, 1))
        return odd.call(math.FmaOp, x, even)
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.call(math.FmaOp, x, coefficient)
    return total


def _gelu_by_its_tail(x: Element, is_narrow: bool) -> Element:
    """It takes half the instructions of `erf`, or a third where a 16-bit result allows.

    The tail is off by less than 3e-8. The narrow one is off by less than 1e-4 of itself up to
    4.5, and by less than 1e-8 from there on.
    """
    size = abs(x)
    size = size.compare("gt", 16).select(16, size)
    if is_narrow:
        root = polynomial(size, fitted(_root_of_the_tail, 0, 4.5, 6))
        for _ in range(4):
            root = root * root
        return x.compare("lt", 0).select(0, x) - size / root
    slope = polynomial(size, fitted(_slope_of_the_logarithm, 0, 3, 7))
    tail = slope.call(math.FmaOp, size, -1).call(math.Exp2Op)
    return tail.call(math.FmaOp, -size, x.compare("lt", 0).select(0, x))


@rule("gelu")
def _gelu(call: Call, x: Array, approximate: str) -> Array:
    is_own = call.dtype != torch.float64 and call.builder.purpose is Purpose.CPU

    def formula(x: Element) -> Element:
        if approximate == "tanh":
            inner = (x + x * x * x * 0.044715) * constants.sqrt(2 / constants.pi)
            return x * 0.5 * (inner.call(math.TanhOp) + 1)
        if is_own:
            return _gelu_by_its_tail(x, working(call.dtype) != call.dtype)
        return x * 0.5 * ((x * constants.sqrt(0.5)).call(math.ErfOp) + 1)

    return apply(formula, EXPENSIVE, call, x)


@rule("clamp hardtanh")
def _clamp(call: Call, x: Array, low: Any, high: Any) -> Array:
    low, high = setting(call, low), setting(call, high)
    if low is not None:
        x = apply(_CHEAP["maximum"], 1, call, x, low)
    return x if high is None else apply(_CHEAP["minimum"], 1, call, x, high)


def _compare(predicate: str, call: Call, x: Any, other: Any) -> Array:
    examples = map_arg(call.node.args, lambda node: node.meta["val"])
    kinds = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}
    dtype = torch.result_type(*[kinds.get(type(each), each) for each in examples])  # type: ignore[arg-type]
    operands = as_array(x, dtype), as_array(other, dtype)
    return call.builder.pointwise(lambda x, y: x.compare(predicate, y), torch.bool, *operands)


RULES.update({name: partial(_compare, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")})


@rule("isnan")
def _isnan(call: Call, x: Array) -> Array:
    return call.builder.pointwise(lambda x: x.compare("ne", x), torch.bool, x)


@rule("signbit")
def _signbit(call: Call, x: Array) -> Array:
    def formula(x: Element) -> Element:
        return (x.like(1).call(math.CopySignOp, x) if x.is_float else x).compare("lt", 0)

    return call.builder.pointwise(formula, torch.bool, x)


@rule("round.decimals")
def _round(call: Call, x: Array, decimals: int) -> Array:
    def formula(x: Element) -> Element:
        if decimals < 0:
            return (x / 10.0**-decimals).call(math.RoundEvenOp) * 10.0**-decimals
        return (x * 10.0**decimals).call(math.RoundEvenOp) / 10.0**decimals

    if not x.dtype.is_floating_point or abs(*static(decimals)) > _MOST_DECIMALS:
        raise Unsupported("it rounds integers, or to a power of ten that f32 does not hold")
    return apply(formula, EXPENSIVE, call, x)


@rule("where.self")
def _where(call: Call, condition: Array, x: Array, other: Array) -> Array:
    operands = condition.to(torch.bool), x.to(call.dtype), other.to(call.dtype)
    return call.builder.pointwise(Element.select, call.dtype, *operands)


@rule("masked_fill")
def _masked_fill(call: Call, x: Array, mask: Array, value: Any) -> Array:
    if mask.dtype != torch.bool or (isinstance(value, Array) and value.rank):
        raise Unsupported("its mask is not of booleans, or its value has axes")
    dtype = call.dtype
    if isinstance(value, Array) and dtype not in (
        torch.bool,
        torch.promote_types(value.dtype, dtype),
    ):
        require_fit(call, value.to(torch.float64))
    return _where(call, mask, as_array(setting(call, value), call.dtype), x)


@rule("_to_copy clone lift_fresh_copy alias detach prims::convert_element_type")
def _converted(call: Call, x: Array, *_: object, **__: object) -> Array:
    return x.to(call.dtype)


@rule("copy")
def _copy(call: Call, x: Array, source: Any, *_: object) -> Array:
    return as_array(source, call.dtype).broadcast(call.shape)


@rule("full full_like fill")
def _full(call: Call, size: object, fill_value: Any, **_: object) -> Array:
    # Where it fills a single float, eager lets the number overflow.
    is_checked = not (call.dtype.is_floating_point and set(call.shape) <= {1})
    number = setting(call, fill_value) if is_checked else fill_value
    return as_array(number, call.dtype).broadcast(call.shape)


@rule("scalar_tensor")
def _scalar(call: Call, number: Any, **_: object) -> Array:
    return _full(call, (), number)


@rule("empty empty_permuted empty_strided new_empty_strided")
def _empty(call: Call, *_: object, **__: object) -> Array:
    return Array.number(0, call.dtype).broadcast(call.shape)


@rule("arange.start_step")
def _arange(call: Call, start: Any, end: object, step: Any, **_: object) -> Array:
    counter = Array.range(*call.shape)
    if (start, step) == (0, 1):
        return counter.to(call.dtype)
    dtype = torch.float64 if call.dtype.is_floating_point else torch.int64
    operands = [as_array(each, dtype) for each in (counter, start, *static(step))]
    return call.builder.pointwise(lambda i, first, by: first + i * by, call.dtype, *operands)
