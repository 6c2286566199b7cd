"""The ops that compute, one class a family.

A family says how its result's shape follows from its operands', and which loop runs along each
operand axis. Valid shapes, tiling and lowering all follow from those loops.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar, TypeAlias, TypeVar

from xdsl.dialects.builtin import (
    BoolAttr,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    f64,
    i1,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    MessageConstraint,
    ParsePropInAttrDict,
    VerificationContext,
    base,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
)
from xdsl.utils.exceptions import VerifyException

from tiledialect import shapes
from tiledialect.diagnostics import counted
from tiledialect.geometry.iteration import Access, Index, IterationSpace, LoopKind, along
from tiledialect.geometry.valid import concat_offsets, join_valid, loop_valid
from tiledialect.interfaces import Tile, Tiling, ValidShape, same_op
from tiledialect.ops import TileOp
from tiledialect.shapes import PartialShape, ShapeError, normalize_axes
from tiledialect.symbolic.expr import Dim, Dims, minimum
from tiledialect.tensors import (
    AnyTensor,
    ElementKind,
    element_bits,
    element_kind,
    element_of,
    running_element,
    shape_of,
    static_shape,
    tensor_type,
)

# This has the loop along each axis of each operand. Loop i < rank is axis i of the result, and
# the others are reduced. An operand axis of size 1 stretches along a longer loop.
LoopsOfAxes: TypeAlias = list[tuple[int, ...]]
Parameter: TypeAlias = bool | int | float | str | Sequence[int] | Attribute

FLOATS: tuple[ElementKind, ...] = ("float",)
NUMBERS: tuple[ElementKind, ...] = ("float", "signed", "unsigned")
NUMBERS_AND_BOOL: tuple[ElementKind, ...] = (*NUMBERS, "bool")
ANYTHING: tuple[ElementKind, ...] = (*NUMBERS_AND_BOOL, "other")
PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge")

_Attribute = TypeVar("_Attribute", bound=Attribute)
_Number = base(IntegerAttr) | base(FloatAttr)
_Integers = DenseArrayBase.constr(i64)


class _Written(MessageConstraint[_Attribute]):
    """Constrains a parameter. xDSL's own error would name neither the parameter nor its syntax."""

    def verify(self, attr: Attribute, constraint_context: VerificationContext) -> None:
        try:
            self.constr.verify(attr, constraint_context)
        except VerifyException:
            name = self.message.partition(" ")[0]
            raise VerifyException(f"'{name}' must be like `{self.message}`, not {attr}") from None


def _as_attribute(value: Parameter) -> Attribute:
    if isinstance(value, Attribute):
        return value
    if isinstance(value, bool):
        return BoolAttr.from_bool(value)
    if isinstance(value, int):
        return IntegerAttr(value, i64)
    if isinstance(value, float):
        return FloatAttr(value, f64)
    return StringAttr(value) if isinstance(value, str) else DenseArrayBase.from_list(i64, value)


def _trailing(count: int, rank: int) -> tuple[int, ...]:
    return tuple(range(rank - count, rank))


