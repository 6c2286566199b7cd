"""Convolutions, as sums of products over windows."""

from collections.abc import Sequence
from math import prod

from tiledialect.pytorch.importing.arrays import Array, axes, axis
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.pytorch.importing.elements import Element, Unsupported
from tiledialect.pytorch.importing.pools import windows
from tiledialect.pytorch.importing.rules import Call, require_one_type, rule, static
from tiledialect.pytorch.importing.sums import contracted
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


def _transposed(call: Call, x: Array, weight: Array, settings: _Settings, groups: int) -> Array:
    """A plain convolution for each phase of the stride, whose results are then interleaved.

    With a stride of 2 and a window of 4, `out[2 * i + p]` is `x[i - 1] * w[2 + p] + x[i] * w[p]`.
    """
    builder, count, (depth, filters, *size) = call.builder, x.rank - 2, static(*weight.shape)
    strides, padding, dilation = (static(*each) * (count // len(each)) for each in settings)
    if set(dilation) != {1} or any(n % step for n, step in zip(size, strides, strict=True)):
        raise Unsupported("it is transposed, and dilated or not a whole number of strides wide")
    taps = [n // step for n, step in zip(size, strides, strict=True)]
    within = [(taps[i] - 1 - axis(3 + count + i)) * strides[i] + axis(2 + i) for i in range(count)]
    weight = builder.reshaped(weight, (groups, depth // groups, filters, *size)).reindexed(
        (groups, filters, *strides, depth // groups, *taps),
        [axis(0), axis(2 + count), axis(1), *within],
    )
    shape = (groups * filters * prod(strides), depth // groups, *taps)
    weight = Array.of(builder.tensor(builder.reshaped(weight, shape)), shape, weight.dtype)
    places = tuple([n + more - 1 for n, more in zip(x.shape[2:], taps, strict=True)])
    phases = _convolved(builder, x, weight, places, ([1], [n - 1 for n in taps], [1]), groups)
    phases = builder.reshaped(phases, (*call.shape[:2], *strides, *places))
    order = [each for i in range(2, 2 + count) for each in (count + i, i)]
    lengths = [n * step for n, step in zip(places, strides, strict=True)]
    whole = builder.reshaped(phases.permuted([0, 1, *order]), (*call.shape[:2], *lengths))
    for i, (first, length) in enumerate(zip(padding, call.shape[2:], strict=True), 2):
        if call.is_negative(whole.shape[i] - first - length):
            raise Unsupported("it is transposed, and its output has more padding than its input")
        whole = whole.sliced(i, first, length)
    return whole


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
    output_padding: object,
    groups: int,
) -> Array:
    settings, (groups,) = (stride, padding, dilation), static(groups)
    require_one_type(x, weight, bias)
    sums = (
        _transposed(call, x, weight, settings, groups)
        if transposed
        else _convolved(call.builder, x, weight, call.shape[2:], settings, groups)
    )
    if bias is None:
        return sums.to(call.dtype)
    bias = bias.with_axes(range(1, x.rank - 1))
    return call.builder.pointwise(Element.__add__, call.dtype, sums, bias)
