"""Gives each `?` size one name, so that the scheduler sees which axes run together."""

from collections.abc import Iterator

from xdsl.dialects import arith, cf, tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.compute_ops import MatmulOp
from tiledialect.interfaces import Elementwise, Untileable
from tiledialect.passes.emitter import Emitter, Indices
from tiledialect.passes.mutation import replace_values
from tiledialect.schedule.tileable import Tileable, has_tiling, is_own
from tiledialect.symbolic.expr import Dim, Unnamed
from tiledialect.tensors import is_tensor, shape_of
from tiledialect.upstream.structured import STRUCTURED
from tiledialect.upstream.traits import trait_of

_EQUAL = arith.CMPI_COMPARISON_OPERATIONS.index("eq")


def compute_sizes(root: Operation) -> None:
    """A `tensor.dim` of an intermediate tensor would need that tensor to exist."""
    valids, indices, replacements = ValidShapes(), Indices(), dict[SSAValue, SSAValue]()
    for op in all_ops(root):
        if isinstance(op, tensor.DimOp) and isinstance(op.source, OpResult) and shape_of(op.source):
            size, axis = valids.index(op.result), valids.index(op.index)
            if (
                isinstance(axis, int)
                and size in valids.shape(op.source)
                and not is_own(size, op.source, valids)
            ):
                replacements[op.result] = Emitter(op, valids, None, indices).index(size)
    replace_values(replacements)


def _required(op: Operation, valids: ValidShapes) -> Iterator[tuple[Dim, Dim]]:
    """The sizes that are equal if the op runs."""
    if isinstance(op, cf.AssertOp) and isinstance(test := op.arg.owner, arith.CmpiOp):
        left, right = map(valids.integer, test.operands)
        if test.predicate.value.data == _EQUAL and left is not None and right is not None:
            yield left, right
    elif isinstance(op, tensor.CastOp) and shape_of(op.source) and shape_of(op.dest):
        yield from zip(valids.shape(op.source), valids.shape(op.dest), strict=True)
    elif isinstance(op, MatmulOp) and all(map(shape_of, op.inputs[:2])):
        # Only the contracted axis, since a `?` axis of its batch may turn out to broadcast.
        first, second = map(valids.shape, op.inputs[:2])
        yield first[-1], second[-2:][0]
    elif has_tiling(op) and (op.name in STRUCTURED or trait_of(op, Elementwise) is not None):
        try:
            tileable = Tileable.of(op, valids)
        except Untileable:
            return
        for access, shape in zip(tileable.space.operands, tileable.shapes, strict=False):
            for index, size in zip(access, shape, strict=True):
                if index is not None and index.loop is not None:
                    yield tileable.sizes[index.loop], size


def equal_sizes(function: FuncOp) -> dict[tuple[int, int], tuple[int, int] | int]:
    """For an axis of an argument, the earlier one or the number that every run has it equal."""
    valids = ValidShapes()
    axes: dict[Dim, tuple[int, int]] = {
        size: (argument.index, axis)
        for argument in filter(is_tensor, function.args)
        for axis, size in enumerate(valids.shape(argument))
        if isinstance(size, Unnamed)
    }
    equal: dict[tuple[int, int], tuple[int, int] | int] = {}
    for op in function.body.blocks[0].ops if axes else ():
        for pair in _required(op, valids):
            known = [
                size if isinstance(size, int) else equal.get(axes[size], axes[size])
                for size in pair
                if isinstance(size, int) or size in axes
            ]
            if len(set(known)) == 2:
                new, old = sorted(
                    known, key=lambda each: (-1, each) if isinstance(each, int) else each
                )
                if not isinstance(old, int):
                    equal = {
                        key: new if value == old else value for key, value in equal.items()
                    } | {old: new}
    return equal
