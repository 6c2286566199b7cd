"""A network of views, assembles and reshapes, and which inputs an output really reads."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Set
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

from tiledialect.geometry.box import Box, Shape
from tiledialect.geometry.demand import Demand
from tiledialect.geometry.dim_box import DimBox
from tiledialect.geometry.history import History, LocalMap, Prefix, PrefixSet
from tiledialect.geometry.overlap import Written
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
from tiledialect.symbolic.bases import bases_and_constants
from tiledialect.symbolic.expr import Dims, Ranges

Regions: TypeAlias = list[Region]


class Node:
    """A tensor. As it stands, one that is not seen through: reading it reads all its inputs.

    `extent` bounds its valid shape, and is None for an input whose shape is not static. `inputs`
    are the network's inputs from which a path leads here.
    """

    depth = 0
    is_static = True
    """Whether the op's own offsets and shapes are."""
    all_static = True
    """Whether those of the ops behind it are too. A view of an input may lie anywhere."""

    def __init__(self, extent: Shape | None, inputs: Set[Hashable]) -> None:
        self.extent = extent
        self.inputs = inputs

    def holds_any(self, inputs: Set[Hashable]) -> bool:
        fewer, more = sorted((self.inputs, inputs), key=len)
        return any(each in more for each in fewer)

    def holding(self, demand: Regions) -> Regions:
        """The part of a demand that may hold data."""
        return demand if self.extent is None else restrict(demand, Box.whole(self.extent))

    def everything(self) -> Regions:
        if self.extent is None:
            return [()]
        return [] if 0 in self.extent else [region_of(Box.whole(self.extent))]

    def sources(self, demand: Demand, ranges: Ranges) -> Iterator[tuple[Node, Demand]]:
        """The tensors one step up the network, with what the demand asks of each."""
        return iter(())


def union(nodes: Iterable[Node]) -> Set[Hashable]:
    # Many views share the inputs of one tensor, so take each set once.
    first, *others = dict.fromkeys([node.inputs for node in nodes])
    return frozenset(first).union(*others) if others else first


class _OfOneSource(Node):
    def __init__(self, extent: Shape, source: Node) -> None:
        super().__init__(extent, source.inputs)
        self.source, self.depth = source, source.depth + 1
        self.all_static = source.all_static and (self.is_static or not source.depth)


class View(_OfOneSource):
    """A view whose offset or size is known only at run time."""

    is_static = False

    def __init__(self, extent: Shape, source: Node, offset: Dims) -> None:
        super().__init__(extent, source)
        self.offset = offset

    def sources(self, demand: Demand, ranges: Ranges) -> Iterator[tuple[Node, Demand]]:
        yield self.source, demand.shifted(self.offset)


class StaticView(View):
    is_static = True
    offset: Shape


def behind_views(node: Node) -> Node:
    while isinstance(node, View):
        node = node.source
    return node


class Reshaped(_OfOneSource):
    """A reshape with `?` axes."""

    is_static = False

    def __init__(self, extent: Shape, source: Node, source_shape: Dims, shape: Dims) -> None:
        super().__init__(extent, source)
        self.source_shape, self.shape = source_shape, shape
        # A view is traced and then planned, which asks the same twice in a row.
        self._last: dict[Demand, Demand] = {}

    def sources(self, demand: Demand, ranges: Ranges) -> Iterator[tuple[Node, Demand]]:
        if (found := self._last.get(demand)) is None:
            origins = self.source.origins if isinstance(self.source, Assembled) else ()
            found = demand.before_reshape(self.source_shape, self.shape, origins, ranges)
            self._last = {demand: found}
        yield self.source, found


class StaticReshaped(Reshaped):
    is_static = True
    source_shape: Shape
    shape: Shape

    def in_source(self, demand: Regions) -> Regions:
        return _reshaped(tuple(demand), self.shape, self.source_shape)


# A view is traced and then planned, which asks the same twice in a row.
@lru_cache(maxsize=4)
def _reshaped(demand: tuple[Region, ...], shape: Shape, new_shape: Shape) -> Regions:
    parts: Regions = []
    for region in demand:
        parts += reshape_region(region, shape, new_shape)
        if len(parts) > MAX_TRACE_STEPS:
            raise TooIntricate
    return parts


class TracedPiece(NamedTuple):
    """A piece as the flow network sees it, which knows no IR."""

    tile: Node
    written: DimBox
    footprint: Footprint
    """It is relative to the base of the offset."""

    @property
    def shift(self) -> Shape:
        """The offset without its base, which is all of a static one."""
        return bases_and_constants(self.written.offset)[1]

    def in_tile(self, demand: Regions) -> Regions:
        return shift(demand, [-start for start in self.shift])


class _SameBase:
    """The writes of a chain whose offsets have one base, so that their order is known."""

    def __init__(self) -> None:
        self.history = History()
        self.positions: list[int] = []
        self.least_shifts: list[Shape] = []
        """After each write: the least offset so far along each axis, without the base."""

    def add(self, position: int, write: TracedPiece) -> None:
        self.positions.append(position)
        self.history.writes.append(write.footprint)
        least = self.least_shifts[-1] if self.least_shifts else write.shift
        self.least_shifts.append(tuple(map(min, least, write.shift)))


