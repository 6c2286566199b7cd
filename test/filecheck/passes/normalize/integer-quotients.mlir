// RUN: tile-opt %s --normalize=rewrites=integer-quotients --verify-equivalence | filecheck %s

// CHECK-LABEL: @nearest_upsampling(
// CHECK:         %[[I:\w+]] = linalg.index 0
// CHECK-NEXT:    %[[AT:\w+]] = affine.apply affine_map<(d0) -> (d0 floordiv 2)>{{ ?}}(%[[I]])
// CHECK-NEXT:    tensor.extract %{{\w+}}[%[[AT]]]
func.func @nearest_upsampling(%a: tensor<4xf32>) -> tensor<8xf32> {
  %zero = arith.constant 0.0 : f32
  %two = arith.constant 2.0 : f32
  %last = arith.constant 3.0 : f32
  %empty = tensor.empty() : tensor<8xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%empty : tensor<8xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %integer = arith.index_cast %i : index to i64
    %float = arith.sitofp %integer : i64 to f32
    %half = arith.divf %float, %two : f32
    %floor = math.floor %half : f32
    %above = arith.maximumf %floor, %zero : f32
    %inside = arith.minimumf %above, %last : f32
    %row = arith.fptosi %inside : f32 to i64
    %at = arith.index_cast %row : i64 to index
    %x = tensor.extract %a[%at] : tensor<4xf32>
    linalg.yield %x : f32
  } -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// CHECK-LABEL: @the_last_iteration_is_clamped(
// CHECK:         arith.minimumf
// CHECK-NOT:     floordiv
func.func @the_last_iteration_is_clamped(%a: tensor<4xf32>) -> tensor<9xf32> {
  %zero = arith.constant 0.0 : f32
  %two = arith.constant 2.0 : f32
  %last = arith.constant 3.0 : f32
  %empty = tensor.empty() : tensor<9xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%empty : tensor<9xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %integer = arith.index_cast %i : index to i64
    %float = arith.sitofp %integer : i64 to f32
    %half = arith.divf %float, %two : f32
    %floor = math.floor %half : f32
    %above = arith.maximumf %floor, %zero : f32
    %inside = arith.minimumf %above, %last : f32
    %row = arith.fptosi %inside : f32 to i64
    %at = arith.index_cast %row : i64 to index
    %x = tensor.extract %a[%at] : tensor<4xf32>
    linalg.yield %x : f32
  } -> tensor<9xf32>
  return %r : tensor<9xf32>
}
