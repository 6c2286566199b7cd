"""`--canonicalize`: xDSL's pass, held back wherever one of its folds would be wrong."""

from contextlib import suppress

from xdsl.context import Context
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import ModuleOp, ShapedType, UnregisteredOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriter, PatternRewriteWalker
from xdsl.traits import HasCanonicalizationPatternsTrait
from xdsl.transforms.canonicalize import CanonicalizationRewritePattern, CanonicalizePass

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.attributes import VALID
from tiledialect.canonicalize import valid_shapes_of
from tiledialect.passes.dce import erase_dead_ops
from tiledialect.tensors import is_tensor, static_shape
from tiledialect.upstream.effects import is_trivially_dead
from tiledialect.upstream.ops import is_foreign


def _loop_may_fold(op: scf.ForOp) -> bool:
    # xDSL reads the bounds as signed, and takes an unregistered op for a constant to hoist.
    if "unsignedCmp" in op.properties or any(
        isinstance(each, UnregisteredOp) for each in op.body.ops
    ):
        return False
    # A loop that makes no iteration changes the valid shape of a tensor without elements.
    sizes = [static_shape(result) for result in op.results if is_tensor(result)]
    may_be_empty = any(shape is None or 0 in shape for shape in sizes)
    ends = [getattr(bound.owner, "value", None) for bound in (op.lb, op.ub)]
    return not (
        may_be_empty
        and ends[0] is not None
        and ends[1] is not None
        and ends[0].value.data >= ends[1].value.data
    )


def _keeps_valid_shapes(op: Operation, valids: ValidShapes) -> bool:
    """xDSL's folds know nothing of them."""
    if VALID in op.attributes:
        return False
    if isinstance(op, arith.SelectOp) and is_tensor(op.result):
        return all(
            valids[each] == valids[op.result]
            or (valids.is_full(each) and valids.is_full(op.result))
            for each in (op.lhs, op.rhs)
        )
    if isinstance(op, scf.ExecuteRegionOp):
        yielded = [v for block in op.region.blocks if block.last_op for v in block.last_op.operands]
        return "no_inline" not in op.properties and all(
            map(valids.is_full, filter(is_tensor, yielded))
        )
    # All of a block's argument is valid, so joining blocks is safe only without tensors.
    region = op.parent_region()
    later = list(region.blocks)[1:] if op.successors and region is not None else ()
    return not any(is_tensor(argument) for block in later for argument in block.args)


def _may_fold(op: Operation, rewriter: PatternRewriter) -> bool:
    if op.name.startswith("tile."):
        return True
    if op.get_trait(HasCanonicalizationPatternsTrait) is None and not op.name.startswith("arith."):
        return not is_foreign(type(op))
    if is_foreign(type(op)):
        with suppress(Exception):
            op.verify_()
            return True
        return False
    if op.name.startswith("arith."):
        # xDSL's patterns take all of these for scalars of a type that it can compute in.
        is_shaped = any(isinstance(each, ShapedType) for each in op.result_types) or any(
            map(is_tensor, op.results)
        )
        if is_shaped and not isinstance(op, arith.SelectOp):
            return False
    if isinstance(op, scf.ForOp) and not _loop_may_fold(op):
        return False
    return _keeps_valid_shapes(op, valid_shapes_of(rewriter))


class _SafePatterns(GreedyRewritePatternApplier):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if is_trivially_dead(op):
            rewriter.erase(op)
        elif _may_fold(op, rewriter):
            super().match_and_rewrite(op, rewriter)


class SafeCanonicalizePass(CanonicalizePass):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        patterns = _SafePatterns(
            [CanonicalizationRewritePattern()], ctx, folding_enabled=True, dce_enabled=False
        )
        PatternRewriteWalker(patterns, post_walk_func=erase_dead_ops).rewrite_module(op)
