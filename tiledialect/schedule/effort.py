"""What one call of the search has to achieve, and how hard it tries."""

from enum import IntEnum
from typing import NamedTuple

from tiledialect.schedule.schedule import Cost


class Effort(IntEnum):
    PEAK = 0
    """Find the least memory, and price no time."""
    HURRIED = 1
    """Take any step that fits. Deep loops get this effort once the search has run long."""
    FIRST = 2
    """Take the first good choice that fits. Candidates are compared at this effort."""
    BEST = 3
    """Refine each step and each body. Only the winning candidates get this effort."""


# Pricing a choice means solving its body. That is worth it only if the choice could bring the
# time down to this share of the best so far.
_WORTH_PRICING = {Effort.PEAK: 0, Effort.HURRIED: 0.8, Effort.FIRST: 0.8, Effort.BEST: 0.96}


class Limits(NamedTuple):
    room: int
    """The bytes that may be alive at once."""
    repeats: int
    """The work that may be done more than once, in percent."""
    effort: Effort
    is_lenient: bool = False
    """Whether a recomputed op counts with only a part of its work against `repeats`."""

    def rank(self, cost: Cost) -> tuple[int, int, float]:
        """Orders costs: fitting the memories comes first, and speed second."""
        return cost.overflow, max(cost.peak - self.room, 0), cost.cycles

    def admit(self, cost: Cost) -> bool:
        return not cost.overflow and cost.peak <= self.room

    def is_worth(self, least_cycles: float, best: Cost) -> bool:
        """Whether to price a choice that could at best take `least_cycles`."""
        return least_cycles < _WORTH_PRICING[self.effort] * best.cycles
