"""True and false dependencies across the barriers of a module, counted from boxes."""

from collections.abc import Hashable, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf, prod
from typing import NamedTuple

from xdsl.dialects.func import ReturnOp
from xdsl.dialects.tensor import EmptyOp, ExtractSliceOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.loops import Loop, carrier_of
from tiledialect.analysis.nest_stats import NestCounter, is_written_in_tiles, runs_of
from tiledialect.analysis.nests import Irregular, loops_around, rearranged
from tiledialect.analysis.network import Network, is_barrier
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import Location, location_of, warn
from tiledialect.geometry.strided import TooIntricate
from tiledialect.interfaces import Tiling
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import bounds
from tiledialect.tensors import bytes_of, element_of, static_shape
from tiledialect.upstream.traits import trait_of


class TileStats(NamedTuple):
    """Figures for one barrier, or for a connected group of them. None is unknown."""

    location: Location
    pieces: int | None
    views: int | None
    true_pairs: int | None
    false_dependencies: int | None
    largest_bytes: int
    copied_bytes: int | None

    @staticmethod
    def unknown(op: Operation, largest_bytes: int) -> "TileStats":
        return TileStats(location_of(op), None, None, None, None, largest_bytes, None)


def total(counts: Iterable[int | None]) -> int | None:
    counts = list(counts)
    return None if None in counts else sum(count or 0 for count in counts)


class Reader(NamedTuple):
    """A view, the pieces that it waits for, and those of them that it reads."""

    value: SSAValue
    waits_for: Set[Hashable]
    reads: Set[Hashable]


@dataclass
class Group:
    """Ops that move data through some barriers, connected by pieces, views or each other."""

    moves: list[MoveOp] = field(default_factory=list)
    pieces: dict[SSAValue, None] = field(default_factory=dict)
    views: list[Reader] = field(default_factory=list)
    copied_bytes: int = 0
    copies: dict[SSAValue, int] = field(default_factory=dict)
    """The bytes that each move copies."""

    @property
    def reshapes(self) -> list[ReshapeOp]:
        return [op for op in self.moves if isinstance(op, ReshapeOp)]

    @property
    def barrier(self) -> MoveOp:
        """The first reshape, or else the first view of an assembled tensor."""
        return next(iter(self.reshapes), None) or next(filter(is_barrier, self.moves))

    @property
    def true_pairs(self) -> int:
        return sum(len(view.reads) for view in self.views)

    @property
    def false_dependencies(self) -> int:
        return sum(len(view.waits_for) for view in self.views) - self.true_pairs

    @property
    def stats(self) -> TileStats:
        return TileStats(
            location_of(self.barrier),
            len(self.pieces),
            len(self.views),
            self.true_pairs,
            self.false_dependencies,
            max(_static_bytes(op.result) for op in self.moves),
            self.copied_bytes,
        )


def _static_bytes(value: SSAValue) -> int:
    shape = static_shape(value)
    return 0 if shape is None else bytes_of(prod(shape), element_of(value))


def _copied_bytes(op: MoveOp, network: Network) -> int:
    if isinstance(op, AssembleOp):
        tile, valid = op.tile, network.valids.written(op)
    elif aliased(op.result) is None:
        tile, valid = op.result, network.valids[op.result]
    else:
        return 0
    if (shape := static_shape(tile)) is None:
        return 0
    return bytes_of(prod(network.extents.largest(valid, shape, op.result)), element_of(tile))


def _reader(value: SSAValue, network: Network) -> Reader:
    waits_for = network[value].inputs
    try:
        return Reader(value, waits_for, frozenset(network.inputs_read(value)))
    except TooIntricate as error:
        assert isinstance(value.owner, Operation)
        warn(value.owner, f"all its dependencies count as true: {error}")
        return Reader(value, waits_for, waits_for)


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
            group.copied_bytes += group.copies[op.result]
            entering = [v for v in op.tensors if not isinstance(v.owner, MoveOp | EmptyOp)]
            group.pieces.update(dict.fromkeys(entering))
    return groups


