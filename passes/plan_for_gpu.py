"""The stage of `--tile-pipeline=target=...` that makes the kernels of a GPU."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import GPU, TILE_SHAPE
from tiledialect.diagnostics import remark
from tiledialect.passes.form_regions import write_loops
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.rewrites import normalize
from tiledialect.passes.tiling.planning import plan_for
from tiledialect.passes.tiling.remarks import regions_of
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.tileable import blocks_to_plan
from tiledialect.target.description import Target
from tiledialect.target.gpu import Gpu


def _is_in_kernel(block: Block) -> bool:
    """An `scf.forall` of the input is a kernel already, with the tiles that its author chose."""
    assert block.last_op is not None
    return any(loop.is_parallel for loop in loops_around(block.last_op))


@dataclass(frozen=True)
class PlanForGpu(ModulePass):
    name = "plan-for-gpu"

    target: Target
    reassociate: bool

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        machine = Machine.of(self.target)
        for function in functions(op):
            normalize(function, machine.budget, self.reassociate, is_gpu=True)
            for block in [each for each in blocks_to_plan(function) if not _is_in_kernel(each)]:
                plan = plan_for(block, machine, None, reassociates=self.reassociate)
                for note in regions_of(plan, is_counted=False):
                    remark(note.op, note.text)
                write_loops(plan)
            erase_unused(function)
            function.attributes[GPU] = Gpu.of(self.target).attribute
        for each in all_ops(op):
            each.attributes.pop(TILE_SHAPE, None)
