// The kinds of linalg op that models are made of, on small tensors.
#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func @kernels(%x: tensor<1x2x9x8xf32>, %w: tensor<3x2x3x2xf32>, %a: tensor<5x7xf32>, %b: tensor<4x7xf32>, %k: tensor<5xi32>, %d: tensor<?x6xf32>)
    -> (tensor<1x3x5x8xf32>, tensor<1x2x4x4xf32>, tensor<5x4xf32>, tensor<5xf32>, tensor<5xi64>, tensor<5x7xf32>, tensor<9x7xf32>, tensor<11xf32>, tensor<f32>, tensor<?x6xf32>) {
  %zero = arith.constant 0.0 : f32
  %low = arith.constant 0xFF800000 : f32
  %none = arith.constant 0 : i64
  %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^bb0(%i: index, %j: index, %y: index, %z: index):
    tensor.yield %zero : f32
  } : tensor<1x2x9x8xf32> to tensor<1x2x11x10xf32>
  %biases = arith.constant dense<[1.0, -2.0, 0.5]> : tensor<3xf32>
  %0 = tensor.empty() : tensor<1x3x5x8xf32>
  %bias = linalg.broadcast ins(%biases : tensor<3xf32>) outs(%0 : tensor<1x3x5x8xf32>) dimensions = [0, 2, 3]
  %conv = linalg.conv_2d_nchw_fchw {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}
      ins(%padded, %w : tensor<1x2x11x10xf32>, tensor<3x2x3x2xf32>) outs(%bias : tensor<1x3x5x8xf32>) -> tensor<1x3x5x8xf32>

  %window = tensor.empty() : tensor<2x2xf32>
  %1 = tensor.empty() : tensor<1x2x4x4xf32>
  %2 = linalg.fill ins(%low : f32) outs(%1 : tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  %pool = linalg.pooling_nchw_max {strides = dense<2> : tensor<2xi64>}
      ins(%x, %window : tensor<1x2x9x8xf32>, tensor<2x2xf32>) outs(%2 : tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>

  %3 = tensor.empty() : tensor<7x4xf32>
  %bt = linalg.transpose ins(%b : tensor<4x7xf32>) outs(%3 : tensor<7x4xf32>) permutation = [1, 0]
  %4 = tensor.empty() : tensor<5x4xf32>
  %5 = linalg.fill ins(%zero : f32) outs(%4 : tensor<5x4xf32>) -> tensor<5x4xf32>
  %product = linalg.matmul ins(%a, %bt : tensor<5x7xf32>, tensor<7x4xf32>) outs(%5 : tensor<5x4xf32>) -> tensor<5x4xf32>

  %6 = tensor.empty() : tensor<5xf32>
  %7 = linalg.fill ins(%low : f32) outs(%6 : tensor<5xf32>) -> tensor<5xf32>
  %8 = tensor.empty() : tensor<5xi64>
  %9 = linalg.fill ins(%none : i64) outs(%8 : tensor<5xi64>) -> tensor<5xi64>
  %most:2 = linalg.generic {indexing_maps = [#id, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%a : tensor<5x7xf32>) outs(%7, %9 : tensor<5xf32>, tensor<5xi64>) {
  ^bb0(%in: f32, %best: f32, %where: i64):
    %j = linalg.index 1 : index
    %place = arith.index_cast %j : index to i64
    %larger = arith.maximumf %in, %best : f32
    %wins = arith.cmpf ogt, %in, %best : f32
    %chosen = arith.select %wins, %place, %where : i64
    linalg.yield %larger, %chosen : f32, i64
  } -> (tensor<5xf32>, tensor<5xi64>)

  // Rows of %b at data, below the diagonal, and %a upside down above it.
  %10 = tensor.empty() : tensor<5x7xf32>
  %gathered = linalg.generic {indexing_maps = [#row, affine_map<(i, j) -> (i, 6 - j)>, #id], iterator_types = ["parallel", "parallel"]}
      ins(%k, %a : tensor<5xi32>, tensor<5x7xf32>) outs(%10 : tensor<5x7xf32>) {
  ^bb0(%key: i32, %in: f32, %out: f32):
    %three = arith.constant 3 : i32
    %bits = arith.andi %key, %three : i32
    %at = arith.index_cast %bits : i32 to index
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %read = tensor.extract %b[%at, %j] : tensor<4x7xf32>
    %below = arith.cmpi sge, %i, %j : index
    %either = arith.select %below, %read, %in : f32
    linalg.yield %either : f32
  } -> tensor<5x7xf32>

  %joined = tensor.concat dim(0) %gathered, %b : (tensor<5x7xf32>, tensor<4x7xf32>) -> tensor<9x7xf32>
  %waves = math.sin %joined : tensor<9x7xf32>

  // Sums along the diagonals, so several iterations write each element.
  %11 = arith.constant dense<0.0> : tensor<11xf32>
  %diagonals = linalg.generic {indexing_maps = [#id, affine_map<(i, j) -> (i + j)>], iterator_types = ["reduction", "reduction"]}
      ins(%a : tensor<5x7xf32>) outs(%11 : tensor<11xf32>) {
  ^bb0(%in: f32, %out: f32):
    %sum = arith.addf %in, %out : f32
    linalg.yield %sum : f32
  } -> tensor<11xf32>

  %12 = tensor.from_elements %zero : tensor<f32>
  %total = linalg.reduce { arith.addf } ins(%waves : tensor<9x7xf32>) outs(%12 : tensor<f32>) dimensions = [0, 1]
  %squares = linalg.map { arith.mulf } ins(%d, %d : tensor<?x6xf32>, tensor<?x6xf32>) outs(%d : tensor<?x6xf32>)
  func.return %conv, %pool, %product, %most#0, %most#1, %gathered, %waves, %diagonals, %total, %squares
      : tensor<1x3x5x8xf32>, tensor<1x2x4x4xf32>, tensor<5x4xf32>, tensor<5xf32>, tensor<5xi64>, tensor<5x7xf32>, tensor<9x7xf32>, tensor<11xf32>, tensor<f32>, tensor<?x6xf32>
}
