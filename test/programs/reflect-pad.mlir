// Reflected padding, a group norm and a repeat, as torch-mlir exports them. The result is the largest tensor.
#map = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map1 = affine_map<(d0) -> (d0)>
#map2 = affine_map<(d0) -> ()>
#map3 = affine_map<(d0, d1, d2, d3) -> (d0, 0, 0, 0)>
#map4 = affine_map<(d0, d1, d2, d3) -> (d1, 0, 0)>
#map5 = affine_map<(d0, d1, d2, d3) -> (d2, 0)>
#map6 = affine_map<(d0, d1, d2, d3) -> (d3)>
#map7 = affine_map<(d0, d1, d2, d3) -> (d0, d1, 0, 0)>
#map8 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d2, d3, d4)>
#map9 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>
module {
  func.func @main(%arg0: tensor<2x4x7x9xf32>) -> tensor<2x8x10x12xf32> {
    %c4_i64 = arith.constant 4 : i64
    %c10_i64 = arith.constant 10 : i64
    %c-2_i64 = arith.constant -2 : i64
    %c0_i64 = arith.constant 0 : i64
    %c9_i64 = arith.constant 9 : i64
    %c-1_i64 = arith.constant -1 : i64
    %c2_i64 = arith.constant 2 : i64
    %c7_i64 = arith.constant 7 : i64
    %cst = arith.constant 0.000000e+00 : f64
    %cst_0 = arith.constant 0.000000e+00 : f32
    %cst_1 = arith.constant 1.000000e-05 : f64
    %cst_2 = arith.constant 2.000000e+00 : f32
    %cst_3 = arith.constant 2.400000e+02 : f64
    %cst_4 = arith.constant 2.400000e+02 : f32
    %cst_5 = arith.constant dense<8> : tensor<i64>
    %cst_6 = arith.constant dense<6> : tensor<i64>
    %0 = tensor.empty() : tensor<2x4x7x9xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg0 : tensor<2x4x7x9xf32>) outs(%0 : tensor<2x4x7x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      %47 = arith.mulf %in, %cst_2 : f32
      linalg.yield %47 : f32
    } -> tensor<2x4x7x9xf32>
    %2 = tensor.empty() : tensor<10xi64>
    %3 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel"]} outs(%2 : tensor<10xi64>) {
    ^bb0(%out: i64):
      %47 = linalg.index 0 : index
      %48 = arith.index_cast %47 : index to i64
      %49 = arith.addi %48, %c-1_i64 : i64
      linalg.yield %49 : i64
    } -> tensor<10xi64>
    %4 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel"]} ins(%3 : tensor<10xi64>) outs(%2 : tensor<10xi64>) {
    ^bb0(%in: i64, %out: i64):
      %47 = math.absi %in : i64
      linalg.yield %47 : i64
    } -> tensor<10xi64>
    %5 = linalg.generic {indexing_maps = [#map2, #map1, #map1], iterator_types = ["parallel"]} ins(%cst_6, %4 : tensor<i64>, tensor<10xi64>) outs(%2 : tensor<10xi64>) {
    ^bb0(%in: i64, %in_15: i64, %out: i64):
      %47 = arith.subi %in, %in_15 : i64
      linalg.yield %47 : i64
    } -> tensor<10xi64>
    %6 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel"]} ins(%5 : tensor<10xi64>) outs(%2 : tensor<10xi64>) {
    ^bb0(%in: i64, %out: i64):
      %47 = math.absi %in : i64
      linalg.yield %47 : i64
    } -> tensor<10xi64>
    %7 = linalg.generic {indexing_maps = [#map2, #map1, #map1], iterator_types = ["parallel"]} ins(%cst_6, %6 : tensor<i64>, tensor<10xi64>) outs(%2 : tensor<10xi64>) {
    ^bb0(%in: i64, %in_15: i64, %out: i64):
      %47 = arith.subi %in, %in_15 : i64
      linalg.yield %47 : i64
    } -> tensor<10xi64>
    %8 = tensor.empty() : tensor<9xi64>
    %9 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel"]} outs(%8 : tensor<9xi64>) {
    ^bb0(%out: i64):
      %47 = linalg.index 0 : index
      %48 = arith.index_cast %47 : index to i64
      linalg.yield %48 : i64
    } -> tensor<9xi64>
    %expanded = tensor.expand_shape %7 [[0, 1]] output_shape [10, 1] : tensor<10xi64> into tensor<10x1xi64>
    %10 = tensor.empty() : tensor<4xi64>
    %11 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel"]} outs(%10 : tensor<4xi64>) {
    ^bb0(%out: i64):
      %47 = linalg.index 0 : index
      %48 = arith.index_cast %47 : index to i64
      linalg.yield %48 : i64
    } -> tensor<4xi64>
    %expanded_7 = tensor.expand_shape %11 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xi64> into tensor<4x1x1xi64>
    %12 = tensor.empty() : tensor<2xi64>
    %13 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel"]} outs(%12 : tensor<2xi64>) {
    ^bb0(%out: i64):
      %47 = linalg.index 0 : index
      %48 = arith.index_cast %47 : index to i64
      linalg.yield %48 : i64
    } -> tensor<2xi64>
    %expanded_8 = tensor.expand_shape %13 [[0, 1, 2, 3]] output_shape [2, 1, 1, 1] : tensor<2xi64> into tensor<2x1x1x1xi64>
    %14 = tensor.empty() : tensor<2x4x10x9xf32>
    %15 = linalg.generic {indexing_maps = [#map3, #map4, #map5, #map6, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_8, %expanded_7, %expanded, %9 : tensor<2x1x1x1xi64>, tensor<4x1x1xi64>, tensor<10x1xi64>, tensor<9xi64>) outs(%14 : tensor<2x4x10x9xf32>) {
    ^bb0(%in: i64, %in_15: i64, %in_16: i64, %in_17: i64, %out: f32):
      %47 = arith.cmpi slt, %in, %c0_i64 : i64
      %48 = arith.addi %in, %c2_i64 : i64
      %49 = arith.select %47, %48, %in : i64
      %50 = arith.index_cast %49 : i64 to index
      %51 = arith.cmpi slt, %in_15, %c0_i64 : i64
      %52 = arith.addi %in_15, %c4_i64 : i64
      %53 = arith.select %51, %52, %in_15 : i64
      %54 = arith.index_cast %53 : i64 to index
      %55 = arith.cmpi slt, %in_16, %c0_i64 : i64
      %56 = arith.addi %in_16, %c7_i64 : i64
      %57 = arith.select %55, %56, %in_16 : i64
      %58 = arith.index_cast %57 : i64 to index
      %59 = arith.cmpi slt, %in_17, %c0_i64 : i64
      %60 = arith.addi %in_17, %c9_i64 : i64
      %61 = arith.select %59, %60, %in_17 : i64
      %62 = arith.index_cast %61 : i64 to index
      %extracted = tensor.extract %1[%50, %54, %58, %62] : tensor<2x4x7x9xf32>
      linalg.yield %extracted : f32
    } -> tensor<2x4x10x9xf32>
    %16 = tensor.empty() : tensor<12xi64>
    %17 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel"]} outs(%16 : tensor<12xi64>) {
    ^bb0(%out: i64):
      %47 = linalg.index 0 : index
      %48 = arith.index_cast %47 : index to i64
      %49 = arith.addi %48, %c-2_i64 : i64
      linalg.yield %49 : i64
    } -> tensor<12xi64>
    %18 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel"]} ins(%17 : tensor<12xi64>) outs(%16 : tensor<12xi64>) {
    ^bb0(%in: i64, %out: i64):
      %47 = math.absi %in : i64
      linalg.yield %47 : i64
    } -> tensor<12xi64>
    %19 = linalg.generic {indexing_maps = [#map2, #map1, #map1], iterator_types = ["parallel"]} ins(%cst_5, %18 : tensor<i64>, tensor<12xi64>) outs(%16 : tensor<12xi64>) {
    ^bb0(%in: i64, %in_15: i64, %out: i64):
      %47 = arith.subi %in, %in_15 : i64
      linalg.yield %47 : i64
    } -> tensor<12xi64>
    %20 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel"]} ins(%19 : tensor<12xi64>) outs(%16 : tensor<12xi64>) {
    ^bb0(%in: i64, %out: i64):
      %47 = math.absi %in : i64
      linalg.yield %47 : i64
    } -> tensor<12xi64>
    %21 = linalg.generic {indexing_maps = [#map2, #map1, #map1], iterator_types = ["parallel"]} ins(%cst_5, %20 : tensor<i64>, tensor<12xi64>) outs(%16 : tensor<12xi64>) {
    ^bb0(%in: i64, %in_15: i64, %out: i64):
      %47 = arith.subi %in, %in_15 : i64
      linalg.yield %47 : i64
    } -> tensor<12xi64>
    %22 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel"]} outs(%2 : tensor<10xi64>) {
    ^bb0(%out: i64):
      %47 = linalg.index 0 : index
      %48 = arith.index_cast %47 : index to i64
      linalg.yield %48 : i64
    } -> tensor<10xi64>
    %expanded_9 = tensor.expand_shape %22 [[0, 1]] output_shape [10, 1] : tensor<10xi64> into tensor<10x1xi64>
    %23 = tensor.empty() : tensor<2x4x10x12xf32>
    %24 = linalg.generic {indexing_maps = [#map3, #map4, #map5, #map6, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_8, %expanded_7, %expanded_9, %21 : tensor<2x1x1x1xi64>, tensor<4x1x1xi64>, tensor<10x1xi64>, tensor<12xi64>) outs(%23 : tensor<2x4x10x12xf32>) {
    ^bb0(%in: i64, %in_15: i64, %in_16: i64, %in_17: i64, %out: f32):
      %47 = arith.cmpi slt, %in, %c0_i64 : i64
      %48 = arith.addi %in, %c2_i64 : i64
      %49 = arith.select %47, %48, %in : i64
      %50 = arith.index_cast %49 : i64 to index
      %51 = arith.cmpi slt, %in_15, %c0_i64 : i64
      %52 = arith.addi %in_15, %c4_i64 : i64
      %53 = arith.select %51, %52, %in_15 : i64
      %54 = arith.index_cast %53 : i64 to index
      %55 = arith.cmpi slt, %in_16, %c0_i64 : i64
      %56 = arith.addi %in_16, %c10_i64 : i64
      %57 = arith.select %55, %56, %in_16 : i64
      %58 = arith.index_cast %57 : i64 to index
      %59 = arith.cmpi slt, %in_17, %c0_i64 : i64
      %60 = arith.addi %in_17, %c9_i64 : i64
      %61 = arith.select %59, %60, %in_17 : i64
      %62 = arith.index_cast %61 : i64 to index
      %extracted = tensor.extract %15[%50, %54, %58, %62] : tensor<2x4x10x9xf32>
      linalg.yield %extracted : f32
    } -> tensor<2x4x10x12xf32>
    %collapsed = tensor.collapse_shape %24 [[0], [1], [2, 3]] : tensor<2x4x10x12xf32> into tensor<2x4x120xf32>
    %expanded_10 = tensor.expand_shape %collapsed [[0], [1, 2], [3]] output_shape [2, 2, 2, 120] : tensor<2x4x120xf32> into tensor<2x2x2x120xf32>
    %25 = tensor.empty() : tensor<2x2x2x120xf64>
    %26 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_10 : tensor<2x2x2x120xf32>) outs(%25 : tensor<2x2x2x120xf64>) {
    ^bb0(%in: f32, %out: f64):
      %47 = arith.extf %in : f32 to f64
      linalg.yield %47 : f64
    } -> tensor<2x2x2x120xf64>
    %27 = tensor.empty() : tensor<2x2x1x1xf64>
    %28 = linalg.fill ins(%cst : f64) outs(%27 : tensor<2x2x1x1xf64>) -> tensor<2x2x1x1xf64>
    %29 = linalg.generic {indexing_maps = [#map, #map7], iterator_types = ["parallel", "parallel", "reduction", "reduction"]} ins(%26 : tensor<2x2x2x120xf64>) outs(%28 : tensor<2x2x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %47 = arith.addf %in, %out : f64
      linalg.yield %47 : f64
    } -> tensor<2x2x1x1xf64>
    %30 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%29 : tensor<2x2x1x1xf64>) outs(%27 : tensor<2x2x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %47 = arith.divf %in, %cst_3 : f64
      linalg.yield %47 : f64
    } -> tensor<2x2x1x1xf64>
    %31 = linalg.generic {indexing_maps = [#map, #map7, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%26, %30 : tensor<2x2x2x120xf64>, tensor<2x2x1x1xf64>) outs(%25 : tensor<2x2x2x120xf64>) {
    ^bb0(%in: f64, %in_15: f64, %out: f64):
      %47 = arith.subf %in, %in_15 : f64
      linalg.yield %47 : f64
    } -> tensor<2x2x2x120xf64>
    %32 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%31, %31 : tensor<2x2x2x120xf64>, tensor<2x2x2x120xf64>) outs(%25 : tensor<2x2x2x120xf64>) {
    ^bb0(%in: f64, %in_15: f64, %out: f64):
      %47 = arith.mulf %in, %in_15 : f64
      linalg.yield %47 : f64
    } -> tensor<2x2x2x120xf64>
    %33 = linalg.generic {indexing_maps = [#map, #map7], iterator_types = ["parallel", "parallel", "reduction", "reduction"]} ins(%32 : tensor<2x2x2x120xf64>) outs(%28 : tensor<2x2x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %47 = arith.addf %in, %out : f64
      linalg.yield %47 : f64
    } -> tensor<2x2x1x1xf64>
    %34 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%33 : tensor<2x2x1x1xf64>) outs(%27 : tensor<2x2x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %47 = arith.divf %in, %cst_3 : f64
      linalg.yield %47 : f64
    } -> tensor<2x2x1x1xf64>
    %35 = tensor.empty() : tensor<2x2x1x1xf32>
    %36 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%34 : tensor<2x2x1x1xf64>) outs(%35 : tensor<2x2x1x1xf32>) {
    ^bb0(%in: f64, %out: f32):
      %47 = arith.truncf %in : f64 to f32
      linalg.yield %47 : f32
    } -> tensor<2x2x1x1xf32>
    %37 = linalg.fill ins(%cst_0 : f32) outs(%35 : tensor<2x2x1x1xf32>) -> tensor<2x2x1x1xf32>
    %38 = linalg.generic {indexing_maps = [#map, #map7], iterator_types = ["parallel", "parallel", "reduction", "reduction"]} ins(%expanded_10 : tensor<2x2x2x120xf32>) outs(%37 : tensor<2x2x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %47 = arith.addf %in, %out : f32
      linalg.yield %47 : f32
    } -> tensor<2x2x1x1xf32>
    %39 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%38 : tensor<2x2x1x1xf32>) outs(%35 : tensor<2x2x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %47 = arith.divf %in, %cst_4 : f32
      linalg.yield %47 : f32
    } -> tensor<2x2x1x1xf32>
    %40 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%36 : tensor<2x2x1x1xf32>) outs(%35 : tensor<2x2x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %47 = arith.truncf %cst_1 : f64 to f32
      %48 = arith.addf %in, %47 : f32
      linalg.yield %48 : f32
    } -> tensor<2x2x1x1xf32>
    %41 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%40 : tensor<2x2x1x1xf32>) outs(%35 : tensor<2x2x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %47 = math.rsqrt %in : f32
      linalg.yield %47 : f32
    } -> tensor<2x2x1x1xf32>
    %42 = tensor.empty() : tensor<2x2x2x120xf32>
    %43 = linalg.generic {indexing_maps = [#map, #map7, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_10, %39 : tensor<2x2x2x120xf32>, tensor<2x2x1x1xf32>) outs(%42 : tensor<2x2x2x120xf32>) {
    ^bb0(%in: f32, %in_15: f32, %out: f32):
      %47 = arith.subf %in, %in_15 : f32
      linalg.yield %47 : f32
    } -> tensor<2x2x2x120xf32>
    %44 = linalg.generic {indexing_maps = [#map, #map7, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%43, %41 : tensor<2x2x2x120xf32>, tensor<2x2x1x1xf32>) outs(%42 : tensor<2x2x2x120xf32>) {
    ^bb0(%in: f32, %in_15: f32, %out: f32):
      %47 = arith.mulf %in, %in_15 : f32
      linalg.yield %47 : f32
    } -> tensor<2x2x2x120xf32>
    %collapsed_11 = tensor.collapse_shape %44 [[0], [1, 2], [3]] : tensor<2x2x2x120xf32> into tensor<2x4x120xf32>
    %expanded_12 = tensor.expand_shape %collapsed_11 [[0], [1, 2], [3, 4]] output_shape [2, 1, 4, 10, 12] : tensor<2x4x120xf32> into tensor<2x1x4x10x12xf32>
    %45 = tensor.empty() : tensor<2x2x4x10x12xf32>
    %collapsed_13 = tensor.collapse_shape %expanded_12 [[0, 1], [2], [3], [4]] : tensor<2x1x4x10x12xf32> into tensor<2x4x10x12xf32>
    %46 = linalg.generic {indexing_maps = [#map8, #map9], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%collapsed_13 : tensor<2x4x10x12xf32>) outs(%45 : tensor<2x2x4x10x12xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x2x4x10x12xf32>
    %collapsed_14 = tensor.collapse_shape %46 [[0], [1, 2], [3], [4]] : tensor<2x2x4x10x12xf32> into tensor<2x8x10x12xf32>
    return %collapsed_14 : tensor<2x8x10x12xf32>
  }
}
