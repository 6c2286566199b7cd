// RUN: tile-opt %s --normalize=rewrites=merge-matmul-rows --verify-equivalence | filecheck %s

// CHECK-LABEL: @two_axes_of_rows(
// CHECK:         %[[A:\w+]] = tile.reshape {{.*}} -> tensor<6x8xf32>
// CHECK:         %[[R:\w+]] = linalg.generic {{.*}} ins(%[[A]], {{.*}} : tensor<6x4xf32>)
// CHECK:         tile.reshape %[[R]] {{.*}} -> tensor<2x3x4xf32>
func.func @two_axes_of_rows(%a: tensor<2x3x8xf32>, %w: tensor<8x4xf32>, %c: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i, j, k, l) -> (i, j, l)>, affine_map<(i, j, k, l) -> (l, k)>, affine_map<(i, j, k, l) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%a, %w : tensor<2x3x8xf32>, tensor<8x4xf32>) outs(%c : tensor<2x3x4xf32>) {
  ^bb0(%x: f32, %y: f32, %sum: f32):
    %product = arith.mulf %x, %y : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<2x3x4xf32>
  return %r : tensor<2x3x4xf32>
}

// CHECK-LABEL: @a_batch_axis(
// CHECK-NOT:     tile.reshape
func.func @a_batch_axis(%a: tensor<2x3x8xf32>, %w: tensor<2x8x4xf32>, %c: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i, j, k, l) -> (i, j, l)>, affine_map<(i, j, k, l) -> (i, l, k)>, affine_map<(i, j, k, l) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%a, %w : tensor<2x3x8xf32>, tensor<2x8x4xf32>) outs(%c : tensor<2x3x4xf32>) {
  ^bb0(%x: f32, %y: f32, %sum: f32):
    %product = arith.mulf %x, %y : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<2x3x4xf32>
  return %r : tensor<2x3x4xf32>
}
