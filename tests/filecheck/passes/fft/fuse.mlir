// RUN: cinn-opt %s --split-input-file \
// RUN:   -p 'cinn-set-target{isa=avx512 threads=2 l1=49152 l2=1048576},cinn-fft-decide,cinn-fft-fuse' \
// RUN:   | filecheck %s

// The columns take the twiddles, and hand their tiles to the rows.
// CHECK: L1D_CC [256]
// CHECK-NEXT: BLOCK_CC [16] {{.*}} twiddled = true, gives_tiles = true}
// CHECK-NEXT: BLOCK_RC [16] {{.*}} takes_tiles = true}
// CHECK-NEXT: }
fft.plan @p : f32 {
  fft.node L1D_CC [256] {factor = 16}
}

// -----

// No transposition is left between short transforms.
// CHECK: 2D_RTRT{{.?}} [12, 20]
// CHECK-NEXT: KERNEL_STOCKHAM{{.*}} [20]
// CHECK-NEXT: KERNEL_STOCKHAM_BLOCK_{{..}} [12] {stride = 20
// CHECK-NEXT: }
fft.plan @p : f32 {
  fft.node "2D_RTRT" [12, 20]
}

// -----

// A real transform's last step joins its kernel.
// CHECK: REAL_TRANSFORM_EVEN [32]
// CHECK-NEXT: KERNEL_STOCKHAM [32] {kind = "r2c", radices = [16]}
// CHECK-NEXT: }
fft.plan @p : f32 {
  fft.node NONE [32] {kind = "r2c"}
}
