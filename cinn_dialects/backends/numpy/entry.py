"""Prints a model's entry point: calls of its kernels on views of one arena and of its weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from cinn_dialects.backends.numpy.evaluator import unsupported
from cinn_dialects.backends.numpy.source import Source, tupled
from cinn_dialects.backends.numpy.values import type_name
from cinn_dialects.backends.numpy.views import Frame
from cinn_dialects.backends.signature import Parameter, Signature, callees_of, weight_offsets
from cinn_dialects.dialects import loops
from cinn_dialects.dialects.attributes import IndicesAttr
from cinn_dialects.dialects.index import Facts, Index, product


def print_entry(func: loops.FuncOp, definitions: Mapping[str, tuple[str, str]]) -> str:
    """`definitions` has each callee's name in Python, and its text."""
    source, signature, callees = Source(), Signature.of(func), callees_of(func)
    frame, offsets = Frame(source, [], Facts()), weight_offsets(func)[0]
    kernels, weights, tick, arena, status = (
        source.identifier("own", name) for name in ("KERNELS", "weights", "tick", "arena", "status")
    )
    numbers = {name: number for number, name in enumerate(definitions)}

    def shaped(name: str, parameter: Parameter) -> str:
        shape = tupled(map(frame.index, parameter.shape))
        return f"{source.identifier('buffer', name)}.reshape({shape})"

    def view(op: loops.BufferOp, block: str, start: Index) -> None:
        limits: Sequence[Index] = start, start + product(op.shape) * op.dtype.bytes
        part = f"{block}[{':'.join(map(frame.index, limits))}].view({type_name(op.dtype)})"
        source.line(f"{source.identifier('buffer', op.buffer.data)} = {part}")

    arrays = [source.identifier("buffer", e.name) for e in (*signature.inputs, *signature.outputs)]
    if not isinstance(func.attributes.get("workspace"), IndicesAttr):
        raise unsupported(func, "a model whose memory is not planned")
    with source.suite(
        f"def ENTRY({', '.join([weights, tick, *arrays, *map(frame.name, signature.sizes)])})"
    ):
        source.line(f"{arena} = np.empty({frame.index(signature.workspace[0])}, np.uint8)")
        source.line(f"{tick} = {tick} or int")
        source.line(f"{tick}()")
        for op in func.body.ops:
            if isinstance(op, loops.CallOp):
                callee = callees[op.callee.data]
                given = map(
                    shaped, (*op.inputs.data, *op.outputs.data), (*callee.inputs, *callee.outputs)
                )
                arguments = ", ".join([*given, *map(frame.name, callee.sizes)])
                with source.suite(f"if {status} := {kernels}[{numbers[callee.name]}]({arguments})"):
                    source.line(f"return {signature.statuses_before(callee)} + {status}")
                source.line(f"{tick}()")
            elif not isinstance(op, loops.BufferOp):
                raise unsupported(op, f"{op.name} beside calls")
            elif op in offsets:
                view(op, weights, Index.of(offsets[op]))
            elif op.placement:
                view(op, arena, op.placement.data[0])
        source.line("return 0")
    listed = (f"{text}\n\n{kernels}.append({name})\n\n\n" for name, text in definitions.values())
    return "".join([f"{kernels} = []\n\n\n", *listed, source.text()])
