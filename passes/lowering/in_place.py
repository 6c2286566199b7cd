"""Lets an elementwise op or loop overwrite a dead operand, so that MLIR allocates nothing for it.

On whole tensors, MLIR finds this by itself, since the ops of an exported model share one
`tensor.empty`. Loops hide it: they write to a new tensor, and their last op to a slice of that.

    %t = linalg.exp ins(%x_tile) outs(%empty)         %t = linalg.exp ins(%x_tile) outs(%slice)
    %u = linalg.abs ins(%t) outs(%slice)        ->    %u = linalg.abs ins(%t) outs(%t)

No value changes, since only destinations are replaced that are never read.
"""

from collections import Counter
from typing import Any

from xdsl.dialects import tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from tiledialect.analysis.aliasing import SLICING
from tiledialect.analysis.buffers import SLICE_PARTS, Place, place_of, updated_by
from tiledialect.analysis.loops import Loop, carrier_of
from tiledialect.analysis.memory import Lengths, Lifetimes
from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.structure import iteration_space
from tiledialect.analysis.walks import tensors_from_outside
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.passes.mutation import insert_before, replace_values
from tiledialect.symbolic.expr import linear_terms
from tiledialect.symbolic.order import at_most
from tiledialect.tensors import is_tensor, static_shape
from tiledialect.upstream.effects import is_side_effect_free
from tiledialect.upstream.ops import groups_of, make
from tiledialect.upstream.structured import STRUCTURED


def _is_blank(value: SSAValue) -> bool:
    """Whether it is an empty tensor, or an iteration's slice of a loop's output that was one."""
    if not isinstance(value.owner, tensor.ExtractSliceOp):
        return isinstance(value.owner, tensor.EmptyOp)
    if isinstance(whole := value.owner.source, OpResult) or not (carrier := carrier_of(whole)):
        return False
    return carrier[0].is_parallel and _is_blank(carrier[0].inits[carrier[1]])


def _elementwise_inputs(op: Operation) -> list[SSAValue]:
    """Returns the inputs that a linalg op reads just where it writes, if it ignores its `outs`."""
    if op.name not in STRUCTURED or len(op.results) != 1 or not (space := iteration_space(op)):
        return []
    *inputs, out = op.operands
    *reads, written = space.operands
    loops = Counter([index and index.loop for index in written])
    if loops != Counter(range(len(space.kinds))) or len(inputs) not in space.unread:
        return []
    others = [v for v, read in zip(inputs, reads, strict=True) if read != written]
    others += tensors_from_outside(op)
    return [v for v in inputs if v.type == out.type and v not in others]


def _own_slices(loop: Loop, position: int, whole: SSAValue, sizes: Sizes) -> list[Operation]:
    """Returns the loop's readers of a tensor, if each takes the box that its iteration writes."""
    writes = loop.parallel_writes(position)
    users = [use.operation for use in whole.uses if not isinstance(use.operation, tensor.DimOp)]
    users = [user for user in users if user is not loop.op and loop.op.is_ancestor(user)]
    if [write.name for write in writes] != ["tensor.parallel_insert_slice"]:
        return []
    box = place_of(writes[0], sizes)
    is_own = all(isinstance(u, tensor.ExtractSliceOp) and place_of(u, sizes) == box for u in users)
    return users if is_own and _are_disjoint(loop, box, sizes) else []


def _are_disjoint(loop: Loop, box: Place, sizes: Sizes) -> bool:
    """Whether each counter moves the box by at least its size along some axis."""
    return all(
        any(
            offset == sizes.index(counter.value) * factor
            and stride == 1
            and at_most(size, sizes.index(counter.step) * factor)
            for offset, size, stride in zip(*box, strict=True)
            for _, factor in (() if isinstance(offset, int) else linear_terms(offset))
        )
        for counter in loop.counters
    )


def _hoist(value: SSAValue, before: Operation) -> bool:
    """Moves a slice up to an op of its block, with its indices. Returns whether it could."""
    op = value.owner
    if not isinstance(op, Operation) or before.parent is None or op.parent is not before.parent:
        return True
    if op is not before and op.is_before_in_block(before):
        return True
    is_light = isinstance(op, SLICING) or not any(map(is_tensor, op.results))
    if op.regions or not (is_light and is_side_effect_free(op)):
        return False
    if not all(_hoist(operand, before) for operand in op.operands):
        return False
    before.parent.insert_op_before(before.parent.detach_op(op), before)
    return True


