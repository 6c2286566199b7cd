// Rotary embedding of 128 tokens with 32 heads of 128: each pair of neighbours turns by an angle.
func.func @rotary(%x: tensor<128x4096xbf16>, %cos: tensor<128x1x64x1xf32>, %sin: tensor<128x1x64x1xf32>)
    -> tensor<*xbf16> {
  %wide = tile.cast %x {tile.shape = array<i64: 32, 1024>} : (tensor<128x4096xbf16>) -> tensor<*xf32>
  %pairs = tile.reshape %wide : tensor<*xf32> -> tensor<128x32x?x2xf32>
  %even = tile.view %pairs at [0, 0, 0, 0] : tensor<128x32x?x2xf32> -> tensor<128x32x64x1xf32>
  %odd = tile.view %pairs at [0, 0, 0, 1] : tensor<128x32x?x2xf32> -> tensor<128x32x64x1xf32>

  %ec = tile.mul %even, %cos {tile.shape = array<i64: 32, 16>} : (tensor<128x32x64x1xf32>, tensor<128x1x64x1xf32>) -> tensor<*xf32>
  %es = tile.mul %even, %sin {tile.shape = array<i64: 32, 16>} : (tensor<128x32x64x1xf32>, tensor<128x1x64x1xf32>) -> tensor<*xf32>
  %oc = tile.mul %odd, %cos {tile.shape = array<i64: 32, 16>} : (tensor<128x32x64x1xf32>, tensor<128x1x64x1xf32>) -> tensor<*xf32>
  %os = tile.mul %odd, %sin {tile.shape = array<i64: 32, 16>} : (tensor<128x32x64x1xf32>, tensor<128x1x64x1xf32>) -> tensor<*xf32>
  %first = tile.sub %ec, %os {tile.shape = array<i64: 32, 16>} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %second = tile.add %es, %oc {tile.shape = array<i64: 32, 16>} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>

  %turned = tile.concat %first, %second {axis = -1, tile.shape = array<i64: 32, 16>} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %rows = tile.reshape %turned : tensor<*xf32> -> tensor<128x?xf32>
  %out = tile.cast %rows {tile.shape = array<i64: 48, 1024>} : (tensor<128x?xf32>) -> tensor<*xbf16>
  func.return %out : tensor<*xbf16>
}
