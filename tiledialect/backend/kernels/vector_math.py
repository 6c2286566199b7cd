"""Elementary functions as formulas without branches, within 4 units of the last place."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from math import factorial, inf, nan

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from tiledialect.backend.kernels.terms import Term, const, make, nodes

# What a double leaves out of ln 2 and of pi / 2.
_LN2_REST = 2.3190468138462996e-17
_HALF_PI_REST = 6.123233995736766e-17
# Up to here, those two parts of pi / 2 reduce any f32 accurately.
_LARGEST_ANGLE = 2.0**30


def _mantissa(x: Term) -> int:
    return 23 if x.type == "f32" else 52


def _bias(x: Term) -> int:
    return 127 if x.type == "f32" else 1023


def _bits(x: Term) -> Term:
    return x.cast("bitcast", f"i{x.bits}")


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """The constant comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.call("fma", x, coefficient)
    return total


def _fitted(function: Callable[[float], float], lo: float, hi: float, degree: int) -> list[float]:
    """Interpolates at Chebyshev's points, which is close to the best polynomial."""
    fit = Chebyshev.interpolate(np.vectorize(function), degree, (lo, hi))
    return list(map(float, fit.convert(kind=Polynomial).coef))


def _nearest_integer(x: Term, scale: float) -> tuple[Term, Term]:
    """Of `x * scale`, as a float and as an integer. Adding a large number rounds to one."""
    large = x.like(1.5 * 2 ** _mantissa(x))
    shifted = x.call("fma", scale, large)
    return shifted - large, _bits(shifted) - _bits(large)


def _ln2(x: Term) -> tuple[float, float]:
    high = float(np.float32(math.log(2))) if x.type == "f32" else math.log(2)
    return high, math.log(2) - high + _LN2_REST


def _power_of_two(exponent: Term, like: Term) -> Term:
    return (exponent + _bias(like)).apply("shl", _mantissa(like)).cast("bitcast", like.type)


def _exp_parts(x: Term) -> tuple[Term, Term, Term]:
    """`r`, `q` and `n`, where `exp(x) = (1 + r * q) * 2**n`."""
    whole, exponent = _nearest_integer(x, 1 / math.log(2))
    high, low = _ln2(x)
    rest = whole.call("fma", -low, whole.call("fma", -high, x))
    if x.type == "f64":
        return rest, _polynomial(rest, [1 / factorial(k) for k in range(1, 14)]), exponent
    higher = _fitted(lambda r: sum(r**k / factorial(k + 2) for k in range(12)), -0.35, 0.35, 4)
    return rest, _polynomial(rest, [1, *higher]), exponent


def _moderate_exp(x: Term) -> Term:
    """Where the result is a normal number."""
    rest, slope, exponent = _exp_parts(x)
    return slope.call("fma", rest, 1) * _power_of_two(exponent, x)


def _capped(x: Term, cap: float) -> Term:
    """NaN stays."""
    return x.compare("ogt", cap).select(cap, x)


def _exp(x: Term) -> Term:
    low, high = (-104, 89) if x.type == "f32" else (-746, 710)
    # A masked score gives 0 without an underflow, which some processors take long over.
    vanishes = x.compare("olt", low)
    rest, slope, exponent = _exp_parts(vanishes.select(0, _capped(x, high)))
    factor, half = slope.call("fma", rest, 1), exponent.apply("ashr", 1)
    return vanishes.select(0, factor * _power_of_two(half, x) * _power_of_two(exponent - half, x))


def _expm1(x: Term) -> Term:
    high = 89 if x.type == "f32" else 710
    rest, slope, exponent = _exp_parts(x.compare("olt", -40).select(-40, _capped(x, high)))
    # The whole power of two may overflow, though the result does not.
    half = _power_of_two(exponent - 1, x)
    value = half.call("fma", rest * slope, half - 0.5) * 2
    return x.call("fabs").compare("olt", 2.0**-60).select(x, value)


