// RUN: tile-opt %s --convert-tile-to-tensor | filecheck %s
// Forms that keep clear of faults in MLIR 22.

// CHECK-LABEL: func.func @one_axis_into_two_unknown(
// CHECK:         %[[SHAPE:\w+]] = tensor.from_elements
// CHECK-NEXT:    tensor.reshape %{{\w+}}(%[[SHAPE]])
func.func @one_axis_into_two_unknown(%x: tensor<?x8xf32>, %b: index, %t: index) -> tensor<?x?x8xf32> {
  %0 = tile.reshape %x size [%b, %t, 8] : tensor<?x8xf32> -> tensor<?x?x8xf32>
  return %0 : tensor<?x?x8xf32>
}

// CHECK-LABEL: func.func @may_fold_to_a_constant(
// CHECK:         linalg.generic
// CHECK:           arith.xori %{{\w+}}, %{{\w+}} : i32
// CHECK:         arith.xori %{{\w+}}, %{{\w+}} : tensor<4xi32>
func.func @may_fold_to_a_constant(%x: tensor<?xi32>, %y: tensor<4xi32>) -> (tensor<?xi32>, tensor<4xi32>) {
  %0 = arith.xori %x, %x : tensor<?xi32>
  %1 = arith.xori %y, %y : tensor<4xi32>
  return %0, %1 : tensor<?xi32>, tensor<4xi32>
}

// CHECK-LABEL: func.func @unread_result_starts_apart(
// CHECK:         %[[EMPTY:\w+]] = tensor.empty()
// CHECK:         %[[ZEROS:\w+]] = linalg.generic {{.*}} outs(%[[EMPTY]] :
// CHECK:         shared_outs(%{{\w+}} = %[[EMPTY]], %{{\w+}} = %[[ZEROS]])
func.func @unread_result_starts_apart(%x: tensor<1xf32>) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  %read, %unread = scf.forall (%i) in (4) shared_outs(%a = %empty, %b = %empty) -> (tensor<4xf32>, tensor<4xf32>) {
    scf.forall.in_parallel {
      tile.parallel_assemble %x into %a at [%i] : tensor<1xf32> into tensor<4xf32>
      tile.parallel_assemble %x into %b at [%i] : tensor<1xf32> into tensor<4xf32>
    }
  }
  return %read : tensor<4xf32>
}
