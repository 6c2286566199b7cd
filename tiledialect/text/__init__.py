"""Modules from text and back."""

from functools import cached_property
from io import StringIO

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Attribute
from xdsl.printer import Printer

from tiledialect.dialect import Tile
from tiledialect.text.parser import TileParser
from tiledialect.text.verifier import verify


def make_context(*, allow_unregistered: bool = False) -> Context:
    """A context with the tile dialect and all of xDSL's. Add your own with `load_dialect`."""
    context = Context(allow_unregistered=allow_unregistered)
    for name, factory in get_all_dialects().items():
        context.register_dialect(name, factory)
    context.load_dialect(Tile)
    return context


def parse(text: str, name: str = "<string>", context: Context | None = None) -> ModuleOp:
    """Parses and verifies. Raises TileError, with `name` as the file of its location."""
    module = TileParser(context or make_context(), text, name).parse_module()
    verify(module)
    return module


class _Printer(Printer):
    """Spells each tensor type once, since types are most of the text."""

    @cached_property
    def _spellings(self) -> dict[int, tuple[Attribute, str]]:
        return {}

    def print_attribute(self, attribute: Attribute) -> None:
        if type(attribute) is not TensorType:
            return super().print_attribute(attribute)
        if id(attribute) not in self._spellings:
            # Holding the type keeps its id from being used again.
            self._spellings[id(attribute)] = attribute, str(attribute)
        self.print_string(self._spellings[id(attribute)][1])


def to_text(
    module: ModuleOp,
    *,
    generic: bool = False,
    locations: bool = False,
    context: Context | None = None,
) -> str:
    """`context` is needed only to print the resources of `dense_resource` attributes."""
    stream = StringIO()
    printer = _Printer(stream, print_generic_format=generic, print_debuginfo=locations)
    printer.print_op(module)
    if context is not None:
        printer.print_metadata(context.loaded_dialects)
    return stream.getvalue() + "\n"
