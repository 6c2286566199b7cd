"""Finds an integer division that is written in floats, as in PyTorch's nearest upsampling."""

from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, f32, f64, i64
from xdsl.ir import Operation, SSAValue

# Up to here, f32 holds both numbers exactly, and rounds no quotient up to an integer.
MOST_EXACT = 2**22


class Quotient(NamedTuple):
    """Stands for `min(dividend // divisor, most)`, with a dividend from 0 to `MOST_EXACT`."""

    dividend: SSAValue
    divisor: int
    most: int


def _maker(value: SSAValue, name: str) -> Operation | None:
    op = value.owner
    return op if isinstance(op, Operation) and op.name == name else None


def _with_constant(value: SSAValue, name: str) -> tuple[SSAValue, int] | None:
    """Returns the operands of such an op, if the second is a small natural number."""
    op = _maker(value, name)
    if op is None or not isinstance(constant := op.operands[1].owner, arith.ConstantOp):
        return None
    number = constant.value.value.data if isinstance(constant.value, FloatAttr) else -1
    return (op.operands[0], int(number)) if 0 <= number <= MOST_EXACT and number % 1 == 0 else None


def quotient_of(value: SSAValue) -> Quotient | None:
    """Matches `fptosi(min(max(floor(sitofp(dividend) / divisor), 0), most))`, clamped or not."""
    cast = _maker(value, "arith.fptosi")
    if cast is None or cast.operands[0].type not in (f32, f64) or value.type != i64:
        return None
    value = cast.operands[0]
    value, most = _with_constant(value, "arith.minimumf") or (value, MOST_EXACT)
    value, least = _with_constant(value, "arith.maximumf") or (value, 0)
    floor = _maker(value, "math.floor")
    division = _with_constant(floor.operands[0], "arith.divf") if floor else None
    if least or division is None or not division[1]:
        return None
    source = _maker(division[0], "arith.sitofp")
    if source is None or source.operands[0].type != i64:
        return None
    return Quotient(source.operands[0], division[1], most)
