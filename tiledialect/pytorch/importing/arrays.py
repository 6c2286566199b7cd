"""Tensors as formulas of their indices, so that a chain of ATen ops becomes one op of linalg."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from xdsl.ir import SSAValue

from tiledialect.pytorch.importing.bodies import Body, loops_in
from tiledialect.pytorch.importing.elements import Element, Unsupported
from tiledialect.symbolic.expr import Dim, Dims, Operand, substitute

# The cost of a formula that is not worth repeating, such as one with an `exp`.
EXPENSIVE = 24
axis: Callable[[int], Dim] = cache(Operand)


def axes(count: int) -> list[Dim]:
    return list(map(axis, range(count)))


@dataclass(frozen=True, eq=False)
class Array:
    shape: Dims
    dtype: torch.dtype
    formula: Callable[[Body, Dims], Element]
    varies: frozenset[int] = frozenset()
    """The axes along which its elements may differ."""
    loads: frozenset[frozenset[int]] = frozenset()
    """Those of each tensor that the formula reads."""
    cost: int = 0
    """About how many ops the formula has."""
    value: SSAValue | None = None
    """The tensor that holds it, as it is."""
    source: Array | None = None
    """The array that it is a reshape of, which no op has had to make yet."""
    counts: int | None = None
    """The axis whose index each element is."""
    below: Dim | None = None
    """If its elements are known to lie from 0 up to this."""
    depth: int = 0
    """How many other arrays its formula calls, one inside the other."""

    @staticmethod
    def of(value: SSAValue, shape: Dims, dtype: torch.dtype) -> Array:
        every = long_axes(shape)

        def load(body: Body, at: Dims) -> Element:
            return body.load(value, shape, dtype, at)

        return Array(shape, dtype, load, every, frozenset([every]), value=value)

    @staticmethod
    def number(number: float | Dim, dtype: torch.dtype) -> Array:
        def formula(body: Body, at: Dims) -> Element:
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
        """Of an axis that may be counted from the end. Tracing does not check it for every op."""
        if not isinstance(dim, int) or not -max(self.rank, 1) <= dim < max(self.rank, 1):
            raise Unsupported("it names an axis that its tensor lacks")
        return dim % max(self.rank, 1)

    @property
    def is_cheap(self) -> bool:
        """Whether to compute it again for each use. A mask is, since it is made of less data."""
        return not self.cost or (self.cost < EXPENSIVE and self.varies not in self.loads)

    def at(self, body: Body, indices: Sequence[Dim]) -> Element:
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

        def formula(body: Body, at: Dims) -> Element:
            def given(symbol: Dim) -> Dim:
                return at[symbol.position] if isinstance(symbol, Operand) else symbol

            return self.at(body, [substitute(index, given) for index in indices])

        counter = None if self.counts is None else indices[self.counts]
        counts = counter.position if isinstance(counter, Operand) else None
        loads = frozenset(map(moved, self.loads))
        array = Array(shape, self.dtype, formula, moved(self.varies), loads, self.cost)
        return replace(array, counts=counts, below=self.below, depth=self.depth + 1)

    def permuted(self, order: Sequence[int]) -> Array:
        order = [each % self.rank for each in order]
        indices = [axis(order.index(own)) for own in range(self.rank)]
        return self.reindexed([self.shape[own] for own in order], indices)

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
        """Of one element, at these positions of the result."""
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

    def to(self, dtype: torch.dtype) -> Array:
        if dtype == self.dtype:
            return self

        def formula(body: Body, at: Dims) -> Element:
            return self.at(body, at).to(dtype)

        is_exact = torch.promote_types(self.dtype, dtype) == dtype and dtype.is_floating_point
        cost = self.cost + (not is_exact)
        return Array(
            self.shape, dtype, formula, self.varies, self.loads, cost, depth=self.depth + 1
        )


def long_axes(shape: Dims) -> frozenset[int]:
    return frozenset(i for i, size in enumerate(shape) if size != 1)
