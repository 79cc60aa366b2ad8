// RUN: cinn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{needs one block and at least one output}}
compute.func @f sizes() -> () {
  compute.input X[] : f32
}

// -----

// expected-error @below {{has no stage for its output Y}}
compute.func @f sizes() -> (Y) {
  compute.input X[] : f32
}

// -----

compute.func @f sizes() -> (Y) {
  // expected-error @below {{must be inside a compute.stage}}
  %one = arith.constant 1.0 : f32
}

// -----

compute.func @f sizes() -> (Y) {
  compute.input X[] : f32
  // expected-error @below {{defines the tensor X again}}
  compute.input X[] : f32
}

// -----

compute.func @f sizes() -> (Y) {
  // expected-error @below {{has the unsupported type f16}}
  compute.input X[] : f16
}

// -----

compute.func @f sizes() -> (Y) {
  // expected-error @below {{must end with a compute.yield of i32}}
  compute.stage Y[] : i32 {
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes() -> (Y) {
  // expected-error @below {{has an extent that depends on one of its own axes}}
  compute.stage Y[i: 4, j: i] : f32 {
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    // expected-error @below {{uses a value before its definition}}
    %x = arith.negf %later : f32
    %later = arith.constant 2.0 : f32
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    // expected-error @below {{has the unsupported type i7}}
    %x = arith.constant 1 : i7
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.input X[N] : f32
  compute.stage Y[i: N] : f32 {
    // expected-error @below {{uses the unknown index j}}
    %x = compute.read X[j] : f32
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    // expected-error @below {{uses the unknown tensor Z}}
    %x = compute.read Z[i] : f32
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.input X[N] : f32
  compute.stage Y[i: N] : f32 {
    // expected-error @below {{gives 2 subscripts to X, which has 1 axes}}
    %x = compute.read X[i, i] : f32
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.input X[N] : f32
  compute.stage Y[i: N] : f32 {
    // expected-error @below {{uses X as f64, but it holds f32}}
    %x = compute.read X[i] : f64
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.input X[N] : f32
  compute.stage Y[i: N] : f32 {
    // expected-error @below {{min needs arguments}}
    %x = compute.read X[min()] : f32
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    %n = compute.index(i)
    // expected-error @below {{defines the index N again}}
    compute.let N = %n
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    %one = arith.constant 1.0 : f32
    // expected-error @below {{has the unknown kind mean}}
    %x = "compute.reduce"() <{kind = "mean", axes = #compute.axes [k: 4]}> ({}, {
      compute.yield %one : f32
    }) : () -> f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    %one = arith.constant 1.0 : f32
    // expected-error @below {{must yield one term and give an i64 position}}
    %x = compute.reduce argmax [k: 4] : i32 {
      compute.yield %one : f32
    }
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    %one = arith.constant 1.0 : f32
    // expected-error @below {{must end with a compute.yield of i1}}
    %x = compute.reduce sum [k: 4] : f32 where {
      compute.yield %one : f32
    } {
      compute.yield %one : f32
    }
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    %one = arith.constant 1.0 : f32
    %c = compute.test(i >= 1)
    // expected-error @below {{has more than one result}}
    %x:2 = "compute.if"(%c) ({
      compute.yield %one, %one : f32, f32
    }, {
      compute.yield %one, %one : f32, f32
    }) : (i1) -> (f32, f32)
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    %one = arith.constant 1.0 : f32
    %c = compute.test(i >= 1)
    // expected-error @below {{must end with a compute.yield of f32}}
    %x = compute.if %c : f32 {
      compute.yield %one : f32
    }
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    %one = arith.constant 1.0 : f32
    // expected-error @below {{takes and gives i64}}
    %x = compute.checked %one below N else "outside" : f32 -> f32
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    %one = arith.constant 1.0 : f32
    // expected-error @below {{must keep the number of lanes}}
    %x = compute.cast %one : f32 to vector<4xi32>
    compute.yield %one : f32
  }
}

// -----

compute.func @f sizes(N) -> (Y) {
  compute.stage Y[i: N] : f32 {
    %one = arith.constant 1.0 : f32
    %n = compute.index(i)
    // expected-error @below {{needs operands and a result of one type}}
    %x = compute.floordiv %one, %n : (f32, i64) -> f32
    compute.yield %one : f32
  }
}
