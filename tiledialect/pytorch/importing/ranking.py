"""The few greatest or least elements of short rows. PyTorch takes any other `topk`."""

from functools import partial

import torch

from tiledialect.arithmetic.scalars import neutral
from tiledialect.pytorch.importing.arrays import Array, axes, axis
from tiledialect.pytorch.importing.elements import Element, Unsupported, element_type
from tiledialect.pytorch.importing.reductions import combined
from tiledialect.pytorch.importing.rules import Call, rule
from tiledialect.symbolic.expr import Dim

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
