"""Sums and extremes, and what is made of them: norms, softmax and pooling."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from math import inf
from typing import Any

import torch
from xdsl.dialects import math

from tiledialect.arithmetic.scalars import neutral
from tiledialect.pytorch.importing.arrays import Array, axis
from tiledialect.pytorch.importing.blocks import in_blocks
from tiledialect.pytorch.importing.builder import Builder, Purpose
from tiledialect.pytorch.importing.elements import Element, element_type, working
from tiledialect.pytorch.importing.rules import RULES, Call, rule, static
from tiledialect.pytorch.importing.sums import accumulator_type, block_for
from tiledialect.pytorch.nodes import name_of
from tiledialect.symbolic.expr import Dim, Dims, bounds
from tiledialect.symbolic.products import product
from tiledialect.target.cost import EXPENSIVE

_LANES = 64
# A chunk has about so many elements, and so many for each lane that its partial results are few.
_CHUNK, _LEAST_STEPS = 2**14, 16
# A softmax of so few and so long rows gains more from lanes than it could from streaming.
_FEW_ROWS, _LONG_ROW = 4, 2**12
_NARROW_BLOCK = 16


def _along(x: Array, dim: int | Iterable[int] | None) -> list[int]:
    dims = [dim] if isinstance(dim, int) else list(dim or range(x.rank))
    return sorted(set(map(x.position_of, dims)))[: x.rank]


def _count(x: Array, over: Sequence[int]) -> Dim:
    return product(x.shape[each] for each in over)


def _kept(x: Array, over: Sequence[int]) -> Dims:
    return tuple([1 if i in over else size for i, size in enumerate(x.shape)])


def combined(
    builder: Builder, name: str, x: Array, over: Sequence[int], dtype: torch.dtype | None = None
) -> Array:
    """Keeps the axes. The result has the accumulator's type, by default the working type."""
    dtype = dtype or working(x.dtype)
    if _count(x, over) == 1:
        return x.to(dtype)
    start = Array.number(1 if name == "mul" else neutral(name, element_type(dtype)), dtype)
    block = None
    if name == "add" and x.dtype == torch.float64:
        # There is no wider type for a sum of f64, so it is taken in blocks.
        block = block_for(builder, dtype, [x.shape[each] for each in over])
    elif (name, dtype) == ("add", torch.float64) and working(x.dtype) != x.dtype:
        # A few 16-bit floats lose nothing in f32, so only their sum has to be widened.
        block = _NARROW_BLOCK if builder.purpose is Purpose.CPU else None
    return builder.reduced(lambda total, e: total.binary(name, e), start, over, x, block=block)


