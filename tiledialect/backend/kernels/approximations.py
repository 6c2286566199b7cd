"""Polynomials that approximate functions, and the arithmetic on floats that evaluates them.

Coefficients and constants are derived here, from power series, in decimals of many digits.
"""

from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext
from functools import cache
from itertools import count
from math import cos, pi

import numpy as np

from tiledialect.backend.kernels.terms import Term

# The series of erf cancels 16 digits at 6, and a fit of a high degree loses as many again.
PRECISE = Context(prec=80)
# A longer polynomial would keep the processor waiting for one chain of results.
LONGEST_CHAIN = 9


def series(first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    """Adds terms for as long as they matter. Term `k` is `ratio(k)` times the last."""
    total = term = first
    for k in count(1):
        term *= ratio(k)
        if total + term == total:
            break
        total += term
    return total


def atan_over_root(z: Decimal) -> Decimal:
    """`atan(sqrt(z)) / sqrt(z)`, by Euler's series, which converges for any `z` from 0."""
    return series(1 / (1 + z), lambda k: 2 * k * z / ((2 * k + 1) * (1 + z)))


with localcontext(PRECISE):
    HALF_PI = 2 * atan_over_root(Decimal(1))
    LN2, LOG2_E, LOG10_E = Decimal(2).ln(), 1 / Decimal(2).ln(), 1 / Decimal(10).ln()


def pieces(number: Decimal, like: Term, length: int = 2) -> list[float]:
    """Returns floats of this type, each with what those before it leave out of the number."""
    found: list[float] = []
    for _ in range(length):
        found.append(float(np.float32(number) if like.type == "f32" else number))
        number = PRECISE.subtract(number, Decimal(found[-1]))
    return found


@cache
def fitted(
    function: Callable[[Decimal], Decimal], lo: float, hi: float, degree: int
) -> tuple[float, ...]:
    """Interpolates at Chebyshev's points, which is close to the best polynomial."""
    angles = [pi * (k + 0.5) / (degree + 1) for k in range(degree + 1)]
    points = [Decimal((lo + hi + (hi - lo) * cos(each)) / 2) for each in angles]
    with localcontext(PRECISE):
        # These are Newton's divided differences, and then his form multiplied out.
        terms = list(map(function, points))
        for order in range(1, degree + 1):
            for k in range(degree, order - 1, -1):
                terms[k] = (terms[k] - terms[k - 1]) / (points[k] - points[k - order])
        for first in reversed(range(degree)):
            for k in range(first, degree):
                terms[k] -= points[first] * terms[k + 1]
    return tuple(map(float, terms))


def _horner(x: Term, coefficients: Sequence[Term | float]) -> Term:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.call("fma", x, coefficient)
    return total


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """The constant comes first."""
    if len(coefficients) <= LONGEST_CHAIN:
        return _horner(x, coefficients)
    # The first terms decide the error, so they are still added one by one.
    even, odd = (_horner(x * x, coefficients[first::2]) for first in (2, 3))
    return _horner(x, [*coefficients[:2], even, odd])


def odd_polynomial(x: Term, excess: Sequence[float]) -> Term:
    """`x + x**3 * excess(x**2)`."""
    return (x * (x * x)).call("fma", polynomial(x * x, excess), x)


def by_type(x: Term, for_f32: int, for_f64: int) -> int:
    return for_f32 if x.type == "f32" else for_f64


def mantissa_of(x: Term) -> int:
    return by_type(x, 23, 52)


def bits(x: Term) -> Term:
    return x.cast("bitcast", f"i{x.bits}")


def nearest_integer(x: Term, scale: float) -> tuple[Term, Term]:
    """Of `x * scale`, as a float and as an integer. Adding a large number rounds to one."""
    large = x.like(1.5 * 2 ** mantissa_of(x))
    shifted = x.call("fma", scale, large)
    return shifted - large, bits(shifted) - bits(large)


def capped(x: Term, cap: float) -> Term:
    """NaN stays."""
    return x.compare("ogt", cap).select(cap, x)


def exact_sum(large: Term, small: Term) -> tuple[Term, Term]:
    """Returns the rounded sum and what it leaves out. `large` may also be 0."""
    total = large + small
    return total, small - (total - large)


def exact_product(a: Term, b: Term | float) -> tuple[Term, Term]:
    """Returns the rounded product and what it leaves out."""
    return a * b, a.call("fma", b, -(a * b))
