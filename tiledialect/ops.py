"""The ops that move data: assemble, view, reshape and copy_out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import IndexType, StringAttr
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
from xdsl.parser import Parser
from xdsl.pattern_rewriter import RewritePattern
from xdsl.printer import Printer
from xdsl.traits import HasCanonicalizationPatternsTrait, NoMemoryEffect, Pure
from xdsl.utils.exceptions import VerifyException

from tiledialect import shapes
from tiledialect.attributes import VALID, DimsAttr, DimsLike, MemAttr
from tiledialect.diagnostics import TileError
from tiledialect.indices import OPERAND, SIZE, IndexValue, Placed, bound, readable
from tiledialect.interfaces import InferShapes, InTerminator, ValidShape
from tiledialect.shapes import PartialShape, ShapeError, ShapeLike, describe
from tiledialect.symbolic.expr import Dim, Dims, bounds, format_dims
from tiledialect.symbolic.parser import parse_dims
from tiledialect.tensors import AnyTensor, element_of, shape_of, space_of, tensor_type

# Attribute names that would clash with what a view, an assemble or a reshape states itself.
NOT_ON_MOVES = ("offset", "valid", VALID)


def check_valid(valid: Dims, shape: PartialShape) -> None:
    """Refuses a valid shape that fits its tensor at no binding."""
    if shape is not None and len(valid) != len(shape):
        raise VerifyException(
            f"valid shape {readable(valid)} and shape {describe(shape)} differ in rank"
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
                f"the valid part {readable(offset)} + {readable(valid)} "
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


def _entries(
    offset: DimsLike | None,
    valid: DimsLike | None,
    size: DimsLike | None = None,
    written: Sequence[SSAValue] = (),
) -> tuple[dict[str, Attribute], list[SSAValue]]:
    def dims(entries: DimsLike | None) -> Dims | None:
        if entries is None:
            return None
        return DimsAttr([IndexValue(e) if isinstance(e, SSAValue) else e for e in entries]).data

    return bound({"offset": dims(offset), SIZE: dims(size), "valid": dims(valid)}, written)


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


class PlacedOp(IRDLOperation, Placed):
    """Its tensors come first, then the `index` values that its entries name."""

    TENSORS: ClassVar[int] = 1

    valid = opt_prop_def(DimsAttr)

    @property
    def indices(self) -> Sequence[SSAValue]:
        return self.operands[self.TENSORS :] if len(self.operands) > self.TENSORS else ()

    @property
    def tensors(self) -> Sequence[SSAValue]:
        return self.operands[: self.TENSORS]

    @classmethod
    def build(cls, **fields: Any) -> Self:
        """As xDSL's, but the list of `index` values may be left out."""
        if len(operands := fields.get("operands") or ()) == cls.TENSORS:
            fields["operands"] = [*operands, ()]
        return super().build(**fields)

    def restate(
        self,
        tensors: Sequence[SSAValue],
        offset: Dims | None,
        valid: Dims | None,
        size: Dims | None = None,
    ) -> None:
        """The one way to change what the op reads, or any of its entries."""
        self.properties, values = _entries(offset, valid, size)
        self.operands = [*tensors, *values]

    @classmethod
    def derived_move(
        cls,
        origin: Operation,
        tensors: Sequence[SSAValue],
        result_type: Attribute | None,
        offset: Dims | None = None,
        valid: Dims | None = None,
        size: Dims | None = None,
    ) -> Self:
        """A new op that inherits the attributes and the location of `origin`."""
        properties, values = _entries(offset, valid, size)
        return cls.create(
            operands=[*tensors, *values],
            result_types=() if result_type is None else (result_type,),
            properties=properties,
            attributes=origin.attributes,
            location=origin.location,
        )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, tensors = parser.pos, [parser.parse_unresolved_operand()]
        if cls.TENSORS == 2:
            parser.parse_keyword("into")
            tensors.append(parser.parse_unresolved_operand())

        written: list[SSAValue] = []

        def value() -> Dim:
            written.append(parser.resolve_operand(parser.parse_unresolved_operand(), IndexType()))
            return IndexValue(written[-1])

        entries: dict[str, Dims] = {}
        known = cls.get_irdl_definition().properties
        if "offset" in known:
            parser.parse_keyword("at")
            entries["at"] = parse_dims(parser, value)
        for word in ("valid", "size", "valid") if SIZE in known else ("valid",):
            if word not in entries and parser.parse_optional_keyword(word):
                entries[word] = parse_dims(parser, value)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        types = [parser.parse_type()]
        parser.parse_characters("into" if cls.TENSORS == 2 else "->")
        types.append(parser.parse_type())
        properties, values = _entries(
            entries.get("at"), entries.get("valid"), entries.get("size"), written
        )
        return cls.create(
            operands=[*parser.resolve_operands(tensors, types[: cls.TENSORS], start), *values],
            result_types=types[1:] if cls.get_irdl_definition().results else (),
            properties=properties,
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        for word, tensor in zip((" ", " into "), self.tensors, strict=False):
            printer.print_string(word)
            printer.print_operand(tensor)
        for word, name in ((" at ", "offset"), (" size ", SIZE), (" valid ", "valid")):
            if isinstance(entries := self.properties.get(name), DimsAttr):
                for position, part in enumerate(OPERAND.split(word + format_dims(entries.data))):
                    if position % 2:
                        printer.print_operand(self.indices[int(part)])
                    else:
                        printer.print_string(part)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.operands[0].type)
        printer.print_string(" into " if self.TENSORS == 2 else " -> ")
        printer.print_attribute((self.operands[1] if self.TENSORS == 2 else self.results[0]).type)

    def check_box(self) -> None:
        """The part of verifying that depends on the entries."""

    def verify_(self) -> None:
        for name in NOT_ON_MOVES:
            if name in self.attributes:
                raise VerifyException(f"'{name}' cannot be an attribute of this op")
        _check_elements(self.operands[0], self.results[0] if self.results else self.operands[1])
        self.check_box()