class ComputeOp(TileOp):
    """Takes and gives whole values. As it stands, it is elementwise with numpy's broadcasting.

    %r = tile.add %a, %b : (tensor<4x1xf32>, tensor<3xf32>) -> tensor<4x3xf32>
    """

    ARITY: ClassVar[int | None] = 1
    KINDS: ClassVar[tuple[ElementKind, ...]] = NUMBERS_AND_BOOL
    ONLY_MOVES: ClassVar[bool] = False
    LAYOUT: ClassVar[tuple[str, ...]] = ()
    """These parameters say where elements go, and not what is computed from them."""

    inputs = var_operand_def(AnyTensor)

    irdl_options = (ParsePropInAttrDict(),)
    traits = traits_def(
        Tiling(
            lambda op: op.iteration_space(),
            lambda op, tile: op.on_tile(tile),
            lambda op: False,
            lambda op: "shape" in op.LAYOUT,
        ),
        ValidShape(
            lambda op, valids, shapes, results: [op.valid_shape(valids, shapes, results[0])]
        ),
    )
    assembly_format = "$inputs attr-dict `:` functional-type($inputs, $result)"

    def __init__(
        self,
        *inputs: SSAValue | Operation,
        element: Attribute | None = None,
        **parameters: Parameter,
    ) -> None:
        """Infers the result type, as in `ReduceSumOp(x, axes=[-1], keepdims=True)`."""
        values = [SSAValue.get(value) for value in inputs]
        self.properties = {name: _as_attribute(value) for name, value in parameters.items()}
        shape = self.result_shape([shape_of(value) for value in values])
        result = tensor_type(shape, element or self.result_element(element_of(values[-1])))
        super().__init__(operands=[values], result_types=[result], properties=self.properties)

    @property
    def start(self) -> SSAValue | None:
        """Gives the total that the op continues from, which is its last operand."""
        return None

    def result_shape(self, operands: Sequence[PartialShape]) -> PartialShape:
        if self.ARITY is not None and len(operands) != self.ARITY:
            raise ShapeError(f"expected {counted(self.ARITY, 'operand')}, but got {len(operands)}")
        return self.rule(*operands)

    def rule(self, *operands: PartialShape) -> PartialShape:
        return shapes.elementwise(*operands)

    def loops(self, ranks: Sequence[int], rank: int) -> LoopsOfAxes:
        return [_trailing(count, rank) for count in ranks]

    def iteration_space(self) -> IterationSpace:
        operands = [shape_of(value) or () for value in self.inputs]
        result = shape_of(self.result) or ()
        loops = self.loops(list(map(len, operands[: self.ARITY])), len(result))
        count = max([len(result), *[loop + 1 for axes in loops for loop in axes]])
        kinds: list[LoopKind] = [
            "parallel" if i < len(result) else "reducing" for i in range(count)
        ]
        accesses: list[Access] = []
        for shape, axes in zip(operands[: self.ARITY], loops, strict=True):
            pairs = list(zip(shape, axes, strict=True))
            stretched = {i for size, i in pairs if i < len(result) and size == 1 != result[i]}
            accesses.append(tuple([Index() if i in stretched else Index.along(i) for i in axes]))
            # A `?` may turn out to be 1, and stretch.
            for size, loop in pairs:
                if size is None and loop < len(result):
                    if result[loop] is not None or sum(loop in each for each in loops) > 1:
                        kinds[loop] = "whole"
        unread = frozenset(filter(self.ignores, range(len(operands))))
        results = (along(*range(len(result))),)
        return IterationSpace(tuple(kinds), tuple(accesses), results, unread, (), self.ONLY_MOVES)

    def on_tile(self, tile: Tile) -> Operation:
        return same_op(self, tile)

    def valid_iterations(
        self, valids: Sequence[Dims], shapes: Sequence[Dims], result: Dims
    ) -> dict[int, Dim]:
        """Counts the valid iterations of each loop. The first loops are the result's axes."""
        valids = [shapes[i] if self.ignores(i) else valid for i, valid in enumerate(valids)]
        return loop_valid(valids, shapes, self.loops(list(map(len, shapes)), len(result)), result)

    def valid_shape(self, valids: Sequence[Dims], shapes: Sequence[Dims], result: Dims) -> Dims:
        iterations = self.valid_iterations(valids, shapes, result)
        return tuple([iterations[axis] for axis in range(len(result))])

    def ignores(self, operand: int) -> bool:
        """Whether the result depends on the operand's shape alone."""
        return False

    def result_element(self, element: Attribute) -> Attribute:
        return element

    def may_give(self, element: Attribute, result: Attribute) -> bool:
        return result == self.result_element(element)

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return self.inputs

    def number(self, name: str) -> int | float:
        """Reads a scalar parameter. One that is absent is 1."""
        attribute = self.properties.get(name)
        if isinstance(attribute, IntegerAttr):
            # xDSL stores `true` as -1.
            return abs(attribute.value.data) if attribute.type == i1 else attribute.value.data
        return attribute.value.data if isinstance(attribute, FloatAttr) else 1

    def integers(self, name: str) -> tuple[int, ...]:
        attribute = self.properties.get(name)
        if not isinstance(attribute, DenseArrayBase):
            raise ShapeError(f"'{name}' must be a list of integers")
        return tuple(map(int, attribute.get_values()))

    def verify_(self) -> None:
        for name in self.attributes.keys() & self.get_irdl_definition().properties.keys():
            raise VerifyException(f"'{name}' must be a property, not an attribute")
        element, *others = map(element_of, self.data_operands)
        for other in others:
            if other != element:
                raise VerifyException(f"element types {element} and {other} differ")
        if element_kind(element) not in self.KINDS:
            raise VerifyException(f"elements of type {element} are not supported")
        if not self.may_give(element, result := element_of(self.result)):
            raise VerifyException(f"operands of {element} cannot give a result of {result}")
        for name, value in self.properties.items():
            whole = not isinstance(value, FloatAttr) or value.value.data.is_integer()
            if not whole and element_kind(element) != "float":
                raise VerifyException(f"'{name}' must be a whole number for {element}, not {value}")


