"""The pieces of an assembled tensor."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import SSAValue

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.geometry import Box, Shape
from tiledialect.geometry.dim_box import finite_bounds, longest
from tiledialect.geometry.history import History, LocalMap
from tiledialect.geometry.writes import Footprint, WriteMap
from tiledialect.ops import AssembleOp, ViewOp, assemble_chain
from tiledialect.symbolic.bases import bases_and_constants
from tiledialect.symbolic.expr import Dims, Ranges, constants
from tiledialect.tensors import shape_of, static_shape


class Piece(NamedTuple):
    """A tile that an assemble writes. Without `op`, a first destination that holds data."""

    tile: SSAValue
    op: AssembleOp | None
    offset: Dims
    written: Dims
    # The whole tile in the tensor, if its offset and shape are static.
    box: Box | None

    def relative_footprint(self, shape: Dims, ranges: Ranges | None = None) -> Footprint:
        """What it writes in a tensor of this shape, relative to the base of its offset."""
        if self.box is not None and self.written == self.box.size:
            box = self.box.clipped(longest(shape))
            return Footprint(box, box)
        sizes = shape_of(self.tile) or (None,) * len(shape)
        possible, certain = [], []
        for offset, entry, size, room in zip(
            self.offset, self.written, sizes, longest(shape), strict=True
        ):
            least, most = finite_bounds(entry, ranges)
            most = min(
                most,
                room - max(finite_bounds(offset, ranges)[0], 0),
                most if size is None else size,
            )
            possible.append(most)
            certain.append(min(least, most))
        start = bases_and_constants(self.offset)[1]
        boxes = [
            Box(start, tuple(n)) if min(n, default=1) > 0 else None for n in (possible, certain)
        ]
        return Footprint(*boxes)

    def footprint(self, shape: Shape) -> Footprint:
        """The same in the tensor's own indices. At a run-time offset, it may write anywhere."""
        if self.box is None:
            return Footprint(Box.whole(shape), None)
        return self.relative_footprint(shape)

    def whole_footprint(self, shape: Shape) -> Footprint:
        """The same, except that the padding counts as possibly written."""
        written = self.footprint(shape)
        if self.box is None or self.written == self.box.size:
            return written
        return Footprint(self.box.clipped(shape), written.certain)


def pieces_of(value: SSAValue, valids: ValidShapes) -> list[Piece]:
    """The pieces of a ranked tensor, in program order. One that no assemble wrote is its own."""
    return Chains(valids)[value][0].pieces


class Chain:
    """The pieces of a chain of assembles. Each tensor along it has the first so many."""

    def __init__(self, shape: Shape | None) -> None:
        self._shape = shape
        self.pieces: list[Piece] = []
        self.volumes = [0]
        """Entry `n` is the total volume of the first `n` pieces' boxes."""
        self._static_count = 0
        self._histories: dict[object, History] = {}

    def add(self, piece: Piece) -> None:
        if piece.box is not None and self._static_count == len(self.pieces):
            self._static_count += 1
        self.pieces.append(piece)
        self.volumes.append(self.volumes[-1] + (piece.box.volume if piece.box else 0))

    def is_static(self, count: int) -> bool:
        """Whether the tensor's shape is, and the offsets and shapes of the first pieces."""
        return self._shape is not None and count <= self._static_count

    def history(self, count: int, footprint: Callable[[Piece, Shape], Footprint]) -> History:
        assert self._shape is not None
        history = self._histories.setdefault(footprint, History())
        history.writes += [
            footprint(p, self._shape) for p in self.pieces[len(history.writes) : count]
        ]
        return history

    def map(
        self, count: int, footprint: Callable[[Piece, Shape], Footprint]
    ) -> WriteMap | LocalMap:
        return self.history(count, footprint).map(count)


class Chains:
    """For a tensor, its chain and how many pieces it has. A cache that grows shares one chain."""

    def __init__(self, valids: ValidShapes) -> None:
        self._valids = valids
        self._places: dict[SSAValue, tuple[Chain, int]] = {}

    def __getitem__(self, value: SSAValue) -> tuple[Chain, int]:
        base, writes = assemble_chain(value, self._places)
        chain, count = self._places.get(base) or self._start(base)
        if writes and (count < len(chain.pieces) or type(base.owner) is not AssembleOp):
            earlier, chain = chain.pieces[:count], Chain(static_shape(value))
            for piece in earlier:
                chain.add(piece)
        for op in writes:
            tile, offset = op.operands[0], self._valids.offset(op)
            start, shape = constants(offset), static_shape(tile)
            box = None if start is None or shape is None else Box(start, shape)
            chain.add(Piece(tile, op, offset, self._valids.written(op), box))
            self._places[op.result] = chain, len(chain.pieces)
        return self._places[value]

    def _start(self, base: SSAValue) -> tuple[Chain, int]:
        shape = static_shape(base)
        chain = Chain(shape)
        if type(base.owner) is not EmptyOp:
            origin = (0,) * len(self._valids.shape(base))
            box = None if shape is None else Box.whole(shape)
            chain.add(Piece(base, None, origin, self._valids[base], box))
        return self._places.setdefault(base, (chain, len(chain.pieces)))


def view_box(op: ViewOp) -> Box | None:
    """What a view reads, padding included, if its offset and shape are static."""
    offset, shape = constants(op.offset.data), static_shape(op.results[0])
    return None if offset is None or shape is None else Box(offset, shape)


def are_views_of_one_tensor(tiles: Iterable[SSAValue]) -> bool:
    """Whether no two tiles come from different tensors. One that is no view comes from itself."""
    sources = {tile.owner.source if isinstance(tile.owner, ViewOp) else tile for tile in tiles}
    return len(sources) <= 1
