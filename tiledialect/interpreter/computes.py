"""Interpreter functions for the ops that compute: which elements they read and define."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls
from xdsl.ir import Operation

from tiledialect import shapes
from tiledialect.analysis.valid_shapes import valid_trips
from tiledialect.compute_ops import COMPUTE_OPS, BroadcastOp, ComputeOp, ConcatOp, TransposeOp
from tiledialect.geometry import Box, Shape
from tiledialect.geometry.valid import concat_offsets
from tiledialect.interpreter.machine import Machine, machine_of
from tiledialect.interpreter.moves import assemble, undefined
from tiledialect.interpreter.values import Array, Fault, Tensor, dtype_of, slices
from tiledialect.tensors import element_of, is_tensor, static_shape


def _along_loops(array: Array, loops: Sequence[int], trips: Shape, rank: int) -> Array:
    """Gives the array one axis for each loop, and cuts the reduced ones to their valid part."""
    missing = [loop for loop in range(len(trips)) if loop not in loops]
    arranged = array.reshape(array.shape + (1,) * len(missing)).transpose(
        np.argsort([*loops, *missing])
    )
    return np.asarray(arranged[slices(Box.whole(arranged.shape[:rank] + trips[rank:]))])


def _all_defined(masks: Sequence[Array], shape: Shape) -> Array | None:
    return np.broadcast_to(reduce(np.logical_and, masks), shape) if masks else None


def _concat(machine: Machine, op: ConcatOp, operands: Sequence[Tensor], shape: Shape) -> Tensor:
    result = undefined(shape, operands[0].data.dtype)
    offsets = concat_offsets([operand.shape for operand in operands], op.joined_axis(len(shape)))
    for operand, offset in zip(operands, offsets, strict=True):
        result = assemble(operand, result, machine.numbers(offset), operand.valid, in_place=True)
    return result


def _compute(machine: Machine, op: ComputeOp, operands: Sequence[Tensor], shape: Shape) -> Tensor:
    rank, sizes = len(shape), [operand.shape for operand in operands]
    counts = valid_trips(op, [operand.valid for operand in operands], sizes, shape)
    trips = machine.numbers(tuple([counts[loop] for loop in range(len(counts))]))
    arrays, masks = [], []
    for i, (operand, loops) in enumerate(
        zip(operands, op.loops(list(map(len, sizes)), rank), strict=True)
    ):
        arrays.append(_along_loops(operand.data, loops, trips, rank))
        if operand.mask is not None and not op.ignores(i):
            mask = _along_loops(operand.mask, loops, trips, rank)
            masks.append(np.asarray(mask.all(axis=tuple(range(rank, len(trips))))))
        operand.owned = False
    data = (
        arrays[0]
        if isinstance(op, TransposeOp | BroadcastOp)
        else machine.domain.combine(op, arrays, rank)
    )
    return Tensor(np.broadcast_to(data, shape), shape, _all_defined(masks, shape)).limited_to(
        trips[:rank]
    )


class _ComputeFunctions(InterpreterFunctions):
    def compute(self, interpreter: Interpreter, op: ComputeOp, args: PythonValues) -> PythonValues:
        machine = machine_of(interpreter)
        shape = machine.result_shape(op, args)
        if isinstance(op, ConcatOp):
            return (machine.restated(op.result, _concat(machine, op, args, shape)),)
        return (machine.restated(op.result, _compute(machine, op, args, shape)),)

    def upstream(self, interpreter: Interpreter, op: Operation, args: PythonValues) -> PythonValues:
        machine = machine_of(interpreter)
        tensors = [arg for arg, value in zip(args, op.operands, strict=True) if is_tensor(value)]
        shapes.same(*[tensor.shape for tensor in tensors])
        shape = machine.reserve(op, tensors[0].shape if tensors else ())
        valid = tuple(map(min, zip(*[tensor.valid for tensor in tensors], strict=True)))
        mask = _all_defined([arg.mask for arg in args if arg.mask is not None], shape)
        for tensor in tensors:
            tensor.owned = False
        return tuple(
            machine.restated(result, Tensor(np.asarray(data), shape, mask).limited_to(valid))
            for result, data in zip(
                op.results, machine.domain.upstream(op, [a.data for a in args]), strict=True
            )
        )

    @impl(arith.ConstantOp)
    def constant(
        self, interpreter: Interpreter, op: arith.ConstantOp, args: PythonValues
    ) -> PythonValues:
        machine, attribute = machine_of(interpreter), op.value
        shape = machine.reserve(op, static_shape(op.result) or ())
        values: Any
        if isinstance(attribute, DenseIntOrFPElementsAttr):
            values = np.array(attribute.get_values())
        elif isinstance(attribute, IntegerAttr | FloatAttr):
            values = np.array(attribute.value.data)
        else:
            raise Fault("only numbers and dense elements can be constants")
        if values.size != np.prod(shape):
            raise Fault("only real numbers can be constants")
        numbers = values.astype(dtype_of(element_of(op.result))).reshape(shape)
        data = machine.domain.constant(numbers, is_tensor(op.result))
        return (machine.received(op.result, Tensor.of(data)),)


_UPSTREAM_OPS = [
    op for op in (*arith.Arith.operations, *math.Math.operations) if op is not arith.ConstantOp
]

# One function serves a whole family, but xDSL looks functions up by the op's own class.
ComputeFunctions: type[InterpreterFunctions] = register_impls(
    type(
        "ComputeFunctions",
        (_ComputeFunctions,),
        {op.name: impl(op)(_ComputeFunctions.compute) for op in COMPUTE_OPS}
        | {op.name: impl(op)(_ComputeFunctions.upstream) for op in _UPSTREAM_OPS},
    )
)
