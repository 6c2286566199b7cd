"""Tensors as formulas of their indices, so that a chain of ATen ops becomes one op of linalg."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from xdsl.ir import SSAValue

from tiledialect.pytorch.importing.bodies import GenericBody, loops_in
from tiledialect.pytorch.importing.elements import Element, Unsupported
from tiledialect.symbolic.expr import Dim, Dims, Operand, substitute
from tiledialect.target.cost import Level, is_cheap_to_recompute

axis: Callable[[int], Dim] = cache(Operand)


def axes(count: int) -> list[Dim]:
    return list(map(axis, range(count)))


@dataclass(frozen=True, eq=False)
class Array:
    shape: Dims
    dtype: torch.dtype
    formula: Callable[[GenericBody, Dims], Element]
    varies: frozenset[int] = frozenset()
    """Its elements may differ along these axes."""
    loads: frozenset[frozenset[int]] = frozenset()
    """These are the varying axes of each tensor that the formula reads."""
    cost: int = 0
    """The formula has about this many ops."""
    value: SSAValue | None = None
    """This tensor holds the array as it is, if there is one."""
    source: Array | None = None
    """The array is a reshape of this one, and no op has had to make that reshape yet."""
    counts: int | None = None
    """Each element equals its own index along this axis."""
    below: Dim | None = None
    """The elements are known to lie from 0 up to this bound."""
    depth: int = 0
    """The formula calls this many other arrays, one inside the other."""
    channels: int | None = None
    """It is an image, and lies with this axis innermost wherever it is stored."""
    permutes: tuple[Array, tuple[int, ...]] | None = None
    """It is this array, which a tensor holds, with its axes in this order."""
    is_frozen: bool = False
    """Whether it is an argument that never changes, so that the back end packs it only once."""

    @staticmethod
    def of(value: SSAValue, shape: Dims, dtype: torch.dtype) -> Array:
        every = long_axes(shape)

        def load(body: GenericBody, at: Dims) -> Element:
            return body.load(value, shape, dtype, at)

        return Array(shape, dtype, load, every, frozenset([every]), value=value)

    @staticmethod
    def number(number: float | Dim, dtype: torch.dtype) -> Array:
        def formula(body: GenericBody, at: Dims) -> Element:
            if isinstance(number, int | float | complex):
                return body.number(dtype, number).to(dtype)
            return body.position(number).to(dtype)

        return Array((), dtype, formula)

    @staticmethod
    def range(length: Dim) -> Array:
        every = long_axes((length,))
        array = Array((length,), torch.int64, lambda body, at: body.position(*at), every)
        return replace(array, counts=0, below=length)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def position_of(self, dim: int) -> int:
        """Checks an axis that may be counted from the end, since tracing does not for every op."""
        if not isinstance(dim, int) or not -max(self.rank, 1) <= dim < max(self.rank, 1):
            raise Unsupported("it names an axis that its tensor lacks")
        return dim % max(self.rank, 1)

    @property
    def is_cheap(self) -> bool:
        """Tells whether to recompute it for each use, as for a mask, which is made of less data."""
        reads_less = self.varies not in self.loads
        return not self.cost or (reads_less and is_cheap_to_recompute(self.cost, Level.HOME))

    def at(self, body: GenericBody, indices: Sequence[Dim]) -> Element:
        at = tuple([index if i in self.varies else 0 for i, index in enumerate(indices)])
        if (self, at) not in body.known:
            body.known[self, at] = self.formula(body, at)
        return body.known[self, at]

    def reindexed(self, shape: Iterable[Dim], indices: Sequence[Dim]) -> Array:
        """`indices` has one for each of its own axes, in terms of the new ones."""
        shape = tuple(shape)
        if shape == self.shape and list(indices) == axes(self.rank):
            return self
        every = long_axes(shape)

        def moved(old: frozenset[int]) -> frozenset[int]:
            return every & frozenset().union(*[loops_in(indices[i]) for i in old])

        def formula(body: GenericBody, at: Dims) -> Element:
            def given(symbol: Dim) -> Dim:
                return at[symbol.position] if isinstance(symbol, Operand) else symbol

            return self.at(body, [substitute(index, given) for index in indices])

        counter = None if self.counts is None else indices[self.counts]
        counts = counter.position if isinstance(counter, Operand) else None
        loads = frozenset(map(moved, self.loads))
        array = Array(shape, self.dtype, formula, moved(self.varies), loads, self.cost)
        along = () if self.channels is None else moved(frozenset([self.channels]))
        channels = min(along) if len(along) == 1 else None
        depth = self.depth + 1
        return replace(array, counts=counts, below=self.below, depth=depth, channels=channels)

    def permuted(self, order: Sequence[int]) -> Array:
        order = [each % self.rank for each in order]
        indices = [axis(order.index(own)) for own in range(self.rank)]
        found = self.reindexed([self.shape[own] for own in order], indices)
        stored, before = self.permutes or (self, range(self.rank))
        if found is self or stored.value is None:
            return found
        both = tuple([before[own] for own in order])
        if both == tuple(range(self.rank)) and found.channels is not None:
            return replace(stored, channels=found.channels)
        return replace(found, permutes=(stored, both))

    def moved(self, old: int, new: int) -> Array:
        """Puts one axis at another position."""
        order = [i for i in range(self.rank) if i != old % self.rank]
        order.insert(new % self.rank, old)
        return self.permuted(order)

    @property
    def outer_channels(self) -> int | None:
        """The axis of its channels, if row-major order would not have that innermost."""
        is_outer = self.channels is not None and self.channels < max(self.varies, default=0)
        return self.channels if is_outer else None

    @property
    def transposed(self) -> Array:
        return self.permuted([*range(self.rank - 2), -1, -2])

    def broadcast(self, shape: Dims) -> Array:
        if shape == self.shape:
            return self
        first = len(shape) - self.rank
        indices = [0 if size == 1 else axis(first + i) for i, size in enumerate(self.shape)]
        return self.reindexed(shape, indices)

    def with_axes(self, added: Iterable[int]) -> Array:
        """Gives one element, at these positions of the result."""
        rank = self.rank + len(added := list(added))
        kept = [i for i in range(rank) if i not in {each % rank for each in added}]
        sizes = dict(zip(kept, self.shape, strict=True))
        return self.reindexed([sizes.get(i, 1) for i in range(rank)], list(map(axis, kept)))

    def sliced(self, along: int, start: Dim, length: Dim, step: int = 1) -> Array:
        shape, indices = list(self.shape), axes(self.rank)
        shape[along], indices[along] = length, indices[along] * step + start
        return self.reindexed(shape, indices)

    def sliced_to(self, shape: Dims) -> Array:
        return self.reindexed(shape, axes(self.rank))

    @property
    def at_least_1d(self) -> Array:
        """ATen lets a tensor without axes stand for one with a single element."""
        return self if self.rank else self.with_axes([0])

    @property
    def without_repeats(self) -> Array:
        """Has one element along each axis on which all are equal."""
        return self.sliced_to(kept_sizes(self.varies, self.shape))

    def to(self, dtype: torch.dtype) -> Array:
        if dtype == self.dtype:
            return self

        def formula(body: GenericBody, at: Dims) -> Element:
            return self.at(body, at).to(dtype)

        is_exact = torch.promote_types(self.dtype, dtype) == dtype and dtype.is_floating_point
        cost = self.cost + (not is_exact)
        found = Array(self.shape, dtype, formula, self.varies, self.loads, cost)
        return replace(found, depth=self.depth + 1, channels=self.channels)


def long_axes(shape: Dims) -> frozenset[int]:
    return frozenset(i for i, size in enumerate(shape) if size != 1)


def kept_sizes(varies: frozenset[int], shape: Dims) -> Dims:
    return tuple([size if i in varies else 1 for i, size in enumerate(shape)])
