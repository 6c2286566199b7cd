"""How sums are accumulated, so that a long one is as accurate as eager's.

Added in order and in f32, a sum loses every term below 2^-24 of its total. Eager avoids that by
vector lanes and by blocks. Ours are chosen from the op alone, so no tile changes a result's bits.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import log2

import torch
from xdsl.dialects import arith

from tiledialect.passes.tiling.rows import reassociated
from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Builder, Purpose, common_shape
from tiledialect.pytorch.importing.elements import Element, working
from tiledialect.symbolic.expr import Dim, bounds
from tiledialect.symbolic.products import product

# So many terms in order lose hardly a unit of the last place.
_SHORT = 4
# Up to here, f32 serves for 16-bit floats, and where another compiler chooses the order.
_LONG = 2**13
# About so many products fill the panel that a matmul keeps in the first cache.
_BLOCK = 128


def multiplies_natively(dtype: torch.dtype) -> bool:
    """Whether this processor has a dot-product instruction for such floats."""
    # It imports llvmlite, which a graph for a GPU does without.
    from tiledialect.backend.cpu.processor import Processor

    return dtype == torch.bfloat16 and Processor.host().bf16_dot is not None


def accumulator_type(builder: Builder, dtype: torch.dtype, count: Dim) -> torch.dtype:
    """Chooses the accumulator's type for a plain sum of `count` elements."""
    limit = _SHORT if dtype == torch.float32 and builder.purpose is Purpose.CPU else _LONG
    return torch.float64 if dtype.is_floating_point and bounds(count)[1] > limit else working(dtype)


def block_for(builder: Builder, dtype: torch.dtype, sizes: Sequence[Dim]) -> int | None:
    """Of a sum along axes of these sizes. In a convolution, it holds whole windows."""
    window = product([size for size in sizes if size != 1][1:])
    block = _BLOCK
    if isinstance(window, int) and 0 < window <= _BLOCK:
        block = window << round(log2(_BLOCK / window))
    is_long = dtype.is_floating_point and bounds(product(sizes))[1] > block
    return block if is_long and builder.purpose is Purpose.CPU else None


def contracted(
    builder: Builder,
    left: Array,
    right: Array,
    over: Sequence[int],
    in_any_order: bool = False,
    widened: torch.dtype | None = None,
) -> Array:
    """Sums the products of two arrays that lie in memory, in f32 or wider.

    Factors that are `widened` stay narrow in memory, so a matrix unit can take them as they are.
    """
    # The result lies in row-major order, whatever the layouts of the factors.
    left, right = replace(left, channels=None), replace(right, channels=None)
    shape, dtype = common_shape([left, right]), widened or working(left.dtype)
    sizes = [shape[axis] for axis in over]
    block, count = block_for(builder, dtype, sizes), product(sizes)
    # Attention's weights are square, which keeps their rows from being very long.
    is_very_long = bounds(count)[1] > _BLOCK**2 and left.shape.count(count) < 2
    zero = Array.number(0, torch.float64 if block and is_very_long else dtype)

    def step(total: Element, a: Element, b: Element) -> Element:
        if widened:
            a, b = a.to(widened), b.to(widened)
        return (
            total.call(partial(reassociated, arith.AddfOp), a * b)
            if in_any_order
            else total + a * b
        )

    return builder.reduced(step, zero, over, left, right, keeps_axes=False, block=block).to(dtype)
