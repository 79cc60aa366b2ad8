"""The options that all commands share: sizes and shapes, weights, places, and picture files."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cinn_dialects.cli.console import UsageError, as_usage
from cinn_dialects.errors import suggest

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from cinn_dialects.backends.signature import Signature
    from cinn_dialects.dialects.places import Place

PICTURES = ("svg", "png", "pdf")
Shape = tuple[int, ...]


def count(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def pair(text: str, split: Callable[[str, str], Any] = str.partition) -> tuple[str, str]:
    name, equals, value = split(text, "=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"{text!r} needs a name, then =, then a value")
    return name, value


def _size(text: str) -> tuple[str, int]:
    name, value = pair(text, str.rpartition)
    return name, count(value)


def _shape(text: str) -> tuple[str, Shape]:
    """The name may be left out for a program with one input."""
    name, _, value = text.rpartition("=")
    return name, tuple(
        count(each.strip()) for each in value.strip("[]()").replace("x", ",").split(",")
    )


def add_options(add: Callable[..., Any], size_help: str = "fix a symbolic size") -> None:
    repeated = {"action": "append", "default": []}
    add("--size", type=_size, **repeated, metavar="N=64", help=size_help)
    add(
        "--shape",
        type=_shape,
        **repeated,
        metavar="x=1,3,224,224",
        help="sizes, by an input's shape",
    )
    add("--weights", metavar="FILE", help="a model's, as safetensors (default: beside the model)")
    add("--valid-places", metavar="PLACES", help="as in host/f32/NHWC,host/any/plain")


def suffix_of(file: str | None) -> str:
    return Path(file or "").suffix[1:].lower()


def contents_for(file: str, text: str, is_dot: bool) -> bytes:
    """What to write to a file: the text, or its picture if the file is named like one."""
    if suffix_of(file) not in PICTURES:
        return text.encode()
    if not is_dot:
        raise UsageError(f"{file} names a picture, and only dot can be drawn", help="choose dot.")
    from cinn_dialects.backends.dot import render

    return render(text, suffix_of(file))


def valid_places(args: argparse.Namespace) -> list[Place] | None:
    if args.valid_places is None:
        return None
    from cinn_dialects.dialects.places import Place
    from cinn_dialects.passes.graph.pick_kernels import checked_places

    with as_usage():
        return checked_places([Place.parse(each.strip()) for each in args.valid_places.split(",")])


def give_weights_and_places(module: ModuleOp, args: argparse.Namespace) -> None:
    from cinn_dialects.dialects import mir
    from cinn_dialects.dialects.attributes import NamesAttr
    from cinn_dialects.passes.pipelines import VALID_PLACES
    from cinn_dialects.weight_files import attach_file

    if args.weights is not None:
        attach_file(module, args.weights)
    if places := valid_places(args):
        graphs = [op for op in module.ops if isinstance(op, mir.GraphOp)]
        if all(op.kernels for graph in graphs for op in graph.instructs):
            raise UsageError("--valid-places is for a graph whose kernels are not picked yet")
        for graph in graphs:
            graph.attributes[VALID_PLACES] = NamesAttr(tuple(map(str, places)))


def known_sizes(
    signature: Signature, args: argparse.Namespace, shapes: Mapping[str, Shape] | None = None
) -> dict[str, int]:
    """The sizes of a function that follow from --size, from --shape and from these inputs."""
    from cinn_dialects.runtime.arguments import infer_sizes

    chosen = {name: value for name, value in args.size if name in signature.sizes}
    only = signature.inputs[0].name if len(signature.inputs) == 1 else ""
    given = [*((name or only, shape) for name, shape in args.shape), *(shapes or {}).items()]
    found = [
        (each, shape) for name, shape in given for each in signature.inputs if each.name == name
    ]
    known = {*chosen, *(name for each, _ in found for extent in each.shape for name in extent.vars)}
    part = replace(
        signature,
        inputs=tuple(each for each, _ in found),
        sizes=tuple(name for name in signature.sizes if name in known),
    )
    return infer_sizes(part, [shape for _, shape in found], chosen)


def check_names(signatures: Iterable[Signature], args: argparse.Namespace) -> None:
    """A size or an input that only some of the functions have is not a mistake."""
    signatures = list(signatures)
    owner = signatures[0].name if len(signatures) == 1 else "this program"
    sizes = dict.fromkeys(name for each in signatures for name in each.sizes)
    inputs = dict.fromkeys(parameter.name for each in signatures for parameter in each.inputs)
    for name in (name for name, _ in args.size if name not in sizes):
        raise UsageError(f"{owner} has no size {name}", help=suggest(name, sizes, "sizes"))
    for name in (
        name for name, _ in args.shape if name not in inputs and (name or len(inputs) != 1)
    ):
        message = f"{owner} has no input {name}" if name else "--shape needs the name of an input"
        raise UsageError(message, help=suggest(name, inputs, "inputs"))


def fix_sizes(module: ModuleOp, args: argparse.Namespace) -> None:
    """Gives --size and --shape to each function and graph that no other calls."""
    if not args.size and not args.shape:
        return
    from cinn_dialects import lowering
    from cinn_dialects.passes.pipelines import has_graph, run_passes
    from cinn_dialects.program import Program

    functions = Program(module).entry_points.values()
    check_names(signatures := list(map(lowering.declared_signature, functions)), args)
    for func, signature in zip(functions, signatures):
        lowering.fix_sizes(func, known_sizes(signature, args))
    run_passes(module, ["cinn-infer-shapes"] * has_graph(module))
