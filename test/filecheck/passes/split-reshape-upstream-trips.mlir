// RUN: tile-opt %s --convert-tensor-to-tile --split-reshape --verify-equivalence=prove | filecheck %s

// An insert_slice gives a tensor that is all valid. That is stated after the loop, which then stays a plain nest of writes.
// CHECK-LABEL: func.func @rows_up_to_n(
// CHECK-NOT:     tensor<64x8xf32> into
// CHECK:         scf.for
// CHECK:           math.exp
// CHECK:           tile.reshape {{.*}} : tensor<4x8xf32> -> tensor<4x2x4xf32>
// CHECK:           math.sin
// CHECK-NOT:     scf.for
func.func @rows_up_to_n(%x: tensor<64x8xf32>, %out: tensor<64x2x4xf32>, %n: index) -> tensor<64x2x4xf32> {
  %zero = arith.constant 0 : index
  %four = arith.constant 4 : index
  %empty = tensor.empty() : tensor<64x8xf32>
  %made = scf.for %i = %zero to %n step %four iter_args(%so_far = %empty) -> (tensor<64x8xf32>) {
    %rows = tensor.extract_slice %x[%i, 0] [4, 8] [1, 1] : tensor<64x8xf32> to tensor<4x8xf32>
    %exp = math.exp %rows : tensor<4x8xf32>
    %more = tensor.insert_slice %exp into %so_far[%i, 0] [4, 8] [1, 1] : tensor<4x8xf32> into tensor<64x8xf32>
    scf.yield %more : tensor<64x8xf32>
  }
  %heads = tensor.expand_shape %made [[0], [1, 2]] output_shape [64, 2, 4] : tensor<64x8xf32> into tensor<64x2x4xf32>
  %result = scf.for %i = %zero to %n step %four iter_args(%so_far = %out) -> (tensor<64x2x4xf32>) {
    %rows = tensor.extract_slice %heads[%i, 0, 0] [4, 2, 4] [1, 1, 1] : tensor<64x2x4xf32> to tensor<4x2x4xf32>
    %sin = math.sin %rows : tensor<4x2x4xf32>
    %more = tensor.insert_slice %sin into %so_far[%i, 0, 0] [4, 2, 4] [1, 1, 1] : tensor<4x2x4xf32> into tensor<64x2x4xf32>
    scf.yield %more : tensor<64x2x4xf32>
  }
  func.return %result : tensor<64x2x4xf32>
}
