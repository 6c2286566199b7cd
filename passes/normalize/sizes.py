"""Computes the `?` sizes of intermediate tensors from the sizes that they are known to equal."""

from xdsl.dialects import tensor
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.passes.emitter import Emitter, Indices
from tiledialect.passes.mutation import replace_values
from tiledialect.schedule.tileable import is_own
from tiledialect.tensors import shape_of


def compute_sizes(root: Operation) -> None:
    """A `tensor.dim` of an intermediate tensor would need that tensor to exist."""
    valids, indices, replacements = ValidShapes(), Indices(), dict[SSAValue, SSAValue]()
    for op in all_ops(root):
        if isinstance(op, tensor.DimOp) and isinstance(op.source, OpResult) and shape_of(op.source):
            size, axis = valids.index(op.result), valids.index(op.index)
            if (
                isinstance(axis, int)
                and size in valids.shape(op.source)
                and not is_own(size, op.source, valids)
            ):
                replacements[op.result] = Emitter(op, valids, None, indices).index(size)
    replace_values(replacements)
