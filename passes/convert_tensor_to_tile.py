"""`--convert-tensor-to-tile`: turns upstream's slices, reshapes, joins and packings into ours."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, ModuleOp
from xdsl.dialects.linalg.ops import FillOp, TransposeOp
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue, Use
from xdsl.passes import ModulePass
from xdsl.traits import ConstantLike

from tiledialect.analysis.buffers import place_of
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.loops import Loop, carrier_of, updates_of
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, defined_values
from tiledialect.diagnostics import remark
from tiledialect.geometry.valid import concat_offsets
from tiledialect.indices import readable
from tiledialect.ops import (
    NOT_ON_MOVES,
    AssembleOp,
    ParallelAssembleOp,
    PlacedOp,
    ReshapeOp,
    ViewOp,
)
from tiledialect.passes.emitter import INDEX, Emitter, Indices, type_like
from tiledialect.passes.mutation import erase_unused_indices, replace_values
from tiledialect.symbolic.expr import (
    Dim,
    Dims,
    bounds,
    ceildiv,
    clip,
    constants,
    floordiv,
    leaves,
    maximum,
    minimum,
)
from tiledialect.tensors import element_bits, element_of, is_tensor, resized, shape_of, space_of
from tiledialect.upstream.attributes import integer, integer_array, integers
from tiledialect.upstream.ops import groups_of
from tiledialect.upstream.packing import Packing
from tiledialect.upstream.syntax.parts import mixed


class _Stays(Exception):
    """The message says why."""


class _Converter:
    """Upstream, all of a tensor is valid. Each new op says so, until that proves needless."""

    def __init__(self) -> None:
        self.replacements: dict[SSAValue, SSAValue] = {}
        self.converted: list[Operation] = []
        self.created: list[PlacedOp] = []
        self.released: list[SSAValue] = []
        """Values that may be left without a user."""
        self._valids, self._indices = ValidShapes(), Indices()

    def convert(self, op: Operation) -> None:
        if op.attributes.keys() & NOT_ON_MOVES:
            raise _Stays("it has an attribute that a tile op cannot carry")
        tensors = list(filter(is_tensor, (*op.operands, *op.results)))
        if any(shape_of(value) is None for value in tensors):
            raise _Stays("it has a tensor of unknown rank")
        # The terminator of an scf.forall holds writes alone.
        anchor = op if op.results else op.parent_op()
        assert anchor is not None
        self._emit = Emitter(anchor, self._valids, None, self._indices)
        self._emit.location, self._origin = op.location, op
        new = _CONVERSIONS[op.name](self, op)
        self.replacements.update(zip(op.results, new, strict=True))
        self.converted.append(op)

    def _new(
        self,
        kind: type[PlacedOp],
        tensors: Sequence[SSAValue],
        result: Attribute | None,
        offset: Dims | None,
        shape: Dims,
        states_size: bool = False,
    ) -> Sequence[SSAValue]:
        named, origin = self._emit.named, self._origin
        size = named(shape) if states_size else None
        op = kind.derived_move(
            origin, tensors, result, None if offset is None else named(offset), named(shape), size
        )
        self.created.append(op)
        (self._emit if result else self._emit.at(origin)).add(op)
        return op.results

    def _reshape(self, source: SSAValue, result: Attribute, shape: Dims) -> SSAValue:
        stated = shape_of(Block(arg_types=[result]).args[0]) or ()
        is_open = stated.count(None) > 1 or (None in stated and 0 in stated)
        return self._new(ReshapeOp, [source], result, None, shape, is_open)[0]

    def _box(self, op: Operation) -> tuple[Dims, Dims, list[int | None]]:
        """The offset and the size of a slice, and that size as its type would have it."""
        groups, (offset, size, strides) = groups_of(op), place_of(op, self._valids)
        if any(
            stride != 1 and length not in (0, 1)
            for stride, length in zip(strides, size, strict=True)
        ):
            raise _Stays(f"its strides {readable(strides)} are not 1")
        for start, length, room in zip(
            offset, size, shape_of(groups["tensor"][0]) or (), strict=True
        ):
            is_past = room is not None and bounds(start + length)[0] > room
            if is_past or min(bounds(start)[1], bounds(length)[1]) < 0:
                raise _Stays(f"its box {readable(offset)} + {readable(size)} leaves the tensor")
        return offset, size, [None if n < 0 else n for n in integers(op, "static_sizes")]

    def extract_slice(self, op: Operation) -> Sequence[SSAValue]:
        (offset, size, stated), result = self._box(op), op.results[0]
        (view,) = self._new(
            ViewOp, op.operands[:1], resized(result, stated), offset, size, None in stated
        )
        if view.type == result.type:
            return [view]
        return [self._reshape(view, result.type, self._valids.shape(result))]

    def insert_slice(self, op: Operation) -> Sequence[SSAValue]:
        (offset, size, stated), (tile, into) = self._box(op), op.operands[:2]
        if (whole := resized(tile, stated)) != tile.type:
            tile = self._reshape(tile, whole, size)
        if not op.results:
            return self._new(ParallelAssembleOp, [tile, into], None, offset, size)
        return self._new(AssembleOp, [tile, into], into.type, offset, size)

    def reshape(self, op: Operation) -> Sequence[SSAValue]:
        source, result = op.operands[0], op.results[0]
        if space_of(source) != space_of(result):
            raise _Stays("it changes the encoding")
        shape = self._valids.shape(result)
        if self._is_own(shape, result):
            if not isinstance(op, tensor.ReshapeOp):
                raise _Stays("its size is past the expression limits")
            shape = tuple(
                self._listed(op.shape, axis) if size is None else size
                for axis, size in enumerate(shape_of(result) or ())
            )
        return [self._reshape(source, result.type, shape)]

    def _listed(self, sizes: SSAValue, axis: int) -> Dim:
        """An entry of the shape operand of a `tensor.reshape`."""
        if isinstance(sizes.owner, tensor.FromElementsOp):
            size = sizes.owner.operands[axis]
        elif isinstance(maker := sizes.owner, arith.ConstantOp) and isinstance(
            maker.value, DenseIntOrFPElementsAttr
        ):
            if (number := int(maker.value.get_values()[axis])) < 0:
                raise _Stays("a size of its result is negative")
            return number
        elif element_bits(element_of(sizes)) < 64:
            raise _Stays("its sizes are data, in a type that is narrower than `index`")
        else:
            size = self._emit(tensor.ExtractOp(sizes, [self._emit.index(axis)], element_of(sizes)))
        if size.type != INDEX:
            size = self._emit(arith.IndexCastOp(size, INDEX))
        self.released.append(size)
        return self._valids.index(size)

    def _is_own(self, shape: Dims, result: SSAValue) -> bool:
        """Whether a size is known only from the result, which is yet to be made."""
        axes = [self._valids.axes.get(leaf.text) for size in shape for leaf in leaves(size)]
        return any(axis is not None and axis[0] is result for axis in axes)

    def _joined(
        self,
        into: SSAValue,
        tiles: Sequence[SSAValue],
        offsets: Iterable[Dims],
        sizes: Sequence[Dims],
    ) -> Sequence[SSAValue]:
        for tile, offset, size in zip(tiles, offsets, sizes, strict=True):
            (into,) = self._new(AssembleOp, [tile, into], into.type, offset, size)
        return [into]

    def concat(self, op: Operation) -> Sequence[SSAValue]:
        shapes, result = list(map(self._valids.shape, op.operands)), op.results[0]
        if self._is_own(shape := self._valids.shape(result), result):
            raise _Stays("its size is past the expression limits")
        empty = self._emit.empty_as(result.type, shape)
        # The other axes are equal, whatever their sizes are called. Stating that rules out gaps.
        axis = integer(op, "dim")
        sizes = [(*shape[:axis], own[axis], *shape[axis + 1 :]) for own in shapes]
        return self._joined(empty, op.operands, concat_offsets(shapes, axis), sizes)

    def pad(self, op: Operation) -> Sequence[SSAValue]:
        low, body, result = integers(op, "static_low"), op.regions[0].block, op.results[0]
        if min((*low, *integers(op, "static_high")), default=0) < 0:
            raise _Stays("its padding is known only at run time, or is negative")
        assert body.last_op is not None
        value, *_ = body.last_op.operands
        others = [each for each in body.ops if each is not body.last_op]
        if value.owner is body or any(each.get_trait(ConstantLike) is None for each in others):
            raise _Stays("its padding is not one value")
        if isinstance(constant := value.owner, Operation) and constant.parent is body:
            value = self._emit(constant.clone())
        return self._padded(op.operands[0], value, result.type, self._valids.shape(result), low)

    def _padded(
        self, source: SSAValue, value: SSAValue, result: Attribute, shape: Dims, low: Dims
    ) -> Sequence[SSAValue]:
        filled = self._emit(FillOp([value], [self._emit.empty_as(result, shape)], [result]))
        return self._joined(filled, [source], [low], [self._valids.shape(source)])

    def _inner_tiles(self, op: Operation) -> Sequence[int]:
        if space_of(op.operands[0]) != space_of(op.operands[1]):
            raise _Stays("it changes the encoding")
        if not is_tensor(op.operands[0]):
            raise _Stays("it does not work on tensors")
        given = mixed(op, "static_inner_tiles", groups_of(op)["tiles"])
        tiles = constants(tuple(map(self._valids.index, given)))
        if tiles is None or min(tiles, default=1) < 1:
            raise _Stays("its inner tiles are not positive constants")
        return tiles

    def _transposed(self, source: SSAValue, into: SSAValue, order: Sequence[int]) -> SSAValue:
        return self._emit(TransposeOp(source, into, integer_array(order), into.type))

    def pack(self, op: Operation) -> Sequence[SSAValue]:
        packing, tiles, (source, output) = Packing.of(op), self._inner_tiles(op), op.operands[:2]
        shape, stated = self._valids.shape(source), shape_of(output) or ()
        padding, along = groups_of(op)["padding"], dict(zip(packing.tiled, tiles, strict=True))
        # Without a padding value, the tiles must divide their axes.
        count = ceildiv if padding else floordiv
        counts = [count(shape[axis], along.get(axis, 1)) for axis in packing.outer]
        packed = [n if s is None else s for s, n in zip(stated, (*counts, *tiles), strict=True)]
        whole = tuple([outer * inner for outer, inner in packing.by_axis(packed, 1)])
        if padding and any(whole[axis] != shape[axis] for axis in packing.tiled):
            origin = (0,) * len(whole)
            (source,) = self._padded(source, padding[0], type_like(source, whole), whole, origin)
        cut = self._reshape(
            source, resized(output, packing.cut(stated)), tuple(packing.cut(packed))
        )
        is_in_order = packing.order == sorted(packing.order)
        return [cut if is_in_order else self._transposed(cut, output, packing.order)]

    def unpack(self, op: Operation) -> Sequence[SSAValue]:
        packing, tiles, (source, output) = Packing.of(op), self._inner_tiles(op), op.operands[:2]
        packed = (*self._valids.shape(source)[: len(packing.outer)], *tiles)
        if (order := packing.cut(range(len(packed)))) != sorted(order):
            cut = resized(source, packing.cut(shape_of(source) or ()))
            empty = self._emit.empty_as(cut, tuple(packing.cut(packed)))
            source = self._transposed(source, empty, order)
        whole = tuple([outer * inner for outer, inner in packing.by_axis(packed, 1)])
        shape = self._valids.shape(output)
        # Only a tiled axis can have padding, whatever the sizes of the others are called.
        if all(whole[axis] == shape[axis] for axis in packing.tiled):
            return [self._reshape(source, output.type, shape)]
        merged = self._reshape(source, type_like(output, whole), whole)
        has_open_axis = None in (shape_of(output) or ())
        return self._new(ViewOp, [merged], output.type, (0,) * len(shape), shape, has_open_axis)


_CONVERSIONS: dict[str, Callable[[_Converter, Any], Sequence[SSAValue]]] = {
    "tensor.extract_slice": _Converter.extract_slice,
    "tensor.insert_slice": _Converter.insert_slice,
    "tensor.parallel_insert_slice": _Converter.insert_slice,
    "tensor.reshape": _Converter.reshape,
    "tensor.collapse_shape": _Converter.reshape,
    "tensor.expand_shape": _Converter.reshape,
    "tensor.concat": _Converter.concat,
    "tensor.pad": _Converter.pad,
    "linalg.pack": _Converter.pack,
    "linalg.unpack": _Converter.unpack,
}


def _is_carried(use: Use) -> bool:
    user = use.operation
    is_yield = isinstance(user, scf.YieldOp) and isinstance(user.parent_op(), scf.ForOp)
    return is_yield or Loop.of(user) is not None


def _valid_after_loop(value: SSAValue, ours: set[Operation], valids: ValidShapes) -> Dims | None:
    """What `insert_slice` left valid in an empty tensor: all of it, once any iteration has run.

    To state that after the loop keeps the loop itself a plain nest of writes.
    """
    if not isinstance(value, OpResult) or not isinstance(value.op, scf.ForOp):
        return None
    loop = Loop.of(value.op)
    assert loop is not None
    updates, has_run = updates_of(loop, value.index), list[Dim]()
    if not updates or not isinstance(loop.inits[value.index].owner, tensor.EmptyOp):
        return None
    for write, loops in updates:
        ranges = [valids.range_of(each.counters[0]) for each in loops if not each.is_parallel]
        lengths = [upper - lower for lower, upper, _ in ranges]
        is_signed = not any("unsignedCmp" in each.op.properties for each in loops)
        if write not in ours or not is_signed or not valids.is_invariant(lengths, loop.op):
            return None
        has_run.append(clip(minimum(*lengths), 0, 1))
    return tuple([size * maximum(*has_run) for size in valids.shape(value)])


def _restate_assembled(module: ModuleOp, created: Sequence[PlacedOp]) -> None:
    """An `insert_slice` gives a tensor that is all valid. Says so where another op could tell."""
    valids, ours = ValidShapes(), set[Operation](created)
    written: dict[SSAValue, None] = {}
    for op in created:
        if isinstance(op, AssembleOp):
            written[op.result] = None
        elif isinstance(op, ParallelAssembleOp) and (carrier := carrier_of(op.destination)):
            written[carrier[0].op.results[carrier[1]]] = None

    def notices(use: Use) -> bool:
        return use.operation not in ours and not isinstance(use.operation, tensor.DimOp)

    uses = {
        use: None
        for value in written
        for use in value.uses
        if notices(use) and not _is_carried(use)
    }
    # A loop's own values are right if they come out full. If not, their sources have to be.
    carried = [
        v for op in all_ops(module) if Loop.of(op) for v in defined_values(op) if is_tensor(v)
    ]
    pending, after_loops = [], dict[SSAValue, Dims]()
    for value in carried:
        noticing = [use for use in value.uses if notices(use) and not _is_carried(use)]
        if not noticing or valids.is_full(value):
            continue
        if (valid := _valid_after_loop(value, ours, valids)) is None:
            pending.append(value)
        else:
            after_loops[value] = valid
            uses |= dict.fromkeys(noticing)
    seen = set(pending)
    while pending:
        value = pending.pop()
        if (value in written) or (carrier := carrier_of(value)) is None:
            continue
        loop, position = carrier
        sources = [(loop.op, len(loop.op.operands) - len(loop.inits) + position)]
        sources += [] if loop.is_parallel else [(loop.terminator, position)]
        for user, index in sources:
            source = user.operands[index]
            if source in written:
                uses |= {
                    use: None for use in source.uses if (use.operation, use.index) == (user, index)
                }
            elif source not in seen:
                seen.add(source)
                pending.append(source)

    partial: dict[SSAValue, list[Use]] = {}
    for use in uses:
        if not valids.is_full(value := use.operation.operands[use.index]):
            partial.setdefault(value, []).append(use)
    for value, users in partial.items():
        maker = value.owner
        assert isinstance(maker, Operation) and maker.next_op is not None
        emit, shape = Emitter(maker.next_op, valids, None), valids.shape(value)
        origin = (0,) * len(shape)
        whole = ViewOp.derived_move(
            maker, [value], value.type, origin, emit.named(after_loops.get(value, shape))
        )
        whole.attributes.clear()
        emit.add(whole)
        for use in users:
            use.operation.operands[use.index] = whole.result


def _drop_needless_valid(created: Sequence[PlacedOp]) -> list[SSAValue]:
    """Returns the `index` values that may have lost their users."""
    valids, released = ValidShapes(), list[SSAValue]()
    for op in created:
        held = valids.derived(op) if isinstance(op, ViewOp | ReshapeOp) else valids[op.operands[0]]
        if held == valids.stated(op):
            released += op.indices
            op.restate(
                op.tensors, None if isinstance(op, ReshapeOp) else op.offsets, None, op.stated_size
            )
    return released


@dataclass(frozen=True)
class ConvertTensorToTilePass(ModulePass):
    name = "convert-tensor-to-tile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        converter = _Converter()
        for each in all_ops(op):
            if each.name in _CONVERSIONS:
                try:
                    converter.convert(each)
                except _Stays as cause:
                    remark(each, f"{each.name} is not converted: {cause}")
        replace_values(converter.replacements)
        released = converter.released
        for old in reversed(converter.converted):
            assert old.parent is not None
            released += (
                old.operands[1:]
                if old.name in ("tensor.reshape", "linalg.pack", "linalg.unpack")
                else [v for v in old.operands if not is_tensor(v)]
            )
            old.parent.erase_op(old)
        _restate_assembled(op, converter.created)
        erase_unused_indices(released + _drop_needless_valid(converter.created))
