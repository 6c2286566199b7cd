"""The memory of each tensor and the unit of each op, as far as a function states them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.traits import ConstantLike

from tiledialect.analysis.aliasing import ALIASING, INSERTIONS
from tiledialect.analysis.buffers import continued_from
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.structure import contraction_of, iteration_space
from tiledialect.analysis.walks import all_ops, defined_values
from tiledialect.attributes import ADDRESS, UNIT, WORKSPACE
from tiledialect.compute_ops import TransposeOp
from tiledialect.ops import CopyOutOp, ViewOp
from tiledialect.target.assignment import input_types, is_spreading, updated_operands
from tiledialect.target.description import Target, Unit
from tiledialect.tensors import is_tensor, space_name

UNDECIDED = "undecided"
_NO_WORK = (*ALIASING, CopyOutOp, tensor.EmptyOp, tensor.InsertOp, tensor.FromElementsOp)


class Need(NamedTuple):
    """Says in which memory a unit reads an operand or writes a result."""

    value: SSAValue
    memory: str
    is_result: bool


class Transfer(NamedTuple):
    tile: SSAValue
    source: str
    to: str


def is_computing(op: Operation) -> bool:
    is_control = isinstance(op, CallOp | scf.IfOp | scf.WhileOp) or Loop.of(op) is not None
    if is_control or isinstance(op, _NO_WORK) or op.name in INSERTIONS:
        return False
    return any(map(is_tensor, op.results)) and not op.has_trait(ConstantLike)


def needs_of(op: Operation, unit: Unit) -> list[Need]:
    space = iteration_space(op)
    updated, unread = (updated_operands(op, space), space.unread) if space else ((), frozenset())
    inputs = [v for i, v in enumerate(op.operands) if is_tensor(v) and i not in updated]
    is_start = unit.runs == "contraction" and space is not None and is_spreading(op, space)
    read = {value for position, value in enumerate(op.operands) if position not in unread}
    return [
        *[Need(v, unit.read(i + is_start), False) for i, v in enumerate(inputs) if v in read],
        *[Need(op.operands[i], unit.writes, False) for i in updated if i not in unread],
        *[Need(value, unit.writes, True) for value in filter(is_tensor, op.results)],
    ]


class Memories:
    """In a function with addresses, a tensor that states no memory is in the home memory.

    Without addresses, it is where it is made, and each use in another memory implies a copy.
    """

    def __init__(self, function: FuncOp, target: Target, is_placed: bool = False) -> None:
        self.target, self.ops = target, all_ops(function)[1:]
        is_placed = is_placed or WORKSPACE in function.attributes
        self.has_addresses = is_placed or any(ADDRESS in op.attributes for op in self.ops)
        self._inferred: dict[SSAValue, str] = {}
        self.units: dict[Operation, Unit | None] = {}
        for op in self.ops:
            if is_computing(op) and not self._is_part_of_copy(op):
                self.units[op] = self._unit(op)
            for value in () if self.has_addresses else filter(self.is_open, defined_values(op)):
                self._inferred[value] = self._made_in(value, op)

    def __getitem__(self, value: SSAValue) -> str:
        stated = space_name(value)
        return self._inferred.get(value, self.target.home) if stated == UNDECIDED else stated

    def on_core(self, value: SSAValue) -> str | None:
        return None if (memory := self[value]) == self.target.home else memory

    def is_open(self, value: SSAValue) -> bool:
        """Whether its memory may still be chosen."""
        is_given = isinstance(value.owner.parent_op(), FuncOp) and not isinstance(value, OpResult)
        return (
            is_tensor(value)
            and space_name(value) == UNDECIDED
            and not (is_given or self.has_addresses)
        )

    def _is_part_of_copy(self, op: Operation) -> bool:
        """Without addresses, a transpose may stand for the way in which a tile is loaded."""
        if self.has_addresses or not isinstance(op, TransposeOp):
            return False
        view = op.operands[0].owner
        is_loaded = isinstance(view, ViewOp) and view.moves_data and view.result.has_one_use()
        return is_loaded and space_name(op.result) == space_name(op.operands[0])

    def _works_at_home(self, op: Operation, value: SSAValue) -> bool:
        """Without addresses, an unknown op may gather from an argument, or scatter to one."""
        is_unknown = not self.has_addresses and iteration_space(op) is None
        return is_unknown and self[value] == self.target.home and not self.is_open(value)

    def _made_in(self, value: SSAValue, op: Operation) -> str:
        if (unit := self.units.get(op)) is not None:
            whole = [v for v in op.operands if is_tensor(v) and self._works_at_home(op, v)]
            return self.target.home if value.type in [v.type for v in whole] else unit.writes
        if isinstance(op, ALIASING):
            return self[op.operands[0]]
        source = continued_from(value)
        return self.target.home if source is None else self[source]

    def misplaced(self, op: Operation, unit: Unit) -> list[Need]:
        return [
            need
            for need in needs_of(op, unit)
            if self[need.value] != need.memory
            and (need.is_result or not self._works_at_home(op, need.value))
            and not (
                self.is_open(need.value)
                and (need.is_result or self.target.route(self[need.value], need.memory))
            )
        ]

    def _unit(self, op: Operation) -> Unit | None:
        """Picks the stated unit if it can run the op. With none stated, the memories decide."""
        space, contraction = iteration_space(op), contraction_of(op)
        groups = contraction.groups if space and contraction else ()
        is_free = space is None or bool(groups) or is_spreading(op, space)

        def rank(unit: Unit) -> tuple[int, bool, bool, bool]:
            is_special = unit.runs == "contraction"
            # A unit with multiples takes no op that lacks their axes.
            lacks_axes = any(n > 1 and not g for g, n in zip(groups, unit.multiple, strict=False))
            is_unsuited = lacks_axes and self.has_addresses
            lacks_type = unit.lacks(input_types(op, space) if space else ()) is not None
            return (
                len(self.misplaced(op, unit)),
                lacks_type,
                is_unsuited,
                is_special != bool(groups),
            )

        units = [unit for unit in self.target.units if is_free or unit.runs == "any"]
        if (stated := op.attributes.get(UNIT)) is not None:
            units = [unit for unit in units if stated == StringAttr(unit.name)]
        return min(units, key=lambda unit: (*rank(unit), -unit.per_cycle), default=None)

    def implied_copies(self, op: Operation) -> list[Transfer]:
        unit = self.units.get(op)
        needs = [each for each in needs_of(op, unit) if not each.is_result] if unit else []
        moves = [Transfer(need.value, self[need.value], need.memory) for need in needs]
        return [
            each
            for each in dict.fromkeys(moves)
            if each.source != each.to and self.is_open(each.tile)
        ]

    def copies(self, op: Operation) -> Iterator[Transfer]:
        """Yields the copies that the op states. A write may turn out to be in place."""
        if op.name in INSERTIONS:
            yield Transfer(op.operands[0], self[op.operands[0]], self[op.operands[1]])
        elif isinstance(op, (CopyOutOp, *ALIASING)):
            ends = self[op.operands[0]], self[op.results[0]]
            if ends[0] != ends[1] or isinstance(op, CopyOutOp):
                yield Transfer(op.results[0], *ends)
