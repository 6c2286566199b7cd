"""Finds the fastest schedule within a bound on memory.

It goes through a problem from the last node to the first. Where a node does not fit, it prices a
few loops that hold it, each at its best step, and solves the body of each in the same way. A beam
keeps the best ways to reach different frontiers. Loops are compared with the first body that fits,
and only the winners get their best body.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from tiledialect.limits import MAX_NESTED_REGIONS
from tiledialect.schedule.cost import Effort, Limits, Machine
from tiledialect.schedule.demand import Frontier
from tiledialect.schedule.graph import Graph, arithmetic_of
from tiledialect.schedule.layers import likeness, moved
from tiledialect.schedule.options import Option, Options, held_around
from tiledialect.schedule.schedule import Cost, Loop, Member, Problem, Schedule
from tiledialect.schedule.scratchpads import ScratchpadGraph
from tiledialect.schedule.steps import Priced, Stepper

# For each effort: how many loops that fit are priced at a frontier, and how many at all.
_LOOPS_PRICED = (1, 3), (1, 3), (3, 6), (inf, inf)
_BEAM = 4
# The ways that lag behind another are given up once their loops have had so many members.
_MOST_GROWN_BEHIND = 8_000
# Each node of a body that is solved uses fuel. Once it is spent, a choice is the first that fits.
_FUEL, _FUEL_FOR_A_NODE, _NODES_FOR_A_BODY = 30_000, 10, 4
_FUEL_FOR_KERNELS = 2
# The search is exponential in the depth. So each time that its fuel is spent again, loops for
# a cache, which work at any size, may nest less deeply.
_LEVELS = MAX_NESTED_REGIONS, 4, 3, 2
# But a loop that takes this share of all time still gets its best step.
_EXPENSIVE_SHARE = 0.25
# In a problem of so few ops, a loop may begin and end at any of them.
_FEW_OPS, _FEW_NODES = 3, 6
# A problem of so many nodes is worth searching for equal layers.
_MANY_NODES = 200
# Memory below this share of the untiled program's is not worth any time.
_SMALL_SHARE = 8


class _Step(NamedTuple):
    """One item of a schedule."""

    item: int | Loop
    cost: Cost
    before: Frontier


class _Way(NamedTuple):
    """To reach a frontier."""

    cost: Cost
    least_cycles: float
    """That its nodes could take. The rest is what its choices have lost."""
    steps: tuple[_Step, ...] = ()
    later: _Way | None = None

    def rank(self, limits: Limits) -> tuple[int, int, float]:
        return *limits.rank(self.cost)[:2], self.cost.cycles - self.least_cycles


def _left(frontier: Frontier) -> int:
    return frontier.end - len(frontier.placed)


def _is_small(graph: Graph) -> bool:
    computing = sum(map(bool, map(arithmetic_of, graph.nodes)))
    return len(graph.nodes) <= 2 * _FEW_NODES and computing <= _FEW_OPS


def _least_cycles(graph: Graph, item: int | Loop | Option) -> float:
    nodes = [item] if isinstance(item, int) else [m.node for m in item.members if not m.is_copy]
    return graph.least_cycles(nodes)


def _beam(graph: Graph, ways: dict[Frontier, _Way], limits: Limits) -> dict[Frontier, _Way]:
    """Drops a way if another has come further, with no more loss and no more bytes alive."""
    kept: list[tuple[Frontier, tuple[int, int, float], int]] = []
    for frontier in sorted(ways, key=_left):
        rank, live = ways[frontier].rank(limits), graph.live(frontier.needed)
        if not any(better <= rank and less <= live for _, better, less in kept):
            kept.append((frontier, rank, live))
    kept[1:] = sorted(kept[1:], key=lambda each: (each[1][:2], each[2], _left(each[0])))
    return {frontier: ways[frontier] for frontier, _, _ in kept[:_BEAM]}


class Search:
    """`floor` is the room that a loop gets where less is left."""

    def __init__(self, problem: Problem, machine: Machine, floor: int) -> None:
        self._machine, self._floor = machine, floor
        self._graphs: dict[Problem, Graph] = {}
        self._options: dict[tuple[Graph, bool], Options] = {}
        self._solved: dict[tuple[Graph, Limits], list[tuple[int, Schedule]]] = {}
        self._grown: Counter[Graph] = Counter()
        self._refinements: dict[object, Priced] = {}
        self._in_layers: dict[object, tuple[Frontier, list[_Step]]] = {}
        self._fuel = _FUEL + _FUEL_FOR_A_NODE * len(problem.nodes)
        self._fuel *= 1 if machine.fuses_kernels else _FUEL_FOR_KERNELS
        self._full_fuel = self._fuel
        self.whole = self.graph(problem)
        self._is_small = _is_small(self.whole) and machine.fuses_kernels

    def graph(self, problem: Problem) -> Graph:
        if (graph := self._graphs.get(problem)) is None:
            kind = Graph if self._machine.target is None else ScratchpadGraph
            graph = self._graphs[problem] = kind(problem, self._machine)
            self._fuel -= len(problem.nodes) + _NODES_FOR_A_BODY
        return graph

    def _most_levels(self, graph: Graph) -> int:
        spent = (self._full_fuel - self._fuel) // self._full_fuel
        return _LEVELS[min(spent, len(_LEVELS) - 1) if graph.is_cached else 0]

    def best(self, graph: Graph, limits: Limits) -> Schedule:
        if self._fuel < 0 and limits.effort is Effort.BEST:
            limits = limits._replace(effort=Effort.FIRST)
        untiled = self._untiled(graph, limits)
        if (
            limits.admit(untiled.cost)
            or graph.problem.depth >= self._most_levels(graph)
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
        ways = {Frontier(len(graph.nodes), frozenset(), graph.outputs): _Way(Cost(), 0)}
        furthest, grown = len(graph.nodes), 0
        while (frontier := max(ways, key=_left)).end:
            way = ways.pop(frontier)
            # What one part has to exceed, the others may as well use.
            room = max(limits.room, way.cost.peak - (self._floor if limits.effort else 0))
            for steps in self._choices(graph, frontier, limits._replace(room=room)):
                cost, least = way.cost, way.least_cycles
                for step in steps:
                    cost = cost.then(step.cost)
                    least += _least_cycles(graph, step.item) if limits.effort else 0
                new, before = _Way(cost, least, steps, way), steps[-1].before
                if before not in ways or new.rank(limits) < ways[before].rank(limits):
                    ways[before] = new
            if limits.effort is Effort.EXHAUSTIVE:
                continue
            ways, ahead = _beam(graph, ways, limits), min(ways, key=_left)
            if _left(ahead) < furthest:
                furthest, grown = _left(ahead), self._grown[graph]
            elif self._grown[graph] > grown + _MOST_GROWN_BEHIND and ahead in ways:
                ways = {ahead: ways[ahead]}
        way, items, cost = ways[frontier], [], Cost()
        limits = limits._replace(room=max(limits.room, way.cost.peak))
        expensive = (
            _EXPENSIVE_SHARE * way.cost.cycles if graph is self.whole and limits.effort else inf
        )
        while way.later is not None:
            for step in reversed(way.steps):
                if limits.effort is Effort.BEST or (
                    limits.effort is Effort.FIRST and step.cost.cycles > expensive
                ):
                    step = self._refined(graph, step, limits, step.cost.cycles > expensive)
                items.append(step.item)
                cost = cost.then(step.cost)
            way = way.later
        return Schedule(graph.problem, tuple(items), cost)

    def _refined(self, graph: Graph, step: _Step, limits: Limits, is_expensive: bool) -> _Step:
        """With the best step and the best body."""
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
        return _Step(
            better._replace(members=loop.members), cost._replace(peak=held + cost.peak), step.before
        )

    def _alone(self, graph: Graph, frontier: Frontier, limits: Limits) -> _Step:
        node = frontier.ready(graph)[0]
        before = frontier.before([Member(node, ())], graph)
        held = graph.held_by(node, frontier.needed, before.needed)
        return _Step(node, graph.alone(node, held) if limits.effort else Cost(held), before)

    def _choices(
        self, graph: Graph, frontier: Frontier, limits: Limits
    ) -> Iterator[tuple[_Step, ...]]:
        """The nodes that fit as they are, then the first that does not, with or without a loop."""
        run, frontiers = [self._alone(graph, frontier, limits)], [frontier]
        while limits.admit(run[-1].cost) and run[-1].before.end:
            frontiers.append(run[-1].before)
            run.append(self._alone(graph, frontiers[-1], limits))
        if limits.admit(run[-1].cost):
            yield tuple(run)
            return
        # The loop ends at that node, or at a later one if less is alive there.
        ends = sorted(range(len(run)), key=lambda i: (graph.live(frontiers[i].needed), -i))
        is_thorough = limits.effort is Effort.EXHAUSTIVE or (
            limits.effort is Effort.BEST and self._is_small and self._fuel > 0
        )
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
    ) -> list[_Step]:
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
    ) -> Iterator[_Step]:
        """The loops that keep most from being whole come first."""
        if (graph, is_thorough) not in self._options:
            self._options[graph, is_thorough] = Options(graph, is_thorough)
        options = [
            o for o in self._options[graph, is_thorough].at(frontier) if o.before.has(misfit)
        ]
        self._grown[graph] += sum([len(option.members) for option in options])
        options.sort(key=lambda option: option.held - option.saved)
        effort = limits.effort if self._fuel > 0 else min(limits.effort, Effort.FIRST)
        wanted, most = (inf, inf) if is_thorough else _LOOPS_PRICED[effort]
        least_peak, last, priced = inf, None, list[Option]()

        def price(option: Option) -> _Step | None:
            inner = limits._replace(room=max(limits.room - option.held, self._floor))
            if not (stepper := Stepper(graph, option, inner, self.graph, self.best)).steps:
                return None
            loop, cost = stepper.first()
            if is_thorough and limits.effort is Effort.BEST:
                loop, cost = (stepper.refined if graph.problem.depth else stepper.thorough)(
                    Priced(loop, cost)
                )
            priced.append(option)
            return _Step(loop, cost._replace(peak=cost.peak + option.held), option.before)

        for option in sorted(options, key=lambda option: max(option.held - limits.room, 0)):
            # Along which axis a few ops are cut saves no memory, but may change their time.
            is_tie = limits.effort and len(option.members) <= _FEW_NODES and option.before == last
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


def _in_layer(graph: Graph, step: _Step, shift: int, frontier: Frontier) -> _Step | None:
    loop = step.item
    assert isinstance(loop, Loop)
    if (members := moved(graph, loop.members, shift, frontier)) is None:
        return None
    before = frontier.before(members, graph)
    peak = held_around(graph, members, frontier, before) + loop.body.cost.peak
    return _Step(loop._replace(members=members), step.cost._replace(peak=peak), before)


def best_schedule(
    problem: Problem, machine: Machine, peak: int | None, repeats: int, effort: Effort = Effort.BEST
) -> Schedule:
    """Within `peak`, if any is, and else with the least peak that was found.

    Without a `peak`, the bound is about one budget above the tensors that have to stay whole,
    or one cache where a budget holds several and the program is small.
    """
    budget = machine.budget
    search = Search(problem, machine, floor := budget // 8 if peak is None else 0)
    graph = search.whole
    # A repeated contraction may add much to one loop's work, if that is little of the whole.
    for is_lenient in (True, False):
        limits = Limits(peak or floor, repeats, Effort.PEAK, is_lenient)
        least = search.best(graph, limits).cost.peak
        needed = max(least - floor, 0)
        room = max(needed + budget // machine.caches, graph.untiled_peak // _SMALL_SHARE)
        room = min(room, needed + budget) if peak is None else max(peak, least)
        found = search.best(
            graph,
            limits._replace(
                room=min(room, graph.untiled_peak) if graph.is_cached else room, effort=effort
            ),
        )
        if 100 * found.cost.repeated <= repeats * graph.work:
            break
    return found
