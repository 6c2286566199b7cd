"""`--normalize`: the rewrites that come before the scheduler, without the scheduler."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.rewrites import (
    REWRITES,
    STREAM_SUMS,
    UNORDER_NARROW_SUMS,
    normalize,
)
from tiledialect.sizes import Bytes, byte_count
from tiledialect.target.description import Target
from tiledialect.target.reading import load_target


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
    target: str | None = None
    """The accelerator to prepare for: the name of a built-in one, or a TOML file."""

    def __post_init__(self) -> None:
        byte_count(0, budget=self.budget)
        for name in self.rewrites or ():
            if name not in REWRITES:
                raise ValueError(f"there is no rewrite '{name}'; choose from {', '.join(REWRITES)}")
            if name in (STREAM_SUMS, UNORDER_NARROW_SUMS) and not self.reassociate:
                raise ValueError(f"'{name}' changes the rounding, so it needs reassociate=true")
        self._accelerator()

    def _accelerator(self) -> Target | None:
        target = None if self.target is None else load_target(self.target)
        if target is not None and (target.is_cached or target.triton is not None):
            raise ValueError(
                f"{target.name} is a CPU or a GPU, and only an accelerator has rewrites of "
                "its own; give budget or gpu=true instead"
            )
        return target

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        budget, target = byte_count(0, budget=self.budget), self._accelerator()
        for function in functions(op):
            normalize(function, budget, self.reassociate, self.gpu, self.rewrites, target)
            erase_unused(function)
