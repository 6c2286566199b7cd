"""Finds the reductions whose terms a block may combine in any order, and the dots among them."""

from math import inf
from typing import NamedTuple

from tiledialect.backend.kernels.terms import (
    TRUE,
    Term,
    accumulator,
    const,
    is_narrow_float,
    make,
    nodes,
)

_ADDITIONS = ("fadd", "add")
_COMMUTATIVE = {
    *_ADDITIONS,
    *("fmul", "mul", "and", "or", "xor"),
    *("maximum", "minimum", "maximumnum", "minimumnum", "smax", "smin", "umax", "umin"),
}


class Fold(NamedTuple):
    """`start` combined with `element` at each index where `given` holds.

    A total of narrow floats is kept in f32, and rounded once at the end.
    """

    combiner: str
    """An op or an intrinsic of `Term`, or `pick` if `given` holds at one index at most."""
    element: Term
    given: Term
    start: Term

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


class Product(NamedTuple):
    """The factors of a sum's terms, in the types that they have before they are widened."""

    left: Term
    right: Term


def _has_accumulator(term: Term) -> bool:
    return any(each.op == "accumulator" for each in nodes(term))


def _holds_once(condition: Term, reduced: int) -> bool:
    """Whether it compares the index along the one reduced axis with a number for each result."""
    if condition.op != "icmp" or condition.detail != "eq" or reduced != 1:
        return False
    varying = [each for each in condition.operands if -1 in each.axes]
    return [each.op for each in varying] == ["index"] and varying[0].affine.stride(-1) in (1, -1)


def fold_of(reduction: Term) -> Fold | None:
    """None for a reduction that has to take its terms one after the other."""
    (step, start, *others), total = reduction.operands, accumulator(0, reduction.type)
    if others:
        return None
    given = TRUE
    while step.op == "select" and total in step.operands[1:]:
        condition, then, otherwise = step.operands
        given &= condition if otherwise is total else ~condition
        step = then if otherwise is total else otherwise
    if _has_accumulator(given):
        return None
    is_narrow = is_narrow_float(total.type)
    start = start.cast("fpext", "f32") if is_narrow else start
    if not _has_accumulator(step):
        is_pick = step.is_float and _holds_once(given, len(reduction.detail))
        return Fold("pick", step.cast("fpext", start.type), given, start) if is_pick else None
    if is_narrow and step.op == "fptrunc":
        step, total = step.operands[0], total.cast("fpext", "f32")
    name, operands = step.detail if step.op == "intrinsic" else step.op, list(step.operands)
    if name == "fma" and operands[2] is total:
        name, operands = "fadd", [operands[0] * operands[1], total]
    if name not in _COMMUTATIVE or total not in operands:
        return None
    element = operands[operands[0] is total]
    if is_narrow and element.op == "fpext" and element.operands[0].op == "fptrunc":
        unrounded = element.operands[0].operands[0]
        element = unrounded if (unrounded.op, unrounded.type) == ("fmul", "f32") else element
    return None if _has_accumulator(element) else Fold(name, element, given, start)


def product_of(fold: Fold) -> Product | None:
    """If `tl.dot` can sum the terms."""
    element = fold.element
    if fold.combiner not in _ADDITIONS or element.op not in ("fmul", "mul"):
        return None
    factors = list(element.operands)
    sources = [each.operands[0] if each.op in ("fpext", "sext") else each for each in factors]
    types = (element.type, *{each.type for each in sources})
    if types in (("f32", "f16"), ("f32", "bf16"), ("i32", "i8")):
        factors = sources
    elif element.type != "f32":
        return None
    if fold.given is not TRUE:
        # Both are cleared, since 0 times an undefined element may be NaN.
        if not all(fold.given.axes <= each.axes for each in factors):
            return None
        zero = make("const", factors[0].type, (), 0)
        factors = [fold.given.select(each, zero) for each in factors]
    return Product(*factors)
