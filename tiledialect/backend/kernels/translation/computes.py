"""The dialect's ops that compute, constants, and upstream's elementwise ops."""

from collections.abc import Callable, Sequence
from math import prod

from xdsl.dialects import arith
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tiledialect.arithmetic.scalars import COMBINERS, Scalars, neutral, working_type
from tiledialect.backend.kernels.terms import Buffer, Term, all_of, load, reindexed
from tiledialect.backend.kernels.translation.bodies import Scalar, computed, forbid, selected
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.elements import constant_of, narrowed, type_of, widened
from tiledialect.backend.kernels.translation.moves import assembled
from tiledialect.backend.kernels.translation.reductions import (
    accumulators_for,
    reduced,
    with_fused_product,
)
from tiledialect.backend.kernels.translation.scalars import DIVISIONS, scalar_results
from tiledialect.backend.kernels.translation.tensor_ops import joined_shape
from tiledialect.backend.kernels.translation.values import Value
from tiledialect.compute_ops import ComputeOp, ConcatOp
from tiledialect.runtime.constants import stored
from tiledialect.runtime.faults import Fault
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, clip, maximum, minimum
from tiledialect.symbolic.products import product
from tiledialect.tensors import element_kind, element_of, is_tensor, static_shape
from tiledialect.upstream.traits import valid_results


def constant(builder: Builder, op: arith.ConstantOp) -> Value:
    if op not in builder.constants:
        builder.constants[op] = stored(op)
    if (numbers := builder.constants[op]) is None:
        raise Fault("its data is left out, or is of a type that the back end lacks")
    shape, element = static_shape(op.result) or (), element_of(op.result)
    if numbers.size == 1:
        return Value.of(constant_of(numbers, element), shape)
    if numbers.size != prod(shape):
        raise Fault(f"its data has {numbers.size} elements, but its type has {prod(shape)}")
    buffer = Buffer(type_of(element), numbers.size, constant=numbers, shape=shape)
    return Value.of(load(buffer, Affine.dense(shape)), shape)


def elementwise(builder: Builder, op: Operation, *operands: Value) -> list[Value]:
    tensors = [each for each, value in zip(operands, op.operands, strict=True) if is_tensor(value)]
    shapes = [part for each in tensors for part in (" and ", each.shape)][1:]
    sizes = zip(*[each.shape for each in tensors], strict=True)
    shape = tuple([builder.same(each, "shapes ", *shapes, " differ") for each in sizes])
    is_once = len(op.results) == 1 and op.name not in DIVISIONS
    fitted = [
        each.with_equal_shape(shape) if is_tensor(value) else each
        for each, value in zip(operands, op.operands, strict=True)
    ]
    fitted = builder.fusable(
        [v if is_once and v.shape == shape else builder.shared(v) for v in fitted]
    )
    scalars = [Scalar(each.data, each.defined) for each in fitted]
    is_choice = isinstance(op, arith.SelectOp) and not is_tensor(op.cond)
    results = [selected(*scalars)] if is_choice else computed(op, scalars)
    forbid(builder, results[0].failures, shape)
    valids = valid_results(
        op, [v.valid for v in fitted], [v.shape for v in fitted], [shape] * len(results)
    )
    return [
        Value.masked(each.term, shape, tuple(map(builder.short, valid)), each.defined)
        for each, valid in zip(results, valids, strict=True)
    ]


def _built(elements: Sequence[Attribute], build: Callable[[Block], SSAValue], *terms: Term) -> Term:
    """The formula of the scalar ops that the lowering would write. None of them can fail."""
    block = Block(arg_types=list(map(working_type, elements)))
    result, values = build(block), dict[SSAValue, Term](zip(block.args, terms, strict=True))
    for op in block.ops:
        if isinstance(op, arith.ConstantOp) and (number := stored(op)) is not None:
            values[op.result] = constant_of(number, op.result.type)
        else:
            values.update(
                zip(op.results, scalar_results(op, [values[v] for v in op.operands]), strict=True)
            )
    return values[result]


def _rounded(term: Term, element: Attribute) -> Term:
    return narrowed(term, element) if element_kind(element) == "float" else term


