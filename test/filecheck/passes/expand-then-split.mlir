// RUN: tile-opt %s --expand-function --split-reshape --verify-equivalence | filecheck %s

// CHECK-LABEL: func.func @one_to_one(
// CHECK:      tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: tile.assemble {{.*}} into tensor<2x2x2xf32>
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %{{\w+}} : tensor<2x2x2xf32> -> tensor<2x2x1x2xf32>
// CHECK:      tile.view %[[R0]] {{.*}} -> tensor<2x2x1x2xf32>
// CHECK:      tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: tile.assemble {{.*}} into tensor<2x2x2xf32>
// CHECK-NEXT: %[[R1:\w+]] = tile.reshape %{{\w+}} : tensor<2x2x2xf32> -> tensor<2x2x1x2xf32>
// CHECK:      tile.view %[[R1]] {{.*}} -> tensor<2x2x1x2xf32>
// CHECK-NOT:  tile.reshape
// CHECK:      func.return
func.func @one_to_one(%x: tensor<2x2x4xf32>) -> tensor<2x2x1x4xf32> {
  %0 = tile.exp %x {tile.shape = array<i64: 2, 2, 2, 2>} : (tensor<2x2x4xf32>) -> tensor<2x2x4xf32>
  %1 = tile.reshape %0 : tensor<2x2x4xf32> -> tensor<2x2x1x4xf32>
  %2 = tile.exp %1 {tile.shape = array<i64: 2, 2, 2, 2>} : (tensor<2x2x1x4xf32>) -> tensor<2x2x1x4xf32>
  func.return %2 : tensor<2x2x1x4xf32>
}

// CHECK-LABEL: func.func @one_to_many(
// CHECK:      tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: tile.assemble {{.*}} into tensor<2x2x2xf32>
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %{{\w+}} : tensor<2x2x2xf32> -> tensor<2x4xf32>
// CHECK:      tile.view %[[R0]] {{.*}} -> tensor<2x2xf32>
// CHECK:      tile.view %[[R0]] {{.*}} -> tensor<2x2xf32>
// CHECK:      tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: tile.assemble {{.*}} into tensor<2x2x2xf32>
// CHECK-NEXT: %[[R1:\w+]] = tile.reshape %{{\w+}} : tensor<2x2x2xf32> -> tensor<2x4xf32>
// CHECK:      tile.view %[[R1]] {{.*}} -> tensor<2x2xf32>
// CHECK:      tile.view %[[R1]] {{.*}} -> tensor<2x2xf32>
// CHECK-NOT:  tile.reshape
// CHECK:      func.return
func.func @one_to_many(%x: tensor<4x2x2xf32>) -> tensor<4x4xf32> {
  %0 = tile.exp %x {tile.shape = array<i64: 2, 2, 2>} : (tensor<4x2x2xf32>) -> tensor<4x2x2xf32>
  %1 = tile.reshape %0 : tensor<4x2x2xf32> -> tensor<4x4xf32>
  %2 = tile.exp %1 {tile.shape = array<i64: 2, 2, 2>} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  func.return %2 : tensor<4x4xf32>
}

// CHECK-LABEL: func.func @many_to_one(
// CHECK:      tensor.empty() : tensor<2x2x4xf32>
// CHECK-NEXT: tile.assemble {{.*}} into tensor<2x2x4xf32>
// CHECK-NEXT: tile.assemble {{.*}} into tensor<2x2x4xf32>
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %{{\w+}} : tensor<2x2x4xf32> -> tensor<2x2x2x2xf32>
// CHECK:      tile.view %[[R0]] {{.*}} -> tensor<2x2x2x2xf32>
// CHECK:      tensor.empty() : tensor<2x2x4xf32>
// CHECK-NEXT: tile.assemble {{.*}} into tensor<2x2x4xf32>
// CHECK-NEXT: tile.assemble {{.*}} into tensor<2x2x4xf32>
// CHECK-NEXT: %[[R1:\w+]] = tile.reshape %{{\w+}} : tensor<2x2x4xf32> -> tensor<2x2x2x2xf32>
// CHECK:      tile.view %[[R1]] {{.*}} -> tensor<2x2x2x2xf32>
// CHECK-NOT:  tile.reshape
// CHECK:      func.return
func.func @many_to_one(%x: tensor<2x4x4xf32>) -> tensor<2x4x2x2xf32> {
  %0 = tile.exp %x {tile.shape = array<i64: 2, 2, 2, 2>} : (tensor<2x4x4xf32>) -> tensor<2x4x4xf32>
  %1 = tile.reshape %0 : tensor<2x4x4xf32> -> tensor<2x4x2x2xf32>
  %2 = tile.exp %1 {tile.shape = array<i64: 2, 2, 2, 2>} : (tensor<2x4x2x2xf32>) -> tensor<2x4x2x2xf32>
  func.return %2 : tensor<2x4x2x2xf32>
}
