"""Measurements, each in a process of its own."""

import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from tiledialect.geometry import tiling
from tiledialect.interpreter import run
from tiledialect.text import parse

HERE = Path(__file__).parent
SCRIPTS = Path(sysconfig.get_path("scripts"))
SMALL_FILE = HERE.parent / "examples" / "ragged.mlir"
MODES = ("default", "exact")
# A new process starts with its parent's peak memory, so a small one launches the tool.
LAUNCHER = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


@dataclass
class Run:
    seconds: dict[str, float]
    megabytes: float
    ops_read: int
    ops_written: int

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    @property
    def in_pass(self) -> float:
        return self.seconds.get("split-reshape", 0.0)


def _count_ops(path: Path) -> int:
    with path.open() as lines:
        return sum(" = " in line for line in lines)


def measure(path: Path, mode: str) -> Run:
    """`mode` is a mode of the pass, or `stock`."""
    output = path.with_suffix(f".{mode}")
    command = [SCRIPTS / "tile-opt", path, f"--split-reshape=mode={mode}", "--timing", "-o", output]
    if mode == "stock":
        command, output = [sys.executable, HERE / "stock.py", path], path
    done = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *command], capture_output=True, text=True, check=True
    )
    rows = [line.split() for line in done.stderr.splitlines() if ": note: " not in line]
    seconds = {row[-1]: float(row[0]) for row in rows if row[-1] != "total"}
    peak = int(done.stdout) / (2**20 if sys.platform == "darwin" else 2**10)
    return Run(seconds, peak, _count_ops(path), _count_ops(output))


def startup(repeats: int) -> tuple[float, float]:
    """Median seconds on a small file, of `tile-opt --split-reshape` and of `xdsl-opt`."""
    commands = [SCRIPTS / "tile-opt", "--split-reshape"], [SCRIPTS / "xdsl-opt"]
    environment = {name: v for name, v in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    times: tuple[list[float], list[float]] = [], []
    for _ in range(repeats):
        for command, record in zip(commands, times, strict=True):
            start = perf_counter()
            subprocess.run([*command, SMALL_FILE], capture_output=True, check=True, env=environment)
            record.append(perf_counter() - start)
    return median(times[0]), median(times[1])


def interpreter(side: int) -> tuple[float, float, float]:
    """Seconds to parse, to run, and in plain numpy, for a copy of f32 in tiles of 64 x 64."""
    big, boxes = f"tensor<{side}x{side}xf32>", list(tiling((side, side), (64, 64)))
    lines = [f"func.func @copy(%x: {big}) -> {big} {{", f"%a0 = tensor.empty() : {big}"]
    for i, box in enumerate(boxes):
        at, tile = list(box.offset), "tensor<64x64xf32>"
        lines.append(f"%v{i} = tile.view %x at {at} : {big} -> {tile}")
        lines.append(f"%a{i + 1} = tile.assemble %v{i} into %a{i} at {at} : {tile} into {big}")
    text = "\n".join([*lines, f"func.return %a{len(boxes)} : {big}", "}"])
    x = np.random.default_rng(0).random((side, side), np.float32)
    slices = [tuple(slice(*span) for span in box.spans) for box in boxes]

    start = perf_counter()
    module = parse(text)
    parsed = perf_counter()
    (result,) = run(module, [x])
    ran = perf_counter()
    expected = np.empty_like(x)
    for where in slices:
        expected[where] = x[where]
    copied = perf_counter()
    np.testing.assert_array_equal(result.data, expected)
    return parsed - start, ran - parsed, copied - ran
