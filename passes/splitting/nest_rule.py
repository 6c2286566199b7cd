"""Joins each nest of loops with the nests that read what it writes. See docs/algorithm.md."""

from collections.abc import Iterator, Sequence
from math import inf, prod
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.nests import Irregular, Nest, loops_around, rearranged
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, ancestor_in
from tiledialect.diagnostics import counted
from tiledialect.geometry.groups import Grid, better_tile, smallest_groups
from tiledialect.indices import readable
from tiledialect.interfaces import name_of
from tiledialect.limits import MAX_REGION_DEPTH
from tiledialect.ops import ReshapeOp
from tiledialect.passes.mutation import erase_unused_indices, erase_unused_moves
from tiledialect.passes.splitting.nest_plan import Edge, OneGroup, Plan
from tiledialect.passes.splitting.nest_rewrite import join
from tiledialect.passes.splitting.rewrites import BIG_ONE_STAYS, Limits
from tiledialect.passes.splitting.steps import Refusal
from tiledialect.passes.tiling.tileable import constant_maker
from tiledialect.symbolic.expr import ExprError, constants
from tiledialect.tensors import is_tensor

# With fewer groups, a remark looks for better tiles.
_FEW_GROUPS = 8


class Reader(NamedTuple):
    """A loop that reads results of a nest, and the reshapes on the way."""

    loop: Loop
    reshapes: list[Operation]


def _advice(edges: Sequence[Edge]) -> Iterator[str]:
    for edge in edges[:1]:
        if constants(edge.written.shape + edge.read.shape) is None:
            return
        grids = edge.grids(dict.fromkeys([*edge.written.nest.free, *edge.read.nest.free], 1))

        def count(kept: Grid, changed: Grid) -> int:
            return prod(Grid(kept.shape, smallest_groups(kept, changed)[0]).counts)

        for name, (kept, changed) in (("consumer", grids), ("producer", grids[::-1])):
            tile = better_tile(kept, changed)
            if count(kept, changed) < _FEW_GROUPS and count(kept, changed) < (
                more := count(kept, Grid(changed.shape, tile))
            ):
                yield f"{name} tiles of {list(tile)} would give {more} groups"
                return


def _outcome(plan: Plan, edge: Edge) -> str:
    blocks = dict.fromkeys(readable(plan.largest_block(side)) for side in (edge.written, edge.read))
    count = prod(plan.counts)
    groups = counted(count, "group") if isinstance(count, int) else "groups"
    parts = [f"joined the nests into a loop over {groups} of {' and '.join(blocks)}"]
    if users := sorted(
        {
            name_of(use.operation)
            for v, uses in plan.kept.items()
            if v is edge.written.value
            for use in uses
        }
    ):
        parts.append(f"it is also written whole, for {', '.join(users)}")
    return "; ".join([*parts, *_advice([edge])])


