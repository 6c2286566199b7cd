// RUN: tile-opt %s --normalize=rewrites=resolve-sizes --verify-equivalence | filecheck %s

// CHECK-LABEL: @size_of_an_intermediate(
// CHECK-SAME:    %[[A:\w+]]: tensor<?xf32>
// CHECK:         %[[N:\w+]] = tensor.dim %[[A]]
// CHECK-NEXT:    return %[[N]]
func.func @size_of_an_intermediate(%a: tensor<?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %e = math.exp %a : tensor<?xf32>
  %n = tensor.dim %e, %c0 : tensor<?xf32>
  return %n : index
}

func.func private @unknown(tensor<?xf32>) -> tensor<?xf32>

// CHECK-LABEL: @only_the_tensor_knows_its_size(
// CHECK:         %[[R:\w+]] = {{.*}}call @unknown
// CHECK-NEXT:    tensor.dim %[[R]]
func.func @only_the_tensor_knows_its_size(%a: tensor<?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %r = func.call @unknown(%a) : (tensor<?xf32>) -> tensor<?xf32>
  %n = tensor.dim %r, %c0 : tensor<?xf32>
  return %n : index
}
