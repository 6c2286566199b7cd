"""Changes to the IR that stay linear where xDSL's own would not."""

from collections.abc import Iterable, Mapping

from xdsl.dialects.builtin import IndexType
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Attribute, Operation, SSAValue

from tiledialect.analysis.walks import all_ops
from tiledialect.ops import MoveOp
from tiledialect.tensors import is_tensor
from tiledialect.upstream.effects import is_trivially_dead
from tiledialect.upstream.private import set_type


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
        set_type(value, new_type)


def erase_unused_moves(values: Iterable[SSAValue]) -> list[SSAValue]:
    """Erases the moves and empty tensors among and behind `values` that nothing uses.

    Returns the `index` values that it has met, which may now be unused too.
    """
    pending, indices = list(values), []
    while pending:
        value = pending.pop()
        op = value.owner
        if value.first_use is None and isinstance(op, MoveOp | EmptyOp) and op.parent is not None:
            pending += op.operands
            op.parent.erase_op(op)
        elif isinstance(value.type, IndexType):
            indices.append(value)
    return indices


def erase_unused_indices(values: Iterable[SSAValue]) -> None:
    """Erases the arithmetic among and behind `values` that nothing uses."""
    pending = list(values)
    while pending:
        op = pending.pop().owner
        if isinstance(op, Operation) and op.parent is not None and is_trivially_dead(op):
            pending += [value for value in op.operands if not is_tensor(value)]
            op.parent.erase_op(op)


def erase_unused(root: Operation) -> None:
    """Erases all ops without an effect that nothing uses."""
    for op in reversed(all_ops(root)):
        if op.parent is not None and is_trivially_dead(op):
            op.parent.erase_op(op)
