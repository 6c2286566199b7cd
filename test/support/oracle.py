"""The design's definitions by brute force over elements. It shares no geometry with the product."""

from itertools import product
from math import prod
from operator import add, mul
from typing import NamedTuple

import numpy as np

from tiledialect.ops import AssembleOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Expr, evaluate

MOVES = (AssembleOp, ViewOp, ReshapeOp)
UNDEFINED = -1
ELEMENTS_PER_INPUT = 1 << 20
INDEX_ARITHMETIC = {"arith.addi": add, "arith.muli": mul, "arith.minsi": min, "arith.maxsi": max}


class NotAdmissible(Exception):
    pass


class Traced(NamedTuple):
    """Each element is its input's number * ELEMENTS_PER_INPUT + its index there."""

    elements: np.ndarray
    valid: tuple


def _limited(elements, valid):
    if not all(0 <= v <= n for v, n in zip(valid, elements.shape, strict=True)):
        raise NotAdmissible
    kept = np.full(elements.shape, UNDEFINED)
    box = tuple(slice(v) for v in valid)
    kept[box] = elements[box]
    return Traced(kept, tuple(valid))


def _check_inside(offset, valid, shape):
    if any(o < 0 or (v and o + v > n) for o, v, n in zip(offset, valid, shape, strict=True)):
        raise NotAdmissible


