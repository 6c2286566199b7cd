"""The dependencies of a tensor that a nest writes, as they would be if its loops were unrolled.

They are counted from the tile grids, for a nest that writes each tile of its tensor by one op.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from math import prod
from typing import NamedTuple, TypeAlias

from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from tiledialect.analysis.admissible import Fit
from tiledialect.analysis.loops import Counter, Loop, updates_of
from tiledialect.analysis.nests import (
    Access,
    Irregular,
    access_of,
    carried_by,
    is_restating,
    loops_around,
    rearranged,
)
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.analysis.witnesses import Bindings
from tiledialect.geometry import Box, Shape, axis_groups
from tiledialect.geometry.aligned import flat_span
from tiledialect.geometry.box import Span
from tiledialect.geometry.groups import Grid, overlapping_pairs
from tiledialect.ops import AssembleOp, MoveOp, ParallelAssembleOp, PlacedOp, ReshapeOp, ViewOp
from tiledialect.symbolic.bases import divisor_of
from tiledialect.symbolic.expr import (
    Dim,
    Dims,
    bounds,
    ceildiv,
    clip,
    leaves,
    linear_terms,
    substitute,
)
from tiledialect.tensors import bytes_of, element_of, static_shape

Ranges: TypeAlias = dict[str, tuple[float, float]]
_MOST_COUNTERS = 12
# These run their regions at most once.
_NO_LOOPS = (
    *("builtin.module", "func.func", "affine.if"),
    *("scf.if", "scf.index_switch", "scf.execute_region", "scf.forall.in_parallel"),
)


class Counts(NamedTuple):
    pieces: int
    views: int
    true_pairs: int
    waits: int
    copied_bytes: int
    doubts: int = 0
    """How often another binding might make a pair true that is false at this one."""


def _number(dim: Dim, ranges: Ranges) -> int:
    least, most = bounds(dim, ranges)
    if least != most:
        raise Irregular("a size is known only at run time")
    return int(least)


def _shape(dims: Dims, ranges: Ranges) -> Shape:
    return tuple([_number(dim, ranges) for dim in dims])


def _kinds_of_iterations(
    counters: Sequence[Counter], ranges: Ranges, valids: ValidShapes
) -> Iterator[tuple[int, Ranges]]:
    """How many iterations there are of each kind. A loop's last may be short, so it is one."""
    if len(counters) > _MOST_COUNTERS:
        raise Irregular("too many loops")
    if not counters:
        yield 1, ranges
        return
    lower, upper, step = _shape(valids.range_of(counters[0]), ranges)
    if step < 1:
        raise Irregular("a loop does not step forward")
    iterations, name = range(lower, upper, step), str(valids.index(counters[0].value))
    for kind in filter(None, (iterations[:-1], iterations[-1:])):
        inner = ranges | {name: (kind[0], kind[-1])}
        for count, found in _kinds_of_iterations(counters[1:], inner, valids):
            yield count * len(kind), found


def _counters(op: Operation, outside: Operation | None) -> list[Counter]:
    """Lists the counters of the loops around `op` that are not around `outside`."""
    around = op.parent_op()
    while around is not None and not isinstance(around, FuncOp):
        if Loop.of(around) is None and not isinstance(op, ParallelAssembleOp):
            if outside is not None and not around.is_ancestor(outside):
                raise Irregular("an op may not run at every iteration")
        around = around.parent_op()
    skipped = 0 if outside is None else len(loops_around(outside))
    return [counter for loop in loops_around(op)[skipped:] for counter in loop.counters]


def has_uncounted_iterations(op: Operation) -> bool:
    """Whether its block may run any number of times, as in an `scf.while` or after a branch."""
    while (around := op.parent_op()) is not None:
        if op.parent is not None and op.parent.prev_block is not None:
            return True
        if around.name not in _NO_LOOPS and Loop.of(around) is None:
            return True
        if isinstance(around, FuncOp):
            break
        op = around
    return False


def runs_of(op: Operation, valids: ValidShapes, binding: Ranges) -> Iterator[tuple[int, Ranges]]:
    """How often the loops around an op run it. Raises Irregular."""
    return _kinds_of_iterations(_counters(op, None), binding, valids)


def fullest_binding(function: FuncOp, valids: ValidShapes) -> Ranges:
    """The one at which nests are counted: they take all tiles of their tensors, all of each."""
    moves, trips = [op for op in all_ops(function) if isinstance(op, MoveOp)], list[Fit]()
    for op in all_ops(function):
        is_access = isinstance(op, ViewOp | AssembleOp | ParallelAssembleOp)
        if is_access and (loops := loops_around(op)):
            assert isinstance(op, PlacedOp)
            if (shape := static_shape(op.tensors[-1])) is None:
                continue
            with suppress(Irregular):
                for axis, step in access_of(op, loops[0].op, valids).steps.items():
                    lower, upper, stride = valids.range_of(step.counter)
                    count = clip(ceildiv(upper - lower, stride), 0, None)
                    trips.append(Fit(count, ceildiv(shape[axis], step.tile)))
    return Bindings(function, moves, valids, trips).filling()


