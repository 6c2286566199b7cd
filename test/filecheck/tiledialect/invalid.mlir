// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @offset_rank(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{differ in rank}}
  %0 = tile.view %a at [0] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @result_rank(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{differ in rank}}
  %0 = tile.view %a at [0, 0] : tensor<4x4xf32> -> tensor<2xf32>
  func.return
}

// -----

func.func @valid_rank(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{valid shape [1] and shape [2, 2] differ in rank}}
  %0 = tile.view %a at [0, 0] valid [1] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @element_types(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{element types f32 and f16 differ}}
  %0 = tile.view %a at [0, 0] : tensor<4x4xf32> -> tensor<2x2xf16>
  func.return
}

// -----

func.func @negative_offset(%a: tensor<4x4xf32>) {
  %fine = tile.view %a at [0, 0] : tensor<4x4xf32> -> tensor<2x2xf32>
  // expected-error @+1 {{offset -1 on axis 1 is below 0}}
  %0 = tile.view %a at [0, -1] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @negative_valid(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{valid entry -1 on axis 0 is below 0}}
  %0 = tile.view %a at [0, 0] valid [-1, 2] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @valid_above_axis(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{valid entry n + 3 on axis 0 is above its size 2}}
  %0 = tile.view %a at [0, 0] valid [n + 3, 2] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @view_leaves_source(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{the valid part [3, 0] + [2, 2] leaves the tensor [4, 4] on axis 0}}
  %0 = tile.view %a at [3, 0] valid [2, 2] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @tile_rank(%a: tensor<4x4xf32>, %t: tensor<2x2xf32>) {
  // expected-error @+1 {{differ in rank}}
  %0 = tile.assemble %t into %a at [0, 0, 0] : tensor<2x2xf32> into tensor<4x4xf32>
  func.return
}

// -----

func.func @full_tile_leaves_destination(%a: tensor<4x4xf32>, %t: tensor<2x2xf32>) {
  // expected-error @+1 {{the valid part [0, 3] + [2, 2] leaves the tensor [4, 4] on axis 1}}
  %0 = tile.assemble %t into %a at [0, 3] : tensor<2x2xf32> into tensor<4x4xf32>
  func.return
}

// -----

func.func @element_counts(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{shapes [4, 4] and [15] differ in their number of elements}}
  %0 = tile.reshape %a : tensor<4x4xf32> -> tensor<15xf32>
  func.return
}

// -----

func.func @two_open_axes(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{only one axis may be `?`}}
  %0 = tile.reshape %a : tensor<4x4xf32> -> tensor<?x?xf32>
  func.return
}

// -----

func.func @reshape_moves(%a: tensor<4xf32, #tile.mem<ub>>) {
  // expected-error @+1 {{cannot change the memory space}}
  %0 = tile.reshape %a : tensor<4xf32, #tile.mem<ub>> -> tensor<2x2xf32, #tile.mem<l1>>
  func.return
}

// -----

func.func @copy_shape(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{the result is stated as [2, 2], but operands of [4, 4] give [4, 4]}}
  %0 = tile.copy_out %a : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @use_before_definition() {
  // expected-error @+1 {{%a is used before its definition}}
  %a = tile.view %a at [0, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
  func.return
}

// -----

func.func @never_defined() {
  // expected-error @+1 {{%a is never defined}}
  %0 = tile.view %a at [0, 0] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @division_by_zero(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{a divisor must be positive}}
  %0 = tile.view %a at [n floordiv 0, 0] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @no_expression(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{expected an integer, a symbol, min, max or '('}}
  %0 = tile.view %a at [true, 0] : tensor<4x4xf32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @arity(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{expected 2 operands, but got 1}}
  %0 = tile.add %a : (tensor<4x4xf32>) -> tensor<4x4xf32>
  func.return
}

// -----

func.func @broadcasting(%a: tensor<4x4xf32>, %t: tensor<2x2xf32>) {
  // expected-error @+1 {{shapes [4, 4] and [2, 2] do not broadcast}}
  %0 = tile.add %a, %t : (tensor<4x4xf32>, tensor<2x2xf32>) -> tensor<4x4xf32>
  func.return
}

// -----

func.func @integer_exp(%a: tensor<4xi32>) {
  // expected-error @+1 {{elements of type i32 are not supported}}
  %0 = tile.exp %a : (tensor<4xi32>) -> tensor<4xi32>
  func.return
}

// -----

func.func @fraction_on_integers(%a: tensor<4xi32>) {
  // expected-error @+1 {{'scalar' must be a whole number}}
  %0 = tile.muls %a {scalar = 0.5} : (tensor<4xi32>) -> tensor<4xi32>
  func.return
}

// -----

func.func @predicate(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{the predicate must be one of}}
  %0 = tile.compare %a, %a {predicate = "less"} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xi1>
  func.return
}

// -----

func.func @condition(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{the condition must have elements of i1}}
  %0 = tile.select %a, %a, %a : (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  func.return
}

// -----

func.func @axis(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{axis 2 is out of range for rank 2}}
  %0 = tile.reduce_sum %a {axes = array<i64: 2>} : (tensor<4x4xf32>) -> tensor<4xf32>
  func.return
}

// -----

func.func @addr_scalar_x(%x: tensor<f32>, %u: tensor<4xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{x must have rank 1 or 2}}
  %0 = tile.addr %x, %u, %v : (tensor<f32>, tensor<4xf32>, tensor<3xf32>) -> tensor<*xf32>
  func.return
}

// -----

func.func @addr_rank_3_x(%x: tensor<4x3x2xf32>, %u: tensor<4xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{x must have rank 1 or 2}}
  %0 = tile.addr %x, %u, %v : (tensor<4x3x2xf32>, tensor<4xf32>, tensor<3xf32>) -> tensor<*xf32>
  func.return
}

// -----

func.func @addr_matrix_u(%x: tensor<4x3xf32>, %u: tensor<4x2xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{u must have rank 1}}
  %0 = tile.addr %x, %u, %v : (tensor<4x3xf32>, tensor<4x2xf32>, tensor<3xf32>) -> tensor<*xf32>
  func.return
}

// -----

func.func @addr_matrix_v(%x: tensor<4x3xf32>, %u: tensor<4xf32>, %v: tensor<3x2xf32>) {
  // expected-error @+1 {{v must have rank 1}}
  %0 = tile.addr %x, %u, %v : (tensor<4x3xf32>, tensor<4xf32>, tensor<3x2xf32>) -> tensor<*xf32>
  func.return
}

// -----

func.func @addr_x_does_not_broadcast(%x: tensor<4x2xf32>, %u: tensor<4xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{[4, 2] does not broadcast to [4, 3]}}
  %0 = tile.addr %x, %u, %v : (tensor<4x2xf32>, tensor<4xf32>, tensor<3xf32>) -> tensor<*xf32>
  func.return
}

// -----

// expected-error @+1 {{valid entry 5 on axis 0 is above its size 4}}
func.func @argument_valid(%a: tensor<4xf32> {tile.valid = #tile.dims<[5]>}) {
  func.return
}

// -----

func.func @parameter_in_another_form(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{'perm' must be like `perm = array<i64: 1, 0>`}}
  %0 = tile.transpose %a {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  func.return
}
