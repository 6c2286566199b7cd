"""The prover's rules for the ops of linalg that have no indexing maps."""

from collections.abc import Sequence

import islpy as isl
from xdsl.ir import Operation

from tiledialect.checker.proof.computes import unknown
from tiledialect.checker.proof.integers import Unproved
from tiledialect.checker.proof.recurrence import repeated
from tiledialect.checker.proof.tracer import Rule, Traced, Tracer, Value, merged, through
from tiledialect.checker.signatures import kinds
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
    """Each result is some function of its element and its row, wherever that row lies."""
    if not op.results:
        return unknown(tracer, op, operands)
    source, output = map(tracer.traced, operands)
    axis, shape, types = integer(op, "dimension"), source.shape, kinds(op.operands)
    tracer.integers.require(tracer.integers.same(shape, output.shape))

    def row(index: Dims) -> Sequence[Traced]:
        def step(along: Dims, total: Sequence[Traced]) -> list[Traced]:
            element = tracer.element(source, (*index[:axis], *along, *index[axis:]))
            return [tracer.computed(op, ("softmax row", types), [*total, element])]

        start = tracer.constant("softmax row", ())
        return repeated(tracer, shape[axis : axis + 1], [start], step)

    (rows,) = tracer.tabulated(shape[:axis] + shape[axis + 1 :], row)

    def result(index: Dims) -> list[Traced]:
        whole = tracer.element(rows, index[:axis] + index[axis + 1 :])
        return [tracer.computed(op, ("softmax", types), [tracer.element(source, index), whole])]

    (valid,) = valid_results(op, [source.valid, output.valid], [shape, output.shape], [shape])
    (found,) = tracer.tabulated(shape, result)
    return [tracer.typed(op.results[0], tracer.limited(found, valid))]


RULES: dict[str, Rule] = {
    "linalg.pack": _pack,
    "linalg.softmax": _softmax,
    "linalg.unpack": _unpack,
}
