"""How an op is tied to a weight's elements, which stay outside the IR's text."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Self

from xdsl.ir import Data, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import IRDLOperation, irdl_attr_definition, opt_prop_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from cinn_dialects.dialects.dtypes import DTYPES, DType
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.scoping import invalid

if TYPE_CHECKING:
    import numpy as np

# Text holds the elements of a weight this small. The others are in a file beside it.
MOST_INLINE_ELEMENTS = 16


class Contents:
    """A weight's elements as they lie in its layout, if they are at hand. Nothing changes them."""

    def __init__(self, array: np.ndarray | None, digest: str = "") -> None:
        self.array = array
        # Whether the array is mapped from a file, and so takes no memory.
        self.is_parked = False
        self._digest = digest

    @property
    def is_inline(self) -> bool:
        return self.array is not None and self.array.size <= MOST_INLINE_ELEMENTS

    @property
    def digest(self) -> str:
        if not self._digest and self.array is not None:
            self._digest = hashlib.sha256(self.array.ravel().view("uint8").data).hexdigest()
        return self._digest


@irdl_attr_definition
class ContentsAttr(Data[Contents], SpacedOpaqueSyntaxAttribute):
    """A weight's elements. A few are printed as `f32[2] "bytes in hex"`, more as their SHA-256."""

    name = "compute.contents"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Contents:
        if not (name := parser.parse_optional_keyword_in(list(DTYPES))):
            return Contents(None, parser.parse_str_literal())
        import numpy as np

        shape = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        data = bytes.fromhex(parser.parse_str_literal())
        return Contents(np.frombuffer(data, DTYPES[name].numpy).reshape(shape))

    def print_parameter(self, printer: Printer) -> None:
        if (array := self.data.array) is None or not self.data.is_inline:
            return printer.print_string_literal(self.data.digest)
        dtype = next(each for each in DTYPES.values() if each.numpy == array.dtype.name)
        printer.print_string(f'{dtype}{list(array.shape)} "{array.tobytes().hex()}"')


class HoldsWeight(IRDLOperation):
    """An op that may name a weight."""

    contents = opt_prop_def(ContentsAttr)

    def declared_weight(self) -> tuple[str, DType, tuple[Index, ...]] | None:
        """The weight's name and type, and the shape in which it is stored."""
        raise NotImplementedError

    @property
    def array(self) -> np.ndarray | None:
        return self.contents.data.array if self.contents else None

    def verify_contents(self) -> None:
        if (array := self.array) is not None and (weight := self.declared_weight()):
            declared = weight[1].numpy, tuple(extent.value for extent in weight[2])
            if (array.dtype.name, array.shape) != declared:
                invalid(self, f"holds {array.dtype} of shape {array.shape}, which is not its type")

    def hold(self, array: np.ndarray) -> Self:
        self.contents = ContentsAttr(Contents(array))
        return self
