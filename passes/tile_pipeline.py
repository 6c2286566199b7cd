"""`--tile-pipeline`: from a layer on whole tensors to tiles with no barrier at a reshape."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

from tiledialect.passes.canonicalize import SafeCanonicalizePass
from tiledialect.passes.expand_function import ExpandFunctionPass
from tiledialect.passes.infer_shapes import InferShapesPass
from tiledialect.passes.split_reshape import SplitReshapePass


@dataclass(frozen=True)
class TilePipelinePass(ModulePass):
    name = "tile-pipeline"

    tile: tuple[int, ...] = ()
    partial: bool = True
    max_pieces: int | None = None
    max_bytes: int | None = None

    def __post_init__(self) -> None:
        self.stages()  # Each checks its own options.

    def stages(self) -> list[ModulePass]:
        return [
            InferShapesPass(),
            ExpandFunctionPass(self.tile),
            SplitReshapePass("exact", self.partial, self.max_pieces, self.max_bytes),
            SafeCanonicalizePass(),
            CommonSubexpressionElimination(),
            DeadCodeElimination(),
        ]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for stage in self.stages():
            stage.apply(ctx, op)
