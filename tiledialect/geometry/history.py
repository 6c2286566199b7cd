"""A growing list of writes, of which each first part may be asked about, as of a cache."""

from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cached_property
from itertools import islice
from typing import Any, Generic, TypeVar, overload

from tiledialect.geometry.box import Box, subtract
from tiledialect.geometry.index import BoxIndex
from tiledialect.geometry.strided import Region, hull_of
from tiledialect.geometry.writes import Footprint, WriteMap

_T = TypeVar("_T")
_FAN_OUT = 16
# Up to this many writes, indexing each first part on its own costs little.
_SHORT = 64


class Prefix(Sequence[_T]):
    """The first items of a list that only grows."""

    def __init__(self, items: list[_T]) -> None:
        self._items, self._count = items, len(items)

    def cut(self, count: int) -> "Prefix[_T]":
        shorter = Prefix(self._items)
        shorter._count = count
        return shorter

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> _T: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[_T]: ...

    def __getitem__(self, index: int | slice) -> _T | Sequence[_T]:
        at = range(self._count)[index]
        return self._items[at] if isinstance(at, int) else [self._items[i] for i in at]

    def __iter__(self) -> Iterator[_T]:
        return islice(self._items, self._count)


class PrefixSet(Set[_T], Generic[_T]):
    """The first keys of a dictionary that only grows, and maps each key to its position."""

    def __init__(self, positions: dict[_T, int], count: int) -> None:
        self._positions, self._count = positions, count

    def __len__(self) -> int:
        return self._count

    def __contains__(self, item: object) -> bool:
        return self._positions.get(item, self._count) < self._count  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[_T]:
        return islice(self._positions, self._count)

    def is_of(self, positions: dict[_T, int]) -> bool:
        return self._positions is positions

    @classmethod
    def _from_iterable(cls, items: Iterable[Any]) -> Set[Any]:
        return frozenset(items)

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


class History:
    """Indexes its writes in aligned blocks of 16, 256 and so on, each when it is first searched."""

    def __init__(self) -> None:
        self.writes: list[Footprint] = []
        self._blocks: dict[tuple[int, int], BoxIndex] = {}
        self._maps: dict[int, WriteMap | LocalMap] = {}

    def map(self, count: int) -> "WriteMap | LocalMap":
        """Returns the map of the first `count` writes."""
        if count not in self._maps:
            is_local = self._maps and count > _SHORT
            self._maps[count] = LocalMap(self, count) if is_local else WriteMap(self.writes[:count])
        return self._maps[count]

    def latest(self, box: Box, count: int) -> Iterator[int]:
        """The positions of the writes before `count` that may touch the box, last first."""
        while count:
            size = 1
            while count % (size * _FAN_OUT) == 0:
                size *= _FAN_OUT
            count -= size
            if size == 1:
                possible = self.writes[count].possible
                yield from [count] * bool(possible and possible.intersect(box))
                continue
            if (count, size) not in self._blocks:
                nowhere = Box((), (0,))
                boxes = [write.possible or nowhere for write in self.writes[count : count + size]]
                self._blocks[count, size] = BoxIndex(boxes)
            yield from [count + i for i in reversed(self._blocks[count, size].overlapping(box))]


class LocalMap:
    """Answers as a `WriteMap` would, from the writes near each query, until that costs more."""

    disjoint = False

    def __init__(self, history: History, count: int) -> None:
        self._history, self._count, self._work = history, count, 0
        self.uncertain = False
        """Whether the last writer depends on the symbols, anywhere that was asked about."""

    @cached_property
    def _whole(self) -> WriteMap:
        return WriteMap(self._history.writes[: self._count])

    def _near(self, regions: Sequence[Region]) -> tuple[WriteMap, Sequence[int]]:
        if self._work > self._count:
            return self._whole, range(self._count)
        box = hull_of(regions)
        writes, found = self._history.writes, list[int]()
        for position in self._history.latest(box, self._count):
            found.append(position)
            # Older writes do not matter once the newer ones hide the box. Look at each doubling.
            if len(found).bit_count() == 1:
                if not subtract(box, filter(None, [writes[i].certain for i in found])):
                    break
        self._work += len(found) + _FAN_OUT
        return WriteMap([writes[i] for i in reversed(found)]), found[::-1]

    def shares(self, regions: list[Region]) -> dict[int, list[Region]]:
        if not regions:
            return {}
        near, positions = self._near(regions)
        self.uncertain = self.uncertain or near.uncertain
        return {positions[i]: share for i, share in near.shares(regions).items()}

    def last_writers(self, region: Region) -> list[int]:
        return list(self.shares([region]))
