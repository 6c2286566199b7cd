"""Interpreter functions for the tensor dialect, and for linalg's ops that are not structured."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tiledialect import shapes
from tiledialect.geometry import Box, Shape
from tiledialect.interpreter.bodies import Elements, VectorizedBody, counters, extracted
from tiledialect.interpreter.machine import Machine, functions_for, machine_of
from tiledialect.interpreter.moves import read, reshaped, undefined, writable, write
from tiledialect.interpreter.softmax import softmax_by_rows
from tiledialect.runtime.elements import Array, converted, widened
from tiledialect.runtime.faults import Fault, Misfit
from tiledialect.runtime.tensors import Tensor, slices
from tiledialect.tensors import element_of, shape_of, static_shape
from tiledialect.upstream.attributes import integer, integers
from tiledialect.upstream.ops import class_of, groups_of
from tiledialect.upstream.slices import slice_parameters
from tiledialect.upstream.syntax.parts import mixed
from tiledialect.upstream.syntax.tensor import reassociation
from tiledialect.upstream.traits import valid_results


def _integers(machine: Machine, scalars: Sequence[Tensor]) -> list[int]:
    return [machine.domain.integer(scalar, 4) for scalar in scalars]


def _checked(machine: Machine, op: Operation, shape: Sequence[int]) -> Shape:
    if min(shape, default=0) < 0:
        raise Misfit("a `?` axis has a negative size")
    return machine.reserve(op, tuple(shape))


def _filled_in(machine: Machine, op: Operation, sizes: Sequence[int]) -> Shape:
    """Gives the result's shape, with these sizes for its `?` axes."""
    given = iter(sizes)
    return _checked(
        machine, op, [next(given) if n is None else n for n in shape_of(op.results[0]) or ()]
    )


def _spread(machine: Machine, elements: Elements, shape: Shape) -> Tensor:
    data = np.broadcast_to(machine.domain.constant(elements.data, True), shape)
    return Tensor(
        data, shape, None if elements.mask is None else np.broadcast_to(elements.mask, shape)
    )


def _rearranged(source: Tensor, rearrange: Callable[[Array], Array]) -> Tensor:
    source.owned = False
    data = rearrange(source.data)
    return Tensor(data, data.shape, None if source.mask is None else rearrange(source.mask))


def _strided(
    machine: Machine, op: Any, indices: Sequence[Tensor], shape: Shape
) -> tuple[tuple[Any, ...], Shape]:
    offsets, sizes, strides = slice_parameters(op, _integers(machine, indices))
    where: list[Any] = []
    for first, size, step, length in zip(offsets, sizes, strides, shape, strict=True):
        last = first + (size - 1) * step
        if size < 0 or (size and not 0 <= min(first, last) <= max(first, last) < length):
            raise Misfit(f"the slice {Box(offsets, sizes)} leaves the tensor {list(shape)}")
        step = step or 1
        end = first + (last != first) * (last - first) + (1 if step > 0 else -1)
        where.append(slice(first, end if end >= 0 else None, step) if size else slice(0))
    return (*where, ...), sizes


def _extract_slice(machine: Machine, op: Operation, source: Tensor, *indices: Tensor) -> Tensor:
    where, sizes = _strided(machine, op, indices, source.shape)
    dynamic = [
        n for n, static in zip(sizes, integers(op, "static_sizes"), strict=True) if static < 0
    ]
    # A stride of 0 repeats one element.
    part = _rearranged(read(source, where), lambda array: np.broadcast_to(array, sizes))
    return reshaped(part, _filled_in(machine, op, dynamic))


def insert_slice(
    machine: Machine,
    op: Operation,
    tile: Tensor,
    target: Tensor,
    *indices: Tensor,
    in_place: bool = False,
) -> Tensor:
    where, sizes = _strided(machine, op, indices, target.shape)
    result = writable(target, in_place or machine.is_last_use(op, op.operands[1]))
    if result.data[where].shape != sizes:
        raise Misfit("a stride of 0 writes one element several times")
    write(result, where, reshaped(tile, sizes))
    result.valid = result.shape
    return result


def _empty(machine: Machine, op: Operation, *sizes: Tensor) -> Tensor:
    shape = _filled_in(machine, op, _integers(machine, sizes))
    result = undefined(shape, machine.domain.dtype(element_of(op.results[0])))
    result.owned = True
    return result


def _cast(machine: Machine, op: Operation, source: Tensor) -> Tensor:
    return source.limited_to(source.valid)