def _log(x: Term) -> Term:
    mantissa = _mantissa(x)
    is_subnormal = x.compare("olt", 2.0 ** (1 - _bias(x)))
    # x = 2**exponent * (1 + f), where 1 + f is within a factor of sqrt(2) from 1.
    least = _bits(x.like(0.5**0.5))
    above = _bits(is_subnormal.select(x * 2.0**mantissa, x)) - least
    exponent = above.apply("ashr", mantissa).cast("trunc", "i32").cast("sitofp", x.type)
    exponent = is_subnormal.select(exponent - mantissa, exponent)
    f = ((above & 2**mantissa - 1) + least).cast("bitcast", x.type) - 1
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    series = _polynomial(s * s, [2 / (2 * k + 3) for k in range(4 if x.type == "f32" else 10)])
    high, low = _ln2(x)
    small = s.call("fma", (s * s).call("fma", series, -f), exponent * low)
    ordinary = exponent.call("fma", high, f + small)
    special = x.compare("oeq", 0).select(-inf, x.compare("olt", 0).select(nan, x))
    return (x.compare("ogt", 0) & x.compare("olt", inf)).select(ordinary, special)


def _log1p(x: Term) -> Term:
    total = x + 1
    is_ordinary = total.compare("ogt", 0) & total.compare("olt", inf)
    lost = is_ordinary.select((x - (total - 1)) / total, x.like(0))
    return total.compare("oeq", 1).select(x, _log(total) + lost)


def _tanh(x: Term) -> Term:
    size, split = x.call("fabs"), 0.625
    higher = _fitted(lambda z: (math.tanh(z**0.5) / z**0.5 - 1) / z, 0, split**2, 4)
    near = (size * (x * x)).call("fma", _polynomial(x * x, higher), size)
    far = x.like(1) - x.like(2) / (_moderate_exp(_capped(size, 10) * 2) + 1)
    return size.compare("olt", split).select(near, far).call("copysign", x)


def _erf(x: Term) -> Term:
    size = x.call("fabs")
    excess = _fitted(lambda z: math.erf(z**0.5) / z**0.5 - 1, 0, 1, 6)
    near = size.call("fma", _polynomial(x * x, excess), size)
    exponent = _fitted(lambda t: math.log(math.erfc(t + 1)), 0, 3, 8)
    far = x.like(1) - _moderate_exp(_polynomial(_capped(size, 4) - 1, exponent))
    return size.compare("olt", 1).select(near, far).call("copysign", x)


def _sine(name: str, x: Term) -> Term:
    wide = x.cast("fpext", "f64")
    whole, quarters = _nearest_integer(wide, 2 / math.pi)
    rest = whole.call("fma", -_HALF_PI_REST, whole.call("fma", -math.pi / 2, wide))
    r, turn = rest.cast("fptrunc", "f32"), quarters.cast("trunc", "i32") + int(name == "cos")
    odd = _polynomial(r * r, [(-1) ** k / factorial(2 * k + 1) for k in range(1, 5)])
    even = _polynomial(r * r, [(-1) ** k / factorial(2 * k) for k in range(6)])
    size = (turn & 1).compare("ne", 0).select(even, (r * (r * r)).call("fma", odd, r))
    value = (turn & 2).compare("ne", 0).select(-size, size)
    value = x.compare("oeq", 0).select(x, value) if name == "sin" else value
    is_huge = x.call("fabs").compare("ogt", _LARGEST_ANGLE)
    return make("libm_where", "f32", (is_huge, x, value), name)


def _pow(x: Term, y: Term) -> Term:
    size = x.call("fabs")
    exponent = _log(size.cast("fpext", "f64")) * y.cast("fpext", "f64")
    exponent = _capped(exponent.compare("olt", -200).select(-200, exponent), 200)
    value = size.compare("oeq", 1).select(1, _moderate_exp(exponent).cast("fptrunc", "f32"))
    is_whole = y.call("trunc").compare("oeq", y)
    is_odd = is_whole & (y * 0.5).call("trunc").compare("one", y * 0.5)
    value = is_odd.select(value.call("copysign", x), value)
    has_no_root = x.compare("olt", 0) & x.compare("ogt", -inf) & ~is_whole
    return y.compare("oeq", 0).select(1, has_no_root.select(nan, value))


def _fmod(x: Term, y: Term) -> Term:
    """Exact in f64, as long as the quotient has few bits."""
    a, b = x.cast("fpext", "f64"), y.cast("fpext", "f64")
    quotient = (a / b).call("trunc")
    value = quotient.call("fma", -b, a).cast("fptrunc", "f32").call("copysign", x)
    is_plain = quotient.call("fabs").compare("olt", 2**28) & y.call("fabs").compare("olt", inf)
    return make("libm_where", "f32", (~is_plain, x, y, value), "fmod")