def _start_in(value: SSAValue, place: SSAValue) -> bool:
    """Lets the updates up to `value` begin in `place`, if they begin in an empty tensor.

    They may pass through a `collapse_shape`, since any slice can be expanded without a copy.
    """
    collapses, block = list[tensor.CollapseShapeOp](), value.owner.parent
    while isinstance(op := value.owner, Operation) and op.parent is block:
        if isinstance(op, tensor.CollapseShapeOp) and static_shape(op.src) is not None:
            collapses.append(op)
            value = op.src
        elif (old := updated_by(value)) is None:
            return False
        elif isinstance(old.owner, tensor.EmptyOp):
            break
        else:
            value = old
    else:
        return False
    positions = [i for i, each in enumerate(op.operands) if each is old]
    if positions[1:] or not _hoist(place, op):
        return False
    for each in collapses:
        expand: Any = tensor.ExpandShapeOp
        expanded = expand(place, [], each.reassociation, static_shape(each.src), each.src.type)
        place, expanded.location = insert_before(op, expanded), each.location
    op.operands[positions[0]] = place
    return True


class Overwriter:
    def __init__(self, function: FuncOp) -> None:
        self._sizes = Sizes()
        self._lengths = Lengths(self._sizes, ASSUMED_LOOP_AXIS)
        self._memory = Lifetimes(function, self._lengths)
        self._replaced: list[SSAValue] = []

    def rewrite(self) -> None:
        for op in self._memory.ops:
            if (loop := Loop.of(op)) is not None and loop.is_parallel:
                for position in range(len(loop.inits)):
                    self._update_in_place(loop, position)
            elif op.name == "tensor.parallel_insert_slice" and (end := op.parent_op()):
                self._start_through_collapse(op, end)
            elif inputs := _elementwise_inputs(op):
                self._overwrite(op, len(op.operands) - 1, inputs)
        for value in dict.fromkeys(self._replaced):
            if value.first_use is None and isinstance(value, OpResult):
                Rewriter.erase_op(value.op)

    def _dies_at(self, value: SSAValue, op: Operation) -> bool:
        """Whether it fills a buffer that the op reads in no other way, and is the last to read."""
        buffer_of, read = self._memory.buffer_of, (*op.operands, *tensors_from_outside(op))
        buffer = buffer_of.get(value)
        if buffer is None or buffer.is_free or value.owner.parent is not op.parent:
            return False
        return (
            buffer.bytes == self._lengths.bytes(value)
            and buffer.last == self._memory.timeline.spans[op].last
            and all(each is value for each in read if buffer_of.get(each) is buffer)
        )

    def _overwrite(self, op: Operation, position: int, candidates: list[SSAValue]) -> None:
        """Replaces the destination at `position` by a candidate that is dead after the op."""
        old = op.operands[position]
        is_place = isinstance(old.owner, tensor.ExtractSliceOp) and old.has_one_use()
        for value in (each for each in candidates if self._dies_at(each, op)):
            if isinstance(old.owner, tensor.EmptyOp) or (is_place and _start_in(value, old)):
                op.operands[position] = value
                self._replaced.append(old)
                return

    def _update_in_place(self, loop: Loop, position: int) -> None:
        """An output may take over a tensor of which each iteration reads only its own box."""
        op, sizes = loop.op, self._sizes
        operand = len(op.operands) - len(loop.inits) + position
        if _is_blank(init := op.operands[operand]):
            alike = [
                each
                for each in tensors_from_outside(op)
                if (each.type, sizes.shape(each)) == (init.type, sizes.shape(init))
                and each not in op.operands
                and _own_slices(loop, position, each, sizes)
            ]
            self._overwrite(op, operand, alike)
        output = loop.arguments[position]
        if moved := _own_slices(loop, position, op.operands[operand], sizes):
            for each in moved:
                each.operands[0] = output
            box = place_of(moved[0], sizes)
            slices = [
                each.result
                for each in loop.body.ops
                if isinstance(each, tensor.ExtractSliceOp)
                and each.source is output
                and place_of(each, sizes) == box
            ]
            # The tile that is read and the one that is written become one value.
            replace_values({each: slices[0] for each in slices[1:] if each.type == slices[0].type})
            self._replaced += slices

    def _start_through_collapse(self, write: Operation, end: Operation) -> None:
        """A tile whose axes are merged for the output is computed in its slice of that."""
        tile, output = write.operands[:2]
        is_collapsed = isinstance(tile.owner, tensor.CollapseShapeOp)
        if is_collapsed and output.has_one_use() and self._dies_at(tile, end):
            groups = {name: each for name, each in groups_of(write).items() if name != "tile"}
            static = {f"static_{part}": write.properties[f"static_{part}"] for part in SLICE_PARTS}
            view = make("tensor.extract_slice", groups, [tile.type], static)
            place, view.location = insert_before(end, view), write.location
            _start_in(tile, place)
            self._replaced.append(place)
