"""Parts a block into regions, gives each its step, and does the same inside each."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import gcd, inf, isqrt, lcm
from typing import TypeAlias

from tiledialect.geometry.tile_search import Problem, best_tile
from tiledialect.limits import MAX_NESTED_REGIONS
from tiledialect.ops import MoveOp
from tiledialect.passes.regions.graph import Node, Part, assumed
from tiledialect.passes.regions.growth import Growth, best_region, moves_before, own_nest
from tiledialect.symbolic.expr import Dim

Parts: TypeAlias = dict[Node, Part]
# Of a group's room, what is kept free for a region inside it.
_RESERVED = 0.25
# Bounds how often a region is planned anew.
_LEAST_SHRINK = 0.75
# Below this, a step of 1 with static shapes is worth more than a larger one with a short last trip.
_LEAST_RAGGED_STEP = 4


@dataclass
class Region:
    """One loop. Each trip takes `step` of the growth's units."""

    growth: Growth
    step: int
    scales: dict[Node, dict[int, Dim]]
    """For each loop that is cut, how many of its indices make a unit."""
    body: list[Item]
    parts: Parts
    """Its nodes, on the tiles of one group."""

    @property
    def held(self) -> int:
        """The most bytes of its tiles that are alive at once, without those of regions inside."""
        return max(_live_bytes(list(map(nodes_in, self.body)), self.parts))

    @property
    def reduces(self) -> bool:
        seed = self.growth.seed
        return seed.whole.space.kinds[self.growth.members[seed][0]] == "reducing"

    @property
    def nest(self) -> list[Region]:
        """It, and the regions inside that make one `scf.forall` with it."""
        regions = [self]
        while len(body := regions[-1].body) == 1 and isinstance(inner := body[0], Region):
            cut = [
                (node, loop)
                for each in regions
                for node in each.scales
                for loop in each.scales[node]
            ]
            if (
                self.reduces
                or inner.reduces
                or any(loop in inner.scales[node] for node, loop in cut)
            ):
                break
            regions.append(inner)
        return regions


Item: TypeAlias = Part | Region


def nodes_in(item: Item) -> Collection[Node]:
    return [item.node] if isinstance(item, Part) else item.scales.keys()


def _live_bytes(
    groups: Sequence[Collection[Node]], parts: Parts, with_outputs: bool = True
) -> list[int]:
    """While each group of nodes runs: the bytes of the results that pass between groups."""
    place = {node: position for position, nodes in enumerate(groups) for node in nodes}
    changes, kept_until = [0] * (len(groups) + 2), dict[tuple[Node, int], int]()
    for position, nodes in reversed(list(enumerate(groups))):
        for node in nodes:
            for index, users in enumerate(node.users):
                ends = [place.get(user, len(groups)) for user in users]  # type: ignore[arg-type]
                last = max([kept_until.get((node, index), position), *ends])
                if len(nodes) == 1 and node.aliased is not None:
                    for operand, *source in node.reads:
                        if operand == node.aliased:
                            key = source[0], source[1]
                            kept_until[key] = max(last, kept_until.get(key, 0))  # type: ignore[index, arg-type]
                elif (last > position or len(nodes) == 1) and (with_outputs or last < len(groups)):
                    size = parts[node].bytes(node.first_result + index)
                    changes[position] += size
                    changes[last + 1] -= size
    return list(accumulate(changes[: len(groups)]))


def _peak(parts: Parts, nodes: Collection[Node], with_outputs: bool = True) -> int:
    return max(_live_bytes([[node] for node in nodes], parts, with_outputs), default=0)


def _nested_peak(items: Sequence[Item], parts: Parts, counted: Collection[Node]) -> int:
    """Of some nodes' results, also inside regions."""
    groups = [[node for node in nodes_in(item) if node in counted] for item in items]
    return max(
        taken + (_nested_peak(item.body, item.parts, counted) if isinstance(item, Region) else 0)
        for item, taken in zip(items, _live_bytes(groups, parts), strict=True)
    )


