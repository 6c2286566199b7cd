// RUN: tile-opt %s --normalize=rewrites=stream-sums,reassociate=true | filecheck %s
// RUN: tile-opt %s --normalize | filecheck %s --check-prefix=EXACT
// RUN: not tile-opt %s --normalize=rewrites=stream-sums 2>&1 | filecheck %s --check-prefix=REFUSED
// RUN: not tile-opt %s --normalize=rewrites=fold-transposes,stream 2>&1 | filecheck %s --check-prefix=UNKNOWN

// EXACT-NOT: reassoc
// REFUSED: 'stream-sums' changes the rounding, so it needs reassociate=true
// UNKNOWN: there is no rewrite 'stream'; choose from resolve-sizes,

// The weights are scaled by 1/128, so that 64 values of any size can be summed.
// CHECK-LABEL: @the_division_moves_behind_the_matmul(
// CHECK:         %[[SCALE:\w+]] = arith.constant {{0.0078125|7.8125.*}} : f32
// CHECK:         arith.maximumf
// CHECK:         %[[WEIGHTS:\w+]] = linalg.generic {{.*}} outs(%{{\w+}} : tensor<4x64xf32>)
// CHECK:         math.exp
// CHECK-NEXT:    arith.mulf %{{\w+}}, %[[SCALE]]
// CHECK-NOT:     arith.divf
// CHECK:         ins(%[[WEIGHTS]], %{{\w+}} : tensor<4x64xf32>, tensor<64x8xf32>)
// CHECK:         arith.divf {{.*}} fastmath<reassoc>
func.func @the_division_moves_behind_the_matmul(%s: tensor<4x64xf32>, %v: tensor<64x8xf32>) -> tensor<4x8xf32> {
  %empty = tensor.empty() : tensor<4x64xf32>
  %p = linalg.softmax dimension(1) ins(%s : tensor<4x64xf32>) outs(%empty : tensor<4x64xf32>) -> tensor<4x64xf32>
  %o = tile.matmul %p, %v : (tensor<4x64xf32>, tensor<64x8xf32>) -> tensor<4x8xf32>
  return %o : tensor<4x8xf32>
}

// A gather of one element from each row becomes a reduction of the scores.
// CHECK-LABEL: @the_gather_becomes_a_reduction(
// CHECK-SAME:    %[[S:\w+]]: tensor<4x64xf32>
// CHECK:         linalg.generic {{.*}}"reduction"{{.*}} ins(%[[S]], %{{\w+}} : tensor<4x64xf32>, tensor<4xi64>)
// CHECK:         %[[IS_LABEL:\w+]] = arith.cmpi eq
// CHECK-NEXT:    arith.select %[[IS_LABEL]]
func.func @the_gather_becomes_a_reduction(%s: tensor<4x64xf32>, %labels: tensor<4xindex>) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4x64xf32>
  %p = linalg.softmax dimension(1) ins(%s : tensor<4x64xf32>) outs(%empty : tensor<4x64xf32>) -> tensor<4x64xf32>
  %room = tensor.empty() : tensor<4xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%labels : tensor<4xindex>) outs(%room : tensor<4xf32>) {
  ^bb0(%label: index, %out: f32):
    %i = linalg.index 0 : index
    %x = tensor.extract %p[%i, %label] : tensor<4x64xf32>
    linalg.yield %x : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: @nothing_streams(
// CHECK-NEXT:    tile.exp
// CHECK-NEXT:    tile.reduce_sum
func.func @nothing_streams(%s: tensor<4x64xf32>) -> tensor<4xf32> {
  %e = tile.exp %s : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %r = tile.reduce_sum %e {axes = array<i64: 1>} : (tensor<4x64xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
