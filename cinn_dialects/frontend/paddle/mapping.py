"""The `maps` decorator, and binding an operation's operands and attributes to a mapping.

A mapping is a function of a builder. Its positional parameters are PIR's operands in their order,
and its keywords are the attributes. Paddle may give nearly any attribute as a tensor, so each
argument is converted to the type that its parameter declares. What has no parameter is refused.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from importlib import import_module
from types import NoneType, UnionType
from typing import Any, Literal, NewType, TypeVar, Union, get_args, get_origin, get_type_hints

from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.dialects.index import Index, product
from cinn_dialects.errors import ParseError
from cinn_dialects.frontend.importing import UnsupportedError
from cinn_dialects.frontend.paddle.model import Operand, Operation, element_name
from cinn_dialects.frontend.values import FoldingBuilder, Known, NotKnownError, Value
from cinn_dialects.ops.shapes import Size

# NumPy's name for an element type.
Element = NewType("Element", str)
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Attributes that cannot change the result of inference: choices of device and library, notes for
# training and quantisation, and the parameters of what `_SWITCHES` keeps switched off.
_NOISE = frozenset(
    """
    place place_type force_cpu use_cudnn use_mkldnn use_onednn use_addto exhaustive_search
    workspace_size_MB struct_name stop_gradient persistable is_test momentum seed seed_tensor
    fix_seed infer_flags in_dtype sparse is_sparse is_distributed remote_prefetch grad_inplace
    entry entry_config epmap height_sections slot table_class table_names trainer_id
    with_quant_attr out_threshold Scale_in Scale_in_eltwise Scale_out Scale_weights Scale_x Scale_y
    scale_x scale_y scale_out force_fp32_output fuse_alpha fuse_beta fuse_brelu_threshold
    """.split()  # noqa: SIM905
)
# Attributes that do nothing while they have one of these values.
_SWITCHES: dict[str, Sequence[Any]] = {
    **dict.fromkeys(("fuse_relu", "fuse_brelu", "fuse_with_relu", "use_quantizer"), (False,)),
    **dict.fromkeys(("fuse_relu_before_depthwise_conv", "fuse_residual_connection"), (False,)),
    **dict.fromkeys(("fuse_activation", "x_data_format", "y_data_format"), ("",)),
    **dict.fromkeys(("mkldnn_data_type", "onednn_data_type"), ("", "float32")),
    **{f"fused_{a}_{b}": ([],) for a in ("reshape", "transpose") for b in ("X", "Y", "Out")},
    "data_format": ("AnyLayout", "NCHW"),
    "head_number": (1,),
    "decimals": (0,),
    "allow_out_of_range": (False,),
}
# An attribute that is given as a tensor is computed at import, so an absurd one is refused first.
_LONGEST_LIST = 1 << 16
_MAPPINGS: dict[str, OperatorMapping] = {}


def maps(*types: str, **variants: Any) -> Callable[[_Function], _Function]:
    """Registers a function for these operators. For `type=variant` it gets the variant first."""

    def register(function: _Function) -> _Function:
        _MAPPINGS.update(dict.fromkeys(types, OperatorMapping(function)))
        _MAPPINGS.update({type: OperatorMapping(function, v) for type, v in variants.items()})
        return function

    return register


@cache
def mappings() -> Mapping[str, OperatorMapping]:
    package = import_module(f"{__package__}.operators")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return _MAPPINGS


def find(op: Operation) -> OperatorMapping:
    if op.has_blocks:
        raise UnsupportedError(f"control flow: the operator {op.written}")
    if op.type not in mappings():
        raise UnsupportedError(f"the operator {op.written}")
    return mappings()[op.type]


def checked_element(name: str) -> Element:
    if all(name != each.numpy for each in DTYPES.values()):
        raise UnsupportedError(f"the element type {name}")
    return Element(name)


class OperatorMapping:
    def __init__(self, function: Callable[..., Any], *variant: Any) -> None:
        self.function = function
        self.call = partial(function, *variant)

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """By Paddle's names, with their types. `lambda_` stands for `lambda`."""
        hints, (_, *own) = (
            get_type_hints(self.function),
            inspect.signature(self.call).parameters.values(),
        )
        return {p.name.rstrip("_"): p.replace(annotation=_required(hints[p.name])) for p in own}

    def arguments(self, op: Operation) -> dict[str, Any]:
        """What the function gets, with tensors still as their names. It needs none of them."""
        slots = [name for name, p in self.parameters.items() if p.kind is not p.KEYWORD_ONLY]
        if any(op.operands[len(slots) :]):
            raise ParseError(f"there are {len(op.operands)} operands, and not {len(slots)}")
        given = op.named | {name: each for name, each in zip(slots, op.operands) if each}
        arguments, causes = {}, []
        for name, value in given.items():
            if name in self.parameters:
                try:
                    arguments[name] = _attribute(self.parameters[name].annotation, value, name, op)
                except UnsupportedError as error:
                    causes += error.causes
            elif name in _SWITCHES and value not in _SWITCHES[name]:
                causes.append(f"{op.written} with {name}={value!r}")
            elif name not in _SWITCHES and name not in _NOISE:
                kind = "input" if isinstance(value, Operand) else "attribute"
                causes.append(f"the {kind} {name} of {op.written}")
        if causes:
            raise UnsupportedError(", ".join(causes), causes)
        for name, parameter in self.parameters.items():
            if name not in arguments and parameter.default is parameter.empty:
                raise ParseError(f"{name} is missing")
        return arguments

    def apply(
        self,
        builder: FoldingBuilder,
        op: Operation,
        arguments: Mapping[str, Any],
        tensors: Mapping[str, Value],
    ) -> Sequence[Value]:
        keywords = {}
        for name, value in arguments.items():
            parameter = self.parameters[name]
            if isinstance(value, Operand):
                values, what = [tensors[n] for n in value.names], f"the {name} of {op.written}"
                value = _operand(builder, parameter.annotation, values, what)
            keywords[parameter.name] = value
        results = self.call(builder, **keywords)
        return results if isinstance(results, list | tuple) else [results]


