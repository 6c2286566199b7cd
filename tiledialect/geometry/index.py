"""An index over boxes."""

from collections.abc import Sequence
from operator import add, lt
from typing import NamedTuple

from tiledialect.geometry.box import Box, Shape
from tiledialect.geometry.strided import Region

_FAN_OUT = 4


class _Node(NamedTuple):
    start: Shape
    end: Shape
    children: "Sequence[_Node]"
    position: int = -1


def _tree(nodes: list[_Node]) -> _Node:
    if len(nodes) == 1:
        return nodes[0]
    starts = list(zip(*[node.start for node in nodes], strict=True))
    ends = list(zip(*[node.end for node in nodes], strict=True))
    start, end = tuple(map(min, starts)), tuple(map(max, ends))
    if len(nodes) <= _FAN_OUT or not start:
        return _Node(start, end, nodes)

    def crowding(axis: int) -> float:
        return float((sum(ends[axis]) - sum(starts[axis])) / (end[axis] - start[axis]))

    # The axis on which the boxes overlap least tells them apart best.
    axis = min(range(len(start)), key=crowding)
    middles = list(map(add, starts[axis], ends[axis]))
    ordered = [nodes[i] for i in sorted(range(len(nodes)), key=middles.__getitem__)]
    step = -(-len(nodes) // _FAN_OUT)
    return _Node(start, end, [_tree(ordered[i : i + step]) for i in range(0, len(nodes), step)])


class BoxIndex:
    """Finds the boxes that meet a query, through a tree of bounding boxes."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        leaves = [_Node(box.offset, box.end, (), i) for i, box in enumerate(boxes) if box.volume]
        self._roots = [_tree(leaves)] if leaves else []

    def overlapping(self, box: Box) -> list[int]:
        """The positions of the boxes that share an element with `box`, in rising order."""
        return self._search(box.offset, box.end, ()) if box.volume else []

    def meeting(self, region: Region) -> list[int]:
        """The positions of the boxes that share an element with `region`, in rising order."""
        gapped = [axis for axis, run in enumerate(region) if not run.dense]
        start, end = [run.start for run in region], [run.end for run in region]
        return self._search(start, end, gapped, region)

    def _search(
        self, start: Sequence[int], end: Sequence[int], gapped: Sequence[int], region: Region = ()
    ) -> list[int]:
        found = []
        pending = list(self._roots)
        while pending:
            lo, hi, children, position = pending.pop()
            if not (all(map(lt, lo, end)) and all(map(lt, start, hi))):
                continue
            if gapped and not all(region[axis].meets(lo[axis], hi[axis]) for axis in gapped):
                continue
            if children:
                pending += children
            else:
                found.append(position)
        return sorted(found)
