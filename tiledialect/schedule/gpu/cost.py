"""What a kernel costs on a GPU: its cycles, and how far it is from fitting a multiprocessor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import ceil, log2, prod
from typing import NamedTuple

from tiledialect.schedule.gpu.fusion import elements, reduces, reshaped_groups
from tiledialect.schedule.lengths import Length, count, parts, typical
from tiledialect.schedule.schedule import Loop, Node, Problem, Schedule
from tiledialect.schedule.timing import row_of
from tiledialect.target.description import Target
from tiledialect.target.gpu import (
    LARGE_TILE,
    MOST_UNROLLED_TERMS,
    SPARE_SHARED_BYTES,
    TENSOR_CORE_TYPES,
    USUAL_STAGES,
    WARP,
    Gpu,
    block_for,
    least_dot_terms,
    warps_for_dots,
    warps_for_elements,
)

# Memory is read in sectors, so a short row wastes about one.
_SECTOR_BYTES = 32
_ALIGNMENT = 16
# The cycles that a program waits for its first loads, and that each iteration waits at barriers.
_PROGRAM_LATENCY, _ITERATION_LATENCY = 1500, 100
# A multiprocessor starts a program, and that computes its addresses.
_CYCLES_TO_START = 100
# In each iteration of a stream, the threads of a row exchange its maximum and its sum.
_STREAM_CYCLES = 250
# Units and memories never overlap perfectly. This share of all their times counts in any case.
_UNHIDDEN = 0.15
_MOST_RESIDENT, _MOST_THREADS = 32, 2048
# What a thread needs beside its accumulators, for addresses, operands and temporaries.
_OTHER_REGISTERS, _REGISTER_BYTES = 48, 4
# The accumulators that a thread can hold without a spill, of its 255 registers. Operands that are
# not aligned boxes need many registers for their addresses, and so do dots without tensor cores.
_ACCUMULATORS_BESIDE_BOXES, _ACCUMULATORS_IN_A_STREAM = 128, 144
_ACCUMULATORS_BESIDE_POINTERS, _ACCUMULATORS_OF_MULTIPLY_ADDS = 64, 16
_POINTERS_OF_A_THREAD, _MULTIPLY_ADDS_OF_A_THREAD = 32, 512
# An element that is loaded alone has an address of 64 bits and a mask.
_REGISTERS_OF_A_POINTER = 4
_LEAST_DOT_SIDE, _LONGEST_DOT_SIDE = 16, 256
# For each element of an operand that is loaded through pointers.
_ADDRESS_INSTRUCTIONS = 2
# The most elements of a block without a dot, if the kernel reduces whole rows and if it does not.
_ROW_ELEMENTS, _PLAIN_ELEMENTS = 8192, 2048


class Price(NamedTuple):
    misfit: float
    """Over all limits, the halvings that it would need to keep to them."""
    cycles: float


class Load(NamedTuple):
    """An operand that comes from global memory."""

    node: int
    operand: int
    contiguous_axis: int | None
    is_repeated: bool
    """Whether an earlier node of the kernel loads the same."""


class Kernel(NamedTuple):
    """The nodes of one kernel, on whole tensors."""

    problem: Problem
    loads: tuple[Load, ...]
    may_share: bool
    """Whether all its results are totals that can be joined from parts."""


def _excess(needed: float, available: float) -> float:
    return log2(needed / available) if needed > available else 0


def _lanes(size: Length) -> int:
    return block_for(typical(size))


def window_loops(node: Node) -> set[int]:
    written = node.stage.results[0].loops
    indices = [index for each in node.stage.operands for index in each.axes if index]
    return {i for index in indices if index.terms[1:] for i, _ in index.terms if i not in written}


def keeps_lanes(reshape: Node) -> bool:
    """Whether padding lies at the ends of its groups of axes, so that registers can be reshaped."""
    shapes = reshape.shapes[0], reshape.shapes[-1]
    return all(
        shape[axis] == _lanes(shape[axis])
        for group in reshaped_groups(reshape)
        for shape, axes in zip(shapes, group, strict=True)
        for axis in axes[1:]
    )


class _Program:
    """Adds up what one program of a kernel does and holds."""

    def __init__(self, model: CostModel, kernel: Kernel) -> None:
        self._model, self._kernel = model, kernel
        self._loads = {each[:2]: each for each in kernel.loads}
        self.misfit = self.tensor = self.vector = self.traffic = self.latency = 0.0
        self.elements = self.rows = self.accumulators = self.fixed_bytes = 0
        self.dots = self.idle_rows = self.beside_terms = self.pointers = self.multiply_adds = 0
        self.staged_bytes: Counter[object] = Counter()
        self.on_tensor_cores, self.streams, self.reduces = True, False, False

    def add(
        self,
        schedule: Schedule,
        ids: Sequence[int],
        runs: float,
        loop: Loop | None,
        shares: int = 1,
    ) -> None:
        """`ids` has each node's position in the kernel, and `loop` is the one right around."""
        for item in schedule.items:
            if isinstance(item, int):
                cut = {own for own, _ in loop.members[item].spans} if loop else set()
                self._add_node(schedule.problem.nodes[item], ids[item], runs, cut, loop)
                continue
            iterations = runs * ceil(typical(item.units) / item.step / shares)
            self.latency += iterations * _ITERATION_LATENCY + (runs - 1) * _PROGRAM_LATENCY
            if any(member.is_running for member in item.members):
                self.streams, self.vector = True, self.vector + iterations * _STREAM_CYCLES
            self.add(item.body, [ids[member.node] for member in item.members], iterations, item)

    def _add_node(
        self, node: Node, id_: int, runs: float, cut: set[int], loop: Loop | None
    ) -> None:
        stage, model = node.stage, self._model
        unbounded = [f for size in node.sizes for f in parts(size)[1] if f.name in model.unbounded]
        self.misfit += len(unbounded) + (stage.role == "reshape" and not keeps_lanes(node))
        if stage.is_alias:
            return
        moving = [
            any(i in cut for index in read.axes if index for i, _ in index.terms)
            for read in stage.operands
        ]
        for place, read in enumerate(stage.operands):
            if (load := self._loads.get((id_, place))) and not load.is_repeated:
                shape, axis = node.shapes[place], load.contiguous_axis
                waste = _SECTOR_BYTES / (1 if axis is None else typical(shape[axis]))
                size = min(count(shape), count(node.sizes)) * (read.element_bytes + waste)
                self.traffic += size * (runs if moving[place] else 1)
                if self.streams and moving[place] and not stage.work.contraction:
                    self.beside_terms += count(shape) * (
                        1 if self._is_aligned(load) else _REGISTERS_OF_A_POINTER
                    )
        whole = self._kernel.problem.nodes[id_]
        for index, result in enumerate(stage.results):
            if whole.placements[index]:
                waste = _SECTOR_BYTES / row_of(node, len(node.sources) + index)
                self.traffic += elements(node, index) * (result.element_bytes + waste)
        if node.is_streamed and stage.stream_part == "sum":
            self.vector += runs * elements(node) / model.lanes
        if stage.work.contraction and self._add_dot(node, id_, runs, moving, loop):
            return
        windows = window_loops(node)
        block = prod(_lanes(size) for i, size in enumerate(node.sizes) if i not in windows)
        self.elements, self.reduces = max(self.elements, block), self.reduces or reduces(node)
        points = block * count(node.sizes[i] for i in windows)
        self.vector += runs * points * stage.work.thread_instructions / model.lanes

    def _is_aligned(self, load: Load) -> bool:
        """Whether its rows begin where wide loads and the copy engine need them to."""
        whole, axis = self._kernel.problem.nodes[load.node], load.contiguous_axis
        width = whole.stage.operands[load.operand].element_bytes
        return (
            axis is not None
            and parts(whole.shapes[load.operand][axis])[0] * width % _ALIGNMENT == 0
        )

    def _add_dot(
        self, node: Node, id_: int, runs: float, moving: list[bool], loop: Loop | None
    ) -> bool:
        """False if its blocks are no matrices."""
        stage, model, lanes = node.stage, self._model, list(map(_lanes, node.sizes))
        contraction = stage.work.contraction
        assert contraction is not None
        (first, second, reduced), element = contraction.groups, str(contraction.factor_type)
        written = [i for i in stage.results[0].loops if i is not None and lanes[i] > 1]
        sides = [prod(lanes[i] for i in group) for group in (first, second)]
        width, terms, repeats = stage.operands[0].element_bytes, 1, 1
        for i in sorted(reduced, key=lambda i: -lanes[i]):
            is_enough = terms >= least_dot_terms(width)
            terms, repeats = (
                (terms, repeats * typical(node.sizes[i]))
                if is_enough
                else (terms * lanes[i], repeats)
            )
        whole = self._kernel.problem.nodes[id_]
        most = [prod(_lanes(whole.sizes[i]) for i in group) for group in (first, second, reduced)]
        least = least_dot_terms(width)
        if min(most[:2]) > 1 and most[2] >= least and element in model.dot_types:
            # Where a dot can be had, the search is not to settle for less on its way there.
            wanted = [min(most[0], _LEAST_DOT_SIDE), min(most[1], _LEAST_DOT_SIDE), least]
            batch = prod(lanes[i] for i in written if i not in (*first, *second))
            self.misfit += 2 * (sum(map(_excess, wanted, (*sides, terms))) + log2(batch))
        is_batched = not set(written) <= {*first, *second}
        if (
            min(sides) == 1
            or is_batched
            or terms < least_dot_terms(width)
            or element not in model.dot_types
        ):
            return False
        rows, columns = sides[:: 1 if written[-1] in second else -1]
        self.rows, self.accumulators = max(self.rows, rows), self.accumulators + rows * columns
        self.dots += 1
        # Where one dot feeds another, warps take only rows, and so repeat fewer than their share.
        self.idle_rows += (
            max(model.multiple[0] - rows, 0) * columns * (element in TENSOR_CORE_TYPES)
        )
        self.misfit += sum(_excess(each, _LONGEST_DOT_SIDE) for each in (rows, columns, terms))
        least_rows, least_columns, _ = model.multiple
        if (rate := model.tensor_rate(element)) is not None:
            rows, columns = max(rows, least_rows), max(columns, least_columns)
            # Fewer rows than that get the older matrix instructions, at half the rate.
            rate /= 1 + (self.rows < least_rows)
            # Each group of rows reads its own block of the left factor, and all of the right one.
            read = rows / least_rows * (least_rows + columns) * width / model.shared_rate
            self.tensor += runs * repeats * terms * max(rows * columns / rate, read)
        else:
            self.on_tensor_cores = False
            if window_loops(node) and terms > MOST_UNROLLED_TERMS:
                terms, repeats = MOST_UNROLLED_TERMS, repeats * terms // MOST_UNROLLED_TERMS
            self.misfit += _excess(terms, MOST_UNROLLED_TERMS)
            self.multiply_adds += rows * columns * terms
            # A thread reads a row and a column of shared memory for its square of accumulators.
            self.vector += (
                runs * repeats * terms * (rows * columns + WARP * (rows + columns)) / model.lanes
            )
        for place, (side, group) in enumerate(zip(sides, (first, second), strict=True)):
            load = self._loads.get((id_, place))
            if load and load.is_repeated:
                continue
            is_loaded = load is not None
            is_term = stage.stream_part and not is_loaded and place == 0
            if (moving[place] or repeats > 1) and not is_term:
                self.staged_bytes[loop and loop.members] += side * terms * width
            # Tensor cores take the terms of a stream from registers.
            if not ((moving[place] or repeats > 1) and is_loaded) and not (is_term and rate):
                self.fixed_bytes += side * terms * width
            is_matrix = sum(lanes[i] > 1 for i in (*group, *reduced)) == 2 and not window_loops(
                node
            )
            if not (load and self._is_aligned(load) and is_matrix) and not is_term:
                self.pointers += side * terms
                self.vector += runs * repeats * side * terms * _ADDRESS_INSTRUCTIONS / model.lanes
        return True


