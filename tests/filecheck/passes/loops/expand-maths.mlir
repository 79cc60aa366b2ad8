// RUN: cinn-opt %s -p cinn-expand-maths | filecheck %s

loops.func @f sizes() -> (Y) {
  loops.buffer output Y[8] : f32
  %v = loops.load Y[0] : vector<8xf32>

  // CHECK-NOT: math.exp
  // CHECK: loops.intrinsic scale(
  %e = math.exp %v : vector<8xf32>

  // Beside a number, a maximum needs no test for NaN.
  // CHECK: loops.intrinsic max_or_second(%zeros,
  %zero = arith.constant 0.0 : f32
  %zeros = loops.broadcast %zero : f32 to vector<8xf32>
  %relu = arith.maximumf %e, %zeros : vector<8xf32>
  loops.store %relu, Y[0] : vector<8xf32>

  // Scalars are left to the C library.
  // CHECK: math.exp %zero : f32
  %s = math.exp %zero : f32
}
