// RUN: tile-opt %s --split-reshape=mode=exact --verify-equivalence --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @fragments(
// CHECK-DAG:     %[[A:\w+]] = tile.view %a at [2, 0] : tensor<3x4xf32> -> tensor<1x4xf32>
// CHECK-DAG:     %[[B:\w+]] = tile.view %b at [0, 0] : tensor<3x4xf32> -> tensor<1x4xf32>
// CHECK-DAG:     tile.assemble %[[A]] into %{{\w+}} at [0, 0] : tensor<1x4xf32> into tensor<2x4xf32>
// CHECK-DAG:     tile.assemble %[[B]] into %{{\w+}} at [1, 0] : tensor<1x4xf32> into tensor<2x4xf32>
// CHECK:         tensor<2x4xf32> -> tensor<8xf32>
func.func @fragments(%a: tensor<3x4xf32>, %b: tensor<3x4xf32>, %c: tensor<2x4xf32>) -> tensor<8xf32> {
  %0 = tensor.empty() : tensor<8x4xf32>
  %1 = tile.assemble %a into %0 at [0, 0] : tensor<3x4xf32> into tensor<8x4xf32>
  %2 = tile.assemble %b into %1 at [3, 0] : tensor<3x4xf32> into tensor<8x4xf32>
  %3 = tile.assemble %c into %2 at [6, 0] : tensor<2x4xf32> into tensor<8x4xf32>
  %4 = tile.reshape %3 : tensor<8x4xf32> -> tensor<32xf32>
  %5 = tile.view %4 at [8] : tensor<32xf32> -> tensor<8xf32>
  func.return %5 : tensor<8xf32>
}

// CHECK-LABEL: func.func @older_row_survives(
// CHECK-NEXT:    tile.view %old at [1, 0]
// CHECK-NOT:     %new
func.func @older_row_survives(%old: tensor<2x2xf32>, %new: tensor<2x2xf32>) -> tensor<2xf32> {
  %0 = tile.assemble %new into %old at [0, 0] valid [1, 2] : tensor<2x2xf32> into tensor<2x2xf32>
  %1 = tile.reshape %0 : tensor<2x2xf32> -> tensor<4xf32>
  %2 = tile.view %1 at [2] : tensor<4xf32> -> tensor<2xf32>
  func.return %2 : tensor<2xf32>
}

// The write of n elements, which may end inside the view, keeps its exact length.
// CHECK-LABEL: func.func @symbolic_overlap(
// CHECK-NOT:     %far into
// CHECK:         valid [min(max(n - 4, 0), 4)] : tensor<4xf32> into tensor<4xf32>
func.func @symbolic_overlap(%old: tensor<16xf32>, %new: tensor<8xf32>, %far: tensor<4xf32>) -> tensor<1x4xf32> {
  %0 = tile.assemble %new into %old at [0] valid [n] : tensor<8xf32> into tensor<16xf32>
  %1 = tile.assemble %far into %0 at [12] : tensor<4xf32> into tensor<16xf32>
  // expected-remark @+1 {{split 1 of 1 view; symbolic writes overlap}}
  %2 = tile.reshape %1 : tensor<16xf32> -> tensor<4x4xf32>
  %3 = tile.view %2 at [1, 0] : tensor<4x4xf32> -> tensor<1x4xf32>
  func.return %3 : tensor<1x4xf32>
}

// The data still goes through l1 on its way to l0a.
// CHECK-LABEL: func.func @view_of_view(
// CHECK-NOT:     %a {{at|into}}
// CHECK:         {hop = 1 : i64} : tensor<1x2xf32> -> tensor<1x2xf32, #tile.mem<l1>>
// CHECK-NEXT:    tensor<1x2xf32, #tile.mem<l1>> -> tensor<1x2xf32, #tile.mem<l0a>>
func.func @view_of_view(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<1x2xf32, #tile.mem<l0a>> {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<8xf32>
  %3 = tile.reshape %2 : tensor<8xf32> -> tensor<4x2xf32>
  %4 = tile.view %3 at [1, 0] {hop = 1} : tensor<4x2xf32> -> tensor<2x2xf32, #tile.mem<l1>>
  %5 = tile.view %4 at [1, 0] : tensor<2x2xf32, #tile.mem<l1>> -> tensor<1x2xf32, #tile.mem<l0a>>
  func.return %5 : tensor<1x2xf32, #tile.mem<l0a>>
}
