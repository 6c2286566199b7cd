"""Which bindings of the symbols a function admits."""

from collections.abc import Iterable, Iterator
from math import inf
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tiledialect.expr import Dim, Dims, Expr, Interval, Ranges, bounds, clip
from tiledialect.limits import MAX_INTEGER
from tiledialect.ops import AssembleOp, ViewOp
from tiledialect.tensors import shape_of
from tiledialect.valid_shapes import ValidShapes, stated_valid


class Fit(NamedTuple):
    """A binding is admissible only if `0 <= entry <= room`."""

    entry: Dim
    room: Dim


def _fits_of_value(value: SSAValue, valids: ValidShapes) -> Iterable[Fit]:
    valid = stated_valid(value)
    return () if valid is None else map(Fit, valid, valids.shape(value))


def _fits_of_box(offset: Dims, valid: Dims, tensor: Dims) -> Iterator[Fit]:
    for start, entry, size in zip(offset, valid, tensor, strict=False):
        if isinstance(start, int) and isinstance(size, int):
            yield Fit(entry, max(size - start, 0))
        else:
            yield Fit((start + entry) * clip(entry, 0, 1), size)


def may_overhang(op: AssembleOp) -> bool:
    """Whether the tile, padding included, is not known to lie inside the destination."""
    tile, destination = shape_of(op.operands[0]), shape_of(op.results[0])
    if tile is None or destination is None:
        return True
    return not all(
        isinstance(start, int) and size is not None and room is not None and start + size <= room
        for start, size, room in zip(op.offset.data, tile, destination, strict=True)
    )


def _fits_of_op(op: Operation, valids: ValidShapes) -> Iterator[Fit]:
    if "valid" in op.properties or op.attributes:
        for result in op.results:
            yield from _fits_of_value(result, valids)
    if type(op) is not ViewOp and type(op) is not AssembleOp:
        return
    offset, stated = op.offset.data, op.stated_valid
    yield from [Fit(start, MAX_INTEGER) for start in offset if isinstance(start, Expr)]
    if isinstance(op, ViewOp):
        if stated is not None:
            yield from _fits_of_box(offset, stated, valids.shape(op.source))
        return
    if stated is not None:
        yield from map(Fit, stated, valids.shape(op.tile))
    if may_overhang(op):
        yield from _fits_of_box(offset, valids.written(op), valids.shape(op.result))


def fits_of(function: FuncOp, valids: ValidShapes) -> list[Fit]:
    """What the arguments, and the ops that always run, demand of the symbols."""
    assert function.body.first_block is not None
    fits = [fit for argument in function.args for fit in _fits_of_value(argument, valids)]
    for op in function.body.first_block.ops:
        fits += _fits_of_op(op, valids)
    return [
        fit
        for fit in dict.fromkeys(fits)
        if bounds(fit.entry)[0] < 0 or bounds(fit.entry)[1] > bounds(fit.room)[0]
    ]


def _narrowed(name: str, fit: Fit, ranges: Ranges) -> Interval:
    def possible(lo: float, hi: float) -> bool:
        trial = {**ranges, name: (lo, hi)}
        least, most = bounds(fit.entry, trial)
        return most >= 0 and least <= bounds(fit.room, trial)[1]

    lo, hi = ranges.get(name, (0, inf))
    if not possible(lo, hi):
        return lo, hi
    if not possible(top := int(min(hi, MAX_INTEGER)), hi):
        good, bad = int(lo), top
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if possible(middle, hi) else (good, middle)
        hi = good
    if not possible(lo, lo):
        bad, good = int(lo), int(min(hi, MAX_INTEGER))
        while good - bad > 1:
            middle = (good + bad) // 2
            bad, good = (bad, middle) if possible(lo, middle) else (middle, good)
        lo = good
    return lo, hi


def symbol_ranges(fits: Iterable[Fit]) -> Ranges:
    """For each symbol, a range outside of which no binding is admissible."""
    ranges: dict[str, Interval] = {}
    for fit in fits:
        for name in sorted(fit.entry.symbols if isinstance(fit.entry, Expr) else ()):
            ranges[name] = _narrowed(name, fit, ranges)
    return ranges
