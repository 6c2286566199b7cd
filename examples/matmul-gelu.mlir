// A matmul whose sizes no matrix unit takes as they are, and an activation.
!x = tensor<1000x1000xf16>
func.func @main(%x: !x, %w: !x) -> !x {
  %y = tile.matmul %x, %w : (!x, !x) -> !x
  %z = tile.gelu %y : (!x) -> !x
  return %z : !x
}
