"""`--canonicalize`: xDSL's pass, kept away from loops that it would get wrong."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnregisteredOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriter, PatternRewriteWalker
from xdsl.transforms.canonicalize import CanonicalizationRewritePattern, CanonicalizePass
from xdsl.transforms.dead_code_elimination import region_dce


class _SafePatterns(CanonicalizationRewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        # xDSL takes an unregistered op for a constant, and would hoist it out of the loop.
        if op.name != "scf.for" or not any(isinstance(each, UnregisteredOp) for each in op.walk()):
            super().match_and_rewrite(op, rewriter)


class SafeCanonicalizePass(CanonicalizePass):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        patterns = GreedyRewritePatternApplier([_SafePatterns()], ctx=ctx, folding_enabled=True)
        PatternRewriteWalker(patterns, post_walk_func=region_dce).rewrite_module(op)
