"""A stream is a maximum, the ops that read it, and the sums that those end in. One loop can carry
them all, if it repairs the sums whenever the maximum grows. docs/streaming.md explains it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf

from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.structure import as_structured, structured
from tiledialect.diagnostics import remark
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.schedule.schedule import StreamPart
from tiledialect.schedule.streaming.formulas import REDUCED, NoRepair, Repair
from tiledialect.schedule.streaming.indices import LOW, NEVER, Elements, Range, either
from tiledialect.schedule.streaming.terms import (
    Dependent,
    Graph,
    Sum,
    Terms,
    combined,
    described,
    reduced_loops,
)
from tiledialect.schedule.tileable import Tileable
from tiledialect.symbolic.expr import Dim, Signed, evaluate, leaves
from tiledialect.tensors import element_kind, element_of, is_tensor

_EXTREMES = {"arith.maximumf": 1, "arith.maxnumf": 1, "arith.minimumf": -1, "arith.minnumf": -1}
# Past this, `exp` is 0 in f64 too.
_UNDERFLOW = 750
# Blocks on the edge of a mask are computed whole, and small ones are slow.
_BLOCKS_IN_A_ROW, _LEAST_BLOCK, _SAMPLES = 8, 128, 64


@dataclass(eq=False)
class Stream:
    maximum: Tileable
    sign: int
    """This is 1 for a maximum, and -1 for a minimum."""
    rows: list[Operation] = field(default_factory=list)
    """These ops lie between the maximum and the terms, and have one element for each row."""
    terms: list[Operation] = field(default_factory=list)
    sums: dict[Operation, tuple[Sum, Repair]] = field(default_factory=dict)

    @property
    def parts(self) -> dict[Operation, StreamPart]:
        found: dict[Operation, StreamPart] = {self.maximum.op: "maximum"}
        found.update(dict.fromkeys(self.rows, "row"))
        found.update(dict.fromkeys(self.terms, "term"))
        found.update(dict.fromkeys(self.sums, "sum"))
        return found

    @property
    def repairs(self) -> list[Repair]:
        return [repair for _, repair in self.sums.values()]

    def hidden(self, elements: Elements, loops: Sequence[Range]) -> tuple[Dim, float]:
        """Gives the condition under which a mask hides all of this box, and its greatest value."""
        scanned = combined(self.maximum.op, *_EXTREMES)
        assert scanned is not None
        if self.sign < 0 or any(each.is_ratio or not each.vanishes for each in self.repairs):
            return NEVER, -inf
        most = min(LOW, -6 * _UNDERFLOW / min(float(each.rate) for each in self.repairs))
        known = elements.in_body(self.maximum, scanned, loops).numbers
        masks = {number: when for number, when in known.items() if number <= most}
        return either(*masks.values()), max(masks, default=-inf)

    def longest_tiles(self, elements: Elements) -> tuple[tuple[int, int], ...]:
        """Bounds the tile along each loop that a mask follows, so that whole blocks are hidden."""
        sizes, (along,) = self.maximum.sizes, reduced_loops(self.maximum)
        corners = [Signed(f"?corner{loop}", 0) for loop in range(len(sizes))]
        if isinstance(when := self.hidden(elements, [(at, at) for at in corners])[0], int):
            return ()
        binding = {leaf.text: ASSUMED_LOOP_AXIS for dim in (when, *sizes) for leaf in leaves(dim)}
        lengths = [evaluate(size, binding) for size in sizes]
        binding |= {at.text: length // 2 for at, length in zip(corners, lengths, strict=True)}
        keys = range(0, lengths[along], -(-lengths[along] // _SAMPLES))
        seen = sum(evaluate(when, binding | {corners[along].text: key}) < 0 for key in keys)
        block = max(1 << (seen * keys.step // _BLOCKS_IN_A_ROW).bit_length() >> 1, _LEAST_BLOCK)
        if seen == len(keys) or lengths[along] <= block:
            return ()
        return tuple([(i, block) for i, at in enumerate(corners) if at.text in when.symbols])


def _entries(graph: Graph, rows: Terms, source: SSAValue) -> Iterator[Operation]:
    """Yields the ops that broadcast the source along its rows. `rows` gets those before them."""
    pending, seen = [source], set[Operation]()
    for value in pending:
        for op in (each for each in graph.users(value) if each not in seen):
            try:
                found = rows.through(op)
            except NoRepair:
                continue
            if isinstance(found, Sum) or found.rows != graph.long_axes(op.results[0]):
                seen.add(op)
                yield op
            elif all(each == REDUCED for each in found.formula.parts() if each.op == "leaf"):
                seen.add(op)
                rows.dependents[op.results[0]] = found
                pending.append(op.results[0])
            elif isinstance(source.owner, Operation) and combined(source.owner, *_EXTREMES):
                remark(
                    source.owner, f"does not stream through {described(op)}, which reads other data"
                )


def _repaired(stream: Stream, terms: Terms) -> dict[Operation, tuple[Sum, Repair]]:
    from tiledialect.schedule.streaming.repairs import running_repair

    maximum = stream.maximum
    if (scanned := combined(maximum.op, *_EXTREMES)) is None:
        raise NoRepair("it is no maximum or minimum, and the terms could overflow without it")
    formula, found = terms.scanned(maximum, scanned, reduced_loops(maximum)[0]), {}
    for each in terms.sums:
        if not each.is_along_rows:
            raise NoRepair(f"{described(each.op)} runs along another axis")
        found[each.op] = each, running_repair(each.term, formula, stream.sign)
    return found


def _stream(graph: Graph, maximum: Tileable) -> Stream:
    source, step = maximum.op.results[0], as_structured(maximum.op).accumulation()
    stream = Stream(maximum, _EXTREMES.get(step.combiner.name, 0) if step else 0)
    rows = Terms(graph, {source: Dependent(REDUCED, graph.long_axes(source))})
    for entry in list(_entries(graph, rows, source)):
        terms = Terms(graph, rows.dependents)
        try:
            terms.follow(entry)
            sums = _repaired(stream, terms)
        except NoRepair as cause:
            if terms.sums:
                remark(maximum.op, f"shares no loop with {described(terms.sums[0].op)}: {cause}")
            continue
        kinds = {repair.is_ratio for repair in stream.repairs} | {
            r.is_ratio for _, r in sums.values()
        }
        if not stream.parts.keys().isdisjoint([*terms.ops, *sums]) or len(kinds) > 1:
            remark(maximum.op, "shares no loop with its sums: their terms read it in several ways")
            return Stream(maximum, stream.sign)
        stream.terms += terms.ops
        stream.sums |= sums
    needed = {value for op in (*stream.terms, *stream.sums) for value in op.operands}
    for value in reversed(list(rows.dependents)[1:]):
        if value in needed and isinstance(op := value.owner, Operation):
            stream.rows.insert(0, op)
            needed.update(op.operands)
    return stream


def _reduces(op: Operation) -> bool:
    return (view := structured(op)) is not None and any(view.reducing)


def streams_in(graph: Graph) -> list[Stream]:
    """Finds streams that share no op. A remark says why a reduction and a sum form none."""
    found, taken = list[Stream](), set[Operation]()
    for op in graph.block.ops:
        tileable = graph.structured(op) if _reduces(op) else None
        if tileable is None or len(reduced_loops(tileable)) != 1:
            continue
        has_several_inputs = sum(map(is_tensor, op.operands)) > 2 * len(op.results)
        if element_kind(element_of(op.results[0])) != "float" or (
            has_several_inputs and combined(op, *_EXTREMES) is None
        ):
            continue
        if (stream := _stream(graph, tileable)).sums and taken.isdisjoint(stream.parts):
            found.append(stream)
            taken.update(stream.parts)
    return found
