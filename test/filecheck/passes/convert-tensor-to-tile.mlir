// RUN: tile-opt %s --convert-tensor-to-tile --remarks --verify-diagnostics --verify-equivalence | filecheck %s

// CHECK-LABEL: func.func @rank_reducing(
// CHECK-NEXT:    tile.view %a at [1, 2] : tensor<4x8xf32> -> tensor<1x4xf32>
// CHECK-NEXT:    tensor<1x4xf32> -> tensor<4xf32>
// CHECK-NEXT:    tensor<4xf32> -> tensor<4x1xf32>
// CHECK-NEXT:    into %a at [0, 7] : tensor<4x1xf32> into tensor<4x8xf32>
// CHECK-NEXT:    tile.reshape %{{\w+}} : tensor<4x8xf32> -> tensor<32xf32>
// CHECK-NEXT:    tile.reshape %{{\w+}} : tensor<32xf32> -> tensor<2x16xf32>
// CHECK-NEXT:    func.return
func.func @rank_reducing(%a: tensor<4x8xf32>) -> tensor<2x16xf32> {
  %0 = tensor.extract_slice %a[1, 2] [1, 4] [1, 1] : tensor<4x8xf32> to tensor<4xf32>
  %1 = tensor.insert_slice %0 into %a[0, 7] [4, 1] [1, 1] : tensor<4xf32> into tensor<4x8xf32>
  %2 = tensor.collapse_shape %1 [[0, 1]] : tensor<4x8xf32> into tensor<32xf32>
  %shape = arith.constant dense<[2, 16]> : tensor<2xindex>
  %3 = tensor.reshape %2(%shape) : (tensor<32xf32>, tensor<2xindex>) -> tensor<2x16xf32>
  func.return %3 : tensor<2x16xf32>
}

// Upstream, a tensor that is written only in part is still valid as a whole.
// CHECK-LABEL: func.func @stays_all_valid(
// CHECK:         tile.view %{{\w+}} at [0] valid [8]
func.func @stays_all_valid(%a: tensor<4xf32>) -> tensor<8xf32> {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tensor.insert_slice %a into %0[0] [4] [1] : tensor<4xf32> into tensor<8xf32>
  func.return %1 : tensor<8xf32>
}

// CHECK-LABEL: func.func @left_alone(
// CHECK-COUNT-2: tensor.extract_slice
func.func @left_alone(%a: tensor<8xf32>, %i: index) -> (tensor<4xf32>, tensor<4xf32>) {
  // expected-remark @+1 {{its strides [2] are not 1}}
  %0 = tensor.extract_slice %a[0] [4] [2] : tensor<8xf32> to tensor<4xf32>
  // expected-remark @+1 {{its strides [%i] are not 1}}
  %1 = tensor.extract_slice %a[0] [4] [%i] : tensor<8xf32> to tensor<4xf32>
  func.return %0, %1 : tensor<4xf32>, tensor<4xf32>
}
