"""Exponentials, logarithms, powers and hyperbolic functions, as formulas without branches."""

import math
from decimal import Decimal
from math import inf, nan

from tiledialect.backend.kernels.approximations import (
    LN2,
    PRECISE,
    bits,
    by_type,
    capped,
    exact_product,
    exact_sum,
    fitted,
    mantissa_of,
    nearest_integer,
    odd_polynomial,
    pieces,
    polynomial,
    series,
)
from tiledialect.backend.kernels.terms import Term, make

_TWO_THIRDS = PRECISE.divide(2, 3)


def _bias(x: Term) -> int:
    return by_type(x, 127, 1023)


def _power_of_two(exponent: Term, like: Term) -> Term:
    return (exponent + _bias(like)).apply("shl", mantissa_of(like)).cast("bitcast", like.type)


def _scaled(x: Term, whole: Term, exponent: Term) -> Term:
    """`x * 2**whole`. `exponent` is `whole` as an integer.

    Without an instruction for it, that takes two steps, since the power may be out of range.
    """
    half = exponent.apply("ashr", 1)
    in_steps = x * _power_of_two(half, x) * _power_of_two(exponent - half, x)
    return make("scaled", x.type, (x, whole, in_steps))


def _exp_excess(r: Decimal) -> Decimal:
    return series(Decimal("0.5"), lambda k: r / (k + 2))


def _curve(r: Term) -> Term:
    """`(exp(r) - 1 - r) / r**2`, for an `r` of at most half of ln 2."""
    return polynomial(r, fitted(_exp_excess, -0.35, 0.35, by_type(r, 4, 10)))


def _slope(r: Term) -> Term:
    return _curve(r).call("fma", r, 1)


def _reduced(x: Term) -> tuple[Term, Term, Term]:
    """`r`, and `n` as a float and as an integer, where `exp(x) = exp(r) * 2**n`."""
    whole, exponent = nearest_integer(x, 1 / math.log(2))
    high, low = pieces(LN2, x)
    return whole.call("fma", -low, whole.call("fma", -high, x)), whole, exponent


def moderate_exp(x: Term, shift: int = 0) -> Term:
    """`exp(x) * 2**shift`, where that is a normal number."""
    rest, _, exponent = _reduced(x)
    return _slope(rest).call("fma", rest, 1) * _power_of_two(exponent + shift, x)


def _in_range(x: Term, low: float, high: float) -> tuple[Term, Term]:
    """Also tells where the exponential is 0, which a masked score then gives without an underflow.

    Some processors take long over one.
    """
    vanishes = x.compare("olt", low)
    return vanishes.select(0, capped(x, high)), vanishes


def exp(x: Term) -> Term:
    x, vanishes = _in_range(x, by_type(x, -104, -746), by_type(x, 89, 710))
    rest, *power = _reduced(x)
    return vanishes.select(0, _scaled(_slope(rest).call("fma", rest, 1), *power))


def exp_of_sum(x: Term, small: Term, shift: int = 0) -> Term:
    """`exp(x + small) * 2**shift` in f64. It rounds about once, so a result that fits is exact."""
    inside, vanishes = _in_range(x, -746, 710)
    whole, exponent = nearest_integer(inside, 1 / math.log(2))
    high, low = pieces(LN2, x)
    small = whole.call("fma", -low, inside.compare("oeq", x).select(small, x.like(0)))
    rest, lost = exact_sum(whole.call("fma", -high, inside), small)
    first, second = exact_sum(x.like(1), rest)
    others = (rest * rest).call("fma", _curve(rest), lost.call("fma", first, second))
    return vanishes.select(0, _scaled(first + others, whole + shift, exponent + shift))


def exp2(x: Term) -> Term:
    x, vanishes = _in_range(x, by_type(x, -151, -1076), _bias(x) + 2)
    whole, exponent = nearest_integer(x, 1)
    rest = (x - whole) * math.log(2)
    return vanishes.select(0, _scaled(_slope(rest).call("fma", rest, 1), whole, exponent))


def expm1(x: Term) -> Term:
    rest, _, exponent = _reduced(x.compare("olt", -40).select(-40, capped(x, by_type(x, 89, 710))))
    # The whole power of two may overflow, though the result does not.
    half = _power_of_two(exponent - 1, x)
    value = half.call("fma", rest * _slope(rest), half - 0.5) * 2
    return x.call("fabs").compare("olt", 2.0**-60).select(x, value)


def _split(x: Term) -> tuple[Term, Term]:
    """`n` and `f`, where `x = 2**n * (1 + f)` and `1 + f` is within a factor of sqrt(2) from 1."""
    mantissa = mantissa_of(x)
    is_subnormal = x.compare("olt", 2.0 ** (1 - _bias(x)))
    least = bits(x.like(0.5**0.5))
    above = bits(is_subnormal.select(x * 2.0**mantissa, x)) - least
    exponent = above.apply("ashr", mantissa).cast("trunc", "i32").cast("sitofp", x.type)
    f = ((above & 2**mantissa - 1) + least).cast("bitcast", x.type) - 1
    return is_subnormal.select(exponent - mantissa, exponent), f


def _with_edges(x: Term, logarithm: Term) -> Term:
    special = x.compare("oeq", 0).select(-inf, x.compare("olt", 0).select(nan, x))
    return (x.compare("ogt", 0) & x.compare("olt", inf)).select(logarithm, special)


def _atanh_excess(z: Decimal) -> Decimal:
    return series(Decimal("0.4"), lambda k: z * (2 * k + 3) / (2 * k + 5))


