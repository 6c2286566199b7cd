"""Upper bounds that see through the difference of two clamped positions."""

from tiledialect.symbolic.expr import (
    Clip,
    Dim,
    Extreme,
    Ranges,
    Sum,
    Symbol,
    bounds,
    leaves,
    linear,
    maximum,
    minimum,
)

# Each clamp that is lifted doubles the expression.
_MOST_LEAVES = 8


def _lifted(dim: Dim) -> Dim:
    """The same value, with each minimum and maximum outside the sums."""
    if isinstance(dim, int | Symbol):
        return dim
    names = [leaf.text for leaf in leaves(dim)]
    if len(set(names)) == len(names):
        return dim
    if not isinstance(dim, Sum) or len(names) > _MOST_LEAVES:
        return dim.rebuild(list(map(_lifted, dim.operands)))
    terms = dict(zip(dim.operands, dim.coefficients, strict=True))
    for term, factor in terms.items():
        if isinstance(term, Extreme):
            is_greatest, choices = term.greatest, term.operands
        elif isinstance(term, Clip) and term.cap is not None:
            floored = term.operand if term.floor is None else maximum(term.operand, term.floor)
            is_greatest, choices = False, (floored, term.cap)
        elif isinstance(term, Clip) and term.floor is not None:
            is_greatest, choices = True, (term.operand, term.floor)
        else:
            continue
        pick = maximum if is_greatest == (factor > 0) else minimum
        others = [each for each in terms.items() if each[0] != term]
        return pick(*[_lifted(linear([*others, (n, factor)], dim.constant)) for n in choices])
    return dim


class UpperBounds:
    """`min(i + 50, 192) - max(i - 2, 0)`, the rows of a tile with a halo, is at most 52."""

    def __init__(self) -> None:
        self._lifted: dict[Dim, Dim] = {}

    def __call__(self, dim: Dim, ranges: Ranges) -> float:
        if dim not in self._lifted:
            self._lifted[dim] = _lifted(dim)
        return min(bounds(dim, ranges)[1], bounds(self._lifted[dim], ranges)[1])
