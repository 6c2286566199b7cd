"""Frees the order of the sums whose terms are narrower than their totals."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation

from tiledialect.analysis.structure import before_widening, contraction_of, structured
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import SUM_IN_ANY_ORDER
from tiledialect.tensors import element_bits, element_of

_NARROW_BITS = 16


def _has_narrow_terms(op: Operation) -> bool:
    if not op.regions or (view := structured(op)) is None or not any(view.reducing):
        return False
    step = view.accumulation() if len(view.inits) == 1 else None
    if step is None or not isinstance(step.combiner, arith.AddfOp):
        return False
    # A dot-product instruction takes only factors of 16 bits or fewer.
    is_contraction = contraction_of(op) is not None
    most = _NARROW_BITS if is_contraction else element_bits(element_of(op.results[0])) // 2
    is_product = isinstance(before_widening(step.term).owner, arith.MulfOp)
    return (is_product or not is_contraction) and any(
        1 < element_bits(element_of(each)) <= most for each in view.inputs
    )


def unorder_narrow_sums(root: Operation) -> None:
    """Their order hardly shows in a result. In any order, lanes can run along the sum."""
    for op in filter(_has_narrow_terms, all_ops(root)):
        op.attributes[SUM_IN_ANY_ORDER] = UnitAttr()
