"""A part of a graph that is compiled for the CPU, which takes and gives PyTorch's tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import MutableMapping, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from tiledialect.backend.cpu.binary import Binary
from tiledialect.backend.cpu.executable import NO_ELEMENTS, Executable, Memory, PackedWeights, Run
from tiledialect.backend.kernels.storage import Storage
from tiledialect.diagnostics import TileError
from tiledialect.pytorch import private
from tiledialect.pytorch.layouts import Layout, Signature, Unchanged

_CPU = torch.device("cpu")


class _Weights(NamedTuple):
    """The frozen arguments, which are checked once."""

    tensors: list[Tensor]
    addresses: list[int]
    packed: PackedWeights


def _addresses(tensors: Sequence[Tensor]) -> list[int]:
    return [each.data_ptr() or NO_ELEMENTS for each in tensors]


class Part(torch.nn.Module):
    """Its last `frozen` arguments are the same objects for as long as their elements are."""

    def __init__(
        self,
        name: str,
        binary: Binary,
        arguments: Sequence[Layout],
        results: Sequence[Layout],
        frozen: int = 0,
    ) -> None:
        super().__init__()
        self._made_from = name, binary, arguments, results, frozen
        self.name, self.executable, self._results = name, Executable(binary), results
        self._signature, self._count = Signature(name, arguments, _CPU), len(arguments) - frozen
        own = list(enumerate(arguments[: self._count]))
        self._static = Unchanged(self._signature, [i for i, each in own if each.is_static])
        self._others = [i for i, each in own if not each.is_static]
        parameters = list(enumerate(binary.parameters))
        self._sizes = [(name, i, axis) for i, p in parameters for axis, name in p.sizes.items()]
        self._strides = [(name, i, axis) for i, p in parameters for axis, name in p.strides.items()]
        self._weights: MutableMapping[Tensor, _Weights] = WeakIdKeyDictionary()
        counts = Counter(each.data for each in binary.results)
        self._known_results = {
            result.data: (layout.shape, layout.steps(layout.shape), layout.dtype)
            for layout, result in zip(results, binary.results, strict=True)
            if all(isinstance(size, int) for size in layout.shape)
            and counts[result.data] == 1
            and list(result.data.counts) == [prod(map(int, layout.shape))]
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, self._made_from

    def __call__(self, *given: Any) -> list[Tensor]:
        with private.profiled(self.name):
            tensors = list(given[: self._count])
            self._static.conform(tensors)
            if self._others:
                self._signature.conform(tensors, self._others)
                for position in self._others:
                    if not isinstance(number := tensors[position], Tensor):
                        dtype = self._signature.layouts[position].dtype
                        tensors[position] = torch.as_tensor(number, dtype=dtype, device=_CPU)
            addresses, packed = _addresses(tensors), None
            if len(given) > self._count:
                weights = self._weights.get(given[-1]) or self._frozen(given)
                tensors += weights.tensors
                addresses += weights.addresses
                packed = weights.packed
            sizes = {name: tensors[i].shape[axis] for name, i, axis in self._sizes}
            strides = {name: tensors[i].stride(axis) for name, i, axis in self._strides}
            threads = torch.get_num_threads()
            try:
                run = self.executable.run(
                    tensors, addresses, sizes, strides, threads, self._allocate, packed
                )
            except TileError as error:
                raise RuntimeError(str(error)) from None
            return self._returned(run)

    def _frozen(self, given: Sequence[Any]) -> _Weights:
        tensors = list(given)
        self._signature.conform(tensors, range(self._count, len(given)))
        # An entry that held its own key would never be dropped.
        own = [each.detach() for each in tensors[self._count :]]
        found = _Weights(own, _addresses(own), PackedWeights.empty(self.executable.binary))
        self._weights[given[-1]] = found
        return found

    def _allocate(self, result: Storage, size: int) -> Memory:
        if (known := self._known_results.get(result)) is None:
            owner: Any = torch.UntypedStorage(size, device=_CPU)  # type: ignore[no-untyped-call]
        else:
            owner = private.empty_on_cpu(*known)
        return Memory(owner.data_ptr(), owner)

    def _returned(self, run: Run) -> list[Tensor]:
        found, start = [], 0
        for layout, result in zip(self._results, self.executable.binary.results, strict=True):
            if not isinstance(owner := run.results[result.data].owner, Tensor):
                shape = [run.numbers[start + place] for place in layout.inverse]
                empty = torch.empty(0, dtype=layout.dtype, device=_CPU)
                owner = empty.set_(owner, 0, shape, layout.steps(shape))
            found.append(owner)
            start += 2 * result.rank
        return found
