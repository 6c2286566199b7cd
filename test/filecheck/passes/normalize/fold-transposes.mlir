// RUN: tile-opt %s --normalize=rewrites=fold-transposes --verify-equivalence | filecheck %s

// CHECK-LABEL: @a_weight(
// CHECK-SAME:    %[[W:\w+]]: tensor<2x8xf32>
// CHECK-NEXT:    linalg.matmul {{.*}}(d0, d1, d2) -> (d1, d2){{.*}} ins(%{{\w+}}, %[[W]] :
func.func @a_weight(%a: tensor<4x8xf32>, %w: tensor<2x8xf32>, %c: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %empty = tensor.empty() : tensor<8x2xf32>
  %t = linalg.transpose ins(%w : tensor<2x8xf32>) outs(%empty : tensor<8x2xf32>) permutation = [1, 0]
  %r = linalg.matmul ins(%a, %t : tensor<4x8xf32>, tensor<8x2xf32>) outs(%c : tensor<4x2xf32>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}

// CHECK-LABEL: @an_intermediate(
// CHECK:         %[[T:\w+]] = linalg.transpose
// CHECK-NEXT:    linalg.matmul ins(%{{\w+}}, %[[T]] :
func.func @an_intermediate(%a: tensor<4x8xf32>, %w: tensor<2x8xf32>, %c: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %e = math.exp %w : tensor<2x8xf32>
  %empty = tensor.empty() : tensor<8x2xf32>
  %t = linalg.transpose ins(%e : tensor<2x8xf32>) outs(%empty : tensor<8x2xf32>) permutation = [1, 0]
  %r = linalg.matmul ins(%a, %t : tensor<4x8xf32>, tensor<8x2xf32>) outs(%c : tensor<4x2xf32>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}
