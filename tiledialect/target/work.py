"""What an op does at each point of its loops, in the terms that the cost model prices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsTerminator

from tiledialect.analysis.structure import Contraction, contraction_of, scalar_ops
from tiledialect.geometry.iteration import Access, Index, IterationSpace
from tiledialect.tensors import element_bytes, is_tensor, shape_of

# An elementary function is a reduction of its argument and a polynomial, of about this length.
_MATH_INSTRUCTIONS = 12
_INSTRUCTIONS = {
    # These are made once for a whole row, or are part of an address.
    **dict.fromkeys(("arith.constant", "arith.index_cast", "arith.bitcast"), 0),
    **dict.fromkeys(("linalg.index", "affine.apply", "linalg.yield", "tensor.yield"), 0),
    **dict.fromkeys([f"math.{n}" for n in ("fma", "absf", "absi", "copysign")], 1),
    **dict.fromkeys([f"math.{n}" for n in ("floor", "ceil", "trunc", "roundeven")], 1),
    "arith.divf": 2,
}


def instructions_in(body: Sequence[Operation], own: Mapping[str, float] = {}) -> float:
    """Counts the instructions of an op's `scalar_ops` on a vector unit. It is at least 1.

    `own` has the unit's count for some ops.
    """
    counts = {**_INSTRUCTIONS, **own}
    return max(sum(counts.get(op.name, _unlisted_instructions(op)) for op in body), 1)


def _thread_instructions_in(body: Sequence[Operation]) -> int:
    return max(sum(_unlisted_instructions(op) for op in body if not op.has_trait(IsTerminator)), 1)


def _unlisted_instructions(op: Operation) -> int:
    return _MATH_INSTRUCTIONS if op.name.startswith("math.") else 1


class Packing(Enum):
    """Says how a CPU gathers a factor of a contraction into the panel for its register tile."""

    NONE = auto()
    """The factor is read where it lies."""
    COPY = auto()
    WINDOW = auto()
    """Each element is copied once for each window of a convolution that holds it."""


class Matrices(NamedTuple):
    """Describes a contraction on a CPU, whose vectors lie along the result's columns."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    depth: tuple[int, ...]
    """These three are groups of loops."""
    left: Packing
    right: Packing


def _packing(access: Access, read_in_place: tuple[int, ...]) -> Packing:
    """A factor needs no packing if its last axis follows one of the loops `read_in_place`."""
    indices = [index for index in access if index and index.terms]
    if indices and any(map(indices[-1].stride, read_in_place)):
        return Packing.NONE
    return Packing.WINDOW if any(index.loop is None for index in indices) else Packing.COPY


def _matrices(contraction: Contraction, space: IterationSpace) -> Matrices | None:
    """Returns None where a factor has no loop of its own, as in a depthwise convolution."""
    rows, columns, depth = contraction.groups
    if not (rows and columns):
        return None
    left, right = space.operands[:2]
    written = [index.loop for index in space.results[0] if index and index.loop in rows + columns]
    if written and written[-1] in rows:
        rows, columns, left, right = columns, rows, right, left
    return Matrices(rows, columns, depth, _packing(left, depth), _packing(right, ()))


def _count_transposed(op: Operation, space: IterationSpace) -> int:
    def long_axes(value: SSAValue, access: Access) -> list[Index]:
        axes = zip(access, shape_of(value) or (), strict=False)
        return [index for index, size in axes if index and index.terms and size != 1]

    if not (written := long_axes(op.results[0], space.results[0])):
        return 0
    count, row = 0, written[-1].terms[0][0]
    for position, value in enumerate(op.operands):
        if is_tensor(value) and position not in space.unread:
            strides = [index.stride(row) for index in long_axes(value, space.operands[position])]
            count += any(strides) and strides[-1] != 1
    return count


class Work(NamedTuple):
    """Describes one point of an op's loops. It holds no sizes, so all tiles of the op share it."""

    instructions: int = 0
    """An op that only moves elements has none."""
    element_bytes: int = 0
    """This is the size of its widest element, which decides how many fit a vector."""
    transposed: int = 0
    """So many inputs are not contiguous along the result's rows, as in a sum of each row."""
    contraction: Contraction | None = None
    matrices: Matrices | None = None
    thread_instructions: int = 0
    """A GPU's thread runs so many, since it also makes constants and indices for each element."""

    @staticmethod
    def of(op: Operation, space: IterationSpace) -> Work:
        tensors, contraction = filter(is_tensor, (*op.operands, *op.results)), contraction_of(op)
        body = [] if space.only_moves else scalar_ops(op)
        return Work(
            0 if space.only_moves else int(instructions_in(body)),
            max(map(element_bytes, tensors)),
            _count_transposed(op, space),
            contraction,
            contraction and _matrices(contraction, space),
            0 if space.only_moves else _thread_instructions_in(body),
        )
