"""Simplifies the index arithmetic that exporters write in the body of a `linalg.generic`.

The scheduler follows a `tensor.extract` only through indices that are affine in the op's loops.
"""

from collections.abc import Iterator
from typing import TypeVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import IndexType
from xdsl.dialects.linalg.ops import GenericOp
from xdsl.ir import Operation

from tiledialect.analysis.quotients import MOST_EXACT, quotient_of
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.passes.emitter import Emitter
from tiledialect.schedule.sites import loop_indexed_by
from tiledialect.schedule.tileable import Tileable
from tiledialect.symbolic.expr import Dims
from tiledialect.upstream.syntax.scalar import predicate_of

_Scalar = TypeVar("_Scalar", bound=Operation)


def _index_ops(
    root: Operation, kind: type[_Scalar], valids: ValidShapes
) -> Iterator[tuple[_Scalar, Dims]]:
    """Yields each such op that gives an index in a body, with the sizes of the loops around."""
    for op in all_ops(root):
        if isinstance(op, kind) and isinstance(op.results[0].type, IndexType):
            around = op.parent_op()
            if isinstance(around, GenericOp) and (found := Tileable.find(around, valids)):
                yield op, found.sizes


def fold_broadcast_indices(root: Operation, valids: ValidShapes) -> None:
    """`size == 1 ? 0 : i` becomes `i` if loop `i` runs to `size`, since `i` is then 0 as well.

    PyTorch writes this for each `?` axis that might be broadcast.
    """
    for select, sizes in _index_ops(root, arith.SelectOp, valids):
        test, loop = select.cond.owner, loop_indexed_by(valids.index(select.rhs))
        if not isinstance(test, arith.CmpiOp) or loop is None:
            continue
        compared = tuple(map(valids.index, (*test.operands, select.lhs)))
        if predicate_of(test) == "eq" and compared == (sizes[loop], 1, 0):
            select.result.replace_all_uses_with(select.rhs)


def divide_indices_as_integers(root: Operation, valids: ValidShapes) -> None:
    """`min(floor(float(i) / d), last)` becomes `i floordiv d`, if no iteration needs the clamp.

    PyTorch's nearest upsampling computes its source index in this way.
    """
    for cast, sizes in _index_ops(root, arith.IndexCastOp, valids):
        quotient = quotient_of(cast.input)
        if quotient is None or (dividend := valids.integer(quotient.dividend)) is None:
            continue
        loop = loop_indexed_by(dividend)
        count = None if loop is None else sizes[loop]
        unclamped = min(MOST_EXACT, (quotient.most + 1) * quotient.divisor)
        if isinstance(count, int) and count <= unclamped:
            index = Emitter(cast, valids, None).index(dividend // quotient.divisor)
            cast.result.replace_all_uses_with(index)