class _Sweep(NamedTuple):
    """What one op touches over all iterations: each tile of a grid, equally often."""

    tile: Shape
    iterations: int
    elements: int
    spans: Mapping[int, Span] = {}
    """For each axis of which it takes only a part, that part."""
    shifted_by: Set[str] = frozenset()
    """The names that move its tiles by less than a tile at other bindings."""
    may_shrink: bool = False
    """Whether it may take fewer elements at other bindings."""

    def box(self, shape: Shape) -> Box:
        return Box.from_spans([self.spans.get(axis, (0, size)) for axis, size in enumerate(shape)])


class NestCounter:
    """For one result of a loop. Raises Irregular where it cannot count."""

    def __init__(self, result: OpResult, valids: ValidShapes, binding: Ranges) -> None:
        self._result, self._valids, self._binding = result, valids, binding
        self._reads_own_tile = False
        self._part: SSAValue | None = None
        # Whether a view of the half-written tensor is written back into it.
        self._passes_barrier = False

    def _sweep(self, access: Access, ranges: Ranges) -> _Sweep:
        op, valids = access.op, self._valids
        shape, counters = valids.shape(op.tensors[-1]), _counters(op, self._result.op)
        held = valids[op.result] if isinstance(op, ViewOp) else valids.written(op)  # type: ignore[arg-type]
        kinds, tile = list(_kinds_of_iterations(counters, ranges, valids)), []
        offset = [_bound(start, self._binding) for start in access.offset]
        spans: dict[int, Span] = {}
        for axis, (start, length, size) in enumerate(zip(offset, held, shape, strict=True)):
            moving = [c for c in counters if valids.index(c.value) in leaves(start)]
            step, span = self._step(start, moving, kinds, size)
            for _, at in kinds:
                wanted = {min(step, _number(size, at) - int(end)) for end in bounds(start, at)}
                if wanted != {_number(length, at)}:
                    raise Irregular(f"the tiles leave gaps along axis {axis}")
            tile.append(step)
            spans |= {} if span is None else {axis: span}
        used = [leaf for start in offset for leaf in leaves(start)]
        if len(set(used)) < len(used) or not kinds:
            raise Irregular("one loop steps along two axes")
        elements = sum(count * prod(_shape(held, at)) for count, at in kinds)
        ends = [end for counter in counters for end in valids.range_of(counter)]
        return _Sweep(
            tuple(tile),
            sum(count for count, _ in kinds),
            elements,
            spans,
            self._names_in(self._misalignments(access, counters, tile)),
            bool(self._names_in([*ends, *access.offset, *held])),
        )

    def _names_in(self, dims: Iterable[Dim]) -> frozenset[str]:
        return frozenset(self._binding).intersection(str(n) for dim in dims for n in leaves(dim))

    def _misalignments(
        self, access: Access, counters: Sequence[Counter], tile: Sequence[int]
    ) -> Iterator[Dim]:
        """The first offsets that are not known to be multiples of the tile."""
        lowers = {self._valids.index(c.value): self._valids.range_of(c)[0] for c in counters}
        for start, size in zip(access.offset, tile, strict=True):
            first = substitute(start, lambda leaf: lowers.get(leaf, leaf))
            if size and divisor_of(first) % size:
                yield first

    def _step(
        self, start: Dim, moving: Sequence[Counter], kinds: Sequence[tuple[int, Ranges]], size: Dim
    ) -> tuple[int, Span | None]:
        """The distance between tiles along an axis, and what they take of it unless that is all."""
        if start == 0:
            return max([_number(size, at) for _, at in kinds], default=0), None
        if len(moving) != 1 or len(leaves(start)) != 1:
            raise Irregular("an offset does not follow one counter")
        symbol, steps = self._valids.index(moving[0].value), set[tuple[int, Span | None]]()
        factor = dict(linear_terms(start)).get(symbol, 0)
        if factor < 1 or not isinstance(shift := start - symbol * factor, int):
            raise Irregular("an offset does not step with its counter")
        for _, at in kinds:
            lower, upper, step = _shape(self._valids.range_of(moving[0]), at)
            first, tile, room = lower * factor + shift, step * factor, _number(size, at)
            past = first + len(range(lower, upper, step)) * tile
            if first < 0 or past - tile >= room:
                raise Irregular("some iterations lie outside of the tensor")
            steps.add((tile, None if first == 0 and past >= room else (first, min(past, room))))
        if len(steps) != 1:
            raise Irregular("the tiles differ in size")
        return steps.pop()

    def _writes(self, value: SSAValue, ranges: Ranges) -> _Sweep:
        """Of the innermost write: a tile may be a part that is itself written in tiles."""
        if isinstance(op := value.owner, AssembleOp):
            start, users = op.destination, [use.operation for use in op.destination.uses]
            placed = [each for each in users if isinstance(each, ViewOp | AssembleOp)]
            if len(placed) < len(users):
                raise Irregular("a part of the tensor has other users")
            accesses = [access_of(each, op, self._valids) for each in placed]
        else:
            loop = Loop.of(op)
            assert isinstance(value, OpResult) and loop is not None
            start = loop.inits[value.index]
            accesses = list(carried_by(loop, value.index, self._valids).accesses)
        if value is not self._result and start is not self._part:
            raise Irregular("a tile is assembled from others")
        views = [each for each in accesses if isinstance(each.op, ViewOp)]
        writes = [each for each in accesses if each not in views]
        if len(writes) != 1 or views[1:] or any(v[1:3] != writes[0][1:3] for v in views):
            raise Irregular("an iteration touches several tiles")
        write, tile = writes[0].op, writes[0].op.operands[0]
        block = write.parent if write.results else write.parent_op().parent  # type: ignore[union-attr]
        if not isinstance(tile, OpResult) or tile.op.parent is not block:
            raise Irregular("several iterations write the same value")
        if any(
            v.op.parent is not block or not v.op.operands[0].has_more_than_one_use() for v in views
        ):
            raise Irregular("an iteration reads its tile in another place than it writes it")
        outer = self._sweep(writes[0], ranges)
        self._part = views[0].op.results[0] if views else None
        is_part = isinstance(tile.op, AssembleOp) or (
            Loop.of(tile.op) is not None and is_written_in_tiles(tile)
        )
        if is_part and not tile.has_one_use():
            raise Irregular("a part of the tensor is also read on its own")
        if is_part:
            inner = self._writes(tile, ranges)
            whole = _shape(self._valids.shape(self._result), ranges)
            if inner.spans or any(
                a % b and a < n for a, b, n in zip(outer.tile, inner.tile, whole, strict=True)
            ):
                raise Irregular("the small tiles do not divide the large ones")
            self._passes_barrier |= outer.iterations > 1 and isinstance(write, AssembleOp)
            return inner._replace(spans=outer.spans, shifted_by=outer.shifted_by)
        if isinstance(tile.op, MoveOp) or (views and _moves_on(views[0].op)):
            raise Irregular("a tile is only moved")
        if views and self._valids[views[0].op.results[0]] != self._valids.written(write):  # type: ignore[arg-type]
            raise Irregular("an iteration reads another part of its tile than it writes")
        self._reads_own_tile = bool(views)
        return outer

    def _once(self, ranges: Ranges) -> Counts:
        result, valids = self._result, self._valids
        shape, written = _shape(valids.shape(result), ranges), self._writes(result, ranges)
        init = result.op.operands[result.index - len(result.op.results)]
        root = _behind_views(init)
        if isinstance(root.owner, MoveOp) or Loop.of(root.owner) is not None:
            raise Irregular("the nest continues from other tiles")
        box, first = written.box(shape), int(not isinstance(root.owner, EmptyOp))
        if first and _shape(valids[init], ranges) != shape:
            raise Irregular("the nest starts from a partly valid tensor")
        grid = Grid(box.size, written.tile)
        pieces, views, true_pairs, waits = written.iterations + first, 0, 0, 0
        # Where a write falls short, the tensor that the nest starts from shows.
        doubts = int(first and written.may_shrink)
        # Iteration t waits for the t writes before it. The first views an unassembled tensor.
        if self._reads_own_tile and not any(loop.is_parallel for loop in self._writers()):
            views = written.iterations - 1
            true_pairs = views if first else written.iterations - prod(grid.counts)
            waits = views * (views + 1) // 2 + views * first
        for value, reshapes in rearranged(result, valids):
            if is_restating(value.owner, valids) and valids[value] != valids.shape(value):
                raise Irregular("a part of the tensor is padding")
            for sweep in self._reads(
                value, bool(reshapes) or isinstance(value.owner, ViewOp), ranges
            ):
                read_shape = _shape(valids.shape(value), ranges)
                views += sweep.iterations
                waits += sweep.iterations * pieces
                if sweep.tile == read_shape:
                    # Each view takes all tiles, and whatever they have left of the first tensor.
                    shows = first * (box.size != shape)
                    true_pairs += sweep.iterations * (prod(grid.counts) + shows)
                    continue
                if not _hold_the_same(box, shape, sweep.box(read_shape), read_shape):
                    raise Irregular("another part of the tensor is read than is written")
                read = Grid(sweep.box(read_shape).size, sweep.tile)
                doubts += sweep.shifted_by != written.shifted_by
                true_pairs += sweep.iterations // prod(read.counts) * overlapping_pairs(grid, read)
        if not views:
            return Counts(0, 0, 0, 0, 0)
        copied = bytes_of(written.elements, element_of(result))
        return Counts(pieces, views, true_pairs, waits, copied, doubts)

    def _writers(self) -> list[Loop]:
        loops = [
            loop
            for op in self._result.op.walk()
            if (loop := Loop.of(op)) is not None and loop.inits
        ]
        if len({loop.is_parallel for loop in loops}) > 1:
            raise Irregular("some iterations see earlier writes, and others do not")
        return loops

    def _reads(self, value: SSAValue, is_behind_barrier: bool, ranges: Ranges) -> Iterator[_Sweep]:
        onward = {each for each, _ in rearranged(self._result, self._valids)}
        users = [use.operation for use in value.uses]
        users = [user for user in users if not user.results or user.results[0] not in onward]
        for user in users:
            if isinstance(user, ViewOp) and not _moves_on(_after_reshapes(user)):
                sweep = self._sweep(access_of(user, user, self._valids), ranges)
                box = sweep.box(_shape(self._valids.shape(value), ranges))
                if sweep.iterations % prod(Grid(box.size, sweep.tile).counts):
                    raise Irregular("some tiles are read more often than others")
                yield sweep
            elif isinstance(user, MoveOp | ParallelAssembleOp | scf.YieldOp) or Loop.of(user):
                if not isinstance(user, scf.YieldOp) or is_behind_barrier:
                    raise Irregular("the tensor is moved on")
        is_read_whole = any(not isinstance(user, ViewOp) for user in users) or not value.first_use
        if (is_behind_barrier or self._passes_barrier) and is_read_whole:
            yield _Sweep(_shape(self._valids.shape(value), ranges), 1, 0)

    def counts(self) -> Counts:
        result = self._result
        kinds = list(runs_of(result.op, self._valids, self._binding))
        runs = [[n * count for n in self._once(at)] for count, at in kinds]
        counts = Counts(*map(sum, zip([0] * len(Counts._fields), *runs, strict=True)))
        # An argument from which each run of the nest starts is one piece, and not one for each.
        root = _behind_views(result.op.operands[result.index - len(result.op.results)])
        repeats = sum(count for count, _ in kinds) - 1 if counts.views and _is_argument(root) else 0
        return counts._replace(pieces=counts.pieces - repeats)


