"""Reads the ops of a block as a problem for the search."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce

from xdsl.dialects import cf, tensor
from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.traits import ConstantLike

from tiledialect.analysis.aliasing import aliased, unreshaped
from tiledialect.analysis.memory import Lengths, Lifetimes
from tiledialect.analysis.structure import contraction_of
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, values_from_outside
from tiledialect.attributes import UNIT, VALID
from tiledialect.diagnostics import remark
from tiledialect.indices import IndexValue
from tiledialect.interfaces import Untileable
from tiledialect.limits import ASSUMED_AXIS, ASSUMED_LOOP_AXIS
from tiledialect.schedule.lengths import Length, count, times, typical, varying
from tiledialect.schedule.schedule import Node, Operand, Outside, Placement, Problem, Stage, Tensor
from tiledialect.schedule.sites import Site, Sites, fixed_site, may_be_cut, read_whole
from tiledialect.schedule.streaming.indices import Elements
from tiledialect.schedule.streaming.streams import Stream
from tiledialect.schedule.streaming.terms import reduced_loops
from tiledialect.schedule.tileable import constant_maker, has_tiling, is_used
from tiledialect.symbolic.expr import Binary, Dim, Sum, bounds, leaves
from tiledialect.target.assignment import Assignment
from tiledialect.target.description import Target
from tiledialect.tensors import element_bytes, is_tensor, shape_of
from tiledialect.upstream.effects import is_side_effect_free

_UNBOUNDED = 2**62
# A matmul wants 64 rows, and a softmax on whole rows holds them twice in f32.
_COLUMN_BYTES = 64 * 2 * 4


class Stages:
    """`sites` has the op of each node. The other ops of the block need no node, and stay first."""

    def __init__(
        self,
        block: Block,
        valids: ValidShapes,
        cuts_dynamic_axes: bool,
        streams: Iterable[Stream],
        target: Target,
        typical_sizes: Mapping[Dim, int],
    ) -> None:
        self._target, self.unbounded = target, set[object]()
        self._streams = {op: stream for stream in streams for op in stream.parts}
        self._valids, self._cuts_dynamic_axes = valids, cuts_dynamic_axes
        self._assumed = ASSUMED_LOOP_AXIS if cuts_dynamic_axes else ASSUMED_AXIS
        self._typical = typical_sizes
        self.sites: list[Site] = []
        self.dims: dict[object, Dim] = {}
        """Maps the name of each factor that stands for a run-time size to that size."""
        self._reader, self._known = Sites(valids), dict[object, Stage]()
        self._made: dict[SSAValue, Tensor] = {}
        self._nodes: list[Node] = []
        self._effect: int | None = None
        self._recomputed: dict[SSAValue, bool] = {}
        self._first_readers: dict[SSAValue, Operation] = {}
        *ops, last = block.ops
        for op in ops:
            self._add(op)

        def placement(value: SSAValue) -> Placement:
            users = [block.find_ancestor_op_in_block(use.operation) for use in value.uses]
            if last in users and isinstance(last, ReturnOp):
                return Placement.SLOW
            casts = [op.dest for op in users if isinstance(op, tensor.CastOp)]
            if isinstance(last, ReturnOp) and any(cast in last.operands for cast in casts):
                return Placement.SLOW
            return Placement.LIVE_OUT if last in users or None in users else Placement.TEMPORARY

        nodes = zip(self._nodes, self.sites, strict=True)
        self.problem = Problem(
            tuple(
                [
                    node._replace(placements=tuple(map(placement, site.op.results)))
                    for node, site in nodes
                ]
            )
        )

    def _length(self, dim: Dim) -> Length:
        if isinstance(dim, int):
            return dim
        if isinstance(dim, Binary) and dim.operator == "*":
            return reduce(times, map(self._length, dim.operands))
        if isinstance(dim, Sum) and not (
            dim.operands[1:] or dim.constant or dim.coefficients[0] < 0
        ):
            return times(self._length(dim.operands[0]), dim.coefficients[0])
        constant = dim.constant if isinstance(dim, Sum) else 0
        base = dim - constant
        open_ended = [leaf for leaf in leaves(dim) if leaf.hi > _UNBOUNDED]
        ranges = {leaf.text: (self._typical.get(leaf, self._assumed),) * 2 for leaf in open_ended}
        most = min(bounds(base, ranges)[1], _UNBOUNDED)
        self.dims[dim.text] = dim
        self.unbounded.update([dim.text] * (bounds(dim)[1] > _UNBOUNDED))
        size = int(most) + constant
        return varying(dim.text, max(size, 1), str(base) if size > 0 else None)

    def _shape(self, value: SSAValue) -> tuple[Length, ...]:
        is_ranked = is_tensor(value) and shape_of(value) is not None
        return tuple(map(self._length, self._valids.shape(value))) if is_ranked else ()

    def _is_recomputed(self, value: SSAValue) -> bool:
        """An empty or filled tensor is made anew for each tile, unless it waits for a node."""
        if value not in self._recomputed and isinstance(value, OpResult):
            op = value.op
            is_empty = isinstance(op, tensor.EmptyOp) and VALID not in op.attributes
            is_plain = is_empty or constant_maker(value, self._valids) is not None
            used = [*op.operands, *(values_from_outside(op) if op.regions else ())]
            waits = any(each in self._made for each in used)
            self._recomputed[value] = is_plain and not waits and is_side_effect_free(op)
        return self._recomputed.get(value, False)

    def _needs_node(self, op: Operation) -> bool:
        used = [*op.operands, *(values_from_outside(op) if op.regions else ())]
        if any(value in self._made for value in used):
            return True
        if not is_side_effect_free(op):
            return self._effect is not None or not isinstance(op, cf.AssertOp)
        if not any(map(is_tensor, op.results)) or op.has_trait(ConstantLike):
            return False
        if not self._is_recomputed(result := op.results[0]):
            return True
        return not (
            isinstance(op, tensor.EmptyOp) or all(may_be_cut(u.operation) for u in result.uses)
        )

    def _site(self, op: Operation) -> Site:
        try:
            if may_be_cut(op) and is_used(op.results):
                return self._reader.of(op)
        except Untileable as cause:
            if has_tiling(op):
                remark(op, f"not tiled: {cause}")
        return fixed_site(op, self._made)

    def _add(self, op: Operation) -> None:
        if not self._needs_node(op):
            return
        site = self._site(op)
        stage, position = site.stage, len(self.sites)
        if stage.role != "fixed":
            others = [v for v in dict.fromkeys(self._others(site)) if v in self._made]
            site.tensors += others
            waited = [read_whole(value)._replace(element_bytes=0) for value in others]
            stage = replace(stage, operands=(*stage.operands, *waited))
        elif op.regions:
            inside = Lifetimes(op, Lengths(self._valids, self._assumed))
            stage = replace(stage, inner_bytes=inside.peak() or 0)
        if (stream := self._streams.get(op)) is not None and stage.role != "fixed":
            site.stream, part = stream, stream.parts[op]
            longest = stream.longest_tiles(Elements(self._valids)) if part == "maximum" else ()
            must_stream = part == "maximum" and self._must_stream(stream)
            stage = replace(stage, stream_part=part, longest_tiles=longest, must_stream=must_stream)
        if (
            not self._target.is_cached
            and site.tileable
            and isinstance(name := op.attributes.get(UNIT), StringAttr)
        ):
            assignment = Assignment.of(op, site.tileable.space, self._target.unit(name.data))
            is_apart = assignment.unit.writes != self._target.general_unit.writes
            adds_apart = is_apart and stage.stream_part == "sum"
            stage = replace(stage, assignment=assignment, adds_apart=adds_apart)
        if not self._cuts_dynamic_axes:
            loops = zip(stage.kinds, site.sizes, strict=True)
            stage = replace(
                stage, kinds=tuple([k if isinstance(n, int) else "whole" for k, n in loops])
            )
        shapes = tuple(map(self._shape, (*site.tensors, *op.results)))
        stage = replace(stage, whole_shapes=tuple([tuple(map(typical, each)) for each in shapes]))
        if stage.assignment is not None and (cache := self._target.shared_cache) is not None:
            tensors = zip((*site.tensors, *op.results), shapes, strict=True)
            cold = {v: count(n) * element_bytes(v) for v, n in tensors if self._is_cold(op, v)}
            stage = replace(stage, cold_bytes=sum(n for n in cold.values() if n <= cache.size))
        site.stage = stage = self._known.setdefault(tuple(vars(stage).values()), stage)
        self.sites.append(site)
        self._nodes.append(
            Node(
                stage,
                tuple(map(self._length, site.sizes)),
                shapes,
                tuple(map(partial(self._source, stage), site.tensors, stage.operands)),
                (),
                follows=self._effect,
            )
        )
        self._made.update({value: (position, value.index) for value in op.results})
        if stage.role == "fixed" and not is_side_effect_free(op):
            self._effect = position

    def _is_cold(self, op: Operation, value: SSAValue) -> bool:
        """Whether the op makes a result of the function, or is the first to read a given tensor."""
        if not is_tensor(value):
            return False
        if value.owner is op:
            return any(isinstance(use.operation, ReturnOp) for use in value.uses)
        root = value = unreshaped(value)
        while (source := aliased(root)) is not None:
            root = source
        is_given = isinstance(root.owner, Block) or root.owner.has_trait(ConstantLike)
        return is_given and self._first_readers.setdefault(value, op) is op

    def _must_stream(self, stream: Stream) -> bool:
        """The search sees that loop only behind another, and would often stop before it."""
        target, length = self._target, stream.maximum.sizes[reduced_loops(stream.maximum)[0]]
        is_accelerator = not target.is_cached and target.triton is None
        is_long = typical(self._length(length)) * _COLUMN_BYTES > target.capacity(
            target.general_unit.writes
        )
        return is_accelerator and is_long and any(map(contraction_of, stream.sums))

    def _others(self, site: Site) -> Iterator[SSAValue]:
        """Yields what else an op waits for: scalars, captured values, and sources of its sizes."""
        gathers = {each.op for each in site.gathers}
        yield from (value for value in site.op.operands if not is_tensor(value))
        for inner in all_ops(site.op)[1:]:
            yield from inner.operands[inner in gathers :]
        for leaf in (leaf for size in site.sizes for leaf in leaves(size)):
            if isinstance(leaf, IndexValue):
                yield leaf.value
            elif leaf.text in self._valids.axes:
                yield self._valids.axes[leaf.text][0]

    def _source(self, stage: Stage, value: SSAValue, operand: Operand) -> Tensor | Outside:
        is_tiled = stage.role != "fixed" and operand.element_bytes and not operand.is_gathered
        if not operand.is_read or (is_tiled and self._is_recomputed(value)):
            return Outside.RECOMPUTED
        return self._made.get(value, Outside.SLOW)
