// RUN: tile-opt %s --split-reshape --verify-equivalence --remarks 2> %t | filecheck %s
// RUN: filecheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: func.func @inside_one_piece(
// CHECK-NEXT:    %[[V:\w+]] = tile.view %b at [1] : tensor<4xf32> -> tensor<2xf32>
// CHECK-NEXT:    func.return %[[V]]
func.func @inside_one_piece(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<2xf32> {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  // REMARK: remark: split 1 of 1 view
  %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<8xf32>
  %3 = tile.view %2 at [5] : tensor<8xf32> -> tensor<2xf32>
  func.return %3 : tensor<2xf32>
}

// CHECK-LABEL: func.func @covered_by_whole_pieces(
// CHECK-NEXT:    %[[E:\w+]] = tensor.empty() : tensor<4xf32>
// CHECK-NEXT:    %[[B:\w+]] = tile.assemble %b into %[[E]] at [0]
// CHECK-NEXT:    %[[C:\w+]] = tile.assemble %c into %[[B]] at [2]
// CHECK-NEXT:    tile.view %[[C]] at [0] : tensor<4xf32> -> tensor<4xf32>
func.func @covered_by_whole_pieces(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) -> tensor<4xf32> {
  %0 = tensor.empty() : tensor<6xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<2xf32> into tensor<6xf32>
  %2 = tile.assemble %b into %1 at [2] : tensor<2xf32> into tensor<6xf32>
  // REMARK-NEXT: remark: split 1 of 1 view
  %3 = tile.assemble %c into %2 at [4] : tensor<2xf32> into tensor<6xf32>
  %4 = tile.view %3 at [2] : tensor<6xf32> -> tensor<4xf32>
  func.return %4 : tensor<4xf32>
}

// The second piece made the view fully valid, so now the view has to say it.
// CHECK-LABEL: func.func @keeps_its_valid_shape(
// CHECK-NEXT:    tile.view %a at [0] valid [4]
func.func @keeps_its_valid_shape(%a: tensor<4xf32> {tile.valid = #tile.dims<[n]>}, %b: tensor<4xf32>) -> tensor<4xf32> {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  // REMARK-NEXT: remark: split 1 of 1 view
  %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<8xf32>
  %3 = tile.view %2 at [0] : tensor<8xf32> -> tensor<4xf32>
  func.return %3 : tensor<4xf32>
}

// CHECK-LABEL: func.func @keeps_a_change_of_memory_space(
// CHECK-NEXT:    %[[E:\w+]] = tensor.empty() : tensor<4xf32, #tile.mem<ddr>>
// CHECK-NEXT:    %[[A:\w+]] = tile.assemble %a into %[[E]] at [0]
// CHECK-NEXT:    tile.view %[[A]] at [0]
func.func @keeps_a_change_of_memory_space(%a: tensor<4xf32, #tile.mem<ub>>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %0 = tensor.empty() : tensor<8xf32, #tile.mem<ddr>>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32, #tile.mem<ub>> into tensor<8xf32, #tile.mem<ddr>>
  // REMARK-NEXT: remark: split 1 of 1 view
  %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<8xf32, #tile.mem<ddr>>
  %3 = tile.view %2 at [0] : tensor<8xf32, #tile.mem<ddr>> -> tensor<4xf32>
  func.return %3 : tensor<4xf32>
}

// CHECK-LABEL: func.func @would_cut_pieces(
// CHECK:         tile.view %{{\w+}} at [3] : tensor<8xf32> -> tensor<2xf32>
func.func @would_cut_pieces(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<2xf32> {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  // REMARK-NEXT: remark: split 0 of 1 view; 1 view left {{.*}}: it reads only parts of several pieces
  %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<8xf32>
  %3 = tile.view %2 at [3] : tensor<8xf32> -> tensor<2xf32>
  func.return %3 : tensor<2xf32>
}
