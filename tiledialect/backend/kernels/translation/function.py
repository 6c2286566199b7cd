"""Translates a function for one layout of its inputs."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tiledialect.backend.kernels.sizes import Variable
from tiledialect.backend.kernels.statements import Check, Function, Input, Result
from tiledialect.backend.kernels.terms import TRUE, Buffer, const, load
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.control import Translator
from tiledialect.backend.kernels.translation.elements import type_of
from tiledialect.backend.kernels.translation.values import Value
from tiledialect.runtime.elements import Array, dtype_of
from tiledialect.runtime.faults import Fault, located
from tiledialect.shapes import ShapeError
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Expr, ExprError, leaves
from tiledialect.symbolic.products import product
from tiledialect.tensors import element_of, shape_of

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


def _translated(
    builder: Builder, op: FuncOp, inputs: list[Input], equal: Mapping[Dim, Dim]
) -> Function:
    arguments = []
    for buffer, own, strides in inputs:
        shape = tuple([equal.get(size, size) for size in own])
        buffer.count = product(shape)
        place = Affine.dense(shape) if strides is None else Affine.of(0, dict(enumerate(strides)))
        arguments.append(Value.of(load(buffer, place), shape))
    function = Function(op, inputs, builder.block)
    values = Translator(builder).function(op, arguments)
    for value, type in zip(values, op.function_type.outputs, strict=True):
        value = value if value.is_whole else builder.shared(value)
        data = builder.buffer(
            value.defined.select(value.data, const(0, value.data.type)), value.shape
        )
        mask = None if value.mask is TRUE else builder.buffer(value.defined, value.shape)
        element = getattr(type, "element_type", type) if type.name.endswith("tensor") else type
        function.results.append(Result(dtype_of(element), value.shape, value.valid, data, mask))
    return function


def _equal_inputs(builder: Builder, inputs: Sequence[Input]) -> tuple[dict[Dim, Dim], list[Check]]:
    """The `?` sizes that every run requires to equal another size, and the checks that do so."""
    sizes = {size for each in inputs for size in each.shape if not isinstance(size, int)}
    equal: dict[Dim, Dim] = {}
    checks = []
    for size, other, check in builder.equal_sizes:
        is_early = all(
            not isinstance(dim, Expr) or sizes >= set(leaves(dim))
            for part in (check.holds, *check.message)
            if isinstance(part, tuple)
            for dim in part
        )
        old, new = equal.get(size, size), equal.get(other, other)
        old, new = (new, old) if isinstance(old, int) else (old, new)
        if is_early and old != new and old in sizes and (isinstance(new, int) or new in sizes):
            equal = {key: new if value == old else value for key, value in equal.items()} | {
                old: new
            }
            checks.append(check)
    return equal, checks


def translate(
    op: FuncOp,
    layouts: Sequence[Layout],
    constants: dict[Operation, Array | None],
    has_holes: bool = True,
    builder: type[Builder] = Builder,
) -> Function:
    """Raises TileError. `constants` keeps decoded data from one layout to the next.

    Without `has_holes`, the caller knows that every element is written before it is read, and
    that views stay inside their tensors. No tensor then gets a mask, whatever can be proved.
    """
    try:
        inputs, first = _inputs(op, layouts), builder(op, constants, has_holes)
        function = _translated(first, op, inputs, {})
        equal, checks = _equal_inputs(first, inputs)
        if not equal:
            return function
        # With one name for equal sizes, tiles are seen to be inside their tensors and to fill them.
        second = builder(op, constants, has_holes)
        second.block += checks
        return _translated(second, op, inputs, equal)
    except (Fault, ExprError, ShapeError) as fault:
        raise located(op, fault) from None
