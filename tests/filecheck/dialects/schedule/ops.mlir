// RUN: %bare %s > %t
// RUN: cinn-opt %s | %bare | diff %t -
// RUN: cinn-opt %s --print-op-generic | cinn-opt | %bare | diff %t -

// Only the form of a primitive is verified here. What it means is for cinn-apply-schedule.
builtin.module {
  compute.func @f sizes() -> (C) {
    compute.stage C[] : f32 {
      %0 = arith.constant 1.000000e+00 : f32
      compute.yield %0 : f32
    }
  }
  schedule.sequence @f {
    schedule.split C(i, 8, guard) -> (io, ii)
    schedule.split_outer C(j, 4, peel) -> (jo, "j.inner")
    schedule.tile C(i, j, 4, 16, pad) -> (io, jo, ii, ji)
    schedule.fuse C([i, j, k]) -> (ijk)
    schedule.reorder C([j, i])
    schedule.skew C(t, x, 2) -> (diagonal)
    schedule.unroll C(i)
    schedule.tensorize C(k, dot_bf16) -> (left, right)
    schedule.reindex C(A, [0, k, i]) -> (unfolded)
    schedule.transpose C([j, i]) -> (turned)
    schedule.vectorize C(j)
    schedule.parallel C(i)
    schedule.compute_inline B()
    schedule.reverse_compute_inline C()
    schedule.compute_at B(C, i)
    schedule.reverse_compute_at C(B, i)
    schedule.compute_at_schedule B(C, j)
    schedule.store_at B(C, none)
    schedule.cache_read A([C], [[1, 64], 0, 1], none) -> (packed)
    schedule.cache_write C(jo)
    schedule.rfactor C(ki, ko)
    schedule.transform_layout B([1, 0])
    schedule.prefetch C(A, i, 2)
    schedule.copy_transform B(C)
    schedule.share_buffer_with C(B)
    schedule.ctrl_depend C("none")
  }
}
