"""Defines `linalg.softmax` by scalar ops, so that it equals its decomposition."""

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from xdsl.dialects import math
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.interpreter import Interpreter, PythonValues
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tiledialect import shapes
from tiledialect.arithmetic.scalars import Scalars, working_type
from tiledialect.checker.formulas import evaluated
from tiledialect.interpreter.machine import Domain, functions_for, machine_of
from tiledialect.runtime.elements import Array
from tiledialect.runtime.tensors import Tensor
from tiledialect.tensors import element_kind, element_of, shape_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.ops import class_of
from tiledialect.upstream.traits import valid_results


class Fold(NamedTuple):
    start: Block
    step: Block
    """Takes an element of the row, and then the total so far."""


class Softmax(NamedTuple):
    """These are the back end's steps. A narrow float is computed in f32, and rounded once."""

    widened: Block
    greatest: Fold
    weight: Block
    """Takes a widened element and the maximum of its row."""
    total: Fold
    share: Block
    """Takes a weight and the total of its row."""

    @staticmethod
    def of(op: Operation) -> "Softmax | None":
        """Returns None for one on buffers, or on elements that are no floats."""
        if not op.results or any(element_kind(element_of(v)) != "float" for v in op.operands):
            return None
        element = element_of(op.results[0])
        wide = working_type(element)

        def block(types: Sequence[Attribute], compute: Callable[..., SSAValue]) -> Block:
            body = Block(arg_types=types)
            body.add_op(YieldOp(compute(Scalars(body, element), *body.args)))
            for each in body.ops:
                each.location = op.location
            return body

        def fold(combiner: str, neutral: float) -> Fold:
            start = block([], lambda add: add.number(neutral))
            return Fold(start, block([wide, wide], lambda add, a, b: add.binary(combiner, a, b)))

        return Softmax(
            block([element_of(op.operands[0])], lambda add, a: add.retyped(a, wide)),
            fold("maximum", -inf),
            block([wide, wide], lambda add, a, b: add(math.ExpOp(add.binary("sub", a, b)))),
            fold("add", 0),
            block([wide, wide], lambda add, a, b: add.retyped(add.binary("div", a, b), element)),
        )

    def on(self, domain: Domain, elements: Array, axis: int) -> Array:
        def folded(fold: Fold, terms: Array) -> Array:
            start = domain.constant(evaluated(domain, fold.start, [])[0], True)
            lengths = {axis: terms.shape[axis]}
            return domain.fold(
                list(fold.step.ops)[:1], start.reshape((1,) * terms.ndim), [terms], lengths
            )

        (scores,) = evaluated(domain, self.widened, [elements])
        (weights,) = evaluated(domain, self.weight, [scores, folded(self.greatest, scores)])
        return evaluated(domain, self.share, [weights, folded(self.total, weights)])[0]


def _run(interpreter: Interpreter, op: Operation, operands: PythonValues) -> PythonValues:
    machine, (source, output) = machine_of(interpreter), operands
    if (steps := Softmax.of(op)) is None:
        return machine.run_unknown(op, operands)
    axis, sizes = integer(op, "dimension"), [source.shape, output.shape]
    if source.data.size:
        data = steps.on(machine.domain, source.data, axis)
    else:
        data = source.data.astype(machine.domain.dtype(element_of(op.results[0])))
    mask = source.mask
    mask = None if mask is None else np.broadcast_to(mask.all(axis, keepdims=True), data.shape)
    (valid,) = valid_results(op, [source.valid, output.valid], sizes, sizes[:1])
    result = Tensor(data, data.shape, mask).limited_to(machine.numbers(valid))
    shapes.same(shape_of(op.results[0]), result.shape)
    return (machine.restated(op.results[0], result),)


# The interpreter's own softmax sums in numpy's order, and on identities it is one unknown function.
SoftmaxBySteps = functions_for({class_of("linalg.softmax"): _run})
