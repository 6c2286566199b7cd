// RUN: tile-opt %s --split-input-file --check-target=target=ascend-910b --verify-diagnostics -o /dev/null 2>&1 | filecheck %s

!ddr = tensor<64x64xf32, #tile.mem<ddr>>
!ub = tensor<64x64xf32, #tile.mem<ub>>
// CHECK: @without_addresses has a placement on ascend-910b: ub 32,768 of 188,416 bytes
func.func @without_addresses(%x: !ddr) -> !ddr {
  %a = tile.copy_out %x : !ddr -> !ub
  %b = tile.exp %a : (!ub) -> !ub
  %c = tile.copy_out %b : !ub -> !ddr
  return %c : !ddr
}

// -----

!ddr = tensor<64x64xf32, #tile.mem<ddr>>
!ub = tensor<64x64xf32, #tile.mem<ub>>
func.func @addresses(%x: !ddr) -> !ddr {
  %a = tile.copy_out %x {tile.address = 0} : !ddr -> !ub
  // expected-error @+1 {{%b at 8,192 in ub overlaps %a at 0; a tile of [64, 64] for %b would fit at 56,416. Alive: %a (16,384 bytes in ub at 0), %b (16,384 bytes in ub at 8,192)}}
  %b = tile.exp %a {tile.address = 8192} : (!ub) -> !ub
  // expected-error @+1 {{%c at 40,004 in ub is not aligned to 32 bytes}}
  %c = tile.exp %b {tile.address = 40004} : (!ub) -> !ub
  // expected-error @+1 {{%d at 180,224 in ub ends at 196,608, and ub has 188,416 bytes}}
  %d = tile.exp %c {tile.address = 180224} : (!ub) -> !ub
  // expected-error @+1 {{it makes a buffer in ub, but has no tile.address}}
  %e = tile.exp %d : (!ub) -> !ub
  // expected-error @+1 {{it has a tile.address, but makes no buffer outside ddr}}
  %f = tile.copy_out %e {tile.address = 0} : !ub -> !ddr
  return %f : !ddr
}

// -----

!ddr = tensor<256x128xf32, #tile.mem<ddr>>
!ub = tensor<256x128xf32, #tile.mem<ub>>
func.func @too_large(%x: !ddr) -> !ddr {
  %a = tile.copy_out %x : !ddr -> !ub
  // expected-error @+1 {{262,144 bytes are alive in ub, which has 188,416; a tile of [128, 128] for %a would fit if the others shrink as much}}
  %b = tile.exp %a : (!ub) -> !ub
  %c = tile.copy_out %b : !ub -> !ddr
  return %c : !ddr
}

// -----

!ddr = tensor<40x40xf32, #tile.mem<ddr>>
!l0a = tensor<40x40xf32, #tile.mem<l0a>>
!l0c = tensor<40x40xf32, #tile.mem<l0c>>
func.func @paths_memories_and_multiples(%x: !ddr) -> !ddr {
  // expected-error @+1 {{ascend-910b has no path from ddr to l0a; the way is ddr -> l1 -> l0a}}
  %a = tile.copy_out %x : !ddr -> !l0a
  // expected-error @+2 {{%x is in ddr, but unit cube reads it from l0b}}
  // expected-error @+1 {{M, N and K are [40, 40, 40], but unit cube takes multiples of [16, 16, 16]; a tile of [48, 48, 48]}}
  %b = tile.matmul %a, %x : (!l0a, !ddr) -> !l0c
  %c = tile.copy_out %b : !l0c -> !ddr
  return %c : !ddr
}

// -----

!ddr = tensor<4x10xf32, #tile.mem<ddr>>
!ub = tensor<4x10xf32, #tile.mem<ub>>
func.func @rows(%x: !ddr) -> !ddr {
  // expected-error @+1 {{a tile of [4, 16] with a valid shape would fit}}
  %a = tile.copy_out %x : !ddr -> !ub
  %c = tile.copy_out %a : !ub -> !ddr
  return %c : !ddr
}

// -----

!ddr = tensor<8x8xf32, #tile.mem<ddr>>
!ub = tensor<8x8xf32, #tile.mem<ub>>
func.func @an_update_of_what_is_needed_again(%x: !ddr) -> !ddr {
  %a = tile.copy_out %x {tile.address = 0} : !ddr -> !ub
  // expected-error @+1 {{it makes a buffer in ub, since the tensor that it updates is needed again}}
  %b = linalg.exp ins(%a : !ub) outs(%a : !ub) -> !ub
  %c = tile.add %a, %b {tile.address = 512} : (!ub, !ub) -> !ub
  %d = tile.copy_out %c : !ub -> !ddr
  return %d : !ddr
}

// -----

!ddr = tensor<8x8xf32, #tile.mem<ddr>>
!ub = tensor<8x8xf32, #tile.mem<ub>>
func.func @another_cores_memory(%x: !ddr, %y: tensor<64x8xf32>) -> tensor<64x8xf32> {
  %a = tile.copy_out %x {tile.address = 0} : !ddr -> !ub
  %r = scf.forall (%i) in (8) shared_outs(%out = %y) -> tensor<64x8xf32> {
    // expected-error @+1 {{%a is in one core's ub, and all cores share this scf.forall}}
    %b = tile.exp %a {tile.address = 256} : (!ub) -> !ub
    scf.forall.in_parallel {
      tile.parallel_assemble %b into %out at [%i * 8, 0] : !ub into tensor<64x8xf32>
    }
  }
  return %r : tensor<64x8xf32>
}

// -----

!ddr = tensor<8x8xf32, #tile.mem<ddr>>
!ub = tensor<8x8xf32, #tile.mem<ub>>
func.func @a_swap(%x: !ddr, %n: index) -> !ddr {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %a = tile.copy_out %x {tile.address = 0} : !ddr -> !ub
  %b = tile.copy_out %x {tile.address = 256} : !ddr -> !ub
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %a, %q = %b) -> (!ub, !ub) {
    // expected-error @+1 {{it swaps %p with another carried tile}}
    scf.yield %q, %p : !ub, !ub
  }
  %y = tile.copy_out %r#0 : !ub -> !ddr
  return %y : !ddr
}

// -----

!ddr = tensor<8x8xf32, #tile.mem<ddr>>
!ub = tensor<8x8xf32, #tile.mem<ub>>
// CHECK: @both_sides_at_one_address fits ascend-910b: ub 256 of
func.func @both_sides_at_one_address(%x: !ddr, %y: !ddr, %c: i1) -> !ddr {
  %f = scf.if %c -> !ub {
    %a = tile.copy_out %x {tile.address = 0} : !ddr -> !ub
    scf.yield %a : !ub
  } else {
    %b = tile.copy_out %y {tile.address = 0} : !ddr -> !ub
    scf.yield %b : !ub
  }
  %r = tile.copy_out %f : !ub -> !ddr
  return %r : !ddr
}

// -----

!ddr = tensor<8x8xf32, #tile.mem<ddr>>
!ub = tensor<8x8xf32, #tile.mem<ub>>
// expected-error @+1 {{%x is in ub, but must be in ddr}}
func.func @an_argument_on_the_core(%x: !ub) -> !ddr {
  %b = tile.exp %x {tile.address = 256} : (!ub) -> !ub
  %r = tile.copy_out %b : !ub -> !ddr
  return %r : !ddr
}