def _higher_terms(s: Term, degree: int) -> Term:
    """`(2 atanh(s) - 2 s - 2 s**3 / 3) / s**5`, for the `s` of a logarithm."""
    return polynomial(s * s, fitted(_atanh_excess, 0, 0.0295, degree))


def log(x: Term) -> Term:
    exponent, f = _split(x)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s, (high, low) = f / (f + 2), pieces(LN2, x)
    higher = (s * s).call("fma", _higher_terms(s, by_type(x, 1, 6)), 2 / 3)
    small = s.call("fma", (s * s).call("fma", higher, -f), exponent * low)
    return _with_edges(x, exponent.call("fma", high, f + small))


def _long_log(x: Term) -> tuple[Term, Term]:
    """The logarithm of a positive f64 as the sum of two, which has about 64 correct bits."""
    exponent, f = _split(x)
    divisor, lost = exact_sum(x.like(2), f)
    inverse = x.like(1) / divisor
    s = f * inverse
    s_low = (-s).call("fma", lost, (-s).call("fma", divisor, f)) * inverse
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    # The series of 2 atanh(s) is 2 s + s**3 * factor, and its derivative is 2 / (1 - s**2).
    high, low = pieces(_TWO_THIRDS, x)
    factor, factor_low = exact_sum(x.like(high), square.call("fma", _higher_terms(s, 7), low))
    tail, rest = exact_product(cube, factor)
    rest = cube.call("fma", factor_low, square_low.call("fma", s, cube_low).call("fma", high, rest))
    rest = s_low.call("fma", polynomial(square, [2, 2, 2]), rest)
    high, low = pieces(LN2, x)
    whole, whole_low = exact_product(exponent, high)
    first, first_low = exact_sum(whole, s + s)
    total, total_low = exact_sum(first, tail)
    return total, exponent.call("fma", low, whole_low) + first_low + total_low + rest


def scaled_log(x: Term, scale: Decimal) -> Term:
    """For f64. It is exact where the result is a whole number."""
    (large, small), (high, low) = _long_log(x), pieces(scale, x)
    return _with_edges(x, large.call("fma", high, small.call("fma", high, large * low)))


def log1p(x: Term) -> Term:
    total = x + 1
    is_ordinary = total.compare("ogt", 0) & total.compare("olt", inf)
    lost = is_ordinary.select((x - (total - 1)) / total, x.like(0))
    return total.compare("oeq", 1).select(x, log(total) + lost)


def _positive_power(x: Term, y: Term) -> Term:
    if x.type == "f32":
        exponent = log(x.cast("fpext", "f64")) * y.cast("fpext", "f64")
        exponent = capped(exponent.compare("olt", -200).select(-200, exponent), 200)
        return moderate_exp(exponent).cast("fptrunc", "f32")
    large, small = _long_log(x)
    exponent, lost = exact_product(_with_edges(x, large), y)
    return exp_of_sum(exponent, small.call("fma", y, lost))


def power(x: Term, y: Term) -> Term:
    size = x.call("fabs")
    value = size.compare("oeq", 1).select(1, _positive_power(size, y))
    is_whole = y.call("trunc").compare("oeq", y)
    is_odd = is_whole & (y * 0.5).call("trunc").compare("one", y * 0.5)
    value = is_odd.select(value.call("copysign", x), value)
    has_no_root = x.compare("olt", 0) & x.compare("ogt", -inf) & ~is_whole
    return y.compare("oeq", 0).select(1, has_no_root.select(nan, value))


def _halves(x: Term) -> tuple[Term, Term]:
    """Half of `exp(|x|)`, which is finite for longer than the whole, and half of `exp(-|x|)`."""
    half = moderate_exp(capped(x.call("fabs"), (_bias(x) + 2.25) * math.log(2)), -2) * 2
    return half, x.like(0.25) / half


def cosh(x: Term) -> Term:
    return Term.__add__(*_halves(x))


def _sinh_excess(z: Decimal) -> Decimal:
    return series(1 / Decimal(6), lambda k: z / ((2 * k + 2) * (2 * k + 3)))


def sinh(x: Term) -> Term:
    size = x.call("fabs")
    near = odd_polynomial(size, fitted(_sinh_excess, 0, 1, by_type(x, 3, 6)))
    return size.compare("olt", 1).select(near, Term.__sub__(*_halves(x))).call("copysign", x)


def _tanh_excess(z: Decimal) -> Decimal:
    return ((1 - 2 / ((2 * z.sqrt()).exp() + 1)) / z.sqrt() - 1) / z


def tanh(x: Term) -> Term:
    size, split = x.call("fabs"), 0.625
    near = odd_polynomial(size, fitted(_tanh_excess, 0, split**2, by_type(x, 4, 10)))
    far = x.like(1) - x.like(2) / (moderate_exp(capped(size, by_type(x, 10, 20)) * 2) + 1)
    return size.compare("olt", split).select(near, far).call("copysign", x)


def _area(x: Term, above_one: Term) -> Term:
    """`log(1 + above_one)`, which is `log(2 x)` where the square of `x` might overflow."""
    is_large = x.compare("ogt", 2.0**60)
    value = log1p(is_large.select(x, above_one))
    return is_large.select(value + math.log(2), value)


def asinh(x: Term) -> Term:
    size = x.call("fabs")
    hypotenuse = x.call("fma", x, 1).call("sqrt")
    return _area(size, size.call("fma", size / (hypotenuse + 1), size)).call("copysign", x)


def acosh(x: Term) -> Term:
    return x.compare("olt", 1).select(nan, _area(x, x - 1 + x.call("fma", x, -1).call("sqrt")))


def atanh(x: Term) -> Term:
    size = x.call("fabs")
    return (log1p((size + size) / (x.like(1) - size)) * 0.5).call("copysign", x)
