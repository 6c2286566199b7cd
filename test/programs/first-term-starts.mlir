// The sum of each pair of rows. A row sum starts from its first term, so its outs is empty.
func.func @main(%x: tensor<32x?xf32>) -> tensor<32x32xf32> {
  %c0 = arith.constant 0 : index
  %empty = tensor.empty() : tensor<32xf32>
  %sums = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<32x?xf32>) outs(%empty : tensor<32xf32>) {
  ^bb0(%term: f32, %sum: f32):
    %j = linalg.index 1 : index
    %is_first = arith.cmpi eq, %j, %c0 : index
    %0 = arith.addf %sum, %term : f32
    %1 = arith.select %is_first, %term, %0 : f32
    linalg.yield %1 : f32
  } -> tensor<32xf32>
  %square = tensor.empty() : tensor<32x32xf32>
  %rows = linalg.broadcast ins(%sums : tensor<32xf32>) outs(%square : tensor<32x32xf32>) dimensions = [0]
  %columns = linalg.broadcast ins(%sums : tensor<32xf32>) outs(%square : tensor<32x32xf32>) dimensions = [1]
  %pairs = arith.addf %rows, %columns : tensor<32x32xf32>
  return %pairs : tensor<32x32xf32>
}
