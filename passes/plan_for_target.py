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
from tiledialect.attributes import TILE_SHAPE
from tiledialect.diagnostics import collect, remark
from tiledialect.limits import MAX_INTEGER
from tiledialect.passes.form_regions import write_loops
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.rewrites import normalize
from tiledialect.passes.placing.addresses import assign_addresses
from tiledialect.passes.placing.copies import write_implied_copies
from tiledialect.passes.placing.hoisting import hoist_copies
from tiledialect.passes.placing.levels import plan_alone, with_outer_units
from tiledialect.passes.placing.memories import assign_memories
from tiledialect.passes.placing.shared import as_scheduled, use_shared_memories
from tiledialect.passes.placing.tasks import group_tasks
from tiledialect.passes.placing.units import choose_units, forget_memories, give_destinations
from tiledialect.passes.placing.waits import state_waits
from tiledialect.passes.tiling.planning import plan_for
from tiledialect.passes.tiling.remarks import Note, regions_of
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.tileable import blocks_to_plan
from tiledialect.target.description import Target


def _place(
    function: FuncOp, target: Target, peak: int = MAX_INTEGER, reassociates: bool = False
) -> None:
    """Writes the loops and the copies. The search admits only tiles that can be placed."""
    forget_memories(function, target)
    normalize(function, Machine.of(target).budget, reassociates, accelerator=target)
    target = with_outer_units(target)
    give_destinations(function)
    erase_unused(function)
    choose_units(function, target)
    notes: list[Note] = []
    for block in blocks_to_plan(function):
        plan = plan_for(block, Machine.of(target), peak, reassociates=reassociates)
        notes += regions_of(plan)
        write_loops(plan)
    erase_unused(function)
    for op in all_ops(function):
        op.attributes.pop(TILE_SHAPE, None)
    group_tasks(function, target)
    for op, (inner, sizes) in assign_memories(function, target).items():
        with collect():
            plan_alone(op, sizes, partial(_place, target=inner))
    for note in notes:
        remark(note.op, note.text)


def plan_function(function: FuncOp, target: Target, peak: int, reassociates: bool) -> None:
    """Raises TileError."""
    _place(function, scheduled := as_scheduled(target), peak, reassociates)
    write_implied_copies(function, target.home)
    hoist_copies(function, scheduled)
    use_shared_memories(function, target, scheduled)
    assign_addresses(function, target, peak)
    state_waits(function, target)


@dataclass(frozen=True)
class PlanForTarget(ModulePass):
    name = "plan-for-target"

    target: Target
    peak: int | None
    reassociate: bool

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        home = self.target.memories[self.target.home].size
        peak = int(min(inf if self.peak is None else self.peak, home, MAX_INTEGER))
        for function in functions(op):
            plan_function(function, self.target, peak, self.reassociate)
