"""Whether a plan's waits keep its commands in order, at every binding. It reads the IR alone."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf

from xdsl.dialects import scf
from xdsl.dialects.func import CallOp
from xdsl.ir import Operation

from tiledialect.analysis.loops import Loop
from tiledialect.attributes import CORE, ID, SECOND_ADDRESS, STAGE, WAITS, WORKSPACE, Wait
from tiledialect.diagnostics import location_of
from tiledialect.interfaces import name_of
from tiledialect.limits import MAX_STAGES
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.hazards import Hazard, Hazards, Order
from tiledialect.target.commands.program import Command, Part, Program, stated_number, stated_waits

Fault = tuple[Operation, str]


def _described(command: Command) -> str:
    return f"the '{name_of(command.op)}' op at {location_of(command.op)} on queue {command.queue}"


def _race(hazard: Hazard) -> str:
    source, theirs, own = hazard.source, hazard.theirs, hazard.own
    if theirs is None or own is None:
        problem = f"it needs a number that {_described(source)} reads"
    else:
        verbs = ["writes" if each.is_written else "reads" for each in (own, theirs)]
        what = "it" if own.buffer is theirs.buffer else f"{theirs.buffer.name} at the same address"
        problem = f"it {verbs[0]} {own.buffer.name} in {own.buffer.space}, "
        problem += f"and {_described(source)} {verbs[1]} {what}"
        problem += " in an earlier iteration" * bool(hazard.distance)
    if (number := stated_number(source.op, ID)) is None:
        return f"a wait is missing: {problem}; give that op a {ID}, and wait for it"
    wait = Wait(number, hazard.scope, hazard.distance * (hazard.scope != "tiles"))
    return f"a wait is missing: {problem}; add '{wait}' to its {WAITS}"


def _objection(command: Command, wait: Wait, source: Command | None) -> str | None:
    if source is None:
        return f"it waits for {wait.id}, but no command has that {ID}"
    loops = command.loops_shared_with(source)
    if wait.distance and not loops:
        return f"it waits for '{wait}', but no loop holds both it and {_described(source)}"
    if wait.scope == "all" and command.task in loops:
        return f"a deadlock: it waits for '{wait}' on cores that share this loop with it"
    is_backward = wait.distance or (wait.scope == "tiles" and loops)
    if source.position >= command.position and not is_backward:
        waited = (
            "itself" if source is command else f"{_described(source)}, which is issued after it"
        )
        return f"a deadlock: it waits for {waited}"
    return None


def _waits(program: Program) -> Iterator[Fault]:
    hazards, order = Hazards(program), Order(program)
    for command in program.commands:
        if (number := stated_number(command.op, ID)) is not None:
            if program.by_id[number] is not command:
                yield command.op, f"{_described(program.by_id[number])} has the same {ID}"
        order.begin(command)
        for wait in stated_waits(command.op):
            if (problem := _objection(command, wait, program.by_id.get(wait.id))) is not None:
                yield command.op, problem
            else:
                order.add(command, program.by_id[wait.id], wait.scope, wait.distance)
        for hazard in hazards.of(command):
            if not order.keeps(command, hazard):
                yield command.op, _race(hazard)
                # One missing wait is one fault, however many pairs it leaves unordered.
                order.add(command, hazard.source, hazard.scope, hazard.distance)


def stage_faults(program: Program, loop: Operation) -> Iterator[Fault]:
    """Stages reorder the iterations of a loop, which only some buffers can bear."""
    commands = [program.commands[position] for position in program.ranges[loop]]
    depth = commands[0].loops.index(loop) if commands else 0
    if not any(each.stages[depth] for each in commands):
        return
    for earlier, later in pairwise(commands):
        if not earlier.stages[depth] <= later.stages[depth] < MAX_STAGES:
            yield (
                later.op,
                f"the {STAGE}s of a loop must rise in order, and stay below {MAX_STAGES}",
            )
    for command in commands:
        if any(
            loop in e.loops and e.stages[depth] != command.stages[depth] for e in command.scalars
        ):
            yield command.op, "it needs a number that another stage reads"
    for buffer in dict.fromkeys(access.buffer for each in commands for access in each.accesses):
        touches = [(each, a) for each, a in program.accesses_of[buffer] if loop in each.loops]
        lag = touches[-1][0].stages[depth] - touches[0][0].stages[depth]
        makers = program.loops_around_maker(buffer)
        if loop in makers:
            is_kept = lag <= (buffer.second_address is not None and makers[-1] is loop)
        else:
            is_parallel = (found := Loop.of(loop)) is not None and found.is_parallel
            is_kept = not lag or is_parallel or not any(a.is_written for _, a in touches)
        if not is_kept:
            problem = (
                f"it uses {buffer.name} in a later stage, when the next iteration has taken it"
            )
            yield touches[-1][0].op, f"{problem}; a {SECOND_ADDRESS} lasts for one stage"


def _in_workspace(program: Program, buffer: CoreBuffer) -> Iterator[str]:
    memory, part = program.target.memories[buffer.space], program.parts.get(buffer.space, Part())
    is_own = program.is_own(buffer)
    first, end = (part.common, part.common + part.each) if is_own else (0, part.common)
    if program.is_made_in_shared_loop(buffer) and not is_own:
        yield f"each core makes {buffer.name}, but its address lies in the part for all cores"
    for address in buffer.addresses:
        if address % memory.alignment or (is_own and part.each % memory.alignment):
            yield f"{buffer.name} at {address:,} is not aligned to {memory.alignment} bytes"
        elif address < first or address + buffer.bytes > end:
            yield f"{buffer.name} at {address:,} in {memory.name} leaves its part of {WORKSPACE}"


def _buffers(program: Program) -> Iterator[Fault]:
    target, alive = program.target, list[CoreBuffer]()
    for buffer in sorted(program.accesses_of, key=lambda each: each.first):
        touches = program.accesses_of[buffer]
        for command, _ in touches if program.is_own(buffer) else ():
            if command.task != touches[0][0].task:
                yield command.op, f"{buffer.name} is in the {buffer.space} of another core"
        if buffer in program.buffers.arguments and buffer not in program.buffers.results:
            for command in [each for each, access in touches if access.is_written][:1]:
                yield command.op, f"it overwrites the argument {buffer.name}; copy that first"
        if buffer.address is None or not target.is_shared(buffer.space):
            continue
        yield from ((buffer.op, problem) for problem in _in_workspace(program, buffer))
        if buffer.space == target.home:
            alive = [each for each in alive if each.last >= buffer.first]
            places = [(each, at) for each in (*alive, buffer) for at in each.addresses]
            for position in range(len(places) - len(buffer.addresses), len(places)):
                start = places[position][1]
                for other, at in places[:position]:
                    if at < start + buffer.bytes and start < at + other.bytes:
                        where = f"at {start:,} in {buffer.space} overlaps {other.name} at {at:,}"
                        yield buffer.op, f"{buffer.name} {where}"
            alive.append(buffer)


def _ops(program: Program) -> Iterator[Fault]:
    target = program.target
    for name, part in program.parts.items():
        size = target.memories[name].size if name in target.memories else inf
        if name not in target.memories or not target.is_shared(name):
            yield program.function, f"its {WORKSPACE} names {name}, which is no shared memory"
        elif (needed := part.common + target.cores * part.each) > size:
            yield (
                program.function,
                f"its {WORKSPACE} takes {needed:,} bytes of {name}, which has {size:,}",
            )
    for op in program.memories.ops:
        if (stated_number(op, CORE) or 0) >= target.cores:
            yield op, f"its {CORE} must be below {target.cores}, the cores of {target.name}"
        if WAITS in op.attributes and op not in program.command_of:
            yield op, f"it has {WAITS}, but no queue runs it"
        for position in program.buffers.copied_operands(op):
            name = op.operands[position].name_hint or "a tensor"
            yield (
                op,
                f"it updates %{name}, which is needed again; copy that by a tile.copy_out first",
            )
        if isinstance(op, scf.WhileOp | CallOp) and isinstance(
            _task_around(program, op), Operation
        ):
            yield op, "it cannot run inside a loop that the cores share"
    for command in (each for each in program.commands if isinstance(each.op, scf.YieldOp)):
        if len({access.buffer.space for access in command.accesses}) > 1:
            yield command.op, "it copies in several memories, but a command has one queue"


def _task_around(program: Program, op: Operation) -> Operation | None:
    loops = filter(None, map(Loop.of, program.buffers.timeline.loops_around[op]))
    return next((each.op for each in loops if each.is_parallel and program.target.cores > 1), None)


def command_faults(program: Program) -> Iterator[Fault]:
    yield from _ops(program)
    yield from _buffers(program)
    for loop in (op for op in program.ranges if Loop.of(op) is not None):
        yield from stage_faults(program, loop)
    yield from _waits(program)
