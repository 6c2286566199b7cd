// An elementwise op reads a tensor that stays whole, since the op before it writes only a diagonal.
func.func @main(%a0: tensor<31x4x13xf32>) -> (tensor<1x31x4x13x4xf32>) {
  %v1 = tensor.expand_shape %a0 [[0, 1], [2], [3]] output_shape [1, 31, 4, 13] : tensor<31x4x13xf32> into tensor<1x31x4x13xf32>
  %v2 = tensor.empty() : tensor<1x31x4x13xf32>
  %v3 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}  outs(%v2 : tensor<1x31x4x13xf32>) {
  ^bb0(%o0: f32):
    %x = linalg.index 1 : index
    %y = arith.index_cast %x : index to i64
    %f = arith.sitofp %y : i64 to f32
    %r = arith.addf %f, %f : f32
    linalg.yield %r : f32
  } -> (tensor<1x31x4x13xf32>)
  %v4 = tensor.empty() : tensor<1x31x4x13x1xf32>
  %v5 = linalg.broadcast  ins(%v3 : tensor<1x31x4x13xf32>) outs(%v4 : tensor<1x31x4x13x1xf32>) dimensions = [4]
  %v6 = tensor.collapse_shape %v5 [[0], [1], [2, 3], [4]] : tensor<1x31x4x13x1xf32> into tensor<1x31x52x1xf32>
  %v7 = tensor.empty() : tensor<1x31x4x13x4xf32>
  %v8 = arith.constant 0.0 : f32
  %v9 = linalg.fill ins(%v8 : f32) outs(%v7 : tensor<1x31x4x13x4xf32>) -> tensor<1x31x4x13x4xf32>
  %v10 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3, d2)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%v1 : tensor<1x31x4x13xf32>) outs(%v9 : tensor<1x31x4x13x4xf32>) {
  ^bb0(%i0: f32, %o0: f32):
    linalg.yield %i0 : f32
  } -> (tensor<1x31x4x13x4xf32>)
  %v11 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%v10 : tensor<1x31x4x13x4xf32>) outs(%v7 : tensor<1x31x4x13x4xf32>) {
  ^bb0(%i0: f32, %o0: f32):
    %x = linalg.index 3 : index
    %y = arith.index_cast %x : index to i64
    %f = arith.sitofp %y : i64 to f32
    %r = arith.addf %i0, %f : f32
    linalg.yield %r : f32
  } -> (tensor<1x31x4x13x4xf32>)
  return %v11 : tensor<1x31x4x13x4xf32>
}
