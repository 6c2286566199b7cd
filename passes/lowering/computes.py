"""Lowers each compute op to a `linalg.generic` over its loops."""

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects import arith, tensor
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tiledialect.analysis.structure import as_structured
from tiledialect.arithmetic.scalars import Scalars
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


def _inlined(body: Block, block: Block) -> SSAValue:
    """Copies the ops of `body` to the end of `block`, and returns the value that they yield."""
    *ops, end = body.ops
    values = dict[SSAValue, SSAValue](zip(body.args, block.args, strict=False))
    block.add_ops([op.clone(values) for op in ops])
    return values[end.operands[0]]


def as_generic(emit: Emitter, op: Operation) -> SSAValue:
    """Lowers a compute op, or an `arith` or `math` op whose operands are all tensors."""
    if isinstance(op, ComputeOp):
        return lower_compute(emit, op)
    shape, body = emit.shape(op.operands[0]), partial(_inlined, as_structured(op).body)
    inputs = [(operand, range(len(shape))) for operand in op.operands]
    lowered = generic(emit, inputs, emit.empty(shape, element_of(op.results[0])), body)
    return emit.cast(lowered, op.results[0].type)


def _result_shape(op: ComputeOp, shapes: Sequence[Dims]) -> Dims:
    """Gives the shape in terms of the operands' sizes, since the result does not exist yet."""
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
    view, result = as_structured(op), element_of(op.result)
    # Asking for the shape of the result refuses an unranked one.
    *shapes, _ = map(emit.shape, (*view.inputs, op.result))
    shape = _result_shape(op, shapes)
    loops = zip(view.inputs, op.loops(list(map(len, shapes)), len(shape)), strict=True)
    inputs = [_indexed(emit, value, axes, shape) for value, axes in loops]
    if (identity := view.identity) is None:
        return generic(emit, inputs, emit.empty(shape, result), partial(_inlined, view.body))
    ends, (working,) = _valid_ends(emit, op, inputs, shape), view.accumulator_types

    def step(block: Block) -> SSAValue:
        add, updated = Scalars(block, result), _inlined(view.body, block)
        for loop, end in ends.items():
            is_valid = add(arith.CmpiOp(add(IndexOp(loop)), end, "slt"))
            updated = add(arith.SelectOp(is_valid, updated, block.args[-1]))
        return updated

    if op.start is None:
        room = emit.empty(shape, working)
        totals = generic(emit, [], room, lambda b: Scalars(b, result)(arith.ConstantOp(identity)))
    else:
        totals = _retyped(emit, emit.cast(op.start, type_of(shape, result)), shape, working)
    return _retyped(emit, generic(emit, inputs, totals, step), shape, result)


def _valid_ends(
    emit: Emitter, op: ComputeOp, inputs: Sequence[tuple[SSAValue, Indexing]], shape: Dims
) -> dict[int, SSAValue]:
    """Gives the number of valid iterations of each reducing loop that may reach padding."""
    if all(map(emit.valids.is_full, op.operands)):
        return {}
    shapes, valids = list(map(emit.shape, op.operands)), [emit.valids[v] for v in op.operands]
    lengths = {
        loop: n
        for (_, axes), sizes in zip(inputs, shapes, strict=False)
        for loop, n in zip(axes, sizes, strict=True)
    }
    iterations = op.valid_iterations(valids, shapes, shape).items()
    return {i: emit.index(n) for i, n in iterations if i >= len(shape) and n != lengths[i]}


def _retyped(emit: Emitter, source: SSAValue, shape: Dims, to: Attribute) -> SSAValue:
    if element_of(source) == to:
        return source
    return _map(
        emit, source, shape, to, lambda block: Scalars(block, to).retyped(block.args[0], to)
    )
