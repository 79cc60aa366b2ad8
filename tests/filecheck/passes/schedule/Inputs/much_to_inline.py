"""Prints a stage of 500 ops that is read 500 times. Most are dead, which keeps the test quick."""

print("compute.func @f sizes() -> (C) {\ncompute.stage B[i: 500] : i64 {")
print(*(f"%b{n} = compute.index(i)" for n in range(500)), sep="\n")
print("compute.yield %b0 : i64 }\ncompute.stage C[] : i64 {")
print(*(f"%c{n} = compute.read B[{n}] : i64" for n in range(500)), sep="\n")
print("compute.yield %c0 : i64 } }\nschedule.sequence @f {")
print("// expected-error @below {{inlining B passes the limit of 200000 inlined operations}}")
print("schedule.compute_inline B() }")
