"""Trigonometric functions and their inverses, as formulas without branches."""

import math
from decimal import Decimal
from math import factorial

from tiledialect.backend.kernels.approximations import (
    HALF_PI,
    atan_over_root,
    bits,
    by_type,
    fitted,
    nearest_integer,
    odd_polynomial,
    pieces,
    polynomial,
)
from tiledialect.backend.kernels.terms import Term, make

# Up to here, two doubles of pi / 2 reduce any f32 accurately, and three any f64.
_LARGEST_ANGLE = 2.0**30


def circular(name: str, x: Term) -> Term:
    """`name` is `sin`, `cos` or `tan`."""
    rest = x.cast("fpext", "f64")
    whole, quarters = nearest_integer(rest, 2 / math.pi)
    for piece in pieces(HALF_PI, rest, by_type(x, 2, 3)):
        rest = whole.call("fma", -piece, rest)
    r, turn = rest.cast("fptrunc", x.type), quarters.cast("trunc", f"i{x.bits}")
    taylor = [(-1) ** (k // 2) / factorial(k) for k in range(by_type(x, 11, 18))]
    sine, cosine = odd_polynomial(r, taylor[3::2]), polynomial(r * r, taylor[::2])
    turn += int(name == "cos")
    is_odd = (turn & 1).compare("ne", 0)
    value = is_odd.select(cosine, sine)
    if name == "tan":
        value /= is_odd.select(-sine, cosine)
    else:
        value = (turn & 2).compare("ne", 0).select(-value, value)
    value = value if name == "cos" else x.compare("oeq", 0).select(x, value)
    is_huge = x.call("fabs").compare("ogt", _LARGEST_ANGLE)
    return make("libm_where", x.type, (is_huge, x, value), name)


def _atan_excess(z: Decimal) -> Decimal:
    return (atan_over_root(z) - 1) / z


def atan2(y: Term, x: Term) -> Term:
    up, along = y.call("fabs"), x.call("fabs")
    is_steep = up.compare("ogt", along)
    ratio = is_steep.select(along, up) / is_steep.select(up, along)
    ratio = up.compare("oeq", along).select(up.compare("ogt", 0).cast("uitofp", x.type), ratio)
    angle = odd_polynomial(ratio, fitted(_atan_excess, 0, 1, by_type(x, 8, 20)))
    angle = is_steep.select(-angle + math.pi / 2, angle)
    return bits(x).compare("slt", 0).select(-angle + math.pi, angle).call("copysign", y)


def other_leg(x: Term) -> Term:
    """Of a right triangle whose hypotenuse is 1."""
    return x.call("fma", -x, 1).call("sqrt")
