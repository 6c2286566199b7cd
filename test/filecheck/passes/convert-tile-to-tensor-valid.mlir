// RUN: tile-opt %s --convert-tile-to-tensor --verify-equivalence | filecheck %s

// CHECK-LABEL: func.func @a_needed_valid_shape_is_carried(
// CHECK:         scf.forall
// CHECK:         scf.for {{.*}} -> (tensor<4x4xf32>, index
// CHECK-NOT:     scf.forall
func.func @a_needed_valid_shape_is_carried(%x: tensor<4x4xf32> {tile.valid = #tile.dims<[n, 4]>}, %y: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>) {
  %e = tensor.empty() : tensor<4x4xf32>
  %unneeded = scf.forall (%i) = (0) to (4) step (2) shared_outs(%o = %e) -> (tensor<4x4xf32>) {
    %t = tile.view %x at [%i, 0] : tensor<4x4xf32> -> tensor<2x4xf32>
    scf.forall.in_parallel { tile.parallel_assemble %t into %o at [%i, 0] : tensor<2x4xf32> into tensor<4x4xf32> }
  }
  %needed = scf.forall (%i) = (0) to (4) step (2) shared_outs(%o = %e) -> (tensor<4x4xf32>) {
    %t = tile.view %x at [%i, 0] : tensor<4x4xf32> -> tensor<2x4xf32>
    scf.forall.in_parallel { tile.parallel_assemble %t into %o at [2 - %i, 0] : tensor<2x4xf32> into tensor<4x4xf32> }
  }
  %r = tile.assemble %needed into %y at [0, 0] : tensor<4x4xf32> into tensor<4x4xf32>
  return %unneeded, %r : tensor<4x4xf32>, tensor<4x4xf32>
}

// Tiles that follow each other reach a known length, so this loop stays parallel.
// CHECK-LABEL: func.func @a_valid_shape_in_closed_form(
// CHECK-NOT:     scf.for %
// CHECK:         scf.forall
// CHECK-NOT:     scf.for %
func.func @a_valid_shape_in_closed_form(%x: tensor<4x4xf32> {tile.valid = #tile.dims<[n, 4]>}, %y: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %e = tensor.empty() : tensor<4x4xf32>
  %rows = scf.forall (%i) = (0) to (4) step (2) shared_outs(%o = %e) -> (tensor<4x4xf32>) {
    %t = tile.view %x at [%i, 0] : tensor<4x4xf32> -> tensor<2x4xf32>
    scf.forall.in_parallel { tile.parallel_assemble %t into %o at [%i, 0] : tensor<2x4xf32> into tensor<4x4xf32> }
  }
  %r = tile.assemble %rows into %y at [0, 0] : tensor<4x4xf32> into tensor<4x4xf32>
  return %r : tensor<4x4xf32>
}
