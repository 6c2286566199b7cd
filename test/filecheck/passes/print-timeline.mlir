// RUN: tile-opt %s --tile-pipeline=target=ascend-910b --prove | filecheck %s
// RUN: tile-opt %s --tile-pipeline=target=ascend-910b --print-timeline=target=ascend-910b -o /dev/null 2>&1 | filecheck %s --check-prefix=TIME
// RUN: tile-opt %s --tile-pipeline=target=ascend-910b | tile-translate --export-commands=ascend-910b | filecheck %s --check-prefix=JSON

// After the split, each half is a task on a core of its own, and never leaves it.
// CHECK-LABEL: func.func @halves(
// CHECK-SAME:    tile.workspace = {ddr = array<i64: 0, 0>}
// CHECK:         tile.view {{.*}} tile.id = [[LOAD:[0-9]+]] : i64, tile.core = 0 : i64}
// CHECK-NEXT:    tile.exp {{.*}} {tile.unit = "vector", {{.*}} tile.waits = #tile.waits<[[LOAD]]>, tile.core = 0 : i64}
// CHECK:         tile.sqrt {{.*}} tile.id = [[ROOT:[0-9]+]] : i64, tile.core = 0 : i64}
// CHECK:         tile.assemble {{.*}} {tile.waits = #tile.waits<[[ROOT]]>, tile.core = 0 : i64}
// CHECK:         tile.exp {{.*}} tile.core = 1 : i64}
// CHECK:         tile.sqrt {{.*}} tile.core = 1 : i64}

// TIME:      @halves on ascend-910b: {{[0-9,]+}} cycles, {{[0-9.]+}} us, on 2 of 24 cores
// TIME-NEXT: queue commands busy on its busiest core of the critical path
// TIME-NEXT:   ddr -> ub 2
// TIME-NEXT:   vector
// TIME-NEXT:   ub -> ddr 2
// TIME-NEXT: The critical path waits for data

// JSON:      {"cycles": {{[0-9]+}}, "target": "ascend-910b", "home_bytes": 131072,
// JSON-NEXT: {"id": 0, "core": 0, "queue": "ddr -> ub", "op": "tile.view", "waits": [], "start": 0,
// JSON-NEXT: {"id": 1, "core": 0, "queue": "vector", "op": "tile.exp", "waits": [0],
func.func @halves(%x: tensor<64x256xf32>) -> tensor<64x2x128xf32> {
  %x0 = tile.view %x at [0, 0] : tensor<64x256xf32> -> tensor<64x128xf32>
  %x1 = tile.view %x at [0, 128] : tensor<64x256xf32> -> tensor<64x128xf32>
  %p0 = tile.exp %x0 : (tensor<64x128xf32>) -> tensor<64x128xf32>
  %p1 = tile.exp %x1 : (tensor<64x128xf32>) -> tensor<64x128xf32>
  %a = tensor.empty() : tensor<64x256xf32>
  %a0 = tile.assemble %p0 into %a at [0, 0] : tensor<64x128xf32> into tensor<64x256xf32>
  %a1 = tile.assemble %p1 into %a0 at [0, 128] : tensor<64x128xf32> into tensor<64x256xf32>
  %r = tile.reshape %a1 : tensor<64x256xf32> -> tensor<64x2x128xf32>
  %v0 = tile.view %r at [0, 0, 0] : tensor<64x2x128xf32> -> tensor<64x1x128xf32>
  %v1 = tile.view %r at [0, 1, 0] : tensor<64x2x128xf32> -> tensor<64x1x128xf32>
  %q0 = tile.sqrt %v0 : (tensor<64x1x128xf32>) -> tensor<64x1x128xf32>
  %q1 = tile.sqrt %v1 : (tensor<64x1x128xf32>) -> tensor<64x1x128xf32>
  %b = tensor.empty() : tensor<64x2x128xf32>
  %b0 = tile.assemble %q0 into %b at [0, 0, 0] : tensor<64x1x128xf32> into tensor<64x2x128xf32>
  %b1 = tile.assemble %q1 into %b0 at [0, 1, 0] : tensor<64x1x128xf32> into tensor<64x2x128xf32>
  return %b1 : tensor<64x2x128xf32>
}
