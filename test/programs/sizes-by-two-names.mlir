// 2x, flattened. The first op has two results, whose sizes go by different names.
#same = affine_map<(i, j) -> (i, j)>
func.func @main(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> tensor<?xf32> {
  %copy, %negated = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<?x?xf32>) outs(%y, %x : tensor<?x?xf32>, tensor<?x?xf32>) {
  ^bb0(%element: f32, %unread: f32, %unread_too: f32):
    %0 = arith.negf %element : f32
    linalg.yield %element, %0 : f32, f32
  } -> (tensor<?x?xf32>, tensor<?x?xf32>)
  %doubled = arith.addf %negated, %negated : tensor<?x?xf32>
  %flat = tensor.collapse_shape %doubled [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
  %result = arith.negf %flat : tensor<?xf32>
  return %result : tensor<?xf32>
}