def _widened(function: Callable[..., Term]) -> Callable[..., Term]:
    """For f32, the textbook's formula is accurate enough in f64."""
    return lambda *given: function(*[x.cast("fpext", "f64") for x in given]).cast("fptrunc", "f32")


def _odd(function: Callable[[Term], Term]) -> Callable[..., Term]:
    """From its values for positive numbers. Near 0, where they cancel, it is the identity."""

    def whole(x: Term) -> Term:
        size = x.call("fabs")
        return size.compare("olt", 2.0**-13).select(x, function(size).call("copysign", x))

    return _widened(whole)


def _hyperbolic(size: Term, sign: int) -> Term:
    power = _moderate_exp(_capped(size, 100))
    return (power + size.like(sign) / power) * 0.5


def _acosh(x: Term) -> Term:
    return x.compare("olt", 1).select(nan, _log(x + (x * x - 1).call("sqrt")))


def _atan2(y: Term, x: Term) -> Term:
    up, along = y.call("fabs"), x.call("fabs")
    is_steep = up.compare("ogt", along)
    ratio = is_steep.select(along, up) / is_steep.select(up, along)
    ratio = up.compare("oeq", along).select(up.compare("ogt", 0).cast("uitofp", x.type), ratio)
    series = _fitted(lambda z: math.atan(z**0.5) / z**0.5, 0, 1, 10)
    angle = ratio * _polynomial(ratio * ratio, series)
    angle = is_steep.select(-angle + math.pi / 2, angle)
    return _bits(x).compare("slt", 0).select(-angle + math.pi, angle).call("copysign", y)


def _other_leg(x: Term) -> Term:
    return (x.like(1) - x * x).call("sqrt")


def _erfc(x: Term) -> Term:
    size = _capped(x.call("fabs"), 11)
    # In terms of t = 2 / (2 + x), what is left without the Gaussian is smooth.
    rest = _fitted(lambda t: math.erfc(s := 2 / t - 2) * math.exp(s * s), 2 / 13, 1, 12)
    tail = _moderate_exp(-size * size) * _polynomial(x.like(2) / (size + 2), rest)
    return x.compare("olt", 0).select(-tail + 2, tail)


_ANY_FLOAT: dict[str, Callable[..., Term]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
}
_F32: dict[str, Callable[..., Term]] = {
    **_ANY_FLOAT,
    "tanh": _tanh,
    "erf": _erf,
    "sin": lambda x: _sine("sin", x),
    "cos": lambda x: _sine("cos", x),
    "tan": lambda x: _sine("sin", x) / _sine("cos", x),
    "exp2": _widened(lambda x: _exp(x * math.log(2))),
    "log2": _widened(lambda x: _log(x) * (1 / math.log(2))),
    "log10": _widened(lambda x: _log(x) * (1 / math.log(10))),
    "sinh": _odd(lambda x: _hyperbolic(x, -1)),
    "cosh": _widened(lambda x: _hyperbolic(x.call("fabs"), 1)),
    "asinh": _odd(lambda x: _log(x + (x * x + 1).call("sqrt"))),
    "acosh": _widened(_acosh),
    "atanh": _odd(lambda x: _log((x + 1) / (-x + 1)) * 0.5),
    "asin": _widened(lambda x: _atan2(x, _other_leg(x))),
    "acos": _widened(lambda x: _atan2(_other_leg(x), x)),
    "atan": _widened(lambda x: _atan2(x, x.like(1))),
    "atan2": _widened(_atan2),
    "erfc": _widened(_erfc),
    "pow": _pow,
    "fmod": _fmod,
}


@cache
def formula(name: str, type: str, arity: int) -> tuple[list[Term], list[Term]]:
    """Stand-ins for the operands, and the nodes that follow from them, with the result last.

    `libm` calls that function for each lane, in f64. `libm_where` does so if a lane asks for it.
    """
    operands = [make("operand", type, (), position) for position in range(arity)]
    own = (_F32 if type == "f32" else _ANY_FLOAT).get(name)
    root = own(*operands) if own else make("libm", type, tuple(operands), name)
    return operands, [term for term in nodes(root) if term.op != "operand"]


def integer_power(x: Term, exponent: int) -> Term:
    """For an exponent from 0 to 4, where a few roundings do no harm."""
    if exponent < 2:
        return x if exponent else const(1, x.type)
    return integer_power(x, exponent // 2) * integer_power(x, exponent - exponent // 2)
