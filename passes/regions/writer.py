"""Writes a planned region as loops."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.valid_shapes import ValidShapes, stated_valid
from tiledialect.geometry import clamp_valid
from tiledialect.interfaces import name_of
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp
from tiledialect.passes.emitter import Emitter, type_like
from tiledialect.passes.regions.graph import Node, Part
from tiledialect.passes.regions.plan import Item, Region
from tiledialect.passes.tiling.tileable import Cut, made_anew
from tiledialect.symbolic.expr import Dim, Dims, constants, minimum


class _Tile(NamedTuple):
    """A value that holds a box of one of the old tensors."""

    value: SSAValue
    offset: Dims
    size: Dims

    def place_of(self, offset: Dims) -> Dims:
        return tuple([start - own for start, own in zip(offset, self.offset, strict=True)])


def _name(value: SSAValue) -> str | None:
    """Its own, or else what its op does."""
    op = value.owner
    if value.name_hint or not isinstance(op, Operation):
        return value.name_hint
    if op.name == "linalg.generic" and (last := op.regions[0].block.last_op):
        inner = last.operands[op.results.index(value)].owner
        return "copy" if not isinstance(inner, Operation) else name_of(inner).rpartition(".")[2]
    return name if (name := name_of(op).rpartition(".")[2]).isidentifier() else None


def _named(new: SSAValue, old: SSAValue, suffix: str = "") -> SSAValue:
    new.name_hint = (name := _name(old)) and name + suffix
    return new


class Scope:
    """The body of one loop, or the block around the outermost."""

    def __init__(
        self,
        emit: Emitter,
        cuts: Mapping[Node, Cut] = {},
        tiles: Mapping[SSAValue, _Tile] = {},
        depth: int = 0,
    ) -> None:
        self._emit, self._cuts, self._depth = emit, cuts, depth
        self._valids: ValidShapes = emit.valids
        self.tiles = dict(tiles)
        self._views: dict[tuple[SSAValue, Dims, Dims], SSAValue] = {}
        self.targets: dict[SSAValue, _Tile] = {}
        """The outputs of the loop, for those old tensors that it writes."""
        self.totals: Sequence[SSAValue] = ()
        """In a loop that reduces, what its op goes on from."""

    def _box(self, node: Node, position: int) -> tuple[Dims, Dims]:
        return node.whole.part(position, self._cuts.get(node, {}))

    def _valid(self, old: SSAValue, offset: Dims, size: Dims) -> Dims:
        valids = self._valids
        return size if valids.is_full(old) else clamp_valid(valids[old], offset, size)

    def _read(self, old: SSAValue, offset: Dims, size: Dims) -> SSAValue:
        shape = self._valids.shape(old)
        tile = self.tiles.get(old) or _Tile(old, (0,) * len(shape), shape)
        if (offset, size) == tile[1:] and (tile.value is not old or not self._depth):
            return tile.value
        if tile.value is old and (made := made_anew(self._emit, old, offset, size)) is not None:
            return _named(made, old)
        if (offset, size) == tile[1:]:
            return old
        if (old, offset, size) not in self._views:
            # In a loop, it may not be plain to see that the box lies inside the tensor.
            place = tile.place_of(offset)
            is_hidden = self._valids.is_full(old) and clamp_valid(tile.size, place, size) != size
            view = self._emit.view(tile.value, place, size, size if is_hidden else None)
            self._views[old, offset, size] = _named(view, old, "_tile")
        return self._views[old, offset, size]

    def _move(self, node: Node, op: MoveOp) -> Operation:
        emit, boxes = self._emit, [self._box(node, i) for i in range(op.TENSORS)]
        tensors = [self._read(old, *box) for old, box in zip(op.tensors, boxes, strict=True)]
        offset, size = self._box(node, node.first_result)
        start = None if isinstance(op, ReshapeOp) else emit.named(self._valids.offset(op))
        if isinstance(op, AssembleOp):
            stated = self._valids.stated(op)
            written = None if stated is None else emit.named(clamp_valid(stated, *boxes[0]))
            return emit.add(op.derived_move(op, tensors, tensors[1].type, start, written))
        is_plain = op.stated_valid is None and all(
            map(self._valids.is_full, (op.operands[0], op.result))
        )
        valid = None if is_plain else emit.named(self._valid(op.result, offset, size))
        sizes = None if constants(size) is not None else emit.named(size)
        return emit.add(
            op.derived_move(op, tensors, type_like(op.result, size), start, valid, sizes)
        )

    def _op(self, node: Node) -> None:
        op, self._emit.location = node.op, node.op.location
        if isinstance(op, MoveOp):
            new = self._move(node, op)
        else:
            totals = self.totals if not node.moves else ()
            new = node.whole.make(self._emit, self._cuts.get(node, {}), self._read, totals)
        for old, value in zip(op.results, new.results, strict=True):
            box = self._box(node, node.first_result + old.index)
            self.tiles[old] = _Tile(_named(value, old), *box)
        for operand in new.operands:
            if isinstance(operand.owner, EmptyOp):
                operand.name_hint = "empty"

    def write(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Part):
                self._op(item.node)
            elif item.reduces:
                self._reduction(item)
            else:
                self._forall(item)

    def _extent(self, region: Region) -> Dim:
        seed = region.growth.seed
        loop, scale = next(iter(region.scales[seed].items()))
        size = self._cuts.get(seed, {}).get(loop, (0, seed.whole.sizes[loop]))[1]
        return size if scale == 1 else region.growth.units

    def _inside(
        self, emit: Emitter, regions: Sequence[Region], counters: Sequence[SSAValue | None]
    ) -> "Scope":
        """A counter of None stands for the first trip."""
        cuts = {node: dict(self._cuts.get(node, {})) for node in regions[0].scales}
        for depth, (region, counter) in enumerate(zip(regions, counters, strict=True), self._depth):
            if counter is not None:
                counter.name_hint = "k" if region.reduces else "ijlmn"[min(depth, 4)]
            start = 0 if counter is None else self._valids.index(counter)
            extent, step = self._extent(region), region.step
            length = step if extent % step == 0 else minimum(extent - start, step)
            for node, scales in region.scales.items():
                for loop, scale in scales.items():
                    outer = cuts[node].get(loop, (0, 0))[0]
                    cuts[node][loop] = outer + start * scale, length * scale
        return Scope(emit, cuts, self.tiles, self._depth + len(regions))

    def _reduction(self, region: Region) -> None:
        seed, emit = region.growth.seed, self._emit
        emit.location = seed.op.location
        totals = self.totals or [
            self._read(seed.op.operands[i], *self._box(seed, i))
            for i in seed.whole.space.destinations
        ]
        first = 0 if totals else region.step
        if not totals:
            # With nothing to carry yet, the first trip stands before the loop.
            (before := self._inside(emit, [region], [None])).write(region.body)
            totals = [before.tiles[old].value for old in seed.op.results]
        loop, at_end = emit.loop(first, self._extent(region), region.step, totals)
        counter, *arguments = loop.regions[0].block.args
        inside = self._inside(at_end, [region], [counter])
        inside.totals = [
            _named(a, old, "_sum") for a, old in zip(arguments, seed.op.results, strict=True)
        ]
        inside.write(region.body)
        at_end.op.operands = [inside.tiles[old].value for old in seed.op.results]
        kinds = [seed.whole.space.kinds[each] for each in self._cuts.get(seed, {})]
        tiles = loop.results if "reducing" in kinds else seed.whole.rounded(emit, loop.results)
        # A total that starts empty is full only if the loop runs, which may not be plain to see.
        is_open = not self.totals and any(isinstance(total.owner, EmptyOp) for total in totals)
        for old, value in zip(seed.op.results, tiles, strict=True):
            self._define(old, value, *self._box(seed, seed.first_result + old.index), is_open)

    def _forall(self, region: Region) -> None:
        regions, emit = region.nest, self._emit
        emit.location = region.growth.seed.op.location
        outputs = [(node, i) for node in region.scales for i in region.growth.outputs(node)]
        olds: list[SSAValue] = [node.op.results[i] for node, i in outputs]
        boxes = [self._box(node, node.first_result + i) for node, i in outputs]
        inits = [self._room_for(old, *box) for old, box in zip(olds, boxes, strict=True)]
        for init in inits:
            init.name_hint = init.name_hint or "empty"
        ends, steps = tuple(map(self._extent, regions)), [each.step for each in regions]
        loop, at_end = emit.parallel_loop(ends, steps, inits)
        arguments = loop.regions[0].block.args
        inside = self._inside(at_end, regions, arguments[: len(regions)])
        for old, box, argument in zip(olds, boxes, arguments[len(regions) :], strict=True):
            inside.targets[old] = _Tile(_named(argument, old, "_out"), *box)
        inside.write(regions[-1].body)
        for old, target in inside.targets.items():
            tile = inside.tiles[old]
            at_end.parallel_assemble(tile.value, target.value, target.place_of(tile.offset))
        for old, value, box in zip(olds, loop.results, boxes, strict=True):
            self._define(old, value, *box)

    def _room_for(self, old: SSAValue, offset: Dims, size: Dims) -> SSAValue:
        """Its place in the output of the loop around, if it has one, so that nothing is copied."""
        if (target := self.targets.get(old)) is None:
            return self._emit.empty_like(old, size)
        return _named(self._emit.view(target.value, target.place_of(offset), size), old, "_place")

    def _define(
        self, old: SSAValue, value: SSAValue, offset: Dims, size: Dims, is_open: bool = False
    ) -> None:
        """What a loop leaves valid is known at run time, but later passes want an expression."""
        valid = self._valid(old, offset, size)
        if is_open or valid != size or constants(size) is None or stated_valid(old) is not None:
            if self._valids[value] != valid:
                value = self._emit.view(_named(value, old), (0,) * len(size), size, valid)
        self.tiles[old] = _Tile(_named(value, old), offset, size)
