// RUN: cinn-opt %s --split-input-file \
// RUN:   -p 'cinn-set-target{isa=avx512 threads=2 l1=49152 l2=1048576},cinn-fft-assign-buffers,cinn-fft-lower,cinn-fft-write-routines' \
// RUN:   | filecheck %s

// A first pass of radix 4 is additions on whole vectors, with no twiddle.
// CHECK-LABEL: loops.func @stockham_4_first_f32
// CHECK-NOT: fft.routine
// CHECK-COUNT-8: loops.load x[{{.*}}] : vector<16xf32>
// CHECK-NOT: loops.load twiddles
// CHECK: loops.store
// CHECK-LABEL: loops.func @stockham_3_f32
// CHECK: loops.load twiddles
fft.plan @p : f32 {
  fft.node KERNEL_STOCKHAM [12] {radices = [4, 3]}
}
