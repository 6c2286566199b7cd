"""Puts the operands of each op where its unit reads them, and writes the copies that this takes.

Ops and loops stay where they are, and get other operands and types.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, pairwise

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.traits import ConstantLike, SymbolTable

from tiledialect.analysis.aliasing import ALIASING
from tiledialect.analysis.equal_sizes import with_equal_sizes
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, tensors_from_outside
from tiledialect.attributes import CORE
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import name_of
from tiledialect.ops import AssembleOp, CopyOutOp, ReshapeOp, ViewOp
from tiledialect.passes.emitter import Emitter, Indices
from tiledialect.passes.mutation import erase_unused, retype
from tiledialect.passes.placing.computes import Computes
from tiledialect.passes.placing.core import Core, DoesNotFit, FunctionState, Want
from tiledialect.passes.placing.moves import alias, assemble, keep_at_home, leave_at_home
from tiledialect.passes.placing.tiles import given_tensors, shown
from tiledialect.schedule.tileable import has_tiling
from tiledialect.target.description import Target
from tiledialect.tensors import element_of, is_tensor, shape_of, tensor_type

# These ops move a few elements or whole slices, and run on tensors in the home memory.
_AT_HOME = (
    *ALIASING,
    CopyOutOp,
    tensor.EmptyOp,
    tensor.InsertSliceOp,
    tensor.InsertOp,
    tensor.FromElementsOp,
)


class _Writer:
    def __init__(self, function: FuncOp, target: Target) -> None:
        self._target, self._valids, self._indices = target, ValidShapes(), Indices()
        # The scheduler has counted on the sizes that every run requires.
        lengths = Lengths(with_equal_sizes(function.body.block), None)
        self._given = given_tensors(function, self._valids, lengths)
        self._state = FunctionState(target, self._given, {}, {}, {})
        self.computes = Computes(function, self._state, self._valids, lengths)

    def _as(self, core: Core, value: SSAValue, old: SSAValue, type: Attribute) -> SSAValue:
        """Converts between the home memory and a type that states none, without a copy."""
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
        return Core(self._state, block, emit, around)

    def function(self, function: FuncOp) -> None:
        core, ops = self.core_for(block := function.body.block, None), list(block.ops)
        retype(dict(zip(block.args, function.function_type.inputs, strict=True)))
        self._enter(core, block.args)
        cores = {op: op.attributes.pop(CORE, IntegerAttr(0, i64)) for op in ops}
        self._state.cores.update(cores)
        tasks = [list(task) for _, task in groupby(ops[:-1], cores.__getitem__)]
        for task, (after, *_) in pairwise([*tasks, ops[-1:]]):
            last = task[0].prev_op
            self._block(core, [*task, after])
            if cores[after] != cores[task[0]]:
                core.flush()
            op = after.prev_op
            while op is not None and op is not last:
                op.attributes[CORE], op = cores[task[0]], op.prev_op
        core.emit, end = Emitter(ops[-1], self._valids, None, self._indices), ops[-1]
        end.operands = [
            self._as(core, core.at_home(value), value, type) if is_tensor(value) else value
            for value, type in zip(end.operands, function.function_type.outputs, strict=True)
        ]

    def _block(self, core: Core, ops: Sequence[Operation]) -> None:
        """Writes the ops up to the terminator, at which the core then stands."""
        for op in ops:
            core.emit = Emitter(op, self._valids, None, self._indices)
            if op is not ops[-1]:
                self._op(core, op)
                core.advance()

    def _op(self, core: Core, op: Operation) -> None:
        if has_tiling(op):
            self.computes.write(core, op)
        elif (loop := Loop.of(op)) is not None:
            self._loop(core, loop)
        elif isinstance(op, scf.IfOp):
            self._branch(core, op)
        elif isinstance(op, CallOp) or op.has_trait(ConstantLike):
            self._boundary(core, op)
        elif isinstance(op, ViewOp | ReshapeOp | tensor.CastOp):
            alias(core, op)
        elif isinstance(op, AssembleOp):
            assemble(core, op)
        elif isinstance(op, tensor.DimOp) and op.source not in core.home:
            size = self._given[op.source].shape[int(str(self._valids.index(op.index)))]
            op.result.replace_all_uses_with(core.emit.index(size))
        elif isinstance(op, _AT_HOME) or not any(map(is_tensor, op.results)):
            keep_at_home(core, op)
        else:
            advice = "; run --convert-tensor-to-tile first" * op.name.startswith("tensor.")
            raise TileError.at(op, f"'{name_of(op)}' op has no tiling rule to plan with{advice}")

    def _boundary(self, core: Core, op: Operation) -> None:
        """Handles a call or a constant, whose types have to stay as they are."""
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

    def _loop(self, core: Core, loop: Loop) -> None:
        op, ops, given = loop.op, list(loop.body.ops), self._given
        carried = {
            i: each for i in range(len(loop.inits)) if (each := self.computes.carried(loop, i))
        }
        try:
            copies = dict(zip(carried, core.fetch([w for w, _ in carried.values()]), strict=True))
        except DoesNotFit as misfit:
            problem = f"its accumulators need {misfit.needed:,} bytes in {misfit.memory}"
            problem = f"the loop does not fit {self._target.name}: {problem}"
            raise TileError.at(op, problem) from None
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
                shape = carried[position][1]
                inside.hold(values[0], copies[position]._replace(value=values[0], shape=shape))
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
        """The writes all happen at once, so their tiles wait together on the way home."""
        home, wants = self._target.home, list[Want]()
        for write in writes:
            tile = write.operands[0]
            ways = [self._target.route(copy.slot.memory, home) for copy in core.copies(tile)]
            if tile in core.home or not (write.name.startswith("tile.") and any(ways)):
                if writes[1:] or not write.name.startswith("tile."):
                    core.at_home(tile)
                continue
            way = min(filter(None, ways), key=len)
            wants.append(Want(tile, way[-2], self._given[tile].most or ()))
        try:
            core.fetch(wants if wants[1:] else [])
        except DoesNotFit:
            for want in wants:
                core.at_home(want.tensor)
        for write in writes:
            write.operands[0] = core.next_to_home(write.operands[0])

    def _branch(self, core: Core, op: scf.IfOp) -> None:
        if not (
            tensors_from_outside(op)
            or any(map(is_tensor, (v for each in all_ops(op) for v in each.results)))
        ):
            return
        core.flush()
        leave_at_home(core, op.results)
        for block in (block for region in op.regions for block in region.blocks):
            inside, ops = self.core_for(block, core), list(block.ops)
            self._block(inside, ops)
            ops[-1].operands = [
                inside.emit.cast(inside.at_home(old), result.type) if is_tensor(old) else old
                for old, result in zip(ops[-1].operands, op.results, strict=True)
            ]


def assign_memories(function: FuncOp, target: Target) -> dict[Operation, tuple[Target, list[int]]]:
    """Returns the ops on outer units, with their inner targets and sizes. Raises TileError."""
    try:
        (writer := _Writer(function, target)).function(function)
    except DoesNotFit as misfit:
        problem = f"a tile that is spilled needs {misfit.needed:,} bytes in {misfit.memory}"
        raise TileError.at(function, f"it does not fit {target.name}: {problem}") from None
    erase_unused(function)
    return {op: each for op, each in writer.computes.outer.items() if op.parent is not None}
