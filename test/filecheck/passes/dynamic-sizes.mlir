// RUN: tile-opt %s --convert-tensor-to-tile --expand-function=tile=1,loops=true | filecheck %s
// One size may go by several names, or be a `?` in one type and a number in another.

// CHECK-LABEL: func.func @concatenated_rows_are_equal(
// CHECK:         %[[ROWS:\w+]] = tensor.dim %a
// CHECK:         tile.assemble %b into %{{\w+}} at [0, 1] valid [%[[ROWS]], 1]
func.func @concatenated_rows_are_equal(%a: tensor<?x1xf32>, %b: tensor<?x1xf32>) -> tensor<?x2xf32> {
  %0 = tensor.concat dim(1) %a, %b : (tensor<?x1xf32>, tensor<?x1xf32>) -> tensor<?x2xf32>
  return %0 : tensor<?x2xf32>
}

// CHECK-LABEL: func.func @tile_types_agree(
// CHECK:         linalg.broadcast ins(%{{\w+}} : tensor<4xf32>) outs(%{{\w+}} : tensor<1x4xf32>)
func.func @tile_types_agree(%x: tensor<4xf32>) -> tensor<4x?xf32> {
  %c4 = arith.constant 4 : index
  %row = tensor.cast %x : tensor<4xf32> to tensor<?xf32>
  %empty = tensor.empty(%c4) : tensor<4x?xf32>
  %0 = linalg.broadcast ins(%row : tensor<?xf32>) outs(%empty : tensor<4x?xf32>) dimensions = [0]
  return %0 : tensor<4x?xf32>
}
