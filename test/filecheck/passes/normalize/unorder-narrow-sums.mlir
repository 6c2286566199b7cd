// RUN: tile-opt %s --normalize=rewrites=unorder-narrow-sums,reassociate=true | filecheck %s
// RUN: tile-opt %s --normalize | filecheck %s --check-prefix=KEPT

// KEPT-NOT: tile.sum_in_any_order

// CHECK-LABEL: @narrow
// CHECK: linalg.matmul {tile.sum_in_any_order}
func.func @narrow(%a: tensor<4x8xbf16>, %b: tensor<8x2xbf16>, %c: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<4x8xbf16>, tensor<8x2xbf16>) outs(%c : tensor<4x2xf32>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}

// CHECK-LABEL: @wide
// CHECK-NOT: tile.sum_in_any_order
func.func @wide(%a: tensor<4x8xf32>, %b: tensor<8x2xf32>, %c: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<4x8xf32>, tensor<8x2xf32>) outs(%c : tensor<4x2xf32>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}

// CHECK-LABEL: @widened_terms
// CHECK: tile.sum_in_any_order
func.func @widened_terms(%x: tensor<4x8xf32>, %start: tensor<4xf64>) -> tensor<4xf64> {
  %r = linalg.reduce ins(%x : tensor<4x8xf32>) outs(%start : tensor<4xf64>) dimensions = [1]
    (%term: f32, %total: f64) {
      %wide = arith.extf %term : f32 to f64
      %sum = arith.addf %total, %wide : f64
      linalg.yield %sum : f64
    }
  return %r : tensor<4xf64>
}

// CHECK-LABEL: @plain_terms
// CHECK-NOT: tile.sum_in_any_order
func.func @plain_terms(%x: tensor<4x8xf32>, %start: tensor<4xf32>) -> tensor<4xf32> {
  %r = linalg.reduce ins(%x : tensor<4x8xf32>) outs(%start : tensor<4xf32>) dimensions = [1]
    (%term: f32, %total: f32) {
      %sum = arith.addf %total, %term : f32
      linalg.yield %sum : f32
    }
  return %r : tensor<4xf32>
}
