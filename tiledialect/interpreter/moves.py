"""Interpreter functions for the ops that move data, ours and the tensor dialect's."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects import tensor
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls
from xdsl.ir import Operation

from tiledialect import shapes
from tiledialect.geometry import Box, Shape, reshape_valid
from tiledialect.interpreter.machine import Machine, machine_of
from tiledialect.interpreter.values import DType, Misfit, Tensor, slices
from tiledialect.ops import AssembleOp, CopyOutOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import constants
from tiledialect.tensors import element_of, shape_of
from tiledialect.upstream.slices import slice_parameters


def undefined(shape: Shape, dtype: DType) -> Tensor:
    return Tensor(np.zeros(shape, dtype), (0,) * len(shape), np.zeros(shape, np.bool_))


def _check_placed(offset: Shape, valid: Shape, shape: Shape) -> None:
    for start, length, size in zip(offset, valid, shape, strict=True):
        if start < 0:
            raise Misfit(f"the offset {list(offset)} is below 0")
        if length and start + length > size:
            raise Misfit(f"the valid part {Box(offset, valid)} leaves the tensor {list(shape)}")


def _read(source: Tensor, where: tuple[Any, ...]) -> Tensor:
    data, mask = source.data[where], None if source.mask is None else source.mask[where]
    mask = None if mask is None or mask.all() else mask
    # A copy of the tile lets the next write to the source go in place.
    if source.owned:
        data, mask = data.copy(), None if mask is None else mask.copy()
    return Tensor(data, data.shape, mask)


def _writable(source: Tensor, in_place: bool) -> Tensor:
    if in_place and source.owned:
        return Tensor(source.data, source.valid, source.mask, owned=True)
    mask = None if source.mask is None else source.mask.copy()
    return Tensor(source.data.copy(), source.valid, mask, owned=True)


def _write(target: Tensor, where: tuple[Any, ...], tile: Tensor) -> None:
    target.data[where] = tile.data
    if target.mask is None and tile.mask is not None:
        target.mask = np.ones(target.shape, np.bool_)
    if target.mask is not None:
        target.mask[where] = True if tile.mask is None else tile.mask


def assemble(tile: Tensor, target: Tensor, offset: Shape, valid: Shape, in_place: bool) -> Tensor:
    _check_placed(offset, valid, target.shape)
    result = _writable(target, in_place)
    if 0 not in valid:
        _write(result, slices(Box(offset, valid)), _read(tile, slices(Box.whole(valid))))
    reached = [length and start + length for start, length in zip(offset, valid, strict=True)]
    result.valid = tuple(map(max, target.valid, reached))
    return result


def _reshaped(source: Tensor, shape: Shape) -> Tensor:
    if prod(shape) != source.data.size:
        raise Misfit(f"{list(source.shape)} and {list(shape)} differ in their number of elements")
    source.owned = False
    mask = None if source.mask is None else source.mask.reshape(shape)
    return Tensor(source.data.reshape(shape), shape, mask)


def _filled_in(machine: Machine, op: Operation, sizes: Sequence[Tensor]) -> Shape:
    """The result's shape, with operands for its `?` axes."""
    given = iter([machine.domain.integer(size, 4) for size in sizes])
    shape = tuple([next(given, -1) if n is None else n for n in shape_of(op.results[0]) or ()])
    if min(shape, default=0) < 0:
        raise Misfit("a `?` axis has no size, or a negative one")
    return machine.reserve(op, shape)


def _strided(
    machine: Machine,
    op: tensor.ExtractSliceOp | tensor.InsertSliceOp,
    indices: Sequence[Tensor],
    shape: Shape,
) -> tuple[tuple[Any, ...], Shape]:
    offsets, sizes, strides = slice_parameters(op, [machine.domain.integer(i, 4) for i in indices])
    if not len(offsets) == len(sizes) == len(strides) == len(shape) or min(strides, default=1) < 1:
        raise Misfit("the offsets, sizes and strides do not describe a slice")
    spans = tuple(
        [size and (size - 1) * step + 1 for size, step in zip(sizes, strides, strict=True)]
    )
    _check_placed(offsets, spans, shape)
    return (*map(slice, offsets, Box(offsets, spans).end, strides), ...), sizes


