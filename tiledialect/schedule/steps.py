"""Chooses the step of one loop. A smaller step needs less memory, and mostly more time."""

from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from math import gcd, isqrt, lcm, log2
from typing import NamedTuple

from tiledialect.schedule.bodies import Cutter
from tiledialect.schedule.demand import own_loops
from tiledialect.schedule.effort import Effort, Limits
from tiledialect.schedule.graph import Graph, arithmetic_of, work_of
from tiledialect.schedule.lengths import Length, parts, quotient, typical
from tiledialect.schedule.options import Option
from tiledialect.schedule.schedule import Cost, Loop, Problem, Schedule

# Steps closer than this ratio hardly differ in time. Where tiles are padded and must fit a memory,
# the largest that fits matters more.
_STEP_RATIO, _PADDED_STEP_RATIO = 1.3, 1.15
# On an accelerator, steps are first sampled this far apart, from a usual side of a matrix tile.
_SAMPLE_RATIO, _USUAL_STEP = 2, 128
# To make room for a panel, a step may be so many times smaller than the largest that fits.
_MOST_SHRINKING = 8
# A lenient search counts a recomputed op without this share, since it may be small beside the
# whole program. `best_schedule` checks the true total afterwards.
_FORGIVEN_SHARE = 0.75
# A loop that stops a masked sum from streaming counts as this overflow, which outweighs any other.
_UNSTREAMABLE = 32
# Among more iterations than these, it hardly matters that the last one is short.
_FEW_ITERATIONS = 8
# A first guess lets the tensors between inner loops take this share, and leaves those the rest.
_SHARE_BETWEEN_LOOPS = 0.75


class Priced(NamedTuple):
    loop: Loop
    cost: Cost


