"""From a module to the schedule of each of its blocks."""

from functools import partial
from typing import NamedTuple

from xdsl.dialects import arith, cf, tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from tiledialect.analysis.aliasing import unreshaped
from tiledialect.analysis.equal_sizes import RequiredSizes
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import collect
from tiledialect.limits import MAX_INTEGER, MAX_REPEATED_WORK
from tiledialect.ops import MoveOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.pieces import write_pieces_early
from tiledialect.passes.normalize.reads import read_in_place
from tiledialect.passes.normalize.reassociation import reassociate
from tiledialect.passes.normalize.rows_of_matmuls import merge_rows_of_matmuls
from tiledialect.passes.normalize.sizes import compute_sizes
from tiledialect.passes.normalize.slices import compute_slices_only
from tiledialect.schedule.cost import Machine
from tiledialect.schedule.gpu.partials import combiner_of
from tiledialect.schedule.gpu.search import kernels_for
from tiledialect.schedule.schedule import Loop, Schedule
from tiledialect.schedule.search import best_schedule
from tiledialect.schedule.stages import Stages
from tiledialect.schedule.streaming.streams import streams_in
from tiledialect.schedule.streaming.terms import Graph
from tiledialect.schedule.tileable import has_tiling


class BlockSchedule(NamedTuple):
    block: Block
    stages: Stages
    schedule: Schedule
    valids: ValidShapes

    @property
    def has_loops(self) -> bool:
        return any(isinstance(item, Loop) for item in self.schedule.items)


def _function_of(block: Block) -> FuncOp | None:
    op = block.parent_op()
    while op is not None and not isinstance(op, FuncOp):
        op = op.parent_op()
    return op


def with_equal_sizes(block: Block) -> ValidShapes:
    function = _function_of(block)
    return ValidShapes() if function is None else RequiredSizes.of(function).assumed_by(function)


def check_equal_sizes(function: FuncOp) -> None:
    """Loops run over one of several equal sizes, and would no longer notice if they differ."""
    first = function.body.blocks[0].first_op
    assert first is not None
    emit, required = Emitter(first, ValidShapes(), None), RequiredSizes.of(function)

    def size_of(position: int, axis: int) -> SSAValue:
        return emit(tensor.DimOp(function.args[position], emit.index(axis)))

    def check(value: SSAValue, wanted: SSAValue, position: int, axis: int, text: str) -> None:
        holds = emit(arith.CmpiOp(value, wanted, "eq"))
        assertion = cf.AssertOp(holds, f"axis {axis} of argument {position} must be {text}")
        assertion.location = function.location
        emit.add(assertion)

    for own, other in required.equal.items():
        size = size_of(*own)
        if isinstance(other, int):
            check(size, emit.index(other), *own, str(other))
        else:
            check(size, size_of(*other), *own, f"as long as axis {other[1]} of argument {other[0]}")
    for own, divisor in required.multiples.items():
        rest = emit(arith.RemSIOp(size_of(*own), emit.index(divisor)))
        check(rest, emit.index(0), *own, f"a multiple of {divisor}")


def prepare(
    function: FuncOp, budget: int, reassociates: bool = False, is_gpu: bool = False
) -> None:
    """Rewrites that let the scheduler see what a tile needs.

    A GPU's kernel holds one large matmul. So there a fused QKV stays one op: it is split only to
    let several ops share a loop.
    """
    compute_sizes(function)
    erase_unused(function)
    if (block := function.body.first_block) is not None:
        read_in_place(function, with_equal_sizes(block), budget)
        write_pieces_early(block)
    erase_unused(function)
    compute_slices_only(function, budget, splits_all=not is_gpu)
    for block in blocks_to_plan(function) if is_gpu else ():
        merge_rows_of_matmuls(block, with_equal_sizes(block))
        erase_unused(function)
    if reassociates:
        blocks = partial(blocks_to_plan, function)
        reassociate(function, blocks, with_equal_sizes)


def blocks_to_plan(root: Operation) -> list[Block]:
    """Inner ones come first."""
    ops = [op for op in all_ops(root) if has_tiling(op) or isinstance(op, MoveOp)]
    blocks = filter(None, dict.fromkeys(op.parent for op in ops))
    ended = [block for block in blocks if block.last_op and block.last_op.has_trait(IsTerminator)]
    return sorted(ended, key=_depth, reverse=True)


def plan_for(
    block: Block,
    machine: Machine,
    peak: int | None,
    unrolled: bool = False,
    reassociates: bool = False,
) -> BlockSchedule:
    """Unrolled tiles cut no `?` axis, repeat no work, and have no peak to keep."""
    valids = with_equal_sizes(block)
    with collect():
        streams = streams_in(Graph(block, valids)) if reassociates else []
    function = _function_of(block)
    arguments = function.args if function else ()
    typical = {valids.shape(arguments[i])[axis]: n for (i, axis), n in machine.typical_sizes}
    stages = Stages(block, valids, not unrolled, streams, machine.target, typical)
    is_bounded = peak is not None and peak < MAX_INTEGER
    fuses = machine.fuses_kernels or is_bounded or bool(streams)
    machine = machine._replace(fuses_kernels=fuses, unbounded=frozenset(stages.unbounded))
    repeats = 0 if unrolled else MAX_REPEATED_WORK
    if machine.target is not None and machine.target.triton is not None:
        tensors = [list(map(unreshaped, site.tensors)) for site in stages.sites]
        sites = enumerate(stages.sites if reassociates else ())
        shareable = {position for position, site in sites if combiner_of(site, valids)}
        schedule = kernels_for(stages.problem, machine, tensors, shareable)
    else:
        schedule = best_schedule(stages.problem, machine, 2**62 if unrolled else peak, repeats)
    return BlockSchedule(block, stages, schedule, valids)


def _depth(block: Block) -> int:
    around = block.parent_block()
    return 0 if around is None else 1 + _depth(around)
