// RUN: tile-opt %s --split-reshape --remarks --verify-diagnostics --verify-equivalence | filecheck %s

// CHECK-LABEL: func.func @older_row_survives(
// CHECK:         %[[A:\w+]] = tile.assemble %new into %old
// CHECK-NEXT:    %[[R:\w+]] = tile.reshape %[[A]]
// CHECK-NEXT:    tile.view %[[R]] at [2]
func.func @older_row_survives(%old: tensor<2x2xf32>, %new: tensor<2x2xf32>) -> tensor<2xf32> {
  %0 = tile.assemble %new into %old at [0, 0] valid [1, 2] : tensor<2x2xf32> into tensor<2x2xf32>
  // expected-remark @+1 {{older data may show through}}
  %1 = tile.reshape %0 : tensor<2x2xf32> -> tensor<4xf32>
  %2 = tile.view %1 at [2] : tensor<4xf32> -> tensor<2xf32>
  func.return %2 : tensor<2xf32>
}

func.func @view_by_view(%a: tensor<4xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>) {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  // expected-remark @+1 {{split 1 of 3 views; 1 view left (first at line 21): it reads elements that no piece writes; try mode=exact; 1 view left (first at line 22): no false dependency}}
  %2 = tile.reshape %1 : tensor<8xf32> -> tensor<4x2xf32>
  %3 = tile.view %2 at [0, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
  %4 = tile.view %2 at [2, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
  %5 = tile.view %2 at [i, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
  func.return %3, %4, %5 : tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>
}

// The piece at `i + 4` cannot reach the first view.
func.func @symbolic_piece(%a: tensor<4xf32>, %b: tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  %2 = tile.assemble %b into %1 at [i + 4] : tensor<2xf32> into tensor<8xf32>
  // expected-remark @+1 {{split 2 of 2 views}}
  %3 = tile.reshape %2 valid [4, 2] : tensor<8xf32> -> tensor<4x2xf32>
  %4 = tile.view %3 at [0, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
  %5 = tile.view %3 at [2, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
  func.return %4, %5 : tensor<2x2xf32>, tensor<2x2xf32>
}

func.func @left_alone(%a: tensor<?x4xf32>, %none: tensor<0x4xf32>) -> (tensor<2xf32>, tensor<0xf32>) {
  // expected-remark @below {{split 0 of 1 view; 1 view left (first at line 41): no false dependency}}
  %0 = tile.reshape %a : tensor<?x4xf32> -> tensor<?xf32>
  %1 = tile.view %0 at [0] : tensor<?xf32> -> tensor<2xf32>
  %2 = tile.reshape %none : tensor<0x4xf32> -> tensor<0xf32>
  // expected-remark @above {{it stays for func.return, which reads all of it}}
  func.return %1, %2 : tensor<2xf32>, tensor<0xf32>
}
