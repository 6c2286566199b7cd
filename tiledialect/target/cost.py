"""The cost model: the cycles that an op or a copy takes on a target. docs/cost.md explains it.

The scheduler prices its candidates here, the placer its units and routes, and `--print-tile-cost`
a whole function. They describe what runs, and hold no rates of their own.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from math import ceil, prod

from tiledialect.target.description import Route, Target, Unit
from tiledialect.target.work import Matrices, Packing, Work

# Starting an op takes a call and the computation of its addresses, or a command to a unit.
CYCLES_PER_OP = 100
# Memory is fetched in lines of this size, and on average a row wastes half of one.
_LINE_BYTES = 64
# Work and copies never overlap perfectly, so this share of the shorter one still counts.
_UNHIDDEN = 0.25

# The rest describes how a CPU's kernels work. `benchmarks/estimates.py` checks it against ours.
# A unit's rate counts elements of this size. Narrower floats are widened to it.
_LANE_BYTES = 4
# A tile that was just made is still in registers or in the first cache.
_TILE_BYTES_PER_CYCLE = 128
# The right factor of a contraction is packed again for each block of so many rows.
_BLOCK_ROWS = 256
# A packed panel fills the first cache at this depth, and the sums then go through memory.
_PANEL_DEPTH = 128
_CYCLES_TO_SAVE_SUMS = 2
# These are the cycles that it takes to pack one vector: a load and a store, and shuffles.
_CYCLES_TO_PACK = {Packing.NONE: 0, Packing.COPY: 2, Packing.TRANSPOSE: 4, Packing.WINDOW: 4}
# A sum along a row keeps its order, so the rows are transposed to put one in each lane.
_CYCLES_TO_REDUCE = 2
_INSTRUCTIONS_PER_CYCLE = 1
# Threads share one op in tasks of about this length. Shorter ones would not repay the handover.
_CYCLES_PER_TASK = 20_000
# Threads that share an op wait for each other, and read what another's cache holds.
_LOST_IN_SHARING = 0.1


class Level(IntEnum):
    """Where an op on a target with caches finds an operand, or leaves a result."""

    TILE = 0
    """Another op of the same iteration makes it or reads it."""
    CACHE = 1
    """It waits in the core's own cache."""
    SHARED_CACHE = 2
    HOME = 3


# A value is computed again for each use if that takes no more instructions than storing one vector
# and loading it would take cycles.
_WORTH_RECOMPUTING = {Level.TILE: 2, Level.CACHE: 5, Level.SHARED_CACHE: 11, Level.HOME: 23}
# A division or an elementary function counts as this many, so that no level recomputes it.
EXPENSIVE = _WORTH_RECOMPUTING[Level.HOME] + 1


def is_cheap_to_recompute(instructions: int, otherwise_in: Level) -> bool:
    """Whether to compute a value for each use, in place of storing it at that level."""
    return instructions <= _WORTH_RECOMPUTING[otherwise_in]


def overlapped(work: float, copies: float) -> float:
    """The cycles of an op while its copies run beside it."""
    return max(work, copies) + _UNHIDDEN * min(work, copies)


def unit_cycles(unit: Unit, extents: Sequence[float], instructions: int) -> float:
    """One run of an op on a unit with memories of its own. The extents include padding."""
    return CYCLES_PER_OP + prod(extents) * instructions / unit.per_cycle


def _with_partial_lines(size: float, row_bytes: float) -> float:
    return size * (1 + _LINE_BYTES / 2 / max(row_bytes, 1))


class CostModel:
    """All cycles are those of one core."""

    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, max(int(target.general_unit.per_cycle), 1)
        self._fastest_unit = max(target.units, key=lambda unit: unit.per_cycle)
        own, shared = target.largest_memory, target.shared_cache
        home_rate = target.rate(target.home, own.name)
        self._rates = {
            Level.TILE: _TILE_BYTES_PER_CYCLE,
            Level.CACHE: own.bytes_per_cycle,
            Level.SHARED_CACHE: target.rate(shared.name, own.name) if shared else home_rate,
            Level.HOME: home_rate,
        }

    def copy_cycles(self, route: Route, size: float, row_bytes: float, busy_cores: float) -> float:
        """A copy of `size` bytes, of which `row_bytes` follow each other in the home memory.

        The cores that are busy share that memory's rate.
        """
        target, at_home = self.target, _with_partial_lines(size, row_bytes)
        return sum(
            (at_home if target.home in path else size) / target.rate(*path, busy_cores)
            for path in pairwise(route)
        )

    def level_beyond_the_core(self, size: float) -> Level:
        """Where data of this size lies if it does not stay in the core's own cache."""
        shared = self.target.shared_cache
        return Level.SHARED_CACHE if shared and size <= shared.size else Level.HOME

    def access_cycles(self, level: Level, size: float, row_bytes: float) -> float:
        """Reading or writing `size` bytes through the caches, in rows of `row_bytes`."""
        if level > Level.CACHE:
            size = _with_partial_lines(size, row_bytes)
        return size / self._rates[level]

    def unit_for(self, work: Work) -> Unit:
        """The unit that runs an op on a target with caches."""
        return self._fastest_unit if work.matrices else self.target.general_unit

    def kernel_cycles(self, work: Work, sizes: Sequence[float], row: float) -> float:
        """One run of an op on a target with caches, without its accesses.

        `sizes` are those of its loops, and `row` is the length of its result's last axis.
        """
        if not (points := prod(sizes)):
            return CYCLES_PER_OP
        lanes = max(self.lanes * _LANE_BYTES // max(work.element_bytes, _LANE_BYTES), 1)
        if work.matrices:
            return CYCLES_PER_OP + self._contraction_cycles(work.matrices, sizes, lanes)
        vectors = points / row * ceil(row / lanes)
        each = work.instructions / _INSTRUCTIONS_PER_CYCLE + _CYCLES_TO_REDUCE * work.reduces
        return CYCLES_PER_OP + vectors * each * self.lanes / self.target.general_unit.per_cycle

    def _contraction_cycles(self, matrices: Matrices, sizes: Sequence[float], lanes: int) -> float:
        rows, columns, depth = (prod([sizes[loop] for loop in group]) for group in matrices[:3])
        batch, vectors = prod(sizes) / (rows * columns * depth), ceil(columns / lanes)
        products = rows * vectors * depth * self.lanes / self._fastest_unit.per_cycle
        right = vectors * depth * ceil(rows / _BLOCK_ROWS) * _CYCLES_TO_PACK[matrices.right]
        left = rows * ceil(depth / lanes) * _CYCLES_TO_PACK[matrices.left]
        sums = rows * vectors * ceil(depth / _PANEL_DEPTH) * _CYCLES_TO_SAVE_SUMS
        return batch * (products + right + left + sums)

    def rounds(self, iterations: float, op_cycles: float, cores: float) -> float:
        """How many times as long as one of its iterations a parallel loop takes on these cores.

        With caches, the cores that the last round leaves idle help with its ops, as far as those
        are long enough. An op outside all parallel loops is the case of one iteration.
        """
        full, rest = divmod(iterations, cores)
        if not rest or not self.target.is_cached:
            return full + bool(rest)
        tasks = max(op_cycles / _CYCLES_PER_TASK, 1)
        return full + min(max(rest / cores, 1 / tasks) * (1 + _LOST_IN_SHARING), 1)
