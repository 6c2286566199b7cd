"""Plans the split of one reshape by the default rule."""

from functools import cached_property

from tiledialect.analysis.pieces import Chains, Piece, view_box
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import remarks_wanted
from tiledialect.geometry import (
    Box,
    Shape,
    aligned_shape,
    clamp_valid,
    join_valid,
    reshape_valid,
    symbol_on_changed_axis,
)
from tiledialect.geometry.advice import nearest_tile
from tiledialect.geometry.history import Prefix
from tiledialect.geometry.valid import same_valid
from tiledialect.geometry.whole_pieces import Obstacle, Split, WholePieceRule
from tiledialect.ops import MoveOp, ReshapeOp, ViewOp
from tiledialect.passes.splitting.report import NOTHING_FALSE, Report
from tiledialect.passes.splitting.rewrites import Limits, Rewrite, big_tensors
from tiledialect.passes.splitting.steps import PlannedPiece, Refusal, Step, Steps, statable
from tiledialect.symbolic.expr import Dims, format_dims
from tiledialect.tensors import static_shape


def plan_whole_pieces(
    report: Report,
    valids: ValidShapes,
    limits: Limits,
    only_to_drop_pieces: bool,
    chains: Chains | None = None,
) -> dict[MoveOp, Rewrite]:
    """Plans each view of a reshape, and tells `report` about those that stay."""
    rewrites: dict[MoveOp, Rewrite] = {}
    if not report.views:
        return rewrites
    try:
        split = _DefaultSplit(report.reshape, valids, chains or Chains(valids))
    except Refusal as refusal:
        report.causes = dict.fromkeys(report.views, str(refusal))
        return rewrites
    for view in report.views:
        try:
            if rewrite := split.plan(view, limits):
                rewrites[view] = rewrite
            else:
                report.causes[view] = NOTHING_FALSE
        except Refusal as refusal:
            report.causes[view] = str(refusal)
    if only_to_drop_pieces:
        return rewrites if split.drops_pieces else {}
    if remarks_wanted() and split.is_obstructed and (advice := split.advice(report.views)):
        report.notes.append(advice)
    if isinstance(behind := report.reshape.source.owner, ViewOp | ReshapeOp):
        if isinstance(behind.source.owner, MoveOp):
            report.notes.append(
                f"its source is a {behind.name}, which only mode=exact sees through"
            )
    return rewrites


class _DefaultSplit:
    """Raises Refusal if no view of the reshape can be split."""

    def __init__(self, reshape: ReshapeOp, valids: ValidShapes, chains: Chains) -> None:
        self._reshape, self._valids, self._steps = reshape, valids, Steps(valids)
        source, result = static_shape(reshape.source), static_shape(reshape.result)
        if source is None or result is None:
            raise Refusal("the reshape has a `?` axis or an unknown rank")
        if 0 in source:
            raise Refusal("the reshape has no elements")
        if (aligned := aligned_shape(source, result)) is None:
            raise Refusal(
                f"{list(source)} and {list(result)} have no aligned shape; try mode=exact"
            )
        self._valid = valids[reshape.result]
        if (axis := symbol_on_changed_axis(source, result, self._valid)) is not None:
            raise Refusal(
                f"the valid shape has a symbol on axis {axis}, which the reshape changes; "
                "try mode=exact"
            )
        self._source, self._result, self._aligned = source, result, aligned
        self._chain, count = chains[reshape.source]
        self._pieces = Prefix(self._chain.pieces).cut(count)
        self._small: dict[Split, Step] = {}
        self._frees = big_tensors(reshape, self._pieces)
        self.drops_pieces = False
        """Whether some view that was planned waits for fewer pieces now."""
        self.is_obstructed = False
        """Whether the tiling itself has stopped some view."""

    @cached_property
    def _rule(self) -> WholePieceRule:
        history = self._chain.history(len(self._pieces), Piece.whole_footprint)
        shapes, writes = (self._source, self._result, self._aligned), history.map(len(self._pieces))
        return WholePieceRule(*shapes, history.writes, self._chain.unplaced, writes)

    def plan(self, view: ViewOp, limits: Limits) -> Rewrite | None:
        """None if the reshape is as small as its split would be. Raises Refusal."""
        if (box := view_box(view)) is None:
            raise Refusal("the view has a symbolic offset or a `?` axis")
        if (read := box.clipped(self._result)) is None:
            raise Refusal("the view holds no element of the tensor")
        split = self._rule.split(read)
        if isinstance(split, Obstacle):
            self.is_obstructed = True
            raise Refusal(split.value + ("" if split is Obstacle.UNPLACED else "; try mode=exact"))
        if len(split.pieces) == len(self._pieces) and split.source.size == self._source:
            return None
        limits.check_pieces(len(split.pieces))
        if split not in self._small:
            small = self._small_reshape(split)
            limits.check_bytes(small)
            self._small[split] = small
        self.drops_pieces |= len(split.pieces) < len(self._pieces)
        offset = box.relative_to(split.result.offset).offset
        pieces = [self._pieces[position] for position in split.pieces]
        home = self._reshape.parent
        return Rewrite(self._small[split], offset, view.stated_valid, home, self._frees, pieces)

    def _small_reshape(self, split: Split) -> Step:
        reshape, steps, shape = self._reshape, self._steps, split.source.size
        pieces = [self._pieces[position] for position in split.pieces]
        written: list[tuple[Dims, Dims]] = []
        writes = []
        for piece in pieces:
            assert piece.box is not None
            offset = piece.box.relative_to(split.source.offset).offset
            written.append((piece.written, offset))
            if piece.op is not None:
                tile = steps.existing(piece.tile)
                writes.append(PlannedPiece(tile, offset, piece.op.stated_valid, piece.op))
        if pieces[0].op is None:
            source = steps.assemble_into(steps.existing(pieces[0].tile), writes)
        else:
            source = steps.assemble(writes, shape, reshape.source)

        valid: Dims | None = clamp_valid(self._valid, *split.result)
        if reshape.stated_valid is None and valid is not None:
            held: Dims | None = source.static_valid
            held = join_valid((0,) * len(shape), written) if held is None else held
            if same_valid(reshape_valid(held, shape, split.result.size), valid, split.result.size):
                valid = None
        stated = None if valid is None else statable(valid)
        return steps.reshape(source, split.result.size, reshape.result, reshape, stated)

    def advice(self, readers: list[ViewOp]) -> str | None:
        """Names the nearest tile shape with which every view would split."""
        views = _clipped([view_box(view) for view in readers], self._result)
        pieces = _clipped([piece.box for piece in self._pieces], self._source)
        if not views or not pieces:
            return None
        options = []
        if best := nearest_tile(self._source, _usual(pieces), self._result, views, self._aligned):
            options.append((best, "producer"))
        covered = sum(piece.volume for piece in pieces) == Box.whole(self._source).volume
        if covered and self._rule.writes.disjoint:
            if best := nearest_tile(
                self._result, _usual(views), self._source, pieces, self._aligned
            ):
                options.append((best, "consumer"))
        if not options:
            return None
        best, side = min(options)
        return f"it would split with {side} tiles of {format_dims(best.tile)}"


def _clipped(boxes: list[Box | None], shape: Shape) -> list[Box] | None:
    inside = [part for box in boxes if box is not None and (part := box.clipped(shape))]
    return inside if len(inside) == len(boxes) else None


def _usual(boxes: list[Box]) -> Shape:
    """The tile shape, which ragged edges only make smaller."""
    return tuple(map(max, zip(*[box.size for box in boxes], strict=True)))
