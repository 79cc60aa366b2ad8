// RUN: cinn-opt %s --split-input-file --verify-diagnostics

fft.plan @p : f32 {
  // expected-error @below {{unknown scheme RADIX2}}
  fft.node RADIX2 [8]
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{needs one to three constant lengths}}
  fft.node NONE [2, 2, 2, 2]
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{needs extents from 1}}
  fft.node NONE [0]
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{has the unknown kind r2r}}
  fft.node NONE [8] {kind = "r2r"}
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{cannot have 3 as its radices}}
  fft.node NONE [8] {radices = 3}
}

// -----

// expected-error @below {{takes its count from the call}}
fft.plan @p : f32 {
  fft.node NONE [8] {count = 2}
}
