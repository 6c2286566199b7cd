"""Which iterations of connected nests make one group, and where each group lies in a tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import inf, prod
from typing import NamedTuple, TypeAlias

from xdsl.ir import OpResult, SSAValue, Use

from tiledialect.analysis.loops import Counter
from tiledialect.analysis.nests import (
    Nest,
    Stepping,
    init_position,
)
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.geometry import Shape, axis_groups
from tiledialect.geometry.groups import Grid, smallest_groups, with_stand_ins
from tiledialect.indices import values_in
from tiledialect.ops import ReshapeOp, ViewOp
from tiledialect.passes.splitting.nest_ranges import Span, around, first_tile, groups_of, phase_of
from tiledialect.passes.splitting.steps import Refusal
from tiledialect.symbolic.expr import Dim, Dims, Signed, bounds, ceildiv, leaves, maximum, minimum
from tiledialect.symbolic.order import at_most
from tiledialect.symbolic.products import product
from tiledialect.tensors import bytes_of, element_of

# Counters, outermost first, each with its number of blocks.
_Digits: TypeAlias = Sequence[tuple[Counter, int]]


class Side(NamedTuple):
    """A tensor as one nest steps through it."""

    value: SSAValue
    nest: Nest
    shape: Dims
    steps: dict[int, Stepping]

    @staticmethod
    def written(nest: Nest, position: int, valids: ValidShapes) -> Side:
        result = nest.op.results[position]
        return Side(result, nest, valids.shape(result), nest.carried[position].steps)

    def by_free_counters(self) -> Side:
        """Any other loop stays inside a group, which then takes all of that axis."""
        free = {axis: step for axis, step in self.steps.items() if step.counter in self.nest.free}
        return self._replace(steps=free)


class Edge(NamedTuple):
    """A result of one nest, and a view of it in a later nest, or that nest's start from it."""

    written: Side
    read: Side
    use: Use
    reshapes: tuple[ReshapeOp, ...]

    def grids(self, iterations: dict[Counter, int]) -> tuple[Grid, Grid]:
        """The tiles of each side, if so many iterations of a counter make one. Others make all."""
        shapes = with_stand_ins(self.written.shape, self.read.shape)
        if shapes is None or 0 in shapes[0]:
            raise Refusal("a reshape has no elements, or `?` axes that cannot be matched")

        def grid(side: Side, shape: Shape) -> Grid:
            cut = {
                a: s.tile * iterations[s.counter]
                for a, s in side.steps.items()
                if s.counter in iterations
            }
            return Grid(shape, tuple([min(cut.get(axis, n), n) for axis, n in enumerate(shape)]))

        return grid(self.written, shapes[0]), grid(self.read, shapes[1])


class OneGroup(Refusal):
    def __init__(self, edges: Sequence[Edge]) -> None:
        super().__init__("the tilings give only one group")
        self.edges = edges


