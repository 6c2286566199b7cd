// Producers of 3 rows and consumers of 2: a consumer may read parts of two producers.
// The default rule splits only some of these views. Exact mode splits them all.
func.func @ragged(%a: tensor<3x8xf32>, %b: tensor<3x8xf32>, %c: tensor<2x8xf32>)
    -> (tensor<2x2x4xf32>, tensor<2x2x4xf32>, tensor<2x2x4xf32>, tensor<2x2x4xf32>) {
  %0 = tensor.empty() : tensor<8x8xf32>
  %1 = tile.assemble %a into %0 at [0, 0] : tensor<3x8xf32> into tensor<8x8xf32>
  %2 = tile.assemble %b into %1 at [3, 0] : tensor<3x8xf32> into tensor<8x8xf32>
  %3 = tile.assemble %c into %2 at [6, 0] : tensor<2x8xf32> into tensor<8x8xf32>
  %4 = tile.reshape %3 : tensor<8x8xf32> -> tensor<8x2x4xf32>
  %w = tile.view %4 at [0, 0, 0] : tensor<8x2x4xf32> -> tensor<2x2x4xf32>
  %x = tile.view %4 at [2, 0, 0] : tensor<8x2x4xf32> -> tensor<2x2x4xf32>
  %y = tile.view %4 at [4, 0, 0] : tensor<8x2x4xf32> -> tensor<2x2x4xf32>
  %z = tile.view %4 at [6, 0, 0] : tensor<8x2x4xf32> -> tensor<2x2x4xf32>
  func.return %w, %x, %y, %z
      : tensor<2x2x4xf32>, tensor<2x2x4xf32>, tensor<2x2x4xf32>, tensor<2x2x4xf32>
}
