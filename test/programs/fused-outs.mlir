// exp(2x), reversed. The reversal stays whole, and its outs is a tensor that is fused away.
func.func @main(%x: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %empty = tensor.empty() : tensor<16x16xf32>
  %exp = linalg.exp ins(%x : tensor<16x16xf32>) outs(%empty : tensor<16x16xf32>) -> tensor<16x16xf32>
  %squared = linalg.mul ins(%exp, %exp : tensor<16x16xf32>, tensor<16x16xf32>) outs(%empty : tensor<16x16xf32>) -> tensor<16x16xf32>
  %reversed = linalg.generic {indexing_maps = [affine_map<(i, j) -> (15 - i, 15 - j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%squared : tensor<16x16xf32>) outs(%exp : tensor<16x16xf32>) {
  ^bb0(%element: f32, %unread: f32):
    linalg.yield %element : f32
  } -> tensor<16x16xf32>
  return %reversed : tensor<16x16xf32>
}
