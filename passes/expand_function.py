"""`--expand-function`: cuts each op into views, the op on a tile, and assembles."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.nests import is_spelled
from tiledialect.analysis.valid_shapes import ValidShapes, stated_valid
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE, VALID, DimsAttr
from tiledialect.diagnostics import TileError, location_of, remark, remarks_wanted
from tiledialect.geometry import clamp_valid
from tiledialect.interfaces import Tiling, Untileable, name_of
from tiledialect.limits import MAX_EXPANDED_OPS
from tiledialect.ops import NOT_ON_MOVES, PlacedOp
from tiledialect.passes.emitter import Emitter, Indices
from tiledialect.passes.infer_shapes import ShapeAdvice
from tiledialect.passes.mutation import erase_unused_moves, replace_values
from tiledialect.passes.tiling.steps import steps_of
from tiledialect.passes.tiling.tileable import (
    Cut,
    Tileable,
    computing_ops,
    constant_maker,
    hint,
    is_own,
    is_used,
    made_anew,
    stated_tile,
)
from tiledialect.symbolic.expr import Dims, can_state, minimum
from tiledialect.tensors import is_tensor
from tiledialect.upstream.traits import trait_of


class _Expansion:
    """Of one op."""

    def __init__(self, tileable: Tileable, steps: dict[int, int], emit: Emitter) -> None:
        self._tileable, self._steps, self._valids = tileable, steps, emit.valids
        self._op, self._emit = tileable.op, emit
        kinds = tileable.space.kinds
        self._parallel = [loop for loop in steps if kinds[loop] == "parallel"]
        self._reducing = [loop for loop in steps if kinds[loop] == "reducing"]
        self._views: dict[tuple[SSAValue, Dims, Dims], SSAValue] = {}

    def _inheriting(self, value: SSAValue) -> SSAValue:
        assert isinstance(value.owner, PlacedOp)
        dropped = (*NOT_ON_MOVES, TILE_SHAPE)
        value.owner.attributes = {n: a for n, a in self._op.attributes.items() if n not in dropped}
        return value

    def _tile(self, emit: Emitter, cut: Cut, totals: Sequence[SSAValue] = ()) -> Operation:
        return self._tileable.make(emit, cut, lambda *part: self._read(emit, *part), totals)

    def _read(self, emit: Emitter, value: SSAValue, offset: Dims, size: Dims) -> SSAValue:
        shape = self._valids.shape(value)
        if size == shape and not any(offset):
            return value
        if (made := made_anew(emit, value, offset, size)) is not None:
            return made
        if (key := (value, offset, size)) not in self._views:
            # In a loop, it may not be plain to see that the tile lies inside the tensor.
            is_hidden = self._valids[value] == shape and clamp_valid(shape, offset, size) != size
            view = emit.view(value, offset, size, size if is_hidden else None)
            self._views[key] = hint(self._inheriting(view), value, "_view")
        return self._views[key]

    def _empties(self, first: Operation | None) -> list[SSAValue]:
        empties = []
        for result in self._op.results:
            shape = list(self._valids.shape(result))
            for axis, size in enumerate(shape):
                index = self._tileable.space.results[result.index][axis]
                if index is not None and index.loop in self._steps:
                    shape[axis] = self._tileable.sizes[index.loop]
                elif is_own(size, result, self._valids):
                    assert first is not None
                    shape[axis] = self._valids.shape(first.results[result.index])[axis]
            empties.append(hint(self._emit.empty_as(result.type, tuple(shape)), result, "_part"))
        return empties

    def _written(
        self, emit: Emitter, cut: Cut, tiles: Sequence[SSAValue], into: Sequence[SSAValue]
    ) -> list[SSAValue]:
        return [
            hint(
                self._inheriting(
                    emit.assemble(tile, tensor, self._tileable.result_part(i, cut)[0])
                ),
                tensor,
                "_part",
            )
            for i, (tile, tensor) in enumerate(zip(tiles, into, strict=True))
        ]

    def _cuts(self, loops: Sequence[int]) -> list[Cut]:
        spans = []
        for loop in loops:
            size, step = self._tileable.sizes[loop], self._steps[loop]
            assert isinstance(size, int)
            spans.append([(start, min(step, size - start)) for start in range(0, size, step)])
        return [dict(zip(loops, chosen, strict=True)) for chosen in product(*spans)]

    def unrolled(self) -> Sequence[SSAValue]:
        results = self._op.results
        is_late = any(is_own(n, r, self._valids) for r in results for n in self._valids.shape(r))
        tensors = [] if is_late or not self._parallel else self._empties(None)
        stated = list(map(stated_valid, results))
        for cut in self._cuts(self._parallel):
            totals: Sequence[SSAValue] = ()
            for inner in self._cuts(self._reducing):
                totals = self._tile(self._emit, cut | inner, totals).results
            totals = self._tileable.rounded(self._emit, totals)
            assert isinstance(totals[0].owner, Operation)
            small = totals[0].owner
            if stated[0] is not None and not stated[1:]:
                offset, size = self._tileable.result_part(0, cut)
                if can_state(valid := clamp_valid(stated[0], offset, size)):
                    small.attributes[VALID] = DimsAttr(valid)
            if not cut:
                return self._restated(totals, unless=VALID in small.attributes)
            tensors = self._written(self._emit, cut, totals, tensors or self._empties(small))
        return self._restated(tensors, unless=VALID in small.attributes)

    def _restated(self, tensors: Sequence[SSAValue], unless: bool = False) -> list[SSAValue]:
        found = []
        for result, tensor in zip(self._op.results, tensors, strict=True):
            tensor = self._emit.cast(tensor, result.type)
            if (valid := stated_valid(result)) is not None and not unless:
                tensor = self._whole(tensor, valid)
            tensor.name_hint = None
            found.append(tensor)
        return found

    def _whole(self, tensor: SSAValue, valid: Dims) -> SSAValue:
        shape = self._valids.shape(tensor)
        return self._emit.cast(
            self._emit.view(tensor, (0,) * len(shape), shape, valid), tensor.type
        )

    def _nest(
        self, emit: Emitter, loops: Sequence[int], cut: Cut, carried: Sequence[SSAValue]
    ) -> Sequence[SSAValue]:
        """The parallel loops carry the whole results, and the reducing ones inside them a tile.

        With nothing to carry yet, the first trip stands before its loop.
        """
        if not loops:
            return self._tile(emit, cut, carried).results
        loop, size, step = loops[0], self._tileable.sizes[loops[0]], self._steps[loops[0]]
        first = 0 if carried else step
        if not carried:
            carried = self._nest(emit, loops[1:], cut | {loop: (0, minimum(size, step))}, ())
        op, inside = emit.loop(first, size, step, carried)
        counter, *arguments = op.regions[0].block.args
        counter.name_hint = "k" if loop in self._reducing else "ijlmn"[min(len(cut), 4)]
        for argument, value in zip(arguments, carried, strict=True):
            argument.name_hint = value.name_hint
        start = self._valids.index(counter)
        cut = cut | {loop: (start, step if size % step == 0 else minimum(size - start, step))}
        if [loop] != self._parallel[-1:]:
            inside.op.operands = self._nest(inside, loops[1:], cut, arguments)
        else:
            inside.op.operands = self._written(inside, cut, self._reduced(inside, cut), arguments)
        return op.results

    def _reduced(self, emit: Emitter, cut: Cut) -> Sequence[SSAValue]:
        tileable, totals = self._tileable, list[SSAValue]()
        for position in tileable.space.destinations if self._reducing else ():
            totals.append(
                self._read(emit, self._op.operands[position], *tileable.part(position, cut))
            )
        return tileable.rounded(emit, self._nest(emit, self._reducing, cut, totals))

    def looped(self) -> Sequence[SSAValue]:
        if self._parallel:
            tensors = self._nest(self._emit, self._parallel, {}, self._empties(None))
        else:
            tensors = self._reduced(self._emit, {})
        found = self._restated(tensors)
        for i, result in enumerate(self._op.results):
            # What a loop leaves valid is known at run time. Later passes want an expression.
            # The new tensor may know the size of a `?` axis by another name.
            is_full = self._valids[result] == self._valids.shape(result)
            valid = self._valids.shape(found[i]) if is_full else self._valids[result]
            if is_spelled(valid, self._valids) and self._valids[found[i]] != valid:
                found[i] = self._whole(found[i], valid)
            # The loops go by the first result's names, but the users of another go by its own.
            if i and is_full and (shape := self._valids.shape(result)) != valid:
                view = self._emit.view(found[i], (0,) * len(shape), shape, shape)
                found[i] = self._emit.cast(view, result.type)
        return found


@dataclass(frozen=True)
class ExpandFunctionPass(ModulePass):
    name = "expand-function"

    tile: tuple[int, ...] = ()
    """The tile shape of ops that have no `tile.shape` attribute."""
    loops: bool = False
    """Whether to write a nest of loops for each op, in place of each of its tiles."""

    def __post_init__(self) -> None:
        if any(isinstance(size, bool) or size < 1 for size in self.tile):
            raise ValueError(f"tile sizes must be 1 or more, not {list(self.tile)}")

    def _plan(self, op: Operation, valids: ValidShapes) -> tuple[Tileable, dict[int, int]]:
        stated, tileable = stated_tile(op), Tileable.of(op, valids)
        wanted = self.tile[: len(tileable.space.results[0])] if stated is None else stated
        if stated is None and not self.tile:
            raise Untileable(f"it has no '{TILE_SHAPE}', and the pass has no tile option")
        steps = steps_of(tileable, wanted, self.loops, valids)
        if self.loops and steps:
            if any(is_own(n, r, valids) for r in op.results for n in valids.shape(r)):
                raise Untileable("the size of its result is known only once it has run")
            tiling = trait_of(op, Tiling)
            if (
                tiling
                and tiling.static_tiles(op)
                and any(tileable.sizes[i] % n != 0 for i, n in steps.items())
            ):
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

        # Users first, so that a fill whose users all make their own need not be tiled.
        replacements: dict[SSAValue, SSAValue] = {}
        expanded: list[Operation] = []
        used = {tileable.op for tileable, _ in planned if is_used(tileable.op.results)}
        released: list[SSAValue] = []
        for tileable, steps in reversed(planned):
            each = tileable.op
            each.attributes.pop(TILE_SHAPE, None)
            if (
                each in used
                and not is_used(each.results)
                and constant_maker(each.results[0], valids)
            ):
                steps = {}
            elif not steps:
                continue
            if steps:
                expansion = _Expansion(tileable, steps, Emitter(each, valids, None, Indices()))
                new = expansion.looped() if self.loops else expansion.unrolled()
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
    """On the ops that compute on tensors, but have no tiling rule."""
    for op in all_ops(module) if remarks_wanted() else ():
        dialect = name_of(op).partition(".")[0]
        moves = dialect in ("tensor", "scf", "func", "builtin") or isinstance(op, PlacedOp)
        computes = any(map(is_tensor, op.operands)) and any(map(is_tensor, op.results))
        if (
            computes
            and not moves
            and trait_of(op, Tiling) is None
            and TILE_SHAPE not in op.attributes
        ):
            remark(op, "not tiled: it has no tiling rule")
