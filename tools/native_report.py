"""What `tile-run --native` runs and prints."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tiledialect.backend import Program
from tiledialect.diagnostics import table
from tiledialect.interpreter import Tensor
from tiledialect.interpreter.values import Array, widened

_RUNS = 3
# A run of more seconds is not made again.
_LONG_RUN = 5


class Measured(NamedTuple):
    arguments: list[Array]
    results: list[Tensor]
    seconds: float
    """Of the fastest run."""
    arena_bytes: int


def measure(
    program: Program, inputs: Sequence[Array], symbols: Mapping[str, int], seed: int
) -> Measured:
    arguments, results = program.run(inputs, symbols, seed=seed)
    seconds = [program.seconds]
    while len(seconds) < _RUNS and seconds[-1] < _LONG_RUN:
        del results
        _, results = program.run(arguments, symbols)
        seconds.append(program.seconds)
    return Measured(arguments, results, min(seconds), program.peak_bytes)


def figures(names: Sequence[str], runs: Sequence[Measured]) -> str:
    peaks = [run.arena_bytes + sum(each.data.nbytes for each in run.results) for run in runs]
    rows = [
        ["", *names],
        ["time, ms", *[f"{run.seconds * 1000:,.3f}" for run in runs]],
        ["peak heap, bytes", *[f"{peak:,}" for peak in peaks]],
        ["  less the results", *[f"{run.arena_bytes:,}" for run in runs]],
    ]
    return table(rows)


def difference(first: Sequence[Tensor], second: Sequence[Tensor]) -> str | None:
    """None if the second has the same bits wherever the first is defined. All NaNs are alike."""
    for position, (old, new) in enumerate(zip(first, second, strict=True)):
        if (old.shape, old.valid) != (new.shape, new.valid) or not new.defined[old.defined].all():
            return f"result {position} differs in its shape, or in which elements are defined"
        a, b = old.data[old.defined], new.data[old.defined]
        with np.errstate(all="ignore"):
            differs = (a.view(f"V{a.itemsize}") != b.view(f"V{a.itemsize}")) & ((a == a) | (b == b))
            if differs.any():
                x, y = (each[differs].astype(widened(a.dtype)).astype(complex) for each in (a, b))
                return f"result {position} differs, by at most {np.abs(x - y).max():.3g}"
    return None
