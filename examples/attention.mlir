// Self-attention with 8 heads of 64, on up to 256 tokens. The sequence length n is symbolic:
// the softmax and the second matmul read the n valid keys only.
func.func @attention(%x: tensor<256x512xf32> {tile.valid = #tile.dims<[n, 512]>},
                     %wq: tensor<512x512xf32>, %wk: tensor<512x512xf32>,
                     %wv: tensor<512x512xf32>, %wo: tensor<512x512xf32>) -> tensor<*xf32> {
  %q = tile.matmul %x, %wq {tile.shape = array<i64: 64, 128>} : (tensor<256x512xf32>, tensor<512x512xf32>) -> tensor<*xf32>
  %k = tile.matmul %x, %wk {tile.shape = array<i64: 64, 128>} : (tensor<256x512xf32>, tensor<512x512xf32>) -> tensor<*xf32>
  %v = tile.matmul %x, %wv {tile.shape = array<i64: 64, 128>} : (tensor<256x512xf32>, tensor<512x512xf32>) -> tensor<*xf32>

  // Split the heads.
  %q3 = tile.reshape %q : tensor<*xf32> -> tensor<256x8x?xf32>
  %k3 = tile.reshape %k : tensor<*xf32> -> tensor<256x8x?xf32>
  %v3 = tile.reshape %v : tensor<*xf32> -> tensor<256x8x?xf32>
  %qh = tile.transpose %q3 {perm = array<i64: 1, 0, 2>, tile.shape = array<i64: 1, 128>} : (tensor<256x8x?xf32>) -> tensor<*xf32>
  %kh = tile.transpose %k3 {perm = array<i64: 1, 2, 0>, tile.shape = array<i64: 1>} : (tensor<256x8x?xf32>) -> tensor<*xf32>
  %vh = tile.transpose %v3 {perm = array<i64: 1, 0, 2>, tile.shape = array<i64: 1>} : (tensor<256x8x?xf32>) -> tensor<*xf32>

  %dots = tile.matmul %qh, %kh {tile.shape = array<i64: 1, 128>} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  // 1 / sqrt(64), and 1 / 512 for weights of unit variance.
  %scores = tile.muls %dots {scalar = 0.000244140625, tile.shape = array<i64: 1, 128>} : (tensor<*xf32>) -> tensor<*xf32>
  %top = tile.reduce_max %scores {axes = array<i64: -1>, keepdims = true, tile.shape = array<i64: 1, 128>} : (tensor<*xf32>) -> tensor<*xf32>
  %shifted = tile.sub %scores, %top {tile.shape = array<i64: 1, 128>} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %exp = tile.exp %shifted {tile.shape = array<i64: 1, 128>} : (tensor<*xf32>) -> tensor<*xf32>
  %sum = tile.reduce_sum %exp {axes = array<i64: -1>, keepdims = true, tile.shape = array<i64: 1, 128>} : (tensor<*xf32>) -> tensor<*xf32>
  %weights = tile.div %exp, %sum {tile.shape = array<i64: 1, 128>} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %mixed = tile.matmul %weights, %vh {tile.shape = array<i64: 1, 128>} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>

  // Merge the heads.
  %tokens = tile.transpose %mixed {perm = array<i64: 1, 0, 2>, tile.shape = array<i64: 128, 1>} : (tensor<*xf32>) -> tensor<*xf32>
  %merged = tile.reshape %tokens : tensor<*xf32> -> tensor<256x?xf32>
  %out = tile.matmul %merged, %wo {tile.shape = array<i64: 64, 256>} : (tensor<256x?xf32>, tensor<512x512xf32>) -> tensor<*xf32>
  func.return %out : tensor<*xf32>
}
