"""The innermost loop of a contraction, which keeps a few rows of totals in registers."""

from typing import Any, NamedTuple

from tiledialect.backend.cpu.codegen.code import I64, POINTER, Code, Index, splat
from tiledialect.backend.cpu.codegen.memory import Lanes
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.contractions import Contraction
from tiledialect.backend.kernels.terms import bytes_per_element

_ARGUMENTS = (I64, I64, *(POINTER, I64) * 4, I64)
_LINE = 64


class Tile(NamedTuple):
    factor_type: str
    total_type: str
    vectors: int
    """Each row has this many vectors."""
    is_block: bool
    """Whether the products are summed from 0, and that sum is then added to the totals."""

    @staticmethod
    def of(contraction: Contraction, processor: Processor) -> "Tile":
        """Returns the widest tile. It multiplies in the products' type, so packing widens."""
        types = contraction.product_type, contraction.accumulator_type
        return Tile(*types, processor.tile_vectors, bool(contraction.fold.block))


def _rows(code: Code, lanes: Lanes, tile: Tile, first: Index, count: int, tile_rows: int) -> None:
    type, total_type, vectors, is_block = tile
    builder, size, vector = code.builder, bytes_per_element(type), lanes.type(type)
    column_bytes = lanes.count * bytes_per_element(total_type)
    _, depth, left, left_stride, right, right_stride, totals, stride = code.arguments[:8]
    ahead, apart, length = code.arguments[8:]
    # Each tile of rows fetches one line of each row of what will be packed next.
    line = first // tile_rows * _LINE
    ahead, apart = code.moved(ahead, line), code.select(code.compare(line, "<", length), apart, 0)
    places = {
        (row, column): code.moved(totals, (first + row) * stride + column * column_bytes)
        for row in range(count)
        for column in range(vectors)
    }
    registers = {key: code.local(vector) for key in places}
    for key, place in places.items():
        builder.store(splat(vector, 0) if is_block else lanes.load(type, place, 1), registers[key])
    starts = [code.moved(left, (first + row) * left_stride) for row in range(count)]
    with code.count(0, depth) as step:
        if count == tile_rows:
            code.prefetch(code.moved(ahead, step * apart))
        offsets = [step * right_stride + column * lanes.count * size for column in range(vectors)]
        factors = [lanes.load(type, code.moved(right, offset), 1) for offset in offsets]
        for row, start in enumerate(starts):
            factor = lanes.load(type, code.moved(start, step * size), 0)
            for column, other in enumerate(factors):
                total = builder.load(registers[row, column], typ=vector)
                if type[0] == "f":
                    total = code.intrinsic("fma", [vector], vector, factor, other, total)
                else:
                    total = builder.add(total, builder.mul(factor, other))
                builder.store(total, registers[row, column])
    for key, place in places.items():
        total = builder.load(registers[key], typ=vector)
        if is_block:
            wide = builder.fpext(total, lanes.type(total_type))
            total = builder.fadd(lanes.load(total_type, place, 1), wide)
        lanes.store(total, place, 1)


def register_tile(module: Any, tile: Tile, processor: Processor) -> Any:
    """Returns `void(rows, depth, left, right, totals, *ahead)`. Each address has a byte stride.

    `right` is a packed panel as wide as the tile. `ahead` is the address, the stride and the
    length of rows to prefetch.
    """
    if (name := ".".join(map(str, ("tile", *tile)))) in module.globals:
        return module.globals[name]
    code = Code(module, name, _ARGUMENTS)
    lanes = Lanes(code, processor.vector_bytes // bytes_per_element(tile.factor_type))
    rows, first = code.arguments[0], 0
    for count in (processor.tile_rows, 4, 2, 1):
        with code.count(first, rows - (count - 1), count) as row:
            _rows(code, lanes, tile, row, count, processor.tile_rows)
        first = rows - (rows - first) % count
    return code.finish()
