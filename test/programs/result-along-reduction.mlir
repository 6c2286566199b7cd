// x + x, beside sums that nobody uses. The axis that the sums reduce indexes the first result.
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func @main(%x: tensor<8x?xf32>) -> tensor<8x?xf32> {
  %c1 = arith.constant 1 : index
  %width = tensor.dim %x, %c1 : tensor<8x?xf32>
  %start = arith.constant dense<0.0> : tensor<8xf32>
  %empty = tensor.empty(%width) : tensor<8x?xf32>
  %doubled, %sums = linalg.generic {indexing_maps = [#all, #all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<8x?xf32>) outs(%empty, %start : tensor<8x?xf32>, tensor<8xf32>) {
  ^bb0(%element: f32, %unread: f32, %sum: f32):
    %0 = arith.addf %element, %element : f32
    %1 = arith.addf %element, %sum : f32
    linalg.yield %0, %1 : f32, f32
  } -> (tensor<8x?xf32>, tensor<8xf32>)
  return %doubled : tensor<8x?xf32>
}
