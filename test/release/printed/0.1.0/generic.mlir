"builtin.module"() ({
  "func.func"() <{sym_name = "heads", function_type = (tensor<4x16xf32>, tensor<4x16xf32>) -> (tensor<4x2x8xf32>, tensor<4x2x8xf32>), arg_attrs = [{tile.valid = #tile.dims<[n, 16]>}, {tile.valid = #tile.dims<[n, 16]>}]}> ({
  ^bb0(%a: tensor<4x16xf32>, %b: tensor<4x16xf32>):
    %0 = "tensor.empty"() : () -> tensor<4x32xf32>
    %1 = "tile.assemble"(%a, %0) <{offset = #tile.dims<[0, 0]>}> : (tensor<4x16xf32>, tensor<4x32xf32>) -> tensor<4x32xf32>
    %2 = "tile.assemble"(%b, %1) <{offset = #tile.dims<[0, 16]>}> : (tensor<4x16xf32>, tensor<4x32xf32>) -> tensor<4x32xf32>
    %3 = "tile.reshape"(%2) : (tensor<4x32xf32>) -> tensor<4x4x8xf32>
    %low = "tile.view"(%3) <{offset = #tile.dims<[0, 0, 0]>}> : (tensor<4x4x8xf32>) -> tensor<4x2x8xf32>
    %high = "tile.view"(%3) <{offset = #tile.dims<[0, 2, 0]>}> : (tensor<4x4x8xf32>) -> tensor<4x2x8xf32>
    "func.return"(%low, %high) : (tensor<4x2x8xf32>, tensor<4x2x8xf32>) -> ()
  }) : () -> ()
}) : () -> ()
