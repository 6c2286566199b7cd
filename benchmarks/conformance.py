"""Counts how the samples of PyTorch's op and module databases fare under our back end.

python benchmarks/conformance.py [NAME...] [--types TYPE...] [--samples N] [--seed N] [--jobs N]
"""

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from multiprocessing.connection import Connection, wait
from pathlib import Path

from timing import print_row

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support import databases
from support.pytorch import torch

COLUMNS = *databases.PASSING, "faults"
TYPES = {str(each).removeprefix("torch."): each for each in databases.DTYPES}


def run(name: str, options: argparse.Namespace, results: Connection) -> None:
    groups = {
        str(dtype): databases.cases(name, dtype, options.samples, options.seed)
        for dtype in map(TYPES.__getitem__, options.types)
    }
    groups["listed errors"] = databases.refused_cases(name)
    for group, cases in groups.items():
        for case in cases:
            results.send((group, case.label, databases.verdict(case)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(databases.entries()))
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--samples", type=int, default=3, help="for each entry and element type")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    torch.set_num_threads(1)
    # Each entry has a process of its own, so that a crash is counted. They start with all imported.
    databases.verdict(*databases.cases("mm", torch.float32, 1))
    gc.freeze()
    context, pending = multiprocessing.get_context("fork"), list(reversed(options.names))
    counts, running = Counter[tuple[str, str]](), {}
    while pending or running:
        while pending and len(running) < options.jobs:
            reader, writer = context.Pipe(duplex=False)
            name = pending.pop()
            running[reader] = context.Process(None, run, name, (name, options, writer))
            running[reader].start()
            writer.close()
        for reader in wait(list(running)):
            try:
                group, label, verdict = reader.recv()
            except EOFError:
                (process := running.pop(reader)).join()
                if not process.exitcode:
                    continue
                group, label, verdict = "crashes", process.name, f"exit {process.exitcode}"
            counts[group, verdict.partition(":")[0] if databases.passes(verdict) else "faults"] += 1
            if verdict not in COLUMNS:
                print(f"{label}: {verdict}", file=sys.stderr, flush=True)
    print_row("samples", *COLUMNS)
    print_row(*["---"] * (1 + len(COLUMNS)))
    for group in sorted({group for group, _ in counts}):
        print_row(group, *[f"{counts[group, column]:,}" for column in COLUMNS])
    return any(column == "faults" for _, column in counts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILEDIALECT_CACHE"] = folder
        sys.exit(main())
