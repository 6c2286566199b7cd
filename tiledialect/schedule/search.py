"""Finds the fastest schedule within a bound on memory.

The search goes through a problem from its last node to its first. Where a node does not fit, it
prices a few loops that hold the node, each at its best step, and solves the body of each in the
same way. A beam keeps the best partial schedules that reach different frontiers. Loops are compared
with the first body that fits, and only the winners get their best body.

The constants here bound the time of the search. None of them is part of a price.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from tiledialect.limits import MAX_NESTED_REGIONS
from tiledialect.schedule.demand import Frontier
from tiledialect.schedule.effort import Effort, Limits
from tiledialect.schedule.graph import Graph, arithmetic_of
from tiledialect.schedule.layers import likeness, moved
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.options import Option, Options, held_around
from tiledialect.schedule.schedule import Cost, Loop, Member, Problem, Schedule
from tiledialect.schedule.scratchpads import ScratchpadGraph
from tiledialect.schedule.steps import Priced, Stepper

# At a frontier, pricing stops once so many loops have fitted, or so many have been priced at all.
_LOOPS_PRICED = dict.fromkeys(Effort, (1, 3)) | {Effort.BEST: (3, 6)}
# The beam keeps this many partial schedules.
_BEAM_WIDTH = 4
# Those that lag behind the best are dropped once their candidates have had so many members.
_MOST_GROWN_BEHIND = 8_000
# Fuel counts the nodes of the bodies that were solved, so that plans do not depend on a clock. Once
# it is spent, each choice is the first that fits. A body costs as much as a few nodes.
_FUEL, _FUEL_FOR_A_NODE, _NODES_FOR_A_BODY = 30_000, 10, 4
# The search is exponential in the depth of loops, so each time that its fuel is spent again, it
# compares choices to a lesser depth. Below that, a cache gets no further loop, since it takes tiles
# of any size, and an accelerator gets the first loops that fit.
_DEPTHS = MAX_NESTED_REGIONS, 4, 3, 2
# A loop that takes this share of all time gets its best step even when the fuel is spent.
_EXPENSIVE_SHARE = 0.25
# A problem with so few ops that compute, among twice as many nodes, can afford to try every loop.
_FEW_OPS, _FEW_NODES = 3, 6
# A problem of fewer nodes than this hardly holds equal layers, so none are looked for.
_MANY_NODES = 200
# Users gain nothing from memory below this share of the untiled program's, so time comes first.
_SMALL_SHARE = 8
# Twice the memory is worth it if the time falls to this share. That is tried for a schedule which
# takes so many times the least that its ops could.
_WORTH_DOUBLING, _FAR_FROM_THE_LEAST = 0.9, 1.15


class _Item(NamedTuple):
    """A node or a loop of a schedule, with its cost and the frontier before it."""

    item: int | Loop
    cost: Cost
    before: Frontier


class _Partial(NamedTuple):
    """The end of a schedule, from one frontier on."""

    cost: Cost
    least_cycles: float
    """What its nodes could take at best. The rest of its cycles is what its choices have lost."""
    steps: tuple[_Item, ...] = ()
    later: _Partial | None = None

    def rank(self, limits: Limits) -> tuple[int, int, float]:
        return *limits.rank(self.cost)[:2], self.cost.cycles - self.least_cycles


def graph_of(problem: Problem, machine: Machine) -> Graph:
    return (Graph if machine.target.is_cached else ScratchpadGraph)(problem, machine)


def _nodes_left(frontier: Frontier) -> int:
    return frontier.end - len(frontier.placed)


def _is_small(graph: Graph) -> bool:
    computing = sum(map(bool, map(arithmetic_of, graph.nodes)))
    return len(graph.nodes) <= 2 * _FEW_NODES and computing <= _FEW_OPS


def _least_cycles(graph: Graph, item: int | Loop | Option) -> float:
    nodes = [item] if isinstance(item, int) else [m.node for m in item.members if not m.is_copy]
    return graph.least_cycles(nodes)


def _pruned(
    graph: Graph, beam: dict[Frontier, _Partial], limits: Limits
) -> dict[Frontier, _Partial]:
    """Drops a schedule if another has come further, with no more loss and no more bytes alive."""
    kept: list[tuple[Frontier, tuple[int, int, float], int]] = []
    for frontier in sorted(beam, key=_nodes_left):
        rank, live = beam[frontier].rank(limits), graph.live(frontier.needed)
        if not any(better <= rank and less <= live for _, better, less in kept):
            kept.append((frontier, rank, live))
    kept[1:] = sorted(kept[1:], key=lambda each: (each[1][:2], each[2], _nodes_left(each[0])))
    return {frontier: beam[frontier] for frontier, _, _ in kept[:_BEAM_WIDTH]}


class Search:
    """`floor` is the least room that a loop gets, however much is held around it."""

    def __init__(self, whole: Graph, floor: int) -> None:
        self._whole, self._floor, machine = whole, floor, whole.machine
        self._graphs: dict[Problem, Graph] = {}
        self._options: dict[tuple[Graph, bool], Options] = {}
        self._solved: dict[tuple[Graph, Limits], list[tuple[int, Schedule]]] = {}
        self._grown: Counter[Graph] = Counter()
        self._refinements: dict[object, Priced] = {}
        self._in_layers: dict[object, tuple[Frontier, list[_Item]]] = {}
        self._fuel = _FUEL + _FUEL_FOR_A_NODE * len(whole.nodes)
        # A plan for an accelerator has a nest for each contraction, and all of them have to fit.
        self._fuel *= 1 if machine.fuses_kernels else 2
        self._full_fuel = self._fuel
        self._fuel -= len(whole.nodes) + _NODES_FOR_A_BODY
        self._is_small = _is_small(whole) and machine.fuses_kernels

    def graph(self, problem: Problem) -> Graph:
        if (graph := self._graphs.get(problem)) is None:
            graph = self._graphs[problem] = graph_of(problem, self._whole.machine)
            self._fuel -= len(problem.nodes) + _NODES_FOR_A_BODY
        return graph

    def _is_too_deep(self, graph: Graph) -> bool:
        spent = (self._full_fuel - self._fuel) // self._full_fuel
        return graph.problem.depth >= _DEPTHS[min(spent, len(_DEPTHS) - 1)]

    def best(self, graph: Graph, limits: Limits) -> Schedule:
        if self._fuel < 0 and limits.effort is Effort.BEST:
            limits = limits._replace(effort=Effort.FIRST)
        untiled = self._untiled(graph, limits)
        if (
            limits.admit(untiled.cost)
            or graph.problem.depth >= MAX_NESTED_REGIONS
            or (graph.is_cached and self._is_too_deep(graph))
            or graph.cannot_fit
        ):
            return untiled
        known = self._solved.setdefault((graph, limits._replace(room=0)), [])
        for room, schedule in known:
            if limits.room <= room and not limits.room < schedule.cost.peak <= room:
                return schedule
        found = min(untiled, self._sequence(graph, limits), key=lambda each: limits.rank(each.cost))
        known.append((limits.room, found))
        return found

    def _untiled(self, graph: Graph, limits: Limits) -> Schedule:
        cost = Cost(graph.untiled_peak) if limits.effort is Effort.PEAK else graph.untiled
        return Schedule(graph.problem, tuple(range(len(graph.nodes))), cost)

    def _sequence(self, graph: Graph, limits: Limits) -> Schedule:
        beam = {Frontier(len(graph.nodes), frozenset(), graph.outputs): _Partial(Cost(), 0)}
        furthest, grown = len(graph.nodes), 0
        while (frontier := max(beam, key=_nodes_left)).end:
            partial = beam.pop(frontier)
            # What one part has to exceed, the others may as well use.
            room = max(limits.room, partial.cost.peak - (self._floor if limits.effort else 0))
            for steps in self._choices(graph, frontier, limits._replace(room=room)):
                cost, least = partial.cost, partial.least_cycles
                for step in steps:
                    cost = cost.then(step.cost)
                    least += _least_cycles(graph, step.item) if limits.effort else 0
                new, before = _Partial(cost, least, steps, partial), steps[-1].before
                if before not in beam or new.rank(limits) < beam[before].rank(limits):
                    beam[before] = new
            beam, ahead = _pruned(graph, beam, limits), min(beam, key=_nodes_left)
            if _nodes_left(ahead) < furthest:
                furthest, grown = _nodes_left(ahead), self._grown[graph]
            elif self._grown[graph] > grown + _MOST_GROWN_BEHIND and ahead in beam:
                beam = {ahead: beam[ahead]}
        partial, items, cost = beam[frontier], [], Cost()
        limits = limits._replace(room=max(limits.room, partial.cost.peak))
        expensive = (
            _EXPENSIVE_SHARE * partial.cost.cycles
            if graph is self._whole and limits.effort
            else inf
        )
        while partial.later is not None:
            for step in reversed(partial.steps):
                if limits.effort is Effort.BEST or (
                    limits.effort is Effort.FIRST and step.cost.cycles > expensive
                ):
                    step = self._refined(graph, step, limits, step.cost.cycles > expensive)
                items.append(step.item)
                cost = cost.then(step.cost)
            partial = partial.later
        return Schedule(graph.problem, tuple(items), cost)

    def _refined(self, graph: Graph, step: _Item, limits: Limits, is_expensive: bool) -> _Item:
        """Gives a loop its best step and its best body."""
        if isinstance(loop := step.item, int):
            return step
        held = step.cost.peak - loop.body.cost.peak
        inner = limits._replace(room=limits.room - held)
        if (key := (loop.body.problem, loop.units, loop.step, inner)) not in self._refinements:
            if self._fuel < 0 and not is_expensive:
                return step
            option = Option(loop.members, loop.units, step.before, held, 0)
            stepper = Stepper(graph, option, inner, self.graph, self.best)
            rough = Priced(loop, step.cost._replace(peak=loop.body.cost.peak))
            is_wide = is_expensive and not graph.is_cached
            self._refinements[key] = (stepper.thorough if is_wide else stepper.refined)(rough)
        better, cost = self._refinements[key]
        return _Item(
            better._replace(members=loop.members), cost._replace(peak=held + cost.peak), step.before
        )

    def _alone(self, graph: Graph, frontier: Frontier, limits: Limits) -> _Item:
        node = frontier.ready(graph)[0]
        before = frontier.before([Member(node, ())], graph)
        held = graph.held_by(node, frontier.needed, before.needed)
        return _Item(node, graph.alone(node, held) if limits.effort else Cost(held), before)

    def _choices(
        self, graph: Graph, frontier: Frontier, limits: Limits
    ) -> Iterator[tuple[_Item, ...]]:
        """Each choice places the nodes that fit as they are, and then the first that does not."""
        run, frontiers = [self._alone(graph, frontier, limits)], [frontier]
        while limits.admit(run[-1].cost) and run[-1].before.end:
            frontiers.append(run[-1].before)
            run.append(self._alone(graph, frontiers[-1], limits))
        if limits.admit(run[-1].cost):
            yield tuple(run)
            return
        # The loop ends at that node, or at a later one if less is alive there.
        ends = sorted(range(len(run)), key=lambda i: (graph.live(frontiers[i].needed), -i))
        is_thorough = limits.effort is Effort.BEST and self._is_small and self._fuel > 0
        if not is_thorough:
            tried = 1 if limits.effort is Effort.FIRST else 2
            ends = list(dict.fromkeys([*ends[:tried], len(run) - 1]))
        best, misfit = limits.rank(run[-1].cost)[:2], run[-1].item
        assert isinstance(misfit, int)
        is_helped = False
        for end in ends:
            for loop in self._loops(graph, frontiers[end], misfit, limits, is_thorough):
                is_helped |= limits.rank(loop.cost)[:2] < best
                best = min(best, limits.rank(loop.cost)[:2])
                yield *run[:end], loop
            if best == (0, 0) and limits.effort <= Effort.FIRST:
                break
        if not is_helped or best[1]:
            yield tuple(run)

    def _loops(
        self, graph: Graph, frontier: Frontier, misfit: int, limits: Limits, is_thorough: bool
    ) -> list[_Item]:
        self._fuel -= _NODES_FOR_A_BODY
        if len(graph.nodes) < _MANY_NODES or graph.problem.depth > 1:
            return list(self._priced(graph, frontier, misfit, limits, is_thorough))
        key = graph, likeness(graph, frontier), frontier.end - misfit, limits
        if key in self._in_layers:
            there, steps = self._in_layers[key]
            found = [_in_layer(graph, step, frontier.end - there.end, frontier) for step in steps]
            if all(found):
                return list(filter(None, found))
        steps = list(self._priced(graph, frontier, misfit, limits, is_thorough))
        self._in_layers[key] = frontier, steps
        return steps

    def _priced(
        self, graph: Graph, frontier: Frontier, misfit: int, limits: Limits, is_thorough: bool
    ) -> Iterator[_Item]:
        """Prices loops that hold `misfit`, first those that keep most bytes from being whole."""
        if (graph, is_thorough) not in self._options:
            self._options[graph, is_thorough] = Options(graph, is_thorough)
        options = [
            o for o in self._options[graph, is_thorough].at(frontier) if o.before.has(misfit)
        ]
        options = [each for each in options if not graph.splits_stream(each.members)]
        self._grown[graph] += sum([len(option.members) for option in options])
        if graph.machine.keeps_panels:
            # An update in place saves no bytes by joining a loop, but it does save its copies.
            options.sort(key=lambda option: -len(option.members))
        options.sort(key=lambda option: option.held - option.saved)
        effort = limits.effort if self._fuel > 0 else min(limits.effort, Effort.FIRST)
        if effort and self._is_too_deep(graph):
            limits = limits._replace(effort=(effort := Effort.HURRIED))
        wanted, most = (inf, inf) if is_thorough else _LOOPS_PRICED[effort]
        least_peak, last, priced = inf, None, list[Option]()

        def price(option: Option) -> _Item | None:
            inner = limits._replace(room=max(limits.room - option.held, self._floor))
            if not (stepper := Stepper(graph, option, inner, self.graph, self.best)).steps:
                return None
            loop, cost = stepper.first()
            if is_thorough:
                loop, cost = (stepper.refined if graph.problem.depth else stepper.thorough)(
                    Priced(loop, cost)
                )
            priced.append(option)
            return _Item(loop, cost._replace(peak=cost.peak + option.held), option.before)

        for option in sorted(options, key=lambda option: max(option.held - limits.room, 0)):
            # Along which axis a few ops are cut saves no memory, but may change their time.
            is_alike = len(option.members) <= _FEW_NODES and option.before == last
            # Nor does a loop that only finishes an outer tile, but it lets that tile be large.
            is_tie = (
                is_alike or graph.finishes_outer_tile(option.members)
            ) and effort >= Effort.FIRST
            if (min(wanted, most) <= 0 and not is_tie) or option.held > max(
                least_peak, limits.room
            ):
                break
            if (step := price(option)) is None:
                continue
            yield step
            fits = not step.cost.overflow and step.cost.peak <= max(
                limits.room, option.held + self._floor
            )
            wanted, most, last = wanted - (fits and not is_tie), most - 1, option.before
            least_peak = least_peak if step.cost.overflow else min(least_peak, step.cost.peak)
            is_close = not (
                limits.effort and limits.is_worth(_least_cycles(graph, option), step.cost)
            )
            if fits and is_close and not is_thorough:
                break
        # A loop that holds more than there is room for may still spare a worse one further on.
        for slides in (False, True) if least_peak > limits.room else ():
            for option in (o for o in options if any(each.kept for each in o.members) == slides):
                if any(option is each for each in priced):
                    break
                if (step := price(option)) is not None:
                    yield step
                    break


def _in_layer(graph: Graph, step: _Item, shift: int, frontier: Frontier) -> _Item | None:
    loop = step.item
    assert isinstance(loop, Loop)
    if (members := moved(graph, loop.members, shift, frontier)) is None:
        return None
    before = frontier.before(members, graph)
    peak = held_around(graph, members, frontier, before) + loop.body.cost.peak
    return _Item(loop._replace(members=members), step.cost._replace(peak=peak), before)


def _with_more_room(search: Search, graph: Graph, limits: Limits, found: Schedule) -> Schedule:
    """Doubles the room while that saves much time.

    The least peak may take tiles of a few channels, as where a sum runs over a whole batch.
    """
    slow = _FAR_FROM_THE_LEAST * graph.all_least_cycles
    while found.cost.cycles > slow and 0 < limits.room < graph.allowed_peak:
        limits = limits._replace(room=min(2 * limits.room, graph.allowed_peak))
        faster, goal = search.best(graph, limits), _WORTH_DOUBLING * found.cost.cycles
        if limits.rank(faster.cost) > limits.rank(found.cost._replace(cycles=goal)):
            break
        found = faster
    return found


def best_schedule(graph: Graph, peak: int | None, repeats: int) -> Schedule:
    """Returns the fastest schedule within `peak`, or else the one with the least peak.

    A first search finds the least peak, and a second the least time within the bound. Without a
    `peak`, that bound is half a budget above the least, and up to three quarters for a large
    program. More would go to larger tiles, of which each thread has its own, for little gain.
    """
    budget = graph.budget
    search = Search(graph, floor := budget // 8 if peak is None else 0)
    # A repeated contraction may add much to one loop's work, if that is little of the whole.
    for is_lenient in (True, False):
        limits = Limits(peak or floor, repeats, Effort.PEAK, is_lenient)
        least = search.best(graph, limits).cost.peak
        needed = max(least - floor, 0)
        room = max(needed + budget // 2, graph.untiled_peak // _SMALL_SHARE)
        room = min(room, needed + 3 * budget // 4) if peak is None else max(peak, least)
        room = min(room, graph.allowed_peak) if graph.is_cached else room
        limits = limits._replace(room=room, effort=Effort.BEST)
        found = search.best(graph, limits)
        if peak is None and graph.machine.trades_memory:
            found = _with_more_room(search, graph, limits, found)
        if 100 * found.cost.repeated <= repeats * graph.work:
            break
    return found
