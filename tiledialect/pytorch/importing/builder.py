"""Writes arrays as ops, and decides which of them get a tensor of their own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import torch
from xdsl.dialects import arith, cf, tensor
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.linalg.ops import FillOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.attributes import SUM_BLOCK
from tiledialect.passes.emitter import Emitter
from tiledialect.pytorch.importing.arrays import Array, axes, axis, kept_sizes, long_axes
from tiledialect.pytorch.importing.bodies import GenericBody
from tiledialect.pytorch.importing.elements import Element, Unsupported, element_type
from tiledialect.symbolic.expr import Dim, Dims, bounds, constants, leaves
from tiledialect.symbolic.products import matching_axes
from tiledialect.target.cost import EXPENSIVE, Level, is_cheap_to_recompute

# A longer formula is stored, which bounds the size of a body.
_MOST_COST = 5 * EXPENSIVE
# A deeper formula is stored, since writing it out recurses.
_MOST_DEPTH = 64


def common_shape(arrays: Sequence[Array]) -> Dims:
    rank = max(each.rank for each in arrays)
    shapes = [(1,) * (rank - each.rank) + each.shape for each in arrays]
    return tuple([next((n for n in sizes if n != 1), 1) for sizes in zip(*shapes, strict=True)])


def _channels_of(arrays: Sequence[Array]) -> int | None:
    return next((each.channels for each in arrays if each.channels in each.varies), None)


class Purpose(Enum):
    CPU = auto()
    GPU = auto()
    EXPORT = auto()
    """The result is upstream linalg, for any compiler."""


class Passing(NamedTuple):
    """How a tensor that passes to or from a function stands for an array."""

    order: tuple[int, ...]
    """The array is the tensor with its axes in this order."""
    varies: frozenset[int]
    """Along the array's other axes, the tensor has one element."""
    channels: int | None
    is_frozen: bool


def require_indices(index: Array) -> None:
    """Eager refuses other types, though tracing lets them pass."""
    if index.dtype not in (torch.int32, torch.int64):
        raise Unsupported(f"its indices are of {index.dtype}")


