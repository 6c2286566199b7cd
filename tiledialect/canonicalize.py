"""The `--canonicalize` patterns. None changes a valid shape or loses a change of memory space."""

from math import prod
from operator import add

from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from tiledialect.analysis.pieces import Chains, Piece, are_views_of_one_tensor, pieces_of, view_box
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.geometry import Box, Shape, clamp_valid, reshape_valid
from tiledialect.geometry.box import subtract
from tiledialect.geometry.strided import region_of
from tiledialect.geometry.valid import same_valid
from tiledialect.indices import are_alive
from tiledialect.limits import MAX_VALID_SYMBOLS
from tiledialect.ops import AssembleOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Dims, can_state
from tiledialect.tensors import space_of, static_shape


class _Facts:
    """What the patterns learn during one walk, so that many views of a tensor stay linear."""

    def __init__(self) -> None:
        self.valids = ValidShapes(MAX_VALID_SYMBOLS)
        self.chains = Chains(self.valids)

    def is_valid_shape_of(self, value: SSAValue, valid: Dims) -> bool:
        return same_valid(self.valids[value], valid, self.valids.shape(value))


def _facts(rewriter: PatternRewriter) -> _Facts:
    """xDSL makes one rewriter for each walk, and gives a pattern no other place to keep things."""
    facts: _Facts | None = vars(rewriter).get("tile_facts")
    if facts is None:
        facts = vars(rewriter)["tile_facts"] = _Facts()
    return facts


def valid_shapes_of(rewriter: PatternRewriter) -> ValidShapes:
    return _facts(rewriter).valids


def _reroute(
    op: ViewOp | ReshapeOp,
    source: SSAValue,
    offset: Dims | None,
    derived: Dims,
    rewriter: PatternRewriter,
) -> None:
    """Makes `op` read `source`, and states its valid shape unless `derived` is that already."""
    facts, valid = _facts(rewriter), op.stated_valid
    if valid is None and not facts.is_valid_shape_of(op.result, derived):
        valid = facts.valids[op.result]
    entries = (*(offset or ()), *(valid or ()))
    if source is not op.result and can_state(entries) and are_alive(entries):
        op.restate([source], offset, valid, op.stated_size)
        rewriter.notify_op_modified(op)


def _forward(op: Operation, value: SSAValue, rewriter: PatternRewriter) -> None:
    """Replaces `op` by a value that holds the same data, if type and valid shape agree too."""
    facts, result = _facts(rewriter), op.results[0]
    if value.type == result.type and facts.is_valid_shape_of(result, facts.valids[value]):
        rewriter.replace(op, [], [value])


class DropWholeView(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ViewOp, rewriter: PatternRewriter, /) -> None:
        if op.source.type == op.result.type and all(start == 0 for start in op.offset.data):
            valids = _facts(rewriter).valids
            if op.stated_size is None or valids.shape(op.source) == valids.shape(op.result):
                _keep_source(op, rewriter)


class DropReshapeToSameShape(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReshapeOp, rewriter: PatternRewriter, /) -> None:
        if op.source.type == op.result.type and static_shape(op.result) is not None:
            _keep_source(op, rewriter)


def _keep_source(op: ViewOp | ReshapeOp, rewriter: PatternRewriter) -> None:
    # A reshape without elements is fully valid, whatever its source is.
    is_empty = isinstance(op, ReshapeOp) and 0 in (static_shape(op.result) or ())
    if op.stated_valid is None and op.source is not op.result and not is_empty:
        rewriter.replace(op, [], [op.source])
    elif static_shape(op.result) is not None:
        _forward(op, op.source, rewriter)


class DropIdleAssemble(RewritePattern):
    """An assemble that writes nothing, or whose tile is all that the result holds."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AssembleOp, rewriter: PatternRewriter, /) -> None:
        if (shape := static_shape(op.result)) is None:
            return
        written = _facts(rewriter).valids.written(op)
        if 0 in written:
            _forward(op, op.destination, rewriter)
        elif op.tile.type == op.result.type and all(start == 0 for start in op.offset.data):
            if written == shape or isinstance(op.destination.owner, EmptyOp):
                _forward(op, op.tile, rewriter)


class ComposeReshapes(RewritePattern):
    """reshape(reshape(x)) -> reshape(x), unless the middle tensor has a memory space of its own."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReshapeOp, rewriter: PatternRewriter, /) -> None:
        if not isinstance(first := op.source.owner, ReshapeOp):
            return
        source, result = static_shape(first.source), static_shape(op.result)
        if source is None or result is None or static_shape(op.source) is None or 0 in source:
            return
        if space_of(op.source) in (space_of(first.source), space_of(op.result)):
            derived = reshape_valid(_facts(rewriter).valids[first.source], source, result)
            _reroute(op, first.source, None, derived, rewriter)


