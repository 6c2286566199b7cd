"""The stage of `--tile-pipeline=target=...` that schedules, assigns memories and packs them."""

from dataclasses import dataclass
from functools import partial
from math import inf

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import ADDRESS, SECOND_ADDRESS, TILE_SHAPE
from tiledialect.diagnostics import TileError, collect, remark
from tiledialect.limits import MAX_INTEGER
from tiledialect.passes.form_regions import write_loops
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.placing.addresses import assign_addresses
from tiledialect.passes.placing.computes import TooLarge
from tiledialect.passes.placing.levels import inner_target, plan_alone, with_outer_units
from tiledialect.passes.placing.memories import assign_memories
from tiledialect.passes.placing.units import choose_units, forget_memories, give_destinations
from tiledialect.passes.tiling.planning import blocks_to_plan, plan_for, prepare
from tiledialect.passes.tiling.remarks import regions_of
from tiledialect.schedule.cost import Machine
from tiledialect.target.description import Target

# The scheduler estimates. If a tile turns out too large, it is given these shares of each memory.
_SHARES = (1, 7 / 8, 1 / 2, 1 / 4)
# If buffers cannot be packed, these shares of a memory keep nothing for later.
_RESERVES = (1 / 8, 1 / 2, 1)


def _restore(function: FuncOp, saved: FuncOp) -> None:
    function.detach_region(function.body).erase()
    function.add_region(saved.body.clone())


def _plan_inner(target: Target, function: FuncOp) -> None:
    """The addresses are given with those of the function around it."""
    plan_function(function, target, None, False)
    for op in all_ops(function):
        for name in (ADDRESS, SECOND_ADDRESS):
            op.attributes.pop(name, None)


def _place(function: FuncOp, target: Target) -> None:
    scheduled, reserve = function.clone(), dict[str, int]()
    for share in (*_RESERVES, None):
        for op, (unit, sizes) in assign_memories(function, target, reserve).items():
            with collect():
                plan_alone(op, sizes, partial(_plan_inner, inner_target(unit, target)))
        if not (misfits := assign_addresses(function, target)):
            return
        if share is None:
            memory, op = misfits.popitem()
            size = f"{int(target.capacity(memory)):,} bytes of {memory}"
            raise TooLarge.at(op, f"the buffers here could not be packed into the {size}")
        reserve |= {memory: int(share * target.capacity(memory)) for memory in misfits}
        _restore(function, scheduled)


def plan_function(function: FuncOp, target: Target, peak: int | None, reassociates: bool) -> None:
    """Raises TileError."""
    forget_memories(function, target)
    target = with_outer_units(target)
    prepare(function, Machine.of(target).budget, reassociates)
    give_destinations(function)
    erase_unused(function)
    choose_units(function, target)
    home, given, errors = target.memories[target.home].size, function.clone(), list[TileError]()
    peak = int(min(inf if peak is None else peak, home, MAX_INTEGER))
    for share in _SHARES:
        smaller, notes = target, []
        for memory in target.own_memories:
            smaller = smaller.resized(memory.name, max(int(memory.size * share), 1))
        for block in blocks_to_plan(function):
            plan = plan_for(block, Machine.of(smaller), peak, reassociates=reassociates)
            notes += regions_of(plan)
            write_loops(plan)
        erase_unused(function)
        for op in all_ops(function):
            op.attributes.pop(TILE_SHAPE, None)
        try:
            _place(function, target)
        except TooLarge as error:
            errors.append(error)
            _restore(function, given)
        else:
            for note in notes:
                remark(note.op, note.text)
            return
    raise errors[-1]


@dataclass(frozen=True)
class PlanForTarget(ModulePass):
    name = "plan-for-target"

    target: Target
    peak: int | None
    reassociate: bool

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        for function in functions(op):
            plan_function(function, self.target, self.peak, self.reassociate)
