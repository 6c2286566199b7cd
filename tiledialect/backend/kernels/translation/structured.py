"""The structured ops of linalg."""

from collections.abc import Mapping, Sequence
from functools import cache

from xdsl.ir import Operation
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineMap

from tiledialect.backend.kernels.sizes import Counter
from tiledialect.backend.kernels.terms import Term, affine_of, index, reindexed
from tiledialect.backend.kernels.translation.bodies import (
    Body,
    Scalar,
    extent,
    forbid,
    gathered,
    joined,
)
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.carrying import repeated
from tiledialect.backend.kernels.translation.reductions import (
    accumulators_for,
    in_blocks,
    reduced,
    sums_products,
    with_fused_product,
)
from tiledialect.backend.kernels.translation.scalars import DIVISIONS, affine_value
from tiledialect.backend.kernels.translation.values import Value
from tiledialect.runtime.faults import Fault, Misfit
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims
from tiledialect.upstream.dependence import sources_of_results
from tiledialect.upstream.structured import count_outputs, structure_of, sum_block_of
from tiledialect.upstream.traits import valid_results

_MAY_FAIL = {*DIVISIONS, "tensor.extract", "cf.assert"}


def _loops_along(each: AffineMap, shape: Dims) -> dict[int, int] | None:
    """For each loop of an output, its axis. None unless the map only permutes."""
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


class _Structured:
    def __init__(self, builder: Builder, op: Operation, operands: Sequence[Value]) -> None:
        self._builder, self._op, self._block = builder, op, op.regions[0].block
        self._maps, self._first = structure_of(op).maps, len(operands) - count_outputs(op)
        self._sizes = self._loop_sizes(operands)
        self._operands = list(map(self._fitted, operands, self._maps))

    def _loop_sizes(self, operands: Sequence[Value]) -> Dims:
        along: dict[int, list[Dim]] = {}
        for each, operand in zip(self._maps, operands, strict=True):
            for expr, size in zip(each.results, operand.shape, strict=True):
                if isinstance(expr, AffineDimExpr):
                    along.setdefault(expr.position, []).append(size)
        if len(along) < self._maps[0].num_dims:
            raise Fault("no operand gives the size of one of its loops")
        shapes = [part for operand in operands for part in (" and ", operand.shape)][1:]
        problem = ("operands of ", *shapes, " differ along a loop")
        return tuple([self._builder.same(along[loop], *problem) for loop in sorted(along)])

    def _fitted(self, operand: Value, each: AffineMap) -> Value:
        """Checks that the map stays inside the operand."""
        sizes, shape = self._sizes, list(operand.shape)
        problem = ("an indexing map leaves its operand of ", operand.shape)
        for axis, expr in enumerate(each.results):
            if isinstance(expr, AffineDimExpr):
                shape[axis] = sizes[expr.position]
                continue
            position = affine_value(expr, [index(Affine.along(i)) for i in range(len(sizes))])
            if (affine := affine_of(position)) and (ends := extent(affine, dict(enumerate(sizes)))):
                inside = [ends[0], shape[axis] - 1 - ends[1]]
                self._builder.require(inside, *problem, unless=[-size for size in sizes])
            else:
                outside = position.compare("uge", index(shape[axis]))
                self._builder.forbid(outside, sizes, Misfit, problem)
        return operand.with_equal_shape(tuple(shape))

    def _element(
        self, operand: Value, each: AffineMap, indices: Sequence[Affine], sizes: Mapping[int, Dim]
    ) -> Scalar:
        positions = _positions(each, indices)
        affines = [affine for affine in map(affine_of, positions) if affine is not None]
        if len(affines) < len(positions):
            return gathered(self._builder, self._builder.shared(operand), positions, sizes)[0]
        return Scalar(reindexed(operand.data, affines), reindexed(operand.defined, affines))

    def _prepare(self, is_parallel: bool) -> None:
        """Stores the operands that would otherwise be computed more than once."""
        builder, read = self._builder, [a.index for a in self._block.args if a.first_use]
        loops = {loop for loop, size in enumerate(self._sizes) if size != 1}
        may_fail = any(op.name in _MAY_FAIL for op in self._block.walk())
        is_once = len(self._op.results) == 1 and not may_fail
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
            self._operands[position] = operand if is_parallel else builder.unreduced(operand)
        fused = builder.fusable([self._operands[position] for position in read])
        for position, operand in zip(read, fused, strict=True):
            self._operands[position] = operand

    def _read(self, position: int, indices: Sequence[Affine], sizes: Mapping[int, Dim]) -> Scalar:
        operand = self._operands[position]
        if position < self._first and self._block.args[position].first_use is None:
            return Scalar(operand.data)
        return self._element(operand, self._maps[position], indices, sizes)

    def results(self) -> list[Value]:
        outputs = self._operands[self._first :]
        valids = valid_results(
            self._op,
            [each.valid for each in self._operands],
            [each.shape for each in self._operands],
            [each.shape for each in outputs],
        )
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
            Value.masked(
                each.term, output.shape, tuple(map(self._builder.short, valid)), each.defined
            )
            for each, output, valid in zip(found, outputs, valids, strict=True)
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
            Body(self._builder, indices, sizes),
            self._operands[self._first + wanted].shape,
        )
        if not inner:
            result = body.run(self._block, given)[wanted]
            body.check([result], shape)
            return result
        starts = given[self._first :]
        totals = accumulators_for(starts)
        steps = body.run(self._block, [*given[: self._first], *totals])
        for i, (step, total) in enumerate(zip(steps, totals, strict=True)):
            term = (
                with_fused_product(step.term, total.term)
                if sums_products(self._block, i)
                else step.term
            )
            steps[i] = Scalar(term, step.defined, joined([step.failures, body.assertions]))
        result = reduced(tuple([self._sizes[loop] for loop in inner]), steps, starts, wanted)
        forbid(self._builder, result.failures, shape)
        if (length := sum_block_of(self._op)) and self._builder.sums_in_blocks:
            return result._replace(term=in_blocks(result.term, self._block, length))
        return result

    def _own_loops(self, each: AffineMap) -> set[int]:
        """Those whose iterations go to different elements."""
        positions = _positions(each, list(map(Affine.along, range(len(self._sizes)))))
        curved = {axis for term in positions if affine_of(term) is None for axis in term.axes}
        return {axis for term in positions if len(term.axes) == 1 for axis in term.axes} - curved

    def _scattered(self) -> list[Scalar]:
        """For outputs whose elements several iterations may write, or none."""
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
            body = Body(builder, indices, sizes)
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


def structured(builder: Builder, op: Operation, *operands: Value) -> list[Value]:
    if len(op.results) != count_outputs(op):
        raise Fault("the back end compiles it on tensors alone")
    return _Structured(builder, op, operands).results()
