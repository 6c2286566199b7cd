// RUN: tile-opt %s --split-reshape | filecheck %s
// RUN: tile-opt %s --split-reshape=mode=exact | filecheck %s

// Neither block dominates the other, so each gets its own small reshape.
// CHECK-LABEL: func.func @two_blocks(
// CHECK-NEXT:    cf.cond_br
// CHECK-COUNT-2: tile.reshape %{{\w+}} : tensor<4xf32> -> tensor<2x2xf32>
func.func @two_blocks(%a: tensor<4xf32>, %b: tensor<4xf32>, %c: i1) -> tensor<2x2xf32> {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<8xf32>
  %3 = tile.reshape %2 : tensor<8xf32> -> tensor<4x2xf32>
  cf.cond_br %c, ^x, ^y
^x:
  %4 = tile.view %3 at [0, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
  return %4 : tensor<2x2xf32>
^y:
  %5 = tile.view %3 at [0, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
  return %5 : tensor<2x2xf32>
}
