"""Writes the ops of one iteration on its tiles."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IndexType, IntegerAttr, IntegerType, UnitAttr
from xdsl.dialects.linalg.ops import FillOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Operation, OpResult, SSAValue

from tiledialect.analysis.buffers import is_arithmetic, is_placeable
from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.analysis.walks import all_ops
from tiledialect.geometry import clamp_valid
from tiledialect.geometry.dim_box import DimBox, clamped
from tiledialect.interfaces import name_of
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp
from tiledialect.passes.emitter import Emitter, type_like
from tiledialect.passes.tiling.tiles import computed_in, make_tile
from tiledialect.schedule.lengths import Length, parts
from tiledialect.schedule.sites import Site
from tiledialect.schedule.tileable import Cut, constant_maker, cut_for
from tiledialect.symbolic.expr import Dim, Dims, constants
from tiledialect.symbolic.order import at_most
from tiledialect.tensors import element_of, shape_of

# Marks the view of a panel, until `copy_panels` has made that a copy.
PANEL = "tile.panel"


class Part(NamedTuple):
    """A value that holds a box of one of the old tensors."""

    value: SSAValue
    box: DimBox


def _name(value: SSAValue) -> str | None:
    """Returns the value's own name, or else one for what its op does."""
    op = value.owner
    if value.name_hint or not isinstance(op, Operation):
        return value.name_hint
    if op.name == "linalg.generic" and (last := op.regions[0].block.last_op):
        inner = last.operands[op.results.index(value)].owner
        return "copy" if not isinstance(inner, Operation) else name_of(inner).rpartition(".")[2]
    return name if (name := name_of(op).rpartition(".")[2]).isidentifier() else None


def named(new: SSAValue, old: SSAValue, suffix: str = "") -> SSAValue:
    new.name_hint = (name := _name(old)) and name + suffix
    return new


def _box_of(site: Site, cut: Cut, loops: Iterable[int]) -> DimBox:
    return DimBox.of(cut.get(loop, (0, site.sizes[loop])) for loop in loops)


def result_box(site: Site, cut: Cut, old: SSAValue) -> DimBox:
    if site.tileable is not None:
        return DimBox(*site.tileable.result_part(site.op.results.index(old), cut))
    return _box_of(site, cut, range(len(site.sizes) - len(shape_of(old) or ()), len(site.sizes)))


