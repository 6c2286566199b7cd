"""A tensor while it is compiled: formulas for its elements, and for which of them are defined."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tiledialect.backend.kernels.terms import (
    FALSE,
    TRUE,
    Term,
    all_of,
    dim_of,
    index,
    make,
    nodes,
    reindexed,
)
from tiledialect.geometry.dim_box import DimBox
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims
from tiledialect.symbolic.order import at_most


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar has no axes. An element is defined if it is in `valid` and `mask` holds there.

    A mask computes at run time which elements are defined. It is dropped wherever the analysis of
    holes shows that it would be true.
    """

    shape: Dims
    data: Term
    valid: Dims
    mask: Term = TRUE
    is_exact: bool = False
    """Whether the mask is false outside the valid shape."""

    @staticmethod
    def of(data: Term, shape: Dims = (), mask: Term = TRUE) -> Value:
        return Value(shape, data, shape, mask)

    @staticmethod
    def masked(data: Term, shape: Dims, valid: Dims, defined: Term) -> Value:
        """Leaves those conditions out of the mask that the valid shape already states."""

        def is_implied(condition: Term) -> bool:
            bound = bound_of(condition)
            return bound is not None and at_most(valid[bound[0]], bound[1])

        return Value(shape, data, valid, all_of(c for c in conjuncts(defined) if not is_implied(c)))

    @staticmethod
    def undefined(shape: Dims, type: str) -> Value:
        return Value(shape, make("undefined", type), (0,) * len(shape), FALSE)

    @property
    def is_whole(self) -> bool:
        return self.mask is TRUE and self.valid == self.shape

    def mask_within(self, valid: Dims) -> Term:
        """Returns which elements are defined, among those of another valid shape."""
        if self.is_exact:
            return self.mask
        cut = [axis for axis, end in enumerate(self.valid) if not at_most(valid[axis], end)]
        return self.mask & all_of(below(Affine.along(axis), self.valid[axis]) for axis in cut)

    @property
    def defined(self) -> Term:
        return self.mask_within(self.shape) if self.valid != self.shape else self.mask

    def is_defined_in(self, box: DimBox) -> bool:
        ends = zip(*box, self.valid, strict=True)
        return self.is_whole or (self.mask is TRUE and all(at_most(a + n, v) for a, n, v in ends))

    def rearranged(self, indices: Sequence[Affine], shape: Dims) -> Value:
        """The result is valid throughout, as those of upstream's ops that move data are."""
        return Value.of(reindexed(self.data, indices), shape, reindexed(self.defined, indices))

    def with_equal_shape(self, shape: Dims) -> Value:
        """Returns the value with other expressions for the same sizes."""
        if shape == self.shape:
            return self
        entries = zip(self.valid, self.shape, shape, strict=True)
        valid = tuple([new if entry == old else entry for entry, old, new in entries])
        return replace(self, shape=shape, valid=valid)


def below(position: Affine, end: Dim) -> Term:
    return index(position).compare("slt", index(end))


def bound_of(condition: Term) -> tuple[int, Dim] | None:
    """Returns the axis and the end, if the condition is that an index is below an end."""
    if condition.op != "icmp" or condition.detail != "slt" or len(condition.axes) != 1:
        return None
    (axis,), end = condition.axes, dim_of(condition.operands[1])
    is_plain = condition.operands[0] is index(Affine.along(axis))
    return (axis, end) if is_plain and end is not None else None


def conjuncts(condition: Term) -> list[Term]:
    parts = nodes(condition, enters=lambda term: term.op == "and")
    return [part for part in parts if part.op != "and" and part is not TRUE]


def shifted(offset: Sequence[Dim], strides: Sequence[Dim] | None = None) -> list[Affine]:
    steps = strides or [1] * len(offset)
    return [Affine.of(offset[axis], {axis: step}) for axis, step in enumerate(steps)]


def identity(rank: int) -> list[Affine]:
    return list(map(Affine.along, range(rank)))
