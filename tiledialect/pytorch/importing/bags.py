"""Sums and means of bags of embeddings."""

import torch

from tiledialect.indices import IndexValue
from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Builder, Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported, working
from tiledialect.pytorch.importing.rules import Call, require_one_type, rule
from tiledialect.pytorch.importing.scattering import read
from tiledialect.symbolic.expr import bounds

_SUM, _MEAN = 0, 1
# A row takes us several times as long as eager, which past this outweighs a call of PyTorch.
_MOST_ROWS = 2**10


def _sums(
    builder: Builder, weight: Array, rows: Array, ends: Array, factors: Array | None
) -> Array:
    """Bag `b` adds up the weight's rows from `rows[ends[b]]` up to `rows[ends[b + 1]]`."""
    count, row, dtype = ends.shape[0] - 1, (1, weight.shape[1]), working(weight.dtype)
    weight, *scales = (builder.row_major(each) for each in (weight, factors) if each)
    named, limits = builder.tensor(rows), builder.tensor(ends)
    shape, zero = (count, row[1]), Array.number(0, dtype)
    bags, emit = builder.emit.loop(0, count, 1, [builder.tensor(zero.broadcast(shape))])
    outer, (counter, into) = Builder(emit, builder.purpose), bags.regions[0].block.args
    bag = IndexValue(counter, 0)
    first, end = (read(emit, limits, (bag + i,)) for i in (0, 1))
    entries, inside = emit.loop(first, end, 1, [outer.tensor(zero.broadcast(row))])
    inner, (counter, so_far) = Builder(inside, builder.purpose), entries.regions[0].block.args
    entry = IndexValue(counter, 0)
    term = weight.sliced(0, read(inside, named, (entry,)), 1)
    for each in scales:
        term = inner.pointwise(Element.__mul__, dtype, term, each.sliced(0, entry, 1))
    inside.op.operands = [
        inner.tensor(inner.pointwise(Element.__add__, dtype, Array.of(so_far, row, dtype), term))
    ]
    total = Array.of(entries.results[0], row, dtype)
    emit.op.operands = [
        outer.tensor(outer.assembled(Array.of(into, shape, dtype), (total, (bag, 0))))
    ]
    return Array.of(bags.results[0], shape, dtype)


@rule("_embedding_bag _embedding_bag_forward_only")
def _bags(
    call: Call,
    weight: Array,
    indices: Array,
    offsets: Array,
    by_frequency: bool,
    mode: int,
    is_sparse: bool,
    factors: Array | None,
    has_last_offset: bool,
    padding: int,
) -> list[Array]:
    """Only its first result, since the others are for PyTorch's own backward pass."""
    builder = call.builder
    require_one_type(weight, factors)
    if builder.purpose is Purpose.GPU:
        raise Unsupported("a GPU would take its bags one after the other")
    if any(user.args[1] and user.users for user in call.node.users):
        raise Unsupported("its backward pass needs what PyTorch's own kernel saves")
    if mode not in (_SUM, _MEAN) or has_last_offset or padding != -1:
        raise Unsupported("it takes maxima, or has a last offset or a padding index")
    count, length = offsets.shape[0], indices.shape[0]
    if builder.purpose is Purpose.CPU and bounds(length)[1] > _MOST_ROWS:
        raise Unsupported(f"it may have more than {_MOST_ROWS} indices, for which eager is faster")
    ends = Array.number(length, torch.int64).broadcast((count + 1,))
    ends = builder.assembled(ends, (offsets, (0,)))
    sizes = builder.pointwise(
        Element.__sub__, torch.int64, *[ends.sliced(0, i, count) for i in (1, 0)]
    )
    builder.require(lambda n: n.compare("eq", 0), "the first offset is not 0", ends.sliced(0, 0, 1))
    builder.require(lambda n: n.compare("ge", 0), "an offset lies past the next or the end", sizes)
    rows = builder.checked(indices, weight.shape[0]).to(torch.int64)
    sums = _sums(builder, weight, rows, ends, factors)
    if mode == _MEAN:
        sums = builder.pointwise(
            lambda x, n: x / n.binary("maximum", 1), sums.dtype, sums, sizes.with_axes([1])
        )
    return [sums]
