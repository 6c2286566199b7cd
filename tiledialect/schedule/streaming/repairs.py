"""Derives how a sum changes with a number that all its terms read, and proves that with sympy.

If `f(x, new) = f(x, old) * h(old, new)` for all `x`, a sum of `f` that was taken at `old` is
repaired by one product. Importing this module imports sympy, which is slow.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from math import isfinite
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from tiledialect.schedule.streaming.formulas import REDUCED, Formula, NoRepair, Repair

_MOST_CHOICES = 4
_RULES: dict[str, Callable[..., Any]] = {
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "arith.divf": operator.truediv,
    "arith.negf": operator.neg,
    "math.fma": lambda a, b, c: a * b + c,
    "math.absf": sympy.Abs,
    "math.exp": sympy.exp,
    "math.exp2": lambda a: sympy.exp(a * sympy.log(2)),
    "math.sqrt": sympy.sqrt,
    "math.rsqrt": lambda a: 1 / sympy.sqrt(a),
    "math.powf": sympy.Pow,
    "math.fpowi": sympy.Pow,
}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# These overflow, or divide by 0, far sooner than a sum or a product does.
_STEEP = ("math.exp", "math.exp2", "math.powf", "math.rsqrt", "arith.divf")


class _Open(Exception):
    """A condition that may go either way."""


def _expression(formula: Formula, bound: Mapping[Formula, Any]) -> Any:
    """Ops are applied to values, so `inf - inf` is NaN as it is in floats."""
    if formula in bound:
        return bound[formula]
    op, operands, detail, is_condition = formula
    if op == "number":
        assert not isinstance(detail, str)
        number = sympy.Rational(detail) if isfinite(detail) else sympy.sympify(detail)
        return bool(detail) if is_condition else number
    if op == "arith.select":
        return _expression(operands[1 if _expression(operands[0], bound) else 2], bound)
    if is_condition and op != "arith.cmpf":
        raise _Open(formula)
    values = [_expression(each, bound) for each in operands]
    if is_condition:
        relation = _RELATIONS.get(str(detail)[1:])
        is_real = relation is not None and all(each.is_extended_real for each in values)
        if is_real and (truth := sympy.Rel(*values, relation)) in (sympy.true, sympy.false):
            return bool(truth)
        raise _Open(formula)
    if op == "leaf":
        return sympy.Symbol(str(detail), real=True)
    values = [int(each) if isinstance(each, bool) else each for each in values]
    return _RULES.get(op, sympy.Function(op, real=True))(*values)


def _cases(term: Formula, bound: Mapping[Formula, Any]) -> Iterator[dict[Formula, Any]]:
    """Each way in which its selects may choose."""
    try:
        _expression(term, bound)
    except _Open as choice:
        (condition,) = choice.args
        if REDUCED in condition.parts():
            raise NoRepair("its result decides a select in the terms") from None
        if sum(each.is_condition for each in bound) >= _MOST_CHOICES:
            raise NoRepair(f"the terms have more than {_MOST_CHOICES} selects") from None
        for truth in (True, False):
            yield from _cases(term, {**bound, condition: truth})
    else:
        yield dict(bound)


def _values(term: Formula, bound: Mapping[Formula, Any]) -> list[Any]:
    return [_expression(term, case) for case in _cases(term, bound)]


def _differ(one: Any, other: Any) -> bool:
    """At one point. That takes no time, while sympy may need minutes to give up on a proof."""
    both = sympy.Tuple(one, other)
    # Any function can stand for an unknown one.
    both = both.replace(lambda e: isinstance(e, AppliedUndef), lambda e: sympy.atan(sum(e.args)))
    symbols = sorted(both.free_symbols, key=str)
    point = {each: sympy.Float(1 + 1 / (i + 2), 50) for i, each in enumerate(symbols)}
    a, b = (each.doit().xreplace(point).evalf(50) for each in both)
    return bool(a.is_Float and b.is_Float and abs(a - b) > 1e-20 * (1 + abs(a) + abs(b)))


def is_repair(term: Formula, repair: Repair, is_positive: bool = True) -> bool:
    """Over the reals, and for every choice of the term's selects."""
    assumed = {"positive" if is_positive else "nonzero": True} if repair.is_ratio else {}
    old, new = sympy.symbols("old new", real=True, **assumed)
    rate = sympy.Rational(repair.rate) * (sympy.log(2) if repair.is_binary else 1)
    factor = (old / new) ** rate if repair.is_ratio else sympy.exp(rate * (old - new))
    sides = [
        (_expression(term, case | {REDUCED: new}), factor * _expression(term, case))
        for case in _cases(term, {REDUCED: old})
    ]
    return all(not _differ(a, b) and sympy.simplify(a - b) == 0 for a, b in sides)


