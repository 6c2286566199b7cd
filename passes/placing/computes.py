"""Gives an op that computes its operands, padded and in the memories of its unit."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.structure import is_fill
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import UNIT
from tiledialect.diagnostics import TileError
from tiledialect.geometry import Shape
from tiledialect.interfaces import name_of
from tiledialect.ops import ViewOp
from tiledialect.passes.mutation import retype
from tiledialect.passes.placing.core import Core, DoesNotFit, FunctionState, Want
from tiledialect.passes.placing.levels import inner_target
from tiledialect.passes.placing.tiles import shown
from tiledialect.passes.placing.units import too_large
from tiledialect.schedule.scratchpads import padding_room
from tiledialect.schedule.tileable import Tileable, has_tiling
from tiledialect.symbolic.expr import Dims
from tiledialect.target.assignment import Assignment, Padded, is_spreading, updated_operands
from tiledialect.target.description import Target, Unit
from tiledialect.tensors import is_tensor, shape_of


class _Work(NamedTuple):
    """Describes an op that computes, as it was before any op was placed."""

    tileable: Tileable
    sizes: list[int]
    tensors: list[SSAValue]
    """Lists the tensors among its operands, and then its results."""
    unit: Unit

    @property
    def updated(self) -> dict[SSAValue, SSAValue]:
        """Maps each result that is an update to the tensor that it updates."""
        op, space = self.tileable[:2]
        positions = [i for i, value in enumerate(op.operands) if is_tensor(value)]
        pairs = zip(op.results, updated_operands(op, space), strict=False)
        return {result: self.tensors[positions.index(each)] for result, each in pairs}


def _seen(shape: Dims, padded: Padded) -> Dims:
    return tuple([own if n is None else n for own, n in zip(shape, padded.shown, strict=True)])


class Computes:
    """Writes the computing ops of one function. It reads them all before any of them changes."""

    def __init__(
        self, function: FuncOp, state: FunctionState, valids: ValidShapes, lengths: Lengths
    ) -> None:
        self._target, self._given = state.target, state.given
        self._valids, self._lengths = valids, lengths
        self._work = {op: self._work_of(op) for op in filter(has_tiling, all_ops(function))}
        self.outer: dict[Operation, tuple[Target, list[int]]] = {}
        """Gives each op on an outer unit its inner target, and the sizes of its loops."""

    def write(self, core: Core, op: Operation) -> None:
        work = self._work[op]
        if not (is_fill(*work.tileable[:2]) or self._is_start(work)):
            return self._compute(core, work, op, work.unit)
        for bias in work.tensors[:-2]:
            core.at_home(bias)
        core.state.recomputers[op.results[0]] = partial(self._recompute, work)

    def _work_of(self, op: Operation) -> _Work:
        tileable, name = Tileable.of(op, self._valids), op.attributes.pop(UNIT, None)
        tensors = list(filter(is_tensor, (*op.operands, *op.results)))
        most = self._lengths.most(Tileable.of(op, self._lengths.sizes).sizes)
        sizes = [int(min(n, 2**62)) for n in most]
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

    def _is_start(self, work: _Work) -> bool:
        """Whether it is a broadcast that accumulators start from."""
        (result, *_), space = work.tileable.op.results, work.tileable.space
        if not is_spreading(work.tileable.op, space) or not result.has_one_use():
            return False
        user = result.get_user_of_unique_use()
        is_updated = user in self._work and result in self._work[user].updated.values()
        return is_updated or isinstance(user, scf.ForOp)

    def _recompute(self, work: _Work, core: Core, want: Want | None) -> None:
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
        """`op` is the work's own op, or a copy of it."""
        (on, extents, padded), given, emit = self._layout(work, unit), self._given, core.emit
        count, updated = len(on.operands), work.updated
        op.attributes[UNIT] = StringAttr(unit.name)
        if unit.inner is not None:
            core.vacate(self._target.memories.keys() - {unit.writes})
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
            meant = updated.get(old, old)
            if meant in core.home and isinstance(meant.owner, ViewOp) and old.owner is op:
                core.state.places[old] = core.home[meant]
        direct = {i: w for i, w in wants.items() if self._stays_home(w, padded[i], on)}
        fetched = {i: want for i, want in wants.items() if i not in direct}
        try:
            spare = {unit.writes: padding_room(self._target, unit)}
            copies = dict(zip(fetched, core.fetch(list(fetched.values()), spare), strict=True))
        except DoesNotFit as misfit:
            problem = too_large(self._target, misfit.memory, misfit.needed, extents, unit)
            problem = f"'{name_of(op)}' op does not fit {self._target.name}: {problem}"
            raise TileError.at(op, problem) from None
        if unit.inner is not None:
            self.outer[op] = inner_target(unit, self._target, core.used), work.sizes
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
                core.home[old] = emit.at(op.next_op or op).cast(
                    result, given[old].stated(self._target.home)
                )
            else:
                core.hold(old, copy._replace(value=result, shape=shape))

    def _stays_home(self, want: Want, padded: Padded, on: Assignment) -> bool:
        shape = self._given[want.tensor].shape
        is_unpadded = _seen(shape, padded) == shape and (
            not on.groups or want.room == shape or max(on.unit.multiple) == 1
        )
        return want.memory == self._target.home and is_unpadded

    def _accumulation(self, loop: Loop, position: int) -> list[_Work]:
        """Lists the ops that update a carried tensor, if only ops that compute do so."""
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
                found = [*found, work._replace(tensors=[*work.tensors, value])]
                value = work.updated[value]
            else:
                return []
        is_closed = value is loop.arguments[position]
        return found if is_closed and len({each.unit.writes for each in found}) == 1 else []

    def carried(self, loop: Loop, position: int) -> tuple[Want, Dims] | None:
        """Says where an accumulator stays during the loop, and by which shape it is carried."""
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