class NestRule:
    def __init__(self, limits: Limits, is_exact: bool, partial: bool) -> None:
        self._limits, self._is_exact, self._partial = limits, is_exact, partial
        self._valids = ValidShapes()
        self._released: list[SSAValue] = []
        self._given: set[Operation] = set()
        self._joined: dict[Operation, dict[str, None]] = {}
        self._left: dict[Operation, dict[str, None]] = {}
        self.new_reshapes: set[Operation] = set()

    def apply(self, module: ModuleOp) -> dict[Operation, str]:
        """Returns what to say of each reshape between nests, and of each nest read without one."""
        self._given = set(ops := all_ops(module))
        # A join may clear the way for one that was refused, and makes nests inside that may join.
        while loops := [op for op in ops if Loop.of(op) is not None]:
            self._left, changed = {}, False
            for op in loops:
                joined = self._join_readers(op) if op.get_toplevel_object() is module else None
                while joined is not None:
                    joined, changed = self._join_readers(joined), True
            if not changed:
                break
            ops = all_ops(module)
        if self._joined:
            self._clean_up(ops)
        self.new_reshapes = {op for op in ops if type(op) is ReshapeOp and op not in self._given}
        said = {
            op: {**self._joined.get(op, {}), **self._left.get(op, {})}
            for op in self._joined | self._left
        }
        return {op: "; ".join(parts) for op, parts in said.items() if op not in self.new_reshapes}

    def _clean_up(self, ops: Sequence[Operation]) -> None:
        for value in self._released:
            if value.first_use is None and (maker := constant_maker(value, self._valids)):
                self._released += maker.op.operands
                erase_unused_indices([value])
        erase_unused_moves(self._released)
        made = [
            value for op in ops if op not in self._given and not op.regions for value in op.results
        ]
        erase_unused_indices([value for value in self._released + made if not is_tensor(value)])

    def _readers(self, producer: Operation) -> list[Reader]:
        """In program order."""
        block, found = producer.parent, dict[Operation, Reader]()
        for result in filter(is_tensor, producer.results):
            for value, reshapes in rearranged(result, self._valids):
                for use in value.uses if reshapes or self._is_exact else ():
                    loop = Loop.of(ancestor_in(block, use.operation))
                    if loop is not None and use.operation.name != "tensor.dim":
                        found.setdefault(loop.op, Reader(loop, [])).reshapes.extend(reshapes)
        return [found[op] for op in _in_order(producer, set(found))]

    def _plan(self, nests: Sequence[Nest]) -> Plan:
        plan = Plan(nests, self._valids)
        self._limits.check_pieces(plan.pieces())
        for side in (edge.written for edge in plan.edges):
            amount = plan.largest_bytes(side)
            if option := self._limits.exceeded(amount, side.value):
                size = "any number of" if amount == inf else amount
                raise Refusal(f"a group may take {size} bytes, over {option}")
        deepest = max(
            len(loops_around(op)) for nest in nests for op in all_ops(nest.op) if op.regions
        )
        if deepest + len(plan.counts) > MAX_REGION_DEPTH // 2:
            raise Refusal(f"its loops would be nested past the limit of {MAX_REGION_DEPTH // 2}")
        return plan

    def _leave(self, producer: Operation, reader: Reader, *causes: str) -> None:
        for op in reader.reshapes or [producer]:
            parts = [f"a reading nest is not joined: {causes[0]}", *causes[1:]]
            # What stays inside a group, the join around it has spoken for.
            if producer in self._given or not loops_around(producer):
                self._left.setdefault(op, {}).update(dict.fromkeys(parts))

    def _join_readers(self, producer: Operation) -> Operation | None:
        """Takes as many readers as leave more than one group."""
        root, plan, nests = Loop.of(producer), None, list[Nest]()
        assert root is not None
        readers = self._readers(producer)
        for reader in readers:
            try:
                nests = nests or [Nest(root, self._valids)]
                plan = self._plan([*nests, Nest(reader.loop, self._valids)])
                nests = list(plan.nests)
            except OneGroup as cause:
                self._leave(producer, reader, str(cause), *_advice(cause.edges))
            except (Irregular, Refusal, ExprError) as cause:
                self._leave(producer, reader, str(cause))
        if plan is None:
            return None
        if not self._partial and any(edge.written.value in plan.kept for edge in plan.edges):
            for reader in (each for each in readers if each.loop.op in [nest.op for nest in nests]):
                self._leave(producer, reader, BIG_ONE_STAYS)
            return None
        for edge in plan.edges:
            for op in edge.reshapes or [edge.written.nest.op]:
                self._joined.setdefault(op, {})[_outcome(plan, edge)] = None
        self._released += [
            value for nest in nests for op in all_ops(nest.op) for value in op.operands
        ]
        self._released += [v for each in plan.rearrangements for v in each.owner.operands]  # type: ignore[union-attr]
        return join(plan)


def _in_order(first: Operation, ops: set[Operation]) -> Iterator[Operation]:
    op: Operation | None = first
    while op is not None and ops:
        if op in ops:
            ops.remove(op)
            yield op
        op = op.next_op
