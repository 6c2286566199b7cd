"""Which of a sequence of writes may be the last one to each element."""

from collections.abc import Sequence
from typing import NamedTuple

from tiledialect.geometry.box import Box, subtract
from tiledialect.geometry.index import BoxIndex
from tiledialect.geometry.strided import Region, restrict

_NOWHERE = Box((), (0,))


class Footprint(NamedTuple):
    """What a write may touch, and what it touches at every binding of the symbols."""

    possible: Box | None
    certain: Box | None

    @property
    def depends_on_symbols(self) -> bool:
        return self.possible != self.certain


class WriteMap:
    """Indexes the parts of each write that no later one is certain to hide."""

    def __init__(self, writes: Sequence[Footprint]) -> None:
        self.disjoint = True
        # Whether the last writer of some element depends on the symbols.
        self.uncertain = False
        self._last_query: tuple[list[Region], dict[int, list[Region]]] = [], {}
        self._index = BoxIndex([write.possible or _NOWHERE for write in writes])
        self._visible = [
            (position, part)
            for position in range(len(writes))
            for part in self._visible_parts(writes, position)
        ]
        if not self.disjoint or len(self._visible) < len(writes):
            self._index = BoxIndex([part for _, part in self._visible])

    def _visible_parts(self, writes: Sequence[Footprint], position: int) -> list[Box]:
        box = writes[position].possible
        if box is None or position + 1 == len(writes):
            return [box] if box else []
        parts = [box]
        # Taking the next write off first keeps a pile of writes to one place from being quadratic.
        if (following := writes[position + 1].certain) and following.intersect(box):
            self.disjoint = False
            parts = subtract(box, [following])
        visible = []
        for part in parts:
            later = [writes[other] for other in self._index.overlapping(part) if other > position]
            self.disjoint = self.disjoint and not later
            self.uncertain = self.uncertain or any(w.possible != w.certain for w in later)
            visible += subtract(part, [w.certain for w in later if w.certain]) if later else [part]
        return visible

    def last_writers(self, region: Region) -> list[int]:
        """The positions of the writes that may show in `region`, in program order."""
        return list(dict.fromkeys([self._visible[i][0] for i in self._index.meeting(region)]))

    def shares(self, regions: list[Region]) -> dict[int, list[Region]]:
        """For each write that may show in the regions, where it may, in program order."""
        # A view is traced and then planned, which asks the same twice in a row.
        if regions != self._last_query[0]:
            shares: dict[int, list[Region]] = {}
            for region in regions:
                for i in self._index.meeting(region):
                    position, part = self._visible[i]
                    shares.setdefault(position, []).extend(restrict([region], part))
            self._last_query = regions, dict(sorted(shares.items()))
        return self._last_query[1]
