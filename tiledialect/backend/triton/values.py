"""Triton tensors, each with the axes of the write that it runs along."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import NamedTuple

from tiledialect.backend.triton.blocks import Dimension
from tiledialect.backend.triton.integers import Integers
from tiledialect.backend.triton.source import Code, Operand, Source
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Clip, Dim, bounds
from tiledialect.symbolic.order import at_most
from tiledialect.symbolic.products import product


class Block(NamedTuple):
    """A Triton tensor, which leaves out the dimensions along which it does not vary."""

    code: Operand
    dimensions: tuple[Dimension, ...] = ()
    is_int32: bool = False
    """Whether it is an index that has 32 bits so far."""


class Frame(NamedTuple):
    """The dimensions of the blocks that a formula is evaluated on, in their order."""

    source: Source
    integers: Integers
    dimensions: tuple[Dimension, ...]
    sizes: Mapping[int, Dim]
    """The data has these sizes. The other lanes are padding, and hold any values."""
    lanes: Mapping[int, int]

    def length(self, dimension: Dimension) -> int:
        return prod(self.lanes[axis] for axis in dimension)

    def shape(self, dimensions: Iterable[Dimension]) -> str:
        return str(list(map(self.length, dimensions)))

    def along(self, axes: Iterable[int]) -> tuple[Dimension, ...]:
        wanted = set(axes)
        return tuple([each for each in self.dimensions if wanted.intersection(each)])

    def aligned(self, block: Block, dimensions: Sequence[Dimension]) -> Operand:
        """Adds an axis of one element for each of these dimensions that the block lacks."""
        if not block.dimensions or block.dimensions == tuple(dimensions):
            return block.code
        entries = ", ".join(":" if each in block.dimensions else "None" for each in dimensions)
        hint = block.code.hint if isinstance(block.code, Code) else ""
        return self.source.code(f"{{}}[{entries}]", block.code, hint=hint)

    def spread(self, block: Block, dimensions: Sequence[Dimension], dtype: str) -> Block:
        """Broadcasts the block to all elements along these dimensions."""
        shape, dimensions = self.shape(dimensions), tuple(dimensions)
        if block.dimensions or not (dimensions or isinstance(block.code, str | int)):
            code = self.aligned(block, dimensions)
            if block.dimensions != dimensions:
                code = self.source.code(f"tl.broadcast_to({{}}, {shape})", code)
        elif block.code in ("0", "0.0"):
            code = self.source.code(f"tl.zeros({shape}, {dtype})")
        elif isinstance(block.code, str | int):
            code = self.source.code(f"tl.full({shape}, {{}}, {dtype})", block.code)
        else:
            block = self.as_mask(block) if dtype == "tl.int1" else block
            code = self.source.code(f"tl.broadcast_to(tl.cast({{}}, {dtype}), {shape})", block.code)
        return Block(code, dimensions)

    def apply(self, template: str, *blocks: Block, hint: str = "") -> Block:
        """Writes an elementwise expression."""
        dimensions = self.along(a for block in blocks for each in block.dimensions for a in each)
        operands = [self.aligned(block, dimensions) for block in blocks]
        return Block(self.source.code(template, *operands, hint=hint), dimensions)

    def as_mask(self, condition: Block) -> Block:
        """Shapes a condition for a use beside a block."""
        return condition if condition.dimensions else self.apply("as_mask({})", condition)

    def logical(self, operator: str, conditions: Sequence[Block]) -> Block:
        if any(each.dimensions for each in conditions):
            conditions = list(map(self.as_mask, conditions))
        return self.apply(f" {operator} ".join(["{}"] * len(conditions)), *conditions, hint="mask")

    def all_of(self, conditions: Iterable[Block | None]) -> Block | None:
        given = list(dict.fromkeys(each for each in conditions if each is not None))
        return self.logical("&", given) if given[1:] else given[0] if given else None

    def _range(self, dimension: Dimension) -> Block:
        length = self.length(dimension)
        return Block(self.source.code(f"tl.arange(0, {length})", hint=f"r{length}"), (dimension,))

    def lane(self, axis: int) -> Block:
        """Returns the index along one axis."""
        (dimension,) = self.along([axis])
        position, block = dimension.index(axis), self._range(dimension)
        inner = self.length(dimension[position + 1 :])
        template = "{}" + f" // {inner}" * (inner > 1) + f" % {self.lanes[axis]}" * (position > 0)
        return block if template == "{}" else self.apply(template, block, hint="lane")

    def slack(self, affine: Affine) -> float:
        """Returns the most that the lanes of a block add to the constant."""
        ranges = ((self.lanes[a], self.integers.range(s)) for a, s in affine.terms)
        return sum((lanes - 1) * max(map(abs, ends)) for lanes, ends in ranges if lanes > 1)

    def steps(self, affine: Affine) -> Block | None:
        """Returns what the lanes add to the constant, in 32 bits if that is enough."""
        is_wide = not self.integers.fits_32_bits(0, self.slack(affine))
        terms, template = list[Block](), ""
        for dimension in self.along(axis for axis, _ in affine.terms):
            strides = list(map(affine.stride, dimension))
            pairs = zip(strides, strides[1:], dimension[1:], strict=False)
            if all(outer == product((inner, self.lanes[axis])) for outer, inner, axis in pairs):
                parts = [(self._range(dimension), strides[-1])]
            else:
                parts = [
                    (self.lane(a), s) for a, s in zip(dimension, strides, strict=True) if s != 0
                ]
            for lane, stride in parts:
                is_negative = isinstance(stride, int) and stride < 0
                stride = -stride if is_negative else stride
                template += " - " if is_negative else " + "
                template += "{}" + ".to(tl.int64)" * is_wide + " * {}" * (stride != 1)
                terms += [lane, Block(self.integers.code(stride))][: 1 + (stride != 1)]
        if not terms:
            return None
        template = template.removeprefix(" + ").strip()
        found = terms[0] if template == "{}" else self.apply(template, *terms, hint="offsets")
        return found._replace(is_int32=not is_wide)

    def indices(self, affine: Affine) -> Block:
        fits = self.integers.fits_32_bits(affine.constant, self.slack(affine))
        base, steps = self.integers.code(affine.constant, not fits), self.steps(affine)
        if not fits and isinstance(base, int):
            base = self.source.code(f"tl.full([], {base}, tl.int64)")
        if steps is None or (base == 0 and fits):
            return (steps or Block(base))._replace(is_int32=fits)
        return self.apply("{} + {}", Block(base), steps, hint="index")._replace(is_int32=fits)

    def is_ragged(self, axis: int) -> bool:
        return not at_most(self.lanes[axis], self.sizes[axis])

    def inside(self, axes: Iterable[int]) -> Block | None:
        """Returns which lanes hold data, or None if all do."""
        conditions, wanted = [], set(axes)
        for axis in (a for each in self.dimensions for a in each if a in wanted):
            if self.is_ragged(axis):
                size = self.sizes[axis]
                # No lane reaches the cap, and none is below the floor.
                if isinstance(size, Clip) and (size.floor or 0) <= 0:
                    size = size.operand if bounds(size)[1] >= self.lanes[axis] else size
                end = Block(self.integers.code(size, hint="count"))
                conditions.append(self.apply("{} < {}", self.lane(axis), end, hint="inside"))
        return self.all_of(conditions)

    def rearranged(self, block: Block, dimensions: Sequence[Dimension], dtype: str) -> Block:
        """Moves a block to other dimensions, which have all its axes in any order and grouping."""
        source, own = self.source, block.dimensions
        if set(own) <= set(dimensions):
            wanted = tuple([each for each in dimensions if each in own])
            order = list(map(own.index, wanted))
            if order == sorted(order):
                return block
            template = "{}.T" if len(order) == 2 else f"tl.permute({{}}, {order})"
            return Block(source.code(template, block.code), wanted)
        axes = [axis for each in own for axis in each]
        wanted = tuple([each for each in dimensions if set(each) & set(axes)])
        apart = tuple([(axis,) for each in wanted for axis in each])
        block = self.reshaped(block, tuple(zip(axes)))
        return self.reshaped(
            self.spread(self.rearranged(block, apart, dtype), apart, dtype), wanted
        )

    def reshaped(self, block: Block, dimensions: tuple[Dimension, ...]) -> Block:
        if self.shape(block.dimensions) == (shape := self.shape(dimensions)):
            return Block(block.code, dimensions)
        return Block(self.source.code(f"tl.reshape({{}}, {shape})", block.code), dimensions)
