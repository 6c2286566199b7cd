"""The views, assembles and reshapes of a module as a flow network.

Its inputs are the values that enter such ops, and its outputs those that leave them. A rewrite
of the ops in between keeps both, so dependencies can be compared before and after it.
"""

from collections.abc import Hashable, Mapping, Sequence, Set
from operator import add, ge, sub

from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.admissible import Extents
from tiledialect.analysis.pieces import Chain, Chains, Piece
from tiledialect.analysis.walks import all_ops, solve
from tiledialect.geometry import Shape, reshape_valid
from tiledialect.geometry.demand import Demand
from tiledialect.geometry.dim_box import DimBox, longest
from tiledialect.geometry.flow import (
    Assembled,
    Node,
    Reshaped,
    StaticReshaped,
    StaticView,
    TracedPiece,
    View,
    Writes,
    inputs_read,
    inputs_read_at_run_time,
    union,
)
from tiledialect.geometry.history import Prefix
from tiledialect.limits import MAX_MOVE_DEPTH
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp, assemble_chain
from tiledialect.symbolic.expr import constants
from tiledialect.tensors import shape_of, space_of, static_shape

MOVES = (AssembleOp, ViewOp, ReshapeOp)


def moved_from(value: SSAValue, stop: Mapping[SSAValue, object] = {}) -> Sequence[SSAValue]:
    """The values one step up the network. A chain of assembles, back to `stop`, is one step."""
    op = value.owner
    if type(op) is AssembleOp:
        base, chain = assemble_chain(op.operands[1], stop)
        return [base, *[write.operands[0] for write in (*chain, op)]]
    return (op.operands[0],) if type(op) is ViewOp or type(op) is ReshapeOp else ()


def is_plain(view: MoveOp) -> bool:
    """Whether an op only selects elements: skipping it loses no attribute and no memory space."""
    return not view.attributes and space_of(view.operands[0]) == space_of(view.results[0])


def is_barrier(op: Operation) -> bool:
    """Whether its result waits for all of a tensor: a reshape, or a view of an assembled one."""
    return type(op) is ReshapeOp or (type(op) is ViewOp and type(op.source.owner) is AssembleOp)


