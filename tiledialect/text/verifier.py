"""Verifies a whole module, with the checks that no single op can make, and locates the fault."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import DiagnosticException, VerifyException

from tiledialect.analysis.admissible import may_overhang
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.valid_shapes import ValidShapes, valid_attribute
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import VALID, DimsAttr
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import name_of
from tiledialect.ops import AssembleOp, ViewOp, check_placement, check_valid
from tiledialect.tensors import is_tensor, shape_of

# Ops of other dialects also reject what they do not expect with these.
_REJECTIONS = (
    DiagnosticException,
    AssertionError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)


def verify(module: Operation) -> None:
    """Raises a TileError at the first op that is at fault."""
    ops, accepted, valids = all_ops(module), set[Hashable](), ValidShapes()
    # Ops with regions go last and innermost first: they may assume that their contents verify.
    holders = [op for op in reversed(ops) if op.regions]
    _check_each([op for op in ops if not op.regions] + holders, partial(_check_op, accepted))
    check_definitions_come_first(module)
    _check_each([op for op in ops if op.attributes or op.regions], _check_stated_valid)
    _check_each([op for op in ops if type(op) is AssembleOp], partial(_check_overhang, valids))


def _check_each(ops: Iterable[Operation], check: Callable[[Any], None]) -> None:
    for op in ops:
        try:
            check(op)
        except TileError:
            raise
        except _REJECTIONS as error:
            raise _error(op, str(error) or "malformed") from None


def _error(op: Operation, message: str) -> TileError:
    return TileError.at(op, f"'{name_of(op)}' op: {' '.join(message.split())}")


def _check_op(accepted: set[Hashable], op: Operation) -> None:
    likeness = _likeness(op)
    if likeness is None or likeness not in accepted:
        op.verify(verify_nested_ops=any(b.is_empty for region in op.regions for b in region.blocks))
        accepted.add(likeness)
    elif type(op) is ViewOp or type(op) is AssembleOp:
        op.check_box()


def _likeness(op: Operation) -> Hashable:
    """What the op's verifier looks at, apart from the entries of its box. None if we cannot tell.

    A tiled program has many ops that agree in this, and xDSL's verifier is slow.
    """
    if op.next_op is None or op.regions or op.successors:
        return None
    if not op.name.startswith(("tile.", "math.", "arith.", "tensor.empty")):
        return None
    boxed = type(op) is ViewOp or type(op) is AssembleOp
    properties = [
        (name, len(value.data) if boxed and type(value) is DimsAttr else value)
        for name, value in op.properties.items()
    ]
    types = [id(value.type) for value in (*op.operands, *op.results)]
    return type(op), len(op.results), tuple(types), tuple(properties), tuple(op.attributes)


def _check_stated_valid(op: Operation) -> None:
    values: list[SSAValue] = list(op.results) if VALID in op.attributes else []
    if type(op) is FuncOp and not op.is_declaration:
        values += op.args
    for value in values:
        if (stated := valid_attribute(value)) is None:
            continue
        if not isinstance(stated, DimsAttr):
            raise VerifyException(f"'{VALID}' must be a #tile.dims, but it is {stated}")
        if not is_tensor(value):
            raise VerifyException(f"'{VALID}' is stated for {value.type}, which is no tensor")
        check_valid(stated.data, shape_of(value))


def _check_overhang(valids: ValidShapes, op: AssembleOp) -> None:
    if op.stated_valid is None and may_overhang(op):
        check_placement(op.offset.data, valids.written(op), shape_of(op.result))
