// Two producer tiles, a reshape into heads, and two consumer tiles. Each consumer needs one
// producer, yet waits for both. The number of tokens n is known only at run time.
func.func @heads(%a: tensor<4x16xf32> {tile.valid = #tile.dims<[n, 16]>},
                 %b: tensor<4x16xf32> {tile.valid = #tile.dims<[n, 16]>})
    -> (tensor<4x2x8xf32>, tensor<4x2x8xf32>) {
  %0 = tensor.empty() : tensor<4x32xf32>
  %1 = tile.assemble %a into %0 at [0, 0] : tensor<4x16xf32> into tensor<4x32xf32>
  %2 = tile.assemble %b into %1 at [0, 16] : tensor<4x16xf32> into tensor<4x32xf32>
  %3 = tile.reshape %2 : tensor<4x32xf32> -> tensor<4x4x8xf32>
  %low = tile.view %3 at [0, 0, 0] : tensor<4x4x8xf32> -> tensor<4x2x8xf32>
  %high = tile.view %3 at [0, 2, 0] : tensor<4x4x8xf32> -> tensor<4x2x8xf32>
  func.return %low, %high : tensor<4x2x8xf32>, tensor<4x2x8xf32>
}