class UnaryOp(ComputeOp):
    pass


class BinaryOp(ComputeOp):
    ARITY: ClassVar = 2


class ScalarOp(ComputeOp):
    """%r = tile.muls %a {scalar = 0.125} : (tensor<4xf32>) -> tensor<4xf32>"""

    scalar = prop_def(_Written(_Number, "scalar = 0.5"))


class AccumulatingOp(ComputeOp):
    """May take one more operand, of the result's shape: a total that it continues from.

    So the tiles of a reduced axis can run one after the other, in the order of the whole.
    """

    @property
    def start(self) -> SSAValue | None:
        return self.inputs[-1] if len(self.inputs) - 1 == self.ARITY else None

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return self.inputs[: self.ARITY]

    def result_shape(self, operands: Sequence[PartialShape]) -> PartialShape:
        if len(operands) - 1 != self.ARITY:
            return super().result_shape(operands)
        return shapes.same(self.rule(*operands[:-1]), operands[-1])

    def iteration_space(self) -> IterationSpace:
        space = super().iteration_space()
        start = () if self.start is None else space.results
        return space._replace(operands=space.operands + start, resumes_at=self.ARITY)

    def valid_iterations(
        self, valids: Sequence[Dims], shapes: Sequence[Dims], result: Dims
    ) -> dict[int, Dim]:
        iterations = super().valid_iterations(valids[: self.ARITY], shapes[: self.ARITY], result)
        for axis, entry in enumerate(() if self.start is None else valids[-1]):
            iterations[axis] = (
                iterations[axis] if entry == shapes[-1][axis] else minimum(iterations[axis], entry)
            )
        return iterations

    def verify_(self) -> None:
        super().verify_()
        if self.start is None:
            return
        if (start := element_of(self.start)) != (result := element_of(self.result)):
            raise VerifyException(f"a start of {start} cannot give a result of {result}")
        if start != running_element(start):
            raise VerifyException(f"a start of {start} would round the total; keep it in f32")


class ReduceOp(AccumulatingOp):
    """Reads valid elements only. With none, it gives 0, the least value or the greatest.

    %r = tile.reduce_sum %a {axes = array<i64: -1>, keepdims = true}
        : (tensor<4x3xf32>) -> tensor<4x1xf32>
    """

    LAYOUT: ClassVar = ("axes", "keepdims")

    axes = prop_def(_Written(_Integers, "axes = array<i64: 0, -1>"))
    keepdims = opt_prop_def(_Written[BoolAttr](BoolAttr, "keepdims = true"))

    @property
    def keeps_axes(self) -> bool:
        return bool(self.properties.get("keepdims"))

    def rule(self, *operands: PartialShape) -> PartialShape:
        return shapes.reduce(operands[0], self.integers("axes"), self.keeps_axes)

    def loops(self, ranks: Sequence[int], rank: int) -> LoopsOfAxes:
        reduced = normalize_axes(self.integers("axes"), ranks[0])
        kept = [axis for axis in range(ranks[0]) if self.keeps_axes or axis not in reduced]
        return [
            tuple(
                rank + reduced.index(axis) if axis in reduced else kept.index(axis)
                for axis in range(ranks[0])
            )
        ]

    def may_give(self, element: Attribute, result: Attribute) -> bool:
        return result in (element, running_element(element))


_Family = TypeVar("_Family", bound=ComputeOp)


def _member(
    family: type[_Family], name: str, kinds: tuple[ElementKind, ...] = NUMBERS_AND_BOOL
) -> type[_Family]:
    fields = {"name": f"tile.{name}", "KINDS": kinds, "__annotations__": {"KINDS": ClassVar}}
    fields["__module__"] = __name__
    return irdl_op_definition(type(name.title().replace("_", "") + "Op", (family,), fields))


