"""What a schedule costs on a target whose units work in memories of their own.

A tile stays on the core from one op to the next. What enters or leaves a loop lies at home, except
for the accumulators of a sum.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from math import ceil, inf, prod
from typing import NamedTuple

from tiledialect.schedule.cost import LINE_BYTES, Graph, row_of
from tiledialect.schedule.lengths import Length, count, parts, typical
from tiledialect.schedule.schedule import Loop, Member, Node, Outside, Stage, Tensor
from tiledialect.target.assignment import bytes_in
from tiledialect.target.description import CYCLES_PER_OP, Target

# Of the shorter of work and copies, this share still counts where they overlap.
_UNHIDDEN = 0.25
# Beside the accumulators around it, an op has no use for fewer bytes.
_LEAST_TILES = 512


class _Footprint(NamedTuple):
    needs: Counter[str]
    doubled: Counter[str]
    """With two buffers for each input."""
    results: int
    cycles: float


@lru_cache(maxsize=2**16)
def _footprint(
    target: Target,
    stage: Stage,
    sizes: tuple[Length, ...],
    shapes: tuple[tuple[Length, ...], ...],
    is_summing: bool,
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
    cycles = prod(extents) * on.instructions / on.unit.per_cycle
    return _Footprint(on.needs(target, padded), on.needs(target, padded, 2), made, cycles)


def _contracts(stage: Stage) -> bool:
    return bool(stage.assignment and stage.assignment.groups)


def _doublings(needed: float, size: float) -> int:
    return 0 if size == inf else (max(int(needed) - 1, 0) // int(size)).bit_length()


class ScratchpadGraph(Graph):
    """Cycles are those of all cores together, idle ones too."""

    is_cached = False

    @property
    def _target(self) -> Target:
        assert self.machine.target is not None
        return self.machine.target

    def _footprint(self, node: Node) -> _Footprint:
        return _footprint(self._target, node.stage, node.sizes, node.shapes, node.is_summing)

    def _accumulators(self, positions: Iterable[int]) -> Counter[str]:
        held = Counter(dict(self.problem.accumulators))
        for node in (self.nodes[each] for each in positions if self.nodes[each].is_summing):
            assert node.stage.assignment is not None
            held[node.stage.assignment.unit.writes] += self._footprint(node).results
        return held

    def accumulators_around(self, members: Sequence[Member]) -> tuple[tuple[str, int], ...]:
        others = set(self._summing).difference(member.node for member in members)
        return tuple(sorted(self._accumulators(others).items()))

    @cached_property
    def _summing(self) -> list[int]:
        return [position for position, node in enumerate(self.nodes) if node.is_summing]

    @cached_property
    def cannot_fit(self) -> bool:
        held = self._accumulators(self._summing).items()
        return any(size > self._target.capacity(name) for name, size in held) or any(
            self._excess(each, self._least_tiles(self._made_in((each, 0))))
            for each, node in enumerate(self.nodes)
            if node.stage.assignment and self._too_large(each) and not node.is_summing
        )

    def _least_tiles(self, memory: str) -> Counter[str]:
        return Counter({memory: int(min(_LEAST_TILES, self._target.capacity(memory) / 8))})

    def keeps_apart(self, position: int, users: Iterable[int], members: Iterable[int]) -> bool:
        """A loop holds the ops after a contraction, but none before it, and no way through home.

        Those before would be cut by rows alone, and so would the contraction before a reduction.
        """
        if (stage := self.nodes[position].stage).is_alias:
            return False
        pending, inside = list(users), set(members)
        for user in pending:
            if self.nodes[user].stage.is_alias:
                pending += inside.intersection(self.users[user])
            elif (on := self.nodes[user].stage.assignment) is not None:
                route = self._target.route(self._made_in((position, 0)), on.unit.reads[0])
                if on.groups or (stage.assignment and self._target.home in (route or ())[1:-1]):
                    return True
        stages = [self.nodes[each].stage for each in inside]
        reduces = any("reducing" in each.kinds and not _contracts(each) for each in stages)
        return reduces and _contracts(stage)

    def _excess(self, position: int, needs: Counter[str]) -> int:
        if self._summing or self.problem.accumulators:
            needs = needs + self._accumulators(set(self._summing) - {position})
        return sum([_doublings(size, self._target.capacity(name)) for name, size in needs.items()])

    def _too_large(self, position: int) -> int:
        node, target = self.nodes[position], self._target
        if node.stage.assignment is not None:
            needs = self._footprint(node).needs
        elif node.stage.role == "assemble" and node.sources[1] is Outside.RECOMPUTED:
            memory = target.memories[target.general_unit.writes]
            shapes, width = node.shapes[:2], node.stage.results[0].element_bytes
            sizes = [bytes_in(memory, tuple(map(typical, shape)), width) for shape in shapes]
            needs = Counter({memory.name: sum(sizes)})
        else:
            return 0
        tiles = (n for i, shape in enumerate(node.shapes) if _is_held(node, i) for n in shape)
        names = {factor.name for length in tiles for factor in parts(length)[1]}
        return self._excess(position, needs) + len(names & self.machine.unbounded)

    def _copy(self, source: str, to: str, node: Node, place: int, width: int) -> float:
        """Of an operand or a result. At home, each row begins inside a line."""
        route = self._target.route(source, to) or ()
        waste = LINE_BYTES / 2 / row_of(node, place) * (self._target.home in route)
        return count(node.shapes[place]) * (width + waste) * self._target.cycles_per_byte(route)

    def _made_in(self, tensor: Tensor | Outside) -> str:
        if isinstance(tensor, tuple):
            node = self.nodes[self.root[tensor][0]]
            if node.stage.assignment is not None:
                return node.stage.assignment.unit.writes
            if node.stage.role == "assemble" and node.sources[1] is Outside.RECOMPUTED:
                return self._target.general_unit.writes
        return self._target.home

    def _cycles(self, position: int) -> tuple[float, float]:
        node, home = self.nodes[position], self._target.home
        if (on := node.stage.assignment) is None:
            if node.stage.role != "assemble":
                return 0, 0
            unit, width = self._target.general_unit, node.stage.results[0].element_bytes
            loaded = self._copy(self._made_in(node.sources[0]), unit.writes, node, 0, width)
            stored = self._copy(unit.writes, home, node, 0, width) * any(node.placements)
            return (CYCLES_PER_OP + loaded + stored) * self._cores, 0
        footprint, copies = self._footprint(node), 0.0
        for place, (tile, source) in enumerate(zip(on.operands, node.sources, strict=False)):
            if tile.memory and source is not Outside.RECOMPUTED:
                if not (tile.is_updated and node.is_summing):
                    copies += self._copy(
                        self._made_in(source), tile.memory, node, place, tile.width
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
        overlaps = self.problem.depth and not self._excess(position, footprint.doubled)
        return (least if overlaps else work + copies) * self._cores, least

    @property
    def _cores(self) -> float:
        return self.problem.cores if self.problem.depth else self._target.cores

    def cores_for(self, members: Sequence[Member]) -> float:
        is_outermost = not self.problem.depth or len(members) == len(self.nodes)
        return self._cores if is_outermost and not any(m.is_carried for m in members) else 1

    def loop_cycles(self, loop: Loop, cycles: float) -> float:
        """With the ways through home that the ops on either side of its edge do not count."""
        home, inside = self._target.home, {member.node for member in loop.members}
        entering = {t for node in inside for t in self.inputs[node] if t[0] not in inside}
        leaving = [(m.node, index) for m in loop.members for index in m.outputs]
        carried = {member.node for member in loop.members if member.is_carried}
        for tensor in (*entering, *leaving):
            node, memory = self.nodes[tensor[0]], self._made_in(tensor)
            is_output = bool(node.placements[tensor[1]])
            if is_output == (tensor[0] in carried) and not node.is_summing:
                width = node.stage.results[tensor[1]].element_bytes
                cycles += self._copy(memory, home, node, len(node.sources) + tensor[1], width)
        cycles *= self._cores / self.cores_for(loop.members)
        if self.problem.depth or not loop.is_parallel:
            return cycles
        # The last round may leave cores idle.
        iterations = prod([ceil(typical(each.units) / each.step) for each in loop.perfect_nest])
        return cycles * ceil(iterations / self._cores) / max(iterations / self._cores, 1)


def _is_held(node: Node, place: int) -> bool:
    """Whether the tile of this operand or result is on the core."""
    on = node.stage.assignment
    if on is None or place >= len(node.sources):
        return place >= len(node.sources)
    return place < len(on.operands) and on.operands[place].memory is not None