def _candidates(term: Formula) -> Iterator[Repair]:
    """A factor that depends only on `old - new` is an exponential, and one on `old / new` a power.

    So the derivative of the term's logarithm tells it.
    """
    for is_ratio in (False, True):
        at = sympy.Symbol("r", real=True, positive=is_ratio or None)
        for value in [each for each in _values(term, {REDUCED: at}) if each != 0][:1]:
            slope = -sympy.diff(value, at) / value * (at if is_ratio else 1)
            if _differ(slope, slope.subs(at, 2 * at)):
                continue
            slope = sympy.simplify(slope)
            for is_binary, rate in ((False, slope), (True, sympy.simplify(slope / sympy.log(2)))):
                if rate.is_Rational and rate != 0:
                    yield Repair(is_ratio, Fraction(rate.p, rate.q), is_binary)


def _stays_in_range(term: Formula, scanned: Formula) -> bool:
    """Whether no op gets out of range where an element is itself the maximum so far.

    `exp(x - max(x))` is 1 there. `exp(x - max(y))` could be anything.
    """
    for part in (each for each in term.parts() if each.op in _STEEP):
        if REDUCED in part.operands[-1].parts():
            for element in _values(scanned, {}):
                if any(
                    sympy.simplify(v**2).free_symbols for v in _values(part, {REDUCED: element})
                ):
                    return False
    return True


def _is_nan(value: Any) -> bool:
    return bool(value.has(sympy.nan))


@lru_cache(maxsize=1024)
def _running(term: Formula, scanned: Formula, sign: int) -> Repair | str:
    repair = next((each for each in _candidates(term) if is_repair(term, each)), None)
    if repair is None:
        return "no factor repairs these terms, among powers and exponentials of a constant rate"
    is_natural = all(each.is_nonnegative for each in _values(scanned, {}))
    shrinks = repair.rate * sign > 0 and (not repair.is_ratio or (sign > 0 and is_natural))
    if not (shrinks and _stays_in_range(term, scanned)):
        return "the terms could overflow before it is complete"
    # The row has had nothing but -inf so far, or nothing but 0.
    empty = sympy.S.Zero if repair.is_ratio else -sign * sympy.oo
    leaves = [each for each in scanned.parts() if each.op == "leaf" and repair.is_ratio]
    elements = dict.fromkeys([scanned, *leaves], empty)
    early = _values(term, elements | {REDUCED: sympy.Integer(repair.stand_in)})
    last = _values(term, elements | {REDUCED: empty})
    if not all(each == 0 or _is_nan(each) for each in early + last):
        return f"the terms of a row of {float(empty)} are not 0"
    peaks = [v**2 for x in _values(scanned, {}) for v in _values(term, {REDUCED: x})]
    is_bounded = not any(sympy.simplify(each).free_symbols for each in peaks)
    return repair._replace(
        vanishes=all(each == 0 for each in early),
        is_nan_if_empty=all(map(_is_nan, last)),
        is_bounded=is_bounded,
        is_normaliser=is_bounded and 0 not in peaks,
    )


def running_repair(term: Formula, scanned: Formula, sign: int) -> Repair:
    """For the running maximum of `scanned`, or with a sign of -1 its minimum. Raises NoRepair."""
    if isinstance(found := _running(term, scanned, sign), str):
        raise NoRepair(found)
    return found


@lru_cache(maxsize=1024)
def final_power(term: Formula) -> int | None:
    """1 if the reduced value multiplies the term, and -1 if it divides it."""
    return next((n for n in (1, -1) if is_repair(term, Repair(True, Fraction(-n)), False)), None)


@lru_cache(maxsize=1024)
def zeroing_truth(term: Formula) -> bool | None:
    """For a reduced condition, the truth at which the term is 0."""
    truths = (t for t in (True, False) if all(v == 0 for v in _values(term, {REDUCED: t})))
    return next(truths, None)