@register_impls
class MoveFunctions(InterpreterFunctions):
    @impl(ViewOp)
    def view(self, interpreter: Interpreter, op: ViewOp, args: PythonValues) -> PythonValues:
        machine, source = machine_of(interpreter), args[0]
        offset = machine.numbers(op.offset.data)
        sizes = shapes.view(source.shape, offset, shape_of(op.result)) or ()
        shape = machine.reserve(op, tuple([size or 0 for size in sizes]))
        if op.stated_valid is None:
            held = zip(source.valid, offset, shape, strict=True)
            valid = tuple([min(max(length - start, 0), size) for length, start, size in held])
        else:
            valid = machine.numbers(op.stated_valid)
        _check_placed(offset, valid, source.shape)
        result = _read(source, slices(Box(offset, shape)))
        if result.shape != shape:
            padded = undefined(shape, source.data.dtype)
            _write(padded, slices(Box.whole(result.shape)), result)
            result = padded
        return (result.limited_to(valid),)

    @impl(AssembleOp)
    def assemble(
        self, interpreter: Interpreter, op: AssembleOp, args: PythonValues
    ) -> PythonValues:
        machine, (tile, target) = machine_of(interpreter), args
        op.result_shape([tile.shape, target.shape])
        if op.stated_valid is not None:
            tile = tile.limited_to(machine.numbers(op.stated_valid))
        if not (in_place := machine.is_last_use(op, op.destination)):
            machine.reserve(op, target.shape)
        return (assemble(tile, target, machine.numbers(op.offset.data), tile.valid, in_place),)

    @impl(ReshapeOp)
    def reshape(self, interpreter: Interpreter, op: ReshapeOp, args: PythonValues) -> PythonValues:
        machine, source = machine_of(interpreter), args[0]
        shape = machine.result_shape(op, args)
        valid = op.stated_valid
        valid = reshape_valid(source.valid, source.shape, shape) if valid is None else valid
        return (_reshaped(source, shape).limited_to(machine.numbers(valid)),)

    @impl(CopyOutOp)
    def copy_out(self, interpreter: Interpreter, op: CopyOutOp, args: PythonValues) -> PythonValues:
        machine_of(interpreter).result_shape(op, args)
        return (machine_of(interpreter).restated(op.result, _writable(args[0], in_place=False)),)

    @impl(tensor.CastOp)
    def cast(self, interpreter: Interpreter, op: tensor.CastOp, args: PythonValues) -> PythonValues:
        shapes.same(shape_of(op.dest), args[0].shape)
        return (machine_of(interpreter).restated(op.dest, args[0].limited_to(args[0].valid)),)

    @impl(tensor.EmptyOp)
    def empty(
        self, interpreter: Interpreter, op: tensor.EmptyOp, args: PythonValues
    ) -> PythonValues:
        machine = machine_of(interpreter)
        result = undefined(
            _filled_in(machine, op, args), machine.domain.dtype(element_of(op.tensor))
        )
        result.owned = True
        return (machine.restated(op.tensor, result),)

    @impl(tensor.DimOp)
    def dim(self, interpreter: Interpreter, op: tensor.DimOp, args: PythonValues) -> PythonValues:
        source, axis = args[0], machine_of(interpreter).domain.integer(args[1], 1)
        if not 0 <= axis < len(source.shape):
            raise Misfit(f"{list(source.shape)} has no axis {axis}")
        return (Tensor.of(np.int64(source.shape[axis])),)

    @impl(tensor.ExtractSliceOp)
    def extract_slice(
        self, interpreter: Interpreter, op: tensor.ExtractSliceOp, args: PythonValues
    ) -> PythonValues:
        machine, (source, *indices) = machine_of(interpreter), args
        where, sizes = _strided(machine, op, indices, source.shape)
        dynamic = [
            n for n, static in zip(sizes, op.static_sizes.get_values(), strict=True) if static < 0
        ]
        shape = _filled_in(machine, op, list(map(Tensor.of, dynamic)))
        return (machine.received(op.result, _reshaped(_read(source, where), shape)),)

    @impl(tensor.InsertSliceOp)
    def insert_slice(
        self, interpreter: Interpreter, op: tensor.InsertSliceOp, args: PythonValues
    ) -> PythonValues:
        machine, (tile, target, *indices) = machine_of(interpreter), args
        where, sizes = _strided(machine, op, indices, target.shape)
        result = _writable(target, machine.is_last_use(op, op.dest))
        _write(result, where, _reshaped(tile, sizes))
        result.valid = result.shape
        return (machine.restated(op.result, result),)

    def upstream_reshape(
        self, interpreter: Interpreter, op: Operation, args: PythonValues
    ) -> PythonValues:
        machine, source = machine_of(interpreter), args[0]
        shape = constants(shapes.reshape(source.shape, shape_of(op.results[0])) or ())  # type: ignore[arg-type]
        return (machine.received(op.results[0], _reshaped(source, shape or ())),)

    tensor_reshape = impl(tensor.ReshapeOp)(upstream_reshape)
    collapse_shape = impl(tensor.CollapseShapeOp)(upstream_reshape)
    expand_shape = impl(tensor.ExpandShapeOp)(upstream_reshape)
