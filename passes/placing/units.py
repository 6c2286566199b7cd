"""Brings ops into a form that can be padded, and chooses their units, before the scheduler runs."""

from collections.abc import Iterator
from itertools import combinations
from math import inf, prod

from xdsl.dialects import arith
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, StringAttr, f32
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.dialects.linalg.ops import FillOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import ConstantLike

from tiledialect.analysis.equal_sizes import with_equal_sizes
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.structure import contraction_of, iteration_space, structured
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, defined_values
from tiledialect.attributes import PLAN, UNIT, VALID
from tiledialect.compute_ops import AddrOp, BroadcastOp, CastOp, ConcatOp, MatmulOp, ReduceOp
from tiledialect.diagnostics import TileError, collect, remark
from tiledialect.interfaces import Untileable, name_of
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.ops import CopyOutOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.lowering.computes import as_generic, lower_compute
from tiledialect.passes.mutation import retype
from tiledialect.schedule.sites import Sites
from tiledialect.schedule.streaming import terms
from tiledialect.schedule.streaming.streams import streams_in
from tiledialect.schedule.tileable import Cut, Tileable, blocks_to_plan, constant_maker, has_tiling
from tiledialect.shapes import normalize_axes
from tiledialect.target.assignment import Assignment, input_types, is_spreading, updated_operands
from tiledialect.target.description import Target, Unit
from tiledialect.tensors import (
    element_of,
    is_tensor,
    running_element,
    shape_of,
    space_name,
    tensor_type,
)
from tiledialect.upstream.traits import is_upstream_elementwise


def forget_memories(function: FuncOp, target: Target) -> None:
    """Removes all that an earlier plan has stated. The function's type stays."""
    end = function.get_return_op()
    if end is None or len(function.body.blocks) > 1:
        raise TileError.at(function, "a function of several blocks cannot be planned for a target")
    for value in filter(is_tensor, (*function.args, *end.operands)):
        if space_name(value) not in ("undecided", target.home):
            problem = f"arguments and results live in {target.home}, but one is a {value.type}"
            raise TileError.at(function, problem)
    types = {}
    for op in all_ops(function):
        for name in PLAN:
            op.attributes.pop(name, None)
        for value in filter(is_tensor, defined_values(op)):
            if shape_of(value) is None:
                raise TileError.at(op, "an unranked tensor has no size to plan with")
            if not (isinstance(op, CallOp) or op.has_trait(ConstantLike)):
                types[value] = tensor_type(shape_of(value), element_of(value))
        if isinstance(op, CopyOutOp) and VALID not in op.attributes:
            Rewriter.replace_op(op, [], [op.source])
    retype(types)


def _joined(emit: Emitter, op: ConcatOp) -> SSAValue:
    shapes = list(map(emit.shape, op.operands))
    whole = emit.empty(op.joined_shape(shapes), element_of(op.result))
    for piece, offset in zip(op.operands, op.offsets(shapes), strict=True):
        whole = emit.assemble(piece, whole, offset)
    return whole


def _filled(emit: Emitter, constant: arith.ConstantOp) -> SSAValue | None:
    data, shape = constant.value, emit.shape(constant.result)
    if not isinstance(data, DenseIntOrFPElementsAttr) or not prod(shape) or not data.is_splat():
        return None
    number = next(iter(data.iter_attrs()))
    assert isinstance(number, IntegerAttr | FloatAttr)
    room = emit.empty(shape, element_of(constant.result))
    return emit(FillOp([emit(arith.ConstantOp(number))], [room], [room.type]))


def _is_narrow(op: MatmulOp) -> bool:
    return running_element(element_of(op.result)) != element_of(op.result)


def _may_stretch(op: Operation) -> bool:
    """Tells whether the op broadcasts a `?` axis if that turns out to be 1."""
    view, space = structured(op), iteration_space(op)
    return bool(view and view.broadcasts and space and "whole" in space.kinds)


def _without_kept_axes(emit: Emitter, op: ReduceOp) -> SSAValue | None:
    """Drops the kept axes, which could not be padded, and states the f32 of a narrow total."""
    element, source = element_of(op.result), op.operands[0]
    if not op.keeps_axes and running_element(element) == element:
        return None
    reduced = normalize_axes(op.integers("axes"), len(emit.shape(source)))
    shape = tuple([n for axis, n in enumerate(emit.shape(source)) if axis not in reduced])
    start = [emit.reshape(each, shape) for each in op.operands[1:]]
    total = emit(type(op)(source, *start, element=running_element(element), axes=list(reduced)))
    total = total if element_of(total) == element else emit(CastOp(total, element=element))
    return emit.reshape(total, emit.shape(op.result)) if op.keeps_axes else total


