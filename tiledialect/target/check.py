"""Whether a tiled function fits a target. It reads the IR alone, and trusts no planner."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import permutations
from math import gcd, inf, prod
from typing import NamedTuple

from xdsl.dialects import scf, tensor
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.traits import ConstantLike

from tiledialect.analysis.aliasing import RESHAPING
from tiledialect.analysis.buffers import updated_by
from tiledialect.analysis.liveness import most_alive
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.memory import Lifetimes
from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.placement import lowest_gaps, place
from tiledialect.analysis.structure import contraction_of, gathered_tensors, iteration_space
from tiledialect.analysis.valid_shapes import yielded_by
from tiledialect.analysis.walks import defined_values
from tiledialect.attributes import ADDRESS, SECOND_ADDRESS
from tiledialect.diagnostics import Diagnostic, location_of
from tiledialect.interfaces import name_of
from tiledialect.ops import ViewOp
from tiledialect.target.assignment import input_types, rounded_up, row_elements
from tiledialect.target.buffers import CoreBuffer, CoreBuffers
from tiledialect.target.commands.check import command_faults
from tiledialect.target.commands.program import Program, has_commands, stated_parts
from tiledialect.target.description import Memory, Target, Unit
from tiledialect.target.layouts import Layouts
from tiledialect.target.memories import Memories, Transfer
from tiledialect.tensors import element_bytes, is_tensor, shape_of

# An error lists so many live buffers, which keeps it to a few lines.
_BUFFERS_LISTED = 6
# Every order of so many buffers can be tried.
_FEW_BUFFERS = 8
# The error of a fault with this memory lists no buffers.
_NO_MEMORY = "none of them"


class Fault(NamedTuple):
    op: Operation
    message: str
    memory: str | None = None
    """The error lists the live buffers of this memory. None stands for all memories."""
    position: int | None = None


class Outcome(NamedTuple):
    faults: int
    errors: list[Diagnostic]
    """Only the first faults get an error each."""
    used_bytes: dict[str, int]
    """Gives each memory the end of its highest buffer."""
    has_addresses: bool


def _named(value: SSAValue) -> str:
    return f"%{value.name_hint}" if value.name_hint else f"a {value.type}"


class _Check:
    def __init__(self, function: FuncOp, target: Target) -> None:
        self._function, self._target = function, target
        self.memories = Memories(function, target)
        self._buffers = CoreBuffers(function, self.memories.on_core)
        for op in self.memories.units:
            for copy in self.memories.implied_copies(op):
                if copy.to != target.home:
                    self._buffers.add(copy.tile, op, copy.to).op = op
        self._layouts, self._valids = Layouts(self._buffers), self._buffers.valids
        self._spans = self._buffers.timeline.spans
        self.used_bytes: dict[str, int] = {}

    def _most(self, value: SSAValue) -> list[float]:
        return self._buffers.lengths.most(self._valids.shape(value))

    def error(self, fault: Fault) -> Diagnostic:
        at = self._spans[fault.op].first if fault.op in self._spans else -1
        at = at if fault.position is None else fault.position
        names = [fault.memory] if fault.memory else self._target.memories
        alive = [each for name in names for each in self._buffers.alive_at(at, name)]
        listed = [
            f"{b.name} ({'unbounded' if b.bytes == inf else f'{b.bytes:,.0f} bytes'} in {b.space}"
            + "".join(f" {word} {n:,}" for word, n in zip(("at", "and"), b.addresses, strict=False))
            + ")"
            for b in sorted(alive, key=lambda each: -each.bytes)[:_BUFFERS_LISTED]
        ]
        listed += [f"{len(alive) - len(listed)} more"] * (len(alive) > len(listed))
        text = (
            f"'{name_of(fault.op)}' op: {fault.message}"
            + f". Alive: {', '.join(listed)}" * bool(alive)
        )
        return Diagnostic("error", location_of(fault.op), text)

    def faults(self) -> Iterator[Fault]:
        target = self._target
        for op in (self._function, *self.memories.ops):
            for value in filter(is_tensor, defined_values(op)):
                if (name := self.memories[value]) not in target.memories:
                    known = ", ".join(target.memories)
                    yield Fault(op, f"{target.name} has no memory {name}, but only {known}")
                    return
        if len(self._function.body.blocks) > 1 and self._buffers.all:
            yield Fault(self._function, "lifetimes across several blocks cannot be checked")
            return
        for op in (self._function, *self.memories.ops):
            checks = self._boundary, self._copies, self._swaps, self._unit, self._layout
            for check in (*checks, self._cores):
                yield from check(op)
        for memory in target.own_memories if target.is_cached else target.scratchpads:
            yield from self._memory(memory)
        yield from self._stray_addresses()
        yield from self._home()
        if self._program is not None:
            yield from (Fault(*each, _NO_MEMORY) for each in command_faults(self._program))

    @cached_property
    def _program(self) -> Program | None:
        is_stated = has_commands(self._function) and len(self._function.body.blocks) == 1
        return Program(self._function, self._target) if is_stated else None

    def _boundary(self, op: Operation) -> Iterator[Fault]:
        if isinstance(op, FuncOp | ReturnOp | CallOp | scf.WhileOp) or op.has_trait(ConstantLike):
            for value in (*op.operands, *defined_values(op)):
                if is_tensor(value) and (memory := self.memories.on_core(value)):
                    if not self.memories.is_open(value):
                        yield Fault(
                            op,
                            f"{_named(value)} is in {memory}, but must be in {self._target.home}",
                        )
        if isinstance(op, CallOp):
            at, own = self._spans[op].first, self._target.own_memories
            if any(self._buffers.alive_at(at, memory.name) for memory in own):
                yield Fault(
                    op, "buffers are alive across the call, and the callee may overwrite them"
                )

    def _hidden_copies(self, op: Operation) -> Iterator[Transfer]:
        """Yields the copies that keep a tensor which is needed again, or that yield one."""
        buffer_of, memories = self._buffers.buffer_of, self.memories
        pairs = list[tuple[SSAValue | None, SSAValue]]((updated_by(v), v) for v in op.results)
        if isinstance(op, scf.ForOp) and (loop := Loop.of(op)):
            pairs += zip(loop.terminator.operands, loop.arguments, strict=True)
        if isinstance(op, scf.IfOp):
            pairs += [(each, value) for value in op.results for each in yielded_by(op, value)]
        space = iteration_space(op)
        for source, value in pairs:
            if (
                source in buffer_of
                and value in buffer_of
                and buffer_of[source] is not buffer_of[value]
                # A branch's result that begins after it has taken over the tile.
                and buffer_of[value].first <= self._spans[op].last
            ):
                if space is None or space.unread.isdisjoint(space.destinations):
                    yield Transfer(source, memories[source], memories[value])

    def _swaps(self, op: Operation) -> Iterator[Fault]:
        """A yield copies into the carried buffers. In a cycle, one copy would destroy a source."""
        if not isinstance(op, scf.ForOp) or (loop := Loop.of(op)) is None:
            return
        buffer_of = self._buffers.buffer_of
        pairs = zip(loop.arguments, loop.terminator.operands, strict=True)
        copies = {buffer_of[to]: buffer_of.get(tile) for to, tile in pairs if to in buffer_of}
        while free := [
            to for to, tile in copies.items() if tile is to or to not in copies.values()
        ]:
            del copies[free[0]]
        for buffer in list(copies)[:1]:
            problem = f"it swaps {buffer.name} with another carried tile"
            yield Fault(loop.terminator, f"{problem}; copy one aside first", buffer.space)

    def _copies(self, op: Operation) -> Iterator[Fault]:
        target, buffers = self._target, self._buffers
        copies = list(self.memories.copies(op))
        if copies and not isinstance(op, ViewOp) and buffers.used_by(op, 0) is not None:
            copies *= buffers.used_by(op, 0) is not buffers.used_by(op, 1)
        for tile, source, to in (*copies, *self._hidden_copies(op)):
            route = target.route(source, to)
            if source == to:
                if not target.copies_within(to):
                    yield Fault(
                        op, f"it copies {_named(tile)} within {to}, which no path and no unit does"
                    )
            elif (source, to) not in target.paths:
                is_open = any(map(self.memories.is_open, (*op.operands[:2], *op.results)))
                if not (route and is_open):
                    way = f"; the way is {' -> '.join(route)}" if route else ", nor any longer way"
                    yield Fault(op, f"{target.name} has no path from {source} to {to}{way}")

    def _unit(self, op: Operation) -> Iterator[Fault]:
        if op not in self.memories.units:
            return
        if (unit := self.memories.units[op]) is None:
            yield Fault(op, f"no unit of {self._target.name} runs it")
            return
        for value, memory, is_result in self.memories.misplaced(op, unit):
            what, verb = ("its result", "writes") if is_result else (_named(value), "reads it from")
            yield Fault(
                op, f"{what} is in {self.memories[value]}, but unit {unit.name} {verb} {memory}"
            )
        for memory in (self.memories[each] for each in gathered_tensors(op)):
            if memory not in (self._target.home, *unit.reads):
                yield Fault(op, f"it gathers from {memory}, which unit {unit.name} does not read")
        types = [] if (space := iteration_space(op)) is None else input_types(op, space)
        if (element := unit.lacks(types)) is not None:
            yield Fault(
                op, f"its operands lie where unit {unit.name} works, which runs no {element}"
            )
        yield from self._multiples(op, unit.on(types))

    def _multiples(self, op: Operation, unit: Unit) -> Iterator[Fault]:
        if (space := iteration_space(op)) is None or (contraction := contraction_of(op)) is None:
            return
        dims = space.sizes(list(map(self._valids.shape, (*op.operands, *op.results))))
        sizes, found, wanted = self._buffers.lengths.most(dims), [], []
        pairs = zip(contraction.groups, unit.multiple, strict=True)
        for position, (group, multiple) in enumerate(pairs):
            total = prod(sizes[loop] for loop in group)
            is_whole = multiple == 1 or (
                total % multiple == 0 and all(isinstance(dims[i], int) for i in group)
            )
            # K may end early, where its padding is there to be masked.
            for loop in group if position == 2 and total < inf else ():
                rooms = [
                    self._layouts[value].room[axis] if index.loop == loop else sizes[loop]
                    for value, access in zip(op.operands[:2], space.operands, strict=False)
                    for axis, index in enumerate(access)
                    if index is not None and loop in dict(index.terms)
                ]
                others = int(total // max(sizes[loop], 1))
                is_whole |= min(rooms) >= rounded_up(
                    int(sizes[loop]), multiple // gcd(multiple, others)
                )
            found.append(
                "?" if total == inf or (not is_whole and total % multiple == 0) else f"{total:.0f}"
            )
            wanted.append(
                None if is_whole else multiple if total == inf else rounded_up(int(total), multiple)
            )
        if any(wanted):
            shape = ", ".join(str(new or old) for new, old in zip(wanted, found, strict=True))
            problem = f"M, N and K are [{', '.join(found)}], but unit {unit.name} "
            problem += f"takes multiples of {list(unit.multiple)}"
            yield Fault(op, f"{problem}; a tile of [{shape}] with a valid shape would fit")

    def _layout(self, op: Operation) -> Iterator[Fault]:
        for value in (each for each in op.results if each in self._buffers.buffer_of):
            layout, memory = self._layouts[value], self.memories[value]
            if self._target.only_passes(memory):
                continue
            if isinstance(op, RESHAPING) and layout.strides is None:
                if self._layouts[op.operands[0]].strides is not None and not self.memories.is_open(
                    value
                ):
                    yield Fault(op, "its source is strided, so it needs a copy first", memory)
            elif isinstance(op, ViewOp) and any(
                n > room for n, room in zip(self._most(value), layout.room, strict=True)
            ):
                if not self.memories.is_open(value):
                    room = [int(max(n, 0)) for n in map(min, self._most(value), layout.room)]
                    advice = f"; a tile of {room} would fit" * all(room)
                    yield Fault(op, f"its padding lies outside its buffer{advice}", memory)

    def _cores(self, op: Operation) -> Iterator[Fault]:
        """The cores share the iterations of an outermost `scf.forall`."""
        used = [b for i in range(len(op.operands)) if (b := self._buffers.used_by(op, i))]
        used = [each for each in used if not self._target.is_shared(each.space)]
        if not used or self._target.cores == 1:
            return
        loops = [*loops_around(op), *filter(None, [Loop.of(op)])]
        shared = next((loop.op for loop in loops if loop.is_parallel), None)
        for buffer in used:
            if shared is op or (shared is not None and buffer.first < self._spans[shared].first):
                if not self.memories.is_open(buffer.made):
                    problem = f"{buffer.name} is in one core's {buffer.space}"
                    yield Fault(op, f"{problem}, and all cores share this scf.forall", buffer.space)

    def _fitting_tile(self, buffer: CoreBuffer, room: float) -> str:
        """Halves the longest axis, and keeps whole rows."""
        width = element_bytes(buffer.made)
        shape = [int(min(n, 2**20)) for n in self._most(buffer.made)]
        steps = [1] * len(shape[1:]) + [row_elements(self._target.memories[buffer.space], width)]
        shape = list(map(rounded_up, shape, steps))
        while prod(shape) * width > room:
            options = [axis for axis, size in enumerate(shape) if size > steps[axis]]
            if not options:
                return f"no tile of {buffer.name} would fit there"
            axis = max(options, key=lambda each: shape[each])
            shape[axis] = max(1 << (shape[axis] - 1).bit_length() >> 1, steps[axis])
            shape[axis] -= shape[axis] % steps[axis]
        return f"a tile of {shape} for {buffer.name} would fit"

    def _memory(self, memory: Memory) -> Iterator[Fault]:
        buffers, name = [b for b in self._buffers.all if b.space == memory.name], memory.name
        for buffer in buffers:
            shape, width = shape_of(buffer.made), element_bytes(buffer.made)
            if buffer.bytes == inf:
                advice = self._fitting_tile(buffer, memory.size)
                yield Fault(
                    buffer.op, f"nothing bounds the size of {buffer.name} in {name}; {advice}", name
                )
                return
            if (
                shape
                and (shape[-1] is None or shape[-1] * width % memory.row_multiple)
                and row_elements(memory, width) > 1
            ):
                padded = self._most(buffer.made)
                padded[-1] = rounded_up(int(padded[-1]), row_elements(memory, width))
                buffer.bytes = prod(padded) * width
                if not self.memories.is_open(buffer.made):
                    problem = f"a row in {name} is a multiple of {memory.row_multiple} bytes, "
                    problem += f"unlike those of {buffer.made.type}; a tile of "
                    yield Fault(
                        buffer.op,
                        f"{problem}{list(map(int, padded))} with a valid shape would fit",
                        name,
                        buffer.first,
                    )
        most, at = most_alive(buffers, self._bytes_taken)
        if most > memory.size:
            largest = max(self._buffers.alive_at(at, name), key=lambda each: each.bytes)
            room = max(memory.size - most + largest.bytes, largest.bytes * memory.size / most)
            alike = " if the others shrink as much" * (room > memory.size - most + largest.bytes)
            problem = f"{most:,.0f} bytes are alive in {name}, which has {memory.size:,}"
            yield Fault(
                self._buffers.ops[at],
                f"{problem}; {self._fitting_tile(largest, room)}{alike}",
                name,
                at,
            )
        if self.memories.has_addresses:
            yield from self._addresses(memory, buffers)
        elif most <= memory.size and buffers:
            yield from self._placement(memory, buffers, at)

    def _bytes_taken(self, buffer: CoreBuffer) -> float:
        """In a shared memory, each core has its own of a buffer that a shared loop makes."""
        loops = filter(None, map(Loop.of, self._buffers.makers[buffer]))
        is_for_each = self._target.is_shared(buffer.space) and any(e.is_parallel for e in loops)
        return (
            buffer.bytes
            * max(len(buffer.addresses), 1)
            * (self._target.cores if is_for_each else 1)
        )

    def _addresses(self, memory: Memory, buffers: Sequence[CoreBuffer]) -> Iterator[Fault]:
        name, alive = memory.name, list[tuple[CoreBuffer, int]]()
        for buffer in sorted(buffers, key=lambda each: each.first):
            alive = [(other, start) for other, start in alive if other.last >= buffer.first]
            # An argument here has its own error.
            if buffer.address is None and isinstance(buffer.made, OpResult):
                why = ", since the tensor that it updates is needed again" * (
                    updated_by(buffer.made) is not None
                )
                yield Fault(
                    buffer.op,
                    f"it makes a buffer in {name}{why}, but has no {ADDRESS}",
                    name,
                    buffer.first,
                )
            for start in buffer.addresses:
                end, problem = start + int(buffer.bytes), None
                self.used_bytes[name] = max(self.used_bytes.get(name, 0), end)
                met = [
                    (b, at)
                    for b, at in alive
                    if at < end and start < at + b.bytes and b.bytes and buffer.bytes
                ]
                if start % memory.alignment:
                    problem = f"is not aligned to {memory.alignment} bytes"
                elif end > memory.size:
                    problem = f"ends at {end:,}, and {name} has {memory.size:,} bytes"
                elif met:
                    problem = f"overlaps {met[0][0].name} at {met[0][1]:,}"
                if problem is not None:
                    advice = self._remedy(memory, buffers, buffer, start)
                    yield Fault(
                        buffer.op,
                        f"{buffer.name} at {start:,} in {name} {problem}; {advice}",
                        name,
                        buffer.first,
                    )
                alive.append((buffer, start))

    def _remedy(
        self, memory: Memory, buffers: Sequence[CoreBuffer], buffer: CoreBuffer, start: int
    ) -> str:
        """Suggests a tile that fits the largest gap between the other buffers."""
        met = [b for b in buffers if b.meets(buffer)]
        taken = [
            (at, at + b.bytes) for b in met for at in b.addresses if (b, at) != (buffer, start)
        ]
        gaps, free = [], 0
        for first, end in [*sorted(taken), (memory.size, memory.size)]:
            gaps.append((min(first, memory.size) - free, -free))
            free = max(free, rounded_up(int(end), memory.alignment))
        size, at = max(gaps)
        return self._fitting_tile(buffer, size) + f" at {-at:,}" * (size > 0)

    def _placement(
        self, memory: Memory, buffers: Sequence[CoreBuffer], fullest: int
    ) -> Iterator[Fault]:
        sizes = [rounded_up(int(each.bytes), memory.alignment) for each in buffers]

        def top(offsets: Sequence[int]) -> int:
            return int(max(at + each.bytes for at, each in zip(offsets, buffers, strict=True)))

        least, is_exact = top(place(sizes, buffers)), len(buffers) <= _FEW_BUFFERS
        if least > memory.size and is_exact:
            every = range(len(buffers))
            meets = {i: [j for j in every if buffers[j].meets(buffers[i])] for i in every}
            found = (lowest_gaps(order, sizes, meets) for order in permutations(every))
            least = min(top([offsets[each] for each in every]) for offsets in found)
        self.used_bytes[memory.name] = least
        if least > memory.size:
            largest = max(self._buffers.alive_at(fullest, memory.name), key=lambda each: each.bytes)
            problem = (
                "no placement exists"
                if is_exact
                else "no placement was found, though one may exist"
            )
            problem += f": with their alignment and lifetimes, the buffers take {least:,} "
            problem += f"bytes of {memory.name}, which has {memory.size:,}"
            advice = self._fitting_tile(largest, largest.bytes - (least - memory.size))
            yield Fault(self._buffers.ops[fullest], f"{problem}; {advice}", memory.name, fullest)

    def _stray_addresses(self) -> Iterator[Fault]:
        makers = {
            buffer.op for buffer in (self._program.buffers if self._program else self._buffers).all
        }
        for op in self.memories.ops:
            for name in sorted(op.attributes.keys() & {ADDRESS, SECOND_ADDRESS}):
                if op not in makers and any(each.first_use for each in op.results):
                    yield Fault(
                        op, f"it has a {name}, but makes no buffer outside {self._target.home}"
                    )

    def _home(self) -> Iterator[Fault]:
        home, lengths = self._target.memories[self._target.home], self._buffers.lengths
        if home.size == inf:
            return
        memory = Lifetimes(self._function, lengths)
        own = [b for v, b in memory.buffer_of.items() if self.memories.on_core(v) is None]
        returned = {v for op in memory.ops if isinstance(op, ReturnOp) for v in op.operands}
        given = {
            b
            for v, b in memory.buffer_of.items()
            if b.is_free and (v in returned or not isinstance(v.owner, tensor.EmptyOp))
        }
        kept = [each for each in dict.fromkeys(own) if not each.is_free]
        most = most_alive(kept, lambda each: each.bytes)[0] + sum(
            each.bytes for each in given & {*own}
        )
        if most > home.size:
            problem = f"it needs {most:,.0f} bytes in {home.name}, which has {home.size:,}"
            for value in [v for v, b in memory.buffer_of.items() if b.bytes == inf and b in own][
                :1
            ]:
                problem = f"nothing bounds the size of {_named(value)} in {home.name}; "
                problem += f"give it a static shape, or {home.name} no size"
            yield Fault(self._function, problem)


def check_target(function: FuncOp, target: Target, most_errors: int = 20) -> Outcome:
    check = _Check(function, target)
    faults = list(dict.fromkeys(check.faults()))
    errors = list(map(check.error, faults[:most_errors]))
    for name, part in stated_parts(function).items():
        if any(part) and name in target.memories:
            check.used_bytes[name] = part.common + target.cores * part.each
    return Outcome(len(faults), errors, check.used_bytes, check.memories.has_addresses)
