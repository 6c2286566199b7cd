"""`tile-run`: executes a program, or checks that a rewrite of it kept its meaning."""

import argparse
import re
from collections.abc import Sequence
from functools import partial
from io import BytesIO
from operator import setitem
from textwrap import indent
from tokenize import TokenError
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.universe import Universe

from tiledialect import backend
from tiledialect.analysis.calls import entry_function
from tiledialect.checker import compare
from tiledialect.diagnostics import Location, TileError
from tiledialect.geometry import Box
from tiledialect.interpreter import Tensor, run
from tiledialect.interpreter.run import Arguments
from tiledialect.limits import MAX_THREADS
from tiledialect.runtime.elements import Array, is_native, widened
from tiledialect.runtime.faults import Inadmissible
from tiledialect.runtime.tensors import slices
from tiledialect.text import parse
from tiledialect.tools import cli
from tiledialect.tools.native_report import figures, measure, verdict
from tiledialect.tools.plugin import UNIVERSE
from tiledialect.tools.stages import Stages

_MOST_VALUES_SHOWN = 64


def _threads(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text) or not 1 <= int(text) <= MAX_THREADS:
        raise argparse.ArgumentTypeError(
            f"expected an integer from 1 to {MAX_THREADS}, not '{text}'"
        )
    return int(text)


def _arguments(args: Sequence[str] | None) -> argparse.Namespace:
    parser = cli.Arguments(prog="tile-run", description="Runs a program, or compares two.")
    add = parser.add_argument
    add("program", metavar="prog.mlir", help="- for stdin")
    add("--entry", metavar="F", help="the function; default: main, or the only one not called")
    add(
        "--input",
        nargs="+",
        action="extend",
        default=[],
        metavar="A.npy",
        help="the first arguments; the rest are random",
    )
    cli.add_symbols(parser, "binds symbols")
    add("--seed", type=cli.natural, default=0, help="for random inputs and bindings; default: 0")
    add("-o", dest="output", metavar="out.npz", help="saves result0, result1, ...")
    add("--compare", metavar="after.mlir", help="checks that this program is equivalent")
    add("--prove", action="store_true", help="with --compare: only a proof for all bindings counts")
    cli.add_tolerance(parser, "--compare")
    cli.add_time_limit(parser, "--compare")
    add("--native", action="store_true", help="runs compiled code; also prints time and memory")
    add("--threads", type=_threads, metavar="N", help="with --native; default: all usable cores")
    add("--allow-unregistered-dialect", action="store_true", help="always on; as in tile-opt")
    cli.add_version(parser)
    options = parser.parse_args(args)
    if options.compare and (options.output or (options.input and not options.native)):
        parser.error("--compare makes its own inputs and writes no file")
    if options.prove and (options.native or not options.compare):
        parser.error("--prove needs --compare, and runs no compiled code")
    if options.tolerance is not None and (options.prove or not options.compare):
        parser.error("--tolerance needs --compare, and a proof has no use for it")
    if options.threads and not options.native:
        parser.error("--threads needs --native")
    if len(dict(options.sym)) < len(options.sym):
        parser.error("--sym binds a symbol twice")
    return options


def _load_module(path: str) -> ModuleOp:
    context = Context(allow_unregistered=True)
    for name, factory in (Universe.get_multiverse().all_dialects | UNIVERSE.all_dialects).items():
        context.register_dialect(name, factory)
    return parse(cli.read_text(path), cli.display_name(path), context)


def _float8_e5m2(path: str) -> Array | None:
    """numpy saves this one type of ml_dtypes as `<f1`, which it then cannot read."""
    with open(path, "rb") as file:
        if b"'descr': '<f1'" not in (head := file.read(32)):
            return None
        data = head.replace(b"'<f1'", b"'|u1'") + file.read()
    array: Array = np.load(BytesIO(data)).view(ml_dtypes.float8_e5m2)
    return array


