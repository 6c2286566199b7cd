"""A target as the search sees it: its cost model, and the memory that tiles have to fit."""

from __future__ import annotations

from typing import NamedTuple

from tiledialect.target.cost import CostModel
from tiledialect.target.description import Target
from tiledialect.target.reading import target_with_cache

# The tiles of an op may fill so many caches, since a kernel works on parts of them in turn.
CACHES_IN_A_BUDGET = 2
# Rows of this many elements are aligned in the memories of accelerators, at any element type.
_USUAL_MULTIPLE = 16
# A memory without a size counts as this large, which keeps the search's figures integers.
_UNBOUNDED_BYTES = 2**40


class Machine(NamedTuple):
    model: CostModel
    budget: int
    """The bytes that the tiles of one op may take together."""
    step_multiple: int
    """A tile whose length is a multiple of this fills whole vectors, and needs no padding."""
    fuses_kernels: bool = True
    """Whether a loop may hold more than a stream, or one contraction and the ops after it."""
    unbounded: frozenset[object] = frozenset()
    """The names of the run-time factors that may be of any size."""
    keeps_panels: bool = False
    """Whether a contraction may read its tiles from larger copies on the core."""
    trades_memory: bool = False
    """Whether a schedule without a `peak` takes more memory where that saves much time."""

    @property
    def target(self) -> Target:
        return self.model.target

    @staticmethod
    def for_budget(budget: int) -> Machine:
        model = CostModel(target_with_cache(budget))
        return Machine(model, budget, model.lanes)

    @staticmethod
    def of(target: Target) -> Machine:
        model = CostModel(target)
        if target.triton is not None:
            return Machine(model, int(target.memories[target.triton.shared].size), _USUAL_MULTIPLE)
        size = int(min(target.largest_memory.size, _UNBOUNDED_BYTES))
        if target.is_cached:
            return Machine(model, CACHES_IN_A_BUDGET * size, model.lanes, trades_memory=True)
        multiple = max([_USUAL_MULTIPLE, *[n for unit in target.units for n in unit.multiple]])
        return Machine(model, size, multiple, fuses_kernels=False)
