"""Ops that move elements: views, joins, gathers and writes to slices."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from xdsl.dialects import arith

from tiledialect.pytorch import private
from tiledialect.pytorch.importing.arrays import Array, axes, axis
from tiledialect.pytorch.importing.blocks import offset_along
from tiledialect.pytorch.importing.builder import Builder, Purpose, common_shape, require_indices
from tiledialect.pytorch.importing.elements import Element, Unsupported
from tiledialect.pytorch.importing.rules import Call, rule, setting, static
from tiledialect.pytorch.nodes import layout_of, name_of, root_of
from tiledialect.symbolic.expr import Dim, Dims, bounds, maximum
from tiledialect.symbolic.products import product

PADS_WITH_OWN_ELEMENTS = [
    f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)
]


def _start(call: Call, index: Dim | None, size: Dim) -> Dim:
    """Where a slice that is not empty begins."""
    if index is None or not call.is_negative(index):
        return index or 0
    try:
        return 0 if call.is_negative(index + size) else index + size
    except Unsupported:
        return maximum(index + size, 0)


@rule("view.default view_copy.default _unsafe_view squeeze unsqueeze")
def _reshape(call: Call, x: Array, *_: object) -> Array:
    return call.builder.reshaped(x, call.shape)


@rule("as_strided")
def _restride(call: Call, x: Array, size: Dims, strides: object, offset: Dim | None) -> Array:
    if offset is not None and root_of(call.node).op == "placeholder":
        raise Unsupported("it counts from the start of an input's storage, which may vary")
    old, new = (node.meta["val"] for node in (call.node.all_input_nodes[0], call.node))
    steps = [(a, b) for a, b, n in zip(old.stride(), new.stride(), size, strict=False) if n != 1]
    is_same = x.shape == call.shape and all(private.surely(a == b) for a, b in steps)
    is_reshape = product(x.shape) == product(call.shape) and all(
        layout_of(each).is_row_major for each in (old, new)
    )
    if not (is_same or is_reshape) or not private.surely(
        old.storage_offset() == new.storage_offset()
    ):
        raise Unsupported("it reads its source by other strides")
    return call.builder.reshaped(x, call.shape)


@rule("permute")
def _permute(call: Call, x: Array, dims: Sequence[int]) -> Array:
    return x.permuted(dims)


@rule("expand")
def _expand(call: Call, x: Array, size: object, implicit: bool) -> Array:
    return x if call.shape == x.shape else call.builder.shared(x).broadcast(call.shape)


@rule("slice.Tensor")
def _slice(call: Call, x: Array, dim: int, start: Dim | None, end: object, step: int) -> Array:
    return x.sliced(dim, _start(call, start, x.shape[dim]), call.shape[dim], *static(step))


@rule("select.int")
def _select(call: Call, x: Array, dim: int, index: Dim) -> Array:
    indices = axes(x.rank - 1)
    indices.insert(x.position_of(dim), index + x.shape[dim] if call.is_negative(index) else index)
    return x.reindexed(call.shape, indices)


@rule("split_with_sizes")
def _split(call: Call, x: Array, sizes: Sequence[Dim], dim: int) -> list[Array]:
    starts = accumulate(sizes, initial=0)
    return [x.sliced(dim, start, size) for start, size in zip(starts, sizes, strict=False)]


@rule("flip")
def _flip(call: Call, x: Array, dims: Sequence[int]) -> Array:
    indices = axes(x.rank)
    for dim in dims if x.rank else ():
        indices[dim] = x.shape[dim] - 1 - indices[dim]
    return x.reindexed(x.shape, indices)


@rule("diagonal")
def _diagonal(call: Call, x: Array, offset: int, dim1: int, dim2: int) -> Array:
    (offset,), along, others = static(offset), axis(x.rank - 2), iter(axes(x.rank))
    own = {dim1 % x.rank: along + max(-offset, 0), dim2 % x.rank: along + max(offset, 0)}
    return x.reindexed(call.shape, [own[i] if i in own else next(others) for i in range(x.rank)])


@rule("unfold")
def _unfold(call: Call, x: Array, dim: int, size: object, step: int) -> Array:
    if not x.rank:
        raise Unsupported("it has a tensor without axes")
    indices, (step,) = axes(x.rank), static(step)
    indices[dim] = indices[dim] * step + axis(x.rank)
    return call.builder.shared(x).reindexed(call.shape, indices)


@rule("repeat")
def _repeat(call: Call, x: Array, repeats: Sequence[Dim]) -> Array:
    x = call.builder.shared(x).with_axes(range(len(repeats) - x.rank))
    shape = tuple([size for pair in zip(repeats, x.shape, strict=True) for size in pair])
    return call.builder.reshaped(x.with_axes(range(0, len(shape), 2)).broadcast(shape), call.shape)


@rule("cat")
def _cat(call: Call, tensors: Sequence[Array | None], dim: int) -> Array:
    pieces = [each for each in tensors if each is not None]
    if len(pieces) == 1:
        return pieces[0].to(call.dtype)
    starts = accumulate((each.shape[dim] for each in pieces), initial=0)
    placed = [(each, offset_along(each, dim, at)) for each, at in zip(pieces, starts, strict=False)]
    return call.builder.assembled(call.builder.empty(call.shape, call.dtype), *placed)


@rule("constant_pad_nd")
def _pad(call: Call, x: Array, pad: Sequence[Dim], value: float) -> Array:
    before, after = list[Dim]([0] * x.rank), list[Dim]([0] * x.rank)
    for i, (low, high) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        front, back = (-each if call.is_negative(each) else 0 for each in (low, high))
        if (length := x.shape[-i] - front - back) == 0 or call.is_negative(length):
            raise Unsupported("it cuts off a whole axis")
        x, before[-i], after[-i] = x.sliced(-i, front, length), low + front, high + back
    return call.builder.padded(x, tuple(before), tuple(after), setting(call, *static(value)))


@rule(" ".join(PADS_WITH_OWN_ELEMENTS))
def _pad_with_own_elements(call: Call, x: Array, pad: Sequence[Dim]) -> Array:
    """The middle and each border are plain slices, where one formula would have to gather."""
    widths, step = static(*pad), -name_of(call.node).startswith("reflection")
    if min(widths) < 0:
        raise Unsupported("it cuts off a border")
    pieces: list[tuple[Array, Dims]] = [(call.builder.shared(x), (0,) * x.rank)]
    for i, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        length = x.shape[-i]
        # Each has its place in the result, and its start, its length and its step in `x`.
        parts = [
            (0, -step * before, before, step),
            (before, 0, length, 1),
            (before + length, length - 1 + step, after, step),
        ]
        pieces = [
            (piece.sliced(-i, start, count, stride), (*offset[:-i], at, *offset[x.rank + 1 - i :]))
            for piece, offset in pieces
            for at, start, count, stride in parts
            if count != 0
        ]
    return call.builder.assembled(call.builder.empty(call.shape, call.dtype), *pieces)


def looked_up(builder: Builder, x: Array, dim: int, entry: Array, source: Array) -> Array:
    """Place `p` along the axis takes `source[entry[p]]`, unless that entry is negative."""
    entry = entry.reindexed(x.shape, [axis(dim)])
    if dim in source.varies:
        at = list[Array | Dim](axes(x.rank))
        at[dim] = builder.pointwise(lambda i: i.binary("maximum", 0), torch.int64, entry)
        source = builder.gathered(source, x.shape, at)
    else:
        source = source.reindexed(x.shape, [0 if i == dim else axis(i) for i in range(x.rank)])
    return builder.pointwise(
        lambda i, new, old: i.compare("ge", 0).select(new, old), x.dtype, entry, source, x
    )


def _interleaved(
    builder: Builder, x: Array, source: Array, dim: int, first: Dim, step: int
) -> Array:
    def entry(place: Element, first: Element, length: Element) -> Element:
        found = (place - first).call(arith.DivSIOp, step)
        return (place.compare("eq", first + found * step) & found.compare("lt", length)).select(
            found, -1
        )

    length = source.shape[dim]
    if x.shape[dim] == length * step and first in range(step) and builder.purpose is Purpose.CPU:
        # Each group of `step` elements gets one, so nothing has to be gathered.
        groups = builder.reshaped(x, (*x.shape[:dim], length, step, *x.shape[dim + 1 :]))
        phase = Array.range(step).reindexed(groups.shape, [axis(dim + 1)])
        operands = phase, builder.shared(source.to(x.dtype)).with_axes([dim + 1]), groups
        chosen = builder.pointwise(
            lambda at, new, old: at.compare("eq", first).select(new, old), x.dtype, *operands
        )
        return builder.reshaped(chosen, x.shape)
    if bounds(length, builder.ranges)[0] < 1:
        raise Unsupported("it writes with a step to a slice that may be empty")
    numbers = [Array.number(each, torch.int64) for each in (first, length)]
    entries = builder.pointwise(entry, torch.int64, Array.range(x.shape[dim]), *numbers)
    return looked_up(builder, x, dim, builder.stored(entries), source.to(x.dtype))


@rule("slice_scatter")
def _slice_scatter(
    call: Call, x: Array, source: Array, dim: int, start: Dim | None, end: object, step: int
) -> Array:
    if source.shape == x.shape:
        return source.to(call.dtype)
    first = _start(call, start, x.shape[dim])
    if step != 1 and source.shape[dim] != 1:
        return _interleaved(call.builder, x, source, x.position_of(dim), first, *static(step))
    if source.shape[dim] != 1 or root_of(call.node.all_input_nodes[0]).op != "placeholder":
        return call.builder.assembled(x, (source, offset_along(x, dim, first)))
    # An input would have to be copied whole, though its readers may want a few tokens of it.
    places = Array.range(x.shape[dim]).reindexed(x.shape, [axis(x.position_of(dim))])
    operands = places, Array.number(first, torch.int64), call.builder.shared(source.to(x.dtype)), x
    return call.builder.pointwise(
        lambda i, at, new, old: i.compare("eq", at).select(new, old), x.dtype, *operands
    )


@rule("select_scatter")
def _select_scatter(call: Call, x: Array, source: Array, dim: int, index: Dim) -> Array:
    return _slice_scatter(call, x, source.with_axes([dim]), dim, index, None, 1)


@rule("diagonal_scatter")
def _diagonal_scatter(
    call: Call, x: Array, source: Array, offset: int, dim1: int, dim2: int
) -> Array:
    builder, (offset,) = call.builder, static(offset)
    dims = x.position_of(dim1), x.position_of(dim2)
    row, column = (Array.range(x.shape[i]).reindexed(x.shape, [axis(i)]) for i in dims)
    # Each row, or each column, holds one element of the diagonal at most.
    along, others = dims[offset < 0], [axis(i) for i in range(x.rank) if i not in dims]
    ends = (0,) * source.rank, (*[0] * len(others), x.shape[along] - source.shape[-1])
    source = builder.padded(builder.shared(source.to(x.dtype)), *ends, 0)
    return builder.pointwise(
        lambda i, j, new, old: j.compare("eq", i + offset).select(new, old),
        x.dtype,
        *(row, column, source.reindexed(x.shape, [*others, axis(along)]), x),
    )


@rule("embedding")
def _embedding(call: Call, weight: Array, indices: Array, *_: object) -> Array:
    rows = call.builder.checked(indices, weight.shape[0]).with_axes([-1]).broadcast(call.shape)
    return call.builder.gathered(weight, call.shape, [rows, axis(indices.rank)])


@rule("gather")
def _gather(call: Call, x: Array, dim: int, index: Array, sparse_grad: bool) -> Array:
    x, index = x.at_least_1d, index.at_least_1d
    if x.rank != index.rank:
        raise Unsupported("its operands differ in rank")
    builder, indices = call.builder, list[Array | Dim](axes(x.rank))
    indices[dim] = builder.checked(index, x.shape[dim])
    shape = [size if i == x.position_of(dim) else index.shape[i] for i, size in enumerate(x.shape)]
    found = builder.gathered(x.sliced_to(tuple(shape)), index.shape, indices)
    # One element of each row, as a loss picks for its labels, streams only as an op of its own.
    return builder.reshaped(builder.stored(found) if index.shape[dim] == 1 else found, call.shape)


@rule("index_select")
def _index_select(call: Call, x: Array, dim: int, index: Array) -> Array:
    if not x.rank:
        raise Unsupported("it has a tensor without axes")
    indices = list[Array | Dim](axes(x.rank))
    indices[dim] = call.builder.checked(index, x.shape[dim]).reindexed(
        call.shape, [axis(x.position_of(dim))][: index.rank]
    )
    return call.builder.gathered(x, call.shape, indices)


def _from_the_front(call: Call, index: Array, size: Dim) -> Array:
    """A negative index counts from the end."""
    if index.dtype in (torch.bool, torch.uint8):
        raise Unsupported("it indexes by a mask")
    require_indices(index)
    builder, operands = call.builder, (index.to(torch.int64), Array.number(size, torch.int64))
    if index.below is None:
        index = builder.pointwise(
            lambda i, n: i.compare("lt", 0).select(i + n, i), torch.int64, *operands
        )
    is_trusted = name_of(call.node).startswith("_unsafe")
    return builder.shared(index) if is_trusted else builder.checked(index, size)


def selection(
    call: Call, x: Array, indices: Sequence[Array | None]
) -> tuple[Dims, list[Array | Dim]]:
    """Gives the shape of `x[indices]`, and over that shape the index along each axis of `x`."""
    given = {i: each for i, each in enumerate(indices) if each is not None}
    entries = common_shape(list(given.values()))
    # The axes of the indices stand where these did, unless a slice lies between them.
    first = min(given) if max(given) - min(given) < len(given) else 0
    kept = [size for i, size in enumerate(x.shape) if i not in given]
    shape, end = (*kept[:first], *entries, *kept[first:]), first + len(entries)
    others = (i for i in range(len(shape)) if not first <= i < end)
    return shape, [
        _from_the_front(call, given[i], x.shape[i])
        .with_axes(range(end - len(shape), 0))
        .broadcast(shape)
        if i in given
        else axis(next(others))
        for i in range(x.rank)
    ]


@rule("index.Tensor _unsafe_index")
def _index(call: Call, x: Array, indices: Sequence[Array | None]) -> Array:
    if (first := next(i for i, each in enumerate(indices) if each is not None)) > 1:
        # Past the batch and the channels, as in an interpolation.
        call.builder.note_image(x, x.rank - first)
    return call.builder.gathered(x, *selection(call, x, indices))
