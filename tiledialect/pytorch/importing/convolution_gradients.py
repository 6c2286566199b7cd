"""The gradients of a convolution."""

from collections.abc import Sequence

from tiledialect.pytorch.importing.arrays import Array, axes
from tiledialect.pytorch.importing.builder import Builder, Purpose
from tiledialect.pytorch.importing.elements import Unsupported
from tiledialect.pytorch.importing.pools import windows
from tiledialect.pytorch.importing.reductions import total
from tiledialect.pytorch.importing.rules import RULES, Call, require_one_type, rule, static
from tiledialect.pytorch.importing.sums import contracted
from tiledialect.symbolic.expr import Dims


def _weight_gradient(
    builder: Builder,
    x: Array,
    gradient: Array,
    shape: Dims,
    settings: Sequence[Sequence[int]],
    groups: int,
) -> Array:
    """Sums, over the batch and the places, each window times the gradient at its place."""
    (batch, filters, *places), (depth, *size) = gradient.shape, shape[1:]
    count, own = len(places), filters // groups
    seen = windows(
        builder,
        builder.reshaped(x, (batch, groups, depth, *x.shape[2:])),
        tuple(places),
        (size, *settings),
        0,
    )
    # The loops are the group, the channel, the window, the filter, and then what is summed.
    # Filters come last, in the result and in memory, since a window is too short for a vector.
    sizes = (groups, depth, *size, own, batch, *places)
    group, channel, *loops = axes(len(sizes))
    window, (filter, image, *place) = loops[:count], loops[count:]
    gradient = builder.reshaped(gradient, (batch, groups, own, *places))
    gradient = gradient.permuted([0, *range(3, 3 + count), 1, 2])
    gradient = builder.row_major(gradient)
    sums = contracted(
        builder,
        seen.reindexed(sizes, [image, group, channel, *place, *window]),
        gradient.reindexed(sizes, [image, *place, group, filter]),
        range(3 + count, len(sizes)),
    )
    return builder.reshaped(sums.permuted([0, -1, *range(1, 2 + count)]), shape)


@rule("convolution_backward")
def _gradients(
    call: Call,
    gradient: Array,
    x: Array,
    weight: Array,
    bias_sizes: object,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: object,
    groups: int,
    output_mask: object,
) -> list[Array]:
    builder, settings, (groups,) = call.builder, (stride, padding, dilation), static(groups)
    if builder.purpose is Purpose.GPU:
        raise Unsupported("a GPU would take its long sums one step after the other")
    require_one_type(gradient, x, weight)
    gradient = builder.stored(gradient)
    of_input = RULES["convolution"](
        call, gradient, weight, None, *settings, not transposed, [0], groups
    )
    image, places = (gradient, x) if transposed else (x, gradient)
    of_bias = total(builder, gradient, [0, *range(2, x.rank)])
    return [
        of_input,
        _weight_gradient(builder, image, places, tuple(static(*weight.shape)), settings, groups),
        builder.reshaped(of_bias, gradient.shape[1:2]),
    ]