def _dim(machine: Machine, op: Operation, source: Tensor, index: Tensor) -> Tensor:
    if not 0 <= (axis := machine.domain.integer(index, 1)) < len(source.shape):
        raise Misfit(f"{list(source.shape)} has no axis {axis}")
    return Tensor.of(np.int64(source.shape[axis]))


def _collapse_shape(machine: Machine, op: Operation, source: Tensor) -> Tensor:
    return reshaped(
        source, tuple([prod(source.shape[i] for i in axes) for axes in reassociation(op)])
    )


def _expand_shape(machine: Machine, op: Operation, source: Tensor, *sizes: Tensor) -> Tensor:
    shape = _checked(machine, op, mixed(op, "static_output_shape", _integers(machine, sizes)))
    for size, axes in zip(source.shape, reassociation(op), strict=True):
        shapes.reshape([size], [shape[axis] for axis in axes])
    return reshaped(source, shape)


def _reshape(machine: Machine, op: Operation, source: Tensor, sizes: Tensor) -> Tensor:
    shape, stated = machine.domain.known(sizes.data), shape_of(op.results[0])
    if shape is None or static_shape(op.results[0]) is not None:
        if (inferred := shapes.reshape(source.shape, stated)) is None:
            raise Fault("the result's shape is not determined")
        return reshaped(source, tuple([size or 0 for size in inferred]))
    return reshaped(source, _checked(machine, op, list(map(int, shape))))


def _concat(machine: Machine, op: Operation, *inputs: Tensor) -> Tensor:
    axis = integer(op, "dim")
    shape = shapes.concat([each.shape for each in inputs], axis) or ()
    machine.reserve(op, tuple([size or 0 for size in shape]))
    data = np.concatenate([each.data for each in inputs], axis)
    has_holes = any(each.mask is not None for each in inputs)
    return Tensor(
        data,
        data.shape,
        np.concatenate([each.defined for each in inputs], axis) if has_holes else None,
    )


def _generated(machine: Machine, op: Operation, shape: Shape) -> Tensor:
    body, block = VectorizedBody(machine, ()), op.regions[0].block
    body.values = dict(zip(block.args, map(Elements, counters(shape)), strict=True))
    return _spread(machine, body.run(block.ops)[0], shape)


def _generate(machine: Machine, op: Operation, *sizes: Tensor) -> Tensor:
    return _generated(machine, op, _filled_in(machine, op, _integers(machine, sizes)))


def _pad(machine: Machine, op: Operation, source: Tensor, *sizes: Tensor) -> Tensor:
    given = iter(_integers(machine, sizes))
    low, high = (
        _checked(machine, op, mixed(op, name, given)) for name in ("static_low", "static_high")
    )
    shape = _checked(machine, op, list(map(sum, zip(low, source.shape, high, strict=True))))
    result = writable(_generated(machine, op, shape), in_place=False)
    write(result, slices(Box(low, source.shape)), source)
    return result


def _extract(machine: Machine, op: Operation, source: Tensor, *indices: Tensor) -> Tensor:
    data, mask = extracted(
        machine, op, source, [Elements(each.data, each.mask) for each in indices]
    )
    return Tensor(data, (), mask)


def _insert(
    machine: Machine, op: Operation, element: Tensor, target: Tensor, *indices: Tensor
) -> Tensor:
    box = Box(tuple(_integers(machine, indices)), (1,) * len(indices))
    if not box.inside(target.shape):
        raise Misfit(f"{list(box.offset)} lies outside the tensor {list(target.shape)}")
    result = writable(target, machine.is_last_use(op, op.operands[1]))
    write(result, slices(box), _spread(machine, Elements(element.data, element.mask), box.size))
    result.valid = result.shape
    return result


def _from_elements(machine: Machine, op: Operation, *elements: Tensor) -> Tensor:
    shape, dtype = (
        static_shape(op.results[0]) or (),
        machine.domain.dtype(element_of(op.results[0])),
    )
    data = np.array([machine.domain.constant(each.data, True) for each in elements], dtype)
    mask = np.array([each.defined for each in elements], np.bool_).reshape(shape)
    return Tensor(data.reshape(shape), shape, None if mask.all() else mask)


def _splat(machine: Machine, op: Operation, element: Tensor, *sizes: Tensor) -> Tensor:
    shape = _filled_in(machine, op, _integers(machine, sizes))
    return _spread(machine, Elements(element.data, element.mask), shape)


