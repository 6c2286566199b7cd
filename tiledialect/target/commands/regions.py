"""The part of its buffer that a tensor takes, through any views and reshapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import inf, prod
from typing import NamedTuple, TypeAlias

from xdsl.dialects import scf, tensor
from xdsl.ir import SSAValue

from tiledialect.analysis.aliasing import ALIASING, RESHAPING
from tiledialect.analysis.buffers import continued_from
from tiledialect.analysis.valid_shapes import yielded_by
from tiledialect.analysis.walks import solve
from tiledialect.ops import ViewOp
from tiledialect.symbolic.expr import Dim, Dims
from tiledialect.symbolic.products import matching_axes, product
from tiledialect.target.buffers import CoreBuffers

# The least and the greatest value of an expression, or the first and the last index along an axis.
Interval: TypeAlias = tuple[float, float]


def _dense(shape: Dims) -> Dims:
    return tuple([product(shape[axis + 1 :]) for axis in range(len(shape))])


def run_bounds(first: float, last: float, shape: Sequence[int]) -> list[Interval]:
    """Bounds the indices of a run of elements: 5 to 7 of a [3, 4] are rows 1, columns 1 to 3."""
    found, rest = list[Interval](), prod(shape)
    first, last = max(first, 0), min(last, rest - 1)
    for size in shape:
        rest //= size
        found.append((first // rest, last // rest))
        is_one_row = first // rest == last // rest
        first, last = (first % rest, last % rest) if is_one_row else (0, rest - 1)
    return found


def overlap(one: Sequence[Interval], other: Sequence[Interval]) -> bool:
    return all(a <= d and c <= b for (a, b), (c, d) in zip(one, other, strict=True))


class Region(NamedTuple):
    """A box in a tensor of this shape, which is the buffer, or else a reshape of `source`."""

    offset: Dims
    size: Dims
    shape: Dims
    source: Region | None = None
    groups: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = ()
    """The axes of the source and of the reshape that hold the same elements."""
    is_exact: bool = True
    """If false, the tensor lies somewhere in the box."""

    @staticmethod
    def whole(shape: Dims) -> Region:
        return Region((0,) * len(shape), shape, shape)

    @property
    def is_whole(self) -> bool:
        return self.size == self.shape and (self.source is None or self.source.is_whole)

    def part(self, offset: Dims, size: Dims) -> Region:
        if not self.is_exact:
            return self
        moved = tuple([own + more for own, more in zip(self.offset, offset, strict=True)])
        return self._replace(offset=moved, size=size)

    def reshaped(self, shape: Dims) -> Region:
        if not self.is_exact:
            return self
        groups = [(tuple(old), tuple(new)) for old, new in matching_axes(self.size, shape)]
        return Region((0,) * len(shape), shape, shape, self, tuple(groups))

    def strided(self) -> tuple[Dim, Dims] | None:
        """Gives its first element and its strides, unless a reshape has left it without any."""
        first: Dim = 0
        strides = list(_dense(self.shape))
        if not self.is_exact:
            return None
        if self.source is not None:
            if (found := self.source.strided()) is None:
                return None
            (first, old), sizes = found, self.source.size
            for sources, results in self.groups:
                if any(
                    product([old[a]]) != product([old[b], sizes[b]]) for a, b in pairwise(sources)
                ):
                    return None
                inner = _dense(tuple([self.shape[axis] for axis in results]))
                for axis, stride in zip(results, inner, strict=True):
                    strides[axis] = product([stride, old[sources[-1]] if sources else 1])
        return first + sum(a * b for a, b in zip(self.offset, strides, strict=True)), (*strides,)

    def box(self, bounds: Callable[[Dim], Interval]) -> list[Interval]:
        """Bounds its indices along each axis of the buffer."""
        pairs = zip(self.offset, self.size, strict=True)
        return self.in_buffer([(0, bounds(size)[1] - 1) for _, size in pairs], bounds)

    def in_buffer(self, box: list[Interval], bounds: Callable[[Dim], Interval]) -> list[Interval]:
        """`box` counts from this region's offset."""
        moved = zip(box, map(bounds, self.offset), strict=True)
        box = [(max(first + least, 0), last + most) for (first, last), (least, most) in moved]
        if self.source is None:
            return box
        old, new = ([bounds(n) for n in shape] for shape in (self.source.size, self.shape))
        found: list[Interval] = [(0, most - 1) for _, most in old]
        for sources, results in self.groups:
            inner = [*[old[axis] for axis in sources[1:]], *[new[axis] for axis in results[1:]]]
            if not (sources and results) or any(a != b or not a for a, b in inner):
                continue
            first = last = 0.0
            for position, axis in enumerate(results):
                size = new[axis][1] if position else 0
                first = first * size + box[axis][0]
                last = last * size + min(box[axis][1], new[axis][1] - 1)
            if last < inf:
                sizes = [int(min(old[axis][1], last + 1)) for axis in sources[:1]]
                sizes += [int(old[axis][1]) for axis in sources[1:]]
                if all(size > 0 for size in sizes):
                    for axis, interval in zip(sources, run_bounds(first, last, sizes), strict=True):
                        found[axis] = interval
        return self.source.in_buffer(found, bounds)


class Regions:
    """Finds the region of each tensor on demand."""

    def __init__(self, buffers: CoreBuffers) -> None:
        self._buffers, self._valids = buffers, buffers.valids
        self._known: dict[SSAValue, Region] = {}

    def __getitem__(self, value: SSAValue) -> Region:
        return solve(value, self._known, self._sources, self._region)

    def _sources(self, value: SSAValue) -> list[SSAValue]:
        """Lists the tensor in whose place the value lies, if there is one."""
        op, buffer = value.owner, self._buffers.buffer_of.get(value)
        if buffer is None or buffer.made is value:
            return []
        if isinstance(op, scf.IfOp):
            return list(yielded_by(op, value))[:1]
        source = op.operands[0] if isinstance(op, ALIASING) else continued_from(value)
        return [] if source is None else [source]

    def _region(self, value: SSAValue) -> Region:
        op, shape = value.owner, self._valids.shape(value)
        if not (sources := self._sources(value)):
            return Region.whole(shape)
        source = self._known[sources[0]]
        if isinstance(op, ViewOp):
            return source.part(self._valids.offset(op), shape)
        if isinstance(op, RESHAPING):
            return source.reshaped(shape)
        return source._replace(is_exact=False) if isinstance(op, tensor.ExtractSliceOp) else source
