builtin.module {
  func.func @nests(%x: tensor<768x6xf32>) -> tensor<1152x4xf32> {
    %c0 = arith.constant 0 : index
    %c64 = arith.constant 64 : index
    %c72 = arith.constant 72 : index
    %second_init = tensor.empty() : tensor<1152x4xf32>
    %c0_1 = arith.constant 0 : index
    %c4 = arith.constant 4 : index
    %c1 = arith.constant 1 : index
    %second = scf.for %group = %c0_1 to %c4 step %c1 iter_args(%0 = %second_init) -> (tensor<1152x4xf32>) {
      %1 = tensor.empty() : tensor<192x6xf32>
      %c192 = arith.constant 192 : index
      %first = scf.for %i = %c0 to %c192 step %c64 iter_args(%all = %1) -> (tensor<192x6xf32>) {
        %2 = affine.apply affine_map<(d0, d1) -> (d0 * 192 + d1)>(%group, %i)
        %in = tensor.extract_slice %x[%2, 0] [64, 6] [1, 1] : tensor<768x6xf32> to tensor<64x6xf32>
        %out = tensor.extract_slice %all[%i, 0] [64, 6] [1, 1] : tensor<192x6xf32> to tensor<64x6xf32>
        %tile = linalg.square ins(%in : tensor<64x6xf32>) outs(%out : tensor<64x6xf32>) -> tensor<64x6xf32>
        %next = tensor.insert_slice %tile into %all[%i, 0] [64, 6] [1, 1] : tensor<64x6xf32> into tensor<192x6xf32>
        scf.yield %next : tensor<192x6xf32>
      }
      %3 = affine.apply affine_map<(d0) -> (d0 * 288)>(%group)
      %4 = tensor.extract_slice %0[%3, 0] [288, 4] [1, 1] : tensor<1152x4xf32> to tensor<288x4xf32>
      %5 = tensor.collapse_shape %first [[0, 1]] : tensor<192x6xf32> into tensor<1152xf32>
      %rows_group = tensor.expand_shape %5 [[0, 1]] output_shape [288, 4] : tensor<1152xf32> into tensor<288x4xf32>
      %c288 = arith.constant 288 : index
      %second_1 = scf.for %i_1 = %c0 to %c288 step %c72 iter_args(%all_1 = %4) -> (tensor<288x4xf32>) {
        %in_1 = tensor.extract_slice %rows_group[%i_1, 0] [72, 4] [1, 1] : tensor<288x4xf32> to tensor<72x4xf32>
        %out_1 = tensor.extract_slice %all_1[%i_1, 0] [72, 4] [1, 1] : tensor<288x4xf32> to tensor<72x4xf32>
        %tile_1 = linalg.negf ins(%in_1 : tensor<72x4xf32>) outs(%out_1 : tensor<72x4xf32>) -> tensor<72x4xf32>
        %next_1 = tensor.insert_slice %tile_1 into %all_1[%i_1, 0] [72, 4] [1, 1] : tensor<72x4xf32> into tensor<288x4xf32>
        scf.yield %next_1 : tensor<288x4xf32>
      }
      %6 = tensor.insert_slice %second_1 into %0[%3, 0] [288, 4] [1, 1] : tensor<288x4xf32> into tensor<1152x4xf32>
      scf.yield %6 : tensor<1152x4xf32>
    }
    func.return %second : tensor<1152x4xf32>
  }
}
