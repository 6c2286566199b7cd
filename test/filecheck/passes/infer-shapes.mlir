// RUN: tile-opt %s --split-input-file --allow-unregistered-dialect --infer-shapes --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @caller(%x: tensor<4x6xf32>) -> tensor<8x3xf32>
// CHECK-NEXT:    func.call @callee(%x) : (tensor<4x6xf32>) -> tensor<8x3xf32>
// CHECK-NEXT:    math.exp %{{\w+}} : tensor<8x3xf32>
// CHECK:       func.func private @callee(%x: tensor<4x6xf32>) -> tensor<8x3xf32>
func.func @caller(%x: tensor<4x6xf32>) -> tensor<?x3xf32> {
  %0 = func.call @callee(%x) : (tensor<4x6xf32>) -> tensor<?x3xf32>
  %1 = math.exp %0 : tensor<?x3xf32>
  func.return %1 : tensor<?x3xf32>
}
func.func private @callee(%x: tensor<4x6xf32>) -> tensor<?x3xf32> {
  %0 = tile.reshape %x : tensor<4x6xf32> -> tensor<?x3xf32>
  func.return %0 : tensor<?x3xf32>
}

// -----

// A public function keeps its arguments, and an op without a rule keeps its operand types.
// CHECK-LABEL: func.func @casts(
// CHECK-NEXT:    %[[E:\w+]] = tile.exp %x : (tensor<4xf32>) -> tensor<4xf32>
// CHECK-NEXT:    tensor.cast %[[E]] : tensor<4xf32> to tensor<*xf32>
// CHECK-NEXT:    func.call @public
// CHECK-NEXT:    tensor.cast %[[E]] : tensor<4xf32> to tensor<*xf32>
// CHECK-NEXT:    "other.use"
// CHECK-NEXT:    func.call @private(%[[E]])
// CHECK:       func.func private @private(%x: tensor<4xf32>)
func.func @casts(%x: tensor<4xf32>) {
  %0 = tile.exp %x : (tensor<4xf32>) -> tensor<*xf32>
  func.call @public(%0) : (tensor<*xf32>) -> ()
  "other.use"(%0) : (tensor<*xf32>) -> ()
  func.call @private(%0) : (tensor<*xf32>) -> ()
  func.return
}
func.func @public(%x: tensor<*xf32>) { func.return }
func.func private @private(%x: tensor<*xf32>) { func.return }

// -----

// CHECK-LABEL: func.func @stated_types_stay(
// CHECK-NEXT:    -> tensor<5x3xf32, #tile.mem<ub>>
func.func @stated_types_stay(%x: tensor<?x3xf32>) {
  %0 = tile.exp %x : (tensor<?x3xf32>) -> tensor<5x?xf32, #tile.mem<ub>>
  func.return
}

// -----

func.func @mismatch(%x: tensor<4x6xf32>) {
  %0 = tile.exp %x : (tensor<4x6xf32>) -> tensor<*xf32>
  // expected-error @+1 {{shapes [4, 6] and [4, 6] differ on the contracted axis}}
  %1 = tile.matmul %0, %0 : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  func.return
}
