"""`--insert-copy-out`: a reshape can only alias contiguous memory, so copy strided views first."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

from tiledialect.analysis.aliasing import RESHAPING, aliased
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.sizes import Sizes
from tiledialect.diagnostics import remark
from tiledialect.ops import CopyOutOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Dims, bounds
from tiledialect.tensors import shape_of
from tiledialect.upstream.attributes import integers


def _fills_rows(shape: Dims, buffer: Dims) -> bool | None:
    """Only the outermost axis that is longer than 1 may differ from the buffer's."""
    first = next((axis for axis, size in enumerate(shape) if size != 1), len(shape))
    differing = [
        (a, b) for a, b in zip(shape[first + 1 :], buffer[first + 1 :], strict=True) if a != b
    ]
    if 0 in shape or not differing:
        return True
    is_sure = all(bounds(size)[0] > 0 for size in shape) and bounds(shape[first])[0] > 1
    return False if is_sure and any(isinstance(a - b, int) for a, b in differing) else None


def _is_contiguous(value: SSAValue, sizes: Sizes) -> bool | None:
    """None if that depends on unknown sizes."""
    slices: list[Operation] = []
    # What a reshape gives is contiguous, once this pass has run.
    while (source := aliased(value)) is not None and not isinstance(value.owner, RESHAPING):
        assert isinstance(value.owner, Operation)
        slices += [] if isinstance(value.owner, tensor.CastOp) else [value.owner]
        value = source
    if not slices:
        return True
    shape, buffer = sizes.shape(slices[0].results[0]), sizes.shape(value)
    for op in (op for op in slices if isinstance(op, tensor.ExtractSliceOp)):
        steps = zip(integers(op, "static_strides"), integers(op, "static_sizes"), strict=True)
        if any(stride != 1 and size != 1 for stride, size in steps):
            return False
    if isinstance(slices[0], tensor.ExtractSliceOp) and len(shape) < len(buffer):
        shape = tuple([size if size >= 0 else -1 for size in integers(slices[0], "static_sizes")])
    if shape_of(value) is None or len(shape) != len(buffer) or -1 in shape:
        return True if len(shape) == 1 == len(slices) and isinstance(slices[0], ViewOp) else None
    return _fills_rows(shape, buffer)


class CopyStridedView(RewritePattern):
    def __init__(self) -> None:
        self._sizes = Sizes()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReshapeOp, rewriter: PatternRewriter, /) -> None:
        if dense := _is_contiguous(op.source, self._sizes):
            return
        if dense is None:
            remark(op, "its source is copied, since a `?` axis may make the view strided")
        copy = rewriter.insert(CopyOutOp.derived_from(op, [op.source], op.source.type))
        op.operands[0] = copy.result
        rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class InsertCopyOutPass(ModulePass):
    name = "insert-copy-out"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        PatternRewriteWalker(CopyStridedView(), apply_recursively=False).rewrite_module(op)
