"""From a module to the plan of each of its blocks."""

from collections.abc import Iterable, Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import remark, remarks_wanted
from tiledialect.interfaces import Untileable
from tiledialect.ops import MoveOp
from tiledialect.passes.regions.graph import Part, nodes_of, plannable
from tiledialect.passes.regions.plan import Item, Planner
from tiledialect.passes.regions.report import explain
from tiledialect.passes.tiling.steps import steps_of
from tiledialect.passes.tiling.tileable import (
    Tileable,
    constant_maker,
    has_tiling,
    is_used,
    stated_tile,
)


def computing(module: ModuleOp, valids: ValidShapes) -> tuple[list[Operation], list[Operation]]:
    """The ops that may be cut: those that only spread a scalar come second."""
    ops = [op for op in all_ops(module) if isinstance(op, MoveOp) or has_tiling(op)]
    fills = {op: None for op in ops if constant_maker(op.results[0], valids) is not None}
    return [op for op in ops if op not in fills], list(fills)


def plan(ops: Iterable[Operation], valids: ValidShapes, budget: int) -> Iterator[list[Item]]:
    """For each block that has some of the ops."""
    blocks: dict[Block | None, dict[Operation, Tileable]] = {}
    for op in ops:
        try:
            if op.parent is not None and is_used(op.results):
                blocks.setdefault(op.parent, {})[op] = plannable(op, valids)
        except Untileable as cause:
            if has_tiling(op):
                remark(op, f"not tiled: {cause}")
    for block, tileables in blocks.items():
        assert block is not None
        parts = {}
        for node in nodes_of(block, tileables):
            stated = stated_tile(node.op) if has_tiling(node.op) else None
            wanted = None if stated is None else steps_of(node.whole, stated, True, valids)
            if wanted and node.needs_static_tiles:
                if any(node.whole.sizes[loop] % step != 0 for loop, step in wanted.items()):
                    remark(
                        node.op,
                        "not tiled: its last tile would be short, and it has to state its shape",
                    )
                    wanted = {}
            parts[node] = Part.of(node, wanted)
        planner = Planner(budget)
        items = planner.arrange(parts)
        if remarks_wanted() and not all(constant_maker(op.results[0], valids) for op in tileables):
            explain(items, planner)
        for node, needed in planner.too_large.items():
            remark(node.op, f"no tile fits the budget of {budget} bytes; this one takes {needed}")
        yield items
