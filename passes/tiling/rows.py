"""Updates a sum by one number for each of its rows."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.arithmetic.scalars import Scalars
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import broadcast, generic
from tiledialect.symbolic.expr import Dim, bounds, constants
from tiledialect.tensors import element_of


def reassociated(kind: Any, *operands: SSAValue) -> Operation:
    """The flag tells the checker that the program is the same only over the reals."""
    op: Operation = kind(*operands, arith.FastMathFlagsAttr([FastMathFlag.REASSOC]))
    return op


def is_empty(emit: Emitter, length: Dim) -> SSAValue | None:
    """Tests at run time whether a length is 0. Returns None if it never is."""
    if bounds(length)[0] > 0:
        return None
    return emit(arith.CmpiOp(emit.index(length), emit.index(0), "eq"))


def on_rows(
    emit: Emitter,
    total: SSAValue,
    rows: Sequence[int],
    numbers: SSAValue,
    update: Callable[..., SSAValue],
    *others: SSAValue,
) -> SSAValue:
    """Updates in place. `numbers` has an element for each index along the axes `rows`.

    `update` gets an element of the total, one of the numbers, and one of each other tensor.
    """

    def body(block: Block) -> SSAValue:
        return update(Scalars(block, element_of(total)), block.args[-1], *block.args[:-1])

    sizes = emit.valids.shape(total)
    shape = tuple([size if axis in rows else 1 for axis, size in enumerate(sizes)])
    if emit.valids.shape(numbers) != shape:
        numbers = emit.reshape(numbers, shape, None if constants(shape) is not None else shape)
    loops = range(len(shape))
    return generic(emit, [broadcast(numbers, loops), *[(v, loops) for v in others]], total, body)
