"""The stage of `--tile-pipeline=target=...` that schedules, assigns memories and packs them."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from math import inf
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE
from tiledialect.diagnostics import Diagnostic, TileError, collect, remark, remarks_wanted, report
from tiledialect.limits import ASSUMED_LOOP_AXIS, MAX_INTEGER
from tiledialect.passes.form_regions import write_loops
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.rewrites import normalize
from tiledialect.passes.placing.addresses import assign_addresses
from tiledialect.passes.placing.copies import write_implied_copies
from tiledialect.passes.placing.hoisting import copy_panels, hoist_copies, undo_spills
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
from tiledialect.target.commands.program import stated_parts
from tiledialect.target.description import Target
from tiledialect.target.estimate import estimate


def _place(
    function: FuncOp,
    target: Target,
    peak: int = MAX_INTEGER,
    reassociates: bool = False,
    keeps_panels: bool = False,
) -> None:
    """Writes the loops and the copies. The search admits only tiles that can be placed."""
    forget_memories(function, target)
    normalize(function, Machine.of(target).budget, reassociates, accelerator=target)
    target = with_outer_units(target)
    give_destinations(function)
    erase_unused(function)
    choose_units(function, target, reassociates)
    notes: list[Note] = []
    machine = Machine.of(target)._replace(keeps_panels=keeps_panels)
    for block in blocks_to_plan(function):
        plan = plan_for(block, machine, peak, reassociates=reassociates)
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
    scheduled = as_scheduled(target)
    # A cache serves a tile's second read, as a panel would.
    _place(function, scheduled, peak, reassociates, keeps_panels=scheduled.shared_cache is None)
    write_implied_copies(function, target.home)
    copy_panels(function, scheduled)
    undo_spills(function, scheduled)
    hoist_copies(function, scheduled)
    use_shared_memories(function, target, scheduled)
    assign_addresses(function, target, peak)
    state_waits(function, target)


class _Plan(NamedTuple):
    function: FuncOp
    remarks: list[Diagnostic]
    cycles: float


def _tried(function: FuncOp, target: Target, peak: int, reassociates: bool) -> _Plan:
    """Plans a copy, which stands beside the function meanwhile so that it finds its callees."""
    copy, block = function.clone(), function.parent
    assert block is not None
    block.insert_op_after(copy, function)
    try:
        with collect(remarks=remarks_wanted()) as remarks:
            plan_function(copy, target, peak, reassociates)
        return _Plan(copy, remarks, estimate(copy, target, ASSUMED_LOOP_AXIS).cycles)
    finally:
        block.detach_op(copy)


def _best_plan(function: FuncOp, target: Target, peak: int, reassociates: bool) -> _Plan:
    """An option changes what the search looks at, so the plan without it may be the better one."""
    whole = int(min(target.memories[target.home].size, MAX_INTEGER))
    options = dict.fromkeys(product((peak, whole), (reassociates, False)))
    plans, errors = dict[tuple[int, bool], _Plan](), list[TileError]()
    for bound, may_reassociate in options:
        try:
            plan = _tried(function, target, bound, may_reassociate)
        except TileError as error:
            errors.append(error)
            continue
        if bound == peak or _workspace(plan.function, target) <= peak:
            plans[bound, may_reassociate] = plan
    if not plans:
        raise errors[0]
    best = min(plans, key=lambda each: plans[each].cycles)
    if reassociates and not best[1]:
        why = errors[0].diagnostic.message if errors else "that plan would take longer"
        remark(function, f"planned without reassociate: {why}")
    return plans[best]


def _workspace(function: FuncOp, target: Target) -> int:
    part = stated_parts(function)[target.home]
    return part.common + target.cores * part.each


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
            if self.peak is None and not self.reassociate:
                plan_function(function, self.target, peak, False)
                continue
            plan = _best_plan(function, self.target, peak, self.reassociate)
            Rewriter.replace_op(function, plan.function)
            for each in plan.remarks:
                report(each)
