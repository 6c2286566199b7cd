// RUN: tile-opt %s --expand-function=tile=2,8,8 --verify-equivalence | filecheck %s

// CHECK-LABEL: func.func @ragged_and_broadcast(
// CHECK:         tile.view %a at [0, 0] {scope = 1 : i64} : tensor<3x4xf32> -> tensor<2x4xf32>
// CHECK-NEXT:    tile.add %{{\w+}}, %row {scope = 1 : i64} : (tensor<2x4xf32>, tensor<1x4xf32>) -> tensor<2x4xf32>
// CHECK-NEXT:    at [0, 0] {scope = 1 : i64} : tensor<2x4xf32> into tensor<3x4xf32>
// CHECK-NEXT:    tile.view %a at [2, 0] {scope = 1 : i64} : tensor<3x4xf32> -> tensor<1x4xf32>
func.func @ragged_and_broadcast(%a: tensor<3x4xf32>, %row: tensor<1x4xf32>) -> tensor<3x4xf32> {
  %0 = tile.add %a, %row {scope = 1} : (tensor<3x4xf32>, tensor<1x4xf32>) -> tensor<3x4xf32>
  func.return %0 : tensor<3x4xf32>
}

// The attribute wins over the option, and the contracted axis stays whole.
// CHECK-LABEL: func.func @matmul(
// CHECK:         tile.view %b at [0, 0] : tensor<16x6xf32> -> tensor<16x3xf32>
// CHECK-NEXT:    (tensor<4x16xf32>, tensor<16x3xf32>) -> tensor<4x3xf32>
func.func @matmul(%a: tensor<4x16xf32> {tile.valid = #tile.dims<[m, k]>}, %b: tensor<16x6xf32>) -> tensor<4x6xf32> {
  %0 = tile.matmul %a, %b {tile.shape = array<i64: 4, 3>} : (tensor<4x16xf32>, tensor<16x6xf32>) -> tensor<4x6xf32>
  func.return %0 : tensor<4x6xf32>
}
