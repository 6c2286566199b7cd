"""The elements of a tensor that are asked for, where their place is known only at run time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product as every
from math import gcd
from typing import NamedTuple

from tiledialect.geometry.box import Box, Shape, subtract
from tiledialect.geometry.dim_box import (
    ENDLESS,
    Axes,
    DimBox,
    finite_bounds,
    longest,
    picked,
    replaced,
)
from tiledialect.geometry.run_time_groups import (
    box_around,
    flat_index,
    matched_groups,
    shared_origin,
)
from tiledialect.geometry.strided import (
    Region,
    Run,
    TooIntricate,
    flattened,
    hull_of,
    region_of,
    restrict,
    shift,
    unflattened,
)
from tiledialect.limits import MAX_TRACE_STEPS
from tiledialect.symbolic.bases import base_and_constant, bases_and_constants, distance, divisor_of
from tiledialect.symbolic.expr import (
    Clip,
    Dim,
    Dims,
    Extreme,
    Ranges,
    ceildiv,
    clip,
    constants,
    linear,
    linear_terms,
)
from tiledialect.symbolic.polynomials import expanded
from tiledialect.symbolic.products import product

_WHOLE_AXIS = Run(0, ((ENDLESS, 1),))
# A number past this one follows from `ENDLESS`, and must not enter an expression.
_FAR = ENDLESS // 4


class Demand(NamedTuple):
    """The elements at `base + index`, for each index of the regions that is below `ends`."""

    regions: tuple[Region, ...]
    base: Dims
    ends: Dims
    """An entry is `ENDLESS` where the regions say all that is known."""
    wrapping: Axes = ()
    """Along these axes an index may run on into the next row. So it can be compared only with
    that of a piece with the same base, whose rows surely do not."""

    @staticmethod
    def of(box: DimBox, ranges: Ranges) -> Demand:
        sizes, (base, start) = longest(box.size, ranges), bases_and_constants(box.offset)
        regions = () if 0 in sizes else (region_of(Box(start, sizes)),)
        ends = [
            ENDLESS if isinstance(n, int) else _if_positive(n) + at
            for n, at in zip(box.size, start, strict=True)
        ]
        return Demand(regions, base, tuple(ends))

    def within(self, extent: Shape, ranges: Ranges) -> Demand:
        """The part that may lie in a tensor whose valid shape is at most `extent`."""
        spans = []
        for axis, (base, size) in enumerate(zip(self.base, extent, strict=True)):
            least, most = finite_bounds(base, ranges)
            spans.append((-ENDLESS, ENDLESS) if axis in self.wrapping else (-most, size - least))
        regions = () if 0 in extent else tuple(restrict(self.regions, Box.from_spans(spans)))
        return Demand(regions, self.base, self.ends, self.wrapping)

    def shifted(self, offset: Dims, sign: int = 1) -> Demand:
        bases, by = bases_and_constants(offset)
        by = tuple([sign * n for n in by])
        base = [
            old if new == 0 else distance(new, old) if sign < 0 else old + new
            for old, new in zip(self.base, bases, strict=True)
        ]
        ends = [end if end == ENDLESS else end + n for end, n in zip(self.ends, by, strict=True)]
        return Demand(tuple(shift(self.regions, by)), tuple(base), tuple(ends))

    def whole_along(self, axes: Axes) -> Demand:
        """Forgets all that is known along these axes."""
        regions = [
            tuple([_WHOLE_AXIS if axis in axes else run for axis, run in enumerate(region)])
            for region in self.regions
        ]
        return Demand(
            tuple(dict.fromkeys(regions)),
            replaced(self.base, axes, (0,) * len(axes)),
            replaced(self.ends, axes, (ENDLESS,) * len(axes)),
        )

    def comparable_to(self, base: Dims) -> Demand:
        """Itself, or a larger demand, whose indices can be compared with those from `base`."""
        if picked(base, self.wrapping) == picked(self.base, self.wrapping):
            return self
        return self.whole_along(self.wrapping)

    def seen_from(self, base: Dims, ranges: Ranges) -> list[Region]:
        """Where the elements may lie relative to another base, at any binding."""
        demand = self.comparable_to(base)
        if demand.base == base:
            return list(demand.regions)
        apart = list(map(distance, base, demand.base))
        return [
            tuple([_spread(run, by, ranges) for run, by in zip(region, apart, strict=True)])
            for region in demand.regions
        ]

    def without(self, box: Box) -> Demand:
        if not self.regions:
            return self
        around = hull_of(self.regions)
        rest = [] if box.contains(around) else subtract(around, [box])
        regions = [region for part in rest for region in restrict(self.regions, part)]
        return Demand(tuple(regions), self.base, self.ends, self.wrapping)

    def before_reshape(
        self, source: Dims, result: Dims, origins: Sequence[Dims], ranges: Ranges
    ) -> Demand:
        """The same elements in the source. `origins` are the least offsets of its pieces."""
        if not self.regions:
            return Demand((), (0,) * len(source), (ENDLESS,) * len(source))
        base: Dims = (0,) * len(source)
        ends: Dims = (ENDLESS,) * len(source)
        wrapping: Axes = ()
        choices: list[list[list[Region]]] = [[] for _ in self.regions]
        groups = matched_groups(source, result)
        for old, new in groups:
            group = _Group(picked(source, old), picked(result, new), self, new, ranges)
            found = group.in_source([picked(origin, old) for origin in origins])
            base, ends = replaced(base, old, found.base), replaced(ends, old, found.ends)
            wrapping += old if found.wraps else ()
            for parts, regions in zip(choices, found.regions, strict=True):
                parts.append(regions)
        axes = [axis for old, _ in groups for axis in old]
        return Demand(_combined(choices, axes, len(source)), base, ends, wrapping)


def _if_positive(length: Dim) -> Dim:
    """What a length is wherever it is not 0, which is all that matters to an element inside it."""
    if isinstance(length, Clip) and (length.floor or 0) <= 0:
        return clip(_if_positive(length.operand), None, length.cap)
    if isinstance(length, Extreme):
        return length.rebuild(list(map(_if_positive, length.operands)))
    return length


def _combined(
    choices: Iterable[list[list[Region]]], axes: Sequence[int], rank: int
) -> tuple[Region, ...]:
    """Each way to take one part from every axis group. The other axes have the size 1."""
    regions: dict[Region, None] = {}
    for parts in (each for groups in choices for each in every(*groups)):
        runs = dict(zip(axes, [run for part in parts for run in part], strict=True))
        regions[tuple([runs.get(axis) or Run(0, ()) for axis in range(rank)])] = None
        if len(regions) > MAX_TRACE_STEPS:
            raise TooIntricate
    return tuple(regions)


def _spread(run: Run, by: Dim, ranges: Ranges) -> Run:
    """The indices of a run, shifted by any value that `by` may have."""
    if isinstance(by, int):
        return Run(run.start + by, run.loops)
    base, constant = base_and_constant(by)
    (least, most), step = finite_bounds(base, ranges), divisor_of(base)
    least, most = -(-least // step) * step, most // step * step
    start, reach = run.start + constant + least, run.end - 1 - run.start
    if step > reach or most <= least:
        return Run.of(start, [((most - least) // step + 1, step), *run.loops])
    step = gcd(step, *[stride for _, stride in run.loops])
    return Run.of(start, [((most - least + reach) // step + 1, step)])


class _InSource(NamedTuple):
    regions: list[list[Region]]
    """For each region of the demand, its parts."""
    base: Dims
    ends: Dims
    wraps: bool = False


class _Group:
    """The part of a demand that lies along one axis group of a reshape's result."""

    def __init__(self, old: Dims, new: Dims, demand: Demand, axes: Axes, ranges: Ranges) -> None:
        self._old, self._new, self._ranges = old, new, ranges
        self._regions = [tuple([region[axis] for axis in axes]) for region in demand.regions]
        self._base, self._ends = picked(demand.base, axes), picked(demand.ends, axes)

    def in_source(self, origins: Sequence[Dims]) -> _InSource:
        if len(self._old) == len(self._new) == 1:
            return _InSource([[region] for region in self._regions], self._base, self._ends)
        inner, new_inner = constants(self._old[1:]), constants(self._new[1:])
        if inner is None or new_inner is None or not self._old or not self._new:
            return self._by_hull()
        shape, base = (ENDLESS, *inner), flat_index(self._base, self._new)
        runs = [self._flattened(region, (ENDLESS, *new_inner)) for region in self._regions]
        for first in origins if inner else ():
            alike = [
                o for o in origins if bases_and_constants(o)[0] == bases_and_constants(first)[0]
            ]
            if origin := shared_origin(alike, base, self._old):
                return self._from_origin(origin, runs, distance(flat_index(origin, shape), base))
        row, (base, constant) = product(inner), base_and_constant(base)
        assert isinstance(row, int)
        rows = linear(
            [term for term in linear_terms(base) if divisor_of(linear([term])) % row == 0]
        )
        rest = base - rows + constant
        regions = [list(unflattened(_spread(run, rest, self._ranges), shape)) for run in runs]
        end = self._flat_end()
        end = end if end == ENDLESS else ceildiv(end + rest, row)
        return _InSource(regions, (rows // row, *[0] * len(inner)), (end, *[ENDLESS] * len(inner)))

    def _flattened(self, region: Region, shape: Shape) -> Run:
        """A run that is longer than its inner axis would visit an element twice, so take all."""
        if all(
            run.end - run.start <= size for run, size in zip(region[1:], shape[1:], strict=True)
        ):
            return flattened(region, shape)
        first = flattened(tuple([Run(run.start, ()) for run in region]), shape).start
        last = flattened(tuple([Run(run.end - 1, ()) for run in region]), shape).start
        return Run.of(first, [(last + 1 - first, 1)])

    def _from_origin(self, origin: Dims, runs: Sequence[Run], apart: Dim) -> _InSource:
        (base, least), shape = bases_and_constants(origin), longest(self._old)
        moved = [_spread(run, apart, self._ranges) for run in runs]
        regions = [shift(unflattened(run, shape), least) for run in moved]
        return _InSource(regions, base, (ENDLESS,) * len(base), wraps=True)

    def _least_ends(self) -> Dims:
        ends = zip(self._ends, hull_of(self._regions).end, strict=True)
        return tuple([most if end == ENDLESS else end for end, most in ends])

    def _flat_end(self) -> Dim:
        ends = self._least_ends()
        if constants(ends) is not None or any(isinstance(n, int) and n > _FAR for n in ends):
            return ENDLESS
        return flat_index(tuple([end - 1 for end in ends]), self._new) + 1

    def _by_hull(self) -> _InSource:
        """Strides are symbolic here, so only the first and the last element are followed."""
        around = hull_of(self._regions)
        box, ends = DimBox.whole(self._old), self._least_ends()
        if all(abs(n) <= _FAR for n in (*around.offset, *ends) if isinstance(n, int)):
            first = tuple([base + n for base, n in zip(self._base, around.offset, strict=True)])
            start = flat_index(first, self._new)
            last = tuple([base + end - 1 for base, end in zip(self._base, ends, strict=True)])
            end = flat_index(last, self._new) + 1
            box = box_around(expanded(start), expanded(end - start), self._old)[0]
        found = Demand.of(box, self._ranges)
        return _InSource([list(found.regions)] * len(self._regions), found.base, found.ends)
