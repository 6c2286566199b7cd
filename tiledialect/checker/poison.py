"""Where an op on numbers gives poison, or whatever the compiler likes, and not what numpy gives."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.arith import FastMathFlagsAttr, IntegerOverflowAttr
from xdsl.ir import Operation

from tiledialect.runtime.elements import Array
from tiledialect.tensors import element_bits, element_of

_UNBOUNDED: dict[str, Callable[..., Any]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.shli": lambda a, b: a << b % 64,
    "arith.trunci": lambda a: a,
}
_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui")
_SIGNED_DIVISIONS = ("arith.divsi", "arith.remsi", "arith.floordivsi", "arith.ceildivsi")
_DIVISIONS = (*_SIGNED_DIVISIONS, "arith.divui", "arith.remui", "arith.ceildivui")
_PROMISES = frozenset(("nsw", "nuw", "exact", "nnan", "ninf"))


def flags_of(op: Operation) -> frozenset[str]:
    flags = ["exact"] * ("isExact" in op.properties)
    for each in (*op.properties.values(), *op.attributes.values()):
        if isinstance(each, FastMathFlagsAttr | IntegerOverflowAttr):
            flags += [flag.value for flag in each.data]
    return frozenset(flags)


def promises(op: Operation) -> frozenset[str]:
    """Its flags that make poison of a result, for operands that break them."""
    return flags_of(op) & _PROMISES


def is_reassociated(op: Operation) -> bool:
    """Whether it has the flag with which `reassociate=true` marks its own arithmetic."""
    return flags_of(op) == {"reassoc"}


def _integers(array: Array, bits: int, signed: bool) -> Any:
    """Python's, which do not wrap."""
    half = 2 ** (bits - 1) * signed
    return (np.atleast_1d(array).astype(np.int64).astype(object) + half) % 2**bits - half


def _outside(numbers: Any, bits: int, signed: bool) -> Any:
    half = 2 ** (bits - 1) * signed
    return (numbers < -half) | (numbers >= 2**bits - half)


def poisoned(op: Operation, operands: Sequence[Array]) -> Array | None:
    """For each element. None if it is so for none."""
    flags, name = flags_of(op), op.name
    if not flags and name not in (*_SHIFTS, *_DIVISIONS, "arith.fptosi", "arith.fptoui"):
        return None
    bits, width = element_bits(element_of(op.operands[0])), element_bits(element_of(op.results[0]))
    found: Any = bool(flags - {"nsw", "nuw", "exact"})
    if name.startswith("arith.fpto"):
        whole = np.trunc(operands[0].astype(np.float64))
        found |= np.isnan(whole) | _outside(whole, width, name == "arith.fptosi")
    if name in _SHIFTS:
        found |= (operands[1].astype(np.int64) < 0) | (operands[1].astype(np.int64) >= bits)
    if name in _DIVISIONS:
        a, b = (each.astype(np.int64) for each in operands)
        found |= (b == 0) | (a == -(2 ** (bits - 1))) & (b == -1) & (name in _SIGNED_DIVISIONS)
    for flag in flags & {"nsw", "nuw"} if name in _UNBOUNDED else ():
        numbers = [_integers(each, bits, flag == "nsw") for each in operands]
        found = found | _outside(_UNBOUNDED[name](*numbers), width, flag == "nsw")
    if "exact" in flags:
        a, b = (_integers(each, bits, name.endswith("si")) for each in operands)
        found = found | (a % (1 << b % 64 if name in _SHIFTS else np.where(b == 0, 1, b)) != 0)
    if not np.any(found):
        return None
    shape = np.broadcast_shapes(*[each.shape for each in operands])
    return np.broadcast_to(found, shape) if shape else np.array(True)
