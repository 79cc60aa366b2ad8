"""How an op is tied to a weight's elements, which stay outside the IR's text."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Self

from xdsl.ir import Data, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import IRDLOperation, irdl_attr_definition, opt_prop_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from cinn_dialects.dialects.dtypes import DType
from cinn_dialects.dialects.index import Index

if TYPE_CHECKING:
    import numpy as np


class Contents:
    """A weight's elements as they lie in its layout, if they are at hand. Nothing changes them."""

    def __init__(self, array: np.ndarray | None, digest: str = "") -> None:
        self.array = array
        self._digest = digest

    @property
    def digest(self) -> str:
        if not self._digest and self.array is not None:
            self._digest = hashlib.sha256(self.array.ravel().view("uint8").data).hexdigest()
        return self._digest


@irdl_attr_definition
class ContentsAttr(Data[Contents], SpacedOpaqueSyntaxAttribute):
    """A weight's elements, of which only the SHA-256 is printed."""

    name = "compute.contents"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Contents:
        return Contents(None, parser.parse_str_literal())

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string_literal(self.data.digest)


class HoldsWeight(IRDLOperation):
    """An op that may name a weight."""

    contents = opt_prop_def(ContentsAttr)

    def declared_weight(self) -> tuple[str, DType, tuple[Index, ...]] | None:
        """The weight's name and type, and the shape in which it is stored."""
        raise NotImplementedError

    @property
    def array(self) -> np.ndarray | None:
        return self.contents.data.array if self.contents else None

    def hold(self, array: np.ndarray) -> Self:
        self.contents = ContentsAttr(Contents(array))
        return self
