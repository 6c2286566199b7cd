"""The cost model: the cycles that an op or a copy takes on a target. docs/cost.md explains it.

The scheduler prices its candidates here, the placer its units and routes, and `--print-tile-cost`
a whole function. They describe what runs, and hold no rates of their own.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from math import ceil, inf, prod
from typing import NamedTuple

from tiledialect.target.description import CYCLES_PER_OP, Path, Route, Target, Unit
from tiledialect.target.work import Matrices, Packing, Work

# Memory is fetched in lines of this size, and on average a row wastes half of one.
_LINE_BYTES = 64
# Work and copies never overlap perfectly, so this share of the shorter one still counts.
_UNHIDDEN = 0.25

# The constants below describe a CPU's kernels. They were fitted to ours on a Zen 5, over matmuls,
# convolutions, pointwise ops and whole models. `benchmarks/estimates.py` checks them.
# A unit's rate counts elements of this size. Narrower ones are widened to it.
_LANE_BYTES = 4
# An op loads or stores one vector in each cycle, even if its tile is in the first cache.
_TILE_BYTES_PER_CYCLE = 64
# A shorter row costs as much as one of so many bytes, since caches fetch lines in pairs.
_FETCHED_BYTES = 128
# An input that runs across the result's rows is transposed in registers, at this cost for a vector.
_CYCLES_TO_TRANSPOSE = 6
# A contraction packs each factor again for each block of so many rows or columns of its result.
_BLOCK_LENGTH = 256
_CYCLES_TO_PACK = {Packing.NONE: 0, Packing.COPY: 4, Packing.WINDOW: 6}
# With fewer vectors in a row of sums, each multiply-add would wait for the one before it.
_LEAST_VECTORS = 2
# A packed panel fills the first cache at this depth. Each vector of sums then goes to memory and
# back, and the pipeline of multiply-adds drains.
_PANEL_DEPTH, _CYCLES_AFTER_A_PANEL = 128, 10
# Threads share one op in blocks of its result, and gain little unless each has about this long.
_CYCLES_PER_TASK = 400_000
# Threads that share an op wait for each other, and read what another's cache holds.
_LOST_IN_SHARING = 0.15


class Level(IntEnum):
    """Says where an op on a target with caches finds an operand, or leaves a result."""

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


def overlapped(*cycles: float) -> float:
    """Prices an op and its copies, which all run side by side."""
    *shorter, longest = sorted(cycles)
    return longest + _UNHIDDEN * sum(shorter)


def with_accesses(work: Work, kernel: float, accesses: float) -> float:
    """Prices an op on a target with caches, from the cycles of its kernel and its accesses."""
    # A convolution reads its weights where they lie, and fetches nothing ahead.
    if work.matrices and work.matrices.right is Packing.WINDOW:
        return kernel + accesses
    return overlapped(kernel, accesses)


def unit_cycles(unit: Unit, points: float, instructions: float, results: float = inf) -> float:
    """Prices one run of an op on a unit with memories of its own. The counts include padding.

    Several units of a kind share the `results` elements, in blocks of their multiples.
    """
    blocks = results / prod(unit.multiple[:2])
    share = ceil(blocks / unit.instances) / blocks if 0 < blocks < inf else 1 / unit.instances
    return unit.start_cycles + points * min(share, 1) * instructions / unit.per_cycle


def _with_partial_lines(size: float, row_bytes: float) -> float:
    return size * (1 + _LINE_BYTES / 2 / max(row_bytes, 1))


class Price(NamedTuple):
    """The time of a command on an accelerator, in parts, since it depends on the other cores."""

    alone: float
    """It takes so many cycles if no other core uses its memories."""
    shared: tuple[tuple[str, float], ...] = ()
    """Meanwhile, each of these shared memories has to serve so many bytes."""
    missed: float = 0
    """Before all that, so many bytes pass between the home memory and its cache."""

    def then(self, other: Price) -> Price:
        return Price(
            self.alone + other.alone, self.shared + other.shared, self.missed + other.missed
        )

    def cycles(self, target: Target, busy_cores: float) -> float:
        """Gives its time while so many cores do the same."""

        def served(memory: str, size: float) -> float:
            return size * busy_cores / target.memories[memory].bytes_per_cycle

        waits = [
            served(name, sum(n for m, n in self.shared if m == name)) for name, _ in self.shared
        ]
        return max([self.alone, *waits]) + served(target.home, self.missed)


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

    def copy_price(self, path: Path, size: float, row_bytes: float, missed: float = 0) -> Price:
        """Prices a copy of `size` bytes, of which `row_bytes` follow each other in the home memory.

        `missed` is the share of them that an accelerator's cache does not serve.
        """
        target = self.target
        if not size or not target.memories.keys() >= {*path}:
            return Price(inf if size else 0)
        fetched = size * missed * path.count(target.home) if missed else 0
        size = _with_partial_lines(size, row_bytes) if target.home in path else size
        shared = [(each.name, size) for each in target.ends_of(path) if target.is_shared(each.name)]
        return Price(size / target.rate(*path, 1), tuple(shared), fetched)

    def copy_cycles(
        self, route: Route, size: float, row_bytes: float, busy_cores: float, missed: float = 0
    ) -> float:
        prices = (self.copy_price(path, size, row_bytes, missed) for path in pairwise(route))
        return sum(each.cycles(self.target, busy_cores) for each in prices)

    def level_beyond_the_core(self, size: float) -> Level:
        """Says where data of this size lies if it does not stay in the core's own cache."""
        shared = self.target.shared_cache
        return Level.SHARED_CACHE if shared and size <= shared.size else Level.HOME

    def access_cycles(self, level: Level, size: float, row_bytes: float) -> float:
        """Prices reading or writing `size` bytes through the caches, in rows of `row_bytes`."""
        if level > Level.CACHE:
            fetched = max(row_bytes, _FETCHED_BYTES)
            size = _with_partial_lines(size * fetched / max(row_bytes, 1), fetched)
        return size / self._rates[level]

    def unit_for(self, work: Work) -> Unit:
        """Picks the unit that runs an op on a target with caches."""
        return self._fastest_unit if work.matrices else self.target.general_unit

    def kernel_cycles(
        self, work: Work, sizes: Sequence[float], row: float, touched: float
    ) -> float:
        """Prices one run of an op on a target with caches, with all its tiles in the first cache.

        `sizes` are those of its loops, `row` is the length of its result's last axis, and `touched`
        the bytes of all its tiles.
        """
        if not (points := prod(sizes)):
            return CYCLES_PER_OP
        lanes = max(self.lanes * _LANE_BYTES // max(work.element_bytes, _LANE_BYTES), 1)
        padding = ceil(row / lanes) * lanes / row
        if work.matrices:
            return CYCLES_PER_OP + self._contraction_cycles(work.matrices, sizes, lanes, padding)
        each = work.instructions + _CYCLES_TO_TRANSPOSE * work.transposed
        arithmetic = points * padding / lanes * each * self.lanes / self.unit_for(work).per_cycle
        return CYCLES_PER_OP + arithmetic + touched / _TILE_BYTES_PER_CYCLE

    def _contraction_cycles(
        self, matrices: Matrices, sizes: Sequence[float], lanes: int, padding: float
    ) -> float:
        rows, columns, depth = (prod([sizes[loop] for loop in group]) for group in matrices[:3])
        batch, vectors = prod(sizes) / (rows * columns * depth), ceil(columns / lanes)
        products = (
            rows * max(vectors, _LEAST_VECTORS) * depth * self.lanes / self._fastest_unit.per_cycle
        )
        left = rows * ceil(depth / lanes) * ceil(columns / _BLOCK_LENGTH)
        right = vectors * depth * ceil(rows / _BLOCK_LENGTH)
        if matrices.right is Packing.WINDOW:
            # Windows are packed for one row of the image at a time.
            right *= padding
        packing = left * _CYCLES_TO_PACK[matrices.left] + right * _CYCLES_TO_PACK[matrices.right]
        panels = rows * vectors * ceil(depth / _PANEL_DEPTH)
        return batch * (products + packing + panels * _CYCLES_AFTER_A_PANEL)

    def rounds(self, iterations: float, op_cycles: float, cores: float) -> float:
        """Gives a parallel loop's time on these cores, as a multiple of one iteration's.

        With caches, the cores that the last round leaves idle help with its ops, as far as those
        are long enough. An op outside all parallel loops is the case of one iteration.
        """
        full, rest = divmod(iterations, cores)
        if not rest or not self.target.is_cached:
            return full + bool(rest)
        tasks = max(op_cycles / _CYCLES_PER_TASK, 1)
        return full + min(max(rest / cores, 1 / tasks) * (1 + _LOST_IN_SHARING), 1)
