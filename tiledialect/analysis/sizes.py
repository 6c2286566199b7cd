"""The sizes of `?` axes and the values of `index` arithmetic, as expressions.

Equal expressions are surely equal sizes: a tile of a `?` axis is as long as its source.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from math import inf, prod

from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.builtin import IndexType, IntegerAttr, i1, i64
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineDimExpr, AffineExpr, AffineSymExpr

from tiledialect.analysis.loops import Counter, Loop, carrier_of, destination_of, updates_of
from tiledialect.analysis.walks import solve
from tiledialect.indices import IndexValue, Placed
from tiledialect.interfaces import Tiling, Untileable
from tiledialect.ops import CopyOutOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import (
    BINARY_OPERATORS,
    Dim,
    Dims,
    ExprError,
    Unnamed,
    bounds,
    ceildiv,
    floordiv,
    leaves,
    maximum,
    minimum,
    mod,
    substitute,
    within_limits,
)
from tiledialect.tensors import is_tensor, shape_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.ops import groups_of
from tiledialect.upstream.syntax.affine import map_of
from tiledialect.upstream.syntax.parts import mixed
from tiledialect.upstream.syntax.tensor import reassociation
from tiledialect.upstream.traits import trait_of

_LABELS = count()
_SIGNED_LESS = arith.CMPI_COMPARISON_OPERATIONS.index("slt")
_Binary = Callable[[Dim, Dim], Dim]
_EXACT: dict[str, _Binary] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": minimum,
    "arith.maxsi": maximum,
}
_BY_POSITIVE: dict[str, _Binary] = {"arith.floordivsi": floordiv, "arith.ceildivsi": ceildiv}
# Signed, unsigned and floored arithmetic agree where nothing is negative.
_ON_NATURALS: dict[str, _Binary] = {
    **dict.fromkeys(("arith.divsi", "arith.divui"), floordiv),
    **dict.fromkeys(("arith.remsi", "arith.remui"), mod),
    "arith.ceildivui": ceildiv,
}
_AFFINE: dict[str, Callable[..., Dim]] = {
    "affine.apply": minimum,
    "affine.min": minimum,
    "affine.max": maximum,
}
_ARITHMETIC = {*_EXACT, *_BY_POSITIVE, *_ON_NATURALS, *_AFFINE, "tensor.dim"}
_ON_INTEGERS = {
    *_EXACT,
    *_BY_POSITIVE,
    "arith.index_cast",
    "arith.select",
    "arith.cmpi",
    "arith.extui",
}


def affine_value(expr: AffineExpr, dims: Sequence[Dim], symbols: Sequence[Dim]) -> Dim:
    if isinstance(expr, AffineBinaryOpExpr):
        lhs, rhs = (affine_value(side, dims, symbols) for side in (expr.lhs, expr.rhs))
        return BINARY_OPERATORS.get(expr.kind.get_token(), operator.add)(lhs, rhs)
    if isinstance(expr, AffineDimExpr | AffineSymExpr):
        return (dims if isinstance(expr, AffineDimExpr) else symbols)[expr.position]
    return expr.eval((), ())


def _is_number(value: SSAValue) -> bool:
    return isinstance(value.type, IndexType) or value.type in (i1, i64)


def _by_count(source: Dims, stated: Sequence[int | None]) -> Sequence[Dim] | None:
    """Derives the one `?` axis of a reshape's result from the count of elements."""
    known = prod(size for size in stated if size is not None)
    return [prod(source) // known] * len(stated) if known and stated.count(None) == 1 else None


class Sizes:
    """Computes on demand and remembers."""

    def __init__(self) -> None:
        # A tensor's shape, or the one entry that an index is.
        self._sizes: dict[SSAValue, Dims] = {}
        # Tiles repeat a few entries, so each is resolved once.
        self._entries: dict[Dim, Dim] = {}
        self._resized: set[SSAValue] = set()
        self.axes: dict[str, tuple[SSAValue, int]] = {}
        """For each unnamed symbol that is the size of a `?` axis, that axis."""
        self.has_assumptions = False

    def shape(self, value: SSAValue) -> Dims:
        """The shape, with an expression for each `?` axis."""
        shape = shape_of(value) or ()
        if None not in shape:
            return shape  # type: ignore[return-value]
        return solve(value, self._sizes, self._size_needs, self._size)

    def index(self, value: int | SSAValue) -> Dim:
        if isinstance(value, int):
            return value
        return solve(value, self._sizes, self._size_needs, self._size)[0]

    def integer(self, value: SSAValue) -> Dim | None:
        """Of an `index`, or of an i64 or an i1 that is computed from sizes."""
        if not _is_number(value):
            return None
        return next(iter(solve(value, self._sizes, self._size_needs, self._size)), None)

    def assume(self, argument: SSAValue, axis: int, size: Dim) -> None:
        """It must be called before anything is asked that depends on this size."""
        shape = self.shape(argument)
        self.has_assumptions = True
        self._sizes[argument] = (*shape[:axis], size, *shape[axis + 1 :])

    def assume_at_least(self, index: SSAValue, least: int) -> None:
        """Like `assume`, for an `index` that is computed in no way that is understood."""
        self._sizes[index] = (IndexValue(index, least),)

    def resolve(self, dims: Dims) -> Dims:
        """Entries that name `index` values, in terms of what those are computed from."""
        return tuple([dim if isinstance(dim, int) else self._entry(dim) for dim in dims])

    def _entry(self, dim: Dim) -> Dim:
        if (found := self._entries.get(dim)) is None:
            found = self._entries[dim] = substitute(dim, self._resolved)
        return found

    def _resolved(self, symbol: Dim) -> Dim:
        return self.index(symbol.value) if isinstance(symbol, IndexValue) else symbol

    def offset(self, op: Placed) -> Dims:
        return self.resolve(op.offsets) if op.indices else op.offsets

    def is_invariant(self, dims: Iterable[Dim], loop: Operation) -> bool:
        """Whether these are known before the loop runs, and so are the same in each iteration."""
        for leaf in (leaf for dim in dims for leaf in leaves(dim)):
            if isinstance(leaf, Unnamed) and leaf.text not in self.axes:
                return False
            if isinstance(leaf, IndexValue | Unnamed):
                value = leaf.value if isinstance(leaf, IndexValue) else self.axes[leaf.text][0]
                if loop.is_ancestor(value.owner):
                    return False
        return True

    def range_of(self, counter: Counter) -> tuple[Dim, Dim, Dim]:
        return self.index(counter.lower), self.index(counter.upper), self.index(counter.step)

    def _unnamed(self, axis: tuple[SSAValue, int] | None = None) -> Dim:
        # Terms are sorted by their text, and their order must not depend on earlier programs.
        symbol = Unnamed(f"{next(_LABELS):09}")
        if axis is not None:
            self.axes[symbol.text] = axis
        return symbol

    def _size_needs(self, value: SSAValue) -> Iterable[SSAValue]:
        op = value.owner
        if isinstance(op, Block):
            loop = Loop.of(op.parent_op())
            operands = () if loop is None else loop.op.operands
        elif isinstance(op, tensor.ReshapeOp) and isinstance(op.shape.owner, tensor.FromElementsOp):
            source = [op.source] if None in (shape_of(op.source) or ()) else []
            return [*source, *filter(_is_number, op.shape.owner.operands)]
        elif op.name in _ON_INTEGERS and not is_tensor(value):
            return list(filter(_is_number, op.operands))
        elif is_tensor(value) or op.name in _ARITHMETIC:
            operands = op.operands
        else:
            return ()
        return [v for v in operands if isinstance(v.type, IndexType) or None in (shape_of(v) or ())]

    def _size(self, value: SSAValue) -> Dims:
        found: Sequence[Dim | None] | None = None
        if value.type in (i1, i64):
            with suppress(ExprError):
                found = [
                    self._integer_by_rule(op) if isinstance(op := value.owner, Operation) else None
                ]
            return tuple([dim for dim in found or () if dim is not None and within_limits(dim)])
        with suppress(ExprError, Untileable):
            found = self._shape_by_rule(value) if is_tensor(value) else [self._index_by_rule(value)]
        stated = shape_of(value) if is_tensor(value) else (None,)
        assert stated is not None
        sizes = []
        for axis, size in enumerate(stated):
            known = size if size is not None or not found else found[axis]
            if known is None or not within_limits(known):
                known = self._unnamed((value, axis)) if is_tensor(value) else IndexValue(value)
            sizes.append(known)
        return tuple(sizes)

    def _index_by_rule(self, value: SSAValue) -> Dim | None:
        op = value.owner
        if not isinstance(value.type, IndexType):
            return None
        if isinstance(op, Block):
            return self._counter(value, op)
        if isinstance(op, arith.ConstantOp):
            return int(op.value.value.data) if isinstance(op.value, IntegerAttr) else None
        if isinstance(op, arith.IndexCastOp):
            return self.integer(op.input) if op.input.type == i64 else None
        if op.name not in _ARITHMETIC:
            return None
        if isinstance(op, tensor.DimOp):
            shape, axis = self.shape(op.source), self.index(op.index)
            return shape[axis] if isinstance(axis, int) and 0 <= axis < len(shape) else None
        operands = list(map(self.index, op.operands))
        if op.name in _AFFINE:
            dims, symbols = operands[: map_of(op).num_dims], operands[map_of(op).num_dims :]
            return _AFFINE[op.name](*[affine_value(e, dims, symbols) for e in map_of(op).results])
        if op.name in _EXACT:
            return _EXACT[op.name](*operands)
        (least, _), (least_divisor, _) = map(bounds, operands)
        rule = _BY_POSITIVE.get(op.name) or (_ON_NATURALS[op.name] if least >= 0 else None)
        return rule(*operands) if rule is not None and least_divisor > 0 else None

    def _integer_by_rule(self, op: Operation) -> Dim | None:
        """Exporters compute sizes in i64, and guard them against being negative."""
        if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
            return abs(op.value.value.data) if op.result.type == i1 else int(op.value.value.data)
        operands = list(map(self.integer, op.operands)) if op.name in _ON_INTEGERS else [None]
        if isinstance(op, arith.SelectOp) and isinstance(operands[0], int):
            return operands[2 - operands[0]]
        known = [each for each in operands if each is not None]
        if len(known) < len(operands):
            return None
        if isinstance(op, arith.CmpiOp):
            least, most = bounds(known[0] - known[1])
            is_less = op.predicate.value.data == _SIGNED_LESS and op.lhs.type != i1
            return 0 if is_less and least >= 0 else 1 if is_less and most < 0 else None
        if op.results[0].type != i64:
            return None
        if op.name in _BY_POSITIVE:
            return _BY_POSITIVE[op.name](*known) if bounds(known[1])[0] > 0 else None
        return _EXACT[op.name](*known) if op.name in _EXACT else known[0] if not known[1:] else None

    def _counter(self, value: SSAValue, block: Block) -> Dim | None:
        """A symbol that knows the first and the last value that its loop can give it."""
        loop = Loop.of(block.parent_op())
        if loop is None or "unsignedCmp" in loop.op.properties:
            return None
        for counter in (each for each in loop.counters if each.value is value):
            lower, upper, step = self.range_of(counter)
            first, last = bounds(lower)[0], bounds(upper)[1] - 1
            if isinstance(lower, int) and isinstance(step, int) and step > 0 and last < inf:
                last -= (last - lower) % step
            return IndexValue(value, first, max(first, last))
        return None

    def _shape_by_rule(self, value: SSAValue) -> Sequence[Dim | None] | None:
        op = value.owner
        if (carrier := carrier_of(value)) is not None:
            loop, position = carrier
            is_kept = updates_of(loop, position) is not None or self._keeps_shape(loop, position)
            return self.shape(loop.inits[position]) if is_kept else None
        if not isinstance(op, Operation):
            return None
        if isinstance(op, scf.IfOp) and isinstance(value, OpResult):
            ends = filter(None, [region.block.last_op for region in op.regions])
            sides = [end.operands[value.index] for end in ends]
            return [a if a == b else None for a, b in zip(*map(self.shape, sides), strict=True)]
        if (destination := destination_of(value)) is not None:
            return self.shape(destination)
        if any(is_tensor(operand) and shape_of(operand) is None for operand in op.operands):
            return None
        if isinstance(op, ViewOp | ReshapeOp):
            return self._moved_shape(op)
        if isinstance(op, tensor.CastOp | CopyOutOp):
            return self.shape(op.operands[0])
        if (tiling := trait_of(op, Tiling)) is not None:
            assert isinstance(value, OpResult)
            return self._shape_by_loops(value, tiling)
        return self._upstream_shape(op)

    def _keeps_shape(self, loop: Loop, position: int) -> bool:
        """Whether an iteration that is given the first shape yields the same."""
        argument, first = loop.arguments[position], self.shape(loop.inits[position])
        if argument in self._resized or argument in self._sizes:
            return self._sizes.get(argument) == first
        known, self._sizes[argument] = len(self._sizes), first
        if self.shape(loop.terminator.operands[position]) == first:
            return True
        # What was worked out on that assumption is void.
        while len(self._sizes) > known:
            self._sizes.popitem()
        self._entries.clear()
        self._resized.add(argument)
        return False

    def _moved_shape(self, op: ViewOp | ReshapeOp) -> Sequence[Dim | None] | None:
        source, stated = self.shape(op.source), shape_of(op.result) or ()
        if op.stated_size is not None:
            return self.resolve(op.stated_size)
        if isinstance(op, ViewOp):
            starts = self.offset(op)
            return [n if o == 0 else maximum(n - o, 0) for n, o in zip(source, starts, strict=True)]
        return _by_count(source, stated)

    def _shape_by_loops(self, value: OpResult, tiling: Tiling) -> Sequence[Dim | None]:
        space = tiling.loops(value.op)
        along: dict[Dim | None, set[Dim]] = {}
        for access, operand in zip(space.operands, value.op.operands, strict=True):
            for index, size in zip(access, self.shape(operand), strict=True):
                along.setdefault(None if index is None else index.loop, set()).add(size)
        loops = [None if index is None else index.loop for index in space.results[value.index]]
        # Where several sizes meet, any of them may be 1 and stretch.
        options = [() if loop is None else along.get(loop, ()) for loop in loops]
        return [next(iter(sizes)) if len(sizes) == 1 else None for sizes in options]

    def _upstream_shape(self, op: Operation) -> Sequence[Dim | None] | None:
        stated = shape_of(op.results[0]) or ()
        if isinstance(op, tensor.EmptyOp):
            given = map(self.index, op.operands)
            return [next(given) if size is None else size for size in stated]
        if isinstance(op, tensor.CollapseShapeOp):
            source = self.shape(op.operands[0])
            return [prod(source[axis] for axis in group) for group in reassociation(op)]
        if isinstance(op, tensor.ReshapeOp):
            listed = op.shape.owner
            sizes = listed.operands if isinstance(listed, tensor.FromElementsOp) else ()
            known = [
                self.integer(v) if n is None else n for v, n in zip(sizes, stated, strict=False)
            ]
            is_listed = bool(known) and None not in known and stated.count(None) > 1
            return known if is_listed else _by_count(self.shape(op.operands[0]), stated)
        if isinstance(op, tensor.ConcatOp):
            shapes, axis = list(map(self.shape, op.operands)), integer(op, "dim")
            return [*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :]]
        if isinstance(op, tensor.PadOp):
            low, high = (
                map(self.index, mixed(op, f"static_{n}", groups_of(op)[n])) for n in ("low", "high")
            )
            return [
                a + n + b for a, n, b in zip(low, self.shape(op.operands[0]), high, strict=True)
            ]
        if isinstance(op, tensor.ExpandShapeOp):
            return list(map(self.index, mixed(op, "static_output_shape", op.operands[1:])))
        if isinstance(op, tensor.ExtractSliceOp):
            given = map(self.index, groups_of(op)["sizes"])
            return [next(given) if size is None else size for size in stated]
        return None
