"""Recognises the reductions that combine one accumulator with their terms by one commutative op."""

from math import inf
from typing import NamedTuple

from tiledialect.backend.kernels.terms import (
    TRUE,
    Term,
    accumulator,
    const,
    is_narrow_float,
    reads_accumulators,
    reduced_axes,
)

_COMMUTATIVE = {
    *("fadd", "add", "fmul", "mul", "and", "or", "xor"),
    *("maximum", "minimum", "maximumnum", "minimumnum", "smax", "smin", "umax", "umin"),
}


class Fold(NamedTuple):
    """A reduction that combines `start` with `element` at each index where `given` holds.

    Where the accumulator is a narrow float, `start` and `element` are f32. A code generator that
    may reassociate can then round once, at the end.
    """

    combiner: str
    """This is an op or an intrinsic of `Term`, or `pick` if `given` holds at one index at most."""
    element: Term
    given: Term
    start: Term
    type: str
    """The accumulator has this type."""
    axes: tuple[int, ...]
    """It reduces these axes, of which the outermost comes first."""
    is_fused: bool = False
    """Whether `element` is a product that is added without being rounded first."""
    block: int = 0
    """If this is not 0, so many terms are summed in their own type before they are added."""
    is_unordered: bool = False
    """Whether its floats may be added in any order, with denormals as 0."""

    @property
    def neutral(self) -> Term:
        type, sign = self.element.type, 1 << self.element.bits - 1
        numbers = {
            **dict.fromkeys(("fmul", "mul"), 1),
            **dict.fromkeys(("and", "umin"), -1),
            **dict.fromkeys(("maximumnum", "minimumnum"), float("nan")),
            **{"maximum": -inf, "minimum": inf, "smax": -sign, "smin": sign - 1},
        }
        return const(numbers.get(self.combiner, 0), type)

    def combined(self, total: Term, other: Term) -> Term:
        if self.combiner in ("fadd", "add", "fmul", "mul", "and", "or", "xor"):
            return total.apply(self.combiner, other)
        return total.call(self.combiner, other)


def _holds_once(condition: Term, reduced: int) -> bool:
    """Whether it compares the index along the one reduced axis with a number for each result."""
    if condition.op != "icmp" or condition.detail != "eq" or reduced != 1:
        return False
    varying = [each for each in condition.operands if -1 in each.axes]
    return [each.op for each in varying] == ["index"] and varying[0].affine.stride(-1) in (1, -1)


def fold_of(reduction: Term) -> Fold | None:
    """Returns None for any other reduction, which has to take its terms one after the other."""
    (step, start, *others), total = reduction.operands, accumulator(0, reduction.type)
    if others:
        return None
    given, type, axes = TRUE, total.type, tuple(reduced_axes(len(reduction.detail)))
    if step.op == "block_sum":
        _, element, *factor = step.operands
        element = element * factor[0] if factor else element
        block, is_unordered = step.detail.length or 0, step.detail.is_unordered
        return Fold("fadd", element, given, start, type, axes, bool(factor), block, is_unordered)
    while step.op == "select" and total in step.operands[1:]:
        condition, then, otherwise = step.operands
        given &= condition if otherwise is total else ~condition
        step = then if otherwise is total else otherwise
    if reads_accumulators(given):
        return None
    is_narrow = is_narrow_float(total.type)
    start = start.cast("fpext", "f32") if is_narrow else start
    if not reads_accumulators(step):
        if not (step.is_float and _holds_once(given, len(axes))):
            return None
        return Fold("pick", step.cast("fpext", start.type), given, start, type, axes)
    if is_narrow and step.op == "fptrunc":
        step, total = step.operands[0], total.cast("fpext", "f32")
    name, operands = step.detail if step.op == "intrinsic" else step.op, list(step.operands)
    if is_fused := name == "fma" and operands[2] is total:
        name, operands = "fadd", [operands[0] * operands[1], total]
    if name not in _COMMUTATIVE or total not in operands:
        return None
    element = operands[operands[0] is total]
    if is_narrow and element.op == "fpext" and element.operands[0].op == "fptrunc":
        unrounded = element.operands[0].operands[0]
        element = unrounded if (unrounded.op, unrounded.type) == ("fmul", "f32") else element
    if reads_accumulators(element):
        return None
    return Fold(name, element, given, start, type, axes, is_fused)
