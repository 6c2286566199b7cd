// RUN: tile-opt %s --tile-pipeline=target=ascend-910b --prove | filecheck %s
// RUN: tile-opt %s --tile-pipeline=target=ascend-910b --check-target=target=ascend-910b --print-memory-plan --print-tile-cost=target=ascend-910b -o /dev/null 2>&1 | filecheck %s --check-prefix=REPORT

// CHECK-LABEL: @matmul_then_relu
// CHECK: %x_l1 = tile.view %x at [0, 0] valid [30, 60] {tile.address = 0 : i64, tile.id = 0 : i64, tile.core = 0 : i64} : {{.*}} -> tensor<32x64xf32, #tile.mem<l1>>
// CHECK-NEXT: %x_l0a = tile.view %x_l1 at [0, 0] valid [30, 60] {tile.address = 0 : i64, {{.*}}tile.waits = #tile.waits<0>, {{.*}} -> tensor<32x64xf32, #tile.mem<l0a>>
// CHECK: %y = tile.matmul %x_l0a, %w_l0b {tile.unit = "cube", tile.address = 0 : i64, {{.*}} -> tensor<32x16xf32, #tile.mem<l0c>>
// CHECK: %y_ddr = tile.copy_out {{.*}} {tile.address = 0 : i64,
// CHECK-NEXT: %y_ub = tile.view %y_ddr
// CHECK-NEXT: %z = tile.relu %y_ub {tile.unit = "vector", tile.address =
// REPORT: @matmul_then_relu fits ascend-910b: ub 3,840 of 188,416 bytes, l1 8,192 of 524,288 bytes
// REPORT: %x_l0a l0a 0 8,192 1 4
// REPORT: ddr -> l1 9,600 100
// REPORT: cube 38
// REPORT-NEXT: vector 50
// REPORT: assumptions
!x = tensor<30x60xf32, #tile.mem<ddr>>
!w = tensor<60x10xf32, #tile.mem<ddr>>
!y = tensor<30x10xf32, #tile.mem<ddr>>
func.func @matmul_then_relu(%x: !x, %w: !w) -> !y {
  %y = tile.matmul %x, %w : (!x, !w) -> !y
  %z = tile.relu %y : (!y) -> !y
  return %z : !y
}
