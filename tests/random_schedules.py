"""Draws primitives for random programs, and checks what is accepted and what is refused.

`python tests/random_schedules.py FIRST COUNT` runs many seeds and prints the share accepted.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import traceback
from collections import Counter
from itertools import islice

import numpy as np
from random_programs import random_program

import cinn_dialects as cinn
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.conditions import implied
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.schedule import PRIMITIVES, TAILS, SequenceOp
from cinn_dialects.parser.printer import print_cinn
from cinn_dialects.passes.schedule.handles import Schedule
from cinn_dialects.runtime import native
from cinn_dialects.target import host_instruction_sets

# A refused nest may recompute so much that it cannot be run access by access.
MOST_ACCESSES = 300_000
# No random program has the products that `tensorize` needs.
DRAWN = [name for name in PRIMITIVES if name != "tensorize"]
COMMON = (
    ["split"] * 3 + ["compute_at"] * 4 + ["vectorize"] * 3 + ["reorder", "parallel", "store_at"]
)


def draw_primitive(rng, schedule, primitive):
    """Applies a primitive with arguments of the right form. Gives False if there are none."""
    plan = schedule.plan
    nest = rng.choice(plan.live_nests())
    if primitive == "reverse_compute_inline":
        nest = next(filter(plan.elementwise_producer, plan.live_nests()), nest)
    stage, names = schedule[nest.name], [loop.name for loop in nest.loops]
    other = rng.choice(plan.live_nests())
    readers = [each for each in plan.consumers(nest.name) if each in plan.live_nests()]
    sources = sorted({read.tensor.data for read in nest.stage.reads} - {nest.name})
    producers = [plan.nests[name] for name in sources if name in plan.nests]
    reducing = [loop.name for loop in nest.loops if loop.reduces]

    def factor():
        return rng.choice([1, 2, 2, 3, 4, 4, 5, 8, 16, 32])

    def tail():
        return rng.choice(TAILS + TAILS[:3] + TAILS[:1])

    def site(hosts):
        host = rng.choice(hosts)
        while host.site and rng.random() < 0.5:
            host = host.site.host
        return host.name, rng.choice(host.loops).name

    def layout(tensor):
        axes = rng.sample(range(rank := len(plan.tensors[tensor].shape)), rank)
        return [[rng.choice(axes), factor()]] * rng.randint(0, 1) + axes

    def neighbours():
        at = rng.randrange(len(names) - 1)
        return names[at : at + rng.choice([2, 2, 3])]

    def copied():
        tensor = rng.choice(sources)
        return schedule[tensor], (stage, rng.choice([(), layout(tensor)]))

    def unfolded():
        read = rng.choice([each for each in nest.stage.reads if each.tensor.data in sources])
        kept = [at for at in range(len(read.subscripts.data)) if rng.random() < 0.5]
        used = {n for at, s in enumerate(read.subscripts.data) if at not in kept for n in s.vars}
        items = kept + [axis for axis in nest.axis_extents if axis in used or rng.random() < 0.1]
        return read.tensor.data, rng.sample(items, len(items))

    arguments = {
        "split": lambda: (rng.choice(names), factor(), tail()),
        "split_outer": lambda: (rng.choice(names), rng.randint(1, 4), tail()),
        "tile": lambda: (*rng.sample(names, 2), factor(), factor(), tail()),
        "fuse": neighbours,
        "reorder": lambda: rng.sample(names, rng.randint(2, len(names))),
        "skew": lambda: (*rng.sample(names, 2), rng.randint(1, 2)),
        "unroll": lambda: (rng.choice(names[-2:]),),
        "vectorize": lambda: (rng.choice(names + names[-1:] * 4),),
        "parallel": lambda: (rng.choice(names + names[:1] * 2),),
        "compute_at": lambda: site(readers),
        "reverse_compute_at": lambda: site(producers),
        "compute_at_schedule": lambda: site(readers + producers),
        "store_at": lambda: (nest.site.host.name, rng.choice([None, nest.site.host.loops[0].name])),
        "cache_write": lambda: (rng.choice([None] * bool(reducing) + names),),
        "rfactor": lambda: (rng.choice(reducing), rng.choice([None, None, *names])),
        "transform_layout": lambda: (layout(nest.name),),
        "reindex": unfolded,
        "transpose": lambda: (rng.sample(axes := nest.stage.inner_variables(), len(axes)),),
        "prefetch": lambda: (rng.choice(sources), rng.choice(names), 2),
        **dict.fromkeys(("compute_inline", "reverse_compute_inline"), tuple),
        **dict.fromkeys(
            ("copy_transform", "share_buffer_with", "ctrl_depend"),
            lambda: (rng.choice([other.name] * (other is not nest)),),
        ),
    }
    try:
        stage, given = copied() if primitive == "cache_read" else (stage, arguments[primitive]())
    except (IndexError, ValueError, AttributeError):
        return False
    getattr(stage, primitive)(*given)
    return True


def scheduled(program, ops, verify=True):
    module = program.module.clone()
    module.body.block.add_op(sequence := SequenceOp("f"))
    sequence.body.block.add_ops(op.clone() for op in ops)
    return cinn.Program(module, verify=verify)


def random_schedule(rng, case, tally):
    """Keeps each primitive that leaves the schedule legal, and checks each refusal's witness."""
    base = program = scheduled(cinn.parse(case.text), [])
    plain, ops = cinn.parse(case.text), []
    for _ in range(rng.randint(2, 12)):
        primitive = rng.choice([*DRAWN, *COMMON])
        schedule = Schedule(program.function)
        try:
            if not draw_primitive(rng, schedule, primitive):
                continue
            candidate = scheduled(plain, ops + schedule.ops)
            assert candidate.loops.verify() is None
        except cinn.ScheduleError as refusal:
            tally[primitive, "refused"] += 1
            tally[reason(refusal), "reason"] += 1
            if "before it is written" in refusal.witness:
                check_witness(scheduled(plain, ops + schedule.ops, False), refusal.witness, case)
                tally["witnesses", "checked"] += 1
        except Exception as error:
            error.add_note(print_cinn(scheduled(plain, ops + schedule.ops).module))
            raise
        else:
            program, ops = candidate, ops + schedule.ops
            tally[primitive, "accepted"] += 1
    return program if ops else base


