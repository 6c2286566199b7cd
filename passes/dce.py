"""`--dce`: xDSL's pass, which here also removes the ops whose effects only we know."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region
from xdsl.pattern_rewriter import PatternRewriterListener
from xdsl.transforms.dead_code_elimination import DeadCodeElimination, LiveSet

from tiledialect.upstream.effects import would_be_trivially_dead


class _LiveOps(LiveSet):
    def propagate_op_liveness(self, op: Operation) -> None:
        for region in op.regions:
            self.propagate_region_liveness(region)
        if not self.is_live(op) and (
            any(self.is_live(use.operation) for result in op.results for use in result.uses)
            or not would_be_trivially_dead(op)
        ):
            self.set_live(op)


def erase_dead_ops(region: Region, listener: PatternRewriterListener | None = None) -> bool:
    """Says whether it erased any."""
    live = _LiveOps()
    while live.changed:
        live.changed = False
        live.propagate_region_liveness(region)
    live.delete_dead(region, listener)
    return live.changed


class DCEPass(DeadCodeElimination):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        erase_dead_ops(op.body)
