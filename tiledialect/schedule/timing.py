"""Describes the nodes and loops of a schedule to the cost model, and adds up their cycles.

Cycles are summed over all cores, idle ones too, so that those of a loop are its iterations' sum.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from math import ceil, prod
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tiledialect.geometry.layout import run_length
from tiledialect.schedule.lengths import count, typical
from tiledialect.schedule.schedule import Loop, Member, Node, Outside, Panel, is_parallel
from tiledialect.target.cost import CostModel, Level, Price, overlapped, unit_cycles, with_accesses
from tiledialect.target.description import CYCLES_PER_OP, Path

if TYPE_CHECKING:
    from tiledialect.schedule.graph import Graph
    from tiledialect.schedule.scratchpads import ScratchpadGraph

# An outer tile's sums go to their unit and back for each step, but mostly beside other work.
_UNHIDDEN_RELOADS = 1 / 16


# Each entry has a unit's name or a path, and the cycles for which a node keeps that busy.
_Loads: TypeAlias = list[tuple[object, float]]


class Cycles(NamedTuple):
    now: float
    """What the node takes without a further loop."""
    least: float
    """What further loops could bring that down to."""


def row_of(node: Node, place: int) -> int:
    """The length of the last axis of an operand's or a result's tile."""
    axis = node.stage.row_axes[place]
    return 1 if axis is None else max(typical(node.shapes[place][axis]), 1)


def _run_of(node: Node, place: int) -> float:
    """How many elements of that tile follow each other in the whole tensor."""
    return run_length(list(map(typical, node.shapes[place])), node.stage.whole_shapes[place])


def _iterations(loop: Loop) -> int:
    return prod([ceil(typical(each.units) / each.step) for each in loop.perfect_nest])


class Timing:
    """Prices the nodes of one problem on a target with caches."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._model = graph, graph.machine.model
        problem, self._all_cores = graph.problem, self._model.target.cores
        self._cores = problem.cores if problem.depth else self._all_cores

    def _shared_by(self, members: Sequence[Member]) -> float:
        """How many cores share the iterations of a loop. Only the outermost parallel nest is."""
        is_outermost = self._cores == self._all_cores or len(members) == len(self.graph.nodes)
        return self._cores if is_outermost and is_parallel(members) else 1

    def cores_inside(self, members: Sequence[Member], iterations: int) -> float:
        """How many cores each iteration of a loop has."""
        return self._cores / min(self._shared_by(members), iterations)

    def is_one_round(self, loop: Loop) -> bool:
        """Whether a short iteration saves no time. With caches, its core helps the others."""
        return False

    def loop_cycles(self, loop: Loop, cycles: float) -> float:
        """Adds to the cycles of its iterations those of the cores that its last round leaves."""
        if self._cores < self._all_cores or not loop.is_parallel:
            return cycles
        if (iterations := _iterations(loop)) <= self._cores:
            return cycles
        op_cycles = cycles / iterations / len(loop.members)
        rounds = self._model.rounds(iterations, op_cycles, self._cores)
        return cycles * rounds * self._cores / iterations

    def cycles(self, position: int) -> Cycles:
        graph, model, node = self.graph, self._model, self.graph.nodes[position]
        stage, first = node.stage, len(node.sources)
        if stage.role not in ("compute", "assemble"):
            return Cycles(0, 0)
        tensors = *node.sources, *[(position, index) for index in range(len(stage.results))]
        widths = [each.element_bytes for each in stage.operands]
        widths += [each.element_bytes for each in stage.results]
        touched, unavoidable, avoidable = graph.touched(node), 0.0, 0.0
        if stage.role == "assemble":
            # It reads its piece and writes as much, whatever the size of its destination.
            touched = [touched[0] * (place != 1) for place in range(len(touched))]
        for place, (tensor, width) in enumerate(zip(tensors, widths, strict=True)):
            if place < first and (
                tensor is Outside.RECOMPUTED or not stage.operands[place].is_read
            ):
                touched[place] = 0
            elif graph.is_slow(tensor):
                level = model.level_beyond_the_core(prod(stage.whole_shapes[place]) * width)
                cycles = model.access_cycles(level, touched[place], _run_of(node, place) * width)
                if isinstance(tensor, tuple) and graph.bytes[graph.root[tensor]]:
                    avoidable += cycles
                else:
                    unavoidable += cycles
            elif not isinstance(tensor, tuple) or (place >= first and node.placements[tensor[1]]):
                unavoidable += model.access_cycles(Level.CACHE, touched[place], 1)
        sizes = list(map(typical, node.sizes))
        work = model.kernel_cycles(stage.work, sizes, row_of(node, first), sum(touched))
        if node.is_streamed and stage.stream_part == "sum":
            # The repair computes a factor for each row, and multiplies the sums by it.
            work += 2 * CYCLES_PER_OP + model.access_cycles(Level.TILE, 2 * touched[first], 1)
        now = with_accesses(stage.work, work, unavoidable + avoidable)
        least = with_accesses(stage.work, work, unavoidable)
        return Cycles(now * model.rounds(1, now, self._cores) * self._cores, least)


