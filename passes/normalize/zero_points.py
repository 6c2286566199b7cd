"""Takes the zero points out of a quantised contraction, so that a matrix unit can run it.

    sum (x - a) (w - b)  =  sum x w  -  b sum x  -  a sum (w - b)

This is exact, since integers that wrap form a ring. The first sum is a plain contraction. The
second does not run along the loops that only `w` has, nor the third along those of `x`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.ir.affine import AffineExpr
from xdsl.transforms.canonicalization_patterns.utils import const_evaluate_operand

from tiledialect.analysis.structure import StructuredOp, structured
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import generic_around
from tiledialect.passes.normalize.replacing import (
    computed_in,
    filled,
    replace,
    result_shape,
    unpadded,
    values_behind,
    with_same_loops,
)
from tiledialect.schedule.tileable import Tileable
from tiledialect.tensors import element_of

_WIDENINGS = arith.ExtSIOp, arith.ExtUIOp


class Factor(NamedTuple):
    """Stands for `whole = widened - zero_point`, in which `widened` is an element of an input."""

    whole: SSAValue
    widened: SSAValue
    zero_point: SSAValue | None
    position: int


def _uncast(value: SSAValue, body: Block, casts: tuple[type[Operation], ...]) -> SSAValue:
    while isinstance(op := value.owner, Operation) and isinstance(op, casts) and op.parent is body:
        value = op.operands[0]
    return value


def _may_wrap(op: Operation | Block, kind: type[Operation]) -> bool:
    """Tells whether it is such an op, and promises nothing that the new sums could break."""
    if not isinstance(op, Operation) or not isinstance(op, kind):
        return False
    flags = op.properties.get("overflowFlags")
    return not isinstance(flags, arith.IntegerOverflowAttr) or not flags.data


def _is_steady(zero_point: SSAValue, view: StructuredOp) -> bool:
    """Tells whether it is the same for all terms of a sum. It may differ between channels."""
    source = _uncast(zero_point, view.body, (*_WIDENINGS, arith.TruncIOp))
    if isinstance(source, BlockArgument) and source.owner is view.body:
        return not any(view.reducing[loop] for loop in view.maps[source.index].used_dims())
    return isinstance(source.owner, arith.ConstantOp) or not view.op.is_ancestor(source.owner)


def _factor(whole: SSAValue, view: StructuredOp) -> Factor | None:
    widened, zero_point, op = whole, None, whole.owner
    if isinstance(op, Operation) and op.parent is view.body and _may_wrap(op, arith.SubiOp):
        widened, zero_point = op.operands
        if not _is_steady(zero_point, view):
            return None
    source = _uncast(widened, view.body, _WIDENINGS)
    if not isinstance(source, BlockArgument) or source not in view.body.args[:2]:
        return None
    return Factor(whole, widened, zero_point, source.index)


def quantised_factors(view: StructuredOp) -> tuple[Factor, Factor] | None:
    """Matches a sum of products of the first two inputs, of which at least one has a zero point."""
    if len(view.inputs) < 2 or len(view.inits) != 1 or not any(view.reducing):
        return None
    if not view.op.regions or (step := view.accumulation()) is None:
        return None
    product = step.term.owner
    if not (_may_wrap(step.combiner, arith.AddiOp) and _may_wrap(product, arith.MuliOp)):
        return None
    assert isinstance(product, Operation)
    first, second = (_factor(each, view) for each in product.operands)
    if first is None or second is None or first.position == second.position:
        return None
    # Any further op could be an assertion, and any further input could give a loop its size.
    used = values_behind(view.yielded[0], view.body)
    is_all = all(used.intersection(op.results) for op in view.body.ops if op.next_op)
    sized = {index for position in (0, 1, -1) for index in view.maps[position].results}
    has_sizes = sized.issuperset(map(AffineExpr.dimension, range(len(view.reducing))))
    return (
        (first, second)
        if is_all and has_sizes and (first.zero_point or second.zero_point)
        else None
    )


class _Expansion:
    def __init__(self, view: StructuredOp, found: Tileable, valids: ValidShapes) -> None:
        self._view, self._found, self._emit = view, found, Emitter(view.op, valids, None)
        self._element = element_of(view.op.results[0])

    def _constant(self, zero_point: SSAValue | None) -> int | None:
        """Returns None unless the zero point is a constant that all casts leave as it is."""
        if zero_point is None:
            return 0
        source = _uncast(zero_point, self._view.body, (*_WIDENINGS, arith.TruncIOp))
        if isinstance(source, BlockArgument) and source.owner is self._view.body:
            source = self._view.op.operands[source.index]
        number = const_evaluate_operand(source)
        return number if number in (0, 1) else None

    def _read_for(self, *values: SSAValue) -> list[int]:
        """Lists the inputs from which the body computes these values."""
        body = self._view.body
        used = set[SSAValue]().union(*[values_behind(value, body) for value in values])
        return [argument.index for argument in body.args if argument in used]

    def _block(
        self, positions: Sequence[int], others: int
    ) -> tuple[Block, dict[SSAValue, SSAValue]]:
        """Starts a body that takes elements of these inputs, and then so many wide ones."""
        arguments = [self._view.body.args[position] for position in positions]
        block = Block(arg_types=[*[each.type for each in arguments], *[self._element] * others])
        return block, dict(zip(arguments, block.args, strict=False))

    def _sum(self, term: SSAValue) -> tuple[SSAValue, tuple[AffineExpr, ...]]:
        """Sums a term over the op's reductions. Also returns the sums' index in the op's loops."""
        view, emit, sizes, read = self._view, self._emit, self._found.sizes, self._read_for(term)
        used = {loop for position in read for loop in view.maps[position].used_dims()}
        kept = [loop for loop in sorted(used) if not view.reducing[loop]]
        reduced = [loop for loop, reduces in enumerate(view.reducing) if reduces]
        loops = kept + reduced
        new = [AffineExpr.dimension(loops.index(i) if i in loops else 0) for i in range(len(sizes))]
        operands = [view.inputs[position] for position in read]
        indices = [
            tuple([e.replace_dims_and_symbols(new, ()) for e in view.maps[i].results]) for i in read
        ]
        # As in a pooling, a tensor that is not read gives the loops of a window their sizes.
        if window := [loop for loop in reduced if not any(new[loop] in each for each in indices)]:
            operands.append(emit.empty(tuple([sizes[loop] for loop in window]), self._element))
            indices.append(tuple([new[loop] for loop in window]))
        operands.append(filled(emit, tuple([sizes[loop] for loop in kept]), self._element, 0))
        indices.append(tuple([new[loop] for loop in kept]))
        block, known = self._block(read, len(operands) - len(read))
        step = arith.AddiOp(block.args[-1], computed_in(block, term, view.body, known))
        block.add_ops([step, YieldOp(step.result)])
        sums = generic_around(emit, block, operands, indices, len(loops))
        return sums, tuple(map(AffineExpr.dimension, kept))

    def _products(self, factors: Sequence[Factor]) -> SSAValue:
        view, (block, known) = self._view, self._block((0, 1, -1), 0)
        for factor in factors:
            known[factor.whole] = computed_in(block, factor.widened, view.body, known)
        step = computed_in(block, view.yielded[0], view.body, known)
        operands = [*view.inputs[:2], *view.inits]
        return with_same_loops(self._emit, view, operands, block, step, (0, 1, -1))

    def result(self, first: Factor, second: Factor) -> SSAValue:
        view, emit = self._view, self._emit
        rest = second.widened if self._constant(second.zero_point) == 0 else second.whole
        pairs = (second.zero_point, first.widened), (first.zero_point, rest)
        scaled = [(z, self._sum(term)) for z, term in pairs if z and self._constant(z) != 0]
        products = self._products((first, second))
        if not scaled:
            return products
        read = self._read_for(*[z for z, _ in scaled])
        block, known = self._block(read, len(scaled) + 2)
        *sums, total, _ = list[SSAValue](block.args[len(read) :])
        for (zero_point, _), part in zip(scaled, sums, strict=True):
            if self._constant(zero_point) != 1:
                factor = computed_in(block, zero_point, view.body, known)
                block.add_op(product := arith.MuliOp(part, factor))
                part = product.result
            block.add_op(difference := arith.SubiOp(total, part))
            total = difference.result
        block.add_op(YieldOp(total))
        room, written = emit.empty(result_shape(self._found), self._element), view.maps[-1].results
        operands = [
            *[view.inputs[i] for i in read],
            *[each for _, (each, _) in scaled],
            products,
            room,
        ]
        indices = [
            *[view.maps[i].results for i in read],
            *[at for _, (_, at) in scaled],
            written,
            written,
        ]
        # The loops that remain are the parallel ones, in their order.
        new = [
            AffineExpr.dimension(view.reducing[:i].count(False)) for i in range(len(view.reducing))
        ]
        indices = [tuple([e.replace_dims_and_symbols(new, ()) for e in each]) for each in indices]
        return generic_around(emit, block, operands, indices, view.reducing.count(False))


def _writes_each_parallel_loop(view: StructuredOp) -> bool:
    return view.maps[-1].used_dims() == {
        i for i, reduces in enumerate(view.reducing) if not reduces
    }


def hoist_zero_points(root: Operation, valids: ValidShapes) -> None:
    for op in all_ops(root):
        view = structured(op)
        if view and (factors := quantised_factors(view)) and (found := unpadded(op, valids)):
            if _writes_each_parallel_loop(view):
                new = _Expansion(view, found, valids).result(*factors)
                replace(Emitter(op, valids, None), op, new)
