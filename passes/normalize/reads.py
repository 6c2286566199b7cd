"""Makes ops read their tensors where they lie, so that the scheduler sees what a tile needs."""

from collections.abc import Callable, Iterator
from math import prod

from xdsl.dialects import arith, tensor
from xdsl.dialects.linalg.ops import GenericOp, IndexOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap
from xdsl.rewriter import Rewriter
from xdsl.traits import ConstantLike

from tiledialect.analysis.sizes import affine_value
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE, VALID
from tiledialect.indices import IndexValue
from tiledialect.ops import ReshapeOp, ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import set_inputs, set_maps
from tiledialect.schedule.sites import gathered_read
from tiledialect.schedule.tileable import Tileable
from tiledialect.symbolic.expr import Dims, bounds, constants, maximum
from tiledialect.tensors import element_of, is_tensor
from tiledialect.upstream.attributes import integers
from tiledialect.upstream.rules import index_of
from tiledialect.upstream.structured import STRUCTURED, count_outputs, structure_of

# These ops state their maps. The number tells how many batch axes have to stay in front.
_BATCH_AXES = {"linalg.generic": 0, "linalg.matmul": 0, "linalg.batch_matmul": 1}
_LONGEST_INLINED = 3
_WIDEST_ELEMENT = 8


def _is_given(value: SSAValue) -> bool:
    """Tells whether the value is an argument or a constant, or shares the memory of one."""
    while isinstance(value.owner, ViewOp | ReshapeOp):
        value = value.owner.source
    return isinstance(value.owner, Block) or value.owner.get_trait(ConstantLike) is not None


def _read_untransposed(op: Operation, position: int, transpose: Operation) -> None:
    """Puts the permutation into the op's indexing map, if that can hold it."""
    permutation, batch = integers(transpose, "permutation"), _BATCH_AXES[op.name]
    # A named op may leave out axes to broadcast, but then only in their usual order.
    is_matrix = op.name == "linalg.generic" or len(permutation) == batch + 2
    if not is_matrix or permutation[:batch] != tuple(range(batch)):
        return
    maps = list(structure_of(op).maps)
    results = [maps[position].results[permutation.index(axis)] for axis in sorted(permutation)]
    maps[position] = AffineMap(maps[position].num_dims, 0, tuple(results))
    set_maps(op, maps)
    op.operands[position] = transpose.operands[0]


def _read_weight(op: Operation, position: int, valids: ValidShapes) -> None:
    transpose = op.operands[position].owner
    if isinstance(transpose, Operation) and transpose.name == "linalg.transpose":
        source, is_marked = transpose.operands[0], {TILE_SHAPE, VALID} & transpose.attributes.keys()
        if not is_marked and _is_given(source) and valids.is_full(source):
            _read_untransposed(op, position, transpose)


def read_captured(op: Operation, loops: Dims, valids: ValidShapes) -> None:
    """A `tensor.extract` at the indices of the loops becomes an input."""
    block = op.regions[0].block
    for extract in _extracts(op):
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
    """Returns the op behind the value, if that works element by element and cannot fail."""
    op = value.owner
    if isinstance(op, Block) or op.name not in STRUCTURED or op.attributes or op.results[1:]:
        return None
    if (maker := Tileable.find(op, valids)) is None:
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
    """Replaces the gather by the body of `maker`, on elements gathered from its operands."""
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


def _maker_from_argument(
    value: SSAValue, valids: ValidShapes, depth: int = _LONGEST_INLINED
) -> Tileable | None:
    """Returns the op behind the value, if that ends a chain of unary ops on an argument."""
    maker = elementwise_maker(value, valids) if depth and value.has_one_use() else None
    inputs = list(filter(is_tensor, maker.op.operands[:-1])) if maker else []
    # The gather's indices are still checked only if the operand has the same axes.
    if [len(valids.shape(each)) for each in inputs] != [len(valids.shape(value))]:
        return None
    is_given = _is_given(inputs[0]) or _maker_from_argument(inputs[0], valids, depth - 1)
    return maker if is_given else None


