"""Whether one expression is at most another, and how large an expression can be.

`bounds` treats each occurrence of a symbol on its own, so it cannot tell that
`i + min(n - i, 64)` is at most `n`. The functions here take each side of a minimum or a maximum in
turn, which lets such occurrences cancel.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import inf

from tiledialect.symbolic.bases import distance
from tiledialect.symbolic.expr import (
    Binary,
    Clip,
    Dim,
    Dims,
    Extreme,
    Interval,
    Ranges,
    Signed,
    Sum,
    Symbol,
    bounds,
    clip,
    leaves,
    linear_terms,
    maximum,
    minimum,
)
from tiledialect.symbolic.polynomials import may_expand, polynomial_of
from tiledialect.symbolic.products import factors_of, product

# Each minimum or maximum that is taken apart doubles the work.
_PROOF_DEPTH, _MOST_CASES, _MOST_LEAVES = 6, 4, 8


class Between(Signed):
    """A number that lies between two expressions, as the counter of a loop does."""

    __slots__ = ("first", "last")
    first: Dim
    last: Dim


def at_most(small: Dim, large: Dim, known: Callable[[Dim], Interval] = bounds) -> bool:
    """True only if it always holds. `known` may give tighter bounds than the expressions have."""
    if small == large or known(small)[1] <= known(large)[0]:
        return True
    if known is bounds:
        return _is_always_at_most(small, large)
    return _is_natural(large - small, known, _PROOF_DEPTH)


@lru_cache(maxsize=1 << 16)
def _is_always_at_most(small: Dim, large: Dim) -> bool:
    """Tiles ask the same few questions, so the answers are kept."""
    if isinstance(apart := distance(small, large), int):
        return apart >= 0
    return _is_natural(large - small, bounds, _PROOF_DEPTH)


def least_of(one: Dim, other: Dim) -> Dim:
    """Their minimum, which is simply one of them if their order can be proved."""
    return one if at_most(one, other) else other if at_most(other, one) else minimum(one, other)


def greatest_of(one: Dim, other: Dim) -> Dim:
    return other if at_most(one, other) else one if at_most(other, one) else maximum(one, other)


def not_negative(dim: Dim) -> Dim:
    return greatest_of(dim, 0)


def _choices(term: Clip | Extreme) -> tuple[bool, Dims]:
    """Returns whether the term is the greatest or the least of its choices, and those."""
    if isinstance(term, Extreme):
        return term.greatest, term.operands
    if term.cap is not None:
        return False, (clip(term.operand, term.floor, None), term.cap)
    assert term.floor is not None
    return True, (term.operand, term.floor)


def _cases(dim: Dim, term: Dim, factor: int) -> tuple[bool, list[Dim]] | None:
    """Returns whether `dim` is the greatest of its cases, and `dim` with each choice for the term.

    The term is a minimum or a maximum, or the product of one with factors that are not negative.
    """
    constant, others = factors_of([term])
    extreme = next((each for each in others if isinstance(each, Clip | Extreme)), None)
    if extreme is None:
        return None
    others.remove(extreme)
    if any(bounds(each)[0] < 0 for each in others):
        return None
    (is_greatest, choices), rest, factor = _choices(extreme), dim - term * factor, factor * constant
    return is_greatest == (factor > 0), [rest + product([c, *others]) * factor for c in choices]


def _lower_bound(term: Dim, factor: int) -> Dim | None:
    """A lower bound of `term * factor` that may cancel, as `n - 63` is one of `64 * (n // 64)`."""
    if isinstance(term, Between):
        return (term.first if factor > 0 else term.last) * factor
    if not isinstance(term, Binary) or term.operator not in ("floordiv", "ceildiv"):
        return None
    dividend, divisor = term.operands
    if not isinstance(divisor, int) or factor % divisor:
        return None
    most = dividend + (divisor - 1) * (term.operator == "ceildiv")
    return (most - (divisor - 1) * (factor > 0)) * (factor // divisor)


def _has_natural_terms(dim: Dim, known: Callable[[Dim], Interval]) -> bool:
    """Whether it multiplies out to products of squares and of factors that are not negative."""
    return may_expand(dim) and all(
        n > 0 and all(known(each)[0] >= 0 for each, power in Counter(factors).items() if power % 2)
        for factors, n in polynomial_of(dim).items()
        if n
    )


def _is_natural(dim: Dim, known: Callable[[Dim], Interval], depth: int) -> bool:
    lo, hi = known(dim)
    if lo >= 0 or hi < 0 or not depth:
        return lo >= 0
    if _has_natural_terms(dim, known):
        return True
    terms = linear_terms(dim)
    extremes = [each for each in terms if isinstance(each[0], Clip | Extreme)]
    if _is_natural_by_cases(dim, extremes, known, depth):
        return True
    for term, factor in () if extremes else terms:
        if (least := _lower_bound(term, factor)) is not None:
            if _is_natural(dim - term * factor + least, known, depth - 1):
                return True
            break
    # Products come last, since taking one apart seldom lets anything cancel.
    products = [each for each in terms if isinstance(each[0], Binary)]
    return _is_natural_by_cases(dim, products, known, depth)


def _is_natural_by_cases(
    dim: Dim, terms: Sequence[tuple[Dim, int]], known: Callable[[Dim], Interval], depth: int
) -> bool:
    # It is enough that one of these is natural.
    smaller: list[Dim] = []
    for is_greatest, cases in filter(None, (_cases(dim, *each) for each in terms)):
        if not is_greatest:
            return all(_is_natural(case, known, depth - 1) for case in cases)
        if any(known(case)[0] >= 0 for case in cases):
            return True
        smaller = smaller or cases
    return any(_is_natural(case, known, depth - 1) for case in smaller[:_MOST_CASES])


def _lifted(dim: Dim) -> Dim:
    """The same value, with each minimum and maximum outside the sums."""
    if isinstance(dim, int | Symbol):
        return dim
    names = [leaf.text for leaf in leaves(dim)]
    if len(set(names)) == len(names):
        return dim
    terms = linear_terms(dim) if isinstance(dim, Sum) and len(names) <= _MOST_LEAVES else ()
    for term, factor in terms:
        if isinstance(term, Clip | Extreme) and (found := _cases(dim, term, factor)):
            is_greatest, cases = found
            return (maximum if is_greatest else minimum)(*map(_lifted, cases))
    return dim.rebuild(list(map(_lifted, dim.operands)))


class UpperBounds:
    """`min(i + 50, 192) - max(i - 2, 0)`, the rows of a tile with a halo, is at most 52."""

    def __init__(self) -> None:
        self._lifted: dict[Dim, Dim] = {}
        self._proved: dict[object, float] = {}

    def __call__(self, dim: Dim, ranges: Ranges) -> float:
        if dim not in self._lifted:
            self._lifted[dim] = _lifted(dim)
        most = min(bounds(dim, ranges)[1], bounds(self._lifted[dim], ranges)[1])
        extremes = sum(isinstance(term, Clip | Extreme) for term, _ in linear_terms(dim))
        return self._tightened(dim, ranges, int(most)) if extremes > 1 and 0 < most < inf else most

    def _tightened(self, dim: Dim, ranges: Ranges, most: int) -> float:
        """Intervals miss that `min(i + 16, 32) - min(i, 32)` is at most 16, but a proof sees it."""
        key = dim, *[ranges.get(leaf.text) for leaf in leaves(dim)]
        if key not in self._proved:
            known = partial(bounds, ranges=ranges)
            if at_most(dim, most - 1, known):
                most = bisect_left(range(most), True, key=lambda n: at_most(dim, n, known))
            self._proved[key] = most
        return self._proved[key]
