// RUN: cinn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{is for the unknown function g}}
schedule.sequence @g {}

// -----

compute.func @f sizes() -> (Y) {
  compute.stage Y[] : f32 {
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}
// expected-error @below {{is one of several schedules for f}}
schedule.sequence @f {}
schedule.sequence @f {}

// -----

compute.func @f sizes() -> (Y) {
  compute.stage Y[] : f32 {
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}
schedule.sequence @f {
  // expected-error @below {{is not a schedule primitive}}
  %one = arith.constant 1.0 : f32
}

// -----

compute.func @f sizes() -> (Y) {
  compute.stage Y[] : f32 {
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}
schedule.sequence @f {
  // expected-error @below {{takes the arguments (loop, factor, tail)}}
  schedule.split Y(i, 8) -> (a, b)
}

// -----

compute.func @f sizes() -> (Y) {
  compute.stage Y[] : f32 {
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}
schedule.sequence @f {
  // expected-error @below {{needs a positive number as its factor, not 0}}
  schedule.split Y(i, 0, guard) -> (a, b)
}

// -----

compute.func @f sizes() -> (Y) {
  compute.stage Y[] : f32 {
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}
schedule.sequence @f {
  // expected-error @below {{needs one of guard, peel, pad, overlap as its tail}}
  schedule.split Y(i, 8, round) -> (a, b)
}

// -----

compute.func @f sizes() -> (Y) {
  compute.stage Y[] : f32 {
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}
schedule.sequence @f {
  // expected-error @below {{makes 2 names, not 1}}
  schedule.split Y(i, 8, guard) -> (a)
}

// -----

compute.func @f sizes() -> (Y) {
  compute.stage Y[] : f32 {
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}
schedule.sequence @f {
  // expected-error @below {{needs a list of loops as its loops, not i}}
  schedule.reorder Y(i)
}

// -----

compute.func @f sizes() -> (Y) {
  compute.stage Y[] : f32 {
    %one = arith.constant 1.0 : f32
    compute.yield %one : f32
  }
}
schedule.sequence @f {
  // expected-error @below {{needs a layout as its layout}}
  schedule.transform_layout Y([i])
}
