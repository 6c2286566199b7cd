builtin.module {
  func.func @main(%arg0: tensor<512x256xf32>, %arg1: tensor<256xf32>, %arg2: tensor<256x256xf32>, %arg3: tensor<256x256xf32>, %arg4: tensor<256x256xf32>, %arg5: tensor<256x256xf32>) -> tensor<512x256xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %c0_i64 = arith.constant 0 : i64
    %cst_1 = arith.constant 0xFF800000 : f32
    %cst_2 = arith.constant 2.560000e+02 : f32
    %cst_3 = arith.constant 1.250000e-01 : f32
    %empty = tensor.empty() : tensor<512x256xf32>
    %mulf, %matmul = scf.forall (%i) = (0) to (512) step (256) shared_outs(%mulf_out = %empty, %matmul_out = %empty) -> (tensor<512x256xf32>, tensor<512x256xf32>) {
      %arg0_tile = tile.view %arg0 at [%i, 0] : tensor<512x256xf32> -> tensor<256x256xf32>
      %empty_1 = tensor.empty() : tensor<256x256xf32>
      %mulf_1 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%arg0_tile, %arg0_tile : tensor<256x256xf32>, tensor<256x256xf32>) outs(%empty_1 : tensor<256x256xf32>) {
      ^bb0(%in: f32, %in_1: f32, %out: f32):
        %0 = arith.mulf %in, %in_1 : f32
        linalg.yield %0 : f32
      } -> tensor<256x256xf32>
      %empty_2 = tensor.empty() : tensor<256x1xf32>
      %fill = linalg.fill ins(%cst : f32) outs(%empty_2 : tensor<256x1xf32>) -> tensor<256x1xf32>
      %addf = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, 0)>], iterator_types = ["parallel", "reduction"]} ins(%mulf_1 : tensor<256x256xf32>) outs(%fill : tensor<256x1xf32>) {
      ^bb0(%in_2: f32, %out_1: f32):
        %1 = arith.addf %in_2, %out_1 : f32
        linalg.yield %1 : f32
      } -> tensor<256x1xf32>
      %divf = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%addf : tensor<256x1xf32>) outs(%empty_2 : tensor<256x1xf32>) {
      ^bb0(%in_3: f32, %out_2: f32):
        %2 = arith.divf %in_3, %cst_2 : f32
        linalg.yield %2 : f32
      } -> tensor<256x1xf32>
      %rsqrt = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%divf : tensor<256x1xf32>) outs(%empty_2 : tensor<256x1xf32>) {
      ^bb0(%in_4: f32, %out_3: f32):
        %3 = math.rsqrt %in_4 : f32
        linalg.yield %3 : f32
      } -> tensor<256x1xf32>
      %mulf_2 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, 0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%arg0_tile, %rsqrt : tensor<256x256xf32>, tensor<256x1xf32>) outs(%empty_1 : tensor<256x256xf32>) {
      ^bb0(%in_5: f32, %in_6: f32, %out_4: f32):
        %4 = arith.mulf %in_5, %in_6 : f32
        linalg.yield %4 : f32
      } -> tensor<256x256xf32>
      %mulf_3 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%mulf_2, %arg1 : tensor<256x256xf32>, tensor<256xf32>) outs(%empty_1 : tensor<256x256xf32>) {
      ^bb0(%in_7: f32, %in_8: f32, %out_5: f32):
        %5 = arith.mulf %in_7, %in_8 : f32
        linalg.yield %5 : f32
      } -> tensor<256x256xf32>
      %fill_1 = linalg.fill ins(%cst : f32) outs(%empty_1 : tensor<256x256xf32>) -> tensor<256x256xf32>
      %matmul_1 = linalg.matmul indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>] ins(%mulf_3, %arg3 : tensor<256x256xf32>, tensor<256x256xf32>) outs(%fill_1 : tensor<256x256xf32>) -> tensor<256x256xf32>
      scf.forall.in_parallel {
        tile.parallel_assemble %mulf_3 into %mulf_out at [%i, 0] : tensor<256x256xf32> into tensor<512x256xf32>
        tile.parallel_assemble %matmul_1 into %matmul_out at [%i, 0] : tensor<256x256xf32> into tensor<512x256xf32>
      }
    }
    %matmul_2 = scf.forall (%i_1) = (0) to (512) step (256) shared_outs(%matmul_out_1 = %empty) -> (tensor<512x256xf32>) {
      %mulf_tile = tile.view %mulf at [%i_1, 0] : tensor<512x256xf32> -> tensor<256x256xf32>
      %6 = tensor.empty() : tensor<256x256xf32>
      %fill_2 = linalg.fill ins(%cst : f32) outs(%6 : tensor<256x256xf32>) -> tensor<256x256xf32>
      %matmul_3 = linalg.matmul indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>] ins(%mulf_tile, %arg4 : tensor<256x256xf32>, tensor<256x256xf32>) outs(%fill_2 : tensor<256x256xf32>) -> tensor<256x256xf32>
      scf.forall.in_parallel {
        tile.parallel_assemble %matmul_3 into %matmul_out_1 at [%i_1, 0] : tensor<256x256xf32> into tensor<512x256xf32>
      }
    }
    %addf_1 = scf.forall (%i_2) = (0) to (512) step (128) shared_outs(%addf_out = %empty) -> (tensor<512x256xf32>) {
      %empty_3 = tensor.empty() : tensor<4x128x64xf32>
      %batch_matmul = scf.forall (%j) in (4) shared_outs(%batch_matmul_out = %empty_3) -> (tensor<4x128x64xf32>) {
        %mulf_tile_1 = tile.view %mulf at [%i_2, 0] : tensor<512x256xf32> -> tensor<128x256xf32>
        %arg2_tile = tile.view %arg2 at [%j * 64, 0] : tensor<256x256xf32> -> tensor<64x256xf32>
        %7 = tensor.empty() : tensor<128x64xf32>
        %fill_3 = linalg.fill ins(%cst : f32) outs(%7 : tensor<128x64xf32>) -> tensor<128x64xf32>
        %matmul_4 = linalg.matmul indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>] ins(%mulf_tile_1, %arg2_tile : tensor<128x256xf32>, tensor<64x256xf32>) outs(%fill_3 : tensor<128x64xf32>) -> tensor<128x64xf32>
        %expanded = tile.reshape %matmul_4 : tensor<128x64xf32> -> tensor<128x1x64xf32>
        %empty_4 = tensor.empty() : tensor<1x128x64xf32>
        %transposed = linalg.transpose ins(%expanded : tensor<128x1x64xf32>) outs(%empty_4 : tensor<1x128x64xf32>) permutation = [1, 0, 2]
        %matmul_tile = tile.view %matmul at [0, %j * 64] : tensor<512x256xf32> -> tensor<512x64xf32>
        %expanded_1 = tile.reshape %matmul_tile : tensor<512x64xf32> -> tensor<512x1x64xf32>
        %matmul_tile_1 = tile.view %matmul_2 at [0, %j * 64] : tensor<512x256xf32> -> tensor<512x64xf32>
        %expanded_2 = tile.reshape %matmul_tile_1 : tensor<512x64xf32> -> tensor<512x1x64xf32>
        %empty_5 = tensor.empty() : tensor<1x512x64xf32>
        %transposed_1 = linalg.transpose ins(%expanded_2 : tensor<512x1x64xf32>) outs(%empty_5 : tensor<1x512x64xf32>) permutation = [1, 0, 2]
        %empty_6 = tensor.empty() : tensor<1x64x512xf32>
        %transposed_2 = linalg.transpose ins(%expanded_1 : tensor<512x1x64xf32>) outs(%empty_6 : tensor<1x64x512xf32>) permutation = [1, 2, 0]
        %empty_7 = tensor.empty() : tensor<1x128x512xf32>
        %fill_4 = linalg.fill ins(%cst : f32) outs(%empty_7 : tensor<1x128x512xf32>) -> tensor<1x128x512xf32>
        %batch_matmul_1 = linalg.batch_matmul ins(%transposed, %transposed_2 : tensor<1x128x64xf32>, tensor<1x64x512xf32>) outs(%fill_4 : tensor<1x128x512xf32>) -> tensor<1x128x512xf32>
        %mulf_4 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%batch_matmul_1 : tensor<1x128x512xf32>) outs(%empty_7 : tensor<1x128x512xf32>) {
        ^bb0(%in_9: f32, %out_6: f32):
          %8 = arith.mulf %in_9, %cst_3 : f32
          linalg.yield %8 : f32
        } -> tensor<1x128x512xf32>
        %9 = tensor.empty() : tensor<1x128xf32>
        %fill_5 = linalg.fill ins(%cst_1 : f32) outs(%9 : tensor<1x128xf32>) -> tensor<1x128xf32>
        %10 = tensor.empty() : tensor<1x128xi64>
        %fill_6 = linalg.fill ins(%c0_i64 : i64) outs(%10 : tensor<1x128xi64>) -> tensor<1x128xi64>
        %maximumf, %select = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%mulf_4 : tensor<1x128x512xf32>) outs(%fill_5, %fill_6 : tensor<1x128xf32>, tensor<1x128xi64>) {
        ^bb0(%in_10: f32, %out_7: f32, %out_8: i64):
          %11 = linalg.index 2 : index
          %12 = arith.index_cast %11 : index to i64
          %13 = arith.maximumf %in_10, %out_7 : f32
          %14 = arith.cmpf ogt, %in_10, %out_7 : f32
          %15 = arith.select %14, %12, %out_8 : i64
          linalg.yield %13, %15 : f32, i64
        } -> (tensor<1x128xf32>, tensor<1x128xi64>)
        %expanded_3 = tile.reshape %maximumf : tensor<1x128xf32> -> tensor<1x128x1xf32>
        %subf = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, 0)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%mulf_4, %expanded_3 : tensor<1x128x512xf32>, tensor<1x128x1xf32>) outs(%empty_7 : tensor<1x128x512xf32>) {
        ^bb0(%in_11: f32, %in_12: f32, %out_9: f32):
          %16 = arith.subf %in_11, %in_12 : f32
          linalg.yield %16 : f32
        } -> tensor<1x128x512xf32>
        %exp = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%subf : tensor<1x128x512xf32>) outs(%empty_7 : tensor<1x128x512xf32>) {
        ^bb0(%in_13: f32, %out_10: f32):
          %17 = math.exp %in_13 : f32
          linalg.yield %17 : f32
        } -> tensor<1x128x512xf32>
        %18 = tensor.empty() : tensor<1x128x1xf32>
        %fill_7 = linalg.fill ins(%cst : f32) outs(%18 : tensor<1x128x1xf32>) -> tensor<1x128x1xf32>
        %addf_2 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, 0)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%exp : tensor<1x128x512xf32>) outs(%fill_7 : tensor<1x128x1xf32>) {
        ^bb0(%in_14: f32, %out_11: f32):
          %19 = arith.addf %in_14, %out_11 : f32
          linalg.yield %19 : f32
        } -> tensor<1x128x1xf32>
        %divf_1 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, 0)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%exp, %addf_2 : tensor<1x128x512xf32>, tensor<1x128x1xf32>) outs(%empty_7 : tensor<1x128x512xf32>) {
        ^bb0(%in_15: f32, %in_16: f32, %out_12: f32):
          %20 = arith.divf %in_15, %in_16 : f32
          linalg.yield %20 : f32
        } -> tensor<1x128x512xf32>
        %fill_8 = linalg.fill ins(%cst : f32) outs(%empty_4 : tensor<1x128x64xf32>) -> tensor<1x128x64xf32>
        %batch_matmul_2 = linalg.batch_matmul ins(%divf_1, %transposed_1 : tensor<1x128x512xf32>, tensor<1x512x64xf32>) outs(%fill_8 : tensor<1x128x64xf32>) -> tensor<1x128x64xf32>
        scf.forall.in_parallel {
          tile.parallel_assemble %batch_matmul_2 into %batch_matmul_out at [%j, 0, 0] : tensor<1x128x64xf32> into tensor<4x128x64xf32>
        }
      }
      %empty_8 = tensor.empty() : tensor<128x4x64xf32>
      %transposed_3 = linalg.transpose ins(%batch_matmul : tensor<4x128x64xf32>) outs(%empty_8 : tensor<128x4x64xf32>) permutation = [1, 0, 2]
      %collapsed = tile.reshape %transposed_3 : tensor<128x4x64xf32> -> tensor<128x256xf32>
      %empty_9 = tensor.empty() : tensor<128x256xf32>
      %fill_9 = linalg.fill ins(%cst : f32) outs(%empty_9 : tensor<128x256xf32>) -> tensor<128x256xf32>
      %matmul_5 = linalg.matmul indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>] ins(%collapsed, %arg5 : tensor<128x256xf32>, tensor<256x256xf32>) outs(%fill_9 : tensor<128x256xf32>) -> tensor<128x256xf32>
      %arg0_tile_1 = tile.view %arg0 at [%i_2, 0] : tensor<512x256xf32> -> tensor<128x256xf32>
      %addf_3 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%arg0_tile_1, %matmul_5 : tensor<128x256xf32>, tensor<128x256xf32>) outs(%empty_9 : tensor<128x256xf32>) {
      ^bb0(%in_17: f32, %in_18: f32, %out_13: f32):
        %21 = arith.addf %in_17, %in_18 : f32
        linalg.yield %21 : f32
      } -> tensor<128x256xf32>
      scf.forall.in_parallel {
        tile.parallel_assemble %addf_3 into %addf_out at [%i_2, 0] : tensor<128x256xf32> into tensor<512x256xf32>
      }
    }
    func.return %addf_1 : tensor<512x256xf32>
  }
}
