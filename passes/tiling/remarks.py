"""Says what each loop holds, and why each tensor between loops stays whole."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from xdsl.ir import Operation

from tiledialect.diagnostics import TileError, counted, location_of, remarks_wanted
from tiledialect.interfaces import name_of
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.passes.tiling.planning import BlockSchedule
from tiledialect.schedule.demand import Frontier, Growth, Overlap
from tiledialect.schedule.graph import Graph
from tiledialect.schedule.lengths import parts, typical
from tiledialect.schedule.schedule import Loop, Member, Schedule, Tensor
from tiledialect.schedule.sites import Site

# A tensor below this share of the budget is not worth a remark.
_NOTED_SHARE = 16


class Note(NamedTuple):
    bytes: int
    op: Operation
    text: str


class _Held(NamedTuple):
    """A tensor that passes from one item of a schedule to a later one."""

    bytes: int
    op: Operation
    name: str
    how: str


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
                fits = "needs no further loop" if graph.problem.depth else "needs no loop"
                causes[root] = f"{reader} {'cannot be tiled' if is_fixed else fits}"
        frontier = frontier.before(members, graph)
    return causes


def _regions(schedule: Schedule, sites: Sequence[Site], is_counted: bool) -> Iterator[Note]:
    for loop in (item for item in schedule.items if isinstance(item, Loop)):
        members = [sites[each.node] for each in loop.members]
        yield _region(loop, members, schedule.problem.depth > 0, is_counted)
        yield from _regions(loop.perfect_nest[-1].body, members, is_counted)


def _bodies(
    graph: Graph, schedule: Schedule, sites: Sequence[Site]
) -> Iterator[tuple[Graph, Schedule, Sequence[Site]]]:
    """Yields the body of each nest of loops, and then the schedule itself."""
    for loop in (item for item in schedule.items if isinstance(item, Loop)):
        body, members = loop.perfect_nest[-1].body, [sites[each.node] for each in loop.members]
        yield from _bodies(Graph(body.problem, graph.machine), body, members)
    yield graph, schedule, sites


def _held(graph: Graph, schedule: Schedule, sites: Sequence[Site]) -> Iterator[_Held]:
    for tensor, cause in _causes(graph, schedule, sites).items():
        op, size = sites[tensor[0]].op, graph.bytes[tensor]
        value = op.results[tensor[1]]
        name = f"%{value.name_hint}" if value.name_hint else "its result"
        how = f"keeps {size} bytes in each iteration" if graph.problem.depth else "stays whole"
        yield _Held(size, op, f"{name}, a {value.type}", f"{how}: {cause}")


def regions_of(plan: BlockSchedule, is_counted: bool = True) -> list[Note]:
    return list(_regions(plan.schedule, plan.stages.sites, is_counted)) if remarks_wanted() else []


def notes_on(plan: BlockSchedule) -> list[Note]:
    """Adds the ops that do not fit, and the large tensors of each body that exceeds the budget."""
    if not remarks_wanted():
        return []
    notes, budget = regions_of(plan), plan.graph.budget
    for graph, schedule, sites in _bodies(plan.graph, plan.schedule, plan.stages.sites):
        for node in (item for item in schedule.items if isinstance(item, int)):
            if (size := graph.op_bytes(node)) > budget and sites[node].stage.stated_steps is None:
                text = f"no tile fits the budget of {budget} bytes; this one takes {size}"
                notes.append(Note(size, sites[node].op, text))
        for each in _held(graph, schedule, sites) if schedule.cost.peak > budget else ():
            if each.bytes > budget // _NOTED_SHARE:
                notes.append(Note(each.bytes, each.op, f"{each.name}, {each.how}"))
    return notes


def too_large(function: Operation, plan: BlockSchedule, least: int, peak: int) -> TileError:
    """Names the largest tensor that the plan holds."""
    problem = (
        f"no schedule fits a peak of {counted(peak, 'byte')}; the least that was found is {least}"
    )
    bodies = _bodies(plan.graph, plan.schedule, plan.stages.sites)
    if not (tensors := [each for body in bodies for each in _held(*body) if each.bytes]):
        return TileError.at(function, problem)
    _, op, name, how = max(tensors, key=lambda each: each.bytes)
    return TileError.at(op, f"{problem}. The largest tensor in that schedule is {name}. It {how}")