class MoveOp(PlacedOp, TileOp):
    """An assemble, a view or a reshape: a path of these is a dependency between tiles."""

    traits = traits_def(Canonicalized())


def _check_ranks(offset: Dims, tile: PartialShape, destination: PartialShape) -> None:
    if any(shape is not None and len(shape) != len(offset) for shape in (tile, destination)):
        raise ShapeError(
            f"tile {describe(tile)}, destination {describe(destination)} and an offset "
            f"of {len(offset)} entries differ in rank"
        )


def _sized(op: ViewOp | ReshapeOp) -> PartialShape:
    """The result's stated shape, with what `size` says of its `?` axes."""
    shape, size = shape_of(op.result), op.stated_size
    return (
        shape
        if size is None
        else shapes.same(shape, [n if isinstance(n, int) else None for n in size])
    )


def _check_size(op: ViewOp | ReshapeOp) -> None:
    shape, size = shape_of(op.result), op.stated_size
    if size is not None and (shape is None or len(size) != len(shape)):
        raise VerifyException(f"size {readable(size)} and shape {describe(shape)} differ in rank")
    for entry, length in zip(size or (), shape or (), strict=False):
        if bounds(entry)[1] < 0 or length not in (None, entry):
            raise VerifyException(
                f"size {readable(size or ())} does not fit the shape {describe(shape)}"
            )


@irdl_op_definition
class AssembleOp(MoveOp):
    """Gives the destination with the tile written at `offset`. A later write wins.

    `valid` is the part of the tile that is written, by default the tile's own valid shape.
    The rest of the tile may hang over the destination's end.

    %1 = tile.assemble %t into %0 at [0, 2] : tensor<2x2xf32> into tensor<2x4xf32>
    """

    name = "tile.assemble"
    TENSORS: ClassVar = 2

    T: ClassVar = VarConstraint("T", AnyTensor)
    tile = operand_def(AnyTensor)
    destination = operand_def(T)
    index_operands = var_operand_def(IndexType)
    offset = prop_def(DimsAttr)
    result = result_def(T)

    def __init__(
        self,
        tile: SSAValue | Operation,
        destination: SSAValue | Operation,
        offset: DimsLike,
        valid: DimsLike | None = None,
    ) -> None:
        properties, values = _entries(offset, valid)
        super().__init__(
            operands=[tile, destination, values],
            result_types=[SSAValue.get(destination).type],
            properties=properties,
        )

    def result_shape(self, operands: Sequence[PartialShape]) -> PartialShape:
        _check_ranks(self.offset.data, operands[0], operands[1])
        return operands[1]

    def check_box(self) -> None:
        _check_box(self, self.tile, self.destination)


