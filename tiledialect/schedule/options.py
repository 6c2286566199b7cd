"""The loops that could end at a frontier."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tiledialect.schedule.bodies import tail_bytes
from tiledialect.schedule.demand import Frontier, Growth, Overlap, own_loops, related_loops
from tiledialect.schedule.graph import Graph, work_of
from tiledialect.schedule.lengths import Length
from tiledialect.schedule.schedule import Member


class Option(NamedTuple):
    """A loop that has no step yet."""

    members: tuple[Member, ...]
    units: Length
    before: Frontier
    held: int
    """The bytes that are alive around it."""
    saved: int
    """The bytes of the tensors that it keeps from being whole."""


def held_around(graph: Graph, members: Sequence[Member], after: Frontier, before: Frontier) -> int:
    """Returns the bytes that are alive while a loop runs, apart from those of its body."""
    held = graph.live(after.needed | before.needed)
    if any(member.kept for member in members):
        return held + sum([tail_bytes(graph.nodes[each.node], each) for each in members])
    if len(members) == len(graph.nodes) and not any(member.is_carried for member in members):
        # It joins the loop around it in one `scf.forall`, and writes to that loop's outputs.
        held -= sum(graph.copied_outputs.values())
    return held


class Options:
    """Lists the loops of one graph. With `all_ends`, one may begin at any node that can join it."""

    def __init__(self, graph: Graph, all_ends: bool) -> None:
        self._graph, self._all_ends = graph, all_ends
        self._related: dict[tuple[int, int], tuple[int, int]] = {}
        self._known: dict[Frontier, list[Option]] = {}

    def at(self, frontier: Frontier) -> list[Option]:
        if frontier not in self._known:
            found = {o.members: o for g in self._growths(frontier) for o in self._ends(frontier, g)}
            self._known[frontier] = list(found.values())
        return self._known[frontier]

    def _growths(self, frontier: Frontier) -> Iterator[Growth]:
        graph, (seed, *ready) = self._graph, frontier.ready(self._graph)
        for loop in own_loops(graph.nodes[seed]):
            siblings = self._siblings(seed, loop, ready)
            for seeds in [{seed: loop}, *[{seed: loop} | siblings] * bool(siblings)]:
                if not graph.is_cached:
                    yield Growth(graph, frontier, seeds, Overlap.KERNEL)
                    if not graph.machine.fuses_kernels:
                        continue
                yield (growth := Growth(graph, frontier, seeds, Overlap.REPEAT))
                members = growth.members.values()
                if any(
                    not m.spans or (m.is_copy and work_of(graph.nodes[m.node])) for m in members
                ):
                    yield Growth(graph, frontier, seeds, Overlap.HALO)
                if graph.is_cached and any(
                    span.after > span.before and not span.may_be_empty
                    for m in members
                    for _, span in m.spans
                ):
                    yield Growth(graph, frontier, seeds, Overlap.SLIDE)

    def _siblings(self, seed: int, loop: int, ready: list[int]) -> dict[int, int]:
        """Finds the other nodes that could end the same loop, each with the loop that is cut."""
        if ready and not self._related:
            self._related = related_loops(self._graph)
        return {
            node: own
            for node in ready
            for own in reversed(own_loops(self._graph.nodes[node]))
            if self._related.get((node, own)) == self._related.get((seed, loop), ())
        }

    def _ends(self, frontier: Frontier, growth: Growth) -> Iterator[Option]:
        """Yields two ends for each run of members with the same units and halo.

        At one, the fewest bytes are alive. The other also gets credit for each tensor that the loop
        keeps from being whole.
        """
        graph, members = self._graph, list(growth.members.values())
        ends: dict[object, tuple[int, int, int]] = {}
        needed, halo, saved, outer = set(frontier.needed), 0, 0, 0
        holders = Counter([graph.root[tensor] for tensor in needed])
        live = graph.live(needed)
        for end, (member, units) in enumerate(zip(members, growth.units, strict=True), 1):
            made = graph.results[member.node]
            freed = needed & (made - frontier.needed if member.is_copy else made)
            inputs = graph.inputs[member.node]
            for change, tensors in ((-1, freed), (1, set(inputs) - needed)):
                for tensor in tensors:
                    holders[root := graph.root[tensor]] += change
                    live += change * graph.bytes[root] * (holders[root] == (change > 0))
            needed -= freed
            needed.update(inputs)
            saved += sum([graph.bytes[each] for each in made - frontier.needed])
            halo = max(
                [halo + member.kept, *[span.after - span.before for _, span in member.spans]]
            )
            if growth.slides and not halo:
                continue
            outer += graph.is_outer(member.node)
            key = end if self._all_ends or end == 1 else (units, halo, bool(outer))
            for measure, rank in enumerate((live, live - saved)):
                found = rank, -end, saved
                ends[key, measure] = min(ends.get((key, measure), found), found)
        for end, saved in dict.fromkeys(each[1:] for each in ends.values()):
            inside = tuple(sorted(members[:-end]))
            before = frontier.before(inside, graph)
            held = held_around(graph, inside, frontier, before)
            yield Option(inside, growth.units[-end - 1], before, held, saved)
