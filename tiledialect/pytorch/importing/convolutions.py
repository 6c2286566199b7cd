"""Convolutions, as sums of products over windows."""

from collections.abc import Sequence
from dataclasses import replace

from torch.fx import Node

from tiledialect.pytorch.importing.arrays import Array, axes, axis
from tiledialect.pytorch.importing.builder import Builder, Purpose
from tiledialect.pytorch.importing.elements import Element
from tiledialect.pytorch.importing.pools import windows
from tiledialect.pytorch.importing.rules import Call, require_one_type, rule, static
from tiledialect.pytorch.importing.sums import contracted, multiplies_natively
from tiledialect.pytorch.importing.transposed import transposed_convolution
from tiledialect.pytorch.importing.winograd import suits_winograd, winograd
from tiledialect.pytorch.nodes import layout_of, name_of

# The stride, the padding and the dilation, each along all axes of the image.
_Settings = Sequence[Sequence[int]]


# Fewer filters than this would leave most lanes of a vector idle.
LEAST_FILTERS = 16
_CONTRACTIONS = {
    f"{name}.default" for name in ("convolution", "convolution_backward", "mm", "addmm")
}


def _feeds_a_contraction(node: Node) -> bool:
    pending, seen = [node], set[Node]()
    for each in pending:
        if any(name_of(user) in _CONTRACTIONS for user in each.users):
            return True
        pending += [user for user in each.users if user not in seen]
        seen.update(each.users)
    return False


def _as_traced(call: Call, x: Array) -> Array:
    """Tokens that are viewed as an image have their channels innermost, as its strides show."""
    example, source = call.node.all_input_nodes[0].meta["val"], x.source
    if call.builder.purpose is not Purpose.CPU or layout_of(example).order[-1] != 1:
        return x
    if source is None or source.shape[:2] != x.shape[:2]:
        return x
    return call.builder.reshaped(replace(source, channels=1), x.shape)


def _is_channels_last(call: Call, x: Array, weight: Array, groups: int) -> bool:
    """With channels innermost, a CPU reads windows where they lie and fills its lanes at any width.

    A lone convolution keeps the layout of its input, since it would not repay two transposes.
    """
    filters, depth = weight.shape[:2]
    if call.builder.purpose is not Purpose.CPU or not isinstance(filters, int):
        return False
    is_so_already = x.channels == 1 or (x.permutes is not None and x.permutes[1][1] == x.rank - 1)
    if (filters, depth) == (groups, 1):
        return is_so_already and filters >= LEAST_FILTERS
    has_enough = filters // groups >= LEAST_FILTERS
    return has_enough and (is_so_already or _feeds_a_contraction(call.node))


def _channels_first(call: Call, x: Array, weight: Array, settings: _Settings, groups: int) -> Array:
    builder, places = call.builder, call.shape[2:]
    batch, count, (filters, depth, *size) = x.shape[0], len(places), weight.shape
    split = (groups, filters // groups) if groups > 1 else (filters,)
    x = x if x.outer_channels is None else builder.row_major(x)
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


def _channels_last(call: Call, x: Array, weight: Array, settings: _Settings, groups: int) -> Array:
    builder, places, (filters, depth, *size) = call.builder, call.shape[2:], weight.shape
    seen = windows(builder, x, places, (size, *settings), 0)
    # A dot-product instruction takes neighbouring channels, so those must be the innermost terms.
    takes_pairs = multiplies_natively(x.dtype) and x.channels == 1 and set(size) != {1}
    is_channel_last = takes_pairs or weight.channels == 1
    if takes_pairs and depth != 1 and not weight.is_frozen:
        # Otherwise each task would gather the weights again.
        weight = builder.row_major(weight.moved(1, -1)).moved(-1, 1)
    # The loops are the batch, the places, the group and its filter, and then the terms of a sum.
    split = (filters,) if groups in (1, filters) else (groups, filters // groups)
    results = (x.shape[0], *places, *split)
    shape = (*results, *((*size, depth) if is_channel_last else (depth, *size)))
    loops, terms = axes(len(results)), axes(len(shape))[len(results) :]
    channel = terms.pop(-1 if is_channel_last else 0)
    own = 0 if depth == 1 else channel
    if groups == 1:
        filter, source = loops[-1], channel
    elif groups == filters:
        filter, source = loops[-1], loops[-1] * depth + own
    else:
        filter, source = loops[-2] * split[-1] + loops[-1], loops[-2] * depth + own
    seen = seen.reindexed(shape, [loops[0], source, *loops[1 : -len(split)], *terms])
    weight = builder.stored(weight).reindexed(shape, [filter, channel, *terms])
    sums = contracted(builder, weight, seen, range(len(results), len(shape)))
    sums = builder.reshaped(sums, (x.shape[0], *places, filters))
    return replace(sums, channels=sums.rank - 1).moved(-1, 1)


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
    x = _as_traced(call, x)
    if transposed:
        sums = transposed_convolution(call, x, weight, settings, output_padding, groups)
    elif not _is_channels_last(call, x, weight, groups):
        sums = _channels_first(call, x, weight, settings, groups)
    elif call.builder.reassociates and suits_winograd(x, weight, settings, call.shape):
        x = call.builder.shared(x)

        def plain(builder: Builder) -> Array:
            return _channels_last(call._replace(builder=builder), x, weight, settings, groups)

        sums = winograd(call.builder, x, weight, padding, call.shape, plain)
    else:
        sums = _channels_last(call, x, weight, settings, groups)
    if bias is not None:
        bias = bias.with_axes(range(1, x.rank - 1))
        sums = call.builder.pointwise(Element.__add__, sums.dtype, sums, bias)
    return call.builder.rounded_late(sums, call.dtype)
