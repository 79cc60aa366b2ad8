// RUN: cinn-opt %s -p cinn-widen-sums | filecheck %s

loops.func @f sizes(N) -> (Y) {
  loops.buffer input X[N] : f32
  loops.buffer output Y[] : f32
  %zero = arith.constant 0.0 : f32
  %x = loops.load X[0] : f32

  // CHECK: loops.buffer register short[] : f32
  // CHECK: loops.buffer register long[] : f64
  loops.buffer register short[] : f32
  loops.buffer register long[] : f32
  loops.store %zero, short[] : f32
  loops.store %zero, long[] : f32
  loops.for serial k = 0 to 100 {
    // CHECK: loops.update sum (short)[] with %x : f32
    loops.update sum (short)[] with %x : f32
  }
  loops.for serial k = 0 to N {
    // CHECK:      %[[TERM:.*]] = compute.cast %x
    // CHECK-NEXT: loops.update sum (long)[] with %[[TERM]] : f64
    loops.update sum (long)[] with %x : f32
  }

  // CHECK:      %[[WIDE:.*]] = loops.load long[] : f64
  // CHECK-NEXT: %[[SUM:.*]] = compute.cast %[[WIDE]]
  // CHECK-NEXT: loops.store %[[SUM]], Y[] : f32
  %sum = loops.load long[] : f32
  loops.store %sum, Y[] : f32
}
