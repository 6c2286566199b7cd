"""Packs the buffers of each memory by their lifetimes, and doubles those that two queues share."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from math import inf, prod

from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, DictionaryAttr, IntegerAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.liveness import Lifetime, most_alive, stretches
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.placement import place
from tiledialect.attributes import ADDRESS, SECOND_ADDRESS, WORKSPACE
from tiledialect.diagnostics import TileError
from tiledialect.passes.placing.pipelining import stages_of
from tiledialect.symbolic.expr import ceildiv
from tiledialect.target.assignment import rounded_up
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.program import Part, Program
from tiledialect.target.description import Memory, Target

# Tiles in a shared memory begin at a multiple of this at least, which suits every element type.
_LEAST_ALIGNMENT = 16


def _offsets(
    sizes: Sequence[float], lifetimes: Sequence[Lifetime], memory: Memory
) -> list[int] | None:
    if inf in sizes:
        return None
    aligned = [rounded_up(int(size), memory.alignment) for size in sizes]
    size_of = {Lifetime(e.first, e.last): n for e, n in zip(lifetimes, aligned, strict=True)}
    if most_alive(size_of, size_of.__getitem__)[0] > memory.size:
        return None
    offsets = place(aligned, lifetimes)
    return (
        offsets if all(a + n <= memory.size for a, n in zip(offsets, sizes, strict=True)) else None
    )


def packed(lifetimes: Mapping[CoreBuffer, Lifetime], memory: Memory) -> list[int] | None:
    """Returns an address for each buffer, or None if they do not fit."""
    return _offsets([each.bytes for each in lifetimes], list(lifetimes.values()), memory)


def state_address(value: SSAValue, name: str, address: int) -> None:
    assert isinstance(value, OpResult)
    op, stated = value.op, IntegerAttr(address, i64)
    if len(op.results) == 1:
        op.attributes[name] = stated
        return
    old = op.attributes.get(name)
    entries = list(old if isinstance(old, ArrayAttr) else [stated] * len(op.results))
    entries[value.index] = stated
    op.attributes[name] = ArrayAttr(entries)


class _Addresses:
    def __init__(self, program: Program) -> None:
        self._program, self._target, self._spans = (
            program,
            program.target,
            program.buffers.timeline.spans,
        )
        loops = filter(None, map(Loop.of, program.ranges))
        self._repeating = {loop.op: loop for loop in loops if self._iterations_of_a_core(loop) > 1}
        self.stages = {
            op: s for op, loop in self._repeating.items() if (s := stages_of(program, loop))
        }
        self._early: set[CoreBuffer] = set()
        """The next iteration could begin to copy these tiles."""
        for command in (
            each for each in program.commands if each.loops and len(each.accesses) == 2
        ):
            source, tile = (each.buffer for each in command.accesses)
            makers = program.loops_around_maker(source)
            if source in self._early or not (command.loops[-1] in makers or program.is_own(source)):
                self._early.update([tile] * (command.op not in program.memories.units))

    def _iterations_of_a_core(self, loop: Loop) -> float:
        program = self._program
        ranges = map(program.valids.range_of, loop.counters)
        counts = program.buffers.lengths.most(
            tuple([ceildiv(b - a, step) for a, b, step in ranges])
        )
        is_shared = any(
            program.commands[each].task is loop.op for each in program.ranges[loop.op][:1]
        )
        return prod(counts) / (self._target.cores if is_shared else 1)

    def _loop_of(self, buffer: CoreBuffer) -> Operation | None:
        """Returns the loop whose iterations could take turns with two such buffers."""
        program = self._program
        loop = (None, *program.loops_around_maker(buffer))[-1]
        queues = {command.queue for command, _ in program.accesses_of.get(buffer, ())}
        is_plain = loop is buffer.op.parent_op() and len(buffer.op.results) == 1
        return loop if is_plain and loop in self._repeating and len(queues) > 1 else None

    def _groups(
        self, buffers: Sequence[CoreBuffer]
    ) -> Iterator[tuple[Operation | None, list[CoreBuffer]]]:
        """Yields the buffers to double, the most useful first, and any loop that needs them."""
        for loop, stages in list(self.stages.items()):
            if crossing := [each for each in stages.crossing if each in buffers]:
                yield loop, crossing
        largest = self._target.largest_memory.size
        wanted = [each for each in buffers if self._loop_of(each) and each.bytes <= largest]
        wanted.sort(
            key=lambda b: (
                -len(self._program.loops_around_maker(b)),
                b not in self._early,
                -b.bytes,
            )
        )
        yield None, wanted
        yield None, [each for each in wanted if each in self._early]
        yield from ((None, [each]) for each in wanted)

    def _doubled(self, buffer: CoreBuffer) -> Lifetime:
        return self._spans[self._program.loops_around_maker(buffer)[-1]]

    def for_each_core(self, buffers: Sequence[CoreBuffer], memory: Memory, first: int = 0) -> int:
        """Returns the bytes that they take from `first` on. Raises TileError."""
        crossing = {each for stages in self.stages.values() for each in stages.crossing}
        spans = [self._doubled(b) if b in crossing or self._loop_of(b) else b for b in buffers]
        end = 0
        for indices in stretches(spans):
            stretch, doubled = [buffers[index] for index in indices], dict[CoreBuffer, Lifetime]()
            if (offsets := packed({each: each for each in stretch}, memory)) is None:
                op, size = max(stretch, key=lambda each: each.bytes).op, f"{int(memory.size):,}"
                problem = f"could not be packed into the {size} bytes of {memory.name}"
                raise TileError.at(op, f"the buffers here {problem}")
            for loop, group in self._groups(stretch):
                more = doubled | {each: self._doubled(each) for each in group}
                if more.keys() == doubled.keys():
                    continue
                every = [*stretch, *more]
                found = _offsets([b.bytes for b in every], [more.get(b, b) for b in every], memory)
                if found is not None:
                    doubled, offsets = more, found
                elif loop is not None:
                    del self.stages[loop]
            for position, buffer in enumerate([*stretch, *doubled]):
                name = ADDRESS if position < len(stretch) else SECOND_ADDRESS
                state_address(buffer.made, name, first + offsets[position])
                end = max(end, offsets[position] + int(buffer.bytes))
        return end

    def _prolonged(self, buffers: Sequence[CoreBuffer]) -> dict[CoreBuffer, Lifetime]:
        """To reuse an address, a command waits for all cores. A loop later, that is free."""
        tasks = dict.fromkeys(each.task for each in self._program.commands)
        if len(tasks) == 1:
            return {each: each for each in buffers}
        loops = [self._spans[task] for task in tasks if isinstance(task, Operation)]
        firsts, lasts = (
            [each.first for each in loops],
            [*[each.last for each in loops], len(self._spans)],
        )
        return {
            b: Lifetime(b.first, max(b.last, lasts[bisect_right(firsts, b.last)])) for b in buffers
        }

    def for_all_cores(self, buffers: Sequence[CoreBuffer], memory: Memory, peak: float) -> int:
        """Returns the bytes that they take. Raises TileError."""
        offsets = packed(self._prolonged(buffers), memory._replace(size=min(peak, memory.size)))
        offsets = offsets or packed({each: each for each in buffers}, memory)
        if offsets is None:
            problem = f"could not be packed into the {int(memory.size):,} bytes of {memory.name}"
            raise TileError.at(self._program.function, f"its intermediate tensors {problem}")
        for buffer, offset in zip(buffers, offsets, strict=True):
            state_address(buffer.made, ADDRESS, offset)
        return max([at + int(b.bytes) for b, at in zip(buffers, offsets, strict=True)], default=0)

    def in_shared(self, memory: Memory, peak: float) -> Part:
        """At home, arguments, constants, results and tensors of unbounded size get no address."""
        program, buffers = self._program, self._program.buffers
        memory = (
            memory._replace(alignment=rounded_up(_LEAST_ALIGNMENT, memory.alignment))
            if memory.name == self._target.home
            else memory
        )
        found = [each for each in buffers.all if each.space == memory.name]
        if memory.name == self._target.home:
            found = [b for b in found if b in program.accesses_of and b.bytes < inf]
            found = [b for b in found if not (buffers.is_given(b) or b in buffers.results)]
            found = [b for b in found if len(b.op.results) == 1]
            common = [each for each in found if not program.is_made_in_shared_loop(each)]
            crossing = {b for stages in self.stages.values() for b in stages.crossing}
            common = [each for each in common if each not in crossing]
            size = self.for_all_cores(common, memory, peak)
        else:
            common = [each for each in found if each.address is not None]
            size = max([(each.address or 0) + int(each.bytes) for each in common], default=0)
        size, taken = rounded_up(size, memory.alignment), set(common)
        room = (memory.size - size) / self._target.cores
        room -= room % memory.alignment if room < inf else 0
        each = self.for_each_core(
            [b for b in found if b not in taken], memory._replace(size=room), size
        )
        return Part(size, rounded_up(each, memory.alignment))


def assign_addresses(function: FuncOp, target: Target, peak: float) -> None:
    """Also states the stages of loops, where their buffers fit. Raises TileError."""
    addresses = _Addresses(program := Program(function, target))
    for memory in target.own_memories:
        addresses.for_each_core([b for b in program.buffers.all if b.space == memory.name], memory)
    shared = [m for m in target.memories.values() if m.shared or m.name == target.home]
    parts = {memory.name: addresses.in_shared(memory, peak) for memory in shared}
    sizes = {name: DenseArrayBase.from_list(i64, part) for name, part in parts.items()}
    function.attributes[WORKSPACE] = DictionaryAttr(sizes)
    for stages in addresses.stages.values():
        if all(SECOND_ADDRESS in each.op.attributes for each in stages.crossing):
            stages.state()