def _read_directly(op: ViewOp, source: SSAValue, offset: Dims, rewriter: PatternRewriter) -> None:
    valids = _facts(rewriter).valids
    derived = clamp_valid(valids[source], valids.resolve(offset), valids.shape(op.result))
    _reroute(op, source, offset, derived, rewriter)


class ComposeViews(RewritePattern):
    """view(view(x)) -> view(x), unless the first one moves the data."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ViewOp, rewriter: PatternRewriter, /) -> None:
        first = op.source.owner
        if not isinstance(first, ViewOp) or space_of(first.source) != space_of(first.result):
            return
        if static_shape(op.result) is None or static_shape(first.result) is None:
            return
        if len(_facts(rewriter).valids.shape(first.source)) != len(op.offset.data):
            return
        box, shape = view_box(first), static_shape(first.source)
        inside = box is not None and shape is not None and box.inside(shape)
        # A stated valid shape may cover padding of the first view that x does not have.
        if inside or op.stated_valid is None:
            offset = tuple(map(add, first.offsets, op.offsets))
            _read_directly(op, first.source, offset, rewriter)


class ViewInsideOnePiece(RewritePattern):
    """view(assemble(tile, ...)) -> view(tile), unless the assemble moves the data."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ViewOp, rewriter: PatternRewriter, /) -> None:
        box, shape = view_box(op), static_shape(op.source)
        if not isinstance(op.source.owner, AssembleOp) or box is None or shape is None:
            return
        if (read := box.clipped(shape)) is None:
            return
        chain, count = _facts(rewriter).chains[op.source]
        writers = chain.map(count, Piece.footprint).last_writers(region_of(read))
        if len(writers) != 1:
            return
        piece = chain.pieces[writers[0]]
        if piece.box is None or not piece.box.contains(read) or not _is_current(piece):
            return
        if space_of(piece.tile) == space_of(op.source):
            _read_directly(op, piece.tile, box.relative_to(piece.box.offset).offset, rewriter)


def _is_current(piece: Piece) -> bool:
    """A piece that this walk has since replaced waits for the next walk."""
    owner = piece.tile.owner
    return not isinstance(owner, Operation) or owner.parent is not None


def _adds_up(op: AssembleOp, shape: Shape, rewriter: PatternRewriter) -> bool:
    """Whether the pieces are large enough to cover the tensor, which is quick to tell."""
    chain, count = _facts(rewriter).chains[op.result]
    return chain.volumes[count] >= prod(shape)


class DropReassembly(RewritePattern):
    """Views of one tensor, assembled back where they came from, are that tensor."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AssembleOp, rewriter: PatternRewriter, /) -> None:
        follower = op.result.get_unique_use()
        if follower and isinstance(follower.operation, AssembleOp) and follower.index == 1:
            return
        last, shape = op.tile.owner, static_shape(op.result)
        if not isinstance(last, ViewOp) or last.offset != op.offset or shape is None:
            return
        valids, source = _facts(rewriter).valids, last.source
        if source.type != op.result.type or not _adds_up(op, shape, rewriter):
            return
        pieces = pieces_of(op.result, valids)
        if not are_views_of_one_tensor(
            [piece.tile for piece in pieces if piece.tile is not source]
        ):
            return
        boxes = []
        for piece in pieces:
            view = piece.tile.owner
            offset = view.offset.data if isinstance(view, ViewOp) else None
            if piece.tile is source:
                offset = (0,) * len(shape)
            if (
                piece.box is None
                or offset != piece.offset
                or space_of(piece.tile) != space_of(source)
            ):
                return
            held = clamp_valid(valids[source], piece.offset, piece.box.size)
            if not same_valid(piece.written, held, piece.box.size):
                return
            boxes.append(piece.box)
        if not subtract(Box.whole(shape), boxes):
            _forward(op, source, rewriter)


class _ByOp(RewritePattern):
    """Tries only the patterns for the op at hand."""

    def __init__(self, patterns: dict[type[Operation], tuple[RewritePattern, ...]]) -> None:
        self._patterns = patterns

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        for pattern in self._patterns[type(op)]:
            if not rewriter.has_done_action:
                pattern.match_and_rewrite(op, rewriter)


PATTERNS = (
    _ByOp(
        {
            ViewOp: (DropWholeView(), ComposeViews(), ViewInsideOnePiece()),
            ReshapeOp: (DropReshapeToSameShape(), ComposeReshapes()),
            AssembleOp: (DropIdleAssemble(), DropReassembly()),
        }
    ),
)