def _as_fill(op: Operation) -> None:
    """Moves the constant out of a body that only yields it, since a fill is made for each tile."""
    body = all_ops(op)[1:]
    if len(body) == 2 and body[0].has_trait(ConstantLike) and op.parent is not None:
        op.parent.insert_op_before(op.regions[0].block.detach_op(body[0]), op)


def give_destinations(function: FuncOp) -> None:
    """An op without a destination is padded as a whole, which its shape rule may forbid."""
    valids = ValidShapes()
    for op in filter(has_tiling, all_ops(function)):
        emit, new = Emitter(op, valids, None), None
        _as_fill(op)
        if isinstance(op, ConcatOp):
            new = _joined(emit, op)
        elif isinstance(op, MatmulOp) and _is_narrow(op) and not _may_stretch(op):
            # Its accumulators are of f32, and have to fit as such.
            total = emit(MatmulOp(*op.operands, element=f32))
            total.name_hint = op.result.name_hint
            new = emit(CastOp(total, element=element_of(op.result)))
        elif isinstance(op, ReduceOp):
            new = _without_kept_axes(emit, op)
        elif isinstance(op, BroadcastOp | AddrOp) or _may_stretch(op):
            new = as_generic(emit, op)
        elif is_upstream_elementwise(op) and all(map(is_tensor, op.operands)):
            new = as_generic(emit, op) if len(op.results) == 1 else None
        elif op.regions and isinstance(start := op.operands[-1].owner, arith.ConstantOp):
            op.operands[len(op.operands) - 1] = _filled(emit, start) or start.result
        if new is not None:
            old = op.results[0]
            if valids[new] != valids[old] and not (valids.is_full(new) and valids.is_full(old)):
                new = emit.view(new, (0,) * len(valids[old]), valids.shape(new), valids[old])
            new.name_hint = old.name_hint
            Rewriter.replace_op(op, [], [emit.cast(new, old.type)])


class _UnitChoice:
    def __init__(self, tileable: Tileable, target: Target, valids: ValidShapes) -> None:
        self._tileable, self._target, self._valids = tileable, target, valids
        self.groups = found.groups if (found := contraction_of(tileable.op)) else ()

    def _most(self, length: int | None) -> list[float]:
        return Lengths(self._valids, length).most(self._tileable.sizes)

    def objection(self, on: Assignment) -> str | None:
        """Says why the unit cannot run the op, or returns None if it can."""
        op, space, unit = self._tileable.op, self._tileable.space, on.unit
        if (element := unit.lacks(input_types(op, space))) is not None:
            return f"unit {unit.name} has no rate for {element}"
        for name, group, n in zip("MNK", self.groups, unit.multiple, strict=False):
            if n > 1 and not any(map(on.may_pad, group)):
                return (
                    f"unit {unit.name} needs a multiple of {n} as {name}, and it has no such axis"
                )
        for position in set(updated_operands(op, space)) - space.unread:
            is_spread = constant_maker(op.operands[position], self._valids) is not None
            if not is_spread and self._target.route(self._target.home, unit.writes) is None:
                problem = f"it starts from a tensor, and no path leads to {unit.writes}"
                return f"{problem}; with reassociate=true, that tensor is added afterwards"
        return self._misfit(on)

    def _misfit(self, on: Assignment) -> str | None:
        tileable, target = self._tileable, self._target
        kinds, op = Sites(self._valids).computing(tileable).stage.kinds, tileable.op
        sizes = [n if k == "whole" else 1 for n, k in zip(self._most(None), kinds, strict=True)]
        cut: Cut = {loop: (0, 1) for loop, kind in enumerate(kinds) if kind != "whole"}
        tensors = [i for i, value in enumerate((*op.operands, *op.results)) if is_tensor(value)]
        shapes = [Lengths(self._valids, None).most(tileable.part(i, cut)[1]) for i in tensors]
        if inf in (*sizes, *[n for shape in shapes for n in shape]):
            return f"it cannot be cut along a `?` axis, so no tile surely fits {on.unit.writes}"
        extents = on.extents(target, list(map(int, sizes)))
        padded = on.padded(extents, [tuple(map(int, shape)) for shape in shapes])
        for name, needed in on.needs(target, padded).items():
            if needed > target.capacity(name):
                return too_large(target, name, needed, extents, on.unit)
        return None

    def is_large(self, on: Assignment, outer: Unit) -> bool:
        """Tells whether the op is a matmul whose M and N both exceed the unit's accumulators."""
        op, space, sizes = *self._tileable[:2], self._most(ASSUMED_LOOP_AXIS)
        indices = [index for access in space.operands for index in access]
        read = [value for value in op.operands[:2] if not self._valids.is_full(value)]
        if not self.groups or read or any(index is None or index.terms[1:] for index in indices):
            return False
        written = [index.loop for index in space.results[0] if index and index.loop is not None]
        result_bytes = prod(sizes[loop] for loop in written) * on.results[0].width
        # Without a parallel loop around them, the inner tiles would be shared among the cores.
        if self._target.cores > 1 and result_bytes <= self._target.capacity(outer.writes):
            return False
        side = (self._target.capacity(on.unit.writes) / on.results[0].width) ** 0.5
        return all(prod(sizes[loop] for loop in group) > side for group in self.groups[:2])

    def cycles(self, on: Assignment) -> float:
        sizes = [int(min(n, 2**40)) for n in self._most(ASSUMED_LOOP_AXIS)]
        return on.cycles(on.extents(self._target, sizes))