def _in_chunks(
    builder: Builder, name: str, x: Array, over: Sequence[int], dtype: torch.dtype | None
) -> Array:
    """Leaves the last axis. Partial results along the first long one are work for the threads."""
    along = next((each for each in over if x.shape[each] != 1), over[-1])
    size, lanes, inner = x.shape[along], x.shape[-1], [each for each in over if each > along]
    if builder.purpose is not Purpose.CPU or bounds(lanes)[1] > _CHUNK // _LEAST_STEPS:
        return combined(builder, name, x, over, dtype)
    if bounds(_count(x, inner))[1] >= _LEAST_STEPS:
        # Uncut, it leaves no rest, so the ops before it can be tiled together with it.
        rows = combined(builder, name, x, inner, dtype)
        return combined(builder, name, rows, [along])
    # A power of two is the likeliest to leave no rest.
    length = 1 << int(_CHUNK // bounds(product(x.shape[along + 1 :]))[1]).bit_length()
    # To cut a size that varies, `x` is stored. The lanes of a single row are stored already.
    may_cut = isinstance(size, int) or x.shape[along + 1 :] == (_LANES,)
    if bounds(size)[1] < 2 * length or not may_cut:
        return combined(builder, name, x, over, dtype)
    later, results = [each + 1 for each in (along, *inner)], []
    for piece in in_blocks(builder, x, along, length):
        chunks = combined(builder, name, piece, later, dtype)
        results.append(builder.reshaped(combined(builder, name, chunks, [along]), _kept(x, over)))
    return _joined(builder, name, results)


def _joined(builder: Builder, name: str, results: Sequence[Array]) -> Array:
    def join(a: Array, b: Array) -> Array:
        return builder.pointwise(lambda a, b: a.binary(name, b), a.dtype, a, b)

    return reduce(join, results)


def _in_lanes(
    builder: Builder, name: str, x: Array, over: Sequence[int], dtype: torch.dtype | None = None
) -> Array:
    """Lanes hold different results, so where those are few, partial results come first."""
    last, outer = x.rank - 1, list(over[:-1])
    if last not in over:
        return combined(builder, name, x, over, dtype)
    row, is_for_cpu = x.shape[last], builder.purpose is Purpose.CPU
    if bounds(product(_kept(x, over)))[1] >= _LANES // 4:
        return combined(builder, name, x, over, dtype)
    if is_for_cpu and bounds(row)[0] >= _LANES and bounds(_count(x, outer))[0] >= _LANES // 4:
        rows = builder.reshaped(combined(builder, name, x, [last], dtype), x.shape[:last])
        return builder.reshaped(_in_lanes(builder, name, rows, outer, dtype), _kept(x, over))
    if isinstance(row, int) and row > _LANES and not row % _LANES and not is_for_cpu:
        pieces = [builder.reshaped(x, (*x.shape[:last], row // _LANES, _LANES))]
    elif _count(x, outer) != 1 and (not isinstance(row, int) or row <= _LANES or row % _LANES):
        return _in_lanes(builder, name, _in_chunks(builder, name, x, outer, dtype), [last], dtype)
    elif is_for_cpu and bounds(row)[1] >= 2 * _LANES:
        pieces = in_blocks(builder, x, last, _LANES)
    else:
        return combined(builder, name, x, over, dtype)
    lanes = [_in_chunks(builder, name, each, over, dtype) for each in pieces]
    results = [combined(builder, name, each, [x.rank]) for each in lanes]
    return builder.reshaped(_joined(builder, name, results), _kept(x, over))


def total(
    builder: Builder, x: Array, over: Sequence[int], dtype: torch.dtype | None = None
) -> Array:
    dtype = dtype or accumulator_type(builder, x.dtype, _count(x, over))
    return _in_lanes(builder, "add", x, over, dtype)


def summed(builder: Builder, x: Array, along: int) -> Array:
    """In one op, as the sum of a softmax has to be if it is to stream, and in the working type."""
    dtype = working(x.dtype)
    if (
        builder.purpose is not Purpose.CPU
        or accumulator_type(builder, x.dtype, x.shape[along]) == dtype
    ):
        return combined(builder, "add", x, [along])
    # Only the sum of each few terms is widened, since widening each would slow attention down.
    zero = Array.number(0, torch.float64)
    return builder.reduced(Element.__add__, zero, [along], x, block=_NARROW_BLOCK).to(dtype)


def _average(
    builder: Builder, sums: Array, count: Dim, dtype: torch.dtype, correction: float = 0
) -> Array:
    def divided(total: Element, count: Element) -> Element:
        return total / ((count - correction).binary("maximum", 0) if correction else count)

    return builder.pointwise(divided, dtype, sums, Array.number(count, sums.dtype), cost=EXPENSIVE)


def as_result(call: Call, x: Array, dtype: torch.dtype | None = None) -> Array:
    return call.builder.reshaped(x.to(dtype or call.dtype), call.shape)


@rule("sum")
def _sum(call: Call, x: Array, dim: Any = None, keepdim: bool = False, **_: object) -> Array:
    return as_result(call, total(call.builder, x.to(call.dtype), _along(x, dim)))


@rule("mean")
def _mean(call: Call, x: Array, dim: Any = None, keepdim: bool = False, **_: object) -> Array:
    builder, over = call.builder, _along(x, dim)
    sums = total(builder, x.to(call.dtype), over)
    return as_result(call, _average(builder, sums, _count(x, over), working(call.dtype)))


def _best(builder: Builder, name: str, x: Array, over: Sequence[int]) -> Array:
    for each in over:
        builder.require_nonzero(x.shape[each], f"there is no {name} of no elements")
    return _in_lanes(builder, name, x, over)


def _reduce(name: str, call: Call, x: Array, dim: Any = None, *_: object, **__: object) -> Array:
    return as_result(call, _best(call.builder, name, x.to(call.dtype), _along(x, dim)))


RULES.update(dict.fromkeys(("amax", "max.default"), partial(_reduce, "maximum")))
RULES.update(dict.fromkeys(("amin", "min.default"), partial(_reduce, "minimum")))


@rule("prod")
def _product(call: Call, x: Array, dim: Any = None, keepdim: bool = False, **_: object) -> Array:
    builder, over = call.builder, _along(x, dim)
    # Eager multiplies in lanes, so a product in order could overflow where eager's does not.
    dtype = torch.float64 if call.dtype.is_floating_point else call.dtype
    return as_result(call, _in_lanes(builder, "mul", x.to(call.dtype), over, dtype))


@rule("any")
def _any(call: Call, x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    over = [] if dim == [] else _along(x, dim)
    return as_result(call, _in_lanes(call.builder, "maximum", x.to(torch.bool), over))


def _first_equal(
    builder: Builder, x: Array, best: Array, places: Array, over: Sequence[int]
) -> Array:
    def place(each: Element, best: Element, at: Element) -> Element:
        return (each.compare("eq", best) | each.compare("ne", each)).select(at, 2**63 - 1)

    return _in_lanes(
        builder, "minimum", builder.pointwise(place, torch.int64, x, best, places), over
    )


def _extreme(name: str, call: Call, x: Array, dim: int | None, keepdim: bool) -> list[Array]:
    """Returns the maximum or the minimum, and its index."""
    builder = call.builder
    x = builder.shared(builder.reshaped(x, (product(x.shape),)) if dim is None or not x.rank else x)
    (along,) = over = _along(x, dim or 0)
    best = _best(builder, name, x, over)
    places = Array.range(x.shape[along]).reindexed(x.shape, [axis(along)])
    index = _first_equal(builder, x, best, places, over)
    return [as_result(call, best, x.dtype), as_result(call, index, torch.int64)]


RULES["max.dim"], RULES["min.dim"] = partial(_extreme, "maximum"), partial(_extreme, "minimum")
RULES["argmax"] = lambda *arguments: _extreme("maximum", *arguments)[1]
RULES["argmin"] = lambda *arguments: _extreme("minimum", *arguments)[1]


def _moments(
    builder: Builder, x: Array, over: Sequence[int], dtype: torch.dtype, correction: float = 0
) -> tuple[Array, Array]:
    """The variance and the mean, computed in `dtype`."""
    # The mean of equal numbers must be that number, since a norm magnifies what it is off by.
    # On a GPU, f32 serves for 16-bit floats, since it adds thousands of equal ones exactly.
    is_exact = builder.purpose is Purpose.CPU or (
        builder.purpose is Purpose.GPU and x.dtype == torch.float32
    )
    sums, count = total(builder, x, over, torch.float64 if is_exact else None), _count(x, over)
    middle = builder.stored(_average(builder, sums, count, dtype))
    squares = builder.pointwise(lambda x, m: (d := x.to(dtype) - m) * d, dtype, x, middle)
    return _average(builder, total(builder, squares, over), count, dtype, correction), middle


@rule("var.correction std.correction var_mean.correction std_mean.correction")
def _spread(call: Call, x: Array, dim: Any, correction: Any, keepdim: bool) -> Array | list[Array]:
    builder, name = call.builder, name_of(call.node)
    (correction,) = static(1 if correction is None else correction)
    # Eager's kernel for the CPU computes in f64, and so holds the square of any f32.
    dtype = torch.float64 if builder.purpose is Purpose.CPU else working(x.dtype)
    spread, middle = _moments(builder, builder.shared(x), _along(x, dim), dtype, correction)
    if name.startswith("std"):
        spread = builder.pointwise(lambda v: v.call(math.SqrtOp), dtype, spread, cost=EXPENSIVE)
    spread = as_result(call, spread)
    return [spread, as_result(call, middle)] if "mean" in name else spread


@rule("native_layer_norm")
def _layer_norm(
    call: Call, x: Array, shape: Dims, weight: Array | None, bias: Array | None, eps: float
) -> list[Array]:
    builder, x, (eps,) = call.builder, call.builder.shared(x), static(eps)
    dtype = working(x.dtype)
    variance, middle = _moments(builder, x, range(x.rank - len(shape), x.rank), dtype)
    scale = builder.stored(
        builder.pointwise(lambda v: 1 / (v + eps).call(math.SqrtOp), dtype, variance)
    )
    normed = builder.pointwise(lambda x, m, s: (x - m) * s, dtype, x, middle, scale)
    for operand, formula in ((weight, Element.__mul__), (bias, Element.__add__)):
        normed = builder.pointwise(formula, dtype, normed, operand) if operand else normed
    return [normed, middle, scale]


def _has_few_long_rows(builder: Builder, x: Array, along: int) -> bool:
    is_long = along == x.rank - 1 and bounds(x.shape[along])[0] >= _LONG_ROW
    are_few = bounds(product(x.shape[:-1]))[1] <= _FEW_ROWS
    return is_long and are_few and builder.purpose is Purpose.CPU


def exponentials(
    builder: Builder, x: Array, along: int, rate: float = 1, in_lanes: bool = False
) -> tuple[Array, Array]:
    """Of `rate` times the distance from the greatest of each row, and that greatest."""

    def term(x: Element, top: Element) -> Element:
        return (x - top if rate == 1 else (x - top) * rate).call(math.ExpOp)

    top = (_in_lanes if in_lanes else combined)(builder, "maximum", x, [along])
    return builder.pointwise(term, top.dtype, x, top, cost=EXPENSIVE), top


@rule("_softmax _safe_softmax")
def _softmax(call: Call, x: Array, dim: int, _: object) -> Array:
    builder, x = call.builder, call.builder.shared(x.to(call.dtype) if x.rank else x.with_axes([0]))
    in_lanes = _has_few_long_rows(builder, x, along := x.position_of(dim))
    terms, top = exponentials(builder, x, along, in_lanes=in_lanes)
    terms = builder.stored(terms)
    whole = (
        total(builder, terms, [along]).to(top.dtype) if in_lanes else summed(builder, terms, along)
    )
    weights = builder.pointwise(Element.__truediv__, call.dtype, terms, whole, cost=EXPENSIVE)
    if name_of(call.node).startswith("_safe"):
        weights = unless_hidden(builder, top, weights)
    return as_result(call, weights)


def unless_hidden(builder: Builder, top: Array, x: Array) -> Array:
    """PyTorch's attention gives 0 for a row whose scores are all -inf."""
    return builder.pointwise(lambda m, x: m.compare("eq", -inf).select(0, x), x.dtype, top, x)


@rule("_log_softmax")
def _log_softmax(call: Call, x: Array, dim: int, _: object) -> Array:
    builder, x = call.builder, call.builder.shared(x.at_least_1d)
    in_lanes = _has_few_long_rows(builder, x, along := x.position_of(dim))
    terms, top = exponentials(builder, x, along, in_lanes=in_lanes)
    # The logarithm of a sum just above 1 is all in its last places, so no term may be lost.
    wide = torch.float64 if builder.purpose is Purpose.CPU else None
    whole = (_in_lanes if in_lanes else combined)(builder, "add", terms, [along], wide)
    logarithm = builder.pointwise(lambda s: s.call(math.LogOp), top.dtype, whole, cost=EXPENSIVE)
    return as_result(
        call, builder.pointwise(lambda x, m, s: x - m - s, call.dtype, x, top, logarithm)
    )
