"""The ops of the tensor dialect that do what ours do."""

from collections.abc import Iterable

from xdsl.dialects import tensor
from xdsl.ir import Operation

from tiledialect.geometry import Shape
from tiledialect.upstream.syntax.parts import mixed

RESHAPES = (tensor.ReshapeOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp)


def slice_parameters(op: Operation, dynamic: Iterable[int]) -> list[Shape]:
    """Offsets, sizes and strides, given the values of the op's index operands."""
    values = iter(dynamic)
    return [tuple(mixed(op, f"static_{part}", values)) for part in ("offsets", "sizes", "strides")]
