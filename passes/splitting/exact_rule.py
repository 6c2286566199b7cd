"""Plans how an output of the network comes to wait only for the inputs that it reads.

The plan follows the demanded elements up the network. It reuses any tensor whose inputs are all
read anyway, and rebuilds the demanded part of every other. What is not demanded is undefined in
the first program or hidden by a later write, so a rebuilt tensor may hold anything there. That is
why the new ops need no valid shapes, except on the output and where symbolic writes overlap.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from math import inf, prod

from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.admissible import Extents
from tiledialect.analysis.network import MOVES, Network, is_plain
from tiledialect.analysis.pieces import Piece
from tiledialect.geometry import Box, Shape, clamp_valid
from tiledialect.geometry.aligned import aligned_shape, digits_of, nearest_aligned
from tiledialect.geometry.box import Span, grid
from tiledialect.geometry.dim_box import DimBox, longest
from tiledialect.geometry.flow import (
    Assembled,
    Node,
    Regions,
    Reshaped,
    StaticReshaped,
    StaticView,
    TracedPiece,
    behind_views,
)
from tiledialect.geometry.strided import TooIntricate, restrict, shift
from tiledialect.geometry.windows import Cutting, WindowAxis, extraction, plain_window, window_of
from tiledialect.geometry.writes import Footprint
from tiledialect.ops import MoveOp, ViewOp
from tiledialect.passes.splitting.rewrites import Limits, Rewrite, big_tensors
from tiledialect.passes.splitting.run_time_rule import RunTimePlanner
from tiledialect.passes.splitting.steps import (
    PlannedPiece,
    Refusal,
    Step,
    Steps,
    same_space,
)
from tiledialect.symbolic.expr import Dims, ExprError
from tiledialect.tensors import static_shape

OPS_PER_PAIR = 12


def plan_exactly(
    network: Network, limits: Limits, begun: set[Operation], settled: set[MoveOp]
) -> tuple[dict[MoveOp, Rewrite], dict[MoveOp, str]]:
    """The rewrites, and for each output that keeps a false dependency, why.

    An output without one is rewritten too if others leave its reshape, so that the reshape can go.
    `begun` are the reshapes that have lost views already, and `settled` the views known to be done.
    """
    rewrites: dict[MoveOp, Rewrite] = {}
    refused: dict[MoveOp, str] = {}
    steps, accepted = Steps(network.valids), set[Step]()
    leaving = {network[op.results[0]] for op in begun if op.parent is not None}
    without_false: list[tuple[MoveOp, set[Hashable]]] = []

    def accept(op: MoveOp, rewrite: Rewrite) -> None:
        rewrites[op] = rewrite
        accepted.update(rewrite.source.planned_ops(accepted))

    for op in network.outputs():
        if op in settled or not (node := network[op.result]).depth:
            continue
        try:
            reads = network.inputs_read(op.result)
            if len(reads) == len(node.inputs):
                without_false.append((op, reads))
                continue
            leaving.add(behind_views(node))
            accept(op, _finest_plan(op, reads, network, steps, accepted, limits))
        except (Refusal, TooIntricate, ExprError) as error:
            refused[op] = str(error)

    for op, reads in without_false:
        if isinstance(op, ViewOp) and (big := behind_views(network[op.result])) in leaving:
            with suppress(Refusal, TooIntricate, ExprError):
                rewrite = _finest_plan(op, reads, network, steps, accepted, limits)
                if _is_smaller(rewrite, big):
                    accept(op, rewrite)
    return rewrites, refused


def first_exact_split(network: Network, limits: Limits) -> MoveOp | None:
    """The first output that exact mode would free of a false dependency. It plans no further."""
    steps = Steps(network.valids)
    for op in network.outputs():
        with suppress(Refusal, TooIntricate, ExprError):
            if len(reads := network.inputs_read(op.result)) < len(network[op.result].inputs):
                _finest_plan(op, reads, network, steps, set(), limits)
                return op
    return None


def reads_all_its_pieces(view: MoveOp, pieces: Sequence[Piece], extents: Extents) -> bool:
    """A quick proof, for a view that the default rule splits, that nothing false will remain."""
    if view.stated_valid is not None and not _can_be_full(view.operands[0], extents):
        return False
    return _can_be_full(view.result, extents) and all(
        type(piece.tile.owner) not in MOVES
        and _can_be_full(piece.tile, extents)
        and piece.box is not None
        and extents.largest(piece.written, piece.box.size, piece.tile) == piece.box.size
        for piece in pieces
    )


def _can_be_full(value: SSAValue, extents: Extents) -> bool:
    return extents[value] == static_shape(value)


def _is_smaller(rewrite: Rewrite, big: Node) -> bool:
    if not isinstance(big, Reshaped | Assembled):
        return False
    shape = longest(big.shape) if isinstance(big, Reshaped) else big.extent or ()
    return max([step.elements for step in rewrite.source.planned_ops()], default=0) < prod(shape)


def _home(op: MoveOp, network: Network) -> Operation:
    """The new ops go into its block: out of all loops that the view's place does not follow."""
    while isinstance(op, ViewOp) and isinstance(op.source.owner, MoveOp):
        if not network[op.result].is_static:
            break
        op = op.source.owner
    return op


