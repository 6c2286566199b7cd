"""Follows a number for each row, such as its maximum, into the sums whose terms read it."""

from collections.abc import Hashable, Mapping, Sequence
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.structure import as_structured
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.attributes import TILE_SHAPE, VALID
from tiledialect.diagnostics import location_of
from tiledialect.interfaces import name_of
from tiledialect.ops import ReshapeOp
from tiledialect.schedule.streaming.formulas import Formula, NoRepair, formula_of
from tiledialect.schedule.streaming.indices import LOW, Elements
from tiledialect.schedule.tileable import Tileable
from tiledialect.symbolic.products import matching_axes, product
from tiledialect.tensors import element_kind, element_of, is_tensor
from tiledialect.upstream.structured import STRUCTURED


class Dependent(NamedTuple):
    """Describes a tensor that is computed from the number, element by element."""

    formula: Formula
    rows: tuple[int, ...]
    """These axes count the rows, in their order."""
    along: int | None = None
    """This axis runs along a row. It is None until a tensor with such an axis has been met."""


class Sum(NamedTuple):
    op: Operation
    term: Formula
    rows: tuple[int, ...]
    """These axes of the result count the rows."""
    is_along_rows: bool


def described(op: Operation) -> str:
    return f"the {name_of(op)} at {location_of(op)}"


def combined(op: Operation, *names: str) -> SSAValue | None:
    """Returns the term of a reduction whose first accumulator is updated by one of these ops."""
    step = as_structured(op).accumulation()
    return step.term if step is not None and step.combiner.name in names else None


class Graph:
    """Knows the order and the users of the ops in one block."""

    def __init__(self, block: Block, valids: ValidShapes) -> None:
        self.block, self.valids, self.elements = block, valids, Elements(valids)
        self.positions = {op: position for position, op in enumerate(block.ops)}

    def users(self, value: SSAValue) -> list[Operation]:
        found = {self.block.find_ancestor_op_in_block(use.operation) for use in value.uses}
        return sorted(filter(None, found), key=self.positions.__getitem__)

    def structured(self, op: Operation) -> Tileable | None:
        """Accepts a linalg op on fully valid tensors, whose tile the scheduler may choose."""
        if op.name not in STRUCTURED or {TILE_SHAPE, VALID} & op.attributes.keys():
            return None
        if (tileable := Tileable.find(op, self.valids)) is None:
            return None
        read = [v for i, v in enumerate(op.operands) if i not in tileable.space.unread]
        is_full = all(map(self.valids.is_full, filter(is_tensor, read)))
        return tileable if is_full and "whole" not in tileable.space.kinds else None

    def long_axes(self, value: SSAValue) -> tuple[int, ...]:
        return tuple([axis for axis, size in enumerate(self.valids.shape(value)) if size != 1])


def reduced_loops(op: Tileable) -> list[int]:
    return [i for i, kind in enumerate(op.space.kinds) if kind == "reducing" and op.sizes[i] != 1]


