// RUN: tile-opt --cse --dce < %s | filecheck %s
// RUN: tile-opt %s -p "cse, split-reshape{mode=exact partial=false}" --dce | filecheck %s
// RUN: xdsl-opt %s -p "split-reshape{mode=exact},cse,dce" | filecheck %s
// RUN: tile-opt %s --cse --timing -p dce --split-reshape 2>&1 >/dev/null | filecheck %s --check-prefix=ORDER
// RUN: not tile-opt %s --split-reshape=mode=best 2>&1 | filecheck %s --check-prefix=MODE
// RUN: not tile-opt %s --split-reshape=speed=1 2>&1 | filecheck %s --check-prefix=OPTION
// RUN: not tile-opt %s --verify-diagnostics 2>&1 | filecheck %s --check-prefix=UNMET

// CHECK:      %[[V:\w+]] = tile.view
// CHECK-NEXT: func.return %[[V]], %[[V]]
// ORDER:      parse
// ORDER:      cse
// ORDER-NEXT: dce
// ORDER-NEXT: split-reshape
// MODE:       error: split-reshape: mode must be default or exact, not best
// OPTION:     has no option 'speed'; its options are mode, partial, max-pieces, max-bytes
// UNMET:      tile-opt.mlir:19:6: error: expected error "never" was not produced
func.func @pure(%a: tensor<4xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  // expected-error @+1 {{never}}
  %0 = tile.view %a at [0] : tensor<4xf32> -> tensor<2xf32>
  %1 = tile.view %a at [0] : tensor<4xf32> -> tensor<2xf32>
  %unused = tile.copy_out %1 : tensor<2xf32> -> tensor<2xf32>
  func.return %0, %1 : tensor<2xf32>, tensor<2xf32>
}
