// RUN: tile-opt %s --insert-copy-out --insert-copy-out --verify-equivalence | filecheck %s

// CHECK-LABEL: func.func @strided(
// CHECK-NEXT:    %[[COLUMNS:\w+]] = tile.view
// CHECK-NEXT:    %[[COPY:\w+]] = tile.copy_out %[[COLUMNS]]
// CHECK-NEXT:    tile.reshape %[[COPY]]
// CHECK-NEXT:    %[[ROWS:\w+]] = tile.view
// CHECK-NEXT:    tile.copy_out %[[ROWS]]
func.func @strided(%a: tensor<4x8xf32>) {
  %columns = tile.view %a at [0, 2] : tensor<4x8xf32> -> tensor<4x2xf32>
  %0 = tile.reshape %columns : tensor<4x2xf32> -> tensor<8xf32>
  %rows_of_columns = tile.view %columns at [0, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
  %1 = tile.reshape %rows_of_columns : tensor<2x2xf32> -> tensor<4xf32>
  func.return
}

// CHECK-LABEL: func.func @contiguous(
// CHECK-NOT:     tile.copy_out
func.func @contiguous(%a: tensor<?x8xf32>) {
  %rows = tile.view %a at [i, 0] : tensor<?x8xf32> -> tensor<2x8xf32>
  %0 = tile.reshape %rows : tensor<2x8xf32> -> tensor<16xf32>
  %part_of_a_row = tile.view %a at [1, 2] : tensor<?x8xf32> -> tensor<1x4xf32>
  %1 = tile.reshape %part_of_a_row : tensor<1x4xf32> -> tensor<2x2xf32>
  func.return
}
