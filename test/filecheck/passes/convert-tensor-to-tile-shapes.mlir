// RUN: tile-opt %s --convert-tensor-to-tile | filecheck %s

// CHECK-LABEL: func.func @pack(
// CHECK:         %[[FILLED:\w+]] = linalg.fill ins(%zero : f32)
// CHECK-NEXT:    %[[PADDED:\w+]] = tile.assemble %x into %[[FILLED]] at [0, 0] : tensor<5x3xf32> into tensor<8x3xf32>
// CHECK-NEXT:    %[[CUT:\w+]] = tile.reshape %[[PADDED]] : tensor<8x3xf32> -> tensor<2x4x3xf32>
// CHECK-NEXT:    linalg.transpose ins(%[[CUT]] : tensor<2x4x3xf32>) outs(%o : tensor<3x2x4xf32>) permutation = [2, 0, 1]
func.func @pack(%x: tensor<5x3xf32>, %o: tensor<3x2x4xf32>, %zero: f32) -> tensor<3x2x4xf32> {
  %r = linalg.pack %x padding_value(%zero : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0] inner_tiles = [4] into %o : tensor<5x3xf32> -> tensor<3x2x4xf32>
  return %r : tensor<3x2x4xf32>
}

// CHECK-LABEL: func.func @unpack_in_order_needs_no_transpose(
// CHECK-NEXT:    %[[FLAT:\w+]] = tile.reshape %x : tensor<2x4xf32> -> tensor<8xf32>
// CHECK-NEXT:    tile.view %[[FLAT]] at [0] : tensor<8xf32> -> tensor<5xf32>
func.func @unpack_in_order_needs_no_transpose(%x: tensor<2x4xf32>) -> tensor<5xf32> {
  %o = tensor.empty() : tensor<5xf32>
  %r = linalg.unpack %x inner_dims_pos = [0] inner_tiles = [4] into %o : tensor<2x4xf32> -> tensor<5xf32>
  return %r : tensor<5xf32>
}

// CHECK-LABEL: func.func @sizes_from_data(
// CHECK:         %[[ROWS:\w+]] = tensor.extract %sizes
// CHECK:         %[[COLUMNS:\w+]] = tensor.extract %sizes
// CHECK:         tile.reshape %x size [%[[ROWS]], %[[COLUMNS]]]
func.func @sizes_from_data(%x: tensor<?xf32>, %sizes: tensor<2xindex>) -> tensor<?x?xf32> {
  %r = tensor.reshape %x(%sizes) : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}

// CHECK-LABEL: func.func @sizes_from_a_constant(
// CHECK-NEXT:    tile.reshape %x size [2, 3]
func.func @sizes_from_a_constant(%x: tensor<6xf32>) -> tensor<?x?xf32> {
  %sizes = arith.constant dense<[2, 3]> : tensor<2xi32>
  %r = tensor.reshape %x(%sizes) : (tensor<6xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}
