// RUN: %bare %s > %t
// RUN: cinn-opt %s | %bare | diff %t -
// RUN: cinn-opt %s --print-op-generic | cinn-opt | %bare | diff %t -

builtin.module attributes {loops.target = #loops.target<avx2, l1 = 32768, l2 = 524288, threads = 4>} {
  loops.func @statements sizes(N) -> (Y, at) {
    loops.buffer input X[N, 8] : f32
    loops.buffer output Y[N] : f32
    loops.buffer output at[N] : i64
    loops.buffer shared whole[N] {placement = #compute<exprs [0]>} : f32
    loops.threads {
      loops.for parallel i = 0 to N {
        loops.buffer thread own[N] : f32
        loops.buffer register tile[8] padded : f32
        loops.prefetch X[i + 1, 0]
        loops.for unroll k = 0 to min(8, N - i) {
          %0 = loops.load X[i, k] : f32
          %1 = compute.index(k)
          loops.store %0, tile[k] : f32
          loops.update sum (whole)[i] with %0 : f32
          loops.update argmax (Y, at)[i] with %0, %1 : f32, i64
        }
      } {uneven}
      loops.barrier
    }
    loops.for serial i = 1 to N {
      loops.for vector j = i to i + 8 {
      }
      loops.for array j = 0 to 8 {
      }
    }
  }
  loops.func @calls sizes(N) -> (Y) {
    loops.buffer input X[N, 8] : f32
    loops.buffer output Y[N] : f32
    loops.buffer shared at[N] : i64
    loops.call statements(X) -> (Y, at)
    loops.call_at statements(X) -> (Y, at) at [8, 1, 1] sizes [N - 1]
  }
  loops.func @vectors sizes() -> (Y) {
    loops.buffer input X[16] : f32
    loops.buffer output Y[16] : f32
    %0 = loops.load X[0] : vector<4xf32>
    %1 = loops.extract %0 : vector<4xf32> to f32
    %2 = loops.broadcast %1 : f32 to vector<4xf32>
    %3 = loops.compare lt, %0, %2 : (vector<4xf32>, vector<4xf32>) -> vector<4xi1>
    %4 = loops.load X[4] mask %3 : vector<4xi1> : vector<4xf32>
    %5 = loops.select %3, %4, %2 : (vector<4xi1>, vector<4xf32>, vector<4xf32>) -> vector<4xf32>
    %6 = loops.shuffle %5, %0 [0, 4, 1, 5] : (vector<4xf32>, vector<4xf32>) -> vector<4xf32>
    %7 = loops.intrinsic scale(%6, %0) : (vector<4xf32>, vector<4xf32>) -> vector<4xf32>
    %8 = loops.lanes : vector<4xi64>
    %9 = loops.gather X[8] + %8 : vector<4xi64> -> vector<4xf32>
    %10 = loops.gather X[8] + %8 mask %3 : vector<4xi1> : vector<4xi64> -> vector<4xf32>
    %11 = loops.lanes : vector<2xi32>
    %12 = loops.lookup [1.000000e+00, 5.000000e-01][%11] : (vector<2xi32>) -> vector<2xf32>
    loops.store %7, Y[0] mask %3 : vector<4xi1> : vector<4xf32>
    loops.scatter %9, Y[4] + %8 : vector<4xf32>, vector<4xi64>
    loops.scatter %10, Y[8] + %8 mask %3 : vector<4xi1> : vector<4xf32>, vector<4xi64>
  }
}