class Builder:
    def __init__(self, emit: Emitter, purpose: Purpose, reassociates: bool = False) -> None:
        self.emit, self.purpose, self.reassociates = emit, purpose, reassociates
        self.view = cache(self._view)
        self.tensor = cache(self._tensor)
        self.stored = cache(self._stored)
        self.require_nonzero = cache(self._require_nonzero)
        self.ranges: dict[str, tuple[float, float]] = {}
        """The ranges of the sizes that vary, as PyTorch guards them."""
        self.image_sizes: set[Dim] = set()
        """The symbols in the sizes of images of which several axes vary."""

    def note_image(self, image: Array, count: int) -> None:
        """It has so many axes after its channels."""
        if sum(not isinstance(each, int) for each in image.shape[-count:]) > 1:
            self.image_sizes.update(s for each in image.shape[-count - 1 :] for s in leaves(each))

    def _view(self, value: SSAValue, offset: Dims, size: Dims) -> SSAValue:
        is_known = constants((*offset, *size, *self.emit.shape(value))) is not None
        return self.emit.view(value, offset, size, None if is_known else size)

    def body(self, sizes: Dims) -> GenericBody:
        return GenericBody(self.emit, sizes, self.view)

    def _tensor(self, array: Array) -> SSAValue:
        """Gives a tensor with all of the array's elements, in row-major order."""
        if array.value is not None:
            return array.value
        if array.source is not None:
            valid = None if constants(array.shape) is not None else array.shape
            return self.emit.reshape(self.tensor(array.source), array.shape, valid)
        body = self.body(array.shape)
        element = array.at(body, body.loops)
        output = self.emit.empty(array.shape, element_type(array.dtype))
        if not (body.block.args or array.varies) and body.block.first_op is body.block.last_op:
            constant = body.block.first_op
            if isinstance(constant, arith.ConstantOp) and element.dtype == array.dtype:
                if constant.result.type == element_type(array.dtype):
                    return self.emit(FillOp([self.emit(constant.clone())], [output], [output.type]))
        return body.finish(output, array.dtype, list(range(array.rank)), lambda old: element)

    def _stored(self, array: Array) -> Array:
        """Stores the array, so that it is read by plain loads. Constant axes take no memory."""
        if not array.cost and array.loads:
            return array
        return self._in_memory(array.without_repeats).broadcast(array.shape)

    def _in_memory(self, array: Array) -> Array:
        if (channels := array.outer_channels) is not None:
            return self._in_memory(array.moved(channels, -1)).moved(-1, channels)
        return replace(self.row_major(array), channels=array.channels)

    def row_major(self, array: Array) -> Array:
        return Array.of(self.tensor(array), array.shape, array.dtype)

    def named(self, value: SSAValue, shape: Dims, dtype: torch.dtype) -> Array:
        """Takes a tensor from outside the function. A view gives equal sizes one name."""
        if shape != self.emit.shape(value):
            value = self.view(value, (0,) * len(shape), shape)
        return Array.of(value, shape, dtype)

    def sent(self, array: Array) -> tuple[SSAValue, Passing]:
        """Gives the array as it lies in memory, for a call or a return."""
        lying = array.without_repeats
        lying = lying if lying.permutes else self._in_memory(lying)
        stored, order = lying.permutes or (lying, tuple(range(array.rank)))
        return self.tensor(stored), Passing(order, array.varies, array.channels, array.is_frozen)

    def received(self, value: SSAValue, how: Passing, shape: Dims, dtype: torch.dtype) -> Array:
        sizes = dict(zip(how.order, kept_sizes(how.varies, shape), strict=True))
        stored = self.named(value, tuple([sizes[i] for i in sorted(sizes)]), dtype)
        array = stored.permuted(how.order).broadcast(shape)
        return replace(array, channels=how.channels, is_frozen=how.is_frozen)

    def shallow(self, array: Array) -> Array:
        return array if array.depth <= _MOST_DEPTH else self._in_memory(array)

    def is_cheap(self, array: Array) -> bool:
        """On a CPU, a table along one axis takes little memory and stays in the cache."""
        is_table = self.purpose is Purpose.CPU and len(array.varies) == 1
        return array.is_cheap and (not is_table or is_cheap_to_recompute(array.cost, Level.CACHE))

    def shared(self, array: Array) -> Array:
        """Prepares the array for several uses of each element."""
        if array.source is not None:
            return self.reshaped(self.shared(array.source), array.shape)
        return array if self.is_cheap(array) else self.stored(array)

    def pointwise(
        self, function: Callable[..., Element], dtype: torch.dtype, *operands: Array, cost: int = 1
    ) -> Array:
        shape = common_shape(operands)
        spread = [each.broadcast(shape) for each in operands]
        varies = frozenset[int]().union(*[each.varies for each in spread])
        for position, (own, each) in enumerate(zip(operands, spread, strict=True)):
            if each.cost > _MOST_COST or not (self.is_cheap(each) or each.varies == varies):
                spread[position] = self.stored(own).broadcast(shape)

        def formula(body: GenericBody, at: Dims) -> Element:
            return function(*[each.at(body, at) for each in spread]).to(dtype)

        loads = frozenset[frozenset[int]]().union(*[each.loads for each in spread])
        cost, depth = cost + sum(e.cost for e in spread), 1 + max(e.depth for e in spread)
        channels = _channels_of(spread)
        return Array(shape, dtype, formula, varies, loads, cost, depth=depth, channels=channels)

    def rounded_late(self, sums: Array, dtype: torch.dtype) -> Array:
        """A CPU takes many steps to round to bf16, so the op after a sum gets it unrounded."""
        if self.purpose is not Purpose.CPU or dtype != torch.bfloat16:
            return sums.to(dtype)
        return replace(sums.to(dtype), formula=sums.at)

    def reshaped(self, array: Array, shape: Dims) -> Array:
        array = array.source or array
        if shape == array.shape:
            return array
        indices: list[Dim] = [0] * array.rank
        groups = list(matching_axes(array.shape, shape))
        for old, new in groups:
            if len(old) == len(new) == 1:
                indices[old[0]] = axis(new[0])
            elif array.varies.intersection(old):
                break
        else:
            return replace(array.reindexed(shape, indices), source=array)
        for old, new in groups:
            if old == [array.outer_channels] and len(new) == 1:
                others = [size for i, size in enumerate(shape) if i != new[0]]
                inner = self.reshaped(array.moved(old[0], -1), (*others, shape[new[0]]))
                return replace(inner, channels=len(others)).moved(-1, new[0])

        def load(body: GenericBody, at: Dims) -> Element:
            return body.load(self.tensor(result), shape, array.dtype, at)

        every, depth = long_axes(shape), array.depth + 1
        result = Array(
            shape, array.dtype, load, every, frozenset([every]), source=array, depth=depth
        )
        return result

    def reduced(
        self,
        step: Callable[..., Element],
        start: Array,
        over: Sequence[int],
        *operands: Array,
        keeps_axes: bool = True,
        block: int | None = None,
    ) -> Array:
        """`step` takes the accumulator and an element of each operand. A sum may have a `block`."""
        sizes = common_shape(operands)
        kept = [i for i in range(len(sizes)) if i not in over]
        written = [i if i in kept else None for i in range(len(sizes))] if keeps_axes else [*kept]
        shape = tuple([1 if loop is None else sizes[loop] for loop in written])
        start, channels = (
            start.broadcast(shape),
            _channels_of([e.broadcast(sizes) for e in operands]),
        )
        place = written.index(channels) if channels in kept else None
        if place is not None:
            start = start.moved(place, -1)
            written = [*written[:place], *written[place + 1 :], channels]
        body, output = self.body(sizes), self.tensor(start)
        elements = [each.broadcast(sizes).at(body, body.loops) for each in operands]
        if elements[0].dtype == torch.float64 and isinstance(elements[0].value.owner, arith.ExtFOp):
            # The blocks would be summed in the type that the terms were widened from.
            block = block if elements[1:] else None
        value = body.finish(output, start.dtype, written, lambda total: step(total, *elements))
        if block is not None and isinstance(value.owner, Operation):
            value.owner.attributes[SUM_BLOCK] = IntegerAttr(block, i64)
        found = Array.of(value, start.shape, start.dtype)
        return found if place is None else replace(found, channels=found.rank - 1).moved(-1, place)

    def assembled(self, into: Array, *pieces: tuple[Array, Dims]) -> Array:
        # Constants and undefined elements have no layout of their own.
        is_free = not into.loads or (into.value and isinstance(into.value.owner, tensor.EmptyOp))
        channels = _channels_of([piece for piece, _ in pieces] if is_free else [into])
        if channels is not None and channels != into.rank - 1:
            last = [
                (piece.moved(channels, -1), (*at[:channels], *at[channels + 1 :], at[channels]))
                for piece, at in pieces
            ]
            whole = into.moved(channels, -1)
            whole = self.empty(whole.shape, whole.dtype) if is_free and into.loads else whole
            return self.assembled(whole, *last).moved(-1, channels)
        value = self.tensor(into)
        for piece, offset in pieces:
            value = self.emit.assemble(self.tensor(piece.to(into.dtype)), value, offset)
        return replace(Array.of(value, into.shape, into.dtype), channels=channels)

    def empty(self, shape: Dims, dtype: torch.dtype) -> Array:
        return Array.of(self.emit.empty(shape, element_type(dtype)), shape, dtype)

    def padded(self, array: Array, before: Dims, after: Dims, number: float) -> Array:
        if not any((*before, *after)):
            return array
        shape = tuple([a + n + b for a, n, b in zip(before, array.shape, after, strict=True)])
        return self.assembled(Array.number(number, array.dtype).broadcast(shape), (array, before))

    def require(self, holds: Callable[..., Element], problem: str, *operands: Array) -> None:
        """The run fails unless this holds for all elements, whichever of them are used."""

        def check(*elements: Element) -> Element:
            truth = holds(*elements)
            truth.block.add_op(cf.AssertOp(truth.value, problem))
            return truth

        self.tensor(self.pointwise(check, torch.bool, *operands))

    def _require_nonzero(self, size: Dim, problem: str) -> None:
        least, most = bounds(size, self.ranges)
        if least <= 0 <= most:
            self.require(lambda n: n.compare("ne", 0), problem, Array.number(size, torch.int64))

    def checked(self, index: Array, size: Dim) -> Array:
        """Prepares an index for several uses. The run fails unless all of it lies below `size`."""
        require_indices(index)
        index = self.shared(index)
        if index.below is None or bounds(size - index.below)[0] < 0:
            self.require(
                lambda i, n: i.compare("ge", 0) & i.compare("lt", n),
                "an index lies outside the tensor",
                index.to(torch.int64),
                Array.number(size, torch.int64),
            )
        return index

    def gathered(self, source: Array, shape: Dims, indices: Sequence[Array | Dim]) -> Array:
        """An index is an array, or a formula of the new axes. One out of range fails the run."""
        plain = [
            axis(each.counts)
            if isinstance(each, Array) and each.counts is not None and shape[each.counts] == size
            else each
            for each, size in zip(indices, source.shape, strict=True)
        ]
        formulas = [0 if isinstance(each, Array) else each for each in plain]
        if not (arrays := [each for each in plain if isinstance(each, Array)]):
            return self.shared(source).reindexed(shape, formulas)
        value, rest = self.tensor(source), self.row_major(source)

        def formula(body: GenericBody, at: Dims) -> Element:
            entries = [
                each.at(body, at).to(torch.int64)
                if isinstance(each, Array)
                else each
                if isinstance(each, int)
                else at[axes(len(shape)).index(each)]
                for each in plain
            ]
            return body.gather(value, source.dtype, entries)

        varies = rest.reindexed(shape, formulas).varies.union(*[each.varies for each in arrays])
        depth = 1 + max(each.depth for each in arrays)
        return Array(
            shape, source.dtype, formula, varies, frozenset([varies]), EXPENSIVE, depth=depth
        )

    @staticmethod
    def try_out(function: Callable[..., Element], *operands: Array) -> None:
        """A formula is written late. This raises `Unsupported` at the op that it belongs to."""
        block = Block()
        function(*[Element.number(block, each.dtype, 1) for each in operands])
