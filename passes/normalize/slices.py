"""Computes only the slices that are read: the last token's logits, or each of Q, K and V."""

from collections.abc import Sequence
from math import prod

from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tiledialect.analysis.aliasing import unreshaped
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE, VALID
from tiledialect.geometry.aligned import axis_groups
from tiledialect.geometry.box import Shape, strides_of
from tiledialect.ops import ReshapeOp, ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.tiling.tiles import make_tile, recomputed
from tiledialect.schedule.tileable import Tileable, cut_for, has_tiling
from tiledialect.symbolic.expr import Dims, constants
from tiledialect.tensors import bytes_of, element_of, space_of, static_shape
from tiledialect.upstream.effects import is_side_effect_free

_MOST_SLICES = 8
_Box = tuple[Dims, Dims]


def _before_reshape(box: _Box, shape: Shape, source: Shape) -> _Box | None:
    """Finds the box of the source that holds the same elements, if there is one."""
    offset, size = [0] * len(source), list(source)
    starts, lengths = constants(box[0]), constants(box[1])
    if starts is None or lengths is None:
        return None
    for theirs, own in axis_groups(source, shape):
        strides = strides_of(shape[own.start : own.stop])
        first = sum(starts[axis] * stride for axis, stride in zip(own, strides, strict=True))
        last = sum((lengths[axis] - 1) * stride for axis, stride in zip(own, strides, strict=True))
        count = prod(lengths[axis] for axis in own)
        if last + 1 != count:
            return None
        for axis, stride in zip(
            theirs, strides_of(source[theirs.start : theirs.stop]), strict=True
        ):
            offset[axis], first = divmod(first, stride)
            size[axis] = max(count // stride, 1)
            if (count >= stride and (first or count % stride)) or offset[axis] + size[
                axis
            ] > source[axis]:
                return None
            count //= size[axis]
    return tuple(offset), tuple(size)


def _slices(value: SSAValue, valids: ValidShapes, splits_all: bool) -> dict[_Box, list[ViewOp]]:
    """Groups the users by their boxes, if all are views that in sum read at most the whole."""
    found: dict[_Box, list[ViewOp]] = {}
    for view in (use.operation for use in value.uses):
        if not isinstance(view, ViewOp) or view.parent is not value.owner.parent or view.attributes:
            return {}
        if space_of(view.result) != space_of(value) or not valids.is_full(view.result):
            return {}
        found.setdefault((valids.offset(view), valids.shape(view.result)), []).append(view)
    shape = valids.shape(value)
    shares = [
        [
            n / m if isinstance(n, int) and isinstance(m, int) and m else 1
            for n, m in zip(size, shape, strict=True)
        ]
        for _, size in found
    ]
    is_less = sum(map(prod, shares)) <= 1 + 1e-9 and all(0 < prod(each) < 1 for each in shares)
    if not splits_all and len(found) > 2 and sum(map(prod, shares)) > 1 - 1e-9:
        return {}
    return found if is_less and len(found) <= _MOST_SLICES else {}


class _Slicer:
    def __init__(self, budget: int, splits_all: bool) -> None:
        self._valids, self._budget, self._splits_all = ValidShapes(), budget, splits_all
        self._views: dict[tuple[SSAValue, _Box], SSAValue] = {}

    def _read(self, emit: Emitter, value: SSAValue, offset: Dims, size: Dims) -> SSAValue:
        if size == self._valids.shape(value):
            return value
        return recomputed(emit, value, offset, size) or emit.view(
            value, offset, size, None if constants(offset + size) is not None else size
        )

    def _computed(self, emit: Emitter, op: Operation, boxes: Sequence[_Box]) -> list[SSAValue]:
        if (tileable := Tileable.find(op, self._valids)) is None:
            return []
        cuts = [cut_for(tileable, 0, *box) for box in boxes]
        for cut, box in zip(cuts, boxes, strict=True):
            if not all(map(tileable.may_loop_over, cut)) or tileable.result_part(0, cut) != box:
                return []
        return [
            make_tile(tileable, emit, cut, lambda *part: self._read(emit, *part)).results[0]
            for cut in cuts
        ]

    def _reshaped(self, emit: Emitter, op: ReshapeOp, boxes: Sequence[_Box]) -> list[SSAValue]:
        shape, source = static_shape(op.result), static_shape(op.source)
        if (
            shape is None
            or source is None
            or not op.source.has_one_use()
            or not self._is_computed(op.source)
        ):
            return []
        before = [found for box in boxes if (found := _before_reshape(box, shape, source))]
        if len(before) < len(boxes):
            return []
        return [
            emit.reshape(emit.view(op.source, *found), box[1])
            for found, box in zip(before, boxes, strict=True)
        ]

    def _is_computed(self, value: SSAValue) -> bool:
        return isinstance(op := unreshaped(value).owner, Operation) and has_tiling(op)

    def slice(self, op: Operation) -> None:
        valids, (result, *others) = self._valids, op.results
        shape = static_shape(result)
        if others or {TILE_SHAPE, VALID} & op.attributes.keys() or not is_side_effect_free(op):
            return
        if shape is not None and bytes_of(prod(shape), element_of(result)) <= self._budget // 2:
            return
        read = [value for value in op.operands if not isinstance(value.owner, EmptyOp)]
        if not (slices := _slices(result, valids, self._splits_all)) or not all(
            map(valids.is_full, (*read, result))
        ):
            return
        if any(constants(offset) is None for offset, _ in slices) and len(slices) > 1:
            return
        users = [view for views in slices.values() for view in views]
        emit = Emitter(op if all(not view.indices for view in users) else users[0], valids, None)
        if any(view.indices for view in users) and users[1:]:
            return
        emit.location, boxes = op.location, list(slices)
        new = (
            self._reshaped(emit, op, boxes)
            if isinstance(op, ReshapeOp)
            else self._computed(emit, op, boxes)
        )
        for value, views in zip(new, slices.values(), strict=False):
            for view in views:
                view.result.replace_all_uses_with(emit.cast(value, view.result.type))
        for each in (*users, op) if new else ():
            Rewriter.erase_op(each)


def compute_slices_only(root: Operation, budget: int, splits_all: bool) -> None:
    """Works from the last op back, since a slice of an op reads slices of its operands.

    Without `splits_all`, an op of which all is read is cut in two at most, as a gated MLP's is.
    """
    slicer = _Slicer(budget, splits_all)
    for op in reversed(all_ops(root)):
        if isinstance(op, ReshapeOp) or has_tiling(op):
            slicer.slice(op)
    erase_unused(root)
