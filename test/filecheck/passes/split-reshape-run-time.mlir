// RUN: tile-opt %s --split-reshape --remarks --verify-diagnostics --verify-equivalence=prove | filecheck %s --check-prefixes=CHECK,WHOLE
// RUN: tile-opt %s --split-reshape=mode=exact --remarks --verify-diagnostics --verify-equivalence=prove | filecheck %s --check-prefixes=CHECK,EXACT
// RUN: tile-opt %s --print-tile-stats --split-reshape --print-tile-stats -o /dev/null 2>&1 | filecheck %s --check-prefix=STATS

// STATS: total 13 10 13 13 unknown unknown
// STATS: total 13 10 13 0 unknown unknown

// The reshape leaves the rows alone, and `t0` cancels between the pieces and the views.
// CHECK-LABEL: func.func @token_offset(
// CHECK-NEXT:    %[[Q:\w+]] = tile.reshape %q : tensor<32x128xf16> -> tensor<32x1x128xf16>
// CHECK-NEXT:    %first = tile.view %[[Q]] at [0, 0, 0]
// CHECK-NEXT:    %[[K:\w+]] = tile.reshape %k : tensor<32x128xf16> -> tensor<32x1x128xf16>
// CHECK-NEXT:    %second = tile.view %[[K]] at [0, 0, 0]
func.func @token_offset(%q: tensor<32x128xf16>, %k: tensor<32x128xf16>) -> (tensor<32x1x128xf16>, tensor<32x1x128xf16>) {
  %empty = tensor.empty() : tensor<1024x256xf16>
  %half = tile.assemble %q into %empty at [t0, 0] : tensor<32x128xf16> into tensor<1024x256xf16>
  %rows = tile.assemble %k into %half at [t0, 128] : tensor<32x128xf16> into tensor<1024x256xf16>
  // expected-remark @below {{split 2 of 2 views}}
  %heads = tile.reshape %rows : tensor<1024x256xf16> -> tensor<1024x2x128xf16>
  %first = tile.view %heads at [t0, 0, 0] : tensor<1024x2x128xf16> -> tensor<32x1x128xf16>
  %second = tile.view %heads at [t0, 1, 0] : tensor<1024x2x128xf16> -> tensor<32x1x128xf16>
  func.return %first, %second : tensor<32x1x128xf16>, tensor<32x1x128xf16>
}

// Nothing says that a piece has `%tokens` rows, so each is still assembled.
// CHECK-LABEL: func.func @dynamic_axis(
// CHECK-NEXT:    %[[E:\w+]] = tensor.empty(%tokens) : tensor<?x128xf16>
// CHECK:         %[[Q:\w+]] = tile.assemble %q into %[[E]] at [0, 0]
// CHECK-NEXT:    %[[R:\w+]] = tile.reshape %[[Q]] {{.*}} : tensor<?x128xf16> -> tensor<?x1x128xf16>
// CHECK:         %first = tile.view %[[R]] at [0, 0, 0]
// CHECK-NEXT:    %[[F:\w+]] = tensor.empty(%tokens) : tensor<?x128xf16>
// CHECK-NEXT:    %[[K:\w+]] = tile.assemble %k into %[[F]] at [0, 0]
// CHECK-NEXT:    %[[S:\w+]] = tile.reshape %[[K]] {{.*}} : tensor<?x128xf16> -> tensor<?x1x128xf16>
// CHECK-NEXT:    %second = tile.view %[[S]] at [0, 0, 0]
func.func @dynamic_axis(%q: tensor<?x128xf16>, %k: tensor<?x128xf16>, %tokens: index) -> (tensor<?x1x128xf16>, tensor<?x1x128xf16>) {
  %empty = tensor.empty(%tokens) : tensor<?x256xf16>
  %half = tile.assemble %q into %empty at [0, 0] : tensor<?x128xf16> into tensor<?x256xf16>
  %rows = tile.assemble %k into %half at [0, 128] : tensor<?x128xf16> into tensor<?x256xf16>
  // expected-remark @below {{split 2 of 2 views}}
  %heads = tile.reshape %rows : tensor<?x256xf16> -> tensor<?x2x128xf16>
  %first = tile.view %heads at [0, 0, 0] : tensor<?x2x128xf16> -> tensor<?x1x128xf16>
  %second = tile.view %heads at [0, 1, 0] : tensor<?x2x128xf16> -> tensor<?x1x128xf16>
  func.return %first, %second : tensor<?x1x128xf16>, tensor<?x1x128xf16>
}

