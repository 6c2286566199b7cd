"""Gives the loops of an op that can be cut, and the part of each tensor that a tile touches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from xdsl.dialects.builtin import DenseArrayBase, IntegerType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.traits import ConstantLike, IsTerminator

from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.structure import is_fill
from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE, VALID
from tiledialect.diagnostics import TileError
from tiledialect.geometry.iteration import IterationSpace, part_of
from tiledialect.interfaces import Tiling, Untileable
from tiledialect.ops import MoveOp
from tiledialect.symbolic.expr import Dim, Dims, Expr
from tiledialect.tensors import bytes_of, element_of, is_tensor, running_element, shape_of
from tiledialect.upstream.traits import trait_of

# This maps each loop that is cut to the offset and the size of a tile along it.
Cut: TypeAlias = dict[int, tuple[Dim, Dim]]


def is_own(size: Dim, result: SSAValue, sizes: Sizes) -> bool:
    """Tells whether this size is known only from the result itself."""
    return isinstance(size, Expr) and sizes.axes.get(size.text, (None,))[0] is result


def has_tiling(op: Operation) -> bool:
    return any(map(is_tensor, op.results)) and trait_of(op, Tiling) is not None


def computing_ops(root: Operation) -> list[Operation]:
    """Lists the ops that have a tiling rule or a stated tile shape."""
    return [op for op in all_ops(root) if has_tiling(op) or TILE_SHAPE in op.attributes]


def blocks_to_plan(root: Operation) -> list[Block]:
    """Lists the blocks that hold ops on tensors. Inner ones come first."""
    ops = [op for op in all_ops(root) if has_tiling(op) or isinstance(op, MoveOp)]
    blocks = filter(None, dict.fromkeys(op.parent for op in ops))
    ended = [block for block in blocks if block.last_op and block.last_op.has_trait(IsTerminator)]
    return sorted(ended, key=_depth, reverse=True)


def _depth(block: Block) -> int:
    around = block.parent_block()
    return 0 if around is None else 1 + _depth(around)


def stated_tile(op: Operation) -> list[int] | None:
    if (stated := op.attributes.get(TILE_SHAPE)) is None:
        return None
    if isinstance(stated, DenseArrayBase) and isinstance(stated.elt_type, IntegerType):
        if min(sizes := list(map(int, stated.get_values())), default=1) >= 1:
            return sizes
    raise TileError.at(
        op, f"'{TILE_SHAPE}' must be an array<i64: ...> of sizes of 1 or more, not {stated}"
    )


class Tileable(NamedTuple):
    op: Operation
    space: IterationSpace
    shapes: Sequence[Dims]
    """The shapes of the operands come first, and then those of the results."""
    sizes: Dims
    """These are the sizes of the loops."""

    @staticmethod
    def of(op: Operation, sizes: Sizes) -> Tileable:
        """Raises Untileable, with the reason, if the op cannot be cut."""
        values = (*op.operands, *op.results)
        if (tiling := trait_of(op, Tiling)) is None or not has_tiling(op):
            raise Untileable("it has no tiling rule")
        if any(is_tensor(value) and shape_of(value) is None for value in values):
            raise Untileable("it has a tensor of unknown rank")
        space, shapes = tiling.loops(op), list(map(sizes.shape, values))
        if any(0 in shape for shape in shapes):
            raise Untileable("one of its tensors has no elements")
        lengths = list(space.sizes(shapes))
        # One size may have several names. The result's is the one by which its users know it.
        for index, size in zip(space.results[0], shapes[len(op.operands)], strict=True):
            loop = None if index is None else index.loop
            if loop is not None and isinstance(lengths[loop], Expr):
                lengths[loop] = lengths[loop] if is_own(size, op.results[0], sizes) else size
        return Tileable(op, space, shapes, tuple(lengths))

    @staticmethod
    def find(op: Operation, sizes: Sizes) -> Tileable | None:
        """Does what `of` does, for a caller that has no use for the reason of a failure."""
        try:
            return Tileable.of(op, sizes)
        except Untileable:
            return None

    @property
    def listed_loops(self) -> list[int | None]:
        """Lists the loops as a tile shape does: the first result's axes, then the others."""
        loops = [None if index is None else index.loop for index in self.space.results[0]]
        return loops + [loop for loop in range(len(self.sizes)) if loop not in loops]

    @property
    def resumes(self) -> bool:
        """Tells whether the first tile of a reduction makes the accumulator for the others."""
        return self.space.resumes_at is not None

    @property
    def total_bytes(self) -> int:
        """Gives the size of one element of that accumulator."""
        return bytes_of(1, running_element(element_of(self.op.results[0])))

    def may_cut(self, loop: int) -> bool:
        kind, totals = self.space.kinds[loop], self.space.destinations
        goes_on = bool(totals) and self.space.unread.isdisjoint(totals)
        return kind == "parallel" or (kind == "reducing" and (goes_on or self.resumes))

    def may_loop_over(self, loop: int) -> bool:
        """A concatenation's joined axis has no loop, since each tile must know its operands."""
        indices = [index for access in self.space.operands for index in access if index]
        return self.may_cut(loop) and not any(i.clipped and loop in dict(i.terms) for i in indices)

    def keeps_order(self, tile: dict[int, int]) -> bool:
        """Tells whether each element is still reduced in the same order after these cuts."""
        written = {index.loop for index in self.space.results[0] if index is not None}
        inner = [loop for loop, size in enumerate(self.sizes) if loop not in written and size != 1]
        cut = [position for position, loop in enumerate(inner) if loop in tile]
        return not cut or all(tile.get(loop) == 1 for loop in inner[: cut[-1]])

    def part(self, position: int, cut: Cut) -> tuple[Dims, Dims]:
        """Gives the offset and size of what a tile touches. Results count after the operands."""
        access = (self.space.operands + self.space.results)[position]
        return part_of(access, self.shapes[position], cut, self.sizes)

    def result_part(self, index: int, cut: Cut) -> tuple[Dims, Dims]:
        return self.part(len(self.op.operands) + index, cut)


def constant_maker(value: SSAValue, sizes: Sizes) -> Tileable | None:
    """Returns the op behind `value` if it only broadcasts a scalar or a bias, which is cheap."""
    if not isinstance(value, OpResult) or len(value.op.results) > 1:
        return None
    if (maker := Tileable.find(value.op, sizes)) is None:
        return None
    is_plain = maker.space.only_moves and VALID not in value.op.attributes
    is_bias = value.op.name == "linalg.broadcast" and len(maker.shapes[0]) == 1 < len(maker.sizes)
    read = value.op.operands
    is_bias = is_bias and _is_given(read[0]) and sizes.shape(read[0]) == shape_of(read[0])
    return maker if is_plain and (is_bias or is_fill(value.op, maker.space)) else None


def _is_given(value: SSAValue) -> bool:
    if isinstance(value, OpResult):
        return value.op.has_trait(ConstantLike) and stated_valid(value) is None
    return isinstance(value.owner.parent_op(), FuncOp) and stated_valid(value) is None


def cut_for(maker: Tileable, index: int, offset: Dims, size: Dims) -> Cut:
    """Finds the tile of an op that gives this part of a result."""
    axes = zip(maker.space.results[index], offset, size, strict=True)
    found = {i.loop: (start, n) for i, start, n in axes if i is not None and i.loop is not None}
    return {loop: span for loop, span in found.items() if span != (0, maker.sizes[loop])}


def is_used(values: Iterable[SSAValue]) -> bool:
    return any(value.first_use is not None for value in values)
