"""`--choose-tiles`: writes the tiles of the best schedule down as `tile.shape`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.attributes import TILE_SHAPE
from tiledialect.diagnostics import remark
from tiledialect.limits import ASSUMED_AXIS
from tiledialect.passes.normalize.rewrites import normalize
from tiledialect.passes.tiling.planning import plan_for
from tiledialect.schedule.graph import Graph
from tiledialect.schedule.lengths import typical
from tiledialect.schedule.machine import Machine
from tiledialect.schedule.schedule import Loop, Node, Schedule
from tiledialect.schedule.sites import Site
from tiledialect.schedule.tileable import blocks_to_plan
from tiledialect.sizes import Bytes, byte_count
from tiledialect.upstream.attributes import integer_array

# These show which tile a gather reads, and change only the arithmetic on its indices.
_INDEX_REWRITES = "fold-broadcast-indices", "integer-quotients"


@dataclass(frozen=True)
class ChooseTilesPass(ModulePass):
    name = "choose-tiles"

    budget: Bytes
    """The bytes that the tiles of all operands and results of one op may take together."""
    loops: bool = False
    """Whether to choose for loops, which can also run over a `?` axis."""

    def __post_init__(self) -> None:
        byte_count(1, budget=self.budget)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        machine = Machine.for_budget(budget := byte_count(1, budget=self.budget))
        for function in functions(op):
            normalize(function, budget, only=_INDEX_REWRITES)
        for block in blocks_to_plan(op):
            plan = plan_for(block, machine, None, unrolled=not self.loops)
            wholes = dict(zip(plan.stages.sites, plan.schedule.problem.nodes, strict=True))
            for site, node, size in _leaves(plan.schedule, plan.stages.sites, plan.graph):
                if site.tileable is None or TILE_SHAPE in site.op.attributes:
                    continue
                _state(site, node, wholes[site])
                if size > budget:
                    remark(
                        site.op, f"no tile fits the budget of {budget} bytes; this one takes {size}"
                    )
                if not self.loops and any(not isinstance(n, int) for n in site.sizes):
                    remark(
                        site.op, f"its tile shape takes each `?` axis for {ASSUMED_AXIS} elements"
                    )


def _leaves(
    schedule: Schedule, sites: Sequence[Site], graph: Graph
) -> Iterator[tuple[Site, Node, int]]:
    """Yields each op on its innermost tile, with the bytes of that."""
    for item in schedule.items:
        if isinstance(item, Loop):
            members = [sites[member.node] for member in item.members]
            yield from _leaves(item.body, members, Graph(item.body.problem, graph.machine))
        else:
            yield sites[item], graph.nodes[item], graph.op_bytes(item)


def _state(site: Site, tile: Node, whole: Node) -> None:
    """Leaves the reduced loops out if none is cut."""
    assert site.tileable is not None
    shape = tile.shapes[len(tile.sources)]
    reduced = [loop for loop in site.tileable.listed_loops[len(shape) :] if loop is not None]
    is_cut = any(tile.sizes[loop] != whole.sizes[loop] for loop in reduced)
    entries = [*shape, *[tile.sizes[loop] for loop in reduced if is_cut]]
    site.op.attributes[TILE_SHAPE] = integer_array(map(typical, entries))
