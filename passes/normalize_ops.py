"""`--normalize`: the rewrites that come before the scheduler, without the scheduler."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.rewrites import REWRITES, STREAM_SUMS, normalize
from tiledialect.sizes import Bytes, byte_count


@dataclass(frozen=True)
class NormalizePass(ModulePass):
    name = "normalize"

    rewrites: tuple[str, ...] | None = None
    """The names of the rewrites to run. They run in their usual order."""
    budget: Bytes = 0
    """Some rewrites leave an op alone that fits in this much memory, since it will not be tiled."""
    reassociate: bool = False
    """Whether sums may be rounded differently, so that they can stream."""
    gpu: bool = False

    def __post_init__(self) -> None:
        byte_count(0, budget=self.budget)
        for name in self.rewrites or ():
            if name not in REWRITES:
                raise ValueError(f"there is no rewrite '{name}'; choose from {', '.join(REWRITES)}")
            if name == STREAM_SUMS and not self.reassociate:
                raise ValueError(f"'{name}' changes the rounding, so it needs reassociate=true")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        budget = byte_count(0, budget=self.budget)
        for function in functions(op):
            normalize(function, budget, self.reassociate, self.gpu, self.rewrites)
            erase_unused(function)
