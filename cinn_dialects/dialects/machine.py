"""The attribute of the `loops` dialect that holds a module's target."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from cinn_dialects.errors import ArgumentError
from cinn_dialects.target import Target

_TARGET_NUMBERS = ("l1", "l2", "threads")


@irdl_attr_definition
class TargetAttr(Data[Target]):
    """The machine, as the module's `loops.target` attribute: `<avx2, l1 = 32768, threads = 4>`."""

    name = "loops.target"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Target:
        with parser.in_angle_brackets():
            isa, numbers, dots = parser.parse_identifier(), dict[str, Any](), []
            while parser.parse_optional_punctuation(","):
                if key := parser.parse_optional_keyword_in(_TARGET_NUMBERS):
                    parser.parse_punctuation("=")
                    numbers[key] = parser.parse_integer()
                else:
                    dots.append(parser.parse_identifier())
            try:
                return Target(isa, **numbers, dots=tuple(dots))
            except ArgumentError as error:
                parser.raise_error(str(error))

    def print_parameter(self, printer: Printer) -> None:
        numbers = (f"{key} = {getattr(self.data, key)}" for key in _TARGET_NUMBERS)
        printer.print_string(f"<{', '.join([self.data.isa, *numbers, *self.data.dots])}>")


def target_of(op: Operation | Block) -> Target:
    """The target of the module around an op. A module that names none gets this machine."""
    module = op.get_toplevel_object()
    assert isinstance(module, ModuleOp)
    target = module.attributes.get(TargetAttr.name)
    if not isinstance(target, TargetAttr):
        target = module.attributes[TargetAttr.name] = TargetAttr(Target.host())
    return target.data
