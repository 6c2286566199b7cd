// RUN: tile-opt %s --infer-shapes | filecheck %s

// CHECK-LABEL: func.func @addr_f32(
// CHECK-COUNT-5: tile.addr {{.*}} -> tensor<4x3xf32>
// CHECK-COUNT-2: tile.addr {{.*}} -> tensor<*xf32>
func.func @addr_f32(%x0: tensor<4x3xf32>, %x1: tensor<3xf32>, %x2: tensor<1x3xf32>, %x3: tensor<4x1xf32>, %x4: tensor<1x1xf32>,
    %u: tensor<4xf32>, %v: tensor<3xf32>, %any: tensor<*xf32>) {
  %0 = tile.addr %x0, %u, %v : (tensor<4x3xf32>, tensor<4xf32>, tensor<3xf32>) -> tensor<*xf32>
  %1 = tile.addr %x1, %u, %v : (tensor<3xf32>, tensor<4xf32>, tensor<3xf32>) -> tensor<*xf32>
  %2 = tile.addr %x2, %u, %v : (tensor<1x3xf32>, tensor<4xf32>, tensor<3xf32>) -> tensor<*xf32>
  %3 = tile.addr %x3, %u, %v : (tensor<4x1xf32>, tensor<4xf32>, tensor<3xf32>) -> tensor<*xf32>
  %4 = tile.addr %x4, %u, %v : (tensor<1x1xf32>, tensor<4xf32>, tensor<3xf32>) -> tensor<*xf32>
  %5 = tile.addr %any, %any, %v : (tensor<*xf32>, tensor<*xf32>, tensor<3xf32>) -> tensor<*xf32>
  %6 = tile.addr %any, %u, %any : (tensor<*xf32>, tensor<4xf32>, tensor<*xf32>) -> tensor<*xf32>
  func.return
}

// CHECK-LABEL: func.func @addr_f16(
// CHECK-COUNT-5: tile.addr {{.*}} -> tensor<4x3xf16>
// CHECK-COUNT-2: tile.addr {{.*}} -> tensor<*xf16>
func.func @addr_f16(%x0: tensor<4x3xf16>, %x1: tensor<3xf16>, %x2: tensor<1x3xf16>, %x3: tensor<4x1xf16>, %x4: tensor<1x1xf16>,
    %u: tensor<4xf16>, %v: tensor<3xf16>, %any: tensor<*xf16>) {
  %0 = tile.addr %x0, %u, %v : (tensor<4x3xf16>, tensor<4xf16>, tensor<3xf16>) -> tensor<*xf16>
  %1 = tile.addr %x1, %u, %v : (tensor<3xf16>, tensor<4xf16>, tensor<3xf16>) -> tensor<*xf16>
  %2 = tile.addr %x2, %u, %v : (tensor<1x3xf16>, tensor<4xf16>, tensor<3xf16>) -> tensor<*xf16>
  %3 = tile.addr %x3, %u, %v : (tensor<4x1xf16>, tensor<4xf16>, tensor<3xf16>) -> tensor<*xf16>
  %4 = tile.addr %x4, %u, %v : (tensor<1x1xf16>, tensor<4xf16>, tensor<3xf16>) -> tensor<*xf16>
  %5 = tile.addr %any, %any, %v : (tensor<*xf16>, tensor<*xf16>, tensor<3xf16>) -> tensor<*xf16>
  %6 = tile.addr %any, %u, %any : (tensor<*xf16>, tensor<4xf16>, tensor<*xf16>) -> tensor<*xf16>
  func.return
}

