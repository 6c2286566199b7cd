"""The prover's rules for the ops that compute on tensors, and for those of unknown meaning."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import islpy as isl
from xdsl.dialects import arith
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.ir import Block, Operation
from xdsl.ir.affine import AffineDimExpr
from xdsl.traits import MemoryEffectKind

from tiledialect.analysis.sizes import affine_value
from tiledialect.analysis.structure import StructuredOp, as_structured, structured
from tiledialect.analysis.walks import values_from_outside
from tiledialect.checker import formulas
from tiledialect.checker.proof.integers import Unproved
from tiledialect.checker.proof.recurrence import repeated
from tiledialect.checker.proof.sums import Sum
from tiledialect.checker.proof.tracer import Rule, Traced, Tracer, Value, through
from tiledialect.checker.signatures import arithmetic, effect_of, kinds, structure
from tiledialect.compute_ops import COMPUTE_OPS, AddrOp, ComputeOp, ConcatOp
from tiledialect.interfaces import InferShapes
from tiledialect.shapes import PartialShape
from tiledialect.symbolic.expr import Dim, Dims, minimum
from tiledialect.tensors import element_kind, is_tensor, shape_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.structured import STRUCTURED
from tiledialect.upstream.traits import trait_of, valid_results


def _partial(tensor: Traced) -> PartialShape:
    return tuple([size if isinstance(size, int) else None for size in tensor.shape])


def applied_for(tracer: Tracer, op: Operation, body: Block, *arguments: Value) -> Traced:
    """Traces scalar ops that define a step of the op. Messages name the op itself."""
    first = len(tracer.computations)
    for each in body.ops:
        each.location = op.location
    (result,) = tracer.run(body, arguments)
    for computation in tracer.computations[first:]:
        computation.source = op
    return tracer.traced(result)


def _tile_op(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    assert isinstance(op, ComputeOp)
    integers, tensors = tracer.integers, list(map(tracer.traced, operands))
    view, stated = as_structured(op), op.result_shape(list(map(_partial, tensors))) or ()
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

    def applied(body: Block, *arguments: Value) -> Traced:
        return applied_for(tracer, op, body, *arguments)

    def element(index: Dims) -> Sequence[Traced]:
        if view.identity is None:
            return [applied(view.body, *read(index), tracer.undefined(()))]

        def added(step: Dims, total: Sequence[Traced]) -> list[Traced]:
            return [applied(view.body, *read(index + step), *total)]

        if start and (laws := tracer.laws_at(op)):
            terms = Sum(
                tracer, view, iterations[rank:], lambda step, i: read(index + (step or ()))[i]
            )
            return [applied(view.epilogue, terms.by(laws, tracer.element(start, index)))]
        identity = arith.ConstantOp(view.identity)
        total = [
            tracer.element(start, index)
            if start
            else applied(Block([identity, YieldOp(identity.result)]))
        ]
        steps = iterations[rank:]
        total = repeated(tracer, steps, total, added) if steps else added((), total)
        return [applied(view.epilogue, *total)]

    (found,) = tracer.tabulated(iterations[:rank], element)
    shape = tuple([sizes[i] for i in range(rank)])
    return [
        tracer.typed(op.result, Traced(shape, tracer.fullest(found.valid, shape), found.elements))
    ]


class _LinalgOp:
    """Traces a structured op of linalg. An iteration is given by the value of each loop."""

    def __init__(self, tracer: Tracer, view: StructuredOp, operands: Sequence[Value]) -> None:
        self._tracer, self._view, self._operands = tracer, view, operands
        self._tensors, integers = list(map(tracer.traced, operands)), tracer.integers
        self._outputs, self._sizes = range(len(view.inputs), len(operands)), dict[int, Dim]()
        for each, tensor in zip(view.maps, self._tensors, strict=True):
            for expr, size in zip(each.results, tensor.shape, strict=True):
                if isinstance(expr, AffineDimExpr):
                    first = self._sizes.setdefault(expr.position, size)
                    integers.require(integers.equal(first, size))

    def results(self) -> list[Value]:
        op, tracer, maps = self._view.op, self._tracer, self._view.maps[self._outputs[0] :]
        plain = [expr.position for expr in maps[0].results if isinstance(expr, AffineDimExpr)]
        parallel = list(dict.fromkeys(plain + sorted(maps[0].used_dims())))
        is_regular = all(each.used_dims() == set(parallel) for each in maps) and all(
            self._places(parallel, position).is_injective() for position in self._outputs
        )
        found = self._element_by_element(parallel) if is_regular else self._in_loop_order()
        shapes = [each.shape for each in self._tensors]
        valids = [each.valid for each in self._tensors]
        valids = list(valid_results(op, valids, shapes, shapes[self._outputs[0] :]))
        return [
            tracer.typed(result, tracer.limited(Traced(shapes[i], shapes[i], elements), valid))
            for result, i, elements, valid in zip(
                op.results, self._outputs, found, valids, strict=True
            )
        ]

    def _counts(self, loops: Iterable[int]) -> Dims:
        return tuple([self._sizes[loop] for loop in loops])

    def _at(self, iteration: Mapping[int, Dim], position: int) -> Dims:
        """Gives the index at which the iteration touches an operand."""
        dims = [iteration.get(loop, 0) for loop in range(len(self._sizes))]
        return tuple([affine_value(expr, dims, ()) for expr in self._view.maps[position].results])

    def _places(self, loops: Sequence[int], position: int) -> isl.Map:
        """Relates the iterations of these loops to the elements of an output."""
        integers = self._tracer.integers
        index = integers.variables(len(loops))
        at = self._at(dict(zip(loops, index, strict=True)), position)
        places = integers.graph(index, at, integers.within(index, self._counts(loops)))
        return places.intersect_params(integers.where)

    def _read(
        self, tensor: Traced, iteration: Mapping[int, Dim], position: int, is_needed: bool = False
    ) -> Traced:
        tracer, arguments, at = self._tracer, self._view.body.args, self._at(iteration, position)
        tracer.integers.require(tracer.integers.within(at, tensor.shape))
        is_used = any(each.first_use for each in arguments[position : position + 1])
        return tracer.element(tensor, at) if is_used or is_needed else tracer.undefined(())

    def _input(self, iteration: Mapping[int, Dim], position: int) -> Value:
        if not is_tensor(self._view.inputs[position]):
            return self._operands[position]
        return self._read(self._tensors[position], iteration, position)

    def _run(self, iteration: Mapping[int, Dim], accumulators: Sequence[Value]) -> list[Traced]:
        tracer, body, around = self._tracer, self._view.body, self._tracer.indices
        tracer.indices = tuple([value for _, value in sorted(iteration.items())])
        inputs = [self._input(iteration, position) for position in range(len(self._view.inputs))]
        found = tracer.run_pure(body, [*inputs, *accumulators][: len(body.args)])
        tracer.indices = around
        return list(map(tracer.traced, found))

    def _element_by_element(self, parallel: Sequence[int]) -> list[isl.UnionMap]:
        """Each iteration of these loops has one element of every output to itself."""
        tracer, integers = self._tracer, self._tracer.integers
        reduced = [loop for loop in sorted(self._sizes) if loop not in parallel]

        def elements(index: Dims) -> Sequence[Traced]:
            def run(step: Dims, accumulators: Sequence[Traced]) -> list[Traced]:
                return self._run(outer | dict(zip(reduced, step, strict=True)), accumulators)

            def read(step: Dims | None, position: int) -> Value:
                return self._input(outer | dict(zip(reduced, step or (), strict=False)), position)

            outer = dict(zip(parallel, index, strict=True))
            inits = [self._read(self._tensors[i], outer, i, bool(reduced)) for i in self._outputs]
            if reduced and (laws := tracer.laws_at(self._view.op)):
                return [Sum(tracer, self._view, self._counts(reduced), read).by(laws, inits[0])]
            return (
                repeated(tracer, self._counts(reduced), inits, run) if reduced else run((), inits)
            )

        results, index = [], integers.variables(len(parallel))
        found = tracer.tabulated(self._counts(parallel), elements)
        for position, tensor in zip(self._outputs, found, strict=True):
            init = self._tensors[position]
            at = self._at(dict(zip(parallel, index, strict=True)), position)
            written = through(integers.graph(index, at).reverse(), tensor.elements)
            unwritten = integers.box(init.shape) - self._places(parallel, position).range()
            if not (unwritten := unwritten.intersect_params(integers.where)).is_empty():
                written = written.union(init.elements.intersect_domain(unwritten))
            results.append(written)
        return results

    def _in_loop_order(self) -> list[isl.UnionMap]:
        """Traces the op as a nest of loops that carries all its outputs. This suits any maps."""
        tracer, loops = self._tracer, sorted(self._sizes)

        def run(index: Dims, outputs: Sequence[Traced]) -> list[Traced]:
            iteration, updated = dict(zip(loops, index, strict=True)), []
            pairs = list(zip(self._outputs, outputs, strict=True))
            new = self._run(iteration, [self._read(each, iteration, i) for i, each in pairs])
            for (position, output), element in zip(pairs, new, strict=True):
                place = tracer.integers.graph((), self._at(iteration, position))
                others = output.elements.subtract_domain(place.range())
                written = through(place.reverse(), element.elements)
                updated.append(output._replace(elements=others.union(written)))
            return updated

        inits = [each._replace(valid=each.shape) for each in self._tensors[self._outputs[0] :]]
        return [each.elements for each in repeated(tracer, self._counts(loops), inits, run)]


def _structured(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    if (view := structured(op)) is None:
        return unknown(tracer, op, operands)
    return _LinalgOp(tracer, view, operands).results()


def as_one(tracer: Tracer, op: Operation, value: Value) -> Value:
    """Makes a scalar that stands for all of a tensor."""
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
        # The result is some function of the indices that data decides, and of what they may pick.
        axes = [axis for axis, index in enumerate(indices) if isinstance(index, Traced)]
        free = dict(zip(axes, tracer.integers.variables(len(axes)), strict=True))
        at = [free[axis] if isinstance(n, Traced) else n for axis, n in enumerate(indices)]
        shape = tuple([source.shape[axis] for axis in axes])
        part = through(tracer.integers.graph(tuple(free.values()), tuple(at)), source.elements)
        given = [as_one(tracer, op, Traced(shape, shape, part)), *[indices[axis] for axis in axes]]
        return [tracer.computed(op, (arithmetic(op), *axes), given, strict=False)]
    found = tracer.element(source, numbers)
    return [
        tracer.known(found) if element_kind(op.result_types[0]) in ("signed", "bool") else found
    ]


def unknown(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    """Treats the op as a function of its operands, its captured values and earlier effects."""
    if formulas.keeps_bits(op) and not is_tensor(op.results[0]):
        return [tracer.traced(operands[0])]
    outside = values_from_outside(op)
    effect, signature = effect_of(op), (structure(op), kinds([*op.operands, *outside]))
    if effect is MemoryEffectKind.WRITE and tracer.in_pure_body:
        raise Unproved("it may have an effect, in the body of an op on tensors")
    given = [*operands, *[tracer.values[value] for value in outside]]
    given = [as_one(tracer, op, each) for each in given] + [tracer.effects] * (effect is not None)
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
