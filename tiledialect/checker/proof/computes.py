"""The prover's rules for the ops that compute on tensors, and for those of unknown meaning."""

from collections.abc import Hashable, Sequence

from xdsl.ir import Block, Operation
from xdsl.ir.affine import AffineDimExpr
from xdsl.traits import MemoryEffectKind

from tiledialect.analysis.sizes import affine_value
from tiledialect.analysis.walks import values_from_outside
from tiledialect.checker import formulas
from tiledialect.checker.proof.integers import Unproved
from tiledialect.checker.proof.recurrence import repeated
from tiledialect.checker.proof.tracer import Rule, Traced, Tracer, Value, through
from tiledialect.checker.signatures import arithmetic, effect_of, kinds, structure
from tiledialect.compute_ops import COMPUTE_OPS, AccumulatingOp, AddrOp, ComputeOp, ConcatOp
from tiledialect.interfaces import InferShapes
from tiledialect.shapes import PartialShape
from tiledialect.symbolic.expr import Dim, Dims, minimum
from tiledialect.tensors import element_kind, is_tensor, shape_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.structured import STRUCTURED, count_outputs, structure_of
from tiledialect.upstream.traits import trait_of, valid_results


def _partial(tensor: Traced) -> PartialShape:
    return tuple([size if isinstance(size, int) else None for size in tensor.shape])


