"""`tile-translate`: turns the graphs of other tools into the tile dialect, and that into code."""

import gzip
import json
import re
import zlib
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from tiledialect.diagnostics import Location, TileError
from tiledialect.limits import MAX_DUMP_BYTES
from tiledialect.text import parse, to_text
from tiledialect.tools import cli
from tiledialect.tools.pypto.graph import import_pypto
from tiledialect.tools.stages import Stages


def read_json(path: str) -> Any:
    data, name = cli.read_bytes(path), cli.display_name(path)
    try:
        if path.endswith(".gz"):
            data = _gunzip(data)
    except (OSError, EOFError, zlib.error) as error:
        problem = "is cut off" if isinstance(error, EOFError) else f"is not valid gzip: {error}"
        raise TileError(Location(name), f"the file {problem}") from None
    if len(data) > MAX_DUMP_BYTES:
        raise TileError(Location(name), f"the dump is past the limit of {MAX_DUMP_BYTES} bytes")
    if not data.strip():
        raise TileError(Location(name), "the file is empty")
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        # A cut inside a word or a number leaves the error a few characters before the end.
        rest = error.doc[error.pos :].strip()
        cut_off = error.msg.startswith("Unterminated") or (
            error.pos and re.fullmatch(r"[\w.+-]{0,5}", rest)
        )
        problem = "the JSON is cut off" if cut_off else "the file is not JSON"
        raise TileError(
            Location(name, error.lineno, error.colno), f"{problem}: {error.msg}"
        ) from None
    except UnicodeDecodeError:
        raise TileError(
            Location(name), "the file is not JSON text; if it is gzipped, end its name in .gz"
        ) from None
    except (RecursionError, ValueError):
        raise TileError(
            Location(name), "the JSON is past Python's limit of nesting or of digits"
        ) from None


def _gunzip(data: bytes) -> bytes:
    """Stops just past the limit. `read(limit)` would allocate all of it up front."""
    chunks, size = [], 0
    with gzip.open(BytesIO(data)) as stream:
        while size <= MAX_DUMP_BYTES and (chunk := stream.read(1 << 24)):
            chunks.append(chunk)
            size += len(chunk)
    return b"".join(chunks)


def _commands(options: Namespace, parser: ArgumentParser) -> str:
    from tiledialect.analysis.calls import entry_function
    from tiledialect.analysis.dominance import check_definitions_come_first
    from tiledialect.target.commands.export import export_commands
    from tiledialect.target.reading import load_accelerator

    try:
        target = load_accelerator(options.export_commands)
    except ValueError as error:
        parser.error(str(error))
    module = parse(cli.read_text(options.input), cli.display_name(options.input))
    check_definitions_come_first(module)
    function = entry_function(module, options.entry)
    return export_commands(function, target, dict(options.sym), options.length)


def tile_translate(args: Sequence[str] | None = None) -> int:
    parser = cli.Arguments(
        prog="tile-translate", description="Imports into the tile dialect, or exports from it."
    )
    ways = parser.add_mutually_exclusive_group(required=True)
    ways.add_argument(
        "--import-pypto", action="store_true", help="reads a PyPTO dump, as .json or .json.gz"
    )
    ways.add_argument(
        "--export-triton", action="store_true", help="writes a Python file of Triton kernels"
    )
    ways.add_argument(
        "--export-commands",
        metavar="TARGET",
        help="writes the unrolled commands of a plan for this target, as JSON",
    )
    parser.add_argument("input", nargs="?", default=cli.STDIN, help="default: stdin")
    parser.add_argument(
        "--entry", metavar="NAME", help="the function to export; default: main, or the only one"
    )
    cli.add_symbols(parser, "binds symbols and integer arguments, for --export-commands")
    parser.add_argument(
        "--length", type=cli.natural, metavar="N", help="the size of each `?` axis, for the same"
    )
    parser.add_argument("-o", dest="output", metavar="FILE", help="default: stdout")
    cli.add_version(parser)
    options = parser.parse_args(args)
    if options.entry is not None and options.import_pypto:
        parser.error("--entry needs --export-triton or --export-commands")
    if (options.sym or options.length is not None) and options.export_commands is None:
        parser.error("--sym and --length need --export-commands")
    cli.refuse_to_overwrite(options.output, [options.input])
    name = cli.display_name(options.input)
    with Stages()("import" if options.import_pypto else "export"):
        if options.export_triton:
            from tiledialect.backend.triton import export_triton

            text = export_triton(parse(cli.read_text(options.input), name), options.entry)
        elif options.export_commands is not None:
            text = _commands(options, parser)
        else:
            text = to_text(import_pypto(read_json(options.input), name), locations=True)
    cli.write_output(options.output, text.encode())
    return 0


def main() -> None:
    cli.run_tool("tile-translate", tile_translate)


if __name__ == "__main__":
    main()
