"""`--form-regions`: writes loops that each carry tiles through as many ops as they can."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.expand_function import remark_on_others
from tiledialect.passes.kinds import check_counts
from tiledialect.passes.mutation import erase_unused, replace_values
from tiledialect.passes.regions.graph import Node, is_scratch
from tiledialect.passes.regions.plan import Item, Region, nodes_in
from tiledialect.passes.regions.planning import computing, plan
from tiledialect.passes.regions.reads import read_in_place
from tiledialect.passes.regions.writer import Scope


@dataclass(frozen=True)
class FormRegionsPass(ModulePass):
    name = "form-regions"

    budget: int
    """In bytes: for the tiles of one op together, and for all that a group keeps alive."""

    def __post_init__(self) -> None:
        check_counts(1, budget=self.budget)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        remark_on_others(op)
        read_in_place(op)
        # Each tile of a filled tensor is filled on its own. What is still needed whole comes last.
        for ops in computing(op, ValidShapes()):
            valids = ValidShapes()
            for items in list(plan(ops, valids, self.budget)):
                _write(items, valids)
            erase_unused(op)
        for each in all_ops(op):
            each.attributes.pop(TILE_SHAPE, None)


def _renew_scratch(node: Node, fused: Collection[Operation], valids: ValidShapes) -> None:
    """The plan ignores an `outs` that is only overwritten, so it may never exist whole."""
    for position, value in enumerate(node.op.operands):
        if value.owner in fused and is_scratch(node.whole.space, position):
            emit = Emitter(node.op, valids, None)
            node.op.operands[position] = emit.empty_as(value.type, valids.shape(value))


def _write(items: Sequence[Item], valids: ValidShapes) -> None:
    """Each item goes after the last op of those so far, which no other op needs sooner."""
    regions = [item for item in items if isinstance(item, Region)]
    if not regions:
        return
    block = regions[0].growth.seed.op.parent
    assert block is not None
    ops, last, replacements = list(block.ops), 0, dict[SSAValue, SSAValue]()
    fused = {node.op for region in regions for node in region.scales}
    for item in items:
        last = max(last, *[node.order for node in nodes_in(item)])
        if isinstance(item, Region):
            scope = Scope(emit := Emitter(ops[last + 1], valids, None))
            scope.write([item])
            replacements |= {v: emit.cast(tile.value, v.type) for v, tile in scope.tiles.items()}
            continue
        if item.node.order < last:
            block.insert_op_before(block.detach_op(item.node.op), ops[last + 1])
        _renew_scratch(item.node, fused, valids)
    replace_values(replacements)
    for region in regions:
        for node in region.scales:
            block.erase_op(node.op, safe_erase=False)
