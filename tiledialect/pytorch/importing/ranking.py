"""The few greatest or least elements of short rows, and the places of numbers in sorted rows."""

from functools import partial
from typing import Any

import torch
from xdsl.dialects import arith

from tiledialect.arithmetic.scalars import neutral
from tiledialect.pytorch.importing.arrays import Array, axes, axis, long_axes
from tiledialect.pytorch.importing.bodies import GenericBody
from tiledialect.pytorch.importing.elements import Element, Unsupported, element_type
from tiledialect.pytorch.importing.reductions import combined
from tiledialect.pytorch.importing.rules import Call, require_one_type, rule, static
from tiledialect.symbolic.expr import Dim, Dims
from tiledialect.target.cost import EXPENSIVE

# Each element that is taken costs two passes over the row, where eager makes one in all.
_MOST_TAKEN, _LONGEST_ROW = 8, 256


def _rank(length: int, x: Element, best: Element, place: Element) -> Element:
    """The least rank wins: that of the best, or else of a NaN. A taken place is `2 * length`."""
    others = x.compare("ne", x).select(place + length, 2 * length)
    return x.compare("eq", best).select(place, others)


@rule("topk")
def _topk(call: Call, x: Array, k: Dim, dim: int, largest: bool, is_sorted: bool) -> list[Array]:
    builder, dim = call.builder, x.position_of(dim)
    if not x.rank:
        raise Unsupported("it has a tensor without axes")
    length = x.shape[dim]
    if (
        not (isinstance(k, int) and isinstance(length, int))
        or k > _MOST_TAKEN
        or length > _LONGEST_ROW
    ):
        raise Unsupported(
            f"it may take more than {_MOST_TAKEN} elements, or of more than {_LONGEST_ROW}"
        )
    has_indices = any(user.args[1] and user.users for user in call.node.users)
    if (
        not is_sorted
        or x.dtype == torch.bool
        or (has_indices and x.dtype not in (torch.float32, torch.float64))
    ):
        raise Unsupported("its results depend on the order in which eager finds equal elements")
    x, name = builder.stored(x), "maximum" if largest else "minimum"
    worst, taken = neutral(name, element_type(x.dtype)), 2 * length

    def candidate(x: Element, place: Element) -> Element:
        is_left = place.compare("lt", taken)
        return (is_left if largest else is_left & x.compare("eq", x)).select(x, worst)

    places, pieces = Array.range(length).reindexed(x.shape, [axis(dim)]), []
    for turn in range(k):
        best = combined(builder, name, builder.pointwise(candidate, x.dtype, x, places), [dim])
        ranks = builder.pointwise(partial(_rank, length), torch.int64, x, best, places)
        first = builder.pointwise(
            lambda i: i.compare("lt", length).select(i, i - length),
            torch.int64,
            combined(builder, "minimum", ranks, [dim]),
        )
        first = builder.stored(first)
        pieces.append((first, tuple([turn * (i == dim) for i in range(x.rank)])))
        places = builder.pointwise(
            lambda i, at: i.compare("eq", at).select(taken, i), torch.int64, places, first
        )
    index = builder.assembled(builder.empty(call.shape, torch.int64), *pieces)
    at = list[Array | Dim](axes(x.rank))
    at[dim] = index
    return [builder.gathered(x, call.shape, at), index]


@rule("searchsorted.Tensor")
def _search(
    call: Call, rows: Array, x: Array, right: bool, side: str | None = None, **others: Any
) -> Array:
    """Takes the steps of eager's binary search, and so agrees with it even on unsorted rows."""
    builder, (length,) = call.builder, static(*rows.shape[-1:] or [0])
    require_one_type(rows, x)
    sides = (None, "right") if right else (None, "right", "left")
    if not length or rows.shape[:-1] not in ((), x.shape[:-1]) or side not in sides:
        raise Unsupported("its shapes or its sides may not fit each other")
    if others.get("sorter") is not None:
        raise Unsupported("it has a sorter")
    predicate = "gt" if right or side == "right" else "ge"
    table, x = builder.tensor(rows), builder.stored(x)

    def formula(body: GenericBody, at: Dims) -> Element:
        value, first, end = x.at(body, at), *[body.number(torch.int64, n) for n in (0, length)]
        for _ in range(length.bit_length()):
            middle = (first + end).call(arith.ShRUIOp, 1)
            place = [*at[: rows.rank - 1], middle.binary("minimum", length - 1)]
            is_past = body.gather(table, rows.dtype, place).compare(predicate, value)
            first = is_past.select(first, (middle + 1).binary("minimum", end))
            end = is_past.select(middle, end)
        return first.to(call.dtype)

    every = long_axes(x.shape)
    return Array(x.shape, call.dtype, formula, every, frozenset([every]), EXPENSIVE)


@rule("bucketize.Tensor")
def _bucketize(call: Call, x: Array, edges: Array, right: bool, **_: object) -> Array:
    if edges.rank != 1:
        raise Unsupported("its boundaries have several axes")
    return _search(call, edges, x, right)
