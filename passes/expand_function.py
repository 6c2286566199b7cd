"""`--expand-function`: cuts each compute op into view, op on a tile, assemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import DenseArrayBase, IntegerType, ModuleOp, i64
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE, VALID, DimsAttr
from tiledialect.compute_ops import BroadcastOp, ComputeOp, ConcatOp
from tiledialect.diagnostics import TileError, remark
from tiledialect.geometry import Box, Shape, clamp_valid, tiling
from tiledialect.limits import MAX_EXPANDED_OPS
from tiledialect.ops import NOT_ON_MOVES, AssembleOp, ViewOp, dims_properties
from tiledialect.passes.mutation import insert_before, replace_values
from tiledialect.tensors import resized, static_shape


def fitted(tile: Sequence[int], shape: Shape) -> Shape:
    """Cuts a tile shape to the rank, leaves the axes that it lacks whole, and caps it."""
    return tuple(map(min, [*tile, *shape[len(tile) :]], shape))


def _boxes_read(
    op: ComputeOp, operands: Sequence[Shape], shape: Shape, tile: Box
) -> list[Box | None]:
    """What one tile of the result reads of each operand."""
    if isinstance(op, ConcatOp):
        axis, start, boxes = op.joined_axis(len(shape)), 0, []
        for operand in operands:
            origin = tuple(start if i == axis else 0 for i in range(len(shape)))
            boxes.append(tile.relative_to(origin).clipped(operand))
            start += operand[axis]
        return boxes
    spans = tile.spans
    return [
        Box.from_spans(
            [
                spans[loop] if loop < len(shape) and size == shape[loop] else (0, size)
                for size, loop in zip(operand, loops, strict=True)
            ]
        )
        for operand, loops in zip(
            operands, op.loops(list(map(len, operands)), len(shape)), strict=True
        )
    ]


def _expand(op: ComputeOp, operands: Sequence[Shape], shape: Shape, tile: Shape) -> SSAValue:
    dropped = (*NOT_ON_MOVES, TILE_SHAPE)
    inherited = {name: value for name, value in op.attributes.items() if name not in dropped}
    stated = stated_valid(op.result)
    views: dict[tuple[SSAValue, Box], SSAValue] = {}

    def move(
        kind: type[Operation], inputs: list[SSAValue], like: SSAValue, box: Box, size: Shape
    ) -> SSAValue:
        new = kind.create(
            operands=inputs,
            result_types=[resized(like, size)],
            properties=dims_properties(box.offset, None),
            attributes=inherited,
            location=op.location,
        )
        return insert_before(op, new)

    def view(value: SSAValue, whole: Shape, box: Box) -> SSAValue:
        if box.size != whole and (value, box) not in views:
            views[value, box] = move(ViewOp, [value], value, box, box.size)
        return views.get((value, box), value)

    result = insert_before(op, EmptyOp.create(result_types=[op.result.type], location=op.location))
    for box in tiling(shape, tile):
        reads = zip(op.operands, operands, _boxes_read(op, operands, shape, box), strict=True)
        inputs = [view(value, whole, read) for value, whole, read in reads if read is not None]
        small = op.derived_from(op, inputs, resized(op.result, box.size), op.properties)
        if isinstance(small, BroadcastOp):
            small.properties["shape"] = DenseArrayBase.from_list(i64, box.size)
        if stated is not None:
            small.attributes[VALID] = DimsAttr(clamp_valid(stated, *box))
        result = move(AssembleOp, [insert_before(op, small), result], op.result, box, shape)
    return result


@dataclass(frozen=True)
class ExpandFunctionPass(ModulePass):
    name = "expand-function"

    tile: tuple[int, ...] = ()
    """The tile shape of ops that have no `tile.shape` attribute."""

    def __post_init__(self) -> None:
        if any(isinstance(size, bool) or size < 1 for size in self.tile):
            raise ValueError(f"tile sizes must be 1 or more, not {list(self.tile)}")

    def _tile_of(self, op: ComputeOp) -> Sequence[int]:
        if (stated := op.attributes.get(TILE_SHAPE)) is None:
            return self.tile
        if isinstance(stated, DenseArrayBase) and isinstance(stated.elt_type, IntegerType):
            if min(sizes := list(map(int, stated.get_values())), default=1) >= 1:
                return sizes
        raise TileError.at(
            op, f"'{TILE_SHAPE}' must be an array<i64: ...> of sizes of 1 or more, not {stated}"
        )

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        planned, new_ops = [], 0
        for each in all_ops(op):
            if not isinstance(each, ComputeOp):
                continue
            wanted = self._tile_of(each)
            shapes = [
                s for v in (each.result, *each.operands) if (s := static_shape(v)) is not None
            ]
            if not wanted:
                remark(
                    each, f"not tiled: it has no '{TILE_SHAPE}', and the pass has no tile option"
                )
            elif len(shapes) <= len(each.operands):
                remark(each, "not tiled: it has a `?` axis or an unknown rank; try --infer-shapes")
            elif any(0 in shape for shape in shapes):
                remark(each, "not tiled: one of its tensors has no elements")
            elif (tile := fitted(wanted, shapes[0])) != shapes[0]:
                tiles = prod(-(-size // step) for size, step in zip(shapes[0], tile, strict=True))
                new_ops += tiles * (len(each.operands) + 2)
                if new_ops > MAX_EXPANDED_OPS:
                    raise TileError.at(
                        each,
                        f"{tiles} tiles of {list(tile)} take expand-function past its limit of "
                        f"{MAX_EXPANDED_OPS} new ops; use larger tiles",
                    )
                planned.append((each, shapes[1:], shapes[0], tile))

        replace_values({plan[0].result: _expand(*plan) for plan in planned})
        for each, *_ in planned:
            Rewriter.erase_op(each)
