"""What one run of an op asks of an accelerator: cycles of its unit, and bytes on paths."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.aliasing import INSERTIONS, SLICING, aliased
from tiledialect.analysis.buffers import continued_from
from tiledialect.analysis.cost import Model
from tiledialect.analysis.memory import product
from tiledialect.analysis.nest_stats import Ranges
from tiledialect.analysis.structure import gathered_tensors, iteration_space
from tiledialect.geometry.layout import run_length
from tiledialect.limits import MAX_INTEGER
from tiledialect.target.assignment import Assignment
from tiledialect.target.cost import unit_cycles
from tiledialect.target.description import Path, Unit
from tiledialect.target.memories import Memories, Transfer
from tiledialect.tensors import element_bytes, shape_of


class Move(NamedTuple):
    path: Path
    size: float
    row: float
    """So many of its bytes follow each other in the larger tensor."""


class Demand(NamedTuple):
    cycles: float
    """These are its unit's. A copy has none."""
    moves: list[Move]


class Demands:
    """Sizes are upper bounds, for counters within the given ranges."""

    def __init__(self, memories: Memories, model: Model) -> None:
        self._memories, self._model, self._target = memories, model, memories.target
        self._assignments: dict[Operation, Assignment | None] = {}
        self._outermost: dict[SSAValue, SSAValue] = {}

    def copies(self, op: Operation) -> Iterator[Transfer]:
        yield from self._memories.implied_copies(op)
        for copy in self._memories.copies(op):
            is_local_write = copy.source == copy.to and op.name in INSERTIONS
            if not is_local_write or self._model.memory.needs_copy(op):
                yield copy

    def at(self, op: Operation, ranges: Ranges) -> Demand:
        cycles, moves = 0.0, list[Move]()
        if (unit := self._memories.units.get(op)) is not None:
            sizes = self._model.loop_sizes(op, ranges)
            cycles = self._work(op, unit, sizes)
            for table in gathered_tensors(op):
                if self._memories[table] != unit.reads[0]:
                    size = product([element_bytes(table), *sizes])
                    moves += self._moves(self._memories[table], unit.reads[0], size, inf)
        for copy in self.copies(op):
            # An implied copy moves one of the op's operands, and any other makes its result.
            source = copy.tile if copy.tile in op.operands else op.operands[0]
            whole = op.operands[1] if op.name in INSERTIONS else source
            moves += self._moves(*copy[1:], *self.bytes_and_row(op, copy.tile, whole, ranges))
        return Demand(cycles, moves)

    def _work(self, op: Operation, unit: Unit, sizes: list[float]) -> float:
        if op not in self._assignments:
            space = iteration_space(op)
            self._assignments[op] = space and Assignment.of(op, space, unit)
        if inf in sizes or (on := self._assignments[op]) is None:
            return unit_cycles(unit, product(sizes), 1)
        return on.cycles(on.extents(self._target, list(map(int, sizes))))

    def _moves(self, source: str, to: str, size: float, row: float) -> list[Move]:
        route = (to, to) if source == to else self._target.route(source, to) or (source, to)
        return [Move(path, size, row) for path in pairwise(route)]

    def _around(self, value: SSAValue) -> SSAValue:
        """Finds the tensor in which a value lies, through all views, loops and updates."""
        passed = []
        while value not in self._outermost and (
            source := aliased(value) if isinstance(value.owner, SLICING) else continued_from(value)
        ):
            passed.append(value)
            value = source
        value = self._outermost.get(value, value)
        self._outermost.update(dict.fromkeys(passed, value))
        return value

    def bytes_and_row(
        self, op: Operation, tile: SSAValue, whole: SSAValue, ranges: Ranges
    ) -> tuple[float, float]:
        """Returns the bytes of a tile, and how many of them follow each other in `whole`."""
        box, outer = self._model.valid_box(op, tile, ranges), self._around(whole)
        lengths = self._model.counts.lengths
        shape = lengths.most(lengths.sizes.shape(outer), ranges) if shape_of(outer) else []
        row = product(box)
        if len(shape) == len(box) and row < inf:
            row = run_length(list(map(int, box)), [int(min(n, MAX_INTEGER)) for n in shape])
        return product(box) * element_bytes(tile), row * element_bytes(tile)
