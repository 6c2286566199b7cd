"""`--expand-function`: cuts each op into views, the op on a tile, and assembles."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE
from tiledialect.diagnostics import TileError, location_of, remark, remarks_wanted
from tiledialect.interfaces import Tiling, Untileable, name_of
from tiledialect.limits import MAX_EXPANDED_OPS
from tiledialect.ops import PlacedOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.infer_shapes import ShapeAdvice
from tiledialect.passes.mutation import erase_unused_moves, replace_values
from tiledialect.passes.tiling.loops import LoopWriter
from tiledialect.passes.tiling.scope import Scope
from tiledialect.passes.tiling.unrolled import Unrolled, inheriting
from tiledialect.schedule.lengths import varying
from tiledialect.schedule.schedule import Loop, Member, Problem, Schedule, Span
from tiledialect.schedule.sites import Sites
from tiledialect.schedule.stated import steps_of
from tiledialect.schedule.tileable import (
    Tileable,
    computing_ops,
    constant_maker,
    is_own,
    is_used,
    stated_tile,
)
from tiledialect.tensors import is_tensor
from tiledialect.upstream.traits import trait_of


def _in_loops(tileable: Tileable, steps: dict[int, int], emit: Emitter) -> Sequence[SSAValue]:
    """Writes the schedule in which the op has a nest of loops to itself."""
    op, scope = tileable.op, Scope(emit, {})
    item: int | Loop = 0
    for loop, step in reversed(steps.items()):
        units = scope.lengths[str(loop)] = tileable.sizes[loop]
        length = units if isinstance(units, int) else varying(str(loop), step)
        is_carried = tileable.space.kinds[loop] == "reducing"
        outputs = tuple(range(len(op.results)))
        member = Member(0, ((loop, Span(length)),), outputs, is_carried=is_carried)
        item = Loop((member,), length, step, Schedule(Problem(()), (item,)))
    assert isinstance(item, Loop)
    earlier = op.prev_op
    LoopWriter(scope, item, [Sites(emit.valids).computing(tileable)], forall=False).write()
    new = op.prev_op
    while new is not None and new is not earlier:
        for move in (each for each in new.walk() if isinstance(each, PlacedOp)):
            inheriting(move.results[0], op)
        new = new.prev_op
    return [emit.cast(scope.parts[old].value, old.type) for old in op.results]


@dataclass(frozen=True)
class ExpandFunctionPass(ModulePass):
    name = "expand-function"

    tile: tuple[int, ...] = ()
    """Ops that have no `tile.shape` attribute get this tile shape."""
    loops: bool = False
    """Whether to write a nest of loops for each op, in place of each of its tiles."""

    def __post_init__(self) -> None:
        if any(isinstance(size, bool) or size < 1 for size in self.tile):
            raise ValueError(f"tile sizes must be 1 or more, not {list(self.tile)}")

    def _plan(self, op: Operation, valids: ValidShapes) -> tuple[Tileable, dict[int, int]]:
        stated, tileable = stated_tile(op), Tileable.of(op, valids)
        wanted = self.tile[: len(tileable.space.results[0])] if stated is None else stated
        if stated is None and not self.tile and not constant_maker(op.results[0], valids):
            raise Untileable(f"it has no '{TILE_SHAPE}', and the pass has no tile option")
        steps = steps_of(tileable, wanted, self.loops, valids)
        if self.loops and steps:
            if any(is_own(n, r, valids) for r in op.results for n in valids.shape(r)):
                raise Untileable("the size of its result is known only once it has run")
            tiling = trait_of(op, Tiling)
            is_uneven = any(tileable.sizes[i] % n != 0 for i, n in steps.items())
            if tiling and tiling.static_tiles(op) and is_uneven:
                raise Untileable("its last tile would be short, and it has to state its shape")
        return tileable, steps

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        valids, planned, new_ops = ValidShapes(), [], 0
        advice, said = ShapeAdvice(op), set[object]()
        for each in computing_ops(op):
            try:
                tileable, steps = self._plan(each, valids)
            except Untileable as cause:
                # The tiles of one op share its location.
                message = "; ".join([f"not tiled: {cause}", *advice(each)])
                if (location_of(each), message) not in said or not location_of(each).line:
                    remark(each, message)
                said.add((location_of(each), message))
                continue
            planned.append((tileable, steps))
            tiles = 1 if self.loops else prod(-(-tileable.sizes[i] // n) for i, n in steps.items())
            assert isinstance(tiles, int)
            new_ops += tiles * (len(each.operands) + len(all_ops(each)) + 1) if steps else 0
            if new_ops > MAX_EXPANDED_OPS:
                raise TileError.at(
                    each,
                    f"{tiles} tiles take expand-function past its limit of {MAX_EXPANDED_OPS} "
                    "new ops; use larger tiles, or loops=true",
                )
        remark_on_others(op)

        # Users come first, so that a fill whose users all make their own need not be tiled.
        replacements: dict[SSAValue, SSAValue] = {}
        expanded: list[Operation] = []
        used = {tileable.op for tileable, _ in planned if is_used(tileable.op.results)}
        released: list[SSAValue] = []
        for tileable, steps in reversed(planned):
            each = tileable.op
            each.attributes.pop(TILE_SHAPE, None)
            has_lost_its_users = each in used and not is_used(each.results)
            if not (has_lost_its_users and constant_maker(each.results[0], valids)):
                if not steps:
                    continue
                emit = Emitter(each, valids, None)
                if self.loops:
                    new = _in_loops(tileable, steps, emit)
                else:
                    new = Unrolled(tileable, steps, emit).write()
                replacements.update(zip(each.results, new, strict=True))
            expanded.append(each)
            released += each.operands
            each.operands = ()
        replace_values(replacements)
        for each in expanded:
            assert each.parent is not None
            each.parent.erase_op(each)
        erase_unused_moves([value for value in released if isinstance(value.owner, EmptyOp)])


def remark_on_others(module: ModuleOp) -> None:
    """Remarks on the ops that compute on tensors, but have no tiling rule."""
    for op in all_ops(module) if remarks_wanted() else ():
        dialect = name_of(op).partition(".")[0]
        moves = dialect in ("tensor", "scf", "func", "builtin") or isinstance(op, PlacedOp)
        computes = any(map(is_tensor, op.operands)) and any(map(is_tensor, op.results))
        is_planned = trait_of(op, Tiling) is not None or TILE_SHAPE in op.attributes
        if computes and not moves and not is_planned:
            remark(op, "not tiled: it has no tiling rule")
