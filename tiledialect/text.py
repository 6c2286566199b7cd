"""Modules from text and back."""

from io import StringIO

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import ModuleOp
from xdsl.printer import Printer

from tiledialect.dialect import Tile
from tiledialect.parser import TileParser
from tiledialect.verify import verify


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


def to_text(module: ModuleOp, *, generic: bool = False, locations: bool = False) -> str:
    stream = StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"
