"""How valid shapes pass through views, assembles and reshapes. Entries may be symbolic."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import inf, prod
from typing import NamedTuple

from tiledialect.geometry.aligned import axis_groups
from tiledialect.geometry.box import Shape, strides_of
from tiledialect.symbolic.bases import base_and_constant, distance
from tiledialect.symbolic.expr import (
    Binary,
    Clip,
    Dim,
    Dims,
    Expr,
    Extreme,
    bounds,
    ceildiv,
    clip,
    maximum,
    minimum,
)
from tiledialect.symbolic.order import at_most, not_negative
from tiledialect.symbolic.products import ratio

# Comparing each reach with each other takes quadratic time.
_MOST_COMPARED = 8


@lru_cache(maxsize=1 << 16)
def clamp(length: Dim, offset: Dim, size: Dim) -> Dim:
    """How much of the first `length` indices lies in `size` indices from `offset`."""
    if length - offset == size:
        return size
    if isinstance(offset, Expr) and isinstance(length, Expr):
        return _clamp_from_base(length, offset, size)
    return _clamped(length - offset, size)


def _clamp_from_base(length: Expr, offset: Expr, size: Dim) -> Dim:
    """A write of `n` elements at `t0` reaches `(t0 + n) * min(n, 1)`, which is `n` from `t0` on."""
    if isinstance(length, Extreme) and length.greatest:
        return maximum(*[clamp(each, offset, size) for each in length.operands])
    if isinstance(length, Binary) and length.operator == "*":
        for end, flag in (length.operands, length.operands[::-1]):
            if isinstance(flag, Clip) and (flag.lo, flag.hi) == (0, 1):
                if at_most(distance(offset, end), not_negative(flag.operand)):
                    return _clamped(distance(offset, end), size)
    return _clamped(distance(offset, length), size)


def _clamped(length: Dim, size: Dim) -> Dim:
    if length == size:
        return size
    if isinstance(size, int):
        return clip(length, 0, size)
    return minimum(clip(length, 0, None), size)


def clamp_valid(valid: Sequence[Dim], offset: Sequence[Dim], size: Sequence[Dim]) -> Dims:
    """The valid shape of a box read from a tensor."""
    return tuple(map(clamp, valid, offset, size))


def same_valid(one: Dims, other: Dims, shape: Dims) -> bool:
    """Whether two valid shapes surely agree wherever both fit `shape`."""
    origin = (0,) * len(shape)
    return one == other or clamp_valid(one, origin, shape) == clamp_valid(other, origin, shape)


class _Ramp(NamedTuple):
    """`max(floor, min(length, end) if length > start)`."""

    floor: int
    length: Dim
    start: int
    end: float


@lru_cache(maxsize=1 << 16)
def _ramp(valid: Expr, offset: int) -> _Ramp:
    """How far a write reaches: `(valid + offset) * min(valid, 1)`."""
    length, end = (valid.operand if isinstance(valid, Clip) else valid) + offset, valid.hi + offset
    if valid.lo > 0:
        return _Ramp(int(valid.lo) + offset, length, 0, end)
    return _Ramp(0, length, offset, end)


class Reach:
    """How far along one axis the writes so far have reached.

    Tiles cut from one run-time length are kept as spans of that length. Spans that touch merge,
    in whatever order they come, so the expression does not grow with the number of tiles.
    """

    def __init__(self) -> None:
        self.seamless: Dim = 0
        """Writes that each begin where the one before has ended reach this far from 0."""
        self._floor = 0
        self._spans: dict[Dim, set[tuple[int, float]]] = {}
        # For symbolic lengths at symbolic offsets: how far they reach from the base of the offset.
        self._by_base: dict[Dim, Reach] = {}

    def copy(self) -> "Reach":
        copy = Reach()
        copy.seamless, copy._floor = self.seamless, self._floor
        copy._by_base = {base: reach.copy() for base, reach in self._by_base.items()}
        copy._spans = {length: set(spans) for length, spans in self._spans.items()}
        return copy

    def add(self, valid: Dim, offset: Dim) -> None:
        if offset == self.seamless:
            self.seamless += valid
        if not isinstance(valid, int) and not isinstance(offset, int):
            base, shift = base_and_constant(offset)
            base, shift = (base, shift) if shift >= 0 else (offset, 0)
            self._by_base.setdefault(base, Reach()).add(valid, shift)
        elif not isinstance(valid, int):
            assert isinstance(offset, int)
            ramp = _ramp(valid, offset)
            self._spans.setdefault(ramp.length, set()).add((ramp.start, ramp.end))
            self._floor = max(self._floor, ramp.floor)
        elif valid > 0 and isinstance(offset, int):
            self._floor = max(self._floor, valid + offset)
        elif valid > 0:
            self._spans.setdefault(valid + offset, set()).add((0, inf))

    def _merged_spans(self) -> Iterator[tuple[Dim, int, float]]:
        for length, spans in self._spans.items():
            merged: list[tuple[int, float]] = [(0, self._floor)]
            for start, end in sorted(spans):
                if start <= merged[-1][1]:
                    merged[-1] = merged[-1][0], max(merged[-1][1], end)
                else:
                    merged.append((start, end))
            yield from [(length, start, end) for start, end in merged if end > self._floor]

    def total(self) -> Dim:
        # Of writes that differ only in their offset, the farthest decides.
        farthest: dict[tuple[Dim, float], int] = {}
        for length, start, end in self._merged_spans():
            written = length - start, end - start
            farthest[written] = max(start, farthest.get(written, 0))
        self._spans = {}
        reached = {base: reach.total() for base, reach in self._by_base.items()}
        terms = [_reached_from(base, length) for base, length in reached.items()]
        for (count, most), start in farthest.items():
            self._spans.setdefault(count + start, set()).add((start, most + start))
            term = clip(count + start, None, None if most == inf else int(most) + start)
            terms.append(term * clip(count, 0, 1) if start else term)
        terms = _without_lesser(terms) if reached else terms
        return maximum(self._floor, *terms) if terms else self._floor


def _reached_from(base: Dim, length: Dim) -> Dim:
    """Nothing is reached by a length of 0, but then a base such as `length * 2` is 0 too."""
    return base + length if ratio(base, length) else (base + length) * clip(length, 0, 1)


def _without_lesser(terms: list[Dim]) -> list[Dim]:
    kept = list(dict.fromkeys(terms))
    for term in kept[:] if len(kept) <= _MOST_COMPARED else ():
        if any(other != term and at_most(term, other) for other in kept):
            kept.remove(term)
    return kept


def join_valid(destination: Sequence[Dim], writes: Iterable[tuple[Dims, Dims]]) -> Dims:
    """The valid shape of a tensor after some writes, each a (valid shape, offset)."""
    reaches = [Reach() for _ in destination]
    for valid, offset in [(tuple(destination), (0,) * len(destination)), *writes]:
        for reach, length, start in zip(reaches, valid, offset, strict=True):
            reach.add(length, start)
    return tuple([reach.total() for reach in reaches])


def _prefix_length(valid: Dims, shape: Shape) -> Dim:
    """One more than the row-major index of the last valid element, or 0 if there is none."""
    length: Dim = 1
    for entry, stride in zip(valid, strides_of(shape), strict=True):
        length += (entry - 1) * stride
    # An empty outermost axis already takes the sum to 0 or below.
    length = clip(length, 0, None)
    for entry in valid[1:]:
        length *= clip(entry, 0, 1)
    return length


@lru_cache(maxsize=1 << 16)
def reshape_valid(valid: Dims, source: Shape, result: Shape) -> Dims:
    """The derived valid shape of a reshape: a box that covers the data, and maybe padding."""
    groups = axis_groups(source, result)
    if valid == source or 0 in source:
        return result
    derived: list[Dim] = list(result)
    present: Dim = 1
    for group in groups:
        axes = slice(group.source.start, group.source.stop)
        if group.unchanged:
            derived[group.result[0]] = valid[group.source[0]]
        elif not group.result:
            present *= valid[group.source[0]]
        elif group.source:
            inner = prod(result[axis] for axis in group.result[1:])
            derived[group.result[0]] = ceildiv(_prefix_length(valid[axes], source[axes]), inner)
    if derived:
        derived[0] *= present
    return tuple(derived)


def may_cover_padding(valid: Dims, source: Shape, result: Shape) -> bool:
    """Whether the derived valid shape of a reshape can hold elements that `valid` does not."""
    if 0 in source or (result and any(bounds(entry)[1] <= 0 for entry in valid)):
        return False
    if not result:
        return any(bounds(entry)[0] < 1 for entry in valid)
    for group in axis_groups(source, result):
        if group.unchanged or not group.source or not group.result:
            continue
        axes = slice(group.source.start, group.source.stop)
        count = prod(valid[axes])
        rows = reshape_valid(valid[axes], source[axes], result[group.result[0] : group.result.stop])
        if not same_valid((prod(rows),), (count,), (prod(source[axes]),)):
            return True
    return False


def symbol_on_changed_axis(source: Shape, result: Shape, valid: Sequence[Dim]) -> int | None:
    """The first result axis that the reshape changes and whose valid entry is symbolic."""
    if len(valid) != len(result):
        raise ValueError(f"a valid shape of rank {len(valid)} for a result of rank {len(result)}")
    for group in axis_groups(tuple(source), tuple(result)):
        for axis in () if group.unchanged else group.result:
            if not isinstance(valid[axis], int):
                return axis
    return None


def loop_valid(
    valids: Sequence[Dims], shapes: Sequence[Dims], loops: Sequence[Sequence[int]], result: Dims
) -> dict[int, Dim]:
    """How many iterations of each loop of a compute op read valid elements of every operand."""
    iterations: dict[int, list[Dim]] = {}
    for valid, shape, axes in zip(valids, shapes, loops, strict=True):
        for entry, size, loop in zip(valid, shape, axes, strict=True):
            if (
                loop < len(result)
                and size != result[loop]
                and (size == 1 or isinstance(size, Expr))
            ):
                entry *= result[loop] // maximum(size, 1)
            iterations.setdefault(loop, []).append(entry)
    least = {
        loop: minimum(*entries) if entries[1:] else entries[0]
        for loop, entries in iterations.items()
    }
    return dict(enumerate(result)) | least


def concat_offsets(shapes: Sequence[Dims], axis: int) -> list[Dims]:
    """Where each operand of a concatenation lies in its result."""
    offsets: list[Dims] = []
    start: Dim = 0
    for shape in shapes:
        offsets.append(tuple([start if i == axis else 0 for i in range(len(shape))]))
        start += shape[axis]
    return offsets