class Terms:
    """`dependents` grows with each op that is followed."""

    def __init__(self, graph: Graph, dependents: Mapping[SSAValue, Dependent]) -> None:
        self._graph, self.dependents = graph, dict(dependents)
        self.ops: list[Operation] = []
        self.sums: list[Sum] = []
        self._leaves: dict[Hashable, Formula] = {}

    def follow(self, first: Operation, given: Mapping[SSAValue, Formula] = {}) -> None:
        """Follows each use to a sum, or raises NoRepair. `given` has scalars of the first body."""
        graph, waiting = self._graph, [(0, first)]
        while waiting:
            op = heappop(waiting)[1]
            if isinstance(found := self.through(op, given if op is first else {}), Sum):
                self.sums.append(found)
                continue
            self.ops.append(op)
            self.dependents[op.results[0]] = found
            if any(
                graph.block.find_ancestor_op_in_block(u.operation) is None
                for u in op.results[0].uses
            ):
                raise NoRepair("another block needs its terms")
            for user in graph.users(op.results[0]):
                if (entry := (graph.positions[user], user)) not in waiting:
                    heappush(waiting, entry)

    def _leaf(self, key: Hashable, like: SSAValue) -> Formula:
        new = Formula("leaf", (), f"x{len(self._leaves)}", element_of(like) == i1)
        return self._leaves.setdefault(key, new)

    def _scalar(self, value: SSAValue) -> Formula:
        return self._leaf(value, value)

    def _key(self, value: SSAValue, along: int) -> Hashable:
        """Gives a key that all reshapes of a tensor share, as long as they have the same rows."""
        after = (
            product(self._graph.valids.shape(value)[along:]),
            self._graph.valids.shape(value)[along],
        )
        while isinstance(value.owner, ReshapeOp):
            value = value.owner.source
        return value, after

    def _reshaped(self, op: ReshapeOp) -> Dependent:
        valids, old = self._graph.valids, self.dependents[op.source]
        rows, along = list[int](), None
        for sources, results in matching_axes(valids.shape(op.source), valids.shape(op.result)):
            are_rows = {axis in old.rows for axis in sources}
            if len(are_rows) != 1 or (old.along in sources and len(sources + results) != 2):
                raise NoRepair(f"{described(op)} mixes the rows with their elements")
            rows += results if True in are_rows else ()
            along = results[0] if old.along in sources else along
        return Dependent(old.formula, tuple(rows), along)

    def _loops(self, op: Tileable, position: int) -> list[int | None]:
        """Gives the loop along each axis of an operand, or None for an axis of size 1."""
        return [
            index.loop if index is not None and size != 1 else None
            for index, size in zip(op.space.operands[position], op.shapes[position], strict=True)
        ]

    def _axis_along(self, op: Tileable, position: int, rows: Sequence[int | None]) -> int | None:
        """Finds the axis along a row, if the operand has only that and the rows in their order."""
        loops, axes = self._loops(op, position), self._graph.long_axes(op.op.operands[position])
        others = [axis for axis in axes if loops[axis] not in rows]
        has_rows = [loops[axis] for axis in axes if axis not in others] == list(rows)
        return others[0] if has_rows and len(others) == 1 and loops[others[0]] is not None else None

    def through(self, op: Operation, given: Mapping[SSAValue, Formula] = {}) -> Dependent | Sum:
        """Follows the number through one op. Raises NoRepair if the op mixes the rows."""
        graph, needed = self._graph, NoRepair(f"{described(op)} needs its terms, and is no sum")
        if isinstance(op, ReshapeOp) and not op.attributes and graph.valids.is_full(op.result):
            return self._reshaped(op)
        if (tileable := graph.structured(op)) is None or op.results[1:]:
            raise needed
        block, layouts = op.regions[0].block, set()
        read = [argument.index for argument in block.args[:-1] if argument.first_use is not None]
        inside = {value for inner in block.walk() for value in inner.operands}
        for position, value in enumerate(op.operands):
            if value in self.dependents:
                _, axes, axis = self.dependents[value]
                loops = self._loops(tileable, position)
                if position in read and all(loops[i] is not None for i in graph.long_axes(value)):
                    layouts.add(
                        (tuple([loops[i] for i in axes]), None if axis is None else loops[axis])
                    )
                else:
                    raise needed
        alongs = {along for _, along in layouts} - {None}
        if (
            len({rows for rows, _ in layouts}) != 1
            or len(alongs) > 1
            or inside & self.dependents.keys()
        ):
            raise needed
        rows, along = layouts.pop()[0], next(iter(alongs), None)
        formulas: dict[SSAValue, Formula] = {block.args[-1]: self._leaf(op, block.args[-1])}
        for position in read:
            value = op.operands[position]
            key: Hashable = op, position
            if value in self.dependents:
                formulas[block.args[position]] = self.dependents[value].formula
                continue
            if (
                is_tensor(value)
                and (axis := self._axis_along(tileable, position, rows)) is not None
            ):
                loop = self._loops(tileable, position)[axis]
                along = loop if along is None else along
                key = self._key(value, axis) if loop == along else key
            formulas[block.args[position]] = self._constant(value) or self._leaf(key, value)
        written = [index and index.loop for index in tileable.space.results[0]]
        axes = tuple([written.index(loop) for loop in rows if loop in written])
        if len(axes) < len(rows) or list(axes) != sorted(axes):
            raise NoRepair(f"{described(op)} does not keep the rows apart, in their order")
        formulas |= given
        if "reducing" not in tileable.space.kinds:
            formula = formula_of(as_structured(op).yielded[0], formulas, self._scalar)
            return Dependent(formula, axes, None if along is None else written.index(along))
        term = combined(op, "arith.addf")
        if term is None or element_kind(term.type) != "float":
            raise needed
        is_along = reduced_loops(tileable) == [along]
        return Sum(op, formula_of(term, formulas, self._scalar), axes, is_along)

    def _constant(self, value: SSAValue) -> Formula | None:
        number = self._graph.elements.whole(value).constant
        is_exact = number is not None and (number > LOW or number == -inf)
        return Formula("number", (), number or 0, element_of(value) == i1) if is_exact else None

    def scanned(self, op: Tileable, value: SSAValue, along: int, depth: int = 3) -> Formula:
        """Expresses a scalar in a reduction's body by the tensors that the terms read."""
        block = op.op.regions[0].block
        formulas: dict[SSAValue, Formula] = {a: self._leaf(a, a) for a in block.args}
        written = [index and index.loop for index in op.space.results[0]]
        rows = [i for i in written if i is not None and i != along and op.sizes[i] != 1]
        for position in range(op.space.destinations[0]):
            operand = op.op.operands[position]
            axis = self._axis_along(op, position, rows) if is_tensor(operand) else None
            if axis is None or self._loops(op, position)[axis] != along:
                formulas[block.args[position]] = (
                    self._constant(operand) or formulas[block.args[position]]
                )
                continue
            key, owner = self._key(operand, axis), operand.owner
            maker = self._graph.structured(owner) if isinstance(owner, Operation) else None
            if key in self._leaves or not (depth and maker) or "reducing" in maker.space.kinds:
                formulas[block.args[position]] = self._leaf(key, operand)
            elif not maker.op.results[1:]:
                index = maker.space.results[0][axis]
                assert index is not None and index.loop is not None
                found = self.scanned(
                    maker, as_structured(maker.op).yielded[0], index.loop, depth - 1
                )
                formulas[block.args[position]] = found
        return formula_of(value, formulas, self._scalar)
