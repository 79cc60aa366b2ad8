"""Reads the protobuf format of Paddle 1 and 2, and translates its names to PIR's."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from cinn_dialects.errors import ParseError
from cinn_dialects.frontend.paddle.model import (
    Declared,
    Model,
    Operand,
    Operation,
    element_name,
    garbled,
)
from cinn_dialects.frontend.paddle.protos import decoded

_DENSE_TENSOR = 7
# The field that holds an attribute's value, by the attribute's type.
_VALUE_FIELDS = (
    *("i", "f", "s", "ints", "floats", "strings", "b", "bools", "block_idx", "l", "blocks_idx"),
    *("longs", "float64s", "var_name", "vars_name", "float64", "scalar", "scalars"),
)
_SCALAR_FIELDS = {1: "b", 2: "i", 3: "r"}
# The slots of the results that inference uses, in PIR's order. The rest serve training.
_RESULT_SLOTS = ("Out", "Output", "Y", "Result", "Indices")

# PIR's name for a legacy operator, then `old=new` for its slots and attributes. What is not listed
# keeps its name: a slot such as `StartsTensorList` stands for the attribute `starts`.
_TRANSLATIONS = {
    "arg_max": "argmax",
    "arg_min": "argmin",
    "atan2": "atan2 X1=x X2=y",
    "brelu": "hardtanh",
    "cast": "cast out_dtype=dtype",
    "dropout": "dropout dropout_prob=p dropout_implementation=mode Seed=seed_tensor",
    "elementwise_add": "add",
    "elementwise_div": "divide",
    "elementwise_floordiv": "floor_divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_mod": "remainder",
    "elementwise_mul": "multiply",
    "elementwise_sub": "subtract",
    "expand": "tile expand_times=repeat_times ExpandTimes=repeat_times "
    "expand_times_tensor=repeat_times",
    "expand_as_v2": "expand_as",
    "expand_v2": "expand expand_shapes_tensor=shape",
    "einsum": "einsum Operands=x",
    "fill_any_like": "full_like",
    "fill_constant": "full",
    "fill_constant_batch_size_like": "full_batch_size_like",
    "flatten": "flatten2",
    "flatten_contiguous_range": "flatten",
    "grad_add": "add",
    "grid_sampler": "grid_sample",
    "hard_sigmoid": "hardsigmoid",
    "hard_swish": "hardswish",
    "index_select": "index_select dim=axis",
    "isfinite_v2": "isfinite",
    "isinf_v2": "isinf",
    "isnan_v2": "isnan",
    "leaky_relu": "leaky_relu alpha=negative_slope",
    "lookup_table": "lookup_table Ids=x W=weight",
    "lookup_table_v2": "embedding Ids=x W=weight",
    "matmul": "matmul transpose_X=transpose_x transpose_Y=transpose_y",
    "matmul_v2": "matmul trans_x=transpose_x trans_y=transpose_y",
    **{f"max_pool{n}d_with_index": f"max_pool{n}d_with_index ksize=kernel_size" for n in (2, 3)},
    "mean": "mean_all",
    "mish": "mish threshold=lambda",
    "one_hot": "one_hot_v1",  # which Paddle 3 cannot run either
    "one_hot_v2": "one_hot depth=num_classes depth_tensor=num_classes",
    "pad3d": "pad3d value=pad_value",
    "pool2d": "pool2d ksize=kernel_size",
    "pool3d": "pool3d ksize=kernel_size",
    "pow": "pow factor=y FactorTensor=y",
    "range": "arange",
    **{
        f"reduce_{kind}": f"{kind} dim=axis keep_dim=keepdim out_dtype=dtype"
        for kind in ("sum", "prod", "max", "min", "mean", "all", "any")
    },
    "reshape2": "reshape",
    "reverse": "flip",
    "scatter": "scatter Ids=index",
    "shuffle_channel": "channel_shuffle group=groups",
    "size": "numel",
    "squeeze": "squeeze axes=axis",
    "squeeze2": "squeeze axes=axis",
    "sum": "add_n",
    "take_along_axis": "take_along_axis Axis=axis",
    "tile": "tile repeat_times_tensor=repeat_times",
    "top_k": "topk",
    "top_k_v2": "topk",
    "transpose": "transpose axis=perm",
    "transpose2": "transpose axis=perm",
    "unsqueeze": "unsqueeze axes=axis AxesTensor=axis AxesTensorList=axis",
    "unsqueeze2": "unsqueeze axes=axis AxesTensor=axis AxesTensorList=axis",
    **{
        f"{method}_interp{version}": f"{method}_interp SizeTensor=size_tensor Scale=scale_tensor"
        for method in ("nearest", "linear", "bilinear", "trilinear", "bicubic")
        for version in ("", "_v2")
    },
}
_COMMON_NAMES = {"Input": "x", "data_layout": "data_format"}


def read_legacy(file: Path, data: bytes) -> Model:
    if (program := decoded("ProgramDesc", data)) is None:
        raise garbled(file, "its bytes are no ProgramDesc message")
    try:
        return _model(file, program)
    except (TypeError, ValueError) as error:
        raise garbled(file, error) from None


def _model(file: Path, program: Any) -> Model:
    if not program.blocks or not program.blocks[0].ops:
        raise ParseError("it has no operators")
    block, model = program.blocks[0], Model(file)
    tensors = {}
    for each in (each for each in block.vars if each.type.type == _DENSE_TENSOR):
        tensor, name = each.type.dense_tensor.tensor, _text(each.name)
        tensors[name] = Declared(name, element_name(tensor.data_type), tuple(tensor.dims))
        if each.persistable:
            model.weights[name] = tensors[name]
    feeds, fetches = [], []
    for op in map(_operation, block.ops):
        if op.type == "feed":
            if len(op.results) != 1 or op.results[0] not in tensors:
                raise ParseError(f"it feeds {op.results}, which is not one declared tensor")
            feeds.append((op.named.get("col", 0), op.results[0]))
        elif op.type == "fetch":
            if not isinstance(fetched := op.named.get("x"), Operand):
                raise ParseError("a fetch has no operand")
            fetches.append((op.named.get("col", 0), fetched.names[0]))
        else:
            model.operations.append(op)
    model.inputs = {name: tensors[name] for _, name in sorted(feeds)}
    model.outputs = [(name, name) for _, name in sorted(fetches)]
    model.singletons = {name for name, each in tensors.items() if each.shape == (1,)}
    return model


def _text(text: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    if isinstance(text, bytes):
        raise ParseError(f"the name {text[:40]!r} is not UTF-8")
    return text


def _operation(op: Any) -> Operation:
    written = _text(op.type)
    type, *pairs = _TRANSLATIONS[written].split() if written in _TRANSLATIONS else [written]
    renamed = _COMMON_NAMES | dict(pair.split("=") for pair in pairs)
    named = {
        renamed.get(attr.name, _text(attr.name)): _value(attr)
        for attr in op.attrs
        if not _text(attr.name).startswith("op_")
    }
    # A tensor overrides the attribute, and `ShapeTensor` overrides `Shape`.
    for slot in sorted(op.inputs, key=lambda slot: _text(slot.parameter)):
        if slot.arguments:
            name = renamed.get(slot.parameter) or _attribute_for(slot.parameter)
            named[name] = Operand(tuple(map(_text, slot.arguments)))
    outputs = {slot.parameter: slot.arguments for slot in op.outputs}
    results = [_text(name) for slot in _RESULT_SLOTS for name in outputs.get(slot, ())]
    has_blocks = any(attr.HasField("block_idx") or attr.blocks_idx for attr in op.attrs)
    unused = [
        name for slot, names in outputs.items() if slot not in _RESULT_SLOTS for name in names
    ]
    return Operation(type, written, [], named, results, has_blocks=has_blocks, unused=unused)


def _attribute_for(slot: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"Tensor(List)?$", "", slot)).lower()


def _value(attr: Any) -> Any:
    if not 0 <= attr.type < len(_VALUE_FIELDS):
        raise ParseError(f"the attribute {attr.name} has the unknown type {attr.type}")
    value = getattr(attr, field := _VALUE_FIELDS[attr.type])
    if field in ("var_name", "vars_name"):
        return Operand(tuple(map(_text, [value] if field == "var_name" else value)))
    if field in ("scalar", "scalars"):
        return _scalar(value) if field == "scalar" else list(map(_scalar, value))
    return value if isinstance(value, int | float | str | bytes) else list(value)


def _scalar(scalar: Any) -> Any:
    """None stands for a complex number, which no operator takes."""
    return getattr(scalar, _SCALAR_FIELDS[scalar.type]) if scalar.type in _SCALAR_FIELDS else None
