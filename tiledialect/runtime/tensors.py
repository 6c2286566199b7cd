"""A tensor at run time: its data, its valid shape, and which of its elements are defined."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiledialect.geometry import Box, Shape
from tiledialect.runtime.elements import Array
from tiledialect.runtime.faults import Misfit


def slices(box: Box) -> tuple[Any, ...]:
    # The ellipsis keeps the result an array at rank 0.
    return (*[slice(lo, hi) for lo, hi in box.spans], ...)


@dataclass(eq=False, slots=True)
class Tensor:
    """A tensor, or at rank 0 a scalar. `data` means nothing where `defined` is false."""

    data: Array
    valid: Shape
    mask: Array | None = None
    """Says which elements are defined. None stands for all of them."""
    owned: bool = False
    """Whether nothing else sees its memory, so that its last user may write to it."""

    @staticmethod
    def of(data: Any) -> "Tensor":
        array = np.asarray(data)
        return Tensor(array, array.shape)

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def defined(self) -> Array:
        return np.broadcast_to(True, self.shape) if self.mask is None else self.mask

    def numpy(self) -> Array:
        """Returns the data, with 0 for each undefined element."""
        if self.mask is None:
            return self.data
        return np.where(self.mask, self.data, np.zeros((), self.data.dtype))

    def limited_to(self, valid: Iterable[int]) -> "Tensor":
        """Views the same memory under another valid shape, outside of which nothing is defined."""
        self.owned = False
        valid = tuple(valid)
        is_shape = len(valid) == len(self.shape) and min(valid, default=0) >= 0
        if not (is_shape and Box.whole(valid).inside(self.shape)):
            raise Misfit(f"the valid shape {list(valid)} does not fit the shape {list(self.shape)}")
        if valid == self.shape:
            return Tensor(self.data, valid, self.mask)
        mask, inside = np.zeros(self.shape, np.bool_), slices(Box.whole(valid))
        mask[inside] = self.defined[inside]
        return Tensor(self.data, valid, mask)
