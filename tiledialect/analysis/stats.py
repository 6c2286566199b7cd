"""True and false dependencies across the barriers of a module, counted from boxes."""

from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf, prod
from typing import NamedTuple

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.dialects.tensor import EmptyOp, ExtractSliceOp, InsertSliceOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.calls import enclosing_function
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.loops import Loop, carrier_of
from tiledialect.analysis.nest_stats import (
    NestCounter,
    Ranges,
    fullest_binding,
    has_uncounted_iterations,
    is_written_in_tiles,
    runs_of,
)
from tiledialect.analysis.nests import Irregular, loops_around, rearranged
from tiledialect.analysis.network import Network, is_barrier
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.analysis.witnesses import Bindings, BoundNetwork, NoWitness, entries_of
from tiledialect.diagnostics import Location, location_of, warn
from tiledialect.geometry.strided import TooIntricate
from tiledialect.interfaces import Tiling
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Interval, bounds, constants
from tiledialect.tensors import bytes_of, element_of, shape_of, static_shape
from tiledialect.upstream.traits import trait_of

# Bindings times ops: in a large function fewer bindings are tried.
_TRACED_OPS, _FEWEST_TRIED = 100_000, 3
_REARRANGING = (
    *(ViewOp.name, ReshapeOp.name),
    *("tensor.cast", "tensor.reshape", "tensor.collapse_shape", "tensor.expand_shape"),
)


class TileStats(NamedTuple):
    """Figures for one barrier, or for a connected group of them. None is unknown."""

    location: Location
    pieces: int | None
    views: int | None
    true_pairs: int | None
    false_dependencies: int | None
    largest_bytes: int | None
    copied_bytes: int | None

    @staticmethod
    def unknown(op: Operation, largest_bytes: int | None) -> "TileStats":
        return TileStats(location_of(op), None, None, None, None, largest_bytes, None)


def total(counts: Iterable[int | None]) -> int | None:
    counts = list(counts)
    return None if None in counts else sum(count or 0 for count in counts)


def largest(sizes: Iterable[int | None]) -> int | None:
    sizes = list(sizes)
    return None if None in sizes else max(size or 0 for size in sizes)


class Reader(NamedTuple):
    """A view, the pieces that it waits for, and those of them that it may read."""

    value: SSAValue
    waits_for: Set[Hashable]
    may_read: Set[Hashable]
    unproven: set[Hashable]
    """The pieces that it may read, but is not known to."""


@dataclass
class Group:
    """Ops that move data through some barriers, connected by pieces, views or each other."""

    moves: list[MoveOp] = field(default_factory=list)
    pieces: dict[SSAValue, None] = field(default_factory=dict)
    views: list[Reader] = field(default_factory=list)
    largest_bytes: int | None = None
    copies: dict[SSAValue, int | None] = field(default_factory=dict)
    """The bytes that each move copies."""

    @property
    def reshapes(self) -> list[ReshapeOp]:
        return [op for op in self.moves if isinstance(op, ReshapeOp)]

    @property
    def barrier(self) -> MoveOp:
        """The first reshape, or else the first view of an assembled tensor."""
        return next(iter(self.reshapes), None) or next(filter(is_barrier, self.moves))

    @property
    def reads_only_nests(self) -> bool:
        """If so, the rows of those nests count its dependencies."""
        return bool(self.pieces) and all(map(_is_nests, self.pieces))

    @property
    def pairs(self) -> tuple[int, int, int]:
        """How many dependencies are true, false, and not known to be either."""
        waits = sum(len(view.waits_for) for view in self.views)
        possible = sum(len(view.may_read) for view in self.views)
        unknown = sum(len(view.unproven) for view in self.views)
        return possible - unknown, waits - possible, unknown

    @property
    def stats(self) -> TileStats:
        true, false, unknown = self.pairs
        return TileStats(
            location_of(self.barrier),
            len(self.pieces),
            len(self.views),
            None if unknown else true,
            None if unknown else false,
            self.largest_bytes,
            total(self.copies.values()),
        )


def _most_bytes(sizes: Iterable[float], like: SSAValue) -> int | None:
    sizes = list(sizes)
    if shape_of(like) is None or inf in sizes:
        return 0 if 0 in sizes else None
    return bytes_of(int(prod(sizes)), element_of(like))


def _largest_bytes(value: SSAValue, valids: ValidShapes) -> int | None:
    return _most_bytes([max(bounds(size)[1], 0) for size in valids.shape(value)], value)


def _copied_bytes(op: MoveOp, network: Network) -> int | None:
    if isinstance(op, AssembleOp):
        tile, valid = op.tile, network.valids.written(op)
    elif aliased(op.result) is None:
        tile, valid = op.result, network.valids[op.result]
    else:
        return 0
    ranges = None if constants(valid) is not None else network.extents.ranges(op.result)
    ends = zip(valid, network.valids.shape(tile), strict=False)
    return _most_bytes([max(min(bounds(n, ranges)[1] for n in end), 0) for end in ends], tile)


