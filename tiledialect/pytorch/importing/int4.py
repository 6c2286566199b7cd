"""The matmul of weights that PyTorch has packed into 4 bits, which are widened as they are read."""

from functools import cache
from typing import Any

import torch
from xdsl.dialects import arith, math

from tiledialect.pytorch import private
from tiledialect.pytorch.importing.arrays import Array, axes
from tiledialect.pytorch.importing.builder import Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported
from tiledialect.pytorch.importing.rules import Call, require_one_type, rule, static
from tiledialect.pytorch.importing.sums import contracted
from tiledialect.symbolic.expr import bounds

_BLOCKS = 64, 32
# With fewer rows, the time goes into widening, which eager does by a table in a register.
_LEAST_ROWS = 8


@cache
def _block_of_columns() -> int | None:
    """PyTorch's layout depends on the processor, so this packs a sample and sees which one fits.

    In those that we know, each block of columns has a row of bytes for each term. Their low halves
    hold the first half of the block's columns, and their high halves the second.
    """
    with private.untraced():
        shape, seeded = (2 * max(_BLOCKS), 32), torch.Generator().manual_seed(0)
        codes = torch.randint(16, shape, generator=seeded, dtype=torch.int32, device="cpu")
        packed = private.aten_op("_convert_weight_to_int4pack_for_cpu")(codes, 1).flatten()
        for block in _BLOCKS:
            low, high = codes.view(-1, 2, block // 2, shape[1]).mT.unbind(1)
            if torch.equal((low + 16 * high).flatten(), packed.int()):
                return block
    return None


def _dequantized(byte: Element, half: Element, scale: Element, zero: Element) -> Element:
    code = byte.to(torch.int32).call(arith.ShRUIOp, half * 4) & 15
    return (code - 8).to(torch.float32).call(math.FmaOp, scale, zero)


@rule("_weight_int4pack_mm_for_cpu")
def _int4_matmul(call: Call, x: Array, packed: Array, group: Any, scales: Array) -> Array:
    builder, (group, columns, pairs) = call.builder, static(group, *packed.shape)
    require_one_type(x, scales)
    block, groups = _block_of_columns(), 2 * pairs // max(group, 1)
    if builder.purpose is not Purpose.CPU or block is None or columns % block:
        raise Unsupported("its weights are packed in a way that we do not know")
    is_sound = group in (32, 64, 128, 256) and scales.shape == (groups, columns, 2)
    if not is_sound or x.shape[1:] != (groups * group,) or x.dtype == torch.float64:
        raise Unsupported("its shapes or its size of a group do not fit")
    if bounds(x.shape[0])[1] < _LEAST_ROWS:
        raise Unsupported("eager is faster for so few rows")
    # The loops are the rows, the block, its half, the column there, the group and its term.
    results = (x.shape[0], columns // block, 2, block // 2)
    shape, (row, outer, half, inner, own, term) = (*results, groups, group), axes(6)
    packed = builder.reshaped(packed, (results[1], groups, group, block // 2))
    # A scale and its zero lie side by side, and a vector needs each of them apart.
    scales = builder.row_major(scales.to(torch.float32).moved(-1, 0))
    column = outer * block + half * (block // 2) + inner
    weights = builder.pointwise(
        _dequantized,
        torch.float32,
        builder.stored(packed).reindexed(shape, [outer, own, term, inner]),
        Array.range(2).reindexed(shape, [half]),
        *[scales.reindexed(shape, [i, own, column]) for i in (0, 1)],
    )
    x = builder.stored(builder.reshaped(x, (x.shape[0], groups, group)))
    sums = contracted(builder, x.reindexed(shape, [row, own, term]), weights, [4, 5])
    return builder.reshaped(sums.to(call.dtype), call.shape)
