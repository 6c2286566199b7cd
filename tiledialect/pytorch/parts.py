"""A compiled part of a graph, which takes and gives PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tiledialect.backend.executable import NO_ELEMENTS, Executable, Memory
from tiledialect.diagnostics import TileError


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


def _allocate(size: int) -> Memory:
    storage = torch.UntypedStorage(size, device="cpu")  # type: ignore[no-untyped-call]
    return Memory(storage.data_ptr(), storage)


class Part(torch.nn.Module):
    def __init__(
        self, executable: Executable, arguments: Sequence[Layout], results: Sequence[Layout]
    ) -> None:
        super().__init__()
        self.executable, self.results = executable, results
        # Most are weights, for which one cheap question is enough.
        self.arguments = [(each, each.is_row_major and bool(each.order)) for each in arguments]
        parameters = list(enumerate(executable.binary.parameters))
        self.sizes = [(name, i, axis) for i, p in parameters for axis, name in p.sizes.items()]
        self.strides = [(name, i, axis) for i, p in parameters for axis, name in p.strides.items()]

    def forward(self, *given: Any) -> list[torch.Tensor]:
        tensors = [
            each if is_plain and each.is_contiguous() else layout.conformed(each)
            for each, (layout, is_plain) in zip(given, self.arguments, strict=True)
        ]
        addresses = [each.data_ptr() or NO_ELEMENTS for each in tensors]
        sizes = {name: tensors[i].shape[axis] for name, i, axis in self.sizes}
        strides = {name: tensors[i].stride(axis) for name, i, axis in self.strides}
        try:
            run = self.executable.run(
                tensors, addresses, sizes, strides, torch.get_num_threads(), _allocate
            )
        except TileError as error:
            raise RuntimeError(str(error)) from None
        found, start = [], 0
        for layout, result in zip(self.results, self.executable.binary.results, strict=True):
            shape, steps, step = [0] * result.rank, [0] * result.rank, 1
            for place, axis in reversed(list(enumerate(layout.order))):
                shape[axis], steps[axis] = run.numbers[start + place], step
                step *= max(shape[axis], 1)
            empty = torch.empty(0, dtype=layout.dtype, device="cpu")
            found.append(empty.set_(run.results[result.data].owner, 0, shape, steps))
            start += 2 * result.rank
        return found
