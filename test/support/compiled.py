"""Runs compiled code between guard bytes, and sets it beside the interpreter."""

import ctypes
import mmap
from contextlib import contextmanager
from itertools import accumulate
from unittest.mock import patch

import numpy as np

from support.upstream_programs import assert_close, assert_same_bits
from tiledialect import backend
from tiledialect.analysis.calls import entry_function
from tiledialect.backend.cpu import arena
from tiledialect.backend.cpu.codegen import contractions, tasks
from tiledialect.backend.cpu.executable import Executable
from tiledialect.interpreter import run
from tiledialect.interpreter.run import arguments_for
from tiledialect.runtime.faults import Inadmissible

GUARD, PATTERN = 256, 0xA5


def before_a_hole(array):
    """A read-only copy, past whose end the process may not read."""
    pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory[pages - array.nbytes :])
    copy[...] = array
    protect, start = ctypes.CDLL(None).mprotect, memory.ctypes.data
    assert protect(ctypes.c_void_p(start), ctypes.c_size_t(pages), mmap.PROT_READ) == 0
    assert protect(ctypes.c_void_p(start + pages), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return copy


@contextmanager
def guarded():
    """No two storages share bytes, and a run may change no byte outside of them."""
    real_allocate, real_memory = arena.allocate, Executable._allocate
    surroundings, runs = {}, []

    def allocate(size):
        (whole := real_allocate(size + 2 * GUARD))[:] = PATTERN
        surroundings[whole.ctypes.data + GUARD] = whole
        return whole[GUARD : GUARD + size]

    def apart(sizes, lifetimes):
        return list(accumulate([size + GUARD for size in sizes], initial=GUARD))[:-1]

    def memory_of_a_call(executable, plan, allocate):
        frame, results = real_memory(executable, plan, allocate)
        panels = plan.arena.threads * executable.binary.panel_bytes
        runs.append((plan.arena, panels, frame.memory, results))
        return frame, results

    with (
        patch.multiple(arena, allocate=allocate, place=apart),
        patch.object(Executable, "_allocate", memory_of_a_call),
    ):
        yield
    for plan, panels, memory, results in runs:
        for start, storages in (
            (memory, plan.offsets),
            *[(a.owner, {s: 0}) for s, a in results.items()],
        ):
            if not start.size:
                continue
            whole = surroundings[start.ctypes.data].copy()
            inside = whole[GUARD:]
            inside[: panels * (start is memory)] = PATTERN
            for storage, offset in storages.items():
                size = plan.capacities[storage] * storage.element_bytes
                for part in range(plan.parts.get(storage.loop, 1)):
                    at = offset + part * plan.part_bytes.get(storage.loop, 0)
                    inside[at : at + size] = PATTERN
            assert (whole == PATTERN).all(), "a guard byte has changed"


@contextmanager
def finely_shared():
    """Threads start for any program, and kernels have many tasks."""
    with (
        patch.object(arena, "_WORK_FOR_THREADS", 0),
        patch.object(tasks, "_TASK_ELEMENTS", 32),
        patch.multiple(contractions, _PRODUCTS_TO_SHARE=0, _LEAST_ROWS=1),
    ):
        yield


def compiled_results(program, inputs, symbols):
    """Checks that guard bytes stay whole, and that sharing memory changes no bit."""
    inputs = list(map(before_a_hole, inputs))
    results = program.run(inputs, symbols)
    for executable in program._executables.values():
        executable._plans.clear()
    with guarded():
        spaced = program.run(inputs, symbols)
    for executable in program._executables.values():
        executable._plans.clear()
    for one, other in zip(results, spaced, strict=True):
        assert one.data.tobytes() == other.data.tobytes()
    return results


def assert_refines(found, expected):
    """Compiled code may define more, where a reduction leaves out padding."""
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.valid) == (theirs.shape, theirs.valid)
        assert ours.defined[theirs.defined].all()
        assert not ours.data[~ours.defined].view(np.uint8).any()
        assert_close(ours.data[theirs.defined], theirs.data[theirs.defined])


def assert_as_interpreted(module, calls, threads=3):
    """Each call is inputs and symbols. Returns the results of each, or None where both refuse."""
    found = []
    with finely_shared():
        program = backend.compile(module, threads)
        for inputs, symbols in calls:
            inputs = arguments_for(entry_function(module, None), inputs, symbols, 0)
            try:
                expected = run(module, inputs, symbols)
            except Inadmissible:
                with np.testing.assert_raises(Inadmissible):
                    program(inputs, symbols)
                found.append(None)
                continue
            assert_refines(results := compiled_results(program, inputs, symbols), expected)
            found.append(results)
    return found


def assert_same_results(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_same_bits(one.data[other.defined], other.data[other.defined])
