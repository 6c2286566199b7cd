"""What a pass tells the pass manager about itself, by its base class."""

from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass


class Pipeline(ModulePass):
    """A sequence of passes, which are timed and checked one by one."""

    def stages(self) -> Sequence[ModulePass]:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for stage in self.stages():
            stage.apply(ctx, op)


class Report(ModulePass):
    """Writes to stderr, and changes nothing."""


class Lowering(ModulePass):
    """Its output has no valid shapes and no memory spaces, and takes symbols as arguments."""