def _tile_op(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    assert isinstance(op, ComputeOp)
    integers, tensors = tracer.integers, list(map(tracer.traced, operands))
    stated = op.result_shape(list(map(_partial, tensors))) or ()
    start = None if op.start is None else tensors.pop()
    rank, loops = len(stated), op.loops([len(each.shape) for each in tensors], len(stated))
    sizes: dict[int, Dim] = {loop: size for loop, size in enumerate(stated) if size is not None}
    axes = [
        (position, *axis)
        for position, each in enumerate(tensors)
        for axis in zip(loops[position], each.shape, each.valid, strict=True)
    ]
    for _, loop, size, _ in axes:
        if loop < rank and stated[loop] is None and loop in sizes:
            sizes[loop] = integers.choose(integers.equal(sizes[loop], 1), size, sizes[loop])
        sizes.setdefault(loop, size)
    counts = dict(sizes)
    for position, loop, size, entry in axes:
        fits = integers.equal(size, sizes[loop])
        may_stretch = loop < rank and not (isinstance(op, AddrOp) and position)
        integers.require(fits | integers.equal(size, 1) if may_stretch else fits)
        if not op.ignores(position):
            stretched = integers.choose(integers.ordered(1, entry), sizes[loop], 0)
            counts[loop] = minimum(counts[loop], integers.choose(fits, entry, stretched))
    for loop, (size, entry) in enumerate(
        zip(start.shape, start.valid, strict=True) if start else ()
    ):
        integers.require(integers.equal(size, sizes[loop]))
        counts[loop] = minimum(counts[loop], entry)
    iterations = tuple([integers.settled(n) for _, n in sorted(counts.items())])

    def read(index: Dims) -> list[Traced]:
        def along(loop: int, size: Dim) -> Dim:
            return integers.choose(integers.equal(size, sizes[loop]), index[loop], 0)

        return [
            tracer.element(each, tuple(map(along, loops[position], each.shape)))
            for position, each in enumerate(tensors)
        ]

    def applied(formula: Block, *arguments: Value) -> Traced:
        first = len(tracer.computations)
        for each in formula.ops:
            each.location = op.location
        (result,) = tracer.run(formula, arguments)
        for computation in tracer.computations[first:]:
            computation.source = op
        return tracer.traced(result)

    def element(index: Dims) -> Sequence[Traced]:
        if op.ONLY_MOVES:
            return read(index)
        if not isinstance(op, AccumulatingOp):
            return [applied(formulas.elementwise(op), *read(index))]
        formula = formulas.reduction(op)

        def added(step: Dims, total: Sequence[Traced]) -> list[Traced]:
            terms = [applied(formula.term, each) for each in read(index + step)]
            return [applied(formula.step, *total, *terms)]

        total = [tracer.element(start, index) if start else applied(formula.start)]
        total = (
            repeated(tracer, iterations[rank:], total, added)
            if iterations[rank:]
            else added((), total)
        )
        return [applied(formula.end, *total)]

    (found,), shape = (
        tracer.tabulated(iterations[:rank], element),
        tuple([sizes[i] for i in range(rank)]),
    )
    return [
        tracer.typed(op.result, Traced(shape, tracer.fullest(found.valid, shape), found.elements))
    ]


def _structured(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    if not op.results or any(value.type.name in ("memref", "vector") for value in op.operands):
        return unknown(tracer, op, operands)
    integers, tensors, maps = (
        tracer.integers,
        list(map(tracer.traced, operands)),
        structure_of(op).maps,
    )
    first, block, sizes = len(operands) - count_outputs(op), op.regions[0].block, dict[int, Dim]()
    for each, tensor in zip(maps, tensors, strict=True):
        for expr, size in zip(each.results, tensor.shape, strict=True):
            if isinstance(expr, AffineDimExpr):
                integers.require(integers.equal(sizes.setdefault(expr.position, size), size))
    used = [sorted(each.used_dims()) for each in maps[first:]]
    if any(each != used[0] for each in used):
        raise Unproved("its outputs run along different loops")
    plain = [e.position for e in maps[first].results if isinstance(e, AffineDimExpr)]
    kept = list(dict.fromkeys(plain + used[0]))
    reduced = [loop for loop in sorted(sizes) if loop not in kept]

    def at(index: Dims, position: int) -> Dims:
        loops = dict(zip(kept + reduced, index, strict=False))
        dims = [loops.get(loop, 0) for loop in range(len(sizes))]
        return tuple([affine_value(expr, dims, ()) for expr in maps[position].results])

    def read(index: Dims, position: int) -> Value:
        if not is_tensor(op.operands[position]):
            return operands[position]
        integers.require(integers.within(where := at(index, position), tensors[position].shape))
        is_used = position < len(block.args) and block.args[position].first_use is not None
        return (
            tracer.element(tensors[position], where)
            if is_used or (position >= first and reduced)
            else tracer.undefined(())
        )

    def body(index: Dims, totals: Sequence[Value]) -> list[Traced]:
        around, loops = tracer.indices, dict(zip(kept + reduced, index, strict=True))
        tracer.indices = tuple([iteration for _, iteration in sorted(loops.items())])
        given = [*[read(index, position) for position in range(first)], *totals]
        found, tracer.indices = tracer.run_pure(block, given[: len(block.args)]), around
        return list(map(tracer.traced, found))

    def elements(index: Dims) -> Sequence[Traced]:
        inits = [tracer.traced(read(index, position)) for position in range(first, len(operands))]
        if not reduced:
            return body(index, inits)
        counts = tuple([sizes[loop] for loop in reduced])
        return repeated(tracer, counts, inits, lambda step, totals: body(index + step, totals))

    found = tracer.tabulated(tuple([sizes[loop] for loop in kept]), elements)
    shapes, index, results = [each.shape for each in tensors], integers.variables(len(kept)), []
    valids = valid_results(op, [each.valid for each in tensors], shapes, shapes[first:])
    for position, (tensor, valid) in enumerate(zip(found, valids, strict=True), first):
        places = integers.graph(index, at(index, position), integers.within(index, tensor.shape))
        if not places.intersect_params(integers.where).is_injective():
            raise Unproved("an output's indexing map gives two iterations one element")
        arranged = through(integers.graph(index, at(index, position)).reverse(), tensor.elements)
        unwritten = (integers.box(shapes[position]) - places.range()).intersect_params(
            integers.where
        )
        if not unwritten.is_empty():
            arranged = arranged.union(tensors[position].elements.intersect_domain(unwritten))
        results.append(tracer.limited(Traced(shapes[position], shapes[position], arranged), valid))
    return list(map(tracer.typed, op.results, results))


def _as_one(tracer: Tracer, op: Operation, value: Value) -> Value:
    """A scalar that stands for all of a tensor."""
    if not isinstance(value, Traced) or not value.shape:
        return value
    key: Hashable = "tensor", len(value.shape)
    return repeated(
        tracer,
        value.valid,
        [tracer.computed(op, key, value.shape + value.valid)],
        lambda index, total: [
            tracer.computed(op, "element", [*total, tracer.element(value, index)], strict=False)
        ],
    )[0]


def _extract(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    source, indices = tracer.traced(operands[0]), list(map(tracer.known, operands[1:]))
    numbers = tuple([index for index in indices if not isinstance(index, Traced)])
    if len(numbers) < len(indices):
        # Some function of the indices that data decides, and of the elements that they may pick.
        axes = [axis for axis, index in enumerate(indices) if isinstance(index, Traced)]
        free = dict(zip(axes, tracer.integers.variables(len(axes)), strict=True))
        at = [free[axis] if isinstance(n, Traced) else n for axis, n in enumerate(indices)]
        shape = tuple([source.shape[axis] for axis in axes])
        part = through(tracer.integers.graph(tuple(free.values()), tuple(at)), source.elements)
        given = [_as_one(tracer, op, Traced(shape, shape, part)), *[indices[axis] for axis in axes]]
        return [tracer.computed(op, (arithmetic(op), *axes), given, strict=False)]
    found = tracer.element(source, numbers)
    return [
        tracer.known(found) if element_kind(op.result_types[0]) in ("signed", "bool") else found
    ]


def unknown(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    """Some function of its operands, of what its regions use, and of the effects before it."""
    if formulas.keeps_bits(op) and not is_tensor(op.results[0]):
        return [tracer.traced(operands[0])]
    outside = values_from_outside(op)
    effect, signature = effect_of(op), (structure(op), kinds([*op.operands, *outside]))
    if effect is MemoryEffectKind.WRITE and tracer.in_pure_body:
        raise Unproved("it may have an effect, in the body of an op on tensors")
    given = [*operands, *[tracer.values[value] for value in outside]]
    given = [_as_one(tracer, op, each) for each in given] + [tracer.effects] * (effect is not None)
    call = tracer.computed(op, signature, given, strict=False)
    if effect is MemoryEffectKind.WRITE:
        tracer.effects = call
    shapes = list(map(shape_of, op.results))
    if trait := trait_of(op, InferShapes):
        shapes = trait.infer(op, [_partial(tracer.traced(each)) for each in operands])
    results = []
    for result, shape in zip(op.results, shapes, strict=True):
        if is_tensor(result) and (shape is None or None in shape):
            raise Unproved("its meaning is not known, and its result has no static shape")

        def element(index: Dims, position: int = result.index) -> list[Traced]:
            return [tracer.computed(op, ("result", len(index)), [call, position, *index])]

        (found,) = tracer.tabulated(tuple([size or 0 for size in shape or ()]), element)
        results.append(tracer.typed(result, found))
    return results


RULES: dict[str, Rule] = {
    **{kind.name: _tile_op for kind in COMPUTE_OPS if kind is not ConcatOp},
    **dict.fromkeys(STRUCTURED, _structured),
    "linalg.index": lambda tracer, op, _: [tracer.indices[integer(op, "dim")]],
    "tensor.extract": _extract,
}
