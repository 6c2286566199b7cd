"""Writes the loop over groups that a plan describes."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tiledialect.analysis.loops import Counter, Loop
from tiledialect.analysis.nests import Nest, init_position, loops_around
from tiledialect.analysis.walks import all_ops
from tiledialect.geometry import clamp_valid
from tiledialect.indices import IndexValue
from tiledialect.ops import PlacedOp, ReshapeOp, ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.mutation import replace_values, retype
from tiledialect.passes.splitting.nest_groups import Edge, Side
from tiledialect.passes.splitting.nest_plan import JoinPlan
from tiledialect.passes.splitting.nest_ranges import Span
from tiledialect.passes.tiling.tiles import hint, recomputed
from tiledialect.symbolic.expr import Dim, Dims, bounds, ceildiv, maximum, minimum, substitute
from tiledialect.tensors import shape_of
from tiledialect.upstream.attributes import integer_array
from tiledialect.upstream.ops import groups_of, make
from tiledialect.upstream.syntax.control import FORALL_BOUNDS


class _Part:
    """A copy of a nest that makes the iterations of one group, on that group's small tensors.

    Its counters run from 0 again. Only what touches a small tensor sees that: all else is given
    the old value of the counter.
    """

    def __init__(
        self, plan: JoinPlan, nest: Nest, places: dict[Counter, Dim], emit: Emitter
    ) -> None:
        self._plan, self._nest, self._places, self._emit = plan, nest, places, emit
        self._valids = plan.valids
        self._values: dict[SSAValue, SSAValue] = {}
        self._op = emit.add(nest.op.clone(self._values))
        self._ops = dict(zip(all_ops(nest.op), all_ops(self._op), strict=True))
        self._single = {
            counter.value for counter in plan.groups.cut(nest) if plan.groups.runs_once(counter)
        }
        self._old_counters: dict[SSAValue, Dim] = {}

    def _renamed(self, dims: Dims) -> Dims:
        """Entries of the nest, in the values of the copy."""

        def new(symbol: Dim) -> Dim:
            if isinstance(symbol, IndexValue) and symbol.value in self._old_counters:
                return self._old_counters[symbol.value]
            if isinstance(symbol, IndexValue) and symbol.value in self._values:
                return IndexValue(self._values[symbol.value], symbol.lo, symbol.hi)
            return symbol

        return tuple([substitute(dim, new) for dim in dims])

    def _redirect(self, old: PlacedOp, side: Side, source: SSAValue | None = None) -> None:
        new, valids = self._ops[old], self._valids
        assert isinstance(new, PlacedOp)
        anchor = new if new.results else new.parent_op()
        assert anchor is not None
        emit = Emitter(anchor, valids, None)
        origin = self._plan.groups.origin(side, self._places)
        offset = tuple(
            [a - b for a, b in zip(self._renamed(valids.offset(old)), origin, strict=True)]
        )
        valid, size = valids.stated(old), None
        if isinstance(old, ViewOp):
            valid = valids[old.result]
            size = valids.shape(old.result) if None in (shape_of(old.result) or ()) else None
        stated = [
            None if dims is None else emit.named(self._renamed(dims)) for dims in (valid, size)
        ]
        new.restate(new.tensors if source is None else [source], emit.named(offset), *stated)

    def _count_from_zero(self) -> dict[SSAValue, Span]:
        """Returns the new bounds of each counter that is cut."""
        plan, ranges = self._plan, dict[SSAValue, Span]()
        side = plan.side(self._nest, 0)
        _, size = plan.groups.box(side, self._places)
        for axis in plan.groups.blocks(side):
            counter, tile, *_ = side.steps[axis]
            iterations, (lower, upper, step) = (
                plan.groups.iterations[counter],
                self._valids.range_of(counter),
            )
            assert isinstance(step, int)
            # The old counter would have this value at the group's first tile.
            start = (
                lower
                + (self._places[counter] * iterations - plan.groups.tiles(counter).first) * step
            )
            if counter.value in self._single:
                ranges[counter.value] = Span(0, step)
            elif plan.groups.takes_all:
                past = size[axis] if tile == step else ceildiv(size[axis], tile) * step
                ranges[counter.value] = Span(0, past)
            else:
                first = maximum(lower - start, 0)
                ranges[counter.value] = Span(first, minimum(upper - start, iterations * step))
            own = IndexValue(self._values[counter.value], 0, (iterations - 1) * step)
            self._old_counters[counter.value] = start + (0 if iterations == 1 else own)
        return ranges

    def build(
        self, inits: Sequence[SSAValue], views: Sequence[tuple[Edge, SSAValue]]
    ) -> Sequence[SSAValue]:
        nest, ranges = self._nest, self._count_from_zero()
        for counter in ranges:
            value = self._values[counter]
            assert isinstance(value.owner, Block) and value.owner.first_op is not None
            uses, first = list(value.uses), value.owner.first_op
            emit = Emitter(first, self._valids, None)
            old = emit.index(*emit.named((self._old_counters[counter],)))
            for use in uses:
                use.operation.operands[use.index] = old
        self._op.operands = [*self._op.operands[: -len(inits)], *inits]
        for position, (carried, init) in enumerate(zip(nest.carried, inits, strict=True)):
            if self._plan.groups.is_passed_whole(self._plan.side(nest, position)):
                continue
            values = [*map(self._values.__getitem__, carried.values), self._op.results[position]]
            retype(dict.fromkeys(values, init.type))
            for access in carried.accesses:
                self._redirect(access.op, self._plan.side(nest, position))
        for edge, small in views:
            assert isinstance(edge.use.operation, ViewOp)
            self._redirect(edge.use.operation, edge.read, small)
        results: Sequence[SSAValue] = ()
        for loop in reversed(loops_around(nest.carried[0].accesses[0].op, nest.op)):
            results = self._shortened(loop, ranges)
        return results

    def _shortened(self, old: Loop, ranges: dict[SSAValue, Span]) -> Sequence[SSAValue]:
        loop = Loop.of(self._ops[old.op])
        assert loop is not None
        op, emit = loop.op, Emitter(loop.op, self._valids, None)
        spans = [ranges.get(counter.value) for counter in old.counters]
        if not any(spans):
            return op.results
        lowers, uppers = zip(
            *[
                (counter.lower, counter.upper) if span is None else emit.mixed(emit.named(span))
                for span, counter in zip(spans, loop.counters, strict=True)
            ],
            strict=True,
        )
        if isinstance(op, scf.ForOp):
            for position, end in enumerate((*lowers, *uppers)):
                if self._valids.index(op.operands[position]) != end:
                    op.operands[position] = emit.index(end) if isinstance(end, int) else end
            if old.counters[0].value not in self._single:
                return op.results
        results: Sequence[SSAValue]
        if isinstance(op, scf.ForOp):
            Rewriter.inline_block(loop.body, InsertPoint.before(op), [op.lb, *loop.inits])
            end = op.prev_op
            assert end is not None
            results = list(end.operands)
            Rewriter.erase_op(end)
        else:
            groups: Any = groups_of(op)
            properties = dict(op.properties)
            for name, ends in (("lower", lowers), ("upper", uppers)):
                groups = {**groups, name: [n for n in ends if not isinstance(n, int)]}
                static = [n if isinstance(n, int) else DYNAMIC_INDEX for n in ends]
                properties[FORALL_BOUNDS[name]] = integer_array(static)
            properties.pop("operandSegmentSizes", None)
            new = make(op.name, groups, op.result_types, properties, [op.detach_region(0)])
            new.attributes, new.location = op.attributes, op.location
            results = emit.add(new).results
        replace_values(dict(zip(op.results, results, strict=True)))
        Rewriter.erase_op(op)
        return results


class _Joining:
    def __init__(self, plan: JoinPlan) -> None:
        self._plan, self._valids = plan, plan.valids
        self._small: dict[SSAValue, SSAValue] = {}
        self._starts = {
            edge.read.nest.op.results[position]: edge
            for edge in plan.edges
            if (position := init_position(edge.use)) is not None
        }
        self._is_full = {
            result: plan.groups.takes_all
            and (plan.valids.is_full(result) or plan.is_valid_ignored(result))
            for result in plan.kept
        }
        sides = [plan.side(nest, each.index) for nest in plan.nests for each in nest.op.results]
        self._passed_whole = {side.value for side in sides if plan.groups.is_passed_whole(side)}

    def _whole_init(self, emit: Emitter, result: OpResult) -> SSAValue:
        if result in self._starts:
            return emit.empty_as(result.type, self._valids.shape(result))
        return _init_of(result)

    def _read(self, emit: Emitter, edge: Edge, places: dict[Counter, Dim]) -> SSAValue:
        """The group that an earlier nest has written, in the shape in which it is read."""
        value, small = edge.read.value, self._small[edge.written.value]
        if value not in self._small and edge.reshapes:
            size = self._plan.groups.box(edge.read, places)[1]
            self._small[value] = hint(emit.reshape(small, size, size), value, "_group")
            reshape = self._small[value].owner
            assert isinstance(reshape, ReshapeOp)
            reshape.location = edge.reshapes[-1].location
            reshape.attributes = {k: v for op in edge.reshapes for k, v in op.attributes.items()}
        return self._small.get(value, small)

    def _inside(self, emit: Emitter, result: OpResult, offset: Dims, size: Dims) -> SSAValue:
        """A loop may leave a group without elements all valid, even where it hangs over."""
        small, shape = self._small[result], self._valids.shape(result)
        if self._plan.groups.takes_all or all(bounds(each)[0] > 0 for each in size):
            return small
        inside = clamp_valid(shape, offset, size)
        return small if inside == size else emit.view(small, (0,) * len(size), inside)

    def _group(
        self, emit: Emitter, counters: Sequence[SSAValue], wholes: Sequence[SSAValue]
    ) -> list[SSAValue]:
        plan, whole = self._plan, dict(zip(self._plan.kept, wholes, strict=True))
        leading = zip(counters, plan.groups.spans, strict=True)
        places = plan.groups.places(
            [self._valids.index(each) + span.first for each, span in leading]
        )
        viewed: dict[Nest, list[Edge]] = {nest: [] for nest in plan.nests}
        for edge in plan.edges:
            if isinstance(edge.use.operation, ViewOp):
                viewed[edge.read.nest].append(edge)
        for nest in plan.nests:
            inits = []
            for result in nest.op.results:
                offset, size = plan.groups.box(plan.side(nest, result.index), places)
                if result in self._starts:
                    init = self._read(emit, self._starts[result], places)
                elif result in self._passed_whole:
                    init = whole.get(result, _init_of(result))
                elif result in whole:
                    init = emit.view(
                        whole[result], offset, size, size if self._is_full[result] else None
                    )
                else:
                    init = recomputed(emit, _init_of(result), offset, size) or emit.view(
                        _init_of(result), offset, size
                    )
                inits.append(init)
            views = [(edge, self._read(emit, edge, places)) for edge in viewed[nest]]
            results = _Part(plan, nest, places, emit).build(inits, views)
            self._small.update(zip(nest.op.results, results, strict=True))
        written = []
        for nest in plan.nests:
            for result in filter(whole.__contains__, nest.op.results):
                offset, size = plan.groups.box(plan.side(nest, result.index), places)
                parts = (
                    self._inside(emit, result, offset, size),
                    whole[result],
                    offset,
                    size if self._is_full[result] else None,
                )
                if result in self._passed_whole:
                    written.append(self._small[result])
                elif isinstance(emit.op, scf.YieldOp):
                    written.append(emit.assemble(*parts))
                else:
                    emit.parallel_assemble(*parts)
        return written

    def _loops(
        self, emit: Emitter, counters: Sequence[SSAValue], wholes: Sequence[SSAValue]
    ) -> Operation:
        # As `index` values, so that the bounds are affine ops, which analyses can read back.
        counts = emit.named(self._plan.groups.counts)
        if all(nest.root.is_parallel for nest in self._plan.nests) and not self._passed_whole:
            op, inside = emit.parallel_loop(counts, [1] * len(counts), wholes)
        else:
            op, inside = emit.loop(0, counts[len(counters)], 1, wholes)
        loop = Loop.of(op)
        assert loop is not None
        for counter in loop.counters:
            counter.value.name_hint = "group"
        counters = [*counters, *[counter.value for counter in loop.counters]]
        if len(counters) < len(counts):
            inside.op.operands = self._loops(inside, counters, loop.arguments).results
        else:
            inside.op.operands = self._group(inside, counters, loop.arguments)
        return op

    def apply(self) -> Operation:
        plan, last = self._plan, self._plan.nests[-1].op
        emit, block = Emitter(last, self._valids, None), last.parent
        assert block is not None
        joined = self._loops(emit, [], [self._whole_init(emit, result) for result in plan.kept])
        new = dict[SSAValue, SSAValue](zip(plan.kept, joined.results, strict=True))
        for result in plan.kept:
            shape = self._valids.shape(result)
            # It is full, but that may no longer be plain to see.
            if self._valids.is_full(result) and not self._valids.is_full(new[result]):
                new[result] = emit.cast(
                    emit.view(new[result], (0,) * len(shape), shape, shape), result.type
                )
        for op in plan.later:
            emit.add(block.detach_op(op))
        replace_values(new)
        for nest in reversed(plan.nests):
            block.detach_op(nest.op).drop_all_references()
        for value in reversed(plan.rearrangements):
            if isinstance(op := value.owner, Operation) and op.parent and value.first_use is None:  # type: ignore[assignment]
                Rewriter.erase_op(op)
        return joined


def _init_of(result: OpResult) -> SSAValue:
    return result.op.operands[result.index - len(result.op.results)]


def join(plan: JoinPlan) -> Operation:
    """Returns the new loop."""
    carried = [value for nest in plan.nests for each in nest.carried for value in each.values]
    inner = [use.operation for value in carried for use in value.uses]
    # These would keep the big tensors alive, or see the small ones.
    for dim in (op for op in (*plan.dims, *inner) if isinstance(op, tensor.DimOp)):
        size = Emitter(dim, plan.valids, None).index(plan.valids.index(dim.result))
        replace_values({dim.result: size})
        Rewriter.erase_op(dim)
    return _Joining(plan).apply()
