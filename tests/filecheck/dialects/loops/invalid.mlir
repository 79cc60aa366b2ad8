// RUN: cinn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{unknown instruction set mmx}}
builtin.module attributes {loops.target = #loops.target<mmx>} {}

// -----

// expected-error @below {{must list exactly its output buffers as outputs}}
loops.func @f sizes() -> (Y) {
  loops.buffer output Z[] : f32
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  // expected-error @below {{has the unknown space global}}
  loops.buffer global T[4] : f32
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  loops.for serial i = 0 to N {
    // expected-error @below {{must declare an input at the top of its function}}
    loops.buffer input X[4] : f32
  }
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  // expected-error @below {{needs a constant shape to be in registers}}
  loops.buffer register T[N] : f32
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  // expected-error @below {{has the unknown kind warp}}
  "loops.for"() <{kind = #compute.name warp, variable = #compute.name i,
    start = #compute.expr 0, stop = #compute.expr 4}> ({ ^body: }) : () -> ()
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  // expected-error @below {{has a bound that depends on its own variable}}
  loops.for serial i = 0 to i {}
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %one = arith.constant 1.0 : f32
  // expected-error @below {{has the unknown kind mean}}
  loops.update mean (Y)[0] with %one : f32
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %one = arith.constant 1.0 : f32
  // expected-error @below {{needs a scalar term and a state of 2 parts}}
  loops.update argmax (Y)[0] with %one : f32
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  loops.threads {
    loops.for parallel i = 0 to N {
      // expected-error @below {{must be where every thread of a loops.threads reaches it}}
      loops.barrier
    }
  }
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %v = loops.load Y[0] : vector<4xf32>
  // expected-error @below {{needs a mask of i1 with one lane for each lane of its value}}
  %x = loops.load Y[0] mask %v : vector<4xf32> : vector<4xf32>
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %v = loops.load Y[0] : vector<4xf32>
  // expected-error @below {{needs a mask of i1 with one lane for each lane of its value}}
  loops.store %v, Y[0] mask %v : vector<4xf32> : vector<4xf32>
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %l = loops.lanes : vector<4xi64>
  // expected-error @below {{needs a mask of i1 with one lane for each lane of its value}}
  %x = loops.gather Y[0] + %l mask %l : vector<4xi64> : vector<4xi64> -> vector<4xf32>
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %v = loops.load Y[0] : vector<4xf32>
  %l = loops.lanes : vector<4xi64>
  // expected-error @below {{needs a mask of i1 with one lane for each lane of its value}}
  loops.scatter %v, Y[0] + %l mask %l : vector<4xi64> : vector<4xf32>, vector<4xi64>
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %one = arith.constant 1.0 : f32
  // expected-error @below {{needs a scalar of its element type}}
  %x = loops.broadcast %one : f32 to vector<4xi64>
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %v = loops.load Y[0] : vector<4xf32>
  // expected-error @below {{needs one of lt, le, gt, ge, eq, ne and operands of one type}}
  %x = loops.compare olt, %v, %v : (vector<4xf32>, vector<4xf32>) -> vector<4xi1>
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %v = loops.load Y[0] : vector<4xf32>
  // expected-error @below {{needs values and a result of one type}}
  %x = loops.select %v, %v, %v : (vector<4xf32>, vector<4xf32>, vector<4xf32>) -> vector<4xi64>
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %v = loops.load Y[0] : vector<4xf32>
  // expected-error @below {{must pick one lane of its operands for each lane of its result}}
  %x = loops.shuffle %v, %v [0, 1, 2, 8] : (vector<4xf32>, vector<4xf32>) -> vector<4xf32>
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %i = loops.lanes : vector<4xi32>
  // expected-error @below {{needs an i32 index and an f32 result with one lane for each entry}}
  %x = loops.lookup [1.0, 2.0][%i] : (vector<4xi32>) -> vector<4xf32>
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %v = loops.load Y[0] : vector<4xf32>
  // expected-error @below {{must give its element type}}
  %x = loops.extract %v : vector<4xf32> to f64
}

// -----

loops.func @f sizes(N) -> (Y) {
  loops.buffer output Y[N] : f32
  %l = loops.lanes : vector<4xi64>
  // expected-error @below {{must name one of max_or_second, min_or_second, scale}}
  %x = loops.intrinsic popcount(%l) : (vector<4xi64>) -> vector<4xi64>
}
