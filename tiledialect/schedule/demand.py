"""Which part of each tensor an iteration needs, and so which nodes can be computed at its loop.

One loop of one node is cut. From there the demand goes backwards: through an op by its indices,
through a reshape to the axis that begins at the same place in memory, and for several users as
their hull. [4, 197, 768] and [788, 768] share a loop of 4 units. Inside it, [1, 197, 768] and
[197, 768] share one of 197.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import reduce
from heapq import heappop, heappush
from typing import NamedTuple

from tiledialect.limits import MAX_OPS_IN_A_REGION, MAX_REPEATED_WORK
from tiledialect.schedule.graph import Graph, work_of
from tiledialect.schedule.lengths import (
    Length,
    common,
    count,
    difference,
    parts,
    quotient,
    times,
    typical,
)
from tiledialect.schedule.schedule import Member, Node, Outside, Span, Tensor
from tiledialect.symbolic.affine import Affine

# The ops that would recompute a tensor are followed back this far, which bounds the recursion.
_LONGEST_REPEAT = 24
# A contraction is recomputed only if its result is so many times larger than its inputs.
_LEAST_GROWTH = 4


class Refused(Exception):
    """Why a node stays outside a loop. `{0}` and `{1}` in the message stand for the nodes."""

    def __init__(self, message: str, *nodes: int) -> None:
        self.message, self.nodes = message, nodes


class Frontier(NamedTuple):
    """Nodes get their places from the last to the first, so that each runs as late as it can."""

    end: int
    """All nodes from this position on have their place."""
    placed: frozenset[int]
    """These earlier nodes have their place too."""
    needed: frozenset[Tensor]
    """The placed nodes need these tensors from the others."""

    def has(self, node: int) -> bool:
        return node >= self.end or node in self.placed

    def before(self, members: Iterable[Member], graph: Graph) -> Frontier:
        inside = {member.node: member for member in members}
        made = {node for node, member in inside.items() if not member.is_copy}
        needed = {each for each in self.needed if each[0] not in made}
        needed.update(t for node in inside for t in graph.inputs[node] if t[0] not in inside)
        end, placed = self.end, made | self.placed
        while end - 1 in placed:
            placed.remove(end := end - 1)
        return Frontier(end, frozenset(placed), frozenset(needed))

    def ready(self, graph: Graph) -> list[int]:
        """Lists the nodes whose users all have a place, from the last.

        A view, a reshape or a transpose comes first, since it hides a node that could share a loop
        with the others. So does what only finishes a result, as the division of a mean does.
        """
        nodes = {node for node, _ in self.needed} | {self.end - 1}
        found = [node for node in nodes if all(map(self.has, graph.users[node]))]
        stages = {node: graph.nodes[node].stage for node in found}
        works = {
            n: each.work.instructions > 0 or each.role == "assemble" for n, each in stages.items()
        }
        return sorted(found, key=lambda n: (works[n], n not in graph.epilogue, -n))


def _bounded(span: Span, extent: Length) -> Span:
    """Works out whether a clipped span really leaves the axis."""
    period, before, after = span[:3]
    if not span.is_clipped:
        return span
    if typical(period) < 0 or (spare := difference(extent, period)) is None:
        return span._replace(may_be_empty=True)
    is_empty = span.may_be_empty or after < 0 or before > spare
    return Span(period, before, after, before < 0 or after > spare or is_empty, is_empty)


def _through(read: Affine[int], loop: int, span: Span, node: Node, extent: Length) -> Span | None:
    """Returns what a loop's span reads along an axis, or None if that is not known."""
    if read.loop is not None:
        return span
    factor = dict(read.terms)[loop]
    least = most = read.constant
    for other, scale in read.terms:
        size = node.sizes[other]
        if other != loop and not isinstance(size, int):
            return None
        reach = 0 if other == loop else scale * (typical(size) - 1)
        least, most = least + min(reach, 0), most + max(reach, 0)
    period = quotient(times(span.period, factor), read.divisor)
    # A window is longer than its tile, even where that is empty.
    if period is None or (span.may_be_empty and (factor, least) != (1, most)):
        return None
    first, last = (span.before, span.after - 1)[:: 1 if factor > 0 else -1]
    before, after = (
        (factor * first + least) // read.divisor,
        (factor * last + most) // read.divisor + 1,
    )
    return _bounded(
        Span(period, before, after, span.is_clipped or read.clipped, span.may_be_empty), extent
    )


def spans_read(
    node: Node, operand: int, spans: Iterable[tuple[int, Span]]
) -> dict[int, Span | None]:
    """Gives the span that is read along each axis of the operand that these spans move on."""
    return {
        axis: _through(read, loop, span, node, node.shapes[operand][axis])
        for axis, read in enumerate(node.stage.operands[operand].axes)
        if read is not None
        for loop, span in spans
        for term in read.terms
        if term[0] == loop
    }


