// RUN: tile-opt %s --split-reshape --remarks --verify-diagnostics --verify-equivalence=prove | filecheck %s
// RUN: tile-opt %s --split-reshape=mode=exact --remarks --verify-diagnostics --verify-equivalence=prove | filecheck %s
// RUN: tile-opt %s --print-tile-stats --split-reshape --print-tile-stats -o /dev/null 2>&1 | filecheck %s --check-prefix=STATS
// RUN: tile-opt %s --view-tile-graph --split-reshape --view-tile-graph -o /dev/null 2>&1 | filecheck %s --check-prefix=GRAPH

// The nests are counted with all 32 pages.
// STATS: pages.mlir:{{[0-9:]+}} 32 16 64 448 262144 262144
// STATS: pages.mlir:{{[0-9:]+}} 32 16 64 0 32768 262144

// GRAPH:     label=" 64 true"
// GRAPH:     label=" 448 false"
// GRAPH:     digraph
// GRAPH-NOT: false
// GRAPH:     label=" 64 true"
// GRAPH-NOT: false

// A run-time number of pages fills part of a buffer. Each group gathers four, or what is left.
// CHECK-LABEL: func.func @paged_cache(
// CHECK-NOT:     tensor<512x256xf16>
// CHECK:         %[[GROUPS:\w+]] = affine.apply affine_map<(d0) -> (d0 ceildiv 4)>(%pages)
// CHECK:         scf.for %group = %{{\w+}} to %[[GROUPS]]
// CHECK-NEXT:      tensor.empty() : tensor<64x256xf16>
// CHECK-NEXT:      %[[LEFT:\w+]] = affine.min affine_map<(d0, d1) -> (d0 + d1 * -4, 4)>(%pages, %group)
// CHECK-NEXT:      %keys = scf.for %page = %zero to %[[LEFT]]
// CHECK:           tile.reshape %keys valid [64, 2, 128] : tensor<64x256xf16> -> tensor<64x2x128xf16>
// CHECK-NEXT:      scf.for %head
// CHECK-NOT:     tensor<512x256xf16>
func.func @paged_cache(%pool: tensor<4096x256xf16>, %table: tensor<32xi32>, %queries: tensor<2x128x16xf16>, %pages: index) -> tensor<2x512x16xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  %four = arith.constant 4 : index
  %buffer = tensor.empty() : tensor<512x256xf16>
  %keys = scf.for %page = %zero to %pages step %one iter_args(%so_far = %buffer) -> (tensor<512x256xf16>) {
    %entry = tensor.extract %table[%page] : tensor<32xi32>
    %slot = arith.index_cast %entry : i32 to index
    %stored = tile.view %pool at [%slot * 16, 0] : tensor<4096x256xf16> -> tensor<16x256xf16>
    %scaled = tile.muls %stored {scalar = 0.25} : (tensor<16x256xf16>) -> tensor<16x256xf16>
    %more = tile.assemble %scaled into %so_far at [%page * 16, 0] : tensor<16x256xf16> into tensor<512x256xf16>
    scf.yield %more : tensor<512x256xf16>
  }
  // expected-remark @below {{joined the nests into a loop over groups of [64, 256] and [64, 2, 128]}}
  %heads = tile.reshape %keys : tensor<512x256xf16> -> tensor<512x2x128xf16>
  %blocks = arith.ceildivsi %pages, %four : index
  %none = tensor.empty() : tensor<2x512x16xf32>
  %scores = scf.for %block = %zero to %blocks step %one iter_args(%outer = %none) -> (tensor<2x512x16xf32>) {
    %both = scf.for %head = %zero to %two step %one iter_args(%inner = %outer) -> (tensor<2x512x16xf32>) {
      %k = tile.view %heads at [%block * 64, %head, 0] valid [min(%pages * 16 - %block * 64, 64), 1, 128] : tensor<512x2x128xf16> -> tensor<64x1x128xf16>
      %rows = tile.reshape %k : tensor<64x1x128xf16> -> tensor<1x64x128xf16>
      %q = tile.view %queries at [%head, 0, 0] : tensor<2x128x16xf16> -> tensor<1x128x16xf16>
      %score = tile.matmul %rows, %q : (tensor<1x64x128xf16>, tensor<1x128x16xf16>) -> tensor<1x64x16xf32>
      %written = tile.assemble %score into %inner at [%head, %block * 64, 0] : tensor<1x64x16xf32> into tensor<2x512x16xf32>
      scf.yield %written : tensor<2x512x16xf32>
    }
    scf.yield %both : tensor<2x512x16xf32>
  }
  func.return %scores : tensor<2x512x16xf32>
}
