"""`--schedule-tiles`: orders the ops of a block so that each tile is used soon after it is made."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.loops import Loop, destination_of
from tiledialect.analysis.memory import Lengths, Lifetimes
from tiledialect.analysis.nests import has_effects
from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.walks import all_ops, values_from_outside
from tiledialect.diagnostics import remark
from tiledialect.limits import ASSUMED_AXIS
from tiledialect.ops import AssembleOp
from tiledialect.tensors import is_tensor

_MAY_TRAP = {
    f"arith.{name}"
    for name in ("divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi")
}


class _Orders:
    """Of the ops of one block. Those with side effects keep theirs, and the terminator is last."""

    def __init__(self, block: Block, lengths: Lengths) -> None:
        self._ops, self._lengths = list(block.ops), lengths
        self._needs: dict[Operation, list[Operation]] = {}
        self._users: dict[Operation, list[Operation]] = {op: [] for op in self._ops}
        effect: list[Operation] = []
        for op in self._ops:
            values = [*op.operands, *(values_from_outside(op) if op.regions else ())]
            # The earlier tiles of a tensor come before this one.
            values = values[::-1] if isinstance(op, AssembleOp) else values
            makers = [v.op for v in values if isinstance(v, OpResult) and v.op.parent is block]
            is_pinned = op.next_op is None or _is_pinned(op)
            self._needs[op] = list(dict.fromkeys(effect + makers if is_pinned else makers))
            for need in self._needs[op]:
                self._users[need].append(op)
            effect = [op] if is_pinned else effect

    def _shrinks(self, op: Operation) -> bool:
        """Whether running it at once is likely to free more than it takes."""
        results = list(filter(is_tensor, op.results))
        if not results or op.next_op is None:
            return False
        if any(aliased(value) is not None for value in results):
            return True
        taken = sum(self._lengths.bytes(v) for v in results if not isinstance(op, AssembleOp))
        inputs = [v for v in op.operands if is_tensor(v) and v is not destination_of(results[0])]
        return taken <= sum(self._lengths.bytes(v) for v in inputs if self._dies_here(v))

    def _dies_here(self, value: SSAValue) -> bool:
        while value.has_one_use() and (source := aliased(value)) is not None:
            value = source
        return value.has_one_use() and isinstance(value, OpResult)

    def on_demand(self, eagerly: bool) -> list[Operation]:
        """Each op just before its first user. `eagerly` adds those that can then run and shrink."""
        order: dict[Operation, None] = {}
        missing = {op: len(needs) for op, needs in self._needs.items()}
        pending = [(op, False) for op in reversed(self._ops) if not self._users[op]]
        while pending:
            op, is_ready = pending.pop()
            if op in order:
                continue
            if not is_ready:
                pending += [(op, True), *[(need, False) for need in reversed(self._needs[op])]]
                continue
            order[op] = None
            for user in self._users[op]:
                missing[user] -= 1
                if eagerly and not missing[user] and self._shrinks(user):
                    pending.append((user, True))
        return list(order)


def _is_pinned(op: Operation) -> bool:
    """A division of integers may trap, so it stays behind the assertion that guards it."""
    return has_effects(op) or op.name == "cf.assert" or op.name in _MAY_TRAP


def _reorder(orders: dict[Block, Sequence[Operation]]) -> None:
    for block, order in orders.items():
        block.add_ops([block.detach_op(op) for op in order])


def _peaks(function: FuncOp, lengths: Lengths) -> dict[str | None, int | None]:
    memory = Lifetimes(function, lengths)
    return {space: memory.peak(space) for space in {None, *[b.space for b in memory.buffers]}}


def _schedule(function: FuncOp) -> None:
    lengths = Lengths(Sizes(), ASSUMED_AXIS)
    blocks = [function.body.block, *[loop.body for loop in map(Loop.of, all_ops(function)) if loop]]
    given = _peaks(function, lengths)
    if (first := given[None]) is None:
        remark(function, "its order stays, since the size of a tensor is unknown")
        return
    orders = {block: _Orders(block, lengths) for block in blocks}
    candidates: list[dict[Block, Sequence[Operation]]] = [
        {block: each.on_demand(eagerly) for block, each in orders.items()}
        for eagerly in (False, True)
    ]
    best: dict[Block, Sequence[Operation]] = {block: list(block.ops) for block in blocks}
    least = first
    for candidate in candidates:
        _reorder(candidate)
        peaks = _peaks(function, lengths)
        raises_none = all((peaks[space] or 0) <= (given.get(space) or 0) for space in peaks)
        if raises_none and (peak := peaks[None] or 0) < least:
            best, least = candidate, peak
    _reorder(best)


@dataclass(frozen=True)
class ScheduleTilesPass(ModulePass):
    name = "schedule-tiles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        for function in functions(op):
            if len(function.body.blocks) == 1:
                _schedule(function)
