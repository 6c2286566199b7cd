"""The loops of a structured op at the sizes of a run, and operands that are checked to fit."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir.affine import AffineDimExpr, AffineMap

from tiledialect.analysis.structure import StructuredOp
from tiledialect.backend.kernels.statements import Message
from tiledialect.backend.kernels.terms import affine_of, index
from tiledialect.backend.kernels.translation.bodies import extent
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.scalars import affine_value
from tiledialect.backend.kernels.translation.values import Value, identity
from tiledialect.compute_ops import ComputeOp
from tiledialect.runtime.faults import Fault, Misfit
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, clip, maximum, minimum
from tiledialect.upstream.traits import valid_results


class Space(NamedTuple):
    sizes: Dims
    """How many iterations each loop makes."""
    operands: list[Value]
    shapes: list[Dims]
    """The shape of each result."""
    valids: Sequence[Dims]
    """The valid shape of each result."""


def static_sizes(value: Value) -> tuple[int | None, ...]:
    return tuple([size if isinstance(size, int) else None for size in value.shape])


def _along_loops(maps: Sequence[AffineMap], shapes: Sequence[Dims]) -> list[list[Dim]]:
    """Lists for each loop the entries of the axes that it runs along."""
    along: list[list[Dim]] = [[] for _ in range(maps[0].num_dims)]
    for each, shape in zip(maps, shapes, strict=False):
        for expr, size in zip(each.results, shape, strict=True):
            if isinstance(expr, AffineDimExpr):
                along[expr.position].append(size)
    return along


def _broadcast(builder: Builder, sizes: Sequence[Dim], known: int | None, problem: Message) -> Dim:
    """Returns the size of a loop whose axes must each have that size or 1."""
    sizes = list(dict.fromkeys(size for size in sizes if size != 1)) or [1]
    size = sizes[0] if known is None else known
    if known is None and sizes[1:]:
        size = builder.short(maximum(*sizes) * clip(minimum(*sizes), 0, 1))
    for own in sizes:
        builder.require([own - size, size - own], *problem, unless=[-(own - 1) * (own - 1)])
    return size


def _loop_sizes(builder: Builder, view: StructuredOp, operands: Sequence[Value]) -> Dims:
    shapes = [part for each in operands for part in (" and ", each.shape)][1:]
    problem: Message = ("operands of ", *shapes, " do not fit each other")
    inputs, inits = operands[: len(view.inputs)], operands[len(view.inputs) :]
    along = _along_loops(view.maps, [each.shape for each in inputs])
    if isinstance(view.op, ComputeOp):
        # The first loops of an op that broadcasts are the axes of its result.
        for loop, known in enumerate(view.op.result_shape(list(map(static_sizes, operands))) or ()):
            along[loop] = [_broadcast(builder, along[loop], known, problem)]
    started = _along_loops(view.maps[len(inputs) :], [each.shape for each in inits])
    every = [[*read, *written] for read, written in zip(along, started, strict=True)]
    if not all(every):
        raise Fault("no operand gives the size of one of its loops")
    return tuple([builder.same(sizes, *problem) for sizes in every])


def _fitted(builder: Builder, operand: Value, each: AffineMap, sizes: Dims) -> Value:
    """Checks that the map stays inside the operand, and gives its axes the sizes of their loops."""
    shape = list(operand.shape)
    problem = ("an indexing map leaves its operand of ", operand.shape)
    for axis, expr in enumerate(each.results):
        if isinstance(expr, AffineDimExpr):
            shape[axis] = sizes[expr.position]
            continue
        position = affine_value(expr, list(map(index, identity(len(sizes)))))
        if (affine := affine_of(position)) and (ends := extent(affine, dict(enumerate(sizes)))):
            inside = [ends[0], shape[axis] - 1 - ends[1]]
            builder.require(inside, *problem, unless=[-size for size in sizes])
        else:
            builder.forbid(position.compare("uge", index(shape[axis])), sizes, Misfit, problem)
    return operand.with_equal_shape(tuple(shape))


def _stretched(
    builder: Builder, view: StructuredOp, position: int, given: Value, sizes: Dims
) -> Value:
    """Repeats an input along each axis that turns out to have one element."""
    shape = [
        sizes[expr.position]
        if isinstance(expr, AffineDimExpr) and not view.reducing[expr.position]
        else own
        for expr, own in zip(view.maps[position].results, given.shape, strict=True)
    ]
    if tuple(shape) == given.shape:
        return given
    steps = [
        1 if own == n else clip(own - 1, 0, 1) for own, n in zip(given.shape, shape, strict=True)
    ]
    indices = [Affine.of(0, {axis: step}) for axis, step in enumerate(steps)]
    return builder.shared(given).rearranged(indices, tuple(shape))


def space_of(builder: Builder, view: StructuredOp, given: Sequence[Value]) -> Space:
    sizes, first = _loop_sizes(builder, view, given), len(view.inputs)
    operands = list(given)
    for position, (operand, each) in enumerate(zip(given, view.maps, strict=False)):
        if view.broadcasts and position < first:
            operand = _stretched(builder, view, position, operand, sizes)
        operands[position] = _fitted(builder, operand, each, sizes)
    shapes = [each.shape for each in operands[first:]]
    shapes = shapes or [sizes[: len(each.results)] for each in view.maps[first:]]
    # A stretched input is valid throughout, and has its padding in its mask.
    stated = [*given[:first], *operands[first:]] if view.broadcasts else operands
    valids = valid_results(view.op, [v.valid for v in stated], [v.shape for v in stated], shapes)
    # Our own ops reduce only the valid part of an axis.
    if isinstance(view.op, ComputeOp) and any(each.valid != each.shape for each in given[:first]):
        ends = _along_loops(view.maps, [each.valid for each in given[:first]])
        loops = zip(sizes, ends, view.reducing, strict=True)
        sizes = tuple([builder.short(minimum(*end)) if reduces else n for n, end, reduces in loops])
    return Space(sizes, operands, shapes, [tuple(map(builder.short, each)) for each in valids])
