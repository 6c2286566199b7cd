"""The ops that move data: assemble, view, reshape and copy_out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.pattern_rewriter import RewritePattern
from xdsl.traits import HasCanonicalizationPatternsTrait, Pure
from xdsl.utils.exceptions import VerifyException

from tiledialect import shapes
from tiledialect.attributes import VALID, BareDims, DimsAttr, DimsLike, MemAttr
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import InferShapes
from tiledialect.shapes import PartialShape, ShapeError, ShapeLike, describe
from tiledialect.symbolic.expr import Dims, bounds, format_dims
from tiledialect.tensors import AnyTensor, element_of, shape_of, space_of, tensor_type

# Attribute names that would clash with what a view, an assemble or a reshape states itself.
NOT_ON_MOVES = ("offset", "valid", VALID)


def check_valid(valid: Dims, shape: PartialShape) -> None:
    """Refuses a valid shape that fits its tensor at no binding."""
    if shape is not None and len(valid) != len(shape):
        raise VerifyException(
            f"valid shape {format_dims(valid)} and shape {describe(shape)} differ in rank"
        )
    for axis, entry in enumerate(valid):
        lo, hi = bounds(entry)
        if hi < 0:
            raise VerifyException(f"valid entry {entry} on axis {axis} is below 0")
        if shape is not None and (size := shape[axis]) is not None and lo > size:
            raise VerifyException(f"valid entry {entry} on axis {axis} is above its size {size}")


def check_placement(offset: Dims, valid: Dims | None, tensor: PartialShape) -> None:
    """Refuses a box whose valid part is inside its tensor at no binding."""
    for axis, start in enumerate(offset):
        if bounds(start)[1] < 0:
            raise VerifyException(f"offset {start} on axis {axis} is below 0")
        if valid is None or tensor is None or (size := tensor[axis]) is None:
            continue
        if bounds(valid[axis])[0] > 0 and bounds(start + valid[axis])[0] > size:
            raise VerifyException(
                f"the valid part {format_dims(offset)} + {format_dims(valid)} "
                f"leaves the tensor {describe(tensor)} on axis {axis}"
            )


class Canonicalized(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        from tiledialect.canonicalize import PATTERNS

        return PATTERNS


def _shape_rule(op: TileOp, operands: Sequence[PartialShape]) -> list[ShapeLike]:
    return [op.result_shape(operands)]


class TileOp(IRDLOperation):
    """A pure op with one result, whose shape follows from a rule."""

    result = result_def(AnyTensor)

    traits = traits_def(Pure(), InferShapes(_shape_rule))

    def result_shape(self, operands: Sequence[PartialShape]) -> PartialShape:
        raise NotImplementedError

    @classmethod
    def derived_from(
        cls,
        origin: Operation,
        operands: Sequence[SSAValue],
        result_type: Attribute,
        properties: Mapping[str, Attribute] = {},
    ) -> Self:
        """A new op that inherits the attributes and the location of `origin`."""
        return cls.create(
            operands=operands,
            result_types=(result_type,),
            properties=properties,
            attributes=origin.attributes,
            location=origin.location,
        )


def dims_properties(offset: DimsLike | None, valid: DimsLike | None) -> dict[str, Attribute]:
    entries = (("offset", offset), ("valid", valid))
    return {name: DimsAttr(dims) for name, dims in entries if dims is not None}


def _result_type(source: SSAValue, result: Attribute | Iterable[int | None]) -> Attribute:
    if isinstance(result, Attribute):
        return result
    return tensor_type(result, element_of(source), space_of(source))


def _check_elements(one: SSAValue, other: SSAValue) -> None:
    if (first := element_of(one)) != (second := element_of(other)):
        raise VerifyException(f"element types {first} and {second} differ")


def _crosses_spaces(source: SSAValue, result: SSAValue) -> bool:
    old, new = space_of(source), space_of(result)
    return isinstance(old, MemAttr) and isinstance(new, MemAttr) and old != new


class MoveOp(TileOp):
    """An assemble, a view or a reshape: a path of these is a dependency between tiles."""

    valid = opt_prop_def(DimsAttr)

    custom_directives = (BareDims,)
    traits = traits_def(Canonicalized())

    @property
    def stated_valid(self) -> Dims | None:
        valid = self.properties.get("valid")
        return valid.data if type(valid) is DimsAttr else None

    def verify_(self) -> None:
        for name in NOT_ON_MOVES:
            if name in self.attributes:
                raise VerifyException(f"'{name}' cannot be an attribute of this op")
        _check_elements(self.operands[0], self.result)


@irdl_op_definition
class AssembleOp(MoveOp):
    """Gives the destination with the tile written at `offset`. A later write wins.

    `valid` is the part of the tile that is written, by default the tile's own valid shape.
    The rest of the tile may hang over the destination's end.

    %1 = tile.assemble %t into %0 at [0, 2] : tensor<2x2xf32> into tensor<2x4xf32>
    """

    name = "tile.assemble"

    T: ClassVar = VarConstraint("T", AnyTensor)
    tile = operand_def(AnyTensor)
    destination = operand_def(T)
    offset = prop_def(DimsAttr)
    result = result_def(T)

    assembly_format = """$tile `into` $destination `at` custom<BareDims>($offset)
        (`valid` custom<BareDims>($valid)^)? attr-dict `:` type($tile) `into` type($destination)"""

    def __init__(
        self,
        tile: SSAValue | Operation,
        destination: SSAValue | Operation,
        offset: DimsLike,
        valid: DimsLike | None = None,
    ) -> None:
        super().__init__(
            operands=[tile, destination],
            result_types=[SSAValue.get(destination).type],
            properties=dims_properties(offset, valid),
        )

    def result_shape(self, operands: Sequence[PartialShape]) -> PartialShape:
        tile, destination = operands
        rank = len(self.offset.data)
        if any(shape is not None and len(shape) != rank for shape in operands):
            raise ShapeError(
                f"tile {describe(tile)}, destination {describe(destination)} and an offset "
                f"of {rank} entries differ in rank"
            )
        return destination

    def verify_(self) -> None:
        super().verify_()
        self.check_box()

    def check_box(self) -> None:
        _check_box(self, self.tile, self.destination)


@irdl_op_definition
class ViewOp(MoveOp):
    """Reads the box of the result's shape at `offset`. Data outside `valid` is undefined.

    Only the valid part has to lie inside the source. A `?` axis runs to the source's end.

    %row = tile.view %t at [2, 0] valid [1, n] : tensor<4x8xf32> -> tensor<1x8xf32>
    """

    name = "tile.view"

    source = operand_def(AnyTensor)
    offset = prop_def(DimsAttr)

    assembly_format = """$source `at` custom<BareDims>($offset)
        (`valid` custom<BareDims>($valid)^)? attr-dict `:` type($source) `->` type($result)"""

    def __init__(
        self,
        source: SSAValue | Operation,
        offset: DimsLike,
        result: Attribute | Iterable[int | None],
        valid: DimsLike | None = None,
    ) -> None:
        """`result` is a type, or a shape in the source's memory space."""
        super().__init__(
            operands=[source],
            result_types=[_result_type(SSAValue.get(source), result)],
            properties=dims_properties(offset, valid),
        )

    @property
    def moves_data(self) -> bool:
        """Whether it copies from one stated memory space to another."""
        return _crosses_spaces(self.source, self.result)

    def result_shape(self, operands: Sequence[PartialShape]) -> PartialShape:
        offset = [start if isinstance(start, int) else None for start in self.offset.data]
        return shapes.view(operands[0], offset, shape_of(self.result))

    def verify_(self) -> None:
        super().verify_()
        self.check_box()

    def check_box(self) -> None:
        _check_box(self, self.result, self.source)


