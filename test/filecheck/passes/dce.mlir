// RUN: tile-opt %s --dce | filecheck %s
// RUN: tile-opt %s --cse | filecheck %s
// RUN: tile-opt %s --canonicalize | filecheck %s

// xDSL states no effects for these ops, so its own passes would keep them.
// CHECK-LABEL: func.func @unused_linalg_in_a_loop(
// CHECK-NEXT:    func.return
func.func @unused_linalg_in_a_loop(%a: tensor<4xi32>, %i: i8, %n: index) {
  %r = scf.for %k = %n to %n step %n iter_args(%t = %a) -> (tensor<4xi32>) {
    %wide = arith.extsi %i : i8 to i32
    %f = linalg.fill ins(%wide : i32) outs(%t : tensor<4xi32>) -> tensor<4xi32>
    scf.yield %f : tensor<4xi32>
  }
  func.return
}

// CHECK-LABEL: func.func @a_write_to_memory_stays(
// CHECK-NEXT:    linalg.fill
func.func @a_write_to_memory_stays(%m: memref<4xi32>, %i: i32) {
  linalg.fill ins(%i : i32) outs(%m : memref<4xi32>)
  func.return
}
