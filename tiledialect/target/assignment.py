"""Tells where the operands of an op lie when it runs on a unit, and how its tiles are padded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import gcd, lcm, prod
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation

from tiledialect.analysis.structure import contraction_of, reduces_padding, scalar_ops
from tiledialect.geometry import Shape
from tiledialect.geometry.iteration import Access, IterationSpace
from tiledialect.target.cost import unit_cycles
from tiledialect.target.description import Memory, Target, Unit
from tiledialect.target.work import instructions_in
from tiledialect.tensors import element_bytes, element_of, is_tensor

# These are the loops of a contraction's M, N and K. Any other op has no groups.
Groups: TypeAlias = tuple[tuple[int, ...], ...]
_STORED_AS = {"i1": "i8", "index": "i64"}


def updated_operands(op: Operation, space: IterationSpace) -> tuple[int, ...]:
    """Gives for each result the operand whose buffer it takes over, if the op updates in place."""
    has_start = space.resumes_at is not None and space.resumes_at < len(op.operands)
    return (len(op.operands) - 1,) if has_start else space.destinations


def is_spreading(op: Operation, space: IterationSpace) -> bool:
    """Tells whether the op is a fill or a broadcast, which a unit can start accumulators with."""
    inputs = [a for i, a in enumerate(space.operands) if i not in updated_operands(op, space)]
    rank = len(space.results[0])
    return space.only_moves and len(op.results) == 1 and all(not a or len(a) < rank for a in inputs)


def input_types(op: Operation, space: IterationSpace) -> list[str]:
    """Names the element types that a unit must run, as a description does."""
    if is_spreading(op, space):
        return []
    skipped = {*updated_operands(op, space), *space.unread}
    inputs = [v for i, v in enumerate(op.operands) if is_tensor(v) and i not in skipped]
    names = (str(element_of(each)) for each in (inputs[:2] if contraction_of(op) else inputs))
    return [_STORED_AS.get(name, name.removeprefix("u").removeprefix("s")) for name in names]


def rounded_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def row_elements(memory: Memory, width: int) -> int:
    """The last axis of a buffer in this memory must be a multiple of so many elements."""
    return lcm(memory.row_multiple, width) // width


def with_whole_rows(shape: Shape, memory: Memory, width: int) -> Shape:
    return (*shape[:-1], *[rounded_up(size, row_elements(memory, width)) for size in shape[-1:]])


def bytes_in(memory: Memory, shape: Shape, width: int) -> int:
    """Counts the bytes of a buffer up to the next address that another buffer may have."""
    return rounded_up(prod(with_whole_rows(shape, memory, width)) * width, memory.alignment)


class Tile(NamedTuple):
    """Describes an operand or a result."""

    access: Access
    width: int
    memory: str | None
    """This is None if the op needs only the tensor's shape."""
    is_updated: bool = False


class Padded(NamedTuple):
    shown: tuple[int | None, ...]
    """The op sees axes of these sizes. None stands for the size of the data."""
    room: Shape
    """The buffer must hold this shape."""


