"""The one affine form: an index or an address as a function of the loops around it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Generic, NamedTuple

from tiledialect.symbolic.expr import Dim, Dims
from tiledialect.symbolic.products import product

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    _Number = TypeVar("_Number", bound=Dim, covariant=True, default=Dim)
else:
    from typing import TypeVar

    _Number = TypeVar("_Number", bound=Dim, covariant=True)


class Affine(NamedTuple, Generic[_Number]):
    """`constant` plus each loop times its factor, divided by `divisor` and rounded down.

    Row `i` and column `j` of a matrix with `n` columns lie at `Affine(((0, n), (1, 1)))`. The terms
    are sorted by their loops and have no factor of 0, so equal forms compare equal. The factors of
    an `Affine[int]` are all known while compiling.

    Sums, multiples and substitution are defined for forms that are neither divided nor clipped.
    """

    terms: tuple[tuple[int, _Number], ...] = ()
    constant: _Number = 0  # type: ignore[assignment]
    clipped: bool = False
    """Whether it may leave its tensor, and then reads nothing, as in a pad or a concatenation."""
    divisor: int = 1

    @staticmethod
    def of(constant: Dim, factors: Mapping[int, Dim] = {}) -> Affine:
        terms = [(loop, factors[loop]) for loop in sorted(factors) if factors[loop] != 0]
        return Affine(tuple(terms), constant)

    @staticmethod
    def along(loop: int) -> Affine:
        return Affine(((loop, 1),))

    @staticmethod
    def dense(shape: Dims) -> Affine:
        """The position of an element in row-major order. An axis of one element has no term."""
        return Affine.of(0, {i: product(shape[i + 1 :]) for i, n in enumerate(shape) if n != 1})

    @property
    def loop(self) -> int | None:
        """The loop, if the form is just that."""
        if len(self.terms) != 1 or self.constant != 0 or self.clipped or self.divisor != 1:
            return None
        loop, factor = self.terms[0]
        return loop if factor == 1 else None

    @property
    def dims(self) -> list[Dim]:
        """The constant and all factors."""
        return [self.constant, *[factor for _, factor in self.terms]]

    def stride(self, loop: int) -> Dim:
        """The factor of a loop, which is 0 if the form does not depend on it."""
        for each, factor in self.terms:
            if each == loop:
                return factor
        return 0

    def __add__(self, other: Affine) -> Affine:  # type: ignore[override]
        assert self.divisor == other.divisor == 1 and not (self.clipped or other.clipped)
        factors = dict[int, Dim](self.terms)
        for loop, factor in other.terms:
            factors[loop] = factors.get(loop, 0) + factor
        return Affine.of(other.constant + self.constant, factors)

    def __mul__(self, scale: Dim) -> Affine:  # type: ignore[override]
        assert self.divisor == 1 and not self.clipped
        factors = {loop: product((factor, scale)) for loop, factor in self.terms}
        return Affine.of(product((self.constant, scale)), factors)

    def at(self, indices: Mapping[int, Affine]) -> Affine:
        """The form with these indices in place of some of its loops."""
        assert self.divisor == 1 and not self.clipped
        kept = [term for term in self.terms if term[0] not in indices]
        total: Affine = Affine(tuple(kept), self.constant)
        for loop, factor in self.terms:
            if loop in indices:
                total += indices[loop] * factor
        return total
