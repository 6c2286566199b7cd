"""Brings sums into the form in which they stream: from 0, in f32, and scaled only afterwards."""

from collections.abc import Callable, Iterator, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IntegerAttr, i1
from xdsl.dialects.linalg.ops import FillOp, YieldOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tiledialect.arithmetic.scalars import Scalars, working_type
from tiledialect.ops import ReshapeOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import generic, generic_around, set_inputs
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.tiling.rows import is_empty, on_rows, reassociated
from tiledialect.schedule.streaming.formulas import REDUCED, NoRepair
from tiledialect.schedule.streaming.terms import (
    Dependent,
    Graph,
    Sum,
    Terms,
    combined,
    reduced_loops,
)
from tiledialect.schedule.tileable import Tileable
from tiledialect.symbolic.products import product
from tiledialect.tensors import element_of, is_tensor
from tiledialect.upstream.structured import structure_of

_LONGEST_ROW_CHAIN = 8
WIDE_RANGE = ("bf16", "f32", "f64")


def after(graph: Graph, op: Operation) -> Emitter:
    assert op.next_op is not None
    emit = Emitter(op.next_op, graph.valids, None)
    emit.location = op.location
    return emit


def follow_by(value: SSAValue, make: Callable[[], SSAValue]) -> None:
    """Gives the value's present users what `make` computes from it."""
    uses = list(value.uses)
    new = make()
    new.name_hint = new.name_hint or value.name_hint
    for use in uses:
        use.operation.operands[use.index] = new


def from_zero(graph: Graph, op: Operation) -> SSAValue:
    """Makes the op sum its terms from 0, in f32 or wider, and adds its init afterwards."""
    (old,), start, valids = op.results, op.operands[-1], graph.valids
    element, shape = element_of(old), valids.shape(old)
    wide, is_zero = working_type(element), graph.elements.whole(start).constant == 0
    if wide == element and is_zero:
        return old
    emit, term = after(graph, op), combined(op, "arith.addf")
    assert isinstance(wide, AnyFloat) and term is not None
    room = emit.empty(shape, wide)
    zeros = emit(FillOp([emit(arith.ConstantOp(FloatAttr(0.0, wide)))], [room], [room.type]))
    given = op.regions[0].block
    block = Block(arg_types=[*given.arg_types[:-1], wide])
    values = dict[SSAValue, SSAValue](zip(given.args, block.args, strict=True))
    block.add_ops([each.clone(values) for each in given.ops if each.next_op is not None])
    add, term = Scalars(block, element), values.get(term, term)
    factors = term.owner.operands if isinstance(term.owner, arith.MulfOp) else [term]
    first, *second = (add.retyped(each, wide) for each in factors)
    term = add.binary("mul", first, *second) if second else first
    block.add_op(YieldOp(add(reassociated(arith.AddfOp, block.args[-1], term))))
    maps = structure_of(op).maps
    indices = [each.results for each in maps]
    total = generic_around(emit, block, [*op.operands[:-1], zeros], indices, maps[0].num_dims)

    def finished(block: Block) -> SSAValue:
        add = Scalars(block, element)
        first, *second = (add.retyped(each, wide) for each in block.args[:-1])
        return add.retyped(add.binary("add", first, *second) if second else first, element)

    inputs = [(each, range(len(shape))) for each in [total, start][: 2 - is_zero]]
    old.replace_all_uses_with(
        emit.cast(generic(emit, inputs, emit.empty(shape, element), finished), old.type)
    )
    Rewriter.erase_op(op)
    assert isinstance(total.owner, Operation)
    erase_unused(total.owner)
    return total


def reduction_behind(graph: Graph, value: SSAValue) -> Operation | None:
    """Finds the reduction from whose result the value is computed element by element."""
    count = product(graph.valids.shape(value))
    for _ in range(_LONGEST_ROW_CHAIN):
        if not isinstance(op := value.owner, Operation):
            break
        tileable = graph.structured(op)
        if op.parent is not graph.block or (tileable is None and not isinstance(op, ReshapeOp)):
            break
        if tileable is not None and "reducing" in tileable.space.kinds:
            has_several_inputs = len(op.operands) > 2 * len(op.results)
            return None if has_several_inputs and op.name != "linalg.generic" else op
        unread = tileable.space.unread if tileable else ()
        read = [v for i, v in enumerate(op.operands) if is_tensor(v) and i not in unread]
        if not (alike := [v for v in read if product(graph.valids.shape(v)) == count]):
            break
        value = alike[0]
    return None


def _factor_in(op: Operation, position: int) -> tuple[SSAValue, list[Operation]] | None:
    """Finds the one value through which a body reads an input, and the ops that compute it."""
    block = op.regions[0].block
    own, ops = {block.args[position]: None}, list[Operation]()
    steady = set[SSAValue](own)
    for each in block.ops:
        is_pure = each.name.startswith(("arith.", "math.")) and not each.regions
        if is_pure and all(v in steady or not op.is_ancestor(v.owner) for v in each.operands):
            ops.append(each)
            steady.update(each.results)
            own |= dict.fromkeys(each.results if own.keys() & set(each.operands) else ())
    used = [value for value in own if any(use.operation not in ops for use in value.uses)]
    return (used[0], ops) if len(used) == 1 else None


