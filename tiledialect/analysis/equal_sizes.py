"""Finds what every successful run of a function requires of the `?` axes of its arguments."""

from collections.abc import Iterator
from math import lcm
from typing import NamedTuple, TypeAlias

from xdsl.dialects import arith, cf, tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation
from xdsl.ir.affine import AffineDimExpr

from tiledialect.analysis.calls import enclosing_function
from tiledialect.analysis.structure import StructuredOp, structured
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.ops import ReshapeOp
from tiledialect.symbolic.expr import Binary, Dim, Unnamed
from tiledialect.symbolic.products import product
from tiledialect.tensors import is_tensor, shape_of
from tiledialect.upstream.syntax.scalar import predicate_of

# An axis is named by the position of its argument, and its own position in that.
Axis: TypeAlias = tuple[int, int]


def _along_loops(view: StructuredOp, valids: ValidShapes) -> Iterator[tuple[Dim, Dim]]:
    tensors = list(filter(is_tensor, (*view.op.operands, *view.op.results)))
    if any(shape_of(each) is None or 0 in valids.shape(each) for each in tensors):
        return
    first = dict[int, Dim]()
    for each, value in zip(view.maps, view.op.operands, strict=False):
        for expr, size in zip(each.results, valids.shape(value), strict=True):
            # Along a parallel loop of an op that broadcasts, a `?` axis may turn out to be 1.
            if isinstance(expr, AffineDimExpr):
                if not view.broadcasts or view.reducing[expr.position]:
                    yield first.setdefault(expr.position, size), size


def _equal_pairs(op: Operation, valids: ValidShapes) -> Iterator[tuple[Dim, Dim]]:
    """Yields the sizes that are equal if the op runs."""
    if isinstance(op, cf.AssertOp) and isinstance(test := op.arg.owner, arith.CmpiOp):
        left, right = map(valids.integer, test.operands)
        if predicate_of(test) == "eq" and left is not None and right is not None:
            yield left, right
    elif isinstance(op, tensor.CastOp) and shape_of(op.source) and shape_of(op.dest):
        yield from zip(valids.shape(op.source), valids.shape(op.dest), strict=True)
    elif (view := structured(op)) is not None:
        yield from _along_loops(view, valids)


def _divisors(op: Operation, valids: ValidShapes) -> Iterator[tuple[Dim, int]]:
    """A reshape of `n` rows to `n // 32` blocks of 32 runs only if 32 divides `n`."""
    if not isinstance(op, ReshapeOp) or shape_of(op.source) is None:
        return
    shape, count = valids.shape(op.result), product(valids.shape(op.source))
    for axis, size in enumerate(shape):
        if isinstance(size, Binary) and size.operator == "floordiv":
            (whole, divisor), others = size.operands, product([*shape[:axis], *shape[axis + 1 :]])
            if isinstance(divisor, int) and isinstance(others, int) and others:
                if whole * others == count * divisor:
                    yield whole, divisor


def _open_axes(function: FuncOp, valids: ValidShapes) -> dict[Dim, Axis]:
    """Maps each `?` size of an argument to the first axis that has it."""
    found: dict[Dim, Axis] = {}
    for argument in filter(is_tensor, function.args):
        for axis, size in enumerate(valids.shape(argument)):
            if isinstance(size, Unnamed):
                found.setdefault(size, (argument.index, axis))
    return found


class RequiredSizes(NamedTuple):
    equal: dict[Axis, Axis | int]
    """Maps an axis to the earlier axis or the number that it equals."""
    multiples: dict[Axis, int]
    """Maps an axis that equals no other to a number that divides it."""

    @staticmethod
    def of(function: FuncOp) -> "RequiredSizes":
        valids = ValidShapes()
        axes = _open_axes(function, valids)
        ops, equal = list(function.body.blocks[0].ops if axes else ()), dict[Axis, Axis | int]()
        for pair in (pair for op in ops for pair in _equal_pairs(op, valids)):
            known = {
                size if isinstance(size, int) else equal.get(axes[size], axes[size])
                for size in pair
                if isinstance(size, int) or size in axes
            }
            if len(known) == 2:
                new, old = sorted(known, key=lambda n: (-1, n) if isinstance(n, int) else n)
                if not isinstance(old, int):
                    equal = {key: new if to == old else to for key, to in equal.items()}
                    equal[old] = new
        # Only once equal sizes have one name does an intermediate's size lead back to an argument.
        valids, multiples = RequiredSizes(equal, {}).assumed_by(function), dict[Axis, int]()
        axes = _open_axes(function, valids)
        for size, divisor in (each for op in ops for each in _divisors(op, valids)):
            if size in axes:
                multiples[axes[size]] = lcm(multiples.get(axes[size], 1), divisor)
        return RequiredSizes(equal, multiples)

    def assumed_by(self, function: FuncOp) -> ValidShapes:
        """Gives an analysis in which equal sizes have one name, and a multiple shows its factor."""
        valids, arguments = ValidShapes(), function.args
        for (position, axis), divisor in self.multiples.items():
            size = valids.shape(arguments[position])[axis]
            valids.assume(arguments[position], axis, size // divisor * divisor)
        for (position, axis), other in self.equal.items():
            size = other if isinstance(other, int) else valids.shape(arguments[other[0]])[other[1]]
            valids.assume(arguments[position], axis, size)
        return valids


def with_equal_sizes(block: Block) -> ValidShapes:
    """Gives an analysis that assumes what the function around the block requires."""
    function = enclosing_function(block.first_op) if block.first_op else None
    return ValidShapes() if function is None else RequiredSizes.of(function).assumed_by(function)