def _check_box(op: AssembleOp | ViewOp, tile: SSAValue, tensor: SSAValue) -> None:
    offset, valid = op.offset.data, op.stated_valid
    if valid is not None:
        check_valid(valid, shape_of(tile) or (None,) * len(offset))
    check_placement(offset, valid, shape_of(tensor))


@irdl_op_definition
class ReshapeOp(MoveOp):
    """Gives the same elements, padding included, in row-major order under another shape.

    %heads = tile.reshape %t valid [n, 8, 64] : tensor<32x512xf32> -> tensor<32x8x64xf32>
    """

    name = "tile.reshape"

    source = operand_def(AnyTensor)

    assembly_format = """$source (`valid` custom<BareDims>($valid)^)? attr-dict
        `:` type($source) `->` type($result)"""

    def __init__(
        self,
        source: SSAValue | Operation,
        result: Attribute | Iterable[int | None],
        valid: DimsLike | None = None,
    ) -> None:
        """`result` is a type, or a shape in the source's memory space."""
        super().__init__(
            operands=[source],
            result_types=[_result_type(SSAValue.get(source), result)],
            properties=dims_properties(None, valid),
        )

    def result_shape(self, operands: Sequence[PartialShape]) -> PartialShape:
        return shapes.reshape(operands[0], shape_of(self.result))

    def verify_(self) -> None:
        super().verify_()
        if _crosses_spaces(self.source, self.result):
            old, new = space_of(self.source), space_of(self.result)
            raise VerifyException(f"a reshape cannot change the memory space from {old} to {new}")
        if (valid := self.stated_valid) is not None:
            check_valid(valid, shape_of(self.result))


