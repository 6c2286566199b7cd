"""The innermost loop of a contraction, which keeps a few rows of totals in registers."""

from typing import Any, NamedTuple

from tiledialect.backend.cpu.codegen.code import I64, POINTER, Code, Index, splat
from tiledialect.backend.cpu.codegen.dot_products import DotProduct
from tiledialect.backend.cpu.codegen.memory import Lanes
from tiledialect.backend.cpu.processor import LINE_BYTES, Processor
from tiledialect.backend.kernels.terms import bytes_per_element

# With fewer vectors in a row, more rows keep the multipliers busy.
_NARROW_TILE_ROWS = 8
_FOUR_SIGN_BITS = 0x80808080


class Tile(NamedTuple):
    product_type: str
    total_type: str
    vectors: int
    """Each row has this many vectors."""
    is_block: bool
    """Whether the products are summed from 0, and that sum is then added to the totals."""
    dot: DotProduct | None


class Rows(NamedTuple):
    """Rows in memory, a number of bytes apart."""

    start: Any
    stride: Index


class Scattered(NamedTuple):
    """A matrix whose rows and columns each have an offset in a table. They count bytes."""

    start: Any
    rows: Any
    columns: Any


class Operands(NamedTuple):
    """What a tile is called with. It writes `old + left @ right` to `totals`."""

    height: Index
    steps: Index
    left: Scattered
    right: Rows
    old: Rows
    totals: Rows
    ahead: Rows
    """The tile prefetches the start of one of these rows in each step."""
    ahead_bytes: Index

    def for_rows(self, code: Code, first: Index, height: Index, processor: Processor) -> "Operands":
        """Returns the operands for some of the rows, whose totals begin where those of all did."""
        fetched = first // processor.tile_rows * LINE_BYTES
        return self._replace(
            height=height,
            left=self.left._replace(rows=code.moved(self.left.rows, first * 8)),
            ahead=self.ahead._replace(start=code.moved(self.ahead.start, fetched)),
            ahead_bytes=self.ahead_bytes - fetched,
        )

    @property
    def flat(self) -> list[Any]:
        return [word for each in self for word in (each if isinstance(each, tuple) else [each])]


class _TileWriter:
    def __init__(self, module: Any, name: str, tile: Tile, processor: Processor) -> None:
        types = I64, I64, *[POINTER] * 3, *(POINTER, I64) * 4, I64
        self.code, self._tile = Code(module, name, types), tile
        height, steps, *words, ahead_bytes = self.code.arguments
        right, old, totals, ahead = (Rows(*words[i : i + 2]) for i in range(3, 11, 2))
        left = Scattered(*words[:3])
        self.given = Operands(height, steps, left, right, old, totals, ahead, ahead_bytes)
        self._type = tile.product_type
        self._lanes = Lanes(self.code, processor.vector_bytes // bytes_per_element(self._type))
        self._vector = self._lanes.type(self._type)
        self._excess = self._sums_of_offsets() if tile.dot and tile.dot.needs_offset else None

    def _at(self, rows: Rows, row: Index, column: int, type: str) -> Any:
        offset = column * self._lanes.count * bytes_per_element(type)
        return self.code.moved(rows.start, row * rows.stride + offset)

    def _right(self, step: Index) -> list[Any]:
        places = [
            self._at(self.given.right, step, i, self._type) for i in range(self._tile.vectors)
        ]
        return [self._lanes.load(self._type, place, 1) for place in places]

    def _add_products(self, registers: list[Any], left: Any, right: list[Any]) -> None:
        code, builder, vector = self.code, self.code.builder, self._vector
        for register, other in zip(registers, right, strict=True):
            total = builder.load(register, typ=vector)
            if self._tile.dot:
                total = self._tile.dot(code, total, left, other)
            elif self._type[0] == "f":
                total = code.intrinsic("fma", [vector], vector, left, other, total)
            else:
                total = builder.add(total, builder.mul(left, other))
            builder.store(total, register)

    def _registers(self, values: list[Any]) -> list[Any]:
        registers = [self.code.local(self._vector) for _ in values]
        for register, value in zip(registers, values, strict=True):
            self.code.builder.store(value, register)
        return registers

    def _sums_of_offsets(self) -> list[Any]:
        """Returns what the offset of the left factor adds to the totals of each row."""
        registers = self._registers([splat(self._vector, 0)] * self._tile.vectors)
        with self.code.count(0, self.given.steps) as step:
            self._add_products(registers, splat(self._vector, _FOUR_SIGN_BITS), self._right(step))
        return [self.code.builder.load(each, typ=self._vector) for each in registers]

    def _old(self, row: Index, column: int) -> Any:
        type = self._tile.total_type
        old = self._lanes.load(type, self._at(self.given.old, row, column, type), 1)
        return old if self._excess is None else self.code.builder.sub(old, self._excess[column])

    def rows(self, first: Index, count: int, is_full: bool) -> None:
        code, builder, given, tile = self.code, self.code.builder, self.given, self._tile
        # Each full tile of rows fetches one line of each row ahead.
        line = first // count * LINE_BYTES
        apart = code.select(code.compare(line, "<", given.ahead_bytes), given.ahead.stride, 0)
        rows, columns, zero = range(count), range(tile.vectors), splat(self._vector, 0)
        registers = [
            self._registers([zero if tile.is_block else self._old(first + row, i) for i in columns])
            for row in rows
        ]
        left = given.left
        starts = [code.moved(left.start, code.word(left.rows, first + row)) for row in rows]
        with code.count(0, given.steps) as step:
            if is_full:
                code.prefetch(code.moved(given.ahead.start, line + step * apart))
            right, offset = self._right(step), code.word(left.columns, step)
            for start, own in zip(starts, registers, strict=True):
                factor = self._lanes.load(self._type, code.moved(start, offset), 0)
                if self._excess is not None:
                    factor = builder.xor(factor, splat(self._vector, _FOUR_SIGN_BITS))
                self._add_products(own, factor, right)
        for row, own in enumerate(registers):
            for column, register in enumerate(own):
                total = builder.load(register, typ=self._vector)
                if tile.is_block:
                    wide = builder.fpext(total, self._lanes.type(tile.total_type))
                    total = builder.fadd(self._old(first + row, column), wide)
                place = self._at(given.totals, first + row, column, tile.total_type)
                self._lanes.store(total, place, 1)


def register_tile(module: Any, tile: Tile, processor: Processor) -> Any:
    """Returns the function that takes the flat `Operands`. Its right factor is a packed panel."""
    if (name := ".".join(map(str, ("tile", *tile[:-1], *(tile.dot or ()))))) in module.globals:
        return module.globals[name]
    writer = _TileWriter(module, name, tile, processor)
    most = processor.tile_rows if 2 * tile.vectors > processor.tile_vectors else _NARROW_TILE_ROWS
    height = writer.given.height
    first: Index = 0
    for count in (most, 4, 2, 1):
        with writer.code.count(first, height - (count - 1), count) as row:
            writer.rows(row, count, count == most)
        first = height - (height - first) % count
    return writer.code.finish()
