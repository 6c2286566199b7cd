builtin.module {
  func.func @quantise(%w: tensor<512x2048xf16>) -> (tensor<512x2048xi8>, tensor<8192x1xf32>) {
    %0 = tensor.empty() : tensor<512x2048xf32>
    %wide = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%w : tensor<512x2048xf16>) outs(%0 : tensor<512x2048xf32>) {
    ^bb0(%1: f16, %2: f32):
      %3 = arith.extf %1 : f16 to f32
      linalg.yield %3 : f32
    } -> tensor<512x2048xf32>
    %4 = arith.constant dense<[8192, 128]> : tensor<2xi64>
    %groups = tensor.reshape %wide(%4) : (tensor<512x2048xf32>, tensor<2xi64>) -> tensor<8192x128xf32>
    %5 = tensor.empty() : tensor<8192x128xf32>
    %size = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%groups : tensor<8192x128xf32>) outs(%5 : tensor<8192x128xf32>) {
    ^bb0(%6: f32, %7: f32):
      %8 = math.absf %6 : f32
      linalg.yield %8 : f32
    } -> tensor<8192x128xf32>
    %9 = tensor.empty() : tensor<8192x1xf32>
    %10 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%9 : tensor<8192x1xf32>) {
    ^bb0(%11: f32):
      %12 = arith.constant 0xff800000 : f32
      linalg.yield %12 : f32
    } -> tensor<8192x1xf32>
    %scale = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%size : tensor<8192x128xf32>) outs(%10 : tensor<8192x1xf32>) {
    ^bb0(%13: f32, %14: f32):
      %15 = arith.maximumf %14, %13 : f32
      linalg.yield %15 : f32
    } -> tensor<8192x1xf32>
    %16 = tensor.empty() : tensor<8192x128xf32>
    %unit = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, 0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%groups, %scale : tensor<8192x128xf32>, tensor<8192x1xf32>) outs(%16 : tensor<8192x128xf32>) {
    ^bb0(%17: f32, %18: f32, %19: f32):
      %20 = arith.divf %17, %18 : f32
      linalg.yield %20 : f32
    } -> tensor<8192x128xf32>
    %21 = tensor.empty() : tensor<8192x128xf32>
    %steps = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%unit : tensor<8192x128xf32>) outs(%21 : tensor<8192x128xf32>) {
    ^bb0(%22: f32, %23: f32):
      %24 = arith.constant 1.270000e+02 : f32
      %25 = arith.mulf %22, %24 : f32
      linalg.yield %25 : f32
    } -> tensor<8192x128xf32>
    %26 = arith.constant dense<[512, 2048]> : tensor<2xi64>
    %rows = tensor.reshape %steps(%26) : (tensor<8192x128xf32>, tensor<2xi64>) -> tensor<512x2048xf32>
    %27 = tensor.empty() : tensor<512x2048xi8>
    %q = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%rows : tensor<512x2048xf32>) outs(%27 : tensor<512x2048xi8>) {
    ^bb0(%28: f32, %29: i8):
      %30 = arith.fptosi %28 : f32 to i64
      %31 = arith.trunci %30 : i64 to i8
      linalg.yield %31 : i8
    } -> tensor<512x2048xi8>
    func.return %q, %scale : tensor<512x2048xi8>, tensor<8192x1xf32>
  }
}