// CHECK-LABEL: func.func @addr_bf16(
// CHECK-COUNT-5: tile.addr {{.*}} -> tensor<4x3xbf16>
// CHECK-COUNT-2: tile.addr {{.*}} -> tensor<*xbf16>
func.func @addr_bf16(%x0: tensor<4x3xbf16>, %x1: tensor<3xbf16>, %x2: tensor<1x3xbf16>, %x3: tensor<4x1xbf16>, %x4: tensor<1x1xbf16>,
    %u: tensor<4xbf16>, %v: tensor<3xbf16>, %any: tensor<*xbf16>) {
  %0 = tile.addr %x0, %u, %v : (tensor<4x3xbf16>, tensor<4xbf16>, tensor<3xbf16>) -> tensor<*xbf16>
  %1 = tile.addr %x1, %u, %v : (tensor<3xbf16>, tensor<4xbf16>, tensor<3xbf16>) -> tensor<*xbf16>
  %2 = tile.addr %x2, %u, %v : (tensor<1x3xbf16>, tensor<4xbf16>, tensor<3xbf16>) -> tensor<*xbf16>
  %3 = tile.addr %x3, %u, %v : (tensor<4x1xbf16>, tensor<4xbf16>, tensor<3xbf16>) -> tensor<*xbf16>
  %4 = tile.addr %x4, %u, %v : (tensor<1x1xbf16>, tensor<4xbf16>, tensor<3xbf16>) -> tensor<*xbf16>
  %5 = tile.addr %any, %any, %v : (tensor<*xbf16>, tensor<*xbf16>, tensor<3xbf16>) -> tensor<*xbf16>
  %6 = tile.addr %any, %u, %any : (tensor<*xbf16>, tensor<4xbf16>, tensor<*xbf16>) -> tensor<*xbf16>
  func.return
}

// CHECK-LABEL: func.func @addr_i32(
// CHECK-COUNT-5: tile.addr {{.*}} -> tensor<4x3xi32>
// CHECK-COUNT-2: tile.addr {{.*}} -> tensor<*xi32>
func.func @addr_i32(%x0: tensor<4x3xi32>, %x1: tensor<3xi32>, %x2: tensor<1x3xi32>, %x3: tensor<4x1xi32>, %x4: tensor<1x1xi32>,
    %u: tensor<4xi32>, %v: tensor<3xi32>, %any: tensor<*xi32>) {
  %0 = tile.addr %x0, %u, %v : (tensor<4x3xi32>, tensor<4xi32>, tensor<3xi32>) -> tensor<*xi32>
  %1 = tile.addr %x1, %u, %v : (tensor<3xi32>, tensor<4xi32>, tensor<3xi32>) -> tensor<*xi32>
  %2 = tile.addr %x2, %u, %v : (tensor<1x3xi32>, tensor<4xi32>, tensor<3xi32>) -> tensor<*xi32>
  %3 = tile.addr %x3, %u, %v : (tensor<4x1xi32>, tensor<4xi32>, tensor<3xi32>) -> tensor<*xi32>
  %4 = tile.addr %x4, %u, %v : (tensor<1x1xi32>, tensor<4xi32>, tensor<3xi32>) -> tensor<*xi32>
  %5 = tile.addr %any, %any, %v : (tensor<*xi32>, tensor<*xi32>, tensor<3xi32>) -> tensor<*xi32>
  %6 = tile.addr %any, %u, %any : (tensor<*xi32>, tensor<4xi32>, tensor<*xi32>) -> tensor<*xi32>
  func.return
}

// CHECK-LABEL: func.func @addr_i8(
// CHECK-COUNT-5: tile.addr {{.*}} -> tensor<4x3xi8>
// CHECK-COUNT-2: tile.addr {{.*}} -> tensor<*xi8>
func.func @addr_i8(%x0: tensor<4x3xi8>, %x1: tensor<3xi8>, %x2: tensor<1x3xi8>, %x3: tensor<4x1xi8>, %x4: tensor<1x1xi8>,
    %u: tensor<4xi8>, %v: tensor<3xi8>, %any: tensor<*xi8>) {
  %0 = tile.addr %x0, %u, %v : (tensor<4x3xi8>, tensor<4xi8>, tensor<3xi8>) -> tensor<*xi8>
  %1 = tile.addr %x1, %u, %v : (tensor<3xi8>, tensor<4xi8>, tensor<3xi8>) -> tensor<*xi8>
  %2 = tile.addr %x2, %u, %v : (tensor<1x3xi8>, tensor<4xi8>, tensor<3xi8>) -> tensor<*xi8>
  %3 = tile.addr %x3, %u, %v : (tensor<4x1xi8>, tensor<4xi8>, tensor<3xi8>) -> tensor<*xi8>
  %4 = tile.addr %x4, %u, %v : (tensor<1x1xi8>, tensor<4xi8>, tensor<3xi8>) -> tensor<*xi8>
  %5 = tile.addr %any, %any, %v : (tensor<*xi8>, tensor<*xi8>, tensor<3xi8>) -> tensor<*xi8>
  %6 = tile.addr %any, %u, %any : (tensor<*xi8>, tensor<4xi8>, tensor<*xi8>) -> tensor<*xi8>
  func.return
}

