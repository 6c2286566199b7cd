"""Lets compiled code use dot-product instructions for sums of narrow floats."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation

from tiledialect.analysis.structure import before_widening, structured
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import SUM_IN_ANY_ORDER
from tiledialect.tensors import element_bits, element_of

_NARROW_BITS = 16


def _sums_narrow_products(op: Operation) -> bool:
    if not op.regions or (view := structured(op)) is None or not any(view.reducing):
        return False
    step = view.accumulation() if len(view.inits) == 1 else None
    return (
        step is not None
        and isinstance(step.combiner, arith.AddfOp)
        and isinstance(before_widening(step.term).owner, arith.MulfOp)
        and any(1 < element_bits(element_of(each)) <= _NARROW_BITS for each in view.inputs)
    )


def unorder_narrow_sums(root: Operation) -> None:
    """Wider factors keep their order, since no instruction would make them faster."""
    for op in filter(_sums_narrow_products, all_ops(root)):
        op.attributes[SUM_IN_ANY_ORDER] = UnitAttr()
