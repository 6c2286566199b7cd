"""Plans the split of one reshape, or of one assembled tensor, by the default rule."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import TypeGuard

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tiledialect.analysis.admissible import Extents
from tiledialect.analysis.network import Network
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
from tiledialect.geometry.strided import TooIntricate
from tiledialect.geometry.valid import same_valid
from tiledialect.geometry.whole_pieces import Obstacle, Split, WholePieceRule
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.passes.splitting.report import NOTHING_FALSE, Report
from tiledialect.passes.splitting.rewrites import Limits, Rewrite, big_tensors
from tiledialect.passes.splitting.steps import (
    PlannedPiece,
    Refusal,
    Step,
    Steps,
    same_space,
)
from tiledialect.passes.splitting.whole_pieces_at_run_time import WholePiecesAtRunTime
from tiledialect.symbolic.expr import Dims, ExprError, format_dims
from tiledialect.tensors import static_shape


class DefaultRule:
    """Plans the views of a module's reshapes and assembled tensors, as the module is now."""

    def __init__(self, module: ModuleOp, extents: Extents, limits: Limits) -> None:
        self._module, self._extents, self._limits = module, extents, limits
        self._chains = Chains(extents.valids)

    @cached_property
    def _at_run_time(self) -> WholePiecesAtRunTime:
        network = Network(self._module, self._extents)
        return WholePiecesAtRunTime(network, Steps(network.valids))

    def plan(self, report: Report) -> dict[MoveOp, Rewrite]:
        """Plans each view of the report's tensor, and tells `report` about those that stay."""
        static = self._static_views(report)
        rewrites = self._plan_static(report, static, remarks_wanted())
        others = [view for view in report.views if view not in static]
        rewrites |= _plan_each(
            report, others, lambda view: self._at_run_time.plan(view, self._limits)
        )
        _note_what_is_behind(report)
        return rewrites

    def plan_before_exact_mode(self, report: Report) -> dict[MoveOp, Rewrite]:
        """Only for static views, and only if that lets one of them wait for fewer pieces."""
        rewrites = self._plan_static(report, self._static_views(report), False)
        return rewrites if any(each.drops_pieces for each in rewrites.values()) else {}

    def _static_views(self, report: Report) -> dict[ViewOp, None]:
        op = report.op
        if not report.views or static_shape(op.result) is None:
            return {}
        chain, count = self._chains[op.operands[0] if isinstance(op, ReshapeOp) else op.result]
        is_static = chain.is_static(count)
        return dict.fromkeys(view for view in report.views if is_static and view_box(view))

    def _plan_static(
        self, report: Report, views: Collection[ViewOp], advises: bool
    ) -> dict[MoveOp, Rewrite]:
        if not views:
            return {}
        kind = _ReshapeSplit if isinstance(report.op, ReshapeOp) else _AssembledSplit
        try:
            split = kind(report.op, self._extents.valids, self._chains)
        except Refusal as refusal:
            report.causes |= dict.fromkeys(views, str(refusal))
            return {}
        rewrites = _plan_each(report, views, lambda view: split.plan(view, self._limits))
        if advises and split.is_obstructed and (advice := split.advice(report.views)):
            report.notes.append(advice)
        return rewrites


def _plan_each(
    report: Report, views: Iterable[ViewOp], plan: Callable[[ViewOp], Rewrite | None]
) -> dict[MoveOp, Rewrite]:
    rewrites: dict[MoveOp, Rewrite] = {}
    for view in views:
        try:
            if rewrite := plan(view):
                rewrites[view] = rewrite
            else:
                report.causes[view] = NOTHING_FALSE
        except (Refusal, TooIntricate, ExprError) as refusal:
            report.causes[view] = str(refusal)
    return rewrites


def _note_what_is_behind(report: Report) -> None:
    behind = report.op.operands[0].owner
    if report.views and isinstance(report.op, ReshapeOp) and isinstance(behind, ViewOp | ReshapeOp):
        if isinstance(behind.source.owner, MoveOp):
            hidden = f"its source is a {behind.name}, which only mode=exact sees through"
            unsure = [view for view, cause in report.causes.items() if cause == NOTHING_FALSE]
            report.causes |= dict.fromkeys(unsure, hidden)
            report.notes += [] if unsure else [hidden]


def is_splittable(op: object) -> TypeGuard[ReshapeOp | AssembleOp]:
    """Whether the rule applies to the views of this op's result."""
    return type(op) is ReshapeOp or type(op) is AssembleOp


