// RUN: tile-opt %s --normalize=rewrites=simplify-maps,budget=256 --verify-equivalence | filecheck %s

// CHECK-LABEL: @an_offset_becomes_a_view(
// CHECK:         %[[V:\w+]] = tile.view %{{\w+}} at [3]
// CHECK-NEXT:    linalg.generic {{.*}}[affine_map<(d0) -> (d0)>, {{.*}} ins(%[[V]] :
func.func @an_offset_becomes_a_view(%a: tensor<67xf32>) -> tensor<64xf32> {
  %empty = tensor.empty() : tensor<64xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i + 3)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%a : tensor<67xf32>) outs(%empty : tensor<64xf32>) {
  ^bb0(%x: f32, %out: f32):
    linalg.yield %x : f32
  } -> tensor<64xf32>
  return %r : tensor<64xf32>
}

// CHECK-LABEL: @the_operand_is_longer_than_needed(
// CHECK:         tile.view %{{\w+}} at [3] {{.*}}tensor<70xf32> -> tensor<64xf32>
func.func @the_operand_is_longer_than_needed(%a: tensor<70xf32>) -> tensor<64xf32> {
  %empty = tensor.empty() : tensor<64xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i + 3)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%a : tensor<70xf32>) outs(%empty : tensor<64xf32>) {
  ^bb0(%x: f32, %out: f32):
    linalg.yield %x : f32
  } -> tensor<64xf32>
  return %r : tensor<64xf32>
}

// CHECK-LABEL: @a_dynamic_loop(
// CHECK-SAME:    %[[A:\w+]]: tensor<?xf32>, %[[OUT:\w+]]: tensor<?xf32>
// CHECK:         %[[N:\w+]] = tensor.dim %[[OUT]]
// CHECK:         tile.view %[[A]] at [3] size [%[[N]]]
func.func @a_dynamic_loop(%a: tensor<?xf32>, %empty: tensor<?xf32>) -> tensor<?xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i + 3)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%a : tensor<?xf32>) outs(%empty : tensor<?xf32>) {
  ^bb0(%x: f32, %out: f32):
    linalg.yield %x : f32
  } -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @a_remainder_becomes_an_extract(
// CHECK:         %[[AT:\w+]] = affine.apply {{.*}}mod 4
// CHECK-NEXT:    tensor.extract %{{\w+}}[%[[AT]]]
func.func @a_remainder_becomes_an_extract(%a: tensor<4xf32>) -> tensor<64xf32> {
  %empty = tensor.empty() : tensor<64xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i mod 4)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%a : tensor<4xf32>) outs(%empty : tensor<64xf32>) {
  ^bb0(%x: f32, %out: f32):
    linalg.yield %x : f32
  } -> tensor<64xf32>
  return %r : tensor<64xf32>
}

// CHECK-LABEL: @the_op_fits_the_budget(
// CHECK-NOT:     tile.view
// CHECK:         linalg.generic {{.*}}d0 + 3
func.func @the_op_fits_the_budget(%a: tensor<11xf32>) -> tensor<8xf32> {
  %empty = tensor.empty() : tensor<8xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i + 3)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%a : tensor<11xf32>) outs(%empty : tensor<8xf32>) {
  ^bb0(%x: f32, %out: f32):
    linalg.yield %x : f32
  } -> tensor<8xf32>
  return %r : tensor<8xf32>
}
