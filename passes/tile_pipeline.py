"""`--tile-pipeline`: from a layer on whole tensors to tiles with no barrier between them."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.walks import all_ops
from tiledialect.ops import AssembleOp, ReshapeOp, ViewOp
from tiledialect.passes.canonicalize import SafeCanonicalizePass
from tiledialect.passes.choose_tiles import ChooseTilesPass
from tiledialect.passes.cse import LinearCSEPass
from tiledialect.passes.dce import DCEPass
from tiledialect.passes.expand_function import ExpandFunctionPass
from tiledialect.passes.form_regions import FormRegionsPass
from tiledialect.passes.infer_shapes import InferShapesPass
from tiledialect.passes.kinds import Pipeline
from tiledialect.passes.schedule_tiles import ScheduleTilesPass
from tiledialect.passes.split_reshape import SplitReshapePass
from tiledialect.passes.splitting.rewrites import ByteLimits


class _SplitGivenTiles(SplitReshapePass):
    """A model on whole tensors has no barrier yet, and needs no remark on each reshape."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(Loop.of(each) or _reads_tiles(each) for each in all_ops(op)):
            super().apply(ctx, op)


def _reads_tiles(op: Operation) -> bool:
    return isinstance(op, ViewOp | ReshapeOp) and isinstance(op.source.owner, AssembleOp)


@dataclass(frozen=True)
class TilePipelinePass(Pipeline):
    name = "tile-pipeline"

    tile: tuple[int, ...] = ()
    partial: bool = True
    max_pieces: int | None = None
    max_bytes: ByteLimits = None
    budget: int | None = None
    loops: bool = False
    min_run_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.tile and self.budget is not None:
            raise ValueError("give either tile or budget, since a budget chooses every tile")
        self.stages()  # Each checks its own options.

    def stages(self) -> list[ModulePass]:
        limits = self.partial, self.max_pieces, self.max_bytes, self.min_run_bytes
        if self.loops and self.budget is not None:
            return [
                InferShapesPass(keep_public=True),
                _SplitGivenTiles("exact", *limits),
                FormRegionsPass(self.budget),
                SafeCanonicalizePass(),
                LinearCSEPass(),
            ]
        return [
            InferShapesPass(keep_public=True),
            *([] if self.budget is None else [ChooseTilesPass(self.budget)]),
            ExpandFunctionPass(self.tile, self.loops),
            SplitReshapePass("exact", *limits),
            SafeCanonicalizePass(),
            LinearCSEPass(),
            DCEPass(),
            ScheduleTilesPass(),
        ]
