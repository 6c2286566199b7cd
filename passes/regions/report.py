"""Says what each region holds, and why each tensor between regions stays whole."""

from collections import Counter
from collections.abc import Collection, Sequence
from math import prod

from tiledialect.diagnostics import counted, remark
from tiledialect.indices import readable
from tiledialect.interfaces import name_of
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.passes.regions.graph import Node, Part
from tiledialect.passes.regions.plan import Item, Planner, Region, nodes_in
from tiledialect.symbolic.expr import ceildiv, constants


def _describe(nest: Sequence[Region], is_inner: bool) -> None:
    last, nodes, seed = nest[-1], nest[0].scales, nest[-1].growth.seed
    trips = constants(tuple([ceildiv(each.growth.units, each.step) for each in nest]))
    groups = "groups along a `?` axis" if trips is None else counted(prod(trips), "group")
    named = Counter(name_of(n.op) for n in nodes if not n.moves and n.op.name != "linalg.generic")
    among = ", ".join(f"{count} {name}" for name, count in named.most_common(3))
    inner = sum(isinstance(item, Region) for item in last.body)
    is_dynamic = any(constants(shape) is None for node in nodes for shape in node.whole.shapes)
    tile = readable(last.parts[seed].shapes[seed.first_result])
    remark(
        seed.op,
        f"{'an inner' if is_inner else 'a'} region of {counted(len(nodes), 'op')}"
        + f" ({among})" * bool(among)
        + f" ends here: {groups}, each of which makes a tile of {tile}"
        + f" and holds {last.held} bytes"
        + f" beside {counted(inner, 'inner region')}" * bool(inner)
        + f", if a `?` axis has {ASSUMED_LOOP_AXIS} elements" * is_dynamic,
    )


def _made(item: Item) -> list[tuple[Node, int]]:
    """The results that take memory after the item."""
    if isinstance(item, Part):
        return [(item.node, i) for i in range(len(item.node.users)) if item.node.aliased is None]
    return [(node, i) for node in item.scales for i in item.growth.outputs(node)]


def _cause(node: Node, index: int, planner: Planner, inside: Collection[Node]) -> str | None:
    """None for a tensor that only ops without a loop use, and for one that leaves the block."""
    pending = [(node, index)]
    while pending:
        node, index = pending.pop()
        users = node.users[index]
        if node in planner.causes and any(user in inside for user in users):
            return planner.causes[node]
        pending += [
            (user, 0) for user in users if user and user in inside and user.aliased is not None
        ]
    return None


def _is_used_untiled(node: Node, index: int) -> bool:
    uses = node.op.results[index].uses
    return None in node.users[index] and any(use.operation.next_op is not None for use in uses)


def explain(items: Sequence[Item], planner: Planner, around: Region | None = None) -> None:
    # A group that fits the budget needs no excuse for what it holds.
    is_large = around is None or around.held > planner.budget
    has_loops = any(isinstance(item, Region) for item in items)
    inside = {node for item in items for node in nodes_in(item)}
    for item in items:
        if isinstance(item, Region):
            _describe(nest := item.nest, around is not None)
            explain(nest[-1].body, planner, nest[-1])
        for node, index in _made(item) if is_large and has_loops else ():
            cause, value = _cause(node, index, planner, inside), node.op.results[index]
            if cause is None and around is None and _is_used_untiled(node, index):
                cause = "an op that cannot be tiled uses it"
            if cause is not None:
                name = f"%{value.name_hint}" if value.name_hint else "the result"
                where = "stays whole" if around is None else "stays whole within each group"
                remark(node.op, f"{name}, a {value.type}, {where}: {cause}")