def _is_sliced_upstream(op: Operation) -> bool:
    """Whether it takes a part of a tensor that was written in parts, by ops that are not traced."""
    if not isinstance(op, ExtractSliceOp):
        return False
    source = op.source.owner
    while isinstance(source, Operation) and source.name in _REARRANGING:
        source = source.operands[0].owner
    return isinstance(source, AssembleOp | InsertSliceOp)


def _reader(value: SSAValue, network: Network) -> Reader:
    waits_for = network[value].inputs
    if any(_is_sliced_upstream(use.operation) for use in value.uses):
        return Reader(value, waits_for, waits_for, set(waits_for))
    try:
        return Reader(value, waits_for, frozenset(network.inputs_read(value)), set())
    except TooIntricate as error:
        assert isinstance(value.owner, Operation)
        warn(value.owner, f"its dependencies are unknown: {error}")
        return Reader(value, waits_for, waits_for, set(waits_for))


def _is_traced_exactly(group: Group, network: Network) -> bool:
    entries = [each for op in group.moves for each in entries_of(op, network.valids)]
    is_blind = any(network[op.result] in network.blind_spots for op in group.moves)
    return not is_blind and None not in map(constants, entries)


def _find_witnesses(groups: Sequence[Group], function: FuncOp | None, network: Network) -> None:
    """For groups of one function, whose readers have so far only what they may read."""
    views = [view for group in groups for view in group.views if not view.unproven]
    for view in views:
        view.unproven.update(view.may_read)
    if function is None:
        return
    moves = [op for group in groups for op in group.moves]
    bindings, tried = Bindings(function, moves, network.valids), list[object]()

    def is_witness(point: dict[str, Interval]) -> bool:
        """Crosses off the pairs that are true here. False if the binding suits no view."""
        if point in tried or len(tried) > max(_FEWEST_TRIED, _TRACED_OPS // len(moves)):
            return False
        tried.append(point)
        bound, fits = BoundNetwork(network, point), False
        for view in (each for each in views if each.unproven):
            with suppress(NoWitness):
                view.unproven.difference_update(bound.inputs_read(view.value))
                fits = True
        return fits

    with suppress(TooIntricate):
        starts = list(bindings.starts())
        starts = [each for each in starts if is_witness(each)] or starts
        for view in (each for each in views if each.unproven):
            for piece, demand in network.demands(view.value).items():
                for point in (each for start in starts for each in bindings.aimed(start, demand)):
                    if piece not in view.unproven:
                        break
                    is_witness(point)
        for point in (each for start in starts[:1] for each in bindings.drawn(start)):
            if not any(view.unproven for view in views):
                break
            is_witness(point)


def dependency_groups(module: Operation) -> list[Group]:
    check_definitions_come_first(module)
    network = Network(module)
    outputs: list[SSAValue] = [op.result for op in network.outputs()]
    neighbours: dict[SSAValue, list[SSAValue]] = {value: [] for value in outputs}
    pending = list(outputs)
    while pending:
        value = pending.pop()
        for operand in value.owner.tensors if isinstance(value.owner, MoveOp) else ():
            # An empty tensor holds no data, so sharing one connects nothing.
            if type(operand.owner) is not EmptyOp:
                pending += [] if operand in neighbours else [operand]
                neighbours.setdefault(operand, []).append(value)
                neighbours[value].append(operand)

    groups: list[Group] = []
    group_of: dict[SSAValue, Group] = {}
    for output in outputs:
        if output not in group_of:
            groups.append(Group())
            pending = [output]
            while pending:
                if (value := pending.pop()) not in group_of:
                    group_of[value] = groups[-1]
                    pending += neighbours[value]
        group_of[output].views.append(_reader(output, network))
    for op in network.moves:
        if group := group_of.get(op.result):
            group.moves.append(op)
            group.copies[op.result] = _copied_bytes(op, network)
            entering = [v for v in op.tensors if not isinstance(v.owner, MoveOp | EmptyOp)]
            group.pieces.update(dict.fromkeys(entering))
    inexact: dict[FuncOp | None, list[Group]] = {}
    for group in groups:
        group.largest_bytes = largest(
            _largest_bytes(op.result, network.valids) for op in group.moves
        )
        if not _is_traced_exactly(group, network):
            inexact.setdefault(enclosing_function(group.barrier), []).append(group)
    for function, members in inexact.items():
        _find_witnesses(members, function, network)
    return groups


def _is_viewed(result: OpResult) -> bool:
    """Whether a later op, or one in the nest, may take a part of what has been written."""
    for op in all_ops(result.op):
        if isinstance(op, ViewOp | ReshapeOp | ExtractSliceOp):
            source, carrier = op.operands[0], carrier_of(op.operands[0])
            is_first = (
                carrier is not None and carrier[0].is_parallel and source in carrier[0].arguments
            )
            if result.op.is_ancestor(source.owner) and not is_first:
                return True
    users = [use.operation for use in result.uses]
    return not all(isinstance(user, ReturnOp) or trait_of(user, Tiling) for user in users)


def _nest_row(result: OpResult, valids: ValidShapes, binding: Ranges) -> TileStats | None:
    """None if nothing waits for the tensor."""
    ways = list(rearranged(result, valids))
    barrier = next((reshapes[0] for _, reshapes in ways if reshapes), result.op)
    size = _largest_bytes(result, valids)
    if not ways[1:] and not _is_viewed(result):
        return None
    if has_uncounted_iterations(result.op):
        return TileStats.unknown(barrier, size)
    try:
        pieces, views, true, waits, copied, doubts = NestCounter(result, valids, binding).counts()
    except (Irregular, TooIntricate):
        return TileStats.unknown(barrier, size)
    true_pairs, false_pairs = (None, None) if doubts else (true, waits - true)
    row = TileStats(location_of(barrier), pieces, views, true_pairs, false_pairs, size, copied)
    return row if views else None


def _is_part_of_another(result: OpResult) -> bool:
    """Whether a loop around it carries it on, or takes it as a part of what that carries."""
    init = result.op.operands[result.index - len(result.op.results)]
    while isinstance(init.owner, ViewOp | AssembleOp):
        init = init.owner.tensors[-1]
    return not isinstance(init, OpResult) and carrier_of(init) is not None


def _has_one_whole_piece(group: Group, valids: ValidShapes) -> bool:
    """If so, each view reads that piece, wherever the view lies."""
    writes = [op for op in group.moves if isinstance(op, AssembleOp)]
    return (
        len(group.pieces) == 1
        and all(valids.written(op) == valids.shape(op.result) for op in writes)
        and all(valids.is_full(op.result) for op in group.moves)
    )


def _plain_row(group: Group, valids: ValidShapes, binding: Ranges) -> TileStats:
    """In a loop, a group counts once for each iteration, if each iteration has its own pieces."""
    stats, block = group.stats, group.barrier.parent
    if any(map(has_uncounted_iterations, group.moves)):
        return TileStats.unknown(group.barrier, stats.largest_bytes)
    if not any(map(loops_around, group.moves)):
        return stats

    def iterations(value: SSAValue) -> int:
        ops = [value.owner] if isinstance(value.owner, Operation) else value.owner.ops
        return sum(count for count, _ in runs_of(next(iter(ops)), valids, binding))

    is_own = all(isinstance(v, OpResult) and v.op.parent is block for v in group.pieces)
    is_static = all(static_shape(op.result) is not None for op in group.moves)
    with suppress(Irregular):
        copied = total(count and count * iterations(value) for value, count in group.copies.items())
        pieces, views = (
            sum(map(iterations, each)) for each in (group.pieces, [v.value for v in group.views])
        )
        row = stats._replace(pieces=pieces, views=views, copied_bytes=copied if is_static else None)
        if _has_one_whole_piece(group, valids):
            return row._replace(true_pairs=views, false_dependencies=0)
        if (
            is_own
            and is_static
            and all(op.parent is block and not op.indices for op in group.moves)
        ):
            times = iterations(group.barrier.result)
            true, false = (n and n * times for n in (stats.true_pairs, stats.false_dependencies))
            return row._replace(true_pairs=true, false_dependencies=false)
    return TileStats.unknown(group.barrier, stats.largest_bytes)


def _is_nests(value: SSAValue) -> bool:
    """Whether a loop carries the value, and writes it in tiles."""
    carrier = carrier_of(value)
    return carrier is not None and is_written_in_tiles(carrier[0].op.results[carrier[1]])


def _fullest_bindings(module: Operation, valids: ValidShapes) -> Callable[[Operation], Ranges]:
    """For an op in or at a loop, the binding at which its function's loops are counted."""
    looping = set(map(enclosing_function, filter(Loop.of, all_ops(module))))
    bindings = {each: {} if each is None else fullest_binding(each, valids) for each in looping}
    return lambda op: bindings.get(enclosing_function(op), {})


def nest_stats(module: Operation) -> dict[OpResult, TileStats]:
    """A row for each tensor that a nest writes in tiles, and that some tile waits for."""
    valids, rows = ValidShapes(), dict[OpResult, TileStats]()
    binding = _fullest_bindings(module, valids)
    for op in filter(Loop.of, all_ops(module)):
        for result in filter(is_written_in_tiles, op.results):
            if not _is_part_of_another(result) and (row := _nest_row(result, valids, binding(op))):
                rows[result] = row
    return rows


def tile_stats(module: Operation) -> list[TileStats]:
    valids, rows, counted = ValidShapes(), list[TileStats](), set[SSAValue]()
    binding = _fullest_bindings(module, valids)
    for group in dependency_groups(module):
        counted.update(view.value for view in group.views)
        if not group.reads_only_nests:
            is_mixed = any(map(_is_nests, group.pieces))
            unknown = TileStats.unknown(group.barrier, group.largest_bytes)
            rows.append(unknown if is_mixed else _plain_row(group, valids, binding(group.barrier)))
    sliced = {op.operands[0]: op for op in all_ops(module) if _is_sliced_upstream(op)}
    rows += [
        TileStats.unknown(op, _largest_bytes(value, valids))
        for value, op in sliced.items()
        if value not in counted
    ]
    return [*rows, *nest_stats(module).values()]
