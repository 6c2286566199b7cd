// RUN: tile-opt %s --split-input-file --verify-diagnostics --form-regions=budget=6KiB | filecheck %s

// Without the attribute, the step would be a divisor of 1,000.
// CHECK-LABEL: @cut_between_blocks
// CHECK: scf.for %{{\w+}} = %c0 to %c1000 step %c{{128|256|384|512}}
// CHECK: linalg.matmul {{.*}}tile.sum_block = 128
func.func @cut_between_blocks(%a: tensor<1x1000xf32>, %b: tensor<1000x1xf32>, %c: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %r = linalg.matmul {tile.sum_block = 128} ins(%a, %b : tensor<1x1000xf32>, tensor<1000x1xf32>) outs(%c : tensor<1x1xf32>) -> tensor<1x1xf32>
  return %r : tensor<1x1xf32>
}

// -----

func.func @no_terms(%a: tensor<1x1000xf32>, %b: tensor<1000x1xf32>, %c: tensor<1x1xf32>) -> tensor<1x1xf32> {
  // expected-error@+1 {{'tile.sum_block' must be an integer from 1 to 1024}}
  %r = linalg.matmul {tile.sum_block = 0} ins(%a, %b : tensor<1x1000xf32>, tensor<1000x1xf32>) outs(%c : tensor<1x1xf32>) -> tensor<1x1xf32>
  return %r : tensor<1x1xf32>
}
