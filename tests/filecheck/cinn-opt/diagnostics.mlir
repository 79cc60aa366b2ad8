// RUN: cinn-opt %s --split-input-file --verify-diagnostics

compute.func @unknown_index sizes() -> (Y) {
  compute.input X[4] : f32
  compute.stage Y[i: 4] : f32 {
    // expected-error @below {{uses the unknown index j}}
    %0 = compute.read X[j] : f32
    compute.yield %0 : f32
  }
}

// -----

func.func @use_first(%x: f32) -> f32 {
  %1 = arith.addf %0, %x : f32
  // expected-error @-1 {{uses a value before its definition}}
  %0 = arith.mulf %x, %x : f32
  func.return %1 : f32
}
