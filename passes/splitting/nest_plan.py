"""Plans how a nest and the nests that read its results become one loop over groups."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from xdsl.ir import Operation, OpResult, SSAValue, Use

from tiledialect.analysis.nests import (
    Nest,
    access_of,
    asks_for_size,
    has_effects,
    init_position,
    is_restating,
    is_spelled,
    rearranged,
)
from tiledialect.analysis.valid_shapes import ValidShapes, stated_valid
from tiledialect.analysis.walks import all_ops, ancestor_in, defined_values
from tiledialect.interfaces import name_of
from tiledialect.ops import PlacedOp, ViewOp
from tiledialect.passes.splitting.nest_groups import Edge, Groups, Side
from tiledialect.passes.splitting.steps import Refusal
from tiledialect.symbolic.expr import leaves


class JoinPlan:
    """For connected nests of one block, in program order. Raises Refusal."""

    def __init__(self, nests: Sequence[Nest], valids: ValidShapes) -> None:
        self.nests, self.valids = nests, valids
        self._members = {nest.op: nest for nest in nests}
        self.edges: list[Edge] = []
        self.kept: dict[OpResult, list[Use]] = {}
        """The results that are also written whole, and the uses for which."""
        self.rearrangements: list[SSAValue] = []
        self.dims: list[Operation] = []
        for nest in nests:
            for result in nest.op.results:
                self._follow(nest, result)
        self.groups = Groups(nests, self.edges, valids)
        self.later = self._ops_to_move()
        self._check_entries()

    def side(self, nest: Nest, position: int) -> Side:
        return Side.written(nest, position, self.valids)

    def whole_uses(self, edge: Edge) -> Sequence[Use]:
        """Lists the uses for which the edge's tensor is also written whole."""
        assert isinstance(edge.written.value, OpResult)
        return self.kept.get(edge.written.value, ())

    def _follow(self, nest: Nest, result: OpResult) -> None:
        written, ways = self.side(nest, result.index), dict(rearranged(result, self.valids))
        self.rearrangements += ways
        for value, reshapes in ways.items():
            for use in value.uses:
                user, shape = use.operation, self.valids.shape(value)
                reader = self._members.get(ancestor_in(nest.op.parent, user) or user)
                if asks_for_size(user, self.valids):
                    self.dims.append(user)
                elif reader is None:
                    if not user.results or user.results[0] not in ways:
                        self.kept.setdefault(result, []).append(use)
                elif user is reader.op and (position := init_position(use)) is not None:
                    read = Side(value, reader, shape, reader.carried[position].steps)
                    self.edges.append(Edge(written, read, use, reshapes))
                elif isinstance(user, ViewOp):
                    steps = access_of(user, reader.op, self.valids).steps
                    self.edges.append(
                        Edge(written, Side(value, reader, shape, steps), use, reshapes)
                    )
                else:
                    raise Refusal(f"{name_of(user)} reads it in a loop, and is no tile.view")

    def _ops_to_move(self) -> list[Operation]:
        """The ops between the nests that need a whole result, and so must follow the new loop."""
        members, passed = set(self._members), set(self.rearrangements)
        dims, later, block = set(self.dims), [], self.nests[0].op.parent

        def users(values: Iterable[SSAValue]) -> set[Operation | None]:
            return {ancestor_in(block, use.operation) for value in values for use in value.uses}

        readers, waiting = users(passed), set[Operation | None]()
        op: Operation | None = self.nests[0].op
        while op is not None and members:
            if op in members:
                members.remove(op)
                if op in waiting:
                    raise Refusal(
                        "the reading nest also needs something that is computed from all of it"
                    )
            elif op.results and op.results[0] in passed:
                if op in waiting:
                    raise Refusal("its shape is computed from all of it")
                later.append(op)
            elif op not in dims and (op in readers or op in waiting):
                if has_effects(op):
                    raise Refusal(
                        f"{name_of(op)} uses it between the nests, and may have side effects"
                    )
                later.append(op)
                waiting |= users(op.results)
            op = op.next_op
        return later

    @cached_property
    def _replaced_users(self) -> set[Operation]:
        return {edge.use.operation for edge in self.edges} | set(self.dims)

    def is_valid_ignored(self, result: OpResult) -> bool:
        """Whether each op that is left to use a result states a valid shape of its own."""
        return all(
            user in self._replaced_users
            or (is_restating(user, self.valids) and stated_valid(user.results[0]) is not None)
            for user in [use.operation for use in result.uses]
        )

    def _check_entries(self) -> None:
        """Views will state their valid shapes, since the small tensors have other ones."""
        valids = self.valids
        views = [edge.use.operation for edge in self.edges]
        views += [a.op for nest in self.nests for each in nest.carried for a in each.accesses]
        if not all(is_spelled(valids[v.result], valids) for v in views if isinstance(v, ViewOp)):
            raise Refusal(
                "the valid shape of a view depends on the order of iterations; state `valid` on it"
            )
        entries = [valids.shape(value) for value in self.rearrangements]
        for op in (op for op in views if isinstance(op, PlacedOp)):
            entries += [valids.offset(op), valids.stated(op) or ()]
            entries += (
                [valids.shape(op.result), valids[op.result]] if isinstance(op, ViewOp) else []
            )
        names = {leaf.text for dims in entries for dim in dims for leaf in leaves(dim)}
        going = {v for nest in self.nests for op in all_ops(nest.op) for v in defined_values(op)}
        going.update(self.rearrangements)
        if any(valids.axes[name][0] in going for name in names & valids.axes.keys()):
            raise Refusal("the size of a `?` axis is known only from the tensor that has it")
        for edge in self.edges:
            if (position := init_position(edge.use)) is not None:
                result = edge.read.nest.op.results[position]
                if result in self.kept and not (
                    valids.is_full(result) or self.is_valid_ignored(result)
                ):
                    raise Refusal("a nest goes on writing a tensor that stays partly valid")
