// RUN: tile-opt %s --allow-unregistered-dialect --canonicalize | filecheck %s
// RUN: tile-opt %s --allow-unregistered-dialect --tile-pipeline | filecheck %s

// CHECK-LABEL: func.func @unregistered_op_stays_in_its_loop(
// CHECK-NEXT:    scf.for
// CHECK-NEXT:      "other.store"(%a)
func.func @unregistered_op_stays_in_its_loop(%a: tensor<4xf32>, %n: index, %step: index) {
  scf.for %i = %step to %n step %step {
    %0 = tile.view %a at [0] : tensor<4xf32> -> tensor<4xf32>
    "other.store"(%0) : (tensor<4xf32>) -> ()
    scf.yield
  }
  func.return
}
