// RUN: tile-opt %s | tile-opt | filecheck %s
// RUN: tile-opt %s --print-op-generic | tile-opt | filecheck %s
// RUN: tile-opt %s --print-op-generic | filecheck %s --check-prefix=GENERIC

// CHECK-LABEL: func.func @moves(
// CHECK-SAME:    {tile.valid = #tile.dims<[n, 2]>}
// CHECK:         tile.assemble %{{\w+}} into %{{\w+}} at [0, 2] valid [n, 2] {scope = 7 : i64} : tensor<2x2xf32, #tile.mem<ub>> into tensor<2x4xf32>
// CHECK-NEXT:    tile.reshape %{{\w+}} valid [n * 4] : tensor<2x4xf32> -> tensor<8xf32>
// CHECK-NEXT:    tile.view %{{\w+}} at [i * 2 + j mod 2] valid [min(max(n - 2, 0), 2)] : tensor<8xf32> -> tensor<2xf32, #tile.mem<my_cache>>
// CHECK-NEXT:    tile.copy_out %{{\w+}} : tensor<2xf32, #tile.mem<my_cache>> -> tensor<2xf32, #tile.mem<ddr>>
// GENERIC:       "tile.assemble"(%{{\w+}}, %{{\w+}}) <{offset = #tile.dims<[0, 2]>, valid = #tile.dims<[n, 2]>}> {scope = 7 : i64}
func.func @moves(%a: tensor<2x2xf32, #tile.mem<ub>> {tile.valid = #tile.dims<[n, 2]>}) {
  %0 = tensor.empty() : tensor<2x4xf32>
  %1 = tile.assemble %a into %0 at [0, 1 + 1] valid [n, 2] {scope = 7} : tensor<2x2xf32, #tile.mem<ub>> into tensor<2x4xf32>
  %2 = tile.reshape %1 valid [4*n] : tensor<2x4xf32> -> tensor<8xf32>
  %3 = tile.view %2 at [2 * i + j mod 2] valid [min(2, max(0, n-2))] : tensor<8xf32> -> tensor<2xf32, #tile.mem<my_cache>>
  %4 = tile.copy_out %3 : tensor<2xf32, #tile.mem<my_cache>> -> tensor<2xf32, #tile.mem<ddr>>
  func.return
}

// CHECK-LABEL: func.func @corners(
// CHECK-NEXT:    tile.view %{{\w+}} at [] : tensor<f32> -> tensor<f32>
// CHECK-NEXT:    tile.view %{{\w+}} at [k, 3] valid [2, 1] : tensor<?x4xf32> -> tensor<2x2xf32>
// CHECK-NEXT:    tile.reduce_sum %{{\w+}} {axes = array<i64: -1>, keepdims = true} : (tensor<?x4xf32>) -> tensor<*xf32>
// CHECK-NEXT:    tile.opaque "SORT"(%{{\w+}}) : (tensor<f32>) -> (tensor<f32>, tensor<i32>)
func.func @corners(%a_1_2: tensor<f32>, %a: tensor<?x4xf32>) {
  %a_7 = tile.view %a_1_2 at [] : tensor<f32> -> tensor<f32>
  %padded = tile.view %a at [k, 3] valid [2, 1] : tensor<?x4xf32> -> tensor<2x2xf32>
  %sum = tile.reduce_sum %a {axes = array<i64: -1>, keepdims = true} : (tensor<?x4xf32>) -> tensor<*xf32>
  %sorted:2 = tile.opaque "SORT"(%a_7) : (tensor<f32>) -> (tensor<f32>, tensor<i32>)
  func.return
}
