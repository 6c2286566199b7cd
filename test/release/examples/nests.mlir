// Tile loops as MLIR's tiler writes them, around a reshape that has no aligned shape.
func.func @nests(%x: tensor<768x6xf32>) -> tensor<1152x4xf32> {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c72 = arith.constant 72 : index
  %c768 = arith.constant 768 : index
  %c1152 = arith.constant 1152 : index
  %first_init = tensor.empty() : tensor<768x6xf32>
  %first = scf.for %i = %c0 to %c768 step %c64 iter_args(%all = %first_init) -> (tensor<768x6xf32>) {
    %in = tensor.extract_slice %x[%i, 0] [64, 6] [1, 1] : tensor<768x6xf32> to tensor<64x6xf32>
    %out = tensor.extract_slice %all[%i, 0] [64, 6] [1, 1] : tensor<768x6xf32> to tensor<64x6xf32>
    %tile = linalg.square ins(%in : tensor<64x6xf32>) outs(%out : tensor<64x6xf32>) -> tensor<64x6xf32>
    %next = tensor.insert_slice %tile into %all[%i, 0] [64, 6] [1, 1] : tensor<64x6xf32> into tensor<768x6xf32>
    scf.yield %next : tensor<768x6xf32>
  }
  %flat = tensor.collapse_shape %first [[0, 1]] : tensor<768x6xf32> into tensor<4608xf32>
  %rows = tensor.expand_shape %flat [[0, 1]] output_shape [1152, 4] : tensor<4608xf32> into tensor<1152x4xf32>
  %second_init = tensor.empty() : tensor<1152x4xf32>
  %second = scf.for %i = %c0 to %c1152 step %c72 iter_args(%all = %second_init) -> (tensor<1152x4xf32>) {
    %in = tensor.extract_slice %rows[%i, 0] [72, 4] [1, 1] : tensor<1152x4xf32> to tensor<72x4xf32>
    %out = tensor.extract_slice %all[%i, 0] [72, 4] [1, 1] : tensor<1152x4xf32> to tensor<72x4xf32>
    %tile = linalg.negf ins(%in : tensor<72x4xf32>) outs(%out : tensor<72x4xf32>) -> tensor<72x4xf32>
    %next = tensor.insert_slice %tile into %all[%i, 0] [72, 4] [1, 1] : tensor<72x4xf32> into tensor<1152x4xf32>
    scf.yield %next : tensor<1152x4xf32>
  }
  func.return %second : tensor<1152x4xf32>
}
