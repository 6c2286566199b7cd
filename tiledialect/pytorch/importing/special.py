"""Special functions of f32 and narrower floats. They are computed in f64, and rounded once."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial, reduce
from math import exp, factorial, inf, log, nan, pi, sqrt
from statistics import NormalDist

import torch
from numpy.polynomial import Polynomial
from xdsl.dialects import math

from tiledialect.backend.kernels.approximations import fitted
from tiledialect.pytorch import private
from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported
from tiledialect.pytorch.importing.pointwise import apply, erfc, polynomial
from tiledialect.pytorch.importing.rules import RULES, Call, rule, static
from tiledialect.target.cost import EXPENSIVE

# These are Bernoulli's numbers from B(2) on, for Stirling's series and its derivatives.
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6
# Those series are exact enough from here on. A recurrence takes smaller arguments there.
_SHIFT = 7
_HIGHEST_DERIVATIVE = 8
# The fits converge fastest with these numbers in their changes of variable.
_ERFINV_OFFSET, _BESSEL_MIDDLE = 6, 3


def _log(x: Element) -> Element:
    return x.call(math.LogOp)


def _stirling(z: Element, order: int) -> Element:
    """Gives the terms with Bernoulli's numbers in that derivative of lgamma, without their sign.

    They are still to be divided by `z ** (order + 1)`.
    """
    terms = [b * factorial(2 * k + order) / factorial(2 * k + 2) for k, b in enumerate(_BERNOULLI)]
    return polynomial(1 / (z * z), terms)


def _reflected(x: Element) -> tuple[Element, Element, Element]:
    """Tells whether `x` is negative. Also gives `1 - x` if it is, and its fraction times pi."""
    is_negative = x.compare("lt", 0)
    return is_negative, is_negative.select(-x + 1, x), (x - x.call(math.RoundEvenOp)) * pi


def _lgamma(x: Element) -> Element:
    is_negative, y, angle = _reflected(x)
    z, steps = y + _SHIFT, reduce(Element.__mul__, [y + k for k in range(_SHIFT)])
    shifted = (z - 0.5) * _log(z) - z + log(2 * pi) / 2 + _stirling(z, 0) / z
    found = shifted - _log(steps * is_negative.select(pi / abs(angle.call(math.SinOp)), 1))
    found = (x.compare("eq", 1) | x.compare("eq", 2)).select(0, is_negative.select(-found, found))
    return abs(x).compare("eq", inf).select(inf, found)


def _power(x: Element, exponent: int) -> Element:
    return reduce(Element.__mul__, [x] * exponent, x.like(1))


def _polygamma(n: int, x: Element) -> Element:
    is_negative, y, angle = _reflected(x)
    z, sign = y + _SHIFT, (-1) ** (n + 1)
    steps = reduce(Element.__add__, [_power(1 / (y + k), n + 1) for k in range(_SHIFT)])
    tail = (_stirling(z, n + 1) / z + factorial(n) / 2) * _power(1 / z, n + 1)
    first = _power(1 / z, n) * factorial(n - 1) if n else -_log(z)
    found = (first + tail + steps * factorial(n)) * sign
    # Each derivative of the cotangent is a polynomial in the cotangent.
    derivative = Polynomial([0, pi])
    for _ in range(n):
        derivative = derivative.deriv() * Polynomial([-pi, 0, -pi])
    # Eager's first derivative does not reduce its angle, and so is finite at the poles.
    cotangent = 1 / (x * pi if n == 1 else angle).call(math.TanOp)
    mirrored = found * -sign - polynomial(cotangent, list(map(float, derivative.coef)))
    if n != 1:
        mirrored = angle.compare("eq", 0).select(sign * inf if n else nan, mirrored)
    return is_negative.select(mirrored, found if n else x.compare("eq", 0).select(-1 / x, found))


def _erfinv_slope(t: Decimal) -> Decimal:
    """Gives `erfinv(x) / x / root`, in the terms of `_erfinv`."""
    root = 1 / (float(t) + 0.25)
    rest = exp(_ERFINV_OFFSET - root**2)
    x = sqrt(1 - rest)
    return Decimal(-NormalDist().inv_cdf(rest / (2 + 2 * x)) / (sqrt(2) * x * root))


def _erfinv(x: Element, rest: Element) -> Element:
    """`rest` is `1 - x * x`, which the caller may know better. In f32, it is 0 or above e^-104."""
    root = (-_log(rest) + _ERFINV_OFFSET).call(math.SqrtOp)
    t, ends = 1 / root - 0.25, [(_ERFINV_OFFSET + each) ** -0.5 - 0.25 for each in (104, 0)]
    return x * root * abs(polynomial(t, fitted(_erfinv_slope, *ends, 19)))


def _erfcx(x: Element) -> Element:
    far = polynomial(1 / (x * x), [1, -1 / 2, 3 / 4, -15 / 8]) / (x * sqrt(pi))
    return x.compare("gt", 25).select(far, (x * x).call(math.ExpOp) * erfc(x))


def _log_ndtr(x: Element) -> Element:
    tail = erfc(size := abs(x) * sqrt(0.5)) / 2
    far = _log(_erfcx(size) / 2) - size * size
    return x.compare("lt", 0).select(far, (-tail).call(math.Log1pOp))


def _levelled_bessel(order: int, t: Decimal) -> Decimal:
    """Gives a scaled function without its zero at 0 and its decay, at the `t` of `_bessel`."""
    x = _BESSEL_MIDDLE * float((1 + t) / (1 - t))
    function = (torch.special.i0e, torch.special.i1e)[order]
    with private.untraced():
        scaled = float(function(torch.tensor(x, dtype=torch.float64, device="cpu")))
    return Decimal(scaled * sqrt(x + 1) * (1 + 1 / x) ** order)


_LEVELLED_BESSEL = [partial(_levelled_bessel, order) for order in (0, 1)]


def _bessel(order: int, is_scaled: bool, x: Element) -> Element:
    size = abs(x).binary("minimum", 1e100)
    t = -2 * _BESSEL_MIDDLE / (size + _BESSEL_MIDDLE) + 1
    found = polynomial(t, fitted(_LEVELLED_BESSEL[order], -1, 1, 24)) / (size + 1).call(math.SqrtOp)
    found = found * (size / (size + 1)).call(math.CopySignOp, x) if order else found
    return found if is_scaled else found * size.call(math.ExpOp)


def _in_doubles(formula: Callable[[Element], Element], call: Call, x: Array) -> Array:
    if call.dtype == torch.float64 or call.builder.purpose is Purpose.GPU:
        raise Unsupported("we compute it in f64, and so only for narrower floats and not on a GPU")
    return apply(lambda x: formula(x.to(torch.float64)), EXPENSIVE, call, x)


_FORMULAS: dict[str, Callable[[Element], Element]] = {
    "lgamma": _lgamma,
    "digamma": partial(_polygamma, 0),
    "erfinv": lambda x: _erfinv(x, (x + 1) * (-x + 1)),
    "special_ndtri": lambda p: _erfinv(p * 2 - 1, p * (-p + 1) * 4) * sqrt(2),
    "special_erfcx": _erfcx,
    "special_log_ndtr": _log_ndtr,
    **dict.fromkeys(("i0", "special_modified_bessel_i0"), partial(_bessel, 0, False)),
    **dict.fromkeys(("special_i1", "special_modified_bessel_i1"), partial(_bessel, 1, False)),
    "special_i0e": partial(_bessel, 0, True),
    "special_i1e": partial(_bessel, 1, True),
}
RULES.update({name: partial(_in_doubles, formula) for name, formula in _FORMULAS.items()})


@rule("polygamma")
def _derivative_of_digamma(call: Call, n: int, x: Array) -> Array:
    if static(n)[0] not in range(_HIGHEST_DERIVATIVE + 1):
        raise Unsupported(f"its order is not from 0 to {_HIGHEST_DERIVATIVE}")
    return _in_doubles(partial(_polygamma, n), call, x)
