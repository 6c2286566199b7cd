"builtin.module"() ({
  "func.func"() <{sym_name = "main", function_type = (tensor<1000x1000xf16>, tensor<1000x1000xf16>) -> tensor<1000x1000xf16>}> ({
  ^bb0(%x: tensor<1000x1000xf16>, %w: tensor<1000x1000xf16>):
    %x_1 = "tile.view"(%x) <{offset = #tile.dims<[0, 0]>}> : (tensor<1000x1000xf16>) -> tensor<1000x1000xf16, #tile.mem<ddr>>
    %w_1 = "tile.view"(%w) <{offset = #tile.dims<[0, 0]>}> : (tensor<1000x1000xf16>) -> tensor<1000x1000xf16, #tile.mem<ddr>>
    %empty = "tensor.empty"() : () -> tensor<1000x1000xf32, #tile.mem<ddr>>
    %y = "scf.forall"(%empty) <{staticLowerBound = array<i64: 0, 0>, staticUpperBound = array<i64: 1000, 1000>, staticStep = array<i64: 192, 128>, operandSegmentSizes = array<i32: 0, 0, 0, 1>}> ({
    ^bb0(%i: index, %j: index, %y_out: tensor<1000x1000xf32, #tile.mem<ddr>>):
      %x_l1 = "tile.view"(%x_1, %i) <{offset = #tile.dims<[operand(0), 0]>, valid = #tile.dims<[min(1000 - operand(0), 192), 64]>}> {tile.address = 0 : i64, tile.second_address = 24576 : i64} : (tensor<1000x1000xf16, #tile.mem<ddr>>, index) -> tensor<192x64xf16, #tile.mem<l1>>
      %x_l0a = "tile.view"(%x_l1, %i) <{offset = #tile.dims<[0, 0]>, valid = #tile.dims<[min(1000 - operand(0), 192), 64]>}> {tile.address = 0 : i64} : (tensor<192x64xf16, #tile.mem<l1>>, index) -> tensor<192x64xf16, #tile.mem<l0a>>
      %w_l1 = "tile.view"(%w_1, %j) <{offset = #tile.dims<[0, operand(0)]>, valid = #tile.dims<[64, min(1000 - operand(0), 128)]>}> {tile.address = 98304 : i64, tile.second_address = 114688 : i64} : (tensor<1000x1000xf16, #tile.mem<ddr>>, index) -> tensor<64x128xf16, #tile.mem<l1>>
      %w_l0b = "tile.view"(%w_l1, %j) <{offset = #tile.dims<[0, 0]>, valid = #tile.dims<[64, min(1000 - operand(0), 128)]>}> {tile.address = 0 : i64, tile.second_address = 16384 : i64} : (tensor<64x128xf16, #tile.mem<l1>>, index) -> tensor<64x128xf16, #tile.mem<l0b>>
      %y_1 = "tile.matmul"(%x_l0a, %w_l0b) {tile.address = 0 : i64} : (tensor<192x64xf16, #tile.mem<l0a>>, tensor<64x128xf16, #tile.mem<l0b>>) -> tensor<192x128xf32, #tile.mem<l0c>>
      %c64 = "arith.constant"() <{value = 64 : index}> : () -> index
      %c1000 = "arith.constant"() <{value = 1000 : index}> : () -> index
      %y_2 = "scf.for"(%c64, %c1000, %c64, %y_1) ({
      ^bb0(%k: index, %y_sum: tensor<192x128xf32, #tile.mem<l0c>>):
        %x_l1_1 = "tile.view"(%x_1, %i, %k) <{offset = #tile.dims<[operand(0), operand(1)]>, valid = #tile.dims<[min(1000 - operand(0), 192), min(1000 - operand(1), 64)]>}> {tile.address = 49152 : i64, tile.second_address = 73728 : i64} : (tensor<1000x1000xf16, #tile.mem<ddr>>, index, index) -> tensor<192x64xf16, #tile.mem<l1>>
        %x_l0a_1 = "tile.view"(%x_l1_1, %i, %k) <{offset = #tile.dims<[0, 0]>, valid = #tile.dims<[min(1000 - operand(0), 192), min(1000 - operand(1), 64)]>}> {tile.address = 0 : i64, tile.second_address = 24576 : i64} : (tensor<192x64xf16, #tile.mem<l1>>, index, index) -> tensor<192x64xf16, #tile.mem<l0a>>
        %w_l1_1 = "tile.view"(%w_1, %k, %j) <{offset = #tile.dims<[operand(0), operand(1)]>, valid = #tile.dims<[min(1000 - operand(0), 64), min(1000 - operand(1), 128)]>}> {tile.address = 131072 : i64, tile.second_address = 147456 : i64} : (tensor<1000x1000xf16, #tile.mem<ddr>>, index, index) -> tensor<64x128xf16, #tile.mem<l1>>
        %w_l0b_1 = "tile.view"(%w_l1_1, %k, %j) <{offset = #tile.dims<[0, 0]>, valid = #tile.dims<[min(1000 - operand(0), 64), min(1000 - operand(1), 128)]>}> {tile.address = 32768 : i64, tile.second_address = 49152 : i64} : (tensor<64x128xf16, #tile.mem<l1>>, index, index) -> tensor<64x128xf16, #tile.mem<l0b>>
        %y_3 = "tile.matmul"(%x_l0a_1, %w_l0b_1, %y_sum) : (tensor<192x64xf16, #tile.mem<l0a>>, tensor<64x128xf16, #tile.mem<l0b>>, tensor<192x128xf32, #tile.mem<l0c>>) -> tensor<192x128xf32, #tile.mem<l0c>>
        "scf.yield"(%y_3) : (tensor<192x128xf32, #tile.mem<l0c>>) -> ()
      }) : (index, index, index, tensor<192x128xf32, #tile.mem<l0c>>) -> tensor<192x128xf32, #tile.mem<l0c>>
      %y_4 = "tile.view"(%y_2, %i, %j) <{offset = #tile.dims<[0, 0]>, tile.size = #tile.dims<[min(1000 - operand(0), 192), min(1000 - operand(1), 128)]>, valid = #tile.dims<[min(1000 - operand(0), 192), min(1000 - operand(1), 128)]>}> : (tensor<192x128xf32, #tile.mem<l0c>>, index, index) -> tensor<?x?xf32, #tile.mem<l0c>>
      "scf.forall.in_parallel"() ({
        "tile.parallel_assemble"(%y_4, %y_out, %i, %j) <{offset = #tile.dims<[operand(0), operand(1)]>}> : (tensor<?x?xf32, #tile.mem<l0c>>, tensor<1000x1000xf32, #tile.mem<ddr>>, index, index) -> ()
      }) : () -> ()
    }) : (tensor<1000x1000xf32, #tile.mem<ddr>>) -> tensor<1000x1000xf32, #tile.mem<ddr>>
    %empty_1 = "tensor.empty"() : () -> tensor<1000x1000xf16, #tile.mem<ddr>>
    %z = "scf.forall"(%empty_1) <{staticLowerBound = array<i64: 0, 0>, staticUpperBound = array<i64: 1000, 1000>, staticStep = array<i64: 192, 128>, operandSegmentSizes = array<i32: 0, 0, 0, 1>}> ({
    ^bb0(%i_1: index, %j_1: index, %z_out: tensor<1000x1000xf16, #tile.mem<ddr>>):
      %y_ub = "tile.view"(%y, %i_1, %j_1) <{offset = #tile.dims<[operand(0), operand(1)]>, valid = #tile.dims<[min(1000 - operand(0), 192), min(1000 - operand(1), 128)]>}> {tile.address = 0 : i64} : (tensor<1000x1000xf32, #tile.mem<ddr>>, index, index) -> tensor<192x128xf32, #tile.mem<ub>>
      %y_5 = "tile.cast"(%y_ub) {tile.address = 98304 : i64} : (tensor<192x128xf32, #tile.mem<ub>>) -> tensor<192x128xf16, #tile.mem<ub>>
      %z_1 = "tile.gelu"(%y_5) {tile.address = 0 : i64} : (tensor<192x128xf16, #tile.mem<ub>>) -> tensor<192x128xf16, #tile.mem<ub>>
      %z_2 = "tile.view"(%z_1, %i_1, %j_1) <{offset = #tile.dims<[0, 0]>, tile.size = #tile.dims<[min(1000 - operand(0), 192), min(1000 - operand(1), 128)]>, valid = #tile.dims<[min(1000 - operand(0), 192), min(1000 - operand(1), 128)]>}> : (tensor<192x128xf16, #tile.mem<ub>>, index, index) -> tensor<?x?xf16, #tile.mem<ub>>
      "scf.forall.in_parallel"() ({
        "tile.parallel_assemble"(%z_2, %z_out, %i_1, %j_1) <{offset = #tile.dims<[operand(0), operand(1)]>}> : (tensor<?x?xf16, #tile.mem<ub>>, tensor<1000x1000xf16, #tile.mem<ddr>>, index, index) -> ()
      }) : () -> ()
    }) : (tensor<1000x1000xf16, #tile.mem<ddr>>) -> tensor<1000x1000xf16, #tile.mem<ddr>>
    %z_3 = "tile.view"(%z) <{offset = #tile.dims<[0, 0]>}> : (tensor<1000x1000xf16, #tile.mem<ddr>>) -> tensor<1000x1000xf16>
    "func.return"(%z_3) : (tensor<1000x1000xf16>) -> ()
  }) : () -> ()
}) : () -> ()
