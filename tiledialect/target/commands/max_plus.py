"""The time of a plan's queues, without unrolling its loops.

A command ends at the latest of some earlier ends, plus its own time. So one iteration is a linear
map in the algebra of `max` and `+`, and a loop is a power of its matrix. The rows are the ends of
the queues, and the ends that a wait may still ask for. The columns of a state are the cores.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise
from math import ceil, inf
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.nest_stats import Ranges
from tiledialect.attributes import CORE
from tiledialect.symbolic.expr import bounds
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.prices import Prices
from tiledialect.target.commands.program import Command, stated_number
from tiledialect.target.commands.regions import Interval, overlap, run_bounds

_Matrix: TypeAlias = NDArray[np.float64]
_Kinds: TypeAlias = Sequence[tuple[float, Ranges]]
# The first cores have the most to do, so further ones are left out.
_MOST_CORES = 1024
# Past so many iterations, each core is taken to get an equal share of each kind.
_MOST_DEALT = 2**18
# A shared loop is taken in at most so many parts, each of which waits for the tiles that it reads.
_MOST_WAVES = 16


class _Unknown(Exception):
    pass


class _Wave(NamedTuple):
    """Some consecutive rounds of a loop that the cores share."""

    counts: NDArray[np.int64]
    """Has a row for each core, with its number of iterations of each kind."""
    ranges: Ranges
    busy: float


class _Input(NamedTuple):
    """A wait for a command of an earlier op of the function's block."""

    command: Command
    source: Command
    scope: str


def _times(left: _Matrix, right: _Matrix) -> _Matrix:
    result = np.empty_like(right)
    for row, weights in enumerate(left):
        used = np.flatnonzero(weights > -inf)
        result[row] = (weights[used, None] + right[used]).max(0, initial=-inf)
    return result


class _Powers:
    """Applies a matrix any number of times, and keeps its squares."""

    def __init__(self, matrix: _Matrix) -> None:
        self._squares = [matrix]

    def apply(self, count: int, state: _Matrix) -> _Matrix:
        while len(self._squares) < count.bit_length():
            self._squares.append(_times(self._squares[-1], self._squares[-1]))
        for bit, square in enumerate(self._squares):
            state = _times(square, state) if count >> bit & 1 else state
        return state