def _largest_bytes(value: SSAValue, valids: ValidShapes) -> int:
    count = prod(bounds(size)[1] for size in valids.shape(value))
    return bytes_of(int(count), element_of(value)) if count < inf else 0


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


def _nest_row(result: OpResult, valids: ValidShapes) -> TileStats | None:
    """None if nothing waits for the tensor."""
    ways = list(rearranged(result, valids))
    barrier = next((reshapes[0] for _, reshapes in ways if reshapes), result.op)
    largest = _largest_bytes(result, valids)
    if not ways[1:] and not _is_viewed(result):
        return None
    try:
        pieces, views, true_pairs, waits, copied = NestCounter(result, valids).counts()
    except (Irregular, TooIntricate):
        return TileStats.unknown(barrier, largest)
    row = TileStats(
        location_of(barrier), pieces, views, true_pairs, waits - true_pairs, largest, copied
    )
    return row if views else None


def _is_part_of_another(result: OpResult) -> bool:
    """Whether a loop around it carries it on, or takes it as a part of what that carries."""
    init = result.op.operands[result.index - len(result.op.results)]
    while isinstance(init.owner, ViewOp | AssembleOp):
        init = init.owner.tensors[-1]
    return not isinstance(init, OpResult) and carrier_of(init) is not None


def _has_one_whole_piece(group: Group, valids: ValidShapes) -> bool:
    """Then each view reads the piece, wherever it lies."""
    writes = [op for op in group.moves if isinstance(op, AssembleOp)]
    return (
        len(group.pieces) == 1
        and all(valids.written(op) == valids.shape(op.result) for op in writes)
        and all(valids.is_full(op.result) for op in group.moves)
    )


def _plain_row(group: Group, valids: ValidShapes) -> TileStats:
    """In a loop, a group counts once for each trip, if each trip has its own pieces."""
    stats, block = group.stats, group.barrier.parent
    if not any(map(loops_around, group.moves)):
        return stats

    def trips(value: SSAValue) -> int:
        ops = [value.owner] if isinstance(value.owner, Operation) else value.owner.ops
        return sum(count for count, _ in runs_of(next(iter(ops)), valids))

    is_own = all(isinstance(v, OpResult) and v.op.parent is block for v in group.pieces)
    is_static = all(static_shape(op.result) is not None for op in group.moves)
    with suppress(Irregular):
        copied = sum(count * trips(value) for value, count in group.copies.items())
        pieces, views = (
            sum(map(trips, each)) for each in (group.pieces, [v.value for v in group.views])
        )
        row = stats._replace(pieces=pieces, views=views, copied_bytes=copied if is_static else None)
        if _has_one_whole_piece(group, valids):
            return row._replace(true_pairs=views, false_dependencies=0)
        if (
            is_own
            and is_static
            and all(op.parent is block and not op.indices for op in group.moves)
        ):
            times = trips(group.barrier.result)
            return row._replace(
                true_pairs=group.true_pairs * times,
                false_dependencies=group.false_dependencies * times,
            )
    return TileStats.unknown(group.barrier, stats.largest_bytes)


def _is_nests(value: SSAValue) -> bool:
    """Whether a loop carries the value, and writes it in tiles."""
    carrier = carrier_of(value)
    return carrier is not None and is_written_in_tiles(carrier[0].op.results[carrier[1]])


def tile_stats(module: Operation) -> list[TileStats]:
    valids, rows = ValidShapes(), list[TileStats | None]()
    for group in dependency_groups(module):
        if not all(map(_is_nests, group.pieces)) or not group.pieces:
            is_mixed = any(map(_is_nests, group.pieces))
            unknown = TileStats.unknown(group.barrier, group.stats.largest_bytes)
            rows.append(unknown if is_mixed else _plain_row(group, valids))
    for op in filter(Loop.of, all_ops(module)):
        for result in filter(is_written_in_tiles, op.results):
            rows += [] if _is_part_of_another(result) else [_nest_row(result, valids)]
    return [row for row in rows if row is not None]
