"""The innermost loop of a contraction, which keeps a few rows of totals in registers."""

from typing import Any

from tiledialect.backend.codegen.code import I64, POINTER, Code, Index
from tiledialect.backend.codegen.memory import Lanes
from tiledialect.backend.processor import Processor
from tiledialect.backend.terms import bytes_per_element

_ARGUMENTS = (I64, I64, *(POINTER, I64) * 4, I64)
_LINE = 64


def _rows(
    code: Code, lanes: Lanes, type: str, first: Index, count: int, vectors: int, tile_rows: int
) -> None:
    builder, size, vector = code.builder, bytes_per_element(type), lanes.type(type)
    _, depth, left, left_stride, right, right_stride, totals, stride = code.arguments[:8]
    ahead, apart, length = code.arguments[8:]
    # Each tile of rows fetches one line of each row of what will be packed next.
    line = first // tile_rows * _LINE
    ahead, apart = code.moved(ahead, line), code.select(code.compare(line, "<", length), apart, 0)
    places = {
        (row, column): code.moved(totals, (first + row) * stride + column * lanes.count * size)
        for row in range(count)
        for column in range(vectors)
    }
    registers = {key: code.local(vector) for key in places}
    for key, place in places.items():
        builder.store(lanes.load(type, place, 1), registers[key])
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
        lanes.store(builder.load(registers[key], typ=vector), place, 1)


def register_tile(module: Any, type: str, vectors: int, processor: Processor) -> Any:
    """`void(rows, depth, left, right, totals, *ahead)`, each address with its stride in bytes.

    `right` is a packed panel, `vectors` wide. `ahead` is the address, the stride and the length of
    rows to prefetch.
    """
    if (name := f"tile.{type}.{vectors}") in module.globals:
        return module.globals[name]
    code = Code(module, name, _ARGUMENTS)
    lanes = Lanes(code, processor.vector_bytes // bytes_per_element(type))
    rows, first = code.arguments[0], 0
    for count in (processor.tile_rows, 4, 2, 1):
        with code.count(first, rows - (count - 1), count) as row:
            _rows(code, lanes, type, row, count, vectors, processor.tile_rows)
        first = rows - (rows - first) % count
    return code.finish()
