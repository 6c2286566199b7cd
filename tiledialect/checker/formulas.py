"""A compute op as the `arith` and `math` ops that it stands for, so that its lowering is equal."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tiledialect.arithmetic.scalars import COMBINERS, Scalars, neutral, working_type
from tiledialect.compute_ops import AccumulatingOp, ComputeOp
from tiledialect.interpreter.machine import Domain
from tiledialect.runtime.constants import stored
from tiledialect.runtime.elements import Array
from tiledialect.tensors import element_bits, element_kind, element_of

_RENAMING = ("builtin.unrealized_conversion_cast", "arith.index_cast")


def keeps_bits(op: Operation) -> bool:
    """Whether it only gives an integer another type of the same width."""
    if op.name not in _RENAMING or len(op.operands) != 1 or len(op.results) != 1:
        return False
    one, other = element_of(op.operands[0]), element_of(op.results[0])
    are_integers = {element_kind(one), element_kind(other)} <= {"signed", "unsigned"}
    return are_integers and element_bits(one) == element_bits(other)


def _block(
    arguments: Sequence[Attribute], element: Attribute, build: Callable[..., SSAValue]
) -> Block:
    block = Block(arg_types=arguments)
    block.add_op(YieldOp(build(Scalars(block, element), *block.args)))
    return block


def elementwise(op: ComputeOp) -> Block:
    """From an element of each operand to one of the result."""
    result = element_of(op.result)

    def build(add: Scalars, *elements: SSAValue) -> SSAValue:
        values = [add.retyped(each, working_type(each.type)) for each in elements]
        return add.retyped(add.elementwise(op, result, values), result)

    return _block(list(map(element_of, op.operands)), element_of(op.operands[-1]), build)


class Reduction(NamedTuple):
    start: Block
    """Gives the total of no terms."""
    term: Block
    """From an element of an operand to the type of the total."""
    step: Block
    """Takes the total and those. Its ops are their product, if they are two, and the combiner."""
    end: Block
    """From the total to an element of the result."""


def reduction(op: AccumulatingOp) -> Reduction:
    element, result = element_of(op.operands[0]), element_of(op.result)
    combiner, working = COMBINERS[type(op)], working_type(result)

    def term(add: Scalars, value: SSAValue) -> SSAValue:
        value = add.retyped(value, working_type(element))
        return value if element == result else add.converted(value, result)

    def step(add: Scalars, total: SSAValue, *terms: SSAValue) -> SSAValue:
        return add.binary(combiner, total, add.binary("mul", *terms) if terms[1:] else terms[0])

    return Reduction(
        _block([], result, lambda add: add.number(neutral(combiner, result))),
        _block([element], element, term),
        _block([working] * (1 + len(op.data_operands)), result, step),
        _block([working], result, lambda add, total: add.retyped(total, result)),
    )


def evaluated(domain: Domain, block: Block, arguments: Sequence[Array]) -> Array:
    values: dict[SSAValue, Array] = dict(zip(block.args, arguments, strict=True))
    *ops, end = block.ops
    last_users = {value: op for op in block.ops for value in op.operands}
    for op in ops:
        if isinstance(op, arith.ConstantOp):
            values[op.result] = np.asarray(stored(op)).reshape(())
            continue
        (values[op.results[0]],) = domain.upstream(op, [values[each] for each in op.operands])
        for value in set(op.operands):
            if last_users[value] is op:
                del values[value]
    return values[end.operands[0]]


def reduced(domain: Domain, formula: Reduction, operands: Sequence[Array], rank: int) -> Array:
    """`operands` are as for `Domain.combine`."""
    count = len(formula.step.args) - 1
    terms = [evaluated(domain, formula.term, [each]) for each in operands[:count]]
    lengths = dict(list(enumerate(terms[0].shape))[rank:])
    start = operands[-1] if operands[count:] else evaluated(domain, formula.start, [])
    padded = (1,) * (rank - start.ndim) + start.shape + (1,) * len(lengths)
    total = domain.constant(start, True).reshape(padded)
    if 0 not in lengths.values():
        total = domain.fold(list(formula.step.ops)[-2::-1], total, terms, lengths)
    return evaluated(domain, formula.end, [total.squeeze(tuple(lengths))])
