"""Builds a `linalg.generic`, and changes the inputs of one."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DenseArrayBase, i32
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.dialects.linalg.ops import GenericOp, YieldOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from tiledialect.analysis.structure import indexing_map
from tiledialect.passes.emitter import Emitter
from tiledialect.tensors import element_of, shape_of
from tiledialect.upstream.structured import count_outputs, structure_of

# This gives the loop along each axis of an operand. None stands for an index that is always 0.
Indexing = Sequence[int | None]


def generic(
    emit: Emitter,
    inputs: Sequence[tuple[SSAValue, Indexing]],
    output: SSAValue,
    body: Callable[[Block], SSAValue],
    written: Indexing | None = None,
) -> SSAValue:
    """The output runs along the first loops, unless `written` says otherwise. The rest reduce."""
    written = range(len(shape_of(output) or ())) if written is None else written
    operands = [*inputs, (output, written)]
    loops = 1 + max([i for _, axes in operands for i in axes if i is not None], default=-1)
    block = Block(arg_types=[element_of(value) for value, _ in operands])
    block.add_op(YieldOp(body(block)))
    indices = [indexing_map(loops, axes).results for _, axes in operands]
    return generic_around(emit, block, [value for value, _ in operands], indices, loops)


def generic_around(
    emit: Emitter,
    block: Block,
    operands: Sequence[SSAValue],
    indices: Sequence[tuple[AffineExpr, ...]],
    loops: int,
) -> SSAValue:
    """The last operand is the output. The loops that do not index it reduce."""
    for op in block.walk():
        op.location = emit.location
    maps = [AffineMapAttr(AffineMap(loops, 0, each)) for each in indices]
    kinds = [
        IteratorTypeAttr.parallel() if loop in indices[-1] else IteratorTypeAttr.reduction()
        for loop in map(AffineExpr.dimension, range(loops))
    ]
    *inputs, output = operands
    return emit(GenericOp(inputs, [output], Region(block), maps, kinds, [output.type]))


def broadcast(value: SSAValue, loops: Sequence[int]) -> tuple[SSAValue, Indexing]:
    """Makes the value an input along these loops, and broadcasts its axes of size 1."""
    sizes = zip(loops, shape_of(value) or (), strict=True)
    return value, [None if size == 1 else loop for loop, size in sizes]


def set_maps(op: Operation, maps: Sequence[AffineMap]) -> None:
    op.properties["indexing_maps"] = ArrayAttr(map(AffineMapAttr, maps))


def set_inputs(op: Operation, where: slice, *new: tuple[SSAValue, AffineMap]) -> None:
    """Replaces some of the op's inputs. The caller must change the arguments of its body."""
    maps, operands, outputs = list(structure_of(op).maps), list(op.operands), count_outputs(op)
    operands[where], maps[where] = [value for value, _ in new], [each for _, each in new]
    set_maps(op, maps)
    op.operands = operands
    op.properties["operandSegmentSizes"] = DenseArrayBase.from_list(
        i32, [len(operands) - outputs, outputs]
    )
