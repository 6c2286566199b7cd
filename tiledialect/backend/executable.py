"""A function that is compiled for one layout of its inputs, and how a call of it runs."""

import ctypes
from collections.abc import Hashable, Sequence
from math import prod
from threading import Thread
from typing import NamedTuple

import numpy as np

from tiledialect.backend import arena
from tiledialect.backend.codegen import threads
from tiledialect.backend.codegen.host import Capacity, Host, Report
from tiledialect.backend.processor import Processor, load
from tiledialect.backend.pruning import prune
from tiledialect.backend.statements import Check, Function
from tiledialect.backend.storage import Storage, Storages
from tiledialect.backend.terms import Buffer
from tiledialect.geometry import Shape
from tiledialect.interpreter.machine import located
from tiledialect.interpreter.values import Array, Excess, Tensor
from tiledialect.symbolic.expr import Binding, Expr

_PLANS_KEPT = 64
_NO_ELEMENTS = np.zeros(arena.ALIGNMENT, np.uint8)


class Outcome(NamedTuple):
    results: list[Tensor]
    peak_bytes: int


def generate(function: Function, processor: Processor) -> Host:
    prune(function)
    return Host(function, Storages(function), processor)


def _address(array: Array) -> int:
    """A gather reads the first element in place of one outside, even if there is none."""
    return int((array if array.size else _NO_ELEMENTS).ctypes.data)


class Executable:
    def __init__(self, function: Function, threads: int) -> None:
        self._function, self._threads = function, threads
        host = generate(function, Processor.host())
        self._storages, self._slots, self._failures = host.storages, host.slots, host.failures
        self._panel_bytes = host.panel_bytes
        self._library = load(host.module, ["run", "serve"])
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self._library["run"])
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._library["serve"])
        self._plans: dict[Hashable, arena.Plan] = {}

    def __call__(self, inputs: Sequence[Array], symbols: Binding) -> Outcome:
        binding, given = dict(symbols), dict[Hashable, int]()
        for (buffer, shape, strides), array in zip(self._function.inputs, inputs, strict=True):
            steps = [stride // array.itemsize for stride in array.strides]
            pairs = [
                *zip(shape, array.shape, strict=True),
                *zip(strides or (), steps, strict=False),
            ]
            binding |= {dim.text: number for dim, number in pairs if isinstance(dim, Expr)}
            given[buffer] = _address(array)
        key, demands = tuple(sorted(binding.items())), dict[Storage, int]()
        plan = self._plans.get(key) or self._plan(binding, demands)
        while True:
            memory, arrays = self._allocate(plan)
            table = self._table(plan, memory, dict([*binding.items(), *given.items()]), arrays)
            status = self._launch(plan, table, memory, [inputs, arrays])
            numbers = [int(table[slot]) for key, slot in self._slots.items() if type(key) is Report]
            if not status:
                break
            if isinstance(failure := self._failures[status - 1], Check):
                raise located(failure.op, failure.fault(_message(failure, numbers)))
            # A size that depends on data is found by a run. Nothing has been changed by it.
            demands = {
                **plan.capacities,
                failure: max(numbers[0], 3 * plan.capacities[failure] // 2),
            }
            del memory, arrays
            plan = self._plan(binding, demands)
        self._plans = {**dict(list(self._plans.items())[1 - _PLANS_KEPT :]), key: plan}
        return Outcome(self._results(arrays, numbers), plan.size)

    def _plan(self, binding: Binding, demands: dict[Storage, int]) -> arena.Plan:
        planner = arena.Planner(self._function, self._storages, binding)
        return planner.plan(self._threads, self._panel_bytes, demands)

    def _allocate(self, plan: arena.Plan) -> tuple[Array, dict[Storage, Array]]:
        try:
            if not plan.fits:
                raise MemoryError
            results = {each: arena.allocate(plan.bytes_of(each)) for each in plan.results}
            return arena.allocate(plan.size), results
        except MemoryError:
            largest = max(plan.capacities, key=plan.bytes_of, default=None)
            problem = f"the run needs {plan.total:,} bytes of memory, which cannot be had"
            if largest is None:
                raise located(self._function.op, Excess(problem)) from None
            problem += f"; this op's tensor takes {plan.bytes_of(largest):,}"
            raise located(largest.op, Excess(problem)) from None

    def _table(
        self,
        plan: arena.Plan,
        memory: Array,
        given: dict[Hashable, int],
        arrays: dict[Storage, Array],
    ) -> Array:
        start = memory.ctypes.data
        words = dict(given)
        words.update(plan.part_bytes.items())
        words.update((storage, start + offset) for storage, offset in plan.offsets.items())
        words.update((storage, array.ctypes.data) for storage, array in arrays.items())
        words.update((Capacity(storage), count) for storage, count in plan.capacities.items())
        for key in self._slots:
            if isinstance(key, Buffer) and key.constant is not None:
                words[key] = _address(key.constant)
        return np.array([words.get(key, 0) for key in self._slots], np.int64)

    def _launch(self, plan: arena.Plan, table: Array, memory: Array, *kept: object) -> int:
        """Returns the status. Threads last for one call, so a fork or another caller meets none."""
        shape = (1 + plan.threads, threads.RECORD_WORDS)
        records = arena.allocate(8 * prod(shape)).view(np.int64).reshape(shape)
        records[:] = 0
        call, own = records[0], records[1:]
        call[threads.THREADS], own[:, threads.CALL] = plan.threads, records.ctypes.data
        own[:, threads.NUMBER] = range(plan.threads)
        own[:, threads.PANELS] = memory.ctypes.data + own[:, threads.NUMBER] * self._panel_bytes

        def work(number: int, *alive: object) -> None:
            if number:
                self._serve(own[number].ctypes.data)
            else:
                self._run(table.ctypes.data, own[0].ctypes.data)
                call[threads.IS_OVER] = 1

        if not plan.is_long:
            work(0)
            return int(call[threads.STATUS])
        # The calling thread only waits, so that it can take a signal.
        workers = [
            Thread(target=work, args=(n, memory, kept), daemon=True) for n in range(plan.threads)
        ]
        try:
            _run_all(workers)
        except BaseException:
            call[threads.STATUS], call[threads.IS_OVER] = threads.CANCELLED, 1
            raise
        return int(call[threads.STATUS])

    def _results(self, arrays: dict[Storage, Array], numbers: Sequence[int]) -> list[Tensor]:
        reported, tensors = iter(numbers), []

        def array(buffer: Buffer, dtype: np.dtype, shape: Shape) -> Array:
            return np.ndarray(shape, dtype, arrays[self._storages.of[buffer]])

        for result in self._function.results:
            shape, valid = (tuple([next(reported) for _ in result.shape]) for _ in range(2))
            mask = array(result.mask, np.dtype(np.bool_), shape) if result.mask else None
            tensors.append(Tensor(array(result.data, result.dtype, shape), valid, mask))
        return tensors


def _run_all(workers: Sequence[Thread]) -> None:
    workers[0].start()
    try:
        for worker in workers[1:]:
            worker.start()
    except RuntimeError:
        # The system has no more threads. Those that there are claim all tasks.
        pass
    for worker in (each for each in workers if each.ident is not None):
        worker.join()


def _message(check: Check, numbers: Sequence[int]) -> str:
    given = iter(numbers)
    parts = (p if isinstance(p, str) else [next(given) for _ in p] for p in check.message)
    return "".join(map(str, parts))
