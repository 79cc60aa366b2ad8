// RUN: %bare %s > %t
// RUN: cinn-opt %s | %bare | diff %t -
// RUN: cinn-opt %s --print-op-generic | cinn-opt | %bare | diff %t -

builtin.module {
  fft.plan @undecided : f64 {
    fft.node NONE [30, 40] {kind = "r2c"}
  }
  fft.plan @fused : f32 {
    fft.node L1D_CC [4096] {factor = 32, source = "in", sink = "out"} of {
      fft.node KERNEL_STOCKHAM_BLOCK_CC [32] {stride = 128, radices = [32], twiddled = true, gives_tiles = true, source = "in", sink = "t0"}
      fft.node KERNEL_STOCKHAM_BLOCK_RC [128] {stride = 32, radices = [16, 8], takes_tiles = true, source = "t0", sink = "out"}
    }
  }
}
