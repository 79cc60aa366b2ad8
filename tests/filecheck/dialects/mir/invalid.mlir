// RUN: cinn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{must end with a mir.return of one value for each of its outputs}}
mir.graph @g sizes() -> (y) {
  %x = mir.input x : !mir.tensor<f32[4]>
}

// -----

mir.graph @g sizes() -> (y) {
  // expected-error @below {{this value is not defined above}}
  mir.return %x
}

// -----

// expected-error @below {{names an output twice}}
mir.graph @g sizes() -> (y, y) {
  %x = mir.input x : !mir.tensor<f32[4]>
  mir.return %x, %x
}

// -----

mir.graph @g sizes() -> (y) {
  %x = mir.input x : !mir.tensor<f32[4]>
  // expected-error @below {{cannot stand in a graph}}
  %one = arith.constant 1.0 : f32
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  %x = mir.input x : !mir.tensor<f32[4]>
  // expected-error @below {{defines x again}}
  %w = mir.weight x : !mir.tensor<f32[4]>
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  // expected-error @below {{uses the unknown size N}}
  %x = mir.input x : !mir.tensor<f32[N]>
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  // expected-error @below {{needs an exact place for a tensor, not host/any/plain}}
  %x = mir.input x : !mir.tensor<f32[4] at (host, any, plain)>
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  // expected-error @below {{unknown layout NXYC}}
  %x = mir.input x : !mir.tensor<f32[4] at (host, f32, NXYC)>
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  // expected-error @below {{must be plain and in its own precision}}
  %x = mir.input x : !mir.tensor<f32[4, 4] at (host, f32, CN)>
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  // expected-error @below {{has the layout NC3c, which f32[4, 4] cannot have}}
  %x = mir.weight x : !mir.tensor<f32[4, 4] at (host, f32, NC3c)>
  mir.return %x
}

// -----

mir.graph @g sizes(N) -> (y) {
  // expected-error @below {{needs a constant shape}}
  %x = mir.weight x : !mir.tensor<f32[N]>
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  // expected-error @below {{cannot reshape array of size 1}}
  %x = mir.weight x : !mir.tensor<f32[2]> = [1.0]
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  // expected-error @below {{holds int8 of shape (2,), which is not its type}}
  %x = "mir.weight"() <{tensor = #compute<name x>, contents = #compute<contents i8[2] "0102">}> : () -> !mir.tensor<f32[2]>
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  %x = mir.input x : !mir.tensor<f32[4]>
  // expected-error @below {{needs a result, and a name for each}}
  mir.instruct relu(%x) -> ()
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  %x = mir.input x : !mir.tensor<f32[4]>
  // expected-error @below {{expected a !mir.tensor}}
  %y = mir.instruct relu(%x) -> (y: f32)
  mir.return %x
}

// -----

mir.graph @g sizes() -> (y) {
  // expected-error @below {{uses a value before its definition}}
  %y = "mir.instruct"(%x) <{operator = #compute<name relu>, settings = #mir<settings {}>, names = #compute<names (y)>}> : (!mir.tensor<f32[4]>) -> !mir.tensor<f32[4]>
  %x = mir.input x : !mir.tensor<f32[4]>
  mir.return %x
}

// -----

// expected-error @below {{expects parent op 'mir.graph'}}
%x = mir.input x : !mir.tensor<f32[4]>
