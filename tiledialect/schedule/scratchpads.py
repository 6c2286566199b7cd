"""What a schedule costs on a target whose units work in memories of their own.

A tile stays on the core from one op to the next. What enters or leaves a loop lies at home, except
for the accumulators of a sum, and the panels of a contraction's factors.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from math import inf
from typing import NamedTuple, TypeAlias

from tiledialect.geometry import Shape
from tiledialect.schedule.graph import Graph
from tiledialect.schedule.lengths import Length, parts, typical
from tiledialect.schedule.panels import Panels
from tiledialect.schedule.schedule import Member, Node, Outside, Panel, Schedule, Stage, Tensor
from tiledialect.schedule.timing import ScratchpadTiming
from tiledialect.target.assignment import Assignment, bytes_in
from tiledialect.target.description import Route, Target, Unit

# If the accumulators around an op leave it less than this, or than an eighth of a small memory,
# its tiles would be a few elements each, and the search gives those accumulators up.
_LEAST_TILES = 512
# An inner unit pads only its own smaller tiles, and chooses them to fit this share of a memory.
_PADDING_SHARE = 8
_Shapes: TypeAlias = tuple[tuple[Length, ...], ...]


class _Footprint(NamedTuple):
    needs: Counter[str]
    doubled: Counter[str]
    """The bytes that it needs with two buffers for each input."""
    results: int
    padded_at_home: int
    """The bytes of padded copies, where the unit reads from the home memory itself."""


def padding_room(target: Target, unit: Unit) -> int:
    """Returns the most bytes that an outer unit leaves free for its inner unit's padded copies."""
    pads = unit.inner and max(unit.inner.multiple) > 1 and unit.writes in unit.inner.reads
    return int(target.capacity(unit.writes)) // _PADDING_SHARE if pads else 0


def _padded_copies(
    target: Target, on: Assignment, unit: Unit, sizes: list[int], shapes: _Shapes, memory: str
) -> int:
    """Counts the bytes of the factors that `unit` reads from `memory`, and has to pad there."""
    on = on._replace(unit=unit)
    padded = on.padded(on.extents(target, sizes), [tuple(map(typical, each)) for each in shapes])
    return sum(
        bytes_in(target.memories[memory], padded[i].room, on.operands[i].width)
        for i in range(2 if on.groups and max(unit.multiple) > 1 else 0)
        if unit.read(i) == memory and padded[i].room != shapes[i]
    )


@lru_cache(maxsize=2**16)
def _footprint(
    target: Target,
    stage: Stage,
    sizes: tuple[Length, ...],
    shapes: _Shapes,
    is_summing: bool,
    adds_apart: bool,
) -> _Footprint:
    on = stage.assignment
    assert on is not None
    if is_summing and stage.total_bytes:
        on = on._replace(results=(on.results[0]._replace(width=stage.total_bytes),))
    extents = on.extents(target, list(map(typical, sizes)))
    own = (*shapes[: len(on.operands)], *shapes[len(stage.operands) :])
    padded = on.padded(extents, [tuple(map(typical, shape)) for shape in own])
    memory, results = target.memories[on.unit.writes], padded[len(on.operands) :]
    made = sum(bytes_in(memory, p.room, t.width) for p, t in zip(results, on.results, strict=True))
    needs, doubled, unit = on.needs(target, padded), on.needs(target, padded, 2), on.unit
    if adds_apart:
        memory, width = target.memories[target.general_unit.writes], on.results[0].width
        made = bytes_in(memory, results[0].room, width)
        # The running sum lies there, and this block's comes there from its unit.
        for each in (needs, doubled):
            each[memory.name] += 2 * made
    if unit.inner is not None:
        copies = _padded_copies(target, on, unit.inner, extents, own, unit.writes)
        needs[unit.writes] += min(copies, padding_room(target, unit))
        # The inner tiles are planned alone, so no other sum may wait among their accumulators.
        needs[unit.inner.writes] = int(target.capacity(unit.inner.writes))
    at_home = _padded_copies(target, on, unit, extents, own, target.home)
    return _Footprint(needs, doubled, made, at_home)


def _assembling(target: Target, node: Node) -> Counter[str]:
    """Counts the bytes of a piece on its way to the core, and of the result on its way back."""
    piece, whole = (tuple(map(typical, shape)) for shape in node.shapes[:2])
    memory, width = target.general_unit.writes, node.stage.results[0].element_bytes

    def along(route: Route | None, shape: Shape) -> Counter[str]:
        return Counter({m: bytes_in(target.memories[m], shape, width) for m in route or ()})

    loading = along(target.route(target.home, memory), piece) + along((memory,), whole)
    needs = loading | along(target.route(memory, target.home), whole)
    return needs if memory == target.home else needs - Counter({target.home: needs[target.home]})


def _contracts(stage: Stage) -> bool:
    return bool(stage.assignment and stage.assignment.groups)


