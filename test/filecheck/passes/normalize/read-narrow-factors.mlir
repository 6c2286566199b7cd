// RUN: tile-opt %s --normalize=rewrites=read-narrow-factors,target=ascend-910b --prove | filecheck %s

// CHECK-LABEL: @a_named_op(
// CHECK-SAME:    %[[A:\w+]]: tensor<4x8xi8>, %[[B:\w+]]: tensor<8x2xi8>
// CHECK-NEXT:    linalg.generic {{.*}} ins(%[[A]], %[[B]] :
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      arith.extui
// CHECK-NEXT:      arith.extsi
// CHECK-NEXT:      arith.muli
func.func @a_named_op(%a: tensor<4x8xi8>, %b: tensor<8x2xi8>, %c: tensor<4x2xi32>) -> tensor<4x2xi32> {
  %x = arith.extui %a : tensor<4x8xi8> to tensor<4x8xi32>
  %w = arith.extsi %b : tensor<8x2xi8> to tensor<8x2xi32>
  %r = linalg.matmul ins(%x, %w : tensor<4x8xi32>, tensor<8x2xi32>) outs(%c : tensor<4x2xi32>) -> tensor<4x2xi32>
  return %r : tensor<4x2xi32>
}

// CHECK-LABEL: @through_moves(
// CHECK-NOT:     tile.cast
// CHECK:         tile.reshape {{.*}} -> tensor<4x8xf16>
// CHECK:         linalg.transpose {{.*}} outs(%{{\w+}} : tensor<8x2xf16>)
// CHECK-NEXT:    tile.matmul {{.*}} : (tensor<4x8xf16>, tensor<8x2xf16>) -> tensor<4x2xf32>
func.func @through_moves(%a: tensor<32xf16>, %b: tensor<2x8xf16>) -> tensor<4x2xf32> {
  %flat = tile.cast %a : (tensor<32xf16>) -> tensor<32xf32>
  %x = tile.reshape %flat : tensor<32xf32> -> tensor<4x8xf32>
  %rows = tile.cast %b : (tensor<2x8xf16>) -> tensor<2x8xf32>
  %empty = tensor.empty() : tensor<8x2xf32>
  %w = linalg.transpose ins(%rows : tensor<2x8xf32>) outs(%empty : tensor<8x2xf32>) permutation = [1, 0]
  %r = tile.matmul %x, %w : (tensor<4x8xf32>, tensor<8x2xf32>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}

// CHECK-LABEL: @one_factor(
// CHECK-NOT:     tile.cast
// CHECK:         linalg.fill
// CHECK-NEXT:    linalg.generic {{.*}} : tensor<4x8xf32>, tensor<8x2xf16>)
func.func @one_factor(%p: tensor<4x8xf32>, %v: tensor<8x2xf16>) -> tensor<4x2xf32> {
  %w = tile.cast %v : (tensor<8x2xf16>) -> tensor<8x2xf32>
  %r = tile.matmul %p, %w : (tensor<4x8xf32>, tensor<8x2xf32>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}

// CHECK-LABEL: @a_conversion(
// CHECK-NEXT:    tile.cast
// CHECK-NEXT:    tile.matmul
func.func @a_conversion(%p: tensor<4x8xf32>, %v: tensor<8x2xi8>) -> tensor<4x2xf32> {
  %w = tile.cast %v : (tensor<8x2xi8>) -> tensor<8x2xf32>
  %r = tile.matmul %p, %w : (tensor<4x8xf32>, tensor<8x2xf32>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}

// CHECK-LABEL: @no_rate_for_the_narrow_type(
// CHECK-NEXT:    arith.extsi
// CHECK-NEXT:    linalg.matmul
func.func @no_rate_for_the_narrow_type(%a: tensor<4x4xi4>, %c: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %x = arith.extsi %a : tensor<4x4xi4> to tensor<4x4xi8>
  %r = linalg.matmul ins(%x, %x : tensor<4x4xi8>, tensor<4x4xi8>) outs(%c : tensor<4x4xi32>) -> tensor<4x4xi32>
  return %r : tensor<4x4xi32>
}
