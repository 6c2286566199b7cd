"""Running sums. Those of floats are taken in f64, as in eager."""

import torch

from tiledialect.indices import IndexValue
from tiledialect.pytorch.importing.arrays import Array, axis
from tiledialect.pytorch.importing.blocks import in_blocks, offset_along
from tiledialect.pytorch.importing.builder import Builder, Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported
from tiledialect.pytorch.importing.reductions import combined
from tiledialect.pytorch.importing.rules import Call, rule
from tiledialect.symbolic.expr import bounds
from tiledialect.symbolic.products import product

# A block fills the lanes of a kernel. Each term is added in all of them, so more would cost more.
_BLOCK = 16
# After so many levels of blocks, a loop takes the rest. Those of a varying size compile slowly.
_LEVELS, _VARYING_LEVELS = 4, 2
# With so many elements after the axis, one step of a loop fills its vectors.
_WIDE = 16
# Past so many elements, a loop of narrower steps takes longer than a call of PyTorch.
_MOST_IN_ORDER = 2**12


def _wide(x: Array) -> torch.dtype:
    return torch.float64 if x.dtype.is_floating_point else x.dtype


def _step_by_step(builder: Builder, x: Array, along: int) -> Array:
    dtype, source = _wide(x), builder.row_major(x)
    row = source.sliced(along, 0, 1).shape
    starts = [Array.number(0, each).broadcast(n) for each, n in ((dtype, row), (x.dtype, x.shape))]
    loop, emit = builder.emit.loop(0, x.shape[along], 1, list(map(builder.tensor, starts)))
    counter, so_far, into = loop.regions[0].block.args
    inner, step = Builder(emit, builder.purpose), IndexValue(counter, 0)
    operands = Array.of(so_far, row, dtype), source.sliced(along, step, 1)
    running = inner.tensor(inner.pointwise(Element.__add__, dtype, *operands))
    piece = Array.of(running, row, dtype), offset_along(x, along, step)
    sums = inner.assembled(Array.of(into, x.shape, x.dtype), piece)
    emit.op.operands = [running, inner.tensor(sums)]
    return Array.of(loop.results[1], x.shape, x.dtype)


def _within(builder: Builder, x: Array, along: int, start: Array) -> Array:
    """For a short axis. Each place adds all terms up to itself, so no lane waits for another."""
    length = x.shape[along]

    def added(total: Element, place: Element, entry: Element, term: Element) -> Element:
        return place.compare("ge", entry).select(total + term, total)

    if not isinstance(length, int):
        terms, shape = x.with_axes([along]), x.with_axes([along + 1]).shape
        places = Array.range(length).reindexed(shape, [axis(along)])
        entries = Array.range(length).reindexed(terms.shape, [axis(along + 1)])
        return builder.reduced(added, start, [along + 1], places, entries, terms, keeps_axes=False)

    def unrolled(total: Element, place: Element, *terms: Element) -> Element:
        for entry, term in enumerate(terms):
            total = added(total, place, place.like(entry), term)
        return total

    places = Array.range(length).reindexed(x.shape, [axis(along)])
    each = [x.sliced(along, entry, 1) for entry in range(length)]
    return builder.pointwise(unrolled, start.dtype, start, places, *each, cost=2 * length)


def _running(builder: Builder, x: Array, along: int, levels: int) -> Array:
    """Each block starts from the running sum of the blocks before it, so all are independent."""
    if bounds(x.shape[along])[1] <= _BLOCK:
        return _within(builder, builder.stored(x), along, Array.number(0, _wide(x))).to(x.dtype)
    if not levels:
        return _step_by_step(builder, x, along)
    pieces = in_blocks(builder, builder.stored(x), along, _BLOCK)
    count = pieces[0].shape[along]
    totals = combined(builder, "add", pieces[0], [along + 1], _wide(x))
    totals = builder.reshaped(totals, x.sliced(along, 0, count).shape)
    ends, placed = _running(builder, totals, along, levels - 1), []
    starts = builder.padded(ends, offset_along(x, along, 1), offset_along(x, along, 0), 0)
    for piece, first in zip(pieces, (0, count), strict=False):
        blocks, length = piece.shape[along : along + 2]
        start = starts.sliced(along, first, blocks).with_axes([along + 1])
        sums = _within(builder, piece, along + 1, start).to(x.dtype)
        sums = builder.reshaped(sums, x.sliced(along, 0, product([blocks, length])).shape)
        placed.append((sums, offset_along(x, along, first * _BLOCK)))
    return builder.assembled(builder.empty(x.shape, x.dtype), *placed) if placed[1:] else sums


@rule("cumsum")
def _cumsum(call: Call, x: Array, dim: int, **_: object) -> Array:
    builder, x, along = call.builder, x.to(call.dtype), x.position_of(dim)
    if not x.rank or x.shape[along] == 1:
        return x
    if builder.purpose is not Purpose.CPU or bounds(product(x.shape[along + 1 :]))[1] >= _WIDE:
        return _step_by_step(builder, x, along)
    if x.dtype == torch.float64 and bounds(x.shape[along])[1] > _BLOCK:
        # No type is wider, so the sum of a block could overflow where no running sum does.
        if bounds(product(x.shape))[0] > _MOST_IN_ORDER:
            raise Unsupported("its terms are of f64, which eager adds faster in their order")
        return _step_by_step(builder, x, along)
    levels = _LEVELS if isinstance(x.shape[along], int) else _VARYING_LEVELS
    return _running(builder, x, along, levels)
