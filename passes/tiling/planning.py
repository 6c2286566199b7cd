"""From a module to the schedule of each of its blocks."""

from typing import NamedTuple

from xdsl.dialects import arith, cf, tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from tiledialect.analysis.aliasing import unreshaped
from tiledialect.analysis.calls import enclosing_function
from tiledialect.analysis.equal_sizes import RequiredSizes, with_equal_sizes
from tiledialect.analysis.typical_sizes import typical_sizes
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import collect
from tiledialect.limits import MAX_INTEGER, MAX_REPEATED_WORK
from tiledialect.passes.emitter import Emitter
from tiledialect.schedule.gpu.partials import combiner_of
from tiledialect.schedule.gpu.search import kernels_for
from tiledialect.schedule.graph import Graph
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.schedule import Loop, Schedule
from tiledialect.schedule.search import best_schedule, graph_of
from tiledialect.schedule.stages import Stages
from tiledialect.schedule.streaming import terms
from tiledialect.schedule.streaming.streams import streams_in


class BlockSchedule(NamedTuple):
    block: Block
    stages: Stages
    graph: Graph
    schedule: Schedule
    valids: ValidShapes

    @property
    def has_loops(self) -> bool:
        return any(isinstance(item, Loop) for item in self.schedule.items)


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
        streams = streams_in(terms.Graph(block, valids)) if reassociates else []
    function, typical = enclosing_function(block.first_op) if block.first_op else None, {}
    # A peak has to hold for large sizes too.
    if function is not None and peak is None:
        stated = typical_sizes(function).items()
        typical = {valids.shape(function.args[i])[axis]: size for (i, axis), size in stated}
    stages = Stages(block, valids, not unrolled, streams, machine.target, typical)
    is_bounded = peak is not None and peak < MAX_INTEGER
    fuses = machine.fuses_kernels or is_bounded
    machine = machine._replace(fuses_kernels=fuses, unbounded=frozenset(stages.unbounded))
    repeats = 0 if unrolled else MAX_REPEATED_WORK
    graph = graph_of(stages.problem, machine)
    if machine.target.triton is not None:
        tensors = [list(map(unreshaped, site.tensors)) for site in stages.sites]
        sites = enumerate(stages.sites if reassociates else ())
        shareable = {position for position, site in sites if combiner_of(site, valids)}
        schedule = kernels_for(stages.problem, machine, tensors, shareable)
    else:
        schedule = best_schedule(graph, 2**62 if unrolled else peak, repeats)
    return BlockSchedule(block, stages, graph, schedule, valids)
