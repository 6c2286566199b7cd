"""Lowers each compute op to a `linalg.generic` over its loops."""

from collections.abc import Callable, Sequence

from xdsl.dialects import arith, tensor
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tiledialect.arithmetic.scalars import (
    COMBINERS,
    Scalars,
    neutral,
    working_type,
)
from tiledialect.compute_ops import ComputeOp
from tiledialect.passes.emitter import Emitter, type_of
from tiledialect.passes.generics import Indexing, generic
from tiledialect.symbolic.expr import Dim, Dims, Expr, clip, maximum, minimum
from tiledialect.tensors import element_of, shape_of


def _map(
    emit: Emitter,
    source: SSAValue,
    shape: Dims,
    element: Attribute,
    body: Callable[[Block], SSAValue],
) -> SSAValue:
    return generic(emit, [(source, range(len(shape)))], emit.empty(shape, element), body)


def lower_copy(emit: Emitter, source: SSAValue) -> SSAValue:
    return _map(emit, source, emit.shape(source), element_of(source), lambda block: block.args[0])


def zeroed(emit: Emitter, output: SSAValue) -> SSAValue:
    def zero(block: Block) -> SSAValue:
        add = Scalars(block, element_of(output))
        return add.retyped(add.number(0), element_of(output))

    return generic(emit, [], output, zero)


def as_generic(emit: Emitter, op: Operation) -> SSAValue:
    """For an `arith` op on tensors of one type."""
    shape, element = emit.shape(op.operands[0]), element_of(op.results[0])

    def body(block: Block) -> SSAValue:
        scalar = op.create(
            operands=block.args[:-1], result_types=[element], properties=dict(op.properties)
        )
        return Scalars(block, element)(scalar)

    inputs = [(operand, range(len(shape))) for operand in op.operands]
    lowered = generic(emit, inputs, emit.empty(shape, element), body)
    return emit.cast(lowered, op.results[0].type)


def _result_shape(op: ComputeOp, shapes: Sequence[Dims]) -> Dims:
    """In terms of the operands' sizes, since the result is not there yet to be asked."""
    stated = shape_of(op.result) or ()
    known = op.result_shape([shape_of(operand) for operand in op.operands]) or stated
    sizes: list[Dim] = []
    for axis, size in enumerate(b if a is None else a for a, b in zip(stated, known, strict=True)):
        if size is not None:
            sizes.append(size)
        else:
            loops = op.loops(list(map(len, shapes)), len(stated))
            along = [
                s[axes.index(axis)] for s, axes in zip(shapes, loops, strict=True) if axis in axes
            ]
            along = [size for size in along if size != 1]
            # Sizes that broadcast are equal or 1.
            along = list(dict.fromkeys(along)) or [1]
            sizes.append(maximum(*along) * clip(minimum(*along), 0, 1) if along[1:] else along[0])
    return tuple(sizes)


def _indexed(
    emit: Emitter, value: SSAValue, loops: Sequence[int], shape: Dims
) -> tuple[SSAValue, Indexing]:
    """Stretches `?` axes that may be 1 at run time. Indexing maps stretch static ones only."""
    sizes = emit.shape(value)
    wanted = tuple(
        shape[i] if i < len(shape) and n != 1 else n for n, i in zip(sizes, loops, strict=True)
    )
    indexing = [
        None if i < len(shape) and n == 1 != shape[i] else i
        for n, i in zip(sizes, loops, strict=True)
    ]
    if not any(isinstance(n, Expr) and n != w for n, w in zip(sizes, wanted, strict=True)):
        return value, indexing
    last = [emit.index(size - 1) for size in sizes]

    def body(block: Block) -> SSAValue:
        add = Scalars(block, element_of(value))
        indices = [add(arith.MinSIOp(add(IndexOp(axis)), end)) for axis, end in enumerate(last)]
        return add(tensor.ExtractOp(value, indices, element_of(value)))

    return generic(emit, [], emit.empty(wanted, element_of(value)), body), indexing


def lower_compute(emit: Emitter, op: ComputeOp) -> SSAValue:
    terms = op.operands[: op.ARITY]
    shapes, result = list(map(emit.shape, terms)), element_of(op.result)
    emit.shape(op.result)
    shape, element = _result_shape(op, shapes), element_of(op.operands[-1])
    loops = op.loops(list(map(len, shapes)), len(shape))
    inputs = [_indexed(emit, value, axes, shape) for value, axes in zip(terms, loops, strict=True)]
    if type(op) in COMBINERS:
        return _reduction(emit, op, inputs, shape)

    def body(block: Block) -> SSAValue:
        add = Scalars(block, element)
        if op.ONLY_MOVES:
            return block.args[0]
        values = [add.retyped(value, working_type(value.type)) for value in block.args[:-1]]
        return add.retyped(add.elementwise(op, result, values), result)

    return generic(emit, inputs, emit.empty(shape, result), body)


def _reduction(
    emit: Emitter, op: ComputeOp, inputs: Sequence[tuple[SSAValue, Indexing]], shape: Dims
) -> SSAValue:
    element, result = element_of(op.operands[0]), element_of(op.result)
    combiner, working, rank = COMBINERS[type(op)], working_type(result), len(shape)
    shapes = list(map(emit.shape, op.operands))
    valids = [emit.valids[operand] for operand in op.operands]
    iterations = op.valid_iterations(valids, shapes, shape)
    lengths = {
        loop: n
        for (_, axes), s in zip(inputs, shapes[: op.ARITY], strict=True)
        for loop, n in zip(axes, s, strict=True)
    }
    is_partial = not all(map(emit.valids.is_full, op.operands))
    short = [loop for loop, n in iterations.items() if loop >= rank and n != lengths[loop]]
    ends = {loop: emit.index(iterations[loop]) for loop in short if is_partial}

    def start(block: Block) -> SSAValue:
        return Scalars(block, result).number(neutral(combiner, result))

    def step(block: Block) -> SSAValue:
        read, add = Scalars(block, element), Scalars(block, result)
        *values, total = block.args
        terms = [read.retyped(value, working_type(element)) for value in values]
        terms = terms if element == result else [read.converted(term, result) for term in terms]
        updated = add.binary(combiner, total, add.binary("mul", *terms) if terms[1:] else terms[0])
        for loop, end in ends.items():
            is_valid = add(arith.CmpiOp(add(IndexOp(loop)), end, "slt"))
            updated = add(arith.SelectOp(is_valid, updated, total))
        return updated

    if op.start is None:
        totals = generic(emit, [], emit.empty(shape, working), start)
    else:
        totals = _retyped(emit, emit.cast(op.start, type_of(shape, result)), shape, working)
    return _retyped(emit, generic(emit, inputs, totals, step), shape, result)


def _retyped(emit: Emitter, source: SSAValue, shape: Dims, to: Attribute) -> SSAValue:
    if element_of(source) == to:
        return source
    return _map(
        emit, source, shape, to, lambda block: Scalars(block, to).retyped(block.args[0], to)
    )
