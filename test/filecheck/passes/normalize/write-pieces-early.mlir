// RUN: tile-opt %s --normalize=rewrites=write-pieces-early --verify-equivalence | filecheck %s

// CHECK-LABEL: @a_long_chain(
// CHECK-NEXT:    tensor.empty
// CHECK-NEXT:    %[[FIRST:\w+]] = math.sin
// CHECK-NEXT:    tile.assemble %[[FIRST]]
// CHECK-NEXT:    %[[SECOND:\w+]] = math.sin
// CHECK-NEXT:    tile.assemble %[[SECOND]]
func.func @a_long_chain(%p0: tensor<2xf32>) -> tensor<18xf32> {
  %p1 = math.sin %p0 : tensor<2xf32>
  %p2 = math.sin %p1 : tensor<2xf32>
  %p3 = math.sin %p2 : tensor<2xf32>
  %p4 = math.sin %p3 : tensor<2xf32>
  %p5 = math.sin %p4 : tensor<2xf32>
  %p6 = math.sin %p5 : tensor<2xf32>
  %p7 = math.sin %p6 : tensor<2xf32>
  %p8 = math.sin %p7 : tensor<2xf32>
  %p9 = math.sin %p8 : tensor<2xf32>
  %t0 = tensor.empty() : tensor<18xf32>
  %t1 = tile.assemble %p1 into %t0 at [0] : tensor<2xf32> into tensor<18xf32>
  %t2 = tile.assemble %p2 into %t1 at [2] : tensor<2xf32> into tensor<18xf32>
  %t3 = tile.assemble %p3 into %t2 at [4] : tensor<2xf32> into tensor<18xf32>
  %t4 = tile.assemble %p4 into %t3 at [6] : tensor<2xf32> into tensor<18xf32>
  %t5 = tile.assemble %p5 into %t4 at [8] : tensor<2xf32> into tensor<18xf32>
  %t6 = tile.assemble %p6 into %t5 at [10] : tensor<2xf32> into tensor<18xf32>
  %t7 = tile.assemble %p7 into %t6 at [12] : tensor<2xf32> into tensor<18xf32>
  %t8 = tile.assemble %p8 into %t7 at [14] : tensor<2xf32> into tensor<18xf32>
  %t9 = tile.assemble %p9 into %t8 at [16] : tensor<2xf32> into tensor<18xf32>
  return %t9 : tensor<18xf32>
}

// CHECK-LABEL: @a_short_chain(
// CHECK-NEXT:    math.sin
// CHECK-NEXT:    math.sin
// CHECK-NEXT:    tensor.empty
func.func @a_short_chain(%p0: tensor<2xf32>) -> tensor<4xf32> {
  %p1 = math.sin %p0 : tensor<2xf32>
  %p2 = math.sin %p1 : tensor<2xf32>
  %t0 = tensor.empty() : tensor<4xf32>
  %t1 = tile.assemble %p1 into %t0 at [0] : tensor<2xf32> into tensor<4xf32>
  %t2 = tile.assemble %p2 into %t1 at [2] : tensor<2xf32> into tensor<4xf32>
  return %t2 : tensor<4xf32>
}
