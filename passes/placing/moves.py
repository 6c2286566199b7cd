"""Views, reshapes and assembles stay on the core where they can, and are spilled otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add

from xdsl.dialects import tensor
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import VALID
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import name_of
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.passes.mutation import retype
from tiledialect.passes.placing.core import Core, DoesNotFit, Want
from tiledialect.passes.placing.tiles import Copy, shown, window
from tiledialect.symbolic.expr import constants
from tiledialect.symbolic.products import matching_axes
from tiledialect.tensors import element_of, is_tensor, shape_of, tensor_type


def leave_at_home(core: Core, values: Sequence[SSAValue]) -> None:
    """These tensors get the type of the home memory, and no copy on the core."""
    tensors, home = list(filter(is_tensor, values)), core.state.target.home
    retype({each: tensor_type(shape_of(each), element_of(each), home) for each in tensors})
    core.home.update({each: each for each in tensors})


def keep_at_home(core: Core, op: Operation) -> None:
    for inner in all_ops(op):
        if inner is not op and any(map(is_tensor, inner.results)):
            raise TileError.at(op, f"tensors inside a '{name_of(op)}' op cannot be planned")
        inner.operands = [core.at_home(v) if v in core.state.given else v for v in inner.operands]
    leave_at_home(core, op.results)


def alias(core: Core, op: ViewOp | ReshapeOp | tensor.CastOp) -> None:
    old, source = op.results[0], op.operands[0]
    new = [_aliased(core, op, source, copy) for copy in core.copies(source)]
    for copy in filter(None, new):
        core.hold(old, copy)
    if source in core.home or not any(
        copy and core.state.target.route(copy.slot.memory, core.state.target.home) for copy in new
    ):
        keep_at_home(core, op)


def _aliased(core: Core, op: Operation, source: SSAValue, copy: Copy) -> Copy | None:
    """Returns None if the result is no part of that buffer."""
    before, after, emit = core.state.given[source], core.state.given[op.results[0]], core.emit
    if isinstance(op, tensor.CastOp):
        return copy if before.shape == after.shape else None
    if after.most is None or after.valid is None or before.valid is None or VALID in op.attributes:
        return None
    is_full = before.is_full and after.is_full
    if isinstance(op, ViewOp):
        # The padding of a partly valid view may hang over its source.
        start = constants(op.offsets)
        if not (is_full or (start and copy.holds(list(map(add, start, after.most))))):
            return None
        value = window(emit, copy.value, after, copy.slot.memory, after.shape, op.offsets)
        is_dense = copy.is_dense and before.shape[1:] == after.shape[1:]
    else:
        groups = matching_axes(before.shape, after.shape)
        if not (copy.is_dense or all(len(a) == 1 == len(b) for a, b in groups)):
            return None
        type, size = after.type(copy.slot.memory), emit.named(after.shape)
        is_open = constants(after.shape) is None
        valid = None if is_full else emit.named(after.valid)
        value = emit(ReshapeOp(core.exact(source, copy), type, valid, size if is_open else None))
        is_dense = copy.is_dense
    value.name_hint = after.name
    return Copy(value, after.shape, copy.slot, after.most, is_dense, False)


def _stays(core: Core, op: Operation) -> bool:
    """Whether the core of this assemble also writes the further pieces, and reads the result."""
    cores, readers = core.state.cores, [op]
    for reader in readers:
        if cores.get(reader) != cores.get(op) or isinstance(reader, ReturnOp):
            return op not in cores
        if isinstance(reader, MoveOp):
            readers += {use.operation for use in reader.result.uses}.intersection(cores)
    return True


def assemble(core: Core, op: AssembleOp) -> None:
    """Assembles on the core if the destination is there or is new, and fits."""
    target, (tile, into), old = core.state.target, op.tensors, op.result
    memory, given = target.general_unit.writes, core.state.given
    is_empty = isinstance(into.owner, tensor.EmptyOp)
    rooms = given[tile].most, given[old].most
    is_near = into not in core.home or (is_empty and bool(core.copies(tile)) and _stays(core, op))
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
    op.operands = [core.next_to_home(tile), destination, *op.indices]
    retype({old: destination.type})
    core.home[old] = old
