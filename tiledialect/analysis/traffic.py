"""The bytes that ops move to and from slow memory. docs/cost.md has the model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf, prod

import numpy as np
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.aliasing import INSERTIONS, SLICING, aliased
from tiledialect.analysis.buffers import Buffer, place_of, updated_by
from tiledialect.analysis.iterations import Amount, Iterations
from tiledialect.analysis.loops import Loop, updates_of
from tiledialect.analysis.memory import Lifetimes, product
from tiledialect.analysis.nest_stats import Ranges
from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.structure import gathered_tensors, iteration_space
from tiledialect.ops import ViewOp
from tiledialect.symbolic.expr import Dim, Dims, leaves, linear, linear_terms
from tiledialect.tensors import element_bytes, is_tensor, shape_of

# An extent has the first index and the one past the last, for each axis.
_Extent = tuple[tuple[float, float], ...]
# Boxes lie at offsets from a base that is known only at run time, and is mostly 0.
_Cover = dict[Dims, set[_Extent]]
_MOST_CELLS = 2**22


def _is_splat(value: SSAValue) -> bool:
    """Whether it is a constant of one repeated element, or shares the memory of one."""
    *_, root = _sources(value)
    data = root.owner.value if isinstance(root.owner, arith.ConstantOp) else None
    if not isinstance(data, DenseIntOrFPElementsAttr):
        return False
    raw, width = memoryview(data.data.data), element_bytes(root)
    return raw[width:] == raw[: len(raw) - width]


def _union(extents: Sequence[_Extent]) -> float:
    """Counts the elements in any extent, or in the largest if there are too many extents."""
    edges = [
        sorted({edge for span in spans for edge in span}) for spans in zip(*extents, strict=True)
    ]
    if not extents[1:] or prod(map(len, edges)) > _MOST_CELLS or any(inf in each for each in edges):
        return max(product(end - start for start, end in extent) for extent in extents)
    cells = np.zeros([len(each) - 1 for each in edges])
    for extent in extents:
        cells[tuple(slice(*np.searchsorted(*pair)) for pair in zip(edges, extent, strict=True))] = 1
    for each in reversed(edges):
        cells = cells @ np.diff(each)
    return float(cells)


def _covered(cover: _Cover) -> float:
    """Counts the elements that are surely covered. Boxes of different bases may coincide."""
    return max([_union(list(extents)) for extents in cover.values()], default=0)


class Traffic:
    """Arguments, constants, results and what is made outside all loops lie in slow memory."""

    def __init__(self, memory: Lifetimes, counts: Iterations, budget: int | None) -> None:
        self._memory, self._counts, self._budget = memory, counts, budget or inf
        self.of_ops: dict[Operation, float] = defaultdict(float)
        self._read: dict[SSAValue, _Cover] = defaultdict(dict)

    def _is_slow(self, value: SSAValue) -> bool:
        buffer = self._memory.buffer_of[value]
        is_whole = buffer.is_free or not loops_around(self._memory.ops[buffer.first])
        return (is_whole or buffer.bytes > self._budget) and not _is_splat(value)

    def _bytes(self, value: SSAValue, ranges: Ranges) -> float:
        return self._counts.elements(value, ranges) * element_bytes(value)

    def add_computation(self, op: Operation, points: Amount) -> None:
        unread = space.unread if (space := iteration_space(op)) else ()
        read = [v for i, v in enumerate(op.operands) if is_tensor(v) and i not in unread]
        whole = [v for v in (*read, *filter(is_tensor, op.results)) if self._is_slow(v)]
        tables = [
            v for v in gathered_tensors(op) if not op.is_ancestor(v.owner) and self._is_slow(v)
        ]

        def moved(op: Operation, ranges: Ranges) -> float:
            gathered = [
                min(self._bytes(v, ranges), points(op, ranges) * element_bytes(v)) for v in tables
            ]
            return sum([self._bytes(value, ranges) for value in whole] + gathered)

        if whole or tables:
            self.of_ops[op] += self._counts.total(op, 0, moved, {})
        for value in read:
            self._note_read(op, value)

    def add_copy(self, op: Operation, source: SSAValue, target: SSAValue, size: Amount) -> None:
        if ends := self._is_slow(source) + self._is_slow(target):
            self.of_ops[op] += ends * self._counts.total(op, 0, size, {})
        self._note_read(op, op.results[0] if isinstance(op, ViewOp) else source)

    def _window(self, value: SSAValue) -> tuple[SSAValue, Dims] | None:
        """Returns the tensor that the value is a box of, and its offset there."""
        op, sizes = value.owner, self._counts.sizes
        if not isinstance(op, SLICING):
            return None
        offsets, _, strides = place_of(op, sizes)
        return (op.source, offsets) if strides == (1,) * len(sizes.shape(value)) else None

    def _note_read(self, op: Operation, value: SSAValue) -> None:
        """Notes what all iterations together read, if the value is a view of a given tensor."""
        sizes = self._counts.sizes
        if self._memory.buffer_of[value].is_writable or shape_of(value) is None or _is_splat(value):
            return
        shape, window = sizes.shape(value), self._window(value)
        # A reshape of a tile reads what the tile does.
        for source in _sources(value) if window is None else ():
            if (window := self._window(source)) is not None:
                shape, value = sizes.shape(source), source
                break
        offset: Dims = (0,) * len(shape)
        while window is not None:
            offset = tuple([a + b for a, b in zip(offset, window[1], strict=True)])
            window = self._window(value := window[0])
        if not isinstance(value.owner, tensor.EmptyOp):
            self._cover(self._read[value], op, value, offset, shape)

    def _cover(
        self, cover: _Cover, op: Operation, value: SSAValue, offset: Dims, shape: Dims
    ) -> None:
        """Adds the parts of a tensor that a box takes in all runs of the op."""
        sizes, lengths = self._counts.sizes, self._counts.lengths
        counters = [counter for loop in loops_around(op) for counter in loop.counters]
        kinds = self._counts.kinds(counters, {})
        if not kinds or kinds[0][0] == inf:
            return
        names = {str(sizes.index(counter.value)) for counter in counters}

        def is_open(term: Dim) -> bool:
            least, most = lengths.bounds(term, {})
            return least != most and names.isdisjoint(leaf.text for leaf in leaves(term))

        base = tuple([linear([t for t in linear_terms(each) if is_open(t[0])]) for each in offset])
        offset = tuple([start - unknown for start, unknown in zip(offset, base, strict=True)])
        for _, at in kinds:
            limits = lengths.most(sizes.shape(value), at)
            ends = lengths.most(tuple([a + n for a, n in zip(offset, shape, strict=True)]), at)
            starts = [max(lengths.bounds(start, at)[0], 0) for start in offset]
            spans = [
                (min(a, b, n), min(b, n)) for a, b, n in zip(starts, ends, limits, strict=True)
            ]
            cover.setdefault(base, set()).add(tuple(spans))

    def _written(self, result: SSAValue) -> float:
        """Counts a result's bytes. If it is an argument with pieces put in, only those count."""
        value, writes = result, list[Operation]()
        while isinstance(value, OpResult):
            op, source = value.op, updated_by(value)
            if (loop := Loop.of(op)) is not None:
                updates = [each.op for each in updates_of(loop, value.index) or ()]
            else:
                updates = [op]
            if source is None or not updates or any(u.name not in INSERTIONS for u in updates):
                return self._bytes(result, {})
            value, writes = source, writes + updates
        cover: _Cover = {}
        for write in writes:
            self._cover(cover, write, value, *place_of(write, self._counts.sizes)[:2])
        return _covered(cover) * element_bytes(result) if writes else self._bytes(result, {})

    def least_written(self) -> float:
        """Each new element of a result goes out once."""
        buffer_of = self._memory.buffer_of
        ends = [op for op in self._memory.ops if isinstance(op, ReturnOp)]
        results = {buffer_of[v]: v for op in ends for v in filter(is_tensor, op.operands)}
        return sum(
            [self._written(value) for buffer, value in results.items() if buffer.is_writable]
        )

    def least(self) -> float:
        """Each given element that is read comes in once, and each new result goes out once."""
        buffer_of, given = self._memory.buffer_of, dict[Buffer, float]()
        for value, cover in self._read.items():
            size = min(_covered(cover) * element_bytes(value), buffer_of[value].bytes)
            given[buffer_of[value]] = max(given.get(buffer_of[value], 0), size)
        return min(sum(given.values()) + self.least_written(), sum(self.of_ops.values()))


def _sources(value: SSAValue | None) -> Iterator[SSAValue]:
    while value is not None:
        yield value
        value = aliased(value)
