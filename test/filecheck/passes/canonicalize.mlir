// RUN: tile-opt %s --canonicalize --verify-equivalence | filecheck %s
// RUN: xdsl-opt %s -p canonicalize | filecheck %s

// CHECK-LABEL: func.func @nothing_to_do(
// CHECK-NEXT:    func.return %a
func.func @nothing_to_do(%a: tensor<4xf32> {tile.valid = #tile.dims<[n]>}, %b: tensor<2xf32>) -> tensor<4xf32> {
  %e = tensor.empty() : tensor<4xf32>
  %0 = tile.assemble %a into %e at [0] valid [n] : tensor<4xf32> into tensor<4xf32>
  %1 = tile.assemble %b into %0 at [1] valid [0] : tensor<2xf32> into tensor<4xf32>
  %2 = tile.reshape %1 : tensor<4xf32> -> tensor<4xf32>
  %3 = tile.view %2 at [0] valid [min(n, 4)] : tensor<4xf32> -> tensor<4xf32>
  func.return %3 : tensor<4xf32>
}

// CHECK-LABEL: func.func @valid_shape_and_space_stay(
// CHECK-NEXT:    tile.view %a at [0] valid [2]
// CHECK-NEXT:    %[[UB:\w+]] = tile.view %a at [0] : tensor<4xf32> -> tensor<4xf32, #tile.mem<ub>>
// CHECK-NEXT:    tile.view %[[UB]] at [1]
func.func @valid_shape_and_space_stay(%a: tensor<4xf32>) -> (tensor<4xf32>, tensor<2xf32>) {
  %0 = tile.view %a at [0] valid [2] : tensor<4xf32> -> tensor<4xf32>
  %1 = tile.view %a at [0] : tensor<4xf32> -> tensor<4xf32, #tile.mem<ub>>
  %2 = tile.view %1 at [1] : tensor<4xf32, #tile.mem<ub>> -> tensor<2xf32>
  func.return %0, %2 : tensor<4xf32>, tensor<2xf32>
}

// Through [2, 4], 3 valid elements round up to a row.
// CHECK-LABEL: func.func @reshape_of_reshape(
// CHECK-NEXT:    tile.reshape %a valid [4, 1] : tensor<8xf32> -> tensor<8x1xf32>
func.func @reshape_of_reshape(%a: tensor<8xf32> {tile.valid = #tile.dims<[3]>}) -> tensor<8x1xf32> {
  %0 = tile.reshape %a : tensor<8xf32> -> tensor<2x4xf32>
  %1 = tile.reshape %0 : tensor<2x4xf32> -> tensor<8x1xf32>
  func.return %1 : tensor<8x1xf32>
}

// CHECK-LABEL: func.func @view_of_view(
// CHECK-NEXT:    tile.view %a at [5] {scope = 7 : i64} : tensor<16xf32> -> tensor<2xf32>
// CHECK-NEXT:    tile.view %a at [7] valid [1] : tensor<16xf32> -> tensor<2xf32>
func.func @view_of_view(%a: tensor<16xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = tile.view %a at [4] : tensor<16xf32> -> tensor<4xf32>
  %inside = tile.view %0 at [1] {scope = 7} : tensor<4xf32> -> tensor<2xf32>
  %overhanging = tile.view %0 at [3] : tensor<4xf32> -> tensor<2xf32>
  func.return %inside, %overhanging : tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: func.func @view_inside_one_piece(
// CHECK:         %[[ALL:\w+]] = tile.assemble %b
// CHECK-NEXT:    tile.view %a at [1]
// CHECK-NEXT:    tile.view %[[ALL]] at [3]
func.func @view_inside_one_piece(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %e = tensor.empty() : tensor<8xf32>
  %0 = tile.assemble %a into %e at [0] : tensor<4xf32> into tensor<8xf32>
  %1 = tile.assemble %b into %0 at [4] : tensor<4xf32> into tensor<8xf32>
  %inside = tile.view %1 at [1] : tensor<8xf32> -> tensor<2xf32>
  %across = tile.view %1 at [3] : tensor<8xf32> -> tensor<2xf32>
  func.return %inside, %across : tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: func.func @assembled_back(
// CHECK:         %[[MIXED:\w+]] = tile.assemble %other
// CHECK:         %[[SWAPPED:\w+]] = tile.assemble %low into %{{\w+}} at [4]
// CHECK-NEXT:    func.return %a, %[[MIXED]], %[[SWAPPED]]
func.func @assembled_back(%a: tensor<8xf32> {tile.valid = #tile.dims<[n]>}, %b: tensor<8xf32>)
    -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) {
  %e = tensor.empty() : tensor<8xf32>
  %low = tile.view %a at [0] : tensor<8xf32> -> tensor<4xf32>
  %high = tile.view %a at [4] : tensor<8xf32> -> tensor<4xf32>
  %other = tile.view %b at [0] : tensor<8xf32> -> tensor<4xf32>
  %0 = tile.assemble %high into %e at [4] : tensor<4xf32> into tensor<8xf32>
  %same = tile.assemble %low into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  %mixed = tile.assemble %other into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  %1 = tile.assemble %high into %e at [0] : tensor<4xf32> into tensor<8xf32>
  %swapped = tile.assemble %low into %1 at [4] : tensor<4xf32> into tensor<8xf32>
  func.return %same, %mixed, %swapped : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
}
