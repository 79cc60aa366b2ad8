// RUN: cinn-opt %s --split-input-file \
// RUN:   -p 'cinn-set-target{isa=avx512 threads=2 l1=49152 l2=1048576},cinn-fft-assign-buffers,cinn-fft-lower' \
// RUN:   | filecheck %s

// A driver calls one routine for each pass over a tile, and the entry point holds the tables.
// CHECK: loops.func @stockham_3_f32 {{.*}} attributes {fft.routine
// CHECK: loops.func @run_p sizes(batch)
// CHECK: loops.for parallel
// CHECK: loops.call_at rows_{{.*}}(x, 
// CHECK-NEXT: loops.call_at stockham_4_first_f32(
// CHECK-NEXT: loops.call_at stockham_3_f32({{.*}}, twiddles_4_3, 
// CHECK-NEXT: loops.call_at rows_{{.*}} -> (y)
// CHECK: loops.func @p sizes(batch)
// CHECK: loops.buffer constant twiddles_4_3[16]
// CHECK: loops.call run_p(
fft.plan @p : f32 {
  fft.node KERNEL_STOCKHAM [12] {radices = [4, 3]}
}