def _finest_plan(
    op: MoveOp,
    reads: set[Hashable],
    network: Network,
    steps: Steps,
    accepted: set[Step],
    limits: Limits,
) -> Rewrite:
    """The finest cutting within the op budget. Steps of accepted plans cost nothing.

    While its copies move short runs, the view is widened to whole rows, one more axis at a time.
    """
    limits.check_pieces(len(reads))
    if not network[op.result].is_static:
        rewrite = RunTimePlanner(network, steps, reads).rewrite(op, _home(op, network))
        limits.check_bytes(rewrite.source)
        return rewrite
    budget, rank = OPS_PER_PAIR * (len(reads) + 1), len(static_shape(op.result) or ())
    refusal, thin = None, list[tuple[float, Rewrite]]()
    for widened, cutting in product(range(rank + 1 if limits.run_bytes else 1), Cutting):
        try:
            rewrite = _Attempt(network, steps, reads, cutting, budget).rewrite(op, widened)
            if cutting is Cutting.NONE or len(rewrite.source.planned_ops(accepted)) < budget:
                limits.check_bytes(rewrite.source)
                planned = rewrite.source.planned_ops() if limits.run_bytes else ()
                if (
                    run := min([step.run_bytes for step in planned], default=inf)
                ) >= limits.run_bytes:
                    return rewrite
                thin.append((run, rewrite))
        except _TooManyParts:
            continue
        except Refusal as error:
            refusal = refusal or error
    if thin:
        return max(thin, key=lambda each: each[0])[1]
    assert refusal is not None
    raise refusal


class _TooManyParts(Exception):
    pass