class _Nest:
    """Runs the commands of one op of the function's block."""

    def __init__(self, prices: Prices, commands: Sequence[Command]) -> None:
        self._prices, self._program, self._counts = prices, prices.program, prices.model.counts
        self._target, inside = prices.program.target, set(commands)
        self.rows: dict[object, int] = {}
        self._waits: dict[Command, list[int]] = {}
        self._shifts: dict[Operation, list[list[int]]] = defaultdict(list)
        self._steps: dict[object, _Powers] = {}
        for command in commands:
            self._waits[command] = [self._row(command.queue)]
            if command in self._program.awaited:
                self._row(command)
            for source, wait in self._program.waits_of(command):
                if source not in inside:
                    key: object = _Input(command, source, wait.scope)
                elif wait.distance:
                    key = self._history(
                        source, command.loops_shared_with(source)[-1], wait.distance
                    )
                elif source.position < command.position:
                    key = source
                else:
                    continue
                self._waits[command].append(self._row(key))
        shared = filter(self._target.is_shared, self._target.memories)
        self.memories = {name: self._row(self._target.memories[name]) for name in shared}
        """Each of these rows adds up the time for which a shared memory serves this core."""

    def _row(self, key: object) -> int:
        return self.rows.setdefault(key, len(self.rows))

    def _history(self, source: Command, loop: Operation, distance: int) -> object:
        keys = [source, *[(source, loop, back) for back in range(1, distance + 1)]]
        self._shifts[loop].append(list(map(self._row, keys)))
        return keys[-1]

    def _command(self, command: Command, state: _Matrix, ranges: Ranges, busy: float) -> None:
        price, memories = self._prices.at(command, ranges), self._target.memories
        if not (cycles := price.cycles(self._target, busy)) < inf:
            raise _Unknown
        end = state[self._waits[command]].max(0) + cycles
        for name, size in (*price.shared, (self._target.home, price.missed)):
            if size:
                state[self.memories[name]] += size * busy / memories[name].bytes_per_cycle
                end = np.maximum(end, state[self.memories[name]])
        state[self._waits[command][0]] = end
        self._passes([command], state)

    def _passes(self, commands: Iterable[Command], state: _Matrix) -> None:
        for command in filter(self.rows.__contains__, commands):
            state[self.rows[command]] = state[self.rows[command.queue]]

    def run(
        self, commands: Sequence[Command], depth: int, state: _Matrix, ranges: Ranges, busy: float
    ) -> _Matrix:
        """Runs commands that lie in the same `depth` loops. Both sides of a branch count."""
        for loop, group in groupby(commands, lambda each: each.loops[depth : depth + 1]):
            inner = list(group)
            if not loop:
                for command in inner:
                    self._command(command, state, ranges, busy)
                continue
            kinds, cores = self.kinds(loop[0], ranges), busy
            if isinstance(task := inner[0].task, Operation) and task is loop[0]:
                for wave in self.waves(task, kinds, 0, 1, 1):
                    kinds = [(n, at) for n, (_, at) in zip(wave.counts[0], kinds, strict=True)]
                    cores = wave.busy
            state = self.loop(inner, depth, kinds, state, cores)
        return state

    def kinds(self, op: Operation, ranges: Ranges) -> _Kinds:
        loop = Loop.of(op)
        kinds = [(inf, ranges)] if loop is None else self._counts.kinds_of(loop, ranges)
        if any(count == inf for count, _ in kinds):
            raise _Unknown
        return kinds

    def waves(
        self, op: Operation, kinds: _Kinds, first: int, columns: int, most: int
    ) -> Iterator[_Wave]:
        """Deals out the iterations of a shared loop, from the core `first` on."""
        loop, counts, cores = Loop.of(op), self._counts, self._target.cores
        assert loop is not None
        if (total := int(sum(count for count, _ in kinds))) > _MOST_DEALT:
            yield _Wave(
                np.tile([ceil(count / cores) for count, _ in kinds], (columns, 1)), {}, cores
            )
        if not 0 < total <= _MOST_DEALT:
            return
        ends = (
            counts.lengths.most(counts.sizes.range_of(each), kinds[0][1]) for each in loop.counters
        )
        axes = {
            str(counts.sizes.index(c.value)): range(*map(int, each))
            for c, each in zip(loop.counters, ends, strict=True)
        }
        kind_of = np.zeros([len(each) for each in axes.values()], int)
        for kind, (_, at) in enumerate(kinds):
            taken = [
                [(int(n) - each.start) // each.step for n in at[name]]
                for name, each in axes.items()
            ]
            kind_of[(*[slice(start, last + 1) for start, last in taken],)] = kind
        length = cores * ceil(ceil(kind_of.size / cores) / most)
        for start in range(0, kind_of.size, length):
            numbers = np.arange(start, min(start + length, kind_of.size))
            own, hands = (numbers + first) % cores, np.zeros((columns, len(kinds)), np.int64)
            np.add.at(hands, (own[own < columns], kind_of.flat[numbers[own < columns]]), 1)
            box = zip(axes.items(), run_bounds(start, int(numbers[-1]), kind_of.shape), strict=True)
            ranges: Ranges = {name: (each[int(a)], each[int(b)]) for (name, each), (a, b) in box}
            yield _Wave(hands, ranges, len(numbers) / ceil(len(numbers) / cores))

    def loop(
        self, commands: Sequence[Command], depth: int, kinds: _Kinds, state: _Matrix, busy: float
    ) -> _Matrix:
        """Each stage lags one step behind the one before, so a step may mix kinds of iterations."""
        kinds, loop = [each for each in kinds if each[0]], commands[0].loops[depth]
        ends = list(accumulate([int(count) for count, _ in kinds], initial=0))
        stages = {n: list(group) for n, group in groupby(commands, lambda e: e.stages[depth])}
        steps = sorted({end + stage for end in ends for stage in (0, *stages)}) if kinds else []
        for first, end in pairwise(steps):
            turns = [sum(each <= first - stage for each in ends) - 1 for stage in stages]
            active = [kinds[turn][1] if 0 <= turn < len(kinds) else None for turn in turns]
            key = loop, busy, *[None if at is None else tuple(at.items()) for at in active]
            if key not in self._steps:
                step = np.where(np.eye(len(self.rows), dtype=bool), 0.0, -inf)
                before = step.copy()
                for rows in self._shifts[loop]:
                    step[rows[1:]] = before[rows[:-1]]
                for group, at in zip(stages.values(), active, strict=True):
                    if at is None:
                        self._passes(group, step)
                    else:
                        step = self.run(group, depth + 1, step, at, busy)
                self._steps[key] = _Powers(step)
            state = self._steps[key].apply(end - first, state)
        return state


def _run_wave(
    nest: _Nest, commands: Sequence[Command], kinds: _Kinds, wave: _Wave, state: _Matrix
) -> None:
    for hand in np.unique(wave.counts, axis=0):
        cores = (wave.counts == hand).all(1)
        taken = [(int(count), at) for count, (_, at) in zip(hand, kinds, strict=True)]
        state[:, cores] = nest.loop(commands, 0, taken, state[:, cores], wave.busy)


def _evenness(
    nest: _Nest, commands: Sequence[Command], kinds: _Kinds, waves: Sequence[_Wave]
) -> float:
    """Cores with short iterations end early, and leave the shared memories to the others.

    Returns the share of the cores with iterations that is busy on average, to two digits.
    """
    counts = sum((wave.counts.sum(1) for wave in waves), np.zeros(len(waves[0].counts)))
    state = np.zeros((len(nest.rows), len(counts)))
    for wave in waves:
        _run_wave(nest, commands, kinds, wave, state)
    times = state.max(0)
    return min(round(times.sum() / max(times.max(), 1) / (counts.sum() / counts.max()), 2), 1.0)


class _Cores:
    """Holds the times that outlast an op of the function's block, with an entry for each core."""

    def __init__(self, prices: Prices) -> None:
        self._prices, self._program = prices, prices.program
        self._columns = min(prices.program.target.cores, _MOST_CORES)
        self._times: dict[object, _Matrix] = {}
        self._finished: dict[Command, list[tuple[dict[CoreBuffer, list[Interval]], float]]] = (
            defaultdict(list)
        )
        """For each wave of a command, the boxes that it has touched, and when it ended."""

    def _boxes(self, command: Command, ranges: Ranges) -> dict[CoreBuffer, list[Interval]]:
        shared = (each for each in command.accesses if not self._program.is_own(each.buffer))
        return {each.buffer: each.region.box(partial(bounds, ranges=ranges)) for each in shared}

    def _ready(self, wait: _Input, ranges: Ranges) -> _Matrix | float:
        if wait.scope == "core":
            return self._times.get(wait.source, 0)
        waves, own = self._finished[wait.source], self._boxes(wait.command, ranges)
        if wait.scope == "tiles":
            waves = [
                w for w in waves if any(overlap(w[0][b], own[b]) for b in own.keys() & w[0].keys())
            ]
        return max([end for _, end in waves], default=0)

    def _begin(self, nest: _Nest, state: _Matrix, ranges: Ranges) -> None:
        for key, row in nest.rows.items():
            if isinstance(key, _Input):
                state[row] = self._ready(key, ranges)

    def _end(self, nest: _Nest, state: _Matrix, ranges: Ranges, own: NDArray[np.bool_]) -> None:
        for key, row in nest.rows.items():
            if isinstance(key, Command):
                self._finished[key].append(
                    (self._boxes(key, ranges), state[row, own].max(initial=0))
                )
                self._times[key] = np.where(own, state[row], state[nest.rows[key.queue]])
            elif isinstance(key, str) or row in nest.memories.values():
                self._times[key] = state[row].copy()

    def run(self, commands: Sequence[Command], busy: float) -> None:
        nest, first = _Nest(self._prices, commands), commands[0]
        state = np.empty((len(nest.rows), self._columns))
        for key, row in nest.rows.items():
            state[row] = self._times.get(key, 0)
        if not _is_shared(first):
            tasks, own = {each.task for each in commands}, np.zeros(self._columns, bool)
            own[[task % self._columns for task in tasks if isinstance(task, int)]] = True
            own |= not all(isinstance(task, int) for task in tasks)
            self._begin(nest, state, {})
            state[:, own] = nest.run(commands, 0, state[:, own], {}, busy)
            self._end(nest, state, {}, own)
            return
        loop, is_staged = first.loops[0], any(each.stages[0] for each in commands)
        kinds, start = nest.kinds(loop, {}), stated_number(loop, CORE) or 0
        most = 1 if is_staged else _MOST_WAVES
        waves = list(nest.waves(loop, kinds, start, self._columns, most))
        evenness = _evenness(nest, commands, kinds, waves) if kinds[1:] else 1
        for wave in waves:
            self._begin(nest, state, wave.ranges)
            _run_wave(
                nest, commands, kinds, wave._replace(busy=max(wave.busy * evenness, 1)), state
            )
            self._end(nest, state, wave.ranges, wave.counts.sum(1) > 0)

    @property
    def end(self) -> float:
        return float(max([times.max() for times in self._times.values()], default=0))


def _is_shared(command: Command) -> bool:
    return bool(command.loops) and command.task is command.loops[0]


def queue_cycles(prices: Prices) -> float:
    """Returns infinity if a size or the count of a loop's iterations is unknown."""
    cores = _Cores(prices)
    try:
        for _, stretch in groupby(prices.program.commands, _is_shared):
            listed = list(stretch)
            busy = len({each.task for each in listed if isinstance(each.task, int)})
            for _, nest in groupby(listed, lambda each: (*each.loops, each.op)[0]):
                cores.run(list(nest), max(busy, 1))
    except _Unknown:
        return inf
    return cores.end
