// RUN: tile-opt %s --normalize=rewrites=extracts-to-inputs --verify-equivalence | filecheck %s

// CHECK-LABEL: @a_transposed_read(
// CHECK-SAME:    %[[A:\w+]]: tensor<8x4xf32>
// CHECK:         linalg.generic {{.*}}(d0, d1) -> (d1, d0){{.*}} ins(%[[A]] :
// CHECK-NEXT:    (%[[X:\w+]]: f32,
// CHECK-NEXT:    linalg.yield %[[X]]
func.func @a_transposed_read(%a: tensor<8x4xf32>) -> tensor<4x8xf32> {
  %empty = tensor.empty() : tensor<4x8xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      outs(%empty : tensor<4x8xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %x = tensor.extract %a[%j, %i] : tensor<8x4xf32>
    linalg.yield %x : f32
  } -> tensor<4x8xf32>
  return %r : tensor<4x8xf32>
}

// CHECK-LABEL: @the_axis_is_longer_than_the_loop(
// CHECK:         tensor.extract
func.func @the_axis_is_longer_than_the_loop(%a: tensor<9x4xf32>) -> tensor<4x8xf32> {
  %empty = tensor.empty() : tensor<4x8xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      outs(%empty : tensor<4x8xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %x = tensor.extract %a[%j, %i] : tensor<9x4xf32>
    linalg.yield %x : f32
  } -> tensor<4x8xf32>
  return %r : tensor<4x8xf32>
}
