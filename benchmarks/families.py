"""Programs of a given number of tiles: `exp` on tiles, a reshape, and views that are returned."""

from collections.abc import Callable, Iterable, Sequence
from math import isqrt

from tiledialect.geometry import Box, Shape, tiling


def _type(shape: Sequence[int]) -> str:
    return "tensor<" + "x".join(map(str, shape)) + "xf32>"


def program(
    source: Shape,
    pieces: Iterable[Box],
    result: Shape,
    views: Iterable[Box],
    valid: str = "",
    base: str = "",
) -> str:
    """With a `base`, pieces and views lie that many rows further down."""

    def placed(offset: Shape) -> str:
        return f"[{base} + {str(list(offset))[1:]}" if base else str(list(offset))

    big, reshaped = _type(source), _type(result)
    lines = [f"  %a0 = tensor.empty() : {big}"]
    count = 0
    for count, box in enumerate(pieces, 1):
        tile, at = _type(box.size), list(box.offset)
        lines += [
            f"  %x{count} = tile.view %x at {at} : {big} -> {tile}",
            f"  %p{count} = math.exp %x{count} : {tile}",
            f"  %a{count} = tile.assemble %p{count} into %a{count - 1} at {placed(box.offset)}"
            f" : {tile} into {big}",
        ]
    lines.append(f"  %r = tile.reshape %a{count} : {big} -> {reshaped}")
    types = []
    for i, box in enumerate(views):
        types.append(_type(box.size))
        lines.append(f"  %v{i} = tile.view %r at {placed(box.offset)} : {reshaped} -> {types[-1]}")
    names, listed = ", ".join(f"%v{i}" for i in range(len(types))), ", ".join(types)
    attribute = f" {{tile.valid = #tile.dims<{valid}>}}" if valid else ""
    index = f", {base}: index" if base.startswith("%") else ""
    head = f"func.func @main(%x: {big}{attribute}{index}) -> ({listed}) {{"
    return "\n".join([head, *lines, f"  func.return {names} : {listed}", "}", ""])


def _heads(tiles: int, piece: Shape, view: Shape, valid: bool = False) -> str:
    """Splits the columns into heads of 64. Tiles of 16 x 64 would make a square grid."""
    side = isqrt(tiles)
    source, result = (16 * side, 64 * side), (16 * side, side, 64)
    stated = f"[n, {source[1]}]" if valid else ""
    return program(source, tiling(source, piece), result, tiling(result, view), stated)


def _at_offset(tiles: int, base: str) -> str:
    """As `one-to-one`, in a tensor of twice the rows, from a row that is known at run time."""
    side = isqrt(tiles)
    pieces = tiling((16 * side, 64 * side), (16, 64))
    views = tiling((16 * side, side, 64), (16, 1, 64))
    return program((32 * side, 64 * side), pieces, (32 * side, side, 64), views, base=base)


def _no_aligned_shape(tiles: int) -> str:
    source, result = (32 * tiles // 3 // 2 * 2, 6), (32 * tiles // 3 // 2 * 3, 4)
    return program(source, tiling(source, (32, 2)), result, tiling(result, (32, 2)))


def _diagonal(tiles: int) -> str:
    pieces = [Box((16 * i, 64 * i), (16, 64)) for i in range(tiles)]
    views = [Box((16 * i, i, 0), (16, 1, 64)) for i in range(tiles)]
    return program((16 * tiles, 64 * tiles), pieces, (16 * tiles, tiles, 64), views)


def _growing_cache(tiles: int) -> str:
    """Each step appends a row, and reads it back through a reshape."""
    cache, heads, row, head = map(_type, ((tiles, 16), (tiles, 4, 4), (1, 16), (1, 4, 4)))
    lines = [f"func.func @main(%p0: {row}) -> {row} {{", f"  %w0 = tensor.empty() : {cache}"]
    for i in range(tiles):
        lines += [
            f"  %w{i + 1} = tile.assemble %p{i} into %w{i} at [{i}, 0] : {row} into {cache}",
            f"  %r{i} = tile.reshape %w{i + 1} : {cache} -> {heads}",
            f"  %v{i} = tile.view %r{i} at [{i}, 0, 0] : {heads} -> {head}",
            f"  %e{i} = math.exp %v{i} : {head}",
            f"  %p{i + 1} = tile.reshape %e{i} : {head} -> {row}",
        ]
    return "\n".join([*lines, f"  func.return %p{tiles} : {row}", "}", ""])


# In the uneven families, the finer side has the given number of tiles and the other a quarter.
FAMILIES: dict[str, Callable[[int], str]] = {
    "one-to-one": lambda tiles: _heads(tiles, (16, 64), (16, 1, 64)),
    "one-to-many": lambda tiles: _heads(tiles, (32, 128), (16, 1, 64)),
    "many-to-one": lambda tiles: _heads(tiles, (16, 64), (32, 2, 64)),
    "ragged": lambda tiles: _heads(tiles, (21, 48), (16, 1, 64)),
    "no-aligned-shape": _no_aligned_shape,
    "symbolic": lambda tiles: _heads(tiles, (16, 64), (16, 1, 64), valid=True),
    "symbolic-offset": lambda tiles: _at_offset(tiles, "t0"),
    "index-offset": lambda tiles: _at_offset(tiles, "%t"),
    "diagonal": _diagonal,
    "growing-cache": _growing_cache,
}
