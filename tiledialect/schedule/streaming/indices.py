"""Derives from the indices alone where a mask hides all the elements in a box of a tensor.

A condition is an expression over the box's corners, and holds where that is at least 0. So `min`
is "and", and `max` is "or". For `j <= i ? 0 : -inf` on rows `a` to `b` and columns `c` to `d`,
the elements are 0 if `a - d`, and -inf if `c - b - 1`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import permutations, product
from math import inf, isnan
from sys import float_info
from typing import NamedTuple, TypeAlias

from xdsl.dialects import tensor
from xdsl.dialects.builtin import IndexType, i1, i32, i64
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue

from tiledialect.analysis.structure import as_structured
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.geometry.iteration import Index
from tiledialect.interfaces import Untileable
from tiledialect.ops import ReshapeOp, ViewOp
from tiledialect.schedule.streaming.formulas import FLOAT_CASTS, number_of
from tiledialect.schedule.tileable import Tileable
from tiledialect.symbolic.expr import Dim, ExprError, bounds, maximum, minimum
from tiledialect.symbolic.products import matching_axes
from tiledialect.tensors import element_bits, is_tensor
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.structured import STRUCTURED
from tiledialect.upstream.syntax.scalar import predicate_of

NEVER = -1
# This holds the first and the last index, or the least and the greatest value.
Range: TypeAlias = tuple[Dim, Dim]
# A mask of this number or less stands for -inf.
LOW = -1e4
_DEEPEST = 48
# Every float type holds such integers exactly, and no index times one of these factors wraps.
_EXACT, _LARGEST_FACTOR = 16, 2**20
# A few roundings, even in bf16, change a number by less than this share.
_SLACK = 2**-5
_LARGEST = {"f16": 65504.0, "bf16": 2.0**128 - 2.0**120, "f32": 2.0**128 - 2.0**104}
_FOLDS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("addf", "addi"), operator.add),
    **dict.fromkeys(("subf", "subi"), operator.sub),
    **dict.fromkeys(("mulf", "muli", "andi"), operator.mul),
    **dict.fromkeys(("extui", "extsi", "uitofp", "sitofp", "index_cast"), operator.pos),
    "negf": operator.neg,
    "xori": operator.ne,
    "ori": max,
}
_ON_CONDITIONS = ("andi", "ori", "xori", "extui", "uitofp")


class Known(NamedTuple):
    """Holds what is known of all the elements in a box."""

    numbers: dict[float, Dim]
    """Maps a number to the condition under which all equal it. From `LOW` down it is a bound."""
    range: Range | None = None
    extent: tuple[float, float] = -inf, inf
    """All finite floats in the box lie between these two."""

    def when(self, number: float) -> Dim:
        return self.numbers.get(number, NEVER)

    @property
    def constant(self) -> float | None:
        return next((n for n, when in self.numbers.items() if bounds(when)[0] >= 0), None)


def _known(cases: Iterable[tuple[float, Dim]], range: Range | None = None) -> Known:
    numbers: dict[float, Dim] = {}
    for number, when in cases:
        if bounds(when)[1] >= 0 and not isnan(number):
            when = 0 if bounds(when)[0] >= 0 else when
            numbers[number] = either(numbers.get(number, NEVER), when)
    return Known(numbers, range)


def either(*conditions: Dim) -> Dim:
    open_ones = [each for each in conditions if bounds(each)[1] >= 0]
    return 0 if any(bounds(each)[0] >= 0 for each in open_ones) else maximum(*open_ones or [NEVER])


def both(*conditions: Dim) -> Dim:
    open_ones = [each for each in conditions if bounds(each)[0] < 0]
    return NEVER if any(bounds(each)[1] < 0 for each in open_ones) else minimum(*open_ones or [0])


def _compared(predicate: str, a: Range, b: Range) -> Known:
    if predicate[0] == "u" and min(bounds(a[0])[0], bounds(b[0])[0]) < 0:
        return Known({})
    below, at_most, at_least, above = b[0] - a[1] - 1, b[0] - a[1], a[0] - b[1], a[0] - b[1] - 1
    equal, apart = both(at_most, at_least), either(below, above)
    true, false = {
        "lt": (below, at_least),
        "le": (at_most, above),
        "gt": (above, at_most),
        "ge": (at_least, below),
        "eq": (equal, apart),
        "ne": (apart, equal),
    }[predicate[-2:]]
    return _known([(1, true), (0, false)])


def _range(name: str, a: Range, b: Range = (0, 0)) -> Range | None:
    factor = b[0] if isinstance(b[0], int) and b[0] == b[1] and abs(b[0]) < _LARGEST_FACTOR else 0
    if name in ("addi", "subi"):
        return (a[0] + b[0], a[1] + b[1]) if name == "addi" else (a[0] - b[1], a[1] - b[0])
    if name == "muli" and factor:
        return (a[0] * factor, a[1] * factor) if factor > 0 else (a[1] * factor, a[0] * factor)
    if name == "muli" and isinstance(a[0], int) and a[0] == a[1] != 0 and b[0] != b[1]:
        return _range(name, b, a)
    if factor > 0 and (
        name == "floordivsi" or (name in ("divsi", "divui") and bounds(a[0])[0] >= 0)
    ):
        return a[0] // factor, a[1] // factor
    if name in ("minsi", "maxsi"):
        pick = minimum if name == "minsi" else maximum
        return pick(a[0], b[0]), pick(a[1], b[1])
    if name == "absi":
        return maximum(a[0], -a[1], 0), maximum(-a[0], a[1])
    return a if name in ("index_cast", "extsi", "trunci") else None


def _folded(op: Operation, operands: Sequence[Known]) -> Iterable[tuple[float, Dim]]:
    name, predicate = op.name.partition(".")[2], predicate_of(op)
    rule = getattr(operator, predicate[-2:], None) if predicate else _FOLDS.get(name)
    is_on_conditions = op.operands[0].type == i1
    if rule is None or not (
        predicate in ("eq", "ne") or is_on_conditions == (name in _ON_CONDITIONS)
    ):
        return
    for case in product(*[each.numbers.items() for each in operands]):
        numbers, conditions = zip(*case, strict=True)
        small = [n for n in numbers if abs(n) <= _EXACT and n % 1 == 0]
        is_exact = all(n in small or abs(n) == inf for n in numbers)
        is_exact &= not (name == "cmpi" and predicate[0] == "u" and min(numbers) < 0)
        # One operand decides the other cases.
        is_exact &= name not in ("andi", "ori") or set(numbers) == {int(name == "andi")}
        result = float(rule(*numbers))
        scales_mask = name == "mulf" and len(small) + sum(n <= LOW for n in numbers) == 2
        if (is_exact and (abs(result) <= _EXACT or abs(result) == inf)) or (
            scales_mask and (result == 0 or result <= LOW)
        ):
            yield result, both(*conditions)


def _finite(extent: tuple[float, float], type: Attribute) -> tuple[float, float]:
    largest = _LARGEST.get(type.name, float_info.max)
    return min(max(extent[0], -largest), largest), min(max(extent[1], -largest), largest)


def _extent(op: Operation, operands: Sequence[Known]) -> tuple[float, float]:
    extents = [
        _finite(known.extent, v.type) for known, v in zip(operands, op.operands, strict=True)
    ]
    name, ends = op.name.partition(".")[2], list[float]()
    if name == "tanh":
        ends = [-1, 1]
    elif op.name in FLOAT_CASTS or name == "select":
        ends = [end for extent in extents[-2:] for end in extent]
    elif name in ("addf", "subf", "mulf", "negf"):
        ends = [_FOLDS[name](*corner) for corner in product(*extents)]
    elif name == "divf" and extents[1][0] > 0:
        ends = [a / b for a, b in product(*extents)]
    return min(ends, default=-inf), max(ends, default=inf)


def _absorbed(op: Operation, operands: Sequence[Known]) -> Iterable[tuple[float, Dim]]:
    """Yields the results that one operand decides alone."""
    name, type = op.name.partition(".")[2], op.results[0].type
    if name == "select":
        for truth, chosen in ((1, operands[1]), (0, operands[2])):
            yield from ((n, both(operands[0].when(truth), at)) for n, at in chosen.numbers.items())
        yield from ((n, both(at, operands[2].when(n))) for n, at in operands[1].numbers.items())
    elif name in ("andi", "ori") and type == i1:
        yield from ((n, each.when(n)) for each in operands for n in [int(name == "ori")])
    elif name == "addf":
        # A finite mask hides only a score that is known not to outweigh it.
        for mask, score in permutations(operands):
            most = _finite(score.extent, type)[1]
            for number, at in mask.numbers.items():
                if (bound := (number + most + abs(most) * _SLACK) * (1 - _SLACK)) <= LOW:
                    yield bound, at
    elif name in ("mulf", "divf") and 0 < (operands[1].constant or 0) < inf:
        factor = (operands[1].constant or 1) ** (1 if name == "mulf" else -1)
        low = [(n * factor, at) for n, at in operands[0].numbers.items() if n <= LOW]
        yield from ((n, at) for n, at in low if n == -inf or (n <= LOW and factor <= 1))
    elif op.name in FLOAT_CASTS:
        is_wide = element_bits(type) >= 16
        yield from operands[0].numbers.items() if is_wide else ()


class Elements:
    """Works out what is known of a box of a tensor, and remembers it."""

    def __init__(self, valids: ValidShapes) -> None:
        self._valids, self._known = valids, dict[object, Known]()

    def whole(self, value: SSAValue) -> Known:
        if not is_tensor(value):
            return self._scalar(value, {}, (), 0)
        return self._tensor(value, tuple([(0, n - 1) for n in self._valids.shape(value)]), 0)

    def in_body(
        self, op: Tileable, value: SSAValue, loops: Sequence[Range], depth: int = 0
    ) -> Known:
        """Tells what is known of a scalar in the op's body while its loops are in these ranges."""

        def along(index: Index | None, size: Dim) -> Range:
            if index is None:
                return 0, size - 1
            first, last = (sum(loops[i][end] * n for i, n in index.terms) for end in (0, 1))
            return first + index.constant, last + index.constant

        arguments = op.op.regions[0].block.args[: op.space.destinations[0]]
        given: dict[SSAValue, Known] = {
            argument: self._tensor(operand, tuple(map(along, access, shape)), depth + 1)
            for argument, operand, access, shape in zip(
                arguments, op.op.operands, op.space.operands, op.shapes, strict=False
            )
            if argument.first_use is not None
        }
        return self._scalar(value, given, loops, depth)

    def _tensor(self, value: SSAValue, box: tuple[Range, ...], depth: int) -> Known:
        if not is_tensor(value):
            return self._scalar(value, {}, (), depth)
        if (value, box) not in self._known:
            self._known[value, box] = Known({})
            if isinstance(value, OpResult) and depth < _DEEPEST and self._valids.is_full(value):
                with suppress(ExprError, Untileable):
                    self._known[value, box] = self._made(value, box, depth)
        return self._known[value, box]

    def _made(self, value: OpResult, box: tuple[Range, ...], depth: int) -> Known:
        op, valids = value.op, self._valids
        if isinstance(op, ViewOp):
            moved = [(a + n, b + n) for (a, b), n in zip(box, valids.offset(op), strict=True)]
            return self._tensor(op.source, tuple(moved), depth + 1)
        if isinstance(op, ReshapeOp | tensor.CastOp):
            shape = valids.shape(op.operands[0])
            ranges: list[Range] = [(0, size - 1) for size in shape]
            for sources, results in matching_axes(shape, valids.shape(value)):
                if len(sources) == 1 == len(results):
                    ranges[sources[0]] = box[results[0]]
            return self._tensor(op.operands[0], tuple(ranges), depth + 1)
        if op.name not in STRUCTURED:
            return self._number(value) or Known({})
        tileable = Tileable.of(op, valids)
        if set(tileable.space.kinds) - {"parallel"}:
            return Known({})
        axes = {
            index and index.loop: n for n, index in enumerate(tileable.space.results[value.index])
        }
        loops = [box[axes[loop]] for loop in range(len(tileable.sizes))]
        return self.in_body(tileable, as_structured(op).yielded[value.index], loops, depth)

    def _number(self, value: SSAValue) -> Known | None:
        if (number := number_of(value)) is None:
            return None
        is_index = isinstance(number, int) and value.type != i1 and abs(number) < 2**40
        known = _known([(number, 0)], (int(number), int(number)) if is_index else None)
        return known if isnan(number) else known._replace(extent=(number, number))

    def _scalar(
        self, value: SSAValue, known: dict[SSAValue, Known], loops: Sequence[Range], depth: int
    ) -> Known:
        if value not in known:
            known[value] = self._number(value) or Known({})
            if not known[value].numbers and depth < _DEEPEST:
                with suppress(ExprError):
                    known[value] = self._computed(value, known, loops, depth)
        return known[value]

    def _computed(
        self, value: SSAValue, known: dict[SSAValue, Known], loops: Sequence[Range], depth: int
    ) -> Known:
        op = value.owner
        around = op.parent_op()
        if (around is None or around.name not in STRUCTURED) and value.type != i1:
            if (size := self._valids.integer(value)) is not None:
                return Known({}, (size, size))
        if isinstance(op, Block) or not op.name.startswith(("arith.", "math.", "linalg.index")):
            return Known({})
        if op.name == "linalg.index":
            return Known({}, loops[integer(op, "dim")])
        operands = [self._scalar(each, known, loops, depth + 1) for each in op.operands]
        ranges = [each.range for each in operands if each.range is not None]
        if not operands or op.results[1:]:
            return Known({})
        if op.name == "arith.select" and (truth := operands[0].constant) is not None:
            return operands[1 if truth else 2]
        if op.name == "arith.cmpi" and len(ranges) == 2:
            return _compared(predicate_of(op), *ranges)
        found = (
            _range(op.name.partition(".")[2], *ranges[:2]) if len(ranges) == len(operands) else None
        )
        is_wide = value.type in (i64, IndexType()) or (
            value.type == i32
            and found
            and -(2**31) <= bounds(found[0])[0] <= bounds(found[1])[1] < 2**31
        )
        cases = [*_folded(op, operands), *_absorbed(op, operands)]
        return _known(cases, found if is_wide else None)._replace(extent=_extent(op, operands))
