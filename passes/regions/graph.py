"""The ops of a block as the planner sees them: what each reads, and along which loops it is cut."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Block, Operation

from tiledialect.analysis.nests import is_spelled
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import ancestor_in
from tiledialect.attributes import VALID
from tiledialect.geometry.iteration import IterationSpace, LoopKind, along
from tiledialect.interfaces import Tiling, Untileable
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.passes.tiling.tileable import Tileable, is_own
from tiledialect.symbolic.expr import Dim, Dims
from tiledialect.tensors import bytes_of, element_of, is_tensor, shape_of
from tiledialect.upstream.traits import trait_of


def assumed(size: Dim) -> int:
    return size if isinstance(size, int) else int(max(min(size.hi, ASSUMED_LOOP_AXIS), 1))


def _move_space(op: MoveOp, shapes: Sequence[Dims], valids: ValidShapes) -> IterationSpace:
    """A reshape has a loop for each axis of either side, and they are cut in pairs.

    A view or an assemble has one for each axis, and is cut where its box spans the tensor.
    """
    rank, scalars = len(shapes[0]), ((),) * len(op.indices)
    if isinstance(op, ReshapeOp):
        loops = range(rank + len(shapes[-1]))
        kinds: list[LoopKind] = ["parallel" for _ in loops]
        source, result = along(*loops[:rank]), along(*loops[rank:])
        return IterationSpace(tuple(kinds), (source, *scalars), (result,), only_moves=True)
    boxes = zip(valids.offset(op), shapes[0], shapes[-1], strict=True)
    kinds = ["parallel" if (start, one) == (0, other) else "whole" for start, one, other in boxes]
    every = along(*range(rank))
    return IterationSpace(tuple(kinds), (every,) * op.TENSORS + scalars, (every,), only_moves=True)


def plannable(op: Operation, valids: ValidShapes) -> Tileable:
    """Raises Untileable."""
    if isinstance(op, MoveOp):
        shapes = list(map(valids.shape, (*op.operands, op.result)))
        if any(shape_of(v) is None or 0 in valids.shape(v) for v in (*op.tensors, op.result)):
            raise Untileable("it has a tensor of unknown rank, or without elements")
        space = _move_space(op, shapes, valids)
        tileable = Tileable(op, space, shapes, space.sizes(shapes))
    else:
        tileable = Tileable.of(op, valids)
    if any(is_own(size, result, valids) for result in op.results for size in valids.shape(result)):
        raise Untileable("the size of its result is known only once it has run")
    if not all(is_spelled(valids[result], valids) for result in op.results):
        raise Untileable("its valid shape is known only once it has run")
    return tileable


@dataclass(eq=False)
class Node:
    """An op that can be cut."""

    whole: Tileable
    order: int
    reads: list[tuple[int, Node, int]] = field(default_factory=list)
    """For each operand that a node makes: its position, that node, and which result it is."""
    users: list[list[Node | None]] = field(default_factory=list)
    """Of each result. None stands for an op that is no node."""
    needed_at: float = float("inf")
    """The order of the first op that uses a result and is no node."""
    is_weight: bool = False
    """Whether it only moves what no node has computed."""

    def __post_init__(self) -> None:
        op = self.op = self.whole.op
        self.widths = [
            bytes_of(1, element_of(value)) * is_tensor(value)
            for value in (*op.operands, *op.results)
        ]
        self.first_result = len(op.operands)
        self.moves = self.whole.space.only_moves and VALID not in op.attributes
        """Whether a tile of it may be made again where it is used."""
        self.aliased = 0 if isinstance(op, ViewOp | ReshapeOp) else None
        """The operand whose memory its result shares."""
        tiling = trait_of(op, Tiling)
        self.needs_static_tiles = tiling is not None and tiling.static_tiles(op)


def nodes_of(block: Block, tileables: Mapping[Operation, Tileable]) -> list[Node]:
    order = {op: position for position, op in enumerate(block.ops)}
    nodes = {op: Node(tileables[op], order[op]) for op in order if op in tileables}
    for op, node in nodes.items():
        node.users = [[] for _ in op.results]
        space = node.whole.space
        for position, value in enumerate(op.operands):
            if value.owner in nodes and not is_scratch(space, position):
                producer, index = nodes[value.owner], value.owner.results.index(value)  # type: ignore[index, union-attr]
                node.reads.append((position, producer, index))
                producer.users[index].append(node)
        if isinstance(op, AssembleOp) and not isinstance(op.destination.owner, EmptyOp):
            node.aliased = 1 if op.destination.owner in nodes else None
        node.is_weight = node.moves and all(producer.is_weight for _, producer, _ in node.reads)
        for result, users in zip(op.results, node.users, strict=True):
            for user in (use.operation for use in result.uses if use.operation not in nodes):
                users.append(None)
                node.needed_at = min(node.needed_at, order.get(ancestor_in(block, user), 0))  # type: ignore[arg-type]
    return list(nodes.values())


def is_scratch(space: IterationSpace, position: int) -> bool:
    """Whether an operand is a destination that the op overwrites."""
    return position in space.destinations and position in space.unread


class Part(NamedTuple):
    """A node inside some loops, on tiles of the size that all but their last trips have."""

    node: Node
    shapes: Sequence[Dims]
    sizes: Dims
    settled: frozenset[int] = frozenset()
    """The loops that have been given their step, which a region further in leaves alone."""
    wanted: Mapping[int, int] | None = None
    """The steps that the op must come down to, if not just any that fit the budget."""

    @staticmethod
    def of(node: Node, wanted: Mapping[int, int] | None) -> Part:
        # A stated valid shape holds for the whole result, so that op has loops of its own.
        settled = frozenset(range(len(node.whole.sizes)) if VALID in node.op.attributes else ())
        return Part(node, node.whole.shapes, node.whole.sizes, settled, wanted)

    @property
    def tileable(self) -> Tileable:
        return Tileable(self.node.op, self.node.whole.space, self.shapes, self.sizes)

    def bytes(self, position: int) -> int:
        return self.node.widths[position] * prod(map(assumed, self.shapes[position]))

    @property
    def total_bytes(self) -> int:
        """Of all operands and results. A view or a reshape touches none."""
        return 0 if self.node.aliased == 0 else sum(map(self.bytes, range(len(self.shapes))))

    @property
    def pending(self) -> list[int]:
        """The loops that are still longer than wanted."""
        steps = (self.wanted or {}).items()
        return [i for i, step in steps if not isinstance(n := self.sizes[i], int) or n > step]

    def fits(self, budget: int) -> bool:
        return self.total_bytes <= budget if self.wanted is None else not self.pending

    def axes(self, position: int, loops: Sequence[int]) -> list[int]:
        """The axes of an operand or a result that these loops run over."""
        space = self.node.whole.space
        access = (space.operands + space.results)[position]
        return [
            axis
            for axis, index in enumerate(access)
            if index is not None and any(loop in loops for loop, _ in index.terms)
        ]

    def cut(self, steps: Mapping[int, Dim], settles: bool) -> Part:
        if not steps:
            return self
        tileable, cut = self.tileable, {loop: (0, step) for loop, step in steps.items()}
        return self._replace(
            shapes=[tileable.part(i, cut)[1] for i in range(len(self.shapes))],  # type: ignore[arg-type]
            sizes=tuple([steps.get(loop, size) for loop, size in enumerate(self.sizes)]),
            settled=self.settled.union(steps) if settles else self.settled,
        )
