"""Which intermediate tensors are alive at each op of a function. docs/cost.md has the model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from math import inf, prod

from xdsl.dialects import tensor
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import ConstantLike

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.liveness import Lifetime, Timeline
from tiledialect.analysis.loops import Loop, destination_of
from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.walks import all_ops
from tiledialect.symbolic.expr import Dim, Dims, Symbol, leaves
from tiledialect.symbolic.order import UpperBounds
from tiledialect.tensors import bytes_of, element_of, is_tensor, shape_of, space_name


class Lengths:
    """The most that sizes can be. With `length`, that is the size of each open `?` axis."""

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
        """Endless if it is unknown."""
        count = inf if shape_of(value) is None else product(self.most(self.sizes.shape(value)))
        return inf if count == inf else bytes_of(int(count), element_of(value))


def product(factors: Iterable[float]) -> float:
    factors = list(factors)
    return 0 if 0 in factors else prod(factors)


@dataclass(eq=False)
class Buffer(Lifetime):
    bytes: float
    space: str
    is_free: bool = False
    is_writable: bool = True


class Lifetimes:
    def __init__(self, function: FuncOp, lengths: Lengths) -> None:
        self._lengths, self.ops = lengths, all_ops(function)[1:]
        self._timeline = Timeline(
            self.ops,
            lambda op: len(all_ops(op)) - 1 if op.regions else 0,
            lambda op: Loop.of(op) is not None,
        )
        self._last_use: dict[SSAValue, int] = {}
        for position, op in enumerate(self.ops):
            if not isinstance(op, tensor.DimOp):
                self._last_use.update(dict.fromkeys(op.operands, position))
        self.buffer_of: dict[SSAValue, Buffer] = {}
        for op in self._timeline:
            self._step(op)

    def _new(self, value: SSAValue, op: Operation, is_given: bool = False) -> Buffer:
        span, size = self._timeline.spans[op], self._lengths.bytes(value)
        return Buffer(span.first, span.last, size, space_name(value), is_given, not is_given)

    def _buffer(self, value: SSAValue, op: Operation) -> Buffer:
        """What no op has made is an argument."""
        if value not in self.buffer_of:
            self.buffer_of[value] = self._new(value, op, is_given=True)
        return self.buffer_of[value]

    def _updated(self, old: SSAValue, op: Operation) -> Buffer:
        """In place, unless the old data is needed again: by a later op or the next iteration."""
        buffer, spans, loops = self._buffer(old, op), self._timeline.spans, self._timeline.loops
        maker = old.owner if isinstance(old.owner, Operation) else old.owner.parent_op()
        made = spans.get(maker or op)
        is_outside = bool(loops) and (made is None or made.first < spans[loops[-1]].first)
        if buffer.is_writable and self._last_use[old] <= spans[op].last and not is_outside:
            return buffer
        return self._new(old, op)

    def _step(self, op: Operation) -> None:
        for value in () if isinstance(op, tensor.DimOp) else filter(is_tensor, op.operands):
            buffer = self._buffer(value, op)
            self._timeline.use(buffer, op)
            buffer.is_free |= isinstance(op, ReturnOp)
        if (loop := Loop.of(op)) is not None:
            for init, *carried in zip(loop.inits, loop.arguments, op.results, strict=True):
                if is_tensor(init):
                    self.buffer_of.update(dict.fromkeys(carried, self._updated(init, op)))
            return
        for value in filter(is_tensor, op.results):
            if (source := aliased(value)) is not None:
                self.buffer_of[value] = self._buffer(source, op)
            elif (destination := destination_of(value)) is not None:
                self.buffer_of[value] = self._updated(destination, op)
            else:
                # An empty tensor takes no memory until something is written into it.
                is_given = isinstance(op, tensor.EmptyOp) or op.get_trait(ConstantLike) is not None
                self.buffer_of[value] = self._new(value, op, is_given)

    @property
    def buffers(self) -> list[Buffer]:
        return [each for each in dict.fromkeys(self.buffer_of.values()) if not each.is_free]

    def live_bytes(self, space: str | None = None) -> list[int] | None:
        """At each op. None if a size is unknown."""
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
