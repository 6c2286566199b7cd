"""Strides in memory."""

from collections.abc import Sequence

from tiledialect.geometry.box import strides_of


def is_contiguous(shape: Sequence[int], strides: Sequence[int] | None = None) -> bool:
    """Whether a tensor is dense and row-major, by DLPack's rules. Strides count elements."""
    if strides is None:
        return True
    if len(strides) != len(shape):
        raise ValueError(f"{len(strides)} strides for a shape of rank {len(shape)}")
    return 0 in shape or all(
        size == 1 or stride == dense
        for size, stride, dense in zip(shape, strides, strides_of(tuple(shape)), strict=True)
    )


def run_length(size: Sequence[int], shape: Sequence[int]) -> int:
    """How many elements of a box follow each other in the memory of a dense tensor."""
    length = 1
    for part, whole in zip(reversed(size), reversed(shape), strict=True):
        length *= part
        if part < whole:
            break
    return length
