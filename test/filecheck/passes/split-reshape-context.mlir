// RUN: tile-opt %s --allow-unregistered-dialect --split-reshape --verify-equivalence | filecheck %s
// RUN: tile-opt %s --allow-unregistered-dialect --split-reshape=mode=exact --verify-equivalence | filecheck %s
// RUN: tile-opt %s --allow-unregistered-dialect --split-reshape=partial=false | filecheck %s --check-prefix=WHOLE
// RUN: tile-opt %s --allow-unregistered-dialect --split-reshape --print-debuginfo | filecheck %s --check-prefix=LOC

// CHECK-LABEL: func.func @attributes_and_spaces(
// CHECK:         tile.assemble %b into %{{\w+}} at [0] {count = 3 : i64, flag = true, gain = 5.000000e-01 : f32, label = "b"} : tensor<4xf32, #tile.mem<ddr>> into tensor<4xf32>
// CHECK-NEXT:    {mode = #other.cast<round>, span = #tile.dims<[n + 1]>} : tensor<4xf32> -> tensor<2x2xf32, #tile.mem<ddr>>
// CHECK-NEXT:    at [1, 0] {scope = 9 : i64} : tensor<2x2xf32, #tile.mem<ddr>> -> tensor<1x2xf32, #tile.mem<ub>>
// WHOLE-LABEL: func.func @attributes_and_spaces(
// WHOLE-NOT:     tensor<8xf32>
// LOC:           tile.assemble {{.*}} loc("kernel.py":2:1)
// LOC-NEXT:      tile.reshape {{.*}} loc("kernel.py":3:1)
func.func @attributes_and_spaces(%a: tensor<4xf32, #tile.mem<ddr>>, %b: tensor<4xf32, #tile.mem<ddr>>) -> tensor<1x2xf32, #tile.mem<ub>> {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32, #tile.mem<ddr>> into tensor<8xf32>
  %2 = tile.assemble %b into %1 at [4] {count = 3, flag = true, gain = 0.5 : f32, label = "b"} : tensor<4xf32, #tile.mem<ddr>> into tensor<8xf32> loc("kernel.py":2:1)
  %3 = tile.reshape %2 {mode = #other.cast<round>, span = #tile.dims<[n + 1]>} : tensor<8xf32> -> tensor<4x2xf32, #tile.mem<ddr>> loc("kernel.py":3:1)
  %4 = tile.view %3 at [3, 0] {scope = 9} : tensor<4x2xf32, #tile.mem<ddr>> -> tensor<1x2xf32, #tile.mem<ub>>
  func.return %4 : tensor<1x2xf32, #tile.mem<ub>>
}

// The small reshape stays outside the loop.
// CHECK-LABEL: func.func @view_in_a_loop(
// CHECK:         %[[R:\w+]] = tile.reshape %{{\w+}} : tensor<4xf32> -> tensor<2x2xf32>
// CHECK-NEXT:    scf.for
// CHECK-NEXT:      tile.view %[[R]] at [0, 0]
// WHOLE-LABEL: func.func @view_in_a_loop(
func.func @view_in_a_loop(%a: tensor<4xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %b = "other.load"() : () -> tensor<4xf32>
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<8xf32>
  %3 = tile.reshape %2 : tensor<8xf32> -> tensor<4x2xf32>
  scf.for %i = %c1 to %n step %c1 {
    %4 = tile.view %3 at [2, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
    "other.store"(%4) : (tensor<2x2xf32>) -> ()
    scf.yield
  }
  func.return
}

// CHECK-LABEL: func.func @reshape_in_a_region(
// CHECK:         "other.scope"
// CHECK-NEXT:      tensor.empty() : tensor<4xf32>
// CHECK-NEXT:      tile.assemble %a
// WHOLE-LABEL: func.func @reshape_in_a_region(
func.func @reshape_in_a_region(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<2x2xf32> {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  %r = "other.scope"() ({
    %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<8xf32>
    %3 = tile.reshape %2 : tensor<8xf32> -> tensor<4x2xf32>
    %4 = tile.view %3 at [0, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
    "other.yield"(%4) : (tensor<2x2xf32>) -> ()
  }) : () -> tensor<2x2xf32>
  func.return %r : tensor<2x2xf32>
}

// CHECK-LABEL: func.func @reshape_with_another_user(
// CHECK:         %[[BIG:\w+]] = tile.reshape %{{\w+}} : tensor<8xf32> -> tensor<4x2xf32>
// CHECK:         tile.reshape %{{\w+}} : tensor<4xf32> -> tensor<2x2xf32>
// CHECK:         func.return %[[BIG]]
// WHOLE-LABEL: func.func @reshape_with_another_user(
// WHOLE-NOT:     tensor<4xf32> -> tensor<2x2xf32>
func.func @reshape_with_another_user(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<4x2xf32>, tensor<2x2xf32>) {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<8xf32>
  %3 = tile.reshape %2 : tensor<8xf32> -> tensor<4x2xf32>
  %4 = tile.view %3 at [0, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
  func.return %3, %4 : tensor<4x2xf32>, tensor<2x2xf32>
}

// CHECK-LABEL: func.func @chain_with_another_user(
// CHECK-COUNT-2: into tensor<8xf32>
// CHECK-NOT:     tensor<4x2xf32>
// CHECK:         tensor<4xf32> -> tensor<2x2xf32>
// WHOLE-LABEL: func.func @chain_with_another_user(
// WHOLE:         tensor<4x2xf32> -> tensor<2x2xf32>
func.func @chain_with_another_user(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<8xf32>, tensor<2x2xf32>) {
  %0 = tensor.empty() : tensor<8xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<8xf32>
  %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<8xf32>
  %3 = tile.reshape %2 : tensor<8xf32> -> tensor<4x2xf32>
  %4 = tile.view %3 at [0, 0] : tensor<4x2xf32> -> tensor<2x2xf32>
  func.return %2, %4 : tensor<8xf32>, tensor<2x2xf32>
}
