"""Puts the operands of each op where its unit reads them, and writes the copies that this takes.

Ops and loops stay where they are, and get other operands and types.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue
from xdsl.traits import ConstantLike, SymbolTable

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, tensors_from_outside
from tiledialect.attributes import UNIT, VALID
from tiledialect.diagnostics import TileError
from tiledialect.geometry import Shape
from tiledialect.interfaces import name_of
from tiledialect.ops import AssembleOp, CopyOutOp, ReshapeOp, ViewOp
from tiledialect.passes.emitter import Emitter, Indices
from tiledialect.passes.mutation import erase_unused, retype
from tiledialect.passes.placing.core import Core, DoesNotFit, Plan, Want
from tiledialect.passes.placing.levels import inner_target
from tiledialect.passes.placing.tiles import Copy, given_tensors, shown, window
from tiledialect.passes.placing.units import too_large
from tiledialect.passes.tiling.planning import with_equal_sizes
from tiledialect.schedule.tileable import Tileable, has_tiling
from tiledialect.symbolic.expr import Dims
from tiledialect.symbolic.products import matching_axes
from tiledialect.target.assignment import Assignment, Padded, is_spreading, updated_operands
from tiledialect.target.buffers import ALIASING
from tiledialect.target.description import Target, Unit
from tiledialect.tensors import element_of, is_tensor, shape_of, tensor_type

# They move a few elements or whole slices, and run on tensors at home.
_AT_HOME = (*ALIASING, AssembleOp, CopyOutOp, tensor.EmptyOp, tensor.InsertSliceOp)
_AT_HOME += (tensor.InsertOp, tensor.FromElementsOp)


class TooLarge(TileError):
    """An op does not fit, though smaller tiles might."""


class _Work(NamedTuple):
    """An op that computes, as it was given."""

    tileable: Tileable
    sizes: list[int]
    tensors: list[SSAValue]
    """Among its operands, then its results."""
    unit: Unit

    @property
    def updated(self) -> dict[SSAValue, SSAValue]:
        """For each result that has one, the tensor that it is an update of."""
        op, space = self.tileable[:2]
        positions = [i for i, value in enumerate(op.operands) if is_tensor(value)]
        pairs = zip(op.results, updated_operands(op, space), strict=False)
        return {result: self.tensors[positions.index(each)] for result, each in pairs}


def _seen(shape: Dims, padded: Padded) -> Dims:
    return tuple([own if n is None else n for own, n in zip(shape, padded.shown, strict=True)])


class _Writer:
    def __init__(self, function: FuncOp, target: Target, reserve: Mapping[str, int]) -> None:
        self._target, self._valids, self._indices = target, ValidShapes(), Indices()
        # The scheduler has counted on the sizes that every run requires.
        self._lengths = Lengths(with_equal_sizes(function.body.block), None)
        self._given = given_tensors(function, self._valids, self._lengths)
        self._plan = Plan(target, self._given, reserve, {}, {})
        self._work = {op: self._work_of(op) for op in filter(has_tiling, all_ops(function))}
        self.outer: dict[Operation, tuple[Unit, list[int]]] = {}
        """The ops that are still to be tiled for their true unit, with their loops."""
        self._types = {value: value.type for value in self._given}

    def _work_of(self, op: Operation) -> _Work:
        tileable, name = Tileable.of(op, self._valids), op.attributes.pop(UNIT, None)
        tensors = list(filter(is_tensor, (*op.operands, *op.results)))
        sizes = [
            int(min(n, 2**62))
            for n in self._lengths.most(Tileable.of(op, self._lengths.sizes).sizes)
        ]
        unit = self._target.unit(name.data) if isinstance(name, StringAttr) else None
        return _Work(tileable, sizes, tensors, unit or self._target.general_unit)

    def _layout(self, work: _Work, unit: Unit) -> tuple[Assignment, list[int], list[Padded]]:
        on = Assignment.of(*work.tileable[:2], unit)
        extents = on.extents(self._target, work.sizes)
        most = [self._given[each].most for each in work.tensors]
        shapes = [
            (2**40,) * len(shape_of(v) or ()) if m is None else m
            for v, m in zip(work.tensors, most, strict=True)
        ]
        return on, extents, on.padded(extents, shapes)

    def _settle(self, core: Core, values: Sequence[SSAValue]) -> None:
        """These stay what they are, and lie at home."""
        tensors, home = list(filter(is_tensor, values)), self._target.home
        retype({each: tensor_type(shape_of(each), element_of(each), home) for each in tensors})
        core.home.update({each: each for each in tensors})

    def _as(self, core: Core, value: SSAValue, old: SSAValue, type: Attribute) -> SSAValue:
        """Between the home memory and a type that states none. Neither is a copy."""
        if value.type == type:
            return value
        view = core.emit(ViewOp(value, (0,) * len(self._given[old].shape), type))
        view.name_hint = self._given[old].name
        return view

    def _enter(self, core: Core, values: Sequence[SSAValue]) -> None:
        for value in filter(is_tensor, values):
            type = tensor_type(shape_of(value), element_of(value), self._target.home)
            core.home[value] = self._as(core, value, value, type)

    def core_for(self, block: Block, around: Core | None) -> Core:
        assert block.first_op is not None
        emit = Emitter(block.first_op, self._valids, None, self._indices)
        return Core(self._plan, block, emit, around)

    def function(self, function: FuncOp) -> None:
        core, ops = self.core_for(block := function.body.block, None), list(block.ops)
        retype(dict(zip(block.args, function.function_type.inputs, strict=True)))
        self._enter(core, block.args)
        self._block(core, ops)
        end = ops[-1]
        end.operands = [
            self._as(core, core.at_home(value), value, type) if is_tensor(value) else value
            for value, type in zip(end.operands, function.function_type.outputs, strict=True)
        ]

    def _block(self, core: Core, ops: Sequence[Operation]) -> None:
        """Up to the terminator, at which the core then stands."""
        for op in ops:
            core.emit = Emitter(op, self._valids, None, self._indices)
            if op is not ops[-1]:
                self._op(core, op)
                core.advance()

    def _op(self, core: Core, op: Operation) -> None:
        if (work := self._work.get(op)) is not None:
            if is_spreading(*work.tileable[:2]) and not work.tensors[:-2]:
                self._plan.remakers[op.results[0]] = partial(self._remake, work)
            elif self._is_start(work):
                core.at_home(work.tensors[0])
                self._plan.remakers[op.results[0]] = partial(self._remake, work)
            else:
                self._compute(core, work, op, work.unit)
        elif (loop := Loop.of(op)) is not None:
            self._loop(core, loop)
        elif isinstance(op, scf.IfOp):
            self._branch(core, op)
        elif isinstance(op, CallOp) or op.has_trait(ConstantLike):
            self._boundary(core, op)
        elif isinstance(op, ViewOp | ReshapeOp | tensor.CastOp):
            self._alias(core, op)
        elif isinstance(op, AssembleOp):
            self._assemble(core, op)
        elif isinstance(op, tensor.DimOp) and op.source not in core.home:
            size = self._given[op.source].shape[int(str(self._valids.index(op.index)))]
            op.result.replace_all_uses_with(core.emit.index(size))
        elif isinstance(op, _AT_HOME) or not any(map(is_tensor, op.results)):
            self._at_home(core, op)
        else:
            advice = "; run --convert-tensor-to-tile first" * op.name.startswith("tensor.")
            raise TileError.at(op, f"'{name_of(op)}' op has no tiling rule to plan with{advice}")

    def _at_home(self, core: Core, op: Operation) -> None:
        for inner in all_ops(op):
            if inner is not op and any(map(is_tensor, inner.results)):
                raise TileError.at(op, f"tensors inside a '{name_of(op)}' op cannot be planned")
            inner.operands = [core.at_home(v) if v in self._given else v for v in inner.operands]
        self._settle(core, op.results)

    def _boundary(self, core: Core, op: Operation) -> None:
        """Its types are not ours to change."""
        if isinstance(op, CallOp):
            core.flush()
            callee = SymbolTable.lookup_symbol(op, op.callee)
            assert isinstance(callee, FuncOp)
            op.operands = [
                self._as(core, core.at_home(v), v, t) if is_tensor(v) else v
                for v, t in zip(op.operands, callee.function_type.inputs, strict=True)
            ]
        assert op.next_op is not None
        core.emit = core.emit.at(op.next_op)
        self._enter(core, op.results)

    def _is_start(self, work: _Work) -> bool:
        """Whether it is a broadcast that accumulators start from."""
        (result, *_), space = work.tileable.op.results, work.tileable.space
        if not is_spreading(work.tileable.op, space) or not result.has_one_use():
            return False
        user = result.get_user_of_unique_use()
        is_updated = user in self._work and result in self._work[user].updated.values()
        return is_updated or isinstance(user, scf.ForOp)

    def _remake(self, work: _Work, core: Core, want: Want | None) -> None:
        writers = [unit for unit in self._target.units if want and unit.writes == want.memory]
        unit = max(writers, key=lambda each: each.runs == "any", default=self._target.general_unit)
        if unit.runs != "any" and want is not None:
            unit = unit._replace(reads=unit.reads[-1:]) if want.is_updated else work.unit
        op = core.emit.add(work.tileable.op.clone())
        op.results[0].name_hint = self._given[work.tensors[-1]].name
        outer, core.emit = core.emit, core.emit.at(op)
        self._compute(core, work, op, unit, want.room if want else None)
        core.emit = outer

    def _compute(
        self, core: Core, work: _Work, op: Operation, unit: Unit, room: Shape | None = None
    ) -> None:
        """`op` is that of the work, or a copy of it."""
        (on, extents, padded), given, emit = self._layout(work, unit), self._given, core.emit
        count, updated = len(on.operands), work.updated
        if unit.inner is not None:
            self.outer[op] = unit, work.sizes
            core.vacate({*inner_target(unit, self._target).memories} - {unit.writes})
        for old, tile in zip(work.tensors, on.operands + on.results, strict=True):
            if given[old].most is None and tile.memory not in (None, self._target.home):
                problem = f"it is not cut along a `?` axis, so no tile surely fits {tile.memory}"
                raise TileError.at(
                    op, f"'{name_of(op)}' op does not fit {self._target.name}: {problem}"
                )
        for inner in all_ops(op)[1:]:
            inner.operands = [core.at_home(v) if v in given else v for v in inner.operands]
        wants = {
            place: Want(old, tile.memory, padded[place].room)
            for place, (old, tile) in enumerate(zip(work.tensors, on.operands, strict=False))
            if tile.memory and not tile.is_updated
        }
        starts = [place for place, tile in enumerate(on.operands) if tile.is_updated]
        for index, old in enumerate(work.tensors[count:]):
            size = room or padded[count + index].room
            if starts and on.operands[starts[index]].memory:
                wants[starts[index]] = Want(updated[old], unit.writes, size, True)
                continue
            wants[starts[index] if starts else count + index] = Want(
                old, unit.writes, size, True, True
            )
            place = updated.get(old)
            if place in core.home and isinstance(place.owner, ViewOp) and old.owner is op:
                self._plan.places[old] = core.home[place]
        direct = {i: w for i, w in wants.items() if self._stays_home(w, padded[i], on)}
        fetched = {i: want for i, want in wants.items() if i not in direct}
        try:
            copies = dict(zip(fetched, core.fetch(list(fetched.values())), strict=True))
        except DoesNotFit as misfit:
            problem = too_large(self._target, misfit.memory, misfit.needed, extents, unit)
            problem = f"'{name_of(op)}' op does not fit {self._target.name}: {problem}"
            raise TooLarge.at(op, problem) from None
        operands = []
        for place, old in enumerate(work.tensors[:count]):
            if place in copies:
                shape, is_set = _seen(given[old].shape, padded[place]), not wants[place].is_fresh
                copies[place] = shown(emit, copies[place], given[old], shape, is_set)
                operands.append(copies[place].value)
            elif place in direct and not wants[place].is_fresh:
                operands.append(emit.cast(core.at_home(old), given[old].type(self._target.home)))
            else:
                operands.append(emit.empty_as(given[old].type(self._target.home), given[old].shape))
        new = iter(operands)
        op.operands = [next(new) if is_tensor(value) else value for value in op.operands]
        for index, (old, result) in enumerate(zip(work.tensors[count:], op.results, strict=True)):
            shape = _seen(given[old].shape, padded[count + index])
            retype({result: given[old].type(unit.writes, shape)})
            if (copy := copies.get(starts[index] if starts else count + index)) is None:
                core.home[old] = emit.at(op.next_op or op).cast(result, self._home_type(old))
            else:
                core.hold(old, copy._replace(value=result, shape=shape))

    def _home_type(self, old: SSAValue) -> Attribute:
        stated = shape_of(Block(arg_types=[self._types[old]]).args[0])
        return tensor_type(stated, self._given[old].element, self._target.home)

    def _stays_home(self, want: Want, padded: Padded, on: Assignment) -> bool:
        shape = self._given[want.tensor].shape
        is_unpadded = _seen(shape, padded) == shape and (
            not on.groups or want.room == shape or max(on.unit.multiple) == 1
        )
        return want.memory == self._target.home and is_unpadded

    def _alias(self, core: Core, op: ViewOp | ReshapeOp | tensor.CastOp) -> None:
        old, source = op.results[0], op.operands[0]
        new = [self._aliased(core, op, source, copy) for copy in core.copies(source)]
        for copy in filter(None, new):
            core.hold(old, copy)
        if source in core.home or not any(
            copy and self._target.route(copy.slot.memory, self._target.home) for copy in new
        ):
            self._at_home(core, op)

    def _aliased(self, core: Core, op: Operation, source: SSAValue, copy: Copy) -> Copy | None:
        """None if the result is no part of that buffer."""
        before, after, emit = self._given[source], self._given[op.results[0]], core.emit
        if isinstance(op, tensor.CastOp):
            return copy if before.shape == after.shape else None
        if after.most is None or not (before.is_full and after.is_full) or VALID in op.attributes:
            return None
        if isinstance(op, ViewOp):
            value = window(emit, copy.value, after, copy.slot.memory, after.shape, op.offsets)
            is_dense = copy.is_dense and before.shape[1:] == after.shape[1:]
        else:
            groups = matching_axes(before.shape, after.shape)
            if not (copy.is_dense or all(len(a) == 1 == len(b) for a, b in groups)):
                return None
            type, size = after.type(copy.slot.memory), emit.named(after.shape)
            is_open = None in (shape_of(Block(arg_types=[type]).args[0]) or ())
            value = emit(ReshapeOp(core.exact(source, copy), type, None, size if is_open else None))
            is_dense = copy.is_dense
        value.name_hint = after.name
        return Copy(value, after.shape, copy.slot, after.most, is_dense, False)

    def _assemble(self, core: Core, op: AssembleOp) -> None:
        """On the core, if its destination is there or is new, and fits."""
        target, (tile, into), old = self._target, op.tensors, op.result
        memory, given = target.general_unit.writes, self._given
        is_empty = isinstance(into.owner, tensor.EmptyOp)
        rooms = given[tile].most, given[old].most
        is_near = into not in core.home or (is_empty and bool(core.copies(tile)))
        if is_near and memory != target.home and target.copies_within(memory):
            if rooms[0] is not None and rooms[1] is not None:
                whole = Want(old if is_empty else into, memory, rooms[1], True, is_empty)
                try:
                    piece, copy = core.fetch([Want(tile, memory, rooms[0]), whole])
                except DoesNotFit:
                    pass
                else:
                    copy = shown(core.emit, copy, given[into], given[old].shape, not is_empty)
                    op.operands = [core.exact(tile, piece), copy.value, *op.indices]
                    retype({old: copy.value.type})
                    core.hold(old, copy._replace(value=old))
                    return
        destination = core.at_home(into)
        op.operands = [core.last_stop(tile), destination, *op.indices]
        retype({old: destination.type})
        core.home[old] = old

    def _accumulation(self, loop: Loop, position: int) -> list[_Work]:
        """The ops that update a carried tensor, if ops that compute do so, and nothing else."""
        value, found = loop.terminator.operands[position], list[_Work]()
        while isinstance(value, OpResult) and value.op.parent is loop.body:
            if isinstance(value.op, scf.ForOp) and (inner := Loop.of(value.op)):
                if not (nested := self._accumulation(inner, value.index)):
                    return []
                found, value = found + nested, inner.inits[value.index]
            elif isinstance(value.op, tensor.CastOp):
                value = value.op.source
            elif (work := self._work.get(value.op)) and value in work.updated:
                if work.tileable.space.unread & set(updated_operands(*work.tileable[:2])):
                    return []
                found, value = (
                    [*found, work._replace(tensors=[*work.tensors, value])],
                    work.updated[value],
                )
            else:
                return []
        is_closed = value is loop.arguments[position]
        return found if is_closed and len({each.unit.writes for each in found}) == 1 else []

    def _carried(self, loop: Loop, position: int) -> tuple[Want, Dims] | None:
        """Where an accumulator stays during the loop, and the shape by which it is carried."""
        init = loop.inits[position]
        chain = (
            self._accumulation(loop, position) if is_tensor(init) and not loop.is_parallel else []
        )
        if not chain or chain[0].unit.writes == self._target.home:
            return None
        tiles = []
        for work in chain:
            *tensors, result = work.tensors
            padded = self._layout(work._replace(tensors=tensors), work.unit)[2]
            tiles.append(padded[len(tensors) - 1 - tensors[::-1].index(result)])
        room = tuple(map(max, zip(*[each.room for each in tiles], strict=True)))
        return Want(init, chain[0].unit.writes, room, True), _seen(
            self._given[init].shape, tiles[0]
        )

    def _loop(self, core: Core, loop: Loop) -> None:
        op, ops, given = loop.op, list(loop.body.ops), self._given
        carried = {i: each for i in range(len(loop.inits)) if (each := self._carried(loop, i))}
        try:
            copies = dict(zip(carried, core.fetch([w for w, _ in carried.values()]), strict=True))
        except DoesNotFit as misfit:
            problem = f"its accumulators need {misfit.needed:,} bytes in {misfit.memory}"
            raise TooLarge.at(op, f"the loop does not fit {self._target.name}: {problem}") from None
        were_carried = {copy.slot: copy.slot.is_carried for copy in copies.values()}
        for slot in were_carried:
            slot.is_carried = True
        inits = [
            shown(core.emit, copies[i], given[init], carried[i][1]).value
            if i in copies
            else core.at_home(init) if is_tensor(init) else init
            for i, init in enumerate(loop.inits)
        ]  # fmt: skip
        core.flush()
        core.slots = [slot for slot in core.slots if slot not in were_carried]
        inside = self.core_for(loop.body, core)
        op.operands = [*op.operands[: len(op.operands) - len(inits)], *inits]
        for position, (init, *values) in enumerate(
            zip(inits, loop.arguments, op.results, strict=True)
        ):
            retype(dict.fromkeys(values, init.type))
            if position in copies:
                inside.hold(
                    values[0],
                    copies[position]._replace(value=values[0], shape=carried[position][1]),
                )
            elif is_tensor(init):
                inside.home[values[0]], core.home[values[1]] = values
        inside.slots += were_carried
        self._block(inside, ops)
        if loop.is_parallel:
            self._parallel_writes(inside, list(loop.terminator.regions[0].block.ops))
            return
        yielded = list(loop.terminator.operands)
        for position, old in enumerate(yielded):
            if position in copies:
                last = shown(
                    inside.emit, copies[position].slot.copies[old], given[old], carried[position][1]
                )
                yielded[position] = last.value
            elif is_tensor(old):
                yielded[position] = inside.emit.cast(inside.at_home(old), inits[position].type)
        loop.terminator.operands = yielded
        for position, copy in copies.items():
            copy.slot.copies, copy.slot.is_carried = {}, were_carried[copy.slot]
            core.slots.append(copy.slot)
            result = op.results[position]
            core.hold(result, copy._replace(value=result, shape=carried[position][1]))

    def _parallel_writes(self, core: Core, writes: Sequence[Operation]) -> None:
        """They all happen at once, so only one can have the memories on its way."""
        for write in writes:
            tile, home = write.operands[0], self._target.home
            ways = [self._target.route(copy.slot.memory, home) for copy in core.copies(tile)]
            is_direct = write.name.startswith("tile.") and (
                not writes[1:] or any(len(w or "...") == 2 for w in ways)
            )
            if not is_direct:
                core.at_home(tile)
        for write in writes:
            write.operands[0] = core.last_stop(write.operands[0])

    def _branch(self, core: Core, op: scf.IfOp) -> None:
        if not (
            tensors_from_outside(op)
            or any(map(is_tensor, (v for each in all_ops(op) for v in each.results)))
        ):
            return
        core.flush()
        self._settle(core, op.results)
        for block in (block for region in op.regions for block in region.blocks):
            inside, ops = self.core_for(block, core), list(block.ops)
            self._block(inside, ops)
            ops[-1].operands = [
                inside.emit.cast(inside.at_home(old), result.type) if is_tensor(old) else old
                for old, result in zip(ops[-1].operands, op.results, strict=True)
            ]


def assign_memories(
    function: FuncOp, target: Target, reserve: Mapping[str, int]
) -> dict[Operation, tuple[Unit, list[int]]]:
    """Returns the ops on outer units. Raises TooLarge."""
    (writer := _Writer(function, target, reserve)).function(function)
    erase_unused(function)
    return {op: each for op, each in writer.outer.items() if op.parent is not None}
