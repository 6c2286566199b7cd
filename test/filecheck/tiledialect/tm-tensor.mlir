// RUN: tile-opt %s --convert-tensor-to-tile --tile-pipeline=budget=64,loops=true --convert-tile-to-tensor | tile-opt | filecheck %s

// CHECK-LABEL: func.func @sort(
// CHECK-NEXT:    tm_tensor.sort {note} dimension(1) outs(%x, %i : tensor<8x4xf32>, tensor<8x4xi64>) {
// CHECK:           tm_tensor.yield %less : i1
// CHECK-NEXT:    } -> tensor<8x4xf32>, tensor<8x4xi64>
func.func @sort(%x: tensor<8x4xf32>, %i: tensor<8x4xi64>) -> tensor<8x4xf32> {
  %r:2 = tm_tensor.sort {note} dimension(1) outs(%x, %i : tensor<8x4xf32>, tensor<8x4xi64>) {
  ^bb0(%a: f32, %b: f32, %c: i64, %d: i64):
    %less = arith.cmpf ole, %a, %b : f32
    tm_tensor.yield %less : i1
  } -> tensor<8x4xf32>, tensor<8x4xi64>
  return %r#0 : tensor<8x4xf32>
}

// CHECK-LABEL: func.func @scan(
// CHECK-NEXT:    tm_tensor.scan dimension(1) inclusive(true) ins(%x : tensor<8x4xf32>) outs(%x, %y :
func.func @scan(%x: tensor<8x4xf32>, %y: tensor<8xf32>) -> tensor<8x4xf32> {
  %r:2 = tm_tensor.scan dimension(1) inclusive(true) ins(%x : tensor<8x4xf32>) outs(%x, %y : tensor<8x4xf32>, tensor<8xf32>) {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    tm_tensor.yield %sum : f32
  } -> tensor<8x4xf32>, tensor<8xf32>
  return %r#0 : tensor<8x4xf32>
}

// CHECK-LABEL: func.func @scatter_to_memory_is_not_dead(
// CHECK-NEXT:    tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false) ins(%u, %i :
func.func @scatter_to_memory_is_not_dead(%u: memref<3xf32>, %i: memref<3x1xi32>, %m: memref<8xf32>) {
  tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false) ins(%u, %i : memref<3xf32>, memref<3x1xi32>) outs(%m : memref<8xf32>) {
  ^bb0(%new: f32, %old: f32):
    tm_tensor.yield %new : f32
  }
  return
}

// CHECK-LABEL: func.func @topk(
// CHECK-NEXT:    tm_tensor.topk dimension(0) ins(%x : tensor<8xf32>) outs(%v, %i :
func.func @topk(%x: tensor<8xf32>, %v: tensor<2xf32>, %i: tensor<2xi32>) -> tensor<2xf32> {
  %r:2 = tm_tensor.topk dimension(0) ins(%x : tensor<8xf32>) outs(%v, %i : tensor<2xf32>, tensor<2xi32>) {
  ^bb0(%a: f32, %b: f32):
    %more = arith.cmpf ogt, %a, %b : f32
    tm_tensor.yield %more : i1
  } -> tensor<2xf32>, tensor<2xi32>
  return %r#0 : tensor<2xf32>
}

// CHECK-LABEL: func.func @each_op_keeps_its_form(
// CHECK-NEXT:    %a = tm_tensor.attention ins(%q, %q, %q :
// CHECK-NEXT:    %b = "tm_tensor.attention"(%a, %q, %q, %q) <{operandSegmentSizes = array<i32: 3, 1>}>
!rows = tensor<2x4x8xf32>
func.func @each_op_keeps_its_form(%q: !rows) -> !rows {
  %a = tm_tensor.attention ins(%q, %q, %q : !rows, !rows, !rows) outs(%q : !rows) -> !rows
  %b = "tm_tensor.attention"(%a, %q, %q, %q) <{operandSegmentSizes = array<i32: 3, 1>}> : (!rows, !rows, !rows, !rows) -> !rows
  return %b : !rows
}
