"""Modules from text and back."""

from io import StringIO

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import ModuleOp

from tiledialect.dialect import Tile
from tiledialect.text.parser import TileParser
from tiledialect.text.printer import TilePrinter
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


def to_text(
    module: ModuleOp,
    *,
    generic: bool = False,
    locations: bool = False,
    context: Context | None = None,
) -> str:
    """`context` is needed only for resources of a dialect of your own."""
    stream = StringIO()
    printer = TilePrinter(stream, print_generic_format=generic, print_debuginfo=locations)
    printer.print_op(module)
    printer.print_resources()
    if context is not None:
        printer.print_metadata(context.loaded_dialects)
    return stream.getvalue() + "\n"
