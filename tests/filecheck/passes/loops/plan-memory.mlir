// RUN: cinn-opt %s -p cinn-plan-memory | filecheck %s

// A is dead before C is written, so they share a place. Nothing uses D. A gap parts the threads.
// CHECK:      workspace = #compute<exprs [8192, 69632]>
// CHECK:      loops.buffer shared A[1024] {placement = #compute<exprs [0]>}
// CHECK-NEXT: loops.buffer shared B[1024] {placement = #compute<exprs [4096]>}
// CHECK-NEXT: loops.buffer shared C[1024] {placement = #compute<exprs [0]>}
// CHECK-NOT:  D[
// CHECK:      loops.buffer thread own[1024] {placement = #compute<exprs [0]>}
loops.func @f sizes() -> (Y) {
  loops.buffer output Y[8] : f32
  loops.buffer shared A[1024] : f32
  loops.buffer shared B[1024] : f32
  loops.buffer shared C[1024] : f32
  loops.buffer shared D[1024] : f32
  %one = arith.constant 1.0 : f32
  loops.store %one, A[0] : f32
  loops.store %one, B[0] : f32
  %a = loops.load A[0] : f32
  loops.store %a, C[0] : f32
  %b = loops.load B[0] : f32
  loops.for parallel i = 0 to 8 {
    loops.buffer shared own[1024] : f32
    loops.store %b, own[i] : f32
  }
}
