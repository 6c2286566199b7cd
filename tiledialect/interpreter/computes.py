"""Interpreter functions for the ops that compute: which elements they read and define."""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np
from xdsl.dialects import arith
from xdsl.interpreter import Interpreter, PythonValues
from xdsl.ir import Operation

from tiledialect import shapes
from tiledialect.compute_ops import COMPUTE_OPS, ComputeOp, ConcatOp
from tiledialect.geometry import Box, Shape
from tiledialect.interpreter.bodies import AFFINE, Elements, affine, selected
from tiledialect.interpreter.deadline import PRODUCTS_PER_SECOND
from tiledialect.interpreter.machine import Machine, functions_for, machine_of
from tiledialect.interpreter.moves import assemble, undefined
from tiledialect.runtime.constants import stored
from tiledialect.runtime.elements import Array
from tiledialect.runtime.faults import Fault
from tiledialect.runtime.tensors import Tensor, slices
from tiledialect.tensors import is_tensor, static_shape
from tiledialect.upstream.ops import class_of
from tiledialect.upstream.syntax.scalar import ELEMENTWISE
from tiledialect.upstream.traits import valid_results


def _along_loops(array: Array, loops: Sequence[int], iterations: Shape, rank: int) -> Array:
    """Gives the array one axis for each loop, and cuts the reduced ones to their valid part."""
    missing = [loop for loop in range(len(iterations)) if loop not in loops]
    arranged = array.reshape(array.shape + (1,) * len(missing)).transpose(
        np.argsort([*loops, *missing])
    )
    return np.asarray(arranged[slices(Box.whole(arranged.shape[:rank] + iterations[rank:]))])


def _all_defined(masks: Sequence[Array], shape: Shape) -> Array | None:
    return np.broadcast_to(reduce(np.logical_and, masks), shape) if masks else None


def _compute(machine: Machine, op: ComputeOp, operands: Sequence[Tensor], shape: Shape) -> Tensor:
    rank, sizes = len(shape), [operand.shape for operand in operands]
    counts = op.valid_iterations([operand.valid for operand in operands], sizes, shape)
    iterations = machine.numbers(tuple([counts[loop] for loop in range(len(counts))]))
    arrays, masks = [], []
    for i, loops in enumerate(op.loops(list(map(len, sizes[: op.ARITY])), rank)):
        operand = operands[i]
        arrays.append(_along_loops(operand.data, loops, iterations, rank))
        if operand.mask is not None and not op.ignores(i):
            mask = _along_loops(operand.mask, loops, iterations, rank)
            masks.append(np.asarray(mask.all(axis=tuple(range(rank, len(iterations))))))
        operand.owned = False
    for start in operands[len(arrays) :]:
        arrays.append(start.data)
        masks += [] if start.mask is None else [start.mask]
        start.owned = False
    machine.deadline.check(prod(iterations) / PRODUCTS_PER_SECOND)
    data = arrays[0] if op.ONLY_MOVES else machine.domain.combine(op, arrays, rank)
    return Tensor(np.broadcast_to(data, shape), shape, _all_defined(masks, shape)).limited_to(
        iterations[:rank]
    )


def _tile_op(interpreter: Interpreter, op: ComputeOp, args: PythonValues) -> PythonValues:
    machine = machine_of(interpreter)
    return (
        machine.restated(op.result, _compute(machine, op, args, machine.result_shape(op, args))),
    )


def _concat(interpreter: Interpreter, op: ConcatOp, args: PythonValues) -> PythonValues:
    machine = machine_of(interpreter)
    result = undefined(machine.result_shape(op, args), args[0].data.dtype)
    for operand, offset in zip(args, op.offsets([each.shape for each in args]), strict=True):
        result = assemble(operand, result, machine.numbers(offset), operand.valid, in_place=True)
    return (machine.restated(op.result, result),)


def _elementwise(interpreter: Interpreter, op: Operation, args: PythonValues) -> PythonValues:
    machine = machine_of(interpreter)
    if any(value.type.name == "vector" for value in op.results):
        return machine.run_unknown(op, args)
    tensors = [arg for arg, value in zip(args, op.operands, strict=True) if is_tensor(value)]
    shapes.same(*[tensor.shape for tensor in tensors])
    shape = machine.reserve(op, tensors[0].shape if tensors else ())
    valid = tuple(map(min, zip(*[tensor.valid for tensor in tensors], strict=True)))
    mask = _all_defined([arg.mask for arg in args if arg.mask is not None], shape)
    for tensor in tensors:
        tensor.owned = False
    arrays = [arg.data for arg in args]
    if isinstance(op, arith.SelectOp) and arrays[0].dtype == np.bool_ and not arrays[0].ndim:
        machine.visited.add((op, bool(arrays[0])))
    if isinstance(op, arith.SelectOp) and not is_tensor(op.cond):
        valid = machine.numbers(
            valid_results(op, [a.valid for a in args], [a.shape for a in args], [shape])[0]
        )
        mask = selected(machine, *[Elements(a.data, a.mask) for a in args]).mask
        mask = None if mask is None or mask.all() else np.broadcast_to(mask, shape)
    found = (
        [affine(machine, op, arrays)] if op.name in AFFINE else machine.domain.upstream(op, arrays)
    )
    return tuple(
        machine.restated(result, Tensor(np.asarray(data), shape, mask).limited_to(valid))
        for result, data in zip(op.results, found, strict=True)
    )


def _constant(interpreter: Interpreter, op: arith.ConstantOp, args: PythonValues) -> PythonValues:
    machine = machine_of(interpreter)
    shape = machine.reserve(op, static_shape(op.result) or ())
    if (numbers := stored(op)) is None:
        return machine.run_unknown(op, args)
    if numbers.size not in (1, prod(shape)):
        raise Fault(f"its data has {numbers.size} elements, but its type has {prod(shape)}")
    numbers = numbers.reshape(shape if numbers.size != 1 else ())
    data = np.broadcast_to(machine.domain.constant(numbers, is_tensor(op.result)), shape)
    return (machine.received(op.result, Tensor.of(data)),)


ComputeFunctions = functions_for(
    dict.fromkeys(COMPUTE_OPS, _tile_op)
    | dict.fromkeys(map(class_of, (*ELEMENTWISE, *AFFINE)), _elementwise)
    | {ConcatOp: _concat, arith.ConstantOp: _constant}
)
