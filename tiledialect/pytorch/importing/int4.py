"""The matmul of weights that PyTorch has packed into 4 bits, which are widened as they are read."""

from functools import cache
from typing import Any

import torch
from xdsl.dialects import arith, math

from tiledialect.pytorch import private
from tiledialect.pytorch.importing.arrays import Array, axes
from tiledialect.pytorch.importing.builder import Builder, Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported
from tiledialect.pytorch.importing.reductions import total
from tiledialect.pytorch.importing.rules import Call, require_one_type, rule, static
from tiledialect.pytorch.importing.sums import contracted
from tiledialect.symbolic.expr import bounds

_BLOCKS = 64, 32
# With fewer rows, packing the widened weights would take longer than multiplying them.
_LEAST_ROWS = 8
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
    shape, column = (
        (x.shape[0], blocks, 2, width, groups, group),
        (2 * block + half) * width + inner,
    )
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


def _by_groups(builder: Builder, x: Array, packed: Array, scales: Array) -> Array:
    """Sums the products with the codes of a group, and applies its scale and zero to that sum."""
    (blocks, groups, group, width), (row, block, own, half, inner, step) = packed.shape, axes(6)
    shape = (x.shape[0], blocks, groups, 2, width, group // _TERMS_AT_ONCE)
    # A high half is masked but not shifted, so it counts 16 times, and its factor a sixteenth.
    halves, zero = Array.range(2).with_axes([1, 2, 3]), Array.number(0, torch.float32)
    factors = builder.row_major(
        builder.pointwise(
            lambda x, half: x.to(torch.float32) / (half * 15 + 1).to(torch.float32),
            torch.float32,
            *(x, halves),
        )
    )

    def products(total: Element, half: Element, *pairs: Element) -> Element:
        mask = half.compare("eq", 0).select(half.to(torch.int32).like(0x0F), 0xF0)
        codes = [(each.to(torch.int32) & mask).to(torch.float32) for each in pairs[::2]]
        factors = pairs[1::2]
        found = codes[0] * factors[0]
        for code, factor in zip(codes[1:], factors[1:], strict=True):
            found = code.call(math.FmaOp, factor, found)
        return total + found

    def scaled(total: Element, coded: Element, plain: Element, *pair: Element) -> Element:
        scale, zero = (each.to(torch.float32) for each in pair)
        return plain.call(math.FmaOp, zero, (coded - plain * 8).call(math.FmaOp, scale, total))

    pairs = [
        each
        for term in (step * _TERMS_AT_ONCE + i for i in range(_TERMS_AT_ONCE))
        for each in (
            packed.reindexed(shape, [block, own, term, inner]),
            factors.reindexed(shape, [half, row, own, term]),
        )
    ]
    halves = Array.range(2).reindexed(shape, [half])
    coded = builder.reduced(products, zero, [5], halves, *pairs, keeps_axes=False)
    plain, column = total(builder, x.to(torch.float32), [2]), (2 * block + half) * width + inner
    operands = [
        builder.stored(plain.to(torch.float32)).reindexed(shape[:5], [row, own, 0]),
        *[builder.stored(scales).reindexed(shape[:5], [own, column, i]) for i in (0, 1)],
    ]
    return builder.reduced(scaled, zero, [2], coded, *operands, keeps_axes=False)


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
    packed = builder.stored(builder.reshaped(packed, (columns // block, groups, group, block // 2)))
    x = builder.stored(builder.reshaped(x, (x.shape[0], groups, group)))
    form = _by_groups if bounds(x.shape[0])[1] < _LEAST_ROWS else _by_panels
    return builder.reshaped(form(builder, x, packed, scales).to(call.dtype), call.shape)
