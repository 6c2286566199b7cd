"""Divides a block into kernels, from its last node to its first."""

from collections.abc import Hashable, Sequence, Set
from typing import NamedTuple, TypeAlias

from tiledialect.schedule.demand import Frontier
from tiledialect.schedule.gpu.blocks import Blocked, best_blocks
from tiledialect.schedule.gpu.fusion import Fusion, bytes_of, reduces, terms_of
from tiledialect.schedule.gpu.timing import Kernel, Load
from tiledialect.schedule.graph import Graph, arithmetic_of
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.schedule import (
    Cost,
    Loop,
    Member,
    Node,
    Outside,
    Placement,
    Problem,
    Schedule,
    Tensor,
)
from tiledialect.target.gpu_cost import GpuCostModel, Price

_MOST_CANDIDATES = 10
# This gives for each operand of each node the tensor whose memory it reads.
_Tensors: TypeAlias = Sequence[Sequence[Hashable]]


class _Candidate(NamedTuple):
    members: list[int]
    blocked: Blocked


class _Search:
    def __init__(
        self, problem: Problem, machine: Machine, tensors: _Tensors, shareable: Set[int]
    ) -> None:
        self._graph, self._machine, self._tensors = Graph(problem, machine), machine, tensors
        self._fusion, self._model = Fusion(self._graph), GpuCostModel(machine.target)
        self._shareable = shareable
        self._solved: dict[Kernel, Blocked] = {}

    def _kernel(self, members: list[int], needed: frozenset[Tensor]) -> Kernel:
        """Equal layers give equal kernels, which are solved once."""
        graph, fusion, places = self._graph, self._fusion, {n: i for i, n in enumerate(members)}
        nodes, loads, seen = list[Node](), list[Load](), set[object]()

        def is_loaded(source: Tensor | Outside) -> bool:
            if not isinstance(source, tuple):
                return source is Outside.SLOW
            if source[0] not in places:
                return source[0] not in fusion.generated
            return graph.nodes[source[0]].stage.is_alias and is_loaded(
                graph.nodes[source[0]].sources[0]
            )

        for place, position in enumerate(members):
            node, sources = graph.nodes[position], list[Tensor | Outside]()
            for operand, source in enumerate(node.sources):
                if is_loaded(source) and not node.stage.is_alias:
                    axis = (
                        fusion.contiguous_axis(source)
                        if isinstance(source, tuple)
                        else node.stage.row_axes[operand]
                    )
                    read = self._tensors[position][operand], node.stage.operands[operand].axes
                    loads.append(Load(place, operand, axis, read in seen))
                    seen.add(read)
                if isinstance(source, tuple):
                    source = (places[source[0]], source[1]) if source[0] in places else Outside.SLOW
                sources.append(source)
            is_needed = [(position, index) in needed for index in range(len(node.placements))]
            placements = tuple(
                [Placement.SLOW if each else Placement.TEMPORARY for each in is_needed]
            )
            nodes.append(node._replace(sources=tuple(sources), placements=placements, follows=None))
        may_share = all(each in self._shareable for each, _ in needed if each in places)
        return Kernel(Problem(tuple(nodes)), tuple(loads), may_share)

    def _blocked(self, members: list[int], needed: frozenset[Tensor]) -> Blocked:
        if (kernel := self._kernel(members, needed)) not in self._solved:
            self._solved[kernel] = best_blocks(kernel, self._machine, self._model)
        return self._solved[kernel]

    def _work(self, position: int) -> float:
        """Gives the cycles that the node takes in any kernel, without the launch and any store."""
        graph, model, node = self._graph, self._model, self._graph.nodes[position]
        if not reduces(node):
            return model.arithmetic_cycles(
                arithmetic_of(node) * node.stage.work.thread_instructions
            )
        stored = model.home_cycles(sum(bytes_of(graph, each) for each in graph.results[position]))
        cycles = self._blocked([position], graph.results[position]).price.cycles
        return cycles - model.launch_cycles - stored

    def _streamed(self, members: Sequence[int]) -> set[int]:
        """Finds the members of a stream, and the contractions that make its terms."""
        nodes = self._graph.nodes
        if not any(nodes[each].stage.stream_part == "maximum" for each in members):
            return set()
        return {i for i in members if nodes[i].stage.stream_part or nodes[i].stage.work.contraction}

    def _rank(
        self, candidate: _Candidate, frontier: Frontier, fusible: set[int]
    ) -> tuple[float, int, float]:
        """Prefers a kernel that fits, then one that streams most nodes, and then the fastest."""
        graph, model, (members, blocked) = self._graph, self._model, candidate
        cycles = blocked.price.cycles - sum(map(self._work, members))
        entering = {t for each in members for t in graph.inputs[each] if t[0] not in members}
        for tensor in set(map(self._fusion.origin, entering)) - frontier.needed:
            if tensor[0] in fusible and not self._fusion.is_free(tensor[0]):
                cycles += model.home_cycles(bytes_of(graph, tensor)) + model.launch_cycles
        return blocked.price.misfit, -len(self._streamed(members)), cycles

    def _best_kernel(self, frontier: Frontier, seeds: list[int]) -> _Candidate:
        """Compares the largest kernel with those that leave out its obstacles or its reductions."""
        fusion, nodes = self._fusion, self._graph.nodes
        pending, found = [(tuple(seeds), frozenset[int]())], dict[tuple[int, ...], _Candidate]()
        for own, excluded in pending:
            grown = fusion.grown(frontier, own, excluded)
            members = sorted(fusion.without_epilogues(frontier, list(own), grown))
            if tuple(members) in found:
                continue
            blocked = self._blocked(members, frontier.needed)
            found[tuple(members)] = _Candidate(members, blocked)
            kept = set() if blocked.price.misfit else self._streamed(members)
            if len(found) >= _MOST_CANDIDATES or kept:
                break
            obstacles = {members[each] for each in blocked.obstacles}.difference(own)
            reductions = {each for each in members if reduces(nodes[each])}.difference(own)
            choices = [reductions, obstacles, obstacles | reductions]
            choices += [{each} for each in sorted(obstacles | reductions)]
            pending += [(own[:1], excluded)] * (len(own) > 1)
            pending += [(own, excluded | each) for each in choices if each]
        if all(each.blocked.price.misfit for each in found.values()):
            found[()] = _Candidate(seeds[:1], self._blocked(seeds[:1], frontier.needed))
        fusible = fusion.grown(frontier, seeds, ())
        return min(found.values(), key=lambda each: self._rank(each, frontier, fusible))

    def _totals_apart(self, frontier: Frontier, whole: _Candidate) -> list[_Candidate]:
        """Splits a kernel after its largest reductions, if that is faster.

        Those reductions can then have more programs. The later kernel comes first.
        """
        graph, fusion, nodes = self._graph, self._fusion, self._graph.nodes
        reductions = [each for each in whole.members if reduces(nodes[each])]
        if not reductions or whole.blocked.programs >= self._model.cores:
            return [whole]
        largest = max(
            reductions,
            key=lambda i: (nodes[i].stage.stream_part == "maximum", arithmetic_of(nodes[i])),
        )
        totals = [i for i in reductions if terms_of(nodes[i]) == terms_of(nodes[largest])]
        early = set[int]().union(*[fusion.behind(each, whole.members) for each in totals])
        late = [each for each in whole.members if each not in early]
        if not late or not any(fusion.needs_kernel(each, frontier) for each in late):
            return [whole]
        before = frontier.before([Member(each, ()) for each in late], graph)
        seeds = [i for i in totals if all(map(before.has, graph.users[i]))]
        kept = {i for i in early if not reduces(nodes[i]) and graph.results[i] & before.needed}
        outside = {source for each in early for source, _ in graph.inputs[each]} - early
        first = sorted(fusion.grown(before, seeds, kept | outside))
        if not seeds or not self._streamed(whole.members) <= {*first}:
            return [whole]
        parts = [
            _Candidate(late, self._blocked(late, frontier.needed)),
            _Candidate(first, self._blocked(first, before.needed)),
        ]
        price = Price(*map(sum, zip(*[each.blocked.price for each in parts], strict=True)))
        return parts if price < whole.blocked.price else [whole]

    def schedule(self) -> Schedule:
        graph, fusion, items, cycles = self._graph, self._fusion, list[int | Loop](), 0.0
        frontier = Frontier(len(graph.nodes), frozenset(), graph.outputs)
        while frontier.end:
            ready = frontier.ready(graph)
            if free := [each for each in ready if not fusion.needs_kernel(each, frontier)]:
                items.append(free[0])
                frontier = frontier.before([Member(free[0], ())], graph)
                continue
            best = self._best_kernel(frontier, fusion.seeds(frontier, ready))
            for members, blocked in self._totals_apart(frontier, best):
                items += [_placed(item, members) for item in reversed(blocked.schedule.items)]
                cycles += blocked.price.cycles
                fusion.in_kernels.update(members)
                frontier = frontier.before([Member(each, ()) for each in members], graph)
        return Schedule(graph.problem, tuple(reversed(items)), Cost(cycles=cycles))


def _placed(item: int | Loop, members: list[int]) -> int | Loop:
    """Translates a kernel's own positions to those of the block."""
    if isinstance(item, int):
        return members[item]
    return item._replace(members=tuple([m._replace(node=members[m.node]) for m in item.members]))


def kernels_for(
    problem: Problem, machine: Machine, tensors: _Tensors, shareable: Set[int]
) -> Schedule:
    """`shareable` are the reductions of which several programs may each take a part."""
    return _Search(problem, machine, tensors, shareable).schedule()
