// RUN: tile-opt %s --split-reshape -o /dev/null 2>&1 | filecheck %s
// RUN: tile-opt %s --split-reshape=mode=exact 2>&1 | filecheck %s --check-prefix=QUIET
// RUN: tile-opt %s --split-reshape=max-pieces=1 2>&1 | filecheck %s --check-prefix=QUIET

// The plain flag would have to cut both pieces, and says so once, without --remarks.
// CHECK:     split-reshape-note.mlir:16:3: note: --split-reshape has left every false dependency; --split-reshape=mode=exact would remove some, starting here
// CHECK-NOT: note:
// QUIET-NOT: note:
// QUIET:     func.func @across_pieces
func.func @across_pieces(%a: tensor<4xf32>, %b: tensor<4xf32>, %c: tensor<4xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %0 = tensor.empty() : tensor<12xf32>
  %1 = tile.assemble %a into %0 at [0] : tensor<4xf32> into tensor<12xf32>
  %2 = tile.assemble %b into %1 at [4] : tensor<4xf32> into tensor<12xf32>
  %3 = tile.assemble %c into %2 at [8] : tensor<4xf32> into tensor<12xf32>
  %4 = tile.reshape %3 : tensor<12xf32> -> tensor<6x2xf32>
  %5 = tile.view %4 at [1, 0] : tensor<6x2xf32> -> tensor<2x2xf32>
  %6 = tile.view %4 at [3, 0] : tensor<6x2xf32> -> tensor<2x2xf32>
  func.return %5, %6 : tensor<2x2xf32>, tensor<2x2xf32>
}
