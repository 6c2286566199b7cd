// RUN: tile-opt %s --normalize=rewrites=hoist-zero-points --prove | filecheck %s

// CHECK-LABEL: @two_zero_points(
// CHECK-SAME:    %[[X:\w+]]: tensor<4x8xi8>, %[[W:\w+]]: tensor<8x2xi8>, %[[A:\w+]]: i32, %[[B:\w+]]: i32, %[[C:\w+]]:
// CHECK:         %[[ROWS:\w+]] = linalg.generic {{.*}} ins(%[[X]] : {{.*}} : tensor<4xi32>)
// CHECK:         %[[COLUMNS:\w+]] = linalg.generic {{.*}} ins(%[[W]], %[[B]] : {{.*}} : tensor<2xi32>)
// CHECK:         %[[PLAIN:\w+]] = linalg.generic {{.*}} ins(%[[X]], %[[W]] : {{.*}} outs(%[[C]] :
// CHECK-NOT:       arith.subi
// CHECK:         linalg.generic {{.*}} ins(%[[A]], %[[B]], %[[ROWS]], %[[COLUMNS]], %[[PLAIN]] :
func.func @two_zero_points(%x: tensor<4x8xi8>, %w: tensor<8x2xi8>, %a: i32, %b: i32, %c: tensor<4x2xi32>) -> tensor<4x2xi32> {
  %r = linalg.quantized_matmul ins(%x, %w, %a, %b : tensor<4x8xi8>, tensor<8x2xi8>, i32, i32) outs(%c : tensor<4x2xi32>) -> tensor<4x2xi32>
  return %r : tensor<4x2xi32>
}

// CHECK-LABEL: @zeros_need_no_correction(
// CHECK-NEXT:    %[[PLAIN:\w+]] = linalg.generic
// CHECK-NOT:     linalg.generic
// CHECK:         return %[[PLAIN]]
func.func @zeros_need_no_correction(%x: tensor<4x8xi8>, %w: tensor<8x2xi8>, %c: tensor<4x2xi32>) -> tensor<4x2xi32> {
  %z = arith.constant 0 : i32
  %r = linalg.quantized_matmul ins(%x, %w, %z, %z : tensor<4x8xi8>, tensor<8x2xi8>, i32, i32) outs(%c : tensor<4x2xi32>) -> tensor<4x2xi32>
  return %r : tensor<4x2xi32>
}

// CHECK-LABEL: @a_zero_point_for_each_term(
// CHECK-NEXT:    linalg.generic
// CHECK:           arith.subi
// CHECK-NOT:     linalg.generic
func.func @a_zero_point_for_each_term(%x: tensor<8xi32>, %w: tensor<8xi32>, %z: tensor<8xi32>, %c: tensor<i32>) -> tensor<i32> {
  %r = linalg.generic {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>], iterator_types = ["reduction"]}
      ins(%x, %w, %z : tensor<8xi32>, tensor<8xi32>, tensor<8xi32>) outs(%c : tensor<i32>) {
  ^bb0(%a: i32, %b: i32, %zero: i32, %sum: i32):
    %d = arith.subi %a, %zero : i32
    %p = arith.muli %d, %b : i32
    %s = arith.addi %sum, %p : i32
    linalg.yield %s : i32
  } -> tensor<i32>
  return %r : tensor<i32>
}
