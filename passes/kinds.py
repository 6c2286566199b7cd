"""What a pass tells the pass manager about itself, by its base class."""

from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass


class Pipeline(ModulePass):
    """A sequence of passes, which are timed, verified and checked one by one."""

    def stages(self) -> Sequence[ModulePass]:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for stage in self.stages():
            stage.apply(ctx, op)


class Report(ModulePass):
    """Writes to stderr, and changes nothing."""


class Lowering(ModulePass):
    """Its output has no valid shapes and no memory spaces, and takes symbols as arguments."""


def check_counts(least: int, **options: int | None) -> None:
    for name, value in options.items():
        if value is not None and (isinstance(value, bool) or value < least):
            option = name.replace("_", "-")
            raise ValueError(f"{option} must be a number of {least} or more, not {value}")