def reason(refusal):
    return re.sub(r"\b([TX]\d\w*|picks\w*|[ijlrsNMK](_\w+)?|k\d\w*|\d+)\b", "_", refusal.message)


def check_witness(program, witness, case):
    """Runs the refused nest's accesses one by one, and looks for the early read."""
    tensor, subscripts = re.search(r"would read (\w+)\[(.*)\] before", witness).groups()
    sizes = dict.fromkeys(program.function.sizes.data, 3)
    sizes |= {name: int(value) for name, value in re.findall(r"(\w+) = (\d+)", witness)}
    buffers = loops.declarations(program.loops)
    declared = Schedule(program.function).plan.tensors.get(tensor)
    if (
        "?" in subscripts
        or not declared
        or tensor not in buffers
        or buffers[tensor].shape != declared.shape
    ):
        return
    if any(
        op.primitive() in ("transform_layout", "share_buffer_with", "cache_read", "reindex")
        for op in program.module.walk()
        if hasattr(op, "primitive")
    ):
        return
    wanted = tuple(int(each) for each in subscripts.split(",") if each)
    for backwards in (False, True):
        run = list(islice(accesses(program.loops.body.block, sizes, backwards), MOST_ACCESSES))
        if len(run) == MOST_ACCESSES:
            return
        events = [
            isinstance(op, loops.LoadOp)
            for op, values in run
            if tensor in loops.buffers_of(op)
            and all(
                not s.vars <= set(values) or s.evaluate(values) == w
                for s, w in zip(op.subscripts.data, wanted)
            )
        ]
        if True in events and (False in events[events.index(True) :] or False not in events):
            return
    raise AssertionError(f"no such read: {witness}\n{print_cinn(program.module)}")


