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
from tiledialect.diagnostics import collect, remark
from tiledialect.limits import MAX_INTEGER
from tiledialect.passes.form_regions import write_loops
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.rewrites import normalize
from tiledialect.passes.placing.addresses import assign_addresses
from tiledialect.passes.placing.levels import plan_alone, with_outer_units
from tiledialect.passes.placing.memories import assign_memories
from tiledialect.passes.placing.units import choose_units, forget_memories, give_destinations
from tiledialect.passes.tiling.planning import plan_for
from tiledialect.passes.tiling.remarks import Note, regions_of
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.tileable import blocks_to_plan
from tiledialect.target.description import Target


def _plan_inner(target: Target, function: FuncOp) -> None:
    """Plans the inner tiles of one op. They get their addresses with the function around them."""
    plan_function(function, target, MAX_INTEGER, False)
    for op in all_ops(function):
        for name in (ADDRESS, SECOND_ADDRESS):
            op.attributes.pop(name, None)


def plan_function(function: FuncOp, target: Target, peak: int, reassociates: bool) -> None:
    """The search admits only tiles that can be placed, so it runs once. Raises TileError."""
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
    for op, (inner, sizes) in assign_memories(function, target).items():
        with collect():
            plan_alone(op, sizes, partial(_plan_inner, inner))
    assign_addresses(function, target)
    for note in notes:
        remark(note.op, note.text)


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
