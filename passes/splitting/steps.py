"""Ops that are planned but not built, so that a plan can be priced, shared or dropped."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from math import inf, prod
from operator import add
from typing import NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Attribute, Operation, SSAValue

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.geometry import Box, Shape, clamp_valid, join_valid, reshape_valid
from tiledialect.geometry.dim_box import DimBox, longest
from tiledialect.geometry.layout import run_length
from tiledialect.limits import MAX_VALID_SYMBOLS
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.passes.emitter import Emitter, type_like
from tiledialect.symbolic.expr import Dims, Symbol, Unnamed, constants, leaves, within_limits
from tiledialect.tensors import bytes_of, element_of, space_of


class Refusal(Exception):
    """A view stays as it is. The message says why, in words for the user."""


@dataclass(eq=False, slots=True)
class Step:
    """A planned op, or without `kind` the existing value `like`."""

    kind: type[MoveOp] | type[EmptyOp] | None
    operands: tuple[Step, ...]
    shape: Dims
    like: SSAValue  # gives the element type and the memory space
    origin: Operation | None = None  # gives the attributes and the location
    offset: Dims | None = None
    stated_valid: Dims | None = None
    static_valid: Shape | None = None  # known only where no symbol is involved
    is_cut: bool = False  # a view that only selects elements, and may merge with the next
    has_type_of_like: bool = False  # that type may have a `?` where the size is known

    @property
    def elements(self) -> int:
        """An upper bound, which is at least `ENDLESS` if nothing bounds a `?` axis."""
        return prod(longest(self.shape))

    @property
    def bytes(self) -> int:
        return bytes_of(self.elements, element_of(self.like))

    @property
    def run_bytes(self) -> float:
        """The shortest contiguous run that this op copies. Endless if it copies nothing."""
        if self.kind is not AssembleOp:
            return inf
        tile = self.operands[0]
        around = [self.shape, *[each.shape for each in tile.operands if tile.kind is ViewOp]]
        runs = [run_length(longest(tile.shape), longest(shape)) for shape in around]
        return bytes_of(min(runs), element_of(self.like))

    def valid_in(self, box: Box | DimBox) -> Dims | None:
        """The valid shape of a view of this step, if no symbol is involved."""
        return None if self.static_valid is None else clamp_valid(self.static_valid, *box)

    def build(self, operands: Sequence[SSAValue], emit: Emitter) -> SSAValue:
        assert self.kind is not None and self.origin is not None
        emit.location = self.origin.location
        if issubclass(self.kind, EmptyOp):
            return _empty(emit, self.like, self.shape)
        result, size = self.like.type, None
        if operands[1:]:
            result = operands[1].type
        else:
            result = result if self.has_type_of_like else type_like(self.like, self.shape)
            size = size_to_state(result, self.shape, self.operands[0].shape, self.offset)
        entries = map(emit.stated, (self.offset, self.stated_valid, size))
        return emit(self.kind.derived_move(self.origin, operands, result, *entries))

    def planned_ops(self, done: Container[Step] = ()) -> list[Step]:
        """The steps behind this one and itself, operands first, without those that are done."""
        ordered: dict[Step, None] = {}
        pending = [(self, False)]
        while pending:
            step, ready = pending.pop()
            if ready:
                ordered[step] = None
            elif step.kind is not None and step not in ordered and step not in done:
                pending.append((step, True))
                pending += [(operand, False) for operand in step.operands]
        return list(ordered)


def size_to_state(result: Attribute, size: Dims, source: Dims, offset: Dims | None) -> Dims | None:
    """The `size` of a view, or without an offset of a reshape, unless its type says enough."""
    assert isinstance(result, TensorType)
    open_axes = [axis for axis, n in enumerate(result.get_shape()) if n == DYNAMIC_INDEX]
    if offset is None:
        return size if open_axes[1:] else None
    return size if any((offset[a], size[a]) != (0, source[a]) for a in open_axes) else None


def _empty(emit: Emitter, like: SSAValue, shape: Dims) -> SSAValue:
    if not any(type(leaf) is Symbol for size in shape for leaf in leaves(size)):
        return emit.empty_like(like, shape)
    # `tensor.empty` takes its sizes as values, and only an op of ours can name a symbol.
    tiny = emit.empty_like(like, tuple([n if isinstance(n, int) else 1 for n in shape]))
    return emit.view(tiny, (0,) * len(shape), shape)


class PlannedPiece(NamedTuple):
    """A piece of a tensor that is yet to be built."""

    tile: Step
    offset: Dims
    valid: Dims | None
    origin: Operation


class Steps:
    """Makes steps. Equal requests give the same step, which is how views share their parts."""

    def __init__(self, valids: ValidShapes) -> None:
        self._valids = valids
        self._made: dict[object, Step] = {}

    def existing(self, value: SSAValue) -> Step:
        if value not in self._made:
            shape, valid = self._valids.shape(value), constants(self._valids[value])
            self._made[value] = Step(None, (), shape, value, static_valid=valid)
        return self._made[value]

    def statable(self, dims: Dims) -> Dims:
        """Returns `dims` if an op can state them. It names a `?` size by `tensor.dim`."""
        if constants(dims) is not None:
            return dims
        axes = self._valids.axes
        unnamed = {leaf.text for dim in dims for leaf in leaves(dim) if isinstance(leaf, Unnamed)}
        if not all(map(within_limits, dims)) or any(
            name not in axes or isinstance(axes[name][0].owner, MoveOp) for name in unnamed
        ):
            raise Refusal(
                "its valid shape cannot be written down, since it changes in a loop, passes a "
                "reshape whose axes cannot be matched, or is past the limits of an expression or "
                f"of {MAX_VALID_SYMBOLS} symbols; state `valid` where the tiles are read"
            )
        return dims

    def cut(self, source: Step, box: Box | DimBox, origin: Operation) -> Step:
        if box.size == source.shape and all(start == 0 for start in box.offset):
            return source
        return self.view(source, box, source.like, origin, is_cut=True)

    def view(
        self,
        source: Step,
        box: Box | DimBox,
        like: SSAValue,
        origin: Operation,
        valid: Dims | None = None,
        is_cut: bool = False,
    ) -> Step:
        offset: Dims = box.offset
        if source.is_cut and source.offset is not None and valid is None:
            offset, source = tuple(map(add, source.offset, offset)), source.operands[0]
        key = (source, offset, box.size, like, origin, valid, is_cut)
        if key not in self._made:
            held = source.valid_in(DimBox(offset, box.size))
            self._made[key] = Step(
                ViewOp,
                (source,),
                box.size,
                like,
                origin,
                offset,
                valid,
                _known(valid, held),
                is_cut,
            )
        return self._made[key]

    def reshape(
        self,
        source: Step,
        shape: Dims,
        like: SSAValue,
        origin: Operation,
        valid: Dims | None = None,
    ) -> Step:
        key = (source, shape, like, origin, valid)
        if key not in self._made:
            before, old, new = source.static_valid, constants(source.shape), constants(shape)
            held = (
                None
                if before is None or old is None or new is None
                else reshape_valid(before, old, new)
            )
            self._made[key] = Step(
                ReshapeOp, (source,), shape, like, origin, None, valid, _known(valid, held)
            )
        return self._made[key]

    def rearranged(self, source: Step, shape: Dims, origin: Operation) -> Step:
        """A reshape within one memory space, left out where it would do nothing."""
        return source if source.shape == shape else self.reshape(source, shape, source.like, origin)

    def empty(self, shape: Dims, like: SSAValue, origin: Operation) -> Step:
        return Step(EmptyOp, (), shape, like, origin, static_valid=(0,) * len(shape))

    def assemble(self, writes: Sequence[PlannedPiece], shape: Dims, like: SSAValue) -> Step:
        key = (tuple(writes), shape, like)
        if key not in self._made:
            self._made[key] = self.assemble_into(self.empty(shape, like, writes[0].origin), writes)
        return self._made[key]

    def assemble_into(self, tensor: Step, writes: Sequence[PlannedPiece]) -> Step:
        first = tensor.static_valid
        parts = [(_known(w.valid, w.tile.static_valid), w.offset) for w in writes]
        for tile, offset, valid, origin in writes:
            tensor = Step(
                AssembleOp, (tile, tensor), tensor.shape, tensor.like, origin, offset, valid
            )
        known = [(valid, offset) for valid, offset in parts if valid is not None]
        if first is not None and len(known) == len(parts):
            tensor.static_valid = constants(join_valid(first, known))
        return tensor


def _known(stated: Dims | None, derived: Dims | None) -> Shape | None:
    valid = derived if stated is None else stated
    return None if valid is None else constants(valid)


def same_space(step: Step, value: SSAValue) -> bool:
    return step.like is value or space_of(step.like) == space_of(value)
