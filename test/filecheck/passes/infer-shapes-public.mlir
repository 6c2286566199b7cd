// RUN: tile-opt %s --infer-shapes=keep-public=true | filecheck %s
// RUN: tile-opt %s --tile-pipeline | filecheck %s
// RUN: tile-opt %s --tile-pipeline=budget=4096,loops=true | filecheck %s

// CHECK-LABEL: func.func @public(%x: tensor<4x8xf32>) -> tensor<*xf32>
// CHECK:         tensor.cast %{{\w+}} : tensor<4x8xf32> to tensor<*xf32>
func.func @public(%x: tensor<4x8xf32>) -> tensor<*xf32> {
  %r = tile.relu %x : (tensor<4x8xf32>) -> tensor<*xf32>
  return %r : tensor<*xf32>
}

// CHECK-LABEL: func.func private @private(%x: tensor<4x8xf32>) -> tensor<4x8xf32>
func.func private @private(%x: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}

// CHECK-LABEL: func.func @a_caller_still_learns(%x: tensor<4x8xf32>) -> tensor<*xf32>
// CHECK-NEXT:    %[[A:\w+]] = func.call @public(%x) : (tensor<4x8xf32>) -> tensor<*xf32>
// CHECK-NEXT:    tensor.cast %[[A]] : tensor<*xf32> to tensor<4x8xf32>
func.func @a_caller_still_learns(%x: tensor<4x8xf32>) -> tensor<*xf32> {
  %a = func.call @public(%x) : (tensor<4x8xf32>) -> tensor<*xf32>
  %b = func.call @private(%a) : (tensor<*xf32>) -> tensor<*xf32>
  return %b : tensor<*xf32>
}
