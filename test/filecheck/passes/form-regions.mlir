// RUN: tile-opt %s --split-input-file --convert-tensor-to-tile --form-regions=budget=4KiB | filecheck %s
// RUN: tile-opt %s --split-input-file --convert-tensor-to-tile --choose-tiles=budget=4KiB,loops=true | filecheck %s --check-prefix=TILES
// RUN: tile-opt %s --split-input-file --convert-tensor-to-tile --form-regions=budget=4KiB --print-schedule --print-tile-cost -o /dev/null 2>&1 | filecheck %s --check-prefix=REPORT

// CHECK-LABEL: @through_a_reshape
// CHECK: scf.forall (%i) = (0) to (64) step (4) shared_outs(%neg_out =
// CHECK: %x_tile = tile.view %x at [%i, 0] : tensor<64x64xf32> -> tensor<4x64xf32>
// CHECK-NEXT: %exp = linalg.exp ins(%x_tile
// CHECK-NEXT: %heads = tile.reshape %exp : tensor<4x64xf32> -> tensor<4x4x16xf32>
// CHECK-NEXT: %neg_place = tile.view %neg_out at [%i, 0, 0]
// CHECK-NEXT: linalg.negf ins(%heads : tensor<4x4x16xf32>) outs(%neg_place
// TILES: linalg.exp {tile.shape = array<i64: 4, 64>}
// TILES: linalg.negf {tile.shape = array<i64: 4, 4, 16>}
// REPORT: @through_a_reshape 1.0 KiB 32.0 KiB
// REPORT-NEXT: forall 64 by 4 1.0 KiB 32.0 KiB
// REPORT-NEXT: 2 ops 4x64 1.0 KiB 32.0 KiB
// REPORT: traffic_bytes 32,768
// REPORT-NEXT: least_traffic_bytes 32,768
func.func @through_a_reshape(%x: tensor<64x64xf32>) -> tensor<64x4x16xf32> {
  %0 = tensor.empty() : tensor<64x64xf32>
  %exp = linalg.exp ins(%x : tensor<64x64xf32>) outs(%0 : tensor<64x64xf32>) -> tensor<64x64xf32>
  %heads = tensor.expand_shape %exp [[0], [1, 2]] output_shape [64, 4, 16] : tensor<64x64xf32> into tensor<64x4x16xf32>
  %1 = tensor.empty() : tensor<64x4x16xf32>
  %neg = linalg.negf ins(%heads : tensor<64x4x16xf32>) outs(%1 : tensor<64x4x16xf32>) -> tensor<64x4x16xf32>
  func.return %neg : tensor<64x4x16xf32>
}

// -----

// CHECK-LABEL: @carried_sum
// CHECK: scf.for %k = %c0 to %c4096 step %c256 iter_args([[SUM:%.*]] = %start)
// CHECK: %exp = linalg.exp ins(%x_tile : tensor<256xf32>)
// CHECK-NEXT: linalg.reduce ins(%exp : tensor<256xf32>) outs([[SUM]] : tensor<f32>)
// TILES: linalg.reduce {{.*}} {tile.shape = array<i64: 256>}
// REPORT: for 4096 by 256 1.0 KiB 16.1 KiB
func.func @carried_sum(%x: tensor<4096xf32>, %start: tensor<f32>) -> tensor<f32> {
  %0 = tensor.empty() : tensor<4096xf32>
  %exp = linalg.exp ins(%x : tensor<4096xf32>) outs(%0 : tensor<4096xf32>) -> tensor<4096xf32>
  %sum = linalg.reduce { arith.addf } ins(%exp : tensor<4096xf32>) outs(%start : tensor<f32>) dimensions = [0]
  func.return %sum : tensor<f32>
}

// -----

// An iteration computes 176 new elements, and hands the last 128 on.
// CHECK-LABEL: @window
// CHECK: scf.for %i = {{.*}} step %c176 iter_args(%smooth_out = %empty, %exp_tail =
// CHECK: [[WINDOW:%.*]] = tile.assemble %exp_tail into {{.*}} at [0] : tensor<128xf32> into tensor<304xf32>
// CHECK: %exp = linalg.exp ins(%tanh : tensor<176xf32>)
// CHECK-NEXT: tile.view %exp at [48] : tensor<176xf32> -> tensor<128xf32>
// CHECK-NEXT: linalg.copy
// CHECK-NEXT: %exp_window = tile.assemble %exp into [[WINDOW]] at [128]
// CHECK: linalg.conv_1d ins(%exp_window, %taps
// REPORT: for -176 to 3968 by 176
func.func @window(%x: tensor<4096xf32>, %taps: tensor<129xf32>, %start: tensor<3968xf32>) -> tensor<3968xf32> {
  %0 = tensor.empty() : tensor<4096xf32>
  %tanh = linalg.tanh ins(%x : tensor<4096xf32>) outs(%0 : tensor<4096xf32>) -> tensor<4096xf32>
  %exp = linalg.exp ins(%tanh : tensor<4096xf32>) outs(%0 : tensor<4096xf32>) -> tensor<4096xf32>
  %smooth = linalg.conv_1d ins(%exp, %taps : tensor<4096xf32>, tensor<129xf32>) outs(%start : tensor<3968xf32>) -> tensor<3968xf32>
  func.return %smooth : tensor<3968xf32>
}
