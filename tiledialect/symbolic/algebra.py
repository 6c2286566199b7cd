"""Real algebra on expressions, by sympy. Importing this module imports sympy, which is slow.

Tiles of one tensor differ only in constants around a few run-time lengths. So sympy sees each
length once, and bounds from what is known do the rest.
"""

from collections.abc import Iterable
from functools import lru_cache
from math import inf, prod
from typing import Any

import sympy

from tiledialect.symbolic.expr import (
    Binary,
    Clip,
    Dim,
    Expr,
    Extreme,
    Interval,
    Ranges,
    Sum,
    Symbol,
    bounds,
    clip,
    linear,
    split_constant,
)

# Multiplying out can be exponential in the size, and ordering a minimum is quadratic.
_LARGEST_FOR_SYMPY = 24


def _to_sympy(dim: Dim, atoms: dict[Any, Expr]) -> Any:
    """Sums and products become sympy's. Any other expression is a variable of known sign."""
    if isinstance(dim, int):
        return sympy.Integer(dim)
    if isinstance(dim, Sum):
        terms = zip(dim.operands, dim.coefficients, strict=True)
        return sympy.Add(dim.constant, *[_to_sympy(term, atoms) * c for term, c in terms])
    if isinstance(dim, Binary) and dim.operator == "*":
        return sympy.Mul(*[_to_sympy(operand, atoms) for operand in dim.operands])
    variable = sympy.Symbol(dim.text, integer=True, nonnegative=True if dim.lo >= 0 else None)
    atoms[variable] = dim
    return variable


@lru_cache(maxsize=4096)
def _expanded(expr: Expr) -> Dim:
    atoms: dict[Any, Expr] = {}
    polynomial = sympy.Poly(_to_sympy(expr, atoms), *atoms)
    terms = []
    for powers, coefficient in polynomial.terms():
        factors: list[Any] = [
            a for a, n in zip(atoms.values(), powers, strict=True) for _ in range(n)
        ]
        terms.append((prod(factors), int(coefficient)))
    result = linear(terms)
    return result if isinstance(result, int) or result.size < expr.size else expr


@lru_cache(maxsize=4096)
def _proved_nonnegative(expr: Expr) -> bool:
    return bool(sympy.expand(_to_sympy(expr, {})).is_nonnegative)


def _has_product(expr: Expr) -> bool:
    parts = expr.operands if isinstance(expr, Sum) else (expr,)
    return expr.size <= _LARGEST_FOR_SYMPY and any(
        isinstance(part, Binary) and part.operator == "*" for part in parts
    )


class Simplifier:
    """Rewrites an expression to a simpler one that is equal at every admissible binding."""

    def __init__(self, ranges: Ranges, known: Iterable[tuple[Dim, Dim]]) -> None:
        """Each pair in `known` is a valid entry and the size that it is known to fit."""
        self._ranges = ranges
        self._known: dict[Expr, Interval] = {}
        self._simplified: dict[Expr, Dim] = {}
        for entry, room in known:
            if isinstance(entry, Expr):
                rest, constant = split_constant(entry)
                lo, hi = self._known.get(rest, (-inf, inf))
                self._known[rest] = max(lo, -constant), min(hi, bounds(room)[1] - constant)

    def _bounds(self, dim: Dim) -> Interval:
        lo, hi = bounds(dim, self._ranges)
        if isinstance(dim, Expr):
            rest, constant = split_constant(dim)
            least, most = self._known.get(rest, (-inf, inf))
            lo, hi = max(lo, least + constant), min(hi, most + constant)
        return lo, hi

    def _at_most(self, one: Dim, other: Dim) -> bool:
        gap = other - one
        if self._bounds(gap)[0] >= 0 or self._bounds(one)[1] <= self._bounds(other)[0]:
            return True
        return isinstance(gap, Expr) and _has_product(gap) and _proved_nonnegative(gap)

    def __call__(self, dim: Dim) -> Dim:
        if isinstance(dim, int | Symbol):
            return dim
        if dim not in self._simplified:
            self._simplified[dim] = self._simplify(dim.rebuild(list(map(self, dim.operands))))
        return self._simplified[dim]

    def _simplify(self, dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim
        if isinstance(dim, Clip):
            lo, hi = self._bounds(dim.operand)
            if dim.floor is not None and hi <= dim.floor:
                return dim.floor
            if dim.cap is not None and lo >= dim.cap:
                return dim.cap
            floor = dim.floor if dim.floor is not None and lo < dim.floor else None
            return clip(
                dim.operand, floor, dim.cap if dim.cap is not None and hi > dim.cap else None
            )
        if isinstance(dim, Extreme) and dim.size <= _LARGEST_FOR_SYMPY:
            kept = list(dim.operands)
            for operand in dim.operands:
                pairs = [
                    (operand, o) if dim.greatest else (o, operand) for o in kept if o != operand
                ]
                if any(self._at_most(*pair) for pair in pairs):
                    kept.remove(operand)
            return dim.rebuild(kept)
        if _has_product(dim):
            rest, constant = split_constant(dim)
            return _expanded(rest) + constant
        return dim
