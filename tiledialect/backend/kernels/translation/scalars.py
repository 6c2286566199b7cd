"""The ops of `arith`, `math` and `affine` as formulas. Where MLIR gives poison, any value comes."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from math import inf
from typing import Any

import ml_dtypes
from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation
from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr, AffineExpr

from tiledialect.backend.kernels.sizes import symbols_in
from tiledialect.backend.kernels.terms import (
    Term,
    affine_of,
    bits_of,
    const,
    dim_of,
    index,
    is_narrow_float,
    make,
)
from tiledialect.backend.kernels.translation.elements import narrowed, type_of, widened
from tiledialect.backend.kernels.vector_math import integer_power
from tiledialect.runtime.elements import dtype_of
from tiledialect.runtime.faults import Fault
from tiledialect.symbolic import expr
from tiledialect.symbolic.affine import Affine
from tiledialect.tensors import element_bits, element_kind, element_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.syntax.affine import map_of
from tiledialect.upstream.syntax.scalar import FLOAT_PREDICATES, INTEGER_PREDICATES

DIVISIONS = frozenset(
    f"arith.{name}"
    for name in ["divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi"]
)
# Arithmetic on larger numbers may be meant to wrap, as in a hash, which sizes must not.
_LARGEST_FACTOR = 2**40
_LARGEST_EXPRESSION = 40
_Rule = Callable[..., Any]


def _as_sizes(name: str, a: Term, b: Term) -> Affine | None:
    """Returns the result if it can stay an expression, with which bounds can be proved."""
    left, right, x, y = affine_of(a), affine_of(b), dim_of(a), dim_of(b)
    if left is None or right is None:
        return None
    if name in ("addi", "subi"):
        return left + right * (1 if name == "addi" else -1)
    if name == "muli":
        return left * y if y is not None else right * x if x is not None else None
    if x is None or y is None:
        return None
    if name in ("minsi", "maxsi"):
        return Affine.of((expr.minimum if name == "minsi" else expr.maximum)(x, y))
    rounds_alike = expr.bounds(x)[0] >= 0 or name in ("floordivsi", "ceildivsi", "mod")
    if expr.bounds(y)[0] < 1 or not rounds_alike:
        return None
    if f"arith.{name}" in DIVISIONS or name == "mod":
        return Affine.of(
            expr.ceildiv(x, y) if "ceil" in name else x // y if "div" in name else x % y
        )
    return None


def _is_small(dim: expr.Dim) -> bool:
    scale = expr.bounds(dim, dict.fromkeys(symbols_in([dim]), (1, 1)))
    is_short = isinstance(dim, int) or dim.size <= _LARGEST_EXPRESSION
    return is_short and max(map(abs, scale)) < _LARGEST_FACTOR


def integer_op(name: str, a: Term, b: Term) -> Term:
    try:
        sizes = _as_sizes(name, a, b)
    except expr.ExprError:
        sizes = None
    if sizes is not None and all(map(_is_small, sizes.dims)):
        return index(sizes)
    result: Term = _INTEGER[name](a, b)
    return result


def _divided(instruction: str) -> _Rule:
    def rule(a: Term, b: Term) -> Term:
        # The processor traps on a divisor of 0, and on the least integer by -1.
        traps = b.compare("eq", 0)
        traps |= b.compare("eq", -1) if instruction[0] == "s" else traps
        if a.bits == 1:
            return a & b if "div" in instruction else a.like(0)
        return traps.select(
            a * b if "div" in instruction else 0, a.apply(instruction, traps.select(1, b))
        )

    return rule


def _rounded(sign: str, up: bool) -> _Rule:
    def rule(a: Term, b: Term) -> Term:
        quotient: Term = _divided(f"{sign}div")(a, b)
        moves = (quotient * b).compare("ne", a)
        if sign == "s":
            moves &= (a ^ b).compare("sge" if up else "slt", 0)
        return moves.select(quotient + (1 if up else -1), quotient)

    return rule


def _shifted(instruction: str) -> _Rule:
    def rule(a: Term, b: Term) -> Term:
        beyond = a.apply("ashr", a.bits - 1) if instruction == "ashr" else a.like(0)
        return b.compare("ule", a.bits - 1).select(a.apply(instruction, b), beyond)

    return rule


def _magnitude(a: Term) -> Term:
    return a.call("smax", -a)


def _ipowi(base: Term, exponent: Term) -> Term:
    total, square = base.like(1), base
    for bit in range(base.bits):
        total = (exponent & 1 << bit).compare("ne", 0).select(total * square, total)
        square *= square
    return (exponent.compare("slt", 0) & _magnitude(base).compare("ne", 1)).select(0, total)


def _extended_product(extension: str) -> _Rule:
    def rule(a: Term, b: Term) -> list[Term]:
        wide = a.cast(extension, f"i{2 * a.bits}") * b.cast(extension, f"i{2 * a.bits}")
        return [a * b, wide.apply("lshr", a.bits).cast("trunc", a.type)]

    return rule


def _intrinsic(name: str) -> _Rule:
    return lambda a, *others: a.call(name, *others)


def math_function(name: str, *operands: Term) -> Term:
    return make("math", operands[0].type, operands, name)


def _libm(name: str) -> _Rule:
    return lambda *operands: math_function(name, *operands)


def _fpowi(x: Term, n: Term) -> Term:
    size = math_function("pow", x.call("fabs").cast("fpext", "f64"), n.cast("sitofp", "f64"))
    size = size.cast("fptrunc", x.type)
    return n.cast("trunc", "i1").select(size.call("copysign", x), size)


_INTEGER: dict[str, _Rule] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    **{f"{name}{s}i": _divided(s + name) for name in ("div", "rem") for s in "su"},
    **{f"{name}{s}i": _intrinsic(s + name) for name in ("min", "max") for s in "su"},
    "ceildivsi": _rounded("s", up=True),
    "ceildivui": _rounded("u", up=True),
    "floordivsi": _rounded("s", up=False),
    "mod": lambda a, b: a - _rounded("s", up=False)(a, b) * b,
    "shli": _shifted("shl"),
    "shrsi": _shifted("ashr"),
    "shrui": _shifted("lshr"),
    "ipowi": _ipowi,
}
_LIBM = (
    "exp exp2 expm1 log log2 log10 log1p cbrt erf erfc "
    "sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh"
)
_OTHERS: dict[str, _Rule] = {
    **{name: _libm(name) for name in _LIBM.split()},
    **{
        n: _intrinsic(n)
        for n in [
            "sqrt",
            "floor",
            "ceil",
            "trunc",
            "round",
            "roundeven",
            "copysign",
            "fma",
            "ctpop",
        ]
    },
    "addf": operator.add,
    "subf": operator.sub,
    "mulf": operator.mul,
    "divf": operator.truediv,
    "negf": operator.neg,
    "extf": lambda a: a,
    "truncf": lambda a: a,
    "absf": _intrinsic("fabs"),
    "maximumf": _intrinsic("maximum"),
    "minimumf": _intrinsic("minimum"),
    "maxnumf": _intrinsic("maximumnum"),
    "minnumf": _intrinsic("minimumnum"),
    "clampf": lambda a, low, high: a.call("minimum", high).call("maximum", low),
    "remf": _libm("fmod"),
    "powf": _libm("pow"),
    "fpowi": _fpowi,
    "rsqrt": lambda a: a.like(1) / a.call("sqrt"),
    "sincos": lambda a: [math_function("sin", a), math_function("cos", a)],
    "isnan": lambda a: a.compare("uno", a),
    "isinf": lambda a: a.call("fabs").compare("oeq", inf),
    "isfinite": lambda a: a.call("fabs").compare("olt", inf),
    "absi": _magnitude,
    "ctlz": _intrinsic("ctlz"),
    "cttz": _intrinsic("cttz"),
    "addui_extended": lambda a, b: [a + b, (a + b).compare("ult", a)],
    "mului_extended": _extended_product("zext"),
    "mulsi_extended": _extended_product("sext"),
}


def resized(a: Term, type: str, is_signed: bool = True) -> Term:
    return a.cast("trunc" if a.bits > int(type[1:]) else "sext" if is_signed else "zext", type)


def _to_integer(a: Term, type: str, is_signed: bool) -> Term:
    """Out of range, LLVM's conversion is poison, which must never reach an address."""
    bits = 32 if int(type[1:]) + (not is_signed) <= 32 else 64
    fits = a.call("fabs").compare("olt", 2.0 ** (bits - 1))
    beyond = const(2 ** (bits - 1), f"i{bits}")
    if not is_signed and type == "i64":
        is_large = a.compare("ogt", 0) & a.compare("olt", 2.0**64)
        beyond = is_large.select(a.cast("fptoui", type), beyond)
    return fits.select(a.cast("fptosi", f"i{bits}"), beyond).cast("trunc", type)


