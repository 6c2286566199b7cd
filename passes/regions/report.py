"""Says what each region holds, and why each tensor between regions stays whole."""

from collections.abc import Sequence

from tiledialect.diagnostics import counted, remark
from tiledialect.indices import readable
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.passes.regions.graph import Node, Part
from tiledialect.passes.regions.plan import Item, Planner, Region, nodes_in


def _made(item: Item) -> list[tuple[Node, int]]:
    """The results that take memory after the item."""
    if isinstance(item, Part):
        return [(item.node, i) for i in range(len(item.node.users)) if item.node.aliased is None]
    return [(node, i) for node in item.scales for i in item.growth.outputs(node)]


def _describe(region: Region, depth: int) -> None:
    growth, seed = region.growth, region.growth.seed
    groups = (
        counted(-(-growth.units // region.step), "group")
        if isinstance(growth.units, int)
        else "groups along a `?` axis"
    )
    inner = sum(isinstance(item, Region) for item in region.body)
    remark(
        seed.op,
        f"{'an inner' if depth else 'a'} region of {counted(len(region.scales), 'op')} ends here: "
        f"{groups}, each with a tile of {readable(region.tile)} and {region.held} bytes alive"
        + f", beside {counted(inner, 'inner region')}" * bool(inner)
        + f", if a `?` axis has {ASSUMED_LOOP_AXIS} elements"
        * any("?" in str(r.type) for n in region.scales for r in n.op.results),
    )


def explain(
    items: Sequence[Item], planner: Planner, around: Region | None = None, depth: int = 0
) -> None:
    # A group that fits its room needs no excuse for what it holds.
    is_large = around is None or around.held > planner.budget
    has_loops = any(isinstance(item, Region) for item in items)
    inside = {node for item in items for node in nodes_in(item)}
    for item in items:
        if isinstance(item, Region):
            _describe(item, depth)
            explain(item.body, planner, item, depth + 1)
        for node, index in _made(item) if is_large and has_loops else ():
            if (cause := _cause(node, index, planner, inside)) is not None:
                value = node.op.results[index]
                name = f"%{value.name_hint}" if value.name_hint else "the result"
                where = "" if around is None else " in each group"
                remark(node.op, f"{name}, a {value.type}, stays whole{where}: {cause}")


def _cause(node: Node, index: int, planner: Planner, inside: set[Node]) -> str | None:
    """None for a tensor that only ops without a loop use, and for a result of the block."""
    pending = [(node, index)]
    while pending:
        node, index = pending.pop()
        if node in planner.causes:
            return planner.causes[node]
        users = node.users[index]
        pending += [
            (user, 0) for user in users if user in inside and user and user.aliased is not None
        ]
        if None in users and any(use.operation.next_op for use in node.op.results[index].uses):
            return "an op that cannot be tiled uses it"
    return None
