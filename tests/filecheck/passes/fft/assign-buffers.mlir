// RUN: cinn-opt %s --split-input-file \
// RUN:   -p 'cinn-set-target{isa=avx512 threads=2 l1=49152 l2=1048576},cinn-fft-decide,cinn-fft-assign-buffers' \
// RUN:   | filecheck %s

// What can run in place does, and the input is only read.
// CHECK: BLUESTEIN [7] {factor = 16, source = "in", sink = "out"}
// CHECK-NEXT: PAD_MUL {{.*}} source = "in", sink = "t1"}
// CHECK-NEXT: STOCKHAM {{.*}} source = "t1", sink = "t1"}
// CHECK-NEXT: FFT_MUL {{.*}} source = "t1", sink = "t0"}
// CHECK-NEXT: STOCKHAM {{.*}} source = "t0", sink = "t0"}
// CHECK-NEXT: RES_MUL {{.*}} source = "t0", sink = "out"}
fft.plan @p : f32 {
  fft.node BLUESTEIN [7] {factor = 16}
}
