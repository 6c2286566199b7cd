"""The sizes and offsets that only a running program knows."""

from collections.abc import Iterable
from itertools import count
from math import gcd, inf

from tiledialect.symbolic.bases import divisor_of
from tiledialect.symbolic.expr import (
    Dim,
    Expr,
    Signed,
    bounds,
    clip,
)
from tiledialect.symbolic.order import Between

# Expressions are cached by their text, so no name may come twice in a process. They are also
# sorted by it, so all names have one length, and equal layers have their terms in one order.
_SERIALS = count()


class Variable(Signed):
    """A number that only the running program knows."""

    __slots__ = ()

    def __init__(self, lo: float = -inf, hi: float = inf) -> None:
        super().__init__(f"?v{next(_SERIALS):09}", lo, hi)


class Counter(Variable, Between):
    """Takes `iterations` values, from `first` in steps of `step`. None of them is above `last`."""

    __slots__ = ("end", "iterations", "step")

    def __init__(self, first: Dim, end: Dim, step: Dim) -> None:
        self.first, self.end, self.step = first, end, step
        self.iterations = clip((end - first + step - 1) // step, 0, None)
        if isinstance(self.iterations, int):
            self.last = first + (self.iterations - 1) * step
        else:
            self.last = end - max(gcd(*map(divisor_of, (first, end, step))), 1)
        lo = bounds(first)[0]
        super().__init__(lo, max(lo, bounds(self.last)[1]))

    @property
    def divisor(self) -> int:
        return gcd(divisor_of(self.first), divisor_of(self.step))


def symbols_in(dims: Iterable[Dim]) -> set[str]:
    return {name for dim in dims if isinstance(dim, Expr) for name in dim.symbols}
