// RUN: tile-opt %s --split-reshape --verify-equivalence -o %t
// RUN: filecheck %s --input-file %t
// RUN: tile-opt %t --split-reshape | diff - %t

// One piece and one view: the reshape is as small as it gets.
// CHECK-LABEL: func.func @whole(
// CHECK-NEXT: %[[E0:\w+]] = tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: %[[A00:\w+]] = tile.assemble %a0 into %[[E0]] at [0, 0, 0]
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %[[A00]] : tensor<2x2x2xf32> -> tensor<4x2xf32>
// CHECK-NEXT: tile.view %[[R0]] at [0, 0]
// CHECK-NEXT: func.return
func.func @whole(%a0: tensor<2x2x2xf32>) -> (tensor<4x2xf32>) {
  %0 = tensor.empty() : tensor<2x2x2xf32>
  %1 = tile.assemble %a0 into %0 at [0, 0, 0] : tensor<2x2x2xf32> into tensor<2x2x2xf32>
  %2 = tile.reshape %1 : tensor<2x2x2xf32> -> tensor<4x2xf32>
  %3 = tile.view %2 at [0, 0] : tensor<4x2xf32> -> tensor<4x2xf32>
  func.return %3 : tensor<4x2xf32>
}

// Both views share one reshape.
// CHECK-LABEL: func.func @one_to_many(
// CHECK-NEXT: %[[E0:\w+]] = tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: %[[A00:\w+]] = tile.assemble %a0 into %[[E0]] at [0, 0, 0]
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %[[A00]] : tensor<2x2x2xf32> -> tensor<2x4xf32>
// CHECK-NEXT: tile.view %[[R0]] at [0, 0]
// CHECK-NEXT: tile.view %[[R0]] at [0, 2]
// CHECK-NEXT: func.return
func.func @one_to_many(%a0: tensor<2x2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %0 = tensor.empty() : tensor<2x2x2xf32>
  %1 = tile.assemble %a0 into %0 at [0, 0, 0] : tensor<2x2x2xf32> into tensor<2x2x2xf32>
  %2 = tile.reshape %1 : tensor<2x2x2xf32> -> tensor<2x4xf32>
  %3 = tile.view %2 at [0, 0] : tensor<2x4xf32> -> tensor<2x2xf32>
  %4 = tile.view %2 at [0, 2] : tensor<2x4xf32> -> tensor<2x2xf32>
  func.return %3, %4 : tensor<2x2xf32>, tensor<2x2xf32>
}

// Both pieces feed one reshape.
// CHECK-LABEL: func.func @many_to_one(
// CHECK-NEXT: %[[E0:\w+]] = tensor.empty() : tensor<2x4xf32>
// CHECK-NEXT: %[[A00:\w+]] = tile.assemble %a0 into %[[E0]] at [0, 0]
// CHECK-NEXT: %[[A01:\w+]] = tile.assemble %a1 into %[[A00]] at [0, 2]
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %[[A01]] : tensor<2x4xf32> -> tensor<2x2x2xf32>
// CHECK-NEXT: tile.view %[[R0]] at [0, 0, 0]
// CHECK-NEXT: func.return
func.func @many_to_one(%a0: tensor<2x2xf32>, %a1: tensor<2x2xf32>) -> (tensor<2x2x2xf32>) {
  %0 = tensor.empty() : tensor<2x4xf32>
  %1 = tile.assemble %a0 into %0 at [0, 0] : tensor<2x2xf32> into tensor<2x4xf32>
  %2 = tile.assemble %a1 into %1 at [0, 2] : tensor<2x2xf32> into tensor<2x4xf32>
  %3 = tile.reshape %2 : tensor<2x4xf32> -> tensor<2x2x2xf32>
  %4 = tile.view %3 at [0, 0, 0] : tensor<2x2x2xf32> -> tensor<2x2x2xf32>
  func.return %4 : tensor<2x2x2xf32>
}

