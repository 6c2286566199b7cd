"""Verifies a whole module, with the checks that no single op can make, and locates the fault."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

from xdsl.dialects.builtin import FunctionType, UnregisteredOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import ErasedSSAValue, Operation, SSAValue
from xdsl.traits import IsTerminator, NoTerminator
from xdsl.utils.exceptions import DiagnosticException, VerifyException

from tiledialect.analysis.admissible import may_overhang
from tiledialect.analysis.calls import SymbolTables
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.valid_shapes import ValidShapes, valid_attribute
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import VALID, DimsAttr
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import name_of
from tiledialect.limits import MAX_VALID_SYMBOLS
from tiledialect.ops import AssembleOp, PlacedOp, ViewOp, check_placement, check_valid
from tiledialect.tensors import is_tensor, shape_of, type_text
from tiledialect.upstream.ops import definition_of, is_foreign
from tiledialect.upstream.syntax.control import PARALLEL_WRITES
from tiledialect.upstream.syntax.definition import require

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
    ops, accepted, valids = all_ops(module), set[Hashable](), ValidShapes(MAX_VALID_SYMBOLS)
    # Ops with regions go last and innermost first: they may assume that their contents verify.
    holders = [op for op in reversed(ops) if op.regions]
    _check_each([op for op in ops if not op.regions] + holders, partial(_check_op, accepted))
    _check_each([op for op in ops if type(op) is CallOp], partial(_check_call, SymbolTables()))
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
    if likeness is not None and likeness in accepted:
        if isinstance(op, PlacedOp):
            op.check_box()
    elif definition := definition_of(op):
        _check_place(op)
        definition.verify(op)
    elif not is_foreign(type(op)):
        if op.regions:
            _check_place(op)
        op.verify(verify_nested_ops=False)
    accepted.add(likeness)


def _is_known(op: Operation) -> bool:
    return not isinstance(op, UnregisteredOp) and not is_foreign(type(op))


def _check_place(op: Operation) -> None:
    """Of the op in its block, and of the terminators in its regions."""
    require(not any(isinstance(v, ErasedSSAValue) for v in op.operands), "it uses an erased value")
    if op.successors:
        region = op.parent_region()
        require(all(block.parent is region for block in op.successors), "it leaves its region")
    if op.get_trait(IsTerminator) and op.name not in PARALLEL_WRITES:
        require(op.next_op is None, "it must be the last op of its block")
    for block in (block for region in op.regions for block in region.blocks):
        if _is_known(op) and not op.get_trait(NoTerminator):
            last = block.last_op
            ends = last is not None and (not _is_known(last) or last.get_trait(IsTerminator))
            require(ends, "a block of it does not end in a terminator")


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
    types = [type_text(value.type) for value in (*op.operands, *op.results)]
    return type(op), len(op.results), tuple(types), tuple(properties), tuple(op.attributes)


def _check_call(tables: SymbolTables, op: CallOp) -> None:
    callee = tables.callee(op)
    assert isinstance(callee, FuncOp), f"there is no function {op.callee}"
    given = FunctionType.from_lists(op.operand_types, op.result_types)
    require(
        given == callee.function_type,
        f"it calls {op.callee} as {given}, but that is {callee.function_type}",
    )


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
        require(not stated.names_operands, f"'{VALID}' cannot name an operand")
        check_valid(stated.data, shape_of(value))


def _check_overhang(valids: ValidShapes, op: AssembleOp) -> None:
    if op.stated_valid is None and may_overhang(op):
        check_placement(op.offsets, valids.written(op), shape_of(op.result))
