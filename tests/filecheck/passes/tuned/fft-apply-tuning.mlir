// RUN: rm -f %t.db
// RUN: env CINN_TUNING_DB=%t.db %python %S/Inputs/wish.py %s 1009.scheme BLUESTEIN
// RUN: env CINN_TUNING_DB=%t.db cinn-opt %s -p cinn-fft-apply-tuning | filecheck %s

// CHECK: fft.node BLUESTEIN [1009]
fft.plan @p : f32 {
  fft.node NONE [1009]
}
