"""A binary that is loaded, and how a call of it runs."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from struct import Struct
from threading import Thread
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from tiledialect.backend.cpu import arena
from tiledialect.backend.cpu.binary import Binary, Failure
from tiledialect.backend.cpu.codegen import threads
from tiledialect.backend.cpu.codegen.host import Capacity, Report
from tiledialect.backend.cpu.pool import pool
from tiledialect.backend.kernels.storage import Storage
from tiledialect.runtime.elements import Array
from tiledialect.runtime.faults import Excess
from tiledialect.runtime.tensors import Tensor
from tiledialect.symbolic.expr import Binding, Ranges

_PLANS_KEPT = 64
# Sizes that agree in so many leading bits share a plan, which is then up to an eighth too large.
_LEADING_BITS = 4
# An arena up to this size is kept for the next call, since setting it up would take as long.
_KEPT_ARENA_BYTES = 2**19
# As a matmul, so many operations take milliseconds, and as the slowest ops a second.
_WORK_TO_INTERRUPT = 2**28
# Up to this much work, a run that has been this quick once is trusted to be so again.
_WORK_TO_TRUST, _QUICK_SECONDS = 2**40, 0.25
_ZEROS = np.zeros(arena.ALIGNMENT, np.uint8)
# The address for an empty input. A gather reads the first element in place of one outside.
NO_ELEMENTS: int = _ZEROS.ctypes.data


class Outcome(NamedTuple):
    results: list[Tensor]
    peak_bytes: int


class Memory(NamedTuple):
    """The memory of one result, with the object that keeps it alive."""

    address: int
    owner: Any


class Run(NamedTuple):
    results: dict[Storage, Memory]
    numbers: list[int]
    """These are the shape and the valid shape of each result."""
    peak_bytes: int


class PackedWeights(NamedTuple):
    """Runs fill it with the panels of their frozen inputs, so it serves one set of those."""

    memory: Array
    addresses: list[int]

    @staticmethod
    def empty(binary: Binary) -> PackedWeights:
        *offsets, size = accumulate(binary.kept.values(), initial=0)
        pages = mmap.mmap(-1, size or 1, mmap.MAP_PRIVATE)
        # Every call streams through all of it, and huge pages spare it the misses of the TLB.
        with suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        memory = np.frombuffer(pages, np.uint8)
        return PackedWeights(memory, [address_of(memory) + offset for offset in offsets])


@dataclass
class _PreparedCall:
    arena: arena.ArenaPlan
    table: Array
    """It has offsets into the arena where a call will put addresses."""
    is_offset: Array
    results: list[tuple[Storage, int, int]]
    """Each has its bytes and its slot."""
    is_long: bool
    """Whether the run may take long enough for someone to interrupt it."""


class _Frame(NamedTuple):
    """The memory in which one call runs."""

    plan: _PreparedCall
    memory: Array
    table: memoryview
    records: Array
    addresses: tuple[int, int]
    """These are the table's and the first thread's."""


def address_of(array: Array) -> int:
    return int(array.ctypes.data) if array.size else NO_ELEMENTS


def _in_numpy(result: Storage, size: int) -> Memory:
    array = arena.allocate(size)
    return Memory(array.ctypes.data, array)


def _neighbours(number: int) -> tuple[int, int]:
    spare = max(number.bit_length() - _LEADING_BITS, 0)
    return number >> spare << spare, number | (1 << spare) - 1


class Executable:
    def __init__(self, binary: Binary) -> None:
        self.binary, self._library = binary, binary.code.load(["launch"])
        self._run = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 2)(
            self._library["launch"]
        )
        self._plans: dict[Hashable, _PreparedCall] = {}
        self._reports = [slot for key, slot in binary.slots.items() if type(key) is Report]
        self._inputs = Struct(f"{len(binary.parameters)}q")
        self._idle: dict[None, _Frame] = {}
        """It holds at most one frame, which a thread can take without a lock."""

    def __reduce__(self) -> tuple[type, tuple[Binary]]:
        return Executable, (self.binary,)

    def __call__(self, inputs: Sequence[Array], symbols: Binding, threads: int) -> Outcome:
        sizes, strides = dict(symbols), dict[str, int]()
        for each, array in zip(self.binary.parameters, inputs, strict=True):
            sizes |= {name: array.shape[axis] for axis, name in each.sizes.items()}
            strides |= {n: array.strides[i] // array.itemsize for i, n in each.strides.items()}
        run = self.run(inputs, list(map(address_of, inputs)), sizes, strides, threads, _in_numpy)
        reported, tensors = iter(run.numbers), []
        for dtype, rank, data, mask in self.binary.results:
            shape, valid = (tuple([next(reported) for _ in range(rank)]) for _ in range(2))
            defined = np.ndarray(shape, np.bool_, run.results[mask].owner) if mask else None
            tensors.append(
                Tensor(np.ndarray(shape, dtype, run.results[data].owner), valid, defined)
            )
        return Outcome(tensors, run.peak_bytes)

    def run(
        self,
        inputs: object,
        addresses: Sequence[int],
        sizes: Binding,
        strides: Binding,
        threads: int,
        allocate: Callable[[Storage, int], Memory],
        packed: PackedWeights | None = None,
    ) -> Run:
        """`inputs` owns the memory at the addresses. `allocate` gives that of a result."""
        slots, demands = self.binary.slots, dict[Storage, int]()
        ranges = {name: (n, n) for name, n in sizes.items()}
        key: Hashable = (threads, *ranges.items())
        if self._plans and key not in self._plans:
            # Sizes vary, as a cache's do from token to token, and planning takes milliseconds.
            ranges = {name: _neighbours(n) for name, n in sizes.items()}
            key = (threads, *ranges.items())
        plan = self._plans.get(key) or self._plan(ranges, threads, demands)
        while True:
            frame, results = self._allocate(plan, allocate)
            table = frame.table
            self._inputs.pack_into(table, 0, *addresses)
            # What the code never reads goes to the spare word at the end of the table.
            for name, number in (*sizes.items(), *strides.items()):
                table[slots.get(name, -1)] = number
            for slot, address in zip(
                self.binary.kept, packed.addresses if packed else (), strict=True
            ):
                table[slot] = address
            if plan.is_long:
                status = self._watch(frame, inputs, results, packed)
            else:
                status = self._run(*frame.addresses)
            numbers = [table[slot] for slot in self._reports]
            if not status:
                break
            if isinstance(failure := self.binary.failures[status - 1], Failure):
                raise failure.origin.error(failure.fault(_message(failure, numbers)))
            # A size that depends on data is found by a run. Nothing has been changed by it.
            capacities = plan.arena.capacities
            demands = {**capacities, failure: max(numbers[0], 3 * capacities[failure] // 2)}
            del frame, results
            plan = self._plan(ranges, threads, demands)
        if self._plans.get(key) is not plan:
            self._plans = {**dict(list(self._plans.items())[1 - _PLANS_KEPT :]), key: plan}
        if plan.arena.size <= _KEPT_ARENA_BYTES:
            self._idle[None] = frame
        return Run(results, numbers, plan.arena.size)

    def _plan(self, ranges: Ranges, threads: int, demands: dict[Storage, int]) -> _PreparedCall:
        binary = self.binary
        plan = arena.Planner(binary.needs, ranges).plan(threads, binary.panel_bytes, demands)
        table, is_offset = np.zeros((2, binary.table_length + 1), np.int64)
        if plan.fits:
            words = dict[Hashable, int]([*plan.part_bytes.items(), *plan.offsets.items()])
            words.update((Capacity(storage), count) for storage, count in plan.capacities.items())
            for key, slot in binary.slots.items():
                table[slot], is_offset[slot] = words.get(key, 0), key in plan.offsets
            table[list(binary.constants)] = list(map(address_of, binary.constants.values()))
        results = [(e, plan.bytes_of(e), binary.slots.get(e, -1)) for e in plan.results]
        return _PreparedCall(plan, table, is_offset, results, plan.work > _WORK_TO_INTERRUPT)

    def _allocate(
        self, plan: _PreparedCall, allocate: Callable[[Storage, int], Memory]
    ) -> tuple[_Frame, dict[Storage, Memory]]:
        try:
            if not plan.arena.fits:
                raise MemoryError
            if (frame := self._idle.pop(None, None)) is None or frame.plan is not plan:
                frame = self._frame(plan)
            results = {}
            for storage, size, slot in plan.results:
                results[storage] = memory = allocate(storage, size)
                frame.table[slot] = memory.address
            return frame, results
        except MemoryError:
            raise self._out_of_memory(plan.arena) from None

    def _out_of_memory(self, plan: arena.ArenaPlan) -> Exception:
        largest = max(plan.capacities, key=plan.bytes_of, default=None)
        problem = f"the run needs {plan.total:,} bytes of memory, which cannot be had"
        if largest is None:
            return self.binary.origin.error(Excess(problem))
        problem += f"; this op's tensor takes {plan.bytes_of(largest):,}"
        return largest.origin.error(Excess(problem))

    def _frame(self, plan: _PreparedCall) -> _Frame:
        count, memory = plan.arena.threads, arena.allocate(plan.arena.size)
        start, shape = memory.ctypes.data, (1 + count, threads.RECORD_WORDS)
        table = plan.table + plan.is_offset * start
        records = arena.allocate(8 * prod(shape)).view(np.int64).reshape(shape)
        records[:] = 0
        call, own = records[0], records[1:]
        call[threads.THREADS], own[:, threads.CALL] = count, records.ctypes.data
        own[:, threads.NUMBER] = range(count)
        own[:, threads.PANELS] = start + own[:, threads.NUMBER] * self.binary.panel_bytes
        if count > 1:
            call[threads.POOL : threads.POOL + len(pool())] = pool()
        return _Frame(plan, memory, table.data, records, (table.ctypes.data, own.ctypes.data))

    def _watch(self, frame: _Frame, *alive: object) -> int:
        """Returns the status of a long run. This thread only waits, so it can take a signal."""
        call, start = frame.records[0], perf_counter()
        worker = Thread(target=lambda *_: self._run(*frame.addresses), args=alive, daemon=True)
        try:
            worker.start()
            worker.join()
        except BaseException:
            call[threads.STATUS], call[threads.IS_OVER] = threads.CANCELLED, 1
            raise
        status, is_quick = int(call[threads.STATUS]), perf_counter() - start < _QUICK_SECONDS
        if is_quick and not status and frame.plan.arena.work < _WORK_TO_TRUST:
            frame.plan.is_long = False
        return status


def _message(failure: Failure, numbers: Sequence[int]) -> str:
    given = iter(numbers)
    parts = (p if isinstance(p, str) else [next(given) for _ in p] for p in failure.message)
    return "".join(map(str, parts))
