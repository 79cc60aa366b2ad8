// RUN: cinn-opt %s -p cinn-expand-updates | filecheck %s

loops.func @f sizes() -> (S, best, at) {
  loops.buffer input X[] : i32
  loops.buffer output S[] : i32
  loops.buffer output best[] : i32
  loops.buffer output at[] : i64
  %x = loops.load X[] : i32
  %k = arith.constant 3 : i64

  // CHECK:      %[[OLD:.*]] = loops.load S[]
  // CHECK-NEXT: %[[NEW:.*]] = arith.addi %[[OLD]], %x
  // CHECK-NEXT: loops.store %[[NEW]], S[]
  loops.update sum (S)[] with %x : i32

  // A tie goes to the earlier position.
  // CHECK:      arith.cmpi sle, %x,
  // CHECK:      arith.cmpi eq, %x,
  // CHECK-NEXT: arith.cmpi slt, %k,
  // CHECK:      loops.store %{{.*}}, best[]
  // CHECK-NEXT: loops.store %{{.*}}, at[]
  loops.update argmax (best, at)[] with %x, %k : i32, i64

  // Positions that come in order need no such test.
  // CHECK-NOT: arith.cmpi slt
  // CHECK-NOT: loops.update
  loops.update argmax (best, at)[] with %x, %k in_order : i32, i64
}
