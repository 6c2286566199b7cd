"""Loads and stores of vectors, at any stride, and the transposition of a square of elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from tiledialect.backend.cpu.codegen.code import (
    I1,
    I32,
    I64,
    POINTER,
    VOID,
    Code,
    Index,
    Number,
    name_of,
    scalar_type,
    splat,
    value_of,
)
from tiledialect.backend.kernels.terms import bytes_per_element

_DENSE_STRIDE = 4
_SHUFFLE_BYTES = 16
# A gather within so many vectors of its first lane is faster as loads and permutations.
_NEARBY_VECTORS = 4
# Processors permute vectors of these sizes by indices in a register.
_PERMUTED_BYTES = 32, 64


def is_dense(stride: object, element_bytes: int) -> bool:
    """Whether lanes that lie so far apart are best loaded or stored under a mask, with the gaps."""
    return stride == 1 or (stride in range(2, _DENSE_STRIDE + 1) and element_bytes > 1)


def shuffled(code: Code, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    return code.builder.shuffle_vector(
        a, b, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    )


@dataclass(frozen=True)
class Lanes:
    code: Code
    count: int
    active: Index | None = None
    """How many of them may touch memory. It is at least 1, and None stands for all."""

    def type(self, name: str) -> Any:
        return ir.VectorType(scalar_type(name), self.count)

    def _in_memory(self, name: str) -> Any:
        return self.type(name if int(name[1:]) >= 8 else "i8")

    def _from_memory(self, raw: Any, name: str) -> Any:
        """As in numpy and PyTorch, any byte but 0 is true."""
        if name == "i1":
            return self.code.builder.icmp_unsigned("!=", raw, splat(raw.type, 0))
        return self.code.builder.trunc(raw, self.type(name))

    def spread(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, 1), None)
        single = self.code.builder.insert_element(empty, scalar, I32(0))
        return shuffled(self.code, single, empty, [0] * self.count)

    def ramp(self, first: Index, step: Index) -> Any:
        builder, start = self.code.builder, self.spread(value_of(first))
        lanes = ir.Constant(self.type("i64"), list(range(self.count)))
        return (
            start
            if step == 0
            else builder.add(start, builder.mul(lanes, self.spread(value_of(step))))
        )

    @property
    def mask(self) -> Any:
        if self.active is None:
            return splat(self.type("i1"), 1)
        builder, lanes = self.code.builder, ir.Constant(self.type("i32"), list(range(self.count)))
        return builder.icmp_signed(
            "<", lanes, self.spread(builder.trunc(value_of(self.active), I32))
        )

    def _masked_load(self, type: Any, pointer: Any, mask: Any) -> Any:
        return self.code.intrinsic(
            "masked.load", [type, POINTER], type, pointer, mask, splat(type, 0)
        )

    def _addresses(self, name: str, pointer: Any, offsets: Any) -> Any:
        builder = self.code.builder
        moved = builder.mul(offsets, splat(offsets.type, bytes_per_element(name)))
        numbers = builder.add(self.spread(builder.ptrtoint(pointer, I64)), moved)
        return builder.inttoptr(numbers, ir.VectorType(POINTER, self.count))

    def gather(self, name: str, pointer: Any, offsets: Any) -> Any:
        """Offsets often lie close together, as those of an interpolation or a reflection do."""
        code, builder, type = self.code, self.code.builder, self.type(name)
        if self.count * bytes_per_element(name) not in _PERMUTED_BYTES or self.count > 16:
            return self._gather_apart(name, pointer, offsets)
        reach, result = _NEARBY_VECTORS * self.count, code.local(type)
        lowest = Number(code, builder.extract_element(offsets, I32(0))) - reach
        places = builder.sub(offsets, self.spread(value_of(lowest)))
        places = builder.select(self.mask, places, splat(places.type, reach))
        is_near = builder.icmp_unsigned("<", places, splat(places.type, 2 * reach))
        are_near = code.intrinsic("vector.reduce.and", [is_near.type], I1, is_near)
        with builder.if_else(are_near) as (nearby, apart):
            with nearby:
                start = code.moved(pointer, lowest * bytes_per_element(name))
                builder.store(self._gather_nearby(name, start, places), result)
            with apart:
                builder.store(self._gather_apart(name, pointer, offsets), result)
        return builder.load(result, typ=type)

    def _gather_nearby(self, name: str, pointer: Any, places: Any) -> Any:
        """The places are small. Nothing is read before the least of them, or after the greatest."""
        code, builder, type = self.code, self.code.builder, self.type(name)
        size, result = bytes_per_element(name), code.local(type)
        short = builder.trunc(places, self.type("i16"))
        least, most = (
            Number(
                code, builder.zext(code.intrinsic(f, [short.type], short.type.element, short), I64)
            )
            for f in ("vector.reduce.umin", "vector.reduce.umax")
        )
        places = builder.trunc(places, self.type(f"i{8 * size}"))
        with code.count(least, most + 1, self.count) as first:
            lanes = Lanes(code, self.count, most + 1 - first)
            vector, picked = lanes.load(name, code.moved(pointer, first * size), 1), splat(type, 0)
            within = builder.sub(
                places, self.spread(builder.trunc(value_of(first), places.type.element))
            )
            # LLVM makes one instruction of these.
            for lane in map(I32, range(self.count)):
                element = builder.extract_element(vector, builder.extract_element(within, lane))
                picked = builder.insert_element(picked, element, lane)
            is_here = builder.icmp_unsigned("<", within, splat(within.type, self.count))
            builder.store(builder.select(is_here, picked, builder.load(result, typ=type)), result)
        return builder.load(result, typ=type)

    def _gather_apart(self, name: str, pointer: Any, offsets: Any) -> Any:
        type, at = self._in_memory(name), self._addresses(name, pointer, offsets)
        raw = self.code.intrinsic(
            "masked.gather", [type, at.type], type, at, self.mask, splat(type, 0)
        )
        return self._from_memory(raw, name)

    def load(self, name: str, pointer: Any, stride: Index) -> Any:
        code, builder, type = self.code, self.code.builder, self._in_memory(name)
        if stride == 0 or self.count == 1:
            raw = self.spread(builder.load(pointer, typ=type.element, align=1))
        elif stride == 1 and self.active is None:
            raw = builder.load(pointer, typ=type, align=1)
        elif stride == 1:
            raw = self._masked_load(type, pointer, self.mask)
        elif not isinstance(stride, int):
            return self._load_at_any_stride(name, pointer, stride)
        elif stride == -1:
            backwards = range(self.count - 1, -1, -1)
            start = code.moved(pointer, (1 - self.count) * bytes_per_element(name))
            raw = self._masked_load(type, start, shuffled(code, self.mask, self.mask, backwards))
            raw = shuffled(code, raw, raw, backwards)
        elif is_dense(stride, bytes_per_element(name)):
            length, mask = self.count * stride, self._spaced(self.mask, stride)
            wide = self._masked_load(ir.VectorType(type.element, length), pointer, mask)
            raw = shuffled(code, wide, wide, range(0, length, stride))
        else:
            return self._gather_apart(name, pointer, self.ramp(0, stride))
        return self._from_memory(raw, name)

    def _spaced(self, vector: Any, stride: int) -> Any:
        """Puts zeros between the lanes."""
        places = [self.count if i % stride else i // stride for i in range(self.count * stride)]
        return shuffled(self.code, vector, splat(vector.type, 0), places)

    def _load_at_any_stride(self, name: str, pointer: Any, stride: Index) -> Any:
        """An axis that may broadcast mostly does not."""
        code, builder = self.code, self.code.builder
        result = code.local(self.type(name))
        with builder.if_else(code.compare(stride, "==", 1)) as (dense, apart):
            with dense:
                builder.store(self.load(name, pointer, 1), result)
            with apart:
                builder.store(self._gather_apart(name, pointer, self.ramp(0, stride)), result)
        return builder.load(result, typ=self.type(name))

    def store(self, value: Any, pointer: Any, stride: Index) -> None:
        code, element = self.code, value.type.element
        if isinstance(element, ir.IntType) and element.width < 8:
            value = code.builder.zext(value, self.type("i8"))
        if self.count == 1 or (stride == 1 and self.active is None):
            code.builder.store(value, pointer, align=1)
        elif isinstance(stride, int) and is_dense(stride, bytes_per_element(name_of(element))):
            value, mask = (self._spaced(each, stride) for each in (value, self.mask))
            code.intrinsic("masked.store", [value.type, POINTER], VOID, value, pointer, mask)
        else:
            at = self._addresses(name_of(value.type.element), pointer, self.ramp(0, stride))
            code.intrinsic(
                "masked.scatter", [value.type, at.type], ir.VoidType(), value, at, self.mask
            )


def _transposed(code: Code, rows: list[Any], group: int) -> list[Any]:
    """Shuffles are cheapest inside groups of 16 bytes. So those come first, then whole groups."""
    width, half = len(rows), group // 2
    for _ in range(group.bit_length() - 1):
        rows = [
            shuffled(
                code,
                rows[first := row - row % group + row % group // 2],
                rows[first + half],
                [
                    i - i % group + i % group // 2 + row % 2 * half + i % 2 * width
                    for i in range(width)
                ],
            )
            for row in range(width)
        ]
    while group < width:
        rows = [
            shuffled(
                code,
                rows[row & ~group],
                rows[row | group],
                [(i & ~group | row & group) + bool(i & group) * width for i in range(width)],
            )
            for row in range(width)
        ]
        group *= 2
    return rows


def transposer(module: Any, element_bytes: int, width: int) -> Any:
    """`void(to, its stride, from, its stride, rows, columns)`. It writes rows of the full width."""
    if (name := f"transpose.{element_bytes}.{width}") in module.globals:
        return module.globals[name]
    code = Code(module, name, (POINTER, I64, POINTER, I64, I64, I64))
    to, to_stride, source, stride, rows, columns = code.arguments
    type, whole = (
        {4: "f32", 8: "f64"}.get(element_bytes, f"i{8 * element_bytes}"),
        Lanes(code, width),
    )
    with code.builder.if_then(code.compare(code.least(rows, columns), "<", width), likely=False):
        # Through whole squares on the stack, so that the shuffles are written once.
        row_bytes = width * element_bytes
        square = code.local(scalar_type(type), width * width)
        with code.count(0, width) as row:
            at = code.moved(source, code.least(row, rows - 1) * stride)
            part = Lanes(code, width, columns).load(type, at, 1)
            whole.store(part, code.moved(square, row * row_bytes), 1)
        code.call(code.function, square, row_bytes, square, row_bytes, width, width)
        with code.count(0, columns) as row:
            part = whole.load(type, code.moved(square, row * row_bytes), 1)
            whole.store(part, code.moved(to, row * to_stride), 1)
        code.builder.ret_void()
    # The rows below come next, and are more streams than the processor would follow.
    for row in range(width, 2 * width):
        code.prefetch(code.moved(source, stride * row))
    given = [whole.load(type, code.moved(source, stride * row), 1) for row in range(width)]
    for row, value in enumerate(
        _transposed(code, given, min(_SHUFFLE_BYTES // element_bytes, width))
    ):
        whole.store(value, code.moved(to, to_stride * row), 1)
    return code.finish()
