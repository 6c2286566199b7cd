"""Gives each buffer its memory. An update goes in place unless the old data is needed again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation

from tiledialect.analysis.liveness import Lifetime, Readers, Timeline
from tiledialect.backend.kernels.statements import (
    Branch,
    Function,
    Loop,
    Statement,
    Write,
    blocks_of,
    defined_by,
    uses_of,
    walk,
)
from tiledialect.backend.kernels.terms import Buffer, bytes_per_element, load, loads
from tiledialect.runtime.faults import Origin
from tiledialect.symbolic.expr import Dim, Dims


@dataclass(eq=False)
class SharedLoop:
    """A loop whose iterations the threads share."""

    iterations: Dims
    """The number of iterations along each counter."""
    lifetime: Lifetime


@dataclass(eq=False)
class Storage:
    """Memory that the program writes. It holds one live buffer at a time."""

    origin: Origin
    element_bytes: int
    counts: dict[Dim, None] = field(default_factory=dict)
    """The numbers of elements of the buffers that it holds."""
    lifetime: Lifetime | None = None
    loop: SharedLoop | None = None
    """The loop whose threads have one each."""
    is_result: bool = False


@dataclass(eq=False)
class _Yield:
    """The end of a block, which reads the buffers that the block hands on."""

    buffers: list[Buffer]


def _ended_blocks(step: Statement | _Yield) -> list[list[Statement | _Yield]]:
    if isinstance(step, Loop):
        return [[*step.body, _Yield([each.yielded for each in step.carried])]]
    if isinstance(step, Branch):
        sides = enumerate(step.sides)
        return [[*side, _Yield([each.yields[i] for each in step.merged])] for i, side in sides]
    return []


def _read_by(step: Statement | _Yield) -> list[Buffer]:
    if isinstance(step, _Yield):
        return step.buffers
    return [each.init for each in step.carried] if isinstance(step, Loop) else uses_of(step)[0]


class Storages:
    """Inserts the copies that are needed. Inputs, constants and registers have no storage."""

    def __init__(self, function: Function) -> None:
        self.of: dict[Buffer, Storage] = {}
        self.shared_loops: dict[Loop, SharedLoop] = {}
        """The outermost loops that are parallel."""
        self._refills: Counter[Storage] = Counter()
        """Counts the copies into each storage. In a loop, they write past an iteration's tile."""
        body: list[Statement | _Yield] = [*function.body, _Yield(function.returned)]
        self._timeline = Timeline(body, _ended_blocks, lambda step: isinstance(step, Loop))
        self._readers = Readers(self._timeline, _read_by)
        spans = self._timeline.spans
        self._made_at = {b: spans[s].first for s in walk(function.body) for b in defined_by(s)}
        self._assign(function.body)
        for position, result in enumerate(function.results):
            data = self._returned(result.data, function)
            mask = result.mask and self._returned(result.mask, function)
            function.results[position] = result._replace(data=data, mask=mask)
        self._find_lifetimes(function.body)

    @property
    def all(self) -> list[Storage]:
        return list(dict.fromkeys(self.of.values()))

    def _hold(self, buffer: Buffer, storage: Storage | None, op: Operation) -> None:
        storage = self.of[buffer] = storage or Storage(
            Origin.of(op), bytes_per_element(buffer.type)
        )
        storage.counts[buffer.count] = None

    def _copy(
        self, source: Buffer, block: list[Statement], op: Operation, to: Storage | None = None
    ) -> Buffer:
        block.append(write := Write.copy(source, op))
        self._hold(write.target, to, op)
        self._refills[self.of[write.target]] += 1
        return write.target

    def _is_dead(self, buffer: Buffer, statement: Statement) -> bool:
        """Whether the statement may overwrite the buffer. A branch does so only at its end."""
        if buffer not in self.of:
            return False
        later = self._readers.after(buffer, self._made_at[buffer], statement)
        if not isinstance(statement, Branch):
            return not any(later)
        spans = self._timeline.spans
        is_repeated = self._timeline.repeater(statement, self._made_at[buffer]) is not None
        return not is_repeated and all(spans[each].meets(spans[statement]) for each in later)

    def _overwritable(self, write: Write) -> Storage | None:
        """Finds a dead operand of which each element is read only where it is then written."""
        read = loads(write.term)
        for source in (each.detail[0] for each in read):
            if (
                self._is_dead(source, write)
                and (source.count, source.type) == (write.target.count, write.target.type)
                and all(
                    each is load(source, write.place) for each in read if each.detail[0] is source
                )
            ):
                return self.of[source]
        return None

    def _move(
        self, yields: Sequence[Buffer], to: Sequence[Storage], block: list[Statement], op: Operation
    ) -> list[Buffer]:
        """Copies as if all at once. What lies in another's place is first put aside."""
        aside = [
            self._copy(each, block, op) if self.of.get(each) in {*to} - {storage} else each
            for each, storage in zip(yields, to, strict=True)
        ]
        return [
            each if self.of.get(each) is storage else self._copy(each, block, op, storage)
            for each, storage in zip(aside, to, strict=True)
        ]

    def _assign(self, block: list[Statement]) -> None:
        given, block[:] = list(block), []
        for statement in given:
            if isinstance(statement, Loop):
                self._assign_loop(statement, block)
            elif isinstance(statement, Branch):
                self._assign_branch(statement)
            elif isinstance(statement, Write) and statement.old is None:
                if not statement.target.in_registers:
                    self._hold(statement.target, self._overwritable(statement), statement.op)
            elif isinstance(statement, Write) and statement.old is not None:
                if not self._is_dead(statement.old, statement):
                    statement.old = self._copy(statement.old, block, statement.op)
                self.of[statement.target] = self.of[statement.old]
            block.append(statement)

    def _assign_loop(self, loop: Loop, block: list[Statement]) -> None:
        storages: list[Storage] = []
        carried = [each for each in loop.carried if not each.argument.in_registers]
        for each in carried:
            if not self._is_dead(each.init, loop) or self.of[each.init] in storages:
                each.init = self._copy(each.init, block, loop.op)
            storages.append(self.of[each.init])
            self.of[each.argument] = self.of[each.result] = storages[-1]
        before = [self._refills[storage] for storage in storages]
        self._assign(loop.body)
        yields = self._move([each.yielded for each in carried], storages, loop.body, loop.op)
        for each, yielded, storage, count in zip(carried, yields, storages, before, strict=True):
            each.yielded = yielded
            each.is_disjoint &= self._refills[storage] == count

    def _assign_branch(self, branch: Branch) -> None:
        for side in branch.sides:
            self._assign(side)
        storages: list[Storage] = []
        merged = [each for each in branch.merged if not each.result.in_registers]
        for result, yields in merged:
            dead = (self.of[each] for each in yields if self._is_dead(each, branch))
            new = Storage(Origin.of(branch.op), bytes_per_element(result.type))
            storages.append(next((each for each in dead if each not in storages), new))
            self.of[result] = storages[-1]
        moved = [
            self._move([each.yields[i] for each in merged], storages, side, branch.op)
            for i, side in enumerate(branch.sides)
        ]
        found = dict(zip(merged, zip(*moved, strict=True), strict=True))
        branch.merged = [e._replace(yields=found.get(e, e.yields)) for e in branch.merged]

    def _returned(self, buffer: Buffer, function: Function) -> Buffer:
        """Each result is an array of its own."""
        if buffer not in self.of or self.of[buffer].is_result:
            buffer = self._copy(buffer, function.body, function.op)
        self.of[buffer].is_result = True
        return buffer

    def _find_lifetimes(self, body: list[Statement]) -> None:
        timeline = Timeline(body, blocks_of, lambda statement: isinstance(statement, Loop))
        for statement, span in timeline.spans.items():
            around = self.shared_loops.keys() & timeline.loops_around[statement]
            shared = next((self.shared_loops[loop] for loop in around), None)
            if shared is None and isinstance(statement, Loop) and statement.is_shared:
                iterations = tuple([each.iterations for each in statement.counters])
                self.shared_loops[statement] = SharedLoop(iterations, span)
            for storage in self._used_by(statement):
                if storage.lifetime is None:
                    storage.lifetime, storage.loop = Lifetime(span.first, span.last), shared
                timeline.use(storage.lifetime, statement)

    def _used_by(self, statement: Statement) -> Iterable[Storage]:
        buffers = [*uses_of(statement)[0], *defined_by(statement)]
        return [self.of[buffer] for buffer in buffers if buffer in self.of]
