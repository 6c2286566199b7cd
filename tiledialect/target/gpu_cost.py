"""The cost model of a GPU: the cycles of a kernel, and how far it is from fitting a multiprocessor.

The scheduler describes what one program of a kernel does, and holds no rates of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from math import ceil, log2
from typing import NamedTuple

from tiledialect.target.description import Target
from tiledialect.target.gpu import (
    LARGE_TILE,
    MOST_UNROLLED_TERMS,
    SPARE_SHARED_BYTES,
    TENSOR_CORE_TYPES,
    USUAL_STAGES,
    WARP,
    Gpu,
    warps_for_dots,
    warps_for_elements,
)

# Memory is read in sectors, so a short row wastes about one.
_SECTOR_BYTES = 32
# A program waits so many cycles for its first loads, and each iteration so many at barriers.
_PROGRAM_LATENCY, _ITERATION_LATENCY = 1500, 100
# A multiprocessor starts a program, and that computes its addresses.
_CYCLES_TO_START = 100
# In each iteration of a stream, the threads of a row exchange its maximum and its sum.
_STREAM_CYCLES = 250
# Units and memories never overlap perfectly. This share of all their times counts in any case.
_UNHIDDEN = 0.15
# A multiprocessor holds at most so many programs and threads at once.
_MOST_RESIDENT, _MOST_THREADS = 32, 2048
# Beside its accumulators, a thread needs registers for addresses, operands and temporaries.
_OTHER_REGISTERS, _REGISTER_BYTES = 48, 4
# Of its 255 registers, a thread can use so many for accumulators without a spill. Operands that are
# not aligned boxes need many registers for their addresses, and so do dots without tensor cores.
_ACCUMULATORS_BESIDE_BOXES, _ACCUMULATORS_IN_A_STREAM = 128, 144
_ACCUMULATORS_BESIDE_POINTERS, _ACCUMULATORS_OF_MULTIPLY_ADDS = 64, 16
_POINTERS_OF_A_THREAD, _MULTIPLY_ADDS_OF_A_THREAD = 32, 512
# An element that is loaded alone has an address of 64 bits and a mask.
_REGISTERS_OF_A_POINTER = 4
_LONGEST_DOT_SIDE = 256
# Each element of an operand that is loaded through pointers takes so many instructions more.
_ADDRESS_INSTRUCTIONS = 2
# A block without a dot may have more elements if its kernel reduces whole rows.
_ROW_ELEMENTS, _PLAIN_ELEMENTS = 8192, 2048


class Price(NamedTuple):
    misfit: float
    """The blocks would have to be halved so often to keep to the limits, summed over all limits."""
    cycles: float


class Factor(NamedTuple):
    """Describes one of the two operands of a dot."""

    side: int
    """Its block has this length along M or N."""
    is_loaded: bool
    is_box: bool
    """Whether it is loaded as an aligned matrix, so that its elements need no addresses."""
    is_moving: bool
    """Whether each iteration of the loop around the dot takes another block of it."""
    is_term: bool
    """Whether it holds the terms of a stream, as the weights of attention do."""


class Dot(NamedTuple):
    """Describes a contraction that runs as `tl.dot`, by the lengths of its blocks."""

    rows: int
    columns: int
    terms: int
    repeats: int
    """The reduced loops that are no part of the block run the dot so many times."""
    element: str
    element_bytes: int
    has_window: bool
    factors: Sequence[Factor]
    """A factor that the kernel has loaded before is left out."""


def halvings(needed: float, available: float) -> float:
    return log2(needed / available) if needed > available else 0


class GpuCostModel:
    def __init__(self, target: Target) -> None:
        assert target.triton is not None
        self.gpu, self.cores = Gpu.of(target), target.cores
        self._units = [unit for unit in target.units if unit.runs == "contraction"]
        self.multiple = self._units[0].multiple if self._units else (1, 1, 1)
        self.lanes, self.launch_cycles = target.general_unit.per_cycle, target.triton.launch_cycles
        self.shared_rate = target.memories[target.triton.shared].bytes_per_cycle
        self._home_rate = target.memories[target.home].bytes_per_cycle
        caches = [each.bytes_per_cycle for each in target.memories.values() if each.cache]
        self.core_rate = max([self._home_rate, *caches]) / target.cores
        self.registers = target.memories[target.triton.registers].size / _REGISTER_BYTES

    def tensor_rate(self, element: str) -> float | None:
        rates = [unit.rate_for(element) for unit in self._units if element in TENSOR_CORE_TYPES]
        return max(filter(None, rates), default=None)

    def home_cycles(self, size: float) -> float:
        """Prices moving so many bytes to or from global memory."""
        return size / self._home_rate

    def arithmetic_cycles(self, instructions: float) -> float:
        """Prices so many scalar instructions, if they keep all multiprocessors busy."""
        return instructions / (self.lanes * self.cores)


class Program:
    """Adds up what one program of a kernel does and holds. Each `runs` counts within a program."""

    def __init__(self, model: GpuCostModel) -> None:
        self._model = model
        self.misfit = self._traffic = 0.0
        self._tensor_cycles = self._vector_cycles = self._latency = 0.0
        self._elements = self._rows = self._accumulators = self._dots = self._idle_rows = 0
        self._beside_terms = self._pointers = self._multiply_adds = self._fixed_bytes = 0
        self._staged_bytes: Counter[Hashable] = Counter()
        self._on_tensor_cores, self._streams, self._reduces = True, False, False

    def add_loop(self, runs: float, iterations: float, is_stream: bool) -> None:
        """`iterations` counts those of all runs together."""
        self._latency += iterations * _ITERATION_LATENCY + (runs - 1) * _PROGRAM_LATENCY
        if is_stream:
            self._streams = True
            self._vector_cycles += iterations * _STREAM_CYCLES

    def add_access(self, runs: float, elements: int, element_bytes: int, row: int) -> None:
        """Counts a load or a store of global memory, whose contiguous rows are `row` long."""
        self._traffic += elements * (element_bytes + _SECTOR_BYTES / row) * runs

    def add_moving_load(self, elements: int, is_aligned: bool) -> None:
        """In a stream, a block that each iteration loads takes registers beside the terms."""
        if self._streams:
            self._beside_terms += elements * (1 if is_aligned else _REGISTERS_OF_A_POINTER)

    def add_block(self, elements: int, reduces: bool) -> None:
        """Counts the registers of an op that is no dot."""
        self._elements, self._reduces = max(self._elements, elements), self._reduces or reduces

    def add_arithmetic(self, instructions: float) -> None:
        self._vector_cycles += instructions / self._model.lanes

    def add_dot(self, runs: float, dot: Dot, loop: Hashable) -> None:
        """The factors that are loaded in one `loop` share the stages of its pipeline."""
        (rows, columns, terms, repeats), model = dot[:4], self._model
        least_rows, least_columns, _ = model.multiple
        self._rows, self._dots = max(self._rows, rows), self._dots + 1
        self._accumulators += rows * columns
        if dot.element in TENSOR_CORE_TYPES:
            # Where one dot feeds another, warps divide only the rows, so missing rows take room.
            self._idle_rows += max(least_rows - rows, 0) * columns
        self.misfit += sum(halvings(each, _LONGEST_DOT_SIDE) for each in (rows, columns, terms))
        if (rate := model.tensor_rate(dot.element)) is not None:
            rows, columns = max(rows, least_rows), max(columns, least_columns)
            # Fewer rows than that get the older matrix instructions, at half the rate.
            rate /= 1 + (self._rows < least_rows)
            # Each group of rows reads its own block of the left factor, and all of the right one.
            read = rows / least_rows * (least_rows + columns) * dot.element_bytes
            each_term = max(rows * columns / rate, read / model.shared_rate)
            self._tensor_cycles += runs * repeats * terms * each_term
        else:
            self._on_tensor_cores = False
            if dot.has_window and terms > MOST_UNROLLED_TERMS:
                terms, repeats = MOST_UNROLLED_TERMS, repeats * terms // MOST_UNROLLED_TERMS
            self.misfit += halvings(terms, MOST_UNROLLED_TERMS)
            self._multiply_adds += rows * columns * terms
            # A thread reads a row and a column of shared memory for its square of accumulators.
            self.add_arithmetic(runs * repeats * terms * (rows * columns + WARP * (rows + columns)))
        for factor in dot.factors:
            elements, is_staged = factor.side * terms, factor.is_moving or repeats > 1
            if is_staged and not factor.is_term:
                self._staged_bytes[loop] += elements * dot.element_bytes
            # Tensor cores take the terms of a stream from registers.
            if not (is_staged and factor.is_loaded) and not (factor.is_term and rate):
                self._fixed_bytes += elements * dot.element_bytes
            if not (factor.is_box or factor.is_term):
                self._pointers += elements
                self.add_arithmetic(runs * repeats * elements * _ADDRESS_INSTRUCTIONS)

    @property
    def _most_accumulators(self) -> int:
        if not self._on_tensor_cores:
            return _ACCUMULATORS_OF_MULTIPLY_ADDS * (1 + self._streams)
        if self._streams:
            return _ACCUMULATORS_IN_A_STREAM
        return _ACCUMULATORS_BESIDE_POINTERS if self._pointers else _ACCUMULATORS_BESIDE_BOXES

    def _fit(self) -> tuple[float, int]:
        """Returns its misfit, and how many such programs a multiprocessor holds at once."""
        shared_bytes = self._model.gpu.shared_bytes
        if not self._accumulators:
            threads = WARP * warps_for_elements(self._elements)
            most = _ROW_ELEMENTS if self._reduces else _PLAIN_ELEMENTS
            misfit, held, shared = halvings(self._elements, most), self._elements, 1
        else:
            threads = WARP * warps_for_dots(self._rows, self._accumulators, self._on_tensor_cores)
            held = self._accumulators + self._idle_rows * (self._dots > 1)
            staged = max(self._staged_bytes.values(), default=0)
            shared = self._fixed_bytes + USUAL_STAGES * staged
            # A large tile is persistent, and its results then need shared memory of their own.
            deeper = staged * (held >= LARGE_TILE and not self._streams)
            most_pointers = _POINTERS_OF_A_THREAD * (4 if self._streams else 1)
            misfit = (
                halvings((held + self._beside_terms) / threads, self._most_accumulators)
                + halvings(self._elements, max(held, _PLAIN_ELEMENTS))
                + halvings(self._pointers / threads, most_pointers)
                + halvings(self._multiply_adds / threads, _MULTIPLY_ADDS_OF_A_THREAD)
                + halvings(shared + deeper + SPARE_SHARED_BYTES, shared_bytes)
                # Results may pass through shared memory to change their layout.
                + halvings(self._accumulators * _REGISTER_BYTES, shared_bytes)
            )
        # A stream's terms are there beside its accumulators.
        others = _OTHER_REGISTERS * (2 if self._streams and held >= LARGE_TILE else 1)
        registers = held + threads * others
        room = self._model.registers / registers, shared_bytes / shared, _MOST_THREADS / threads
        return misfit, max(int(min(*room, _MOST_RESIDENT)), 1)

    def price(self, programs: int, home_bytes: int, partial_bytes: int | None) -> Price:
        """Prices a launch of so many such programs, which together move `home_bytes`.

        If they share a reduction, a second kernel joins their `partial_bytes` of results.
        """
        model, (misfit, resident) = self._model, self._fit()
        rounds = ceil(programs / model.cores)
        is_persistent = self._accumulators >= LARGE_TILE and not self._streams
        waiting = self._latency + _PROGRAM_LATENCY / (rounds if is_persistent else 1)
        # The steps of one program follow each other, and other programs run while it waits.
        alone = (self._tensor_cycles + self._vector_cycles + waiting) / min(resident, rounds)
        vector = self._vector_cycles + _CYCLES_TO_START
        busy = self._tensor_cycles, vector, self._traffic / model.core_rate, alone
        times = [*[rounds * each for each in busy], model.home_cycles(home_bytes)]
        cycles = (1 - _UNHIDDEN) * max(times) + _UNHIDDEN * sum(times)
        if self._streams and self._dots > 1:
            # A stream's dots and exponentials overlap only between programs, and only in part.
            cycles += rounds * alone / 2
        if partial_bytes is not None:
            cycles += model.launch_cycles + _PROGRAM_LATENCY + model.home_cycles(2 * partial_bytes)
        return Price(self.misfit + misfit, model.launch_cycles + cycles)
