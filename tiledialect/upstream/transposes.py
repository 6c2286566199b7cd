"""Lets a linalg op read a tensor through its indexing map, in place of a transposed copy."""

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineMap

from tiledialect.upstream.attributes import integers
from tiledialect.upstream.structured import count_outputs, structure_of

# The ops that state their maps, and how many batch axes have to stay in front.
_BATCH_AXES = {"linalg.generic": 0, "linalg.matmul": 0, "linalg.batch_matmul": 1}


def transposed_source(value: SSAValue) -> SSAValue | None:
    op = value.owner
    return op.operands[0] if isinstance(op, Operation) and op.name == "linalg.transpose" else None


def read_untransposed(op: Operation, position: int) -> bool:
    """Changes the operand, which a `linalg.transpose` makes, to that op's source if it can."""
    transpose = op.operands[position].owner
    assert isinstance(transpose, Operation)
    if op.name not in _BATCH_AXES or position >= len(op.operands) - count_outputs(op):
        return False
    permutation, maps = integers(transpose, "permutation"), list(structure_of(op).maps)
    if permutation[: _BATCH_AXES[op.name]] != tuple(range(_BATCH_AXES[op.name])):
        return False
    # A named op may leave out axes to broadcast, but then only in their usual order.
    if op.name != "linalg.generic" and len(permutation) != _BATCH_AXES[op.name] + 2:
        return False
    old = maps[position]
    results = [old.results[permutation.index(axis)] for axis in range(len(permutation))]
    maps[position] = AffineMap(old.num_dims, old.num_symbols, tuple(results))
    op.properties["indexing_maps"] = ArrayAttr(map(AffineMapAttr, maps))
    op.operands[position] = transpose.operands[0]
    return True
