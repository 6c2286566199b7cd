"""Makes ops read their tensors where they lie, so that the scheduler sees what a tile needs."""

from contextlib import suppress
from math import prod

from xdsl.dialects import arith, tensor
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.rewriter import Rewriter
from xdsl.traits import ConstantLike

from tiledialect.analysis.sizes import affine_value
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE, VALID
from tiledialect.indices import IndexValue
from tiledialect.interfaces import Untileable
from tiledialect.ops import ReshapeOp, ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import set_inputs, set_maps
from tiledialect.schedule.sites import gathered_read
from tiledialect.schedule.tileable import Tileable, has_tiling
from tiledialect.symbolic.expr import Dims, constants, maximum
from tiledialect.tensors import element_of, is_tensor
from tiledialect.upstream.attributes import integers
from tiledialect.upstream.rules import index_of
from tiledialect.upstream.structured import STRUCTURED, count_outputs, structure_of

# The ops that state their maps, and how many batch axes have to stay in front.
_BATCH_AXES = {"linalg.generic": 0, "linalg.matmul": 0, "linalg.batch_matmul": 1}


_LONGEST_INLINED = 3


def _is_given(value: SSAValue) -> bool:
    """Whether it is an argument or a constant, or shares the memory of one."""
    while isinstance(value.owner, ViewOp | ReshapeOp):
        value = value.owner.source
    return isinstance(value.owner, Block) or value.owner.get_trait(ConstantLike) is not None


def _read_untransposed(op: Operation, position: int, transpose: Operation) -> bool:
    """Puts the permutation into the op's indexing map, if that can hold it."""
    if op.name not in _BATCH_AXES or position >= len(op.operands) - count_outputs(op):
        return False
    permutation, batch = integers(transpose, "permutation"), _BATCH_AXES[op.name]
    # A named op may leave out axes to broadcast, but then only in their usual order.
    is_matrix = op.name == "linalg.generic" or len(permutation) == batch + 2
    if not is_matrix or permutation[:batch] != tuple(range(batch)):
        return False
    maps = list(structure_of(op).maps)
    results = [maps[position].results[permutation.index(axis)] for axis in sorted(permutation)]
    maps[position] = AffineMap(maps[position].num_dims, 0, tuple(results))
    set_maps(op, maps)
    op.operands[position] = transpose.operands[0]
    return True


def _read_weight(op: Operation, position: int, valids: ValidShapes) -> None:
    transpose = op.operands[position].owner
    if isinstance(transpose, Operation) and transpose.name == "linalg.transpose":
        source, is_marked = transpose.operands[0], {TILE_SHAPE, VALID} & transpose.attributes.keys()
        if not is_marked and _is_given(source) and valids.is_full(source):
            _read_untransposed(op, position, transpose)


def read_captured(op: Operation, loops: Dims, valids: ValidShapes) -> None:
    """A `tensor.extract` at the indices of the loops becomes an input."""
    block = op.regions[0].block
    for extract in [each for each in block.ops if isinstance(each, tensor.ExtractOp)]:
        source, results = extract.tensor, []
        if op.is_ancestor(source.owner) or not valids.is_full(source):
            continue
        for index, size in zip(extract.indices, valids.shape(source), strict=True):
            if (read := gathered_read(index, size, loops, valids)) and read.loop is not None:
                results.append(AffineExpr.dimension(read.loop))
            elif (valids.index(index), size) == (0, 1):
                results.append(AffineExpr.constant(0))
        if len(results) < len(extract.indices):
            continue
        position = len(op.operands) - count_outputs(op)
        set_inputs(
            op, slice(position, position), (source, AffineMap(len(loops), 0, tuple(results)))
        )
        element = block.insert_arg(extract.result.type, position)
        element.name_hint = "in"
        extract.result.replace_all_uses_with(element)
        block.erase_op(extract)


def elementwise_maker(value: SSAValue, valids: ValidShapes) -> Tileable | None:
    """If one element of the value follows from one of each operand, and cannot fail."""
    op = value.owner
    if isinstance(op, Block) or op.name not in STRUCTURED or op.attributes or op.results[1:]:
        return None
    try:
        maker = Tileable.of(op, valids)
    except Untileable:
        return None
    *ops, _ = op.regions[0].block.ops
    indices = [index for access in maker.space.operands for index in access]
    is_plain = (
        set(maker.space.kinds) <= {"parallel"}
        and all(i is not None and (i.loop is not None or not i.terms) for i in indices)
        and all(each.name.startswith(("arith.", "math.")) for each in ops)
        and len(op.operands) - 1 in maker.space.unread
    )
    is_full = all(map(valids.is_full, filter(is_tensor, op.operands[:-1])))
    return maker if is_plain and is_full else None


