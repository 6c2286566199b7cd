"""The pieces of an assembled tensor."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import SSAValue

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.geometry import Box, Shape
from tiledialect.geometry.writes import Footprint
from tiledialect.ops import AssembleOp, ViewOp, assemble_chain
from tiledialect.symbolic.expr import Dims, Ranges, bounds, constants
from tiledialect.tensors import static_shape


class Piece(NamedTuple):
    """A tile that an assemble writes. Without `op`, a first destination that holds data."""

    tile: SSAValue
    op: AssembleOp | None
    offset: Dims
    written: Dims
    # The whole tile in the tensor, if its offset and shape are static.
    box: Box | None

    def footprint(self, shape: Shape, ranges: Ranges | None = None) -> Footprint:
        """What the piece writes in a tensor of this shape, while the symbols are in range."""
        if self.box is not None and self.written == self.box.size:
            box = self.box.clipped(shape)
            return Footprint(box, box)
        sizes = static_shape(self.tile) or (inf,) * len(shape)
        possible, certain = [], []
        for start, entry, size, room in zip(self.offset, self.written, sizes, shape, strict=True):
            (first, last), (least, most) = bounds(start, ranges), bounds(entry, ranges)
            possible.append((int(max(first, 0)), int(min(last + max(min(most, size), 0), room))))
            certain.append((possible[-1][0], possible[-1][0] + int(min(max(least, 0), size, room))))
        sure = None if self.box is None else Box.from_spans(certain).clipped(shape)
        return Footprint(Box.from_spans(possible).clipped(shape), sure)

    def whole_footprint(self, shape: Shape) -> Footprint:
        """The same, except that the padding counts as possibly written."""
        written = self.footprint(shape)
        if self.box is None or self.written == self.box.size:
            return written
        return Footprint(self.box.clipped(shape), written.certain)


def pieces_of(value: SSAValue, valids: ValidShapes) -> list[Piece]:
    """The pieces of a ranked tensor, in program order. One that no assemble wrote is its own."""
    base, chain = assemble_chain(value)
    pieces = []
    if type(base.owner) is not EmptyOp:
        shape = static_shape(base)
        origin = (0,) * len(valids.shape(base))
        box = None if shape is None else Box.whole(shape)
        pieces.append(Piece(base, None, origin, valids[base], box))
    for op in chain:
        tile, offset = op.operands[0], valids.offset(op)
        start, shape = constants(offset), static_shape(tile)
        box = None if start is None or shape is None else Box(start, shape)
        pieces.append(Piece(tile, op, offset, valids.written(op), box))
    return pieces


def view_box(op: ViewOp) -> Box | None:
    """What a view reads, padding included, if its offset and shape are static."""
    offset, shape = constants(op.offset.data), static_shape(op.results[0])
    return None if offset is None or shape is None else Box(offset, shape)


def are_views_of_one_tensor(tiles: Iterable[SSAValue]) -> bool:
    """Whether no two tiles come from different tensors. One that is no view comes from itself."""
    sources = {tile.owner.source if isinstance(tile.owner, ViewOp) else tile for tile in tiles}
    return len(sources) <= 1
