"""Adds an op of your own, with a shape rule and a tiling rule, and splits a reshape behind it."""

from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import Pure

from tiledialect.analysis.stats import tile_stats
from tiledialect.geometry.iteration import IterationSpace, along
from tiledialect.interfaces import InferShapes, Tiling
from tiledialect.passes.manager import run_passes
from tiledialect.shapes import ShapeError, describe
from tiledialect.tensors import AnyTensor
from tiledialect.text import make_context, parse


def swiglu_shape(op, operands):
    (shape,) = operands
    if not shape or shape[-1] is None:
        return [shape]
    if shape[-1] % 2:
        raise ShapeError(f"the last axis of {describe(shape)} is odd")
    return [(*shape[:-1], shape[-1] // 2)]


def swiglu_loops(op):
    """One loop for each axis but the last, which every iteration reads and writes whole.

    The valid shape of the result follows from this too.
    """
    outer = range(len(op.source.type.get_shape()) - 1)
    rows = along(*outer, None)
    return IterationSpace(("parallel",) * len(outer), operands=(rows,), results=(rows,))


@irdl_op_definition
class SwiGluOp(IRDLOperation):
    """Gates one half of the last axis by the other."""

    name = "my.swiglu"
    source = operand_def(AnyTensor)
    result = result_def(AnyTensor)
    traits = traits_def(Pure(), InferShapes(swiglu_shape), Tiling(swiglu_loops))
    assembly_format = "$source attr-dict `:` type($source) `->` type($result)"


PROGRAM = """
func.func @layer(%x: tensor<8x64xf32>) -> tensor<*xf32> {
  %0 = my.swiglu %x : tensor<8x64xf32> -> tensor<*xf32>
  %1 = tile.exp %0 : (tensor<*xf32>) -> tensor<*xf32>
  %2 = tile.reshape %1 : tensor<*xf32> -> tensor<8x4x?xf32>
  %3 = tile.neg %2 : (tensor<8x4x?xf32>) -> tensor<*xf32>
  func.return %3 : tensor<*xf32>
}
"""

context = make_context()
context.load_dialect(Dialect("my", [SwiGluOp]))
module = parse(PROGRAM, "layer.mlir", context)

run_passes(module, "infer-shapes, expand-function{tile=2}")
print(module.body.block.first_op.function_type)
print(sum(isinstance(op, SwiGluOp) for op in module.walk()), "tiles of my.swiglu")
print(sum(row.false_dependencies for row in tile_stats(module)), "false dependencies")
for remark in run_passes(module, "split-reshape{mode=exact}", verify_equivalence=True):
    print(remark)
print(sum(row.false_dependencies for row in tile_stats(module)), "false dependencies")
