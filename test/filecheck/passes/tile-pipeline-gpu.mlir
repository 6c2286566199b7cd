// RUN: tile-opt %s --tile-pipeline=target=h100 --prove -o %t.mlir
// RUN: filecheck %s < %t.mlir
// RUN: tile-translate --export-triton %t.mlir | filecheck %s --check-prefix=TRITON

// A matmul, the op after it and a reshape make one kernel.
// CHECK-LABEL: @heads
// CHECK-SAME: tile.gpu = {multiprocessors = 132 : i64, shared_bytes = 232448 : i64, tensor_descriptors = 1 : i64}
// CHECK: scf.forall
// CHECK: scf.for
// CHECK: tile.matmul
// CHECK: tile.relu
// CHECK: tile.parallel_assemble
// CHECK-NOT: scf.forall (

// TRITON: def dot_kernel(
// TRITON: # tile-pipeline-gpu.mlir:{{[0-9]+}}
// TRITON: for k in range(
// TRITON: tl.dot(
// TRITON: tl.store(
// TRITON-NOT: @triton.jit
// TRITON: def heads(x, w):
// TRITON: dot_kernel[(
!x = tensor<1000x512xf16>
!w = tensor<512x1024xf16>
!y = tensor<1000x1024xf16>
func.func @heads(%x: !x, %w: !w) -> tensor<1000x16x64xf16> {
  %y = tile.matmul %x, %w : (!x, !w) -> !y
  %z = tile.relu %y : (!y) -> !y
  %heads = tile.reshape %z : !y -> tensor<1000x16x64xf16>
  return %heads : tensor<1000x16x64xf16>
}
