"""Walks over the IR that stay linear and do not recurse along def-use chains."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.traits import SymbolTable

from tiledialect.diagnostics import TileError
from tiledialect.ops import MoveOp

_T = TypeVar("_T")


def solve(
    value: SSAValue,
    known: dict[SSAValue, _T],
    needs: Callable[[SSAValue], Iterable[SSAValue]],
    compute: Callable[[SSAValue], _T],
) -> _T:
    """Fills `known[value]`, after the same for each value that it needs."""
    pending = [(value, False)]
    waiting: set[SSAValue] = set()
    while pending:
        current, ready = pending.pop()
        if current in known:
            continue
        missing = [] if ready else [(need, False) for need in needs(current) if need not in known]
        if not missing:
            known[current] = compute(current)
            continue
        if current in waiting:
            assert isinstance(current.owner, Operation)
            raise TileError.at(current.owner, "a value is used before its definition")
        waiting.add(current)
        pending += [(current, True), *reversed(missing)]
    return known[value]


def all_ops(root: Operation) -> list[Operation]:
    """`root.walk()` as a list, at a fraction of the cost."""
    ops = [root]
    for region in root.regions:
        for block in region.blocks:
            op = block.first_op
            while op is not None:
                if op.regions:
                    ops += all_ops(op)
                else:
                    ops.append(op)
                op = op.next_op
    return ops


def defined_values(op: Operation) -> list[SSAValue]:
    """The op's results, and the arguments of its blocks."""
    return [*op.results, *[arg for r in op.regions for block in r.blocks for arg in block.args]]


def functions(root: Operation) -> list[FuncOp]:
    """The functions that have a body."""
    return [op for op in all_ops(root) if type(op) is FuncOp and not op.is_declaration]


def callees(root: Operation) -> dict[CallOp, FuncOp]:
    """The function behind each call, if it has a body."""
    found = {
        op: SymbolTable.lookup_symbol(op, op.callee) for op in all_ops(root) if type(op) is CallOp
    }
    return {call: f for call, f in found.items() if isinstance(f, FuncOp) and not f.is_declaration}


def entry_points(root: Operation) -> list[FuncOp]:
    """All but the private functions that are called: those may be specialized for callers."""
    called = set(callees(root).values())
    return [f for f in functions(root) if f not in called or not is_private(f)]


def is_private(function: FuncOp) -> bool:
    return function.sym_visibility is not None and function.sym_visibility.data == "private"


def symbol_path(op: Operation | None) -> tuple[Attribute | None, ...]:
    """Tells apart functions of one name in different modules."""
    return () if op is None else (*symbol_path(op.parent_op()), op.get_attr_or_prop("sym_name"))


def returns_of(function: FuncOp) -> list[ReturnOp]:
    return [block.last_op for block in function.body.blocks if isinstance(block.last_op, ReturnOp)]


def enclosing_function(op: Operation) -> FuncOp | None:
    around = op.parent_op()
    while around is not None and not isinstance(around, FuncOp):
        around = around.parent_op()
    return around


def ancestor_in(block: Block | None, op: Operation) -> Operation | None:
    """`op`, or the op around it, that lies directly in `block`."""
    around: Operation | None = op
    while around is not None and around.parent is not block:
        around = around.parent_op()
    return around


def insert_before(anchor: Operation, op: Operation) -> SSAValue:
    """Inserts an op with one result, and returns that."""
    assert anchor.parent is not None
    anchor.parent.insert_op_before(op, anchor)
    return op.results[0]


def replace_values(replacements: Mapping[SSAValue, SSAValue]) -> None:
    """Sets the operands of each user once: xDSL copies them all for each one that is set."""
    users = {use.operation: None for old in replacements for use in old.uses}
    for user in users:
        user.operands = [_final(operand, replacements) for operand in user.operands]
    for old, new in replacements.items():
        new.name_hint = new.name_hint or old.name_hint


def _final(value: SSAValue, replacements: Mapping[SSAValue, SSAValue]) -> SSAValue:
    while value in replacements:
        value = replacements[value]
    return value


def retype(types: Mapping[SSAValue, Attribute]) -> None:
    for value, new_type in types.items():
        # In place: `Rewriter.replace_value_with_new_type` is quadratic under a wide `func.return`.
        value._type = new_type


def erase_unused_moves(values: Iterable[SSAValue]) -> None:
    """Erases the moves and empty tensors among and behind `values` that nothing uses."""
    pending = list(values)
    while pending:
        value = pending.pop()
        op = value.owner
        if value.first_use is None and isinstance(op, MoveOp | EmptyOp) and op.parent is not None:
            pending += op.operands
            op.parent.erase_op(op)
