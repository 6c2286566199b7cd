"""Plans the split of a view where an offset or a size is known only at run time.

The view is gathered in a *window*: a box of the reshape's source that holds it at every binding.
Each piece that it may read is written there at its distance from the window. That distance is a
constant if they share a base. If not, the piece is clipped to the window at run time.
"""

from collections.abc import Hashable, Iterable, Sequence, Set
from typing import NamedTuple

from xdsl.ir import Operation

from tiledialect.analysis.network import Network, is_plain
from tiledialect.analysis.pieces import Piece
from tiledialect.geometry import Box
from tiledialect.geometry.dim_box import Axes, DimBox, picked, replaced
from tiledialect.geometry.flow import Assembled, Node, Reshaped, View
from tiledialect.geometry.run_time_groups import (
    box_around,
    flat_index,
    matched_groups,
    rows_around,
    shared_origin,
)
from tiledialect.ops import MoveOp, ReshapeOp, ViewOp
from tiledialect.passes.splitting.rewrites import Rewrite, big_tensors
from tiledialect.passes.splitting.steps import PlannedPiece, Step, Steps, same_space
from tiledialect.symbolic.bases import distance
from tiledialect.symbolic.expr import Dim, Dims, bounds, constants
from tiledialect.symbolic.order import least_of, not_negative
from tiledialect.symbolic.products import product


class Window(NamedTuple):
    """How to read a box of a reshape's result from a box of its source.

    Gather `source`. If `run` is not all of it, reshape to `flat`, which has one axis for each
    group, and view `run`. Then reshape to `shape`, in which the box lies at `offset`.
    """

    source: DimBox
    flat: Dims
    run: DimBox
    shape: Dims
    offset: Dims


def window_of(box: DimBox, source: Dims, result: Dims, offsets: Sequence[Dims] = ()) -> Window:
    """`offsets` are those of all pieces that the window is to hold."""
    start, size = DimBox.whole(source)
    shape, offset = result, box.offset
    flat, skipped, lengths = list[Dim](), list[Dim](), list[Dim]()
    for old, new in matched_groups(source, result):
        before, after, part = picked(source, old), picked(result, new), box.on(new)
        rows = rows_around(part, after)
        length = product(rows.shape)
        skip: Dim
        if part == DimBox.whole(after) and _holds_as_many(source, result, old, new):
            around, skip = DimBox.whole(before), 0
            length = product(before)
        else:
            around, skip = _box_near_pieces(rows.start, length, before, old, offsets)
        start, size = replaced(start, old, around.offset), replaced(size, old, around.size)
        shape, offset = replaced(shape, new, rows.shape), replaced(offset, new, rows.offset)
        flat.append(product(around.size))
        skipped.append(skip)
        lengths.append(length)
    return Window(
        DimBox(start, size), tuple(flat), DimBox(tuple(skipped), tuple(lengths)), shape, offset
    )


def _holds_as_many(source: Dims, result: Dims, old: Axes, new: Axes) -> bool:
    """Both sides of a group do, unless another axis may be 0 and so hide that they differ."""
    others = tuple([size for axis, size in enumerate(source) if axis not in old])
    is_plain_to_see = product(picked(source, old)) == product(picked(result, new))
    return is_plain_to_see or constants(others) is not None


def _box_near_pieces(
    start: Dim, length: Dim, shape: Dims, axes: Axes, offsets: Sequence[Dims]
) -> tuple[DimBox, Dim]:
    """Where all pieces have one base on an inner axis, the box moves with them."""
    origin = shared_origin([picked(each, axes) for each in offsets], start, shape)
    if origin is not None and isinstance(apart := distance(flat_index(origin, shape), start), int):
        if apart >= 0:
            box, skipped = box_around(apart, length, shape)
            return DimBox(_added(origin, box.offset), box.size), skipped
    return box_around(start, length, shape)


def _added(one: Dims, other: Dims) -> Dims:
    return tuple([a + b for a, b in zip(one, other, strict=True)])


class _Clipped(NamedTuple):
    """Along one axis: `length` elements from `skipped` on in a tile go to `start` in a window."""

    skipped: Dim
    start: Dim
    length: Dim
    room: Dim
    """The size of a part of the tile that always holds them."""


