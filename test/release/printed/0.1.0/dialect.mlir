builtin.module {
  func.func @example(%a: tensor<2x4xf32, #tile.mem<ub>> {tile.valid = #tile.dims<[n, 4]>}) -> tensor<1x2x2xf32> {
    %0 = tile.copy_out %a : tensor<2x4xf32, #tile.mem<ub>> -> tensor<2x4xf32, #tile.mem<ddr>>
    %1 = tensor.empty() : tensor<4x4xf32>
    %2 = tile.assemble %0 into %1 at [2, 0] valid [n, 4] {scope = 7 : i64} : tensor<2x4xf32, #tile.mem<ddr>> into tensor<4x4xf32>
    %3 = tile.reshape %2 valid [min(n, 1) * (n + 2), 2, 2] : tensor<4x4xf32> -> tensor<4x2x2xf32>
    %4 = tile.view %3 at [2, 0, 0] valid [min(n, 1), 2, 2] : tensor<4x2x2xf32> -> tensor<1x2x2xf32>
    %5 = tile.exp %4 : (tensor<1x2x2xf32>) -> tensor<1x2x2xf32>
    func.return %5 : tensor<1x2x2xf32>
  }
}
