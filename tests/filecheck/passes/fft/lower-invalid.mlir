// RUN: cinn-opt %s --split-input-file \
// RUN:   -p 'cinn-set-target{isa=avx512 threads=2 l1=49152 l2=1048576},cinn-fft-lower' \
// RUN:   --verify-diagnostics

fft.plan @p : f32 {
  // expected-error @below {{needs 16 c2c of 16 where its children do 16 c2c of 32}}
  fft.node L1D_CC [256] {factor = 16, source = "in", sink = "out"} of {
    fft.node KERNEL_STOCKHAM_BLOCK_CC [16] {stride = 16, radices = [16], twiddled = true, source = "in", sink = "t0"}
    fft.node KERNEL_STOCKHAM_BLOCK_RC [32] {stride = 16, radices = [32], source = "t0", sink = "out"}
  }
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{needs a factor of 256, not 3}}
  fft.node L1D_CC [256] {factor = 3, source = "in", sink = "out"} of {
    fft.node KERNEL_STOCKHAM_BLOCK_CC [16] {stride = 16, radices = [16], twiddled = true, source = "in", sink = "t0"}
    fft.node KERNEL_STOCKHAM_BLOCK_RC [16] {stride = 16, radices = [16], source = "t0", sink = "out"}
  }
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{cannot have the factor 0}}
  fft.node L1D_CC [256] {factor = 0, source = "in", sink = "out"} of {
    fft.node KERNEL_STOCKHAM_BLOCK_CC [16] {stride = 16, radices = [16], twiddled = true, source = "in", sink = "t0"}
    fft.node KERNEL_STOCKHAM_BLOCK_RC [16] {stride = 16, radices = [16], source = "t0", sink = "out"}
  }
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{needs a child that takes tiles just after each that gives them}}
  fft.node L1D_CC [256] {factor = 16, source = "in", sink = "out"} of {
    fft.node KERNEL_STOCKHAM_BLOCK_CC [16] {stride = 16, radices = [16], twiddled = true, gives_tiles = true, source = "in", sink = "t0"}
    fft.node KERNEL_STOCKHAM_BLOCK_RC [16] {stride = 16, radices = [16], source = "t0", sink = "out"}
  }
}

// -----

fft.plan @p : f32 {
  fft.node L1D_CC [256] {factor = 16, source = "in", sink = "out"} of {
    // expected-error @below {{needs the source in and the sink t0}}
    fft.node KERNEL_STOCKHAM_BLOCK_CC [16] {stride = 16, radices = [16], twiddled = true, source = "in", sink = "out"}
    fft.node KERNEL_STOCKHAM_BLOCK_RC [16] {stride = 16, radices = [16], source = "out", sink = "out"}
  }
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{has no children}}
  fft.node L1D_CC [256] {factor = 16, source = "in", sink = "out"}
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{is only a part of a transform}}
  fft.node KERNEL_PAD_MUL [4] {factor = 64, source = "in", sink = "out"}
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{cannot have twiddled here}}
  fft.node KERNEL_STOCKHAM [4] {radices = [4], twiddled = true, source = "in", sink = "out"}
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{cannot be c2c with a stride of 2}}
  fft.node KERNEL_STOCKHAM [4] {stride = 2, radices = [4], source = "in", sink = "out"}
}

// -----

fft.plan @p : f32 {
  // expected-error @below {{is a kernel, which has one length and no children}}
  fft.node KERNEL_STOCKHAM [4, 4] {source = "in", sink = "out"}
}

// -----

// expected-error @below {{cannot have the radices}}
fft.plan @p : f32 {
  fft.node KERNEL_STOCKHAM [4] {radices = [8], source = "in", sink = "out"}
}

// -----

fft.plan @p : f32 {
  fft.node REAL_TRANSFORM_EVEN [8] {kind = "r2c", source = "in", sink = "out"} of {
    // expected-error @below {{cannot be real, since its length is odd}}
    fft.node KERNEL_STOCKHAM [9] {kind = "r2c", radices = [4], source = "in", sink = "out"}
  }
}

// -----

fft.plan @p : f32 {
  fft.node L1D_TRT [4] {source = "in", sink = "out"} of {
    // expected-error @below {{takes 2000 floats, and is given 8}}
    fft.node KERNEL_TRANSPOSE [1000] {source = "in", sink = "out"}
    fft.node KERNEL_STOCKHAM [4] {radices = [4], source = "out", sink = "out"}
  }
}