def _largest_step(units: int, limit: int, may_be_ragged: bool) -> int:
    """A divisor, unless that wastes half of the limit. Then all groups are about as large."""
    small = [n for n in range(1, min(limit, isqrt(units), 2**16) + 1) if units % n == 0]
    divisor = max(n for each in small for n in (each, units // each) if n <= limit)
    if 2 * divisor > limit or limit < _LEAST_RAGGED_STEP or not may_be_ragged:
        return divisor
    return -(-units // -(-units // limit))


def _step_within(growth: Growth, share: float) -> int:
    """The step at which a group is at most this share of the whole."""
    limit = max(int(min(share, 1) * assumed(growth.units)), 1)
    if not isinstance(growth.units, int):
        return 1 << limit.bit_length() - 1
    may_be_ragged = not any(node.needs_static_tiles for node in growth.members)
    return _largest_step(growth.units, limit, may_be_ragged)


def _scales(growth: Growth, parts: Parts) -> dict[Node, dict[int, Dim]]:
    def scale(size: Dim) -> Dim:
        return 1 if size == growth.units else size // growth.units

    return {
        node: {loop: scale(parts[node].sizes[loop]) for loop in loops}
        for node, loops in reversed(growth.members.items())
    }


def _cut(growth: Growth, parts: Parts, step: int, settles: bool) -> Parts:
    return {
        node: parts[node].cut({loop: step * scale for loop, scale in scales.items()}, settles)
        for node, scales in _scales(growth, parts).items()
    }


def _stated_step(growth: Growth, parts: Parts) -> int | None:
    """The smallest group that is made of whole tiles of each op that has a tile shape."""
    steps = [
        wanted[loop] // gcd(wanted[loop], scale if isinstance(scale, int) else 0)
        for node, scales in _scales(growth, parts).items()
        for loop, scale in scales.items()
        if (wanted := parts[node].wanted) is not None
    ]
    if not steps:
        return None
    step, units = lcm(*steps), growth.units
    is_even = isinstance(units, int) and units % step == 0
    if not is_even and any(node.needs_static_tiles for node in growth.members):
        return assumed(units) if isinstance(units, int) else 1
    return min(step, units) if isinstance(units, int) else step


class Planner:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.causes: dict[Node, str] = {}
        """Why a result that passes from one region to another is not made in the latter."""
        self.too_large: dict[Node, int] = {}
        """The ops of which no tile fits, and the bytes of the one that they get."""

    def _partition(self, parts: Parts) -> list[Growth]:
        """From the last op back, so that each value is made as late as it can be."""
        growths, later = [], set[Node]()
        for seed in reversed(parts):
            if seed not in later:
                growth = best_region(seed, parts, later)
                if not growth.units and not parts[seed].fits(self.budget):
                    growth.members = moves_before(seed, parts)
                growths.append(growth)
                later.update(growth.members)
        return growths[::-1]

    def arrange(self, parts: Parts, room: int | None = None, depth: int = 0) -> list[Item]:
        """`room` is for all tiles that are alive at once. Else each region has the budget."""
        if depth >= MAX_NESTED_REGIONS or self._fits(parts, room or self.budget):
            large = [part for part in parts.values() if not part.fits(self.budget)]
            self.too_large |= {part.node: part.total_bytes for part in large}
            return list(parts.values())
        growths, items = self._partition(parts), list[Item]()
        live = _live_bytes([growth.members for growth in growths], parts)
        for growth, taken in zip(growths, live, strict=True):
            self.causes |= growth.causes
            left = self.budget if room is None else max(room - taken, int(room * _RESERVED), 1)
            members = {node: parts[node] for node in reversed(growth.members)}
            if self._fits(members, left):
                items += members.values()
            elif growth.units:
                step, fits = self._step(growth, members, left)
                items += self._looped(growth, members, step, left if fits else None, depth)
            else:
                items += self._alone(growth.seed, members, depth)
        return items

    def _fits(self, parts: Parts, room: int) -> bool:
        """Whether they need no loop."""
        ops_fit = all(part.fits(self.budget) for part in parts.values())
        return ops_fit and _peak(parts, parts, with_outputs=False) <= room

    def _step(self, growth: Growth, parts: Parts, room: int) -> tuple[int, bool]:
        """The largest that fits, and whether any does."""
        if (stated := _stated_step(growth, parts)) is not None:
            return stated, False
        cut = {node: part for node, part in parts.items() if growth.members[node]}
        share, unit = room / max(_peak(cut, cut), 1), 1 / assumed(growth.units)
        for node, part in parts.items():
            moving = [i for i in range(len(part.shapes)) if part.axes(i, growth.members[node])]
            varying = min(sum(map(part.bytes, moving)), part.total_bytes)
            left = self.budget - (part.total_bytes - varying)
            # An op whose weights take most of the budget gets a loop of its own in any case.
            share = min(
                share, 0 if left < self.budget * _RESERVED else left / varying if varying else inf
            )
        if share < unit:
            inside = self._partition(_cut(growth, parts, assumed(growth.units), settles=True))
            groups = [[node for node in each.members if node in cut] for each in inside]
            share = min(
                room * (1 - _RESERVED * (len(nodes) > 1)) / max(taken, 1)
                for nodes, taken in zip(groups, _live_bytes(groups, parts), strict=True)
            )
        return _step_within(growth, share), share >= unit

    def _looped(
        self, growth: Growth, parts: Parts, step: int, room: int | None, depth: int
    ) -> list[Item]:
        # Only where a group is one unit can a region inside have finer ones: 3 key heads, 9 heads.
        inside = _cut(growth, parts, step, settles=step > 1)
        body = self.arrange(inside, room, depth + (step != growth.units))
        if room is not None and step > 1:
            # The regions inside cannot shorten this axis, so they may need a smaller step of it.
            cut = {node for node, loops in growth.members.items() if loops}
            if (needed := _nested_peak(body, inside, cut)) > room:
                share = step / assumed(growth.units) * min(room / needed, _LEAST_SHRINK)
                return self._looped(growth, parts, _step_within(growth, share), room, depth)
        return body if step == growth.units else _with_loop(growth, parts, inside, step, body)

    def _alone(self, seed: Node, parts: Parts, depth: int) -> list[Item]:
        """The loops of one op that is too large, and the moves before it."""
        part = parts[seed]
        if part.wanted is None:
            part = part._replace(wanted=self._best_steps(part))
        parts = parts | {seed: part}
        if not part.pending:
            before = {node: each for node, each in parts.items() if node is not seed}
            return [*self.arrange(before, None, depth), part]
        assert part.wanted is not None
        kinds = seed.whole.space.kinds
        loop = min(part.pending, key=lambda loop: (kinds[loop] == "reducing", loop))
        growth, step = own_nest(seed, loop, parts, ()), part.wanted[loop]
        inside = _cut(growth, parts, step, settles=True)
        before = {node: each for node, each in parts.items() if node not in inside}
        body = self._alone(seed, inside, depth + 1)
        return [*self.arrange(before, None, depth), *_with_loop(growth, parts, inside, step, body)]

    def _best_steps(self, part: Part) -> Mapping[int, int]:
        node, tileable = part.node, part.tileable
        sizes = tuple(map(assumed, part.sizes))
        problem = Problem(
            tileable.space,
            tuple([tuple(map(assumed, shape)) for shape in part.shapes]),
            tuple(node.widths),
            tuple([tileable.may_loop_over(loop) for loop in range(len(sizes))]),
            (frozenset(),) * len(sizes),
            tileable.total_bytes,
        )
        if isinstance(node.op, MoveOp):
            return {}
        tile, needed = best_tile(problem, self.budget)
        if needed > self.budget:
            self.too_large[node] = needed
        return {
            loop: step
            for loop, (step, size) in enumerate(zip(tile, part.sizes, strict=True))
            if step < assumed(size) and not (node.needs_static_tiles and size % step != 0)
        }


def _with_loop(
    growth: Growth, parts: Parts, inside: Parts, step: int, body: Sequence[Item]
) -> list[Item]:
    """The region, after the moves that no loop in it cuts: those are made once."""
    before, kept, made = list[Item](), list[Item](), set[Node]()
    for item in body:
        nodes = nodes_in(item)
        if any(growth.members[n] or any(p in made for _, p, _ in n.reads) for n in nodes):
            kept.append(item)
            made.update(nodes)
        else:
            before.append(item)
    growth.members = {node: loops for node, loops in growth.members.items() if node in made}
    return [*before, Region(growth, step, _scales(growth, parts), kept, inside)]