def _required(hint: Any) -> Any:
    """A type without its `| None`."""
    if get_origin(hint) not in (Union, UnionType):
        return hint
    return Union[tuple(each for each in get_args(hint) if each is not NoneType)]  # noqa: UP007


# The types that a file may have for a parameter of each plain type, or for its items.
_PLAIN: dict[Any, tuple[type, ...]] = {
    bool: (bool, int),
    int: (int,),
    Size: (int,),
    float: (float, int, bool),
    Value | float: (float, int, bool),
    str: (str,),
}


def _attribute(hint: Any, value: Any, name: str, op: Operation) -> Any:
    if isinstance(value, Operand) and hint not in (str, Element) and get_origin(hint) != Literal:
        return value
    if get_origin(hint) is Literal:
        if value not in get_args(hint):
            raise UnsupportedError(f"{op.written} with {name}={value!r}")
        return value
    if hint is Element and isinstance(value, int | str):
        if value in (-1, "Undefined(ALL_DTYPE)"):
            return None
        return checked_element(element_name(value) if isinstance(value, int) else value)
    if get_origin(hint) is Sequence:
        items = value if isinstance(value, list) else [value]
        if all(type(item) in _PLAIN.get(get_args(hint)[0], ()) for item in items):
            return items
    elif type(value) in _PLAIN.get(hint, ()):
        return value
    raise ParseError(f"{name} cannot be {str(value)[:60]}")


def _operand(builder: FoldingBuilder, hint: Any, values: list[Value], what: str) -> Any:
    if hint == Sequence[Value]:
        return values
    if hint != Value and any(product(each.shape).const > _LONGEST_LIST for each in values):
        raise ParseError(f"{what} cannot have more than {_LONGEST_LIST} elements")
    if get_origin(hint) is Sequence:
        items = builder.numbers if hint == Sequence[float] else builder.sizes
        return [_plain(get_args(hint)[0], e, what) for each in values for e in items(each, what)]
    if len(values) != 1:
        raise ParseError(f"{what} is {len(values)} tensors, and not one")
    if hint == Value:
        return values[0]
    if hint == Value | float:
        is_number = isinstance(values[0], Known) and not values[0].is_symbolic
        return (
            builder.scalar(values[0], what) if is_number else builder.reshape(values[0], shape=[])
        )
    return _plain(hint, builder.scalar(values[0], what), what)


def _plain(hint: Any, number: Any, what: str) -> Any:
    if isinstance(number, Index) and hint != Size:
        raise NotKnownError(what, [])
    return number
