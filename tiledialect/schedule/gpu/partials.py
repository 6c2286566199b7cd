"""Finds the reductions of which several programs can each take a part."""

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.schedule.sites import Site
from tiledialect.schedule.streaming.indices import Elements
from tiledialect.schedule.streaming.terms import combined, reduced_loops
from tiledialect.tensors import element_of
from tiledialect.upstream.attributes import integer

_COMBINERS = {
    **dict.fromkeys(("arith.addf", "arith.addi"), "add"),
    **dict.fromkeys(("arith.maximumf", "arith.maxsi"), "maximum"),
    **dict.fromkeys(("arith.minimumf", "arith.minsi"), "minimum"),
}
# A narrower total would be rounded once more.
_TOTALS = ("f32", "f64", "i32", "i64")


def _is_index_of(value: SSAValue, loop: int) -> bool:
    op = value.owner.input.owner if isinstance(value.owner, arith.IndexCastOp) else value.owner
    return isinstance(op, Operation) and op.name == "linalg.index" and integer(op, "dim") == loop


def _picks_one(site: Site, valids: ValidShapes) -> bool:
    """Whether it keeps the element at one index, as a loss does for its label, and else 0."""
    assert site.tileable is not None
    block, loops = site.op.regions[0].block, reduced_loops(site.tileable)
    choice = block.last_op and block.last_op.operands[0].owner
    if not isinstance(choice, arith.SelectOp) or not isinstance(
        test := choice.cond.owner, arith.CmpiOp
    ):
        return False
    if len(loops) != 1 or test.rhs not in block.args[:-1] or not block.args[-1].has_one_use():
        return False
    label = site.tileable.space.operands[block.args.index(test.rhs)]
    return (
        choice.rhs is block.args[-1]
        and arith.CMPI_COMPARISON_OPERATIONS[test.predicate.value.data] == "eq"
        and _is_index_of(test.lhs, loops[0])
        and all(index is not None and loops[0] not in dict(index.terms) for index in label)
        and Elements(valids).whole(site.op.operands[-1]).constant == 0
    )


def combiner_of(site: Site, valids: ValidShapes) -> str | None:
    """Names the op that joins the totals of its parts, or returns None if it cannot be split."""
    op = site.op
    if site.tileable is None or not op.regions or len(op.results) != 1:
        return None
    if "reducing" not in site.stage.kinds or not all(
        map(valids.is_full, (*site.tensors, *op.results))
    ):
        return None
    if _picks_one(site, valids):
        return "add"
    found = [combiner for name, combiner in _COMBINERS.items() if combined(op, name) is not None]
    return found[0] if found and str(element_of(op.results[0])) in _TOTALS else None
