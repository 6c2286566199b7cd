"""Simulates the queues of an unrolled plan. Copies share a memory's rate equally."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.program import Command
from tiledialect.target.commands.unrolling import Run
from tiledialect.target.description import Target


class _Memory:
    """Serves all its copies at one speed, so they end in the order of the bytes that they lack."""

    def __init__(self, rate: float) -> None:
        self._rate, self._time, self._served = rate, 0.0, 0.0
        self._ends: list[tuple[float, int]] = []
        self.next_end = inf

    def _advance(self, time: float) -> None:
        self._served += (time - self._time) * self._rate / len(self._ends) if self._ends else 0
        self._time = time

    def _plan(self) -> None:
        lacking = max(self._ends[0][0] - self._served, 0) * len(self._ends) if self._ends else inf
        self.next_end = self._time + lacking / self._rate

    def add(self, time: float, run: int, size: float) -> None:
        self._advance(time)
        heappush(self._ends, (self._served + size, run))
        self._plan()

    def finish(self) -> int:
        self._advance(self.next_end)
        run = heappop(self._ends)[1]
        self._plan()
        return run


class Link(NamedTuple):
    """A run on the critical path, and why it could not start earlier."""

    run: int
    cause: str


class Timeline:
    def __init__(self, runs: Sequence[Run], target: Target) -> None:
        self.runs, self.target = runs, target
        self.starts, self.ends = [0.0] * len(runs), [inf] * len(runs)
        self._after: list[list[int]] = [[] for _ in runs]
        self._previous, last = [-1] * len(runs), dict[tuple[int, str], int]()
        self._pending = [0] * len(runs)
        """Counts the runs that each still waits for, and later its parts that have not ended."""
        for number, run in enumerate(runs):
            self._previous[number] = last.get(queue := (run.core, run.command.queue), -1)
            last[queue] = number
            for earlier in self._before(number):
                self._after[earlier].append(number)
                self._pending[number] += 1
        shared = filter(target.is_shared, target.memories)
        self._memories = {name: _Memory(target.memories[name].bytes_per_cycle) for name in shared}
        self._timers: list[tuple[float, int]] = []
        self._fetching: set[int] = set()
        self._simulate()
        self.cycles = max(self.ends, default=0)

    def _before(self, run: int) -> list[int]:
        return [self._previous[run]] * (self._previous[run] >= 0) + self.runs[run].waits

    def _start(self, run: int, time: float) -> None:
        self.starts[run] = time
        if missed := self.runs[run].price.missed:
            self._fetching.add(run)
            self._memories[self.target.home].add(time, run, missed)
        else:
            self._work(run, time)

    def _work(self, run: int, time: float) -> None:
        price = self.runs[run].price
        self._pending[run] = 1 + len(price.shared)
        heappush(self._timers, (time + price.alone, run))
        for name, size in price.shared:
            self._memories[name].add(time, run, size)

    def _simulate(self) -> None:
        for run in [each for each, count in enumerate(self._pending) if not count]:
            self._start(run, 0)
        while True:
            memory = min(self._memories.values(), key=lambda each: each.next_end)
            if self._timers and self._timers[0][0] <= memory.next_end:
                time, run = heappop(self._timers)
            elif memory.next_end < inf:
                time, run = memory.next_end, memory.finish()
            else:
                return
            if run in self._fetching:
                self._fetching.remove(run)
                self._work(run, time)
                continue
            self._pending[run] -= 1
            for later in () if self._pending[run] else self._after[run]:
                self._pending[later] -= 1
                if not self._pending[later]:
                    self._start(later, time)
            self.ends[run] = time

    def busy_cycles(self) -> dict[str, dict[int, float]]:
        """Gives the cycles for which each queue is busy, on each core."""
        found: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for run, start, end in zip(self.runs, self.starts, self.ends, strict=True):
            found[run.command.queue][run.core] += end - start
        return found

    def critical_path(self) -> Sequence[Link]:
        """Goes back from the last run, each time to the one that it had to wait for."""
        path, run = deque[Link](), max(range(len(self.runs)), key=self.ends.__getitem__, default=-1)
        while run >= 0:
            earlier = max(self._before(run), key=self.ends.__getitem__, default=-1)
            path.appendleft(Link(run, self._cause(run, earlier)))
            run = earlier
        return path

    def _cause(self, run: int, earlier: int) -> str:
        if earlier < 0:
            return "start"
        own, theirs = (self.runs[each].command for each in (run, earlier))
        if theirs in own.scalars or not set(_buffers(own, False)).isdisjoint(
            _buffers(theirs, True)
        ):
            return "data"
        return "queue" if earlier == self._previous[run] else "address"


def _buffers(command: Command, is_written: bool) -> Iterator[CoreBuffer]:
    return (each.buffer for each in command.accesses if each.is_written == is_written)
