// RUN: tile-opt %s --convert-tile-to-tensor=forall=false | tile-opt | filecheck %s

// An iteration that reads its own tile reads the carried tensor, and so stays in place.
// CHECK-LABEL: func.func @one_loop_for_each_counter(
// CHECK:         %[[R:\w+]] = scf.for %i = %c0 to %c8 step %c4 iter_args(%[[OUTER:\w+]] = %t)
// CHECK-NEXT:      %[[ROW:\w+]] = scf.for %j = %c0 to %c6 step %c2 iter_args(%out = %[[OUTER]])
// CHECK-NEXT:        %tile = tensor.extract_slice %out[%i, %j] [4, 2] [1, 1]
// CHECK-NEXT:        %new = math.exp %tile
// CHECK-NEXT:        %[[W:\w+]] = tensor.insert_slice %new into %out[%i, %j] [4, 2] [1, 1] {scope = 3 : i64}
// CHECK-NEXT:        scf.yield %[[W]]
// CHECK:           scf.yield %[[ROW]]
// CHECK:         func.return %[[R]]
func.func @one_loop_for_each_counter(%t: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %r = scf.forall (%i, %j) = (0, 0) to (8, 6) step (4, 2) shared_outs(%out = %t) -> (tensor<8x6xf32>) {
    %tile = tile.view %out at [%i, %j] : tensor<8x6xf32> -> tensor<4x2xf32>
    %new = math.exp %tile : tensor<4x2xf32>
    scf.forall.in_parallel {
      tile.parallel_assemble %new into %out at [%i, %j] {scope = 3} : tensor<4x2xf32> into tensor<8x6xf32>
    }
  }
  func.return %r : tensor<8x6xf32>
}

// CHECK-LABEL: func.func @no_iteration_sees_the_writes_of_another(
// CHECK:         scf.for %i = %c0 to %n step %c1 iter_args(%out = %t)
// CHECK-NEXT:      %first = tensor.extract_slice %t[0, 0] [1, 2] [1, 1]
// CHECK-NEXT:      %new = math.exp %first
// CHECK-NEXT:      %[[LEFT:\w+]] = tensor.insert_slice %new into %out[%i, 0]
// CHECK-NEXT:      %[[RIGHT:\w+]] = tensor.insert_slice %first into %[[LEFT]][%i, 2]
// CHECK-NEXT:      scf.yield %[[RIGHT]]
func.func @no_iteration_sees_the_writes_of_another(%t: tensor<?x4xf32>, %n: index) -> tensor<?x4xf32> {
  %r = scf.forall (%i) in (%n) shared_outs(%out = %t) -> (tensor<?x4xf32>) {
    %first = tensor.extract_slice %out[0, 0] [1, 2] [1, 1] : tensor<?x4xf32> to tensor<2xf32>
    %new = math.exp %first : tensor<2xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %new into %out[%i, 0] [1, 2] [1, 1] : tensor<2xf32> into tensor<?x4xf32>
      tensor.parallel_insert_slice %first into %out[%i, 2] [1, 2] [1, 1] : tensor<2xf32> into tensor<?x4xf32>
    }
  }
  func.return %r : tensor<?x4xf32>
}
