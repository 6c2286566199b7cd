"""Interpreter functions for the ops that move data."""

from math import prod
from typing import Any

import numpy as np
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls

from tiledialect import shapes
from tiledialect.geometry import Box, Shape, clamp_valid, reshape_valid
from tiledialect.interpreter.machine import Machine, machine_of
from tiledialect.ops import AssembleOp, CopyOutOp, PlacedOp, ReshapeOp, ViewOp
from tiledialect.runtime.elements import DType
from tiledialect.runtime.faults import Misfit
from tiledialect.runtime.tensors import Tensor, slices
from tiledialect.tensors import shape_of


def undefined(shape: Shape, dtype: DType) -> Tensor:
    return Tensor(np.zeros(shape, dtype), (0,) * len(shape), np.zeros(shape, np.bool_))


def _check_placed(offset: Shape, valid: Shape, shape: Shape) -> None:
    for start, length, size in zip(offset, valid, shape, strict=True):
        if start < 0:
            raise Misfit(f"the offset {list(offset)} is below 0")
        if length and start + length > size:
            raise Misfit(f"the valid part {Box(offset, valid)} leaves the tensor {list(shape)}")


def read(source: Tensor, where: tuple[Any, ...]) -> Tensor:
    data, mask = source.data[where], None if source.mask is None else source.mask[where]
    mask = None if mask is None or mask.all() else mask
    # A copy of the tile lets the next write to the source go in place.
    if source.owned:
        data, mask = data.copy(), None if mask is None else mask.copy()
    return Tensor(data, data.shape, mask)


def writable(source: Tensor, in_place: bool) -> Tensor:
    if in_place and source.owned:
        return Tensor(source.data, source.valid, source.mask, owned=True)
    mask = None if source.mask is None else source.mask.copy()
    return Tensor(source.data.copy(), source.valid, mask, owned=True)


def write(target: Tensor, where: tuple[Any, ...], tile: Tensor) -> None:
    target.data[where] = tile.data
    if target.mask is None and tile.mask is not None:
        target.mask = np.ones(target.shape, np.bool_)
    if target.mask is not None:
        target.mask[where] = True if tile.mask is None else tile.mask


def assemble(tile: Tensor, target: Tensor, offset: Shape, valid: Shape, in_place: bool) -> Tensor:
    _check_placed(offset, valid, target.shape)
    result = writable(target, in_place)
    if 0 not in valid:
        write(result, slices(Box(offset, valid)), read(tile, slices(Box.whole(valid))))
    reached = [length and start + length for start, length in zip(offset, valid, strict=True)]
    result.valid = tuple(map(max, target.valid, reached))
    return result


def reshaped(source: Tensor, shape: Shape) -> Tensor:
    if prod(shape) != source.data.size:
        raise Misfit(f"{list(source.shape)} and {list(shape)} differ in their number of elements")
    source.owned = False
    mask = None if source.mask is None else source.mask.reshape(shape)
    return Tensor(source.data.reshape(shape), shape, mask)


def _stated_shape(machine: Machine, op: ViewOp | ReshapeOp) -> Shape | None:
    if op.stated_size is None:
        return None
    if min(shape := machine.numbers(op.stated_size), default=0) < 0:
        raise Misfit(f"the size {list(shape)} is below 0")
    return machine.reserve(op, shape)


def assembled(
    machine: Machine, op: PlacedOp, tile: Tensor, target: Tensor, in_place: bool
) -> Tensor:
    if not len(tile.shape) == len(target.shape) == len(op.offsets):
        raise Misfit(f"{list(tile.shape)}, {list(target.shape)} and the offset differ in rank")
    if op.stated_valid is not None:
        tile = tile.limited_to(machine.numbers(op.stated_valid))
    if not in_place:
        machine.reserve(op, target.shape)
    return assemble(tile, target, machine.numbers(op.offsets), tile.valid, in_place)


@register_impls
class TileMoveFunctions(InterpreterFunctions):
    @impl(ViewOp)
    def view(self, interpreter: Interpreter, op: ViewOp, args: PythonValues) -> PythonValues:
        machine, source = machine_of(interpreter), args[0]
        offset = machine.numbers(op.offsets)
        sizes = shapes.view(source.shape, offset, _stated_shape(machine, op) or shape_of(op.result))
        shape = machine.reserve(op, tuple([size or 0 for size in sizes or ()]))
        stated = op.stated_valid
        valid = machine.numbers(
            clamp_valid(source.valid, offset, shape) if stated is None else stated
        )
        _check_placed(offset, valid, source.shape)
        result = read(source, slices(Box(offset, shape)))
        if result.shape != shape:
            padded = undefined(shape, source.data.dtype)
            write(padded, slices(Box.whole(result.shape)), result)
            result = padded
        return (result.limited_to(valid),)

    @impl(AssembleOp)
    def assemble(
        self, interpreter: Interpreter, op: AssembleOp, args: PythonValues
    ) -> PythonValues:
        machine = machine_of(interpreter)
        return (assembled(machine, op, args[0], args[1], machine.is_last_use(op, op.destination)),)

    @impl(ReshapeOp)
    def reshape(self, interpreter: Interpreter, op: ReshapeOp, args: PythonValues) -> PythonValues:
        machine, source = machine_of(interpreter), args[0]
        result = reshaped(source, _stated_shape(machine, op) or machine.result_shape(op, args))
        valid = op.stated_valid
        valid = reshape_valid(source.valid, source.shape, result.shape) if valid is None else valid
        return (result.limited_to(machine.numbers(valid)),)

    @impl(CopyOutOp)
    def copy_out(self, interpreter: Interpreter, op: CopyOutOp, args: PythonValues) -> PythonValues:
        machine_of(interpreter).result_shape(op, args)
        return (machine_of(interpreter).restated(op.result, writable(args[0], in_place=False)),)