def _hull(one: Span, other: Span) -> Span:
    return Span(
        one.period,
        min(one.before, other.before),
        max(one.after, other.after),
        one.is_clipped or other.is_clipped,
        one.may_be_empty and other.may_be_empty,
    )


def _partner(node: Node, loop: int) -> int | None:
    """Finds the axis of a reshape's source that begins where this loop over its result does."""
    source, *_, result = node.shapes
    before: Length = 1
    outside = reduce(times, result[: loop - len(source)], before)
    for axis, size in enumerate(source):
        if size != 1 and before == outside:
            return axis
        before = times(before, size)
    return None


def may_carry(node: Node, loop: int) -> bool:
    """A sum keeps its order if the reduced loops outside this one have a single iteration."""
    kinds, sizes = node.stage.kinds, node.sizes
    written = node.stage.results[0].loops
    return kinds[loop] == "reducing" and all(sizes[i] == 1 for i in range(loop) if i not in written)


def own_loops(node: Node) -> list[int]:
    """Lists the node's loops that a new loop could cut, outermost first."""
    if node.stage.role == "fixed":
        return []
    kinds, written = node.stage.kinds, node.stage.results[0].loops
    loops = [loop for loop in written if loop is not None and kinds[loop] == "parallel"]
    loops += [loop for loop in range(len(kinds)) if may_carry(node, loop)]
    return [
        loop
        for loop in loops
        if node.sizes[loop] not in (0, 1) and loop not in node.settled | node.stepped
    ]


def related_loops(graph: Graph) -> dict[tuple[int, int], tuple[int, int]]:
    """Maps each loop of each node to one that stands for all that run along the same axes."""
    leaders: dict[tuple[int, int], tuple[int, int]] = {}

    def leader(loop: tuple[int, int]) -> tuple[int, int]:
        while (parent := leaders.setdefault(loop, loop)) != loop:
            leaders[loop] = loop = leaders[parent]
        return loop

    for position, node in enumerate(graph.nodes):
        pairs = [
            ((source[0], loop), (position, read.terms[0][0]))
            for operand, source in zip(node.stage.operands, node.sources, strict=True)
            if isinstance(source, tuple)
            for read, loop in zip(
                operand.axes, graph.nodes[source[0]].stage.results[source[1]].loops, strict=True
            )
            if read is not None and read.terms and loop is not None
        ]
        for loop in own_loops(node) if node.stage.role == "reshape" else ():
            pairs += [
                ((position, axis), (position, loop))
                for axis in [_partner(node, loop)]
                if axis is not None
            ]
        for one, other in pairs:
            leaders[leader(one)] = leader(other)
    return {loop: leader(loop) for loop in list(leaders)}


class Overlap(Enum):
    """What a loop does with elements that several iterations need."""

    HALO = auto()
    """Each computes its own halo, and what is cheap to make again."""
    REPEAT = auto()
    """Each also recomputes small contractions, and tensors that are cheap to make whole."""
    SLIDE = auto()
    """Each computes only new rows, and keeps the last ones for the next."""
    KERNEL = auto()
    """Each computes its own halo, but only nodes that the machine does not keep apart join."""
    GRID = auto()
    """Each computes its own halo and what all of them read, unless that is a reduction."""


