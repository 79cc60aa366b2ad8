// RUN: cinn-opt %s --split-input-file \
// RUN:   -p 'cinn-set-target{isa=avx512 threads=2 l1=49152 l2=1048576},cinn-fft-decide' \
// RUN:   | filecheck %s

// A short length is one kernel.
// CHECK: fft.node KERNEL_STOCKHAM [16] {radices = [16]}
fft.plan @p : f32 {
  fft.node NONE [16]
}

// -----

// A large prime becomes a convolution, whose transforms are decided in turn.
// CHECK: fft.node BLUESTEIN [100003]
// CHECK-NEXT: KERNEL_PAD_MUL [100003]
// CHECK-NEXT: fft.node L1D_CC
// CHECK: KERNEL_FFT_MUL
// CHECK: KERNEL_RES_MUL
fft.plan @p : f32 {
  fft.node NONE [100003]
}

// -----

// A scheme and a factor that are given stay.
// CHECK: fft.node L1D_CC [360] {factor = 18}
// CHECK-NEXT: KERNEL_STOCKHAM_BLOCK_CC [18] {stride = 20
// CHECK-NEXT: KERNEL_TWIDDLE [18]
// CHECK-NEXT: KERNEL_STOCKHAM_BLOCK_RC [20] {stride = 18
fft.plan @p : f32 {
  fft.node L1D_CC [360] {factor = 18}
}
