"""The prover's rules for `arith`, `math` and `affine`: integers exactly, the rest as unknown."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeGuard

import islpy as isl
import numpy as np
from xdsl.dialects import arith
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineBinaryOpExpr, AffineExpr
from xdsl.traits import Commutative
from xdsl.transforms.canonicalization_patterns.utils import const_evaluate_operand_attribute

from tiledialect.analysis.quotients import MOST_EXACT, quotient_of
from tiledialect.analysis.sizes import affine_value
from tiledialect.checker.formulas import keeps_bits
from tiledialect.checker.poison import flags_of
from tiledialect.checker.proof.integers import Integers, Unproved
from tiledialect.checker.proof.moves import from_elements, splat
from tiledialect.checker.proof.tracer import Rule, Traced, Tracer, Value, merged
from tiledialect.checker.signatures import arithmetic, details
from tiledialect.interpreter.bodies import AFFINE
from tiledialect.runtime.constants import stored
from tiledialect.symbolic.expr import Dim, ExprError, ceildiv, maximum, minimum
from tiledialect.tensors import element_bits, element_kind, element_of, is_tensor, static_shape
from tiledialect.upstream.syntax.affine import map_of
from tiledialect.upstream.syntax.scalar import ELEMENTWISE, predicate_of
from tiledialect.upstream.traits import valid_results

_MOST_ELEMENTS_SPELLED = 64


def _same(*operands: Dim) -> Dim:
    return operands[0]


_SIGNED: dict[str, Callable[..., Dim]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "minsi": minimum,
    "maxsi": maximum,
    "floordivsi": operator.floordiv,
    "ceildivsi": ceildiv,
    **dict.fromkeys(("index_cast", "extsi", "trunci"), _same),
}
# These hold only for operands that are not negative.
_NATURAL: dict[str, Callable[..., Dim]] = {
    "minui": minimum,
    "maxui": maximum,
    "ceildivui": ceildiv,
    **dict.fromkeys(("divsi", "divui"), operator.floordiv),
    **dict.fromkeys(("remsi", "remui"), operator.mod),
    **dict.fromkeys(("index_castui", "extui"), _same),
}
_BOOLEAN: dict[str, Callable[..., Dim]] = {
    "andi": minimum,
    "ori": maximum,
    "xori": lambda a, b: maximum(a - b, b - a),
}


def range_of(element: Attribute) -> tuple[int, int]:
    bits = element_bits(element)
    return (0, 1) if bits == 1 else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _fits(integers: Integers, dim: Dim, element: Attribute) -> bool:
    lo, hi = range_of(element)
    return integers.fits(lo, dim, hi, may_assume=element_bits(element) == 64)


def _wrapped(integers: Integers, dim: Dim, element: Attribute) -> Dim:
    lo, hi = range_of(element)
    if isinstance(dim, int):
        return (dim - lo) % (hi - lo + 1) + lo
    if _fits(integers, dim, element):
        return integers.settled(dim)
    above = integers.function(dim).sub(integers.function(lo)).mod_val(integers.value(hi - lo + 1))
    return integers.named(above.add(integers.function(lo)))


def _comparison(integers: Integers, predicate: str, a: Dim, b: Dim) -> isl.Set:
    if predicate in ("eq", "ne"):
        return integers.equal(a, b) if predicate == "eq" else integers.equal(a, b).complement()
    small, large = (a, b) if predicate[1] == "l" else (b, a)
    return integers.ordered(small + (predicate[2] == "t"), large)


def _is_division(expr: AffineExpr) -> TypeGuard[AffineBinaryOpExpr]:
    return isinstance(expr, AffineBinaryOpExpr) and expr.kind.get_token() not in ("+", "*")


def _divided(
    integers: Integers, name: str, dividend: Dim, divisor: Dim, element: Attribute
) -> Dim | None:
    """For a dividend that may be negative: signed ops round toward 0, and unsigned ones wrap it."""
    if not isinstance(divisor, int) or divisor < 2:
        return None
    rule = _NATURAL[name]
    if name.endswith("si"):
        below = -rule(-dividend, divisor)
    else:
        # The wrapped dividend itself is too large for an expression.
        whole, rest = divmod(2 ** element_bits(element), divisor)
        below = rule(dividend + rest, divisor) + (whole if name == "divui" else 0)
    return integers.choose(integers.ordered(0, dividend), rule(dividend, divisor), below)


def _exact(integers: Integers, op: Operation, operands: Sequence[Dim]) -> Dim | None:
    if op.name in AFFINE:
        count, exprs = map_of(op).num_dims, map_of(op).results
        value = partial(affine_value, dims=operands[:count], symbols=operands[count:])
        # A sum may wrap on the way. What is divided or compared may not.
        divided = [part.lhs for expr in exprs for part in expr.dfs() if _is_division(part)]
        results = list(map(value, exprs))
        if not all(
            _fits(integers, n, op.result_types[0]) for n in (*results, *map(value, divided))
        ):
            return None
        return integers.settled((maximum if op.name == "affine.max" else minimum)(*results))
    name, result = op.name.removeprefix("arith."), element_of(op.results[0])
    # As a signed number, true is -1.
    is_boolean = element_bits(element_of(op.operands[0])) == 1

    def are_natural() -> bool:
        return all(integers.holds(integers.ordered(0, each)) for each in operands)

    if name == "cmpi":
        predicate = predicate_of(op)
        if (predicate[0] == "s" and is_boolean) or (predicate[0] == "u" and not are_natural()):
            return None
        return integers.choose(_comparison(integers, predicate, *operands), 1, 0)
    function = (_BOOLEAN if is_boolean else _SIGNED).get(name)
    if function is None and name in _NATURAL and are_natural():
        function = _NATURAL[name]
    elif name in ("divsi", "remsi", "divui", "remui") and not is_boolean and not flags_of(op):
        return _divided(integers, name, operands[0], operands[1], result)
    if function is None or (is_boolean and flags_of(op)):
        return None
    found, flags = function(*operands), flags_of(op)
    kept = {
        "nsw": lambda: _fits(integers, found, result),
        "nuw": lambda: (
            are_natural()
            and integers.holds(integers.ordered(0, found))
            and _fits(integers, found, result)
        ),
        "exact": lambda: integers.holds(integers.equal(operands[0] % operands[1], 0)),
    }
    # Where a flag may be broken the result may be poison, which equals no number.
    if not all(flag in kept and kept[flag]() for flag in flags):
        return None
    if "div" in name and not _fits(integers, found, result):
        return None
    return _wrapped(integers, found, result)


def either(tracer: Tracer, op: Operation, condition: Value, then: Value, otherwise: Value) -> Value:
    """Selects one of two values. The other may be undefined."""
    integers = tracer.integers
    if then is otherwise or isinstance(condition, int):
        return otherwise if condition == 0 else then
    if isinstance(condition, Traced):
        one, other = tracer.traced(then), tracer.traced(otherwise)
        if not integers.holds(integers.same(one.shape + one.valid, other.shape + other.valid)):
            raise Unproved("data decides a shape or a valid shape")

        def element(index: tuple[Dim, ...]) -> list[Traced]:
            choices = [tracer.element(each, index) for each in (one, other)]
            return [tracer.computed(op, "select", [condition, *choices], strict=False)]

        return tracer.tabulated(one.valid, element)[0]._replace(shape=one.shape)
    taken = integers.equal(condition, 1)
    if not isinstance(then, Traced) and not isinstance(otherwise, Traced):
        return integers.choose(taken, then, otherwise)
    one, other = tracer.traced(then), tracer.traced(otherwise)
    if len(one.shape) != len(other.shape):
        raise Unproved("it chooses between tensors of different rank")
    shape, valid = (
        tuple([integers.choose(taken, a, b) for a, b in zip(first, second, strict=True)])
        for first, second in ((one.shape, other.shape), (one.valid, other.valid))
    )
    rest = other.elements.intersect_params(taken.complement())
    return Traced(
        shape,
        tracer.fullest(valid, shape),
        merged(one.elements.intersect_params(taken).union(rest)),
    )


def _on_scalars(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    if op.name == "arith.select":
        return [either(tracer, op, *operands)]
    if (quotient := quotient_of(op.results[0])) is not None:
        dividend, integers = tracer.values[quotient.dividend], tracer.integers
        if not isinstance(dividend, Traced) and integers.holds(
            integers.ordered(0, dividend, MOST_EXACT)
        ):
            return [integers.settled(minimum(dividend // quotient.divisor, quotient.most))]
    numbers = [each for each in operands if not isinstance(each, Traced)]
    if len(numbers) == len(operands):
        with suppress(Unproved, ExprError):
            if (found := _exact(tracer.integers, op, numbers)) is not None:
                return [found]
    if keeps_bits(op):
        return operands
    # This follows `--canonicalize`, which puts a constant last and drops a neutral one.
    if isinstance(op, arith.SignlessIntegerBinaryOperation) and len(numbers) == 1:
        is_first = not isinstance(operands[0], Traced)
        if not is_first or op.has_trait(Commutative):
            operands = operands[::-1] if is_first else operands
            constant = const_evaluate_operand_attribute(op.lhs if is_first else op.rhs)
            if constant is not None and op.is_right_unit(constant):
                return operands[:1]
    return [tracer.computed(op, (arithmetic(op), result.index), operands) for result in op.results]


def _elementwise(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    pairs = list(zip(op.operands, operands, strict=True))
    tensors = [tracer.traced(found) for value, found in pairs if is_tensor(value)]
    if not tensors:
        return _on_scalars(tracer, op, operands)
    for each in tensors[1:]:
        tracer.integers.require(tracer.integers.same(each.shape, tensors[0].shape))
    scalars = [()] * (len(operands) - len(tensors))
    valids, shapes = [each.valid for each in tensors], [each.shape for each in tensors]
    valid = valid_results(op, scalars + valids, scalars + shapes, shapes[:1])[0]

    def elements(index: tuple[Dim, ...]) -> Sequence[Value]:
        given = [tracer.element(tracer.traced(f), index) if is_tensor(v) else f for v, f in pairs]
        return _on_scalars(tracer, op, given)

    found = tracer.tabulated(tuple(map(tracer.integers.settled, valid)), elements)
    return [
        tracer.typed(result, each._replace(shape=tensors[0].shape))
        for result, each in zip(op.results, found, strict=True)
    ]


def _constant(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    assert isinstance(op, arith.ConstantOp)
    shape, array = static_shape(op.result) or (), stored(op)
    if array is None or array.size > _MOST_ELEMENTS_SPELLED or array.itemsize > 8:
        return [tracer.received(op.result, tracer.constant(details(op), shape))]
    is_integer = element_kind(element_of(op.result)) in ("signed", "bool")
    # Any other number goes by its bits.
    bits = array.astype(np.int64) if is_integer else array.view(f"i{array.itemsize}")
    numbers = list(map(int, bits.flat))
    if not is_tensor(op.result):
        return [numbers[0] if is_integer else tracer.traced(numbers[0])]
    make = splat if len(numbers) == 1 else from_elements
    return [tracer.received(op.result, make(tracer, op, *numbers))]


RULES: dict[str, Rule] = {
    **dict.fromkeys((*ELEMENTWISE, *AFFINE), _elementwise),
    "arith.constant": _constant,
}
