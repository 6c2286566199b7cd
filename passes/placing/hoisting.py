"""Moves a copy out of a loop that would repeat it, if the tile can stay in its memory meanwhile."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tiledialect.analysis.aliasing import ALIASING
from tiledialect.analysis.liveness import Lifetime
from tiledialect.analysis.loops import Loop
from tiledialect.attributes import CORE
from tiledialect.ops import ViewOp
from tiledialect.passes.placing.addresses import packed
from tiledialect.symbolic.order import at_most
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.program import Program
from tiledialect.target.description import Target
from tiledialect.tensors import is_tensor
from tiledialect.upstream.effects import is_side_effect_free


class _Hoister:
    def __init__(self, program: Program) -> None:
        self._program, self._spans = program, program.buffers.timeline.spans
        self._lifetimes: dict[CoreBuffer, Lifetime] = {each: each for each in program.accesses_of}

    def _needs(self, op: Operation, loop: Operation) -> list[Operation] | None:
        """Lists the views and the arithmetic of the loop that the op needs, unless one varies."""
        found, pending = list[Operation](), list(op.operands)
        for value in pending:
            if not loop.is_ancestor(maker := value.owner) or maker in found:
                continue
            if (
                not isinstance(maker, Operation)
                or maker.regions
                or maker in self._program.command_of
            ):
                return None
            if not is_side_effect_free(maker) or (
                is_tensor(value) and not isinstance(maker, ALIASING)
            ):
                return None
            found.append(maker)
            pending += maker.operands
        return sorted(found, key=lambda each: self._spans[each].first)

    def _fits(self, buffer: CoreBuffer, loop: Operation) -> bool:
        span, memory = self._spans[loop], self._program.target.memories[buffer.space]
        around = self._program.buffers.timeline.loops_around[loop]
        nest = self._spans[(*around, loop)[0]]
        lifetimes = {
            b: at for b, at in self._lifetimes.items() if b.space == memory.name and at.meets(nest)
        }
        if packed(lifetimes | {buffer: span}, memory) is None:
            return False
        self._lifetimes[buffer] = span
        return True

    def hoist_from(self, loop: Loop) -> None:
        program, block = self._program, loop.op.parent
        ranges = map(program.valids.range_of, loop.counters)
        if block is None or not all(at_most(first + 1, end) for first, end, _ in ranges):
            return
        for op in [each for each in loop.body.ops if isinstance(each, ViewOp)]:
            if (command := program.command_of.get(op)) is None or command.task is loop.op:
                continue
            buffer = command.accesses[-1].buffer
            is_kept = sum(access.is_written for _, access in program.accesses_of[buffer]) == 1
            if not is_kept or buffer.space == program.target.home:
                continue
            if (needs := self._needs(op, loop.op)) is not None and self._fits(buffer, loop.op):
                for each in (*needs, op):
                    block.insert_op_before(loop.body.detach_op(each), loop.op)
                if CORE in loop.op.attributes and not loop.is_parallel:
                    op.attributes[CORE] = loop.op.attributes[CORE]


def hoist_copies(function: FuncOp, target: Target) -> None:
    hoister = _Hoister(program := Program(function, target))
    # Inner loops come first.
    for loop in filter(None, map(Loop.of, program.ranges)):
        hoister.hoist_from(loop)