class CostModel:
    def __init__(self, target: Target, unbounded: frozenset[object]) -> None:
        assert target.triton is not None
        self._target, self._gpu, self.unbounded = target, Gpu.of(target), unbounded
        self._units = [unit for unit in target.units if unit.runs == "contraction"]
        self.multiple = self._units[0].multiple if self._units else (1, 1, 1)
        self.dot_types = (*TENSOR_CORE_TYPES, "f32")
        self.lanes, self.launch_cycles = target.general_unit.per_cycle, target.triton.launch_cycles
        self.cores, self.vector_rate = target.cores, self.lanes * target.cores
        self.shared_rate = target.memories[target.triton.shared].bytes_per_cycle
        self.home_rate = target.memories[target.home].bytes_per_cycle
        caches = [each.bytes_per_cycle for each in target.memories.values() if each.cache]
        self._core_rate = max([self.home_rate, *caches]) / target.cores
        self._registers = target.memories[target.triton.registers].size / _REGISTER_BYTES

    def tensor_rate(self, element: str) -> float | None:
        rates = [unit.rate_for(element) for unit in self._units if element in TENSOR_CORE_TYPES]
        return max(filter(None, rates), default=None)

    def _home_bytes(self, kernel: Kernel) -> int:
        """Each tensor passes once. The cache serves the other programs that read it."""
        nodes, total = kernel.problem.nodes, 0
        for position, place, _, is_repeated in kernel.loads:
            size = min(count(nodes[position].shapes[place]), count(nodes[position].sizes))
            total += size * nodes[position].stage.operands[place].element_bytes * (not is_repeated)
        for node in nodes:
            for index, result in enumerate(node.stage.results):
                total += bool(node.placements[index]) * elements(node, index) * result.element_bytes
        return total

    def _fit(self, program: _Program) -> tuple[float, int]:
        """Its misfit, and how many such programs a multiprocessor holds at once."""
        if not program.accumulators:
            threads = WARP * warps_for_elements(program.elements)
            most = _ROW_ELEMENTS if program.reduces else _PLAIN_ELEMENTS
            misfit, held, shared = _excess(program.elements, most), program.elements, 1
        else:
            warps = warps_for_dots(program.rows, program.accumulators, program.on_tensor_cores)
            threads, held = (
                WARP * warps,
                program.accumulators + program.idle_rows * (program.dots > 1),
            )
            most = _ACCUMULATORS_IN_A_STREAM if program.streams else _ACCUMULATORS_BESIDE_BOXES
            most = (
                _ACCUMULATORS_BESIDE_POINTERS if program.pointers and not program.streams else most
            )
            most = (
                most
                if program.on_tensor_cores
                else _ACCUMULATORS_OF_MULTIPLY_ADDS * (1 + program.streams)
            )
            staged = max(program.staged_bytes.values(), default=0)
            shared = program.fixed_bytes + USUAL_STAGES * staged
            # A large tile is persistent, and its results then need shared memory of their own.
            deeper = staged * (held >= LARGE_TILE and not program.streams)
            misfit = (
                _excess((held + program.beside_terms) / threads, most)
                + _excess(program.elements, max(held, _PLAIN_ELEMENTS))
                + _excess(
                    program.pointers / threads, _POINTERS_OF_A_THREAD * (1 + 3 * program.streams)
                )
                + _excess(program.multiply_adds / threads, _MULTIPLY_ADDS_OF_A_THREAD)
                + _excess(shared + deeper + SPARE_SHARED_BYTES, self._gpu.shared_bytes)
                # Results may pass through shared memory to change their layout.
                + _excess(program.accumulators * _REGISTER_BYTES, self._gpu.shared_bytes)
            )
        # A stream's terms are there beside its accumulators.
        others = _OTHER_REGISTERS * (2 if program.streams and held >= LARGE_TILE else 1)
        registers = held + threads * others
        room = self._registers / registers, self._gpu.shared_bytes / shared, _MOST_THREADS / threads
        return misfit, max(int(min(*room, _MOST_RESIDENT)), 1)

    def price(self, kernel: Kernel, programs: int, body: Schedule, shares: int) -> Price:
        """`body` is that of one program. Its nodes are the kernel's, in their order."""
        program = _Program(self, kernel)
        program.add(body, range(len(body.problem.nodes)), 1, None, shares)
        misfit, resident = self._fit(program)
        rounds = ceil(programs / self.cores)
        is_persistent = program.accumulators >= LARGE_TILE and not program.streams
        waiting = program.latency + _PROGRAM_LATENCY / (rounds if is_persistent else 1)
        # The steps of one program follow each other, and other programs run while it waits.
        alone = (program.tensor + program.vector + waiting) / min(resident, rounds)
        vector = program.vector + _CYCLES_TO_START
        busy = program.tensor, vector, program.traffic / self._core_rate, alone
        times = [*[rounds * each for each in busy], self._home_bytes(kernel) / self.home_rate]
        cycles = (1 - _UNHIDDEN) * max(times) + _UNHIDDEN * sum(times)
        # A stream's dots and exponentials overlap only between programs, and then only in part.
        cycles += (program.streams and program.dots > 1) * rounds * alone / 2
        if shares > 1:
            # Another kernel reads the parts, which are stored and loaded.
            totals = [
                elements(node) * node.stage.results[0].element_bytes
                for node in kernel.problem.nodes
                if any(node.placements)
            ]
            cycles += (
                self.launch_cycles + _PROGRAM_LATENCY + 2 * shares * sum(totals) / self.home_rate
            )
        return Price(program.misfit + misfit, self.launch_cycles + cycles)
