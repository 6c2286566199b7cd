"""Keeps the sums of a stream from overflowing where the input's do not.

The weights of a softmax add up to 1. In a stream each may be 1, since they are taken at the
maximum so far and divided only at the end. So a sum of `n` weighted values can be `n` times too
large. Its terms are therefore divided by a power of two above `n`, which rounds nothing, and the
sum is multiplied by that afterwards.
"""

from collections.abc import Container, Iterator, Mapping

from xdsl.dialects import arith
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IntegerAttr, f32, f64, i32, i64
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.aliasing import unreshaped
from tiledialect.analysis.structure import as_structured
from tiledialect.arithmetic.scalars import Scalars, working_type
from tiledialect.attributes import SUM_BLOCK
from tiledialect.ops import ReshapeOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import generic
from tiledialect.passes.normalize.sums import WIDE_RANGE, after, follow_by
from tiledialect.schedule.streaming.formulas import FLOAT_CASTS
from tiledialect.schedule.streaming.streams import Stream
from tiledialect.schedule.streaming.terms import Graph, combined, reduced_loops
from tiledialect.symbolic.expr import Dim
from tiledialect.tensors import element_of

_EXPONENT_BITS = 0x7F800000


def _scale_for(emit: Emitter, length: Dim) -> SSAValue:
    """Computes a power of two in f32 that is below `1 / length` and at least half of that."""
    if isinstance(length, int):
        return emit(arith.ConstantOp(FloatAttr(0.5 ** length.bit_length(), f32)))
    count = emit(arith.SIToFPOp(emit(arith.IndexCastOp(emit.index(2 * length + 1), i64)), f32))
    mask = emit(arith.ConstantOp(IntegerAttr(_EXPONENT_BITS, i32)))
    power = emit(arith.AndIOp(emit(arith.BitcastOp(count, i32)), mask))
    one = emit(arith.ConstantOp(FloatAttr(1.0, f32)))
    return emit(arith.DivfOp(one, emit(arith.BitcastOp(power, f32))))


def _adjust(user: Operation, position: int, how: str, scale: SSAValue) -> None:
    """Multiplies or divides one operand of a scalar op by the scale."""
    value, block = user.operands[position], Block()
    add, wide = Scalars(block, value.type), working_type(value.type)
    adjusted = add.binary(how, add.retyped(value, wide), add.retyped(scale, wide))
    user.operands[position] = add.retyped(adjusted, value.type)
    assert user.parent is not None
    for op in list(block.ops):
        op.location = user.location
        user.parent.insert_op_before(block.detach_op(op), user)


def may_be_reordered(op: Operation) -> bool:
    """Tells whether the input allows this sum any order, and so accepts its partial sums."""
    steps = op.regions[0].block.ops if op.name == "linalg.generic" else ()
    flags = [each.fastmath.data for each in steps if isinstance(each, arith.AddfOp)]
    return any(FastMathFlag.REASSOC in each for each in flags)


def _has_headroom(op: Operation) -> bool:
    """Tells whether the accumulator holds far larger numbers than the terms can be."""
    inputs = [element_of(each) for each in op.operands[:-1]]
    names = {each.name for each in inputs if isinstance(each, AnyFloat)}
    is_in_f64 = element_of(op.results[0]) == f64 and SUM_BLOCK not in op.attributes
    return names.isdisjoint(WIDE_RANGE) or (is_in_f64 and "f64" not in names)


def _waiting(graph: Graph, stream: Stream) -> set[Operation]:
    """Finds the ops that need one of the stream's sums complete, and so see the final maximum."""
    last, found = max(map(graph.positions.__getitem__, stream.sums)), set[Operation]()
    pending = list(stream.sums)
    while pending:
        users = {user for result in pending.pop().results for user in graph.users(result)}
        pending += (new := {each for each in users - found if graph.positions[each] <= last})
        found |= new
    return found


def _readers(value: SSAValue) -> Iterator[tuple[Operation, int]]:
    for use in value.uses:
        if isinstance(use.operation, ReshapeOp):
            yield from _readers(use.operation.result)
        elif use.operation.name != "tensor.dim":
            yield use.operation, use.index


def _is_factor(total: Operation, position: int) -> bool:
    """Tells whether the sum's terms are multiples of this operand."""
    value: SSAValue = total.regions[0].block.args[position]
    while (user := value.get_user_of_unique_use()) and user.name in (*FLOAT_CASTS, "arith.mulf"):
        if (value := user.results[0]).type.name not in WIDE_RANGE:
            return False
    return value.has_one_use() and value is combined(total, "arith.addf")


def _weights_of(stream: Stream, total: Operation) -> tuple[Operation, list[Operation]] | None:
    """Finds the op that makes a factor of the terms, and the sums that a scale there would reach.

    Scaled there, the terms of a matmul stay plain products, as matrix units need them.
    """
    for value in map(unreshaped, total.operands[:-1]):
        maker, readers = value.owner, list(_readers(value))
        if isinstance(maker, Operation) and maker in stream.terms:
            sums = [
                op for op, position in readers if op in stream.sums and _is_factor(op, position)
            ]
            if len(set(sums)) == len(readers) and element_of(value).name in WIDE_RANGE:
                return maker, sums
    return None


def _scale_back(graph: Graph, total: Operation, scale: SSAValue, step: Operation | None) -> None:
    """`step` is the scalar op that normalises the sum, if one does. The sum alone may not fit."""
    if step is not None:
        return _adjust(step, 1, "mul" if isinstance(step, arith.DivfOp) else "div", scale)

    def body(block: Block) -> SSAValue:
        add = Scalars(block, element_of(value))
        return add.binary("div", block.args[0], add.retyped(scale, element_of(value)))

    (value,), emit = total.results, after(graph, total)
    follow_by(value, lambda: generic(emit, [], value, body))


def make_headroom(
    graph: Graph, stream: Stream, exempt: Container[Operation], steps: Mapping[Operation, Operation]
) -> None:
    """`steps` has the scalar op by which a sum is normalised afterwards, for those that are."""
    left = [
        op
        for op, (_, repair) in stream.sums.items()
        if not (repair.is_bounded or op in exempt or _has_headroom(op))
    ]
    waiting = _waiting(graph, stream) if left else ()
    if not (left := [op for op in left if op not in waiting]):
        return
    emit = Emitter(stream.maximum.op, graph.valids, None)
    scale = _scale_for(emit, stream.maximum.sizes[reduced_loops(stream.maximum)[0]])
    scaled = list[Operation]()
    # One scale must not reach a sum twice, so those that share their weights come first.
    for total in left:
        if total not in scaled and (found := _weights_of(stream, total)):
            maker, sums = found
            if set(sums).isdisjoint(scaled) and (end := maker.regions[0].block.last_op):
                _adjust(end, 0, "mul", scale)
                scaled += sums
    for total in (each for each in left if each not in scaled):
        step = as_structured(total).accumulation()
        assert step is not None
        _adjust(step.combiner, step.combiner.operands.index(step.term), "mul", scale)
        scaled.append(total)
    for total in scaled:
        _scale_back(graph, total, scale, steps.get(total))
