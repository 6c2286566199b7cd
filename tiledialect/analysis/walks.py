"""Walks over the IR that stay linear and do not recurse along def-use chains."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from xdsl.ir import Block, Operation, SSAValue

from tiledialect.diagnostics import TileError
from tiledialect.tensors import is_tensor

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


def ancestor_in(block: Block | None, op: Operation) -> Operation | None:
    """`op`, or the op around it, that lies directly in `block`."""
    around: Operation | None = op
    while around is not None and around.parent is not block:
        around = around.parent_op()
    return around


def values_from_outside(op: Operation) -> list[SSAValue]:
    """What the op's regions use that is defined outside of the op."""
    ops = all_ops(op)
    inside = {value for each in ops for value in defined_values(each)}
    return list(dict.fromkeys([v for each in ops[1:] for v in each.operands if v not in inside]))


def tensors_from_outside(op: Operation) -> list[SSAValue]:
    return list(filter(is_tensor, values_from_outside(op))) if op.regions else []