class _Attempt:
    def __init__(
        self, network: Network, steps: Steps, reads: set[Hashable], cutting: Cutting, budget: int
    ) -> None:
        self._network, self._steps, self._reads = network, steps, reads
        self._cutting, self._budget = cutting, budget
        self._frees: dict[Operation, None] = {}
        self._built: dict[object, Step | None] = {}
        self._reshapes_open = 0
        self._at_run_time = RunTimePlanner(network, steps, reads)

    def rewrite(self, op: MoveOp, widened: int = 0) -> Rewrite:
        """The last `widened` axes are gathered whole, though only from pieces that are read."""
        network, steps = self._network, self._steps
        node, shape, valid = network[op.result], static_shape(op.result), network.valids[op.result]
        extent = network.extents[op.result]
        assert shape is not None and extent is not None
        home = _home(op, network)
        if not isinstance(node, StaticView):
            whole = Box.whole(shape)
            source = self._rebuild(node, whole, node.everything(), op)
            source = source or steps.empty(shape, op.result, op)
            if source.static_valid != valid:
                source = steps.view(source, whole, op.result, op, steps.statable(valid))
            return Rewrite(source, None, None, home.parent, list(self._frees))

        box, demand = Box(node.offset, extent), shift(node.everything(), node.offset)
        wide, whole_extent = box, node.source.extent
        if (
            widened
            and node.source.is_static
            and whole_extent is not None
            and box.inside(whole_extent)
        ):
            wide = Box.from_spans(
                [*box.spans[:-widened], *Box.whole(whole_extent).spans[-widened:]]
            )
        source = self._part(node.source, wide, demand, op, reuse=False)
        if source is not None and wide != box:
            source = steps.cut(source, box.relative_to(wide.offset), op)
        source = source or steps.empty(shape, op.operands[0], op)
        offset: Dims = (0,) * len(shape)
        if source.is_cut and source.offset is not None:
            if DimBox(source.offset, extent).is_inside(source.operands[0].shape):
                offset, source = source.offset, source.operands[0]
        held = source.valid_in(DimBox(offset, shape))
        stated = op.stated_valid if held == valid else steps.statable(valid)
        return Rewrite(source, offset, stated, home.parent, list(self._frees))

    def _reusable(self, node: Node, box: Box) -> bool:
        # No new view may read a reshape of old pieces, or a second run would split that again.
        if isinstance(node, Reshaped | Assembled):
            is_whole = box == Box.whole(static_shape(self._network.values[node]) or ())
            if isinstance(node, Assembled) and is_whole and self._reshapes_open:
                return False
            if isinstance(node, Reshaped) and not is_whole and isinstance(node.source, Assembled):
                return False
        return node.inputs <= self._reads

    def _part(
        self, node: Node, box: Box, demand: Regions, origin: Operation, reuse: bool = True
    ) -> Step | None:
        """A tensor for `box` of `node`, right where demanded. None if no data is demanded."""
        if not node.holds_any(self._reads) or not (demand := node.holding(demand)):
            return None
        if not node.depth or (reuse and self._reusable(node, box)):
            return self._steps.cut(self._steps.existing(self._network.values[node]), box, origin)
        key = (node, box, tuple(demand))
        if key not in self._built:
            self._built[key] = self._rebuild(node, box, demand, origin, reuse)
        return self._built[key]

    def _rebuild(
        self, node: Node, box: Box, demand: Regions, origin: Operation, reuse: bool = True
    ) -> Step | None:
        op = self._network.values[node].owner
        assert isinstance(op, MoveOp)
        if not node.is_static:
            part = self._at_run_time.rebuilt(node, DimBox(*box), origin)
            self._frees = self._frees or self._at_run_time.frees
            return part
        if isinstance(node, StaticReshaped):
            return self._reshaped(node, op, box, demand)
        if not isinstance(node, StaticView):
            if not self._frees and isinstance(node, Assembled):
                self._frees.update(dict.fromkeys(big_tensors(op, self._network.pieces[node])))
            return self._gather(node, plain_window(box), demand, op)
        moved = shift(demand, node.offset)
        source = self._part(node.source, box.shifted(node.offset), moved, op, reuse)
        if source is None or is_plain(op):
            return source
        return self._steps.view(source, Box.whole(box.size), op.result, op)

    def _grid(self, spans: Sequence[Sequence[Span]]) -> Iterator[Box]:
        if self._cutting is not Cutting.NONE and prod(map(len, spans)) > self._budget:
            raise _TooManyParts
        return grid(spans)

    def _reshaped(self, node: StaticReshaped, op: MoveOp, box: Box, demand: Regions) -> Step | None:
        assert node.extent is not None
        if not demand or (held := box.clipped(node.extent)) is None:
            return None
        if not self._reshapes_open:
            pieces = self._network.pieces.get(node.source, [])
            self._frees.update(dict.fromkeys(big_tensors(op, pieces)))
        cutting = self._cutting
        if cutting is Cutting.FRAGMENTS and aligned_shape(node.source_shape, node.shape) is None:
            cutting = Cutting.HALVES
        digits = digits_of(node.shape, nearest_aligned(node.source_shape, node.shape)[1])
        self._reshapes_open += 1
        writes = [
            PlannedPiece(step, part.relative_to(held.offset).offset, None, op)
            for part in self._grid(list(map(cutting.cut, held.spans, digits)))
            if (step := self._through_window(node, op, part, restrict(demand, part)))
        ]
        self._reshapes_open -= 1
        if not writes:
            return None
        tensor = writes[0].tile
        if writes[1:] or tensor.shape != held.size:
            tensor = self._steps.assemble(writes, held.size, op.result)
        return self._steps.cut(tensor, Box.whole(box.size), op)

    def _through_window(
        self, node: StaticReshaped, op: MoveOp, box: Box, demand: Regions
    ) -> Step | None:
        steps, window = self._steps, window_of(box, node.source_shape, node.shape)
        tensor = self._gather(node.source, window.axes, node.in_source(demand), op)
        if tensor is None:
            return None
        if window.flat_box.size != window.flat:
            tensor = steps.cut(steps.rearranged(tensor, window.flat, op), window.flat_box, op)
        return steps.cut(steps.reshape(tensor, window.shape, op.result, op), window.box, op)

    def _gather(
        self, node: Node, window: Sequence[WindowAxis], demand: Regions, origin: Operation
    ) -> Step | None:
        """Packs the window of a tensor, from the pieces that are demanded in it.

        Let [4, 16] be assembled from four pieces of [2, 8], and reshaped to [4, 4, 4]. The view
        [0:2, 0:4, 0:2] has the window rows 0:2, columns {0, 1, 4, 5, 8, 9, 12, 13}. Only the two
        upper pieces are demanded, and `_take` puts four columns of each into a new [2, 8].
        """
        if not (demand := node.holding(demand)):
            return None
        writes: list[PlannedPiece] = []
        if isinstance(node, Assembled) and node.is_static:
            for position, share in node.map.shares(demand).items():
                write, piece = node.writes[position], self._network.pieces[node][position]
                # Beyond its valid shape, such a piece has to let older data show.
                exactly = bool(writes) and node.map.uncertain and write.footprint.depends_on_symbols
                writes += self._take(
                    write, window, share, piece.op or origin, piece if exactly else None
                )
        else:
            assert node.extent is not None
            whole = Box.whole(node.extent)
            alone = TracedPiece(node, DimBox(*whole), Footprint(whole, whole))
            writes += self._take(alone, window, demand, origin, None)
        if not writes:
            return None
        shape, value = tuple([axis.box.volume for axis in window]), self._network.values[node]
        tile, _, valid, writer = writes[0]
        if not writes[1:] and tile.shape == shape and valid is None and same_space(tile, value):
            if writer is origin or not writer.attributes:
                return tile
        return self._steps.assemble(writes, shape, value)

    def _take(
        self,
        write: TracedPiece,
        window: Sequence[WindowAxis],
        demand: Regions,
        origin: Operation,
        exactly: Piece | None,
    ) -> Iterator[PlannedPiece]:
        """The writes that put the part of a piece that lies in the window into its packed form.

        In the example of `_gather`, the right piece has the columns 8:16, and {8, 9, 12, 13} are
        wanted. Cut finely, that is two views of [2, 2]. Uncut, the part has gaps: the piece is
        reshaped to [2, 2, 4], viewed as [2, 2, 2] and merged to [2, 4]. Four of the window's
        columns lie below 8, so either way it is written from column 4 on.
        """
        assert write.footprint.possible is not None
        spans = write.footprint.possible.spans
        # A piece that stays as it is gets reshaped whole, so that other views can share that.
        if not write.tile.inputs <= self._reads:
            spans = list(map(WindowAxis.tightened, window, spans))
        cuts = [
            [span] if axis.takes_one_span(span) else self._cutting.cut(span, axis.digits)
            for axis, span in zip(window, spans, strict=True)
        ]
        for part in self._grid(cuts):
            if not (share := restrict(demand, part)):
                continue
            gapless = all(map(WindowAxis.takes_one_span, window, part.spans))
            if gapless:
                part = Box.from_spans(list(map(WindowAxis.tightened, window, part.spans)))
            tile = self._part(
                write.tile, part.relative_to(write.shift), write.in_tile(share), origin
            )
            if tile is None:
                continue
            if not gapless:
                tile = self._without_gaps(tile, part, window, origin)
            offset = tuple(
                [axis.run.count_below(lo) for axis, lo in zip(window, part.offset, strict=True)]
            )
            valid = exactly and self._steps.statable(
                _packed_valid(exactly, window, offset, tile.shape)
            )
            yield PlannedPiece(tile, offset, valid, origin)

    def _without_gaps(
        self, tile: Step, box: Box, window: Sequence[WindowAxis], origin: Operation
    ) -> Step:
        steps, how = self._steps, extraction(box, window)
        if how.padded != box:
            inside = PlannedPiece(tile, box.relative_to(how.padded.offset).offset, None, origin)
            tile = steps.assemble([inside], how.padded.size, tile.like)
        tile = steps.cut(steps.rearranged(tile, how.digits, origin), how.taken, origin)
        return steps.cut(steps.rearranged(tile, how.merged, origin), how.kept, origin)


def _packed_valid(piece: Piece, window: Sequence[WindowAxis], offset: Shape, size: Dims) -> Dims:
    ends = [
        axis.run.symbolic_count_below(start + length)
        for axis, start, length in zip(window, piece.offset, piece.written, strict=True)
    ]
    return clamp_valid(ends, offset, size)
