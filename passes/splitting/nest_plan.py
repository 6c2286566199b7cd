"""Plans how a nest and the nests that read its results become one loop over groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import inf, prod
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation, OpResult, SSAValue, Use

from tiledialect.analysis.loops import Counter
from tiledialect.analysis.nests import (
    Nest,
    Stepping,
    access_of,
    asks_for_size,
    has_effects,
    init_position,
    is_restating,
    is_spelled,
    rearranged,
)
from tiledialect.analysis.valid_shapes import ValidShapes, stated_valid
from tiledialect.analysis.walks import all_ops, ancestor_in, defined_values
from tiledialect.geometry import Shape, axis_groups
from tiledialect.geometry.groups import Grid, smallest_groups, with_stand_ins
from tiledialect.interfaces import name_of
from tiledialect.ops import PlacedOp, ReshapeOp, ViewOp
from tiledialect.passes.splitting.steps import Refusal
from tiledialect.symbolic.expr import Dim, Dims, Signed, bounds, ceildiv, leaves, minimum
from tiledialect.tensors import bytes_of, element_of

# Counters, outermost first, each with its number of blocks.
_Digits: TypeAlias = Sequence[tuple[Counter, int]]


class Side(NamedTuple):
    """A tensor as one nest steps through it."""

    value: SSAValue
    nest: Nest
    shape: Dims
    steps: dict[int, Stepping]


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


class JoinPlan:
    """For connected nests of one block, in program order. Raises Refusal."""

    def __init__(self, nests: Sequence[Nest], valids: ValidShapes) -> None:
        self.nests, self.valids = nests, valids
        self._members = {nest.op: nest for nest in nests}
        self.edges: list[Edge] = []
        self.kept: dict[OpResult, list[Use]] = {}
        """The results that are also written whole, and the uses for which."""
        self.rearrangements: list[SSAValue] = []
        self.dims: list[Operation] = []
        for nest in nests:
            for result in nest.op.results:
                self._follow(nest, result)
        self.iterations = self._smallest_groups()
        """For each counter that is cut, how many of its iterations a group makes."""
        if not self.iterations:
            raise OneGroup(self.edges)
        self.later = self._ops_to_move()
        self._check_entries()
        self.leaders = max(reversed([self.cut(nest) for nest in nests]), key=len)
        """The counters whose blocks the new loops run over. All others follow from them."""
        self.counts = tuple([self._count(counter) for counter in self.leaders])
        self._check_places()

    def cut(self, nest: Nest) -> list[Counter]:
        return [counter for counter in nest.free if counter in self.iterations]

    def side(self, nest: Nest, position: int) -> Side:
        result = nest.op.results[position]
        return Side(result, nest, self.valids.shape(result), nest.carried[position].steps)

    def whole_uses(self, edge: Edge) -> Sequence[Use]:
        """Lists the uses for which the edge's tensor is also written whole."""
        assert isinstance(edge.written.value, OpResult)
        return self.kept.get(edge.written.value, ())

    def _follow(self, nest: Nest, result: OpResult) -> None:
        written, ways = self.side(nest, result.index), dict(rearranged(result, self.valids))
        self.rearrangements += ways
        for value, reshapes in ways.items():
            for use in value.uses:
                user, shape = use.operation, self.valids.shape(value)
                reader = self._members.get(ancestor_in(nest.op.parent, user) or user)
                if asks_for_size(user, self.valids):
                    self.dims.append(user)
                elif reader is None:
                    if not user.results or user.results[0] not in ways:
                        self.kept.setdefault(result, []).append(use)
                elif user is reader.op and (position := init_position(use)) is not None:
                    read = Side(value, reader, shape, reader.carried[position].steps)
                    self.edges.append(Edge(written, read, use, reshapes))
                elif isinstance(user, ViewOp):
                    steps = access_of(user, reader.op, self.valids).steps
                    self.edges.append(
                        Edge(written, Side(value, reader, shape, steps), use, reshapes)
                    )
                else:
                    raise Refusal(f"{name_of(user)} reads it in a loop, and is no tile.view")

    def _smallest_groups(self) -> dict[Counter, int]:
        """Starts from single iterations, and grows blocks until both sides of every edge agree."""
        iterations = {counter: 1 for nest in self.nests for counter in nest.free}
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
                    for axis, (counter, tile) in side.steps.items():
                        if block[axis] >= min(grid.shape[axis], bounds(side.shape[axis])[1]):
                            iterations.pop(counter, None)
                        elif counter in iterations:
                            iterations[counter] = block[axis] // tile
            # Back and forth, so that growth crosses a chain in one sweep, whichever way it goes.
            edges = edges[::-1]
        return iterations

    def _count(self, counter: Counter) -> Dim:
        side = next(self.side(nest, 0) for nest in self.nests if counter in nest.free)
        axis = next(axis for axis, step in side.steps.items() if step.counter == counter)
        return ceildiv(side.shape[axis], self.blocks(side)[axis])

    def blocks(self, side: Side) -> dict[int, int]:
        """The size of a group along each axis that is cut."""
        steps = sorted(side.steps.items(), key=lambda item: item[0])
        return {
            a: s.tile * self.iterations[s.counter] for a, s in steps if s.counter in self.iterations
        }

    def largest_block(self, side: Side) -> Dims:
        return tuple([self.blocks(side).get(axis, size) for axis, size in enumerate(side.shape)])

    def box(self, side: Side, places: dict[Counter, Dim]) -> tuple[Dims, Dims]:
        """The offset and the size of a group."""
        offset: list[Dim] = [0] * len(side.shape)
        size = list(side.shape)
        for axis, block in self.blocks(side).items():
            offset[axis] = places[side.steps[axis].counter] * block
            size[axis] = (
                block if size[axis] % block == 0 else minimum(size[axis] - offset[axis], block)
            )
        return tuple(offset), tuple(size)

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
        ends = [bounds(count)[1] - 1 for count in self.counts]
        places = self.places([Signed(f"g{i}", 0, end) for i, end in enumerate(ends)])
        for pair in self._digits():
            ways = [_renumbered(places, *each) for each in (pair, pair[::-1])]
            if not any(way.items() <= places.items() for way in ways):
                raise Refusal("two views lead from one group to different ones")

    def _ops_to_move(self) -> list[Operation]:
        """The ops between the nests that need a whole result, and so must follow the new loop."""
        members, passed = set(self._members), set(self.rearrangements)
        dims, later, block = set(self.dims), [], self.nests[0].op.parent

        def users(values: Iterable[SSAValue]) -> set[Operation | None]:
            return {ancestor_in(block, use.operation) for value in values for use in value.uses}

        readers, waiting = users(passed), set[Operation | None]()
        op: Operation | None = self.nests[0].op
        while op is not None and members:
            if op in members:
                members.remove(op)
                if op in waiting:
                    raise Refusal(
                        "the reading nest also needs something that is computed from all of it"
                    )
            elif op.results and op.results[0] in passed:
                if op in waiting:
                    raise Refusal("its shape is computed from all of it")
                later.append(op)
            elif op not in dims and (op in readers or op in waiting):
                if has_effects(op):
                    raise Refusal(
                        f"{name_of(op)} uses it between the nests, and may have side effects"
                    )
                later.append(op)
                waiting |= users(op.results)
            op = op.next_op
        return later

    @cached_property
    def _replaced_users(self) -> set[Operation]:
        return {edge.use.operation for edge in self.edges} | set(self.dims)

    def is_valid_ignored(self, result: OpResult) -> bool:
        """Whether each op that is left to use a result states a valid shape of its own."""
        return all(
            user in self._replaced_users
            or (is_restating(user, self.valids) and stated_valid(user.results[0]) is not None)
            for user in [use.operation for use in result.uses]
        )

    def _check_entries(self) -> None:
        """Views will state their valid shapes, since the small tensors have other ones."""
        valids = self.valids
        views = [edge.use.operation for edge in self.edges]
        views += [a.op for nest in self.nests for each in nest.carried for a in each.accesses]
        if not all(is_spelled(valids[v.result], valids) for v in views if isinstance(v, ViewOp)):
            raise Refusal(
                "the valid shape of a view depends on the order of iterations; state `valid` on it"
            )
        entries = [valids.shape(value) for value in self.rearrangements]
        for op in (op for op in views if isinstance(op, PlacedOp)):
            entries += [valids.offset(op), valids.stated(op) or ()]
            entries += (
                [valids.shape(op.result), valids[op.result]] if isinstance(op, ViewOp) else []
            )
        names = {leaf.text for dims in entries for dim in dims for leaf in leaves(dim)}
        going = {v for nest in self.nests for op in all_ops(nest.op) for v in defined_values(op)}
        going.update(self.rearrangements)
        if any(valids.axes[name][0] in going for name in names & valids.axes.keys()):
            raise Refusal("the size of a `?` axis is known only from the tensor that has it")
        for edge in self.edges:
            if (position := init_position(edge.use)) is not None:
                result = edge.read.nest.op.results[position]
                if result in self.kept and not (
                    valids.is_full(result) or self.is_valid_ignored(result)
                ):
                    raise Refusal("a nest goes on writing a tensor that stays partly valid")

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


def _renumbered(places: dict[Counter, Dim], known: _Digits, other: _Digits) -> dict[Counter, Dim]:
    """Block 5 of [16] is block (2, 1) of [8, 2]."""
    number: Dim = places[known[0][0]] if known else 0
    for counter, count in known[1:]:
        number = number * count + places[counter]
    found = {}
    for counter, count in other[:0:-1]:
        found[counter], number = number % count, number // count
    return found | {counter: number for counter, _ in other[:1]}
