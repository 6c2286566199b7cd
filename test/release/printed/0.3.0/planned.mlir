builtin.module {
  func.func @main(%x: tensor<1000x1000xf16>, %w: tensor<1000x1000xf16>) -> tensor<1000x1000xf16> {
    %x_1 = tile.view %x at [0, 0] : tensor<1000x1000xf16> -> tensor<1000x1000xf16, #tile.mem<ddr>>
    %w_1 = tile.view %w at [0, 0] : tensor<1000x1000xf16> -> tensor<1000x1000xf16, #tile.mem<ddr>>
    %empty = tensor.empty() : tensor<1000x1000xf32, #tile.mem<ddr>>
    %y = scf.forall (%i, %j) = (0, 0) to (1000, 1000) step (192, 128) shared_outs(%y_out = %empty) -> (tensor<1000x1000xf32, #tile.mem<ddr>>) {
      %x_l1 = tile.view %x_1 at [%i, 0] valid [min(1000 - %i, 192), 64] {tile.address = 0 : i64, tile.second_address = 24576 : i64} : tensor<1000x1000xf16, #tile.mem<ddr>> -> tensor<192x64xf16, #tile.mem<l1>>
      %x_l0a = tile.view %x_l1 at [0, 0] valid [min(1000 - %i, 192), 64] {tile.address = 0 : i64} : tensor<192x64xf16, #tile.mem<l1>> -> tensor<192x64xf16, #tile.mem<l0a>>
      %w_l1 = tile.view %w_1 at [0, %j] valid [64, min(1000 - %j, 128)] {tile.address = 98304 : i64, tile.second_address = 114688 : i64} : tensor<1000x1000xf16, #tile.mem<ddr>> -> tensor<64x128xf16, #tile.mem<l1>>
      %w_l0b = tile.view %w_l1 at [0, 0] valid [64, min(1000 - %j, 128)] {tile.address = 0 : i64, tile.second_address = 16384 : i64} : tensor<64x128xf16, #tile.mem<l1>> -> tensor<64x128xf16, #tile.mem<l0b>>
      %y_1 = tile.matmul %x_l0a, %w_l0b {tile.address = 0 : i64} : (tensor<192x64xf16, #tile.mem<l0a>>, tensor<64x128xf16, #tile.mem<l0b>>) -> tensor<192x128xf32, #tile.mem<l0c>>
      %c64 = arith.constant 64 : index
      %c1000 = arith.constant 1000 : index
      %y_2 = scf.for %k = %c64 to %c1000 step %c64 iter_args(%y_sum = %y_1) -> (tensor<192x128xf32, #tile.mem<l0c>>) {
        %x_l1_1 = tile.view %x_1 at [%i, %k] valid [min(1000 - %i, 192), min(1000 - %k, 64)] {tile.address = 49152 : i64, tile.second_address = 73728 : i64} : tensor<1000x1000xf16, #tile.mem<ddr>> -> tensor<192x64xf16, #tile.mem<l1>>
        %x_l0a_1 = tile.view %x_l1_1 at [0, 0] valid [min(1000 - %i, 192), min(1000 - %k, 64)] {tile.address = 0 : i64, tile.second_address = 24576 : i64} : tensor<192x64xf16, #tile.mem<l1>> -> tensor<192x64xf16, #tile.mem<l0a>>
        %w_l1_1 = tile.view %w_1 at [%k, %j] valid [min(1000 - %k, 64), min(1000 - %j, 128)] {tile.address = 131072 : i64, tile.second_address = 147456 : i64} : tensor<1000x1000xf16, #tile.mem<ddr>> -> tensor<64x128xf16, #tile.mem<l1>>
        %w_l0b_1 = tile.view %w_l1_1 at [0, 0] valid [min(1000 - %k, 64), min(1000 - %j, 128)] {tile.address = 32768 : i64, tile.second_address = 49152 : i64} : tensor<64x128xf16, #tile.mem<l1>> -> tensor<64x128xf16, #tile.mem<l0b>>
        %y_3 = tile.matmul %x_l0a_1, %w_l0b_1, %y_sum : (tensor<192x64xf16, #tile.mem<l0a>>, tensor<64x128xf16, #tile.mem<l0b>>, tensor<192x128xf32, #tile.mem<l0c>>) -> tensor<192x128xf32, #tile.mem<l0c>>
        scf.yield %y_3 : tensor<192x128xf32, #tile.mem<l0c>>
      }
      %y_4 = tile.view %y_2 at [0, 0] size [min(1000 - %i, 192), min(1000 - %j, 128)] valid [min(1000 - %i, 192), min(1000 - %j, 128)] : tensor<192x128xf32, #tile.mem<l0c>> -> tensor<?x?xf32, #tile.mem<l0c>>
      scf.forall.in_parallel {
        tile.parallel_assemble %y_4 into %y_out at [%i, %j] : tensor<?x?xf32, #tile.mem<l0c>> into tensor<1000x1000xf32, #tile.mem<ddr>>
      }
    }
    %empty_1 = tensor.empty() : tensor<1000x1000xf16, #tile.mem<ddr>>
    %z = scf.forall (%i_1, %j_1) = (0, 0) to (1000, 1000) step (192, 128) shared_outs(%z_out = %empty_1) -> (tensor<1000x1000xf16, #tile.mem<ddr>>) {
      %y_ub = tile.view %y at [%i_1, %j_1] valid [min(1000 - %i_1, 192), min(1000 - %j_1, 128)] {tile.address = 0 : i64} : tensor<1000x1000xf32, #tile.mem<ddr>> -> tensor<192x128xf32, #tile.mem<ub>>
      %y_5 = tile.cast %y_ub {tile.address = 98304 : i64} : (tensor<192x128xf32, #tile.mem<ub>>) -> tensor<192x128xf16, #tile.mem<ub>>
      %z_1 = tile.gelu %y_5 {tile.address = 0 : i64} : (tensor<192x128xf16, #tile.mem<ub>>) -> tensor<192x128xf16, #tile.mem<ub>>
      %z_2 = tile.view %z_1 at [0, 0] size [min(1000 - %i_1, 192), min(1000 - %j_1, 128)] valid [min(1000 - %i_1, 192), min(1000 - %j_1, 128)] : tensor<192x128xf16, #tile.mem<ub>> -> tensor<?x?xf16, #tile.mem<ub>>
      scf.forall.in_parallel {
        tile.parallel_assemble %z_2 into %z_out at [%i_1, %j_1] : tensor<?x?xf16, #tile.mem<ub>> into tensor<1000x1000xf16, #tile.mem<ddr>>
      }
    }
    %z_3 = tile.view %z at [0, 0] : tensor<1000x1000xf16, #tile.mem<ddr>> -> tensor<1000x1000xf16>
    func.return %z_3 : tensor<1000x1000xf16>
  }
}