def _doublings(needed: float, size: float) -> int:
    return 0 if size == inf else (max(int(needed) - 1, 0) // int(size)).bit_length()


class ScratchpadGraph(Graph):
    """Cycles are those of all cores together, idle ones too."""

    is_cached = False
    timing_class = ScratchpadTiming
    timing: ScratchpadTiming

    @property
    def _target(self) -> Target:
        return self.machine.target

    def footprint(self, node: Node) -> _Footprint:
        summing = node.is_summing, node.is_streamed and node.stage.adds_apart
        return _footprint(self._target, node.stage, node.sizes, node.shapes, *summing)

    def _accumulators(self, positions: Iterable[int]) -> Counter[str]:
        held = Counter(dict(self.problem.accumulators))
        for position in (each for each in positions if self.nodes[each].is_summing):
            held[self.made_in((position, 0))] += self.footprint(self.nodes[position]).results
        return held

    def accumulators_around(self, members: Sequence[Member]) -> tuple[tuple[str, int], ...]:
        others = set(self._summing).difference(member.node for member in members)
        return tuple(sorted(self._accumulators(others).items()))

    @cached_property
    def panels(self) -> Panels:
        return Panels(self)

    def panels_around(self, members: Sequence[Member]) -> list[tuple[Panel, ...]]:
        if not self.machine.keeps_panels:
            return super().panels_around(members)
        return list(self.panels.around(members))

    def panels_in(self, schedule: Schedule) -> tuple[tuple[int, Panel], ...]:
        found = list[tuple[int, Panel]]()
        for item in schedule.items if self.machine.keeps_panels else ():
            if isinstance(item, int):
                found += [(item, panel) for panel in self.panels.chosen.get(item, ())]
            else:
                found += [(item.members[i].node, panel) for i, panel in item.panels]
        return tuple(found)

    @cached_property
    def _summing(self) -> list[int]:
        return [position for position, node in enumerate(self.nodes) if node.is_summing]

    @cached_property
    def cannot_fit(self) -> bool:
        held = self._accumulators(self._summing).items()
        return any(size > self._target.capacity(name) for name, size in held) or any(
            self.excess(each, self._least_tiles(self.made_in((each, 0))))
            for each, node in enumerate(self.nodes)
            if node.stage.assignment and self._too_large(each) and not node.is_summing
        )

    def _least_tiles(self, memory: str) -> Counter[str]:
        return Counter({memory: int(min(_LEAST_TILES, self._target.capacity(memory) / 8))})

    def keeps_apart(self, position: int, users: Iterable[int], members: Iterable[int]) -> bool:
        """A loop holds the ops after a contraction, but none before it, and no way through home.

        Those before would be cut by rows alone, and so would the contraction before a reduction.
        A stream is the exception: its loop holds all from the scores to the division of the sums.
        """
        stage, pending, inside = self.nodes[position].stage, list(users), set(members)
        streams = any(self.nodes[each].stage.stream_part for each in inside)
        if stage.is_alias:
            # A panel is a part of a tensor that is there before the loop.
            is_factor = any(_contracts(self.nodes[user].stage) for user in pending)
            return self.machine.keeps_panels and is_factor and not streams
        if stage.stream_part:
            return False
        for user in pending:
            if self.nodes[user].stage.is_alias:
                pending += inside.intersection(self.users[user])
            elif (on := self.nodes[user].stage.assignment) is not None:
                route = self._target.route(self.made_in((position, 0)), on.unit.reads[0])
                is_far = stage.assignment and self._target.home in (route or ())[1:-1]
                if on.groups or (is_far and not streams):
                    return True
        stages = [self.nodes[each].stage for each in inside]
        reduces = any("reducing" in each.kinds and not _contracts(each) for each in stages)
        return reduces and _contracts(stage) and not streams

    def splits_stream(self, members: Sequence[Member]) -> bool:
        inside = {member.node for member in members}
        ends = [{top, *sums} for top, sums in self._waiting.items() if sums]
        return any(each & inside and not each <= inside for each in ends)

    def with_accumulators(self, position: int, needs: Counter[str]) -> Counter[str]:
        """Adds to a node's needs the accumulators of other sums, which wait meanwhile."""
        if self._summing or self.problem.accumulators:
            return needs + self._accumulators(set(self._summing) - {position})
        return needs

    def excess(self, position: int, needs: Counter[str]) -> int:
        needs = self.with_accumulators(position, needs)
        return sum([_doublings(size, self._target.capacity(name)) for name, size in needs.items()])

    def _too_large(self, position: int) -> int:
        node, target = self.nodes[position], self._target
        if node.stage.assignment is not None:
            needs, at_home = self.footprint(node).needs, self.footprint(node).padded_at_home
        elif node.stage.role == "assemble" and node.sources[1] is Outside.RECOMPUTED:
            # Outside of loops, a tile that fits the core goes straight to its place at home.
            is_direct = node.stage.starts_empty and not self.problem.depth
            shapes = node.shapes[:1] * 2 if is_direct else node.shapes
            needs, at_home = _assembling(target, node._replace(shapes=shapes)), 0
        else:
            return 0
        tiles = (n for i, shape in enumerate(node.shapes) if _is_held(node, i) for n in shape)
        names = {factor.name for length in tiles for factor in parts(length)[1]}
        excess = self.excess(position, needs) + _doublings(
            at_home, target.memories[target.home].size
        )
        return excess + len(names & self.machine.unbounded)

    def made_in(self, tensor: Tensor | Outside) -> str:
        if isinstance(tensor, tuple):
            node = self.nodes[self.root[tensor][0]]
            if node.is_streamed and node.stage.adds_apart:
                return self._target.general_unit.writes
            if node.stage.assignment is not None:
                return node.stage.assignment.unit.writes
            if node.stage.role == "assemble" and node.sources[1] is Outside.RECOMPUTED:
                return self._target.general_unit.writes
        return self._target.home


def _is_held(node: Node, place: int) -> bool:
    """Whether the tile of this operand or result is on the core."""
    on = node.stage.assignment
    if on is None or place >= len(node.sources):
        return place >= len(node.sources)
    return place < len(on.operands) and on.operands[place].memory is not None
