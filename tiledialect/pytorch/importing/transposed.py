"""Transposed convolutions, as a plain convolution for each run of phases."""

from collections.abc import Sequence
from math import prod

from tiledialect.pytorch.importing.arrays import Array, axis
from tiledialect.pytorch.importing.elements import Unsupported, working
from tiledialect.pytorch.importing.phases import Run, overlapped, per_axis
from tiledialect.pytorch.importing.rules import RULES, Call, static


def transposed_convolution(
    call: Call,
    x: Array,
    weight: Array,
    settings: Sequence[Sequence[int]],
    output_padding: Sequence[int],
    groups: int,
) -> Array:
    """Gives the sums in the working type. `settings` has the stride, padding and dilation."""
    builder, count, (depth, filters, *size) = call.builder, x.rank - 2, static(*weight.shape)
    strides, padding, dilation, extra = per_axis(count, *settings, output_padding)
    # Tracing lacks these checks of eager's.
    if min(*strides, *dilation) < 1 or min(*padding, *extra) < 0:
        raise Unsupported("one of its settings is too small")
    if any(extra[i] >= max(strides[i], dilation[i]) for i in range(count)):
        raise Unsupported("its output padding is below neither its stride nor its dilation")
    weight = builder.shared(builder.reshaped(weight, (groups, depth // groups, filters, *size)))
    builder.note_image(x, count)

    def gather(runs: Sequence[Run], part: Array) -> Array:
        phases, taps = [run.phases for run in runs], [len(run.taps) for run in runs]
        within = [
            run.taps.start + axis(3 + count + i) * run.taps.step + axis(2 + i)
            for i, run in enumerate(runs)
        ]
        own = weight.reindexed(
            (groups, filters, *phases, depth // groups, *taps),
            [axis(0), axis(2 + count), axis(1), *within],
        )
        shape = (groups * filters * prod(phases), depth // groups, *taps)
        own = builder.row_major(builder.reshaped(own, shape))
        places, dilation = [run.places for run in runs], [run.dilation for run in runs]
        plain = call._replace(shape=(x.shape[0], shape[0], *places), dtype=working(x.dtype))
        sums = RULES["convolution"](plain, part, own, None, [1], [0], dilation, False, [0], groups)
        return builder.reshaped(sums, (x.shape[0], groups * filters, *phases, *places))

    return overlapped(builder, [x], call.shape[2:], (size, *settings), gather)
