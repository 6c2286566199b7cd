"""The prover's rules for the ops of linalg that have no indexing maps."""

from collections.abc import Sequence

import islpy as isl
from xdsl.ir import Block, Operation

from tiledialect.checker.proof.computes import applied_for, unknown
from tiledialect.checker.proof.integers import Unproved
from tiledialect.checker.proof.recurrence import repeated
from tiledialect.checker.proof.tracer import Rule, Traced, Tracer, Value, merged, through
from tiledialect.checker.softmax import Fold, Softmax
from tiledialect.symbolic.expr import Dims, ceildiv, constants
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.ops import groups_of
from tiledialect.upstream.packing import Packing
from tiledialect.upstream.syntax.parts import mixed
from tiledialect.upstream.traits import valid_results


def _places(
    tracer: Tracer, op: Operation, operands: Sequence[Value], plain: Dims, packed: Dims
) -> isl.Map:
    """From each index of the packed tensor that is no padding, to that of the plain one."""
    integers, packing = tracer.integers, Packing.of(op)
    dynamic = operands[len(operands) - len(groups_of(op)["tiles"]) :]
    tiles = constants(tuple(mixed(op, "static_inner_tiles", map(tracer.number, dynamic))))
    if tiles is None or min(tiles, default=1) < 1:
        raise Unproved("its inner tiles are not positive constants")
    outer, index = packed[: len(plain)], integers.variables(len(packed))
    integers.require(integers.same(packed[len(plain) :], tiles))
    place = []
    for size, (count, tile), (block, inside) in zip(
        plain, packing.by_axis((*outer, *tiles), 1), packing.by_axis(index, 0), strict=True
    ):
        integers.require(integers.equal(count, ceildiv(size, tile)))
        if op.name == "linalg.pack" and not groups_of(op)["padding"]:
            integers.require(integers.equal(count * tile, size))
        place.append(block * tile + inside)
    is_data = integers.within(index, packed) & integers.within(tuple(place), plain)
    return integers.graph(index, tuple(place), is_data)


def _pack(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    source, shape = tracer.traced(operands[0]), tracer.traced(operands[1]).shape
    places = _places(tracer, op, operands, source.shape, shape)
    elements = through(places, source.elements)
    if groups_of(op)["padding"]:
        (filled,) = tracer.tabulated(shape, lambda _: [operands[2]])
        elements = merged(elements.union(filled.elements.subtract_domain(places.domain())))
    return [tracer.typed(op.results[0], Traced(shape, shape, elements))]


def _unpack(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    source, shape = tracer.traced(operands[0]), tracer.traced(operands[1]).shape
    elements = through(
        _places(tracer, op, operands, shape, source.shape).reverse(), source.elements
    )
    return [tracer.typed(op.results[0], Traced(shape, shape, elements))]


def _softmax(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    if (steps := Softmax.of(op)) is None:
        return unknown(tracer, op, operands)
    source, output = map(tracer.traced, operands)
    axis, shape = integer(op, "dimension"), source.shape
    tracer.integers.require(tracer.integers.same(shape, output.shape))

    def applied(body: Block, *arguments: Value) -> Traced:
        return applied_for(tracer, op, body, *arguments)

    def by_row(fold: Fold, terms: Traced) -> Traced:
        def row(index: Dims) -> Sequence[Traced]:
            def step(along: Dims, total: Sequence[Traced]) -> list[Traced]:
                element = tracer.element(terms, (*index[:axis], *along, *index[axis:]))
                return [applied(fold.step, element, *total)]

            return repeated(tracer, shape[axis : axis + 1], [applied(fold.start)], step)

        return tracer.tabulated(shape[:axis] + shape[axis + 1 :], row)[0]

    def with_rows(body: Block, elements: Traced, rows: Traced) -> Traced:
        def element(index: Dims) -> list[Traced]:
            row = tracer.element(rows, index[:axis] + index[axis + 1 :])
            return [applied(body, tracer.element(elements, index), row)]

        return tracer.tabulated(shape, element)[0]

    (scores,) = tracer.tabulated(
        shape, lambda at: [applied(steps.widened, tracer.element(source, at))]
    )
    weights = with_rows(steps.weight, scores, by_row(steps.greatest, scores))
    found = with_rows(steps.share, weights, by_row(steps.total, weights))
    (valid,) = valid_results(op, [source.valid, output.valid], [shape, output.shape], [shape])
    return [tracer.typed(op.results[0], tracer.limited(found, valid))]


RULES: dict[str, Rule] = {
    "linalg.pack": _pack,
    "linalg.softmax": _softmax,
    "linalg.unpack": _unpack,
}
