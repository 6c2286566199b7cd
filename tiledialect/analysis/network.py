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
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, solve
from tiledialect.geometry import Shape, reshape_valid
from tiledialect.geometry.flow import (
    Assembled,
    Node,
    Reshaped,
    Slice,
    TracedPiece,
    Writes,
    inputs_read,
    union,
)
from tiledialect.geometry.history import Prefix
from tiledialect.limits import MAX_MOVE_DEPTH, MAX_VALID_SYMBOLS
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
        self.extents = extents or Extents(ValidShapes(MAX_VALID_SYMBOLS))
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
        return inputs_read(self[output], len(self.moves))

    def _needs(self, value: SSAValue) -> Sequence[SSAValue]:
        if type(value.owner) is not AssembleOp or static_shape(value) is None:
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
        if type(value.owner) is AssembleOp and static_shape(value) is not None:
            return self._assembled(value, ()).inputs
        return union(self._nodes[source] for source in moved_from(value, self._nodes))

    def _seen_through(self, op: MoveOp, extent: Shape | None) -> Node | str:
        node: Node | str
        if extent is None or shape_of(op.tensors[-1]) is None:
            return f"a {op.name} has a `?` axis or an unknown rank"
        if isinstance(op, ViewOp):
            node = self._slice(op, extent)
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

    def _slice(self, op: ViewOp, extent: Shape) -> Node | str:
        source, offset = self._nodes[op.operands[0]], constants(op.offset.data)
        if offset is None:
            return "a view has a symbolic offset"
        if isinstance(source, Slice) and source.extent is not None and self._skippable(source):
            held = map(min, extent, map(sub, source.extent, offset))
            extent = tuple([max(size, 0) for size in held])
            return Slice(extent, source.source, tuple(map(add, source.offset, offset)))
        return Slice(extent, source, offset)

    def _reshaped(self, op: ReshapeOp, extent: Shape) -> Node | str:
        source = self._nodes[op.source]
        source_shape, shape = static_shape(op.source), static_shape(op.result)
        if source_shape is None or shape is None:
            return f"a {op.name} has a `?` axis or an unknown rank"
        if 0 in shape:
            return "a reshape has no elements"
        if isinstance(source, Reshaped) and self._skippable(source) and _keeps_all_data(source):
            return Reshaped(extent, source.source, source.source_shape, shape)
        return Reshaped(extent, source, source_shape, shape)

    def _assembled(self, value: SSAValue, extent: Shape) -> Node:
        shape, (chain, count) = static_shape(value), self.chains[value]
        assert shape is not None
        writes = self._writes[chain]
        for piece in chain.pieces[len(writes.writes) : count]:
            static = piece.box is not None and constants(piece.written) is not None
            ranges = None if static else self.extents.ranges(piece.tile)
            offset = None if piece.box is None else piece.box.offset
            writes.add(TracedPiece(self._nodes[piece.tile], offset, piece.footprint(shape, ranges)))
        node = Assembled(extent, writes, count)
        self.pieces[node] = Prefix(chain.pieces).cut(count)
        return node


def _keeps_all_data(node: Reshaped) -> bool:
    assert node.extent is not None and node.source.extent is not None
    covering = constants(reshape_valid(node.source.extent, node.source_shape, node.shape))
    return covering is not None and all(map(ge, node.extent, covering))
