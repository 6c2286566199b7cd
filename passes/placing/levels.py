"""Tiles a large matmul twice, where a larger memory lies between its unit and the home memory.

The outer tiles are planned for a unit that is taken to work in that memory. Each op on them is then
planned again, as a function of its own, for the target that has this memory as its home.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.dialects.tensor import CastOp, EmptyOp
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tiledialect.analysis.buffers import updated_by
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, values_from_outside
from tiledialect.attributes import CORE
from tiledialect.ops import CopyOutOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.mutation import erase_unused
from tiledialect.schedule.tileable import Tileable
from tiledialect.symbolic.expr import minimum
from tiledialect.target.description import Target, Unit
from tiledialect.tensors import shape_of


def _outer_unit(unit: Unit, target: Target) -> Unit | None:
    ways = [target.route(target.home, each) or () for each in (*unit.reads, unit.writes)]
    ways.append((target.route(unit.writes, target.home) or ())[::-1])
    if len(firsts := {way[1:2] for way in ways}) > 1 or not (first := firsts.pop()):
        return None
    if target.capacity(between := first[0]) < 2 * target.capacity(unit.writes):
        return None
    reload = target.cycles_per_byte(ways[-1][1:]) + target.cycles_per_byte(ways[-2][1:])
    name = f"{unit.name} in {between}"
    outer = unit._replace(name=name, runs="contraction", reads=(between,), writes=between)
    return outer._replace(multiple=(1, 1, 1), multiple_by_type=(), inner=unit, reload=reload)


def with_outer_units(target: Target) -> Target:
    outer = filter(None, [_outer_unit(unit, target) for unit in target.units])
    return replace(target, units=(*target.units, *outer))


def inner_target(outer: Unit, target: Target, used: Counter[str]) -> Target:
    """Describes what is free of one core. Its home is the memory of the outer unit."""
    paths = tuple([path for path in target.paths if target.home not in path])
    memories = {m.name: m._replace(size=max(m.size - used[m.name], 1)) for m in target.own_memories}
    assert outer.inner is not None
    inner = replace(target, cores=1, home=outer.writes, paths=paths, memories=memories)
    return replace(inner, units=(outer.inner,))


def _write_into(result: SSAValue, destination: SSAValue) -> SSAValue:
    """Makes the plan write into `destination`, since there is no room for a new tensor."""
    value = result
    while isinstance(value, OpResult):
        op = value.op
        if isinstance(op, EmptyOp | CopyOutOp):
            emit, new = Emitter(op, ValidShapes(), None), destination
            if isinstance(op, CopyOutOp):
                new = emit.assemble(op.source, destination, (0,) * len(shape_of(value) or ()))
            Rewriter.replace_op(op, [], [new := emit.cast(new, value.type)])
            return new if value is result else result
        value = updated_by(value) or op.operands[0]
    return result


def _bounded(op: Operation, sizes: Sequence[int]) -> None:
    """Views each `?` axis of the operands at a length that `sizes` bounds."""
    emit = Emitter(op, valids := ValidShapes(), None)
    tileable = Tileable.of(op, valids)
    lengths = list(map(minimum, tileable.sizes, sizes))
    for position, (value, access) in enumerate(
        zip(op.operands, tileable.space.operands, strict=True)
    ):
        if None in (shape := shape_of(value) or ()):
            axes = zip(shape, access, strict=True)
            size = tuple([n or (index.length(lengths) if index else 1) for n, index in axes])
            tile = emit.view(value, (0,) * len(shape), size, size)
            # The scheduler leaves a cast where it is, and so this view.
            op.operands[position] = emit(CastOp.create(operands=[tile], result_types=[value.type]))


def plan_alone(op: Operation, sizes: Sequence[int], plan: Callable[[FuncOp], None]) -> None:
    """Replaces an op that has one destination, and loops of at most these sizes."""
    used = list(dict.fromkeys([*op.operands, *values_from_outside(op)]))
    body = Block(arg_types=[each.type for each in used])
    for argument, value in zip(body.args, used, strict=True):
        argument.name_hint = value.name_hint
    copy = op.clone(dict(zip(used, body.args, strict=True)))
    body.add_ops([copy, ReturnOp(*copy.results)])
    function = FuncOp("tile", (body.arg_types, op.result_types), Region(body))
    function.location = op.location
    _bounded(copy, sizes)
    plan(function)
    body, end = function.body.block, function.get_return_op()
    assert end is not None
    result = _write_into(end.operands[0], body.args[used.index(op.operands[-1])])
    for cast in all_ops(function):
        is_idle = isinstance(cast, CastOp) and cast.operand_types == cast.result_types
        if is_idle and cast.results[0] is not result:
            Rewriter.replace_op(cast, [], cast.operands[:1])
    erase_unused(function)
    body.erase_op(end)
    for each in body.ops:
        each.attributes.pop(CORE, None)
        each.attributes |= {name: op.attributes[name] for name in op.attributes.keys() & {CORE}}
    Rewriter.inline_block(body, InsertPoint.before(op), used)
    Rewriter.replace_op(op, [], [result])