def too_large(target: Target, memory: str, needed: int, tile: list[int], unit: Unit) -> str:
    return (
        f"on unit {unit.name} it needs {needed:,} bytes in {memory}, which has "
        f"{int(target.capacity(memory)):,}, for its smallest tile, whose loops are {tile}"
    )


def _why_no_contraction(tileable: Tileable, target: Target) -> Iterator[str]:
    """An op that reduces over two inputs, each with a loop of its own, looks like a matmul."""
    op, space = tileable.op, tileable.space
    inputs = [a for i, a in enumerate(space.operands) if a and i not in updated_operands(op, space)]
    loops = [{loop for index in each if index for loop, _ in index.terms} for each in inputs]
    reduced = {loop for loop, kind in enumerate(space.kinds) if kind != "parallel"}
    pairs = combinations(loops, 2)
    if any(one & other & reduced and one - other and other - one for one, other in pairs):
        for unit in (u for u in target.units if u.runs == "contraction" and u.inner is None):
            wanted = (
                "linalg ops and tile.matmul that only add up products of their first two inputs"
            )
            yield f"unit {unit.name} runs only {wanted}; move any other step into an op of its own"


def _unit_for(op: Operation, target: Target, valids: ValidShapes, is_streamed: bool) -> Unit:
    """Chooses the fastest unit that can run the op."""
    try:
        tileable = Tileable.of(op, valids)
    except Untileable as cause:
        raise TileError.at(op, f"'{name_of(op)}' op cannot be planned: {cause}") from None
    choice = _UnitChoice(tileable, target, valids)
    is_fill = not target.has_general_unit and is_spreading(op, tileable.space)
    units = [u for u in target.units if u.runs == "any" or choice.groups or is_fill]
    units = [unit for unit in units if unit.inner is None]
    options = sorted([Assignment.of(op, tileable.space, unit) for unit in units], key=choice.cycles)
    objections = [] if choice.groups else list(_why_no_contraction(tileable, target))
    for on in options:
        if (objection := choice.objection(on)) is None:
            for each in objections[:1]:
                remark(op, f"runs on unit {on.unit.name}: {each}")
            outer = next(
                (unit for unit in target.units if unit.inner and unit.inner.name == on.unit.name),
                None,
            )
            return outer if outer and not is_streamed and choice.is_large(on, outer) else on.unit
        objections.append(objection)
    problem = "; ".join(objections) or "it has no unit that runs 'any'"
    raise TileError.at(op, f"'{name_of(op)}' op does not fit {target.name}: {problem}")


def _in_streams(function: FuncOp) -> set[Operation]:
    """Finds the matmuls on both sides of a softmax. Their loop leaves no room for outer tiles."""
    found = set[Operation]()
    for block in blocks_to_plan(function):
        with collect():
            streams = streams_in(terms.Graph(block, with_equal_sizes(block)))
        for stream in streams:
            found.update(stream.sums)
            for op in (pending := [stream.maximum.op]):
                makers = {each.owner for each in op.operands if is_tensor(each)}
                new = [each for each in makers if isinstance(each, Operation) and each not in found]
                found.update(new)
                pending += [each for each in new if contraction_of(each) is None]
    return found


def choose_units(function: FuncOp, target: Target, reassociates: bool) -> None:
    """States each op's unit in an attribute, which the op's tiles inherit."""
    valids, pending = ValidShapes(), list(filter(has_tiling, all_ops(function)))
    has_outer_units = any(unit.inner for unit in target.units)
    streamed = _in_streams(function) if reassociates and has_outer_units else set()
    for op in pending:
        is_start = all(has_tiling(use.operation) for use in op.results[0].uses)
        if is_start and not target.has_general_unit and constant_maker(op.results[0], valids):
            continue
        unit = _unit_for(op, target, valids, op in streamed)
        op.attributes[UNIT] = StringAttr(unit.name)
        if unit.inner is not None and isinstance(op, MatmulOp):
            # Its inner tiles need a destination.
            block, emit = op.parent, Emitter(op, valids, None)
            assert block is not None
            known, new = set(block.ops), lower_compute(emit, op)
            Rewriter.replace_op(op, [], [emit.cast(new, op.result.type)])
            pending += (made := [e for e in block.ops if e not in known and has_tiling(e)])
            for each in made:
                _as_fill(each)