def _clipped(piece: tuple[Dim, Dim, Dim], window: tuple[Dim, Dim], tensor: Dim) -> _Clipped:
    (offset, written, tile), (first, size) = piece, window
    if (first, size) == (0, tensor):
        return _Clipped(0, offset, written, tile)
    # No offset is negative, although the values that it names may be.
    apart = distance(first, offset)
    start = offset if first == 0 else 0 if offset == 0 else not_negative(apart)
    skipped = 0 if first == 0 else first if offset == 0 else not_negative(-apart)
    length = not_negative(least_of(written - skipped, size - start))
    if isinstance(apart, int):
        tile, size = not_negative(tile - skipped), not_negative(size - start)
    static = [n for n in (tile, size) if isinstance(n, int)]
    return _Clipped(skipped, start, length, min(static) if static else size)


class RunTimePlanner:
    """Rebuilds boxes of a network's tensors from the pieces that hold some of the inputs `reads`.

    What the other pieces would write is not read, or is undefined in the first program.
    """

    def __init__(
        self, network: Network, steps: Steps, reads: Set[Hashable], cuts_pieces: bool = True
    ) -> None:
        self._network, self._steps, self._reads = network, steps, reads
        self._cuts_pieces = cuts_pieces
        self._built: dict[tuple[Node, DimBox], Step | None] = {}
        self.frees: dict[Operation, None] = {}
        """The big tensors that the plan stands in for."""

    def rewrite(self, op: MoveOp, home: Operation) -> Rewrite:
        network = self._network
        node, size = network[op.result], network.valids.shape(op.result)
        if isinstance(node, View):
            source = self.rebuilt(node.source, DimBox(node.offset, size), op)
        else:
            source = self.rebuilt(node, DimBox.whole(size), op)
        return self.reading(op, source, home)

    def reading(self, op: MoveOp, part: Step | None, home: Operation) -> Rewrite:
        """Makes `op` give `part`, under the valid shape that it has now."""
        network, steps = self._network, self._steps
        size = steps.statable(network.valids.shape(op.result))
        ranges = network.extents.ranges(op.result)
        valid: Dims | None = tuple(
            [
                n if isinstance(n, int) and bounds(entry, ranges)[0] >= n else entry
                for entry, n in zip(network.valids[op.result], size, strict=True)
            ]
        )
        source = part or steps.empty(size, op.tensors[-1], op)
        offset: Dims = (0,) * len(size)
        if source.is_cut and source.offset is not None:
            # A stated valid part must lie inside, and the window of the view's reshape holds it.
            is_window = isinstance(op, ViewOp) and isinstance(op.source.owner, ReshapeOp)
            if is_window or DimBox(source.offset, size).is_inside(source.operands[0].shape):
                offset, source = source.offset, source.operands[0]
        if valid is not None:
            is_derived = source.valid_in(DimBox(offset, size)) == valid
            valid = None if is_derived else steps.statable(valid)
        if isinstance(op, ViewOp):
            return Rewrite(source, offset, valid, home.parent, list(self.frees))
        whole = Step(ViewOp, (source,), size, op.result, op, offset, valid, has_type_of_like=True)
        return Rewrite(whole, None, None, home.parent, list(self.frees))

    def part(self, node: Node, box: Box | DimBox, origin: Operation) -> Step | None:
        """A tensor for `box` of `node`. None if it holds nothing that is read."""
        if node.inputs and node.inputs <= self._reads:
            return self._steps.cut(self._existing(node), self._statable(box), origin)
        return self.rebuilt(node, DimBox(*box), origin)

    def _existing(self, node: Node) -> Step:
        return self._steps.existing(self._network.values[node])

    def _statable(self, box: Box | DimBox) -> DimBox:
        return DimBox(*map(self._steps.statable, box))

    def rebuilt(self, node: Node, box: DimBox, origin: Operation) -> Step | None:
        if (node, box) not in self._built:
            self._built[node, box] = (
                self._new(node, box, origin) if node.holds_any(self._reads) else None
            )
        return self._built[node, box]

    def _new(self, node: Node, box: DimBox, origin: Operation) -> Step | None:
        op = self._network.values[node].owner
        if not node.depth or not isinstance(op, MoveOp):
            return self._steps.cut(self._existing(node), self._statable(box), origin)
        if isinstance(node, Reshaped):
            return self.reshaped(node, box)
        if isinstance(node, Assembled):
            return self.gathered(node, box, self._pieces_in(node, box))
        assert isinstance(node, View)
        source = self.part(node.source, DimBox(_added(node.offset, box.offset), box.size), op)
        if source is None or is_plain(op):
            return source
        return self._steps.view(source, DimBox.whole(box.size), op.result, op)

    def _free(self, op: Operation, assembled: Node) -> None:
        if not self.frees:
            self.frees = dict.fromkeys(big_tensors(op, self._network.pieces.get(assembled, ())))

    def _pieces_in(self, node: Reshaped | Assembled, box: DimBox) -> list[Piece]:
        network = self._network
        return [p for p in network.pieces_in(node, box) if network[p.tile].holds_any(self._reads)]

    def reshaped(
        self, node: Reshaped, box: DimBox, pieces: Sequence[Piece] | None = None
    ) -> Step | None:
        steps, op = self._steps, self._network.values[node].owner
        assert isinstance(op, MoveOp)
        self._free(op, node.source)
        pieces = self._pieces_in(node, box) if pieces is None else pieces
        window = window_of(box, node.source_shape, node.shape, [each.offset for each in pieces])
        if isinstance(node.source, Assembled):
            tensor = self.gathered(node.source, window.source, pieces)
        else:
            tensor = self.part(node.source, window.source, op)
        if tensor is None:
            return None
        if window.run != DimBox.whole(window.flat):
            flat = self._reshape(tensor, window.flat, op, keeps_space=True)
            tensor = steps.cut(flat, self._statable(window.run), op)
        tensor = self._reshape(tensor, window.shape, op)
        return steps.cut(tensor, self._statable(DimBox(window.offset, box.size)), op)

    def _reshape(self, tensor: Step, shape: Dims, op: MoveOp, keeps_space: bool = False) -> Step:
        """Across a `?` axis, all is stated to be valid, which defines no further element."""
        shape, like = self._steps.statable(shape), tensor.like if keeps_space else op.result
        is_static = constants(tensor.shape + shape) is not None
        return self._steps.reshape(tensor, shape, like, op, None if is_static else shape)

    def gathered(self, node: Assembled, window: DimBox, pieces: Iterable[Piece]) -> Step | None:
        value, writes = self._network.values[node], list[PlannedPiece]()
        assert isinstance(value.owner, Operation)
        self._free(value.owner, node)
        for piece in pieces:
            if write := self._take(piece, window, node.shape, value.owner, bool(writes)):
                writes.append(write)
        if not writes:
            return None
        tile, offset, _, writer = writes[0]
        if not writes[1:] and DimBox(offset, tile.shape) == DimBox.whole(window.size):
            if same_space(tile, value) and not writer.attributes:
                return tile
        return self._steps.assemble(writes, self._steps.statable(window.size), value)

    def _take(
        self, piece: Piece, window: DimBox, shape: Dims, last: Operation, hides_data: bool
    ) -> PlannedPiece | None:
        """Writes the part of a piece that lies in the window.

        Its length has to be stated if older data may show beyond it, or if it may leave the window.
        """
        steps, origin = self._steps, piece.op or last
        sizes = self._network.valids.shape(piece.tile)
        axes = list(
            map(_clipped, zip(piece.offset, piece.written, sizes), zip(*window), shape)  # noqa: B905
        )
        skipped, start, length, room = (tuple([each[i] for each in axes]) for i in range(4))
        if self._cuts_pieces:
            tile = self.part(self._network[piece.tile], DimBox(skipped, room), origin)
        else:
            room = sizes if piece.op is not None and all(n == 0 for n in skipped) else room
            tile = steps.cut(
                steps.existing(piece.tile), self._statable(DimBox(skipped, room)), origin
            )
        if tile is None or 0 in length:
            return None
        is_part = tile.is_cut and tile.operands[0] is steps.existing(piece.tile)
        may_be_short = constants(sizes) is None and not DimBox.whole(piece.written).is_inside(sizes)
        if is_part and may_be_short:
            # Only the assemble said that a `?` axis is so long, and it may be left out below.
            box = DimBox(tile.offset or (), tile.shape)
            tile = steps.view(tile.operands[0], box, tile.like, origin, steps.statable(length))
        is_inside = DimBox(start, room).is_inside(window.size)
        is_implied = tile.static_valid == length or (is_inside and not hides_data)
        valid = None if is_implied else steps.statable(length)
        return PlannedPiece(tile, steps.statable(start), valid, origin)
