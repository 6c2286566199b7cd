"""Sums an amount over the iterations of loops, without unrolling. An unknown one is endless."""

from collections.abc import Callable, Sequence
from math import inf
from typing import TypeAlias

from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.loops import Counter, Loop
from tiledialect.analysis.memory import Lengths, product
from tiledialect.analysis.nest_stats import Ranges, has_uncounted_iterations
from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.ops import AssembleOp, ParallelAssembleOp, ViewOp
from tiledialect.symbolic.expr import Dims, leaves
from tiledialect.tensors import is_tensor, shape_of

MOST_KINDS = 256
_MOST_LISTED = 4096
# Of one run of an op, while the counters around it are in these ranges.
Amount: TypeAlias = Callable[[Operation, Ranges], float]


class Iterations:
    def __init__(self, valids: ValidShapes, lengths: Lengths) -> None:
        self.lengths, self.sizes = lengths, valids
        self._alike: dict[SSAValue, bool] = {}
        self._named: dict[Operation, set[str]] = {}
        self._known: dict[object, list[tuple[float, Ranges]]] = {}

    def kinds(self, counters: Sequence[Counter], ranges: Ranges) -> list[tuple[float, Ranges]]:
        """How many iterations there are of each kind: the first and the last may be short."""
        key = *[counter.value for counter in counters], *ranges.items()
        if key not in self._known:
            self._known[key] = self._kinds(counters, ranges) if counters else [(1, ranges)]
        return self._known[key]

    def kinds_of(self, loop: Loop, ranges: Ranges) -> list[tuple[float, Ranges]]:
        """Those of one kind also agree in the bounds of the loops inside."""
        inner = filter(None, map(Loop.of, all_ops(loop.op)[1:]))
        ends = [end for each in inner for c in each.counters for end in self.sizes.range_of(c)]
        return self._one_by_one(loop.counters, (*ends,), ranges) or self.kinds(
            loop.counters, ranges
        )

    def _kinds(self, counters: Sequence[Counter], ranges: Ranges) -> list[tuple[float, Ranges]]:
        outer, kinds = self.kinds(counters[:-1], ranges), []
        ends, name = self.sizes.range_of(counters[-1]), str(self.sizes.index(counters[-1].value))
        for count, at in self._one_by_one(counters[:-1], ends, ranges) or outer:
            known = [self.lengths.bounds(end, at) for end in ends]
            if count == inf or any(least != most for least, most in known) or known[2][0] < 1:
                return [(inf, ranges)]
            steps = range(*[int(least) for least, _ in known])
            are_alike = len(outer) >= MOST_KINDS or self._are_alike(counters[-1])
            parts = [steps] if are_alike else [steps[:1], steps[1:-1], steps[1:][-1:]]
            kinds += [
                (count * len(part), at | {name: (part[0], part[-1])}) for part in parts if part
            ]
        return kinds

    def _one_by_one(
        self, counters: Sequence[Counter], ends: Dims, ranges: Ranges
    ) -> list[tuple[float, Ranges]]:
        """With a kind for each value of the counters that the bounds of an inner loop follow."""
        names, kinds = (
            {leaf.text for end in ends for leaf in leaves(end)},
            self.kinds(counters, ranges),
        )
        for counter in counters:
            name, step = str(self.sizes.index(counter.value)), self.sizes.index(counter.step)
            if name not in names or not isinstance(step, int) or any(n == inf for n, _ in kinds):
                continue
            parts = [range(int(at[name][0]), int(at[name][1]) + 1, step) for _, at in kinds]
            if sum(map(len, parts)) > _MOST_LISTED:
                return []
            kinds = [
                (count // len(part), at | {name: (value, value)})
                for (count, at), part in zip(kinds, parts, strict=True)
                for value in part
            ]
        return kinds

    def _are_alike(self, counter: Counter) -> bool:
        """Whether no size, valid shape or bound in its loop follows from the counter."""
        if counter.value not in self._alike:
            loop, name = counter.value.owner.parent_op(), str(self.sizes.index(counter.value))
            assert loop is not None
            self._alike[counter.value] = not any(
                name in self._names(op) for op in all_ops(loop)[1:]
            )
        return self._alike[counter.value]

    def _names(self, op: Operation) -> set[str]:
        if op not in self._named:
            tensors = [v for v in (*op.operands, *op.results) if is_tensor(v) and shape_of(v)]
            dims = [dim for value in tensors for dim in self.sizes.shape(value)]
            dims += self.sizes[op.result] if isinstance(op, ViewOp) and op.moves_data else ()
            dims += (
                self.sizes.written(op)
                if isinstance(op, AssembleOp | ParallelAssembleOp) and tensors[1:]
                else ()
            )
            for counter in loop.counters if (loop := Loop.of(op)) else ():
                dims += self.sizes.range_of(counter)
            self._named[op] = {leaf.text for dim in dims for leaf in leaves(dim)}
        return self._named[op]

    def runs(self, op: Operation, outside: int, ranges: Ranges) -> list[tuple[float, Ranges]]:
        """How often the op runs on each kind of tile, without the `outside` outermost loops."""
        if has_uncounted_iterations(op):
            return [(inf, ranges)]
        counters = [counter for loop in loops_around(op)[outside:] for counter in loop.counters]
        kinds = self.kinds(counters, ranges)
        if len(kinds) > 1 and not self._names(op):
            return [(sum([count for count, _ in kinds]), ranges)]
        return kinds

    def total(self, op: Operation, outside: int, amount: Amount, ranges: Ranges) -> float:
        runs = self.runs(op, outside, ranges)
        return sum([product([count, amount(op, at)]) for count, at in runs])

    def elements(self, value: SSAValue, ranges: Ranges) -> float:
        if shape_of(value) is None:
            return inf
        return product(self.lengths.most(self.sizes.shape(value), ranges))