class Groups:
    """The smallest ones on which both sides of every edge agree. Raises Refusal."""

    def __init__(self, nests: Sequence[Nest], edges: Sequence[Edge], valids: ValidShapes) -> None:
        self.nests, self.edges, self.valids = nests, edges, valids
        self._read = {edge.written.value for edge in edges}
        self._steps = self._steps_by_counter()
        choices = [(firsts, self._smallest_groups(firsts)) for firsts in self._numberings()]
        self.firsts, self.iterations = max(choices, key=lambda choice: len(choice[1]))
        """For each counter: the number of its first tile, and how many iterations a group makes."""
        if not self.iterations:
            raise self._why_one_group()
        self.leaders = max(reversed([self.cut(nest) for nest in nests]), key=len)
        """The counters whose blocks the new loops run over. All others follow from them."""
        self._check_inner_digits()
        self.spans = self._leading_spans()
        self.counts = tuple([past - first for first, past in self.spans])
        self._check_places()

    def cut(self, nest: Nest) -> list[Counter]:
        return [counter for counter in nest.free if counter in self.iterations]

    def _steps_by_counter(self) -> dict[Counter, list[Stepping]]:
        """How each free counter steps through its tensors. Those between the nests come first."""
        steps = {counter: list[Stepping]() for nest in self.nests for counter in nest.free}
        carried = [each.steps for nest in self.nests for each in nest.carried]
        for along in [*[side.steps for edge in self.edges for side in edge[:2]], *carried]:
            for step in (step for step in along.values() if step.counter in steps):
                steps[step.counter].append(step)
        return steps

    def covers(self, counter: Counter) -> bool:
        """Whether it takes all tiles of every axis along which it steps."""
        return all(step.covers for step in self._steps[counter])

    def _numberings(self) -> Iterator[dict[Counter, Dim]]:
        """Nests that start at one place count tiles from there, and others from 0."""
        yield {}
        firsts = {counter: first_tile(steps[0]) for counter, steps in self._steps.items()}
        if any(first != 0 for first in firsts.values()):
            yield firsts

    def _out_of_step(self, firsts: dict[Counter, Dim]) -> Iterator[Counter]:
        """The counters along axis groups in which no group could begin on both sides at once."""
        for edge in self.edges:
            sides = [side.by_free_counters() for side in edge[:2]]
            if all(step.covers for side in sides for step in side.steps.values()):
                continue
            grids = edge.grids({})
            for group in axis_groups(grids[0].shape, grids[1].shape):
                parts = list(zip(sides, group, strict=True))
                starts = [_start_of(side, axes, firsts) for side, axes in parts]
                if starts[0] is None or starts[0] != starts[1]:
                    for side, axes in parts:
                        yield from [side.steps[a].counter for a in axes if a in side.steps]
        # Such a tensor has no place outside the groups, which would lose what no nest touches.
        if any(init_position(edge.use) is not None for edge in self.edges):
            yield from [counter for counter in self._steps if not self.covers(counter)]

    def _why_one_group(self) -> Refusal:
        for edge in self.edges:
            if isinstance(view := edge.use.operation, ViewOp) and any(
                isinstance(value, OpResult) and edge.read.nest.op.is_ancestor(value.op)
                for value in values_in(self.valids.offset(view))
            ):
                return Refusal(
                    "a view's offset does not follow from the counters, so each iteration may "
                    "read any tile; apply a page table where the tiles are written"
                )
        if not any(list(self._out_of_step(firsts)) == [] for firsts in self._numberings()):
            return Refusal(
                "the tiles of the two nests are not known to start at the same element; "
                "let both start at one offset, or at multiples of their tiles"
            )
        return OneGroup(self.edges)

    def _smallest_groups(self, firsts: dict[Counter, Dim]) -> dict[Counter, int]:
        """Starts from single iterations, and grows blocks until both sides of every edge agree."""
        iterations = dict.fromkeys(self._steps, 1)
        for counter in self._out_of_step(firsts):
            iterations.pop(counter, None)
        # Iterations that read the same tile stay in one group, so that no tile is computed twice.
        for edge in self.edges:
            for counter in set(edge.read.nest.free) - {s.counter for s in edge.read.steps.values()}:
                iterations.pop(counter, None)
        before, edges = None, self.edges
        while before != iterations:
            before = dict(iterations)
            for edge in edges:
                grids = edge.grids(iterations)
                for side, grid, block in zip(edge[:2], grids, smallest_groups(*grids), strict=True):
                    for axis, (counter, tile, *_) in side.steps.items():
                        if block[axis] >= min(grid.shape[axis], bounds(side.shape[axis])[1]):
                            iterations.pop(counter, None)
                        elif counter in iterations:
                            iterations[counter] = block[axis] // tile
            # Back and forth, so that growth crosses a chain in one sweep, whichever way it goes.
            edges = edges[::-1]
        return iterations

    def tiles(self, counter: Counter) -> Span:
        """The numbers of the tiles that a counter takes."""
        (lower, upper, step), first = self.valids.range_of(counter), self.firsts.get(counter, 0)
        return Span(first, first + ceildiv(upper - lower, step))

    def _blocks_taken(self, counter: Counter) -> Span:
        if self.covers(counter):
            side = next(
                Side.written(nest, 0, self.valids) for nest in self.nests if counter in nest.free
            )
            axis = next(axis for axis, step in side.steps.items() if step.counter == counter)
            return Span(0, ceildiv(side.shape[axis], self.blocks(side)[axis]))
        (first, past), iterations = self.tiles(counter), self.iterations[counter]
        return Span(first // iterations, ceildiv(past, iterations))

    def _leading_spans(self) -> list[Span]:
        """For each new loop, the groups in which some nest has an iteration."""
        if self.takes_all:
            return list(map(self._blocks_taken, self.leaders))
        inner = {c: n for pair in self._digits() for digits in pair for c, n in digits[1:]}
        symbols = [
            Signed(f"g{i}", 0, inner.get(counter, inf) - 1)
            for i, counter in enumerate(self.leaders)
        ]
        places, spans = self.places(symbols), []
        for leader, symbol in zip(self.leaders, symbols, strict=True):
            if leader in inner:
                spans.append(Span(0, inner[leader]))
                continue
            outer = [c for c in self.iterations if c not in inner and symbol in leaves(places[c])]
            taken = [groups_of(places[c], self._blocks_taken(c), symbol) for c in outer]
            if None in taken:
                raise Refusal("the groups that its iterations fall into cannot be told")
            spans.append(around([span for span in taken if span is not None]))
        return spans

    def _check_inner_digits(self) -> None:
        """Along an inner axis of a group, a tile past the end would be taken for a later row's."""
        for counter, count in (d for pair in self._digits() for each in pair for d in each[1:]):
            most = count * self.iterations[counter]
            if not at_most(self.tiles(counter).past, most) and not self._ends_by(counter, most):
                raise Refusal("a loop may run past the end of an axis that the reshape merges")

    def _ends_by(self, counter: Counter, most: int) -> bool:
        """Whether no iteration at a later tile is admissible, since it writes outside a tensor."""
        nest = next(nest for nest in self.nests if counter in nest.free)
        for position, carried in enumerate(nest.carried):
            shape = Side.written(nest, position, self.valids).shape
            for axis, step in carried.steps.items():
                room = shape[axis] - phase_of(step, self.firsts)
                if step.counter == counter and at_most(room, most * step.tile):
                    writes = [
                        each.op for each in carried.accesses if not isinstance(each.op, ViewOp)
                    ]
                    return any(bounds(self.valids.written(op)[axis])[0] > 0 for op in writes)  # type: ignore[arg-type]
        return False

    def runs_once(self, counter: Counter) -> bool:
        """Whether it has exactly one iteration in every group."""
        if self.iterations[counter] != 1 or self.takes_all:
            return self.iterations[counter] == 1
        symbols = [Signed(f"g{i}", 0) for i in range(len(self.leaders))]
        span = dict[Dim, Span](zip(symbols, self.spans, strict=True)).get(
            self.places(symbols)[counter]
        )
        return span == self.tiles(counter)

    def is_passed_whole(self, side: Side) -> bool:
        """Whether a result that no nest reads has groups that would begin before it does."""
        return side.value not in self._read and any(
            self.firsts.get(step.counter, 0) != 0 and bounds(phase_of(step, self.firsts))[0] < 0
            for step in side.steps.values()
            if step.counter in self.iterations
        )

    def blocks(self, side: Side) -> dict[int, int]:
        """The size of a group along each axis that is cut."""
        steps = sorted(side.steps.items(), key=lambda item: item[0])
        return {
            a: s.tile * self.iterations[s.counter] for a, s in steps if s.counter in self.iterations
        }

    def largest_block(self, side: Side) -> Dims:
        return tuple([self.blocks(side).get(axis, size) for axis, size in enumerate(side.shape)])

    def origin(self, side: Side, places: dict[Counter, Dim]) -> Dims:
        """Where a group begins, if it has any iteration."""
        offset: list[Dim] = [0] * len(side.shape)
        for axis, block in self.blocks(side).items():
            step = side.steps[axis]
            offset[axis] = phase_of(step, self.firsts) + places[step.counter] * block
        return tuple(offset)

    def box(self, side: Side, places: dict[Counter, Dim]) -> tuple[Dims, Dims]:
        """The offset and the size of a group. Unless all tiles are taken, it may hang over."""
        offset, size = list(self.origin(side, places)), list(side.shape)
        for axis, block in self.blocks(side).items():
            # A phase can be negative only where the nest has no iteration.
            phase = phase_of(side.steps[axis], self.firsts)
            offset[axis] += maximum(phase, 0) - phase
            is_short = self.takes_all and size[axis] % block != 0
            size[axis] = minimum(size[axis] - offset[axis], block) if is_short else block
        return tuple(offset), tuple(size)

    @cached_property
    def takes_all(self) -> bool:
        """Whether each nest has iterations in all groups, and these take all of each tensor."""
        return all(map(self.covers, self.iterations))

    def _digits(self) -> Iterator[tuple[_Digits, _Digits]]:
        """In an axis group, both sides of an edge number the groups alike, in their own digits."""
        for edge in self.edges:
            grids = edge.grids(self.iterations)
            for group in axis_groups(grids[0].shape, grids[1].shape):
                written, read = (
                    [
                        (side.steps[a].counter, grid.counts[a])
                        for a in axes
                        if a in self.blocks(side)
                    ]
                    for side, grid, axes in zip(edge[:2], grids, group, strict=True)
                )
                yield written, read

    def places(self, leading: Sequence[Dim]) -> dict[Counter, Dim]:
        """Which block of each counter is in the group at these blocks of the leaders."""
        places, digits = dict(zip(self.leaders, leading, strict=True)), list(self._digits())
        ways, count = [*digits, *[pair[::-1] for pair in reversed(digits)]], 0
        while count != (count := len(places)):
            for known, other in ways:
                if all(counter in places for counter, _ in known):
                    for counter, place in _renumbered(places, known, other).items():
                        places.setdefault(counter, place)
        return places

    def _check_places(self) -> None:
        """A nest that reads one tensor straight and another transposed has no groups with both."""
        ends = [max(bounds(span.past)[1] - 1, 0) for span in self.spans]
        places = self.places([Signed(f"g{i}", 0, end) for i, end in enumerate(ends)])
        for pair in self._digits():
            ways = [_renumbered(places, *each) for each in (pair, pair[::-1])]
            if not any(way.items() <= places.items() for way in ways):
                raise Refusal("two views lead from one group to different ones")

    def pieces(self) -> int:
        """The most tiles that a group takes of a tensor, along the axes that loops step through."""
        grids = [
            (e.grids(dict.fromkeys(e.written.nest.free, 1))[0], e.grids(self.iterations)[0])
            for e in self.edges
        ]
        return max(prod(Grid(block.tile, tile.tile).counts) for tile, block in grids)

    def largest_bytes(self, side: Side) -> float:
        count = prod(bounds(size)[1] for size in self.largest_block(side))
        return inf if count == inf else bytes_of(int(count), element_of(side.value))


def _start_of(side: Side, axes: range, firsts: dict[Counter, Dim]) -> Dim | None:
    """The element of an axis group at which tile 0 begins. None unless that is a row's start."""
    phases = {axis: phase_of(side.steps[axis], firsts) for axis in axes if axis in side.steps}
    if any(phase != 0 for axis, phase in phases.items() if axis != axes[0]):
        return None
    phase = phases.get(axes[0], 0) if axes else 0
    if axes and phase != 0 and firsts.get(side.steps[axes[0]].counter, 0) != 0:
        if bounds(phase)[0] < 0:
            return None
    return product([phase, *[side.shape[axis] for axis in axes[1:]]])


def _renumbered(places: dict[Counter, Dim], known: _Digits, other: _Digits) -> dict[Counter, Dim]:
    """Block 5 of [16] is block (2, 1) of [8, 2]."""
    number: Dim = places[known[0][0]] if known else 0
    for counter, count in known[1:]:
        number = number * count + places[counter]
    found = {}
    for counter, count in other[:0:-1]:
        found[counter], number = number % count, number // count
    return found | {counter: number for counter, _ in other[:1]}
