"""What `tile-run --native` runs and prints."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tiledialect.backend import Program
from tiledialect.checker.tolerance import Stated, Tolerance
from tiledialect.checker.verdict import NO_ELEMENT
from tiledialect.diagnostics import counted, table
from tiledialect.interpreter import Tensor
from tiledialect.runtime.elements import Array, widened

_RUNS = 3
# A run of more seconds is not made again.
_LONG_RUN = 5


class Measured(NamedTuple):
    results: list[Tensor]
    seconds: float
    """The time of the fastest run."""
    arena_bytes: int


def measure(program: Program, symbols: Mapping[str, int], inputs: Sequence[Array]) -> Measured:
    results = program.run(inputs, symbols)
    seconds = [program.seconds]
    while len(seconds) < _RUNS and seconds[-1] < _LONG_RUN:
        del results
        results = program.run(inputs, symbols)
        seconds.append(program.seconds)
    return Measured(results, min(seconds), program.peak_bytes)


def figures(names: Sequence[str], runs: Sequence[Measured]) -> str:
    peaks = [run.arena_bytes + sum(each.data.nbytes for each in run.results) for run in runs]
    rows = [
        ["", *names],
        ["time, ms", *[f"{run.seconds * 1000:,.3f}" for run in runs]],
        ["peak heap, bytes", *[f"{peak:,}" for peak in peaks]],
        ["  less the results", *[f"{run.arena_bytes:,}" for run in runs]],
    ]
    return table(rows)


def verdict(
    first: Sequence[Tensor], second: Sequence[Tensor], within: Stated | None
) -> tuple[str, bool]:
    """Also returns whether the comparison has passed."""
    if (found := _difference(first, second)) is not None:
        tolerance = None if within is None else Tolerance.of(within)
        if tolerance is None or _difference(first, second, tolerance) is not None:
            return found, False
        return f"close: on these inputs, the results are within {tolerance}", True
    if (empty := sum(not each.defined.any() for each in first)) == len(first):
        return f"cannot tell: no element was compared: {NO_ELEMENT}", False
    unseen = f", {counted(empty, 'result')} without a defined element" if empty else ""
    return f"the results have the same bits{unseen}", True


def _difference(
    first: Sequence[Tensor], second: Sequence[Tensor], tolerance: Tolerance | None = None
) -> str | None:
    """None if the second has the same bits wherever the first is defined. All NaNs are alike."""
    for position, (old, new) in enumerate(zip(first, second, strict=True)):
        if (old.shape, old.valid) != (new.shape, new.valid) or not new.defined[old.defined].all():
            return f"result {position} differs in its shape, or in which elements are defined"
        a, b = old.data[old.defined], new.data[old.defined]
        with np.errstate(all="ignore"):
            differs = (a.view(f"V{a.itemsize}") != b.view(f"V{a.itemsize}")) & ((a == a) | (b == b))
            if differs.any() and not (tolerance and tolerance.admits(a, b).all()):
                x, y = (each[differs].astype(widened(a.dtype)).astype(complex) for each in (a, b))
                return f"result {position} differs, by at most {np.abs(x - y).max():.3g}"
    return None
