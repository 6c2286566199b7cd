"""An offset as a symbolic *base* plus a constant.

Offsets with the same base are a known distance apart, so static geometry applies between them.
"""

from functools import lru_cache
from math import gcd

from tiledialect.symbolic.expr import (
    Binary,
    Clip,
    Dim,
    Dims,
    Extreme,
    Sum,
    Symbol,
    linear,
    linear_terms,
)


def _constant_in(dim: Dim) -> int:
    """The normal form moves a constant into a minimum, so `min(n, 4) + 2` is `min(n + 2, 6)`."""
    if isinstance(dim, Clip | Extreme):
        return min(map(_constant_in, dim.operands))
    if isinstance(dim, Sum):
        return dim.constant + sum([_constant_in(term) * n for term, n in linear_terms(dim)])
    return dim if isinstance(dim, int) else 0


@lru_cache(maxsize=1 << 16)
def base_and_constant(dim: Dim) -> tuple[Dim, int]:
    """`t0 * 2 + 16` gives `t0 * 2` and 16. A static offset has the base 0."""
    if isinstance(dim, int):
        return 0, dim
    terms = [(term - _constant_in(term), n) for term, n in linear_terms(dim)]
    return linear(terms), _constant_in(dim)


@lru_cache(maxsize=1 << 16)
def bases_and_constants(offset: Dims) -> tuple[Dims, tuple[int, ...]]:
    parts = list(map(base_and_constant, offset))
    return tuple([base for base, _ in parts]), tuple([constant for _, constant in parts])


@lru_cache(maxsize=1 << 16)
def distance(start: Dim, end: Dim) -> Dim:
    """`end - start`, which is a constant if they have the same base."""
    (first, before), (second, after) = base_and_constant(start), base_and_constant(end)
    return after - before if first == second else second - first + (after - before)


def divisor_of(dim: Dim) -> int:
    """Returns a number that surely divides the expression. Every number divides 0."""
    if isinstance(dim, int):
        return abs(dim)
    if isinstance(dim, Sum):
        terms = zip(dim.operands, dim.coefficients, strict=True)
        return gcd(dim.constant, *[divisor_of(each) * factor for each, factor in terms])
    if isinstance(dim, Binary) and dim.operator == "*":
        return divisor_of(dim.operands[0]) * divisor_of(dim.operands[1])
    if isinstance(dim, Clip):
        return gcd(divisor_of(dim.operand), dim.floor or 0, dim.cap or 0)
    if isinstance(dim, Extreme):
        return gcd(*map(divisor_of, dim.operands))
    return dim.divisor if isinstance(dim, Symbol) else 1