def _small_exponent(op: Operation) -> int | None:
    """Reads the op itself and not its formula, so that tiling cannot change the bits."""
    maker = op.operands[1].owner
    if isinstance(maker, arith.ConstantOp) and isinstance(maker.value, IntegerAttr):
        return maker.value.value.data if 0 <= maker.value.value.data <= 4 else None
    return None


def _computed(op: Operation, name: str, operands: Sequence[Term]) -> Any:
    a, result = operands[0], type_of(element_of(op.results[0]))
    if name in _INTEGER:
        return integer_op(name, *operands)
    if name in ("cmpi", "cmpf"):
        predicates = INTEGER_PREDICATES if name == "cmpi" else FLOAT_PREDICATES
        return a.compare(predicates.split()[integer(op, "predicate")], operands[1])
    if name in ("extsi", "extui", "trunci", "index_cast", "index_castui"):
        return resized(a, result, not name.endswith("ui"))
    if name in ("sitofp", "uitofp"):
        exact = "f32" if a.bits <= 24 else "f64"
        return a.cast(name, exact if is_narrow_float(result) else result)
    if name in ("fptosi", "fptoui"):
        return _to_integer(a, result, name == "fptosi")
    if name == "fpowi" and (exponent := _small_exponent(op)) is not None:
        return integer_power(a, exponent)
    if name == "isnormal":
        finfo: Any = ml_dtypes.finfo
        tiny = float(finfo(dtype_of(element_of(op.operands[0]))).smallest_normal)
        return a.call("fabs").compare("olt", inf) & a.call("fabs").compare("oge", tiny)
    if name not in _OTHERS or ("roundingmode" in op.properties and integer(op, "roundingmode")):
        raise Fault("the back end has no arithmetic for it")
    return _OTHERS[name](*operands)


