"""Reads a plan as commands: the queue and the core of each op, and the buffers that it touches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import DenseArrayBase, DictionaryAttr, IntegerAttr, IntegerType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.aliasing import ALIASING, INSERTIONS
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.nests import is_spelled
from tiledialect.analysis.structure import iteration_space
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, solve, values_from_outside
from tiledialect.attributes import CORE, ID, STAGE, WAITS, WORKSPACE, Wait, WaitsAttr
from tiledialect.diagnostics import TileError
from tiledialect.ops import AssembleOp, CopyOutOp, ParallelAssembleOp, ViewOp
from tiledialect.target.buffers import CoreBuffer, PlanBuffers
from tiledialect.target.commands.regions import Region, Regions
from tiledialect.target.description import Target
from tiledialect.target.memories import Memories
from tiledialect.tensors import is_tensor

# The queue of the ops that read or write single elements.
SCALAR = "scalar"
SCALAR_OPS = tensor.ExtractOp, tensor.InsertOp, tensor.FromElementsOp
# A command runs on the core of this number, or on the one that has an iteration of this loop.
Task: TypeAlias = int | Operation


class Access(NamedTuple):
    buffer: CoreBuffer
    region: Region
    is_written: bool
    operand: int | None = None
    """This is its position among the operands of the command's op, if it is one."""


class Part(NamedTuple):
    """Divides a shared memory. Core `c` adds `c * each` to the addresses from `common` on."""

    common: int = 0
    each: int = 0


@dataclass(eq=False)
class Command:
    """An op that a queue runs, each time that its core comes to it."""

    op: Operation
    position: int
    """Commands are numbered in the order of the text."""
    queue: str
    task: Task
    loops: tuple[Operation, ...]
    stages: tuple[int, ...]
    """Has its stage in each of the loops around it, outermost first."""
    accesses: list[Access]
    scalars: list[Command] = field(default_factory=list)
    """These commands read numbers that it needs."""

    def loops_shared_with(self, other: Command) -> tuple[Operation, ...]:
        pairs = zip(self.loops, other.loops, strict=False)
        return self.loops[: sum(own is theirs for own, theirs in pairs)]


def stated_number(op: Operation, name: str) -> int | None:
    """Raises TileError."""
    if (stated := op.attributes.get(name)) is None:
        return None
    if not isinstance(stated, IntegerAttr) or stated.value.data < 0:
        raise TileError.at(op, f"'{name}' must be an integer of 0 or more, not {stated}")
    return int(stated.value.data)


def stated_waits(op: Operation) -> tuple[Wait, ...]:
    """Raises TileError."""
    if not isinstance(stated := op.attributes.get(WAITS, WaitsAttr(())), WaitsAttr):
        raise TileError.at(op, f"'{WAITS}' must be a #tile.waits<...>, not {stated}")
    return stated.data


def stated_parts(function: FuncOp) -> dict[str, Part]:
    """Raises TileError."""
    stated, parts = function.attributes.get(WORKSPACE, DictionaryAttr({})), {}
    problem = (
        f"'{WORKSPACE}' must give each memory two sizes, as {{ddr = array<i64: 4096, 0>}} does"
    )
    for name, each in stated.data.items() if isinstance(stated, DictionaryAttr) else [("", stated)]:
        is_array = isinstance(each, DenseArrayBase) and isinstance(each.elt_type, IntegerType)
        sizes = list(map(int, each.get_values())) if is_array else []  # type: ignore[attr-defined]
        if not name or len(sizes) != 2 or min(sizes) < 0:
            raise TileError.at(function, problem)
        parts[name] = Part(*sizes)
    return parts


def has_commands(function: FuncOp) -> bool:
    """Tells a plan that states its order from tiles that only state their memories."""
    return WORKSPACE in function.attributes or any(
        ID in op.attributes or WAITS in op.attributes for op in all_ops(function)
    )


def copy_queue(target: Target, source: str, to: str) -> str:
    """Without a path within a memory, the unit that works there makes such a copy."""
    if source == to and (to, to) not in target.paths:
        for unit in target.units:
            if unit.runs == "any" and unit.reads[0] == unit.writes == to:
                return unit.name
    return f"{source} -> {to}"


