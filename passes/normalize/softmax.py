"""Spells out `linalg.softmax`, which cannot be cut along its axis, in ops that can."""

from collections.abc import Callable
from math import inf

from xdsl.dialects import math
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.arithmetic.scalars import Scalars, working_type
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import generic
from tiledialect.passes.normalize.replacing import filled, replace, unpadded
from tiledialect.target.assignment import bytes_in
from tiledialect.target.description import Target
from tiledialect.tensors import element_bytes, element_kind, element_of
from tiledialect.upstream.attributes import integer


def decomposed_softmax(emit: Emitter, op: Operation, with_fills: bool = False) -> SSAValue:
    """Takes each row's maximum, the exponentials, their sum in its order, and the quotients."""
    source, axis, element = op.operands[0], integer(op, "dimension"), element_of(op.results[0])
    shape, wide = emit.valids.shape(source), working_type(element)
    every = range(len(shape))
    rows = [loop for loop in every if loop != axis]

    def scalars(compute: Callable[..., SSAValue]) -> Callable[[Block], SSAValue]:
        def body(block: Block) -> SSAValue:
            add = Scalars(block, element)
            found = compute(add, *[add.retyped(each, wide) for each in block.args])
            return add.retyped(found, block.args[-1].type)

        return body

    def reduced(value: SSAValue, combiner: str, neutral: float) -> SSAValue:
        sizes = tuple([shape[loop] for loop in rows])
        if with_fills:
            start = filled(emit, sizes, wide, neutral)
        else:
            number = scalars(lambda add, _: add.number(neutral))
            start = generic(emit, [], emit.empty(sizes, wide), number)
        step = scalars(lambda add, a, b: add.binary(combiner, a, b))
        return generic(emit, [(value, every)], start, step, rows)

    inputs = [(source, every), (reduced(source, "maximum", -inf), rows)]
    shifted = scalars(lambda add, a, b, _: add(math.ExpOp(add.binary("sub", a, b))))
    weights = generic(emit, inputs, emit.empty(shape, wide), shifted)
    inputs = [(weights, every), (reduced(weights, "add", 0), rows)]
    divided = scalars(lambda add, a, b, _: add.binary("div", a, b))
    return generic(emit, inputs, emit.empty(shape, element), divided)


def _has_room(op: Operation, valids: ValidShapes, target: Target) -> bool:
    """Tells whether a padded row and its result fit in each memory that they pass."""
    source, axis = op.operands[0], integer(op, "dimension")
    sizes = Lengths(valids, None).most(valids.shape(source))
    if sizes[axis] == inf:
        return False
    row = tuple([int(size) if i == axis else 1 for i, size in enumerate(sizes)])
    unit, home, width = target.general_unit, target.home, element_bytes(source)
    passed = *(target.route(home, unit.read(0)) or ()), *(target.route(unit.writes, home) or ())
    return all(
        2 * bytes_in(target.memories[name], row, width) <= target.capacity(name) for name in passed
    )


def decompose_softmaxes(root: Operation, valids: ValidShapes, target: Target | None) -> None:
    """One whose rows fit on the target stays, since it reads and writes each element once."""
    for op in all_ops(root):
        if op.name != "linalg.softmax" or not unpadded(op, valids):
            continue
        is_float = element_kind(element_of(op.results[0])) == "float"
        if is_float and (target is None or not _has_room(op, valids, target)):
            emit = Emitter(op, valids, None)
            replace(emit, op, decomposed_softmax(emit, op, with_fills=True))
