"""Cuts an axis of any size into blocks, for the sums and scans that work in several levels."""

from tiledialect.pytorch.importing.arrays import Array, axes, axis
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.symbolic.expr import Dim, Dims


def offset_along(x: Array, along: int, start: Dim) -> Dims:
    return tuple([start if i == along % x.rank else 0 for i in range(x.rank)])


def in_blocks(builder: Builder, x: Array, along: int, length: int) -> list[Array]:
    """Returns the whole blocks, and then the rest as one block, unless it is known to be empty.

    In blocks of 8, the last axis of [5, 27] gives [5, 3, 8] and [5, 1, 3].
    """
    size, before, after = x.shape[along], x.shape[:along], x.shape[along + 1 :]
    count, rest = size // length, size % length
    shape, indices = (*before, count, length, *after), axes(x.rank + 1)
    if isinstance(size, int):
        indices[along : along + 2] = [axis(along) * length + axis(along + 1)]
        whole = x.reindexed(shape, indices)
    else:
        # Either piece may be empty, and an empty box that is read with a step has a negative size.
        x = Array.of(value := builder.tensor(x), x.shape, x.dtype)
        front = (*before, count * length, *after)
        whole = Array.of(builder.view(value, (0,) * x.rank, front), front, x.dtype)
        whole = builder.reshaped(whole, shape)
    if rest == 0:
        return [whole]
    return [whole, x.sliced(along, count * length, rest).with_axes([along])]
