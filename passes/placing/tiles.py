"""The tensors of a scheduled function as they were, and the ops that copy and pad them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Attribute, SSAValue

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.nests import is_spelled
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, defined_values
from tiledialect.geometry import Shape
from tiledialect.ops import ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.shapes import PartialShape
from tiledialect.symbolic.expr import Dims, constants
from tiledialect.tensors import bytes_of, element_of, is_tensor, shape_of, tensor_type


class Given(NamedTuple):
    """A tensor before it has a memory."""

    shape: Dims
    valid: Dims | None
    """This is None if no op could state it."""
    is_full: bool
    most: Shape | None
    """This is the largest shape that it can have, or None if nothing bounds an axis."""
    element: Attribute
    name: str | None
    stated_shape: PartialShape

    @property
    def width(self) -> int:
        return bytes_of(1, self.element)

    def stated(self, memory: str) -> Attribute:
        """Returns its type in a memory, with a `?` wherever it had one."""
        return tensor_type(self.stated_shape, self.element, memory)

    def type(self, memory: Attribute | str, shape: Dims | None = None) -> Attribute:
        sizes = self.shape if shape is None else shape
        return tensor_type([n if isinstance(n, int) else None for n in sizes], self.element, memory)


def given_tensors(function: FuncOp, valids: ValidShapes, lengths: Lengths) -> dict[SSAValue, Given]:
    found = {}
    for value in (v for op in all_ops(function) for v in defined_values(op) if is_tensor(v)):
        shape, is_full = valids.shape(value), valids.is_full(value)
        valid, most = shape if is_full else valids[value], lengths.most(lengths.sizes.shape(value))
        found[value] = Given(
            shape,
            valid if is_spelled(valid, valids) else None,
            is_full,
            None if inf in most else tuple(map(int, most)),
            element_of(value),
            value.name_hint,
            shape_of(value),
        )
    return found


@dataclass(eq=False)
class Slot:
    """A buffer on the core."""

    memory: str
    bytes: int
    copies: dict[SSAValue, Copy] = field(default_factory=dict)
    """Maps each tensor that it holds to the value which stands for that."""
    is_carried: bool = False


class Copy(NamedTuple):
    """A value that has a given tensor at its origin."""

    value: SSAValue
    shape: Dims
    slot: Slot
    room: Shape
    """It may be padded up to this shape."""
    is_dense: bool
    """Whether the given tensor's elements are adjacent."""
    owns_slot: bool = True

    def holds(self, room: Sequence[int]) -> bool:
        return all(own >= n for own, n in zip(self.room, room, strict=True))


def is_dense_in(shape: Dims, room: Shape) -> bool:
    first = next((axis for axis, size in enumerate(shape) if size != 1), len(shape))
    return shape[first + 1 :] == room[first + 1 :]


def window(
    emit: Emitter,
    source: SSAValue,
    given: Given,
    memory: Attribute | str,
    shape: Dims,
    offset: Dims | None = None,
    states_valid: bool = True,
) -> SSAValue:
    """Makes a view of this shape, which has the given tensor at its origin."""
    valid = emit.named(given.valid) if states_valid and given.valid is not None else None
    size = None if constants(shape) is not None else emit.named(shape)
    start = offset or (0,) * len(shape)
    return emit(ViewOp(source, start, given.type(memory, shape), valid, size))


def shown(emit: Emitter, copy: Copy, given: Given, shape: Dims, is_set: bool = True) -> Copy:
    """Views the copy under another shape within its room."""
    if shape == copy.shape:
        return copy
    # What a loop leaves valid is not plain to see.
    is_carried = Loop.of(copy.value.owner) is not None
    states_valid = is_set and (is_carried or given.valid != constants(shape))
    value = window(emit, copy.value, given, copy.slot.memory, shape, None, states_valid)
    value.name_hint = copy.value.name_hint
    return copy._replace(value=value, shape=shape)


def empty(emit: Emitter, given: Given, slot: Slot, room: Shape) -> Copy:
    value = emit(EmptyOp([], given.type(slot.memory, room)))
    value.name_hint = f"{given.name}_{slot.memory}" if given.name else slot.memory
    return Copy(value, room, slot, room, is_dense_in(given.shape, room))