// Symbols on unchanged axes are clamped to each small reshape.
// CHECK-LABEL: func.func @symbolic_one_to_one(
// CHECK-NEXT: %[[E0:\w+]] = tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: %[[A00:\w+]] = tile.assemble %a0 into %[[E0]] at [0, 0, 0]
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %[[A00]] valid [min(a0, 2), min(a1, 2), 1, 2] : tensor<2x2x2xf32> -> tensor<2x2x1x2xf32>
// CHECK-NEXT: tile.view %[[R0]] at [0, 0, 0, 0]
// CHECK-NEXT: %[[E1:\w+]] = tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: %[[A10:\w+]] = tile.assemble %a1 into %[[E1]] at [0, 0, 0]
// CHECK-NEXT: %[[R1:\w+]] = tile.reshape %[[A10]] valid [min(a0, 2), min(a1, 2), 1, 2] : tensor<2x2x2xf32> -> tensor<2x2x1x2xf32>
// CHECK-NEXT: tile.view %[[R1]] at [0, 0, 0, 0]
// CHECK-NEXT: func.return
func.func @symbolic_one_to_one(%a0: tensor<2x2x2xf32> {tile.valid = #tile.dims<[a0, a1, 2]>},
    %a1: tensor<2x2x2xf32> {tile.valid = #tile.dims<[a0, a1, 2]>})
    -> (tensor<2x2x1x2xf32>, tensor<2x2x1x2xf32>) {
  %0 = tensor.empty() : tensor<2x2x4xf32>
  %1 = tile.assemble %a0 into %0 at [0, 0, 0] : tensor<2x2x2xf32> into tensor<2x2x4xf32>
  %2 = tile.assemble %a1 into %1 at [0, 0, 2] : tensor<2x2x2xf32> into tensor<2x2x4xf32>
  %3 = tile.reshape %2 valid [a0, a1, 1, 4] : tensor<2x2x4xf32> -> tensor<2x2x1x4xf32>
  %4 = tile.view %3 at [0, 0, 0, 0] : tensor<2x2x1x4xf32> -> tensor<2x2x1x2xf32>
  %5 = tile.view %3 at [0, 0, 0, 2] : tensor<2x2x1x4xf32> -> tensor<2x2x1x2xf32>
  func.return %4, %5 : tensor<2x2x1x2xf32>, tensor<2x2x1x2xf32>
}

// The second reshape's valid shape counts from its own offset.
// CHECK-LABEL: func.func @symbolic_one_to_many(
// CHECK-NEXT: %[[E0:\w+]] = tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: %[[A00:\w+]] = tile.assemble %a0 into %[[E0]] at [0, 0, 0]
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %[[A00]] valid [4, min(a, 2)] : tensor<2x2x2xf32> -> tensor<4x2xf32>
// CHECK-NEXT: tile.view %[[R0]] at [0, 0]
// CHECK-NEXT: tile.view %[[R0]] at [2, 0]
// CHECK-NEXT: %[[E1:\w+]] = tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: %[[A10:\w+]] = tile.assemble %a1 into %[[E1]] at [0, 0, 0]
// CHECK-NEXT: %[[R1:\w+]] = tile.reshape %[[A10]] valid [4, min(max(a - 2, 0), 2)] : tensor<2x2x2xf32> -> tensor<4x2xf32>
// CHECK-NEXT: tile.view %[[R1]] at [0, 0]
// CHECK-NEXT: tile.view %[[R1]] at [2, 0]
// CHECK-NEXT: func.return
func.func @symbolic_one_to_many(%a0: tensor<2x2x2xf32> {tile.valid = #tile.dims<[2, 2, a]>},
    %a1: tensor<2x2x2xf32> {tile.valid = #tile.dims<[2, 2, a]>})
    -> (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>) {
  %0 = tensor.empty() : tensor<2x2x4xf32>
  %1 = tile.assemble %a0 into %0 at [0, 0, 0] : tensor<2x2x2xf32> into tensor<2x2x4xf32>
  %2 = tile.assemble %a1 into %1 at [0, 0, 2] : tensor<2x2x2xf32> into tensor<2x2x4xf32>
  %3 = tile.reshape %2 valid [4, a] : tensor<2x2x4xf32> -> tensor<4x4xf32>
  %4 = tile.view %3 at [0, 0] : tensor<4x4xf32> -> tensor<2x2xf32>
  %5 = tile.view %3 at [2, 0] : tensor<4x4xf32> -> tensor<2x2xf32>
  %6 = tile.view %3 at [0, 2] : tensor<4x4xf32> -> tensor<2x2xf32>
  %7 = tile.view %3 at [2, 2] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return %4, %5, %6, %7 : tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>
}

// With fully valid pieces, `a` goes up to 4.
// CHECK-LABEL: func.func @symbolic_over_full_pieces(
// CHECK-NEXT: %[[E0:\w+]] = tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: %[[A00:\w+]] = tile.assemble %a0 into %[[E0]] at [0, 0, 0]
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %[[A00]] valid [4, min(a, 2)] : tensor<2x2x2xf32> -> tensor<4x2xf32>
// CHECK-NEXT: tile.view %[[R0]] at [0, 0]
// CHECK-NEXT: tile.view %[[R0]] at [2, 0]
// CHECK-NEXT: %[[E1:\w+]] = tensor.empty() : tensor<2x2x2xf32>
// CHECK-NEXT: %[[A10:\w+]] = tile.assemble %a1 into %[[E1]] at [0, 0, 0]
// CHECK-NEXT: %[[R1:\w+]] = tile.reshape %[[A10]] valid [4, min(max(a - 2, 0), 2)] : tensor<2x2x2xf32> -> tensor<4x2xf32>
// CHECK-NEXT: tile.view %[[R1]] at [0, 0]
// CHECK-NEXT: tile.view %[[R1]] at [2, 0]
// CHECK-NEXT: func.return
func.func @symbolic_over_full_pieces(%a0: tensor<2x2x2xf32>,
    %a1: tensor<2x2x2xf32>)
    -> (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>) {
  %0 = tensor.empty() : tensor<2x2x4xf32>
  %1 = tile.assemble %a0 into %0 at [0, 0, 0] : tensor<2x2x2xf32> into tensor<2x2x4xf32>
  %2 = tile.assemble %a1 into %1 at [0, 0, 2] : tensor<2x2x2xf32> into tensor<2x2x4xf32>
  %3 = tile.reshape %2 valid [4, a] : tensor<2x2x4xf32> -> tensor<4x4xf32>
  %4 = tile.view %3 at [0, 0] : tensor<4x4xf32> -> tensor<2x2xf32>
  %5 = tile.view %3 at [2, 0] : tensor<4x4xf32> -> tensor<2x2xf32>
  %6 = tile.view %3 at [0, 2] : tensor<4x4xf32> -> tensor<2x2xf32>
  %7 = tile.view %3 at [2, 2] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return %4, %5, %6, %7 : tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>
}

// Offsets in a small assemble count from the small tensor.
// CHECK-LABEL: func.func @symbolic_many_to_one(
// CHECK-NEXT: %[[E0:\w+]] = tensor.empty() : tensor<2x4x2xf32>
// CHECK-NEXT: %[[A00:\w+]] = tile.assemble %a0 into %[[E0]] at [0, 0, 0]
// CHECK-NEXT: %[[A01:\w+]] = tile.assemble %a1 into %[[A00]] at [0, 2, 0]
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %[[A01]] valid [2, 2, 2, min(a, 2)] : tensor<2x4x2xf32> -> tensor<2x2x2x2xf32>
// CHECK-NEXT: tile.view %[[R0]] at [0, 0, 0, 0]
// CHECK-NEXT: %[[E1:\w+]] = tensor.empty() : tensor<2x4x2xf32>
// CHECK-NEXT: %[[A10:\w+]] = tile.assemble %a2 into %[[E1]] at [0, 0, 0]
// CHECK-NEXT: %[[A11:\w+]] = tile.assemble %a3 into %[[A10]] at [0, 2, 0]
// CHECK-NEXT: %[[R1:\w+]] = tile.reshape %[[A11]] valid [2, 2, 2, min(a, 2)] : tensor<2x4x2xf32> -> tensor<2x2x2x2xf32>
// CHECK-NEXT: tile.view %[[R1]] at [0, 0, 0, 0]
// CHECK-NEXT: func.return
func.func @symbolic_many_to_one(%a0: tensor<2x2x2xf32> {tile.valid = #tile.dims<[2, 2, a]>},
    %a1: tensor<2x2x2xf32> {tile.valid = #tile.dims<[2, 2, a]>},
    %a2: tensor<2x2x2xf32> {tile.valid = #tile.dims<[2, 2, a]>},
    %a3: tensor<2x2x2xf32> {tile.valid = #tile.dims<[2, 2, a]>})
    -> (tensor<2x2x2x2xf32>, tensor<2x2x2x2xf32>) {
  %0 = tensor.empty() : tensor<2x8x2xf32>
  %1 = tile.assemble %a0 into %0 at [0, 0, 0] : tensor<2x2x2xf32> into tensor<2x8x2xf32>
  %2 = tile.assemble %a1 into %1 at [0, 2, 0] : tensor<2x2x2xf32> into tensor<2x8x2xf32>
  %3 = tile.assemble %a2 into %2 at [0, 4, 0] : tensor<2x2x2xf32> into tensor<2x8x2xf32>
  %4 = tile.assemble %a3 into %3 at [0, 6, 0] : tensor<2x2x2xf32> into tensor<2x8x2xf32>
  %5 = tile.reshape %4 valid [2, 4, 2, a] : tensor<2x8x2xf32> -> tensor<2x4x2x2xf32>
  %6 = tile.view %5 at [0, 0, 0, 0] : tensor<2x4x2x2xf32> -> tensor<2x2x2x2xf32>
  %7 = tile.view %5 at [0, 2, 0, 0] : tensor<2x4x2x2xf32> -> tensor<2x2x2x2xf32>
  func.return %6, %7 : tensor<2x2x2x2xf32>, tensor<2x2x2x2xf32>
}

// The second view gets the second piece.
// CHECK-LABEL: func.func @row_to_column(
// CHECK-NEXT: %[[E0:\w+]] = tensor.empty() : tensor<1x8xf32>
// CHECK-NEXT: %[[A00:\w+]] = tile.assemble %a0 into %[[E0]] at [0, 0]
// CHECK-NEXT: %[[R0:\w+]] = tile.reshape %[[A00]] : tensor<1x8xf32> -> tensor<8x1xf32>
// CHECK-NEXT: tile.view %[[R0]] at [0, 0]
// CHECK-NEXT: %[[E1:\w+]] = tensor.empty() : tensor<1x8xf32>
// CHECK-NEXT: %[[A10:\w+]] = tile.assemble %a1 into %[[E1]] at [0, 0]
// CHECK-NEXT: %[[R1:\w+]] = tile.reshape %[[A10]] : tensor<1x8xf32> -> tensor<8x1xf32>
// CHECK-NEXT: tile.view %[[R1]] at [0, 0]
// CHECK-NEXT: func.return
func.func @row_to_column(%a0: tensor<1x8xf32>,
    %a1: tensor<1x8xf32>)
    -> (tensor<8x1xf32>, tensor<8x1xf32>) {
  %0 = tensor.empty() : tensor<1x16xf32>
  %1 = tile.assemble %a0 into %0 at [0, 0] : tensor<1x8xf32> into tensor<1x16xf32>
  %2 = tile.assemble %a1 into %1 at [0, 8] : tensor<1x8xf32> into tensor<1x16xf32>
  %3 = tile.reshape %2 : tensor<1x16xf32> -> tensor<16x1xf32>
  %4 = tile.view %3 at [0, 0] : tensor<16x1xf32> -> tensor<8x1xf32>
  %5 = tile.view %3 at [8, 0] : tensor<16x1xf32> -> tensor<8x1xf32>
  func.return %4, %5 : tensor<8x1xf32>, tensor<8x1xf32>
}

// Pieces that are copied out keep their memory spaces, and so do the views.
// CHECK-LABEL: func.func @copied_out(
// CHECK-NEXT: %[[C0:\w+]] = tile.copy_out %a0
// CHECK-NEXT: %[[C1:\w+]] = tile.copy_out %a1
// CHECK-NEXT: %[[C2:\w+]] = tile.copy_out %a2
// CHECK-NEXT: tensor.empty() : tensor<2x4xf32, #tile.mem<ddr>>
// CHECK-NEXT: tile.assemble %[[C0]]
// CHECK-NEXT: valid [1, 8] : tensor<2x4xf32, #tile.mem<ddr>> -> tensor<1x8xf32, #tile.mem<ddr>>
// CHECK-NEXT: at [0, 0] : tensor<1x8xf32, #tile.mem<ddr>> -> tensor<1x8xf32, #tile.mem<ub>>
// CHECK-NEXT: tensor.empty() : tensor<2x4xf32, #tile.mem<ddr>>
// CHECK-NEXT: tile.assemble %[[C1]]
// CHECK-NEXT: valid [1, 8] : tensor<2x4xf32, #tile.mem<ddr>> -> tensor<1x8xf32, #tile.mem<ddr>>
// CHECK-NEXT: at [0, 0] : tensor<1x8xf32, #tile.mem<ddr>> -> tensor<1x8xf32, #tile.mem<ub>>
// CHECK-NEXT: tensor.empty() : tensor<2x4xf32, #tile.mem<ddr>>
// CHECK-NEXT: tile.assemble %[[C2]]
// CHECK-NEXT: valid [1, 8] : tensor<2x4xf32, #tile.mem<ddr>> -> tensor<1x8xf32, #tile.mem<ddr>>
// CHECK-NEXT: at [0, 0] : tensor<1x8xf32, #tile.mem<ddr>> -> tensor<1x8xf32, #tile.mem<ub>>
// CHECK-NEXT: func.return
func.func @copied_out(%a0: tensor<2x4xf32, #tile.mem<ub>>,
    %a1: tensor<2x4xf32, #tile.mem<ub>>,
    %a2: tensor<2x4xf32, #tile.mem<ub>>)
    -> (tensor<1x8xf32, #tile.mem<ub>>, tensor<1x8xf32, #tile.mem<ub>>, tensor<1x8xf32, #tile.mem<ub>>) {
  %0 = tensor.empty() : tensor<6x4xf32, #tile.mem<ddr>>
  %1 = tile.copy_out %a0 : tensor<2x4xf32, #tile.mem<ub>> -> tensor<2x4xf32, #tile.mem<ddr>>
  %2 = tile.assemble %1 into %0 at [0, 0] : tensor<2x4xf32, #tile.mem<ddr>> into tensor<6x4xf32, #tile.mem<ddr>>
  %3 = tile.copy_out %a1 : tensor<2x4xf32, #tile.mem<ub>> -> tensor<2x4xf32, #tile.mem<ddr>>
  %4 = tile.assemble %3 into %2 at [2, 0] : tensor<2x4xf32, #tile.mem<ddr>> into tensor<6x4xf32, #tile.mem<ddr>>
  %5 = tile.copy_out %a2 : tensor<2x4xf32, #tile.mem<ub>> -> tensor<2x4xf32, #tile.mem<ddr>>
  %6 = tile.assemble %5 into %4 at [4, 0] : tensor<2x4xf32, #tile.mem<ddr>> into tensor<6x4xf32, #tile.mem<ddr>>
  %7 = tile.reshape %6 valid [3, 8] : tensor<6x4xf32, #tile.mem<ddr>> -> tensor<3x8xf32, #tile.mem<ddr>>
  %8 = tile.view %7 at [0, 0] : tensor<3x8xf32, #tile.mem<ddr>> -> tensor<1x8xf32, #tile.mem<ub>>
  %9 = tile.view %7 at [1, 0] : tensor<3x8xf32, #tile.mem<ddr>> -> tensor<1x8xf32, #tile.mem<ub>>
  %10 = tile.view %7 at [2, 0] : tensor<3x8xf32, #tile.mem<ddr>> -> tensor<1x8xf32, #tile.mem<ub>>
  func.return %8, %9, %10 : tensor<1x8xf32, #tile.mem<ub>>, tensor<1x8xf32, #tile.mem<ub>>, tensor<1x8xf32, #tile.mem<ub>>
}
