"""Recognises the sums of products in a formula, for every code generator.

Fusion and the merging of axes change what an op's own view says, so this looks at the formula. A
convolution, or a matmul whose operand is computed on the way, is a contraction like any other.
"""

from __future__ import annotations

from typing import NamedTuple

from tiledialect.backend.kernels.folds import Fold, fold_of
from tiledialect.backend.kernels.normal_form import reduction_in
from tiledialect.backend.kernels.terms import Term

# A row of so few results, as a pixel shuffle makes, does not fill a vector.
SHORT_ROW = 4
_WIDENING = ("fpext", "sext", "zext")


def _unwidened(factor: Term) -> Term:
    widening = factor.op
    while factor.op == widening and widening in _WIDENING:
        factor = factor.operands[0]
    return factor


def _parallel(axes: frozenset[int]) -> tuple[int, ...]:
    return tuple(sorted(axis for axis in axes if axis >= 0))


class Contraction(NamedTuple):
    """A fold that adds up `left * right`. Each group lists the axes of the formula in order.

    A matmul of bf16 into f32 has factors of f32, which are widened from inputs of bf16.
    """

    fold: Fold
    left: Term
    right: Term

    @staticmethod
    def of(fold: Fold | None) -> Contraction | None:
        if fold is None or (fold.combiner, fold.element.op) not in (
            ("fadd", "fmul"),
            ("add", "mul"),
        ):
            return None
        return Contraction(fold, *fold.element.operands)

    @property
    def batch(self) -> tuple[int, ...]:
        """The axes along which both factors vary."""
        return _parallel(self.left.axes & self.right.axes)

    @property
    def m(self) -> tuple[int, ...]:
        """The axes along which only the left factor varies."""
        return _parallel(self.left.axes - self.right.axes)

    @property
    def n(self) -> tuple[int, ...]:
        """The axes along which only the right factor varies."""
        return _parallel(self.right.axes - self.left.axes)

    @property
    def k(self) -> tuple[int, ...]:
        """The axes that are summed over, outermost first."""
        return self.fold.axes

    @property
    def inputs(self) -> tuple[Term, Term]:
        """The factors before they are widened."""
        return _unwidened(self.left), _unwidened(self.right)

    @property
    def input_types(self) -> tuple[str, str]:
        left, right = self.inputs
        return left.type, right.type

    @property
    def product_type(self) -> str:
        """The type in which the factors are multiplied, and a block of products is summed."""
        return self.left.type

    @property
    def accumulator_type(self) -> str:
        return self.fold.type

    def transposed(self) -> Contraction:
        """The same sum, with M and N exchanged."""
        return Contraction(self.fold, self.right, self.left)


def contraction_in(term: Term) -> Contraction | None:
    """Returns the contraction that is the reduction of a write or of a kernel, if there is one."""
    reduction = reduction_in(term)
    return None if reduction is None else Contraction.of(fold_of(reduction))