ExpOp = _member(UnaryOp, "exp", FLOATS)
LogOp = _member(UnaryOp, "log", FLOATS)
SqrtOp = _member(UnaryOp, "sqrt", FLOATS)
RsqrtOp = _member(UnaryOp, "rsqrt", FLOATS)
SigmoidOp = _member(UnaryOp, "sigmoid", FLOATS)
TanhOp = _member(UnaryOp, "tanh", FLOATS)
ErfOp = _member(UnaryOp, "erf", FLOATS)
GeluOp = _member(UnaryOp, "gelu", FLOATS)
SinOp = _member(UnaryOp, "sin", FLOATS)
CosOp = _member(UnaryOp, "cos", FLOATS)
NegOp = _member(UnaryOp, "neg", NUMBERS)
AbsOp = _member(UnaryOp, "abs", NUMBERS)
ReluOp = _member(UnaryOp, "relu", NUMBERS)
AddOp = _member(BinaryOp, "add")
SubOp = _member(BinaryOp, "sub", NUMBERS)
MulOp = _member(BinaryOp, "mul")
DivOp = _member(BinaryOp, "div", NUMBERS)
MaximumOp = _member(BinaryOp, "maximum")
MinimumOp = _member(BinaryOp, "minimum")
PowOp = _member(BinaryOp, "pow", NUMBERS)
AddsOp = _member(ScalarOp, "adds")
MulsOp = _member(ScalarOp, "muls")
ReduceSumOp = _member(ReduceOp, "reduce_sum")
ReduceMaxOp = _member(ReduceOp, "reduce_max")
ReduceMinOp = _member(ReduceOp, "reduce_min")


@irdl_op_definition
class CastOp(ComputeOp):
    """Converts to the result's element type. Floats go to integers by truncation."""

    name = "tile.cast"

    def may_give(self, element: Attribute, result: Attribute) -> bool:
        return element_kind(result) in self.KINDS


@irdl_op_definition
class CompareOp(ComputeOp):
    """%m = tile.compare %a, %b {predicate = "lt"} : (tensor<4xf32>, tensor<f32>) -> tensor<4xi1>"""

    name = "tile.compare"
    ARITY: ClassVar = 2

    predicate = prop_def(_Written(StringAttr, 'predicate = "lt"'))

    def result_element(self, element: Attribute) -> Attribute:
        return i1

    def verify_(self) -> None:
        super().verify_()
        if self.predicate.data not in PREDICATES:
            choices = ", ".join(PREDICATES)
            raise VerifyException(f"the predicate must be one of {choices}, not {self.predicate}")


@irdl_op_definition
class SelectOp(ComputeOp):
    """Takes the second operand where the first is true, else the third."""

    name = "tile.select"
    ARITY: ClassVar = 3
    KINDS: ClassVar = ANYTHING

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return self.inputs[1:]

    def verify_(self) -> None:
        if (condition := element_of(self.inputs[0])) != i1:
            raise VerifyException(f"the condition must have elements of i1, not {condition}")
        super().verify_()


@irdl_op_definition
class AddrOp(ComputeOp):
    """Gives `beta * x + alpha * outer(u, v)`. With `beta = 0` the values of x are ignored.

    %r = tile.addr %x, %u, %v {beta = 0.5}
        : (tensor<4x3xf32>, tensor<4xf32>, tensor<3xf32>) -> tensor<4x3xf32>
    """

    name = "tile.addr"
    ARITY: ClassVar = 3

    beta = opt_prop_def(_Written(_Number, "beta = 0.5"))
    alpha = opt_prop_def(_Written(_Number, "alpha = 0.5"))

    def rule(self, *operands: PartialShape) -> PartialShape:
        return shapes.addr(*operands)

    def loops(self, ranks: Sequence[int], rank: int) -> LoopsOfAxes:
        return [_trailing(ranks[0], 2), (0,), (1,)]

    def ignores(self, operand: int) -> bool:
        return operand == 0 and self.number("beta") == 0


@irdl_op_definition
class TransposeOp(ComputeOp):
    """Axis i of the result is axis `perm[i]` of the operand."""

    name = "tile.transpose"
    KINDS: ClassVar = ANYTHING
    ONLY_MOVES: ClassVar = True
    LAYOUT: ClassVar = ("perm",)

    perm = prop_def(_Written(_Integers, "perm = array<i64: 1, 0>"))

    def rule(self, *operands: PartialShape) -> PartialShape:
        return shapes.transpose(operands[0], self.integers("perm"))

    def loops(self, ranks: Sequence[int], rank: int) -> LoopsOfAxes:
        perm = normalize_axes(self.integers("perm"), rank)
        return [tuple(map(perm.index, range(rank)))]


