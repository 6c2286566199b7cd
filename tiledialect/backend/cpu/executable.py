"""A binary that is loaded, and how a call of it runs."""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from math import prod
from threading import Thread
from typing import Any, NamedTuple

import numpy as np

from tiledialect.backend.cpu import arena
from tiledialect.backend.cpu.binary import Binary, Failure
from tiledialect.backend.cpu.codegen import threads
from tiledialect.backend.cpu.codegen.host import Capacity, Report
from tiledialect.backend.kernels.storage import Storage
from tiledialect.runtime.elements import Array
from tiledialect.runtime.faults import Excess
from tiledialect.runtime.tensors import Tensor
from tiledialect.symbolic.expr import Binding, Ranges

_PLANS_KEPT = 64
# Sizes that agree in so many leading bits share a plan, which is then up to an eighth too large.
_LEADING_BITS = 4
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


class _PreparedCall(NamedTuple):
    arena: arena.ArenaPlan
    table: Array
    """It has offsets into the arena where a call will put addresses."""
    is_offset: Array


def address_of(array: Array) -> int:
    return int(array.ctypes.data) if array.size else NO_ELEMENTS


def _in_numpy(size: int) -> Memory:
    array = arena.allocate(size)
    return Memory(array.ctypes.data, array)


def _neighbours(number: int) -> tuple[int, int]:
    spare = max(number.bit_length() - _LEADING_BITS, 0)
    return number >> spare << spare, number | (1 << spare) - 1


class Executable:
    def __init__(self, binary: Binary) -> None:
        self.binary, self._library = binary, binary.code.load(["launch"])
        self._run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2)(self._library["launch"])
        self._plans: dict[Hashable, _PreparedCall] = {}
        self._reports = [slot for key, slot in binary.slots.items() if type(key) is Report]
        # An input that is not read has the spare word at the end of the table.
        self._inputs = np.array([-1 if p.slot is None else p.slot for p in binary.parameters], int)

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
        allocate: Callable[[int], Memory],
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
            memory, results = self._allocate(plan.arena, allocate)
            table = self._table(plan, memory, results)
            table[self._inputs] = addresses
            for name, number in (*sizes.items(), *strides.items()):
                table[slots.get(name, -1)] = number
            status = self._launch(plan.arena, table, memory, [inputs, results])
            numbers = table[self._reports].tolist()
            if not status:
                break
            if isinstance(failure := self.binary.failures[status - 1], Failure):
                raise failure.origin.error(failure.fault(_message(failure, numbers)))
            # A size that depends on data is found by a run. Nothing has been changed by it.
            capacities = plan.arena.capacities
            demands = {**capacities, failure: max(numbers[0], 3 * capacities[failure] // 2)}
            del memory, results
            plan = self._plan(ranges, threads, demands)
        if self._plans.get(key) is not plan:
            self._plans = {**dict(list(self._plans.items())[1 - _PLANS_KEPT :]), key: plan}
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
        return _PreparedCall(plan, table, is_offset)

    def _allocate(
        self, plan: arena.ArenaPlan, allocate: Callable[[int], Memory]
    ) -> tuple[Array, dict[Storage, Memory]]:
        try:
            if not plan.fits:
                raise MemoryError
            results = {each: allocate(plan.bytes_of(each)) for each in plan.results}
            return arena.allocate(plan.size), results
        except MemoryError:
            largest = max(plan.capacities, key=plan.bytes_of, default=None)
            problem = f"the run needs {plan.total:,} bytes of memory, which cannot be had"
            if largest is None:
                raise self.binary.origin.error(Excess(problem)) from None
            problem += f"; this op's tensor takes {plan.bytes_of(largest):,}"
            raise largest.origin.error(Excess(problem)) from None

    def _table(self, plan: _PreparedCall, memory: Array, results: dict[Storage, Memory]) -> Array:
        table: Array = plan.table + plan.is_offset * memory.ctypes.data
        for storage, each in results.items():
            table[self.binary.slots.get(storage, -1)] = each.address
        return table

    def _launch(self, plan: arena.ArenaPlan, table: Array, memory: Array, *kept: object) -> int:
        """Returns the status."""
        shape = (1 + plan.threads, threads.RECORD_WORDS)
        records = arena.allocate(8 * prod(shape)).view(np.int64).reshape(shape)
        records[:] = 0
        call, own = records[0], records[1:]
        call[threads.THREADS], own[:, threads.CALL] = plan.threads, records.ctypes.data
        own[:, threads.NUMBER] = range(plan.threads)
        own[:, threads.PANELS] = (
            memory.ctypes.data + own[:, threads.NUMBER] * self.binary.panel_bytes
        )

        def work(*alive: object) -> None:
            self._run(table.ctypes.data, own.ctypes.data)

        if not plan.is_long:
            work()
            return int(call[threads.STATUS])
        # The calling thread only waits, so that it can take a signal.
        worker = Thread(target=work, args=(memory, kept), daemon=True)
        try:
            worker.start()
            worker.join()
        except BaseException:
            call[threads.STATUS], call[threads.IS_OVER] = threads.CANCELLED, 1
            raise
        return int(call[threads.STATUS])


def _message(failure: Failure, numbers: Sequence[int]) -> str:
    given = iter(numbers)
    parts = (p if isinstance(p, str) else [next(given) for _ in p] for p in failure.message)
    return "".join(map(str, parts))
