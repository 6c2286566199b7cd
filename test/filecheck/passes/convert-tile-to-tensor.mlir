// RUN: tile-opt %s --convert-tile-to-tensor | tile-opt | filecheck %s

// Only symbols that are needed become arguments, in the order of their names.
// CHECK-LABEL: func.func @callee(%a: tensor<8xf32>, %b: tensor<4xf32>, %i: index, %n: index) -> tensor<8xf32>
// CHECK:         tensor.extract_slice %b[0] [%n] [1] : tensor<4xf32> to tensor<?xf32>
// CHECK:         tensor.insert_slice {{.*}} [%n] [1] {scope = 3 : i64} : tensor<?xf32> into tensor<8xf32>
func.func @callee(%a: tensor<8xf32> {tile.valid = #tile.dims<[unneeded]>}, %b: tensor<4xf32, #tile.mem<ub>>) -> tensor<8xf32> {
  %0 = tile.assemble %b into %a at [i] valid [n] {scope = 3} : tensor<4xf32, #tile.mem<ub>> into tensor<8xf32>
  func.return %0 : tensor<8xf32>
}

// CHECK-LABEL: func.func @caller(
// CHECK-SAME:    %i: index, %n: index)
// CHECK-NEXT:    func.call @callee(%a, %b, %i, %n)
// CHECK-NEXT:    func.call @SORT_0(
// CHECK:       func.func private @SORT_0(tensor<8xf32>) -> tensor<8xi32>
func.func @caller(%a: tensor<8xf32>, %b: tensor<4xf32, #tile.mem<ub>>) -> tensor<8xi32> {
  %0 = func.call @callee(%a, %b) : (tensor<8xf32>, tensor<4xf32, #tile.mem<ub>>) -> tensor<8xf32>
  %1 = tile.opaque "SORT"(%0) : (tensor<8xf32>) -> tensor<8xi32>
  func.return %1 : tensor<8xi32>
}
