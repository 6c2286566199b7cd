"""`--tile-pipeline`: from a layer on whole tensors to tiles with no barrier between them."""

from dataclasses import dataclass

from xdsl.passes import ModulePass
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

from tiledialect.passes.canonicalize import SafeCanonicalizePass
from tiledialect.passes.choose_tiles import ChooseTilesPass
from tiledialect.passes.cse import LinearCSEPass
from tiledialect.passes.expand_function import ExpandFunctionPass
from tiledialect.passes.infer_shapes import InferShapesPass
from tiledialect.passes.kinds import Pipeline
from tiledialect.passes.schedule_tiles import ScheduleTilesPass
from tiledialect.passes.split_reshape import SplitReshapePass
from tiledialect.passes.splitting.rewrites import ByteLimits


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
        return [
            InferShapesPass(),
            *([] if self.budget is None else [ChooseTilesPass(self.budget, self.loops)]),
            ExpandFunctionPass(self.tile, self.loops),
            SplitReshapePass(
                "exact", self.partial, self.max_pieces, self.max_bytes, self.min_run_bytes
            ),
            SafeCanonicalizePass(),
            LinearCSEPass(),
            DeadCodeElimination(),
            ScheduleTilesPass(),
        ]
