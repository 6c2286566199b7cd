"""A nest of loops, seen by which tile of which tensor each iteration touches."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from math import inf
from typing import NamedTuple

from xdsl.dialects import cf, scf, tensor
from xdsl.ir import Operation, OpResult, SSAValue, Use

from tiledialect.analysis.loops import Counter, Loop, updates_of
from tiledialect.analysis.network import is_plain
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.attributes import VALID
from tiledialect.indices import IndexValue
from tiledialect.interfaces import name_of
from tiledialect.ops import AssembleOp, ParallelAssembleOp, PlacedOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Dim, Dims, bounds, ceildiv, leaves, linear, linear_terms
from tiledialect.tensors import is_tensor, shape_of
from tiledialect.upstream.effects import is_side_effect_free
from tiledialect.upstream.structured import STRUCTURED, count_outputs

_FREE_TO_REPEAT = (ViewOp, ReshapeOp, tensor.EmptyOp, tensor.CastOp)


class Irregular(Exception):
    """A nest is not of the form that we understand. The message says how, in words for the user."""


class Stepping(NamedTuple):
    """Iteration `k` of a counter stays within `[k * tile, (k + 1) * tile)`, from `origin` on."""

    counter: Counter
    tile: int
    origin: Dim
    covers: bool
    """Whether the iterations take all tiles of the axis, from the first to the last."""


class Access(NamedTuple):
    """A view or a write in a nest, and the axes of its tensor along which it steps."""

    op: PlacedOp
    offset: Dims
    size: Dims
    steps: dict[int, Stepping]


class Carried(NamedTuple):
    """One tensor that a nest carries: its values in an iteration, and what is done to them."""

    values: Sequence[SSAValue]
    accesses: Sequence[Access]

    @property
    def steps(self) -> dict[int, Stepping]:
        """Those that all accesses share. Iterations that differ in one of these never meet here."""
        first = self.accesses[0].steps if self.accesses else {}
        return {
            axis: step
            for axis, step in first.items()
            if all(each.steps.get(axis) == step for each in self.accesses)
        }


def is_restating(op: object, valids: ValidShapes) -> bool:
    """Whether an op gives all of its operand as it is, but for the type or the valid shape."""
    if not isinstance(op, tensor.CastOp | ViewOp) or shape_of(op.source) is None:
        return False
    if isinstance(op, ViewOp) and (not is_plain(op) or any(n != 0 for n in op.offsets)):
        return False
    return valids.shape(op.source) == valids.shape(op.results[0])


def rearranges(op: object, valids: ValidShapes) -> bool:
    """Whether the result has the elements of the operand, in their order."""
    if isinstance(op, ReshapeOp):
        return shape_of(op.source) is not None and shape_of(op.result) is not None
    return is_restating(op, valids)


def rearranged(
    value: SSAValue, valids: ValidShapes
) -> Iterator[tuple[SSAValue, tuple[ReshapeOp, ...]]]:
    """A loop's result and each rearrangement of it in its block, with the reshapes on the way."""
    assert isinstance(value, OpResult)
    pending: list[tuple[SSAValue, tuple[ReshapeOp, ...]]] = [(value, ())]
    while pending:
        yield (found := pending.pop())
        for user in [use.operation for use in found[0].uses]:
            if user.parent is value.op.parent and rearranges(user, valids):
                way = (user,) if isinstance(user, ReshapeOp) else ()
                pending.append((user.results[0], found[1] + way))


def loops_around(op: Operation, root: Operation | None = None) -> list[Loop]:
    """Outermost first, and not past `root`."""
    loops, around = [], op
    while around is not root and (parent := around.parent_op()) is not None:
        around = parent
        if (loop := Loop.of(around)) is not None:
            loops.append(loop)
    return loops[::-1]


def _stepping(
    counter: Counter, span: tuple[Dim, Dim, Dim], root: Operation, valids: ValidShapes
) -> Stepping | None:
    """`span` has the offset and the length of a tile, and the size of its axis."""
    symbol, (lower, upper, step) = valids.index(counter.value), valids.range_of(counter)
    start, length, size = span
    factor = dict(linear_terms(start)).get(symbol, 0)
    if not isinstance(symbol, IndexValue) or "unsignedCmp" in _properties_of(counter):
        return None
    if not isinstance(step, int) or step < 1 or factor < 1:
        return None
    rest, tile = start - symbol * factor, factor * step
    fixed = linear([t for t in linear_terms(rest) if valids.is_invariant(t[:1], root)])
    nearest = bounds(rest - fixed)[0]
    for shift in (0, fixed, fixed + int(nearest)) if nearest > -inf else ():
        least, most = bounds(rest - shift)
        if least >= 0 and most + bounds(length)[1] <= tile:
            origin = lower * factor + shift
            covers = origin == lower == 0 and ceildiv(upper, step) == ceildiv(size, tile)
            if covers or valids.is_invariant((lower, upper), root):
                return Stepping(counter, tile, origin, covers)
    return None


def _properties_of(counter: Counter) -> Container[str]:
    loop = counter.value.owner.parent_op()
    return () if loop is None else loop.properties