@irdl_op_definition
class ParallelAssembleOp(PlacedOp):
    """The assemble of one iteration of an `scf.forall`, into an output of that loop.

    scf.forall.in_parallel {
      tile.parallel_assemble %t into %out at [%i * 2, 0] : tensor<2x4xf32> into tensor<8x4xf32>
    }
    """

    name = "tile.parallel_assemble"
    TENSORS: ClassVar = 2

    tile = operand_def(AnyTensor)
    destination = operand_def(AnyTensor)
    index_operands = var_operand_def(IndexType)
    offset = prop_def(DimsAttr)

    traits = traits_def(NoMemoryEffect(), InTerminator())

    def check_box(self) -> None:
        parent = self.parent_op()
        if parent is None or parent.name != "scf.forall.in_parallel":
            raise VerifyException("expected it inside an scf.forall.in_parallel")
        _check_ranks(self.offset.data, shape_of(self.tile), shape_of(self.destination))
        _check_box(self, self.tile, self.destination)


@irdl_op_definition
class ViewOp(MoveOp):
    """Reads the box of the result's shape at `offset`. Data outside `valid` is undefined.

    Only the valid part has to lie inside the source. A `?` axis is as long as `size` says,
    and without that runs to the source's end.

    %row = tile.view %t at [2, 0] valid [1, n] : tensor<4x8xf32> -> tensor<1x8xf32>
    """

    name = "tile.view"

    source = operand_def(AnyTensor)
    index_operands = var_operand_def(IndexType)
    offset = prop_def(DimsAttr)
    size = opt_prop_def(DimsAttr, prop_name=SIZE)

    def __init__(
        self,
        source: SSAValue | Operation,
        offset: DimsLike,
        result: Attribute | Iterable[int | None],
        valid: DimsLike | None = None,
        size: DimsLike | None = None,
    ) -> None:
        """`result` is a type, or a shape in the source's memory space."""
        properties, values = _entries(offset, valid, size)
        super().__init__(
            operands=[source, values],
            result_types=[_result_type(SSAValue.get(source), result)],
            properties=properties,
        )

    @property
    def moves_data(self) -> bool:
        """Whether it copies from one stated memory space to another."""
        return _crosses_spaces(self.source, self.result)

    def result_shape(self, operands: Sequence[PartialShape]) -> PartialShape:
        runs_to_end = SIZE not in self.properties
        offset = [n if isinstance(n, int) and runs_to_end else None for n in self.offset.data]
        return shapes.view(operands[0], offset, _sized(self))

    def check_box(self) -> None:
        _check_size(self)
        _check_box(self, self.result, self.source)


def _check_box(op: PlacedOp, tile: SSAValue, tensor: SSAValue) -> None:
    offset, valid = op.offsets, op.stated_valid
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
    index_operands = var_operand_def(IndexType)
    size = opt_prop_def(DimsAttr, prop_name=SIZE)

    def __init__(
        self,
        source: SSAValue | Operation,
        result: Attribute | Iterable[int | None],
        valid: DimsLike | None = None,
        size: DimsLike | None = None,
    ) -> None:
        """`result` is a type, or a shape in the source's memory space."""
        properties, values = _entries(None, valid, size)
        super().__init__(
            operands=[source, values],
            result_types=[_result_type(SSAValue.get(source), result)],
            properties=properties,
        )

    def result_shape(self, operands: Sequence[PartialShape]) -> PartialShape:
        if SIZE in self.properties and None in (_sized(self) or ()):
            return _sized(self)
        return shapes.reshape(operands[0], _sized(self))

    def check_box(self) -> None:
        _check_size(self)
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
    traits = traits_def(ValidShape(lambda op, valids, shapes, results: valids))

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
