"builtin.module"() ({
  "func.func"() <{sym_name = "computes", arg_attrs = [{tile.valid = #tile.dims<[n, 8]>}, {}, {}, {}, {}], function_type = (tensor<4x8xf32>, tensor<8x4xf32>, tensor<4x4xf32>, tensor<4xf32>, index) -> (tensor<4xf32>, tensor<?x8xf32>, tensor<8x4xbf16>)}> ({
  ^bb0(%a: tensor<4x8xf32>, %w: tensor<8x4xf32>, %t: tensor<4x4xf32>, %u: tensor<4xf32>, %i: index):
    %0 = "tile.matmul"(%a, %w, %t) : (tensor<4x8xf32>, tensor<8x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %1 = "tile.addr"(%0, %u, %u) <{beta = 5.000000e-01 : f64, alpha = 2 : i64}> : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4x4xf32>
    %2 = "tile.compare"(%1, %t) <{predicate = "lt"}> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xi1>
    %3 = "tile.select"(%2, %1, %u) : (tensor<4x4xi1>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<4x4xf32>
    %4 = "tile.gelu"(%3) {tile.shape = array<i64: 2, 4>} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %5 = "tile.reduce_max"(%4, %u) <{axes = array<i64: -1>, keepdims = false}> : (tensor<4x4xf32>, tensor<4xf32>) -> tensor<4xf32>
    %6 = "tile.view"(%a, %i) <{offset = #tile.dims<[operand(0) * 2, 0]>, tile.size = #tile.dims<[min(4 - operand(0) * 2, 2), 8]>}> : (tensor<4x8xf32>, index) -> tensor<?x8xf32>
    %7 = "tile.broadcast"(%u) <{shape = array<i64: 4, 4>}> : (tensor<4xf32>) -> tensor<4x4xf32>
    %8 = "tile.concat"(%7, %t) <{axis = 0 : i64}> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
    %9 = "tile.cast"(%8) : (tensor<8x4xf32>) -> tensor<8x4xbf16>
    %10 = "tile.opaque"(%9) <{opcode = "STORE"}> : (tensor<8x4xbf16>) -> tensor<8x4xbf16>
    "func.return"(%5, %6, %10) : (tensor<4xf32>, tensor<?x8xf32>, tensor<8x4xbf16>) -> ()
  }) : () -> ()
}) : () -> ()
