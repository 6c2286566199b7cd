"""Translates every op that has a structured view: ours, linalg's, and arithmetic on tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineMap

from tiledialect.analysis.structure import StructuredOp, structured
from tiledialect.arithmetic.small_floats import FORMATS
from tiledialect.attributes import SUM_IN_ANY_ORDER
from tiledialect.backend.kernels.contractions import SHORT_ROW
from tiledialect.backend.kernels.sizes import Counter
from tiledialect.backend.kernels.terms import (
    Blocking,
    Term,
    affine_of,
    all_of,
    index,
    make,
    reindexed,
)
from tiledialect.backend.kernels.translation.bodies import (
    BodyTranslator,
    Scalar,
    computed,
    forbid,
    gathered,
    joined,
)
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.carrying import repeated
from tiledialect.backend.kernels.translation.elements import constant_of, narrowed, type_of, widened
from tiledialect.backend.kernels.translation.reductions import (
    accumulators_for,
    in_blocks,
    reduced,
    sums_products,
    with_fused_product,
)
from tiledialect.backend.kernels.translation.scalars import DIVISIONS, affine_value
from tiledialect.backend.kernels.translation.spaces import space_of, static_sizes
from tiledialect.backend.kernels.translation.values import Value
from tiledialect.compute_ops import ComputeOp
from tiledialect.runtime.constants import stored
from tiledialect.runtime.faults import Fault
from tiledialect.shapes import PartialShape
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, bounds
from tiledialect.tensors import element_of, is_tensor, shape_of, tensor_type
from tiledialect.upstream.dependence import sources_of_results
from tiledialect.upstream.structured import sum_block_of

_MAY_FAIL = {*DIVISIONS, "tensor.extract", "cf.assert"}


def _loops_along(each: AffineMap, shape: Dims) -> dict[int, int] | None:
    """Maps each loop of an output to its axis. Returns None unless the map only permutes."""
    kept = [
        (expr, axis)
        for axis, expr in enumerate(each.results)
        if (expr, shape[axis]) != (AffineConstantExpr(0), 1)
    ]
    axes = {expr.position: axis for expr, axis in kept if isinstance(expr, AffineDimExpr)}
    return axes if len(axes) == len(kept) else None


def _positions(each: AffineMap, indices: Sequence[Affine]) -> list[Term]:
    loops = list(map(index, indices))
    return [affine_value(expr, loops) for expr in each.results]


def _view_at_run(op: Operation, operands: Sequence[Value]) -> StructuredOp | None:
    """Returns the view of the op, or of a copy whose types suit a kernel better.

    In the copy, an unranked tensor has the rank of this run. A compute op on 8-bit floats works on
    f32, since its body would otherwise spell their conversions out in integer arithmetic.
    """
    is_computed = isinstance(op, ComputeOp) and not op.ONLY_MOVES
    wide = {e: f32 for e in map(element_of, op.operands) if is_computed and e.name in FORMATS}
    if not wide and all(
        shape_of(v) is not None for v in (*op.operands, *op.results) if is_tensor(v)
    ):
        return structured(op)
    shapes = list(map(static_sizes, operands))
    result = op.result_shape(shapes) if isinstance(op, ComputeOp) else max(shapes, key=len)

    def typed(value: SSAValue, shape: PartialShape) -> Attribute:
        element = element_of(value)
        return tensor_type(shape, wide.get(element, element)) if is_tensor(value) else value.type

    arguments = Block(arg_types=list(map(typed, op.operands, shapes))).args
    results = [typed(each, result) for each in op.results]
    return structured(
        op.create(operands=arguments, result_types=results, properties=dict(op.properties))
    )


def _needed_inputs(view: StructuredOp) -> list[int] | None:
    """Returns the inputs that must all be defined for a result to be, or None if the body decides.

    In a body, a select leaves the other value aside. On tensors, it needs both.
    """
    op, inputs = view.op, range(len(view.inputs))
    if isinstance(op, ComputeOp):
        return [position for position in inputs if not op.ignores(position)]
    return list(inputs) if isinstance(op, arith.SelectOp) and is_tensor(op.cond) else None


def _start(view: StructuredOp, shape: Dims, type: Attribute) -> Value:
    """Stands for the init of an op that has none."""
    number = None if view.identity is None else stored(arith.ConstantOp(view.identity))
    term = make("undefined", type_of(type)) if number is None else constant_of(number, type)
    return Value.of(term, shape)


def _blocking_of(op: Operation) -> Blocking | None:
    if not op.regions:
        return None
    blocking = Blocking(sum_block_of(op), SUM_IN_ANY_ORDER in op.attributes)
    return blocking if any(blocking) else None


class _Structured:
    def __init__(self, builder: Builder, view: StructuredOp, operands: Sequence[Value]) -> None:
        self._builder, self._op, self._block = builder, view.op, view.body
        self._maps, self._first = view.maps, len(view.inputs)
        self._sizes, self._operands, shapes, self._valids = space_of(builder, view, operands)
        if not view.inits:
            self._operands += map(partial(_start, view), shapes, view.accumulator_types)
        self._types = list(map(type_of, view.input_types))
        self._needed = _needed_inputs(view)
        used = {argument.index for argument in self._block.args if argument.first_use}
        self._used = sorted(used.union(self._needed or ()))
        # The bodies of our own ops guard their divisions.
        self._may_fail = not isinstance(view.op, ComputeOp) and any(
            op.name in _MAY_FAIL for op in self._block.walk()
        )

    def _element(
        self, operand: Value, each: AffineMap, indices: Sequence[Affine], sizes: Mapping[int, Dim]
    ) -> Scalar:
        positions = _positions(each, indices)
        affines = [affine for affine in map(affine_of, positions) if affine is not None]
        if len(affines) < len(positions):
            return gathered(self._builder, self._builder.shared(operand), positions, sizes)[0]
        return Scalar(reindexed(operand.data, affines), reindexed(operand.defined, affines))

    def _transposes(self, position: int) -> bool:
        """Whether the operand and the result both have long rows, along different loops."""
        rows = set[int]()
        for i in (position, self._first):
            along = _loops_along(self._maps[i], self._operands[i].shape) or {}
            rows.update([loop for loop in along if self._sizes[loop] != 1][-1:])
        return len(rows) > 1 and all(bounds(self._sizes[loop])[1] > SHORT_ROW for loop in rows)

    def _prepare(self, is_parallel: bool) -> None:
        """Stores the operands that would otherwise be computed more than once."""
        builder, read = self._builder, self._used
        loops = {loop for loop, size in enumerate(self._sizes) if size != 1}
        is_once = len(self._op.results) == 1 and not self._may_fail
        values, shared = list(self._operands), cache(builder.shared)
        for position in read:
            operand, each = self._operands[position], self._maps[position]
            along = _loops_along(each, operand.shape)
            is_start = position >= self._first
            # As in `m + m.T`, one tensor may be read at several places.
            places = {self._maps[i] for i in read if values[i] is values[position]}
            is_spread = along is None or not (is_start or loops <= along.keys())
            if is_spread or not is_once or len(places) > 1:
                operand = shared(operand)
            if not is_parallel:
                operand = builder.unreduced(operand)
            elif operand.data.reduces and self._transposes(position):
                operand = builder.before_transposing(operand)
            self._operands[position] = operand
        fused = builder.fusable([self._operands[position] for position in read])
        for position, operand in zip(read, fused, strict=True):
            self._operands[position] = operand

    def _read(self, position: int, indices: Sequence[Affine], sizes: Mapping[int, Dim]) -> Scalar:
        operand = self._operands[position]
        if position < self._first and position not in self._used:
            return Scalar(operand.data)
        element = self._element(operand, self._maps[position], indices, sizes)
        is_widened = position < self._first and element.term.type != self._types[position]
        return element._replace(term=widened(element.term)) if is_widened else element

    def _run(
        self, body: BodyTranslator, arguments: Sequence[Scalar], reduces: bool
    ) -> list[Scalar]:
        results = body.run(self._block, arguments)
        if self._needed is None:
            return results
        needed = [
            *[arguments[i] for i in self._needed],
            *(arguments[self._first :] if reduces else ()),
        ]
        return [Scalar(each.term, all_of(n.defined for n in needed)) for each in results]

    def results(self) -> list[Value]:
        outputs = self._operands[self._first :]
        found = [Scalar(each.data, each.defined) for each in outputs]
        if 0 not in self._sizes:
            along = list(map(_loops_along, self._maps[self._first :], [o.shape for o in outputs]))
            regular = [axes for axes in along if axes is not None]
            is_regular = len(regular) == len(along) and self._are_independent(regular)
            self._prepare(is_regular and all(len(axes) == len(self._sizes) for axes in regular))
            found = (
                list(map(self._result, range(len(along)), regular))
                if is_regular
                else self._scattered()
            )
        return [
            Value.masked(each.term, output.shape, valid, each.defined)
            for each, output, valid in zip(found, outputs, self._valids, strict=True)
        ]

    def _are_independent(self, along: Sequence[Mapping[int, int]]) -> bool:
        """Whether each result is made only from totals that run along the same loops."""
        if all(axes.keys() == along[0].keys() for axes in along):
            return True
        asserts = any(op.name == "cf.assert" for op in self._block.walk())
        return not asserts and all(
            along[source - self._first].keys() == axes.keys()
            for axes, sources in zip(
                along, sources_of_results(self._block, self._first), strict=True
            )
            for source in sources.possible
            if source >= self._first
        )

    def _result(self, wanted: int, axes: Mapping[int, int]) -> Scalar:
        inner = [loop for loop in range(len(self._sizes)) if loop not in axes]
        axes = {**axes, **{loop: -1 - i for i, loop in enumerate(inner)}}
        indices = [Affine.along(axes[loop]) for loop in range(len(self._sizes))]
        sizes = {axes[loop]: size for loop, size in enumerate(self._sizes)}
        given = [self._read(position, indices, sizes) for position in range(len(self._operands))]
        body, shape = (
            BodyTranslator(self._builder, indices, sizes),
            self._operands[self._first + wanted].shape,
        )
        if not inner:
            result = self._run(body, given, reduces=False)[wanted]
            body.check([result], shape)
            return result
        starts = given[self._first :]
        totals = accumulators_for(starts)
        steps = self._run(body, [*given[: self._first], *totals], reduces=True)
        for i, (step, total) in enumerate(zip(steps, totals, strict=True)):
            term = (
                with_fused_product(step.term, total.term)
                if sums_products(self._block, i)
                else step.term
            )
            steps[i] = Scalar(term, step.defined, joined([step.failures, body.assertions]))
        result = reduced(tuple([self._sizes[loop] for loop in inner]), steps, starts, wanted)
        forbid(self._builder, result.failures, shape)
        if self._builder.sums_in_blocks and (blocking := _blocking_of(self._op)):
            return result._replace(term=in_blocks(result.term, self._block, blocking))
        return result

    def _own_loops(self, each: AffineMap) -> set[int]:
        """Returns the loops whose iterations go to different elements of this output."""
        positions = _positions(each, list(map(Affine.along, range(len(self._sizes)))))
        curved = {axis for term in positions if affine_of(term) is None for axis in term.axes}
        return {axis for term in positions if len(term.axes) == 1 for axis in term.axes} - curved

    def _scattered(self) -> list[Scalar]:
        """Computes outputs whose elements several iterations may write, or none."""
        builder, maps = self._builder, self._maps[self._first :]
        own = set.intersection(*map(self._own_loops, maps))
        counters = {i: Counter(0, n, 1) for i, n in enumerate(self._sizes) if i not in own}
        indices = [
            Affine.of(counters[i]) if i in counters else Affine.along(i)
            for i in range(len(self._sizes))
        ]
        shape = tuple([1 if i in counters else n for i, n in enumerate(self._sizes)])
        sizes = dict(enumerate(shape))

        def iteration(outputs: Sequence[Value]) -> list[Value]:
            inputs = [self._read(position, indices, sizes) for position in range(self._first)]
            old = [self._element(*pair, indices, sizes) for pair in zip(outputs, maps, strict=True)]
            body = BodyTranslator(builder, indices, sizes)
            new = body.run(self._block, [*inputs, *old])
            body.check(new, shape)
            # All are computed before any is written, so that each is written in place.
            tiles = [
                (builder.stored(each.term, shape), builder.reusable(each.defined, shape))
                for each in new
            ]
            return [
                self._written(*each, indices, shape)
                for each in zip(outputs, maps, tiles, strict=True)
            ]

        inits = [builder.limited(each, each.shape) for each in self._operands[self._first :]]
        found = repeated(builder, list(counters.values()), inits, iteration)
        return [Scalar(each.data, each.defined) for each in found]

    def _written(
        self,
        output: Value,
        each: AffineMap,
        tile: Sequence[Term],
        indices: Sequence[Affine],
        shape: Dims,
    ) -> Value:
        builder = self._builder
        at = [
            affine_of(term) or Affine.of(builder.number(term)) for term in _positions(each, indices)
        ]
        data, mask = (
            builder.updated(old, output.shape, at, new, shape)
            for old, new in zip((output.data, output.defined), tile, strict=True)
        )
        return Value.of(data, output.shape, mask)


def _rounded(value: Value, element: Attribute) -> Value:
    """A compute op rounds a narrow float once, when its total or its result is complete."""
    is_wider = value.data.type != type_of(element)
    return replace(value, data=narrowed(value.data, element)) if is_wider else value


def _on_scalars(builder: Builder, op: Operation, operands: Sequence[Value]) -> list[Value]:
    is_once = len(op.results) == 1 and op.name not in DIVISIONS
    fused = builder.fusable(operands if is_once else list(map(builder.shared, operands)))
    results = computed(op, [Scalar(each.data, each.defined) for each in fused])
    forbid(builder, results[0].failures, ())
    return [Value.of(each.term, (), each.defined) for each in results]


def compute(builder: Builder, op: Operation, *operands: Value) -> list[Value]:
    if not op.regions and not any(map(is_tensor, (*op.operands, *op.results))):
        return _on_scalars(builder, op, operands)
    if (view := _view_at_run(op, operands)) is None:
        raise Fault("the back end compiles it on tensors alone")
    results = _Structured(builder, view, operands).results()
    return list(map(_rounded, results, map(element_of, op.results)))
