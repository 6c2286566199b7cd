"""Numbers whose sums are rounded as the program says: term by term. numpy has its own order."""

from collections.abc import Sequence
from math import prod

import numpy as np
from xdsl.ir import Operation

from tiledialect.analysis.structure import as_structured
from tiledialect.checker import formulas
from tiledialect.checker.folds import ROUNDING_FOLDS
from tiledialect.compute_ops import ComputeOp, MatmulOp, ReduceSumOp
from tiledialect.interpreter.deadline import Deadline
from tiledialect.interpreter.numbers import Numbers, stretched
from tiledialect.runtime.elements import Array
from tiledialect.tensors import element_kind, element_of

_ELEMENTS_AT_ONCE = 2**16
# With fewer totals, a step of Python for each term would take most of the time.
_MANY_TOTALS = 512


class InOrder(Numbers):
    def __init__(self, deadline: Deadline) -> None:
        super().__init__()
        self._deadline = deadline

    def combine(self, op: ComputeOp, operands: Sequence[Array], rank: int) -> Array:
        is_float = element_kind(element := element_of(op.result)) == "float"
        if not (is_float and isinstance(op, MatmulOp | ReduceSumOp)):
            return super().combine(op, operands, rank)
        total = formulas.combined(self, as_structured(op), operands, rank)
        return total.astype(self.dtype(element), copy=False)

    def fold(
        self,
        ops: Sequence[Operation],
        total: Array,
        terms: Sequence[Array],
        lengths: dict[int, int],
    ) -> Array:
        if ops[0].name not in ROUNDING_FOLDS:
            return super().fold(ops, total, terms, lengths)
        kernel = np.add if ops[0].name == "arith.addf" else np.multiply
        count, rows = prod(lengths.values()), []
        for term in terms:
            kept = [1 if axis in lengths else n for axis, n in enumerate(term.shape)]
            ahead = np.moveaxis(stretched(term, lengths), list(lengths), range(len(lengths)))
            rows.append(ahead.reshape([count, *kept]))
        shape = np.broadcast_shapes(total.shape, *[each.shape[1:] for each in rows])
        step = 1 if prod(shape) > _MANY_TOTALS else _ELEMENTS_AT_ONCE // max(prod(shape), 1)
        for first in range(0, count, step):
            self._deadline.check()
            some = [each[first : first + step] for each in rows]
            part = some[0] * some[1] if some[1:] else some[0]
            if step == 1:
                total = kernel(total, part[0])
                continue
            chain = [np.broadcast_to(each, (len(each), *shape)) for each in (total[None], part)]
            total = kernel.accumulate(np.concatenate(chain))[-1]
        return np.asarray(total)
