"""Keeps tensors in a memory that all cores share, so that they are fetched from home once.

The scheduler and the placer take such a memory for a cache. Afterwards, the tensors that save most
traffic move there for their lifetimes, and the tiles of all others only pass through it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from xdsl.dialects import scf
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tiledialect.analysis.aliasing import ALIASING, INSERTIONS
from tiledialect.analysis.cost import Model
from tiledialect.analysis.equal_sizes import with_equal_sizes
from tiledialect.analysis.liveness import Lifetime
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, ancestor_in
from tiledialect.attributes import ADDRESS, CORE
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.ops import CopyOutOp, ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.mutation import retype
from tiledialect.passes.placing.addresses import packed, state_address
from tiledialect.passes.placing.copies import before
from tiledialect.passes.placing.tiles import given_tensors, window
from tiledialect.target.assignment import bytes_in, rounded_up, with_whole_rows
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.misses import bytes_touched
from tiledialect.target.commands.program import Command, Program
from tiledialect.target.description import Memory, Target
from tiledialect.tensors import (
    element_bytes,
    element_of,
    shape_of,
    space_name,
    static_shape,
    tensor_type,
)


def as_scheduled(target: Target) -> Target:
    """Returns the target without shared memories.

    If a unit works in one, or no path joins it with home, each core gets a part as its own.
    """
    for name in [each.name for each in target.memories.values() if each.shared]:
        memory, home, paths = target.memories[name], target.home, set(target.paths)
        part = int(memory.size) // target.cores // memory.alignment * memory.alignment
        if target.only_passes(name) and {(home, name), (name, home)} <= paths:
            for other in [each for each in target.own_memories if each.size > part]:
                if {(name, other.name), (other.name, name)} & paths:
                    # Each core's tile has to fit the shared memory on its way.
                    target = target.resized(other.name, part)
            target = target.behind(name)
        else:
            rate = memory.bytes_per_cycle / target.cores
            own = memory._replace(size=part, bytes_per_cycle=rate, shared=False)
            target = replace(target, memories={**target.memories, name: own})
    return target


def _is_copy(command: Command) -> bool:
    return isinstance(command.op, (CopyOutOp, *ALIASING)) or command.op.name in INSERTIONS


class _Residents:
    """Chooses the buffers that move from the home memory to a shared one."""

    def __init__(self, function: FuncOp, target: Target, memory: Memory) -> None:
        self._model, self._memory = Model(function, ASSUMED_LOOP_AXIS, None), memory
        self.program, self._target = Program(function, target, self._model.counts.sizes), target
        self.values: dict[CoreBuffer, list[SSAValue]] = defaultdict(list)
        for value, buffer in self.program.buffers.buffer_of.items():
            self.values[buffer].append(value)
        self.chosen: list[CoreBuffer] = []
        self.addresses: dict[CoreBuffer, int] = {}

    def _saved(self, buffer: CoreBuffer) -> float:
        """Counts the bytes that home is spared. They are 0 if the buffer cannot move."""
        program, shape = self.program, static_shape(buffer.made)
        touches, is_given = program.accesses_of[buffer], program.buffers.is_given(buffer)
        if (
            buffer in program.buffers.results
            or shape is None
            or not all(_is_copy(c) for c, _ in touches)
        ):
            return 0
        users = [use.operation for value in self.values[buffer] for use in value.uses]
        if isinstance(buffer.op, CallOp) or any(
            isinstance(op, CallOp | scf.IfOp)
            for op in (*users, buffer.op if not is_given else None)
        ):
            return 0
        if with_whole_rows(shape, self._memory, element_bytes(buffer.made)) != shape:
            return 0
        moved = sum(bytes_touched(self._model, program, *each) for each in touches)
        return min(moved, 2**62) - buffer.bytes * is_given

    def _has_paths(self, chosen: Sequence[CoreBuffer]) -> bool:
        def space(buffer: CoreBuffer) -> str:
            return self._memory.name if buffer in chosen else buffer.space

        copies = [command.accesses for command, _ in self.program.accesses_of[chosen[-1]]]
        return all((space(a.buffer), space(b.buffer)) in self._target.paths for a, b in copies)

    def _passing(self, chosen: Sequence[CoreBuffer]) -> float:
        """Counts the bytes that a core needs for the tiles that only pass through."""
        target, together = self._target, defaultdict[object, float](float)
        for command in filter(_is_copy, self.program.commands):
            ends = [each.buffer for each in command.accesses]
            route = target.route(ends[0].space, ends[1].space) or ()
            if self._memory.name in route[1:-1] and not {*ends}.intersection(chosen):
                tile = min(ends, key=lambda each: each.bytes)
                shape = self._model.counts.lengths.most(self.program.valids.shape(tile.made))
                size = (
                    bytes_in(self._memory, (*map(int, shape),), element_bytes(tile.made))
                    if tile.bytes < inf
                    else 0
                )
                # The writes of a parallel loop happen at once.
                together[command.op if command.op.results else command.op.parent] += size
        return max(together.values(), default=0)

    def _placed(self, chosen: Sequence[CoreBuffer]) -> dict[CoreBuffer, int] | None:
        program, memory = self.program, self._memory
        own = [each for each in chosen if program.is_made_in_shared_loop(each)]
        each = sum(rounded_up(int(b.bytes), memory.alignment) for b in own) + self._passing(chosen)
        common = {b: self.lifetime(b) for b in chosen if b not in own}
        room = memory.size - self._target.cores * each - memory.alignment
        offsets = packed(common, memory._replace(size=room)) if room >= 0 else None
        return None if offsets is None else dict(zip(common, offsets, strict=True))

    def first_user(self, buffer: CoreBuffer) -> Operation:
        """Finds the first op of the function's block that needs more than a view of the buffer."""
        block, spans = self.program.function.body.block, self.program.buffers.timeline.spans
        users = [use.operation for value in self.values[buffer] for use in value.uses]
        needing = [
            op
            for op in users
            if op in self.program.command_of
            or op.parent is not block
            or not isinstance(op, ALIASING)
        ]
        return min(
            filter(None, [ancestor_in(block, op) for op in needing]), key=lambda op: spans[op].first
        )

    def lifetime(self, buffer: CoreBuffer) -> Lifetime:
        if not self.program.buffers.is_given(buffer):
            return buffer
        # Its copy comes right before that op, when the op before has just ended.
        return Lifetime(
            self.program.buffers.timeline.spans[self.first_user(buffer)].first, buffer.last
        )

    def choose(self) -> None:
        at_home = [each for each in self.program.accesses_of if each.space == self._target.home]
        saved = {each: size for each in at_home if (size := self._saved(each)) > 0}
        ranked = sorted(saved, key=lambda each: -saved[each] / max(each.bytes, 1))
        # Each one that moves leaves more room, since its tiles no longer pass through.
        for buffer in ranked * 2:
            if buffer not in self.chosen and self._has_paths(more := [*self.chosen, buffer]):
                if (addresses := self._placed(more)) is not None:
                    self.chosen, self.addresses = more, addresses