class _DefaultSplit:
    """For the views of `op`. Raises Refusal if none of them can be split."""

    def __init__(self, op: MoveOp, assembled: SSAValue, valids: ValidShapes, chains: Chains):
        self._op, self._assembled, self._valids, self._steps = op, assembled, valids, Steps(valids)
        source, result = static_shape(assembled), static_shape(op.result)
        noun = "reshape" if isinstance(op, ReshapeOp) else "tensor"
        assert source is not None and result is not None
        if 0 in source:
            raise Refusal(f"the {noun} has no elements")
        if (aligned := aligned_shape(source, result)) is None:
            raise Refusal(
                f"the rows of {list(source)} and {list(result)} do not line up; try mode=exact"
            )
        self._source, self._result, self._aligned = source, result, aligned
        self._chain, count = chains[assembled]
        self._pieces = Prefix(self._chain.pieces).cut(count)
        self._small: dict[Split, Step] = {}
        self._frees = big_tensors(op, self._pieces)
        self.is_obstructed = False
        """Whether the tiling itself has stopped some view."""

    @cached_property
    def _rule(self) -> WholePieceRule:
        history = self._chain.history(len(self._pieces), Piece.whole_footprint)
        shapes, writes = (self._source, self._result, self._aligned), history.map(len(self._pieces))
        return WholePieceRule(*shapes, history.writes, writes)

    def plan(self, view: ViewOp, limits: Limits) -> Rewrite | None:
        """None if a split would gain nothing. Raises Refusal."""
        box = view_box(view)
        assert box is not None
        if (read := box.clipped(self._result)) is None:
            raise Refusal("the view holds no element of the tensor")
        split = self._rule.split(read)
        if isinstance(split, Obstacle):
            self.is_obstructed = True
            raise Refusal(f"{split.value}; try mode=exact")
        if not self._gains(split):
            return None
        limits.check_pieces(len(split.pieces))
        if split not in self._small:
            small = self._small_tensor(split)
            limits.check_bytes(small)
            self._small[split] = small
        inside = box.relative_to(split.result.offset)
        valid, pieces = self._valid_to_state(view, split, inside), self._pieces_of(split)
        home, drops = self._op.parent, len(pieces) < len(self._pieces)
        return Rewrite(self._small[split], inside.offset, valid, home, self._frees, pieces, drops)

    def _gains(self, split: Split) -> bool:
        raise NotImplementedError

    def _small_tensor(self, split: Split) -> Step:
        """What the view then reads."""
        raise NotImplementedError

    def _valid_to_state(self, view: ViewOp, split: Split, box: Box) -> Dims | None:
        """What keeps the view's valid shape, once it reads `box` of the small tensor."""
        raise NotImplementedError

    def _pieces_of(self, split: Split) -> list[Piece]:
        return [self._pieces[position] for position in split.pieces]

    def _placed(self, split: Split) -> list[tuple[Piece, Shape]]:
        """Each piece with its offset in the small tensor."""
        origin = split.source.offset
        return [(p, p.box.relative_to(origin).offset) for p in self._pieces_of(split) if p.box]

    def _assemble(self, split: Split) -> Step:
        steps, placed = self._steps, self._placed(split)
        writes = [
            PlannedPiece(steps.existing(piece.tile), offset, piece.op.stated_valid, piece.op)
            for piece, offset in placed
            if piece.op is not None
        ]
        if (first := placed[0][0]).op is None:
            return steps.assemble_into(steps.existing(first.tile), writes)
        return steps.assemble(writes, split.source.size, self._assembled)

    def _assembled_valid(self, split: Split) -> Dims:
        written = [(piece.written, offset) for piece, offset in self._placed(split)]
        return join_valid((0,) * len(self._source), written)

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


class _ReshapeSplit(_DefaultSplit):
    """assemble, reshape, view -> the same of fewer pieces."""

    def __init__(self, op: MoveOp, valids: ValidShapes, chains: Chains) -> None:
        super().__init__(op, op.operands[0], valids, chains)
        self._valid = valids[op.result]
        if (axis := symbol_on_changed_axis(self._source, self._result, self._valid)) is not None:
            raise Refusal(
                f"the valid shape has a symbol on axis {axis}, which the reshape changes; "
                "try mode=exact"
            )

    def _gains(self, split: Split) -> bool:
        return len(split.pieces) < len(self._pieces) or split.source.size != self._source

    def _small_tensor(self, split: Split) -> Step:
        reshape, source, shape = self._op, self._assemble(split), split.result.size
        valid: Dims | None = clamp_valid(self._valid, *split.result)
        if reshape.stated_valid is None and valid is not None:
            held: Dims | None = source.static_valid
            held = self._assembled_valid(split) if held is None else held
            if same_valid(reshape_valid(held, split.source.size, shape), valid, shape):
                valid = None
        stated = None if valid is None else self._steps.statable(valid)
        return self._steps.reshape(source, shape, reshape.result, reshape, stated)

    def _valid_to_state(self, view: ViewOp, split: Split, box: Box) -> Dims | None:
        return view.stated_valid


class _AssembledSplit(_DefaultSplit):
    """assemble, view -> the same of fewer pieces, or a view of the one piece."""

    def __init__(self, op: MoveOp, valids: ValidShapes, chains: Chains) -> None:
        super().__init__(op, op.result, valids, chains)

    def _own_tile(self, split: Split) -> Step | None:
        """The only piece, if skipping its assemble loses no attribute and no memory space."""
        piece, *others = self._pieces_of(split)
        if others or piece.box != split.source or (piece.op is not None and piece.op.attributes):
            return None
        tile = self._steps.existing(piece.tile)
        return tile if same_space(tile, self._assembled) else None

    def _gains(self, split: Split) -> bool:
        if len(split.pieces) < len(self._pieces):
            return True
        return (tile := self._own_tile(split)) is not None and is_splittable(tile.like.owner)

    def _small_tensor(self, split: Split) -> Step:
        return self._own_tile(split) or self._assemble(split)

    def _valid_to_state(self, view: ViewOp, split: Split, box: Box) -> Dims | None:
        if view.stated_valid is not None:
            return view.stated_valid
        small, valid = self._small[split], self._valids[view.result]
        held = self._valids[small.like] if small.kind is None else small.static_valid
        held = self._assembled_valid(split) if held is None else held
        return (
            None
            if same_valid(clamp_valid(held, *box), valid, box.size)
            else self._steps.statable(valid)
        )


def _clipped(boxes: list[Box | None], shape: Shape) -> list[Box] | None:
    inside = [part for box in boxes if box is not None and (part := box.clipped(shape))]
    return inside if len(inside) == len(boxes) else None


def _usual(boxes: list[Box]) -> Shape:
    """The tile shape, which ragged edges only make smaller."""
    return tuple(map(max, zip(*[box.size for box in boxes], strict=True)))
