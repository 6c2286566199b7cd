// RUN: tile-opt %s --cse --canonicalize | filecheck %s

// CHECK-LABEL: func.func @data_left_out(
// CHECK-NEXT:    %[[A:\w+]] = arith.constant dense_resource<__elided__>
// CHECK-NEXT:    %[[B:\w+]] = arith.constant dense_resource<__elided__>
// CHECK-NEXT:    %[[R:\w+]] = arith.select %{{\w+}}, %[[A]], %[[B]]
// CHECK-NEXT:    func.return %[[R]]
func.func @data_left_out(%p: i1) -> tensor<1xi8> {
  %a = arith.constant dense_resource<__elided__> : tensor<1xi8>
  %b = arith.constant dense_resource<__elided__> : tensor<1xi8>
  %r = arith.select %p, %a, %b : tensor<1xi8>
  func.return %r : tensor<1xi8>
}

// CHECK-LABEL: func.func @data_given(
// CHECK-NEXT:    %[[A:\w+]] = arith.constant dense_resource<w>
// CHECK-NEXT:    func.return %[[A]], %[[A]]
func.func @data_given() -> (tensor<1xi8>, tensor<1xi8>) {
  %a = arith.constant dense_resource<w> : tensor<1xi8>
  %b = arith.constant dense_resource<w> : tensor<1xi8>
  func.return %a, %b : tensor<1xi8>, tensor<1xi8>
}

{-# dialect_resources: {builtin: {w: "0x0100000007"}} #-}
