"""The default rule, which never cuts a piece, where an offset or a size is symbolic."""

from collections.abc import Sequence

from tiledialect.analysis.network import Network
from tiledialect.analysis.pieces import Piece
from tiledialect.geometry.dim_box import Axes, DimBox, picked, replaced
from tiledialect.geometry.flow import Assembled, Reshaped
from tiledialect.geometry.run_time_groups import matched_groups
from tiledialect.geometry.whole_pieces import Obstacle
from tiledialect.ops import ViewOp
from tiledialect.passes.splitting.report import why_all_pieces_stay
from tiledialect.passes.splitting.rewrites import Limits, Rewrite
from tiledialect.passes.splitting.run_time_rule import RunTimePlanner, window_of
from tiledialect.passes.splitting.steps import Refusal, Steps
from tiledialect.symbolic.bases import distance
from tiledialect.symbolic.expr import Dims
from tiledialect.symbolic.order import at_most


class WholePiecesAtRunTime:
    """For the views of a reshape, or of an assembled tensor.

    A view takes the pieces that it may read. Along an axis group where they lie inside it, the
    small tensor is as large as the view, and where it lies inside them, as large as they are.
    Where the order is unknown, the small tensor keeps the whole group.
    """

    def __init__(self, network: Network, steps: Steps) -> None:
        self._network, self._steps = network, steps

    def plan(self, view: ViewOp, limits: Limits) -> Rewrite | None:
        """None if no tensor is assembled for it. Raises Refusal and TooIntricate."""
        network, valids = self._network, self._network.valids
        node = network[view.source]
        if blind := network.blind_spots.get(node):
            raise Refusal(blind)
        assert isinstance(node, Reshaped | Assembled)
        assembled = node.source if isinstance(node, Reshaped) else node
        if not isinstance(assembled, Assembled):
            return None
        box = DimBox(valids.offset(view), valids.shape(view.result))
        pieces = network.pieces_in(node, DimBox(box.offset, valids[view.result]))
        if not pieces:
            raise Refusal(f"{Obstacle.HOLE.value}; try mode=exact")
        if len(pieces) == len(assembled.writes):
            raise Refusal(why_all_pieces_stay(view.result, network))
        limits.check_pieces(len(pieces))
        wide = self._widened(box, assembled.shape, node.shape, pieces)
        planner = RunTimePlanner(network, self._steps, assembled.inputs, cuts_pieces=False)
        if isinstance(node, Reshaped):
            small = planner.reshaped(node, wide, pieces)
        else:
            small = planner.gathered(node, wide, pieces)
        inside = DimBox(tuple(map(distance, wide.offset, box.offset)), box.size)
        part = small and self._steps.cut(small, inside, view)
        # A view's own offset may be negative, or name a counter, where the view does not run.
        is_fixed = all(
            isinstance(at, int) and (isinstance(n, int) or n == size)
            for at, n, size in zip(*wide, node.shape, strict=True)
        )
        rewrite = planner.reading(view, part, view.source.owner if is_fixed else view)  # type: ignore[arg-type]
        limits.check_bytes(rewrite.source)
        return rewrite._replace(pieces=pieces, drops_pieces=True)

    def _widened(self, box: DimBox, source: Dims, result: Dims, pieces: Sequence[Piece]) -> DimBox:
        """The least box of the result around the view whose window cuts no piece."""
        offsets, shape = [each.offset for each in pieces], self._network.valids.shape
        tiles = [DimBox(each.offset, shape(each.tile)) for each in pieces if each.op is not None]
        window = window_of(box, source, result, offsets).source
        for old, new in matched_groups(source, result):
            own, parts = window.on(old), {tile.on(old) for tile in tiles}
            if own == DimBox.whole(picked(source, old)) or all(_holds(own, p) for p in parts):
                continue
            wide = DimBox.whole(picked(result, new))
            if all(_is_order_known(own, part) for part in parts):
                if len(parts) > 1 or not _holds(piece := parts.pop(), own):
                    raise Refusal(f"{Obstacle.MANY_TO_MANY.value}; try mode=exact")
                wide = _in_result(piece, source, result, old, new, box)
            box = DimBox(replaced(box.offset, new, wide.offset), replaced(box.size, new, wide.size))
        return box


def _holds(outer: DimBox, inner: DimBox) -> bool:
    return all(
        (first == 0 or at_most(first, start)) and at_most(start + length, first + size)
        for first, size, start, length in zip(*outer, *inner, strict=True)
    )


def _is_order_known(one: DimBox, other: DimBox) -> bool:
    return all(
        isinstance(distance(a, b), int) and isinstance(distance(a + m, b + n), int)
        for a, m, b, n in zip(*one, *other, strict=True)
    )


def _in_result(
    piece: DimBox, source: Dims, result: Dims, old: Axes, new: Axes, view: DimBox
) -> DimBox:
    """The elements of a piece along one axis group, if they are a box in the result too."""
    before, after = picked(source, old), picked(result, new)
    there = window_of(piece, after, before, [picked(view.offset, new)]).source
    if window_of(there, before, after, [piece.offset]).source != piece or not _holds(
        there, view.on(new)
    ):
        raise Refusal(f"{Obstacle.PIECE_NOT_IN_RESULT.value}; try mode=exact")
    return there
