"""Cuts a loop into stages where data returns from the matrix unit, if that unit is needed again.

Queues keep their order. So in attention, the next block's first matmul would stand behind this
block's second, which waits for the softmax. With stages it runs beside the softmax.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Operation

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.walks import ancestor_in
from tiledialect.attributes import STAGE
from tiledialect.limits import MAX_STAGES
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.program import Command, Program


class Stages(NamedTuple):
    of_ops: dict[Operation, int]
    crossing: list[CoreBuffer]
    """The next stage uses these, so each needs a second address."""

    def state(self) -> None:
        for op, stage in self.of_ops.items():
            if stage:
                op.attributes[STAGE] = IntegerAttr(stage, i64)


def _stages(
    program: Program, commands: Sequence[Command], holders: Sequence[Operation]
) -> dict[Command, int]:
    """`holders` has the op of the loop's body that each command lies in.

    A stage ends with the last of those that returns data, before the first that reads any.
    """
    target, ends = program.target, list[int]()
    units = {unit.name: unit for unit in target.units if unit.runs == "contraction"}
    sums, returned, last = set[CoreBuffer](), set[CoreBuffer](), -1
    for _, group in groupby(zip(commands, holders, strict=True), lambda each: each[1]):
        inner = [command for command, _ in group]
        accesses = [each for c in inner if c.queue not in units for each in c.accesses]
        if any(each.buffer in returned and not each.is_written for each in accesses):
            ends.append(last)
            returned = set()
        for command in inner:
            written, known = {e.buffer for e in command.accesses if e.is_written}, len(returned)
            if command.queue in units:
                is_near = units[command.queue].writes == target.general_unit.reads[0]
                (returned if is_near else sums).update(written)
            elif not sums.isdisjoint(each.buffer for each in command.accesses):
                returned |= written - sums
            last = inner[-1].position if len(returned) > known else last
    return {each: bisect_left(ends, each.position) for each in commands}


def stages_of(program: Program, loop: Loop) -> Stages | None:
    """Returns None if stages would gain nothing, or if a buffer does not allow them."""
    commands = [program.commands[position] for position in program.ranges[loop.op]]
    # The writes of a parallel loop stand in its terminator, and may be of different stages.
    ancestors = [(ancestor_in(loop.body, each.op), each.op) for each in commands]
    holders = [
        op if around in (None, loop.terminator) else around or op for around, op in ancestors
    ]
    matrix = {unit.name for unit in program.target.units if unit.runs == "contraction"}
    if sum(each.queue in matrix for each in commands) < 2 or any(each.scalars for each in commands):
        return None
    stages = _stages(program, commands, holders)
    used = {stage for command, stage in stages.items() if command.queue in matrix}
    if len(used) < 2 or max(stages.values()) >= MAX_STAGES or len({e.task for e in commands}) > 1:
        return None
    crossing = []
    for buffer in dict.fromkeys(each.buffer for command in commands for each in command.accesses):
        touches = [(stages[c], a.is_written) for c, a in program.accesses_of[buffer] if c in stages]
        lag, makers = touches[-1][0] - touches[0][0], program.loops_around_maker(buffer)
        if lag == 1 and makers[-1:] == (loop.op,):
            crossing.append(buffer)
        elif lag and (loop.op in makers or (not loop.is_parallel and any(w for _, w in touches))):
            return None
    return Stages(dict(zip(holders, stages.values(), strict=True)), crossing)