def _packing(
    machine: Machine, op: Operation, rank: int, operands: Sequence[Tensor]
) -> tuple[dict[int, int], list[int]]:
    """Gives the tile of each axis that has one, and the packed order of the axes once cut."""
    count = len(groups_of(op)["tiles"])
    sizes = mixed(op, "static_inner_tiles", _integers(machine, operands[len(operands) - count :]))
    tiles = dict(zip(integers(op, "inner_dims_pos"), sizes, strict=True))
    if min(sizes, default=1) < 1:
        raise Misfit("a tile has no elements")
    outer = [2 * axis for axis in integers(op, "outer_dims_perm") or range(rank)]
    units = [2 * axis + 1 for axis in range(rank) if axis not in tiles]
    return tiles, [*outer, *[2 * axis + 1 for axis in tiles], *units]


def _pack(machine: Machine, op: Operation, source: Tensor, output: Tensor, *rest: Tensor) -> Tensor:
    tiles, order = _packing(machine, op, len(source.shape), rest)
    cut = [
        n
        for i, size in enumerate(source.shape)
        for n in (-(-size // tiles.get(i, 1)), tiles.get(i, 1))
    ]
    shape = _checked(machine, op, [a * b for a, b in zip(cut[::2], cut[1::2], strict=True)])
    shapes.same(output.shape, [cut[axis] for axis in order[: len(source.shape) + len(tiles)]])
    padded = undefined(shape, source.data.dtype)
    if groups_of(op)["padding"]:
        padded = writable(_spread(machine, Elements(rest[0].data, rest[0].mask), shape), False)
    elif shape != source.shape:
        raise Misfit(f"its tiles do not divide {list(source.shape)}, and it has no padding value")
    write(padded, slices(Box.whole(source.shape)), source)
    return _rearranged(
        padded, lambda array: array.reshape(cut).transpose(order).reshape(output.shape)
    )


def _unpack(
    machine: Machine, op: Operation, source: Tensor, output: Tensor, *rest: Tensor
) -> Tensor:
    _, order = _packing(machine, op, len(output.shape), rest)

    def unpacked(array: Array) -> Array:
        cut = array.reshape(array.shape + (1,) * (len(order) - array.ndim)).transpose(
            np.argsort(order)
        )
        merged = cut.reshape([prod(cut.shape[i : i + 2]) for i in range(0, cut.ndim, 2)])
        return np.asarray(merged[slices(Box.whole(output.shape))])

    return _rearranged(source, unpacked)


def _softmax(machine: Machine, op: Operation, source: Tensor, output: Tensor) -> Tensor:
    if not op.results:
        return next(iter(machine.run_unknown(op, (source, output))), source)
    axis, numbers = integer(op, "dimension"), source.data
    if machine.domain.known(numbers) is numbers:
        wide = numbers.astype(widened(numbers.dtype))
        weights = np.exp(wide - wide.max(axis, keepdims=True, initial=-np.inf))
        data = converted(weights / weights.sum(axis, keepdims=True), numbers.dtype)
    else:
        data = softmax_by_rows(machine.domain, op, numbers)
    mask = (
        None
        if source.mask is None
        else np.broadcast_to(source.mask.all(axis, keepdims=True), data.shape)
    )
    sizes = [source.shape, output.shape]
    (valid,) = valid_results(op, [source.valid, output.valid], sizes, sizes[:1])
    return Tensor(data, data.shape, mask).limited_to(machine.numbers(valid))


def _with_one_result(function: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, ...]]:
    def run(interpreter: Any, op: Operation, args: Sequence[Tensor]) -> tuple[Tensor, ...]:
        machine = machine_of(interpreter)
        result = function(machine, op, *args)
        for value in op.results:
            shapes.same(shape_of(value), result.shape)
        return tuple([machine.restated(value, result) for value in op.results])

    return run


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "tensor.cast": _cast,
    "tensor.collapse_shape": _collapse_shape,
    "tensor.concat": _concat,
    "tensor.dim": _dim,
    "tensor.empty": _empty,
    "tensor.expand_shape": _expand_shape,
    "tensor.extract": _extract,
    "tensor.extract_slice": _extract_slice,
    "tensor.from_elements": _from_elements,
    "tensor.generate": _generate,
    "tensor.insert": _insert,
    "tensor.insert_slice": insert_slice,
    "tensor.pad": _pad,
    "tensor.rank": lambda machine, op, source: Tensor.of(np.int64(len(source.shape))),
    "tensor.reshape": _reshape,
    "tensor.splat": _splat,
    "linalg.pack": _pack,
    "linalg.unpack": _unpack,
    "linalg.softmax": _softmax,
}
TensorFunctions = functions_for(
    {class_of(name): _with_one_result(f) for name, f in _FUNCTIONS.items()}
)
