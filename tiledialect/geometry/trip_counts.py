"""How the iterations of one loop cut one axis into tiles."""

from tiledialect.symbolic.expr import Dim, Sum, bounds, ceildiv, minimum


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