class Program:
    """Holds the commands of a function with one block. A tensor without a memory is at home."""

    def __init__(self, function: FuncOp, target: Target, valids: ValidShapes | None = None) -> None:
        self.function, self.target = function, target
        self.memories = Memories(function, target, is_placed=True)
        self.buffers = PlanBuffers(function, target.home, valids)
        self.regions, self.valids = Regions(self.buffers), self.buffers.valids
        self.parts = stated_parts(function)
        self.commands: list[Command] = []
        self.command_of: dict[Operation, Command] = {}
        self.ranges: dict[Operation, range] = {}
        """Gives each loop and branch the positions of the commands in it."""
        self._read(function.body.block.ops, 0, (), ())
        if any(isinstance(each.op, tensor.ExtractOp) for each in self.commands):
            self._find_scalars()

    def _read(
        self,
        ops: Iterable[Operation],
        task: Task,
        loops: tuple[Operation, ...],
        stages: tuple[int, ...],
    ) -> None:
        for op in ops:
            core, stage = stated_number(op, CORE), stated_number(op, STAGE)
            own = core if core is not None and isinstance(task, int) else task
            staged = stages if stage is None or not stages else (*stages[:-1], stage)
            if found := self._queue_and_accesses(op):
                command = Command(op, len(self.commands), found[0], own, loops, staged, found[1])
                self.commands.append(command)
                self.command_of[op] = command
            elif op.regions:
                first, inner = (
                    len(self.commands),
                    [e for r in op.regions for b in r.blocks for e in b.ops],
                )
                if (loop := Loop.of(op)) is None and not isinstance(op, scf.WhileOp):
                    self._read(inner, own, loops, staged)
                else:
                    is_shared = loop and loop.is_parallel and isinstance(own, int)
                    own = op if is_shared and self.target.cores > 1 else own
                    self._read(inner, own, (*loops, op), (*staged, 0))
                self.ranges[op] = range(first, len(self.commands))

    def _access(self, op: Operation, position: int) -> Access:
        buffer, value = self.buffers.used_by(op, position), op.operands[position]
        assert buffer is not None
        return Access(buffer, self._valid_part(value), False, position)

    def _valid_part(self, value: SSAValue) -> Region:
        region = self.regions[value]
        # What a loop leaves valid may have no expression. A command then takes the padding too.
        if self.valids.is_full(value) or not is_spelled(self.valids[value], self.valids):
            return region
        return region.part((0,) * len(self.valids[value]), self.valids[value])

    def _made(self, value: SSAValue) -> Access:
        return Access(self.buffers.buffer_of[value], self._valid_part(value), True)

    def _queue_and_accesses(self, op: Operation) -> tuple[str, list[Access]] | None:
        if op in self.memories.units:
            unit = self.memories.units[op] or self.target.general_unit
            return unit.name, list(self._computing(op))
        if isinstance(op, SCALAR_OPS):
            read = [self._access(op, 0)] if isinstance(op, tensor.ExtractOp) else []
            return SCALAR, read + [self._made(each) for each in op.results if is_tensor(each)]
        if not (accesses := list(self._copying(op))):
            return None
        return copy_queue(self.target, *[each.buffer.space for each in accesses[:2]]), accesses

    def _computing(self, op: Operation) -> Iterator[Access]:
        unread = space.unread if (space := iteration_space(op)) else frozenset()
        for inner in all_ops(op):
            for position in range(len(inner.operands)):
                is_read = inner is not op or position not in unread
                if is_read and self.buffers.used_by(inner, position) is not None:
                    access = self._access(inner, position)
                    yield access if inner is op else access._replace(operand=None)
        yield from map(self._made, filter(is_tensor, op.results))

    def _copying(self, op: Operation) -> Iterator[Access]:
        """Yields the source and then the destination of each copy."""
        buffers, valids = self.buffers, self.valids
        if op.name in INSERTIONS:
            read, into = self._access(op, 0), self._made_by_insertion(op)
            is_moved = buffers.needs_copy(op) and read.region != into.region
            if read.buffer is not into.buffer or is_moved:
                yield from (read, into)
        elif isinstance(op, (CopyOutOp, *ALIASING)):
            read, made = self._access(op, 0), self._made(op.results[0])
            if read.buffer is not made.buffer:
                if isinstance(op, ViewOp):
                    part = self.regions[op.source].part(valids.offset(op), made.region.size)
                    read = read._replace(region=part)
                yield from (read, made)
        elif isinstance(op, scf.YieldOp) and isinstance(
            around := op.parent_op(), scf.ForOp | scf.IfOp
        ):
            for position, result in enumerate(around.results):
                if is_tensor(result) and buffers.yields_copy(op, position):
                    into = Access(buffers.buffer_of[result], self.regions[result], True)
                    yield from (self._access(op, position), into)

    def _made_by_insertion(self, op: Operation) -> Access:
        whole = op.results[0] if op.results else op.operands[1]
        buffer, region = self.buffers.buffer_of[whole], self.regions[whole]
        if isinstance(op, AssembleOp | ParallelAssembleOp):
            return Access(
                buffer, region.part(self.valids.offset(op), self.valids.written(op)), True
            )
        return Access(buffer, region._replace(is_exact=False), True)

    def _find_scalars(self) -> None:
        known: dict[SSAValue, frozenset[Command]] = {}

        def needs(value: SSAValue) -> list[SSAValue]:
            """An alias passes on what its offset needs. A command has written any other tensor."""
            op = value.owner
            if not isinstance(op, Operation) or op in self.command_of:
                return []
            if is_tensor(value) and not isinstance(op, ALIASING):
                return []
            ends = [block.last_op for region in op.regions for block in region.blocks]
            return [*op.operands, *[each for end in ends if end for each in end.operands]]

        def sources(value: SSAValue) -> frozenset[Command]:
            if isinstance(op := value.owner, tensor.ExtractOp) and op in self.command_of:
                return frozenset([self.command_of[op]])
            return frozenset().union(*[known[each] for each in needs(value)])

        for command in self.commands:
            op, used = command.op, [*command.op.operands]
            used += values_from_outside(op) if op.regions else ()
            while (around := op.parent_op()) is not None and around is not self.function:
                op, used = around, [*used, *around.operands]
            found = {each for value in used for each in solve(value, known, needs, sources)}
            command.scalars = sorted(found, key=lambda each: each.position)

    @cached_property
    def accesses_of(self) -> dict[CoreBuffer, list[tuple[Command, Access]]]:
        found: dict[CoreBuffer, list[tuple[Command, Access]]] = {}
        for command in self.commands:
            for access in command.accesses:
                found.setdefault(access.buffer, []).append((command, access))
        return found

    @cached_property
    def by_id(self) -> dict[int, Command]:
        ids = [(stated_number(each.op, ID), each) for each in self.commands]
        return {number: each for number, each in ids if number is not None}

    def waits_of(self, command: Command) -> list[tuple[Command, Wait]]:
        """Leaves out the waits that name no command, or a loop that is not there."""
        named = [(self.by_id.get(wait.id), wait) for wait in stated_waits(command.op)]
        return [(c, w) for c, w in named if c and (command.loops_shared_with(c) or not w.distance)]

    @cached_property
    def awaited(self) -> set[Command]:
        return {source for each in self.commands for source, _ in self.waits_of(each)}

    def loops_around_maker(self, buffer: CoreBuffer) -> tuple[Operation, ...]:
        """Each iteration of these makes the buffer anew."""
        return self.buffers.makers[buffer]

    def is_made_in_shared_loop(self, buffer: CoreBuffer) -> bool:
        loops = filter(None, map(Loop.of, self.loops_around_maker(buffer)))
        return self.target.cores > 1 and any(loop.is_parallel for loop in loops)

    def is_own(self, buffer: CoreBuffer) -> bool:
        """Whether each core has one of its own."""
        if not self.target.is_shared(buffer.space):
            return True
        if buffer.address is None:
            return self.is_made_in_shared_loop(buffer)
        part = self.parts.get(buffer.space)
        return part is not None and part.each > 0 and buffer.address >= part.common
