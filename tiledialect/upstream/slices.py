"""The ops of the tensor dialect that do what ours do."""

from collections.abc import Iterable

from xdsl.dialects import tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX

from tiledialect.geometry import Shape

SLICES = (tensor.ExtractSliceOp, tensor.InsertSliceOp)
RESHAPES = (tensor.ReshapeOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp)


def slice_parameters(
    op: tensor.ExtractSliceOp | tensor.InsertSliceOp, dynamic: Iterable[int]
) -> list[Shape]:
    """Offsets, sizes and strides, given the values of the op's index operands."""
    values = iter(dynamic)
    return [
        tuple([next(values) if entry == DYNAMIC_INDEX else entry for entry in static.get_values()])
        for static in (op.static_offsets, op.static_sizes, op.static_strides)
    ]
