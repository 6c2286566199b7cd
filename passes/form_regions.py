"""`--form-regions`: schedules each block, and writes the schedule as loops."""

from dataclasses import dataclass
from math import inf

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.memory import Lengths, Lifetimes
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE
from tiledialect.compute_ops import ComputeOp
from tiledialect.diagnostics import collect, remark
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.expand_function import remark_on_others
from tiledialect.passes.mutation import erase_unused, replace_values
from tiledialect.passes.tiling.loops import LoopWriter
from tiledialect.passes.tiling.planning import (
    BlockSchedule,
    blocks_to_plan,
    check_equal_sizes,
    plan_for,
    prepare,
)
from tiledialect.passes.tiling.remarks import Note, largest_tensor, notes_on, too_large
from tiledialect.passes.tiling.scope import Box, Scope
from tiledialect.schedule.cost import Machine
from tiledialect.schedule.graph import Graph
from tiledialect.schedule.schedule import Outside
from tiledialect.schedule.sites import Site
from tiledialect.sizes import Bytes, byte_count, optional_bytes
from tiledialect.tensors import is_tensor

_MANY_OPS = 200
_SAFE_FACTOR, _STEP_DOWN, _ATTEMPTS = 3, 0.9, 4


@dataclass(frozen=True)
class FormRegionsPass(ModulePass):
    name = "form-regions"

    budget: Bytes
    """The fast memory, which holds the tiles of one op together."""
    peak: Bytes | None = None
    """For all intermediate tensors that are alive at once."""
    reassociate: bool = False
    """Whether sums may be rounded differently, so that they can stream."""

    def __post_init__(self) -> None:
        self._limits()

    def _limits(self) -> tuple[int, int | None]:
        return byte_count(1, budget=self.budget), optional_bytes(0, peak=self.peak)

    def machine(self, budget: int) -> Machine:
        return Machine(budget)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        budget, peak = self._limits()
        machine = self.machine(budget)
        check_definitions_come_first(op)
        remark_on_others(op)
        for function in functions(op):
            for note in _schedule_within(function, machine, peak, self.reassociate):
                remark(note.op, note.text)
        for each in all_ops(op):
            each.attributes.pop(TILE_SHAPE, None)


def _peak_of(function: FuncOp) -> int:
    return Lifetimes(function, Lengths(ValidShapes(), ASSUMED_LOOP_AXIS)).peak() or 0


def _schedule(
    function: FuncOp, machine: Machine, peak: int | None, reassociates: bool
) -> tuple[list[Note], BlockSchedule | None]:
    """Also gives the plan of the outermost block."""
    prepare(function, machine.budget, reassociates)
    notes, plan = [], None
    for block in blocks_to_plan(function):
        plan = plan_for(block, machine, peak, reassociates=reassociates)
        notes += notes_on(plan, machine.budget)
        if peak is not None:
            notes += largest_tensor(plan)
        write_loops(plan)
    erase_unused(function)
    return notes, plan


def _schedule_within(
    function: FuncOp, machine: Machine, peak: int | None, reassociates: bool
) -> list[Note]:
    """The search only estimates memory, so loops are measured unless they are far from a bound."""
    given, wanted = function.clone(), peak
    is_stated = any(TILE_SHAPE in op.attributes for op in all_ops(function))
    notes, plan = _schedule(function, machine, peak, reassociates)
    if plan is None or len(function.body.blocks) > 1:
        return _said(notes)
    untiled = Graph(plan.schedule.problem, machine).untiled_peak
    is_far = len(plan.stages.sites) > _MANY_OPS and _SAFE_FACTOR * plan.schedule.cost.peak < untiled
    if peak is None and (is_stated or is_far):
        return _said(notes)
    before, least = _peak_of(given), _peak_of(function)
    # Our compute ops have no destination, so a tile of one takes memory where the whole took none.
    own = machine.budget * any(isinstance(op, ComputeOp) for op in all_ops(given))
    limit, found = min(inf if is_stated else max(before, own), inf if peak is None else peak), least
    for attempt in range(_ATTEMPTS):
        if found <= limit:
            return _said(notes)
        function.detach_region(function.body).erase()
        function.add_region(given.body.clone())
        cannot_fit = plan is None or plan.schedule.cost.peak > (inf if wanted is None else wanted)
        if plan is None or cannot_fit or attempt == _ATTEMPTS - 1:
            break
        wanted = int(plan.schedule.cost.peak * limit / found * _STEP_DOWN)
        with collect():
            notes, plan = _schedule(function, machine, wanted, reassociates)
        least = min(least, found := _peak_of(function))
    if peak is not None and before > peak:
        raise too_large(function, notes, min(least, before), peak)
    return [
        Note(0, function, f"not tiled: in loops it would hold {least} bytes, and it holds {before}")
    ]


def _said(notes: list[Note]) -> list[Note]:
    return sorted([note for note in notes if not note.sets_peak], key=lambda note: -note.bytes)


def write_loops(plan: BlockSchedule) -> None:
    """All nodes go to the end of the block, in the schedule's order."""
    if not plan.has_loops:
        return
    if isinstance(function := plan.block.parent_op(), FuncOp):
        check_equal_sizes(function)
    block, sites, nodes = plan.block, plan.stages.sites, plan.schedule.problem.nodes
    last = block.last_op
    assert last is not None
    emit, replacements = Emitter(last, plan.valids, None), dict[SSAValue, SSAValue]()
    scheduled, fused = {site.op for site in sites}, list[Operation]()
    for item in plan.schedule.items:
        scope = Scope(emit, plan.stages.dims)
        if isinstance(item, int):
            _renew(sites[item], nodes[item].sources, scheduled, scope)
            emit.add(block.detach_op(sites[item].op))
            continue
        LoopWriter(scope, item, sites).write()
        replacements |= {old: emit.cast(part.value, old.type) for old, part in scope.parts.items()}
        fused += [sites[member.node].op for member in item.members if not member.is_copy]
    replace_values(replacements)
    for op in fused:
        block.erase_op(op, safe_erase=False)


def _renew(
    site: Site, sources: tuple[object, ...], scheduled: set[Operation], scope: Scope
) -> None:
    """An op that stays whole gets its own copy of each empty or filled tensor that it uses."""
    emit, op = scope.emit, site.op
    positions = [i for i, value in enumerate(op.operands) if is_tensor(value)]
    for position, source, operand in zip(positions, sources, site.stage.operands, strict=False):
        value, emit.location = op.operands[position], op.location
        if source is Outside.RECOMPUTED and (value.owner in scheduled or operand.is_read):
            shape = emit.valids.shape(value)
            made = (
                scope.recomputed(value, Box((0,) * len(shape), shape)) if operand.is_read else None
            )
            op.operands[position] = emit.cast(made or emit.empty_like(value, shape), value.type)
