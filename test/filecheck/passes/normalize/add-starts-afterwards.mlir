// RUN: tile-opt %s --normalize=rewrites=add-starts-afterwards --prove | filecheck %s --check-prefixes=CHECK,EXACT
// RUN: tile-opt %s --normalize=rewrites=add-starts-afterwards,reassociate=true | filecheck %s --check-prefixes=CHECK,ROUNDED
// RUN: tile-opt %s --normalize=rewrites=add-starts-afterwards,target=ascend-910b,reassociate=true | filecheck %s --check-prefix=LOADED

// LOADED-NOT: linalg.generic

// CHECK-LABEL: @integers(
// CHECK-SAME:    %[[C:\w+]]: tensor<4x4xi32>
// CHECK:         %[[ZERO:\w+]] = linalg.fill
// CHECK-NEXT:    %[[SUM:\w+]] = linalg.matmul {{.*}} outs(%[[ZERO]] :
// CHECK:         linalg.generic {{.*}} ins(%[[C]], %[[SUM]] :
func.func @integers(%a: tensor<4x4xi8>, %c: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %r = linalg.matmul ins(%a, %a : tensor<4x4xi8>, tensor<4x4xi8>) outs(%c : tensor<4x4xi32>) -> tensor<4x4xi32>
  return %r : tensor<4x4xi32>
}

// CHECK-LABEL: @floats(
// EXACT-NEXT:    tile.matmul %{{\w+}}, %{{\w+}}, %{{\w+}} :
// ROUNDED-NEXT:  tile.matmul %{{\w+}}, %{{\w+}} :
// ROUNDED:       arith.addf {{.*}} fastmath<reassoc>
func.func @floats(%a: tensor<4x4xf16>, %c: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %r = tile.matmul %a, %a, %c : (tensor<4x4xf16>, tensor<4x4xf16>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %r : tensor<4x4xf32>
}

// CHECK-LABEL: @a_bias(
// CHECK:         %[[SUM:\w+]] = linalg.matmul
// CHECK-NEXT:    return %[[SUM]]
func.func @a_bias(%a: tensor<4x4xi8>, %bias: tensor<4xi32>) -> tensor<4x4xi32> {
  %empty = tensor.empty() : tensor<4x4xi32>
  %c = linalg.broadcast ins(%bias : tensor<4xi32>) outs(%empty : tensor<4x4xi32>) dimensions = [0]
  %r = linalg.matmul ins(%a, %a : tensor<4x4xi8>, tensor<4x4xi8>) outs(%c : tensor<4x4xi32>) -> tensor<4x4xi32>
  return %r : tensor<4x4xi32>
}