@dataclass
class Scope:
    """The body of one loop, or the block around the outermost."""

    emit: Emitter
    lengths: dict[object, Dim]
    """Gives each factor of the schedule its value, by its name."""
    depth: int = 0
    cuts: Mapping[Site, Cut] = field(default_factory=dict)
    parts: dict[SSAValue, Part] = field(default_factory=dict)
    summing: frozenset[Site] = frozenset()
    may_be_empty: frozenset[Operation] = frozenset()
    """The ops whose tile has no elements in some iterations, and may then lie anywhere."""
    sliding: frozenset[SSAValue] | None = None
    """The tensors that a sliding loop around it makes. A tile may reach past any other."""
    places: dict[SSAValue, Part] = field(default_factory=dict)
    """Maps an old tensor to the loop's output in which it is to be computed."""
    starts: dict[SSAValue, SSAValue] = field(default_factory=dict)
    """Maps an old result to the tile that its op updates: an accumulator, or an output's part."""
    share: tuple[Dim, int] | None = None
    """Says which part of a reduction's loop this program takes, and how many there are."""
    views: dict[tuple[SSAValue, DimBox], SSAValue] = field(default_factory=dict)
    panels: Mapping[Site, Mapping[SSAValue, Part]] = field(default_factory=dict)
    """Gives some ops the panels from which they take their tiles of some operands."""

    def dim(self, length: Length) -> Dim:
        number, factors = parts(length)
        return prod(sorted([self.lengths[factor.name] for factor in factors], key=str)) * number

    def box(self, old: SSAValue, site: Site) -> DimBox:
        return result_box(site, self.cuts.get(site, {}), old)

    def part(self, old: SSAValue) -> Part:
        shape = self.emit.valids.shape(old)
        return self.parts.get(old) or Part(old, DimBox.whole(shape))

    def valid(self, old: SSAValue, box: DimBox) -> Dims:
        valids = self.emit.valids
        return box.size if valids.is_full(old) else clamp_valid(valids[old], *box)

    def view(
        self, part: Part, box: DimBox, old: SSAValue | None, result: SSAValue | None = None
    ) -> SSAValue:
        """`old` is the tensor that the part holds, if it holds one yet.

        If the box is the tile of a `result`, the view gets the very offset at which that is written
        back. Only then is it known to be computed in place.
        """
        valids, place = self.emit.valids, box.within(part.box)
        if self.may_be_empty if result is None else result.owner in self.may_be_empty:
            place = tuple(
                start if start == 0 or at_most(1, size) else clamped(start, extent)
                for start, size, extent in zip(place, box.size, part.box.size, strict=True)
            )
        # In a loop, it may not be plain to see that the box lies inside the tensor.
        # Nor do later passes know which `?` axes were checked to be equal.
        is_assumed = valids.has_assumptions and old not in self.parts
        is_hidden = (
            old is not None
            and valids.is_full(old)
            and (is_assumed or clamp_valid(valids[part.value], place, box.size) != box.size)
        )
        return self.emit.view(part.value, place, box.size, box.size if is_hidden else None)

    def room_for(self, old: SSAValue, box: DimBox) -> SSAValue:
        """Returns the tile's place in the loop's output if it has one, and else an empty one."""
        is_written = isinstance(old.owner, AssembleOp) or self.emit.valids.is_full(old)
        if (place := self.places.get(old)) is not None and is_written:
            return named(self.view(place, box, None, old), old, "_place")
        (empty := self.emit.empty_like(old, box.size)).name_hint = "empty"
        return empty

    def zeros(self, room: SSAValue) -> SSAValue:
        element = element_of(room)
        if isinstance(element, AnyFloat):
            zero = self.emit(arith.ConstantOp(FloatAttr(0.0, element)))
        elif isinstance(element, IntegerType | IndexType):
            zero = self.emit(arith.ConstantOp(IntegerAttr(0, element)))
        else:
            return room
        return self.emit(FillOp([zero], [room], [room.type]))

    def recomputed(
        self, old: SSAValue, box: DimBox, becomes: SSAValue | None = None
    ) -> SSAValue | None:
        """Makes a tile of an empty or a filled tensor, in the place of the result it becomes."""
        if isinstance(old.owner, EmptyOp) and stated_valid(old) is None:
            return self.room_for(becomes or old, box)
        if old in self.parts or (maker := constant_maker(old, self.emit.valids)) is None:
            return None
        room = [self.room_for(becomes or old, box)] if maker.space.destinations else []
        filled = make_tile(maker, self.emit, cut_for(maker, 0, *box), self.read, room)
        return named(filled.results[0], old)

    def read(self, old: SSAValue, offset: Dims, size: Dims) -> SSAValue:
        box, part = DimBox(offset, size), self.part(old)
        if (made := self.recomputed(old, box)) is not None:
            return made
        if box == part.box:
            return part.value
        if (old, box) not in self.views:
            is_inside = self.sliding is None or old in self.sliding
            tile = (self.view if is_inside else self.padded)(part, box, old)
            self.views[old, box] = named(tile, old, "_tile")
        return self.views[old, box]

    def panel(self, site: Site, operand: int) -> dict[SSAValue, Part]:
        """Views all that the op reads of this operand here, unless another operand is the same."""
        old, tileable = site.tensors[operand], site.tileable
        assert tileable is not None
        if site.tensors.count(old) > 1:
            return {}
        box = DimBox(*tileable.part(site.op.operands.index(old), self.cuts.get(site, {})))
        view = named(self.view(self.part(old), box, old), old, "_panel")
        assert isinstance(view, OpResult)
        view.op.attributes[PANEL] = UnitAttr()
        return {old: Part(view, box)}

    def _read_for(self, site: Site, old: SSAValue, offset: Dims, size: Dims) -> SSAValue:
        if (panel := self.panels.get(site, {}).get(old)) is None:
            return self.read(old, offset, size)
        return named(self.view(panel, DimBox(offset, size), old), old, "_tile")

    def padded(self, part: Part, box: DimBox, old: SSAValue) -> SSAValue:
        """Reads a box, with zeros where it leaves the part."""
        tile = self.view(part, inside := box.clipped_to(part.box), old)
        if inside == box:
            return tile
        place = tuple(map(clamped, inside.within(box), box.size))
        return self.emit.assemble(tile, self.zeros(self.emit.empty_like(old, box.size)), place)

    def start(self, site: Site, old: SSAValue) -> SSAValue:
        """Returns the tile that the op updates to give this result."""
        box, destination = self.box(old, site), site.destination(old)
        if old in self.starts:
            return self.starts[old]
        if destination is None:
            return self.room_for(old, box)
        return self.recomputed(destination, box, old) or self.read(destination, *box)

    def write(self, site: Site) -> None:
        op, self.emit.location = site.op, site.op.location
        boxes = [self.box(old, site) for old in op.results]
        made: Sequence[SSAValue]
        if isinstance(op, AssembleOp):
            made = self._assemble(site, op).results
        elif isinstance(op, MoveOp):
            made = self._alias(site, op).results
        elif all(0 in box.size for box in boxes):
            # A slice of a concatenation may take nothing of this piece.
            made = list(map(self.emit.empty_like, op.results, [box.size for box in boxes]))
        else:
            made = self._compute(site).results
        for old, value, box in zip(op.results, made, boxes, strict=True):
            self.parts[old] = Part(named(value, old), box)

    def _compute(self, site: Site) -> Operation:
        op, tileable = site.op, site.tileable
        assert tileable is not None
        has_starts = tileable.space.destinations or op.results[0] in self.starts
        starts = [self.start(site, old) for old in op.results] if has_starts else []
        read = partial(self._read_for, site)
        new = make_tile(tileable, self.emit, self.cuts.get(site, {}), read, starts)
        old = op.results[0]
        if old in self.places and is_arithmetic(new) and is_placeable(old, self.emit.valids):
            new = computed_in(new, self.room_for(old, self.box(old, site)), self.emit)
        for inner in all_ops(new)[1:]:
            if any(value in self.parts for value in inner.operands):
                self._redirect(inner, self.emit.at(new))
        return new

    def _redirect(self, inner: Operation, before: Emitter) -> None:
        """An op in a body that reads a tensor from outside now reads its tile."""
        first = self.parts.get(inner.operands[0])
        operands = [self.parts[v].value if v in self.parts else v for v in inner.operands]
        for position, start in enumerate(first.box.offset if first else (), 1):
            if start != 0:
                moved = arith.SubiOp(operands[position], before.index(start))
                operands[position] = self.emit.at(inner)(moved)
        inner.operands = operands

    def _assemble(self, site: Site, op: AssembleOp) -> Operation:
        emit, source = self.emit, op.operands[0]
        shape, position = emit.valids.shape(source), list(emit.valids.offset(op))
        spans: list[tuple[Dim, Dim]] = [(0, size) for size in shape]
        into, is_shifted = self.start(site, op.result), False
        for axis, (first, length) in self.cuts.get(site, {}).items():
            spans[axis], start = (first, length), position[axis]
            if (start, shape[axis]) != (0, site.sizes[axis]):
                begin, end = (clamped(at - start, shape[axis]) for at in (first, first + length))
                spans[axis], is_shifted = (begin, end - begin), True
                position[axis] = clamped(start - first, length)
        # Where pieces come and go between iterations, no analysis sees that they fill a tile.
        if (
            is_shifted
            and isinstance(op.destination.owner, EmptyOp)
            and op.result not in self.starts
        ):
            into = self.zeros(into)
        box, stated = DimBox.of(spans), emit.valids.stated(op)
        if is_shifted and self.sliding and source not in self.parts:
            tile = self.recomputed(source, box) or self.view(self.part(source), box, source)
        else:
            tile = self.read(source, *box)
        if stated is not None:
            stated = emit.named(box.size if stated == shape else clamp_valid(stated, *box))
        return emit.add(
            op.derived_move(op, [tile, into], into.type, emit.named(tuple(position)), stated)
        )

    def _alias(self, site: Site, op: MoveOp) -> Operation:
        emit, valids, cut = self.emit, self.emit.valids, self.cuts.get(site, {})
        box, shape, start = self.box(op.result, site), valids.shape(op.operands[0]), None
        if isinstance(op, ReshapeOp):
            source = _box_of(site, cut, range(len(shape)))
        else:
            given = valids.offset(op)
            start = emit.named(tuple([0 if axis in cut else n for axis, n in enumerate(given)]))
            source = DimBox.of(
                (cut[axis][0] + given[axis], cut[axis][1]) if axis in cut else (0, size)
                for axis, size in enumerate(shape)
            )
        is_plain = op.stated_valid is None and all(map(valids.is_full, (op.operands[0], op.result)))
        valid = None if is_plain else emit.named(self.valid(op.result, box))
        sizes = None if constants(box.size) is not None else emit.named(box.size)
        tile, type = self.read(op.operands[0], *source), type_like(op.result, box.size)
        return emit.add(op.derived_move(op, [tile], type, start, valid, sizes))
