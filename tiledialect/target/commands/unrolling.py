"""Unrolls a plan into the runs of its commands, and turns its waits into waits for single runs."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, product
from math import inf, prod
from typing import NamedTuple, TypeAlias

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.func import CallOp
from xdsl.ir import Operation

from tiledialect.analysis.loops import Loop
from tiledialect.attributes import CORE
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import name_of
from tiledialect.limits import MAX_COMMANDS, MAX_WAIT_DISTANCE
from tiledialect.symbolic.expr import Dim, Expr, leaves
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.numbers import Numbers
from tiledialect.target.commands.prices import Prices
from tiledialect.target.commands.program import Access, Command, stated_number
from tiledialect.target.cost import Price

_Box: TypeAlias = tuple[tuple[float, float], ...]
_NO_RUN = -1


class Run(NamedTuple):
    """One run of a command. Its number is its position among all, after those that it waits for."""

    command: Command
    core: int
    waits: list[int]
    price: Price
    counters: tuple[int, ...]
    """These are the values of the counters around it, outermost first."""
    parities: tuple[int, ...]
    """Tells for each loop around it whether this is an odd iteration on this core."""


class _Core:
    def __init__(self, number: int) -> None:
        self.number = number
        self.tails: dict[str, int] = {}
        self.marks: dict[Command, int] = {}
        """The last run in each command's queue, when this core last came to that command."""
        self.history: dict[tuple[Operation, Command], deque[int]] = {}
        self.iterations: dict[Operation, int] = defaultdict(int)
        self.known: dict[str, dict[tuple[int, str], int]] = defaultdict(dict)
        """For each queue, the last run of each other queue that it has waited for."""


class _Touched:
    """The boxes of a buffer that a command has touched, and each core's last run at each."""

    def __init__(self, rank: int) -> None:
        self._runs: dict[_Box, dict[int, int]] = {}
        self._listed: list[dict[int, int]] = []
        self._boxes = np.empty((16, rank, 2))

    def add(self, box: _Box, core: int, run: int) -> None:
        if box not in self._runs:
            if len(self._listed) == len(self._boxes):
                self._boxes = np.concatenate([self._boxes, self._boxes])
            self._boxes[len(self._listed)] = np.reshape(box, (-1, 2))
            self._listed.append(self._runs.setdefault(box, {}))
        self._runs[box][core] = run

    def runs_at(self, box: _Box) -> Iterator[int]:
        boxes, own = self._boxes[: len(self._listed)], np.reshape(box, (-1, 2))
        meets = (boxes[..., 0] <= own[:, 1]) & (own[:, 0] <= boxes[..., 1])
        for position in np.flatnonzero(meets.all(1)):
            yield from self._listed[position].values()


class _Place(NamedTuple):
    """Says where in the loops a core is."""

    counters: tuple[int, ...] = ()
    parities: tuple[int, ...] = ()