def access_of(op: PlacedOp, root: Operation, valids: ValidShapes) -> Access:
    tile = op.results[0] if isinstance(op, ViewOp) else op.operands[0]
    if shape_of(tile) is None:
        raise Irregular("a tile has an unknown rank")
    offset, size, shape = valids.offset(op), valids.shape(tile), valids.shape(op.tensors[-1])
    steps: dict[int, Stepping] = {}
    for counter in (counter for loop in loops_around(op, root) for counter in loop.counters):
        for axis, span in enumerate(zip(offset, size, shape, strict=True)):
            if axis not in steps and (step := _stepping(counter, span, root, valids)):
                steps[axis] = step
                break
    return Access(op, offset, size, steps)


def asks_for_size(op: Operation, valids: ValidShapes) -> bool:
    """Whether this is a `tensor.dim` of a known axis."""
    if not isinstance(op, tensor.DimOp):
        return False
    axis = valids.index(op.index)
    return isinstance(axis, int) and 0 <= axis < len(valids.shape(op.source))


def init_position(use: Use) -> int | None:
    """If a loop starts a carried value from this use, which."""
    if (loop := Loop.of(use.operation)) is None:
        return None
    position = use.index - len(loop.op.operands) + len(loop.inits)
    return position if position >= 0 else None


def carried_by(root: Loop, position: int, valids: ValidShapes) -> Carried:
    """Raises Irregular unless the tensor is only viewed, written and yielded."""
    if not is_tensor(root.arguments[position]) or shape_of(root.arguments[position]) is None:
        raise Irregular(
            "a loop carries a value that is no ranked tensor, so iterations depend on each other"
        )
    if updates_of(root, position) is None:
        raise Irregular(
            "a loop replaces a tensor that it carries, such as an accumulator, so its iterations "
            "depend on each other; only loops that write tiles of what they carry are joined"
        )
    values, accesses, loops = [root.arguments[position]], [], [(root, position)]
    yields: set[tuple[Operation, int]] = set()
    for value in values:
        for use in value.uses:
            user = use.operation
            if isinstance(user, scf.YieldOp):
                yields.add((user, use.index))
            elif (inner := init_position(use)) is not None and (loop := Loop.of(user)):
                loops.append((loop, inner))
                values += [loop.arguments[inner], user.results[inner]]
            elif isinstance(user, ViewOp):
                accesses.append(access_of(user, root.op, valids))
            elif isinstance(user, AssembleOp | ParallelAssembleOp) and use.index == 1:
                accesses.append(access_of(user, root.op, valids))
                values += user.results
            elif user.name.endswith("_slice"):
                raise Irregular(f"a loop holds a {user.name}; try --convert-tensor-to-tile")
            elif not asks_for_size(user, valids):
                raise Irregular(
                    f"{name_of(user)} uses all of a carried tensor, "
                    "so the iterations depend on each other"
                )
    if yields != {(loop.terminator, i) for loop, i in loops if not loop.is_parallel}:
        raise Irregular("a loop yields a tensor in another place than it was given")
    if any(VALID in loop.op.attributes for loop, _ in loops):
        raise Irregular(f"a loop states '{VALID}'; state it on a view of the result")
    return Carried(values, accesses)


def has_effects(op: Operation) -> bool:
    """An assertion has none here: whether one fails does not depend on the order."""
    if isinstance(op, cf.AssertOp) or is_side_effect_free(op):
        return False
    on_tensors = op.name in STRUCTURED and len(op.results) == count_outputs(op)
    if not on_tensors and op.name not in ("scf.for", "scf.forall", "scf.if"):
        return True
    inner = [each for region in op.regions for block in region.blocks for each in block.ops]
    return any(v.type.name == "memref" for v in op.operands) or any(map(has_effects, inner))


class Nest:
    """A loop whose iterations may run in another order, if they differ in its `free` counters."""

    def __init__(self, root: Loop, valids: ValidShapes) -> None:
        """Raises Irregular."""
        if has_effects(root.op):
            raise Irregular("a loop may have side effects, whose order would change")
        self.root, self.op = root, root.op
        self.carried = [carried_by(root, i, valids) for i in range(len(root.inits))]
        stepping = [[step.counter for step in each.steps.values()] for each in self.carried]
        self.free = [
            counter
            for loop in self._outer_loops()
            for counter in loop.counters
            if all(counter in counters for counters in stepping)
        ]
        if not self.carried or not self.free:
            raise Irregular(
                "its iterations may depend on each other; give a loop a constant step, and let "
                "each of its iterations touch only its own tile of each tensor that it carries"
            )

    def _outer_loops(self) -> Iterator[Loop]:
        """Those around which nothing is computed, so some of their iterations can run alone."""
        ours, loops = {value for each in self.carried for value in each.values}, [self.root]
        while len(loops) == 1 and ours.issuperset(loops[0].arguments):
            yield (loop := loops[0])
            working = [
                op
                for op in loop.body.ops
                if (op.regions or any(map(is_tensor, op.results)))
                and not isinstance(op, _FREE_TO_REPEAT)
            ]
            inner = Loop.of(working[0]) if len(working) == 1 else None
            loops = [] if inner is None else [inner]


def is_spelled(dims: Dims, valids: ValidShapes) -> bool:
    """Whether ops can state these: they hold nothing that only a run of a loop would tell."""
    names = [leaf.text for dim in dims for leaf in leaves(dim)]
    return all(name in valids.axes or not name.startswith("?") for name in names)
