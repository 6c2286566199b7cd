// RUN: tile-opt %s --normalize=rewrites=decompose-softmax,target=ascend-910b --prove | filecheck %s

// CHECK-LABEL: @long_rows(
// CHECK:         arith.maximumf
// CHECK:         math.exp
// CHECK:         arith.addf
// CHECK:         arith.divf
// CHECK-NOT:     linalg.softmax
func.func @long_rows(%x: tensor<4x50176xf32>) -> tensor<4x50176xf32> {
  %r = linalg.softmax dimension(1) ins(%x : tensor<4x50176xf32>) outs(%x : tensor<4x50176xf32>) -> tensor<4x50176xf32>
  return %r : tensor<4x50176xf32>
}

// CHECK-LABEL: @rows_of_any_length(
// CHECK:         arith.extf
// CHECK:         arith.divf
// CHECK-NEXT:    arith.truncf
func.func @rows_of_any_length(%x: tensor<?x4xf16>) -> tensor<?x4xf16> {
  %r = linalg.softmax dimension(0) ins(%x : tensor<?x4xf16>) outs(%x : tensor<?x4xf16>) -> tensor<?x4xf16>
  return %r : tensor<?x4xf16>
}

// CHECK-LABEL: @rows_that_fit(
// CHECK-NEXT:    linalg.softmax
func.func @rows_that_fit(%x: tensor<?x512xf32>) -> tensor<?x512xf32> {
  %r = linalg.softmax dimension(1) ins(%x : tensor<?x512xf32>) outs(%x : tensor<?x512xf32>) -> tensor<?x512xf32>
  return %r : tensor<?x512xf32>
}