class Unrolled:
    """Raises TileError past the limit, and for what is known only at run time."""

    def __init__(self, prices: Prices, symbols: Mapping[str, int]) -> None:
        function, target, model = prices.program.function, prices.program.target, prices.model
        self._prices = prices
        self.program, self.numbers = self._prices.program, Numbers(function, model, symbols)
        self.runs: list[Run] = []
        self._cores: dict[int, _Core] = {}
        self._target, self._steps = target, 0
        self._waits = {each: self.program.waits_of(each) for each in self.program.commands}
        self._sizes = {each: self._varying_sizes(each) for each in self.program.commands}
        self._bound = {each: self._with_bound_places(each) for each in self.program.commands}
        self._known_prices: dict[tuple[object, ...], Price] = {}
        self._kept: dict[Operation, dict[Command, None]] = defaultdict(dict)
        self._touched: dict[Command, dict[tuple[CoreBuffer, bool], _Touched]] = {}
        for command, waits in self._waits.items():
            for source, wait in waits:
                if wait.scope == "tiles":
                    self._touched[source] = {}
                elif wait.distance:
                    self._kept[command.loops_shared_with(source)[-1]][source] = None
        for op in self.program.memories.ops:
            if isinstance(op, CallOp | scf.WhileOp):
                advice = "; inline it first" if isinstance(op, CallOp) else ""
                problem = f"'{name_of(op)}' op cannot be unrolled into commands"
                raise TileError.at(op, problem + advice)
        runs = [
            model.counts.runs(each.op, 0, self.numbers.ranges()) for each in self.program.commands
        ]
        self._check_count(sum(count for each in runs for count, _ in each if count < inf))
        self._block(self.program.commands, 0, None, _Place())

    def _check_count(self, count: float) -> None:
        if count > MAX_COMMANDS:
            raise TileError.at(
                self.program.function,
                f"the plan has {count:,.0f} commands or more, past the limit of {MAX_COMMANDS:,}; "
                "--print-tile-cost gives its time without unrolling",
            )

    def _varying_sizes(self, command: Command) -> list[Dim]:
        """Its price follows from these."""
        dims = [n for each in command.accesses for n in (*each.region.size, *each.region.shape)]
        return list(dict.fromkeys(each for each in dims if isinstance(each, Expr)))

    def _with_bound_places(self, command: Command) -> list[Access]:
        """Lists the accesses whose place follows from a number that the user has given."""
        given = self.numbers.ranges().keys()
        return [
            each
            for each in command.accesses
            if any(
                leaf.text in given
                for dim in (*each.region.offset, *each.region.size, *each.region.shape)
                for leaf in leaves(dim)
            )
        ]

    def _check_inside(self, command: Command, access: Access) -> None:
        offset, size, shape = ([*map(self.numbers.bounds, dims)] for dims in access.region[:3])
        if any(least <= 0 for least, _ in size):
            return
        for axis, start in enumerate(offset):
            count, room = size[axis][0], shape[axis][1]
            if start[1] < 0 or start[0] + count > room:
                raise TileError.at(
                    command.op,
                    f"at this binding its tile leaves {access.buffer.name}: along axis {axis}, "
                    f"it takes {count:.0f} from {start[0]:.0f} on, of {room:.0f}",
                )

    def _core(self, number: int) -> _Core:
        if number not in self._cores:
            self._cores[number] = _Core(number)
        return self._cores[number]

    def _pass(self, commands: Iterable[Command], cores: Iterable[_Core]) -> None:
        awaited = list(filter(self.program.awaited.__contains__, commands))
        for core in cores if awaited else ():
            for command in awaited:
                core.marks[command] = core.tails.get(command.queue, _NO_RUN)

    def _block(
        self, commands: Sequence[Command], depth: int, core: _Core | None, place: _Place
    ) -> None:
        """Runs commands that lie in the same `depth` loops. Without a core, all cores come here."""
        for loops, group in groupby(commands, lambda each: each.loops[depth : depth + 1]):
            inner, cores = list(group), self._cores.values() if core is None else [core]
            if loops and self.numbers.is_reached(loops[0]):
                self._loop(inner, depth, core, place)
                continue
            for command in inner:
                if not loops and self.numbers.is_reached(command.op):
                    own = core or self._core(command.task if isinstance(command.task, int) else 0)
                    self._issue(command, own, place)
                self._pass([command], cores)

    def _loop(
        self, commands: Sequence[Command], depth: int, core: _Core | None, place: _Place
    ) -> None:
        loop = Loop.of(op := commands[0].loops[depth])
        assert loop is not None
        ranges = [self.numbers.range_of(op, counter) for counter in loop.counters]
        self._steps += prod(map(len, ranges))
        self._check_count(self._steps / 2)
        iterations = list(product(*ranges))
        stages = {n: list(group) for n, group in groupby(commands, lambda e: e.stages[depth])}
        hands: list[tuple[_Core | None, list[tuple[int, ...]]]] = [(core, iterations)]
        if commands[0].task is op:
            first, cores = stated_number(op, CORE) or 0, self._target.cores
            taken = range(min(cores, len(iterations)))
            hands = [(self._core((first + n) % cores), iterations[n::cores]) for n in taken]
        if core is None:
            busy = [own for own, hand in hands if hand]
            if None not in busy:
                self._pass(commands, [each for each in self._cores.values() if each not in busy])
        elif not iterations:
            self._pass(commands, [core])
        counted = [(own or self._core(0)).iterations for own, _ in hands]
        for step in range(len(hands[0][1]) + max(stages) if iterations else 0):
            for (own, hand), before in zip(hands, counted, strict=True):
                if step < len(hand) + max(stages):
                    turns = [(stage, step - stage) for stage in stages]
                    self._step(loop, depth, stages, own, turns, hand, before[op], place)
        for (_, hand), before in zip(hands, counted, strict=True):
            before[op] += len(hand)

    def _step(
        self,
        loop: Loop,
        depth: int,
        stages: Mapping[int, Sequence[Command]],
        core: _Core | None,
        turns: Sequence[tuple[int, int]],
        hand: Sequence[tuple[int, ...]],
        earlier: int,
        place: _Place,
    ) -> None:
        cores = self._cores.values() if core is None else [core]
        for each, source in product(cores, self._kept.get(loop.op, ())):
            history = each.history.setdefault((loop.op, source), deque(maxlen=MAX_WAIT_DISTANCE))
            history.appendleft(each.marks.get(source, _NO_RUN))
        for stage, number in turns:
            if 0 <= number < len(hand):
                self.numbers.enter(loop.counters, hand[number])
                inner = _Place(
                    place.counters + hand[number], (*place.parities, (earlier + number) % 2)
                )
                self._block(stages[stage], depth + 1, core, inner)
            else:
                self._pass(stages[stage], cores)

    def _awaited(self, command: Command, core: _Core, boxes: Mapping[int, _Box]) -> Iterator[int]:
        for source, wait in self._waits[command]:
            if wait.scope == "tiles":
                for position, box in boxes.items():
                    buffer, _, is_written, _ = command.accesses[position]
                    for theirs in (True, False) if is_written else (True,):
                        if touched := self._touched[source].get((buffer, theirs)):
                            yield from touched.runs_at(box)
                continue
            for each in [core] if wait.scope == "core" else self._cores.values():
                if not wait.distance:
                    yield each.marks.get(source, _NO_RUN)
                    continue
                history = each.history.get((command.loops_shared_with(source)[-1], source), ())
                yield history[wait.distance - 1] if wait.distance <= len(history) else _NO_RUN

    def _box(self, access: Access) -> _Box:
        return tuple(access.region.box(self.numbers.bounds))

    def _issue(self, command: Command, core: _Core, place: _Place) -> None:
        number, runs, boxes = len(self.runs), self.runs, dict[int, _Box]()
        self._check_count(number + 1)
        for access in self._bound[command]:
            self._check_inside(command, access)
        if command in self._touched or any(
            wait.scope == "tiles" for _, wait in self._waits[command]
        ):
            shared = [
                i for i, a in enumerate(command.accesses) if not self.program.is_own(a.buffer)
            ]
            boxes = {i: self._box(command.accesses[i]) for i in shared}
        known, waits = core.known[command.queue], dict[tuple[int, str], int]()
        known[core.number, command.queue] = number
        for run in self._awaited(command, core, boxes):
            if run != _NO_RUN and run > known.get(
                queue := (runs[run].core, runs[run].command.queue), _NO_RUN
            ):
                known[queue] = waits[queue] = run
        for position, box in boxes.items() if command in self._touched else ():
            buffer, _, is_written, _ = command.accesses[position]
            if (buffer, is_written) not in self._touched[command]:
                self._touched[command][buffer, is_written] = _Touched(len(box))
            self._touched[command][buffer, is_written].add(box, core.number, number)
        core.tails[command.queue] = number
        runs.append(Run(command, core.number, sorted(waits.values()), self._price(command), *place))

    def _price(self, command: Command) -> Price:
        key = command, *map(self.numbers.bounds, self._sizes[command])
        if (price := self._known_prices.get(key)) is None:
            price = self._known_prices[key] = self._prices.at(command, self.numbers.ranges())
            if not price.cycles(self._target, 1) < inf:
                raise TileError.at(
                    command.op, f"nothing bounds the size of its tile; {Numbers.ADVICE}"
                )
        return price
