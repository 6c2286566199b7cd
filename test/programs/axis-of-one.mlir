// Only the op's other operand tells that the second `?` axis is 1.
#id = affine_map<(i, j, k) -> (i, j, k)>
func.func @main(%x: tensor<?x?x8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?x8xf32>
  %0 = tensor.empty(%rows) : tensor<?x1x8xf32>
  %negated = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%x : tensor<?x?x8xf32>) outs(%0 : tensor<?x1x8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %1 = arith.negf %in : f32
    linalg.yield %1 : f32
  } -> tensor<?x1x8xf32>
  %flat = tensor.collapse_shape %negated [[0, 1], [2]] : tensor<?x1x8xf32> into tensor<?x8xf32>
  %2 = tensor.empty(%rows) : tensor<?x8xf32>
  %3 = linalg.abs ins(%flat : tensor<?x8xf32>) outs(%2 : tensor<?x8xf32>) -> tensor<?x8xf32>
  func.return %3 : tensor<?x8xf32>
}
