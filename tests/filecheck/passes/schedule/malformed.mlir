// RUN: cinn-opt %s --verify-diagnostics -p cinn-apply-schedule

// In .cinn text the parser finds this mistake first.
compute.func @f sizes() -> (Y) {
  compute.stage Y[i: 8] : i64 {
    %i = compute.index(i)
    compute.yield %i : i64
  }
}
schedule.sequence @f {
  // expected-error @below {{unknown tensor Z}}
  schedule.unroll Z(i)
}