def _drop_factor(op: Operation, position: int, factor: SSAValue, number: int) -> None:
    """Replaces the factor by the number, and removes the ops that then do nothing."""
    block, type = op.regions[0].block, factor.type
    constant = arith.ConstantOp(
        FloatAttr(number, type) if isinstance(type, AnyFloat) else IntegerAttr(number, i1)
    )
    Rewriter.insert_op(constant, InsertPoint.at_start(block))
    constant.location = op.location
    factor.replace_all_uses_with(one := constant.result)
    for user in [use.operation for use in one.uses]:
        if isinstance(user, arith.SelectOp) and user.cond is one:
            user.result.replace_all_uses_with(user.lhs if number else user.rhs)
        elif isinstance(user, arith.MulfOp) or (isinstance(user, arith.DivfOp) and user.rhs is one):
            user.result.replace_all_uses_with(user.lhs if user.rhs is one else user.rhs)
    erase_unused(op)
    maps, yielded = structure_of(op).maps, block.last_op and block.last_op.operands[0]
    for argument, value, each in zip(block.args[:-1], op.operands, maps, strict=False):
        if argument is yielded and (each, value.type) == (maps[-1], op.results[0].type):
            op.results[0].replace_all_uses_with(value)
            return
    set_inputs(op, slice(position, position + 1))
    block.erase_arg(block.args[position])


def _scale(
    graph: Graph,
    total: Sum,
    source: SSAValue,
    argument: SSAValue,
    path: tuple[SSAValue, Sequence[Operation]],
    how: int,
) -> dict[Operation, Operation]:
    """`how` is the power of a factor, or the truth at which a condition gives 0.

    Maps the sum to the scalar op that applies the factor, if that is no condition.
    """
    tileable = Tileable.of(total.op, graph.valids)
    length = product(tileable.sizes[loop] for loop in reduced_loops(tileable))
    value = from_zero(graph, total.op)
    summing, steps = value.owner, dict[Operation, Operation]()
    assert isinstance(summing, Operation)
    emit = after(graph, summing)
    # The source may be made later than the sum's start, but never later than the sum.
    has_no_terms = None if path[0].type == i1 else is_empty(emit, length)

    def update(add: Scalars, total: SSAValue, element: SSAValue) -> SSAValue:
        values = {argument: element}
        add.block.add_ops([each.clone(values) for each in path[1]])
        if (factor := values[path[0]]).type == i1:
            return add(arith.SelectOp(factor, *[add.number(0), total][:: 1 if how else -1]))
        kind = arith.MulfOp if how > 0 else arith.DivfOp
        steps[summing] = reassociated(kind, total, add.retyped(factor, total.type))
        scaled = add(steps[summing])
        return scaled if has_no_terms is None else add(arith.SelectOp(has_no_terms, total, scaled))

    follow_by(value, lambda: on_rows(emit, value, total.rows, source, update))
    return steps


def spread_inputs(graph: Graph, op: Operation) -> Iterator[tuple[int, Operation]]:
    """Yields each input that the op broadcasts, with the reduction that it comes from."""
    if op.name != "linalg.generic" or (tileable := graph.structured(op)) is None:
        return
    for position, value in enumerate(op.operands[: -len(op.results)]):
        is_read = is_tensor(value) and position not in tileable.space.unread
        if is_read and len(graph.long_axes(value)) < sum(size != 1 for size in tileable.sizes):
            if op.operands.count(value) == 1 and (reduction := reduction_behind(graph, value)):
                yield position, reduction


def scale_afterwards(
    graph: Graph, op: Operation, position: int, is_condition: bool
) -> dict[Operation, Operation] | None:
    """If the input only scales, or zeroes, terms of sums, the sums get that in their place.

    Returns None if it does not, and else the scalar op that now scales each sum.
    """
    from tiledialect.schedule.streaming.repairs import final_power, zeroing_truth

    source, argument = op.operands[position], op.regions[0].block.args[position]
    if (path := _factor_in(op, position)) is None:
        return None
    factor, terms = path[0], Terms(graph, {source: Dependent(REDUCED, graph.long_axes(source))})
    if not (factor.type == i1 if is_condition else isinstance(factor.type, AnyFloat)):
        return None
    try:
        terms.follow(op, {factor: REDUCED})
        ways = [(zeroing_truth if is_condition else final_power)(each.term) for each in terms.sums]
    except NoRepair:
        return None
    others = [*terms.ops, *[each.op for each in terms.sums]]
    if not ways or None in ways or (is_condition and len(set(ways)) > 1):
        return None
    if any(source in each.operands for each in others if each is not op):
        return None
    if op is terms.sums[0].op:
        # The new sum has a body of its own.
        total_op = from_zero(graph, op).owner
        assert isinstance(total_op, Operation)
        op, path = total_op, _factor_in(total_op, position) or path
        argument, factor = op.regions[0].block.args[position], path[0]
        terms.sums[0] = terms.sums[0]._replace(op=op)
    steps = dict[Operation, Operation]()
    for total, way in zip(terms.sums, ways, strict=True):
        steps |= _scale(graph, total, source, argument, path, int(way or 0))
    _drop_factor(op, position, factor, int(not ways[0]) if is_condition else 1)
    return steps