def accesses(block, values, backwards):
    """Each access in order. Loops that promise no order run either way; data may go either way."""
    for op in block.ops:
        if isinstance(op, loops.ForOp) and not op.start.data.vars | op.stop.data.vars <= set(
            values
        ):
            yield from accesses(op.body.block, values, backwards)
        elif isinstance(op, loops.ForOp):
            steps = range(op.start.data.evaluate(values), op.stop.data.evaluate(values))
            for step in steps[:: -1 if backwards and op.kind.data in ("parallel", "vector") else 1]:
                yield from accesses(op.body.block, values | {op.variable.data: step}, backwards)
        elif isinstance(op, compute.IfOp):
            for region, truth in zip(op.regions, (True, False)):
                if may_hold(implied(op.condition, truth), values):
                    yield from accesses(region.block, values, backwards)
        elif loops.buffers_of(op) and not isinstance(op, loops.PrefetchOp):
            yield op, values


def may_hold(condition, values):
    if isinstance(condition, Index):
        return not condition.vars <= set(values) or condition.evaluate(values) >= 0
    return (all if condition.every else any)(may_hold(part, values) for part in condition.parts)


def check_results(program, case, **options):
    try:
        kernel = cinn.build(program, **options)
        # What an earlier call left in the workspace must not pass for a result.
        native.workspace.at_least(1 << 20)
        np.frombuffer(native.ffi.buffer(native.workspace.pointer), np.uint8)[:] = 0x7B
        out = [np.full_like(each, 99) for each in case.expected]
        kernel(**case.inputs, **case.sizes, out=out)
        for actual, expected in zip(out, case.expected):
            np.testing.assert_array_equal(actual, expected)
    except Exception as error:
        error.add_note(f"{options} {[each.shape for each in case.inputs.values()]} {case.sizes}")
        error.add_note(print_cinn(program.module))
        raise


def machine(rng):
    """Tiny caches make the auto-scheduler block and pack even these small programs."""
    l1, l2 = rng.choice([(1024, 4096), (32 << 10, 1 << 20)])
    return cinn.Target(rng.choice(host_instruction_sets()), l1, l2, rng.choice([1, 2, 3]))


def check_schedule(seed, tally):
    rng, case = random.Random(seed), random_program(seed)
    program = random_schedule(rng, case, tally)
    check_results(
        program, case, target=machine(rng), schedule=rng.choice(["auto"] * 5 + ["complete"])
    )
    check_results(program, case, backend="numpy")


def check_automatic(seed):
    case = random_program(seed)
    check_results(cinn.parse(case.text), case, target=machine(random.Random(seed)))
    check_results(cinn.parse(case.text), case, backend="numpy")


def run_again_with_sanitizers():
    """The sanitizer's runtime must be loaded first, so the process starts anew."""
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    compiler = "gcc -O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    variables = {
        "LD_PRELOAD": f"{runtime} libstdc++.so.6",
        "CC": compiler,
        "PYTHONMALLOC": "pymalloc",
    }
    variables["ASAN_OPTIONS"] = "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16"
    arguments = [each for each in sys.argv if each != "--sanitize"]
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | variables)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--automatic", action="store_true", help="draw no primitives")
    parser.add_argument("--sanitize", action="store_true", help="with AddressSanitizer and UBSan")
    options, tally, failed = parser.parse_args(), Counter(), 0
    if options.sanitize:
        run_again_with_sanitizers()
    os.environ.pop("LD_PRELOAD", None)  # the C compiler is not under test
    for seed in range(options.first, options.first + options.count):
        try:
            check_automatic(seed) if options.automatic else check_schedule(seed, tally)
        except Exception:
            failed += 1
            print(f"seed {seed} failed\n{traceback.format_exc(limit=-4)}", flush=True)
    for primitive in DRAWN if tally else ():
        accepted, refused = (tally[primitive, verdict] for verdict in ("accepted", "refused"))
        print(f"{primitive:24}{accepted:7} of {accepted + refused}")
    for (text, kind), times in tally.most_common():
        if kind not in ("accepted", "refused"):
            print(f"{times:7} {kind}: {text}")
    print(f"{options.count} seeds, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
