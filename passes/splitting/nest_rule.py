"""Joins each nest of loops with the nests that read what it writes. See docs/algorithm.md."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from math import inf, prod

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.nests import Irregular, Nest, loops_around, rearranged, rearranges
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, ancestor_in, tensors_from_outside
from tiledialect.diagnostics import counted
from tiledialect.geometry.groups import Grid, better_tile, smallest_groups
from tiledialect.indices import readable
from tiledialect.interfaces import name_of
from tiledialect.limits import MAX_REFUSED_NESTS, MAX_REGION_DEPTH
from tiledialect.ops import ReshapeOp
from tiledialect.passes.mutation import erase_unused_indices, erase_unused_moves
from tiledialect.passes.splitting.nest_groups import Edge, OneGroup
from tiledialect.passes.splitting.nest_plan import JoinPlan
from tiledialect.passes.splitting.nest_rewrite import join
from tiledialect.passes.splitting.nest_search import connected, in_order, take_in_batches
from tiledialect.passes.splitting.rewrites import BIG_ONE_STAYS, Limits
from tiledialect.passes.splitting.steps import Refusal
from tiledialect.schedule.tileable import constant_maker
from tiledialect.symbolic.expr import ExprError, constants
from tiledialect.tensors import is_tensor

# With fewer groups, a remark looks for better tiles.
_FEW_GROUPS = 8
_TOO_MANY_REFUSED = f"the limit of {MAX_REFUSED_NESTS} readers that cannot be joined is reached"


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


def _outcome(plan: JoinPlan, edge: Edge) -> str:
    blocks = dict.fromkeys(
        readable(plan.groups.largest_block(side)) for side in (edge.written, edge.read)
    )
    count = prod(plan.groups.counts)
    groups = counted(count, "group") if isinstance(count, int) else "groups"
    parts = [f"joined the nests into a loop over {groups} of {' and '.join(blocks)}"]
    if users := sorted({name_of(use.operation) for use in plan.whole_uses(edge)}):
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
        self._waiting: dict[Operation, int] = {}
        """The loops that are yet to have their turn in this round, with their positions."""
        self._nests: dict[Operation, Nest] = {}
        self._scheduled: set[Operation] = set()
        """Loops that are not joined with each other."""
        self._far: set[Operation] = set()
        """Those of them that are not joined at all."""
        self.new_reshapes: set[Operation] = set()

    def apply_around(self, module: ModuleOp, given: Sequence[Operation]) -> None:
        """Joins only these loops, with each other and with their neighbours."""
        others = set(filter(Loop.of, all_ops(module))).difference(given)
        near = {each for op in given for each in (*self._readers(op), *self._makers(op))}
        self._scheduled, self._far = others, others - near
        self.apply(module)

    def apply(self, module: ModuleOp) -> dict[Operation, str]:
        """Returns what to say of each reshape between nests, and of each nest read without one."""
        self._given = set(ops := all_ops(module))
        # A join may clear the way for one that was refused, and makes nests inside that may join.
        while loops := [op for op in ops if Loop.of(op) is not None]:
            self._left, changed = {}, False
            self._waiting = {op: position for position, op in enumerate(loops)}
            for op in loops:
                del self._waiting[op]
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

    @property
    def has_joined(self) -> bool:
        return bool(self._joined)

    def first_to_join(self, module: ModuleOp) -> Operation | None:
        """The first nest that would be joined with a reader. It changes nothing."""
        return next((op for op in filter(Loop.of, all_ops(module)) if self._with_readers(op)), None)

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

    def _readers(self, producer: Operation) -> dict[Operation, list[Operation]]:
        """Each loop that reads results of a nest, with the reshapes on the way."""
        block, found = producer.parent, dict[Operation, list[Operation]]()
        for result in filter(is_tensor, producer.results):
            for value, reshapes in rearranged(result, self._valids):
                for use in value.uses if reshapes or self._is_exact else ():
                    loop = Loop.of(ancestor_in(block, use.operation))
                    if loop is not None and use.operation.name != "tensor.dim":
                        found.setdefault(loop.op, []).extend(reshapes)
        return {op: found[op] for op in found if self._may_join({producer, op})}

    def _may_join(self, pair: set[Operation]) -> bool:
        return self._far.isdisjoint(pair) and not pair <= self._scheduled

    def _makers(self, reader: Operation) -> Iterator[Operation]:
        """The ops behind the tensors that a nest uses."""
        for value in (*reader.operands, *tensors_from_outside(reader)):
            while isinstance(value, OpResult) and rearranges(value.op, self._valids):
                value = value.op.operands[0]
            if isinstance(value, OpResult) and value.op.parent is reader.parent:
                yield value.op

    def _nest(self, op: Operation) -> Nest:
        if op not in self._nests:
            loop = Loop.of(op)
            assert loop is not None
            self._nests[op] = Nest(loop, self._valids)
        return self._nests[op]

    def _plan(self, ops: Sequence[Operation]) -> JoinPlan:
        plan = JoinPlan(nests := list(map(self._nest, in_order(ops[0], ops))), self._valids)
        self._limits.check_pieces(plan.groups.pieces())
        for side in (edge.written for edge in plan.edges):
            amount = plan.groups.largest_bytes(side)
            if option := self._limits.exceeded(amount, side.value):
                size = "any number of" if amount == inf else amount
                raise Refusal(f"a group may take {size} bytes, over {option}")
        deepest = max(
            len(loops_around(op)) for nest in nests for op in all_ops(nest.op) if op.regions
        )
        if deepest + len(plan.groups.counts) > MAX_REGION_DEPTH // 2:
            raise Refusal(f"its loops would be nested past the limit of {MAX_REGION_DEPTH // 2}")
        return plan

    def _leave(self, producer: Operation, reshapes: Sequence[Operation], *causes: str) -> None:
        for op in reshapes or [producer]:
            parts = [f"a reading nest is not joined: {causes[0]}", *causes[1:]]
            # What stays inside a group, the join around it has spoken for.
            if producer in self._given or not loops_around(producer):
                self._left.setdefault(op, {}).update(dict.fromkeys(parts))

    def _with_readers(self, producer: Operation) -> JoinPlan | None:
        """Takes as many readers as leave more than one group."""
        readers, left, plans = self._readers(producer), dict[Operation, None](), list[JoinPlan]()
        for reader in in_order(producer, readers):
            try:
                self._nest(producer)
                self._nest(reader)
                left[reader] = None
            except (Irregular, ExprError) as cause:
                where = "" if producer in self._nests else "in the nest that writes the tensor, "
                self._leave(producer, readers[reader], f"{where}{cause}")
        members = [producer]

        def take(batch: list[Operation]) -> bool:
            try:
                plans[:] = [self._plan(members + batch)]
            except (Irregular, Refusal, ExprError) as cause:
                if len(batch) == 1:
                    advice = _advice(cause.edges) if isinstance(cause, OneGroup) else ()
                    self._leave(producer, readers[batch[0]], str(cause), *advice)
                    del left[batch[0]]
                return False
            members.extend(batch)
            for op in batch:
                del left[op]
            return True

        take_in_batches(lambda refused: left, take)
        for reader in left:
            self._leave(producer, readers[reader], _TOO_MANY_REFUSED)
        if plans and not self._may_keep(plans[0]):
            for reader in members[1:]:
                self._leave(producer, readers[reader], BIG_ONE_STAYS)
            return None
        return plans[0] if plans else None

    def _may_keep(self, plan: JoinPlan) -> bool:
        return self._partial or not any(map(plan.whole_uses, plan.edges))

    def _with_neighbours(self, plan: JoinPlan) -> JoinPlan:
        """Adds the nests that fit the same groups. To join them later would copy the others again.

        One that needs larger groups waits, and so gets its loop around this one.
        """
        readers = cache(self._readers)

        @cache
        def neighbours(op: Operation) -> list[Operation]:
            makers = [each for each in self._makers(op) if each in self._waiting]
            return [*readers(op), *[each for each in makers if op in readers(each)]]

        def members() -> list[Operation]:
            return [nest.op for nest in plan.nests]

        def take(batch: list[Operation]) -> bool:
            nonlocal plan
            with suppress(Irregular, Refusal, ExprError):
                larger = self._plan(members() + batch)
                keeps_groups = plan.groups.iterations.items() <= larger.groups.iterations.items()
                if keeps_groups and self._may_keep(larger):
                    plan = larger
                    return True
            return False

        take_in_batches(
            lambda refused: connected(members(), neighbours, self._waiting, refused), take
        )
        return plan

    def _join_readers(self, producer: Operation) -> Operation | None:
        if (plan := self._with_readers(producer)) is None:
            return None
        plan = self._with_neighbours(plan)
        for edge in plan.edges:
            for op in edge.reshapes or [edge.written.nest.op]:
                self._joined.setdefault(op, {})[_outcome(plan, edge)] = None
        self._released += [
            value for nest in plan.nests for op in all_ops(nest.op) for value in op.operands
        ]
        self._released += [v for each in plan.rearrangements for v in each.owner.operands]  # type: ignore[union-attr]
        # A join replaces values that other nests may use.
        self._nests.clear()
        return join(plan)
