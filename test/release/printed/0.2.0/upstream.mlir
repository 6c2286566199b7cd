builtin.module {
  func.func @arith(%i: i32, %f: f32, %t: tensor<4xf32>, %c: tensor<4xi1>, %b: i1, %x: index, %h: f16, %v: vector<2xi8>, %s: f8E8M0FNU, %q: f4E2M1FN) {
    %0 = arith.addi %i, %i overflow<nsw,nuw> {a} : i32
    %1 = arith.divsi %i, %i exact {a} : i32
    %2 = arith.shrui %i, %i exact : i32
    %3 = arith.remf %f, %f fastmath<nnan,ninf> {a} : f32
    %4 = arith.negf %t fastmath<fast> : tensor<4xf32>
    %5, %6 = arith.addui_extended %i, %i {a} : i32, i1
    %7, %8 = arith.mulsi_extended %i, %i {a} : i32
    %9 = arith.cmpi ule, %v, %v {a} : vector<2xi8>
    %10 = arith.cmpf uno, %t, %t fastmath<nsz> {a} : tensor<4xf32>
    %11 = arith.select %c, %t, %t {a} : tensor<4xi1>, tensor<4xf32>
    %12 = arith.select %b, %t, %t : tensor<4xf32>
    %13 = arith.truncf %f toward_zero fastmath<contract> {a} : f32 to f16
    %14 = arith.extf %h fastmath<afn> : f16 to f32
    %15 = arith.trunci %i overflow<nuw> : i32 to i8
    %16 = arith.index_castui %i {a} : i32 to index
    %17 = arith.bitcast %f : f32 to i32
    %18 = arith.constant {a} 1 : index
    %19 = arith.cmpf false, %f, %f : f32
    %20 = arith.scaling_extf %q, %s : f4E2M1FN, f8E8M0FNU to f32
    %21 = arith.scaling_truncf %f, %s upward : f32, f8E8M0FNU to f4E2M1FN
    %22 = math.fma %f, %f, %f fastmath<fast> {a} : f32
    %23 = math.fpowi %f, %i {a} : f32, i32
    %24 = math.isnan %t {a} : tensor<4xf32>
    %25 = math.erfc %f : f32
    %26, %27 = math.sincos %f : f32
    %28 = math.clampf %f to [%f, %f] fastmath<fast> : f32
    %29 = math.ctlz %i : i32
    %30 = math.ipowi %i, %i : i32
    %31 = arith.andi %i, %i {a} : i32
    %32 = arith.extsi %i : i32 to i64
    %33 = arith.fptosi %f : f32 to i8
    %34 = arith.uitofp %i : i32 to f16
    %35 = math.atan2 %f, %f fastmath<afn> : f32
    func.return
  }
  func.func @constants() {
    %0 = arith.constant dense<[0.000000e+00, 0xFF800000, -0.000000e+00, 0x7FC00001, 0x7FA00000, 0x4CEB79A3, 1.401300e-45]> : tensor<7xf32>
    %1 = arith.constant dense<0xFF800000> : tensor<4096x4096x4096xf32>
    %2 = arith.constant dense<[0.000000e+00, -0.000000e+00]> : tensor<2xf16>
    %3 = arith.constant dense<[0x7C01, 0xFC00, 5.960460e-08]> : tensor<3xf16>
    %4 = arith.constant dense<[1.500000e+00, 0xFF80, 0x7FC1]> : tensor<3xbf16>
    %5 = arith.constant dense<[[-1, 7], [-8, 0]]> : tensor<2x2xi4>
    %6 = arith.constant dense<[255, 0]> : tensor<2xui8>
    %7 = arith.constant dense<[-8388608, 5]> : tensor<2xi24>
    %8 = arith.constant dense<[170141183460469231731687303715884105727, -1]> : tensor<2xi128>
    %9 = arith.constant dense<[(1.000000e+00,0x7F800000), (-0.000000e+00,2.000000e+00)]> : tensor<2xcomplex<f32>>
    %10 = arith.constant dense<(1,-2)> : tensor<3xcomplex<i8>>
    %11 = arith.constant dense<> : tensor<0x3xf32>
    %12 = arith.constant dense<[true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, false, false, false, true, true, false, false, true, false, false, false]> : tensor<128xi1>
    %13 = arith.constant dense<true> : tensor<200xi1>
    %14 = arith.constant dense<[1.000000e+00, 4.480000e+02, 0x7F]> : tensor<3xf8E4M3FN>
    %15 = arith.constant sparse<[[0, 1]], [5.0]> : tensor<2x2xf32>
    %16 = arith.constant 0x7FA00000 : f32
    %17 = arith.constant 0xFFF0000000000001 : f64
    %18 = arith.constant 0x7C01 : f16
    %19 = arith.constant 1.00000000000000000001 : f128
    %20 = arith.constant 0.1 : f80
    %21 = arith.constant 1.000000e+17 : f64
    %22 = arith.constant dense<[1.0, 0.1]> : tensor<2xf128>
    %23 = arith.constant dense<[-1, 9223372036854775807]> : tensor<2xindex>
    %24 = arith.constant dense_resource<weights> : tensor<2xf32>
    %25 = arith.constant dense_resource<__elided__> : tensor<2xf32>
    %26 = arith.constant dense_resource<"a b"> : tensor<1xi8>
    %27 = arith.constant dense<1.000000e+00> : vector<[4]xf32>
    %28 = arith.constant 1.001 : tf32
    %29 = arith.constant dense<[1.001, 2.0]> : tensor<2xtf32>
    %30 = arith.constant {a = array<f32: 0x7F800000, -0.000000e+00, 0x4CEB79A3>, b = array<i1: true, false>, c = "\C3\A9\00\FF", d = dense<["a", "b"]> : tensor<2x!tf.string>, e = "typed" : i32, f = distinct[0]<1 : i32>, g = [1 : i64, 2.500000e+00 : f64, @a::@b], h = 255 : ui8} -0.000000e+00 : bf16
    %31 = arith.constant dense<-5.734400e+04> : tensor<2xf8E5M2>
    func.return
  }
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
    ^bb0(%x_1: index):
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
    func.return
  }
  func.func @linalg(%m: tensor<4x4xf32>, %v: tensor<4xf32>, %b: tensor<2x4x4xf32>, %f: f32, %p: tensor<2x2x2x2xf32>, %i: index, %k: tensor<4x4xi8>, %w: tensor<4x4xi32>, %r: memref<4xf32>, %c: tensor<4xcomplex<f32>>, %d: f64, %z: i32, %s: tensor<i1>, %filter: tensor<2x3x3x5xf32>, %big: tensor<6x6x5x2xf32>) {
    %0, %1 = linalg.generic {doc = "d", indexing_maps = [affine_map<(d0, d1) -> (3 - d0, d1)>, affine_map<(d0, d1) -> ()>, affine_map<(d0, d1) -> (d0)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"], library_call = "l"} ins(%m, %f : tensor<4x4xf32>, f32) outs(%v, %v : tensor<4xf32>, tensor<4xf32>) attrs = {a} {
    ^bb0(%x: f32, %y: f32, %o: f32, %q: f32):
      %j = linalg.index 1 {a} : index
      linalg.yield %x, %y {a} : f32, f32
    } -> (tensor<4xf32>, tensor<4xf32>)
    linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} outs(%r : memref<4xf32>) {
    ^bb0(%o_1: f32):
      linalg.yield %f : f32
    }
    %2 = linalg.matmul indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>] {a} ins(%m, %m : tensor<4x4xf32>, tensor<4x4xf32>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
    %3 = linalg.matmul {cast = #linalg.type_fn<cast_unsigned>} ins(%k, %k : tensor<4x4xi8>, tensor<4x4xi8>) outs(%w : tensor<4x4xi32>) -> tensor<4x4xi32>
    %4 = linalg.batch_matmul ins(%b, %b : tensor<2x4x4xf32>, tensor<2x4x4xf32>) outs(%b : tensor<2x4x4xf32>) -> tensor<2x4x4xf32>
    %5 = linalg.batch_reduce_matmul ins(%b, %b : tensor<2x4x4xf32>, tensor<2x4x4xf32>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
    %6 = linalg.contract indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0)>] {a} ins(%m, %v : tensor<4x4xf32>, tensor<4xf32>) outs(%v : tensor<4xf32>) -> tensor<4xf32>
    %7 = linalg.fill {a} ins(%f : f32) outs(%v : tensor<4xf32>) -> tensor<4xf32>
    linalg.fill ins(%f : f32) outs(%r : memref<4xf32>)
    %8 = linalg.copy {cast = #linalg.type_fn<cast_unsigned>} ins(%k : tensor<4x4xi8>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
    %9 = linalg.transpose ins(%m : tensor<4x4xf32>) outs(%m : tensor<4x4xf32>) permutation = [1, 0] {a}
    %10 = linalg.broadcast ins(%v : tensor<4xf32>) outs(%b : tensor<2x4x4xf32>) dimensions = [0, 2] {a}
    %11 = linalg.map ins(%v, %v : tensor<4xf32>, tensor<4xf32>) outs(%v : tensor<4xf32>) {a} (%12: f32, %13: f32, %14: f32) {
      %15 = arith.subf %12, %13 fastmath<fast> : f32
      linalg.yield %15 : f32
    }
    %16 = linalg.map ins(%v : tensor<4xf32>) outs(%v : tensor<4xf32>) (%x_1: f32, %o_2: f32) {
      %y_1 = arith.addf %x_1, %x_1 : f32
      linalg.yield %y_1 : f32
    }
    %17 = linalg.reduce ins(%m : tensor<4x4xf32>) outs(%v : tensor<4xf32>) dimensions = [1] {a} (%18: f32, %19: f32) {
      %20 = arith.subf %19, %18 : f32
      linalg.yield %20 : f32
    }
    %21 = linalg.reduce ins(%m : tensor<4x4xf32>) outs(%v : tensor<4xf32>) dimensions = [0] (%x_2: f32, %o_3: f32) {
      %y_2 = arith.subf %x_2, %o_3 : f32
      linalg.yield %y_2 : f32
    }
    %22 = linalg.pack %m padding_value(%f : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [2, 2] into %p {a} : tensor<4x4xf32> -> tensor<2x2x2x2xf32>
    %23 = linalg.unpack %p inner_dims_pos = [0, 1] inner_tiles = [2, 2] into %m {a} : tensor<2x2x2x2xf32> -> tensor<4x4xf32>
    %24 = linalg.softmax {a} dimension(1) ins(%m : tensor<4x4xf32>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
    %25 = linalg.elementwise kind=#linalg.elementwise_kind<add> ins(%v, %v : tensor<4xf32>, tensor<4xf32>) outs(%v : tensor<4xf32>) -> tensor<4xf32>
    %26 = linalg.elementwise kind=#linalg.elementwise_kind<exp> indexing_maps = [affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0, d1)>] {a} ins(%v : tensor<4xf32>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
    %27 = linalg.mul ins(%c, %c : tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>) outs(%c : tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
    %28 = linalg.fill_rng_2d ins(%d, %d, %z : f64, f64, i32) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
    %29 = linalg.winograd_filter_transform {a} fmr(F_4_3) ins(%filter : tensor<2x3x3x5xf32>) outs(%big : tensor<6x6x5x2xf32>) -> tensor<6x6x5x2xf32>
    func.return
  }
  func.func @scf(%t: tensor<8xf32>, %i: index, %b: i1, %f: f32, %n: i8) -> f32 {
    scf.for %x = %i to %i step %i {
    } {a}
    %0 = scf.for unsigned %x_1 = %n to %n step %n iter_args(%y = %f) -> (f32) : i8 {
      scf.yield {a} %y : f32
    }
    %1 = scf.forall (%x_2, %y_1) in (4, %i) shared_outs(%o = %t) -> (tensor<8xf32>) {
      %s = tensor.extract_slice %o[%x_2] [2] [1] : tensor<8xf32> to tensor<2xf32>
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %s into %o[%x_2] [2] [1] {a} : tensor<2xf32> into tensor<8xf32>
      } {a}
    } {mapping = [#gpu.thread<x>, #gpu.thread<y>]}
    scf.forall (%x_3) = (1) to (%i) step (2) {
      scf.forall.in_parallel {
      }
    }
    scf.if %b {
    } {a}
    %2 = scf.if %b -> (f32) {
      scf.yield %f : f32
    } else {
      scf.yield %0 : f32
    }
    %3 = "scf.while"(%f) ({
    ^bb0(%x_4: f32):
      scf.condition(%b) {a} %x_4 : f32
    }, {
    ^bb0(%y_2: f32):
      scf.yield %y_2 : f32
    }) {a} : (f32) -> f32
    "scf.while"() ({
      scf.condition(%b)
    }, {
      scf.yield
    }) : () -> ()
    %4 = "scf.execute_region"() <{no_inline}> ({
      cf.br ^next(%f : f32) {a}
    ^next(%x_5: f32):
      scf.yield %x_5 : f32
    }) {a} : () -> f32
    %5 = "scf.index_switch"(%i) <{cases = array<i64: 2>}> ({
      scf.yield %0 : f32
    }, {
      scf.yield %f : f32
    }) {a} : (index) -> f32
    "scf.index_switch"(%i) <{cases = array<i64>}> ({
      scf.yield
    }) : (index) -> ()
    %6 = "scf.parallel"(%i, %i, %i, %f) <{operandSegmentSizes = array<i32: 1, 1, 1, 1>}> ({
    ^bb0(%x_6: index):
      "scf.reduce"(%f) ({
      ^bb0(%l: f32, %r: f32):
        scf.reduce.return %l {a} : f32
      }) {a} : (f32) -> ()
    }) {a} : (index, index, index, f32) -> f32
    "scf.parallel"(%i, %i, %i) <{operandSegmentSizes = array<i32: 1, 1, 1, 0>}> ({
    ^bb0(%x_7: index):
      "scf.reduce"() : () -> ()
    }) : (index, index, index) -> ()
    func.return {a} %f : f32
  }
  func.func @affine(%i: index, %j: index, %m: memref<?x8xf32>, %f: f32, %tag: memref<1xi32>) {
    %0 = affine.apply affine_map<(d0)[s0] -> ((d0 + 1) * s0 + d0 floordiv s0 - ((d0 mod 3 + 2) * 4))>(%i)[%j] {a}
    %1 = affine.min affine_map<(d0)[s0] -> (s0 - d0, 64)>(%i)[%j] {a}
    %2 = affine.max affine_map<()[s0] -> (s0 ceildiv 4, 0)>()[%j]
    %3, %4 = affine.delinearize_index %i into (%j, 4) {a} : index, index
    %5 = affine.linearize_index disjoint [%i, %j] by (4, %j) {a} : index
    %6 = "affine.for"(%i, %j, %f) <{lowerBoundMap = affine_map<()[s0] -> (s0, 0)>, upperBoundMap = affine_map<()[s0] -> (s0)>, step = 2 : index, operandSegmentSizes = array<i32: 1, 1, 1>}> ({
    ^bb0(%x: index, %y: f32):
      %v = "affine.load"(%m, %x, %j) <{map = affine_map<(d0)[s0] -> (d0 + s0 * 2, 3)>}> {a} : (memref<?x8xf32>, index, index) -> f32
      "affine.store"(%v, %m, %x) <{map = affine_map<(d0) -> (d0, d0)>}> {a} : (f32, memref<?x8xf32>, index) -> ()
      %w = "affine.vector_load"(%m, %x) <{map = affine_map<(d0) -> (d0, 0)>}> : (memref<?x8xf32>, index) -> vector<8xf32>
      "affine.vector_store"(%w, %m, %x) <{map = affine_map<(d0) -> (d0, 0)>}> : (vector<8xf32>, memref<?x8xf32>, index) -> ()
      "affine.prefetch"(%m, %x) <{map = affine_map<(d0) -> (d0, 0)>, isWrite = true, localityHint = 2 : i32, isDataCache = true}> : (memref<?x8xf32>, index) -> ()
      affine.yield %v : f32
    }) {a} : (index, index, f32) -> f32
    "affine.for"() <{lowerBoundMap = affine_map<() -> (-1)>, upperBoundMap = affine_map<() -> (8)>, step = 1 : index, operandSegmentSizes = array<i32: 0, 0, 0>}> ({
    ^bb0(%x_1: index):
      "affine.dma_start"(%m, %x_1, %m, %x_1, %tag, %i) {src_map = affine_map<(d0) -> (d0, 0)>, dst_map = affine_map<(d0) -> (0, d0)>, tag_map = affine_map<() -> (0)>} : (memref<?x8xf32>, index, memref<?x8xf32>, index, memref<1xi32>, index) -> ()
      "affine.dma_wait"(%tag, %i) {tag_map = affine_map<() -> (0)>} : (memref<1xi32>, index) -> ()
      affine.yield
    }) : () -> ()
    "affine.if"(%i, %j) <{condition = affine_set<(d0)[s0] : ((d0 + (s0 * -1)) >= 0, (d0 * s0) == 0)>}> ({
      affine.yield
    }, {
    }) {a} : (index, index) -> ()
    %7 = "affine.if"(%i) <{condition = affine_set<(d0) : (d0 >= 0)>}> ({
      affine.yield %f : f32
    }, {
      affine.yield %6 : f32
    }) : (index) -> f32
    %8 = "affine.parallel"(%i, %j) <{lowerBoundsMap = affine_map<()[s0] -> (0, s0, 2)>, lowerBoundsGroups = dense<[1, 2]> : tensor<2xi32>, upperBoundsMap = affine_map<()[s0] -> (s0, 9, 8)>, upperBoundsGroups = dense<[2, 1]> : tensor<2xi32>, steps = [2 : i64, 1 : i64], reductions = [0 : i64]}> ({
    ^bb0(%x_2: index, %y_1: index):
      affine.yield %f : f32
    }) : (index, index) -> f32
    func.return
  }
  func.func private @declared(i32 {a.b}) -> (f32 {a.c}) attributes {a}
  func.func @control(%b: i1, %i: i32 {a.b = 1 : i64}) -> (f32 {a.c}) attributes {no_inline} {
    cf.assert %b, "say \22why\22" {a}
    %f = func.constant {a} @declared : (i32) -> f32
    %0 = "func.call_indirect"(%f, %i) {a} : ((i32) -> f32, i32) -> f32
    %1 = func.call @declared(%i) {no_inline, a} : (i32) -> f32
    cf.cond_br %b, ^one(%i : i32), ^two {branch_weights = array<i32: 1, 3>, a}
  ^one(%x: i32):
    "cf.switch"(%x, %x) [^two, ^one, ^two] <{case_operand_segments = array<i32: 1, 0>, case_values = dense<[-1, 7]> : vector<2xi32>, operandSegmentSizes = array<i32: 1, 0, 1>}> {a} : (i32, i32) -> ()
  ^two:
    func.return %0 : f32
  }
  func.func @two_writes(%t: tensor<2xf32>, %a: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
    %r, %r_1 = scf.forall (%i) = (0) to (8) step (2) shared_outs(%x = %a, %y = %a) -> (tensor<8xf32>, tensor<8xf32>) {
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %t into %x[%i] [2] [1] : tensor<2xf32> into tensor<8xf32>
        tensor.parallel_insert_slice %t into %y[%i] [2] [1] : tensor<2xf32> into tensor<8xf32>
      }
    }
    func.return %r, %r_1 : tensor<8xf32>, tensor<8xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      weights: "0x040000000000803F00000040",
      "a b": "0x0100000007"
    }
  }
#-}