def _in(value: SSAValue, memory: str) -> Attribute:
    return tensor_type(shape_of(value), element_of(value), memory)


def _fetch(residents: _Residents, buffer: CoreBuffer, memory: str) -> SSAValue:
    """Copies an argument or a constant, as late as it can, and lets its views follow the copy."""
    user, source = residents.first_user(buffer), buffer.made
    block, spans = residents.program.function.body.block, residents.program.buffers.timeline.spans
    if space_name(source) == "undecided":
        source = next(each for each in residents.values[buffer] if each is not source)
    uses = list(source.uses)
    copy = before(user, ViewOp(source, (0,) * len(shape_of(source) or ()), _in(source, memory)))
    copy.name_hint = source.name_hint and f"{source.name_hint}_{memory}"
    for use in uses:
        use.operation.operands[use.index] = copy
    views = [each for each in residents.values[buffer] if each not in (source, buffer.made)]
    retype({each: _in(each, memory) for each in views})
    for op in (each.owner for each in views):
        if isinstance(op, Operation) and op.parent is block and spans[op].first < spans[user].first:
            block.insert_op_before(block.detach_op(op), user)
    return copy


def _keep_in(function: FuncOp, target: Target, memory: Memory) -> None:
    (residents := _Residents(function, target, memory)).choose()
    for buffer in residents.chosen:
        made = buffer.made
        if residents.program.buffers.is_given(buffer):
            made = _fetch(residents, buffer, memory.name)
        else:
            retype({each: _in(each, memory.name) for each in (made, *residents.values[buffer])})
        if buffer in residents.addresses:
            state_address(made, ADDRESS, residents.addresses[buffer])


def _route_copies(function: FuncOp, target: Target) -> None:
    """Gives each copy that has no path a stop in each memory on its way."""
    valids = ValidShapes()
    given = given_tensors(function, valids, Lengths(with_equal_sizes(function.body.block), None))
    for op in all_ops(function):
        if not (isinstance(op, ViewOp | CopyOutOp) or op.name in INSERTIONS):
            continue
        source, to = op.operands[0], op.operands[1] if op.name in INSERTIONS else op.results[0]
        stops = (target.route(space_name(source), space_name(to)) or ())[1:-1]
        tile = given[to if isinstance(op, ViewOp) else source]
        if not stops or tile.most is None:
            continue
        anchor = op if op.results else op.parent_op()
        assert anchor is not None
        emit, offset, last = (
            Emitter(anchor, valids, None),
            op.offsets if isinstance(op, ViewOp) else None,
            anchor.prev_op,
        )
        for stop in stops:
            room = with_whole_rows(tile.most, target.memories[stop], tile.width)
            source, offset = (
                window(emit, source, tile, stop, room, offset, tile.valid != room),
                None,
            )
            source.name_hint = f"{tile.name or 'tile'}_{stop}"
        if isinstance(op, ViewOp):
            new = window(
                emit, source, tile, space_name(to), tile.shape, None, tile.valid != tile.shape
            )
            new.name_hint = to.name_hint
            to.replace_all_uses_with(new)
        else:
            op.operands[0] = (
                source if room == tile.shape else window(emit, source, tile, stops[-1], tile.shape)
            )
        new_op = anchor.prev_op
        while CORE in op.attributes and new_op is not None and new_op is not last:
            new_op.attributes[CORE], new_op = op.attributes[CORE], new_op.prev_op
        if isinstance(op, ViewOp):
            given[new] = tile
            Rewriter.erase_op(op)


def use_shared_memories(function: FuncOp, target: Target, scheduled: Target) -> None:
    """`scheduled` is the target for which the function has been placed."""
    passed = [m for m in target.memories.values() if m.shared and scheduled.memories[m.name].cache]
    for memory in passed:
        _keep_in(function, target, memory)
    if passed:
        _route_copies(function, target)
