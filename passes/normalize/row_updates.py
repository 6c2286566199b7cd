"""Turns the export of `index_copy` and `index_put` into writes of the rows that change.

The exporter has no scatter. It searches for each place of the axis the last position that names
it, and then selects over the whole tensor:

    entry[p] = the last j with positions[j] == p, or else -1
    result[.., p, ..] = entry[p] >= 0 ? new[.., max(entry[p], 0), ..] : old[.., p, ..]

That is `old` with row j of `new` assembled at `positions[j]`, for each j in turn.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import arith, cf, tensor
from xdsl.dialects.builtin import f32, f64, i64
from xdsl.dialects.linalg.ops import FillOp, GenericOp, IndexOp, YieldOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.transforms.canonicalization_patterns.utils import const_evaluate_operand

from tiledialect.analysis.structure import as_structured
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.indices import IndexValue
from tiledialect.passes.emitter import INDEX, Emitter
from tiledialect.passes.generics import generic_around
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.reads import read_captured
from tiledialect.passes.normalize.replacing import computed_in, replace, unpadded, values_behind
from tiledialect.symbolic.expr import Dim, Dims, bounds
from tiledialect.tensors import element_bits, element_of, is_tensor, space_name
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.syntax.scalar import predicate_of

# These may trap, in a row that a later one would have replaced.
_DIVISIONS = ("divsi", "divui", "remsi", "remui")


class _Update(NamedTuple):
    op: GenericOp
    old: SSAValue
    positions: SSAValue
    axis: int
    select: arith.SelectOp
    picks: Sequence[SSAValue]
    """These indices of gathers are `max(entry, 0)`."""


def _operands_of(value: SSAValue, name: str, predicate: str | None = None) -> Sequence[SSAValue]:
    """Gives the operands of the op behind the value, or none unless it is such an op."""
    op = value.owner
    if not isinstance(op, Operation) or op.name != f"arith.{name}":
        return ()
    return op.operands if predicate is None or predicate_of(op) == predicate else ()


def _against_zero(value: SSAValue, name: str, predicate: str | None = None) -> SSAValue | None:
    operands = _operands_of(value, name, predicate)
    return operands[0] if operands and const_evaluate_operand(operands[1]) == 0 else None


def _counted_loop(value: SSAValue) -> int | None:
    source = _operands_of(value, "index_cast")
    return (
        integer(source[0].owner, "dim") if source and isinstance(source[0].owner, IndexOp) else None
    )


def _input_of(op: GenericOp, element: SSAValue | None) -> tuple[SSAValue, AffineMap] | None:
    if isinstance(element, BlockArgument) and element in op.body.block.args[: len(op.inputs)]:
        return op.inputs[element.index], as_structured(op).maps[element.index]
    return None


def _read_along(
    op: GenericOp, element: SSAValue | None, loops: Sequence[int], valids: ValidShapes
) -> SSAValue | None:
    """Returns the input that the element comes from, if its axes run along just these loops."""
    read, found = _input_of(op, element), unpadded(op, valids)
    if read is None or found is None or not is_tensor(read[0]):
        return None
    if valids.shape(read[0]) != tuple([found.sizes[loop] for loop in loops]):
        return None
    for index, loop in zip(read[1].results, loops, strict=True):
        is_single = index == AffineExpr.constant(0) and found.sizes[loop] == 1
        if index != AffineExpr.dimension(loop) and not is_single:
            return None
    return read[0]


def _is_pure(op: GenericOp) -> bool:
    *ops, _ = op.body.block.ops
    others = [each for each in ops if not isinstance(each, IndexOp | tensor.ExtractOp)]
    return all(
        e.name.startswith(("arith.", "math.")) and not e.name.endswith(_DIVISIONS) for e in others
    )


def _before_round_trips(value: SSAValue, element: Attribute) -> SSAValue:
    """Steps back over casts between `element` and the floats that hold all its numbers."""
    while source := _operands_of(value, "extf") or _operands_of(value, "truncf"):
        is_wider = source[0].type in (f32, f64) and element_bits(source[0].type) > element_bits(
            element
        )
        if source[0].type != element and not is_wider:
            break
        value = source[0]
    return value


def _searched_positions(entries: SSAValue, valids: ValidShapes) -> SSAValue | None:
    """Matches the search for the last entry that names each place."""
    op = entries.owner
    if not isinstance(op, GenericOp) or not (found := unpadded(op, valids)) or not _is_pure(op):
        return None
    view, start = as_structured(op), op.outputs[0].owner
    if view.reducing != (False, True) or view.maps[-1].results != (AffineExpr.dimension(0),):
        return None
    if not isinstance(start, FillOp) or start.inputs[0].type != i64 or element_of(entries) != i64:
        return None
    choice = _operands_of(view.yielded[0], "select")
    if (
        const_evaluate_operand(start.inputs[0]) != -1
        or not choice
        or choice[2] is not view.body.args[-1]
    ):
        return None
    is_only = found.sizes[1] == 1 and const_evaluate_operand(choice[1]) == 0
    compared = _operands_of(choice[0], "cmpi", "eq")
    if not (is_only or _counted_loop(choice[1]) == 1) or not compared:
        return None
    is_place = _counted_loop(compared[0]) == 0 and compared[0].type == i64
    return _read_along(op, compared[1], [1], valids) if is_place else None


def _asserted_ranges(op: GenericOp, valids: ValidShapes) -> Iterator[tuple[SSAValue, Dim]]:
    """Yields each value of the body that is asserted to lie from 0 up to a size, with that size."""
    for each in op.body.block.ops:
        both = _operands_of(each.operands[0], "andi") if isinstance(each, cf.AssertOp) else ()
        below = _operands_of(both[1], "cmpi", "slt") if both else ()
        if below and _against_zero(both[0], "cmpi", "sge") is below[0]:
            end = (_input_of(op, below[1]) or (below[1],))[0]
            if (number := const_evaluate_operand(end)) is not None:
                yield below[0], number
            elif size := _operands_of(end, "index_cast"):
                yield below[0], valids.index(size[0])


def _are_checked(positions: SSAValue, size: Dim, user: Operation, valids: ValidShapes) -> bool:
    """The select ignores a position outside the axis, but an assemble there would be a fault."""
    for op in (positions.owner, *[use.operation for use in positions.uses]):
        if not isinstance(op, GenericOp) or as_structured(op).reducing != (False,):
            continue
        is_maker = op is positions.owner
        if not is_maker and not (op.parent is user.parent and op.is_before_in_block(user)):
            continue
        for value, end in _asserted_ranges(op, valids):
            if is_maker:
                is_yielded = [value] == list(as_structured(op).yielded)
                is_position = is_yielded and unpadded(op, valids) is not None
            else:
                is_position = _read_along(op, value, [0], valids) is positions
            if is_position and bounds(size - end)[0] >= 0:
                return True
    return False


def _picks(
    op: GenericOp, entry: SSAValue, new: SSAValue, axis: int, count: Dim, valids: ValidShapes
) -> list[SSAValue] | None:
    """Finds the indices by which the new element picks one of `count` rows.

    Returns None if it depends on the place in any other way.
    """
    body, picks = op.body.block, []
    used = values_behind(new, body)
    readers = [each for each in body.ops if used.intersection(each.results)]
    for gather in readers:
        if isinstance(gather, tensor.ExtractOp):
            for index, size in zip(gather.indices, valids.shape(gather.tensor), strict=True):
                clamped = _operands_of(index, "index_cast")
                if clamped and _against_zero(clamped[0], "maxsi") is entry:
                    if size != count:
                        return None
                    picks.append(index)
    for value in values_behind(new, body, picks) - set(picks):
        if isinstance(value.owner, IndexOp) and integer(value.owner, "dim") == axis:
            return None
        if isinstance(value, BlockArgument) and value.owner is body:
            if value is body.args[-1] or axis in as_structured(op).maps[value.index].used_dims():
                return None
    return picks


def _update(op: Operation, valids: ValidShapes) -> _Update | None:
    if not isinstance(op, GenericOp) or len(op.results) != 1 or op.attributes:
        return None
    view, element = as_structured(op), element_of(op.results[0])
    select = _before_round_trips(view.yielded[0], element).owner
    if not isinstance(select, arith.SelectOp) or any(view.reducing) or not _is_pure(op):
        return None
    entry, loops = _against_zero(select.cond, "cmpi", "sge"), range(len(view.reducing))
    old = _read_along(op, _before_round_trips(select.rhs, element), loops, valids)
    if entry is None or old is None or view.maps[-1] != AffineMap.identity(len(loops)):
        return None
    if element_of(old) != element or space_name(old) != "undecided":
        return None
    for axis in loops:
        entries = _read_along(op, entry, [axis], valids)
        if entries is not None and (positions := _searched_positions(entries, valids)):
            picks = _picks(op, entry, select.lhs, axis, valids.shape(positions)[0], valids)
            if picks is not None and _are_checked(positions, valids.shape(old)[axis], op, valids):
                return _Update(op, old, positions, axis, select, picks)
    return None


def _new_rows(emit: Emitter, update: _Update, shape: Dims) -> SSAValue:
    """Computes one row for each position, unless a tensor already holds just these."""
    view, element = as_structured(update.op), element_of(update.old)
    used = values_behind(update.select.lhs, view.body, update.picks)
    read = [argument for argument in view.body.args if argument in used]
    block = Block(arg_types=[*[each.type for each in read], element])
    block.add_op(row := IndexOp(update.axis))
    known = dict[SSAValue, SSAValue](zip(read, block.args, strict=False))
    known |= dict.fromkeys(update.picks, row.result)
    known[update.select.result] = computed_in(block, update.select.lhs, view.body, known)
    block.add_op(YieldOp(computed_in(block, view.yielded[0], view.body, known)))
    operands = [*[view.inputs[each.index] for each in read], emit.empty(shape, element)]
    indices = [view.maps[i].results for i in (*[each.index for each in read], -1)]
    rows = generic_around(emit, block, operands, indices, len(shape))
    op = rows.owner
    assert isinstance(op, GenericOp)
    read_captured(op, shape, emit.valids)
    erase_unused(op)
    origin = _before_round_trips(as_structured(op).yielded[0], element)
    source = _read_along(op, origin, range(len(shape)), emit.valids)
    return source if source is not None and element_of(source) == element else rows


def _assembled(emit: Emitter, update: _Update) -> SSAValue:
    whole, (count,) = emit.shape(update.old), emit.shape(update.positions)
    origin = (0,) * len(whole)

    def along(entry: Dim, others: Dims = origin) -> Dims:
        return (*others[: update.axis], entry, *others[update.axis + 1 :])

    def written(emit: Emitter, row: SSAValue, into: SSAValue, entry: SSAValue) -> SSAValue:
        position = emit(tensor.ExtractOp(update.positions, [entry], i64))
        return emit.assemble(row, into, along(IndexValue(emit(arith.IndexCastOp(position, INDEX)))))

    rows = _new_rows(emit, update, along(count, whole))
    if count == 1:
        return written(emit, rows, update.old, emit.index(0))
    loop, inside = emit.loop(0, count, 1, [update.old])
    entry, so_far = loop.regions[0].block.args
    size = along(1, whole)
    row = inside.view(rows, along(IndexValue(entry)), size, size)
    inside.op.operands = [written(inside, row, so_far, entry)]
    return loop.results[0]


def assemble_updated_rows(root: Operation, valids: ValidShapes) -> None:
    """The ops that assert the range of the positions stay."""
    has_changed = False
    for op in all_ops(root):
        if (update := _update(op, valids)) is not None:
            emit, has_changed = Emitter(op, valids, None), True
            replace(emit, op, _assembled(emit, update))
    if has_changed:
        erase_unused(root)
