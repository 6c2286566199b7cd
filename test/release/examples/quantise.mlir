// Quantises a weight to i8 in groups of 128, each with a scale of its own.
func.func @quantise(%w: tensor<512x2048xf16>) -> (tensor<*xi8>, tensor<*xf32>) {
  %wide = tile.cast %w {tile.shape = array<i64: 64, 512>} : (tensor<512x2048xf16>) -> tensor<*xf32>
  %groups = tile.reshape %wide : tensor<*xf32> -> tensor<?x128xf32>
  %size = tile.abs %groups {tile.shape = array<i64: 512>} : (tensor<?x128xf32>) -> tensor<*xf32>
  %scale = tile.reduce_max %size {axes = array<i64: -1>, keepdims = true, tile.shape = array<i64: 512>} : (tensor<*xf32>) -> tensor<*xf32>
  %unit = tile.div %groups, %scale {tile.shape = array<i64: 512>} : (tensor<?x128xf32>, tensor<*xf32>) -> tensor<*xf32>
  %steps = tile.muls %unit {scalar = 127.0, tile.shape = array<i64: 512>} : (tensor<*xf32>) -> tensor<*xf32>
  %rows = tile.reshape %steps : tensor<*xf32> -> tensor<512x?xf32>
  %q = tile.cast %rows {tile.shape = array<i64: 100, 1024>} : (tensor<512x?xf32>) -> tensor<*xi8>
  func.return %q, %scale : tensor<*xi8>, tensor<*xf32>
}
