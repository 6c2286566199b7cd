"""`erf` and `erfc`, as formulas without branches."""

from decimal import Decimal

from tiledialect.backend.kernels.approximations import (
    HALF_PI,
    by_type,
    capped,
    exact_product,
    fitted,
    polynomial,
    series,
)
from tiledialect.backend.kernels.exponentials import exp_of_sum, moderate_exp
from tiledialect.backend.kernels.terms import Term

# In terms of (x - _MIDDLE) / (x + _MIDDLE), erfc without its Gaussian is smooth for all x from 0.
_MIDDLE = 4
# The series for erfc cancels too many digits beyond this, and the continued fraction is quick.
_FAR, _FRACTIONS = 6, 120


def _erf_over_root(z: Decimal) -> Decimal:
    """`erf(sqrt(z)) / sqrt(z)`."""
    return series((2 / HALF_PI).sqrt() * (-z).exp(), lambda k: 2 * z / (2 * k + 1))


def _scaled_erfc(x: Decimal) -> Decimal:
    """`erfc(x) * exp(x**2)`."""
    if x < _FAR:
        return (1 - x * _erf_over_root(x * x)) * (x * x).exp()
    divisor = x
    for k in range(_FRACTIONS, 0, -1):
        divisor = x + k / (2 * divisor)
    return 1 / (divisor * (2 * HALF_PI).sqrt())


def _erf_excess(z: Decimal) -> Decimal:
    return _erf_over_root(z) - 1


def _log_erfc_past_one(t: Decimal) -> Decimal:
    return _scaled_erfc(t + 1).ln() - (t + 1) ** 2


def erf(x: Term) -> Term:
    size, end = x.call("fabs"), by_type(x, 4, 6)
    near = size.call("fma", polynomial(x * x, fitted(_erf_excess, 0, 1, by_type(x, 6, 12))), size)
    exponent = fitted(_log_erfc_past_one, 0, end - 1, by_type(x, 8, 24))
    far = x.like(1) - moderate_exp(polynomial(capped(size, end) - 1, exponent))
    return size.compare("olt", 1).select(near, far).call("copysign", x)


def _erfc_excess(q: Decimal) -> Decimal:
    x = _MIDDLE * (1 + q) / (1 - q)
    return _scaled_erfc(x) * (1 + 2 * x) - 1


def erfc(x: Term) -> Term:
    """An f32 is computed in f64, which holds its square."""
    end = by_type(x, 11, 28)
    size = capped(x.call("fabs"), end).cast("fpext", "f64")
    excess = fitted(_erfc_excess, -1, (end - _MIDDLE) / (end + _MIDDLE), by_type(x, 10, 22))
    exponent, lost = exact_product(-size, size)
    # It is scaled up until the end, so that a subnormal result is rounded only once.
    gaussian = moderate_exp(exponent, 64) if x.type == "f32" else exp_of_sum(exponent, lost, 64)
    inverse = size.like(1) / (size + _MIDDLE)
    q = (size - _MIDDLE) * inverse
    # One step of Newton's takes back three roundings, which the polynomial would magnify.
    q = inverse.call("fma", q.call("fma", -size, (q + 1).call("fma", -_MIDDLE, size)), q)
    tail = gaussian.call("fma", polynomial(q, excess), gaussian)
    tail = (tail / size.call("fma", 2.0**65, 2.0**64)).cast("fptrunc", x.type)
    return x.compare("olt", 0).select(-tail + 2, tail)
