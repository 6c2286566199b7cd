"""Interpolation in plain ops, with the indices and the weights of ATen's kernels.

PyTorch's own decompositions round the scale differently, and so read other pixels.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import log2, trunc
from typing import Any

import torch
from torch import Tensor

from tiledialect.pytorch import private
from tiledialect.pytorch.importing.elements import working

# The pixels that a place reads along one axis, each with its weight if it has one.
_Taps = list[tuple[Tensor, Tensor | None]]
_CUBIC_COEFFICIENT = -0.75


class _Axis:
    def __init__(self, x: Tensor, old: int, new: int, scale: float | None, aligns: bool) -> None:
        """With `aligns`, the first and the last pixel keep their places, whatever the scale."""
        self.old, self.new, self._aligns = old, new, aligns
        self.scale = scale if scale and scale > 0 and not aligns else None
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        number = partial(torch.scalar_tensor, dtype=dtype, device=x.device)
        self.counter = torch.arange(new, device=x.device)
        self.places = self.counter.to(dtype)
        if aligns:
            self.step = number(old - 1) / number(new - 1).clamp(min=1)
        else:
            self.step = number(1 / self.scale) if self.scale else number(old) / number(new)

    @property
    def centres(self) -> Tensor:
        """Where each new pixel lies among the old ones."""
        return self.places * self.step if self._aligns else (self.places + 0.5) * self.step - 0.5

    def inside(self, index: Tensor) -> Tensor:
        return index.clamp(0, self.old - 1)

    def depends_on_kernel(self, *ratios: int) -> bool:
        """Some of ATen's kernels ignore the scale where the sizes have one of these ratios."""
        return any(self.scale not in (None, n) and self.new == n * self.old for n in ratios)


def _nearest(shift: float, axis: _Axis) -> _Taps | None:
    # For f64 they also differ in the precision of the product, which a power of two makes exact.
    is_exact = axis.scale is not None and log2(axis.scale).is_integer()
    if axis.depends_on_kernel(1, 2) or (axis.places.dtype == torch.float64 and not is_exact):
        return None
    return [(axis.inside(((axis.places + shift) * axis.step).long()), None)]


def _linear(axis: _Axis) -> _Taps | None:
    if axis.new == axis.old and axis.places.is_cpu:
        return [(axis.counter, None)]
    if axis.depends_on_kernel(1):
        return None
    centres = axis.centres.clamp(min=0)
    first = axis.inside(centres.long())
    part = (centres - first).clamp(0, 1)
    return [(first, 1 - part), (axis.inside(first + 1), part)]


def _cubic(axis: _Axis) -> _Taps | None:
    if axis.depends_on_kernel(1):
        return None
    centres, a = axis.centres, _CUBIC_COEFFICIENT
    first = centres.floor().long().clamp(max=axis.old - 1)
    part = (centres - first).clamp(0, 1)
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (part, 1 - part)]
    far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (part + 1, 2 - part)]
    weights = far[0], *near, far[1]
    return [(axis.inside(first + offset), weight) for offset, weight in enumerate(weights, -1)]


def _blended(x: Tensor, axes: Sequence[_Taps], chosen: Sequence[Tensor | None]) -> Tensor:
    """Resizes the axes that follow those for which `chosen` has indices, or None to keep them."""
    if not axes:
        return private.aten_op("_unsafe_index.Tensor")(x, chosen)  # type: ignore[no-any-return]
    terms = []
    for index, weight in axes[0]:
        term = _blended(x, axes[1:], [*chosen, index.view(-1, *[1] * (len(axes) - 1))])
        if weight is not None:
            term = term.to(working(x.dtype)) * weight.view(-1, *[1] * (x.ndim - len(chosen) - 1))
        terms.append(term)
    return reduce(torch.add, terms)


def _axis_by_axis(x: Tensor, axes: Sequence[_Taps], growth: Sequence[int]) -> Tensor:
    """Only the innermost axis has to gather, so it is resized while the image has the fewest rows.

    The others read whole vectors. Channels that lie innermost stay there, and then no axis gathers.
    """
    has_channels_last = private.memory_format_of(x) != torch.contiguous_format
    x = x.unsqueeze(-1).transpose(1, -1) if has_channels_last else x
    for i in sorted(
        range(len(axes)), key=lambda i: (1, -i) if private.surely(growth[i] > 0) else (0, i)
    ):
        x = _blended(x, [axes[i]], [None] * (2 + i))
    return x.transpose(1, -1).squeeze(-1) if has_channels_last else x


def _resized(
    taps_of: Callable[[_Axis], _Taps | None], x: Tensor, size: Sequence[int], *settings: Any
) -> Any:
    """`settings` are `align_corners`, for the ops that blend pixels, and then each axis's scale."""
    blends = taps_of in (_linear, _cubic)
    aligns, scales = blends and settings[0], [*settings[blends:], *[None] * len(size)]
    # Bytes are blended in fixed point.
    if not (x.is_floating_point() or (x.dtype == torch.uint8 and not blends)):
        return NotImplemented
    sizes = zip(x.shape[2:], size, scales, strict=False)
    axes = [taps_of(_Axis(x, old, new, scale, aligns)) for old, new, scale in sizes]
    if None in axes:
        return NotImplemented
    taps = list(filter(None, axes))
    growth = [new - old for old, new in zip(x.shape[2:], size, strict=True)]
    # An image between two axes has to be stored. That pays only on a CPU, and if it spares gathers.
    is_by_axis = x.is_cpu and (blends or not all(private.surely(each <= 0) for each in growth))
    result = _axis_by_axis(x, taps, growth) if is_by_axis else _blended(x, taps, [None, None])
    return result.to(x.dtype).contiguous(memory_format=private.memory_format_of(x))


def _by_size(op: Any, x: Tensor, size: Sequence[int] | None, *settings: Any) -> Any:
    """What eager does with the overload that takes either a size or the scales."""
    *aligns, scales = settings
    if size is None:
        pairs = zip(x.shape[2:], scales, strict=True)
        size = [n * int(s) if s == int(s) else trunc(n * s) for n, s in pairs]
    arguments = x, size, *aligns, *(scales or ())
    # Left whole for autograd, it gets PyTorch's backward kernel. Not all of those can be traced at
    # sizes that vary.
    has_gradient = x.requires_grad and torch.is_grad_enabled()
    if not has_gradient or None in map(private.known_size, (*x.shape, *size)):
        if (result := _BY_SIZE[op](*arguments)) is not NotImplemented:
            return result
    return op(*arguments)


_KINDS: dict[str, Callable[[_Axis], _Taps | None]] = {
    **{f"upsample_nearest{n}d": partial(_nearest, 0) for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": partial(_nearest, 0.5) for n in (1, 2, 3)},
    **{f"upsample_{name}": _linear for name in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d": _cubic,
}
_BY_SIZE: private.Table = {
    private.aten_op(name): partial(_resized, taps_of) for name, taps_of in _KINDS.items()
}
_BY_SIZE_OR_SCALES: private.Table = {
    private.aten_op(f"{name}.vec"): partial(_by_size, private.aten_op(name)) for name in _KINDS
}
DECOMPOSITIONS = _BY_SIZE | _BY_SIZE_OR_SCALES
TRACING_KERNELS = dict.fromkeys(_BY_SIZE) | _BY_SIZE_OR_SCALES
