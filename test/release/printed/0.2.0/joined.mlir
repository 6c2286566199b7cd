builtin.module {
  func.func @loops(%x: tensor<1024x2048xf32> loc(unknown)) -> tensor<1024x16x128xf32> {
    %0 = tensor.empty() : tensor<1024x16x128xf32> loc("examples/loops.mlir":12:3)
    %result = scf.forall (%group, %group_1) in (8, 8) shared_outs(%1 = %0) -> (tensor<1024x16x128xf32>) {
      %2 = tensor.empty() : tensor<128x256xf32> loc("examples/loops.mlir":13:3)
      %rows = scf.forall (%i, %j) in (2, 1) shared_outs(%out = %2) -> (tensor<128x256xf32>) {
        %3 = affine.apply affine_map<(d0, d1) -> (d0 * 2 + d1)>(%group, %i) loc("examples/loops.mlir":5:5)
        %in = tile.view %x at [%3 * 64, %group_1 * 256] : tensor<1024x2048xf32> -> tensor<64x256xf32> loc("examples/loops.mlir":5:5)
        %exp = math.exp %in : tensor<64x256xf32> loc("examples/loops.mlir":6:5)
        scf.forall.in_parallel {
          tile.parallel_assemble %exp into %out at [%i * 64, 0] : tensor<64x256xf32> into tensor<128x256xf32> loc("examples/loops.mlir":8:7)
        } loc("examples/loops.mlir":7:5)
      } loc("examples/loops.mlir":4:3)
      %4 = tile.view %1 at [%group * 128, %group_1 * 2, 0] valid [128, 2, 128] : tensor<1024x16x128xf32> -> tensor<128x2x128xf32> loc("examples/loops.mlir":13:3)
      %heads_group = tile.reshape %rows valid [128, 2, 128] : tensor<128x256xf32> -> tensor<128x2x128xf32> loc("examples/loops.mlir":11:3)
      %result_1 = scf.forall (%i_1, %h) in (1, 2) shared_outs(%out_1 = %4) -> (tensor<128x2x128xf32>) {
        %head = tile.view %heads_group at [0, %h, 0] valid [128, 1, 128] : tensor<128x2x128xf32> -> tensor<128x1x128xf32> loc("examples/loops.mlir":14:5)
        %root = math.sqrt %head : tensor<128x1x128xf32> loc("examples/loops.mlir":15:5)
        scf.forall.in_parallel {
          tile.parallel_assemble %root into %out_1 at [0, %h, 0] : tensor<128x1x128xf32> into tensor<128x2x128xf32> loc("examples/loops.mlir":17:7)
        } loc("examples/loops.mlir":16:5)
      } loc("examples/loops.mlir":13:3)
      scf.forall.in_parallel {
        tile.parallel_assemble %result_1 into %1 at [%group * 128, %group_1 * 2, 0] valid [128, 2, 128] : tensor<128x2x128xf32> into tensor<1024x16x128xf32> loc("examples/loops.mlir":13:3)
      } loc("examples/loops.mlir":13:3)
    } loc("examples/loops.mlir":13:3)
    func.return %result : tensor<1024x16x128xf32> loc("examples/loops.mlir":20:3)
  } loc("examples/loops.mlir":2:1)
} loc("examples/loops.mlir":1:1)
