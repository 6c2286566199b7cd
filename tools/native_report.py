"""What `tile-run --native` runs and prints."""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import TileError, table
from tiledialect.interpreter import Tensor, run
from tiledialect.interpreter.run import Runner, arguments_for, entry_function, run_fitting
from tiledialect.interpreter.values import Array, Inadmissible, widened
from tiledialect.tensors import static_shape
from tiledialect.tools.native import Measured, run_native

_RUNS = 3


def fitting_arguments(
    function: FuncOp, inputs: Sequence[Array], symbols: Mapping[str, int], seed: int
) -> list[Array]:
    """Compiled code checks no lengths or indices, so a run on numpy does, where it can."""
    if any(static_shape(argument) is None for argument in function.args):
        try:
            return run_fitting(Runner(function), inputs, symbols, seed)[0]
        except Inadmissible:
            raise
        except TileError:
            pass  # MLIR compiles more ops, and larger tensors, than the interpreter runs.
    return arguments_for(function, inputs, symbols, seed)


def measure(
    module: ModuleOp, arguments: Sequence[Array], symbols: Mapping[str, int], entry: str | None
) -> tuple[Measured, list[Tensor]]:
    """Compiled code has no valid shapes. Where they matter, the interpreter supplies them."""
    function, valids = entry_function(module, entry), ValidShapes()
    end = function.get_return_op()
    is_full = end is not None and all(map(valids.is_full, end.operands))
    # This also refuses a binding at which the compiled code would leave its tensors.
    shown = None if is_full and not symbols else run(module, arguments, symbols, entry=entry)
    measured = run_native(module, arguments, symbols, entry=entry, runs=_RUNS)
    if shown is None:
        return measured, list(map(Tensor.of, measured.results))
    pairs = zip(measured.results, shown, strict=True)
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