@lru_cache(maxsize=1024)
def _steps_for(units: Length, must_divide: bool, multiple: int, is_padded: bool) -> list[int]:
    """Lists steps from the largest. Divisors give static shapes, so others only fill the gaps."""
    size, (number, factors) = typical(units), parts(units)
    small = [n for n in range(1, min(isqrt(number), 2**12) + 1) if number % n == 0]
    divisors = {n for each in small for n in (each, number // each) if n < size}
    if must_divide:
        return sorted(divisors, reverse=True)
    powers = [n << shift for shift in range(size.bit_length()) for n in (2, 3)]
    even = [-(-size // iterations) for iterations in powers]
    ragged = powers if factors else [n + -n % multiple if n > 2 * multiple else n for n in even]
    if is_padded:
        # Any other step would pad every tile.
        divisors = {n for n in divisors if n < multiple or n % multiple == 0}
        ragged = [n + -n % multiple * (n > multiple) for n in (*ragged, *powers)]
    found, ratio = list[int](), _PADDED_STEP_RATIO if is_padded else _STEP_RATIO
    for step in (
        *sorted(divisors, key=lambda n: (n > 1 and n % multiple > 0, -n)),
        *sorted(ragged, key=lambda n: (n.bit_count(), -n)),
    ):
        if step < size and all(max(step, n) >= ratio * min(step, n) for n in found):
            found.append(step)
    return sorted(found, reverse=True)


def _is_near(step: int, other: int) -> bool:
    return max(step, other) < _SAMPLE_RATIO * min(step, other)


def _block_of(graph: Graph, option: Option) -> int:
    """The least step that cuts each sum between its blocks. One that streams has no fixed order."""
    block = 1
    for member in option.members:
        stage = graph.nodes[member.node].stage
        for _, span in member.spans if member.is_carried and not stage.stream_part else ():
            per_unit = parts(quotient(span.period, option.units) or 1)[0]
            block = lcm(block, stage.carried_multiple // gcd(stage.carried_multiple, per_unit))
    return block


def _steps(graph: Graph, option: Option) -> list[int]:
    """Lists the steps that a loop may take, from the largest. A `tile.shape` leaves only one."""
    stages = [(graph.nodes[member.node].stage, member.spans) for member in option.members]
    must_divide = any(stage.needs_static_tiles and spans for stage, spans in stages)
    stated = [
        step // gcd(step, parts(quotient(span.period, option.units) or 1)[0])
        for stage, spans in stages
        for loop, step in stage.stated_steps or ()
        for own, span in spans
        if own == loop
    ]
    if not stated and (block := _block_of(graph, option)) > 1:
        return [n * block for n in _steps_for(-(-typical(option.units) // block), False, 1, False)]
    if not stated:
        return _steps_for(
            option.units, must_divide, graph.machine.step_multiple, not graph.is_cached
        )
    step = lcm(*stated)
    is_uneven = must_divide and quotient(option.units, step) is None
    return [] if is_uneven or step >= typical(option.units) else [step]


class Stepper:
    """`solve` gives the schedule of a body, and `graph_of` the one graph of equal problems."""

    def __init__(
        self,
        graph: Graph,
        option: Option,
        limits: Limits,
        graph_of: Callable[[Problem], Graph],
        solve: Callable[[Graph, Limits], Schedule],
    ) -> None:
        self._graph, self._option, self._limits = graph, option, limits
        self._graph_of, self._solve = graph_of, solve
        self._cutter, self._size = (
            Cutter(graph, option.members, option.units),
            typical(option.units),
        )
        self._work = max(sum([arithmetic_of(graph.nodes[each.node]) for each in option.members]), 1)
        self._least_cycles = (
            graph.least_cycles([m.node for m in option.members if not m.is_copy])
            if limits.effort
            else 0
        )
        copies = [work_of(graph.nodes[each.node]) for each in option.members if each.is_copy]
        self._forgiven = _FORGIVEN_SHARE * sum(copies) * limits.is_lenient
        self._bodies: dict[int, Graph] = {}
        self.steps = [
            step
            for step in _steps(graph, option)
            if self._cutter.may_take(step) and self._spare_repeats(step) >= 0
        ]

    def _spare_repeats(self, step: int) -> int:
        own = max(self._cutter.repeated_work(step) - self._forgiven, 0)
        return int((self._limits.repeats * self._work - 100 * own) // (self._work + own))

    def _body(self, step: int) -> Graph:
        if step not in self._bodies:
            self._bodies[step] = self._graph_of(self._cutter.problem(step))
        return self._bodies[step]

    def _runs(self, step: int) -> float:
        """Counts the iterations. A short last one counts with its share of a whole one's time.

        That share is not its share of the elements, since padding may take what it seems to save.
        """
        count, rest = self._cutter.iterations(step), self._size % step
        # Outer tiles differ in time by a few percent, which one more iteration would outweigh.
        is_outer = any(self._graph.is_outer(each.node) for each in self._option.members)
        if (
            not rest
            or (count > _FEW_ITERATIONS and not is_outer)
            or not self._cutter.may_take(rest)
        ):
            return count
        short, whole = self._body(rest).all_least_cycles, self._body(step).all_least_cycles
        return count - 1 + min(short / max(whole, 1), 1)

    def _priced(self, step: int, effort: Effort, room: int | None = None) -> Priced:
        limits = Limits(
            self._limits.room if room is None else room,
            self._spare_repeats(step),
            effort,
            self._limits.is_lenient,
        )
        body, count = self._solve(self._body(step), limits), self._cutter.iterations(step)
        repeated = self._cutter.repeated_work(step) + count * body.cost.repeated
        loop = Loop(self._option.members, self._option.units, step, body, self._cutter.rows)
        cycles = 0.0
        if effort:
            loop = loop._replace(panels=self._body(step).panels_in(body))
            runs = count if self._graph.timing.is_one_round(loop) else self._runs(step)
            cycles = self._graph.timing.loop_cycles(loop, runs * body.cost.cycles)
        cost = body.cost._replace(cycles=cycles, repeated=repeated)
        if effort and self._body(step).unstreamable:
            # The loop is to blame, and not its body: that would search in vain.
            nodes = {self._option.members[each].node for each in self._body(step).unstreamable}
            cost = cost._replace(
                overflow=cost.overflow + _UNSTREAMABLE * len(nodes - self._graph.unstreamable)
            )
        return Priced(loop, cost)

    def _best_of(self, *priced: Priced | None) -> Priced:
        return min(filter(None, priced), key=lambda each: self._limits.rank(each.cost))

    def _may_beat(self, step: int, best: Priced) -> bool:
        least = self._runs(step) * self._body(step).all_least_cycles
        return not self._limits.admit(best.cost) or self._limits.is_worth(least, best.cost)

    def _may_fit(self, step: int, best: Priced) -> bool:
        return self._priced(step, Effort.PEAK).cost.peak <= max(self._limits.room, best.cost.peak)

    def _least(self, room: int) -> Priced:
        """Finds the step with the least peak.

        That need not be the smallest, since a larger one leaves more repeated work to inner halos.
        """
        best = self._priced(self.steps[-1], Effort.PEAK, room)
        for step in reversed(self.steps[:-1]):
            if (
                best.cost.peak <= room
                or self._spare_repeats(step) <= self._spare_repeats(best.loop.step) + 1
            ):
                break
            if (found := self._priced(step, Effort.PEAK, room)).cost.peak >= best.cost.peak:
                break
            best = found
        return best

    def _first_plain(self) -> int:
        """The position of the largest step that needs no further loop."""

        def fits(step: int) -> bool:
            body = self._body(step)
            return body.untiled_peak <= self._limits.room and not any(body.overflows)

        last = len(self.steps) - 1
        return (
            bisect_left(self.steps, True, hi=last, key=fits) if fits(self.steps[last]) else last + 1
        )

    def _is_stuck(self, step: int) -> bool:
        """Whether an op is too large, and no further loop could cut it."""
        body = self._body(step)
        return body.cannot_fit or any(
            (body.overflows[position] and not own_loops(node))
            or any(
                i in node.stepped and typical(node.sizes[i]) > n
                for i, n in node.stage.longest_tiles
            )
            for position, node in enumerate(body.nodes)
        )

    def _guess(self, steps: list[int]) -> Priced:
        """Takes the first step that fits, among tiles no longer than a square of the budget.

        More room than the budget would only go to tensors in slow memory.
        """
        budget, span = self._graph.budget, self._option.members[-1].spans[-1][1]
        most = isqrt(budget // 8) * self._size / abs(typical(span.period))
        least = self._least(min(budget, self._limits.room) // 3)
        room = min(self._limits.room, least.cost.peak + budget)
        wanted = least.cost.peak + int((room - least.cost.peak) * _SHARE_BETWEEN_LOOPS)
        best, last = None, min(least.loop.step, steps[0])
        for step in [each for each in steps if each >= last] or steps[-1:]:
            if step > most and step > max(last, steps[-1]):
                continue
            if self._is_stuck(step) and step > max(last, steps[-1]):
                continue
            peak = self._priced(step, Effort.PEAK, wanted).cost.peak
            if peak <= wanted or step <= max(last, steps[-1]):
                best = self._best_of(best, found := self._priced(step, Effort.FIRST, room))
                if self._limits.admit(found.cost) or best is not found:
                    break
                peak = max(found.cost.peak, wanted * 2 ** min(found.cost.overflow, 2))
            most = step * max(wanted, 1) / max(peak, 1)
        assert best is not None
        return best

    def _sampled(self, plain: int) -> Priced:
        """Tries steps that lie far apart, in each direction for as long as the time falls."""
        large, tried = self.steps[:plain], list[int]()
        steps = [*self.steps[plain : plain + 1], *large, *self.steps[plain + 1 :]]
        if (machine := self._graph.machine).keeps_panels:
            # A short last tile takes a copy of each panel, and repays it less.
            steps.sort(key=lambda n: 0 < 2 * (self._size % n) < n)
            steps.sort(key=lambda n: bool(self._size % n or n % machine.step_multiple))
        for step in steps:
            if not any(_is_near(step, n) for n in tried) and not (
                step in large and self._is_stuck(step)
            ):
                tried.append(step)
        best, *others = sorted(
            tried or self.steps[-1:], key=lambda step: abs(log2(step / _USUAL_STEP))
        )
        found = self._priced(best, Effort.FIRST)
        for side in ([n for n in others if n < best], [n for n in others if n > best]):
            for step in side:
                last, found = found, self._best_of(found, self._priced(step, Effort.FIRST))
                # With panels, time may first rise and then drop, so a second step is tried too.
                goes_on = step == side[0] and self._is_outermost_with_panels
                if found is last and self._limits.admit(found.cost) and not goes_on:
                    break
        for step in filter(None, (self._best_plain(plain), self._share())):
            found = self._best_of(found, self._priced(step, Effort.FIRST))
        return found

    @property
    def _is_outermost_with_panels(self) -> bool:
        graph = self._graph
        stages = [graph.nodes[each.node].stage for each in self._option.members]
        contracts = any(stage.work.contraction for stage in stages)
        return graph.machine.keeps_panels and contracts and not graph.problem.depth

    def _share(self) -> int | None:
        """Finds the step that gives each core one iteration, in which it can keep its panels."""
        if not self._is_outermost_with_panels:
            return None
        return min(filter(self._cutter.is_share, self.steps), default=None)

    def _best_plain(self, plain: int) -> int | None:
        """Tries steps without a further loop. Time drops where panels or second buffers fit."""
        steps = [n for n in self.steps[plain:] if n * _MOST_SHRINKING >= self.steps[plain]]
        if not steps or not self._graph.machine.keeps_panels:
            return None
        return min(steps, key=lambda n: self._cutter.iterations(n) * self._body(n).untiled.cycles)

    def first(self) -> Priced:
        """Finds a good step by pricing only a few."""
        steps, effort = self.steps, self._limits.effort
        if effort is Effort.PEAK:
            return self._least(self._limits.room)
        plain = self._first_plain()
        if effort is Effort.HURRIED and not self._graph.is_cached:
            # This is the largest step that needs no further loop, or else the smallest of all.
            return self._priced(steps[min(plain, len(steps) - 1)], Effort.FIRST)
        if not self._graph.machine.fuses_kernels:
            return self._sampled(plain)
        best = self._priced(steps[plain], Effort.FIRST) if steps[plain:] else None
        if best and not (plain and self._limits.is_worth(self._least_cycles, best.cost)):
            return best
        if best and self._is_stuck(steps[plain - 1]):
            return best
        return self._best_of(best, self._guess(steps[:plain]))

    def thorough(self, start: Priced) -> Priced:
        """Prices each step that might be better."""
        best = start
        for step in self.steps:
            # With panels, the least time of a body is too low to rule out any step.
            if self._graph.machine.keeps_panels and not _is_near(step, start.loop.step):
                continue
            if self._may_beat(step, best) and self._may_fit(step, best):
                best = self._best_of(best, self._priced(step, Effort.BEST))
        return best

    def refined(self, start: Priced) -> Priced:
        """Goes to smaller and to larger steps while that helps."""
        best, position, tried = start, self.steps.index(start.loop.step), [start]
        for others in (self.steps[position + 1 :], self.steps[:position][::-1]):
            last = start
            for step in others:
                if not (self._may_beat(step, best) and self._may_fit(step, start)):
                    break
                tried.append(found := self._priced(step, Effort.FIRST))
                best = self._best_of(best, found)
                if self._best_of(last, found) is last:
                    break
                last = found
        # First bodies rank steps only roughly, so an outermost loop also refines its runner-up.
        tried.sort(key=lambda each: self._limits.rank(each.cost))
        for each in tried[: 1 if self._graph.problem.depth else 2]:
            if each is tried[0] or self._may_beat(each.loop.step, best):
                best = self._best_of(best, self._priced(each.loop.step, Effort.BEST))
        return best
