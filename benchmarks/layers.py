"""The heap of compiled models: untiled, fused by upstream MLIR, and in our regions.

python benchmarks/layers.py FILE... [--budget BYTES]
"""

import argparse
from pathlib import Path

from models import BUDGET, inputs_for, run_native

from tiledialect.passes.manager import run_passes
from tiledialect.text import parse

UPSTREAM_FUSION = [
    "--linalg-generalize-named-ops",
    "--linalg-fold-unit-extent-dims",
    "--canonicalize",
    "--linalg-fuse-elementwise-ops",
    "--canonicalize",
    "--cse",
]


def row(path: Path, budget: int) -> list[str]:
    given = parse(path.read_text(), path.name)
    inputs, tiled = inputs_for(given), given.clone()
    run_passes(tiled, f"convert-tensor-to-tile,tile-pipeline{{budget={budget} loops=true}}")
    programs = (given, ()), (given, UPSTREAM_FUSION), (tiled, ())
    untiled, upstream, ours = (run_native(each, inputs, before=flags) for each, flags in programs)
    pairs = zip(untiled.results, ours.results, strict=True)
    return [
        path.stem,
        *[f"{each.intermediate_bytes / 2**20:.2f}" for each in (untiled, upstream, ours)],
        "yes" if all(a.tobytes() == b.tobytes() for a, b in pairs) else "NO",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--budget", type=int, default=BUDGET)
    options = parser.parse_args()
    print("| model | MiB: untiled | upstream | ours | same bits |")
    print("| --- " * 5 + "|")
    for path in options.files:
        print("|", " | ".join(row(path, options.budget)), "|", flush=True)


if __name__ == "__main__":
    main()