class Assignment(NamedTuple):
    unit: Unit
    operands: tuple[Tile, ...]
    """Only the operands that are tensors are listed."""
    results: tuple[Tile, ...]
    groups: Groups
    static: frozenset[int]
    """These loops run over the padding too."""
    makes_buffers: bool
    """If true, the op has no destination, so the type of its result is that of a buffer."""
    instructions: float

    @staticmethod
    def of(op: Operation, space: IterationSpace, unit: Unit) -> Assignment:
        updated, operands = updated_operands(op, space), list[Tile]()
        unit = unit.on(input_types(op, space))
        for position, (value, access) in enumerate(zip(op.operands, space.operands, strict=True)):
            if is_tensor(value):
                wanted = unit.writes if position in updated else unit.read(len(operands))
                memory = None if position in space.unread else wanted
                operands.append(Tile(access, element_bytes(value), memory, position in updated))
        results = [
            Tile(access, element_bytes(value), unit.writes)
            for value, access in zip(op.results, space.results, strict=True)
        ]
        groups = found.groups if (found := contraction_of(op)) else ()
        makes_buffers = not space.destinations
        written = {index.loop for index in space.results[0] if index and index.loop is not None}
        static = written if makes_buffers or (groups and max(unit.multiple) > 1) else set()
        # Our own reductions read valid elements only. Those of linalg would read the padding.
        static = static if reduces_padding(op) else set(range(len(space.kinds)))
        instructions = 1 if groups else instructions_in(scalar_ops(op), dict(unit.instructions))
        tiles = tuple(operands), tuple(results)
        return Assignment(unit, *tiles, groups, frozenset(static), makes_buffers, instructions)

    def extents(self, target: Target, sizes: Sequence[int]) -> list[int]:
        """Gives the sizes of the loops with their padding."""
        steps = [1] * len(sizes)
        for tile in self.results if self.makes_buffers else ():
            for index in filter(None, tile.access[-1:]):
                if index.loop is not None:
                    row = row_elements(target.memories[self.unit.writes], tile.width)
                    steps[index.loop] = lcm(steps[index.loop], row)
        extents = list(map(rounded_up, sizes, steps))
        for group, multiple in zip(self.groups, self.unit.multiple, strict=False):
            total = prod([extents[loop] for loop in group])
            options = [
                (rounded_up(size, lcm(steps[i], multiple // gcd(multiple, total // size))), i)
                for i in reversed(group)
                if (size := max(extents[i], 1)) and self.may_pad(i)
            ]
            if options:
                size, loop = min(options, key=lambda each: each[0] / max(extents[each[1]], 1))
                extents[loop] = size
        return extents

    def cycles(self, extents: Sequence[int]) -> float:
        written = [index.loop for index in self.results[0].access if index]
        results = prod([extents[loop] for loop in written if loop is not None])
        return unit_cycles(self.unit, prod(extents), self.instructions, results)

    def may_pad(self, loop: int) -> bool:
        """A reduced loop of a window has no axis of its own to end at."""
        indices = [i for tile in self.operands for i in tile.access if i and loop in dict(i.terms)]
        return loop in self.static or all(index.loop == loop for index in indices)

    def padded(self, extents: Sequence[int], shapes: Sequence[Shape]) -> list[Padded]:
        """Pads the shapes of the operands, and then those of the results."""
        found = []
        for tile, shape in zip(self.operands + self.results, shapes, strict=True):
            shown, room = list[int | None](), []
            for index, size in zip(tile.access, shape, strict=True):
                length = index.length(extents) if index and index.terms else size
                assert isinstance(length, int)
                room.append(max(length, size))
                is_static = index is not None and not self.static.isdisjoint(dict(index.terms))
                shown.append(room[-1] if is_static else None)
            found.append(Padded(tuple(shown), tuple(room)))
        return found

    def needs(self, target: Target, padded: Sequence[Padded], copies: int = 1) -> Counter[str]:
        """Counts the bytes in each memory, if all data is loaded and stored, inputs in `copies`."""
        before, after, home = Counter[str](), Counter[str](), target.home
        for tile, each in zip(self.operands, padded, strict=False):
            route = tile.memory and not tile.is_updated and target.route(home, tile.memory)
            for name in route[1:] if route else ():
                before[name] += copies * bytes_in(target.memories[name], each.room, tile.width)
        for tile, each in zip(self.results, padded[len(self.operands) :], strict=True):
            route = target.route(self.unit.writes, home) or ()
            is_loaded = any(each.is_updated and each.memory for each in self.operands)
            staging = (is_loaded and target.route(home, self.unit.writes)) or ()
            for name in {*route, *staging} - {home}:
                size = bytes_in(target.memories[name], each.room, tile.width)
                after[name] += size
                before[name] += size * (name == self.unit.writes)
        return before | after
