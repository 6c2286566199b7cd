// RUN: tile-opt %s --normalize=rewrites=compute-slices --verify-equivalence | filecheck %s

// CHECK-LABEL: @the_last_row(
// CHECK-NEXT:    %[[ROW:\w+]] = tile.view %{{\w+}} at [15, 0] : tensor<16x8xf32> -> tensor<1x8xf32>
// CHECK-NEXT:    %[[R:\w+]] = tile.matmul %[[ROW]], {{.*}} -> tensor<1x32xf32>
// CHECK-NEXT:    return %[[R]]
func.func @the_last_row(%a: tensor<16x8xf32>, %w: tensor<8x32xf32>) -> tensor<1x32xf32> {
  %r = tile.matmul %a, %w : (tensor<16x8xf32>, tensor<8x32xf32>) -> tensor<16x32xf32>
  %last = tile.view %r at [15, 0] : tensor<16x32xf32> -> tensor<1x32xf32>
  return %last : tensor<1x32xf32>
}

// CHECK-LABEL: @the_whole_is_needed_too(
// CHECK-NEXT:    %[[R:\w+]] = tile.matmul {{.*}} -> tensor<16x32xf32>
// CHECK-NEXT:    tile.view %[[R]]
func.func @the_whole_is_needed_too(%a: tensor<16x8xf32>, %w: tensor<8x32xf32>) -> (tensor<1x32xf32>, tensor<16x32xf32>) {
  %r = tile.matmul %a, %w : (tensor<16x8xf32>, tensor<8x32xf32>) -> tensor<16x32xf32>
  %last = tile.view %r at [15, 0] : tensor<16x32xf32> -> tensor<1x32xf32>
  return %last, %r : tensor<1x32xf32>, tensor<16x32xf32>
}
