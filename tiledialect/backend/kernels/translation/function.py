"""Translates a function for one layout of its inputs."""

from collections.abc import Sequence
from typing import TypeAlias

from xdsl.dialects.func import FuncOp
from xdsl.dialects.tensor import CastOp
from xdsl.ir import Attribute, Operation

from tiledialect.analysis.equal_sizes import Axis, RequiredSizes
from tiledialect.analysis.sizes import Sizes
from tiledialect.backend.kernels.sizes import Variable
from tiledialect.backend.kernels.statements import Function, Input, Message, Result
from tiledialect.backend.kernels.terms import TRUE, Buffer, const, load
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.control import Translator
from tiledialect.backend.kernels.translation.elements import type_of
from tiledialect.backend.kernels.translation.values import Value
from tiledialect.runtime.elements import Array, dtype_of
from tiledialect.runtime.faults import Fault, located
from tiledialect.shapes import ShapeError
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, ExprError
from tiledialect.symbolic.products import product
from tiledialect.tensors import element_of, is_tensor, shape_of

# For each axis: "dense" if the whole is row-major, else "unit" for a stride of 1, or "any".
Layout: TypeAlias = tuple[str, ...]


def _inputs(op: FuncOp, layouts: Sequence[Layout]) -> list[Input]:
    inputs = []
    for argument, layout in zip(op.args, layouts, strict=True):
        stated = shape_of(argument) or [None] * len(layout)
        shape = tuple([Variable(0) if size is None else size for size in stated])
        strides = [1 if kind == "unit" else Variable() for kind in layout]
        buffer = Buffer(type_of(element_of(argument)), product(shape))
        inputs.append(Input(buffer, shape, None if "dense" in layout else tuple(strides)))
    return inputs


def _first_reader(op: FuncOp, axes: Sequence[Axis]) -> Operation:
    """Returns the op at which to report that these axes of the arguments have the wrong sizes."""
    sizes = Sizes()
    wanted = {sizes.shape(op.args[position])[axis] for position, axis in axes}
    each: Operation
    for each in op.body.blocks[0].ops:
        tensors = [value for value in each.operands if is_tensor(value)]
        read = {size for value in tensors for size in sizes.shape(value)}
        if wanted <= read and (len(tensors) > 1 or isinstance(each, CastOp)):
            return each
    return op


def _checked_shapes(
    builder: Builder, op: FuncOp, inputs: Sequence[Input], required: RequiredSizes
) -> list[Dims]:
    """Checks the sizes that every run needs to be equal, and gives them one name.

    Tiles are then seen to lie inside their tensors, and equal kernels to be equal.
    """
    shapes = [list(each.shape) for each in inputs]
    for (position, axis), other in required.equal.items():
        own, axes = shapes[position][axis], [(position, axis)]
        shape, place = inputs[position].shape, f"axis {axis} of argument {position}"
        if isinstance(other, int):
            size: Dim = other
            problem: Message = ("the shape ", shape, f" does not fit: {place} must be {size}")
        else:
            size, axes = shapes[other[0]][other[1]], [*axes, other]
            rule = f" do not fit: {place} must equal axis {other[1]} of argument {other[0]}"
            problem = ("shapes ", inputs[other[0]].shape, " and ", shape, rule)
        builder.op = _first_reader(op, axes)
        shapes[position][axis] = builder.same([size, own], *problem)
    builder.op = op
    return list(map(tuple, shapes))


def _argument(given: Input, shape: Dims) -> Value:
    given.buffer.count = product(shape)
    if given.strides is None:
        return Value.of(load(given.buffer, Affine.dense(shape)), shape)
    return Value.of(load(given.buffer, Affine.of(0, dict(enumerate(given.strides)))), shape)


def _result(builder: Builder, value: Value, type: Attribute) -> Result:
    """Undefined elements are returned as 0."""
    value = value if value.is_whole else builder.shared(value)
    data = builder.buffer(value.defined.select(value.data, const(0, value.data.type)), value.shape)
    mask = None if value.mask is TRUE else builder.buffer(value.defined, value.shape)
    element = getattr(type, "element_type", type) if type.name.endswith("tensor") else type
    return Result(dtype_of(element), value.shape, value.valid, data, mask)


def translate(
    op: FuncOp,
    layouts: Sequence[Layout],
    constants: dict[Operation, Array | None],
    builder_type: type[Builder] = Builder,
) -> Function:
    """Raises TileError. `constants` keeps decoded data from one layout to the next."""
    try:
        required, inputs = RequiredSizes.of(op), _inputs(op, layouts)
        builder = builder_type(op, constants, required.assumed_by(op))
        shapes = _checked_shapes(builder, op, inputs, required)
        values = Translator(builder).function(op, map(_argument, inputs, shapes))
        results = [
            _result(builder, *pair) for pair in zip(values, op.function_type.outputs, strict=True)
        ]
        return Function(op, inputs, builder.block, results)
    except (Fault, ExprError, ShapeError) as fault:
        raise located(op, fault) from None