def _offset_to_view(op: Operation, position: int, loops: Dims, valids: ValidShapes) -> None:
    """`x[i + 3]` becomes `view[i]`. Linalg needs that view to be as long as loop `i`."""
    value, exprs = op.operands[position], structure_of(op).maps[position].results
    offset = tuple([i.constant if i and i.terms else 0 for i in map(index_of, exprs)])
    results, size = [expr - start for expr, start in zip(exprs, offset, strict=True)], []
    for expr, start, length in zip(results, offset, valids.shape(value), strict=True):
        rest, loop = maximum(length - start, 0), (index := index_of(expr)) and index.loop
        size.append(loops[loop] if start and isinstance(loop, int) else rest)
        if bounds(rest - size[-1])[1] < 0:
            # The op reads past the end of its operand, which it is left to report.
            return
    if any(offset):
        view = Emitter(op, valids, None).view(value, offset, tuple(size), tuple(size))
        new = view, AffineMap(len(loops), 0, tuple(results))
        set_inputs(op, slice(position, position + 1), new)


def _read_from_origin(op: Operation, position: int, loops: Dims, valids: ValidShapes) -> None:
    """A tile keeps its op's indexing map, which must then be a plain sum of loops.

    So an offset becomes a view, and any other index a `tensor.extract`.
    """
    value, maps = op.operands[position], structure_of(op).maps
    if not is_tensor(value) or not valids.is_full(value):
        return
    if None not in map(index_of, maps[position].results):
        _offset_to_view(op, position, loops, valids)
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


def _generics(
    root: Operation, valids: ValidShapes, is_wanted: Callable[[GenericOp], object]
) -> Iterator[tuple[GenericOp, Dims]]:
    """Yields the generics that can be tiled, each with the sizes of its loops."""
    for op in all_ops(root):
        if isinstance(op, GenericOp) and is_wanted(op) and (found := Tileable.find(op, valids)):
            yield op, found.sizes


def _extracts(op: Operation) -> list[tensor.ExtractOp]:
    return [each for each in op.regions[0].block.ops if isinstance(each, tensor.ExtractOp)]


def inline_broadcast_producers(root: Operation, valids: ValidShapes) -> None:
    """A gather along an axis that may be broadcast needs all of that axis, whatever its tile.

    If the tensor is computed elementwise from an argument, the gather reads the argument instead.
    """
    for op, _ in _generics(root, valids, _extracts):
        for _ in range(_LONGEST_INLINED):
            for extract in _extracts(op):
                may_broadcast = any(isinstance(i.owner, arith.SelectOp) for i in extract.indices)
                if may_broadcast and (maker := _maker_from_argument(extract.tensor, valids)):
                    compute_in_gather(extract, maker, valids)
                    Rewriter.erase_op(maker.op)


def extracts_to_inputs(root: Operation, valids: ValidShapes) -> None:
    for op, loops in _generics(root, valids, _extracts):
        read_captured(op, loops, valids)


def simplify_indexing_maps(root: Operation, valids: ValidShapes, budget: int) -> None:
    """Leaves an op alone that is too small to be tiled."""

    def has_other_indices(op: Operation) -> bool:
        results = [expr for each in structure_of(op).maps for expr in each.results]
        return not all(isinstance(expr, AffineDimExpr | AffineConstantExpr) for expr in results)

    for op, loops in _generics(root, valids, has_other_indices):
        points = constants(loops)
        if points is None or prod(points) * _WIDEST_ELEMENT > budget or TILE_SHAPE in op.attributes:
            for position in reversed(range(len(op.inputs))):
                _read_from_origin(op, position, loops, valids)


def fold_transposes(root: Operation, valids: ValidShapes) -> None:
    """An op reads a transposed argument or constant through its indexing map."""
    for op in all_ops(root):
        if op.name in _BATCH_AXES and op.results:
            for position in range(len(op.operands) - count_outputs(op)):
                _read_weight(op, position, valids)
