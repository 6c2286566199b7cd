"""Grows a region backwards from one op: all that can make its tiles inside one loop.

The loop cuts the same fraction out of each tensor, along one axis. A reshape passes it on between
two axes that begin at the same place in memory: [4, 197, 768] and [788, 768] in quarters, and only
inside that loop, as [1, 197, 768] and [197, 768], by rows.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush
from math import gcd, prod

from tiledialect.diagnostics import location_of
from tiledialect.interfaces import name_of
from tiledialect.ops import ReshapeOp
from tiledialect.passes.regions.graph import Node, Part
from tiledialect.symbolic.expr import Dim, Dims, Sum


class _Refused(Exception):
    """The message says why a node stays out of the region."""


@dataclass
class Growth:
    seed: Node
    units: Dim = 0
    """The most groups that the loop could have."""
    members: dict[Node, tuple[int, ...]] = field(default_factory=dict)
    """The loops that are cut, users first. A move without any is made again in each group."""
    causes: dict[Node, str] = field(default_factory=dict)
    """Why a producer of a member is none itself."""

    def outputs(self, node: Node) -> list[int]:
        """The results of a member that are needed after the loop."""
        return [i for i, users in enumerate(node.users) if not all(map(self.has, users))]

    def has(self, node: Node | None) -> bool:
        return node in self.members


def _described(node: Node) -> str:
    return f"the {name_of(node.op)} at {location_of(node.op)}"


def _partner(shape: Dims, axis: int, other: Dims) -> int | None:
    """The axis on the other side of a reshape that begins where this one does."""
    outside, before = prod(shape[:axis]), 1
    for candidate, size in enumerate(other):
        if size != 1 and before == outside:
            return candidate
        before *= size  # type: ignore[assignment]
    return None


def _loops_for(part: Part, loop: int, is_own_nest: bool) -> tuple[int, ...]:
    """What has to be cut together with this loop."""
    node, space = part.node, part.node.whole.space
    if space.kinds[loop] != "parallel" or not node.whole.may_loop_over(loop):
        raise _Refused(f"{_described(node)} cannot be cut along the axis that its users are")
    if not is_own_nest and loop in part.settled:
        raise _Refused(f"{_described(node)} has its tile size along that axis already")
    if not is_own_nest and part.wanted is not None and loop not in part.wanted:
        raise _Refused(f"the tile.shape of {_described(node)} leaves that axis whole")
    if node.needs_static_tiles and (is_own_nest or not isinstance(part.sizes[loop], int)):
        raise _Refused(f"{_described(node)} has to state the shape of each tile")
    if not isinstance(node.op, ReshapeOp):
        return (loop,)
    source, result = part.shapes[0], part.shapes[-1]
    if loop < len(source) or (axis := _partner(result, loop - len(source), source)) is None:
        raise _Refused(f"a tile of its users would be no box before {_described(node)}")
    return loop, axis


def _factor(size: Dim) -> int:
    """The largest number that surely divides it."""
    if isinstance(size, Sum):
        return gcd(size.constant, *size.coefficients)
    return size if isinstance(size, int) else 1


def _common(units: Dim, size: Dim, is_own_nest: bool) -> Dim:
    if units in (0, size):
        return size
    return 1 if is_own_nest else gcd(_factor(units), _factor(size))


def _noun(part: Part, loops: Collection[int]) -> str:
    axes = part.axes(part.node.first_result, list(loops))
    if not axes:
        return "step"
    from_the_end = len(part.shapes[part.node.first_result]) - axes[0]
    return {1: "column", 2: "row"}.get(from_the_end, f"slice along axis {axes[0]}")


class _Grower:
    def __init__(self, parts: Mapping[Node, Part], seed: Node, is_own_nest: bool) -> None:
        self._parts, self._is_own_nest, self.growth = parts, is_own_nest, Growth(seed)
        self._demands: dict[Node, list[tuple[Node, int, int]]] = {}
        self._waiting: list[tuple[int, Node]] = []

    def add(self, node: Node, loops: tuple[int, ...]) -> None:
        growth, units = self.growth, self.growth.units
        for loop in loops:
            units = _common(units, self._parts[node].sizes[loop], self._is_own_nest)
        if units == 1:
            raise _Refused(f"no tile size suits both sides of {_described(node)}")
        growth.units, growth.members[node] = units, loops
        for position, producer, index in node.reads:
            if producer in self._parts:
                if producer not in self._demands:
                    heappush(self._waiting, (-producer.order, producer))
                self._demands.setdefault(producer, []).append((node, position, index))

    def _demanded(self, node: Node, user: Node, position: int, index: int) -> int | None:
        """The loop of `node` that this use cuts. None if each group reads all of the result."""
        reader, loops = self._parts[user], self.growth.members[user]
        axes, space = reader.axes(position, loops), user.whole.space
        if not axes:
            if position in space.destinations and loops:
                raise _Refused(f"{_described(user)} goes on from it")
            if loops:
                cause = f"every {_noun(reader, loops)} of {_described(user)} reads all of it"
            self.growth.causes[node] = cause if loops else self.growth.causes[user]
            return None
        read, written = space.operands[position][axes[0]], node.whole.space.results[index][axes[0]]
        if axes[1:] or read is None or read.loop is None:
            raise _Refused(f"the tiles that {_described(user)} reads of it overlap or leave gaps")
        if written is None or written.loop is None:
            raise _Refused(f"{_described(node)} cannot be cut along the axis that its users are")
        return written.loop

    def _join(self, node: Node, later: Collection[Node]) -> None:
        growth = self.growth
        loops = {self._demanded(node, *demand) for demand in self._demands[node]}
        others = [user for users in node.users for user in users if not growth.has(user)]
        if None in loops and (loops != {None} or others or not node.moves):
            raise _Refused(growth.causes[node])
        if len(loops) > 1:
            raise _Refused("its users read it in tiles along different axes")
        for user in others:
            if user in self._parts and user not in later and user is not None:
                reader = _described(self._demands[node][0][0])
                raise _Refused(
                    f"{reader} reads it, and so does {_described(user)}, before that loop"
                )
        if node.needed_at <= growth.seed.order:
            raise _Refused("an op that cannot be tiled uses it")
        if self._is_own_nest and (others or not node.moves):
            raise _Refused(f"{_described(growth.seed)} has loops of its own")
        (loop,) = loops
        part = self._parts[node]
        self.add(node, () if loop is None else _loops_for(part, loop, self._is_own_nest))

    def finish(self, later: Collection[Node]) -> Growth:
        # Users come before their producers, so that each node is decided once.
        while self._waiting:
            _, node = heappop(self._waiting)
            try:
                self._join(node, later)
            except _Refused as cause:
                self.growth.causes[node] = str(cause)
        return self.growth


def _gain(growth: Growth, parts: Mapping[Node, Part]) -> int:
    """The bytes that no longer exist whole."""
    gain = 0
    for node, loops in growth.members.items():
        if loops and not node.is_weight:
            made = range(len(node.users)) if node.aliased is None else ()
            for sign, results in ((1, made), (-1, growth.outputs(node))):
                gain += sign * sum(parts[node].bytes(node.first_result + i) for i in results)
    return gain


def best_region(seed: Node, parts: Mapping[Node, Part], later: Collection[Node]) -> Growth:
    """The one that gains most, along the outermost such axis. Without any gain, the seed alone.

    `later` are the nodes that have their place already, after the seed.
    """
    best, most = Growth(seed, members={seed: ()}), 0
    for index in seed.whole.space.results[0]:
        if index is None or index.loop is None:
            continue
        grower = _Grower(parts, seed, is_own_nest=False)
        try:
            grower.add(seed, _loops_for(parts[seed], index.loop, is_own_nest=False))
        except _Refused:
            continue
        growth = grower.finish(later)
        if (gain := _gain(growth, parts)) > most:
            best, most = growth, gain
        elif not most:
            best.causes = growth.causes | best.causes
    return best


def own_nest(seed: Node, loop: int, parts: Mapping[Node, Part], later: Collection[Node]) -> Growth:
    """One loop of one op, with the moves that it alone uses."""
    grower = _Grower(parts, seed, is_own_nest=True)
    grower.add(seed, (loop,))
    return grower.finish(later)


def moves_before(seed: Node, parts: Mapping[Node, Part]) -> dict[Node, tuple[int, ...]]:
    """The seed, and all the moves that only it uses, however far back."""
    members: dict[Node, tuple[int, ...]] = {seed: ()}
    pending = [seed]
    while pending:
        for _, node, _ in pending.pop().reads:
            is_private = all(user in members for users in node.users for user in users)
            if node.moves and node in parts and node not in members and is_private:
                if parts[node].wanted is None:
                    members[node] = ()
                    pending.append(node)
    return dict(sorted(members.items(), key=lambda member: -member[0].order))
