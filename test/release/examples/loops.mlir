// One nest writes tiles of [64, 256]. Another reads them as heads, in tiles of [128, 1, 128].
func.func @loops(%x: tensor<1024x2048xf32>) -> tensor<1024x16x128xf32> {
  %0 = tensor.empty() : tensor<1024x2048xf32>
  %rows = scf.forall (%i, %j) in (16, 8) shared_outs(%out = %0) -> (tensor<1024x2048xf32>) {
    %in = tile.view %x at [%i * 64, %j * 256] : tensor<1024x2048xf32> -> tensor<64x256xf32>
    %exp = math.exp %in : tensor<64x256xf32>
    scf.forall.in_parallel {
      tile.parallel_assemble %exp into %out at [%i * 64, %j * 256] : tensor<64x256xf32> into tensor<1024x2048xf32>
    }
  }
  %heads = tile.reshape %rows : tensor<1024x2048xf32> -> tensor<1024x16x128xf32>
  %1 = tensor.empty() : tensor<1024x16x128xf32>
  %result = scf.forall (%i, %h) in (8, 16) shared_outs(%out = %1) -> (tensor<1024x16x128xf32>) {
    %head = tile.view %heads at [%i * 128, %h, 0] : tensor<1024x16x128xf32> -> tensor<128x1x128xf32>
    %root = math.sqrt %head : tensor<128x1x128xf32>
    scf.forall.in_parallel {
      tile.parallel_assemble %root into %out at [%i * 128, %h, 0] : tensor<128x1x128xf32> into tensor<1024x16x128xf32>
    }
  }
  func.return %result : tensor<1024x16x128xf32>
}
