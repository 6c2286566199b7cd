"""Where `linalg.pack` and `linalg.unpack` put the axes of a tensor."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from xdsl.ir import Operation

from tiledialect.upstream.attributes import integers
from tiledialect.upstream.structured import rank_of

_T = TypeVar("_T")


class Packing(NamedTuple):
    """Cuts each tiled axis into a count and a tile, then puts the tiles last.

    With `inner_dims_pos = [0]` and `outer_dims_perm = [1, 0]`, tiles of 8 make
    [40, 3] -> [5, 8, 3] -> [3, 5, 8], whose `order` is [2, 0, 1].
    """

    outer: Sequence[int]
    """The plain axis behind each outer axis of the packed tensor."""
    tiled: Sequence[int]
    """The same for each inner axis."""

    @staticmethod
    def of(op: Operation) -> "Packing":
        plain = op.operands[0 if op.name == "linalg.pack" else 1]
        outer = integers(op, "outer_dims_perm") or range(rank_of(plain))
        return Packing(outer, integers(op, "inner_dims_pos"))

    @property
    def order(self) -> list[int]:
        """For each packed axis, its place in the tensor that is only cut."""
        starts = [axis + sum(t < axis for t in self.tiled) for axis in range(len(self.outer))]
        return [starts[axis] for axis in self.outer] + [starts[axis] + 1 for axis in self.tiled]

    def cut(self, packed: Sequence[_T]) -> list[_T]:
        """Entries for the packed axes, in the order of the tensor that is only cut."""
        return [packed[axis] for axis in sorted(range(len(packed)), key=self.order.__getitem__)]

    def by_axis(self, packed: Sequence[_T], untiled: _T) -> list[tuple[_T, _T]]:
        """For each plain axis, the entries of its outer and its inner packed axis."""
        inner = dict(zip(self.tiled, packed[len(self.outer) :], strict=True))
        return [
            (packed[self.outer.index(axis)], inner.get(axis, untiled))
            for axis in range(len(self.outer))
        ]
