// Each op of the dialects that we read, with its optional parts and a further attribute.
func.func @arith(%i: i32, %f: f32, %t: tensor<4xf32>, %c: tensor<4xi1>, %b: i1, %x: index, %h: f16, %v: vector<2xi8>, %s: f8E8M0FNU, %q: f4E2M1FN) {
  %0 = arith.addi %i, %i overflow<nsw, nuw> {a} : i32
  %1 = arith.divsi %i, %i exact {a} : i32
  %2 = arith.shrui %i, %i exact : i32
  %3 = arith.remf %f, %f fastmath<nnan,ninf> {a} : f32
  %4 = arith.negf %t fastmath<fast> : tensor<4xf32>
  %5:2 = arith.addui_extended %i, %i {a} : i32, i1
  %6:2 = arith.mulsi_extended %i, %i {a} : i32
  %7 = arith.cmpi ule, %v, %v {a} : vector<2xi8>
  %8 = arith.cmpf uno, %t, %t fastmath<nsz> {a} : tensor<4xf32>
  %9 = arith.select %c, %t, %t {a} : tensor<4xi1>, tensor<4xf32>
  %10 = arith.select %b, %t, %t : tensor<4xf32>
  %11 = arith.truncf %f toward_zero fastmath<contract> {a} : f32 to f16
  %12 = arith.extf %h fastmath<afn> : f16 to f32
  %13 = arith.trunci %i overflow<nuw> : i32 to i8
  %14 = arith.index_castui %i {a} : i32 to index
  %15 = arith.bitcast %f : f32 to i32
  %16 = arith.constant {a} 1 : index
  %17 = arith.cmpf false, %f, %f : f32
  %18 = arith.scaling_extf %q, %s : f4E2M1FN, f8E8M0FNU to f32
  %19 = arith.scaling_truncf %f, %s upward : f32, f8E8M0FNU to f4E2M1FN
  %20 = math.fma %f, %f, %f fastmath<fast> {a} : f32
  %21 = math.fpowi %f, %i {a} : f32, i32
  %22 = math.isnan %t {a} : tensor<4xf32>
  %23 = math.erfc %f : f32
  %24:2 = math.sincos %f : f32
  %25 = math.clampf %f to [%f, %f] fastmath<fast> : f32
  %26 = math.ctlz %i : i32
  %27 = math.ipowi %i, %i : i32
  %28 = arith.andi %i, %i {a} : i32
  %29 = arith.extsi %i : i32 to i64
  %30 = arith.fptosi %f : f32 to i8
  %31 = arith.uitofp %i : i32 to f16
  %32 = math.atan2 %f, %f fastmath<afn> : f32
  return
}
// -----
func.func @constants() {
  %0 = arith.constant dense<[0.0, 0xFF800000, -0.0, 0x7FC00001, 0x7FA00000, 123456792.0, 1.0e-45]> : tensor<7xf32>
  %1 = arith.constant dense<0xFF800000> : tensor<4096x4096x4096xf32>
  %2 = arith.constant dense<[0.0, -0.0]> : tensor<2xf16>
  %3 = arith.constant dense<[0x7C01, 0xFC00, 6.0e-8]> : tensor<3xf16>
  %4 = arith.constant dense<[1.5, 0xFF80, 0x7FC1]> : tensor<3xbf16>
  %5 = arith.constant dense<[[-1, 7], [-8, 0]]> : tensor<2x2xi4>
  %6 = arith.constant dense<[255, 0]> : tensor<2xui8>
  %7 = arith.constant dense<[-8388608, 5]> : tensor<2xi24>
  %8 = arith.constant dense<[170141183460469231731687303715884105727, -1]> : tensor<2xi128>
  %9 = arith.constant dense<[(1.0, 0x7F800000), (-0.0, 2.0)]> : tensor<2xcomplex<f32>>
  %10 = arith.constant dense<(1, -2)> : tensor<3xcomplex<i8>>
  %11 = arith.constant dense<> : tensor<0x3xf32>
  %12 = arith.constant dense<"0x11111111111111111111111111111113"> : tensor<128xi1>
  %13 = arith.constant dense<true> : tensor<200xi1>
  %14 = arith.constant dense<[1.0, 448.0, 0x7F]> : tensor<3xf8E4M3FN>
  %15 = arith.constant sparse<[[0, 1]], [5.0]> : tensor<2x2xf32>
  %16 = arith.constant 0x7FA00000 : f32
  %17 = arith.constant 0xFFF0000000000001 : f64
  %18 = arith.constant 0x7C01 : f16
  %19 = arith.constant 1.00000000000000000001 : f128
  %20 = arith.constant 0.1 : f80
  %21 = arith.constant 1.0e+17 : f64
  %22 = arith.constant dense<[1.0, 0.1]> : tensor<2xf128>
  %23 = arith.constant dense<[-1, 9223372036854775807]> : tensor<2xindex>
  %24 = arith.constant dense_resource<weights> : tensor<2xf32>
  %25 = arith.constant dense_resource<__elided__> : tensor<2xf32>
  %26 = arith.constant dense_resource<"a b"> : tensor<1xi8>
  %27 = arith.constant dense<1.0> : vector<[4]xf32>
  %28 = arith.constant 1.001 : tf32
  %29 = arith.constant dense<[1.001, 2.0]> : tensor<2xtf32>
  %30 = arith.constant {a = array<f32: 0x7F800000, -0.0, 123456792.0>, b = array<i1: true, false>, c = "é\00\FF", d = dense<["a", "b"]> : tensor<2x!tf.string>, e = "typed" : i32, f = distinct[0]<1 : i32>, g = [1, 2.5, @a::@b], h = 255 : ui8} -0.0 : bf16
  %31 = arith.constant dense<0xFB> : tensor<2xf8E5M2>
  return
}
{-# dialect_resources: { builtin: { weights: "0x040000000000803F00000040", "a b": "0x0100000007" } } #-}
// -----
func.func @tensor(%t: tensor<4x?xf32>, %i: index, %f: f32, %s: tensor<f32>, %k: tensor<2x1xindex>, %u: tensor<*xf32>, %shape: tensor<2xi32>) {
  %0 = tensor.empty(%i) {a} : tensor<4x?xf32>
  %1 = tensor.cast %t {a} : tensor<4x?xf32> to tensor<*xf32>
  %2 = tensor.bitcast %t {a} : tensor<4x?xf32> to tensor<4x?xi32>
  %3 = tensor.concat dim(1) %t, %t {a} : (tensor<4x?xf32>, tensor<4x?xf32>) -> tensor<4x?xf32>
  %4 = tensor.dim {a} %u, %i : tensor<*xf32>
  %5 = tensor.rank %u {a} : tensor<*xf32>
  %6 = tensor.extract %t[%i, %i] {a} : tensor<4x?xf32>
  %7 = tensor.insert %f into %s[] {a} : tensor<f32>
  %8 = tensor.extract_slice %t[1, %i] [1, %i] [%i, 2] {a} : tensor<4x?xf32> to tensor<?xf32>
  %9 = tensor.insert_slice %8 into %t[1, %i] [1, %i] [1, 1] {a} : tensor<?xf32> into tensor<4x?xf32>
  %10 = tensor.from_elements %f, %f {a} : tensor<2x1xf32>
  %11 = tensor.gather %t[%k] gather_dims([0]) unique {a} : (tensor<4x?xf32>, tensor<2x1xindex>) -> tensor<2x?xf32>
  %12 = tensor.scatter %11 into %t[%k] scatter_dims([0]) unique {a} : (tensor<2x?xf32>, tensor<4x?xf32>, tensor<2x1xindex>) -> tensor<4x?xf32>
  %13 = tensor.generate %i {
  ^bb0(%x: index):
    tensor.yield %f {a} : f32
  } {a} : tensor<?xf32>
  %14 = tensor.pad %13 nofold low[1] high[%i] {
  ^bb0(%x: index):
    tensor.yield %f : f32
  } {a} : tensor<?xf32> to tensor<8xf32>
  %15 = tensor.reshape %14(%shape) {a} : (tensor<8xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  %16 = tensor.expand_shape %s [] output_shape [1, 1] {a} : tensor<f32> into tensor<1x1xf32>
  %17 = tensor.expand_shape %8 [[0, 1]] output_shape [%i, %i] : tensor<?xf32> into tensor<?x?xf32>
  %18 = tensor.collapse_shape %t [[0, 1]] {a} : tensor<4x?xf32> into tensor<?xf32>
  %19 = tensor.splat %f[%i] {a} : tensor<?x2xf32>
  %20 = tensor.splat %f : tensor<2xf32>
  %21 = tensor.from_elements : tensor<0xf32>
  %22 = tensor.empty() : tensor<4xf32, #sparse_tensor.encoding<{map = (d0) -> (d0 : compressed)}>>
  %23 = tensor.empty() : tensor<4x!quant.uniform<i8:f32, 0.5:3>>
  return
}
// -----
func.func @linalg(%m: tensor<4x4xf32>, %v: tensor<4xf32>, %b: tensor<2x4x4xf32>, %f: f32, %p: tensor<2x2x2x2xf32>, %i: index, %k: tensor<4x4xi8>, %w: tensor<4x4xi32>, %r: memref<4xf32>, %c: tensor<4xcomplex<f32>>, %d: f64, %z: i32, %s: tensor<i1>, %filter: tensor<2x3x3x5xf32>, %big: tensor<6x6x5x2xf32>) {
  %0:2 = linalg.generic {doc = "d", indexing_maps = [affine_map<(i, j) -> (3 - i, j)>, affine_map<(i, j) -> ()>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"], library_call = "l"} ins(%m, %f : tensor<4x4xf32>, f32) outs(%v, %v : tensor<4xf32>, tensor<4xf32>) attrs = {a} {
  ^bb0(%x: f32, %y: f32, %o: f32, %q: f32):
    %j = linalg.index 1 {a} : index
    linalg.yield %x, %y {a} : f32, f32
  } -> (tensor<4xf32>, tensor<4xf32>)
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%r : memref<4xf32>) {
  ^bb0(%o: f32):
    linalg.yield %f : f32
  }
  %1 = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>] {a} ins(%m, %m : tensor<4x4xf32>, tensor<4x4xf32>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = linalg.matmul {cast = #linalg.type_fn<cast_unsigned>} ins(%k, %k : tensor<4x4xi8>, tensor<4x4xi8>) outs(%w : tensor<4x4xi32>) -> tensor<4x4xi32>
  %3 = linalg.batch_matmul ins(%b, %b : tensor<2x4x4xf32>, tensor<2x4x4xf32>) outs(%b : tensor<2x4x4xf32>) -> tensor<2x4x4xf32>
  %4 = linalg.batch_reduce_matmul ins(%b, %b : tensor<2x4x4xf32>, tensor<2x4x4xf32>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
  %5 = linalg.contract indexing_maps = [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (k)>, affine_map<(m, k) -> (m)>] {a} ins(%m, %v : tensor<4x4xf32>, tensor<4xf32>) outs(%v : tensor<4xf32>) -> tensor<4xf32>
  %6 = linalg.fill {a} ins(%f : f32) outs(%v : tensor<4xf32>) -> tensor<4xf32>
  linalg.fill ins(%f : f32) outs(%r : memref<4xf32>)
  %7 = linalg.copy {cast = #linalg.type_fn<cast_unsigned>} ins(%k : tensor<4x4xi8>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
  %8 = linalg.transpose ins(%m : tensor<4x4xf32>) outs(%m : tensor<4x4xf32>) permutation = [1, 0] {a}
  %9 = linalg.broadcast ins(%v : tensor<4xf32>) outs(%b : tensor<2x4x4xf32>) dimensions = [0, 2] {a}
  %10 = linalg.map { arith.subf {fastmath = #arith.fastmath<fast>} } ins(%v, %v : tensor<4xf32>, tensor<4xf32>) outs(%v : tensor<4xf32>) {a}
  %11 = linalg.map ins(%v : tensor<4xf32>) outs(%v : tensor<4xf32>) (%x: f32, %o: f32) {
    %y = arith.addf %x, %x : f32
    linalg.yield %y : f32
  }
  %12 = linalg.reduce { arith.subf } ins(%m : tensor<4x4xf32>) outs(%v : tensor<4xf32>) dimensions = [1] {a}
  %13 = linalg.reduce ins(%m : tensor<4x4xf32>) outs(%v : tensor<4xf32>) dimensions = [0] (%x: f32, %o: f32) {
    %y = arith.subf %x, %o : f32
    linalg.yield %y : f32
  }
  %14 = linalg.pack %m padding_value(%f : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [2, 2] into %p {a} : tensor<4x4xf32> -> tensor<2x2x2x2xf32>
  %15 = linalg.unpack %p inner_dims_pos = [0, 1] inner_tiles = [2, 2] into %m {a} : tensor<2x2x2x2xf32> -> tensor<4x4xf32>
  %16 = linalg.softmax {a} dimension(1) ins(%m : tensor<4x4xf32>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
  %17 = linalg.elementwise kind=#linalg.elementwise_kind<add> ins(%v, %v : tensor<4xf32>, tensor<4xf32>) outs(%v : tensor<4xf32>) -> tensor<4xf32>
  %18 = linalg.elementwise kind=#linalg.elementwise_kind<exp> indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>] {a} ins(%v : tensor<4xf32>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
  %19 = linalg.mul ins(%c, %c : tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>) outs(%c : tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  %20 = linalg.fill_rng_2d ins(%d, %d, %z : f64, f64, i32) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
  %21 = linalg.winograd_filter_transform {a} fmr(F_4_3) ins(%filter : tensor<2x3x3x5xf32>) outs(%big : tensor<6x6x5x2xf32>) -> tensor<6x6x5x2xf32>
  return
}
// -----
func.func @scf(%t: tensor<8xf32>, %i: index, %b: i1, %f: f32, %n: i8) -> f32 {
  scf.for %x = %i to %i step %i {
  } {a}
  %0 = scf.for unsigned %x = %n to %n step %n iter_args(%y = %f) -> (f32) : i8 {
    scf.yield {a} %y : f32
  }
  %1 = scf.forall (%x, %y) in (4, %i) shared_outs(%o = %t) -> (tensor<8xf32>) {
    %s = tensor.extract_slice %o[%x] [2] [1] : tensor<8xf32> to tensor<2xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %s into %o[%x] [2] [1] {a} : tensor<2xf32> into tensor<8xf32>
    } {a}
  } {mapping = [#gpu.thread<x>, #gpu.thread<y>]}
  scf.forall (%x) = (1) to (%i) step (2) {
  }
  scf.if %b {
  } {a}
  %2 = scf.if %b -> (f32) {
    scf.yield %f : f32
  } else {
    scf.yield %0 : f32
  }
  %3 = scf.while (%x = %f) : (f32) -> f32 {
    scf.condition(%b) {a} %x : f32
  } do {
  ^bb0(%y: f32):
    scf.yield %y : f32
  } attributes {a}
  scf.while : () -> () {
    scf.condition(%b)
  } do {
    scf.yield
  }
  %4 = scf.execute_region -> f32 no_inline {
    cf.br ^next(%f : f32) {a}
  ^next(%x: f32):
    scf.yield %x : f32
  } {a}
  %5 = scf.index_switch %i {a} -> f32
  case 2 {
    scf.yield %f : f32
  }
  default {
    scf.yield %0 : f32
  }
  scf.index_switch %i
  default {
  }
  %6 = scf.parallel (%x) = (%i) to (%i) step (%i) init (%f) -> f32 {
    scf.reduce(%f : f32) {
    ^bb0(%l: f32, %r: f32):
      scf.reduce.return %l {a} : f32
    } {a}
  } {a}
  scf.parallel (%x) = (%i) to (%i) step (%i) {
  }
  return {a} %f : f32
}
// -----
func.func @affine(%i: index, %j: index, %m: memref<?x8xf32>, %f: f32, %tag: memref<1xi32>) {
  %0 = affine.apply affine_map<(d)[s] -> ((d + 1) * s + d floordiv s - (d mod 3 + 2) * 4)>(%i)[%j] {a}
  %1 = affine.min affine_map<(d)[s] -> (s - d, 64)>(%i)[%j] {a}
  %2 = affine.max affine_map<()[s] -> (s ceildiv 4, 0)>()[%j]
  %3:2 = affine.delinearize_index %i into (%j, 4) {a} : index, index
  %4 = affine.linearize_index disjoint [%i, %j] by (4, %j) {a} : index
  %5 = affine.for %x = max affine_map<()[s] -> (s, 0)>()[%i] to %j step 2 iter_args(%y = %f) -> (f32) {
    %v = affine.load %m[%x + symbol(%j) * 2, 3] {a} : memref<?x8xf32>
    affine.store %v, %m[%x, %x] {a} : memref<?x8xf32>
    %w = affine.vector_load %m[%x, 0] : memref<?x8xf32>, vector<8xf32>
    affine.vector_store %w, %m[%x, 0] : memref<?x8xf32>, vector<8xf32>
    affine.prefetch %m[%x, 0], write, locality<2>, data : memref<?x8xf32>
    affine.yield %v : f32
  } {a}
  affine.for %x = -1 to 8 {
    affine.dma_start %m[%x, 0], %m[0, %x], %tag[0], %i : memref<?x8xf32>, memref<?x8xf32>, memref<1xi32>
    affine.dma_wait %tag[0], %i : memref<1xi32>
  }
  affine.if affine_set<(d)[s] : (d - s >= 0, d * s == 0)>(%i)[%j] {
  } {a}
  %6 = affine.if affine_set<(d) : (d >= 0)>(%i) -> f32 {
    affine.yield %f : f32
  } else {
    affine.yield %5 : f32
  }
  %7 = affine.parallel (%x, %y) = (0, max(symbol(%i), 2)) to (min(symbol(%j), 9), 8) step (2, 1) reduce ("addf") -> (f32) {
    affine.yield %f : f32
  }
  return
}
// -----
func.func private @declared(i32 {a.b}) -> (f32 {a.c}) attributes {a}
func.func @control(%b: i1, %i: i32 {a.b = 1}) -> (f32 {a.c}) attributes {no_inline} {
  cf.assert %b, "say \"why\"" {a}
  %f = func.constant {a} @declared : (i32) -> f32
  %0 = call_indirect %f(%i) {a} : (i32) -> f32
  %1 = call @declared(%i) {a, no_inline} : (i32) -> f32
  cf.cond_br %b weights([1, 3]), ^one(%i : i32), ^two {a}
^one(%x: i32):
  cf.switch %x : i32, [
    default: ^two,
    -1: ^one(%x : i32),
    7: ^two
  ] {a}
^two:
  return %0 : f32
}

func.func @two_writes(%t: tensor<2xf32>, %a: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %r:2 = scf.forall (%i) = (0) to (8) step (2) shared_outs(%x = %a, %y = %a) -> (tensor<8xf32>, tensor<8xf32>) {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %t into %x[%i] [2] [1] : tensor<2xf32> into tensor<8xf32>
      tensor.parallel_insert_slice %t into %y[%i] [2] [1] : tensor<2xf32> into tensor<8xf32>
    }
  }
  func.return %r#0, %r#1 : tensor<8xf32>, tensor<8xf32>
}
