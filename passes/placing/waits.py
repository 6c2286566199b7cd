"""States each command's core and its waits."""

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.func import FuncOp

from tiledialect.analysis.loops import Loop
from tiledialect.attributes import CORE, ID, WAITS, Wait, WaitsAttr
from tiledialect.target.commands.hazards import Hazards, Order
from tiledialect.target.commands.program import Command, Program
from tiledialect.target.description import Target


def _state_cores(program: Program) -> None:
    """Only the ops of the function's block state one. Those inside them follow."""
    for op in program.function.body.block.ops:
        stated = op.attributes.pop(CORE, IntegerAttr(0, i64))
        if op in program.command_of or program.ranges.get(op):
            is_shared = (loop := Loop.of(op)) is not None and loop.is_parallel
            op.attributes[CORE] = IntegerAttr(0, i64) if is_shared else stated


def state_waits(function: FuncOp, target: Target) -> None:
    """Adds only the waits that no other wait implies."""
    program, waits = Program(function, target), dict[Command, list[tuple[Command, Wait]]]()
    hazards, order = Hazards(program), Order(program)
    for command in program.commands:
        order.begin(command)
        for hazard in hazards.of(command):
            if not order.keeps(command, hazard):
                order.add(command, hazard.source, hazard.scope, hazard.distance)
                wait = Wait(0, hazard.scope, hazard.distance * (hazard.scope != "tiles"))
                waits.setdefault(command, []).append((hazard.source, wait))
    awaited = {source for each in waits.values() for source, _ in each}
    ids = {command: n for n, command in enumerate(filter(awaited.__contains__, program.commands))}
    for command in program.commands:
        if command in ids:
            command.op.attributes[ID] = IntegerAttr(ids[command], i64)
        if command in waits:
            named = sorted({wait._replace(id=ids[source]) for source, wait in waits[command]})
            command.op.attributes[WAITS] = WaitsAttr(tuple(named))
    _state_cores(program)
