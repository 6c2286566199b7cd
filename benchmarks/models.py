"""Tiles linalg programs, counts false dependencies, and checks the numbers in compiled code.

python benchmarks/models.py FILE... [--no-run]
"""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.stats import tile_stats, total
from tiledialect.interpreter.run import entry_function, random_array
from tiledialect.passes.manager import run_passes
from tiledialect.tensors import element_of, shape_of
from tiledialect.text import parse

# MLIR's compiler is the judge of the tests.
sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.native import Measured, run_native

BUDGET = 2**20


def false_dependencies(module: ModuleOp) -> str:
    count = total(row.false_dependencies for row in tile_stats(module))
    return "unknown" if count is None else f"{count:,}"


def inputs_for(module: ModuleOp, length: int = 300) -> list[np.ndarray]:
    random, arrays = np.random.default_rng(0), []
    for value in entry_function(module, None).args:
        shape = tuple(length if n is None else n for n in shape_of(value))
        array = random_array(shape, element_of(value), random)
        arrays.append(array * array.dtype.type(0.05) if array.dtype.kind == "f" else array)
    return arrays


def fastest_runs(
    programs: Sequence[tuple[ModuleOp, Sequence[str]]],
    inputs: Sequence[np.ndarray],
    runs: int,
    rounds: int,
) -> list[Measured]:
    """Of each program after its flags of mlir-opt. In turns, so that a busy moment falls on all."""
    turns = [
        [run_native(module, inputs, runs=runs, before=flags) for module, flags in programs]
        for _ in range(rounds)
    ]
    return [min(each, key=lambda run: run.seconds) for each in zip(*turns, strict=True)]


def row(path: Path, runs: bool) -> list[str]:
    original = parse(path.read_text(), path.name)
    module = original.clone()
    start = time.perf_counter()
    run_passes(module, f"convert-tensor-to-tile,choose-tiles{{budget={BUDGET}}},expand-function")
    seconds, before = time.perf_counter() - start, false_dependencies(module)
    start = time.perf_counter()
    run_passes(module, "tile-pipeline")
    seconds += time.perf_counter() - start
    cells = [path.stem, before, false_dependencies(module), f"{seconds:.1f}"]
    if not runs:
        return [*cells, "not run", "not run"]
    # Optimizing thousands of unrolled tiles takes clang a quarter of an hour.
    old, new = (
        run_native(each, inputs_for(original), optimization="-O0") for each in (original, module)
    )
    is_same = all(a.tobytes() == b.tobytes() for a, b in zip(old.results, new.results, strict=True))
    heap = " to ".join(f"{each.intermediate_bytes / 2**20:.1f}" for each in (old, new))
    return [*cells, "yes" if is_same else "NO", heap]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--no-run", action="store_true", help="do not compile the programs")
    options = parser.parse_args()
    print("| model | false before | after | passes, s | same bits | heap, MiB |")
    print("| --- " * 6 + "|")
    for path in options.files:
        print("|", " | ".join(row(path, not options.no_run)), "|", flush=True)


if __name__ == "__main__":
    main()
