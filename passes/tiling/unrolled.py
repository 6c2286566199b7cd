"""Writes every tile of an op, with no loop."""

from collections.abc import Sequence
from itertools import product

from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.attributes import TILE_SHAPE, VALID, DimsAttr
from tiledialect.geometry import clamp_valid
from tiledialect.ops import NOT_ON_MOVES, PlacedOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.tiling.tiles import hint, make_tile, recomputed, rounded
from tiledialect.schedule.tileable import (
    Cut,
    Tileable,
    is_own,
)
from tiledialect.symbolic.expr import Dims, can_state


def inheriting(move: SSAValue, op: Operation) -> SSAValue:
    """The views and assembles of an op's tiles get the attributes that users have put on it."""
    assert isinstance(move.owner, PlacedOp)
    dropped = (*NOT_ON_MOVES, TILE_SHAPE)
    move.owner.attributes = {name: a for name, a in op.attributes.items() if name not in dropped}
    return move


class Unrolled:
    def __init__(self, tileable: Tileable, steps: dict[int, int], emit: Emitter) -> None:
        self._tileable, self._steps, self._valids = tileable, steps, emit.valids
        self._op, self._emit = tileable.op, emit
        kinds = tileable.space.kinds
        self._parallel = [loop for loop in steps if kinds[loop] == "parallel"]
        self._reducing = [loop for loop in steps if kinds[loop] == "reducing"]
        self._views: dict[tuple[SSAValue, Dims, Dims], SSAValue] = {}

    def _tile(self, emit: Emitter, cut: Cut, totals: Sequence[SSAValue] = ()) -> Operation:
        return make_tile(self._tileable, emit, cut, lambda *part: self._read(emit, *part), totals)

    def _read(self, emit: Emitter, value: SSAValue, offset: Dims, size: Dims) -> SSAValue:
        shape = self._valids.shape(value)
        if size == shape and not any(offset):
            return value
        if (made := recomputed(emit, value, offset, size)) is not None:
            return made
        if (key := (value, offset, size)) not in self._views:
            # In a loop, it may not be plain to see that the tile lies inside the tensor.
            is_hidden = self._valids[value] == shape and clamp_valid(shape, offset, size) != size
            view = emit.view(value, offset, size, size if is_hidden else None)
            self._views[key] = hint(inheriting(view, self._op), value, "_view")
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
                inheriting(
                    emit.assemble(tile, tensor, self._tileable.result_part(i, cut)[0]), self._op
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

    def write(self) -> Sequence[SSAValue]:
        results = self._op.results
        is_late = any(is_own(n, r, self._valids) for r in results for n in self._valids.shape(r))
        tensors = [] if is_late or not self._parallel else self._empties(None)
        stated = list(map(stated_valid, results))
        for cut in self._cuts(self._parallel):
            totals: Sequence[SSAValue] = ()
            for inner in self._cuts(self._reducing):
                totals = self._tile(self._emit, cut | inner, totals).results
            totals = rounded(self._tileable, self._emit, totals)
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
