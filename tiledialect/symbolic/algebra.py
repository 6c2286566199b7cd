"""Simplifies the entries of valid shapes by what a function is known to admit."""

from collections.abc import Iterable
from math import inf

from tiledialect.symbolic.expr import (
    Clip,
    Dim,
    Expr,
    Extreme,
    Interval,
    Ranges,
    Symbol,
    bounds,
    clip,
    split_constant,
)
from tiledialect.symbolic.order import at_most
from tiledialect.symbolic.polynomials import LARGEST_EXPANDED, expanded, may_expand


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
        if isinstance(dim, Extreme) and dim.size <= LARGEST_EXPANDED:
            kept = list(dim.operands)
            for operand in dim.operands:
                pairs = [
                    (operand, o) if dim.greatest else (o, operand) for o in kept if o != operand
                ]
                if any(at_most(*pair, self._bounds) for pair in pairs):
                    kept.remove(operand)
            return dim.rebuild(kept)
        if may_expand(dim):
            rest, constant = split_constant(dim)
            if isinstance(shorter := expanded(rest), int) or shorter.size < rest.size:
                return shorter + constant
        return dim
