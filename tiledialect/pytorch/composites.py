"""Ops that PyTorch has no fitting decomposition for, in plain ops."""

from collections.abc import Sequence
from math import log, pi
from string import ascii_lowercase
from typing import Any

import torch
from torch import Tensor

from tiledialect.pytorch import private
from tiledialect.pytorch.importing.elements import working


def _take(x: Tensor, index: Tensor) -> Tensor:
    """PyTorch's would take an index without axes for a number, which tracing does not know."""
    return x.reshape(-1)[index.reshape(-1)].view(index.shape)


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Any:
    count = index.numel()
    is_sound = index.dtype == torch.int64 and private.surely(
        (count == source.numel()) & (count > 0)
    )
    if not (is_sound and x.is_cpu and x.is_contiguous()):
        return NotImplemented
    return x.view(-1).index_put((index.reshape(-1),), source.reshape(-1), accumulate).view(x.shape)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Any:
    """The running count of the mask says which element of the source each place takes."""
    if not (x.is_cpu and private.surely((x.numel() > 0) & (source.numel() > 0))):
        return NotImplemented
    x, mask = private.aten_op("broadcast_tensors")([x, mask])
    counts = mask.reshape(-1).cumsum(0)
    private.require(counts[-1:] <= source.numel(), "the source has fewer elements than the mask")
    taken = source.reshape(-1)[(counts - 1).clamp(0, source.numel() - 1)]
    return torch.where(mask, taken.view(x.shape), x).contiguous()


def _addbmm(x: Tensor, left: Tensor, right: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(x, left.transpose(0, 1).flatten(1), right.flatten(0, 1), **factors)


def _trilinear(a: Tensor, b: Tensor, c: Tensor, *axes: Any) -> Any:
    """`axes` lists those that each factor lacks, and then those that are summed."""
    rank = a.ndim + len(axes[0])

    def without(left_out: Sequence[int]) -> str:
        return "".join(ascii_lowercase[i] for i in range(rank) if not {i, i - rank} & {*left_out})

    *factors, result = map(without, axes[:4])
    if not set(result) <= set("".join(factors)):
        return NotImplemented
    # In this order, as in eager. `torch.einsum` might choose another.
    return private.aten_op("einsum")(f"{','.join(factors)}->{result}", [a, b, c]).contiguous()


def _mvlgamma(x: Tensor, p: int) -> Any:
    if not x.is_cpu or working(x.dtype) != torch.float32 or p < 1:
        return NotImplemented
    terms = [torch.lgamma(x - i / 2).float() for i in range(p)]
    return (sum(terms[1:], terms[0]) + p * (p - 1) * log(pi) / 4).to(x.dtype).contiguous()


DECOMPOSITIONS: private.Table = {
    private.aten_op("_trilinear"): _trilinear,
    private.aten_op("addbmm"): _addbmm,
    private.aten_op("masked_scatter"): _masked_scatter,
    private.aten_op("mvlgamma"): _mvlgamma,
    private.aten_op("put"): _put,
    private.aten_op("take"): _take,
}
