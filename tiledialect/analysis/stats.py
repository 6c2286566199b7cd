"""True and false dependencies across the barriers of a module, counted from boxes."""

from collections.abc import Hashable, Set
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.network import Network, is_barrier
from tiledialect.diagnostics import Location, location_of, warn
from tiledialect.geometry.strided import TooIntricate
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp
from tiledialect.tensors import bytes_of, element_of, static_shape


class TileStats(NamedTuple):
    """Figures for one barrier, or for a connected group of them."""

    location: Location
    pieces: int
    views: int
    true_pairs: int
    false_dependencies: int
    largest_bytes: int
    copied_bytes: int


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

    @property
    def reshapes(self) -> list[ReshapeOp]:
        return [op for op in self.moves if isinstance(op, ReshapeOp)]

    @property
    def barrier(self) -> MoveOp:
        """The first reshape, or else the first view of an assembled tensor."""
        return next(iter(self.reshapes), None) or next(filter(is_barrier, self.moves))

    @property
    def stats(self) -> TileStats:
        true_pairs = sum(len(view.reads) for view in self.views)
        return TileStats(
            location_of(self.barrier),
            len(self.pieces),
            len(self.views),
            true_pairs,
            sum(len(view.waits_for) for view in self.views) - true_pairs,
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
            group.copied_bytes += _copied_bytes(op, network)
            entering = [v for v in op.tensors if not isinstance(v.owner, MoveOp | EmptyOp)]
            group.pieces.update(dict.fromkeys(entering))
    return groups


def tile_stats(module: Operation) -> list[TileStats]:
    return [group.stats for group in dependency_groups(module)]
