"""Says what each loop holds, and why each tensor between loops stays whole."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from xdsl.ir import Operation

from tiledialect.diagnostics import TileError, counted, location_of, remarks_wanted
from tiledialect.interfaces import name_of
from tiledialect.limits import ASSUMED_LOOP_AXIS, MAX_INTEGER
from tiledialect.passes.tiling.planning import BlockSchedule
from tiledialect.schedule.demand import Frontier, Growth, Overlap
from tiledialect.schedule.graph import Graph
from tiledialect.schedule.lengths import parts, typical
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.schedule import Loop, Member, Schedule, Tensor
from tiledialect.schedule.sites import Site


class Note(NamedTuple):
    bytes: int
    op: Operation
    text: str
    is_tensor: bool = False


def _described(op: Operation) -> str:
    return f"the {name_of(op)} at {location_of(op)}"


def _region(loop: Loop, sites: Sequence[Site], is_inner: bool, is_counted: bool) -> Note:
    """`is_counted` is false on a GPU, where Triton decides what a tile takes."""
    nest = loop.perfect_nest
    body = nest[-1].body
    iterations = prod(-(-typical(each.units) // each.step) for each in nest)
    is_dynamic = any(isinstance(f.name, str) for each in nest for f in parts(each.units)[1])
    named = Counter(
        name_of(s.op) for s in sites if s.stage.work.instructions and s.op.name != "linalg.generic"
    )
    among = ", ".join(f"{count} {name}" for name, count in named.most_common(3))
    last, inner = body.problem.nodes[-1], sum(isinstance(item, Loop) for item in body.items)
    has_open_axes = any(
        isinstance(f.name, str)
        for n in body.problem.nodes
        for size in n.sizes
        for f in parts(size)[1]
    )
    runs = "iterations along a `?` axis" if is_dynamic else counted(iterations, "iteration")
    verb = "makes" if loop.is_parallel else "slides on by" if loop.slides else "adds to"
    verb = "repairs and adds to" if any(each.is_running for each in loop.members) else verb
    text = (
        f"{'an inner' if is_inner else 'a'} region of {counted(len(sites), 'op')}"
        + f" ({among})" * bool(among)
        + f" ends here: {runs}, each of which {verb} a tile of"
        + f" {list(map(typical, last.shapes[len(last.sources)]))}"
        + f" and holds {body.cost.peak} bytes" * is_counted
        + f" with {counted(inner, 'inner region')}" * bool(inner)
        + f", if a `?` axis has {ASSUMED_LOOP_AXIS} elements" * (is_dynamic or has_open_axes)
    )
    return Note(body.cost.peak, sites[-1].op, text)


def _causes(graph: Graph, schedule: Schedule, sites: Sequence[Site]) -> dict[Tensor, str]:
    """Says of each tensor that passes from one item to a later one why it is whole."""
    frontier, causes = Frontier(len(sites), frozenset(), graph.outputs), {}
    for item in reversed(schedule.items):
        members = [Member(item, ())] if isinstance(item, int) else item.members
        inside, refused = {member.node for member in members}, {}
        if isinstance(item, Loop):
            ends = [m for m in reversed(members) if inside.isdisjoint(graph.users[m.node])]
            refused = Growth(
                graph, frontier, {m.node: m.spans[-1][0] for m in ends}, Overlap.REPEAT
            ).refused
        for user, tensor in ((n, t) for n in inside for t in graph.inputs[n] if t[0] not in inside):
            root, reader = graph.root[tensor], _described(sites[user].op)
            is_fixed = sites[user].stage.role == "fixed"
            if root in causes and isinstance(item, int) and not is_fixed:
                continue
            if (refusal := refused.get(tensor[0], refused.get(root[0]))) is not None:
                causes[root] = refusal.message.format(
                    *[_described(sites[n].op) for n in refusal.nodes]
                )
            elif isinstance(item, Loop):
                causes.setdefault(root, f"to make it in the loop of {reader} would cost more")
            elif not sites[user].stage.is_alias:
                causes[root] = f"{reader} {'cannot be tiled' if is_fixed else 'needs no loop'}"
        frontier = frontier.before(members, graph)
    return causes


def _notes(
    schedule: Schedule, sites: Sequence[Site], budget: int, small: int, is_counted: bool = True
) -> Iterator[Note]:
    """A schedule whose peak is at most `small` bytes gets no remarks on its tensors."""
    graph, is_inner = (
        Graph(schedule.problem, Machine.for_budget(budget)),
        schedule.problem.depth > 0,
    )
    for item in schedule.items:
        if isinstance(item, Loop):
            members = [sites[each.node] for each in item.members]
            yield _region(item, members, is_inner, is_counted)
            yield from _notes(item.perfect_nest[-1].body, members, budget, small, is_counted)
        elif (size := graph.op_bytes(item)) > budget and sites[item].stage.stated_steps is None:
            text = f"no tile fits the budget of {budget} bytes; this one takes {size}"
            yield Note(size, sites[item].op, text)
    for tensor, cause in (
        _causes(graph, schedule, sites).items() if schedule.cost.peak > small else ()
    ):
        value, size = sites[tensor[0]].op.results[tensor[1]], graph.bytes[tensor]
        name = f"%{value.name_hint}" if value.name_hint else "its result"
        held = f"keeps {size} bytes in each iteration" if is_inner else "stays whole"
        if size > small // 16:
            yield Note(size, sites[tensor[0]].op, f"{name}, a {value.type}, {held}: {cause}", True)


def notes_on(plan: BlockSchedule, budget: int) -> list[Note]:
    return (
        list(_notes(plan.schedule, plan.stages.sites, budget, budget)) if remarks_wanted() else []
    )


def regions_of(plan: BlockSchedule, is_counted: bool = True) -> list[Note]:
    notes = _notes(plan.schedule, plan.stages.sites, MAX_INTEGER, MAX_INTEGER, is_counted)
    return list(notes) if remarks_wanted() else []


def too_large(function: Operation, plan: BlockSchedule, least: int, peak: int) -> TileError:
    """Names the largest tensor that the plan keeps whole."""
    problem = f"no schedule fits a peak of {peak} bytes; the least that was found is {least}"
    notes = _notes(plan.schedule, plan.stages.sites, MAX_INTEGER, 0)
    if not (tensors := [note for note in notes if note.is_tensor]):
        return TileError.at(function, problem)
    largest = max(tensors, key=lambda note: note.bytes)
    return TileError.at(largest.op, f"{problem}. Above all, {largest.text}")
