"""Run-time sizes and offsets, and what can be proved of them while compiling."""

from collections.abc import Iterable
from itertools import count
from math import gcd, inf

from tiledialect.symbolic.expr import (
    Binary,
    Clip,
    Dim,
    Expr,
    Extreme,
    Signed,
    Sum,
    bounds,
    clip,
)

# Expressions are cached by their text, so no name may come twice in a process.
_SERIALS = count()
_PROOF_DEPTH = 6


class Variable(Signed):
    """A number that only the running program knows."""

    __slots__ = ()

    def __init__(self, lo: float = -inf, hi: float = inf) -> None:
        super().__init__(f"?v{next(_SERIALS)}", lo, hi)


class Counter(Variable):
    """Takes `iterations` values, from `first` in steps of `step`. None of them is above `last`."""

    __slots__ = ("end", "first", "iterations", "last", "step")

    def __init__(self, first: Dim, end: Dim, step: Dim) -> None:
        self.first, self.end, self.step = first, end, step
        self.iterations = clip((end - first + step - 1) // step, 0, None)
        if isinstance(self.iterations, int):
            self.last = first + (self.iterations - 1) * step
        else:
            self.last = end - max(gcd(*map(divisor_of, (first, end, step))), 1)
        lo = bounds(first)[0]
        super().__init__(lo, max(lo, bounds(self.last)[1]))


def divisor_of(dim: Dim) -> int:
    """A number that surely divides it. All divide 0."""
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
    return gcd(divisor_of(dim.first), divisor_of(dim.step)) if isinstance(dim, Counter) else 1


def symbols_in(dims: Iterable[Dim]) -> set[str]:
    return {name for dim in dims if isinstance(dim, Expr) for name in dim.symbols}


def at_most(small: Dim, large: Dim) -> bool:
    """True only if it always holds, as `i + min(n - i, 64)` is at most `n`."""
    return small == large or _is_natural(large - small, _PROOF_DEPTH)


def _choices(expr: Clip | Extreme) -> tuple[bool, tuple[Dim, ...]]:
    """Whether it is the greatest or the least, and of what."""
    if isinstance(expr, Extreme):
        return expr.greatest, expr.operands
    if expr.cap is not None:
        return False, (clip(expr.operand, expr.floor, None), expr.cap)
    assert expr.floor is not None
    return True, (expr.operand, expr.floor)


def _is_natural(dim: Dim, depth: int) -> bool:
    lo, hi = bounds(dim)
    if lo >= 0 or hi < 0 or not depth:
        return lo >= 0
    terms = zip(dim.operands, dim.coefficients, strict=True) if isinstance(dim, Sum) else [(dim, 1)]
    enough: list[Dim] = []
    for term, factor in terms:
        if isinstance(term, Clip | Extreme):
            greatest, choices = _choices(term)
            rest = dim - term * factor
            cases = [rest + choice * factor for choice in choices]
            if greatest != (factor > 0):
                return all(_is_natural(case, depth - 1) for case in cases)
            if any(bounds(case)[0] >= 0 for case in cases):
                return True
            enough = enough or cases
        elif (scaled := _without_rounding(term, factor)) is not None and not enough:
            enough = [dim - term * factor + scaled] if not _has_choice(dim) else []
        elif isinstance(term, Counter) and not enough and not _has_choice(dim):
            enough = [dim + ((term.first if factor > 0 else term.last) - term) * factor]
    return any(_is_natural(case, depth - 1) for case in enough[:4])


def _without_rounding(term: Dim, factor: int) -> Dim | None:
    """The least that a multiple of a quotient can be, as `64 * (n // 64)` is `n - 63`."""
    if not isinstance(term, Binary) or term.operator not in ("floordiv", "ceildiv"):
        return None
    dividend, divisor = term.operands
    if not isinstance(divisor, int) or factor % divisor:
        return None
    most = dividend + (divisor - 1) * (term.operator == "ceildiv")
    return (most - (divisor - 1) * (factor > 0)) * (factor // divisor)


def _has_choice(dim: Dim) -> bool:
    return isinstance(dim, Sum) and any(isinstance(t, Clip | Extreme) for t in dim.operands)
