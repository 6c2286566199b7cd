"""The memory of one call: its size, and where each storage lies in it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

import numpy as np

from tiledialect.analysis.liveness import Lifetime
from tiledialect.analysis.memory import product as most_product
from tiledialect.analysis.placement import place
from tiledialect.backend.statements import Function, Loop, Statement, Write, blocks_of, walk
from tiledialect.backend.storage import Storage, Storages
from tiledialect.backend.terms import nodes
from tiledialect.interpreter.values import Array
from tiledialect.symbolic.expr import Binding, Dim, Interval, bounds
from tiledialect.symbolic.ranges import UpperBounds

ALIGNMENT = 64
# A storage of a constant size up to this is always there. Compiled code asks for any other.
ALWAYS_GRANTED = 2**28
# Below this many operations, starting a thread costs more than it gains.
_WORK_FOR_THREADS = 2**22


def memory_limit() -> int:
    """Past this, the system would grant addresses and then kill the process that uses them."""
    physical, group = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        Path("/sys/fs/cgroup/memory.max"),
    )
    limit = group.read_text().strip() if group.exists() else "max"
    return physical if limit == "max" else min(physical, int(limit))


def allocate(size: int) -> Array:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


def is_granted(count: Dim) -> bool:
    return isinstance(count, int) and count <= ALWAYS_GRANTED


def _aligned(size: int) -> int:
    """Never empty: a gather reads the first element in place of one outside."""
    return max(-(-size // ALIGNMENT), 1) * ALIGNMENT


@dataclass
class Plan:
    threads: int
    is_long: bool
    """Whether the run may take long enough for someone to interrupt it."""
    capacities: dict[Storage, int]
    """In elements."""
    offsets: dict[Storage, int] = field(default_factory=dict)
    """For one that each thread has, that of the first thread."""
    parts: dict[Loop, int] = field(default_factory=dict)
    """How many threads may be in the loop at once."""
    part_bytes: dict[Loop, int] = field(default_factory=dict)
    """From one thread's storages to the next one's."""
    size: int = 0
    """The threads' panels come first."""
    fits: bool = True

    def bytes_of(self, storage: Storage) -> int:
        return _aligned(self.capacities[storage] * storage.element_bytes)

    @property
    def results(self) -> list[Storage]:
        return [each for each in self.capacities if each.is_result]

    @property
    def total(self) -> int:
        return self.size + sum(map(self.bytes_of, self.results))


class Planner:
    """For one binding of the symbols and of the inputs' sizes."""

    def __init__(self, function: Function, storages: Storages, binding: Binding) -> None:
        self._storages, self._upper = storages, UpperBounds()
        self._ranges: dict[str, Interval] = {name: (n, n) for name, n in binding.items()}
        for loop in (each for each in walk(function.body) if isinstance(each, Loop)):
            for counter in loop.counters:
                least = bounds(counter.first, self._ranges)[0]
                self._ranges[counter.text] = (
                    least,
                    max(least, bounds(counter.last, self._ranges)[1]),
                )
        self._work = self._work_of(function.body)

    def _most(self, dim: Dim) -> float:
        return max(self._upper(dim, self._ranges), 0)

    def _trips(self, loop: Loop) -> float:
        return most_product(self._most(c.trips) for c in loop.counters) if loop.counters else inf

    def _work_of(self, block: Sequence[Statement]) -> float:
        total: float = len(block)
        for statement in block:
            inner = sum(map(self._work_of, blocks_of(statement)))
            total += (
                most_product([inner, self._trips(statement)])
                if isinstance(statement, Loop)
                else inner
            )
            if isinstance(statement, Write):
                terms = nodes(statement.term, enters=lambda term: term.reduces)
                sizes = [n for term in terms if term.op == "reduce" for n in term.detail]
                total += most_product(map(self._most, (*statement.sizes, *sizes)))
        return total

    def plan(self, threads: int, panel_bytes: int, demands: Mapping[Storage, int]) -> Plan:
        """`demands` has the sizes that a run has asked for, since only it could know them.

        If all that may be needed does not fit, only what has been asked for is granted.
        """
        threads = threads if self._work > _WORK_FOR_THREADS else 1
        for is_frugal in (False, True):
            capacities = {}
            for storage in self._storages.all:
                counts = [self._most(n) for n in storage.counts if is_granted(n) or not is_frugal]
                capacities[storage] = int(
                    max([demands.get(storage, 0), *filter(inf.__gt__, counts)])
                )
            plan = Plan(threads, self._work > _WORK_FOR_THREADS, capacities)
            self._place(plan, threads * panel_bytes)
            plan.fits = plan.total <= memory_limit()
            if plan.fits:
                break
        return plan

    def _place(self, plan: Plan, start: int) -> None:
        common, groups = list[Storage](), dict[Loop, list[Storage]]()
        for storage in (each for each in plan.capacities if not each.is_result):
            (groups.setdefault(storage.loop, []) if storage.loop else common).append(storage)
        sizes, lifetimes = list(map(plan.bytes_of, common)), _lifetimes(common)
        for loop, group in groups.items():
            offsets = place(list(map(plan.bytes_of, group)), _lifetimes(group))
            plan.offsets.update(zip(group, offsets, strict=True))
            plan.part_bytes[loop] = max(plan.offsets[each] + plan.bytes_of(each) for each in group)
            plan.parts[loop] = int(min(plan.threads, self._trips(loop)))
            sizes.append(plan.parts[loop] * plan.part_bytes[loop])
            lifetimes.append(self._storages.shared_loops[loop])
        offsets = [start + offset for offset in place(sizes, lifetimes)]
        plan.offsets.update(zip(common, offsets, strict=False))
        for group, offset in zip(groups.values(), offsets[len(common) :], strict=True):
            plan.offsets.update({each: plan.offsets[each] + offset for each in group})
        plan.size = max(map(sum, zip(offsets, sizes, strict=True)), default=start)


def _lifetimes(storages: Sequence[Storage]) -> list[Lifetime]:
    return [each.lifetime or Lifetime(0, 0) for each in storages]
