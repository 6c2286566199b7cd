"""Convolutions, as sums of products over windows."""

from collections.abc import Sequence

from tiledialect.pytorch.importing.arrays import Array, axes, axis
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.pytorch.importing.elements import Element
from tiledialect.pytorch.importing.pools import windows
from tiledialect.pytorch.importing.rules import Call, require_one_type, rule, static
from tiledialect.pytorch.importing.sums import contracted
from tiledialect.pytorch.importing.transposed import transposed_convolution
from tiledialect.symbolic.expr import Dims

# The stride, the padding and the dilation, each along all axes of the image.
_Settings = Sequence[Sequence[int]]


def _convolved(
    builder: Builder, x: Array, weight: Array, places: Dims, settings: _Settings, groups: int
) -> Array:
    batch, count, (filters, depth, *size) = x.shape[0], len(places), weight.shape
    split = (groups, filters // groups) if groups > 1 else (filters,)
    if groups > 1:
        x = builder.reshaped(x, (batch, groups, depth, *x.shape[2:]))
    seen = windows(builder, x, places, (size, *settings), 0)
    # The loops are the result's axes, the input's channel, and the window.
    shape, channel = (batch, *split, *places, depth, *size), 1 + len(split) + count
    loops = axes(len(shape))
    at = [*loops[: len(split)], axis(channel), *loops[1 + len(split) : channel], *loops[-count:]]
    weight = builder.stored(builder.reshaped(weight, (*split, depth, *size)))
    weight = weight.reindexed(shape, [*loops[1 : 1 + len(split)], *loops[channel:]])
    sums = contracted(builder, weight, seen.reindexed(shape, at), range(channel, len(shape)))
    return builder.reshaped(sums, (batch, filters, *places))


@rule("convolution")
def _convolution(
    call: Call,
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Array:
    settings, (groups,) = (stride, padding, dilation), static(groups)
    require_one_type(x, weight, bias)
    sums = (
        transposed_convolution(call, x, weight, settings, output_padding, groups)
        if transposed
        else _convolved(call.builder, x, weight, call.shape[2:], settings, groups)
    )
    if bias is None:
        return sums.to(call.dtype)
    bias = bias.with_axes(range(1, x.rank - 1))
    return call.builder.pointwise(Element.__add__, call.dtype, sums, bias)