class Writes:
    """Of a chain of assembles. The tensors along it share these lists, so each costs the same."""

    def __init__(self, writes: Iterable[TracedPiece] = ()) -> None:
        self.writes: list[TracedPiece] = []
        self.by_base: dict[Dims, _SameBase] = {}
        self.inputs: dict[Hashable, int] = {}
        # After each write: how many inputs there are, the depth, and whether all tiles are static.
        self.states: list[tuple[int, int, bool]] = [(0, 0, True)]
        self._seen: set[Set[Hashable]] = set()
        for write in writes:
            self.add(write)

    def add(self, write: TracedPiece) -> None:
        if (base := bases_and_constants(write.written.offset)[0]) not in self.by_base:
            self.by_base[base] = _SameBase()
        self.by_base[base].add(len(self.writes), write)
        self.writes.append(write)
        # Many views share the inputs of one tensor, so take each set once.
        if (inputs := write.tile.inputs) not in self._seen:
            self._seen.add(inputs)
            if not (isinstance(inputs, PrefixSet) and inputs.is_of(self.inputs)):
                for each in inputs:
                    self.inputs.setdefault(each, len(self.inputs))
        (_, depth, all_static), tile = self.states[-1], write.tile
        self.states.append(
            (len(self.inputs), max(depth, tile.depth + 1), all_static and tile.all_static)
        )


class Assembled(Node):
    def __init__(
        self, extent: Shape, writes: Writes, count: int, shape: Dims, is_static: bool = True
    ) -> None:
        """Considers only the first `count` writes."""
        self._all, self.shape, self.is_static = writes, shape, is_static
        self.writes = Prefix(writes.writes).cut(count)
        inputs, self.depth, all_static = writes.states[count]
        self.all_static = all_static and is_static
        self._last: dict[Demand, dict[int, Demand]] = {}
        super().__init__(extent, PrefixSet(writes.inputs, inputs))

    @cached_property
    def map(self) -> WriteMap | LocalMap:
        """Of a static one, all of whose writes have the base 0."""
        return self._all.by_base[(0,) * len(self.shape)].history.map(len(self.writes))

    @cached_property
    def _by_base(self) -> list[tuple[Dims, _SameBase, int]]:
        counted = [
            (base, same, bisect_left(same.positions, len(self.writes)))
            for base, same in self._all.by_base.items()
        ]
        return [each for each in counted if each[2]]

    @cached_property
    def origins(self) -> list[Dims]:
        """For each base, the least offset along each axis."""
        return [
            tuple([at + n for at, n in zip(base, same.least_shifts[count - 1], strict=True)])
            for base, same, count in self._by_base
        ]

    def shown(self, demand: Demand, ranges: Ranges) -> dict[int, Demand]:
        """For each write that may be the last to a demanded element, what is asked of its tile."""
        if (found := self._last.get(demand)) is None:
            self._last = {demand: (found := self._searched(demand, ranges))}
        return found

    def _searched(self, demand: Demand, ranges: Ranges) -> dict[int, Demand]:
        """Searches the writes of each base in their own index.

        Those that are found are then taken from the last to the first, and each hides what it
        writes at every binding.
        """
        near: list[int] = []
        for base, same, count in self._by_base:
            found = same.history.map(count).shares(demand.seen_from(base, ranges))
            near += [same.positions[index] for index in found]
        shown: dict[int, Demand] = {}
        near.sort()
        while near and demand.regions:
            write = self.writes[position := near.pop()]
            written = Written(write.written, write.footprint, self.shape, ranges)
            if (share := written.share_of(demand)).regions:
                shown[position] = share
                demand = written.rest_of(demand) if near else demand
        return dict(reversed(shown.items()))

    def sources(self, demand: Demand, ranges: Ranges) -> Iterator[tuple[Node, Demand]]:
        for position, share in self.shown(demand, ranges).items():
            yield self.writes[position].tile, share


def inputs_read(output: Node, network_size: int) -> set[Hashable]:
    """The inputs with an element that may arrive in the valid box of an output that is static."""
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
        if isinstance(node, StaticView):
            pending.append((node.source, shift(demand, node.offset)))
        elif isinstance(node, StaticReshaped):
            pending.append((node.source, node.in_source(demand)))
        elif isinstance(node, Assembled) and node.is_static:
            for position, share in node.map.shares(demand).items():
                write = node.writes[position]
                pending.append((write.tile, write.in_tile(share)))
        else:
            found.update(node.inputs)
    return found


def inputs_read_at_run_time(
    output: Node, valid: Dims, ranges: Ranges, network_size: int
) -> dict[Hashable, Demand]:
    """The same for any output, each with a demand on it, while the symbols are in their ranges."""
    found: dict[Hashable, Demand] = {}
    seen: set[tuple[Node, Demand]] = set()
    pending, steps = [(output, Demand.of(DimBox.whole(valid), ranges))], 0
    while pending and len(found) < len(output.inputs):
        node, demand = pending.pop()
        is_done = len(node.inputs) <= 1 and all(each in found for each in node.inputs)
        if is_done or (node, demand) in seen:
            continue
        seen.add((node, demand))
        if (steps := steps + len(demand.regions)) > MAX_TRACE_STEPS + 32 * network_size:
            raise TooIntricate
        demand = demand if node.extent is None else demand.within(node.extent, ranges)
        if demand.regions and node.depth:
            pending += node.sources(demand, ranges)
        elif demand.regions:
            found |= dict.fromkeys(node.inputs, demand)
    return found
