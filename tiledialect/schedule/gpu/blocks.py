"""Chooses the blocks of one kernel: the loops of its grid, and those of its reductions."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from math import ceil, prod
from typing import NamedTuple, TypeAlias

from tiledialect.schedule.bodies import Cutter
from tiledialect.schedule.demand import (
    Frontier,
    Growth,
    Overlap,
    own_loops,
    related_loops,
    spans_read,
)
from tiledialect.schedule.gpu.fusion import reduces
from tiledialect.schedule.gpu.timing import Kernel, KernelTiming, keeps_lanes, window_loops
from tiledialect.schedule.graph import Graph
from tiledialect.schedule.lengths import Length, count, parts, quotient, typical
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.schedule import Loop, Member, Problem, Schedule
from tiledialect.target.gpu import block_for
from tiledialect.target.gpu_cost import GpuCostModel, Price

# An axis is a node of the kernel, one of its loops, and how often that has been cut before.
_Axis: TypeAlias = tuple[int, int, int]
# The search begins with this step for the sides of a block and for each reduction.
_FIRST_STEP = 64
# Elementwise ops on so few elements get no grid, so the kernels that read them can compute them.
_FEW_ELEMENTS = 1024
# The number of programs that share a reduction is sought like a step.
_SHARES: _Axis = (-1, 0, 0)
# So many shares keep a multiprocessor busy. All are launched, however short a `?` axis turns out.
_SHARES_OF_A_CORE = 4


class _Cut(NamedTuple):
    members: tuple[Member, ...]
    units: Length
    cutter: Cutter


class _Attempt(NamedTuple):
    price: Price
    schedule: Schedule
    programs: int
    steps: dict[_Axis, int]
    longest: dict[_Axis, int]
    """Gives each axis that has a choice its longest step."""


class Blocked(NamedTuple):
    schedule: Schedule
    price: Price
    programs: int
    obstacles: frozenset[int]
    """Without these nodes, the kernel could have other blocks."""


def _start(graph: Graph) -> Frontier:
    return Frontier(len(graph.nodes), frozenset(), graph.outputs)


def _is_side_of_dot(graph: Graph, cut: _Cut) -> bool:
    """Whether the loop cuts the rows or the columns of a contraction, and not its batch."""
    return any(
        own in contraction.m + contraction.n
        for member in cut.members
        if (contraction := graph.nodes[member.node].stage.work.contraction)
        for own, _ in member.spans
    )


class _Search:
    def __init__(self, kernel: Kernel, machine: Machine, model: GpuCostModel) -> None:
        self._kernel, self._machine, self._cores = kernel, machine, model.cores
        self._timing = KernelTiming(kernel, model, machine.unbounded)
        self._graphs: dict[Problem, Graph] = {}
        self._cuts: dict[object, _Cut | None] = {}
        self._obstacles: set[int] = set()
        self._steps: dict[_Axis, int] = {}
        self._longest: dict[_Axis, int] = {}
        """This and `_steps` belong to the attempt that is being built."""

    def _graph(self, problem: Problem) -> Graph:
        if problem not in self._graphs:
            self._graphs[problem] = Graph(problem, self._machine)
        return self._graphs[problem]

    def _grid_cut(self, graph: Graph, loop: int) -> _Cut | None:
        """Returns None unless all nodes can be tiled along this loop of the last node."""
        last, related = len(graph.nodes) - 1, related_loops(graph)
        seeds = {last: loop}
        for sink in (each for each in range(last) if not graph.users[each]):
            for own in reversed(own_loops(graph.nodes[sink])):
                is_parallel = graph.nodes[sink].stage.kinds[own] == "parallel"
                if is_parallel and related.get((sink, own)) == related.get((last, loop), ()):
                    seeds[sink] = own
        growth = Growth(graph, _start(graph), seeds, Overlap.GRID)
        refused = set(growth.refused) | {i for i in range(last) if not graph.users[i]} - {*seeds}
        for position, member in growth.members.items():
            node = graph.nodes[position]
            reads = [spans_read(node, i, member.spans) for i in range(len(node.sources))]
            is_shifted = node.stage.role == "assemble" and not all(
                span and span.is_regular for span in reads[0].values()
            )
            if member.is_copy or is_shifted or not all(s.is_regular for _, s in member.spans):
                refused.add(position)
            elif not member.spans and node.stage.work.instructions:
                self._obstacles.add(position)
        if refused or len(growth.members) < len(graph.nodes):
            self._obstacles |= refused
            return None
        members = tuple(sorted(growth.members.values()))
        return _Cut(members, growth.units[-1], Cutter(graph, members, growth.units[-1]))

    def _reduction_cut(
        self, graph: Graph, frontier: Frontier, seeds: dict[int, int]
    ) -> _Cut | None:
        """Returns None if the loop would take a tile in registers apart, or put one together."""
        growth = Growth(graph, frontier, seeds, Overlap.HALO)
        for position, member in growth.members.items():
            node = graph.nodes[position]
            is_sliced = any(
                isinstance(source, tuple)
                and source[0] not in growth.members
                and spans_read(node, operand, member.spans)
                for operand, source in enumerate(node.sources)
            )
            is_regular = all(span.is_regular for _, span in member.spans)
            if is_sliced or member.is_copy or (member.outputs and not member.is_carried):
                return None
            if not is_regular or (node.stage.role == "assemble" and member.spans):
                return None
        if not seeds.keys() <= growth.members.keys():
            return None
        members = tuple(sorted(growth.members.values()))
        return _Cut(members, growth.units[-1], Cutter(graph, members, growth.units[-1]))

    def _step(self, graph: Graph, cut: _Cut, axis: _Axis, first: int) -> int | None:
        """Returns None if the axis stays whole."""
        size, nodes = typical(cut.units), [graph.nodes[each.node] for each in cut.members]
        is_unbounded = any(each.name in self._machine.unbounded for each in parts(cut.units)[1])
        if (stated := nodes[-1].stage.stated_steps) is not None:
            step = dict(stated)[axis[1]]
        else:
            longest = block_for(size)
            for node, member in zip(nodes, cut.members, strict=True):
                for own, most in node.stage.longest_tiles:
                    if span := dict(member.spans).get(own):
                        longest = min(longest, block_for(most * size // typical(span.period)))
            self._longest[axis] = longest
            step = self._steps[axis] = min(self._steps.get(axis, first), longest)
        needs_even = any(node.stage.needs_static_tiles for node in nodes)
        if (step >= size and not is_unbounded) or (needs_even and not quotient(cut.units, step)):
            return None
        return step

    def _grid(self, graph: Graph) -> tuple[list[tuple[_Cut, int, Problem]], Graph]:
        """Returns the grid's loops with their steps and outer problems, and one program's graph."""
        last, found = len(graph.nodes) - 1, list[tuple[_Cut, int, Problem]]()
        stage = graph.nodes[last].stage
        loops = [i for i in own_loops(graph.nodes[last]) if stage.kinds[i] == "parallel"]
        has_dot = any(node.stage.work.contraction for node in graph.nodes)
        is_tiny = all(count(node.sizes) <= _FEW_ELEMENTS for node in graph.nodes)
        if is_tiny and not any(map(reduces, graph.nodes)) and stage.stated_steps is None:
            return found, graph
        for loop in loops:
            for earlier in range(len(graph.nodes)):
                if loop not in own_loops(node := graph.nodes[last]):
                    break
                if (graph, loop) not in self._cuts:
                    self._cuts[graph, loop] = self._grid_cut(graph, loop)
                if (cut := self._cuts[graph, loop]) is None:
                    break
                unit = typical(node.sizes[loop]) // typical(cut.units)
                is_side = _is_side_of_dot(graph, cut) if has_dot else loop in loops[-2:]
                first = max(_FIRST_STEP // block_for(unit), 1) if is_side else 1
                if (step := self._step(graph, cut, (last, loop, earlier), first)) is None:
                    break
                found.append((cut, step, graph.problem))
                graph = self._graph(cut.cutter.problem(step))
                if stage.stated_steps is not None:
                    break
        return found, graph

    def _body(self, graph: Graph, ids: Sequence[int]) -> Schedule:
        """Schedules one program, with a loop for each reduction that is longer than its step."""
        frontier, items = _start(graph), list[int | Loop]()
        while frontier.end:
            ready = frontier.ready(graph)
            loops = {each: self._reduced_loop(graph, each) for each in ready}
            position = next((each for each in ready if loops[each] is None), ready[0])
            item: int | Loop = position
            if (own := loops[position]) is not None:
                size = graph.nodes[position].sizes[own]
                seeds = {
                    i: n
                    for i, n in loops.items()
                    if n is not None and graph.nodes[i].sizes[n] == size
                }
                for chosen in (seeds, {position: own}):
                    if (key := (graph, frontier, *chosen)) not in self._cuts:
                        self._cuts[key] = self._reduction_cut(graph, frontier, chosen)
                    if cut := self._cuts[key]:
                        axis = ids[position], own, graph.problem.depth * (cut.units != size)
                        if step := self._step(graph, cut, axis, _FIRST_STEP):
                            inner = self._graph(cut.cutter.problem(step))
                            body = self._body(inner, [ids[each.node] for each in cut.members])
                            item = Loop(cut.members, cut.units, step, body)
                        break
            items.insert(0, item)
            members = [Member(item, ())] if isinstance(item, int) else item.members
            frontier = frontier.before(members, graph)
        return Schedule(graph.problem, tuple(items))

    @staticmethod
    def _reduced_loop(graph: Graph, position: int) -> int | None:
        """A convolution's window stays whole."""
        node = graph.nodes[position]
        windows = window_loops(node)
        loops = own_loops(node) if reduces(node) else []
        return next(
            (i for i in loops if node.stage.kinds[i] == "reducing" and i not in windows), None
        )

    def _shares(self, grid: Schedule, body: Schedule, programs: int) -> int:
        """Chooses how many programs take a part of the kernel's one reduction loop."""
        loops = [item for item in body.items if isinstance(item, Loop)]
        if not self._kernel.may_share or len(loops) != 1 or len(loops[0].perfect_nest) > 1:
            return 1
        carried = {member.node for member in loops[0].members if member.is_carried}
        results = {i for i, node in enumerate(self._kernel.problem.nodes) if any(node.placements)}
        first = grid.items[0]
        is_one_nest = grid is body or (
            isinstance(first, Loop) and first.perfect_nest[-1].body is body
        )
        if carried != results or not is_one_nest or (grid is body and body.items[1:]):
            return 1
        iterations = ceil(typical(loops[0].units) / loops[0].step)
        enough = _SHARES_OF_A_CORE * self._cores / programs
        longest = self._longest[_SHARES] = block_for(min(iterations, enough))
        self._steps[_SHARES] = min(self._steps.get(_SHARES, 1), longest)
        return self._steps[_SHARES]

    def _built(self, steps: dict[_Axis, int]) -> _Attempt:
        self._steps, self._longest = dict(steps), {}
        grid, graph = self._grid(self._graph(self._kernel.problem))
        schedule = body = self._body(graph, range(len(graph.nodes)))
        for position, node in enumerate(graph.nodes):
            if node.stage.role == "reshape" and not keeps_lanes(node):
                self._obstacles.add(position)
        for cut, step, problem in reversed(grid):
            schedule = Schedule(problem, (Loop(cut.members, cut.units, step, schedule),))
        programs = prod(ceil(typical(cut.units) / step) for cut, step, _ in grid)
        shares = self._shares(schedule, body, programs) if programs < self._cores else 1
        if shares > 1:
            assert isinstance(schedule.items[0], Loop)
            schedule = schedule._replace(items=(schedule.items[0]._replace(shares=shares),))
        price = self._timing.price(body, shares * programs, shares)
        return _Attempt(price, schedule, shares * programs, self._steps, self._longest)

    def _climbed(self, best: _Attempt) -> _Attempt:
        """Doubles and halves steps, alone and then in pairs, while that helps."""
        tried, pairs = {tuple(best.steps.items())}, False
        while True:
            found = [best]
            for steps in _neighbours(best.steps, best.longest, pairs):
                if (key := tuple(steps.items())) not in tried:
                    tried.add(key)
                    found.append(self._built(steps))
            last, best = best, min(found, key=lambda each: each.price)
            if best is last and pairs:
                return best
            pairs = best is last

    def best(self) -> Blocked:
        best = self._climbed(self._built({}))
        if self._kernel.may_share:
            # Without shares, few programs may have led to small blocks, which no one change mends.
            start = self._built(
                {axis: 2 * _FIRST_STEP for axis, step in best.steps.items() if step > 1}
                | {_SHARES: _FIRST_STEP}
            )
            best = min(best, self._climbed(start), key=lambda each: each.price)
        return Blocked(best.schedule, best.price, best.programs, frozenset(self._obstacles))


def _neighbours(
    steps: dict[_Axis, int], longest: dict[_Axis, int], pairs: bool
) -> Iterator[dict[_Axis, int]]:
    changes: list[dict[_Axis, float]]
    if pairs:
        changes = [{up: 2, down: 0.5} for up, down in permutations(longest, 2)]
        changes += [{one: 2, other: 2} for one, other in permutations(longest, 2) if one < other]
        changes += [{axis: factor} for axis in longest for factor in (16, 1 / steps[axis])]
    else:
        changes = [{axis: factor} for axis in longest for factor in (2, 0.5)]
    for change in changes:
        new = {
            axis: min(int(steps[axis] * factor), longest[axis]) for axis, factor in change.items()
        }
        if all(new.values()):
            yield steps | new


def best_blocks(kernel: Kernel, machine: Machine, model: GpuCostModel) -> Blocked:
    return _Search(kernel, machine, model).best()
