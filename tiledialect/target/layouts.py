"""How the tensors on a core lie in their buffers: their strides, and how far they may be padded."""

from itertools import pairwise
from math import inf, prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from tiledialect.analysis.aliasing import ALIASING, RESHAPING, SLICING
from tiledialect.analysis.buffers import continued_from
from tiledialect.ops import ViewOp
from tiledialect.symbolic.products import matching_axes
from tiledialect.target.buffers import CoreBuffers


class Layout(NamedTuple):
    strides: tuple[float, ...] | None
    """They count elements, and are None after a reshape that would need a copy."""
    room: tuple[float, ...]
    """Counts the elements along each axis from its origin to the end of its buffer."""


def _dense(shape: list[float]) -> tuple[float, ...]:
    return tuple([prod(shape[axis + 1 :]) for axis in range(len(shape))])


class Layouts(dict[SSAValue, Layout]):
    def __init__(self, buffers: CoreBuffers) -> None:
        self._buffers, self._valids, self._lengths = buffers, buffers.valids, buffers.lengths
        for value in buffers.buffer_of:
            self[value] = self._of(value)

    def __missing__(self, value: SSAValue) -> Layout:
        most = self._lengths.most(self._valids.shape(value))
        return Layout(_dense(most), tuple(most))

    def _of(self, value: SSAValue) -> Layout:
        buffer, op = self._buffers.buffer_of[value], value.owner
        if buffer.made is value:
            return self.__missing__(value)
        if not isinstance(op, ALIASING):
            source = continued_from(value)
            return self.__missing__(value) if source is None else self[source]
        strides, room = source_layout = self[op.operands[0]]
        most = self._lengths.most(self._valids.shape(value))
        if isinstance(op, ViewOp):
            starts = self._lengths.most(self._valids.offset(op))
            left = [own - start for own, start in zip(room, starts, strict=True)]
            if self._valids.is_full(value):
                # All its data is there, though a short tile may begin later than a long one.
                left = list(map(max, left, most))
            return Layout(strides, tuple(left))
        if isinstance(op, RESHAPING):
            if strides is not None:
                strides = self._reshaped(op.operands[0], value, strides, most)
            return Layout(strides, tuple(most))
        return Layout((inf,) * len(most), tuple(most)) if isinstance(op, SLICING) else source_layout

    def _reshaped(
        self, source: SSAValue, result: SSAValue, strides: tuple[float, ...], most: list[float]
    ) -> tuple[float, ...] | None:
        old, found = self._valids.shape(source), [1.0] * len(most)
        for sources, results in matching_axes(old, self._valids.shape(result)):
            for outer, inner in pairwise(sources):
                size = old[inner]
                if not isinstance(size, int) or strides[outer] != strides[inner] * size:
                    return None
            for axis, stride in zip(results, _dense([most[each] for each in results]), strict=True):
                found[axis] = stride * (strides[sources[-1]] if sources else 1)
        return tuple(found)
