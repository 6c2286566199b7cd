// RUN: tile-opt %s --split-input-file --form-regions=budget=4KiB,reassociate=true | filecheck %s
// RUN: tile-opt %s --split-input-file --form-regions=budget=4KiB,reassociate=true --remarks -o /dev/null 2>&1 | filecheck %s --check-prefix=REMARK

// CHECK-LABEL: @softmax_times_values
// CHECK: scf.for %{{\w+}} = {{.*}} iter_args(%[[OLD:\w+]] = %{{\w+}}, %[[SUM:\w+]] = %{{\w+}}, %[[OUT:\w+]] = %{{\w+}})
// CHECK: %[[NEW:\w+]] = linalg.generic {{.*}} outs(%[[OLD]] :
// CHECK: arith.maximumf
// The weights are divided by 8,192, so that 4,096 values of any size can be summed.
// CHECK: math.exp
// CHECK-NEXT: arith.mulf %{{\w+}}, %[[SCALE:\w+]] : f32
// CHECK: %repair = linalg.generic {{.*}} ins(%[[OLD]], %[[NEW]] :
// CHECK: math.exp
// CHECK: ins(%repair : {{.*}}) outs(%[[SUM]] :
// CHECK: arith.mulf {{.*}} fastmath<reassoc>
// CHECK: outs(%[[OUT]] :
// CHECK: arith.mulf {{.*}} fastmath<reassoc>
// CHECK: scf.yield %[[NEW]],
// CHECK: arith.mulf %{{\w+}}, %[[SCALE]] : f32
// CHECK-NEXT: arith.divf {{.*}} fastmath<reassoc>
// REMARK: each of which repairs and adds to a tile of [4, 8]
func.func @softmax_times_values(%q: tensor<4x8xf32>, %k: tensor<8x4096xf32>, %v: tensor<4096x8xf32>) -> tensor<4x8xf32> {
  %s = tile.matmul %q, %k : (tensor<4x8xf32>, tensor<8x4096xf32>) -> tensor<4x4096xf32>
  %empty = tensor.empty() : tensor<4x4096xf32>
  %p = linalg.softmax dimension(1) ins(%s : tensor<4x4096xf32>) outs(%empty : tensor<4x4096xf32>) -> tensor<4x4096xf32>
  %o = tile.matmul %p, %v : (tensor<4x4096xf32>, tensor<4096x8xf32>) -> tensor<4x8xf32>
  return %o : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: @no_repair
// CHECK-NOT: reassoc
// REMARK: shares no loop with {{.*}}: no factor repairs these terms
func.func @no_repair(%s: tensor<4x4096xf32>) -> tensor<4xf32> {
  %m = tile.reduce_max %s {axes = array<i64: 1>, keepdims = true} : (tensor<4x4096xf32>) -> tensor<4x1xf32>
  %d = tile.sub %s, %m : (tensor<4x4096xf32>, tensor<4x1xf32>) -> tensor<4x4096xf32>
  %t = tile.tanh %d : (tensor<4x4096xf32>) -> tensor<4x4096xf32>
  %r = tile.reduce_sum %t {axes = array<i64: 1>} : (tensor<4x4096xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
