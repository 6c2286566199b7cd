"""What `tile-opt` makes of a model's linalg, beside untiled code and upstream MLIR's fusion.

python benchmarks/models.py [MODEL...] [--budget SIZE]
"""

import argparse
import time

from judge import proof_seconds, run_native, same_bits
from networks import LAYERS, NETWORKS, exported, made
from timing import print_row
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.stats import tile_stats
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


def after(module: ModuleOp, passes: str) -> ModuleOp:
    run_passes(module := module.clone(), passes)
    return module


def false_dependencies(module: ModuleOp) -> str:
    """Those in a cumulative sum's loop cannot be counted."""
    counts = [row.false_dependencies for row in tile_stats(module)]
    return f"{sum(filter(None, counts)):,}" + " + unknown" * (None in counts)


def row(name: str, budget: str) -> list[str]:
    text, arguments = exported(network := made(name), network.inputs)
    given, inputs = parse(text, name), [each.numpy() for each in arguments]
    converted = after(given, "convert-tensor-to-tile")
    unrolled = after(converted, f"choose-tiles{{budget={budget}}},expand-function")
    start = time.perf_counter()
    fused = after(converted, f"tile-pipeline{{budget={budget} loops=true}}")
    seconds = time.perf_counter() - start
    programs = (given, ()), (given, UPSTREAM_FUSION), (fused, ())
    runs = [run_native(each, inputs, before=flags) for each, flags in programs]
    return [
        name,
        *map(false_dependencies, (unrolled, after(unrolled, "tile-pipeline"))),
        *[f"{each.intermediate_bytes / 2**20:.1f}" for each in runs],
        same_bits(runs[0], runs[2]),
        f"{seconds:.1f}",
        proof_seconds(converted, fused),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    models = [*LAYERS, "resnet"]
    parser.add_argument("models", nargs="*", default=models, help=", ".join(NETWORKS))
    parser.add_argument("--budget", default="1MiB")
    options = parser.parse_args()
    print_row(
        *("model", "false dependencies", "after", "MiB: untiled", "upstream", "ours"),
        *("same bits", "s: pipeline", "proof"),
    )
    print_row(*["---"] * 9)
    for name in options.models:
        print_row(*row(name, options.budget))


if __name__ == "__main__":
    main()
