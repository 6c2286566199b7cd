// RUN: tile-opt %s --split-input-file --form-regions=budget=64KiB --verify-equivalence | filecheck %s

// The reshape runs only if 32 divides the rows, so a loop over blocks can compute their rows too.
// CHECK-LABEL: @rows_in_blocks
// CHECK: cf.assert %{{.*}}, "axis 0 of argument 0 must be a multiple of 32"
// CHECK: scf.forall
// CHECK-NOT: scf.forall.in_parallel
// CHECK: math.tanh
// CHECK-NOT: scf.forall.in_parallel
// CHECK: tile.reduce_sum
func.func @rows_in_blocks(%x: tensor<?x16xf32>) -> tensor<?x16xf32> {
  %t = math.tanh %x : tensor<?x16xf32>
  %blocks = tile.reshape %t : tensor<?x16xf32> -> tensor<?x32x16xf32>
  %sums = tile.reduce_sum %blocks {axes = array<i64: 1>} : (tensor<?x32x16xf32>) -> tensor<?x16xf32>
  return %sums : tensor<?x16xf32>
}

// -----

// The fill stays whole beside a loop, and waits for a scalar that the loop's result gives.
// CHECK-LABEL: @fill_of_a_computed_scalar
// CHECK: scf.forall
// CHECK: %[[FIRST:\w+]] = tensor.extract %
// CHECK: linalg.fill ins(%[[FIRST]] : f32)
func.func @fill_of_a_computed_scalar(%x: tensor<32768xf32>) -> tensor<8xf32> {
  %t = math.tanh %x : tensor<32768xf32>
  %c0 = arith.constant 0 : index
  %first = tensor.extract %t[%c0] : tensor<32768xf32>
  %empty = tensor.empty() : tensor<8xf32>
  %filled = linalg.fill ins(%first : f32) outs(%empty : tensor<8xf32>) -> tensor<8xf32>
  return %filled : tensor<8xf32>
}
