"""Spares copies of data that can stay on the core: panels, spilled tiles, and loop invariants."""

from collections.abc import Container
from dataclasses import replace
from functools import cached_property
from math import inf, prod
from operator import add, le

from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tiledialect.analysis.aliasing import ALIASING
from tiledialect.analysis.liveness import Lifetime, stretches
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.nests import is_spelled
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import CORE
from tiledialect.ops import CopyOutOp, ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.placing.addresses import packed
from tiledialect.passes.tiling.scope import PANEL
from tiledialect.symbolic.expr import Dims
from tiledialect.symbolic.order import at_most
from tiledialect.target.assignment import with_whole_rows
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.program import Program
from tiledialect.target.description import Target
from tiledialect.target.layouts import Layouts
from tiledialect.tensors import element_bytes, element_of, is_tensor, tensor_type
from tiledialect.upstream.effects import is_side_effect_free


def _is_copy(op: Operation) -> bool:
    return isinstance(op, ViewOp) and op.moves_data


class _Hoister:
    def __init__(self, program: Program) -> None:
        self._program, self._spans = program, program.buffers.timeline.spans
        self._lifetimes: dict[CoreBuffer, Lifetime] = {each: each for each in program.accesses_of}
        self._calls = [span for op, span in self._spans.items() if isinstance(op, CallOp)]

    @cached_property
    def _layouts(self) -> Layouts:
        return Layouts(self._program.buffers)

    def _needs(self, op: Operation, loop: Operation) -> list[Operation] | None:
        """Lists the views and the arithmetic of the loop that the op needs, unless one varies."""
        found, pending = list[Operation](), list(op.operands)
        for value in pending:
            if not loop.is_ancestor(maker := value.owner) or maker in found:
                continue
            if (
                not isinstance(maker, Operation)
                or maker.regions
                or maker in self._program.command_of
            ):
                return None
            if not is_side_effect_free(maker) or (
                is_tensor(value) and not isinstance(maker, ALIASING)
            ):
                return None
            found.append(maker)
            pending += maker.operands
        return sorted(found, key=lambda each: self._spans[each].first)

    def _fits(
        self, buffer: CoreBuffer, span: Lifetime, replaced: Container[CoreBuffer] = ()
    ) -> bool:
        """Lets the buffer live that long in place of the others, if its memory then has room."""
        lifetimes = {b: at for b, at in self._lifetimes.items() if b not in replaced}
        lifetimes[buffer] = span
        own = [each for each in lifetimes if each.space == buffer.space]
        groups = stretches([lifetimes[each] for each in own])
        near = [own[i] for i in next(each for each in groups if own.index(buffer) in each)]
        memory = self._program.target.memories[buffer.space]
        if packed({each: lifetimes[each] for each in near}, memory) is None:
            return False
        self._lifetimes = lifetimes
        return True

    def _copy_of(self, op: Operation) -> CoreBuffer | None:
        """Returns the buffer that a view fills, if nothing else writes there."""
        program = self._program
        if not isinstance(op, ViewOp) or (command := program.command_of.get(op)) is None:
            return None
        buffer = command.accesses[-1].buffer
        is_kept = sum(access.is_written for _, access in program.accesses_of[buffer]) == 1
        return buffer if is_kept and buffer.space != program.target.home else None

    def _size_in_place(self, copy: ViewOp) -> Dims:
        """Gives the size of a view in place of a copy, with padding only if an op sees that."""
        valids, users = self._program.valids, [use.operation for use in copy.result.uses]
        is_exact = is_spelled(valids[copy.result], valids) and all(
            isinstance(each, ViewOp) and (each.moves_data or valids.is_full(each.result))
            for each in users
        )
        return valids[copy.result] if is_exact else valids.shape(copy.result)

    def _room(self, source: SSAValue, copies: list[ViewOp]) -> list[float]:
        """Gives the shape that holds the tensor, and the padding of these tiles of it."""
        valids, most = self._program.valids, self._program.buffers.lengths.most
        ends = [most(valids.shape(source))]
        for copy in copies:
            shape, valid = valids.shape(copy.result), valids[copy.result]
            end = most(tuple(map(add, valids.offset(copy), shape)))
            if self._size_in_place(copy) != valid:
                ends.append(end)
            elif not all(map(_is_copy, [use.operation for use in copy.result.uses])):
                # A unit may read on to a multiple of its K, which no view shows.
                axes = zip(end, most(shape), most(valid), strict=True)
                ends.append([last if room > size else 0 for last, room, size in axes])
        return [max(each) for each in zip(*ends, strict=True)]

    def _view_in_place(self, copy: ViewOp, source: SSAValue) -> None:
        valids, size = self._program.valids, self._size_in_place(copy)
        valid = valids[copy.result] if is_spelled(valids[copy.result], valids) else None
        view = Emitter(copy, valids, None).view(source, valids.offset(copy), size, valid)
        view.name_hint = copy.result.name_hint
        if CORE in copy.attributes and isinstance(view.owner, Operation):
            view.owner.attributes[CORE] = copy.attributes[CORE]
        Rewriter.replace_op(copy, [], [view])

    def copy_panel(self, panel: ViewOp) -> None:
        """Makes the panel a copy, which turns the copies of its tiles into views of that."""
        program, valids, block = self._program, self._program.valids, panel.parent
        views = [use.operation for use in panel.result.uses if isinstance(use.operation, ViewOp)]
        tiles = list(filter(None, map(self._copy_of, views)))
        if len(tiles) < panel.result.uses.get_length() or len({b.space for b in tiles}) != 1:
            return
        assert block is not None
        loops = [block.find_ancestor_op_in_block(each) or each for each in views]
        is_shared = any(program.command_of[each].task in loops for each in views)
        if is_shared or not is_spelled(valid := valids[panel.result], valids):
            return
        room = self._room(panel.result, views)
        if inf in room:
            return
        memory, width = program.target.memories[tiles[0].space], element_bytes(panel.result)
        shape = with_whole_rows(tuple(map(int, room)), memory, width)
        buffer = replace(tiles[0], bytes=prod(shape) * width)
        span = Lifetime(self._spans[panel].first, max(self._spans[each].last for each in loops))
        if self._fits(buffer, span, tiles):
            emit, type = (
                Emitter(panel, valids, None),
                tensor_type(shape, element_of(panel.result), memory.name),
            )
            stated = None if valid == shape else emit.named(valid)
            copy = ViewOp(panel.source, emit.named(valids.offset(panel)), type, stated)
            copy.attributes |= panel.attributes
            emit(copy).name_hint = panel.result.name_hint
            for view in views:
                self._view_in_place(view, copy.result)
            Rewriter.erase_op(panel)

    def undo_spill(self, spill: CopyOutOp) -> None:
        """Leaves a tile where it is, if it would only come back to the same memory of its core."""
        program, spans, block = self._program, self._spans, spill.parent
        if (command := program.command_of.get(spill)) is None or block is None:
            return
        buffer = command.accesses[0].buffer
        views = [use.operation for use in spill.result.uses if isinstance(use.operation, ViewOp)]
        tiles = [each for each in map(self._copy_of, views) if each and each.space == buffer.space]
        if (
            not tiles
            or len(tiles) < spill.result.uses.get_length()
            or buffer not in self._lifetimes
        ):
            return
        if any(program.command_of[each].task != command.task for each in views):
            return
        if any(
            a.is_written and c.position > command.position for c, a in program.accesses_of[buffer]
        ):
            return
        has_room = all(map(le, self._room(spill.source, views), self._layouts[spill.source].room))
        users = [block.find_ancestor_op_in_block(each) or each for each in views]
        last = max([spans[each].last for each in users] + [each.last for each in tiles])
        span = Lifetime(self._lifetimes[buffer].first, max(last, self._lifetimes[buffer].last))
        if not has_room or any(span.meets(call) for call in self._calls):
            return
        if self._fits(buffer, span, tiles):
            for view in views:
                self._view_in_place(view, spill.source)
            Rewriter.erase_op(spill)

    def hoist_from(self, loop: Loop) -> None:
        program, block = self._program, loop.op.parent
        ranges = map(program.valids.range_of, loop.counters)
        if block is None or not all(at_most(first + 1, end) for first, end, _ in ranges):
            return
        for op in list(loop.body.ops):
            if (buffer := self._copy_of(op)) is None or program.command_of[op].task is loop.op:
                continue
            needs = self._needs(op, loop.op)
            if needs is not None and self._fits(buffer, self._spans[loop.op]):
                for each in (*needs, op):
                    block.insert_op_before(loop.body.detach_op(each), loop.op)
                if CORE in loop.op.attributes and not loop.is_parallel:
                    op.attributes[CORE] = loop.op.attributes[CORE]


def hoist_copies(function: FuncOp, target: Target) -> None:
    hoister = _Hoister(program := Program(function, target))
    # Inner loops come first.
    for loop in filter(None, map(Loop.of, program.ranges)):
        hoister.hoist_from(loop)


def copy_panels(function: FuncOp, target: Target) -> None:
    """A panel that finds no room stays a view of the home memory, whose tiles are copied."""
    views = [op for op in all_ops(function) if isinstance(op, ViewOp)]
    if panels := [op for op in views if op.attributes.pop(PANEL, None) is not None]:
        hoister = _Hoister(Program(function, target))
        for panel in panels:
            hoister.copy_panel(panel)


def undo_spills(function: FuncOp, target: Target) -> None:
    """The placer spills all tiles before a loop, since it does not know yet what that will need."""
    if spills := [op for op in all_ops(function) if isinstance(op, CopyOutOp)]:
        hoister = _Hoister(Program(function, target))
        for spill in spills:
            hoister.undo_spill(spill)
