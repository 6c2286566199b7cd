"""The tensors of a problem: who uses each, and how much memory they hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from tiledialect.schedule.lengths import count, typical
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.schedule import (
    Cost,
    Member,
    Node,
    Outside,
    Panel,
    Placement,
    Problem,
    Schedule,
    Tensor,
)
from tiledialect.schedule.timing import Timing


def work_of(node: Node) -> int:
    """Counts the points of its loops. An op that only moves elements counts too."""
    if node.stage.role == "assemble":
        return count(node.shapes[0])
    return count(node.sizes) if node.stage.role == "compute" else 0


def arithmetic_of(node: Node) -> int:
    return count(node.sizes) if node.stage.work.instructions else 0


def _padded_bytes(node: Node) -> int:
    return sum([count(node.shapes[i]) * node.stage.operands[i].element_bytes for i in node.padded])


def _scratch_bytes(node: Node) -> int:
    """Returns the bytes that a node holds only while it runs."""
    return 0 if node.stage.is_alias else node.stage.inner_bytes + _padded_bytes(node)


class Graph:
    """The sizes and the users of a problem's tensors."""

    is_cached = True
    timing_class = Timing

    def __init__(self, problem: Problem, machine: Machine) -> None:
        self.problem, self.nodes = problem, problem.nodes
        self.machine, self.budget = machine, machine.budget
        self.timing = self.timing_class(self)
        self.users: list[list[int]] = [[] for _ in self.nodes]
        self.inputs: list[list[Tensor]] = []
        self.results: list[frozenset[Tensor]] = []
        self.bytes: dict[Tensor, int] = {}
        """The memory of each tensor. A view has none, nor has a tile that is computed in place."""
        self.root: dict[Tensor, Tensor] = {}
        """Maps each tensor to the one whose memory it shares."""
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
        self.copied_outputs: dict[Tensor, int] = {}
        """The bytes of each output that is computed apart, and then copied to its place."""
        for position, index in sorted(self.outputs):
            if self.nodes[position].placements[index] > Placement.LIVE_OUT:
                self._place((position, index))

    def _add(self, position: int, node: Node) -> None:
        stage, inputs = node.stage, [each for each in node.sources if isinstance(each, tuple)]
        self.inputs.append(inputs)
        self.results.append(frozenset([(position, i) for i in range(len(node.placements))]))
        for producer in {each for each, _ in inputs} | {node.follows}:
            if producer is not None:
                self.users[producer].append(position)
        for index in range(len(stage.results)):
            self._add_result(node, (position, index))

    def _add_result(self, node: Node, tensor: Tensor) -> None:
        stage, index = node.stage, tensor[1]
        result, placement = stage.results[index], node.placements[index]
        if stage.is_alias or result.is_view:
            source = node.sources[0]
            if source is not Outside.RECOMPUTED:
                self.root[tensor] = self.root[source] if isinstance(source, tuple) else tensor
                self.bytes[tensor] = _padded_bytes(node)
                self._is_slow[tensor] = self._is_slow[source]
                return
        size = count(node.shapes[len(stage.operands) + index]) * result.element_bytes
        size += node.tail_bytes
        self.root[tensor], self.bytes[tensor] = tensor, size
        if placement > Placement.LIVE_OUT:
            self._is_slow[tensor] = placement is Placement.SLOW
        else:
            self._is_slow[tensor] = size > self.budget or not self.problem.depth

    def _place(self, tensor: Tensor) -> None:
        """An output is computed in memory that is there already, and so are its earlier states.

        In a loop, that takes a chain of updates which nothing else reads, and whose first op
        accepts a destination.
        """
        chain, is_in_loop = [self.root[tensor]], self.problem.depth > 0
        while (source := self.destination(chain[-1])) is not None:
            is_shared = source in self.outputs or self.root[source] != source
            if is_shared or self.users[source[0]] != [chain[-1][0]]:
                break
            chain.append(source)
        nodes = [(self.nodes[position], index) for position, index in chain]
        is_placeable = source is None and all(n.stage.results[i].is_placeable for n, i in nodes)
        if is_in_loop and not is_placeable and not nodes[0][0].is_summing:
            self.copied_outputs[tensor] = self.bytes[tensor]
            return
        for each in chain:
            self.bytes[each] = 0

    def destination(self, tensor: Tensor) -> Tensor | None:
        """Returns the tensor that it is an update of, if a node makes that."""
        node = self.nodes[tensor[0]]
        operand = node.stage.results[tensor[1]].destination
        source = None if operand is None else node.sources[operand]
        return source if isinstance(source, tuple) else None

    def is_slow(self, tensor: Tensor | Outside) -> bool:
        return self._is_slow[tensor]

    def live(self, tensors: Iterable[Tensor]) -> int:
        return sum([self.bytes[root] for root in {self.root[tensor] for tensor in tensors}])

    def reused(self, position: int, needed: Iterable[Tensor]) -> int:
        """Counts the bytes that a node saves by updating dead tensors in place.

        This is the rule of analysis/buffers.py, applied to an order that has no IR yet.
        """
        saved = 0
        for tensor in self.results[position]:
            source = self.destination(tensor)
            if source is not None and all(self.root[t] != self.root[source] for t in needed):
                saved += min(self.bytes[tensor], self.bytes[self.root[source]])
        return saved

    def held_by(self, position: int, after: frozenset[Tensor], before: frozenset[Tensor]) -> int:
        """Counts the bytes alive while a node runs, from the tensors needed on either side."""
        made = self.results[position]
        held = self.live(after | before | made) - self.reused(position, after - made)
        return held + _scratch_bytes(self.nodes[position])

    def touched(self, node: Node) -> list[int]:
        """Lists the bytes of each operand and each result."""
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
        return sum(self.touched(node)) if node.stage.role == "compute" else 0

    def _too_large(self, position: int) -> int:
        """Tells how often the memory would have to double to hold the node's tiles."""
        return (max(self.op_bytes(position) - 1, 0) // self.budget).bit_length()

    def accumulators_around(self, members: Sequence[Member]) -> tuple[tuple[str, int], ...]:
        """Gives the bytes of each memory that other sums hold while a loop of these runs."""
        return ()

    def panels_around(self, members: Sequence[Member]) -> list[tuple[Panel, ...]]:
        """Lists the panels that each of these could read in a new loop. A cache needs none."""
        return [()] * len(members)

    def panels_in(self, schedule: Schedule) -> tuple[tuple[int, Panel], ...]:
        """Lists the panels that its nodes read under this schedule."""
        return ()

    @cached_property
    def cannot_fit(self) -> bool:
        """Whether no further loop could make it fit."""
        return False

    def keeps_apart(self, position: int, users: Iterable[int], members: Iterable[int]) -> bool:
        """Whether a node gains nothing from the loop of these users, or costs them their tiles."""
        return False

    def is_outer(self, position: int) -> bool:
        """Whether a node works in a larger memory, where further loops can read its result."""
        on = self.nodes[position].stage.assignment
        return self.machine.keeps_panels and on is not None and on.unit.inner is not None

    def finishes_outer_tile(self, members: Sequence[Member]) -> bool:
        """Whether a loop of these would read such a result, and leave that node its large tile."""
        if not self.problem.depth or any(self.is_outer(each.node) for each in members):
            return False
        return any(self.is_outer(maker) for m in members for maker, _ in self.inputs[m.node])

    def splits_stream(self, members: Sequence[Member]) -> bool:
        """Whether a loop of these is not worth pricing, since it parts a maximum from its sums."""
        return False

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

    @cached_property
    def overflows(self) -> list[int]:
        """Tells for each node how far it is from fitting without a further loop."""
        return list(map(self._overflow, range(len(self.nodes))))

    def _sums_after(self, position: int) -> list[int]:
        """Finds the sums that depend on a maximum, if a further loop could stream them all."""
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
        """Maps each maximum that must stream, and does not yet, to its sums."""
        return {
            position: self._sums_after(position)
            for position, node in enumerate(self.nodes)
            if (node.stage.longest_tiles or node.stage.must_stream) and not node.is_streamed
        }

    @cached_property
    def unstreamable(self) -> set[int]:
        """Finds those maxima that no loop can stream, since their sums lie elsewhere."""
        return {position for position, sums in self._waiting.items() if not sums}

    @cached_property
    def _times(self) -> list[tuple[float, float]]:
        return list(map(self.timing.cycles, range(len(self.nodes))))

    def least_cycles(self, positions: Iterable[int]) -> float:
        return sum([self._times[position][1] for position in positions])

    @cached_property
    def all_least_cycles(self) -> float:
        return self.least_cycles(range(len(self.nodes)))

    def alone(self, position: int, peak: int) -> Cost:
        """Prices a node that gets no further loop."""
        return Cost(peak, self._times[position][0], 0, self.overflows[position])

    @cached_property
    def epilogue(self) -> set[int]:
        """Finds the nodes from which no reduction is reached."""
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
            peak = max(peak, self.live(needed) - saved + _scratch_bytes(self.nodes[position]))
            needed -= made
        return peak

    @cached_property
    def allowed_peak(self) -> int:
        """The most that loops may hold: what the ops hold on whole tensors.

        An op without a destination needs memory for its tile, though its whole result needed none.
        Such ops are allowed one budget, or their tiles would shrink to single elements.
        """
        stages = [node.stage for node in self.nodes if node.stage.role == "compute"]
        results = [result for stage in stages for result in stage.results]
        needs_room = any(each.destination is None and not each.is_placeable for each in results)
        return max(self.untiled_peak, self.budget * needs_room)

    @cached_property
    def untiled(self) -> Cost:
        overflow = sum(self.overflows)
        return Cost(self.untiled_peak, sum([cycles for cycles, _ in self._times]), 0, overflow)
