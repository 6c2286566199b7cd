// RUN: tile-opt %s --normalize=rewrites=inline-broadcast-producers --verify-equivalence | filecheck %s

// CHECK-LABEL: @a_unary_op_on_an_argument(
// CHECK-SAME:    %[[A:\w+]]: tensor<?xf32>,
// CHECK-NOT:     linalg.exp
// CHECK:         %[[X:\w+]] = tensor.extract %[[A]]
// CHECK-NEXT:    %[[E:\w+]] = math.exp %[[X]]
// CHECK-NEXT:    linalg.yield %[[E]]
func.func @a_unary_op_on_an_argument(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %a, %c0 : tensor<?xf32>
  %m = tensor.dim %b, %c0 : tensor<?xf32>
  %room = tensor.empty(%n) : tensor<?xf32>
  %e = linalg.exp ins(%a : tensor<?xf32>) outs(%room : tensor<?xf32>) -> tensor<?xf32>
  %empty = tensor.empty(%m) : tensor<?xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%empty : tensor<?xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %is_one = arith.cmpi eq, %n, %c1 : index
    %at = arith.select %is_one, %c0, %i : index
    %x = tensor.extract %e[%at] : tensor<?xf32>
    linalg.yield %x : f32
  } -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @the_producer_has_two_inputs(
// CHECK:         %[[SUM:\w+]] = linalg.add
// CHECK:         tensor.extract %[[SUM]]
func.func @the_producer_has_two_inputs(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %a, %c0 : tensor<?xf32>
  %m = tensor.dim %b, %c0 : tensor<?xf32>
  %room = tensor.empty(%n) : tensor<?xf32>
  %e = linalg.add ins(%a, %a : tensor<?xf32>, tensor<?xf32>) outs(%room : tensor<?xf32>) -> tensor<?xf32>
  %empty = tensor.empty(%m) : tensor<?xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%empty : tensor<?xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %is_one = arith.cmpi eq, %n, %c1 : index
    %at = arith.select %is_one, %c0, %i : index
    %x = tensor.extract %e[%at] : tensor<?xf32>
    linalg.yield %x : f32
  } -> tensor<?xf32>
  return %r : tensor<?xf32>
}
