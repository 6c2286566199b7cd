"""What `tile-run --native` runs and prints."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import TileError, table
from tiledialect.interpreter import Tensor
from tiledialect.interpreter.run import Runner, arguments_for, run_fitting
from tiledialect.interpreter.values import Array, Inadmissible, widened
from tiledialect.tensors import static_shape
from tiledialect.tools.native import Measured, run_native

_RUNS = 3


class Call(NamedTuple):
    arguments: list[Array]
    shown: list[Tensor] | None
    """The interpreter's results, where their valid shapes matter. Compiled code has none."""


def checked_call(
    function: FuncOp, inputs: Sequence[Array], symbols: Mapping[str, int], seed: int
) -> Call:
    """Compiled code checks no bindings, lengths or indices, so a run on numpy does."""
    end = function.get_return_op()
    must_run = bool(symbols) or end is None or not all(map(ValidShapes().is_full, end.operands))
    if must_run or any(static_shape(argument) is None for argument in function.args):
        try:
            arguments, results = run_fitting(Runner(function), inputs, symbols, seed)
            return Call(arguments, results if must_run else None)
        except TileError as error:
            # MLIR compiles more ops, and larger tensors, than the interpreter runs.
            if must_run or isinstance(error, Inadmissible):
                raise
    return Call(arguments_for(function, inputs, symbols, seed), None)


def measure(
    module: ModuleOp, call: Call, symbols: Mapping[str, int], entry: str | None
) -> tuple[Measured, list[Tensor]]:
    measured = run_native(module, call.arguments, symbols, entry=entry, runs=_RUNS)
    if call.shown is None:
        return measured, list(map(Tensor.of, measured.results))
    pairs = zip(measured.results, call.shown, strict=True)
    return measured, [Tensor(data, each.valid, each.mask) for data, each in pairs]


def figures(names: Sequence[str], runs: Sequence[Measured]) -> str:
    rows = [
        ["", *names],
        ["time, ms", *[f"{each.seconds * 1000:,.3f}" for each in runs]],
        ["peak heap, bytes", *[f"{each.peak_bytes:,}" for each in runs]],
        ["  less the results", *[f"{each.intermediate_bytes:,}" for each in runs]],
    ]
    return table(rows)


def difference(first: Sequence[Tensor], second: Sequence[Tensor]) -> str | None:
    """None if the second has the same bits wherever the first is defined."""
    for position, (old, new) in enumerate(zip(first, second, strict=True)):
        if (old.shape, old.valid) != (new.shape, new.valid) or not new.defined[old.defined].all():
            return f"result {position} differs in its shape, or in which elements are defined"
        a, b = old.data[old.defined], new.data[old.defined]
        if a.tobytes() != b.tobytes():
            with np.errstate(all="ignore"):
                gaps = [each.astype(widened(each.dtype)).astype(np.float64) for each in (a, b)]
                return (
                    f"result {position} differs, by at most {np.abs(gaps[0] - gaps[1]).max():.3g}"
                )
    return None
