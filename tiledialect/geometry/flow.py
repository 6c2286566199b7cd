"""A network of views, assembles and reshapes, and which inputs an output really reads."""

from collections.abc import Hashable, Iterable, Sequence, Set
from functools import cached_property, lru_cache
from typing import NamedTuple

from tiledialect.geometry.box import Box, Shape
from tiledialect.geometry.history import History, LocalMap, Prefix, PrefixSet
from tiledialect.geometry.strided import (
    Region,
    TooIntricate,
    region_of,
    reshape_region,
    restrict,
    shift,
)
from tiledialect.geometry.writes import Footprint, WriteMap
from tiledialect.limits import MAX_TRACE_STEPS

Demand = list[Region]


class Node:
    """A tensor. As it stands, one that is not seen through: reading it reads all its inputs.

    `extent` bounds its valid shape, and is None where the shape is not static. `inputs` are the
    network's inputs from which a path leads here.
    """

    depth = 0

    def __init__(self, extent: Shape | None, inputs: Set[Hashable]) -> None:
        self.extent = extent
        self.inputs = inputs

    def holding(self, demand: Demand) -> Demand:
        """The part of a demand that may hold data."""
        return demand if self.extent is None else restrict(demand, Box.whole(self.extent))

    def everything(self) -> Demand:
        if self.extent is None:
            return [()]
        return [] if 0 in self.extent else [region_of(Box.whole(self.extent))]


def union(nodes: Iterable[Node]) -> Set[Hashable]:
    # Many views share the inputs of one tensor, so take each set once.
    first, *others = dict.fromkeys([node.inputs for node in nodes])
    return frozenset(first).union(*others) if others else first


class Slice(Node):
    def __init__(self, extent: Shape, source: Node, offset: Shape) -> None:
        super().__init__(extent, source.inputs)
        self.source, self.offset = source, offset
        self.depth = source.depth + 1


def behind_views(node: Node) -> Node:
    while isinstance(node, Slice):
        node = node.source
    return node


class Reshaped(Node):
    def __init__(self, extent: Shape, source: Node, source_shape: Shape, shape: Shape) -> None:
        super().__init__(extent, source.inputs)
        self.source, self.source_shape, self.shape = source, source_shape, shape
        self.depth = source.depth + 1

    def in_source(self, demand: Demand) -> Demand:
        return _reshaped(tuple(demand), self.shape, self.source_shape)


# A view is traced and then planned, which asks the same twice in a row.
@lru_cache(maxsize=4)
def _reshaped(demand: tuple[Region, ...], shape: Shape, new_shape: Shape) -> Demand:
    parts: Demand = []
    for region in demand:
        parts += reshape_region(region, shape, new_shape)
        if len(parts) > MAX_TRACE_STEPS:
            raise TooIntricate
    return parts


class TracedPiece(NamedTuple):
    """A piece as the flow network sees it, which knows no IR."""

    tile: Node
    offset: Shape | None  # None if it is known only at run time
    footprint: Footprint

    def in_tile(self, demand: Demand) -> Demand:
        if self.offset is None:
            return self.tile.everything()
        return shift(demand, [-start for start in self.offset])


class Writes:
    """Of a chain of assembles. The tensors along it share these lists, so each costs the same."""

    def __init__(self, writes: Iterable[TracedPiece] = ()) -> None:
        self.writes: list[TracedPiece] = []
        self.history = History()
        self.inputs: dict[Hashable, int] = {}
        # After each write: how many inputs there are, and the depth.
        self.states: list[tuple[int, int]] = [(0, 0)]
        self._seen: set[Set[Hashable]] = set()
        for write in writes:
            self.add(write)

    def add(self, write: TracedPiece) -> None:
        self.writes.append(write)
        self.history.writes.append(write.footprint)
        # Many views share the inputs of one tensor, so take each set once.
        if (inputs := write.tile.inputs) not in self._seen:
            self._seen.add(inputs)
            if not (isinstance(inputs, PrefixSet) and inputs.is_of(self.inputs)):
                for each in inputs:
                    self.inputs.setdefault(each, len(self.inputs))
        self.states.append((len(self.inputs), max(self.states[-1][1], write.tile.depth + 1)))


class Assembled(Node):
    def __init__(
        self, extent: Shape, writes: Sequence[TracedPiece] | Writes, count: int | None = None
    ) -> None:
        """Considers only the first `count` writes, by default all."""
        self._all = writes if isinstance(writes, Writes) else Writes(writes)
        self.writes = Prefix(self._all.writes).cut(
            len(self._all.writes) if count is None else count
        )
        inputs, self.depth = self._all.states[len(self.writes)]
        super().__init__(extent, PrefixSet(self._all.inputs, inputs))

    @cached_property
    def map(self) -> WriteMap | LocalMap:
        return self._all.history.map(len(self.writes))


def inputs_read(output: Node, network_size: int) -> set[Hashable]:
    """The inputs with an element that may arrive in the valid box of `output`."""
    found: set[Hashable] = set()
    seen: set[tuple[Node, Region]] = set()
    pending = [(output, output.everything())]
    while pending and len(found) < len(output.inputs):
        node, demand = pending.pop()
        if len(node.inputs) <= 1 and node.inputs <= found:
            continue
        demand = node.holding(demand)
        if node.depth:
            demand = [region for region in demand if (node, region) not in seen]
            seen.update([(node, region) for region in demand])
            if len(seen) > MAX_TRACE_STEPS + 32 * network_size:
                raise TooIntricate
        if not demand:
            continue
        if isinstance(node, Slice):
            pending.append((node.source, shift(demand, node.offset)))
        elif isinstance(node, Reshaped):
            pending.append((node.source, node.in_source(demand)))
        elif isinstance(node, Assembled):
            for position, share in node.map.shares(demand).items():
                write = node.writes[position]
                pending.append((write.tile, write.in_tile(share)))
        else:
            found.update(node.inputs)
    return found