@irdl_op_definition
class BroadcastOp(ComputeOp):
    """Stretches the operand to `shape`."""

    name = "tile.broadcast"
    KINDS: ClassVar = ANYTHING
    ONLY_MOVES: ClassVar = True
    LAYOUT: ClassVar = ("shape",)

    shape = prop_def(_Written(_Integers, "shape = array<i64: 4, 8>"))

    def rule(self, *operands: PartialShape) -> PartialShape:
        return shapes.broadcast(operands[0], self.integers("shape"))

    def on_tile(self, tile: Tile) -> Operation:
        small = same_op(self, tile)
        small.properties["shape"] = _as_attribute(static_shape(small.results[0]) or ())
        return small


@irdl_op_definition
class ConcatOp(ComputeOp):
    """Joins the operands, padding included, along `axis`. It acts as one assemble for each."""

    name = "tile.concat"
    ARITY: ClassVar = None
    KINDS: ClassVar = ANYTHING
    ONLY_MOVES: ClassVar = True
    LAYOUT: ClassVar = ("axis",)

    axis = prop_def(_Written(base(IntegerAttr), "axis = 0"))

    def rule(self, *operands: PartialShape) -> PartialShape:
        return shapes.concat(operands, int(self.number("axis")))

    def joined_axis(self, rank: int) -> int:
        return int(self.number("axis")) % rank

    def joined_shape(self, shapes: Sequence[Dims]) -> Dims:
        axis = self.joined_axis(len(shapes[0]))
        return (*shapes[0][:axis], sum(each[axis] for each in shapes), *shapes[0][axis + 1 :])

    def offsets(self, shapes: Sequence[Dims]) -> list[Dims]:
        """Says where each operand lies in the result."""
        return concat_offsets(shapes, self.joined_axis(len(shapes[0])))

    def iteration_space(self) -> IterationSpace:
        operands = [shape_of(value) or () for value in self.inputs]
        rank = len(operands[0])
        axis, every = self.joined_axis(rank), along(*range(rank))
        lengths = [shape[axis] for shape in operands]
        kinds: list[LoopKind] = ["parallel"] * rank
        if None in lengths:
            kinds[axis] = "whole"
        starts = accumulate([length or 0 for length in lengths[:-1]], initial=0)
        joined = [
            None if None in lengths else Index(((axis, 1),), -start, clipped=True)
            for start in starts
        ]
        accesses = tuple([(*every[:axis], index, *every[axis + 1 :]) for index in joined])
        return IterationSpace(tuple(kinds), accesses, (every,), only_moves=True)

    def valid_iterations(
        self, valids: Sequence[Dims], shapes: Sequence[Dims], result: Dims
    ) -> dict[int, Dim]:
        writes = zip(valids, self.offsets(shapes), strict=True)
        return dict(enumerate(join_valid((0,) * len(result), writes)))


@irdl_op_definition
class MatmulOp(AccumulatingOp):
    """Is `numpy.matmul` over the valid part of the contracted axis. The result may be wider."""

    name = "tile.matmul"
    ARITY: ClassVar = 2

    def rule(self, *operands: PartialShape) -> PartialShape:
        return shapes.matmul(*operands)

    def loops(self, ranks: Sequence[int], rank: int) -> LoopsOfAxes:
        lhs, rhs = ranks
        batch = rank - (lhs > 1) - (rhs > 1)
        return [
            (*_trailing(lhs - 2, batch), batch, rank) if lhs > 1 else (rank,),
            (*_trailing(rhs - 2, batch), rank, rank - 1) if rhs > 1 else (rank,),
        ]

    def may_give(self, element: Attribute, result: Attribute) -> bool:
        kinds = {element_kind(element), element_kind(result)}
        related = len(kinds) == 1 or kinds == {"signed", "unsigned"}
        return result == element or (related and element_bits(result) > element_bits(element))


COMPUTE_OPS: tuple[type[ComputeOp], ...] = (
    *(ExpOp, LogOp, SqrtOp, RsqrtOp, SigmoidOp, TanhOp, NegOp, AbsOp, ReluOp, CastOp),
    *(ErfOp, GeluOp, SinOp, CosOp),
    *(AddOp, SubOp, MulOp, DivOp, MaximumOp, MinimumOp, PowOp, AddsOp, MulsOp),
    *(CompareOp, SelectOp, AddrOp, ReduceSumOp, ReduceMaxOp, ReduceMinOp),
    *(TransposeOp, BroadcastOp, ConcatOp, MatmulOp),
)
