"""How a tensor of PyTorch lies in memory, as far as compiled code may rely on it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from tiledialect.pytorch import private


class Layout(NamedTuple):
    order: tuple[int, ...]
    """Its axes, from the longest stride to the shortest."""
    dtype: torch.dtype
    is_dense: bool
    unit: int | None = None
    """If it is not, the place in `order` of an axis with a stride of 1."""
    shape: tuple[int | str, ...] = ()
    """A size that varies is given as PyTorch's expression for it."""

    @property
    def inverse(self) -> list[int]:
        return [self.order.index(axis) for axis in range(len(self.order))]

    @property
    def is_row_major(self) -> bool:
        return self.is_dense and list(self.order) == sorted(self.order)

    @property
    def is_static(self) -> bool:
        """Whether it is a tensor with axes, all of whose sizes and strides are known."""
        return self.is_dense and bool(self.shape) and all(isinstance(n, int) for n in self.shape)

    def steps(self, shape: Sequence[Any]) -> tuple[int, ...]:
        """Returns the strides of a dense tensor of this shape."""
        found, step = [0] * len(shape), 1
        for axis in reversed(self.order):
            found[axis], step = step, step * max(shape[axis], 1)
        return tuple(found)

    @property
    def strides(self) -> tuple[str, ...]:
        """Describes its strides in the back end's terms."""
        kinds = ["unit" if place == self.unit else "any" for place in range(len(self.order))]
        return ("dense",) * len(kinds) if self.is_dense else tuple(kinds)

    def conformed(self, given: torch.Tensor) -> torch.Tensor:
        """It copies only a tensor whose strides are not those that PyTorch has announced."""
        tensor = given.permute(self.order)
        if self.is_dense:
            return tensor.contiguous()
        if self.unit is None or tensor.stride(self.unit) == 1:
            return tensor
        return tensor.movedim(self.unit, -1).contiguous().movedim(-1, self.unit)


def _has_shape(tensor: torch.Tensor, shape: Sequence[int | str], sizes: dict[str, int]) -> bool:
    """`sizes` gathers what each expression has stood for so far."""
    return tensor.ndim == len(shape) and all(
        size == (sizes.setdefault(traced, size) if isinstance(traced, str) else traced)
        for size, traced in zip(tensor.shape, shape, strict=True)
    )


def _is_in_storage(tensor: torch.Tensor, is_contiguous: bool) -> bool:
    """A storage can be freed or shrunk under its tensor, as sharded training does."""
    if not (count := tensor.numel()):
        return True
    if not is_contiguous:
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        count = 1 + sum([(size - 1) * stride for size, stride in steps])
    end = (tensor.storage_offset() + count) * tensor.itemsize
    return tensor.data_ptr() != 0 and end <= tensor.untyped_storage().nbytes()


class Signature:
    """What a compiled part takes. Tracing only predicts that, so each call is checked."""

    def __init__(self, name: str, layouts: Sequence[Layout], device: torch.device) -> None:
        self._name, self._device = name, device
        self.layouts, self._are_row_major = layouts, [each.is_row_major for each in layouts]

    def _refusal(self, position: int, problem: str) -> RuntimeError:
        return RuntimeError(f"{self._name} cannot read its argument {position}: {problem}")

    def conform(self, found: list[Any], positions: Iterable[int]) -> None:
        """Puts the axes of these tensors in the order of their layouts. Numbers stay the same."""
        sizes = dict[str, int]()
        for position in positions:
            layout, is_row_major = self.layouts[position], self._are_row_major[position]
            if not isinstance(tensor := found[position], torch.Tensor):
                continue
            shape = layout.shape
            if tensor.dtype is not layout.dtype or not (
                tensor.shape == shape or _has_shape(tensor, shape, sizes)
            ):
                traced = f"{layout.dtype} of shape [{', '.join(map(str, shape))}]"
                actual = f"{tensor.dtype} of shape {list(tensor.shape)}"
                raise self._refusal(position, f"PyTorch traced {traced}, but passed {actual}")
            # A GPU's kernels take a tensor without axes from the CPU, as a number.
            if tensor.device != self._device and (shape or not tensor.is_cpu):
                raise self._refusal(position, f"it is on {tensor.device}, not on {self._device}")
            if not _is_in_storage(tensor, is_contiguous := tensor.is_contiguous()):
                if not private.is_zero_tensor(tensor):
                    raise self._refusal(position, "its storage does not hold all of its elements")
                tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
            tensor = tensor.resolve_neg() if tensor.is_neg() else tensor
            found[position] = tensor if is_row_major and is_contiguous else layout.conformed(tensor)


class Unchanged:
    """Checks static tensors quickly if they are described just as those of an earlier call."""

    def __init__(self, signature: Signature, positions: Sequence[int]) -> None:
        self._signature, self._positions = signature, positions
        self._known: tuple[Callable[..., bool], list[tuple[int, int]]] | None = None

    def conform(self, given: list[Any]) -> None:
        """Afterwards, the elements of each lie at its address in the order of its layout."""
        tensors = [given[position] for position in self._positions]
        if (known := self._known) and known[0](*tensors) and known[1] == _extents(tensors):
            return
        self._signature.conform(given, self._positions)
        pairs = zip(tensors, self._positions, strict=True)
        if all(tensor.data_ptr() == given[position].data_ptr() for tensor, position in pairs):
            self._known = private.guard_for(tensors), _extents(tensors)


def _extents(tensors: Sequence[Any]) -> list[tuple[int, int]]:
    return [(each.storage_offset(), each.untyped_storage().nbytes()) for each in tensors]
