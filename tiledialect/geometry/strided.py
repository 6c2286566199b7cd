"""Strided sets of indices: what a box becomes under any reshape, without listing its elements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from math import gcd, prod
from typing import NamedTuple, TypeAlias

from tiledialect.geometry.aligned import axis_groups
from tiledialect.geometry.box import Box, Shape, strides_of
from tiledialect.limits import MAX_TRACE_STEPS
from tiledialect.symbolic.expr import Dim, clip

# (count, stride) pairs, outermost first. A stride is longer than all the loops inside it reach.
Strides: TypeAlias = tuple[tuple[int, int], ...]


class TooIntricate(Exception):
    """Following some elements would take more steps than the limit allows."""

    def __init__(self) -> None:
        super().__init__(f"following its elements is past the limit of {MAX_TRACE_STEPS} steps")


def _reach(loops: Strides) -> int:
    return sum([(count - 1) * stride for count, stride in loops])


class Run(NamedTuple):
    """The indices that nested loops visit along one axis, in rising order. It is never empty."""

    start: int
    loops: Strides

    @staticmethod
    def of(start: int, loops: Iterable[tuple[int, int]]) -> Run:
        """Drops loops of one iteration, and fuses those that continue each other."""
        fused: list[tuple[int, int]] = []
        for count, stride in loops:
            if count > 1 and fused and fused[-1][1] == count * stride:
                fused[-1] = fused[-1][0] * count, stride
            elif count > 1:
                fused.append((count, stride))
        return Run(start, tuple(fused))

    @staticmethod
    def of_digits(box: Box, digits: Shape) -> Run:
        strides = strides_of(digits)
        start = sum(map(int.__mul__, box.offset, strides))
        return Run.of(start, zip(box.size, strides, strict=True))

    @property
    def end(self) -> int:
        end = self.start + 1
        for count, stride in self.loops:
            end += (count - 1) * stride
        return end

    @property
    def length(self) -> int:
        return prod([count for count, _ in self.loops])

    @property
    def dense(self) -> bool:
        return not self.loops or self.loops[0][1] == 1

    def count_below(self, index: int) -> int:
        if self.dense:
            return min(max(index, self.start), self.end) - self.start
        count = self.symbolic_count_below(index)
        assert isinstance(count, int)
        return count

    def symbolic_count_below(self, index: Dim) -> Dim:
        """How many of the indices are less than `index`."""
        rest = index - self.start
        below: Dim = 0
        inner = self.length
        for count, stride in self.loops:
            rest, inner = clip(rest, 0, count * stride), inner // count
            below, rest = below + rest // stride * inner, rest % stride
        return below + clip(rest, 0, 1)

    def nth(self, position: int) -> int:
        index = self.start
        for count, stride in reversed(self.loops):
            position, iteration = divmod(position, count)
            index += iteration * stride
        return index

    def meets(self, lo: int, hi: int) -> bool:
        """Whether one of the indices is at least `lo` and less than `hi`."""
        index, beyond = self.start, hi
        for count, stride in self.loops:
            if index >= lo:
                break
            iteration = min((lo - index) // stride, count - 1)
            index += iteration * stride
            if iteration < count - 1:
                beyond = index + stride
        return (index if index >= lo else beyond) < hi

    def within(self, lo: int, hi: int) -> list[Run]:
        """The indices that are at least `lo` and less than `hi`."""
        start, end = self.start, self.end
        if lo <= start and end <= hi:
            return [self]
        if end <= lo or hi <= start or hi <= lo:
            return []
        (count, stride), inner = self.loops[0], self.loops[1:]
        # Iterations from `first` to before `past` lie wholly inside; only their neighbours are cut.
        first = max(-((start - lo) // stride), 0)
        past = min((hi - 1 - _reach(inner) - start) // stride + 1, count)
        runs = []
        if first < past:
            runs.append(Run.of(start + first * stride, ((past - first, stride), *inner)))
        for iteration in {first - 1, past} if inner else ():
            if 0 <= iteration < count:
                runs += Run(start + iteration * stride, inner).within(lo, hi)
        return runs

    def by_rows(self, width: int) -> Iterator[tuple[Run, Run]]:
        """The indices as pairs of rows and columns, for rows of the given width."""
        crooked = tuple(loop for loop in self.loops if loop[1] % width)
        row, column = divmod(self.start, width)
        if column + _reach(crooked) < width:
            rows = [(count, step // width) for count, step in self.loops if step % width == 0]
            yield Run.of(row, rows), Run(column, crooked)
            return
        for part in self._straightened(crooked, width):
            yield from part.by_rows(width)

    def _straightened(self, crooked: Strides, width: int) -> Iterator[Run]:
        """Cuts the outermost loop that crosses rows into loops that do not, or skip whole rows."""
        count, stride = crooked[0]
        at = self.loops.index(crooked[0])

        def iterations(first: int, *loops: tuple[int, int]) -> Run:
            # Not fused: that would undo the cut.
            kept = tuple(loop for loop in loops if loop[0] > 1)
            return Run(self.start + first * stride, self.loops[:at] + kept + self.loops[at + 1 :])

        period = width // gcd(width, stride)
        if count >= 2 * period:
            head = -((self.start % width - width) // stride) % period
            repeats, tail = divmod(count - head, period)
            yield from [iterations(0, (head, stride))] if head else []
            yield iterations(head, (repeats, period * stride), (period, stride))
            yield from [iterations(count - tail, (tail, stride))] if tail else []
            return
        if min(count, count * stride // width) > MAX_TRACE_STEPS:
            raise TooIntricate
        done, inner = 0, _reach(crooked[1:])
        while done < count:
            room = width - (self.start + done * stride) % width - inner
            fit = min(max(-(-room // stride), 1), count - done)
            yield iterations(done, (fit, stride))
            done += fit


# One run for each axis of a tensor.
Region: TypeAlias = tuple[Run, ...]


def region_of(box: Box) -> Region:
    return tuple(
        [
            Run(offset, ((size, 1),) if size > 1 else ())
            for offset, size in zip(box.offset, box.size, strict=True)
        ]
    )


def restrict(regions: Iterable[Region], box: Box) -> list[Region]:
    """The parts of the regions inside a box."""
    start, end = box.offset, box.end
    parts: list[Region] = []
    for region in regions:
        for run, lo, hi in zip(region, start, end, strict=True):
            if run.start < lo or run.end > hi:
                parts += product(*map(Run.within, region, start, end))
                break
        else:
            parts.append(region)
    return parts


def shift(regions: Iterable[Region], by: Iterable[int]) -> list[Region]:
    by = tuple(by)
    return [
        tuple([Run(run.start + step, run.loops) for run, step in zip(region, by, strict=True)])
        for region in regions
    ]


def hull_of(regions: Iterable[Region]) -> Box:
    axes = zip(*regions, strict=True)
    return Box.from_spans([(min(r.start for r in runs), max(r.end for r in runs)) for runs in axes])


def flattened(region: Region, shape: Shape) -> Run:
    start, loops = 0, []
    for run, step in zip(region, strides_of(shape), strict=True):
        start += run.start * step
        loops += [(count, stride * step) for count, stride in run.loops]
    return Run.of(start, loops)


def unflattened(run: Run, shape: Shape) -> Iterator[Region]:
    if len(shape) <= 1:
        yield (run,) * len(shape)
        return
    for rows, columns in run.by_rows(shape[-1]):
        for outer in unflattened(rows, shape[:-1]):
            yield (*outer, columns)


def reshape_region(region: Region, shape: Shape, new_shape: Shape) -> list[Region]:
    """The same elements under another shape."""
    regions: list[Region] = [()]
    for old, new in axis_groups(shape, new_shape):
        run, parts = flattened(region[old.start : old.stop], shape[old.start : old.stop]), []
        for part in unflattened(run, new_shape[new.start : new.stop]):
            parts.append(part)
            if len(parts) * len(regions) > MAX_TRACE_STEPS:
                raise TooIntricate
        regions = [outer + part for outer in regions for part in parts]
    return regions
