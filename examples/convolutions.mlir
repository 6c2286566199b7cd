// Two 3 x 3 convolutions with a ReLU between them. Each row of the result needs three of the ReLU.
func.func @main(%image: tensor<1x8x258x66xf32>, %first: tensor<16x8x3x3xf32>, %second: tensor<8x16x3x3xf32>) -> tensor<1x8x254x62xf32> {
  %zero = arith.constant 0.0 : f32
  %wide = tensor.empty() : tensor<1x16x256x64xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%wide : tensor<1x16x256x64xf32>) -> tensor<1x16x256x64xf32>
  %hidden = linalg.conv_2d_nchw_fchw ins(%image, %first : tensor<1x8x258x66xf32>, tensor<16x8x3x3xf32>) outs(%zeros : tensor<1x16x256x64xf32>) -> tensor<1x16x256x64xf32>
  %relu = linalg.max ins(%hidden, %zeros : tensor<1x16x256x64xf32>, tensor<1x16x256x64xf32>) outs(%wide : tensor<1x16x256x64xf32>) -> tensor<1x16x256x64xf32>
  %narrow = tensor.empty() : tensor<1x8x254x62xf32>
  %start = linalg.fill ins(%zero : f32) outs(%narrow : tensor<1x8x254x62xf32>) -> tensor<1x8x254x62xf32>
  %result = linalg.conv_2d_nchw_fchw ins(%relu, %second : tensor<1x16x256x64xf32>, tensor<8x16x3x3xf32>) outs(%start : tensor<1x8x254x62xf32>) -> tensor<1x8x254x62xf32>
  func.return %result : tensor<1x8x254x62xf32>
}