def derived_valid(valid, source, result):
    valid, source, result, derived, present = list(valid), list(source), list(result), [], 1
    while source or result:
        if source[:1] == [1] or result[:1] == [1]:
            own = valid.pop(0) * source.pop(0) if source[:1] == [1] else 1
            if result[:1] == [1]:
                derived.append(own * result.pop(0))
            else:
                present *= own
            continue
        i, j = min(
            (i, j)
            for i in range(1, len(source) + 1)
            for j in range(1, len(result) + 1)
            if prod(source[:i]) == prod(result[:j])
        )
        count = (
            0
            if 0 in valid[:i]
            else np.ravel_multi_index([v - 1 for v in valid[:i]], source[:i]) + 1
        )
        derived += [int(-(-count // prod(result[1:j]))), *result[1:j]]
        valid, source, result = valid[i:], source[i:], result[j:]
    return tuple(v * present if axis == 0 else v for axis, v in enumerate(derived))


def _index(op, operands):
    if op.name == "arith.constant":
        return op.value.value.data
    if op.name == "tensor.dim":
        return operands[0].elements.shape[operands[1]]
    if op.name.startswith("affine."):
        results = op.properties["map"].data.eval(operands, [])
        return max(results) if op.name == "affine.max" else min(results)
    return INDEX_ARITHMETIC[op.name](*operands)


def _entries(op, name, binding, operands):
    if (stated := op.properties.get(name)) is None:
        return None
    named = {f"operand({i})": value for i, value in enumerate(operands[len(op.tensors) :])}
    return tuple(evaluate(entry, binding | named) for entry in stated.data)


def _view(source, offset, shape, stated):
    valid = stated or [
        min(max(v - o, 0), n) for v, o, n in zip(source.valid, offset, shape, strict=True)
    ]
    _check_inside(offset, valid, source.elements.shape)
    elements = np.full(shape, UNDEFINED)
    part = source.elements[tuple(slice(o, o + n) for o, n in zip(offset, shape, strict=True))]
    elements[tuple(map(slice, part.shape))] = part
    return _limited(elements, valid)


def _assemble(tile, destination, offset, stated):
    tile = _limited(tile.elements, stated or tile.valid)
    _check_inside(offset, tile.valid, destination.elements.shape)
    elements = destination.elements.copy()
    if 0 not in tile.valid:
        place = tuple(slice(o, o + v) for o, v in zip(offset, tile.valid, strict=True))
        elements[place] = tile.elements[tuple(map(slice, tile.valid))]
    reach = [(v + o) * min(v, 1) for v, o in zip(tile.valid, offset, strict=True)]
    return Traced(elements, tuple(map(max, destination.valid, reach)))


def _move(op, operands, binding):
    offset, size, stated = (
        _entries(op, name, binding, operands) for name in ("offset", "tile.size", "valid")
    )
    source, shape = operands[0], size or op.result.type.get_shape()
    if isinstance(op, AssembleOp):
        return _assemble(source, operands[1], offset, stated)
    if size and min(size) < 0:
        raise NotAdmissible
    if isinstance(op, ViewOp):
        ends = zip(shape, source.elements.shape, offset, strict=True)
        return _view(source, offset, [max(m - o, 0) if n < 0 else n for n, m, o in ends], stated)
    shape = [
        source.elements.size // prod(m for m in shape if m >= 0) if n < 0 else n for n in shape
    ]
    if prod(shape) != source.elements.size:
        raise NotAdmissible
    valid = shape if 0 in shape else derived_valid(source.valid, source.elements.shape, shape)
    return _limited(source.elements.reshape(shape), stated or valid)


def trace(function, binding):
    """Follows the elements of each value that enters the moves. Knows moves and unary ops.

    An `index` argument is bound by its name.
    """
    values, inputs = {}, []

    def enter(value, shape, valid):
        elements = len(inputs) * ELEMENTS_PER_INPUT + np.arange(prod(shape)).reshape(shape)
        values[value] = _limited(elements, valid or shape)
        inputs.append(value)

    for i, argument in enumerate(function.args):
        stated = function.arg_attrs.data[i].data.get("tile.valid") if function.arg_attrs else None
        if argument.type.name == "index":
            values[argument] = binding[argument.name_hint]
        else:
            valid = stated and [evaluate(entry, binding) for entry in stated.data]
            enter(argument, argument.type.get_shape(), valid)
    for op in list(function.body.block.ops)[:-1]:
        result, operands = op.results[0], [values[operand] for operand in op.operands]
        if result.type.name == "index":
            values[result] = _index(op, operands)
        elif isinstance(op, MOVES):
            values[result] = _move(op, operands, binding)
        elif op.name == "tensor.empty":
            shape = [operands.pop(0) if n < 0 else n for n in result.type.get_shape()]
            if min(shape, default=0) < 0:
                raise NotAdmissible
            values[result] = _limited(np.zeros(shape, int), [0] * len(shape))
        else:
            enter(result, operands[0].elements.shape, operands[0].valid)
            values[result].elements[operands[0].elements == UNDEFINED] = UNDEFINED
    return values, inputs


def is_admissible(function, binding):
    try:
        return bool(trace(function, binding))
    except NotAdmissible:
        return False


def bindings_of(function):
    """Every binding that matters to the generator's programs, whose lengths only grow with them."""
    attributes = [a for op in function.walk() for a in op.properties.values()]
    attributes += [a for entries in function.arg_attrs or () for a in entries.data.values()]
    entries = [
        e for a in attributes if a.name == "tile.dims" for e in a.data if isinstance(e, Expr)
    ]
    names = sorted({name for entry in entries for name in entry.symbols})

    def largest(name):
        for value in range(310):
            try:
                trace(function, dict.fromkeys(names, 0) | {name: value if value < 12 else 309})
            except NotAdmissible:
                if value < 12:
                    return value - 1
                break
            if value == 12:
                return 309
        lo, hi = 11, 309
        while hi - lo > 1:
            try:
                trace(function, dict.fromkeys(names, 0) | {name: (middle := (lo + hi) // 2)})
                lo = middle
            except NotAdmissible:
                hi = middle
        return lo

    tops = list(map(largest, names))
    choices = [sorted({0, min(1, top), min(2, top), min(3, top), top}) for top in tops]
    return [dict(zip(names, chosen, strict=True)) for chosen in product(*choices)]


class Dependencies(NamedTuple):
    views: int
    true_pairs: int
    false: int


def dependencies(function, bindings):
    behind, past_reshape = {}, set()
    outputs = []
    for op in function.body.block.ops:
        if isinstance(op, MOVES):
            behind[op.result] = set().union(
                *[
                    behind.get(v, set() if getattr(v.owner, "name", "") == "tensor.empty" else {v})
                    for v in op.tensors
                ]
            )
            of_assembled = isinstance(op, ViewOp) and isinstance(op.source.owner, AssembleOp)
            if isinstance(op, ReshapeOp) or of_assembled or past_reshape.intersection(op.operands):
                past_reshape.add(op.result)
                if not op.result.uses or any(
                    not isinstance(u.operation, MOVES) for u in op.result.uses
                ):
                    outputs.append(op.result)
    read = {output: set() for output in outputs}
    for binding in bindings:
        if all(read[output] == behind[output] for output in outputs):
            break
        values, inputs = trace(function, binding)
        for output in outputs:
            elements = values[output].elements
            read[output] |= {
                inputs[i] for i in np.unique(elements[elements >= 0] // ELEMENTS_PER_INPUT)
            }
    true_pairs = sum(map(len, read.values()))
    return Dependencies(len(outputs), true_pairs, sum(len(behind[o]) for o in outputs) - true_pairs)


def assert_equivalent(before, after, bindings):
    """For programs whose other ops are the same: each of those gets what it got before."""
    pairs = list(
        zip(
            *[
                [
                    op
                    for op in f.body.block.ops
                    if not isinstance(op, MOVES)
                    and op.name != "tensor.empty"
                    and all(v.type.name != "index" for v in op.results)
                ]
                for f in (before, after)
            ],
            strict=True,
        )
    )
    for binding in bindings:
        (first, _), (second, _) = trace(before, binding), trace(after, binding)
        for one, other in pairs:
            for a, b in zip(one.operands, other.operands, strict=True):
                assert a.type == b.type
                assert first[a].valid == second[b].valid, binding
                defined = first[a].elements != UNDEFINED
                assert (first[a].elements[defined] == second[b].elements[defined]).all(), binding


def has_uncertain_overlap(function, bindings):
    """Whether some write of symbolic length may land where the tensor may hold data already."""
    runs = [trace(function, binding)[0] for binding in bindings]
    touched = {}
    for op in (op for op in function.body.block.ops if isinstance(op, AssembleOp)):
        shape, regions = op.result.type.get_shape(), []
        for binding, values in zip(bindings, runs, strict=True):
            valid = (
                [evaluate(entry, binding) for entry in op.valid.data]
                if op.valid
                else values[op.tile].valid
            )
            regions.append(np.zeros(shape, bool))
            regions[-1][
                tuple(slice(o, o + v) for o, v in zip(op.offset.data, valid, strict=True))
            ] = True
        if op.destination not in touched:
            touched[op.destination] = np.zeros(shape, bool)
            for values in runs:
                touched[op.destination][tuple(map(slice, values[op.destination].valid))] = True
        possible = np.any(regions, axis=0)
        if (possible != np.all(regions, axis=0)).any() and (
            possible & touched[op.destination]
        ).any():
            return True
        touched[op.result] = touched[op.destination] | possible
    return False
