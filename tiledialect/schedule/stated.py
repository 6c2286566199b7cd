"""Turns a stated tile shape into the steps of an op's loops."""

from collections.abc import Sequence

from tiledialect.analysis.nests import is_spelled
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import remark
from tiledialect.schedule.tileable import Tileable
from tiledialect.symbolic.expr import Expr


def steps_of(
    tileable: Tileable, wanted: Sequence[int], loops: bool, valids: ValidShapes
) -> dict[int, int]:
    """Gives the step of each loop that is cut. A remark explains each cut that it cannot make."""
    steps, op = dict[int, int](), tileable.op
    rank = len(tileable.space.results[0])
    for position, (loop, step) in enumerate(zip(tileable.listed_loops, wanted, strict=False)):
        size = tileable.shapes[len(op.operands)][position] if loop is None else tileable.sizes[loop]
        if isinstance(size, int) and step >= size:
            continue
        axis = f"axis {position}" if position < rank else f"reduced axis {position - rank}"
        if loop is None or not (tileable.may_loop_over if loops else tileable.may_cut)(loop):
            why = (
                "its tiling rule keeps it whole"
                if position < rank
                else "the op cannot continue from an accumulator"
            )
            remark(op, f"{axis} is not cut: {why}")
        elif isinstance(size, Expr) and not loops:
            remark(op, f"{axis} is not cut: it is a `?` axis, which only loops=true can tile")
        elif isinstance(size, Expr) and not all(is_spelled(valids[r], valids) for r in op.results):
            # A loop without iterations would leave the result fully valid.
            remark(op, f"{axis} is not cut: it may be empty, and the valid shape cannot be stated")
        elif not tileable.keeps_order(steps | {loop: step}):
            remark(op, f"{axis} is not cut: that would change the order of the reduction")
        else:
            steps[loop] = step
    return steps
