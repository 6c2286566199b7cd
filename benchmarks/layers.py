"""Heap and time of compiled models: untiled, fused by upstream MLIR, and in our regions.

python benchmarks/layers.py FILE... [--budget BYTES] [--rounds N]
"""

import argparse
from pathlib import Path

from models import BUDGET, fastest_runs, inputs_for

from tiledialect.passes.manager import run_passes
from tiledialect.text import parse

RUNS = 2
UPSTREAM_FUSION = [
    "--linalg-generalize-named-ops",
    "--linalg-fold-unit-extent-dims",
    "--canonicalize",
    "--linalg-fuse-elementwise-ops",
    "--canonicalize",
    "--cse",
]


def row(path: Path, budget: int, rounds: int) -> list[str]:
    given = parse(path.read_text(), path.name)
    inputs, tiled = inputs_for(given), given.clone()
    run_passes(tiled, f"convert-tensor-to-tile,tile-pipeline{{budget={budget} loops=true}}")
    programs = (given, ()), (given, UPSTREAM_FUSION), (tiled, ())
    untiled, upstream, ours = fastest_runs(programs, inputs, RUNS, rounds)
    pairs = zip(untiled.results, ours.results, strict=True)
    return [
        path.stem,
        *[f"{each.intermediate_bytes / 2**20:.2f}" for each in (untiled, upstream, ours)],
        *[f"{each.seconds * 1000:,.1f}" for each in (untiled, upstream, ours)],
        "yes" if all(a.tobytes() == b.tobytes() for a, b in pairs) else "NO",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--budget", type=int, default=BUDGET)
    parser.add_argument("--rounds", type=int, default=2, help="the fastest counts")
    options = parser.parse_args()
    print("| model | MiB: untiled | upstream | ours | ms: untiled | upstream | ours | same bits |")
    print("| --- " * 8 + "|")
    for path in options.files:
        print("|", " | ".join(row(path, options.budget, options.rounds)), "|", flush=True)


if __name__ == "__main__":
    main()
