"""Which intermediate tensors are alive at each op of a function. docs/cost.md has the model."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from math import inf, prod

from xdsl.dialects import tensor
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import ConstantLike

from tiledialect.analysis.buffers import Buffer, Buffers
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.sizes import Sizes
from tiledialect.symbolic.expr import Dim, Dims, Symbol, leaves
from tiledialect.symbolic.order import UpperBounds
from tiledialect.tensors import element_bytes, is_tensor, shape_of, space_name


class Lengths:
    """Bounds sizes from above. With `length`, each unbounded `?` axis is taken to be that long."""

    def __init__(self, sizes: Sizes, length: int | None) -> None:
        self.sizes, self._length, self._upper = sizes, length, UpperBounds()

    def assumed(self, dims: Iterable[Dim]) -> dict[str, tuple[float, float]]:
        if (length := self._length) is None:
            return {}
        symbols: list[Symbol] = [leaf for dim in dims for leaf in leaves(dim)]
        return {each.text: (length, length) for each in symbols if each.text in self.sizes.axes}

    def most(self, dims: Dims, ranges: Mapping[str, tuple[float, float]] = {}) -> list[float]:
        known = {**self.assumed(dims), **ranges}
        return [dim if isinstance(dim, int) else max(self._upper(dim, known), 0) for dim in dims]

    def bounds(self, dim: Dim, ranges: Mapping[str, tuple[float, float]]) -> tuple[float, float]:
        if isinstance(dim, int):
            return dim, dim
        known = {**self.assumed([dim]), **ranges}
        return -self._upper(-dim, known), self._upper(dim, known)

    def bytes(self, value: SSAValue) -> float:
        """Returns infinity if the size is unknown."""
        count = inf if shape_of(value) is None else product(self.most(self.sizes.shape(value)))
        return inf if count == inf else int(count) * element_bytes(value)


def product(factors: Iterable[float]) -> float:
    """An unknown factor is infinite, and 0 times that is still 0."""
    factors = list(factors)
    return 0 if 0 in factors else prod(factors)


class Lifetimes(Buffers[Buffer]):
    """The buffers of a function. Given another op, it counts only what that op holds inside."""

    def __init__(self, root: Operation, lengths: Lengths) -> None:
        self._lengths, loop = lengths, Loop.of(root)
        self._carried = loop.arguments if loop else ()
        body = [op for region in root.regions for block in region.blocks for op in block.ops]
        super().__init__(body, lengths.sizes)
        for op in self.ops:
            for value in filter(is_tensor, op.operands) if isinstance(op, ReturnOp) else ():
                self.buffer_of[value].is_free = True

    def new_buffer(self, value: SSAValue, op: Operation) -> Buffer:
        # An empty tensor takes no memory until something is written into it.
        is_given = isinstance(op, tensor.EmptyOp) or op.get_trait(ConstantLike) is not None
        span, size = self.timeline.spans[op], self._lengths.bytes(value)
        return Buffer(span.first, span.last, size, space_name(value), is_given, not is_given)

    def given_buffer(self, value: SSAValue, op: Operation) -> Buffer:
        buffer = self.buffer_of[value] = self.new_buffer(value, op)
        buffer.is_free, buffer.is_writable = True, value in self._carried
        return buffer

    @property
    def buffers(self) -> list[Buffer]:
        return [each for each in dict.fromkeys(self.buffer_of.values()) if not each.is_free]

    def live_bytes(self, space: str | None = None) -> list[int] | None:
        """Returns the bytes that are alive at each op, or None if a size is unknown."""
        changes = [0] * (len(self.ops) + 1)
        for buffer in (each for each in self.buffers if space in (None, each.space)):
            if buffer.bytes == inf:
                return None
            changes[buffer.first] += int(buffer.bytes)
            changes[buffer.last + 1] -= int(buffer.bytes)
        return list(accumulate(changes[:-1]))

    def peak(self, space: str | None = None) -> int | None:
        live = self.live_bytes(space)
        return None if live is None else max(live, default=0)
