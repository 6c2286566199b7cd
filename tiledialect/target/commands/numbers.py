"""The values of a plan's offsets, bounds and conditions, while its loops are unrolled."""

import operator
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.cost import Model
from tiledialect.analysis.loops import Counter, Loop
from tiledialect.analysis.nest_stats import Ranges
from tiledialect.analysis.symbols import check_known
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import TileError
from tiledialect.symbolic.expr import Dim, ExprError, evaluate, substitute
from tiledialect.target.commands.regions import Interval
from tiledialect.tensors import element_kind, is_tensor
from tiledialect.upstream.syntax.scalar import predicate_of

_ON_BOOLEANS: dict[str, Callable[[int, int], int]] = {
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
}


class Numbers:
    """`symbols` binds symbols, and integer arguments by their names. Raises TileError."""

    ADVICE = "bind the symbols and arguments that it follows from, or give the length of `?` axes"

    def __init__(self, function: FuncOp, model: Model, symbols: Mapping[str, int]) -> None:
        self._valids, self._lengths = model.counts.sizes, model.counts.lengths
        scalars = [v for v in function.args if not is_tensor(v) and element_kind(v.type) != "float"]
        self._arguments: dict[SSAValue, int] = {
            each: symbols[name] for each in scalars if (name := each.name_hint or "") in symbols
        }
        named = {each.name_hint for each in self._arguments}
        self._binding = {name: number for name, number in symbols.items() if name not in named}
        check_known(all_ops(function), self._binding)
        for value, number in self._arguments.items():
            if isinstance(value.type, IndexType):
                self._binding[str(self._valids.index(value))] = number
        shapes = [
            dim for each in function.args if is_tensor(each) for dim in self._valids.shape(each)
        ]
        self._binding |= {name: int(n) for name, (n, _) in self._lengths.assumed(shapes).items()}
        self._names: dict[SSAValue, str] = {}

    def enter(self, counters: Sequence[Counter], values: Sequence[int]) -> None:
        for (counter, *_), number in zip(counters, values, strict=True):
            if counter not in self._names:
                self._names[counter] = str(self._valids.index(counter))
            self._binding[self._names[counter]] = number

    def ranges(self) -> Ranges:
        return {name: (number, number) for name, number in self._binding.items()}

    def bounds(self, dim: Dim) -> Interval:
        try:
            return (number := evaluate(dim, self._binding)), number
        except ExprError:
            return self._lengths.bounds(dim, self.ranges())

    def most(self, dim: Dim) -> float:
        """Bounds it over all iterations."""
        counters = set(self._names.values())
        ranges = {name: ends for name, ends in self.ranges().items() if name not in counters}
        return self._lengths.most((dim,), ranges)[0]

    def value(self, dim: Dim) -> Dim:
        """What is not bound stays in the expression."""
        try:
            return evaluate(dim, self._binding)
        except ExprError:
            return substitute(dim, lambda leaf: self._binding.get(str(leaf), leaf))

    def range_of(self, loop: Operation, counter: Counter) -> range:
        (first, _), (end, _), (step, _) = ends = [*map(self.bounds, self._valids.range_of(counter))]
        if any(least != most for least, most in ends):
            raise TileError.at(loop, f"the loop's bounds are not known; {self.ADVICE}")
        if step < 1:
            raise TileError.at(loop, f"the loop's step must be 1 or more, but is {step:.0f}")
        return range(int(first), int(end), int(step))

    def is_reached(self, op: Operation) -> bool:
        """Whether the branches between an op and the next loop around it lead to it."""
        around = op.parent_op()
        if around is None or isinstance(around, FuncOp | scf.ForOp):
            return True
        if not isinstance(around, scf.IfOp):
            return Loop.of(around) is not None or self.is_reached(around)
        if not self.is_reached(around):
            return False
        if (holds := self._condition(around.cond)) is None:
            raise TileError.at(around, f"it is not known which side runs; {self.ADVICE}")
        return bool(holds) == (op.parent_region() is around.true_region)

    def _condition(self, value: SSAValue) -> int | None:
        op = value.owner
        if not isinstance(op, Operation):
            return self._arguments.get(value)
        if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
            return op.value.value.data & 1
        if op.name in _ON_BOOLEANS:
            one, other = map(self._condition, op.operands)
            return None if one is None or other is None else _ON_BOOLEANS[op.name](one, other)
        if not isinstance(op, arith.CmpiOp):
            return None
        one, other = map(self._known, op.operands)
        if one is None or other is None or (predicate_of(op)[0] == "u" and min(one, other) < 0):
            return None
        return int(getattr(operator, predicate_of(op)[-2:])(one, other))

    def _known(self, value: SSAValue) -> int | None:
        if (dim := self._valids.integer(value)) is None:
            return self._arguments.get(value)
        least, most = self.bounds(dim)
        return int(least) if least == most else None
