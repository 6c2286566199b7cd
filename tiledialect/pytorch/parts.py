"""A part of a graph that is compiled for the CPU, which takes and gives PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tiledialect.backend.cpu.binary import Binary
from tiledialect.backend.cpu.executable import NO_ELEMENTS, Executable, Memory
from tiledialect.diagnostics import TileError
from tiledialect.pytorch import private
from tiledialect.pytorch.layouts import Layout, Signature


def _allocate(size: int) -> Memory:
    storage = torch.UntypedStorage(size, device="cpu")  # type: ignore[no-untyped-call]
    return Memory(storage.data_ptr(), storage)


class Part(torch.nn.Module):
    def __init__(
        self, name: str, binary: Binary, arguments: Sequence[Layout], results: Sequence[Layout]
    ) -> None:
        super().__init__()
        self.name, self.executable, self.results = name, Executable(binary), results
        self.signature = Signature(name, arguments, torch.device("cpu"))
        self.scalars = [(i, each.dtype) for i, each in enumerate(arguments) if not each.shape]
        parameters = list(enumerate(binary.parameters))
        self.sizes = [(name, i, axis) for i, p in parameters for axis, name in p.sizes.items()]
        self.strides = [(name, i, axis) for i, p in parameters for axis, name in p.strides.items()]

    def forward(self, *given: Any) -> list[torch.Tensor]:
        with private.profiled(self.name):
            return self._run(self.signature.conformed(given))

    def _run(self, tensors: list[Any]) -> list[torch.Tensor]:
        for position, dtype in self.scalars:
            tensors[position] = torch.as_tensor(tensors[position], dtype=dtype, device="cpu")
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
