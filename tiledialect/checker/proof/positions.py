"""Traces programs that write rows at positions which are read from a short tensor.

A search for the position that names a row equals a write at that position only by arithmetic on
the data. So each element of a short integer argument becomes a parameter, which makes that
arithmetic exact.
"""

from collections.abc import Sequence
from math import prod

import islpy as isl
import numpy as np
from xdsl.dialects import arith, tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.calls import reachable_ops
from tiledialect.checker.poison import flags_of
from tiledialect.checker.proof.data_offsets import DataOffsetTracer
from tiledialect.checker.proof.integers import Integers
from tiledialect.checker.proof.matching import computation_of
from tiledialect.checker.proof.scalars import range_of
from tiledialect.checker.proof.tracer import (
    NUMBER,
    Traced,
    Value,
    maps_of,
    merged,
    origins,
    through,
)
from tiledialect.indices import values_in
from tiledialect.ops import AssembleOp
from tiledialect.symbolic.expr import Dim, Signed
from tiledialect.tensors import element_kind, element_of, is_tensor, static_shape

# The cases that isl tells apart grow quickly with the number of positions.
_MOST_POSITIONS = 4


def _is_extracted(index: SSAValue) -> bool:
    values = [index]
    for value in values:
        if isinstance(value.owner, tensor.ExtractOp):
            return True
        if isinstance(value.owner, Operation):
            values += [v for v in value.owner.operands if not is_tensor(v) and v not in values]
    return False


def _may_hold_positions(argument: SSAValue) -> bool:
    shape = static_shape(argument) if is_tensor(argument) else None
    is_short = shape is not None and 0 < prod(shape) <= _MOST_POSITIONS
    return is_short and element_kind(element_of(argument)) == "signed"


def writes_at_positions(function: FuncOp) -> bool:
    writes = [op for op in reachable_ops(function) if isinstance(op, AssembleOp)]
    offsets = [value for op in writes for value in values_in(op.offsets)]
    return any(map(_may_hold_positions, function.args)) and any(map(_is_extracted, offsets))


def as_parameters(integers: Integers, function: FuncOp) -> tuple[dict[int, Traced], isl.Set]:
    """Gives the short integer arguments, and their elements' range, which is that of the type."""
    arguments, ranges = {}, []
    for argument in filter(_may_hold_positions, function.args):
        shape, elements = static_shape(argument) or (), isl.UnionMap.empty_ctx(integers.context)
        lo, hi = range_of(element_of(argument))
        for index in np.ndindex(*shape):
            symbol: Dim = Signed(f"#e{len(integers.elements)}")
            integers.elements[f"{argument.index}{index}"] = symbol
            ranges.append(integers.ordered(lo, symbol, hi))
            at = integers.variables(len(shape))
            elements = elements.union(
                origins(integers.graph(at, (symbol,), integers.same(at, index)), NUMBER)
            )
        arguments[argument.index] = Traced(shape, shape, merged(elements))
    return arguments, integers.all(ranges)


class PositionTracer(DataOffsetTracer):
    def apply(self, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        if op.name.startswith("arith.") and not any(map(is_tensor, (*op.operands, *op.results))):
            kinds = [element_kind(value.type) for value in op.operands]
            pairs = zip(kinds, operands, strict=True)
            operands = [
                self.known(each) if kind in ("signed", "bool") else each for kind, each in pairs
            ]
            if isinstance(op, arith.TruncFOp) and not flags_of(op):
                return [self._narrowed(op, self.traced(operands[0]))]
        return super().apply(op, operands)

    def _narrowed(self, op: Operation, wide: Traced) -> Traced:
        """`truncf(extf(x))` is `x`, as MLIR folds it. A row that is kept takes that trip."""
        restored, rest = isl.UnionMap.empty_ctx(self.integers.context), wide.elements
        for each in maps_of(wide.elements):
            position = computation_of(each.get_tuple_name(isl.dim_type.out))
            maker = None if position is None else self.computations[position]
            if maker is None or not isinstance(maker.op, arith.ExtFOp) or flags_of(maker.op):
                continue
            if element_of(maker.op.input) == op.results[0].type:
                restored = restored.union(
                    through(each.reset_tuple_id(isl.dim_type.out), maker.operands[0])
                )
                rest = rest.subtract_domain(each.domain())
        (others,) = super().apply(op, [wide._replace(elements=rest)])
        return wide._replace(elements=merged(restored.union(self.traced(others).elements)))
