"""The matmul of weights that PyTorch has packed into 4 bits, which are widened as they are read."""

from functools import cache
from typing import Any

import torch
from xdsl.dialects import arith, math

from tiledialect.pytorch import private
from tiledialect.pytorch.importing.arrays import Array, axes
from tiledialect.pytorch.importing.builder import Builder, Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported
from tiledialect.pytorch.importing.rules import Call, require_one_type, rule, static
from tiledialect.pytorch.importing.sums import contracted
from tiledialect.symbolic.expr import bounds

_BLOCKS = 64, 32
# With fewer rows, packing the widened weights would take longer than multiplying them.
_LEAST_ROWS = 8
# Eager widens by a table in a register. Past so many weights, that repays leaving the part.
_MOST_FOR_FEW_ROWS = 2**22
# So many products are added to each other first, so that they do not wait for the running sum.
_TERMS_AT_ONCE = 8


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


def _by_panels(builder: Builder, x: Array, packed: Array, scales: Array) -> Array:
    """A plain matmul, whose weights are dequantised as they are packed."""
    (blocks, groups, group, width), (row, block, half, inner, own, term) = packed.shape, axes(6)
    shape = (x.shape[0], blocks, 2, width, groups, group)
    column = (2 * block + half) * width + inner
    # A scale and its zero lie side by side, and a vector needs each of them apart.
    scales = builder.row_major(scales.to(torch.float32).moved(-1, 0))
    weights = builder.pointwise(
        _dequantized,
        torch.float32,
        packed.reindexed(shape, [block, own, term, inner]),
        Array.range(2).reindexed(shape, [half]),
        *[scales.reindexed(shape, [i, own, column]) for i in (0, 1)],
    )
    return contracted(builder, x.reindexed(shape, [row, own, term]), weights, [4, 5])


def _row_by_row(builder: Builder, x: Array, packed: Array, scales: Array) -> Array:
    """Dequantises the weights in registers, again for each row.

    A high half is masked but not shifted. So its weight counts 16 times, its factor a sixteenth.
    """
    (blocks, groups, group, width), (row, block, half, inner, own, step) = packed.shape, axes(6)
    shape = (x.shape[0], blocks, 2, width, groups, group // _TERMS_AT_ONCE)
    column, x = (2 * block + half) * width + inner, x.to(torch.float32)
    times = builder.pointwise(lambda half: half * 15 + 1, torch.int32, Array.range(2))
    shares = builder.pointwise(
        Element.__truediv__, x.dtype, x, times.to(x.dtype).with_axes([1, 2, 3])
    )
    shares, scales = builder.row_major(shares), builder.stored(scales).to(x.dtype)

    def add(
        total: Element, times: Element, scale: Element, zero: Element, *pairs: Element
    ) -> Element:
        lowest = scale.call(math.FmaOp, -8, zero) * times.to(x.dtype)
        codes = [(each.to(torch.int32) & times * 15).to(x.dtype) for each in pairs[::2]]
        first, *weights = (code.call(math.FmaOp, scale, lowest) for code in codes)
        found = first * pairs[1]
        for weight, factor in zip(weights, pairs[3::2], strict=True):
            found = weight.call(math.FmaOp, factor, found)
        return total + found

    operands = [times.reindexed(shape, [half])]
    operands += [scales.reindexed(shape, [own, column, i]) for i in (0, 1)]
    for term in (step * _TERMS_AT_ONCE + i for i in range(_TERMS_AT_ONCE)):
        operands.append(packed.reindexed(shape, [block, own, term, inner]))
        operands.append(shares.reindexed(shape, [half, row, own, term]))
    return builder.reduced(add, Array.number(0, x.dtype), [4, 5], *operands, keeps_axes=False)


@rule("_weight_int4pack_mm_for_cpu")
def _int4_matmul(call: Call, x: Array, packed: Array, group: Any, scales: Array) -> Array:
    builder, (group, columns, pairs) = call.builder, static(group, *packed.shape)
    require_one_type(x, scales)
    block, groups = _block_of_columns(), 2 * pairs // max(group, 1)
    if builder.purpose is not Purpose.CPU or block is None:
        raise Unsupported("its weights are packed in a way that we do not know")
    if columns % block:
        raise Unsupported(f"its number of columns is no multiple of {block}")
    is_sound = group in (32, 64, 128, 256) and scales.shape == (groups, columns, 2)
    if not is_sound or x.shape[1:] != (groups * group,) or x.dtype == torch.float64:
        raise Unsupported("its shapes or its size of a group do not fit")
    are_few = bounds(x.shape[0])[1] < _LEAST_ROWS
    if are_few and columns * 2 * pairs > _MOST_FOR_FEW_ROWS:
        raise Unsupported("eager is faster for so few rows and so many weights")
    packed = builder.stored(builder.reshaped(packed, (columns // block, groups, group, block // 2)))
    x = builder.stored(builder.reshaped(x, (x.shape[0], groups, group)))
    form = _row_by_row if are_few else _by_panels
    return builder.reshaped(form(builder, x, packed, scales).to(call.dtype), call.shape)
