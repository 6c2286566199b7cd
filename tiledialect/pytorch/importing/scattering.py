"""Writes values at the places that tensors of indices name, in time linear in both."""

from collections.abc import Callable, Sequence

import torch
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from tiledialect.indices import IndexValue
from tiledialect.passes.emitter import INDEX, Emitter
from tiledialect.pytorch.importing.arrays import Array, axis
from tiledialect.pytorch.importing.builder import Builder, Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported, working
from tiledialect.pytorch.importing.moves import looked_up
from tiledialect.symbolic.expr import Dim, Dims, Operand, bounds

# Takes the old element and the new one. Without one, the new element replaces the old.
Combiner = Callable[[Element, Element], Element] | None
Indices = Sequence[Array | Dim]
# Up to so many entries, each place compares itself with all of them. That is a formula, so it is
# fused with its readers, and a cache is not copied.
_FEW = 4


def is_few(entries: Dim) -> bool:
    return isinstance(entries, int) and entries <= _FEW


def read(emit: Emitter, table: SSAValue, at: Dims) -> Dim:
    """Gives an element of a tensor of i64 as an offset or a loop's bound."""
    number = emit(tensor.ExtractOp(table, list(map(emit.index, at)), i64))
    return IndexValue(emit(arith.IndexCastOp(number, INDEX)))


def _in_turn(builder: Builder, x: Array, at: Indices, values: Array, combine: Combiner) -> Array:
    """Loops over the entries in eager's order. Each writes a box of all the axes that are kept."""
    if builder.purpose is Purpose.GPU:
        raise Unsupported("a GPU would write its entries one after the other")
    kept = {each.position: i for i, each in enumerate(at) if isinstance(each, Operand)}
    varying = frozenset[int]().union(*[each.varies for each in at if isinstance(each, Array)])
    looped = [i for i, n in enumerate(values.shape) if n != 1 and (i in varying or i not in kept)]
    boxed = {i: own for i, own in kept.items() if i not in looped}
    sizes = {own: values.shape[i] for i, own in boxed.items()}
    box = tuple([sizes.get(own, 1) for own in range(x.rank)])
    entries = tuple([values.shape[i] for i in looped])
    spread = [axis(looped.index(i)) if i in looped else 0 for i in range(values.rank)]
    tables = {
        own: builder.tensor(each.to(torch.int64).reindexed(entries, spread))
        for own, each in enumerate(at)
        if isinstance(each, Array)
    }
    # The values get their tensor now, since a reshape at their first use would follow the loop.
    values = builder.row_major(values.without_repeats).broadcast(values.shape)

    def written(emit: Emitter, into: SSAValue, counters: Dims) -> SSAValue:
        if len(counters) < len(entries):
            loop, inside = emit.loop(0, entries[len(counters)], 1, [into])
            counter, carried = loop.regions[0].block.args
            inside.op.operands = [written(inside, carried, (*counters, IndexValue(counter, 0)))]
            return loop.results[0]
        inner, place = Builder(emit, builder.purpose), dict(zip(looped, counters, strict=True))
        starts = {kept[i]: place[i] for i in place if i in kept}
        starts |= {own: read(emit, table, counters) for own, table in tables.items()}
        offset = tuple([starts.get(own, 0) for own in range(x.rank)])
        new = values.reindexed(
            box, [axis(boxed[i]) if i in boxed else place.get(i, 0) for i in range(values.rank)]
        )
        whole = Array.of(into, x.shape, x.dtype)
        if combine is not None:
            old = whole.reindexed(box, [axis(i) + start for i, start in enumerate(offset)])
            new = inner.pointwise(combine, x.dtype, old, new)
        return inner.tensor(inner.assembled(whole, (new, offset)))

    return Array.of(written(builder.emit, builder.tensor(x), ()), x.shape, x.dtype)


def _searched(builder: Builder, x: Array, dim: int, named: Array, values: Array) -> Array:
    """Along one axis, as for a cache: each place looks for the last entry that names it."""

    def last(found: Element, place: Element, named: Element, entry: Element) -> Element:
        return place.compare("eq", named).select(entry, found)

    places, none = Array.range(x.shape[dim]).with_axes([1]), Array.number(-1, torch.int64)
    entries = Array.range(named.shape[0])
    entry = builder.reduced(last, none, [1], places, named, entries, keeps_axes=False)
    return looked_up(builder, x, dim, entry, values)


def _compared(
    builder: Builder, x: Array, dim: int, index: Array, values: Array, combine: Combiner
) -> Array:
    """Each row has a few entries of its own, which each of its places tries in turn."""

    def step(old: Element, place: Element, named: Element, new: Element) -> Element:
        return place.compare("eq", named).select(combine(old, new) if combine else new, old)

    places = Array.range(x.shape[dim]).reindexed(x.shape, [axis(dim)])
    for entry in range(int(bounds(values.shape[dim])[1])):
        named, new = (each.sliced(dim, entry, 1) for each in (index, values))
        x = builder.pointwise(step, x.dtype, x, places, named, new)
    return x


def scattered(builder: Builder, x: Array, at: Indices, values: Array, combine: Combiner) -> Array:
    """Writes each value at its indices, which are given as for `Builder.gathered`."""
    values = values.to(x.dtype)
    if combine is not None:
        x = x.to(working(x.dtype))
    (dim, index), *others = [(i, each) for i, each in enumerate(at) if isinstance(each, Array)]
    if (
        not others
        and values.rank == x.rank
        and all(
            i == dim or (at[i] == axis(i) and n == x.shape[i]) for i, n in enumerate(values.shape)
        )
    ):
        length, index = values.shape[dim], index.to(torch.int64)
        # Plans for accelerators know this form of a cache's update, and a GPU runs it in parallel.
        if (
            combine is None
            and index.varies <= {dim}
            and (is_few(length) or builder.purpose is not Purpose.CPU)
        ):
            named = index.reindexed([length], [axis(0) if i == dim else 0 for i in range(x.rank)])
            return _searched(builder, x, dim, named, values)
        if is_few(length):
            return _compared(builder, x, dim, index, values, combine)
    return _in_turn(builder, x, at, values, combine)
