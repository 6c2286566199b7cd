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
