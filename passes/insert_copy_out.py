"""`--insert-copy-out`: a reshape can only alias contiguous memory, so copy strided views first."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.diagnostics import remark
from tiledialect.geometry import is_contiguous
from tiledialect.geometry.box import strides_of
from tiledialect.ops import CopyOutOp, ReshapeOp, ViewOp
from tiledialect.tensors import shape_of


def _buffer_of(view: ViewOp) -> SSAValue:
    """The tensor whose memory a view aliases. A view into another memory space is a dense copy."""
    while isinstance(outer := view.source.owner, ViewOp) and not outer.moves_data:
        view = outer
    return view.source


def is_dense(view: ViewOp) -> bool | None:
    """Whether the view is contiguous in its source. None if that depends on unknown sizes."""
    shape, buffer = shape_of(view.result), shape_of(_buffer_of(view))
    if shape is None or buffer is None:
        return True if shape is not None and len(shape) <= 1 else None
    # Only the outermost axis that is longer than 1 may differ from the source's.
    first = next((axis for axis, size in enumerate(shape) if size != 1), len(shape))
    if None in shape[first + 1 :] or None in buffer[first + 1 :]:
        return True if 0 in shape else None
    sizes = [2 if size is None else size for size in shape]
    dense = is_contiguous(sizes, strides_of(tuple(1 if size is None else size for size in buffer)))
    return dense or (None if None in shape else False)


class CopyStridedView(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReshapeOp, rewriter: PatternRewriter, /) -> None:
        view = op.source.owner
        if not isinstance(view, ViewOp) or (dense := is_dense(view)):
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
