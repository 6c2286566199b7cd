"""Finds the pairs of commands that must keep their order, and whether the stated waits do that."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import Operation

from tiledialect.analysis.loops import Loop
from tiledialect.symbolic.expr import bounds
from tiledialect.symbolic.order import at_most
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.program import Access, Command, Program, Task
from tiledialect.target.commands.regions import Region

Scope: TypeAlias = Literal["core", "all", "tiles"]
_Touch: TypeAlias = tuple[Command, Access]
# For a scope, a queue and a loop: the negated distance and the position up to which that queue has
# finished. Without a loop, the distance is 0.
_Facts: TypeAlias = dict[tuple[Scope, str, Operation | None], tuple[int, int]]


class Hazard(NamedTuple):
    """A command must wait for `source`. The scope is the least that keeps them in order."""

    source: Command
    scope: Scope
    distance: int
    theirs: Access | None
    own: Access | None
    """There are no accesses if the source reads a number for it."""
    is_on_one_core: bool = True


def _share_bytes(one: CoreBuffer, other: CoreBuffer) -> bool:
    return one is other or any(
        a < b + other.bytes and b < a + one.bytes for a in one.addresses for b in other.addresses
    )


class Hazards:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._touches: dict[object, dict[tuple[str, bool], list[_Touch]]] = {}
        """For each range of addresses, lists the reads and the writes of each queue."""
        self._boxes: dict[CoreBuffer, np.ndarray] = {}
        for command in program.commands:
            for access in command.accesses:
                lists = self._touches.setdefault(self._range_of(access.buffer), defaultdict(list))
                lists[command.queue, access.is_written].append((command, access))

    def _range_of(self, buffer: CoreBuffer) -> object:
        return buffer if buffer.address is None else (buffer.space, self._program.is_own(buffer))

    def of(self, command: Command) -> list[Hazard]:
        """Lists the nearest first, since a wait for one of those often covers the others."""
        found = [
            Hazard(each, "core" if each.task == command.task else "all", 0, None, None)
            for each in command.scalars
        ]
        for access in command.accesses:
            if self._program.is_own(access.buffer):
                found += self._by_address(command, access, "core")
                continue
            found += self._by_elements(command, access)
            if access.buffer.address is not None:
                scope: Scope = "all" if self._program.target.cores > 1 else "core"
                found += self._by_address(command, access, scope)
        return sorted(found, key=lambda each: (each.distance, -each.source.position))

    def _distance(self, source: Command, command: Command, buffer: CoreBuffer | None) -> int:
        """`buffer` is the one that both touch, if it is the same."""
        loops, is_later = command.loops_shared_with(source), source.position >= command.position
        if buffer is None or buffer.second_address is None or not loops:
            return int(is_later)
        if self._program.loops_around_maker(buffer) != loops:
            return int(is_later)
        lag = command.stages[len(loops) - 1] - source.stages[len(loops) - 1]
        return max(2 * is_later + lag, int(is_later))

    def _by_address(self, command: Command, access: Access, scope: Scope) -> Iterator[Hazard]:
        """A queue keeps its order, so only its last conflict counts: before, and in each loop."""
        is_own, spans = self._program.is_own(access.buffer), [range(command.position)]
        start = command.position
        for loop in reversed(command.loops):
            spans.append(range(start, start := self._program.ranges[loop].stop))
        for (queue, is_written), touches in self._touches[self._range_of(access.buffer)].items():
            if not (is_written or access.is_written) or (scope, queue) == ("core", command.queue):
                continue
            for span in spans:
                first, end = (
                    bisect_left(touches, n, key=_position) for n in (span.start, span.stop)
                )
                for index in reversed(range(first, end)):
                    source, theirs = touches[index]
                    is_same = theirs.buffer is access.buffer
                    if (is_same and not is_own) or not _share_bytes(theirs.buffer, access.buffer):
                        continue
                    if scope == "core" and _never_meet(source.task, command.task):
                        continue
                    distance = self._distance(source, command, access.buffer if is_same else None)
                    yield Hazard(source, scope, distance, theirs, access)
                    if distance == (source.position >= command.position):
                        break

    def _by_elements(self, command: Command, access: Access) -> Iterator[Hazard]:
        """Yields the conflicts in a buffer that all cores share."""
        program, buffer = self._program, access.buffer
        touches = program.accesses_of[buffer]
        if buffer not in self._boxes:
            boxes = [[(0, 0), *each.region.box(bounds)] for _, each in touches]
            self._boxes[buffer] = np.array(boxes if any(a.is_written for _, a in touches) else [])
        if not len(boxes_of_all := self._boxes[buffer]):
            return
        box = np.array([(0, 0), *access.region.box(bounds)])
        meets = (boxes_of_all[..., 0] <= box[:, 1]) & (box[:, 0] <= boxes_of_all[..., 1])
        for source, theirs in map(touches.__getitem__, np.flatnonzero(meets.all(1))):
            if not (theirs.is_written or access.is_written):
                continue
            loops, made_in = command.loops_shared_with(source), program.loops_around_maker(buffer)
            # The iterations of a parallel loop touch different elements of what was there before.
            repeating = [each for each in loops if each in made_in or not _is_parallel(each)]
            if source.position >= command.position and not repeating:
                continue
            if not loops and _lie_apart(theirs.region, access.region):
                continue
            task = command.task
            is_local = source.task == task and (isinstance(task, int) or loops[0] is task)
            if is_local and source.queue == command.queue:
                continue
            is_whole = theirs.region.is_whole or access.region.is_whole
            scope: Scope = "core" if is_local and is_whole else "tiles"
            distance = self._distance(source, command, buffer)
            yield Hazard(source, scope, distance, theirs, access, is_local)


def _position(touch: _Touch) -> int:
    return touch[0].position


def _is_parallel(op: Operation) -> bool:
    return (loop := Loop.of(op)) is not None and loop.is_parallel


def _never_meet(one: Task, other: Task) -> bool:
    return isinstance(one, int) and isinstance(other, int) and one != other


def _lie_apart(one: Region, other: Region) -> bool:
    """Sees that tiles at a common run-time offset differ. A counter would not be common."""
    if one.source != other.source or one.shape != other.shape:
        return False
    axes = zip(one.offset, one.size, other.offset, other.size, strict=True)
    return any(at_most(a + m, b) or at_most(b + n, a) for a, m, b, n in axes)


class Order:
    """Knows what has surely finished when a command starts. Commands must come in their order.

    A command inherits that from the one before it in its queue, and from those that it waits for
    in the same iteration, provided that those run whenever it does.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._facts: dict[Command, _Facts] = {}
        self._tiles: set[tuple[Command, Command]] = set()
        self._queues: dict[tuple[Task, str], list[Command]] = defaultdict(list)

    def begin(self, command: Command) -> None:
        earlier = self._queues[command.task, command.queue]
        while earlier and not _dominates(earlier[-1], command):
            earlier.pop()
        self._facts[command] = dict(self._facts[earlier[-1]]) if earlier else {}
        earlier.append(command)

    def add(self, command: Command, source: Command, scope: Scope, distance: int) -> None:
        if scope == "tiles":
            self._tiles.add((command, source))
            return
        loop = command.loops_shared_with(source)[-1] if distance else None
        new: _Facts = {(scope, source.queue, loop): (-distance, source.position)}
        learned: Sequence[_Facts] = [new]
        if not distance and source.task == command.task and _dominates(source, command):
            learned = [new, self._facts[source]]
        facts = self._facts[command]
        for key, point in (entry for each in learned for entry in each.items()):
            facts[key] = max(facts.get(key, point), point)

    def keeps(self, command: Command, hazard: Hazard) -> bool:
        source, facts = hazard.source, self._facts[command]
        if (command, source) in self._tiles and hazard.own and hazard.theirs:
            buffer = hazard.own.buffer
            if buffer is hazard.theirs.buffer and not self._program.is_own(buffer):
                return True
        is_local = hazard.scope != "all" and hazard.is_on_one_core
        if is_local and source.queue == command.queue:
            return True
        loop = command.loops_shared_with(source)[-1] if hazard.distance else None
        # To have reached any place in this iteration is to have finished the earlier ones.
        reached = source.position if loop is None else self._program.ranges[loop].start
        scopes: Sequence[Scope] = ("core", "all") if is_local else ("all",)
        return any(
            facts.get((scope, source.queue, None), (0, -1))[1] >= reached
            or facts.get((scope, source.queue, loop), _NOTHING)
            >= (-hazard.distance, source.position)
            for scope in scopes
        )


_NOTHING = -(2**62), 0


def _dominates(earlier: Command, later: Command) -> bool:
    """Whether the earlier command has run whenever its core comes to the later one."""
    block, depth = earlier.op.parent, len(earlier.loops)
    if block is None or not block.is_ancestor(later.op):
        return False
    return earlier.stages == later.stages[:depth]
