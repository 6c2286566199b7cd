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
from tiledialect.diagnostics import remark
from tiledialect.geometry.dim_box import DimBox
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.expand_function import remark_on_others
from tiledialect.passes.mutation import erase_unused, replace_values
from tiledialect.passes.normalize.rewrites import normalize
from tiledialect.passes.tiling.loops import LoopWriter
from tiledialect.passes.tiling.planning import BlockSchedule, check_equal_sizes, plan_for
from tiledialect.passes.tiling.remarks import Note, notes_on, too_large
from tiledialect.passes.tiling.scope import Scope
from tiledialect.schedule.heap import heap_bytes
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.schedule import Outside, Schedule
from tiledialect.schedule.sites import Site
from tiledialect.schedule.tileable import blocks_to_plan
from tiledialect.sizes import Bytes, byte_count, optional_bytes
from tiledialect.tensors import is_tensor

# Beside its results, a loop holds the tiles of one iteration, which take about one budget. Nor is
# a large function denied all its loops for a heap that grows by less than this share.
_TOLERATED_SHARE = 8


@dataclass(frozen=True)
class FormRegionsFor(ModulePass):
    """Schedules for any machine with caches."""

    name = "form-regions"

    machine: Machine
    peak: int | None
    reassociate: bool

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        remark_on_others(op)
        for function in functions(op):
            for note in _form_regions(function, self.machine, self.peak, self.reassociate):
                remark(note.op, note.text)
        for each in all_ops(op):
            each.attributes.pop(TILE_SHAPE, None)


@dataclass(frozen=True)
class FormRegionsPass(ModulePass):
    name = "form-regions"

    budget: Bytes
    """The fast memory, which holds the tiles of one op together."""
    peak: Bytes | None = None
    """The most bytes of intermediate tensors that may be alive at once."""
    reassociate: bool = False
    """Whether sums may be rounded differently, so that they can stream."""

    def __post_init__(self) -> None:
        self._for_machine()

    def _for_machine(self) -> FormRegionsFor:
        machine = Machine.for_budget(byte_count(1, budget=self.budget))
        return FormRegionsFor(machine, optional_bytes(0, peak=self.peak), self.reassociate)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self._for_machine().apply(ctx, op)


def _form_regions(
    function: FuncOp, machine: Machine, peak: int | None, reassociates: bool
) -> list[Note]:
    """Plans each block once, and returns the remarks. Raises TileError if `peak` cannot be met."""
    normalize(function, machine.budget, reassociates)
    notes, blocks = list[Note](), blocks_to_plan(function)
    held = {} if peak is None or not blocks[1:] else _held_around_ops(function)
    for block in blocks:
        room = None if peak is None else max(peak - held.get(block.parent_op(), 0), 0)
        plan = plan_for(block, machine, room, reassociates=reassociates)
        graph, planned = plan.graph, plan
        if (cause := _why_not_tiled(plan, room)) is None:
            notes += notes_on(plan)
        else:
            notes.append(Note(0, block.parent_op() or function, f"not tiled: {cause}"))
            whole = Schedule(graph.problem, tuple(range(len(graph.nodes))), graph.untiled)
            plan = plan._replace(schedule=whole)
        if peak is not None and plan.schedule.cost.peak > peak:
            raise too_large(function, planned, plan.schedule.cost.peak, peak)
        write_loops(plan, keeps_peak=peak is not None)
    erase_unused(function)
    return sorted(notes, key=lambda note: -note.bytes)


def _held_around_ops(function: FuncOp) -> dict[Operation | None, int]:
    """Returns the bytes that are alive as each op begins, and so beside those in its regions."""
    memory = Lifetimes(function, Lengths(ValidShapes(), ASSUMED_LOOP_AXIS))
    return dict(zip(memory.ops, memory.live_bytes() or (), strict=False))


def _why_not_tiled(plan: BlockSchedule, room: int | None) -> str | None:
    """Loops must not need more memory than the ops on whole tensors, unless they are asked for."""
    graph, sites = plan.graph, plan.stages.sites
    looped, whole = plan.schedule.cost.peak, graph.untiled_peak
    if not plan.has_loops or any(TILE_SHAPE in site.op.attributes for site in sites):
        return None
    if looped > max(whole, min(graph.allowed_peak, inf if room is None else room)):
        return f"in loops it would hold {looped} bytes, and it holds {whole}"
    if room is not None and whole > room:
        return None
    looped, whole = (heap_bytes(graph, each) for each in (plan.schedule.items, range(len(sites))))
    if looped > whole + max(graph.budget, whole // _TOLERATED_SHARE):
        return f"in loops it would hold {looped} bytes with its results, and it holds {whole}"
    return None


def write_loops(plan: BlockSchedule, keeps_peak: bool = False) -> None:
    """Moves all nodes to the end of the block, in the schedule's order.

    A block without loops stays as it is, unless it has to keep a peak, which depends on that order.
    """
    if not (plan.has_loops or keeps_peak):
        return
    if plan.has_loops and isinstance(function := plan.block.parent_op(), FuncOp):
        check_equal_sizes(function)
    block, sites, nodes = plan.block, plan.stages.sites, plan.schedule.problem.nodes
    last = block.last_op
    assert last is not None
    emit, replacements = Emitter(last, plan.valids, None), dict[SSAValue, SSAValue]()
    fused: list[Operation] = []
    for item in plan.schedule.items:
        scope = Scope(emit, plan.stages.dims)
        if isinstance(item, int):
            _renew(sites[item], nodes[item].sources, scope)
            emit.add(block.detach_op(sites[item].op))
            continue
        LoopWriter(scope, item, sites).write()
        replacements |= {old: emit.cast(part.value, old.type) for old, part in scope.parts.items()}
        fused += [sites[member.node].op for member in item.members if not member.is_copy]
    replace_values(replacements)
    for op in fused:
        block.erase_op(op, safe_erase=False)


def _renew(site: Site, sources: tuple[object, ...], scope: Scope) -> None:
    """An op that stays whole gets its own copy of each empty or filled tensor that it uses.

    The old one stands before all loops, and MLIR would allocate it there.
    """
    emit, op = scope.emit, site.op
    positions = [i for i, value in enumerate(op.operands) if is_tensor(value)]
    for position, source, operand in zip(positions, sources, site.stage.operands, strict=False):
        value, emit.location = op.operands[position], op.location
        if source is Outside.RECOMPUTED:
            shape = emit.valids.shape(value)
            made = scope.recomputed(value, DimBox.whole(shape)) if operand.is_read else None
            op.operands[position] = emit.cast(made or emit.empty_like(value, shape), value.type)