// CHECK-LABEL: func.func @addr_ui8(
// CHECK-COUNT-5: tile.addr {{.*}} -> tensor<4x3xui8>
// CHECK-COUNT-2: tile.addr {{.*}} -> tensor<*xui8>
func.func @addr_ui8(%x0: tensor<4x3xui8>, %x1: tensor<3xui8>, %x2: tensor<1x3xui8>, %x3: tensor<4x1xui8>, %x4: tensor<1x1xui8>,
    %u: tensor<4xui8>, %v: tensor<3xui8>, %any: tensor<*xui8>) {
  %0 = tile.addr %x0, %u, %v : (tensor<4x3xui8>, tensor<4xui8>, tensor<3xui8>) -> tensor<*xui8>
  %1 = tile.addr %x1, %u, %v : (tensor<3xui8>, tensor<4xui8>, tensor<3xui8>) -> tensor<*xui8>
  %2 = tile.addr %x2, %u, %v : (tensor<1x3xui8>, tensor<4xui8>, tensor<3xui8>) -> tensor<*xui8>
  %3 = tile.addr %x3, %u, %v : (tensor<4x1xui8>, tensor<4xui8>, tensor<3xui8>) -> tensor<*xui8>
  %4 = tile.addr %x4, %u, %v : (tensor<1x1xui8>, tensor<4xui8>, tensor<3xui8>) -> tensor<*xui8>
  %5 = tile.addr %any, %any, %v : (tensor<*xui8>, tensor<*xui8>, tensor<3xui8>) -> tensor<*xui8>
  %6 = tile.addr %any, %u, %any : (tensor<*xui8>, tensor<4xui8>, tensor<*xui8>) -> tensor<*xui8>
  func.return
}

// CHECK-LABEL: func.func @addr_i1(
// CHECK-COUNT-5: tile.addr {{.*}} -> tensor<4x3xi1>
// CHECK-COUNT-2: tile.addr {{.*}} -> tensor<*xi1>
func.func @addr_i1(%x0: tensor<4x3xi1>, %x1: tensor<3xi1>, %x2: tensor<1x3xi1>, %x3: tensor<4x1xi1>, %x4: tensor<1x1xi1>,
    %u: tensor<4xi1>, %v: tensor<3xi1>, %any: tensor<*xi1>) {
  %0 = tile.addr %x0, %u, %v : (tensor<4x3xi1>, tensor<4xi1>, tensor<3xi1>) -> tensor<*xi1>
  %1 = tile.addr %x1, %u, %v : (tensor<3xi1>, tensor<4xi1>, tensor<3xi1>) -> tensor<*xi1>
  %2 = tile.addr %x2, %u, %v : (tensor<1x3xi1>, tensor<4xi1>, tensor<3xi1>) -> tensor<*xi1>
  %3 = tile.addr %x3, %u, %v : (tensor<4x1xi1>, tensor<4xi1>, tensor<3xi1>) -> tensor<*xi1>
  %4 = tile.addr %x4, %u, %v : (tensor<1x1xi1>, tensor<4xi1>, tensor<3xi1>) -> tensor<*xi1>
  %5 = tile.addr %any, %any, %v : (tensor<*xi1>, tensor<*xi1>, tensor<3xi1>) -> tensor<*xi1>
  %6 = tile.addr %any, %u, %any : (tensor<*xi1>, tensor<4xi1>, tensor<*xi1>) -> tensor<*xi1>
  func.return
}
