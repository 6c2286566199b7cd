// A barrier in upstream MLIR, with no tile op in it.
func.func @upstream(%a: tensor<2x8xf32>, %b: tensor<2x8xf32>) -> (tensor<2x2x4xf32>, tensor<2x4xf32>) {
  %0 = tensor.empty() : tensor<4x8xf32>
  %1 = tensor.insert_slice %a into %0[0, 0] [2, 8] [1, 1] : tensor<2x8xf32> into tensor<4x8xf32>
  %2 = tensor.insert_slice %b into %1[2, 0] [2, 8] [1, 1] : tensor<2x8xf32> into tensor<4x8xf32>
  %3 = tensor.expand_shape %2 [[0], [1, 2]] output_shape [4, 2, 4] : tensor<4x8xf32> into tensor<4x2x4xf32>
  %top = tensor.extract_slice %3[0, 0, 0] [2, 2, 4] [1, 1, 1] : tensor<4x2x4xf32> to tensor<2x2x4xf32>
  %last = tensor.extract_slice %3[3, 0, 0] [1, 2, 4] [1, 1, 1] : tensor<4x2x4xf32> to tensor<2x4xf32>
  func.return %top, %last : tensor<2x2x4xf32>, tensor<2x4xf32>
}
