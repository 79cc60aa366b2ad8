// RUN: cinn-opt %s --split-input-file --verify-diagnostics -p cinn-export-mlir | filecheck %s

// A vector may cross a row's end, so it goes through a flat view.
// CHECK: %[[FLAT:.*]] = memref.reinterpret_cast %X {{.*}} to memref<24xf32>
// CHECK: vector.load %[[FLAT]]
// CHECK: %[[MASK:.*]] = "arith.cmpf"
// CHECK: vector.maskedload %[[FLAT]][%{{.*}}], %[[MASK]]
// CHECK: "vector.gather"(%[[FLAT]],
// CHECK: vector.maskedstore %Y[%{{.*}}], %[[MASK]]
loops.func @f sizes() -> (Y) {
  loops.buffer input X[4, 6] : f32
  loops.buffer output Y[4] : f32
  %a = loops.load X[1, 4] : vector<4xf32>
  %numbers = loops.compare eq, %a, %a : (vector<4xf32>, vector<4xf32>) -> vector<4xi1>
  %b = loops.load X[2, 0] mask %numbers : vector<4xi1> : vector<4xf32>
  %lanes = loops.lanes : vector<4xi64>
  %c = loops.gather X[0, 0] + %lanes : vector<4xi64> -> vector<4xf32>
  loops.store %c, Y[0] mask %numbers : vector<4xi1> : vector<4xf32>
}

// -----

loops.func @f sizes() -> (Y) {
  loops.buffer output Y[4] : f32
  // expected-error @below {{compute.read has no upstream form}}
  %x = compute.read Y[0] : f32
}
