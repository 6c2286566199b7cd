// A padded 3 x 3 convolution with a bias, as the export from PyTorch writes it.
builtin.module {
  func.func @main(%inputs: tensor<4x64x56x56xf32>, %weight: tensor<64x64x3x3xf32>, %bias: tensor<64xf32>) -> tensor<4x64x56x56xf32> {
    %0 = tensor.empty() : tensor<4x64x58x58xf32>
    %1 = arith.constant 0.000000e+00 : f32
    %2 = linalg.fill ins(%1 : f32) outs(%0 : tensor<4x64x58x58xf32>) -> tensor<4x64x58x58xf32>
    %3 = tensor.insert_slice %inputs into %2[0, 0, 1, 1] [4, 64, 56, 56] [1, 1, 1, 1] : tensor<4x64x56x56xf32> into tensor<4x64x58x58xf32>
    %4 = tensor.empty() : tensor<4x64x56x56xf32>
    %5 = arith.constant 0.000000e+00 : f32
    %6 = linalg.fill ins(%5 : f32) outs(%4 : tensor<4x64x56x56xf32>) -> tensor<4x64x56x56xf32>
    %7 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4, d5, d6) -> (d1, d4, d5, d6)>, affine_map<(d0, d1, d2, d3, d4, d5, d6) -> (d0, d4, d2 + d5, d3 + d6)>, affine_map<(d0, d1, d2, d3, d4, d5, d6) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]} ins(%weight, %3 : tensor<64x64x3x3xf32>, tensor<4x64x58x58xf32>) outs(%6 : tensor<4x64x56x56xf32>) {
    ^bb0(%8: f32, %9: f32, %10: f32):
      %11 = arith.mulf %8, %9 : f32
      %12 = arith.addf %10, %11 : f32
      linalg.yield %12 : f32
    } -> tensor<4x64x56x56xf32>
    %13 = tensor.empty() : tensor<4x64x56x56xf32>
    %14 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d1)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%7, %bias : tensor<4x64x56x56xf32>, tensor<64xf32>) outs(%13 : tensor<4x64x56x56xf32>) {
    ^bb0(%15: f32, %16: f32, %17: f32):
      %18 = arith.addf %15, %16 : f32
      linalg.yield %18 : f32
    } -> tensor<4x64x56x56xf32>
    func.return %14 : tensor<4x64x56x56xf32>
  }
}
