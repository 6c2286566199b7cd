"""Which parts of a contraction's factors stay on the core while loops read tiles of them.

A panel is all that a loop reads of one factor. It is copied once before that loop, into the first
memory on the factor's way. With loops over `i`, `j` and `k`, the panel `a[i, :]` before the loop
over `j` spares all but one copy of each tile of `a`. For a convolution, it also spares the overlap
of neighbouring windows. The sums of an outer unit are a panel for the loops that finish them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

from tiledialect.schedule.lengths import parts, typical
from tiledialect.schedule.schedule import Member, Node, Outside, Panel
from tiledialect.target.assignment import bytes_in

if TYPE_CHECKING:
    from tiledialect.schedule.scratchpads import ScratchpadGraph

# A panel takes the room of second buffers, so it has to move less than this share of its tiles.
_WORTHWHILE_SHARE = 0.95


class Panels:
    """Lists the possible panels on the way into each loop, and chooses in the innermost body."""

    def __init__(self, graph: ScratchpadGraph) -> None:
        self._graph, self._target = graph, graph.machine.target

    def _tile(self, node: Node, operand: int) -> Panel | None:
        """Describes the node's own tile as a panel, if that would take a copy of bounded size."""
        on, shape = node.stage.assignment, node.shapes[operand]
        assert on is not None
        tile, home = on.operands[operand], self._target.home
        route = self._target.route(home, tile.memory or home) or ()
        names = {factor.name for length in shape for factor in parts(length)[1]}
        if not route[1:] or names & self._graph.machine.unbounded:
            return None
        sizes = tuple(map(typical, shape))
        size = bytes_in(self._target.memories[route[1]], sizes, tile.width)
        return Panel(operand, self._graph.problem.depth, route[1], sizes, size)

    def _new(self, node: Node, operand: int) -> Panel | None:
        """Gives the panel of a loop that begins here, for a factor or for an outer unit's sums."""
        graph, source, on = self._graph, node.sources[operand], node.stage.assignment
        if on and on.groups:
            return self._tile(node, operand) if operand < 2 else None
        if isinstance(source, tuple) and graph.problem.depth and graph.root[source] == source:
            maker = graph.nodes[source[0]].stage.assignment
            if maker and maker.unit.inner and (tile := self._tile(node, operand)):
                return tile._replace(is_there=True) if tile.memory == maker.unit.writes else None
        return None

    def _needs_of_others(self, positions: Container[int]) -> Counter[str]:
        """Gives each memory the most bytes that any other node takes of it."""
        graph, most = self._graph, Counter[str]()
        for position, node in enumerate(graph.nodes):
            if node.stage.assignment is not None and position not in positions:
                most |= graph.with_accumulators(position, graph.footprint(node).needs)
        return most

    def around(self, members: Sequence[Member]) -> Iterator[tuple[Panel, ...]]:
        """Yields the panels that each member could read in a new loop, for its first iteration."""
        graph, inside = self._graph, {member.node for member in members}
        # Cores that share a loop have no memory in common.
        has_one_core = (graph.problem.cores if graph.problem.depth else self._target.cores) == 1
        for member in members:
            node, found = graph.nodes[member.node], list[Panel]()
            on = node.stage.assignment
            for operand, source in enumerate(node.sources[: len(on.operands)] if on else ()):
                is_inside = isinstance(source, tuple) and source[0] in inside
                if is_inside or source is Outside.RECOMPUTED or not has_one_core:
                    continue
                found += (outer := [each for each in node.panels if each.operand == operand])
                if (new := self._new(node, operand)) and all(p.shape != new.shape for p in outer):
                    found.append(new)
            others = self._needs_of_others(inside) if node.panels else Counter()
            for position, panel in enumerate(found):
                # An earlier copy waits while the other nodes run. Sums had room beside those.
                if panel.depth < graph.problem.depth and not panel.is_there:
                    found[position] = panel._replace(beside=max(panel.beside, others[panel.memory]))
            yield tuple([p for p in found if p.bytes + p.beside < self._target.capacity(p.memory)])

    def growth(self, node: Node, panels: Sequence[Panel], buffers: int = 1) -> Counter[str]:
        """Counts the bytes that panels take beyond so many buffers for the tiles they replace."""
        more = Counter[str]()
        for panel in panels:
            tile = self._tile(node, panel.operand)
            more[panel.memory] += panel.bytes - buffers * (tile.bytes if tile else 0)
        return more

    def _choices(self, node: Node) -> list[tuple[Panel, ...]]:
        """Lists the combinations with at most one panel for each factor, the fastest first."""
        timing, options = self._graph.timing, list[list[tuple[float, Panel | None]]]()
        for operand in dict.fromkeys(each.operand for each in node.panels):
            tile = self._tile(node, operand)
            assert tile is not None
            plain = timing.panel_cycles(node, tile)
            options.append([(0, None)])
            for panel in (each for each in node.panels if each.operand == operand):
                if panel.is_there or panel.bytes < _WORTHWHILE_SHARE * panel.runs * tile.bytes:
                    options[-1].append((timing.panel_cycles(node, panel) - plain, panel))
        ranked = sorted(product(*options), key=lambda each: sum([cycles for cycles, _ in each]))
        return [tuple([panel for _, panel in each if panel]) for each in ranked]

    @cached_property
    def chosen(self) -> dict[int, tuple[Panel, ...]]:
        """Gives each node the best panels that fit, if the body gets no further loop.

        If it needs one, its tiles will shrink, and so only the panels themselves have to fit.
        """
        graph, taken, found = self._graph, Counter[str](), dict[int, tuple[Panel, ...]]()
        for position, node in enumerate(graph.nodes):
            if not node.panels:
                continue
            own = graph.with_accumulators(position, graph.footprint(node).needs)
            others = self._needs_of_others({position})
            is_final = all(size <= self._target.capacity(name) for name, size in own.items())
            for panels in self._choices(node):
                held, more = taken.copy(), self.growth(node, panels)
                for panel in panels:
                    held[panel.memory] += panel.bytes
                needs = [(p.memory, held[p.memory] + p.beside) for p in panels]
                for name in held if is_final else ():
                    needs.append((name, taken[name] + own[name] + more[name]))
                    needs.append((name, held[name] + others[name]))
                if all(size <= self._target.capacity(name) for name, size in needs):
                    found[position], taken = panels, held
                    break
        return found
