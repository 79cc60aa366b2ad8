// RUN: cinn-opt %s -p 'cinn-set-target{isa=avx512 dots=dot_u8_i8},cinn-expand-dots' | filecheck %s

loops.func @f sizes() -> (S, T) {
  loops.buffer input X[16] : i32
  loops.buffer input Y[16] : f32
  loops.buffer output S[16] : i32
  loops.buffer output T[16] : f32
  %x = loops.load X[0] : vector<16xi32>
  %y = loops.load Y[0] : vector<16xf32>
  %sum = loops.load S[0] : vector<16xi32>

  // The instruction takes the addition too.
  // CHECK:      %[[NEW:.*]] = loops.intrinsic add_dot_u8_i8(%sum, %x, %x)
  // CHECK-NEXT: loops.store %[[NEW]], S[0]
  %0 = compute.dot_u8_i8 %x, %x : (vector<16xi32>, vector<16xi32>) -> vector<16xi32>
  %1 = arith.addi %sum, %0 : vector<16xi32>
  loops.store %1, S[0] : vector<16xi32>

  // This target has none for bf16, so the formula is written out.
  // CHECK-NOT:     bf16
  // CHECK-COUNT-2: arith.mulf
  // CHECK-NEXT:    arith.addf
  %2 = compute.dot_bf16 %y, %y : (vector<16xf32>, vector<16xf32>) -> vector<16xf32>
  loops.store %2, T[0] : vector<16xf32>
}
