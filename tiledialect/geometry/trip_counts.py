"""How the iterations of one loop cut one axis into tiles."""

from collections.abc import Mapping

from tiledialect.symbolic.expr import (
    Clip,
    Dim,
    Dims,
    Extreme,
    Sum,
    bounds,
    ceildiv,
    clip,
    leaves,
    linear_terms,
    minimum,
)


def tile_size(start: Dim, counter: Dim, step: Dim) -> int | None:
    """How far `start` moves in an iteration, if it is the counter times a positive number."""
    is_multiple = isinstance(start, Sum) and start.operands == (counter,) and not start.constant
    factor = (
        start.coefficients[0] if isinstance(start, Sum) and is_multiple else int(start == counter)
    )
    return factor * step if isinstance(step, int) and factor > 0 and step > 0 else None


def tiles_axis(
    start: Dim, length: Dim, size: Dim, counter: Dim, lower: Dim, upper: Dim, step: Dim
) -> bool:
    """Whether the spans of the iterations are the tiles of an axis, each once, the last one short.

    Over 100 rows, `i` in `range(0, 100, 64)` may take `min(100 - i, 64)` rows at `i`, and `i` in
    `range(2)` may take `min(100 - i * 64, 64)` rows at `i * 64`.
    """
    if not isinstance(step, int):
        is_plain = (start, lower, upper) == (counter, 0, size) and bounds(step)[0] > 0
        return is_plain and length == minimum(size - start, step)
    tile = tile_size(start, counter, step)
    if tile is None or lower != 0 or ceildiv(upper, step) != ceildiv(size, tile):
        return False
    return length == minimum(size - start, tile) or (length == tile and size % tile == 0)


def _limits_of(length: Dim) -> list[Dim]:
    """A length is the least of these, where that is not negative."""
    if isinstance(length, Clip) and length.floor in (None, 0):
        return [*_limits_of(length.operand), *([] if length.cap is None else [length.cap])]
    if isinstance(length, Extreme) and not length.greatest:
        return [limit for operand in length.operands for limit in _limits_of(operand)]
    return [length]


def swept(
    offset: Dims, written: Dims, ranges: Mapping[Dim, tuple[Dim, Dim, Dim]]
) -> tuple[Dims, Dims] | None:
    """The valid shape and the offset of one write that reaches as far as all iterations do.

    `ranges` has the bounds and the step of each counter. For `i` from 2 to `n`, 16 rows at `i * 16`
    reach as far as `max(n - 2, 0) * 16` rows at 32. If an entry changes in another way than that
    offset does, or than the last tiles of an axis are cut short, the result still names a counter.
    """
    if not all(isinstance(step, int) and step > 0 for _, _, step in ranges.values()):
        return None
    trips = {c: ceildiv(upper - lower, step) for c, (lower, upper, step) in ranges.items()}
    runs = clip(minimum(*trips.values()), 0, 1)
    lengths, starts = [], []
    for start, length in zip(offset, written, strict=True):
        moving = [(term, n) for term, n in linear_terms(start) if term in ranges and n > 0]
        first = start + sum([(ranges[counter][0] - counter) * n for counter, n in moving])
        travel = sum([(trips[counter] - 1) * ranges[counter][2] * n for counter, n in moving])
        if moving and set(leaves(length)) & ranges.keys():
            tiles, limits = [ranges[counter][2] * n for counter, n in moving], _limits_of(length)
            if tiles != [min([n for n in limits if isinstance(n, int)], default=None)]:
                return None
            ends = [n + start - first for n in limits if not isinstance(n, int)]
            reach = clip(minimum(*ends, travel + tiles[0]), 0, None)
        else:
            reach = (travel + length) * clip(length, 0, 1) if moving else length
        lengths.append(reach * runs)
        starts.append(first)
    return tuple(lengths), tuple(starts)
