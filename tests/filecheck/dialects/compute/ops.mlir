// RUN: %bare %s > %t
// RUN: cinn-opt %s | %bare | diff %t -
// RUN: cinn-opt %s --print-op-generic | cinn-opt | %bare | diff %t -

builtin.module {
  compute.func @every_op sizes(N, "a size") -> (Y, best) {
    compute.input X[N, "a size" + 2] : f32
    compute.input rows[N] : i64
    compute.refuse(N < 2) "X is too short"
    compute.stage Y[i: N, j: min(8, N)] in "shared" : f32 {
      %0 = compute.read rows[i] : i64
      %1 = compute.index(2 * i + j floordiv 3 - ((N * i) mod 4))
      %2 = compute.floordiv %0, %1 : (i64, i64) -> i64
      %3 = compute.mod %2, %1 : (i64, i64) -> i64
      %4 = compute.checked %3 below N else "no such row" : i64 -> i64
      compute.let row = %4
      %5 = compute.test(j >= 1, j < N)
      %6 = compute.if %5 : f32 {
        %7 = compute.read X[row, max(0, j - 1)] : f32
        compute.yield %7 : f32
      } else {
        %8 = compute.cast %1 : i64 to f32
        compute.yield %8 : f32
      }
      %9 = compute.reduce sum [k: i + 1] : f32 {
        compute.yield %6 : f32
      }
      %r = compute.round_bf16 %9 : (f32) -> f32
      %p = compute.pack_bf16 %r, %r : (f32, f32) -> f32
      %d = compute.dot_bf16 %p, %p : (f32, f32) -> f32
      %w = compute.cast %d : f32 to i32
      %b = compute.dot_u8_i8 %w, %w : (i32, i32) -> i32
      compute.yield %9 : f32
    }
    compute.stage best[] : i64 {
      %10 = compute.reduce argmax [r: N, c: 2] : i64 where {
        %11 = compute.test(c < r)
        compute.yield %11 : i1
      } {
        %12 = compute.read X[r, c] : f32
        compute.yield %12 : f32
      }
      compute.yield %10 : i64
    }
  }
}
