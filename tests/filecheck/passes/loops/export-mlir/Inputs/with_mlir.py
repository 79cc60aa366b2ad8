"""Runs exported programs with MLIR's own tools. As a script, it checks the examples.

with_mlir.py accept FOLDER     mlir-opt takes every example, plain and fully lowered
with_mlir.py run FOLDER        mlir-runner gives NumPy's results
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import cinn_dialects as cinn
from cinn_dialects.authoring import loops, run_passes
from cinn_dialects.passes.pipelines import PIPELINES
from cinn_dialects.testing import mlir_tools

STAGES = {"plain": ("cinn-check-bounds", "cinn-apply-schedule"), "lowered": PIPELINES["c"]}
TO_LLVM = [
    *("--convert-scf-to-cf", "--convert-vector-to-llvm", "--convert-math-to-llvm"),
    *("--convert-math-to-libm", "--convert-vector-to-llvm", "--convert-to-llvm"),
    "--reconcile-unrealized-casts",
]


def export(program, passes, isa="avx2"):
    """The text of the export, and the function that it was made from."""
    module = program.module.clone()
    module.attributes[loops.TargetAttr.name] = loops.TargetAttr(cinn.Target(isa, threads=2))
    run_passes(module, passes)
    func = module.body.block.first_op.clone()
    run_passes(module, ["cinn-export-mlir"])
    module.verify()
    return module, func


def tool(name, text, *flags):
    done = subprocess.run([mlir_tools()[name], *flags], input=text, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()[:3000]
    return done.stdout


def _caller(func, inputs, outputs, sizes):
    """A `main` that holds the arrays as globals, and writes the status and outputs to stdout."""
    status = np.zeros(1, np.int32)
    arrays, top, body, types = [*inputs, *outputs, status], [], [], []
    for n, array in enumerate(arrays):
        element = f"{'f' if array.dtype.kind == 'f' else 'i'}{8 * array.itemsize}"
        type = f"memref<{''.join(f'{extent}x' for extent in array.shape)}{element}>"
        data = f'dense<"0x{array.tobytes().hex()}">' if array.size else "uninitialized"
        top.append(f"memref.global @array{n} : {type} = {data}")
        body.append(f"%a{n} = memref.get_global @array{n} : {type}")
        types.append(type)
    wanted = [str(type) for type in func.function_type.inputs]
    body += [
        f"%v{n} = memref.cast %a{n} : {types[n]} to {wanted[n]}" for n in range(len(arrays) - 1)
    ]
    body += [
        f"%v{n} = arith.constant {size} : index" for n, size in enumerate(sizes, len(arrays) - 1)
    ]
    arguments = ", ".join(f"%v{n}" for n in range(len(wanted)))
    body += [
        f"%status = call @{func.sym_name.data}({arguments}) : {func.function_type}",
        "%zero = arith.constant 0 : index",
        f"memref.store %status, %a{len(arrays) - 1}[%zero] : memref<1xi32>",
        "%stdout = arith.constant 1 : i32",
    ]
    for n in range(len(inputs), len(arrays)):
        body += [
            f"%p{n} = memref.extract_aligned_pointer_as_index %a{n} : {types[n]} -> index",
            f"%n{n} = arith.constant {arrays[n].nbytes} : index",
            f"%w{n} = call @write(%stdout, %p{n}, %n{n}) : (i32, index, index) -> index",
        ]
    top.append("func.func private @write(i32, index, index) -> index")
    return "\n".join([*top, "func.func @main() {", *body, "return", "}"])


def run(program, passes, inputs, isa="avx2", **sizes):
    """The message of the check that failed, if any, and the output buffers."""
    module, source = export(program, passes, isa)
    func = module.body.block.first_op
    outputs = [
        np.zeros([max(extent.evaluate(sizes), 0) for extent in op.shape], op.dtype.numpy)
        for op in source.buffers("output")
    ]
    text = f"{func!s}\n{_caller(func, inputs, outputs, [sizes[n] for n in source.sizes.data])}"
    lowered = tool("mlir-opt", text.encode(), *TO_LLVM)
    data, start = tool("mlir-runner", lowered, "--entry-point-result=void", "--O1"), 0
    for output in outputs:
        output[...] = np.frombuffer(data, output.dtype, output.size, start).reshape(output.shape)
        start += output.nbytes
    [status] = np.frombuffer(data[start:], np.int32)
    return func.attributes["cinn.failures"].data[status - 1].data if status else None, outputs


def _cases():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5, 1000), np.float32)
    e = np.exp(x - x.max(1, keepdims=True))
    yield "softmax", [x], {"N": 5}, e / e.sum(1, keepdims=True)
    x = rng.random((72, 39), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3))
    yield "blur", [x], {"H": 70, "W": 37}, windows.mean((2, 3))
    x = rng.integers(0, 256, 5001, np.uint8)
    yield "histogram", [x], {"N": 5001}, np.bincount(x, minlength=256)


def main(command, folder):
    if command == "accept":
        for path in sorted(Path(folder).glob("*.cinn")):
            for stage, passes in () if cinn.load(path).is_model else STAGES.items():
                tool("mlir-opt", str(export(cinn.load(path), passes)[0]).encode(), *TO_LLVM)
                print(f"{path.stem}, {stage}: accepted")
        return
    for name, inputs, sizes, expected in _cases():
        for stage, passes in STAGES.items():
            failure, [result] = run(
                cinn.load(Path(folder, f"{name}.cinn")), passes, inputs, **sizes
            )
            assert failure is None, failure
            np.testing.assert_allclose(result, expected, rtol=1e-5)
            print(f"{name}, {stage}: matches NumPy")


if __name__ == "__main__":
    main(*sys.argv[1:])
