// RUN: cinn-opt %s -p cinn-simplify | filecheck %s

// CHECK:      loops.for serial j = 0 to 4 {
// CHECK-NEXT:   %[[X:.*]] = loops.load X[i, j]
// CHECK-NEXT:   loops.store %[[X]], Y[4 * i + j + 3]
// CHECK-NOT:  loops.for
loops.func @f sizes(N) -> (Y) {
  loops.buffer input X[N, 4] : f32
  loops.buffer output Y[4 * N + 3] : f32
  loops.for serial i = 0 to N {
    loops.for serial j = 0 to 4 {
      %always = compute.test(4 * i + j < 4 * N)
      %unused = loops.load X[0, 0] : f32
      compute.if %always {
        loops.for serial once = 3 to 4 {
          %x = loops.load X[(4 * i + j) floordiv 4, (4 * i + j) mod 4] : f32
          loops.store %x, Y[4 * i + j + once] : f32
        }
      }
    }
    loops.for serial never = N to i {
      %y = loops.load X[i, 0] : f32
      loops.store %y, Y[never] : f32
    }
  }
}
