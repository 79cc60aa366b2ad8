// RUN: cinn-opt %s --split-input-file --verify-diagnostics -p cinn-infer-shapes | filecheck %s

// An alias becomes the operator's own name, and an attribute at its default goes.
// CHECK: mir.instruct add(%0, %0) -> (y: !mir.tensor<f32[N, 4]>)
mir.graph @alias sizes(N) -> (y) {
  %0 = mir.input x : !mir.tensor<f32[N, 4]>
  %1 = mir.instruct elementwise_add(%0, %0) {axis = -1} -> (y: !mir.tensor<f32[N, 4]>)
  mir.return %1
}

// -----

mir.graph @wrong_result sizes() -> (y) {
  %0 = mir.input x : !mir.tensor<f32[2, 4]>
  // expected-error @+1 {{in y, transpose gives f32[4, 2], but the graph expects f32[2, 4]}}
  %1 = mir.instruct transpose(%0) -> (y: !mir.tensor<f32[2, 4]>)
  mir.return %1
}

// -----

mir.graph @wrong_operands sizes() -> (y) {
  %0 = mir.input x : !mir.tensor<f32[2, 4]>
  // expected-error @+1 {{the extents that are multiplied differ: 4 and 2}}
  %1 = mir.instruct matmul(%0, %0) -> (y: !mir.tensor<f32[2, 4]>)
  mir.return %1
}
