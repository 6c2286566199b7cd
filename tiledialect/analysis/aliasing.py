"""Which tensors share their memory. Every pass and figure that cares asks here."""

from xdsl.dialects import tensor
from xdsl.ir import SSAValue

from tiledialect.ops import AssembleOp, ReshapeOp, ViewOp
from tiledialect.upstream.syntax.control import PARALLEL_WRITES

SLICING = (ViewOp, tensor.ExtractSliceOp)
RESHAPING = (ReshapeOp, tensor.ReshapeOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp)
ALIASING = (*SLICING, *RESHAPING, tensor.CastOp)
# These ops write their first operand into a box of their second.
INSERTIONS = (AssembleOp.name, tensor.InsertSliceOp.name, *PARALLEL_WRITES)


def aliased(value: SSAValue) -> SSAValue | None:
    """Returns the tensor whose memory `value` looks at, unless it has its own.

    A view copies only from one stated memory space to another. A space that is not decided yet
    may still become the same.
    """
    op = value.owner
    if isinstance(op, ViewOp) and op.moves_data:
        return None
    return op.operands[0] if isinstance(op, ALIASING) else None


def unreshaped(value: SSAValue) -> SSAValue:
    """Returns the tensor that it is a reshape of, or else the value itself."""
    while isinstance(value.owner, ReshapeOp):
        value = value.owner.source
    return value
