"""What an op does at each point of its loops, in the terms that the cost model prices."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from xdsl.ir import Operation
from xdsl.traits import IsTerminator

from tiledialect.analysis.structure import Contraction, contraction_of, scalar_ops
from tiledialect.geometry.iteration import Access, IterationSpace
from tiledialect.tensors import bytes_of, element_of, is_tensor

# An elementary function is a polynomial and a reduction of its argument, of about this length.
MATH_INSTRUCTIONS = 12


def instructions_of(op: Operation) -> int:
    """Counts the scalar instructions at one point of the op's loops."""
    return sum(
        MATH_INSTRUCTIONS if each.name.startswith("math.") else not each.has_trait(IsTerminator)
        for each in scalar_ops(op)
    )


class Packing(Enum):
    """How a CPU gathers a factor of a contraction into the panel that its register tile reads."""

    NONE = auto()
    """The factor is read where it lies."""
    COPY = auto()
    TRANSPOSE = auto()
    WINDOW = auto()
    """Each element is copied once for each window of a convolution that holds it."""


class Matrices(NamedTuple):
    """A contraction as a CPU runs it: the lanes of a vector lie along the result's columns."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    depth: tuple[int, ...]
    """These three are groups of loops."""
    left: Packing
    right: Packing


def _packing(access: Access, contiguous: tuple[int, ...], if_so: Packing) -> Packing:
    indices = [index for index in access if index and index.terms]
    if any(index.loop is None for index in indices):
        return Packing.WINDOW
    return if_so if indices and indices[-1].loop in contiguous else Packing.TRANSPOSE


def _matrices(contraction: Contraction, space: IterationSpace) -> Matrices | None:
    """Returns None where a factor has no loop of its own, as in a depthwise convolution."""
    rows, columns, depth = contraction.groups
    if not (rows and columns):
        return None
    left, right = space.operands[:2]
    written = [index.loop for index in space.results[0] if index and index.loop in rows + columns]
    if written and written[-1] in rows:
        rows, columns, left, right = columns, rows, right, left
    packings = _packing(left, depth, Packing.NONE), _packing(right, columns, Packing.COPY)
    return Matrices(rows, columns, depth, *packings)


class Work(NamedTuple):
    """It holds no sizes, so all tiles of an op have the same."""

    instructions: int = 0
    """An op that only moves elements has none."""
    element_bytes: int = 0
    """The size of its widest element, which decides how many fit a vector."""
    reduces: bool = False
    contraction: Contraction | None = None
    matrices: Matrices | None = None

    @staticmethod
    def of(op: Operation, space: IterationSpace) -> Work:
        tensors, contraction = filter(is_tensor, (*op.operands, *op.results)), contraction_of(op)
        return Work(
            0 if space.only_moves else max(instructions_of(op), 1),
            max(bytes_of(1, element_of(each)) for each in tensors),
            "reducing" in space.kinds,
            contraction,
            contraction and _matrices(contraction, space),
        )
