"""Ops that are planned but not built, so that a plan can be priced, shared or dropped."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from math import inf, prod
from operator import add
from typing import NamedTuple

from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.geometry import Box, Shape, clamp_valid, join_valid, reshape_valid
from tiledialect.geometry.layout import run_length
from tiledialect.limits import MAX_VALID_SYMBOLS
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Dims, can_state, constants
from tiledialect.tensors import bytes_of, element_of, resized, space_of, static_shape


class Refusal(Exception):
    """A view stays as it is. The message says why, in words for the user."""


def statable(valid: Dims) -> Dims:
    if not can_state(valid):
        raise Refusal(
            "a valid shape cannot be written down, since it follows from a `?` axis or is "
            f"past the limits of an expression or of {MAX_VALID_SYMBOLS} symbols; state `valid` "
            "where the tiles are read"
        )
    return valid


@dataclass(eq=False, slots=True)
class Step:
    """A planned op, or without `kind` the existing value `like`."""

    kind: type[MoveOp] | type[EmptyOp] | None
    operands: tuple[Step, ...]
    shape: Shape
    like: SSAValue  # gives the element type and the memory space
    origin: Operation | None = None  # gives the attributes and the location
    offset: Shape | None = None
    stated_valid: Dims | None = None
    static_valid: Shape | None = None  # known only where no symbol is involved
    is_cut: bool = False  # a view that only selects elements, and may merge with the next

    @property
    def bytes(self) -> int:
        return bytes_of(prod(self.shape), element_of(self.like))

    @property
    def run_bytes(self) -> float:
        """The shortest contiguous run that this op copies. Endless if it copies nothing."""
        if self.kind is not AssembleOp:
            return inf
        tile = self.operands[0]
        around = [self.shape, *[each.shape for each in tile.operands if tile.kind is ViewOp]]
        return bytes_of(
            min(run_length(tile.shape, shape) for shape in around), element_of(self.like)
        )

    def valid_in(self, box: Box) -> Dims | None:
        """The valid shape of a view of this step, if no symbol is involved."""
        return None if self.static_valid is None else clamp_valid(self.static_valid, *box)

    def build(self, operands: Sequence[SSAValue]) -> Operation:
        assert self.kind is not None and self.origin is not None
        result = operands[1].type if operands[1:] else resized(self.like, self.shape)
        if issubclass(self.kind, EmptyOp):
            return EmptyOp.create(result_types=(result,), location=self.origin.location)
        return self.kind.derived_move(self.origin, operands, result, self.offset, self.stated_valid)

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


class PlannedPiece(NamedTuple):
    """A piece of a tensor that is yet to be built."""

    tile: Step
    offset: Shape
    valid: Dims | None
    origin: Operation


class Steps:
    """Makes steps. Equal requests give the same step, which is how views share their parts."""

    def __init__(self, valids: ValidShapes) -> None:
        self._valids = valids
        self._made: dict[object, Step] = {}

    def existing(self, value: SSAValue) -> Step:
        if value not in self._made:
            shape, valid = static_shape(value) or (), constants(self._valids[value])
            self._made[value] = Step(None, (), shape, value, static_valid=valid)
        return self._made[value]

    def cut(self, source: Step, box: Box, origin: Operation) -> Step:
        if box.size == source.shape and not any(box.offset):
            return source
        return self.view(source, box, source.like, origin, is_cut=True)

    def view(
        self,
        source: Step,
        box: Box,
        like: SSAValue,
        origin: Operation,
        valid: Dims | None = None,
        is_cut: bool = False,
    ) -> Step:
        offset = box.offset
        if source.is_cut and source.offset is not None and valid is None:
            offset, source = tuple(map(add, source.offset, offset)), source.operands[0]
        key = (source, offset, box.size, like, origin, valid, is_cut)
        if key not in self._made:
            held = source.valid_in(Box(offset, box.size))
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
        shape: Shape,
        like: SSAValue,
        origin: Operation,
        valid: Dims | None = None,
    ) -> Step:
        key = (source, shape, like, origin, valid)
        if key not in self._made:
            valid_before = source.static_valid if source.shape else ()
            held = (
                None if valid_before is None else reshape_valid(valid_before, source.shape, shape)
            )
            self._made[key] = Step(
                ReshapeOp, (source,), shape, like, origin, None, valid, _known(valid, held)
            )
        return self._made[key]

    def rearranged(self, source: Step, shape: Shape, origin: Operation) -> Step:
        """A reshape within one memory space, left out where it would do nothing."""
        return source if source.shape == shape else self.reshape(source, shape, source.like, origin)

    def empty(self, shape: Shape, like: SSAValue, origin: Operation) -> Step:
        return Step(EmptyOp, (), shape, like, origin, static_valid=(0,) * len(shape))

    def assemble(self, writes: Sequence[PlannedPiece], shape: Shape, like: SSAValue) -> Step:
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