def compute_in_gather(extract: tensor.ExtractOp, maker: Tileable, valids: ValidShapes) -> None:
    """It then gathers from the operands of the op that made its tensor."""
    emit, block = Emitter(extract, valids, None), maker.op.regions[0].block
    written = zip(maker.space.results[0], extract.indices, strict=True)
    loops = {index.loop: value for index, value in written if index is not None}
    values = dict[SSAValue, SSAValue]()
    for position, value in enumerate(maker.op.operands[:-1]):
        access, argument = filter(None, maker.space.operands[position]), block.args[position]
        at = [loops[i.loop] if i.terms else emit.index(i.constant) for i in access]
        is_read = is_tensor(value) and argument.first_use is not None
        values[argument] = emit(tensor.ExtractOp(value, at, argument.type)) if is_read else value
    *ops, last = block.ops
    for op in ops:
        emit.add(op.clone(values))
    extract.result.replace_all_uses_with(values.get(last.operands[0], last.operands[0]))
    Rewriter.erase_op(extract)


def _stretch_arguments(op: Operation, loops: Dims, valids: ValidShapes) -> None:
    """An axis that may be broadcast is needed whole. That costs nothing if it is an argument's."""

    def comes_from_arguments(value: SSAValue, depth: int) -> bool:
        maker = elementwise_maker(value, valids) if depth and value.has_one_use() else None
        inputs = list(filter(is_tensor, maker.op.operands[:-1])) if maker else []
        # Its indices are checked only if an operand has the same axes.
        has_axes = [len(valids.shape(each)) for each in inputs] == [len(valids.shape(value))]
        return has_axes and (_is_given(inputs[0]) or comes_from_arguments(inputs[0], depth - 1))

    for _ in range(_LONGEST_INLINED):
        for extract in [
            each for each in op.regions[0].block.ops if isinstance(each, tensor.ExtractOp)
        ]:
            axes = zip(extract.indices, valids.shape(extract.tensor), strict=True)
            is_stretched = any(
                isinstance(index.owner, arith.SelectOp)
                and not gathered_read(index, size, loops, valids)
                for index, size in axes
            )
            if is_stretched and comes_from_arguments(source := extract.tensor, _LONGEST_INLINED):
                maker = elementwise_maker(source, valids)
                assert maker is not None
                compute_in_gather(extract, maker, valids)
                Rewriter.erase_op(maker.op)


def _read_from_origin(op: Operation, position: int, loops: Dims, valids: ValidShapes) -> None:
    """A tile keeps its op's indexing map, which must then be a plain sum of loops.

    So an offset becomes a view, and any other index a `tensor.extract`.
    """
    value, maps = op.operands[position], structure_of(op).maps
    indices, shape = list(map(index_of, maps[position].results)), valids.shape(value)
    if not is_tensor(value) or not valids.is_full(value):
        return
    if None not in indices:
        offset = tuple([index.constant if index and index.terms else 0 for index in indices])
        if any(offset):
            size = tuple([maximum(n - start, 0) for n, start in zip(shape, offset, strict=True)])
            results = [
                expr - start for expr, start in zip(maps[position].results, offset, strict=True)
            ]
            view = Emitter(op, valids, None).view(value, offset, size, size)
            set_inputs(
                op, slice(position, position + 1), (view, AffineMap(len(loops), 0, tuple(results)))
            )
        return
    others = {expr for i, each in enumerate(maps) if i != position for expr in each.results}
    if any(AffineExpr.dimension(loop) not in others for loop in range(len(loops))):
        return
    block = op.regions[0].block
    assert block.first_op is not None
    emit = Emitter(block.first_op, valids, None)
    emit.location = op.location
    counters = [IndexValue(emit(IndexOp(loop))) for loop in range(len(loops))]
    at = [emit.index(affine_value(expr, counters, ())) for expr in maps[position].results]
    block.args[position].replace_all_uses_with(emit(tensor.ExtractOp(value, at, element_of(value))))
    block.erase_arg(block.args[position])
    set_inputs(op, slice(position, position + 1))


def read_in_place(root: Operation, valids: ValidShapes, budget: int) -> None:
    for op in filter(has_tiling, all_ops(root)):
        with suppress(Untileable):
            if op.name == "linalg.generic":
                loops = Tileable.of(op, valids).sizes
                _stretch_arguments(op, loops, valids)
                read_captured(op, loops, valids)
                points = constants(loops)
                is_large = (
                    points is None or prod(points) * 8 > budget or TILE_SHAPE in op.attributes
                )
                for position in reversed(
                    range(len(op.operands) - count_outputs(op)) if is_large else ()
                ):
                    _read_from_origin(op, position, loops, valids)
        for position in range(len(op.operands)):
            _read_weight(op, position, valids)
