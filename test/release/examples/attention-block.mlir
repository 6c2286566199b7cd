#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d0, 0)>
#map2 = affine_map<(d0, d1) -> (d1)>
#map3 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map4 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map5 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
module {
  func.func @main(%arg0: tensor<512x256xf32>, %arg1: tensor<256xf32>, %arg2: tensor<256x256xf32>, %arg3: tensor<256x256xf32>, %arg4: tensor<256x256xf32>, %arg5: tensor<256x256xf32>) -> tensor<512x256xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %c0_i64 = arith.constant 0 : i64
    %cst_0 = arith.constant 0xFF800000 : f32
    %cst_1 = arith.constant 2.560000e+02 : f32
    %cst_2 = arith.constant 1.250000e-01 : f32
    %0 = tensor.empty() : tensor<512x256xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %arg0 : tensor<512x256xf32>, tensor<512x256xf32>) outs(%0 : tensor<512x256xf32>) {
    ^bb0(%in: f32, %in_13: f32, %out: f32):
      %36 = arith.mulf %in, %in_13 : f32
      linalg.yield %36 : f32
    } -> tensor<512x256xf32>
    %2 = tensor.empty() : tensor<512x1xf32>
    %3 = linalg.fill ins(%cst : f32) outs(%2 : tensor<512x1xf32>) -> tensor<512x1xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%1 : tensor<512x256xf32>) outs(%3 : tensor<512x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %36 = arith.addf %in, %out : f32
      linalg.yield %36 : f32
    } -> tensor<512x1xf32>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%4 : tensor<512x1xf32>) outs(%2 : tensor<512x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %36 = arith.divf %in, %cst_1 : f32
      linalg.yield %36 : f32
    } -> tensor<512x1xf32>
    %6 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%5 : tensor<512x1xf32>) outs(%2 : tensor<512x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %36 = math.rsqrt %in : f32
      linalg.yield %36 : f32
    } -> tensor<512x1xf32>
    %7 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %6 : tensor<512x256xf32>, tensor<512x1xf32>) outs(%0 : tensor<512x256xf32>) {
    ^bb0(%in: f32, %in_13: f32, %out: f32):
      %36 = arith.mulf %in, %in_13 : f32
      linalg.yield %36 : f32
    } -> tensor<512x256xf32>
    %8 = linalg.generic {indexing_maps = [#map, #map2, #map], iterator_types = ["parallel", "parallel"]} ins(%7, %arg1 : tensor<512x256xf32>, tensor<256xf32>) outs(%0 : tensor<512x256xf32>) {
    ^bb0(%in: f32, %in_13: f32, %out: f32):
      %36 = arith.mulf %in, %in_13 : f32
      linalg.yield %36 : f32
    } -> tensor<512x256xf32>
    %9 = tensor.empty() : tensor<256x256xf32>
    %transposed = linalg.transpose ins(%arg2 : tensor<256x256xf32>) outs(%9 : tensor<256x256xf32>) permutation = [1, 0] 
    %10 = linalg.fill ins(%cst : f32) outs(%0 : tensor<512x256xf32>) -> tensor<512x256xf32>
    %11 = linalg.matmul ins(%8, %transposed : tensor<512x256xf32>, tensor<256x256xf32>) outs(%10 : tensor<512x256xf32>) -> tensor<512x256xf32>
    %expanded = tensor.expand_shape %11 [[0], [1, 2]] output_shape [512, 4, 64] : tensor<512x256xf32> into tensor<512x4x64xf32>
    %12 = tensor.empty() : tensor<4x512x64xf32>
    %transposed_3 = linalg.transpose ins(%expanded : tensor<512x4x64xf32>) outs(%12 : tensor<4x512x64xf32>) permutation = [1, 0, 2] 
    %transposed_4 = linalg.transpose ins(%arg3 : tensor<256x256xf32>) outs(%9 : tensor<256x256xf32>) permutation = [1, 0] 
    %13 = linalg.matmul ins(%8, %transposed_4 : tensor<512x256xf32>, tensor<256x256xf32>) outs(%10 : tensor<512x256xf32>) -> tensor<512x256xf32>
    %expanded_5 = tensor.expand_shape %13 [[0], [1, 2]] output_shape [512, 4, 64] : tensor<512x256xf32> into tensor<512x4x64xf32>
    %transposed_6 = linalg.transpose ins(%arg4 : tensor<256x256xf32>) outs(%9 : tensor<256x256xf32>) permutation = [1, 0] 
    %14 = linalg.matmul ins(%8, %transposed_6 : tensor<512x256xf32>, tensor<256x256xf32>) outs(%10 : tensor<512x256xf32>) -> tensor<512x256xf32>
    %expanded_7 = tensor.expand_shape %14 [[0], [1, 2]] output_shape [512, 4, 64] : tensor<512x256xf32> into tensor<512x4x64xf32>
    %transposed_8 = linalg.transpose ins(%expanded_7 : tensor<512x4x64xf32>) outs(%12 : tensor<4x512x64xf32>) permutation = [1, 0, 2] 
    %15 = tensor.empty() : tensor<4x64x512xf32>
    %transposed_9 = linalg.transpose ins(%expanded_5 : tensor<512x4x64xf32>) outs(%15 : tensor<4x64x512xf32>) permutation = [1, 2, 0] 
    %16 = tensor.empty() : tensor<4x512x512xf32>
    %17 = linalg.fill ins(%cst : f32) outs(%16 : tensor<4x512x512xf32>) -> tensor<4x512x512xf32>
    %18 = linalg.batch_matmul ins(%transposed_3, %transposed_9 : tensor<4x512x64xf32>, tensor<4x64x512xf32>) outs(%17 : tensor<4x512x512xf32>) -> tensor<4x512x512xf32>
    %19 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel", "parallel"]} ins(%18 : tensor<4x512x512xf32>) outs(%16 : tensor<4x512x512xf32>) {
    ^bb0(%in: f32, %out: f32):
      %36 = arith.mulf %in, %cst_2 : f32
      linalg.yield %36 : f32
    } -> tensor<4x512x512xf32>
    %20 = tensor.empty() : tensor<4x512xi64>
    %21 = linalg.fill ins(%c0_i64 : i64) outs(%20 : tensor<4x512xi64>) -> tensor<4x512xi64>
    %22 = tensor.empty() : tensor<4x512xf32>
    %23 = linalg.fill ins(%cst_0 : f32) outs(%22 : tensor<4x512xf32>) -> tensor<4x512xf32>
    %24:2 = linalg.generic {indexing_maps = [#map3, #map4, #map4], iterator_types = ["parallel", "parallel", "reduction"]} ins(%19 : tensor<4x512x512xf32>) outs(%23, %21 : tensor<4x512xf32>, tensor<4x512xi64>) {
    ^bb0(%in: f32, %out: f32, %out_13: i64):
      %36 = linalg.index 2 : index
      %37 = arith.index_cast %36 : index to i64
      %38 = arith.maximumf %in, %out : f32
      %39 = arith.cmpf ogt, %in, %out : f32
      %40 = arith.select %39, %37, %out_13 : i64
      linalg.yield %38, %40 : f32, i64
    } -> (tensor<4x512xf32>, tensor<4x512xi64>)
    %expanded_10 = tensor.expand_shape %24#0 [[0], [1, 2]] output_shape [4, 512, 1] : tensor<4x512xf32> into tensor<4x512x1xf32>
    %25 = linalg.generic {indexing_maps = [#map3, #map5, #map3], iterator_types = ["parallel", "parallel", "parallel"]} ins(%19, %expanded_10 : tensor<4x512x512xf32>, tensor<4x512x1xf32>) outs(%16 : tensor<4x512x512xf32>) {
    ^bb0(%in: f32, %in_13: f32, %out: f32):
      %36 = arith.subf %in, %in_13 : f32
      linalg.yield %36 : f32
    } -> tensor<4x512x512xf32>
    %26 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel", "parallel"]} ins(%25 : tensor<4x512x512xf32>) outs(%16 : tensor<4x512x512xf32>) {
    ^bb0(%in: f32, %out: f32):
      %36 = math.exp %in : f32
      linalg.yield %36 : f32
    } -> tensor<4x512x512xf32>
    %27 = tensor.empty() : tensor<4x512x1xf32>
    %28 = linalg.fill ins(%cst : f32) outs(%27 : tensor<4x512x1xf32>) -> tensor<4x512x1xf32>
    %29 = linalg.generic {indexing_maps = [#map3, #map5], iterator_types = ["parallel", "parallel", "reduction"]} ins(%26 : tensor<4x512x512xf32>) outs(%28 : tensor<4x512x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %36 = arith.addf %in, %out : f32
      linalg.yield %36 : f32
    } -> tensor<4x512x1xf32>
    %30 = linalg.generic {indexing_maps = [#map3, #map5, #map3], iterator_types = ["parallel", "parallel", "parallel"]} ins(%26, %29 : tensor<4x512x512xf32>, tensor<4x512x1xf32>) outs(%16 : tensor<4x512x512xf32>) {
    ^bb0(%in: f32, %in_13: f32, %out: f32):
      %36 = arith.divf %in, %in_13 : f32
      linalg.yield %36 : f32
    } -> tensor<4x512x512xf32>
    %31 = linalg.fill ins(%cst : f32) outs(%12 : tensor<4x512x64xf32>) -> tensor<4x512x64xf32>
    %32 = linalg.batch_matmul ins(%30, %transposed_8 : tensor<4x512x512xf32>, tensor<4x512x64xf32>) outs(%31 : tensor<4x512x64xf32>) -> tensor<4x512x64xf32>
    %33 = tensor.empty() : tensor<512x4x64xf32>
    %transposed_11 = linalg.transpose ins(%32 : tensor<4x512x64xf32>) outs(%33 : tensor<512x4x64xf32>) permutation = [1, 0, 2] 
    %collapsed = tensor.collapse_shape %transposed_11 [[0], [1, 2]] : tensor<512x4x64xf32> into tensor<512x256xf32>
    %transposed_12 = linalg.transpose ins(%arg5 : tensor<256x256xf32>) outs(%9 : tensor<256x256xf32>) permutation = [1, 0] 
    %34 = linalg.matmul ins(%collapsed, %transposed_12 : tensor<512x256xf32>, tensor<256x256xf32>) outs(%10 : tensor<512x256xf32>) -> tensor<512x256xf32>
    %35 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %34 : tensor<512x256xf32>, tensor<512x256xf32>) outs(%0 : tensor<512x256xf32>) {
    ^bb0(%in: f32, %in_13: f32, %out: f32):
      %36 = arith.addf %in, %in_13 : f32
      linalg.yield %36 : f32
    } -> tensor<512x256xf32>
    return %35 : tensor<512x256xf32>
  }
}