@irdl_op_definition
class CopyOutOp(TileOp):
    """Gives a dense copy, possibly in another memory space.

    %d = tile.copy_out %u : tensor<2x4xf32, #tile.mem<ub>> -> tensor<2x4xf32, #tile.mem<ddr>>
    """

    name = "tile.copy_out"

    source = operand_def(AnyTensor)

    assembly_format = "$source attr-dict `:` type($source) `->` type($result)"

    def __init__(self, source: SSAValue | Operation, space: Attribute | str | None = None) -> None:
        source = SSAValue.get(source)
        space = space_of(source) if space is None else space
        result = tensor_type(shape_of(source), element_of(source), space)
        super().__init__(operands=[source], result_types=[result])

    def result_shape(self, operands: Sequence[PartialShape]) -> PartialShape:
        return operands[0]

    def verify_(self) -> None:
        _check_elements(self.source, self.result)


@irdl_op_definition
class OpaqueOp(IRDLOperation):
    """Stands for an op of another system that this dialect does not model. No pass removes it.

    %c = tile.opaque "A_MUL_B"(%a, %b) : (tensor<4x8xf16>, tensor<8x2xf16>) -> tensor<4x2xf32>
    """

    name = "tile.opaque"

    opcode = prop_def(StringAttr)
    inputs = var_operand_def()
    outputs = var_result_def()

    assembly_format = "$opcode `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)"

    def __init__(
        self, opcode: str, inputs: Sequence[SSAValue], result_types: Sequence[Attribute]
    ) -> None:
        super().__init__(
            operands=[inputs],
            result_types=[result_types],
            properties={"opcode": StringAttr(opcode)},
        )


def assemble_chain(
    value: SSAValue, stop: Mapping[SSAValue, object] = {}
) -> tuple[SSAValue, list[AssembleOp]]:
    """The first destination behind `value`, or the nearest in `stop`, and the writes since."""
    chain: dict[AssembleOp, None] = {}
    while type(op := value.owner) is AssembleOp and value not in stop:
        if op in chain:
            raise TileError.at(op, "a value is used before its definition")
        chain[op] = None
        value = op.operands[1]
    return value, list(reversed(chain))
