"""Lays the axes of a write out as Triton's blocks, with loops for what one block cannot hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import inf, prod
from typing import NamedTuple, TypeAlias

from tiledialect.backend.kernels.folds import Fold, fold_of
from tiledialect.backend.kernels.normal_form import reduction_in
from tiledialect.backend.kernels.statements import Write
from tiledialect.backend.kernels.terms import Term, bytes_per_element, loads, reduced_axes
from tiledialect.backend.triton.dots import dot_of
from tiledialect.symbolic.expr import Dim, Dims, bounds
from tiledialect.symbolic.products import ratio
from tiledialect.target.gpu import (
    MOST_UNROLLED_TERMS,
    TENSOR_CORE_TYPES,
    block_for,
    least_dot_terms,
)

# This is one axis of a Triton tensor. It merges several axes of a write where `tl.dot` needs that.
Dimension: TypeAlias = tuple[int, ...]


class Room(NamedTuple):
    """Limits the elements of a block, of a dot's result and of a dot's reduced axes."""

    elements: int
    dot_elements: int
    dot_terms: int


# A tile inside a kernel keeps its size if the registers of a multiprocessor can hold it at all.
_GIVEN = Room(2**15, 2**15, 256)
# A write that nothing has tiled gets blocks of these sizes.
_CHOSEN = Room(2048, 64 * 64, 32)
_LONGEST_WINDOW = 16


def block_of(size: Dim) -> float:
    """An axis that may be empty needs lanes to mask, so it has at least two."""
    most = bounds(size)[1]
    return 1 if size == 1 else inf if most == inf else max(block_for(most), 2)


def is_small(shape: Dims, is_tile: bool) -> bool:
    """Whether one block holds a tensor of this shape."""
    return prod(map(block_of, shape)) <= (_GIVEN if is_tile else _CHOSEN).elements


def _is_window(axis: int, sizes: dict[int, Dim], read: Sequence[Term]) -> bool:
    """Whether neighbouring results read overlapping elements along this reduced axis."""

    def overlaps(inner: int, outer: int, term: Term) -> bool:
        factor = ratio(term.affine.stride(outer), term.affine.stride(inner))
        return factor is not None and 0 < abs(factor) < bounds(sizes[inner])[1]

    return block_of(sizes[axis]) <= _LONGEST_WINDOW and any(
        overlaps(axis, other, term) or overlaps(other, axis, term)
        for term in read
        for other in term.axes
        if other >= 0 and sizes[other] != 1
    )


class Blocks:
    """`is_tile` says that the write lies in a loop that someone has chosen tiles for."""

    def __init__(self, write: Write, is_tile: bool) -> None:
        self.reduction = reduction_in(write.term)
        inner = self.reduction.detail if self.reduction else ()
        buffers = [write.target, *[each.detail[0] for each in loads(write.term)]]
        is_tile |= not self.reduction and any(each.in_registers for each in buffers)
        self.sizes = dict(enumerate(write.sizes))
        self.sizes |= zip(reduced_axes(len(inner)), inner, strict=True)
        self.lanes: dict[int, int] = {}
        """A block has this length along each axis."""
        self._parallel = [a for a, size in self.sizes.items() if a >= 0 and size != 1]
        self._reduced = [a for a, size in self.sizes.items() if a < 0 and size != 1]
        self.fold: Fold | None = fold_of(self.reduction) if self.reduction else None
        self.dot = dot_of(self.fold)
        self.rows: Dimension = ()
        self.columns: Dimension = ()
        if not self._lay_out_dot(is_tile):
            self.dot = None
            self._lay_out_elements(is_tile)
        self.lanes = dict.fromkeys(self.sizes, 1) | self.lanes
        merged = [self.rows, self.columns] if self.dot else []
        single = [(a,) for a in self._parallel if self.lanes[a] > 1 and a not in sum(merged, ())]
        self.dimensions: tuple[Dimension, ...] = (*single, *merged)
        kept = tuple([axis for axis in self._reduced if self.lanes[axis] > 1])
        self.reduced: tuple[Dimension, ...] = (kept,) if self.dot else tuple(zip(kept))

    def is_looped(self, axis: int) -> bool:
        return self.lanes[axis] < block_of(self.sizes[axis])

    @property
    def is_one_block(self) -> bool:
        """Whether one block holds its whole result."""
        return not any(map(self.is_looped, self._parallel))

    def _whole(self, axes: Iterable[int]) -> float:
        return prod(block_of(self.sizes[axis]) for axis in axes)

    def _fill(self, axes: Sequence[int], room: float) -> int:
        """Gives the last axes their lanes first. Returns how many they have together."""
        taken = 1
        for axis in reversed(axes):
            self.lanes[axis] = int(min(block_of(self.sizes[axis]), max(room // taken, 1)))
            taken *= self.lanes[axis]
        return taken

    def _lay_out_elements(self, is_tile: bool) -> None:
        read = loads(self.fold.element) if self.fold else []
        folded = [a for a in self._reduced if self.fold and not _is_window(a, self.sizes, read)]
        if is_tile and self._whole(self._parallel) <= _GIVEN.elements:
            taken = self._fill(self._parallel, inf)
            is_whole = taken * self._whole(folded) <= _GIVEN.elements
            self._fill(folded, inf if is_whole else _CHOSEN.elements // taken)
        elif self._whole(self._parallel) <= _CHOSEN.elements and not folded:
            self._fill(self._parallel, inf)
        else:
            self._fill(self._parallel, _CHOSEN.elements // self._fill(folded, _CHOSEN.elements))

    def _lay_out_dot(self, is_tile: bool) -> bool:
        if self.dot is None:
            return False
        rows, columns = (
            [axis for axis in group if axis in self._parallel] for group in (self.dot.m, self.dot.n)
        )
        others = [axis for axis in self._parallel if axis not in (*rows, *columns)]
        width = bytes_per_element(self.dot.left.type)
        # The longest reduced axes come first, and a convolution's window is left to loops.
        terms: list[int] = []
        for axis in sorted(self._reduced, key=lambda axis: -block_of(self.sizes[axis])):
            if self._whole(terms) < least_dot_terms(width):
                terms.append(axis)
        is_batched = any(axis in others for axis in self.dot.batch)
        fits = is_tile and self._whole(self._parallel) <= _GIVEN.dot_elements
        if not (rows and columns) or self._whole(terms) < least_dot_terms(width):
            return False
        if is_batched and fits:
            return False
        if rows[-1] > columns[-1]:
            rows, columns = columns, rows
        room = _GIVEN if fits else _CHOSEN
        side = inf if fits else room.dot_elements**0.5
        self._fill(rows, side)
        self._fill(columns, side)
        self._fill(others, inf if fits else 1)
        is_unrolled = self.dot.left.type not in TENSOR_CORE_TYPES
        self._fill(
            sorted(terms, reverse=True), MOST_UNROLLED_TERMS if is_unrolled else room.dot_terms
        )
        self.rows, self.columns = (
            tuple([axis for axis in axes if self.lanes[axis] > 1]) for axes in (rows, columns)
        )
        return True
