"""What a schedule costs: bytes alive, and time from work and traffic. See docs/cost.md."""

from __future__ import annotations

from enum import IntEnum
from math import inf
from typing import NamedTuple

from tiledialect.schedule.schedule import (
    Cost,
)
from tiledialect.target.description import Target

# The tiles of an op may fill so many caches, since a kernel works on parts of them in turn.
_CACHES_IN_A_BUDGET = 2
# For each effort, the share of the best time so far.
_WORTH_PRICING = 0, 0.8, 0.96, inf


class Machine(NamedTuple):
    """As it stands, a core with vectors of 64 bytes, and a cache before its memory."""

    budget: int
    lanes: int = 16
    products_per_cycle: float = 32
    fast_bytes_per_cycle: float = 32
    """For what has waited in the cache between two loops."""
    slow_bytes_per_cycle: float = 8
    caches: int = 1
    """How many of them a budget holds."""
    target: Target | None = None
    """If its units work in memories of their own, or it is a GPU."""
    fuses_kernels: bool = True
    """Whether a loop may hold more than one contraction and the ops after it."""
    unbounded: frozenset[object] = frozenset()
    """The names of the factors that may be of any size."""
    typical_sizes: tuple[tuple[tuple[int, int], int], ...] = ()
    """For some `?` axes of the function's arguments, by position and axis."""
    varies_steps: bool = False
    """Whether a loop may take a longer step at run time, where a `?` axis is short."""

    @staticmethod
    def of(target: Target) -> Machine:
        if target.triton is not None:
            return Machine(int(target.memories[target.triton.shared].size), target=target)
        near, home = target.largest_memory, target.home
        size, rate = int(min(near.size, 2**40)), max(unit.per_cycle for unit in target.units)
        if target.is_cached:
            lanes = max(int(target.general_unit.per_cycle), 1)
            rates = near.bytes_per_cycle, target.rate(home, near.name)
            return Machine(_CACHES_IN_A_BUDGET * size, lanes, rate, *rates, _CACHES_IN_A_BUDGET)
        multiple = max([n for unit in target.units for n in unit.multiple] + [16])
        return Machine(size, multiple, target=target, fuses_kernels=False)


class Effort(IntEnum):
    """Of a search."""

    PEAK = 0
    """Only memory counts."""
    FIRST = 1
    BEST = 2
    EXHAUSTIVE = 3


class Limits(NamedTuple):
    room: int
    repeats: int
    """The work that may be done again, in percent."""
    effort: Effort
    is_lenient: bool = False
    """Whether a copy of an op counts for only a part of its work."""

    def rank(self, cost: Cost) -> tuple[int, int, float]:
        """To fit comes first, and speed second."""
        return cost.overflow, max(cost.peak - self.room, 0), cost.cycles

    def admit(self, cost: Cost) -> bool:
        return not cost.overflow and cost.peak <= self.room

    def is_worth(self, least_cycles: float, best: Cost) -> bool:
        """Whether to price a choice that could take so little time."""
        return least_cycles < _WORTH_PRICING[self.effort] * best.cycles
