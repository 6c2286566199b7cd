"""`linalg.softmax` on elements that are not numbers."""

from xdsl.dialects import arith
from xdsl.ir import Block, Operation

from tiledialect.interpreter.machine import Domain
from tiledialect.runtime.elements import Array
from tiledialect.tensors import element_of
from tiledialect.upstream.attributes import integer


def softmax_by_rows(domain: Domain, op: Operation, elements: Array) -> Array:
    """Each result is some function of its element and its row, wherever that row lies."""
    axis, element = integer(op, "dimension"), element_of(op.operands[0])
    if not elements.size:
        return elements
    scalars = Block(arg_types=[element, element]).args
    # A sum of floats is never reordered, so it stands for the row.
    step, finish = (
        kind.create(operands=scalars, result_types=[element_of(op.results[0])])
        for kind in (arith.AddfOp, type(op))
    )
    rows = domain.fold([step], elements.take([0], axis), [elements], {axis: elements.shape[axis]})
    return domain.upstream(finish, [elements, rows])[0]
