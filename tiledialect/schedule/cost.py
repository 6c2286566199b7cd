"""What a schedule costs: bytes alive, and time from work and traffic. See docs/cost.md."""

from __future__ import annotations

from typing import NamedTuple

from tiledialect.target.cost import CostModel
from tiledialect.target.description import Target
from tiledialect.target.reading import target_with_cache

# The tiles of an op may fill so many caches, since a kernel works on parts of them in turn.
CACHES_IN_A_BUDGET = 2


class Machine(NamedTuple):
    budget: int
    model: CostModel
    lanes: int
    caches: int = 1
    target: Target | None = None
    fuses_kernels: bool = True
    unbounded: frozenset[object] = frozenset()
    typical_sizes: tuple[tuple[tuple[int, int], int], ...] = ()
    varies_steps: bool = False

    @staticmethod
    def for_budget(budget: int) -> Machine:
        model = CostModel(target_with_cache(budget))
        return Machine(budget, model, model.lanes)

    @staticmethod
    def of(target: Target) -> Machine:
        model = CostModel(target)
        if target.triton is not None:
            size = int(target.memories[target.triton.shared].size)
            return Machine(size, model, 16, target=target)
        size = int(min(target.largest_memory.size, 2**40))
        if target.is_cached:
            return Machine(CACHES_IN_A_BUDGET * size, model, model.lanes, CACHES_IN_A_BUDGET)
        multiple = max([n for unit in target.units for n in unit.multiple] + [16])
        return Machine(size, model, multiple, target=target, fuses_kernels=False)
