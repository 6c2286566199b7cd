"""Makes ops read their tensors where they lie, so that the planner sees what a tile needs."""

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DenseArrayBase, ModuleOp, i32
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.traits import ConstantLike

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE, VALID
from tiledialect.ops import ReshapeOp, ViewOp
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.tiling.tileable import has_tiling
from tiledialect.symbolic.expr import Dim, Dims
from tiledialect.upstream.attributes import integer, integers
from tiledialect.upstream.structured import count_outputs, structure_of

# The ops that state their maps, and how many batch axes have to stay in front.
_BATCH_AXES = {"linalg.generic": 0, "linalg.matmul": 0, "linalg.batch_matmul": 1}
_EQUAL = arith.CMPI_COMPARISON_OPERATIONS.index("eq")


def _is_given(value: SSAValue) -> bool:
    """Whether it is an argument or a constant, or shares the memory of one."""
    while isinstance(value.owner, ViewOp | ReshapeOp):
        value = value.owner.source
    return isinstance(value.owner, Block) or value.owner.get_trait(ConstantLike) is not None


def _set_maps(op: Operation, maps: list[AffineMap]) -> None:
    op.properties["indexing_maps"] = ArrayAttr(map(AffineMapAttr, maps))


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
    _set_maps(op, maps)
    op.operands[position] = transpose.operands[0]
    return True


def _read_weight(op: Operation, position: int, valids: ValidShapes) -> None:
    """An op that cannot read a transposed weight in place gets a transpose of its own."""
    value = op.operands[position]
    if not isinstance(transpose := value.owner, Operation) or transpose.name != "linalg.transpose":
        return
    source, is_marked = transpose.operands[0], {TILE_SHAPE, VALID} & transpose.attributes.keys()
    if is_marked or not _is_given(source) or not valids.is_full(source):
        return
    if not _read_untransposed(op, position, transpose) and not value.has_one_use():
        if op.parent is not None and transpose.parent is op.parent:
            op.parent.insert_op_before(own := transpose.clone(), op)
            op.operands[position] = own.results[0]


def _loop_of(index: SSAValue, size: Dim, loops: Dims, valids: ValidShapes) -> int | None:
    """The loop that `index` counts, if that runs over all of an axis of this size."""
    op = index.owner
    # PyTorch broadcasts a `?` axis by `size == 1 ? 0 : index`, and the index is then 0 too.
    if isinstance(op, arith.SelectOp) and isinstance(test := op.cond.owner, arith.CmpiOp):
        compared = test.predicate.value.data, *map(valids.index, (*test.operands, op.lhs))
        op = op.rhs.owner if compared == (_EQUAL, size, 1, 0) else op
    if not isinstance(op, Operation) or op.name != "linalg.index":
        return None
    return loop if loops[loop := integer(op, "dim")] == size else None


def _read_captured(op: Operation, valids: ValidShapes) -> None:
    """A `tensor.extract` at the indices of the loops becomes an input."""
    block = op.regions[0].block
    for read in [each for each in block.ops if isinstance(each, tensor.ExtractOp)]:
        source, maps = read.tensor, list(structure_of(op).maps)
        if op.is_ancestor(source.owner) or not valids.is_full(source):
            continue
        lengths = {
            expr: size
            for each, value in zip(maps, op.operands, strict=True)
            for expr, size in zip(each.results, valids.shape(value), strict=True)
        }
        loops = tuple([lengths[AffineExpr.dimension(i)] for i in range(maps[0].num_dims)])
        axes = zip(read.indices, valids.shape(source), strict=True)
        found = [_loop_of(index, size, loops, valids) for index, size in axes]
        results = tuple([AffineExpr.dimension(loop) for loop in found if loop is not None])
        if len(results) < len(found):
            continue
        inputs, outputs = integers(op, "operandSegmentSizes")
        maps.insert(inputs, AffineMap(len(loops), 0, results))
        _set_maps(op, maps)
        op.operands = [*op.operands[:inputs], source, *op.operands[inputs:]]
        op.properties["operandSegmentSizes"] = DenseArrayBase.from_list(i32, [inputs + 1, outputs])
        element = block.insert_arg(read.result.type, inputs)
        element.name_hint = "in"
        read.result.replace_all_uses_with(element)
        block.erase_op(read)


def read_in_place(module: ModuleOp) -> None:
    valids = ValidShapes()
    for op in filter(has_tiling, all_ops(module)):
        if op.name == "linalg.generic":
            _read_captured(op, valids)
        for position in range(len(op.operands)):
            _read_weight(op, position, valids)
    erase_unused(module)
