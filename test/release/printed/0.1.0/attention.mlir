builtin.module {
  func.func @attention(%x: tensor<256x512xf32> {tile.valid = #tile.dims<[n, 512]>}, %wq: tensor<512x512xf32>, %wk: tensor<512x512xf32>, %wv: tensor<512x512xf32>, %wo: tensor<512x512xf32>) -> tensor<256x512xf32> {
    %q = tile.matmul %x, %wq {tile.shape = array<i64: 64, 128>} : (tensor<256x512xf32>, tensor<512x512xf32>) -> tensor<256x512xf32>
    %k = tile.matmul %x, %wk {tile.shape = array<i64: 64, 128>} : (tensor<256x512xf32>, tensor<512x512xf32>) -> tensor<256x512xf32>
    %v = tile.matmul %x, %wv {tile.shape = array<i64: 64, 128>} : (tensor<256x512xf32>, tensor<512x512xf32>) -> tensor<256x512xf32>
    %q3 = tile.reshape %q : tensor<256x512xf32> -> tensor<256x8x64xf32>
    %k3 = tile.reshape %k : tensor<256x512xf32> -> tensor<256x8x64xf32>
    %v3 = tile.reshape %v : tensor<256x512xf32> -> tensor<256x8x64xf32>
    %qh = tile.transpose %q3 {tile.shape = array<i64: 1, 128>, perm = array<i64: 1, 0, 2>} : (tensor<256x8x64xf32>) -> tensor<8x256x64xf32>
    %kh = tile.transpose %k3 {tile.shape = array<i64: 1>, perm = array<i64: 1, 2, 0>} : (tensor<256x8x64xf32>) -> tensor<8x64x256xf32>
    %vh = tile.transpose %v3 {tile.shape = array<i64: 1>, perm = array<i64: 1, 0, 2>} : (tensor<256x8x64xf32>) -> tensor<8x256x64xf32>
    %dots = tile.matmul %qh, %kh {tile.shape = array<i64: 1, 128>} : (tensor<8x256x64xf32>, tensor<8x64x256xf32>) -> tensor<8x256x256xf32>
    %scores = tile.muls %dots {tile.shape = array<i64: 1, 128>, scalar = 0.000244140625 : f64} : (tensor<8x256x256xf32>) -> tensor<8x256x256xf32>
    %top = tile.reduce_max %scores {tile.shape = array<i64: 1, 128>, axes = array<i64: -1>, keepdims = true} : (tensor<8x256x256xf32>) -> tensor<8x256x1xf32>
    %shifted = tile.sub %scores, %top {tile.shape = array<i64: 1, 128>} : (tensor<8x256x256xf32>, tensor<8x256x1xf32>) -> tensor<8x256x256xf32>
    %exp = tile.exp %shifted {tile.shape = array<i64: 1, 128>} : (tensor<8x256x256xf32>) -> tensor<8x256x256xf32>
    %sum = tile.reduce_sum %exp {tile.shape = array<i64: 1, 128>, axes = array<i64: -1>, keepdims = true} : (tensor<8x256x256xf32>) -> tensor<8x256x1xf32>
    %weights = tile.div %exp, %sum {tile.shape = array<i64: 1, 128>} : (tensor<8x256x256xf32>, tensor<8x256x1xf32>) -> tensor<8x256x256xf32>
    %mixed = tile.matmul %weights, %vh {tile.shape = array<i64: 1, 128>} : (tensor<8x256x256xf32>, tensor<8x256x64xf32>) -> tensor<8x256x64xf32>
    %tokens = tile.transpose %mixed {tile.shape = array<i64: 128, 1>, perm = array<i64: 1, 0, 2>} : (tensor<8x256x64xf32>) -> tensor<256x8x64xf32>
    %merged = tile.reshape %tokens : tensor<256x8x64xf32> -> tensor<256x512xf32>
    %out = tile.matmul %merged, %wo {tile.shape = array<i64: 64, 256>} : (tensor<256x512xf32>, tensor<512x512xf32>) -> tensor<256x512xf32>
    func.return %out : tensor<256x512xf32>
  }
}
