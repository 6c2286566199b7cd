"""Whether the time that is estimated for `host` ranks schedules as their measured time does.

python benchmarks/estimates.py [MODEL...] [--schedules N]
"""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
from networks import LAYERS, NETWORKS, exported, made
from timing import fastest, print_row
from xdsl.dialects.builtin import ModuleOp

from tiledialect import backend
from tiledialect.analysis.calls import entry_function
from tiledialect.diagnostics import TileError
from tiledialect.passes.manager import run_passes
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import load_target
from tiledialect.text import parse, to_text


def schedules(text: str, count: int) -> Iterator[ModuleOp]:
    """The one for `host`, then others that differ, for budgets from 16 KiB to 32 MiB."""
    budgets = [int(2 ** (14 + 11 * step / (count + 3))) for step in range(count + 4)]
    given, seen = parse(text, "model.mlir"), set[str]()
    run_passes(given, "convert-tensor-to-tile")
    others = [f"budget={budget} loops=true" for budget in budgets[::-1]]
    for options in ["target=host", *others, *[f"{each} peak=64MiB" for each in others[::-1]]]:
        try:
            run_passes(module := given.clone(), f"tile-pipeline{{{options}}}")
        except TileError:
            continue
        if len(seen) < len(seen := seen | {to_text(module)}):
            yield module
        if len(seen) == count:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=LAYERS, help=", ".join(NETWORKS))
    parser.add_argument("--schedules", type=int, default=20)
    options, host = parser.parse_args(), load_target("host")
    print_row("model", "schedules", "ms: fastest", "slowest", "chosen", "rank correlation")
    print_row(*["---"] * 6)
    for name in options.models:
        text, arguments = exported(network := made(name), network.inputs)
        modules = list(schedules(text, options.schedules))
        calls = {i: partial(backend.compile(each), arguments) for i, each in enumerate(modules)}
        seconds = list(fastest(calls, 5).values())
        cycles = [estimate(entry_function(each, None), host).cycles for each in modules]
        correlation = np.corrcoef(np.argsort(np.argsort([seconds, cycles])))[0, 1]
        times = [f"{1000 * each:.1f}" for each in (min(seconds), max(seconds), seconds[0])]
        print_row(name, len(modules), *times, f"{correlation:.2f}")


if __name__ == "__main__":
    main()
