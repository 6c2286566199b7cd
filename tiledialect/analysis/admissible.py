"""Which bindings of the symbols a function admits."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.calls import enclosing_function
from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.valid_shapes import ValidShapes, stated_valid
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import DimsAttr
from tiledialect.geometry import Shape
from tiledialect.indices import IndexValue, names_values
from tiledialect.limits import MAX_INTEGER, MAX_NARROWING_WORK, MAX_VALID_SYMBOLS
from tiledialect.ops import AssembleOp, MoveOp, ViewOp
from tiledialect.symbolic.expr import (
    Binary,
    Dim,
    Dims,
    Expr,
    ExprError,
    Interval,
    Operand,
    Ranges,
    Sum,
    bounds,
    clip,
    constants,
    linear_terms,
    substitute,
)
from tiledialect.tensors import shape_of, static_shape


class Fit(NamedTuple):
    """A binding is admissible only if `0 <= entry <= room`."""

    entry: Dim
    room: Dim


def _fits_of_divisors(dims: Iterable[Dim]) -> Iterator[Fit]:
    for dim in dims:
        if isinstance(dim, Binary) and dim.operator != "*":
            yield Fit(dim.operands[1] - 1, dim.operands[1] - 1)
        if isinstance(dim, Expr):
            yield from _fits_of_divisors(dim.operands)


def _fits_of_value(value: SSAValue, valids: ValidShapes) -> Iterator[Fit]:
    if (valid := stated_valid(value)) is not None:
        yield from map(Fit, valid, valids.shape(value))
        yield from _fits_of_divisors(valid)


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
    if op.indices:
        return
    offset, stated = op.offset.data, op.stated_valid
    yield from [Fit(start, start) for start in offset if isinstance(start, Expr)]
    yield from _fits_of_divisors(offset)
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
        if not names_values(fit)
        and (bounds(fit.entry)[0] < 0 or bounds(fit.entry)[1] > bounds(fit.room)[0])
    ]


def _narrowed(name: str, fit: Fit, ranges: Ranges) -> Interval:
    names = [n for dim in fit if isinstance(dim, Expr) for n in dim.symbols]
    near = {other: ranges[other] for other in names if other in ranges}

    def possible(lo: float, hi: float) -> bool:
        trial = near | {name: (lo, hi)}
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
        # Leaving a long entry out only makes the ranges wider.
        if (
            isinstance(entry := fit.entry, Expr)
            and entry.size * len(entry.symbols) <= MAX_NARROWING_WORK
        ):
            for name in sorted(entry.symbols):
                ranges[name] = _narrowed(name, fit, ranges)
    return ranges


def _never_negative(op: Operation) -> list[tuple[Dim, tuple[SSAValue, ...]]]:
    """The offsets and sizes of an op that name values, each with the op's `index` operands."""
    if type(op) is EmptyOp:
        return [(Operand(0), (size,)) for size in op.operands]
    if not isinstance(op, MoveOp) or not (indices := tuple(op.indices)):
        return []
    entries = [each.data for each in op.properties.values() if isinstance(each, DimsAttr)]
    return [(dim, indices) for dims in entries for dim in dims if isinstance(dim, Expr)]


def least_indices(ops: Iterable[Operation]) -> dict[SSAValue, int]:
    """Lower bounds of `index` values: with `%t + 2` as an offset, `%t` is at least -2.

    Only an op in the value's own block counts, since it runs whenever the value is made.
    """
    sizes, least = Sizes(), dict[SSAValue, int]()
    for block, (entry, indices) in {
        (op.parent, each) for op in ops for each in _never_negative(op)
    }:
        values: dict[Dim, Dim] = {Operand(i): sizes.index(value) for i, value in enumerate(indices)}
        with suppress(ExprError):
            dim = substitute(entry, lambda leaf: values.get(leaf, leaf))  # noqa: B023
            (leaf, factor), *others = linear_terms(dim)
            if isinstance(leaf, IndexValue) and leaf.lo == -inf and factor > 0 and not others:
                owner = leaf.value.owner
                if block is (owner if isinstance(owner, Block) else owner.parent):
                    bound = -((dim.constant if isinstance(dim, Sum) else 0) // factor)
                    least[leaf.value] = max(bound, least.get(leaf.value, bound))
    return least


class Extents:
    """The largest valid shape that each value of static shape has at any admissible binding."""

    def __init__(self, valids: ValidShapes) -> None:
        self.valids = valids
        self._ranges: dict[FuncOp | None, Ranges] = {None: {}}
        self._largest: dict[tuple[Dims, Shape, FuncOp | None], Shape] = {}

    @staticmethod
    def of(module: Operation) -> "Extents":
        """With valid shapes that hold at the admissible bindings, and are simpler for it."""
        valids = ValidShapes(MAX_VALID_SYMBOLS)
        for value, least in least_indices(all_ops(module)).items():
            valids.assume_at_least(value, least)
        return Extents(valids)

    def __getitem__(self, value: SSAValue) -> Shape | None:
        shape = static_shape(value)
        return None if shape is None else self.largest(self.valids[value], shape, value)

    def largest(self, valid: Dims, shape: Shape, near: SSAValue) -> Shape:
        if valid == shape:
            return shape
        function = self._function(near) if constants(valid) is None else None
        if (key := (valid, shape, function)) not in self._largest:
            ranges = self._ranges_in(function)
            most = [bounds(entry, ranges)[1] for entry in valid]
            self._largest[key] = tuple([int(max(size, 0)) for size in map(min, most, shape)])
        return self._largest[key]

    def ranges(self, value: SSAValue) -> Ranges:
        """The ranges of the symbols in the function around `value`."""
        return self._ranges_in(self._function(value))

    def _function(self, value: SSAValue) -> FuncOp | None:
        op = value.owner.first_op if isinstance(value.owner, Block) else value.owner
        return None if op is None else enclosing_function(op)

    def _ranges_in(self, function: FuncOp | None) -> Ranges:
        if function is not None and function not in self._ranges:
            self._ranges[function] = symbol_ranges(fits_of(function, self.valids))
        return self._ranges[function]
