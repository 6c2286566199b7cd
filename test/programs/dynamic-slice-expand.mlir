// A slice of columns with `?` rows is expanded to blocks of 32 rows, which are summed.
func.func @f(%x: tensor<?x256xf32>) -> tensor<?x128xf32> {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %n = tensor.dim %x, %c0 : tensor<?x256xf32>
  %blocks = arith.divui %n, %c32 : index
  %t_e = tensor.empty(%n) : tensor<?x256xf32>
  %t = linalg.generic {indexing_maps = [affine_map<(a,b) -> (a,b)>, affine_map<(a,b) -> (a,b)>], iterator_types = ["parallel", "parallel"]} ins(%x : tensor<?x256xf32>) outs(%t_e : tensor<?x256xf32>) {
  ^bb0(%i0: f32, %o: f32):
    %r = math.tanh %i0 : f32
    linalg.yield %r : f32
  } -> tensor<?x256xf32>
  %s = tensor.extract_slice %t[0, 64] [%n, 128] [1, 1] : tensor<?x256xf32> to tensor<?x128xf32>
  %e = tensor.expand_shape %s [[0, 1], [2]] output_shape [%blocks, 32, 128] : tensor<?x128xf32> into tensor<?x32x128xf32>
  %z_e = tensor.empty(%blocks) : tensor<?x128xf32>
  %z = linalg.fill ins(%zero : f32) outs(%z_e : tensor<?x128xf32>) -> tensor<?x128xf32>
  %sum = linalg.generic {indexing_maps = [affine_map<(a,b,c) -> (a,b,c)>, affine_map<(a,b,c) -> (a,c)>], iterator_types = ["parallel", "reduction", "parallel"]} ins(%e : tensor<?x32x128xf32>) outs(%z : tensor<?x128xf32>) {
  ^bb0(%i0: f32, %o: f32):
    %r = arith.addf %i0, %o : f32
    linalg.yield %r : f32
  } -> tensor<?x128xf32>
  return %sum : tensor<?x128xf32>
}