@lru_cache(maxsize=2**14)
def _copy_loads(
    model: CostModel, ends: Path, size: float, row: float, busy_cores: float, missed: float
) -> _Loads:
    paths = pairwise(model.target.route(*ends) or ())
    return [(path, model.copy_cycles(path, size, row, busy_cores, missed)) for path in paths]


def _serial(loads: _Loads) -> float:
    return sum([cycles for _, cycles in loads])


def _side_by_side(loads: _Loads) -> float:
    busy: dict[object, float] = {}
    for queue, cycles in loads:
        busy[queue] = busy.get(queue, 0) + cycles
    return overlapped(*busy.values())


class ScratchpadTiming(Timing):
    """On a target whose units have memories of their own. Cores share no single op there."""

    graph: ScratchpadGraph

    def _shared_by(self, members: Sequence[Member]) -> float:
        is_outermost = not self.graph.problem.depth or len(members) == len(self.graph.nodes)
        return self._cores if is_outermost and is_parallel(members) else 1

    def cores_inside(self, members: Sequence[Member], iterations: int) -> float:
        return max(self._shared_by(members) / iterations, 1)

    def is_one_round(self, loop: Loop) -> bool:
        return _iterations(loop) <= self._shared_by(loop.members)

    def _copy(
        self, source: str, to: str, node: Node, place: int, width: int, panel: Panel | None = None
    ) -> _Loads:
        """Copies a tile, or else this run's share of a panel."""
        shape = panel.shape if panel else list(map(typical, node.shapes[place]))
        model, size = self._model, prod(shape) * width / (panel.runs if panel else 1)
        level = model.level_beyond_the_core(prod(node.stage.whole_shapes[place]) * width)
        missed = model.target.shared_cache is not None and level is Level.HOME
        row = run_length(shape, node.stage.whole_shapes[place]) * width
        busy_cores = self._all_cores / self._cores
        return list(_copy_loads(model, (source, to), size, row, busy_cores, missed))

    def _panel_copy(self, node: Node, panel: Panel) -> _Loads:
        width, home = node.stage.operands[panel.operand].element_bytes, self._model.target.home
        source = panel.memory if panel.is_there else home
        return self._copy(source, panel.memory, node, panel.operand, width, panel)

    def panel_cycles(self, node: Node, panel: Panel) -> float:
        """Prices the share of a panel's copy that falls on one run of the node."""
        return _serial(self._panel_copy(node, panel))

    def _panels(self, position: int) -> tuple[Panel, ...]:
        return self.graph.nodes[position].panels and self.graph.panels.chosen.get(position, ())

    def _assemble_cycles(self, node: Node) -> float:
        target, width = self._model.target, node.stage.results[0].element_bytes
        memory = target.general_unit.writes
        loads = self._copy(self.graph.made_in(node.sources[0]), memory, node, 0, width)
        loads += self._copy(memory, target.home, node, 0, width) if any(node.placements) else []
        return CYCLES_PER_OP + _serial(loads)

    def _loads(self, position: int) -> _Loads:
        """Lists what a node asks of each unit and each path."""
        graph, node, target = self.graph, self.graph.nodes[position], self._model.target
        if (on := node.stage.assignment) is None:
            return []
        extents = on.extents(target, list(map(typical, node.sizes)))
        loads: _Loads = [(on.unit.name, on.cycles(extents))]
        held = {panel.operand: panel.memory for panel in self._panels(position)}
        for panel in self._panels(position):
            loads += self._panel_copy(node, panel)
        for place, (tile, source) in enumerate(zip(on.operands, node.sources, strict=False)):
            stays_on_the_core = tile.is_updated and node.is_summing
            if tile.memory and source is not Outside.RECOMPUTED and not stays_on_the_core:
                memory = held.get(place) or graph.made_in(source)
                loads += self._copy(memory, tile.memory, node, place, tile.width)
        for index, tile in enumerate(() if node.is_summing else on.results):
            if node.placements[index]:
                place = len(node.sources) + index
                loads += self._copy(on.unit.writes, target.home, node, place, tile.width)
        if node.is_streamed and node.stage.adds_apart:
            unit, place = target.general_unit, len(node.sources)
            loads += self._copy(on.unit.writes, unit.reads[0], node, place, on.results[0].width)
            loads.append((unit.name, unit_cycles(unit, count(node.shapes[place]), 2)))
        return loads

    @cached_property
    def _may_be_pipelined(self) -> bool:
        return any(node.stage.adds_apart for node in self.graph.nodes)

    @cached_property
    def _pipelined_share(self) -> float | None:
        """A streaming loop with a matrix unit runs in stages, so its queues work at once."""
        nodes = self.graph.nodes
        if not any(node.is_streamed and node.stage.adds_apart for node in nodes):
            return None
        loads = [each for position in range(len(nodes)) for each in self._loads(position)]
        return _side_by_side(loads) / _serial(loads)

    def _cold_cycles(self, positions: Iterable[int]) -> float:
        """Prices the misses of whole ops. No tiling changes them, so no body counts them again."""
        nodes = () if self.graph.problem.depth else [self.graph.nodes[each] for each in positions]
        price = Price(0, missed=sum([node.stage.cold_bytes for node in nodes]))
        return price.cycles(self._model.target, self._all_cores) if price.missed else 0

    def cycles(self, position: int) -> Cycles:
        now, least = self._warm_cycles(position)
        return Cycles(now + self._cold_cycles([position]), least)

    def _warm_cycles(self, position: int) -> Cycles:
        graph, node = self.graph, self.graph.nodes[position]
        if (on := node.stage.assignment) is None:
            is_assemble = node.stage.role == "assemble"
            return Cycles(self._assemble_cycles(node) * self._cores if is_assemble else 0, 0)
        footprint, loads = graph.footprint(node), self._loads(position)
        if on.unit.inner is not None:
            # Outer tiles are there to save traffic, and leave overlaps to the inner ones.
            cycles = _serial(loads) + _UNHIDDEN_RELOADS * footprint.results * on.unit.reload
            return Cycles(cycles * self._cores, cycles)
        if (share := self._pipelined_share) is not None:
            return Cycles(share * _serial(loads) * self._cores, share * _serial(loads))
        least, doubled = _side_by_side(loads), footprint.doubled
        if panels := self._panels(position):
            doubled = doubled + graph.panels.growth(node, panels, 2)
        has_two_buffers = graph.problem.depth and not graph.excess(position, doubled)
        now = least if has_two_buffers else _serial(loads)
        if self._may_be_pipelined:
            # A further loop may hide all else behind the general unit's work.
            least = loads[0][1] * (on.unit.name == self._model.target.general_unit.name)
        return Cycles(now * self._cores, least)

    def loop_cycles(self, loop: Loop, cycles: float) -> float:
        """Adds the spills of what enters or leaves the loop, which no op counts, and idle cores."""
        graph, home = self.graph, self._model.target.home
        inside = {member.node for member in loop.members}
        entering = {t for node in inside for t in graph.inputs[node] if t[0] not in inside}
        leaving = [(member.node, index) for member in loop.members for index in member.outputs]
        carried = {member.node for member in loop.members if member.is_carried}
        entering -= {
            graph.nodes[loop.members[i].node].sources[p.operand]
            for i, p in loop.panels
            if p.is_there
        }
        for position, index in (*entering, *leaving):
            node = graph.nodes[position]
            if bool(node.placements[index]) == (position in carried) and not node.is_summing:
                memory, place = graph.made_in((position, index)), len(node.sources) + index
                width = node.stage.results[index].element_bytes
                cycles += _serial(self._copy(memory, home, node, place, width))
        cycles *= self._cores / self._shared_by(loop.members)
        if graph.problem.depth:
            return cycles
        # The cache fetches for some iterations while others compute.
        return overlapped(super().loop_cycles(loop, cycles), self._cold_cycles(inside))
