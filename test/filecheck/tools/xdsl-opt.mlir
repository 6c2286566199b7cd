// RUN: tile-opt %s | xdsl-opt -f tile -p split-reshape | filecheck %s

// Stock xDSL does not know `scf.forall`, so it reads this file only through our front end.
// CHECK-LABEL: func.func @rows(
// CHECK-NOT:     tensor.empty() : tensor<8x8xf32>
// CHECK:         scf.forall
// CHECK:           tile.reshape {{.*}} : tensor<2x8xf32> -> tensor<2x2x4xf32>
func.func @rows(%x: tensor<8x8xf32>) -> tensor<8x2x4xf32> {
  %flat = tensor.empty() : tensor<8x8xf32>
  %exp = scf.forall (%i) in (4) shared_outs(%out = %flat) -> (tensor<8x8xf32>) {
    %tile = tile.view %x at [%i * 2, 0] : tensor<8x8xf32> -> tensor<2x8xf32>
    %new = math.exp %tile : tensor<2x8xf32>
    scf.forall.in_parallel { tile.parallel_assemble %new into %out at [%i * 2, 0] : tensor<2x8xf32> into tensor<8x8xf32> }
  }
  %heads = tile.reshape %exp : tensor<8x8xf32> -> tensor<8x2x4xf32>
  %empty = tensor.empty() : tensor<8x2x4xf32>
  %tanh = scf.forall (%i) in (4) shared_outs(%out = %empty) -> (tensor<8x2x4xf32>) {
    %tile = tile.view %heads at [%i * 2, 0, 0] : tensor<8x2x4xf32> -> tensor<2x2x4xf32>
    %new = math.tanh %tile : tensor<2x2x4xf32>
    scf.forall.in_parallel { tile.parallel_assemble %new into %out at [%i * 2, 0, 0] : tensor<2x2x4xf32> into tensor<8x2x4xf32> }
  }
  func.return %tanh : tensor<8x2x4xf32>
}