class Network:
    def __init__(self, module: Operation, extents: Extents | None = None) -> None:
        self.extents = extents or Extents.of(module)
        self.valids = self.extents.valids
        self.moves = [op for op in all_ops(module) if isinstance(op, MoveOp)]
        self.values: dict[Node, SSAValue] = {}
        self.pieces: dict[Node, Sequence[Piece]] = {}
        self.chains = Chains(self.valids)
        self._writes: dict[Chain, Writes] = {}
        self.blind_spots: dict[Node, str] = {}
        """Why a view, an assemble or a reshape is not seen through."""
        self._nodes: dict[SSAValue, Node] = {}

    def outputs(self) -> list[MoveOp]:
        """The ops whose results leave the network after passing a barrier, in program order."""
        reached: set[Operation] = set(filter(is_barrier, self.moves))
        leaving: set[Operation] = set()
        pending = list(reached)
        while pending:
            op = pending.pop()
            users = [use.operation for use in op.results[0].uses]
            onward = [user for user in users if type(user) in MOVES]
            if not users or len(onward) < len(users):
                leaving.add(op)
            pending += [user for user in onward if user not in reached]
            reached.update(onward)
        return [op for op in self.moves if op in leaving]

    def __getitem__(self, value: SSAValue) -> Node:
        return solve(value, self._nodes, self._needs, self._node)

    def inputs_read(self, output: SSAValue) -> set[Hashable]:
        """The inputs that form a true pair with `output`. Raises TooIntricate."""
        if (node := self[output]).all_static:
            return inputs_read(node, len(self.moves))
        return set(self.demands(output))

    def demands(self, output: SSAValue) -> dict[Hashable, Demand]:
        """The inputs that `output` may read, and where. Raises TooIntricate."""
        valid, ranges = self.valids[output], self.extents.ranges(output)
        return inputs_read_at_run_time(self[output], valid, ranges, len(self.moves))

    def pieces_in(self, node: Node, box: DimBox) -> list[Piece]:
        """Those that may show in `box` of an assembled tensor, or of a reshape of one."""
        ranges = self.extents.ranges(self.values[node])
        assert node.extent is not None
        demand = Demand.of(box, ranges).within(node.extent, ranges)
        if isinstance(node, Reshaped):
            ((node, demand),) = node.sources(demand, ranges)
            demand = demand if node.extent is None else demand.within(node.extent, ranges)
        if not isinstance(node, Assembled):
            return []
        return [self.pieces[node][position] for position in node.shown(demand, ranges)]

    def _needs(self, value: SSAValue) -> Sequence[SSAValue]:
        if type(value.owner) is not AssembleOp or shape_of(value) is None:
            return moved_from(value, self._nodes)
        chain, count = self.chains[value]
        done = len(self._writes.setdefault(chain, Writes()).writes)
        return [piece.tile for piece in chain.pieces[done:count]]

    def _node(self, value: SSAValue) -> Node:
        op, extent = value.owner, self.extents[value]
        if not isinstance(op, MoveOp):
            node = Node(extent, frozenset(() if type(op) is EmptyOp else (value,)))
        elif isinstance(seen := self._seen_through(op, extent), Node):
            node = seen
        else:
            node = Node(extent, self._all_inputs(value))
            self.blind_spots[node] = seen
        self.values[node] = value
        return node

    def _all_inputs(self, value: SSAValue) -> Set[Hashable]:
        if type(value.owner) is AssembleOp and shape_of(value) is not None:
            return self._assembled(value, ()).inputs
        return union(self._nodes[source] for source in moved_from(value, self._nodes))

    def _seen_through(self, op: MoveOp, extent: Shape | None) -> Node | str:
        node: Node | str
        if any(shape_of(value) is None for value in (*op.tensors, op.result)):
            return f"a {op.name} has a tensor of unknown rank; run --infer-shapes first"
        if extent is None:
            sizes, ranges = (
                (self.valids[op.result], self.valids.shape(op.result)),
                self.extents.ranges(op.result),
            )
            extent = tuple(map(min, *[longest(each, ranges) for each in sizes]))
        if isinstance(op, ViewOp):
            node = self._view(op, extent)
        elif isinstance(op, ReshapeOp):
            node = self._reshaped(op, extent)
        else:
            node = self._assembled(op.results[0], extent)
        if isinstance(node, Node) and node.depth > MAX_MOVE_DEPTH:
            return f"views, assembles and reshapes are nested past the limit of {MAX_MOVE_DEPTH}"
        return node

    def _skippable(self, node: Node) -> bool:
        op = self.values[node].owner
        return isinstance(op, MoveOp) and is_plain(op)

    def _view(self, op: ViewOp, extent: Shape) -> Node:
        source, offset = self._nodes[op.operands[0]], constants(self.valids.offset(op))
        if offset is None or static_shape(op.result) is None:
            return View(extent, source, self.valids.offset(op))
        if isinstance(source, StaticView) and source.extent is not None and self._skippable(source):
            held = map(min, extent, map(sub, source.extent, offset))
            extent = tuple([max(size, 0) for size in held])
            return StaticView(extent, source.source, tuple(map(add, source.offset, offset)))
        return StaticView(extent, source, offset)

    def _reshaped(self, op: ReshapeOp, extent: Shape) -> Node | str:
        source = self._nodes[op.source]
        source_shape, shape = self.valids.shape(op.source), self.valids.shape(op.result)
        if 0 in shape or 0 in source_shape:
            return "a reshape has no elements"
        if static_shape(op.source) is None or static_shape(op.result) is None:
            return Reshaped(extent, source, source_shape, shape)
        if isinstance(source, StaticReshaped) and self._skippable(source):
            if _keeps_all_data(source):
                return StaticReshaped(extent, source.source, source.source_shape, shape)
        return StaticReshaped(extent, source, source_shape, shape)

    def _assembled(self, value: SSAValue, extent: Shape) -> Node:
        shape, (chain, count) = self.valids.shape(value), self.chains[value]
        writes = self._writes[chain]
        for piece in chain.pieces[len(writes.writes) : count]:
            static = piece.box is not None and constants(piece.written) is not None
            footprint = piece.relative_footprint(
                shape, None if static else self.extents.ranges(value)
            )
            written = DimBox(piece.offset, piece.written)
            writes.add(TracedPiece(self._nodes[piece.tile], written, footprint))
        node = Assembled(extent, writes, count, shape, chain.is_static(count))
        self.pieces[node] = Prefix(chain.pieces).cut(count)
        return node


def _keeps_all_data(node: StaticReshaped) -> bool:
    assert node.extent is not None and node.source.extent is not None
    covering = constants(reshape_valid(node.source.extent, node.source_shape, node.shape))
    return covering is not None and all(map(ge, node.extent, covering))
