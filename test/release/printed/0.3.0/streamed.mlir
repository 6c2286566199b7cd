builtin.module {
  func.func @main(%q: tensor<2048x64xf32>, %k: tensor<2048x64xf32>, %v: tensor<2048x64xf32>) -> tensor<2048x64xf32> {
    %hidden = arith.constant 0xFF800000 : f32
    %empty = tensor.empty() : tensor<2048x64xf32>
    %out = scf.forall (%i) = (0) to (2048) step (128) shared_outs(%out_out = %empty) -> (tensor<2048x64xf32>) {
      %empty_1 = tensor.empty() : tensor<128xf32>
      %constant = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} outs(%empty_1 : tensor<128xf32>) {
      ^bb0(%0: f32):
        linalg.yield %hidden : f32
      } -> tensor<128xf32>
      %empty_2 = tensor.empty() : tensor<128xf32>
      %constant_1 = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} outs(%empty_2 : tensor<128xf32>) {
      ^bb0(%1: f32):
        %2 = arith.constant 0.000000e+00 : f32
        linalg.yield %2 : f32
      } -> tensor<128xf32>
      %constant_place = tile.view %out_out at [%i, 0] : tensor<2048x64xf32> -> tensor<128x64xf32>
      %constant_2 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%constant_place : tensor<128x64xf32>) {
      ^bb0(%3: f32):
        %4 = arith.constant 0.000000e+00 : f32
        linalg.yield %4 : f32
      } -> tensor<128x64xf32>
      %c0 = arith.constant 0 : index
      %5 = affine.apply affine_map<(d0) -> ((d0 + 255) floordiv 128)>(%i)
      %c1 = arith.constant 1 : index
      %maximumf, %6, %7 = scf.for %k_1 = %c0 to %5 step %c1 iter_args(%maximumf_sum = %constant, %addf_sum = %constant_1, %out_sum = %constant_2) -> (tensor<128xf32>, tensor<128xf32>, tensor<128x64xf32>) {
        %empty_3 = tensor.empty() : tensor<64x128xf32>
        %k_tile = tile.view %k at [%k_1 * 128, 0] : tensor<2048x64xf32> -> tensor<128x64xf32>
        %kt = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%k_tile : tensor<128x64xf32>) outs(%empty_3 : tensor<64x128xf32>) {
        ^bb0(%8: f32, %9: f32):
          linalg.yield %8 : f32
        } -> tensor<64x128xf32>
        %empty_4 = tensor.empty() : tensor<128x128xf32>
        %constant_3 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%empty_4 : tensor<128x128xf32>) {
        ^bb0(%10: f32):
          %11 = arith.constant 0.000000e+00 : f32
          linalg.yield %11 : f32
        } -> tensor<128x128xf32>
        %q_tile = tile.view %q at [%i, 0] : tensor<2048x64xf32> -> tensor<128x64xf32>
        %scores = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%q_tile, %kt : tensor<128x64xf32>, tensor<64x128xf32>) outs(%constant_3 : tensor<128x128xf32>) {
        ^bb0(%12: f32, %13: f32, %14: f32):
          %15 = arith.mulf %12, %13 : f32
          %16 = arith.addf %14, %15 : f32
          linalg.yield %16 : f32
        } -> tensor<128x128xf32>
        %empty_5 = tensor.empty() : tensor<128x128xf32>
        %17 = affine.apply affine_map<(d0) -> (d0 * 128)>(%k_1)
        %masked = linalg.map ins(%scores : tensor<128x128xf32>) outs(%empty_5 : tensor<128x128xf32>) (%score: f32, %out_1: f32) {
          %row = linalg.index 0 : index
          %18 = arith.addi %row, %i : index
          %key = linalg.index 1 : index
          %19 = arith.addi %key, %17 : index
          %seen = arith.cmpi sle, %19, %18 : index
          %chosen = arith.select %seen, %score, %hidden : f32
          linalg.yield %chosen : f32
        }
        %maximumf_1 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]} ins(%masked : tensor<128x128xf32>) outs(%maximumf_sum : tensor<128xf32>) {
        ^bb0(%20: f32, %21: f32):
          %22 = arith.maximumf %20, %21 : f32
          linalg.yield %22 : f32
        } -> tensor<128xf32>
        %23 = tensor.empty() : tensor<128xf32>
        %maximumf_set = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%maximumf_1 : tensor<128xf32>) outs(%23 : tensor<128xf32>) {
        ^bb0(%24: f32, %25: f32):
          %26 = arith.constant 0.000000e+00 : f32
          %27 = arith.cmpf oeq, %24, %hidden : f32
          %28 = arith.select %27, %26, %24 : f32
          linalg.yield %28 : f32
        } -> tensor<128xf32>
        %empty_6 = tensor.empty() : tensor<128x128xf32>
        %weights = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%masked, %maximumf_set : tensor<128x128xf32>, tensor<128xf32>) outs(%empty_6 : tensor<128x128xf32>) {
        ^bb0(%29: f32, %30: f32, %31: f32):
          %32 = arith.subf %29, %30 : f32
          %33 = math.exp %32 : f32
          linalg.yield %33 : f32
        } -> tensor<128x128xf32>
        %34 = tensor.empty() : tensor<128xf32>
        %repair = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%maximumf_sum, %maximumf_1 : tensor<128xf32>, tensor<128xf32>) outs(%34 : tensor<128xf32>) {
        ^bb0(%35: f32, %36: f32, %37: f32):
          %38 = arith.cmpf oeq, %35, %hidden : f32
          %39 = arith.cmpf oeq, %35, %36 : f32
          %40 = arith.ori %38, %39 : i1
          %41 = arith.constant 1.000000e+00 : f32
          %42 = arith.subf %35, %36 : f32
          %43 = math.exp %42 : f32
          %44 = arith.select %40, %41, %43 : f32
          linalg.yield %44 : f32
        } -> tensor<128xf32>
        %45 = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%repair : tensor<128xf32>) outs(%addf_sum : tensor<128xf32>) {
        ^bb0(%46: f32, %47: f32):
          %48 = arith.mulf %47, %46 fastmath<reassoc> : f32
          linalg.yield %48 : f32
        } -> tensor<128xf32>
        %addf = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]} ins(%weights : tensor<128x128xf32>) outs(%45 : tensor<128xf32>) {
        ^bb0(%49: f32, %50: f32):
          %51 = arith.addf %49, %50 : f32
          linalg.yield %51 : f32
        } -> tensor<128xf32>
        %52 = tile.reshape %repair : tensor<128xf32> -> tensor<128x1xf32>
        %53 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, 0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%52 : tensor<128x1xf32>) outs(%out_sum : tensor<128x64xf32>) {
        ^bb0(%54: f32, %55: f32):
          %56 = arith.mulf %55, %54 fastmath<reassoc> : f32
          linalg.yield %56 : f32
        } -> tensor<128x64xf32>
        %v_tile = tile.view %v at [%k_1 * 128, 0] : tensor<2048x64xf32> -> tensor<128x64xf32>
        %out_2 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%weights, %v_tile : tensor<128x128xf32>, tensor<128x64xf32>) outs(%53 : tensor<128x64xf32>) {
        ^bb0(%57: f32, %58: f32, %59: f32):
          %60 = arith.mulf %57, %58 : f32
          %61 = arith.addf %59, %60 : f32
          linalg.yield %61 : f32
        } -> tensor<128x64xf32>
        scf.yield %maximumf_1, %addf, %out_2 : tensor<128xf32>, tensor<128xf32>, tensor<128x64xf32>
      }
      %addf_1 = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%maximumf : tensor<128xf32>) outs(%6 : tensor<128xf32>) {
      ^bb0(%62: f32, %63: f32):
        %64 = arith.cmpf oeq, %62, %hidden : f32
        %65 = arith.constant 0x7FC00000 : f32
        %66 = arith.select %64, %65, %63 : f32
        linalg.yield %66 : f32
      } -> tensor<128xf32>
      %67 = tile.reshape %maximumf : tensor<128xf32> -> tensor<128x1xf32>
      %out_3 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, 0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%67 : tensor<128x1xf32>) outs(%7 : tensor<128x64xf32>) {
      ^bb0(%68: f32, %69: f32):
        %70 = arith.cmpf oeq, %68, %hidden : f32
        %71 = arith.constant 0x7FC00000 : f32
        %72 = arith.select %70, %71, %69 : f32
        linalg.yield %72 : f32
      } -> tensor<128x64xf32>
      %reshape = tile.reshape %addf_1 : tensor<128xf32> -> tensor<128x1xf32>
      %out_4 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, 0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%reshape : tensor<128x1xf32>) outs(%out_3 : tensor<128x64xf32>) {
      ^bb0(%73: f32, %74: f32):
        %75 = arith.divf %74, %73 fastmath<reassoc> : f32
        linalg.yield %75 : f32
      } -> tensor<128x64xf32>
      scf.forall.in_parallel {
        tile.parallel_assemble %out_4 into %out_out at [%i, 0] : tensor<128x64xf32> into tensor<2048x64xf32>
      }
    }
    func.return %out : tensor<2048x64xf32>
  }
}
