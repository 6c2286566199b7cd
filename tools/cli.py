"""What the tools share: reading, writing and failing well."""

import gc
import os
import re
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterable
from importlib.metadata import version
from io import BytesIO, TextIOWrapper
from math import isfinite
from pathlib import Path
from typing import NoReturn

from tiledialect import __version__
from tiledialect.diagnostics import Location, TileError
from tiledialect.limits import CHECK_SECONDS, OBJECTS_PER_COLLECTION

STDIN = "-"
_BYTECODE_MAGIC = b"ML\xefR"


class Arguments(ArgumentParser):
    """Reports a mistake in one line, without the whole usage."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def add_version(parser: ArgumentParser) -> None:
    text = f"{parser.prog} {__version__} (xDSL {version('xdsl')})"
    parser.add_argument("--version", action="version", version=text)


def natural(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise ArgumentTypeError(f"expected an integer of 0 or more, not '{text}'")
    return int(text)


def _symbol(text: str) -> tuple[str, int]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected NAME=VALUE, not '{text}'")
    return name.strip(), natural(value.strip())


def add_symbols(parser: ArgumentParser, summary: str) -> None:
    parser.add_argument(
        "--sym", nargs="+", action="extend", default=[], type=_symbol, metavar="N=3", help=summary
    )


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", text) or not float(text):
        raise ArgumentTypeError(f"expected a number of seconds above 0, not '{text}'")
    return float(text)


def add_time_limit(parser: ArgumentParser, of_what: str) -> None:
    summary = f"for {of_what}; default: {CHECK_SECONDS:.0f}"
    parser.add_argument(
        "--time-limit", type=_seconds, default=CHECK_SECONDS, metavar="SECONDS", help=summary
    )


def _tolerance(text: str) -> tuple[float, float]:
    number = r"\s*((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*"
    if parts := re.fullmatch(f"{number}(?:,{number})?", text):
        relative, absolute = map(float, parts.groups("0"))
        if isfinite(relative) and isfinite(absolute):
            return relative, absolute
    raise ArgumentTypeError(f"expected RTOL or RTOL,ATOL, each 0 or more, not '{text}'")


def add_tolerance(parser: ArgumentParser, of_what: str) -> None:
    summary = f"lets {of_what} accept other arithmetic, if numbers agree this closely"
    parser.add_argument("--tolerance", type=_tolerance, metavar="RTOL[,ATOL]", help=summary)


def display_name(path: str) -> str:
    return "<stdin>" if path == STDIN else os.fsencode(path).decode(errors="replace")


def read_bytes(path: str) -> bytes:
    try:
        data = sys.stdin.buffer.read() if path == STDIN else Path(path).read_bytes()
    except OSError as error:
        raise TileError(Location(display_name(path)), f"cannot read: {error.strerror}") from None
    if data.startswith(_BYTECODE_MAGIC):
        raise TileError(
            Location(display_name(path), 1, 1),
            "the file is MLIR bytecode; turn it into text with `mlir-opt FILE -o FILE.mlir`, "
            "or with torch-mlir-opt if it has ops of torch-mlir",
        )
    return data


def read_text(path: str) -> str:
    return decoded(read_bytes(path), display_name(path))


def decoded(data: bytes, name: str) -> str:
    try:
        return TextIOWrapper(BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        before = data[: error.start]
        where = Location(name, before.count(b"\n") + 1, error.start - before.rfind(b"\n"))
        raise TileError(where, "the file is not UTF-8 text") from None


def refuse_to_overwrite(output: str | None, inputs: Iterable[str]) -> None:
    for path in inputs if output is not None and os.path.isfile(output) else ():
        source = os.fstat(0) if path == STDIN else os.stat(path) if os.path.exists(path) else None
        if output is not None and source is not None and os.path.samestat(source, os.stat(output)):
            raise TileError(
                Location(output), "the output would overwrite an input; name another file"
            )


def write_output(path: str | None, data: bytes) -> None:
    """A file appears whole or not at all."""
    if path is None or path == STDIN:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    if path.endswith(("/", "/.")):
        raise TileError(Location(display_name(path)), "cannot write: it names a folder")
    # These name a file that the shell has opened, maybe to append to it.
    if opened := re.fullmatch(
        r"/dev/(stdout|stderr)|/(?:dev|proc/self)/fd/(\d+)", os.path.normpath(path)
    ):
        with open(int(opened[2] or 1 + (opened[1] == "stderr")), "wb", closefd=False) as stream:
            stream.write(data)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp") if target.name else target
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)
            return
        try:
            draft.write_bytes(data)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TileError(Location(display_name(path)), f"cannot write: {error.strerror}") from None


def run_tool(name: str, tool: Callable[[], int]) -> NoReturn:
    """Runs a tool as a process, and turns each failure into one line."""
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    status = 1
    try:
        status = tool()
    except TileError as error:
        print(error, file=sys.stderr)
    except KeyboardInterrupt:
        status = 130
    except MemoryError:
        print(f"{name}: error: out of memory", file=sys.stderr)
    except RecursionError:
        print(
            f"{name}: error: the input is nested past the limit of Python's stack", file=sys.stderr
        )
    except OSError as error:
        print(f"{name}: error: {error}", file=sys.stderr)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        print(f"{name}: internal error: {error!r} (PYTHONDEVMODE=1 shows where)", file=sys.stderr)
    gc.freeze()  # Spares the exit a walk over all the IR.
    sys.exit(status)
