"""The memory of one call: its size, and where each storage lies in it."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tiledialect.analysis.liveness import Lifetime
from tiledialect.analysis.memory import product as most_product
from tiledialect.analysis.placement import place
from tiledialect.backend.kernels.contractions import contraction_in
from tiledialect.backend.kernels.statements import Function, Loop, Statement, Write, blocks_of, walk
from tiledialect.backend.kernels.storage import SharedLoop, Storage, Storages
from tiledialect.backend.kernels.terms import nodes
from tiledialect.runtime.elements import Array
from tiledialect.symbolic.expr import Dim, Expr, Ranges, bounds
from tiledialect.symbolic.order import UpperBounds
from tiledialect.target import control_groups

ALIGNMENT = 64
# A storage of a constant size up to this is always there. Compiled code asks for any other.
ALWAYS_GRANTED = 2**28
# Work is counted in products of a matmul. Any other op takes about so many times as long.
_WORK_OF_AN_ELEMENT = 16
# This takes some tens of microseconds. Below it, waking a thread costs more than it gains.
_WORK_FOR_THREADS = 2**21


def memory_limit() -> int:
    """Past this, the system would grant addresses and then kill the process that uses them."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(min(physical, control_groups.memory_bytes(Path("/"))))


def allocate(size: int) -> Array:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


def is_granted(count: Dim) -> bool:
    return isinstance(count, int) and count <= ALWAYS_GRANTED


def _aligned(size: int) -> int:
    """The result is never 0, since a gather reads the first element in place of one outside."""
    return max(-(-size // ALIGNMENT), 1) * ALIGNMENT


@dataclass
class ArenaPlan:
    threads: int
    work: float
    """The run takes at most so many operations."""
    capacities: dict[Storage, int]
    """Each storage has room for this many elements."""
    offsets: dict[Storage, int] = field(default_factory=dict)
    """Where each thread has a copy of a storage, this is the offset of the first thread's."""
    parts: dict[SharedLoop, int] = field(default_factory=dict)
    """This many threads may be in each loop at once."""
    part_bytes: dict[SharedLoop, int] = field(default_factory=dict)
    """This is the distance from one thread's storages to the next thread's."""
    size: int = 0
    """The size in bytes includes the threads' packing panels, which come first."""
    fits: bool = True

    def bytes_of(self, storage: Storage) -> int:
        return _aligned(self.capacities[storage] * storage.element_bytes)

    @cached_property
    def results(self) -> list[Storage]:
        return [each for each in self.capacities if each.is_result]

    @property
    def total(self) -> int:
        return self.size + sum(map(self.bytes_of, self.results))


class Needs(NamedTuple):
    """What a function asks of a call, in terms of its inputs' sizes."""

    storages: list[Storage]
    counters: list[tuple[str, Dim, Dim]]
    """Each has its name, its first value and its last. Those of outer loops come first."""
    work: Counter[tuple[Dim | None, ...]]
    """The work is a sum of products, in which None stands for an unknown trip count."""

    @staticmethod
    def of(function: Function, storages: Storages) -> "Needs":
        loops = [each for each in walk(function.body) if isinstance(each, Loop)]
        counters = [(c.text, c.first, c.last) for loop in loops for c in loop.counters]
        return Needs(storages.all, counters, Counter(_work_of(function.body, ())))


def _work_of(
    block: Sequence[Statement], around: tuple[Dim | None, ...]
) -> Iterator[tuple[Dim | None, ...]]:
    for statement in block:
        yield around
        if isinstance(statement, Write):
            terms = nodes(statement.term, enters=lambda term: term.reduces)
            sizes = [n for term in terms if term.op == "reduce" for n in term.detail]
            found = contraction_in(statement.term)
            cost = 1 if found and found.m and found.n else _WORK_OF_AN_ELEMENT
            yield (*around, *statement.sizes, *sizes, cost)
        own: Sequence[Dim | None] = ()
        if isinstance(statement, Loop):
            own = [each.iterations for each in statement.counters] or [None]
        for inner in blocks_of(statement):
            yield from _work_of(inner, (*around, *own))


class Planner:
    """Plans an arena that serves all symbols and input sizes within some ranges."""

    def __init__(self, needs: Needs, ranges: Ranges) -> None:
        self._storages, self._upper, self._ranges = needs.storages, UpperBounds(), dict(ranges)
        for name, first, last in needs.counters:
            least = bounds(first, self._ranges)[0]
            self._ranges[name] = least, max(least, bounds(last, self._ranges)[1])
        self._work = sum(count * self._product(each) for each, count in needs.work.items())

    def _most(self, dim: Dim | None) -> float:
        if isinstance(dim, Expr):
            return max(self._upper(dim, self._ranges), 0)
        return inf if dim is None else max(dim, 0)

    def _product(self, dims: Sequence[Dim | None]) -> float:
        return most_product(map(self._most, dims))

    def plan(self, threads: int, panel_bytes: int, demands: Mapping[Storage, int]) -> ArenaPlan:
        """`demands` has the sizes that a run has asked for, since only it could know them.

        If all that may be needed does not fit, only what has been asked for is granted.
        """
        threads = threads if self._work > _WORK_FOR_THREADS else 1
        for grants_demands_only in (False, True):
            capacities = {}
            for storage in self._storages:
                counts = [
                    self._most(n)
                    for n in storage.counts
                    if is_granted(n) or not grants_demands_only
                ]
                capacities[storage] = int(
                    max([demands.get(storage, 0), *filter(inf.__gt__, counts)])
                )
            plan = ArenaPlan(threads, self._work, capacities)
            self._place(plan, threads * panel_bytes)
            plan.fits = plan.total <= memory_limit()
            if plan.fits:
                break
        return plan

    def _place(self, plan: ArenaPlan, start: int) -> None:
        common, groups = list[Storage](), dict[SharedLoop, list[Storage]]()
        for storage in (each for each in plan.capacities if not each.is_result):
            (groups.setdefault(storage.loop, []) if storage.loop else common).append(storage)
        sizes, lifetimes = list(map(plan.bytes_of, common)), _lifetimes(common)
        for loop, group in groups.items():
            offsets = place(list(map(plan.bytes_of, group)), _lifetimes(group))
            plan.offsets.update(zip(group, offsets, strict=True))
            plan.part_bytes[loop] = max(plan.offsets[each] + plan.bytes_of(each) for each in group)
            plan.parts[loop] = int(min(plan.threads, self._product(loop.iterations)))
            sizes.append(plan.parts[loop] * plan.part_bytes[loop])
            lifetimes.append(loop.lifetime)
        offsets = [start + offset for offset in place(sizes, lifetimes)]
        plan.offsets.update(zip(common, offsets, strict=False))
        for group, offset in zip(groups.values(), offsets[len(common) :], strict=True):
            plan.offsets.update({each: plan.offsets[each] + offset for each in group})
        plan.size = max(map(sum, zip(offsets, sizes, strict=True)), default=start)


def _lifetimes(storages: Sequence[Storage]) -> list[Lifetime]:
    return [each.lifetime or Lifetime(0, 0) for each in storages]
