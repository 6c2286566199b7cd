"""The time of the nodes and loops of a schedule."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, prod
from typing import TYPE_CHECKING

from tiledialect.schedule.lengths import count, typical
from tiledialect.schedule.schedule import Loop, Member, Node, Outside
from tiledialect.target.description import CYCLES_PER_OP, Target

if TYPE_CHECKING:
    from tiledialect.schedule.graph import Graph
    from tiledialect.schedule.scratchpads import ScratchpadGraph

# A tile is read where it was just written.
_TILE_BYTES_PER_CYCLE = 128


LINE_BYTES = 64


def row_of(node: Node, place: int) -> int:
    axis = node.stage.row_axes[place]
    return 1 if axis is None else max(typical(node.shapes[place][axis]), 1)


# Of the shorter of work and copies, this share still counts where they overlap.
_UNHIDDEN = 0.25


class Timing:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def cores_for(self, members: Sequence[Member]) -> float:
        """How many could share a loop of these. With a cache, they also share each op."""
        return 1

    def loop_cycles(self, loop: Loop, cycles: float) -> float:
        """From those of its iterations."""
        return cycles

    def cycles(self, position: int) -> tuple[float, float]:
        """Of a node as it is, and the least that further loops could leave of that."""
        node = self.graph.nodes[position]
        stage, first = node.stage, len(node.stage.operands)
        if stage.role not in ("compute", "assemble"):
            return 0, 0
        row, touched = row_of(node, first), self.graph.touched(node)
        _, lanes, products, fast, slow, *_ = self.graph.machine
        rate = products if stage.is_contraction else lanes / max(stage.instructions, 1)
        padding = -(-row // lanes) * lanes / row
        least = CYCLES_PER_OP + count(node.sizes) * (stage.role == "compute") / rate * padding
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
            if self.graph.is_slow(tensor):
                # A row begins and ends inside a cache line.
                waste = LINE_BYTES / (row_of(node, place) * max(widths[place], 1))
                cycles = size * (1 + waste) / slow
                if isinstance(tensor, tuple) and self.graph.bytes[self.graph.root[tensor]]:
                    avoidable += cycles
                else:
                    least += cycles
        return least + avoidable, least


class ScratchpadTiming(Timing):
    graph: ScratchpadGraph

    @property
    def _target(self) -> Target:
        assert self.graph.machine.target is not None
        return self.graph.machine.target

    def _copy(self, source: str, to: str, node: Node, place: int, width: int) -> float:
        """Of an operand or a result. At home, each row begins inside a line."""
        route = self._target.route(source, to) or ()
        waste = LINE_BYTES / 2 / row_of(node, place) * (self._target.home in route)
        return count(node.shapes[place]) * (width + waste) * self._target.cycles_per_byte(route)

    def cycles(self, position: int) -> tuple[float, float]:
        node, home = self.graph.nodes[position], self._target.home
        if (on := node.stage.assignment) is None:
            if node.stage.role != "assemble":
                return 0, 0
            unit, width = self._target.general_unit, node.stage.results[0].element_bytes
            loaded = self._copy(self.graph.made_in(node.sources[0]), unit.writes, node, 0, width)
            stored = self._copy(unit.writes, home, node, 0, width) * any(node.placements)
            return (CYCLES_PER_OP + loaded + stored) * self._cores, 0
        footprint, copies = self.graph.footprint(node), 0.0
        for place, (tile, source) in enumerate(zip(on.operands, node.sources, strict=False)):
            if tile.memory and source is not Outside.RECOMPUTED:
                if not (tile.is_updated and node.is_summing):
                    copies += self._copy(
                        self.graph.made_in(source), tile.memory, node, place, tile.width
                    )
        for index, tile in enumerate(() if node.is_summing else on.results):
            if node.placements[index]:
                copies += self._copy(
                    on.unit.writes, home, node, len(node.sources) + index, tile.width
                )
        work = CYCLES_PER_OP + footprint.cycles
        if on.unit.inner is not None:
            # Outer tiles are there to save traffic, and leave overlaps to the inner ones.
            cycles = work + copies + _UNHIDDEN**2 * footprint.results * on.unit.reload
            return cycles * self._cores, cycles
        least = max(work, copies) + _UNHIDDEN * min(work, copies)
        overlaps = self.graph.problem.depth and not self.graph.excess(position, footprint.doubled)
        return (least if overlaps else work + copies) * self._cores, least

    @property
    def _cores(self) -> float:
        return self.graph.problem.cores if self.graph.problem.depth else self._target.cores

    def cores_for(self, members: Sequence[Member]) -> float:
        is_outermost = not self.graph.problem.depth or len(members) == len(self.graph.nodes)
        return self._cores if is_outermost and not any(m.is_carried for m in members) else 1

    def loop_cycles(self, loop: Loop, cycles: float) -> float:
        """With the ways through home that the ops on either side of its edge do not count."""
        home, inside = self._target.home, {member.node for member in loop.members}
        entering = {t for node in inside for t in self.graph.inputs[node] if t[0] not in inside}
        leaving = [(m.node, index) for m in loop.members for index in m.outputs]
        carried = {member.node for member in loop.members if member.is_carried}
        for tensor in (*entering, *leaving):
            node, memory = self.graph.nodes[tensor[0]], self.graph.made_in(tensor)
            is_output = bool(node.placements[tensor[1]])
            if is_output == (tensor[0] in carried) and not node.is_summing:
                width = node.stage.results[tensor[1]].element_bytes
                cycles += self._copy(memory, home, node, len(node.sources) + tensor[1], width)
        cycles *= self._cores / self.cores_for(loop.members)
        if self.graph.problem.depth or not loop.is_parallel:
            return cycles
        # The last round may leave cores idle.
        iterations = prod([ceil(typical(each.units) / each.step) for each in loop.perfect_nest])
        return cycles * ceil(iterations / self._cores) / max(iterations / self._cores, 1)
