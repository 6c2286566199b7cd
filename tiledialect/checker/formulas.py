"""Runs the scalar body of a compute op, so that the op and its lowering give equal elements."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.structure import StructuredOp
from tiledialect.interpreter.machine import Domain
from tiledialect.runtime.constants import stored
from tiledialect.runtime.elements import Array
from tiledialect.tensors import element_bits, element_kind, element_of

_RENAMING = ("builtin.unrealized_conversion_cast", "arith.index_cast")


def keeps_bits(op: Operation) -> bool:
    """Tells whether the op only gives an integer another type of the same width."""
    if op.name not in _RENAMING or len(op.operands) != 1 or len(op.results) != 1:
        return False
    one, other = element_of(op.operands[0]), element_of(op.results[0])
    are_integers = {element_kind(one), element_kind(other)} <= {"signed", "unsigned"}
    return are_integers and element_bits(one) == element_bits(other)


def evaluated(
    domain: Domain, body: Block, arguments: Sequence[Array], until: Operation | None = None
) -> list[Array]:
    """Returns the operands of `until`, or of the terminator, except for an accumulator."""
    values: dict[SSAValue, Array] = dict(zip(body.args, arguments, strict=False))
    last_users = {value: op for op in body.ops for value in op.operands}
    for op in body.ops:
        if op is until or op is body.last_op:
            break
        if isinstance(op, arith.ConstantOp):
            values[op.result] = _number(op)
            continue
        (values[op.results[0]],) = domain.upstream(op, [values[each] for each in op.operands])
        for value in set(op.operands):
            if last_users[value] is op:
                del values[value]
    return [values[each] for each in op.operands if each in values]


def _number(constant: arith.ConstantOp) -> Array:
    return np.asarray(stored(constant)).reshape(())


def combined(domain: Domain, view: StructuredOp, operands: Sequence[Array], rank: int) -> Array:
    """Does what `Domain.combine` does, by the scalar ops of the view."""
    if view.identity is None:
        return evaluated(domain, view.body, operands)[0]
    # The body ends in the product of the inputs, if they are two, and then the combiner.
    count = len(view.inputs)
    fold = list(view.body.ops)[-2::-1][:count]
    terms = evaluated(domain, view.body, operands[:count], until=fold[-1])
    lengths = dict(list(enumerate(terms[0].shape))[rank:])
    start = operands[-1] if operands[count:] else _number(arith.ConstantOp(view.identity))
    padded = (1,) * (rank - start.ndim) + start.shape + (1,) * len(lengths)
    total = domain.constant(start, True).reshape(padded)
    if 0 not in lengths.values():
        total = domain.fold(fold, total, terms, lengths)
    return evaluated(domain, view.epilogue, [total.squeeze(tuple(lengths))])[0]
