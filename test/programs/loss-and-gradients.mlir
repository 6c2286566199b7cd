// A mean loss and two gradients, which all sum over the rows of one activation.
func.func @main(%x: tensor<2000x32xf32>, %w: tensor<32x64xf32>, %rows: tensor<f32>) -> (tensor<f32>, tensor<32x64xf32>, tensor<64xf32>) {
  %zero = arith.constant 0.0 : f32
  %0 = tensor.empty() : tensor<2000x64xf32>
  %1 = linalg.fill ins(%zero : f32) outs(%0 : tensor<2000x64xf32>) -> tensor<2000x64xf32>
  %error = linalg.matmul ins(%x, %w : tensor<2000x32xf32>, tensor<32x64xf32>) outs(%1 : tensor<2000x64xf32>) -> tensor<2000x64xf32>
  %squares = linalg.square ins(%error : tensor<2000x64xf32>) outs(%0 : tensor<2000x64xf32>) -> tensor<2000x64xf32>
  %2 = tensor.empty() : tensor<f32>
  %3 = linalg.fill ins(%zero : f32) outs(%2 : tensor<f32>) -> tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%squares : tensor<2000x64xf32>) outs(%3 : tensor<f32>) dimensions = [0, 1]
  %loss = linalg.div ins(%sum, %rows : tensor<f32>, tensor<f32>) outs(%2 : tensor<f32>) -> tensor<f32>
  %4 = tensor.empty() : tensor<32x2000xf32>
  %columns = linalg.transpose ins(%x : tensor<2000x32xf32>) outs(%4 : tensor<32x2000xf32>) permutation = [1, 0]
  %5 = tensor.empty() : tensor<32x64xf32>
  %6 = linalg.fill ins(%zero : f32) outs(%5 : tensor<32x64xf32>) -> tensor<32x64xf32>
  %weights = linalg.matmul ins(%columns, %error : tensor<32x2000xf32>, tensor<2000x64xf32>) outs(%6 : tensor<32x64xf32>) -> tensor<32x64xf32>
  %7 = tensor.empty() : tensor<64xf32>
  %8 = linalg.fill ins(%zero : f32) outs(%7 : tensor<64xf32>) -> tensor<64xf32>
  %biases = linalg.reduce { arith.addf } ins(%error : tensor<2000x64xf32>) outs(%8 : tensor<64xf32>) dimensions = [0]
  func.return %loss, %weights, %biases : tensor<f32>, tensor<32x64xf32>, tensor<64xf32>
}