class Growth:
    """Collects the nodes that can join one loop, users first. Any prefix of them is a loop too."""

    def __init__(
        self, graph: Graph, frontier: Frontier, seeds: Mapping[int, int], overlap: Overlap
    ) -> None:
        """The first seed must join."""
        self._graph, self._frontier, self._overlap = graph, frontier, overlap
        self.slides = overlap is Overlap.SLIDE
        self.members: dict[int, Member] = {}
        self.units: list[Length] = []
        """The most iterations that the loop could have, once each member has joined."""
        self.refused: dict[int, Refused] = {}
        self._demands: dict[int, list[tuple[int, int, int]]] = {}
        self._waiting: list[int] = []
        self._least_bytes: dict[Tensor, int] = {}
        (first, loop), *others = seeds.items()
        for node, _ in others:
            self._demands[node] = []
            heappush(self._waiting, -node)
        self._join(first, loop)
        while self._waiting and 0 < len(self.members) < MAX_OPS_IN_A_REGION:
            self._join(node := -heappop(self._waiting), seeds.get(node))

    def _join(self, position: int, loop: int | None) -> None:
        try:
            member = self._demanded(position) if loop is None else self._seed(position, loop)
            member = self._slid(member) if self.slides else member
            periods = [span.period for _, span in member.spans]
            units = reduce(common, periods, (self.units or periods)[-1])
            if units == 1 or 0 in periods:
                raise Refused("no tile size suits both sides of {0}", position)
        except Refused as cause:
            self.refused[position] = cause.with_traceback(None)
            return
        self.members[position] = member
        self.units.append(units)
        for operand, source in enumerate(self._graph.nodes[position].sources):
            if isinstance(source, tuple):
                if source[0] not in self._demands:
                    heappush(self._waiting, -source[0])
                self._demands.setdefault(source[0], []).append((position, operand, source[1]))

    def _slid(self, member: Member) -> Member:
        """It makes the rows at the front of what its users need."""
        node, window = self._graph.nodes[member.node], member.spans[0][1]
        kept = max(window.after - window.before, 0)
        has_window = not (node.stage.is_alias or node.placements[1:])
        is_steady = all(
            typical(span.period) > 0 and parts(span.period)[1] == parts(units)[1]
            for _, span in member.spans
            for units in self.units[:1] or [window.period]
        )
        if (
            member.is_carried
            or not (node.stage.takes_any_data and is_steady)
            or (kept and not has_window)
        ):
            raise Refused("{0} cannot be computed in a sliding window", member.node)
        front = window.after if kept else window.before
        spans = tuple([(loop, Span(span.period, front, front)) for loop, span in member.spans])
        return member._replace(spans=spans, kept=kept)

    def _outputs(self, position: int) -> tuple[int, ...]:
        results = range(len(self._graph.nodes[position].placements))
        return tuple([index for index in results if (position, index) in self._frontier.needed])

    def _seed(self, position: int, loop: int) -> Member:
        node = self._graph.nodes[position]
        spans, is_carried = (
            self._spans(position, loop, Span(node.sizes[loop])),
            node.stage.kinds[loop] == "reducing",
        )
        outputs = tuple(range(len(node.placements))) if is_carried else self._outputs(position)
        return Member(position, spans, outputs, False, is_carried)

    def _spans(self, position: int, loop: int, span: Span) -> tuple[tuple[int, Span], ...]:
        node = self._graph.nodes[position]
        stage, size = node.stage, node.sizes[loop]
        if loop in node.settled:
            raise Refused("{0} has its tile along that axis already", position)
        if stage.stated_steps is not None and not (
            loop in dict(stage.stated_steps) and span.is_regular
        ):
            raise Refused("the tile.shape of {0} does not suit that axis", position)
        if stage.needs_static_tiles and not (span.is_regular and isinstance(size, int)):
            raise Refused("{0} has to state the shape of each tile", position)
        if stage.role != "reshape":
            return ((loop, span),)
        axis = _partner(node, loop)
        if axis is not None and axis not in node.settled and node.sizes[axis] == size:
            return (axis, span), (loop, span)
        if axis is None or axis in node.settled or span != Span(size):
            raise Refused("a tile of its users would be no box before {0}", position)
        return (axis, Span(node.sizes[axis])), (loop, span)

    def _read_by(
        self, position: int, user: int, operand: int, index: int
    ) -> tuple[int, Span] | None:
        """The loop and the span that one use needs. None if each iteration reads all of it."""
        reader, member = self._graph.nodes[user], self.members[user]
        if member.is_carried and any(each.destination == operand for each in reader.stage.results):
            raise Refused("it is the start of the sums of {0}", user)
        spans = list(spans_read(reader, operand, member.spans).items())
        if len(spans) != 1 or (span := spans[0][1]) is None:
            return None
        stage = self._graph.nodes[position].stage
        loop = stage.results[index].loops[spans[0][0]]
        if loop is None or stage.kinds[loop] != "parallel":
            raise Refused("{0} cannot be cut along the axis that its users are", position)
        return loop, span

    def _demanded(self, position: int) -> Member:
        graph, demands = self._graph, self._demands[position]
        node, user, outputs = graph.nodes[position], demands[0][0], self._outputs(position)
        if (
            node.stage.role == "fixed"
            or node.stage.is_final
            or node.stage.is_pinned
            or node.tail_bytes
        ):
            raise Refused("{0} makes it whole", position)
        users = [each for each, _, _ in demands]
        if self._overlap is Overlap.KERNEL and graph.keeps_apart(position, users, self.members):
            raise Refused("{0} gains nothing from that loop", position)
        wanted = [self._read_by(position, *demand) for demand in demands]
        earlier = [
            each
            for each in graph.users[position]
            if not self._frontier.has(each)
            and (each not in self.members or self.members[each].is_copy)
        ]
        cuts = [each for each in wanted if each is not None]
        is_grid = self._overlap is Overlap.GRID
        if not (cuts or earlier or self.slides or is_grid) and (
            streamed := self._streamed(position)
        ):
            return streamed
        if is_grid and not cuts and set(node.stage.kinds) <= {"parallel"}:
            return Member(position, (), (), bool(earlier or outputs or node.stage.has_checks))
        if len(cuts) < len(wanted) or len({(loop, span.period) for loop, span in cuts}) > 1:
            if (
                self._overlap is Overlap.REPEAT
                and not node.stage.work.contraction
                and self._is_worth_repeating(position)
            ):
                return Member(position, (), (), bool(earlier or outputs))
            if len(cuts) == len(wanted):
                raise Refused("{0} and {1} read different tiles of it", user, demands[-1][0])
            reader = demands[wanted.index(None)][0]
            while not self.members[reader].spans:
                reader = self._demands[reader][0][0]
            raise Refused("each tile of {0} reads all of it", reader)
        loop, span = cuts[0][0], reduce(_hull, [span for _, span in cuts])
        if not span.may_be_empty and span.after - span.before >= abs(typical(span.period)):
            raise Refused("each tile of {0} reads nearly all of it", user)
        if self._overlap is Overlap.KERNEL and graph.machine.unbounded and not span.is_regular:
            raise Refused("no bound would be known for its halo in the loop of {0}", user)
        covers = span.period == node.sizes[loop]
        if earlier or ((outputs or node.stage.has_checks) and not covers):
            if not self._is_worth_repeating(position):
                other = (earlier or graph.users[position])[-1]
                raise Refused("{0} reads it, and so does {1}, outside that loop", user, other)
            return Member(position, self._spans(position, loop, span), (), True)
        if outputs or node.stage.has_checks:
            span = _hull(span, Span(span.period))
        return Member(position, self._spans(position, loop, span), outputs)

    def _streamed(self, position: int) -> Member | None:
        """A maximum joins the loop of the sums that depend on it, and so do the ops in between."""
        graph, node = self._graph, self._graph.nodes[position]
        if node.stage.stream_part not in ("maximum", "row") or node.settled or node.is_summing:
            return None
        if node.stage.stream_part == "row":
            return None if self._outputs(position) else Member(position, ())
        pending = [user for user, _, _ in self._demands[position]]
        for user in pending:
            member, other = self.members[user], graph.nodes[user]
            if other.stage.stream_part == "sum":
                if not member.is_carried or other.is_summing or other.settled:
                    return None
            elif other.stage.stream_part in ("row", "term"):
                if member.outputs or member.is_copy or other.settled:
                    return None
                pending += {each for each, _, _ in self._demands[user]}.difference(pending)
            else:
                return None
        loops = [loop for loop in own_loops(node) if node.stage.kinds[loop] == "reducing"]
        return self._seed(position, loops[0])._replace(is_running=True) if loops else None

    def _may_repeat(self, node: Node) -> bool:
        """A contraction may only if its result is far larger than its inputs, as scores are."""
        if not node.stage.work.contraction:
            return node.stage.is_repeatable
        read = zip(node.sources, node.shapes, strict=False)
        given = sum([count(shape) for source, shape in read if source is not Outside.RECOMPUTED])
        is_cheap = 100 * work_of(node) < MAX_REPEATED_WORK * self._graph.work
        grows = _LEAST_GROWTH * given < count(node.shapes[-1])
        return self._overlap is Overlap.REPEAT and node.stage.is_repeatable and is_cheap and grows

    def _is_worth_repeating(self, position: int) -> bool:
        """Whether it is made of less than its own bytes, as a mask is, or a dequantised weight."""
        graph, node = self._graph, self._graph.nodes[position]
        if not self._may_repeat(node):
            return False
        if node.stage.is_alias:
            return all(self._is_worth_repeating(source) for source, _ in graph.inputs[position])
        size = sum(graph.bytes[position, index] for index in range(len(node.placements)))
        sources = sum(
            self._bytes_behind(each, _LONGEST_REPEAT) for each in set(graph.inputs[position])
        )
        return sources < size and size > graph.budget // 16

    def _bytes_behind(self, tensor: Tensor, steps: int) -> int:
        """Counts the fewest further bytes that must stay alive to keep or recompute a tensor."""
        graph, (position, _) = self._graph, tensor
        if tensor not in self._least_bytes:
            least, node = graph.live([tensor]), graph.nodes[position]
            if tensor in self._frontier.needed or self._demands.get(position):
                least = 0
            elif self._may_repeat(node) and steps:
                least = min(
                    least,
                    sum(self._bytes_behind(t, steps - 1) for t in set(graph.inputs[position])),
                )
            self._least_bytes[tensor] = least
        return self._least_bytes[tensor]
