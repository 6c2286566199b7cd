"""How a tensor of PyTorch lies in memory, as far as compiled code may rely on it."""

from typing import Any, NamedTuple

import torch


class Layout(NamedTuple):
    order: tuple[int, ...]
    """Its axes, from the longest stride to the shortest."""
    dtype: torch.dtype
    is_dense: bool
    unit: int | None = None
    """If it is not, the place in `order` of an axis with a stride of 1."""

    @property
    def inverse(self) -> list[int]:
        return [self.order.index(axis) for axis in range(len(self.order))]

    @property
    def is_row_major(self) -> bool:
        return self.is_dense and list(self.order) == sorted(self.order)

    @property
    def strides(self) -> tuple[str, ...]:
        """As the back end names them."""
        kinds = ["unit" if place == self.unit else "any" for place in range(len(self.order))]
        return ("dense",) * len(kinds) if self.is_dense else tuple(kinds)

    def conformed(self, given: Any) -> torch.Tensor:
        """It copies only a tensor whose strides are not those that PyTorch has announced."""
        if not isinstance(given, torch.Tensor):
            return torch.tensor(given, dtype=self.dtype, device="cpu")
        tensor = given.permute(self.order)
        if self.is_dense:
            return tensor.contiguous()
        if self.unit is None or tensor.stride(self.unit) == 1:
            return tensor
        return tensor.movedim(self.unit, -1).contiguous().movedim(-1, self.unit)