def _is_argument(value: SSAValue) -> bool:
    return isinstance(value.owner, Block) and isinstance(value.owner.parent_op(), FuncOp)


def _behind_views(value: SSAValue) -> SSAValue:
    """The argument of which a value is a part. Any other value stands for itself."""
    source = value
    while isinstance(source.owner, ViewOp):
        source = source.owner.source
    return source if _is_argument(source) else value


def _bound(dim: Dim, binding: Ranges) -> Dim:
    return substitute(
        dim, lambda leaf: int(binding[str(leaf)][0]) if str(leaf) in binding else leaf
    )


def _hold_the_same(box: Box, shape: Shape, other: Box, other_shape: Shape) -> bool:
    """Whether a reshape takes one box to the other, as a run of whole rows in each axis group."""
    if (box.size, other.size) == (shape, other_shape):
        return True

    def run(box: Box, shape: Shape, axes: range) -> Span | None:
        part = Box(*[each[axes.start : axes.stop] for each in box])
        start, end = flat_span(part, shape[axes.start : axes.stop])
        return (start, end) if end - start == part.volume else None

    return all(
        (span := run(box, shape, old)) is not None and span == run(other, other_shape, new)
        for old, new in axis_groups(shape, other_shape)
    )


def is_written_in_tiles(result: OpResult) -> bool:
    loop = Loop.of(result.op)
    updates = None if loop is None else updates_of(loop, result.index)
    return any(each.op.name.endswith(("assemble", "insert_slice")) for each in updates or ())


def _after_reshapes(view: ViewOp) -> MoveOp:
    """A tile that is only reshaped before it is used is still one view."""
    op: MoveOp = view
    while isinstance(user := op.result.get_user_of_unique_use(), ReshapeOp):
        if user.parent is not view.parent or user.stated_valid is not None:
            break
        op = user
    return op


def _moves_on(view: Operation) -> bool:
    return any(
        isinstance(use.operation, MoveOp | ParallelAssembleOp) for use in view.results[0].uses
    )
