// RUN: tile-opt %s --normalize=rewrites=assemble-updated-rows --prove | filecheck %s
// RUN: sed '/^ *cf.assert/d' %s | tile-opt --normalize=rewrites=assemble-updated-rows | filecheck %s --check-prefix=UNCHECKED

// UNCHECKED-NOT: tile.assemble

// CHECK-LABEL: @index_copy(
// CHECK-SAME:    %[[NEW:\w+]]: tensor<2x4xf32>, %[[POSITIONS:\w+]]: tensor<2xi64>, %[[OLD:\w+]]: tensor<8x4xf32>
// CHECK:         cf.assert
// CHECK-NOT:     linalg.generic
// CHECK:         scf.for %[[J:\w+]] = {{.*}} iter_args(%[[SO_FAR:\w+]] = %[[OLD]])
// CHECK-NEXT:      %[[ROW:\w+]] = tile.view %[[NEW]] at [%[[J]], 0]
// CHECK-NEXT:      %[[POSITION:\w+]] = tensor.extract %[[POSITIONS]][%[[J]]]
// CHECK-NEXT:      %[[AT:\w+]] = arith.index_cast %[[POSITION]]
// CHECK-NEXT:      tile.assemble %[[ROW]] into %[[SO_FAR]] at [%[[AT]], 0]
func.func @index_copy(%new: tensor<2x4xf32>, %positions: tensor<2xi64>, %old: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %zero = arith.constant 0 : i64
  %size = arith.constant 8 : i64
  %flags = tensor.empty() : tensor<2xi1>
  %checked = linalg.generic {indexing_maps = [affine_map<(j) -> (j)>, affine_map<(j) -> (j)>], iterator_types = ["parallel"]}
      ins(%positions : tensor<2xi64>) outs(%flags : tensor<2xi1>) {
  ^bb0(%position: i64, %out: i1):
    %above = arith.cmpi sge, %position, %zero : i64
    %below = arith.cmpi slt, %position, %size : i64
    %inside = arith.andi %above, %below : i1
    cf.assert %inside, "an index lies outside the tensor"
    linalg.yield %inside : i1
  } -> tensor<2xi1>
  %none = arith.constant -1 : i64
  %places = tensor.empty() : tensor<8xi64>
  %nones = linalg.fill ins(%none : i64) outs(%places : tensor<8xi64>) -> tensor<8xi64>
  %entries = linalg.generic {indexing_maps = [affine_map<(p, j) -> (j)>, affine_map<(p, j) -> (p)>], iterator_types = ["parallel", "reduction"]}
      ins(%positions : tensor<2xi64>) outs(%nones : tensor<8xi64>) {
  ^bb0(%position: i64, %found: i64):
    %p = linalg.index 0 : index
    %place = arith.index_cast %p : index to i64
    %j = linalg.index 1 : index
    %entry = arith.index_cast %j : index to i64
    %names = arith.cmpi eq, %place, %position : i64
    %last = arith.select %names, %entry, %found : i64
    linalg.yield %last : i64
  } -> tensor<8xi64>
  %empty = tensor.empty() : tensor<8x4xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(p, c) -> (p)>, affine_map<(p, c) -> (p, c)>, affine_map<(p, c) -> (p, c)>], iterator_types = ["parallel", "parallel"]}
      ins(%entries, %old : tensor<8xi64>, tensor<8x4xf32>) outs(%empty : tensor<8x4xf32>) {
  ^bb0(%entry: i64, %kept: f32, %out: f32):
    %clamped = arith.maxsi %entry, %zero : i64
    %row = arith.index_cast %clamped : i64 to index
    %column = linalg.index 1 : index
    %written = tensor.extract %new[%row, %column] : tensor<2x4xf32>
    %is_named = arith.cmpi sge, %entry, %zero : i64
    %element = arith.select %is_named, %written, %kept : f32
    linalg.yield %element : f32
  } -> tensor<8x4xf32>
  return %r : tensor<8x4xf32>
}