// The second expert's rows may or may not reach a view. Only exact mode cuts them at run time.
// CHECK-LABEL: func.func @packed_experts(
// CHECK:         %[[A:\w+]] = tile.assemble %a_low into %{{\w+}} at [0, 0]
// WHOLE-NEXT:    %[[B:\w+]] = tile.assemble %b_low into %[[A]] at [n0, 0] valid [n1, 64] : tensor<32x64xf32> into tensor<64x64xf32>
// EXACT-NEXT:    %[[B:\w+]] = tile.assemble %b_low into %[[A]] at [n0, 0] valid [max(min(32 - n0, n1), 0), 64] : tensor<32x64xf32> into tensor<32x64xf32>
// CHECK-NEXT:    %[[R:\w+]] = tile.reshape %[[B]]
// CHECK-NEXT:    %low = tile.view %[[R]] at [0, 0, 0]
// CHECK-NEXT:    tensor.empty
// CHECK-NEXT:    tile.assemble %a_high
// CHECK-NEXT:    tile.assemble %b_high
// CHECK-NEXT:    tile.reshape
// CHECK-NEXT:    %high = tile.view
func.func @packed_experts(
    %a_low: tensor<32x64xf32> {tile.valid = #tile.dims<[n0, 64]>}, %a_high: tensor<32x64xf32> {tile.valid = #tile.dims<[n0, 64]>},
    %b_low: tensor<32x64xf32> {tile.valid = #tile.dims<[n1, 64]>}, %b_high: tensor<32x64xf32> {tile.valid = #tile.dims<[n1, 64]>}
) -> (tensor<32x1x64xf32>, tensor<32x1x64xf32>) {
  %empty = tensor.empty() : tensor<64x128xf32>
  %0 = tile.assemble %a_low into %empty at [0, 0] : tensor<32x64xf32> into tensor<64x128xf32>
  %1 = tile.assemble %a_high into %0 at [0, 64] : tensor<32x64xf32> into tensor<64x128xf32>
  %2 = tile.assemble %b_low into %1 at [n0, 0] : tensor<32x64xf32> into tensor<64x128xf32>
  %3 = tile.assemble %b_high into %2 at [n0, 64] : tensor<32x64xf32> into tensor<64x128xf32>
  // expected-remark @below {{split 2 of 2 views}}
  %halves = tile.reshape %3 : tensor<64x128xf32> -> tensor<64x2x64xf32>
  %low = tile.view %halves at [0, 0, 0] : tensor<64x2x64xf32> -> tensor<32x1x64xf32>
  %high = tile.view %halves at [0, 1, 0] : tensor<64x2x64xf32> -> tensor<32x1x64xf32>
  func.return %low, %high : tensor<32x1x64xf32>, tensor<32x1x64xf32>
}

// The axes are merged, and the views' base is the pieces' times the length of a row.
// CHECK-LABEL: func.func @shared_base(
// CHECK-NEXT:    %[[A:\w+]] = tile.reshape %a : tensor<1x64xf32> -> tensor<64xf32>
// CHECK-NEXT:    %first = tile.view %[[A]] at [0]
// CHECK-NEXT:    %[[B:\w+]] = tile.reshape %b : tensor<1x64xf32> -> tensor<64xf32>
// CHECK-NEXT:    %second = tile.view %[[B]] at [0]
func.func @shared_base(%a: tensor<1x64xf32>, %b: tensor<1x64xf32>, %row: index) -> (tensor<64xf32>, tensor<64xf32>) {
  %empty = tensor.empty() : tensor<128x64xf32>
  %one = tile.assemble %a into %empty at [%row, 0] : tensor<1x64xf32> into tensor<128x64xf32>
  %two = tile.assemble %b into %one at [%row + 1, 0] : tensor<1x64xf32> into tensor<128x64xf32>
  // expected-remark @below {{split 2 of 2 views}}
  %flat = tile.reshape %two : tensor<128x64xf32> -> tensor<8192xf32>
  %first = tile.view %flat at [%row * 64] : tensor<8192xf32> -> tensor<64xf32>
  %second = tile.view %flat at [%row * 64 + 64] : tensor<8192xf32> -> tensor<64xf32>
  func.return %first, %second : tensor<64xf32>, tensor<64xf32>
}

// Rows that no piece writes still come from the destination.
// CHECK-LABEL: func.func @cache(
// CHECK-NEXT:    %[[Q:\w+]] = tile.reshape %q
// CHECK-NEXT:    %new = tile.view %[[Q]] at [0, 0, 0]
// CHECK:         %[[OLD:\w+]] = tile.view %cache at [t0, 4] : tensor<64x8xf32> -> tensor<8x4xf32>
// CHECK-NEXT:    %[[A:\w+]] = tile.assemble %[[OLD]] into %{{\w+}} at [0, 0]
// CHECK-NEXT:    %[[B:\w+]] = tile.assemble %k into %[[A]] at [4, 0]
// CHECK-NEXT:    %[[R:\w+]] = tile.reshape %[[B]]
// CHECK-NEXT:    %old_and_new = tile.view %[[R]] at [0, 0, 0]
func.func @cache(%cache: tensor<64x8xf32>, %q: tensor<4x4xf32>, %k: tensor<4x4xf32>) -> (tensor<4x1x4xf32>, tensor<8x1x4xf32>) {
  %half = tile.assemble %q into %cache at [t0 + 4, 0] : tensor<4x4xf32> into tensor<64x8xf32>
  %rows = tile.assemble %k into %half at [t0 + 4, 4] : tensor<4x4xf32> into tensor<64x8xf32>
  // expected-remark @below {{split 2 of 2 views}}
  %heads = tile.reshape %rows : tensor<64x8xf32> -> tensor<64x2x4xf32>
  %new = tile.view %heads at [t0 + 4, 0, 0] : tensor<64x2x4xf32> -> tensor<4x1x4xf32>
  %old_and_new = tile.view %heads at [t0, 1, 0] : tensor<64x2x4xf32> -> tensor<8x1x4xf32>
  func.return %new, %old_and_new : tensor<4x1x4xf32>, tensor<8x1x4xf32>
}