def _loop_sizes(builder: Builder, op: ComputeOp, operands: Sequence[Value]) -> tuple[Dims, Dims]:
    """The result's shape, and the sizes of the loops that are reduced."""
    known = op.result_shape(
        [tuple(n if isinstance(n, int) else None for n in v.shape) for v in operands]
    )
    assert known is not None
    terms, rank = operands[: op.ARITY], len(known)
    along: dict[int, list[Dim]] = {loop: [] if n is None else [n] for loop, n in enumerate(known)}
    for operand, loops in zip(
        terms, op.loops([len(each.shape) for each in terms], rank), strict=True
    ):
        for size, loop in zip(operand.shape, loops, strict=True):
            along.setdefault(loop, []).append(size)
    shapes = [part for each in operands for part in (" and ", each.shape)][1:]
    problem, shape = ("operands of ", *shapes, " do not fit each other"), list[Dim]()
    for axis in range(rank):
        sizes = list(dict.fromkeys(size for size in along[axis] if size != 1)) or [1]
        size = sizes[0] if known[axis] is None else known[axis] or 0
        if known[axis] is None and sizes[1:]:
            # Sizes that broadcast are equal or 1.
            size = builder.short(maximum(*sizes) * clip(minimum(*sizes), 0, 1))
        for own in sizes:
            builder.require([own - size, size - own], *problem, unless=[-(own - 1) * (own - 1)])
        shape.append(size)
    for start in operands[len(terms) :]:
        shape = [builder.same(pair, *problem) for pair in zip(shape, start.shape, strict=True)]
    return tuple(shape), tuple([builder.same(along[i], *problem) for i in range(rank, len(along))])


def compute(builder: Builder, op: ComputeOp, *operands: Value) -> Value:
    shape, inner = _loop_sizes(builder, op, operands)
    rank, result, is_reducing = len(shape), element_of(op.result), type(op) in COMBINERS
    loops = op.loops([len(each.shape) for each in operands[: op.ARITY]], rank)
    count = product((*shape, *inner))
    terms = [v if product(v.shape) == count else builder.shared(v) for v in operands[: op.ARITY]]
    terms = list(map(builder.unreduced, terms)) if is_reducing else builder.fusable(terms)
    starts = [builder.unreduced(each).with_equal_shape(shape) for each in operands[len(terms) :]]
    scalars = []
    for operand, axes in zip(terms, loops, strict=True):
        indices = [
            Affine.along(rank - 1 - loop)
            if loop >= rank
            else Affine.along(loop) * (1 if size == shape[loop] else clip(size - 1, 0, 1))
            for size, loop in zip(operand.shape, axes, strict=True)
        ]
        data = operand.data if op.ONLY_MOVES else widened(operand.data)
        scalars.append(Scalar(reindexed(data, indices), reindexed(operand.defined, indices)))
    defined = all_of(each.defined for i, each in enumerate(scalars) if not op.ignores(i))
    data, elements = scalars[0].term, list(map(element_of, op.operands[: op.ARITY]))
    valid, every = shape, [*terms, *starts]
    if any(each.valid != each.shape for each in every):
        iterations = op.valid_iterations([v.valid for v in every], [v.shape for v in every], shape)
        valid = tuple([iterations[loop] for loop in range(rank)])
        inner = tuple([builder.short(iterations[loop]) for loop in range(rank, len(iterations))])
    if is_reducing:
        data, defined, _ = _total(op, [each.term for each in scalars], defined, starts, inner)
    elif not op.ONLY_MOVES:
        data = _built(
            elements,
            lambda block: Scalars(block, elements[-1]).elementwise(op, result, block.args),
            *[each.term for each in scalars],
        )
    data = data if op.ONLY_MOVES else _rounded(data, result)
    return Value.masked(data, shape, tuple(map(builder.short, valid)), defined)


def _total(
    op: ComputeOp, terms: Sequence[Term], defined: Term, starts: Sequence[Value], sizes: Dims
) -> Scalar:
    element, result, combiner = (
        element_of(op.operands[0]),
        element_of(op.result),
        COMBINERS[type(op)],
    )

    def step(block: Block) -> SSAValue:
        read, add = Scalars(block, element), Scalars(block, result)
        *values, total = block.args
        wide = [value if element == result else read.converted(value, result) for value in values]
        return add.binary(combiner, total, add.binary("mul", *wide) if wide[1:] else wide[0])

    if starts:
        start = Scalar(starts[0].data, starts[0].defined)
    else:
        start = Scalar(_built((), lambda b: Scalars(b, result).number(neutral(combiner, result))))
    (total,) = accumulators_for([start])
    updated = _built([*[element] * len(terms), result], step, *terms, total.term)
    updated = with_fused_product(updated, total.term) if terms[1:] else updated
    return reduced(sizes, [Scalar(updated, defined & total.defined)], [start], 0)


def concat(builder: Builder, op: ConcatOp, *operands: Value) -> Value:
    axis = op.joined_axis(len(operands[0].shape))
    shape = joined_shape(builder, operands, axis)
    result = Value.undefined(shape, operands[0].data.type)
    for operand, offset in zip(
        operands, op.offsets([each.shape for each in operands]), strict=True
    ):
        own = (*shape[:axis], operand.shape[axis], *shape[axis + 1 :])
        result = assembled(builder, operand.with_equal_shape(own), result, offset)
    return result
