"""What a schedule costs: bytes alive, and time from work and traffic. See docs/cost.md."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from math import inf
from typing import NamedTuple

from tiledialect.schedule.lengths import count, typical
from tiledialect.schedule.schedule import (
    Cost,
    Loop,
    Member,
    Node,
    Outside,
    Placement,
    Problem,
    Tensor,
)
from tiledialect.target.description import CYCLES_PER_OP, Target

# A tile is read where it was just written.
_TILE_BYTES_PER_CYCLE = 128
LINE_BYTES = 64
# The tiles of an op may fill so many caches, since a kernel works on parts of them in turn.
_CACHES_IN_A_BUDGET = 2
# For each effort, the share of the best time so far.
_WORTH_PRICING = 0, 0.8, 0.96, inf


class Machine(NamedTuple):
    """As it stands, a core with vectors of 64 bytes, and a cache before its memory."""

    budget: int
    lanes: int = 16
    products_per_cycle: float = 32
    fast_bytes_per_cycle: float = 32
    """For what has waited in the cache between two loops."""
    slow_bytes_per_cycle: float = 8
    caches: int = 1
    """How many of them a budget holds."""
    target: Target | None = None
    """If its units work in memories of their own, or it is a GPU."""
    fuses_kernels: bool = True
    """Whether a loop may hold more than one contraction and the ops after it."""
    unbounded: frozenset[object] = frozenset()
    """The names of the factors that may be of any size."""
    typical_sizes: tuple[tuple[tuple[int, int], int], ...] = ()
    """For some `?` axes of the function's arguments, by position and axis."""
    varies_steps: bool = False
    """Whether a loop may take a longer step at run time, where a `?` axis is short."""

    @staticmethod
    def of(target: Target) -> Machine:
        if target.triton is not None:
            return Machine(int(target.memories[target.triton.shared].size), target=target)
        near, home = target.largest_memory, target.home
        size, rate = int(min(near.size, 2**40)), max(unit.per_cycle for unit in target.units)
        if target.is_cached:
            lanes = max(int(target.general_unit.per_cycle), 1)
            rates = near.bytes_per_cycle, target.rate(home, near.name)
            return Machine(_CACHES_IN_A_BUDGET * size, lanes, rate, *rates, _CACHES_IN_A_BUDGET)
        multiple = max([n for unit in target.units for n in unit.multiple] + [16])
        return Machine(size, multiple, target=target, fuses_kernels=False)


class Effort(IntEnum):
    """Of a search."""

    PEAK = 0
    """Only memory counts."""
    FIRST = 1
    BEST = 2
    EXHAUSTIVE = 3


class Limits(NamedTuple):
    room: int
    repeats: int
    """The work that may be done again, in percent."""
    effort: Effort
    is_lenient: bool = False
    """Whether a copy of an op counts for only a part of its work."""

    def rank(self, cost: Cost) -> tuple[int, int, float]:
        """To fit comes first, and speed second."""
        return cost.overflow, max(cost.peak - self.room, 0), cost.cycles

    def admit(self, cost: Cost) -> bool:
        return not cost.overflow and cost.peak <= self.room

    def is_worth(self, least_cycles: float, best: Cost) -> bool:
        """Whether to price a choice that could take so little time."""
        return least_cycles < _WORTH_PRICING[self.effort] * best.cycles


def row_of(node: Node, place: int) -> int:
    axis = node.stage.row_axes[place]
    return 1 if axis is None else max(typical(node.shapes[place][axis]), 1)


def work_of(node: Node) -> int:
    """The points of its loops. What is repeated counts, though it only move elements."""
    if node.stage.role == "assemble":
        return count(node.shapes[0])
    return count(node.sizes) if node.stage.role == "compute" else 0


def arithmetic_of(node: Node) -> int:
    return count(node.sizes) if node.stage.instructions else 0