def _load_array(path: str) -> Array:
    try:
        if (raw := _float8_e5m2(path)) is not None:
            return raw
        # Mapped, so that a header cannot claim more memory than the file holds.
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError, SyntaxError, TokenError) as error:
        reason = (
            error.strerror
            if isinstance(error, OSError)
            else f"it is no complete .npy file ({error})"
        )
        raise TileError(Location(path), f"cannot read: {reason}") from None


def _portable(tensor: Tensor) -> Array:
    data = tensor.numpy()
    return data if is_native(data.dtype) else data.astype(widened(data.dtype))


def _summary(position: int, tensor: Tensor) -> str:
    inside = slices(Box.whole(tensor.valid))
    holes = np.count_nonzero(~tensor.defined[inside])
    head = f"result {position}: {tensor.data.dtype}, "
    head += f"shape {list(tensor.shape)}, valid {list(tensor.valid)}"
    head += f", {holes} undefined inside (shown as 0)" if holes else ""
    values = _portable(tensor)[inside]
    if values.ndim > 2 and values.size > _MOST_VALUES_SHOWN:
        values = values.reshape(-1)
    shown = np.array2string(
        values, precision=4, threshold=_MOST_VALUES_SHOWN, edgeitems=3, max_line_width=96
    )
    return f"{head}\n{indent(shown, '  ')}"


def _compiled(module: ModuleOp, options: argparse.Namespace) -> backend.Program:
    return backend.compile(module, options.threads, entry=options.entry)


def _compare_natively(before: ModuleOp, after: ModuleOp, options: argparse.Namespace) -> int:
    symbols, inputs = dict(options.sym), list(map(_load_array, options.input))
    first, second = (entry_function(module, options.entry) for module in (before, after))
    if first.function_type != second.function_type:
        raise TileError.at(second, "the two functions differ in their types")
    arguments, attempt = Arguments(first), partial(measure, _compiled(before, options), symbols)
    complete, old = arguments.fitting(attempt, inputs, symbols, options.seed)
    try:
        new = measure(_compiled(after, options), symbols, complete)
    except Inadmissible as misfit:
        raise arguments.with_advice(misfit, inputs) from None
    print(figures([cli.display_name(options.program), options.compare], [old, new]))
    text, passed = verdict(old.results, new.results, options.tolerance)
    print(text)
    return int(not passed)


def tile_run(args: Sequence[str] | None = None) -> int:
    options, stage = _arguments(args), Stages()
    cli.refuse_to_overwrite(options.output, [options.program, *options.input])
    with stage("parse"):
        module = _load_module(options.program)
        after = _load_module(options.compare) if options.compare else None
    if after is not None and options.native:
        with stage("compile and run"):
            return _compare_natively(module, after, options)
    if after is not None:
        done = [0.0]
        with stage("prove" if options.prove else "compare", lambda: done[0]):
            outcome = compare(
                module,
                after,
                entry=options.entry,
                seed=options.seed,
                symbols=dict(options.sym),
                prove=options.prove,
                tolerance=options.tolerance,
                time_limit=options.time_limit,
                progress=lambda fraction: setitem(done, 0, fraction),
            )
        print(outcome)
        return int(not outcome.passed)
    with stage("run"):
        inputs = list(map(_load_array, options.input))
        symbols, measured = dict(options.sym), None
        if options.native:
            attempt = partial(measure, _compiled(module, options), symbols)
            arguments = Arguments(entry_function(module, options.entry))
            _, measured = arguments.fitting(attempt, inputs, symbols, options.seed)
            results = measured.results
        else:
            results = run(module, inputs, symbols, entry=options.entry, seed=options.seed)
    if options.output is not None:
        archive = BytesIO()
        arrays: dict[str, Any] = {f"result{i}": _portable(r) for i, r in enumerate(results)}
        np.savez(archive, **arrays)
        cli.write_output(options.output, archive.getvalue())
    for position, result in enumerate(results if options.output != cli.STDIN else ()):
        print(_summary(position, result))
    if measured is not None and options.output != cli.STDIN:
        print(figures([cli.display_name(options.program)], [measured]))
    return 0


def main() -> None:
    cli.run_tool("tile-run", tile_run)


if __name__ == "__main__":
    main()