def affine_value(
    expression: AffineExpr, dims: Sequence[Term], symbols: Sequence[Term] = ()
) -> Term:
    if isinstance(expression, AffineConstantExpr):
        return index(expression.value)
    if isinstance(expression, AffineBinaryOpExpr):
        names = {"Add": "addi", "Mul": "muli", "Mod": "mod"}
        sides = [affine_value(side, dims, symbols) for side in (expression.lhs, expression.rhs)]
        kind = expression.kind.name
        return integer_op(names.get(kind, f"{kind.lower()}si"), *sides)
    position: int = expression.position  # type: ignore[attr-defined]
    return (dims if isinstance(expression, AffineDimExpr) else symbols)[position]


def scalar_results(op: Operation, operands: Sequence[Term]) -> list[Term]:
    """Returns one element of each result, from one of each operand. Raises Fault."""
    dialect, _, name = op.name.partition(".")
    sources, results = list(map(element_of, op.operands)), list(map(element_of, op.results))
    if op.name in ("affine.apply", "affine.min", "affine.max"):
        count = map_of(op).num_dims
        values = [affine_value(e, operands[:count], operands[count:]) for e in map_of(op).results]
        return [reduce(lambda a, b: integer_op(f"{name}si", a, b), values)]
    if op.name == "arith.select":
        return [operands[0].select(operands[1], operands[2])]
    if op.name in ("arith.bitcast", "builtin.unrealized_conversion_cast"):
        if len(sources) == len(results) == 1 and len({*map(element_bits, sources + results)}) == 1:
            a, type = operands[0], type_of(results[0])
            bits = resized(a.cast("bitcast", f"i{a.bits}"), f"i{bits_of(type)}", False)
            return [(a if a.bits == bits.bits else bits).cast("bitcast", type)]
    if dialect not in ("arith", "math") or not operands:
        raise Fault("the back end cannot compile it")
    found = _computed(op, name, list(map(widened, operands)))
    return [
        narrowed(term, element) if element_kind(element) == "float" else term
        for term, element in zip(found if results[1:] else [found], results, strict=True)
    ]
