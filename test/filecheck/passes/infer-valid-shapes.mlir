// RUN: tile-opt %s --infer-valid-shapes --verify-diagnostics --verify-equivalence | filecheck %s

// CHECK-LABEL: func.func @tiles_join_to_the_length(
// CHECK:         at [0, 0] valid [min(n, 4), 4]
// CHECK-NEXT:    at [4, 0] valid [max(n - 4, 0), 4]
// CHECK-NEXT:    at [4, 0] valid [max(n - 4, 0), 4]
// CHECK-NEXT:    at [0, 0] valid [min(n, 4), 4]
// CHECK-NEXT:    tile.reshape %{{\w+}} valid [n * 4]
func.func @tiles_join_to_the_length(%x: tensor<8x4xf32> {tile.valid = #tile.dims<[n, 4]>}) -> tensor<32xf32> {
  %e = tensor.empty() : tensor<8x4xf32>
  %low = tile.view %x at [0, 0] : tensor<8x4xf32> -> tensor<4x4xf32>
  %high = tile.view %x at [4, 0] : tensor<8x4xf32> -> tensor<4x4xf32>
  %0 = tile.assemble %high into %e at [4, 0] : tensor<4x4xf32> into tensor<8x4xf32>
  %1 = tile.assemble %low into %0 at [0, 0] : tensor<4x4xf32> into tensor<8x4xf32>
  %2 = tile.reshape %1 : tensor<8x4xf32> -> tensor<32xf32>
  func.return %2 : tensor<32xf32>
}

// CHECK-LABEL: func.func @last_axis_stays(
// CHECK:         tile.reshape %{{\w+}} valid [2, 2, 2, a]
func.func @last_axis_stays(%x: tensor<2x2x2xf32> {tile.valid = #tile.dims<[2, 2, a]>}) {
  %e = tensor.empty() : tensor<2x4x2xf32>
  %0 = tile.assemble %x into %e at [0, 0, 0] : tensor<2x2x2xf32> into tensor<2x4x2xf32>
  %1 = tile.assemble %x into %0 at [0, 2, 0] : tensor<2x2x2xf32> into tensor<2x4x2xf32>
  %2 = tile.reshape %1 : tensor<2x4x2xf32> -> tensor<2x2x2x2xf32>
  func.return
}

// CHECK-LABEL: func.func @padding(
// CHECK-NEXT:    valid [n ceildiv 4, 4]
func.func @padding(%x: tensor<16xf32> {tile.valid = #tile.dims<[n]>}) {
  // expected-warning @+1 {{may cover padding}}
  %0 = tile.reshape %x : tensor<16xf32> -> tensor<4x4xf32>
  func.return
}
