"""`--convert-tensor-to-tile`: turns static slices and reshapes of the tensor dialect into ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import remark
from tiledialect.geometry import Box, Shape
from tiledialect.ops import NOT_ON_MOVES, AssembleOp, MoveOp, ReshapeOp, ViewOp, dims_properties
from tiledialect.passes.mutation import insert_before, replace_values
from tiledialect.tensors import element_of, resized, shape_of, space_of, static_shape
from tiledialect.upstream.slices import RESHAPES, SLICES, slice_parameters


class _Stays(Exception):
    """The message says why."""


def _static(value: SSAValue) -> Shape:
    if (shape := static_shape(value)) is None:
        raise _Stays("it has a `?` axis")
    return shape


def _constant(value: SSAValue) -> int:
    if isinstance(op := value.owner, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        return int(op.value.value.data)
    raise _Stays("an offset, a size or a stride is known only at run time")


def _box(op: tensor.ExtractSliceOp | tensor.InsertSliceOp, small: SSAValue, big: SSAValue) -> Box:
    offset, size, strides = slice_parameters(
        op, map(_constant, [*op.offsets, *op.sizes, *op.strides])
    )
    box, shape = Box(offset, size), shape_of(big) or ()
    if not len(offset) == len(size) == len(strides) == len(shape):
        raise _Stays("its offsets, sizes and strides do not match the rank")
    if any(stride != 1 for stride in strides):
        raise _Stays(f"its strides {list(strides)} are not 1")
    room = tuple(end if n is None else n for n, end in zip(shape, box.end, strict=True))
    if not box.inside(room) or min(size, default=0) < 0:
        raise _Stays(f"its box {box} leaves the tensor")
    if [n for n in size if n != 1] != [n for n in _static(small) if n != 1]:
        raise _Stays(f"its sizes {list(size)} are not those of the slice's type")
    return box


class _Converter:
    """Upstream, all of a tensor is valid. The new ops state so where they would derive less."""

    def __init__(self) -> None:
        self.replacements: dict[SSAValue, SSAValue] = {}
        self.created: list[MoveOp] = []

    def _new(
        self,
        kind: type[MoveOp],
        origin: Operation,
        operands: Sequence[SSAValue],
        result: Attribute,
        offset: Shape | None = None,
    ) -> SSAValue:
        self.created.append(
            kind.derived_from(origin, operands, result, dims_properties(offset, None))
        )
        return insert_before(origin, self.created[-1])

    def convert(self, op: Operation) -> None:
        source, result = op.operands[0], op.results[0]
        if element_of(source) != element_of(result):
            raise _Stays("its element types differ")
        if op.attributes.keys() & NOT_ON_MOVES:
            raise _Stays("it has an attribute that a tile op cannot carry")
        if isinstance(op, tensor.ExtractSliceOp):
            box = _box(op, result, source)
            new = self._new(ViewOp, op, [source], resized(result, box.size), box.offset)
            if new.type != result.type:
                new = self._new(ReshapeOp, op, [new], result.type)
        elif isinstance(op, tensor.InsertSliceOp):
            box = _box(op, source, op.dest)
            if static_shape(source) != box.size:
                source = self._new(ReshapeOp, op, [source], resized(source, box.size))
            new = self._new(AssembleOp, op, [source, op.dest], result.type, box.offset)
        else:
            if prod(_static(source)) != prod(_static(result)):
                raise _Stays("its element counts differ")
            if space_of(source) != space_of(result):
                raise _Stays("it changes the encoding")
            new = self._new(ReshapeOp, op, [source], result.type)
        self.replacements[result] = new

    def keep_all_valid(self) -> None:
        valids, created = ValidShapes(), set(self.created)
        tile: SSAValue
        for op in self.created:
            if isinstance(op, ViewOp | ReshapeOp):
                tile, held = op.results[0], valids.derived(op)
            else:
                tile, held = op.operands[0], valids[op.operands[0]]
            if held != valids.shape(tile):
                op.properties |= dims_properties(None, valids.shape(tile))
        for op in self.created:
            outside = [use for use in op.result.uses if use.operation not in created]
            if (
                isinstance(op, AssembleOp)
                and outside
                and (shape := static_shape(op.result)) is not None
            ):
                if valids[op.result] != shape:
                    whole = ViewOp(op.result, (0,) * len(shape), shape, valid=shape)
                    whole.location = op.location
                    assert op.parent is not None
                    op.parent.insert_op_after(whole, op)
                    for use in outside:
                        use.operation.operands[use.index] = whole.result


@dataclass(frozen=True)
class ConvertTensorToTilePass(ModulePass):
    name = "convert-tensor-to-tile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        converter = _Converter()
        for each in all_ops(op):
            if isinstance(each, SLICES + RESHAPES):
                try:
                    converter.convert(each)
                except _Stays as cause:
                    remark(each, f"{each.name} is not converted: {cause}")
        replace_values(converter.replacements)
        # The ops themselves, then the constants that only gave them their shapes and offsets.
        pending = list(converter.replacements)
        while pending:
            old = pending.pop().owner
            if isinstance(old, Operation) and old.parent is not None and is_trivially_dead(old):
                pending += old.operands[2 if isinstance(old, tensor.InsertSliceOp) else 1 :]
                old.parent.erase_op(old)
        converter.keep_all_valid()
