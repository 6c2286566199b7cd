"""The problem inside a loop: its members on the tiles of one iteration."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from tiledialect.schedule.demand import own_loops, spans_read
from tiledialect.schedule.graph import Graph, arithmetic_of, work_of
from tiledialect.schedule.lengths import Length, count, parts, quotient, times, typical, varying
from tiledialect.schedule.schedule import (
    Member,
    Node,
    Outside,
    Panel,
    Placement,
    Problem,
    Span,
    Tensor,
    is_parallel,
    warm_up,
)

_Spans = Mapping[int, Span | None]


def tile_length(depth: int, units: Length, step: int, may_grow: bool) -> Length:
    """Tells how many units an iteration takes. The last one may be short."""
    is_even = not may_grow and (step == 1 or quotient(units, step) is not None)
    return step if is_even else varying(("tile", depth), min(step, typical(units)))


def tail_bytes(node: Node, member: Member) -> int:
    """Counts the bytes of the rows that a sliding loop keeps of this member."""
    if not member.kept:
        return 0
    rows = typical(node.sizes[member.spans[0][0]])
    return count(node.shapes[-1]) // rows * member.kept * node.stage.results[0].element_bytes


class Cutter:
    """Gives the body of one loop, at any step."""

    def __init__(self, graph: Graph, members: Sequence[Member], units: Length) -> None:
        self._graph, self._members, self._units = graph, members, units
        self._slides = any(member.kept for member in members)
        self._carries = any(member.is_carried for member in members)
        self._streams = any(member.is_running for member in members)
        self._inside = {member.node: position for position, member in enumerate(members)}
        self._settled = [set(graph.nodes[member.node].settled) for member in members]

    @cached_property
    def rows(self) -> Length | None:
        """Gives the length of a sequence, if this is a loop over a batch that shares some weights.

        An iteration reads all of those, which a short sequence alone would not repay.
        """
        machine, members = self._graph.machine, self._members
        if not (machine.target.is_cached and machine.unbounded):
            return None
        # A tile that is only cut off at the end of its tensor, as a padded mask's is, can grow too.
        spans = [Span(*span[:3]) for member in members for _, span in member.spans]
        is_plain = is_parallel(members) and all(span.is_regular for span in spans)
        for member in members if is_plain else ():
            node = self._graph.nodes[member.node]
            for operand in node.stage.operands[:2] if node.stage.work.contraction else ():
                read = {loop for each in operand.axes if each for loop, _ in each.terms}
                shared = [i for i in node.stage.results[0].loops if i is not None and i not in read]
                for cut, _ in member.spans:
                    inner = shared[shared.index(cut) + 1 :] if cut in shared else ()
                    if varying_sizes := [node.sizes[i] for i in inner if parts(node.sizes[i])[1]]:
                        return varying_sizes[0]
        return None

    @cached_property
    def _uncut(self) -> list[tuple[Node, Member, list[_Spans]]]:
        reads = list(map(self._read_spans, self._members))
        return list(zip(map(self._wire, self._members), self._members, reads, strict=True))

    @cached_property
    def _panels(self) -> list[tuple[Panel, ...]]:
        return self._graph.panels_around(self._members)

    def _read_spans(self, member: Member) -> list[_Spans]:
        """Gives the span along each cut axis of each operand, and then of each result."""
        node, own = self._graph.nodes[member.node], dict(member.spans)
        irregular = [loop for loop in own if self._slides or not own[loop].is_regular]
        self._settled[self._inside[member.node]].update(irregular)
        found: list[_Spans] = []
        for operand, source in enumerate(node.sources):
            found.append(spans := spans_read(node, operand, member.spans))
            if isinstance(source, tuple) and source[0] in self._inside:
                producer = self._inside[source[0]]
                made = dict(self._members[producer].spans)
                loops = self._graph.nodes[source[0]].stage.results[source[1]].loops
                for axis, span in spans.items():
                    loop = loops[axis]
                    if loop is not None and (span is None or made.get(loop) != span):
                        self._settled[producer].add(loop)
        written = (enumerate(result.loops) for result in node.stage.results)
        return found + [{axis: own[loop] for axis, loop in each if loop in own} for each in written]

    def _wire(self, member: Member) -> Node:
        graph, node, inside = self._graph, self._graph.nodes[member.node], self._inside
        starts = {result.destination for result in node.stage.results if member.is_carried}

        def source_of(operand: int, source: Tensor | Outside) -> Tensor | Outside:
            if isinstance(source, tuple) and source[0] in inside:
                return inside[source[0]], source[1]
            if operand in starts:
                source = (member.node, 0)
            return source if source is Outside.RECOMPUTED else Outside(graph.is_slow(source))

        def placement(index: int) -> Placement:
            if index not in member.outputs:
                return Placement.TEMPORARY
            is_regular = all(span.is_regular for _, span in member.spans)
            if node.stage.is_alias or self._slides or not is_regular:
                return Placement.LIVE_OUT
            # Only a parallel loop starts from the tensor that such an output is an update of.
            if (
                self._carries
                and not member.is_carried
                and self._updates_outside(member.node, index)
            ):
                return Placement.LIVE_OUT
            return Placement.SLOW if graph.is_slow((member.node, index)) else Placement.FAST

        # The repair comes between these, so no further loop may hold them.
        is_streamed = self._streams and node.stage.stream_part in ("maximum", "row", "sum")
        self._settled[inside[member.node]].update(range(len(node.sizes) * is_streamed))
        if member.is_carried and not graph.is_cached:
            # Accumulators stay in one buffer.
            written = [i for i in node.stage.results[0].loops if i is not None]
            self._settled[inside[member.node]].update(written)
        return node._replace(
            sources=tuple(map(source_of, range(len(node.sources)), node.sources)),
            placements=tuple(map(placement, range(len(node.placements)))),
            settled=frozenset(self._settled[inside[member.node]]),
            is_summing=node.is_summing or member.is_carried,
            tail_bytes=tail_bytes(node, member),
            stepped=self._stepped(member),
            follows=None,
            is_streamed=is_streamed,
            padded=node.padded.union([operand for operand, _, _ in self._padded_inputs(member)]),
        )

    def _updates_outside(self, position: int, index: int) -> bool:
        """Whether a result is an update of a tensor that has its data before the loop begins."""
        while (source := self._graph.destination((position, index))) and source[0] in self._inside:
            position, index = source
        node = self._graph.nodes[position]
        operand = node.stage.results[index].destination
        return operand is not None and node.sources[operand] is not Outside.RECOMPUTED

    def _stepped(self, member: Member) -> frozenset[int]:
        """The loops around one op come in the order of its axes: no other saves memory."""
        nodes = self._graph.nodes
        stepped = nodes[member.node].stepped if len(self._members) == len(nodes) else frozenset()
        if member is not self._members[-1] or any(
            arithmetic_of(nodes[m.node]) for m in self._members[:-1]
        ):
            return stepped
        if self._graph.machine.keeps_panels and nodes[member.node].stage.work.contraction:
            # The order decides which factor can stay on the core.
            return stepped
        loops, own = own_loops(nodes[member.node]), member.spans[-1][0]
        return stepped.union(loops[: loops.index(own)] if own in loops else ())

    def problem(self, step: int) -> Problem:
        depth, known = self._graph.problem.depth + 1, dict[tuple[Span, Length], Length]()
        tile = step if self._slides else tile_length(depth, self._units, step, bool(self.rows))

        def length(span: Span | None, extent: Length) -> Length:
            if span is None:
                return extent
            if (span, extent) not in known:
                scale = quotient(span.period, self._units)
                size = -(-abs(typical(span.period)) * typical(tile) // typical(self._units))
                size = max(size + span.after - span.before, 1)
                if self._slides:
                    known[span, extent] = size
                elif scale is not None and span.is_regular:
                    known[span, extent] = times(scale, tile)
                else:
                    known[span, extent] = varying((depth, span, extent), min(size, typical(extent)))
            return known[span, extent]

        def cut(lengths: tuple[Length, ...], spans: _Spans) -> tuple[Length, ...]:
            if not spans:
                return lengths
            return tuple([length(spans[i], n) if i in spans else n for i, n in enumerate(lengths)])

        iterations = self.iterations(step)
        # Inside a core's share, another loop may run over the same axis.
        is_share = self.is_share(step)
        nodes = [
            node._replace(
                sizes=cut(node.sizes, dict(member.spans)),
                shapes=tuple(map(cut, node.shapes, reads)),
                stepped=node.stepped.union(
                    [i for i, _ in member.spans if step > 1 and not is_share]
                ),
                panels=tuple([each._replace(runs=each.runs * iterations) for each in panels]),
            )
            for (node, member, reads), panels in zip(self._uncut, self._panels, strict=True)
        ]
        cores = self._graph.timing.cores_inside(self._members, iterations)
        return Problem(tuple(nodes), depth, self._graph.accumulators_around(self._members), cores)

    def is_share(self, step: int) -> bool:
        """Whether each iteration is all the work of one core, which may keep panels meanwhile."""
        machine = self._graph.machine
        is_shared = not self._graph.problem.depth and is_parallel(self._members)
        return machine.keeps_panels and is_shared and self.iterations(step) == machine.target.cores

    def may_take(self, step: int) -> bool:
        """Whether the step is legal. The rows that a sliding loop keeps must come from one tile."""
        units = typical(self._units)
        return not self._slides or all(
            member.kept * units <= step * typical(member.spans[0][1].period)
            for member in self._members
        )

    def iterations(self, step: int) -> int:
        early = warm_up(self._members, self._units, step) if self._slides else 0
        return -(-typical(self._units) // step) + early

    def _padded_inputs(self, member: Member) -> Iterator[tuple[int, int, Span]]:
        """A sliding loop copies what it reads from outside. Yields each operand, axis and span."""
        node = self._graph.nodes[member.node]
        for operand, source in enumerate(node.sources if self._slides else ()):
            if source is Outside.RECOMPUTED or (
                isinstance(source, tuple) and source[0] in self._inside
            ):
                continue
            for axis, span in spans_read(node, operand, member.spans).items():
                read = node.stage.operands[operand].axes[axis]
                # An assemble that shifts its piece clips it, and needs no zeros.
                is_clipped = node.stage.role == "assemble" and read is not None and read.clipped
                if span is not None and not is_clipped:
                    yield operand, axis, span

    @cached_property
    def _work(self) -> tuple[float, float, float]:
        """Gives the work for each unit, for each iteration, and that of the untiled ops."""
        for_unit = for_iteration = needed = 0.0
        for member in self._members:
            work, share, halo = work_of(node := self._graph.nodes[member.node]), 0.0, 1.0
            for loop, span in member.spans[:1]:
                size = typical(node.sizes[loop])
                share, halo = (
                    abs(typical(span.period)) / size,
                    max(span.after - span.before, 0) / size,
                )
                for_iteration += member.kept * work / size
            inputs = self._padded_inputs(member) if node.stage.role == "compute" else ()
            for operand, axis, window in inputs:
                elements, rows = count(node.shapes[operand]), typical(node.shapes[operand][axis])
                for_unit += elements
                for_iteration += elements * max(window.after - window.before, 0) / rows
            share = share if self._slides else min(share, 1)
            for_unit, for_iteration = for_unit + work * share, for_iteration + work * halo
            needed += work * (min(share + halo, 1) * (not member.is_copy))
        return for_unit / typical(self._units), for_iteration, needed

    def repeated_work(self, step: int) -> float:
        """Counts the work that this loop itself does more than once."""
        (for_unit, for_iteration, needed), iterations = self._work, self.iterations(step)
        units = iterations * step if self._slides else typical(self._units)
        return max(round(for_unit * units + for_iteration * iterations - needed), 0)
