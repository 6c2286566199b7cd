"""Backward ops that PyTorch has no fitting decomposition for, in plain ops."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tiledialect.pytorch import private
from tiledialect.pytorch.importing.elements import working

_MEAN = 1


def _convolution(gradient: Tensor, x: Tensor, weight: Tensor, _: object, *others: Any) -> Any:
    """Asks for all three gradients, since an op that we compile must give only tensors.

    The importer drops those that nobody reads.
    """
    *settings, wanted = others
    if all(wanted) or not x.is_cpu:
        return NotImplemented
    op = private.aten_op("convolution_backward")
    every = op(gradient, x, weight, [gradient.shape[1]], *settings, [True] * 3)
    return tuple(
        [each if is_wanted else None for each, is_wanted in zip(every, wanted, strict=True)]
    )


def _embedding(
    gradient: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool
) -> Any:
    if not gradient.is_cpu:
        return NotImplemented
    indices, terms = indices.reshape(-1), gradient.reshape(-1, gradient.shape[-1])
    if by_frequency:
        counts = indices.new_zeros(rows).index_add(0, indices, torch.ones_like(indices))
        terms = terms / counts.index_select(0, indices)[:, None]
    if not private.surely(padding == -1):
        terms = torch.where(indices[:, None] == padding, 0, terms)
    return terms.new_zeros(rows, terms.shape[1]).index_add(0, indices, terms)


def _likelihood(
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total_weight: Tensor,
) -> Tensor:
    """PyTorch's multiplies by the other classes' zeros, which turns an infinity into NaNs."""
    classes = min(x.ndim - 1, 1)
    target = target.long().reshape(x.shape[:classes] + x.shape[classes + 1 :])
    count, is_counted = x.shape[classes], target != ignored
    private.require(~is_counted | (target >= 0) & (target < count), "a target is out of bounds")
    slope = -gradient / total_weight if reduction == _MEAN else -gradient
    if weight is not None:
        slope = slope * weight.take(torch.where(is_counted, target, 0))
    slope = torch.where(is_counted, slope, 0).reshape(target.shape).unsqueeze(classes)
    every = torch.arange(count, device=x.device).view(-1, *[1] * (x.ndim - classes - 1))
    return torch.where(every == target.unsqueeze(classes), slope, 0)


def _soft_margin(gradient: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    """PyTorch's has `sigmoid(z) - 1`, which cancels to 0 for a large margin."""
    wide = working(x.dtype)
    slope = -target.to(wide) * torch.sigmoid(-target.to(wide) * x) * gradient
    return (slope / x.numel() if reduction == _MEAN else slope).to(x.dtype)


def _replicated(gradient: Tensor, x: Tensor, padding: Sequence[int]) -> Any:
    """The first and the last element along each axis also get the gradients of their copies."""
    if not all(isinstance(each, int) and each >= 0 for each in padding):
        return NotImplemented
    gradient = gradient.to(working(x.dtype))
    for i, (before, after) in enumerate(zip(padding[::2], padding[1::2], strict=True), 1):
        length = x.shape[-i]
        front, gradient, back = torch.split(gradient, [before, length, after], -i)
        places = torch.arange(length, device=x.device).view(-1, *[1] * (i - 1))
        for count, copies, place in ((before, front, 0), (after, back, length - 1)):
            if count:
                gradient = torch.where(places == place, gradient + copies.sum(-i, True), gradient)
    return gradient.to(x.dtype).clone(memory_format=private.memory_format_of(x))


DECOMPOSITIONS: private.Table = {
    **{private.aten_op(f"replication_pad{n}d_backward"): _replicated for n in (1, 2, 3)},
    private.aten_op("convolution_backward"): _convolution,
    private.aten_op("embedding_dense_backward"): _embedding,
    private.aten_op("nll_loss_backward"): _likelihood,
    private.aten_op("nll_loss2d_backward"): _likelihood,
    private.aten_op("soft_margin_loss_backward"): _soft_margin,
}