class Graph:
    """The sizes and the users of a problem's tensors."""

    is_cached = True

    def __init__(self, problem: Problem, machine: Machine) -> None:
        self.problem, self.nodes = problem, problem.nodes
        self.machine, self.budget = machine, machine.budget
        self.users: list[list[int]] = [[] for _ in self.nodes]
        self.inputs: list[list[Tensor]] = []
        self.results: list[frozenset[Tensor]] = []
        self.bytes: dict[Tensor, int] = {}
        """Of its own memory, which an alias lacks, and a tile that is computed in its place."""
        self.root: dict[Tensor, Tensor] = {}
        """The tensor whose memory it shares."""
        self.outputs = frozenset(
            (i, r)
            for i, node in enumerate(self.nodes)
            for r, placement in enumerate(node.placements)
            if placement
        )
        self._is_slow: dict[Tensor | Outside, bool] = {
            each: each is Outside.SLOW for each in Outside
        }
        for position, node in enumerate(self.nodes):
            self._add(position, node)
        for position in reversed(range(len(self.nodes))):
            self._share_place(position)

    def _add(self, position: int, node: Node) -> None:
        stage, inputs = node.stage, [each for each in node.sources if isinstance(each, tuple)]
        self.inputs.append(inputs)
        self.results.append(frozenset([(position, i) for i in range(len(node.placements))]))
        for producer in {each for each, _ in inputs} | {node.follows}:
            if producer is not None:
                self.users[producer].append(position)
        for index, result in enumerate(stage.results):
            tensor = position, index
            if stage.is_alias:
                source = node.sources[0]
                self.root[tensor] = self.root[source] if isinstance(source, tuple) else tensor
                self.bytes[tensor], self._is_slow[tensor] = 0, self._is_slow[source]
                if source is not Outside.RECOMPUTED:
                    continue
            size = count(node.shapes[len(stage.operands) + index]) * result.element_bytes
            size += node.tail_bytes
            is_placed = node.placements[index] > Placement.LIVE_OUT or stage.is_pinned
            self.root[tensor], self.bytes[tensor] = tensor, 0 if is_placed else size
            is_large = size > self.budget or not self.problem.depth
            self._is_slow[tensor] = (
                node.placements[index] is Placement.SLOW if is_placed else is_large
            )

    def _share_place(self, position: int) -> None:
        """What is only updated into a tensor that is there already starts out in that too."""
        node = self.nodes[position]
        for index, result in enumerate(node.stage.results):
            if node.stage.is_alias and node.placements[index] > Placement.LIVE_OUT:
                self.bytes[self.root[position, index]] = 0
            elif result.destination is not None and not self.bytes[position, index]:
                source = node.sources[result.destination]
                if isinstance(source, tuple) and self.users[source[0]] == [position]:
                    self.bytes[source] *= source in self.outputs

    def is_slow(self, tensor: Tensor | Outside) -> bool:
        return self._is_slow[tensor]

    def live(self, tensors: Iterable[Tensor]) -> int:
        return sum([self.bytes[root] for root in {self.root[tensor] for tensor in tensors}])

    def reused(self, position: int, needed: Iterable[Tensor]) -> int:
        """The bytes that a node saves by updating in place what is not needed after it."""
        node, saved = self.nodes[position], 0
        for index, result in enumerate(node.stage.results):
            source = None if result.destination is None else node.sources[result.destination]
            if isinstance(source, tuple) and all(self.root[t] != self.root[source] for t in needed):
                saved += min(self.bytes[position, index], self.bytes[self.root[source]])
        return saved

    def _touched(self, node: Node) -> list[int]:
        """The bytes of each operand and each result."""
        stage, points = node.stage, count(node.sizes)
        found = [
            (min(count(shape), points) if each.is_gathered else count(shape)) * each.element_bytes
            for each, shape in zip(stage.operands, node.shapes, strict=False)
        ]
        for result, shape in zip(stage.results, node.shapes[len(found) :], strict=True):
            # The accumulator goes in and comes out.
            is_wide = node.is_summing and stage.total_bytes
            found.append(
                count(shape) * (2 * stage.total_bytes if is_wide else result.element_bytes)
            )
        return found

    def op_bytes(self, position: int) -> int:
        node = self.nodes[position]
        return sum(self._touched(node)) if node.stage.role == "compute" else 0

    def _too_large(self, position: int) -> int:
        """How often the memory would have to double."""
        return (max(self.op_bytes(position) - 1, 0) // self.budget).bit_length()

    def accumulators_around(self, members: Sequence[Member]) -> tuple[tuple[str, int], ...]:
        """The bytes of each memory that other sums hold while a loop of these runs."""
        return ()

    @cached_property
    def cannot_fit(self) -> bool:
        """Whether no further loop could make it fit."""
        return False

    def keeps_apart(self, position: int, users: Iterable[int], members: Iterable[int]) -> bool:
        """Whether a node gains nothing from the loop of these users, or costs them their tiles."""
        return False

    def cores_for(self, members: Sequence[Member]) -> float:
        """How many could share a loop of these. With a cache, they also share each op."""
        return 1

    def loop_cycles(self, loop: Loop, cycles: float) -> float:
        """From those of its iterations."""
        return cycles

    def _overflow(self, position: int) -> int:
        node = self.nodes[position]
        if (stated := node.stage.stated_steps) is not None:
            return sum(typical(node.sizes[loop]) > step for loop, step in stated)
        doublings = self._too_large(position)
        if node.stage.stream_part is None:
            return doublings
        if position not in self.unstreamable:
            longest = node.stage.longest_tiles
            doublings += sum([((typical(node.sizes[i]) - 1) // n).bit_length() for i, n in longest])
        # Only a streaming loop skips what a mask hides.
        return doublings + any(
            position in (top, *sums) for top, sums in self._waiting.items() if sums
        )

    def _sums_after(self, position: int) -> list[int]:
        """Those of a maximum, if a further loop could stream them all."""
        found, pending = [], [position]
        for each in pending:
            node = self.nodes[each]
            if node.stage.stream_part == "sum" and not node.is_summing:
                found.append(each)
                continue
            users = [user for user in self.users[each] if self.nodes[user].stage.stream_part]
            if not users or (each != position and any(node.placements)):
                return []
            pending += set(users).difference(pending)
        return found

    @cached_property
    def _waiting(self) -> dict[int, list[int]]:
        """The masked maxima that do not stream yet, each with its sums."""
        return {
            position: self._sums_after(position)
            for position, node in enumerate(self.nodes)
            if node.stage.longest_tiles and not node.is_streamed
        }

    @cached_property
    def unstreamable(self) -> set[int]:
        """The masked maxima that no further loop can stream, since their sums lie elsewhere."""
        return {position for position, sums in self._waiting.items() if not sums}

    def _cycles(self, position: int) -> tuple[float, float]:
        """Of a node as it is, and the least that further loops could leave of that."""
        node = self.nodes[position]
        stage, first = node.stage, len(node.stage.operands)
        if stage.role not in ("compute", "assemble"):
            return 0, 0
        row, touched = row_of(node, first), self._touched(node)
        _, lanes, products, fast, slow, *_ = self.machine
        rate = products if stage.is_contraction else lanes / max(stage.instructions, 1)
        padding = -(-row // lanes) * lanes / row
        least = CYCLES_PER_OP + work_of(node) * (stage.role == "compute") / rate * padding
        if node.is_streamed and stage.stream_part == "sum":
            least += 2 * CYCLES_PER_OP + 2 * touched[first] / _TILE_BYTES_PER_CYCLE
        avoidable, tensors = (
            0.0,
            (*node.sources, *[(position, i) for i in range(len(node.placements))]),
        )
        widths = [each.element_bytes for each in stage.operands]
        widths += [each.element_bytes for each in stage.results]
        for place, (tensor, size) in enumerate(zip(tensors, touched, strict=True)):
            if place < first and (
                tensor is Outside.RECOMPUTED or not stage.operands[place].is_read
            ):
                continue
            if stage.role == "assemble":
                size = touched[0] * (place != 1)
            is_tile = isinstance(tensor, tuple) and (
                place < first or not node.placements[tensor[1]]
            )
            least += size / (_TILE_BYTES_PER_CYCLE if is_tile else fast)
            if self._is_slow[tensor]:
                # A row begins and ends inside a cache line.
                waste = LINE_BYTES / (row_of(node, place) * max(widths[place], 1))
                cycles = size * (1 + waste) / slow
                if isinstance(tensor, tuple) and self.bytes[self.root[tensor]]:
                    avoidable += cycles
                else:
                    least += cycles
        return least + avoidable, least

    @cached_property
    def _times(self) -> list[tuple[float, float]]:
        return list(map(self._cycles, range(len(self.nodes))))

    def least_cycles(self, positions: Iterable[int]) -> float:
        return sum([self._times[position][1] for position in positions])

    def alone(self, position: int, peak: int) -> Cost:
        """Of a node without a further loop."""
        return Cost(peak, self._times[position][0], 0, self._overflow(position))

    @cached_property
    def epilogue(self) -> set[int]:
        """The nodes from which no reduction is reached."""
        found: set[int] = set()
        for position in reversed(range(len(self.nodes))):
            is_parallel = "reducing" not in self.nodes[position].stage.kinds
            if is_parallel and found.issuperset(self.users[position]):
                found.add(position)
        return found

    @cached_property
    def work(self) -> int:
        return sum(map(arithmetic_of, self.nodes))

    @cached_property
    def untiled_peak(self) -> int:
        peak, needed = 0, set(self.outputs)
        for position in reversed(range(len(self.nodes))):
            made = self.results[position]
            saved = self.reused(position, needed - made)
            needed.update(made, self.inputs[position])
            peak = max(peak, self.live(needed) - saved)
            needed -= made
        return peak

    @cached_property
    def untiled(self) -> Cost:
        overflow = sum(map(self._overflow, range(len(self.nodes))))
        return Cost(self.untiled_peak, sum([cycles for cycles, _ in self._times]), 0, overflow)
