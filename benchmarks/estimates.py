"""Sets the cost model's estimate for `host` beside the measured time.

python benchmarks/estimates.py [MODEL...] [--schedules N]

Without `--schedules`, it compares the time of each model's schedule for `host`. With it, it asks
whether the estimate ranks that many schedules of each model as their times do.
"""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from networks import KINDS, LAYERS, NETWORKS, exported, made
from timing import fastest, print_row
from xdsl.dialects.builtin import ModuleOp

from tiledialect import backend
from tiledialect.analysis.calls import entry_function
from tiledialect.passes.manager import run_passes
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import load_target
from tiledialect.text import parse, to_text

# Repeats of one schedule's time differ by up to this factor.
NOISE = 1.05
_ITERATIONS, _SQUARES, _CYCLES_TO_MULTIPLY = 300_000, 100, 3


def cycles_per_second() -> float:
    """The system reports only the base clock, so this times multiplications that form a chain."""
    squares = [f"%y{i + 1} = arith.muli %y{i}, %y{i} : i64" for i in range(_SQUARES)]
    text = f"""func.func @main(%x: i64) -> i64 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %count = arith.constant {_ITERATIONS} : index
      %power = scf.for %i = %c0 to %count step %c1 iter_args(%y0 = %x) -> i64 {{
        {" ".join(squares)}
        scf.yield %y{_SQUARES} : i64
      }}
      return %power : i64
    }}"""
    chain = partial(backend.compile(parse(text), threads=1), [np.int64(3)])
    return _ITERATIONS * _SQUARES * _CYCLES_TO_MULTIPLY / fastest({0: chain}, 3)[0]


def schedules(text: str, count: int) -> Iterator[ModuleOp]:
    """The one for `host`, then others that differ, for budgets from 32 MiB down to 8 KiB."""
    budgets = [int(2 ** (25 - 12 * step / count)) for step in range(count + 1)]
    given, seen = parse(text, "model.mlir"), set[str]()
    run_passes(given, "convert-tensor-to-tile")
    for options in ["target=host", *[f"budget={budget} loops=true" for budget in budgets]]:
        run_passes(module := given.clone(), f"tile-pipeline{{{options}}}")
        if (printed := to_text(module)) not in seen:
            seen.add(printed)
            yield module
        if len(seen) == count:
            return


def measured_and_estimated(name: str, count: int) -> tuple[list[float], list[float]]:
    """Returns the seconds and the cycles of each schedule."""
    text, tensors = exported(network := made(name), network.inputs)
    arguments = [each.numpy() for each in tensors]
    modules, host = list(schedules(text, count)), load_target("host")
    calls = {i: partial(backend.compile(each), arguments) for i, each in enumerate(modules)}
    cycles = [estimate(entry_function(each, None), host).cycles for each in modules]
    return list(fastest(calls, 5).values()), cycles


def distinguishable(seconds: Sequence[float]) -> list[int]:
    """From the fastest on, the schedules that are slower than the last one by more than noise."""
    kept = list[int]()
    for position in np.argsort(seconds):
        if not kept or seconds[position] > NOISE * seconds[kept[-1]]:
            kept.append(position)
    return kept


def spearman(one: Sequence[float], other: Sequence[float]) -> str:
    return f"{np.corrcoef(np.argsort(np.argsort([one, other])))[0, 1]:.2f}"


def compare_times(names: Sequence[str]) -> None:
    print(f"{(clock := cycles_per_second()) / 1e9:.2f} GHz")
    print_row("model", "ms: measured", "estimated", "ratio")
    print_row(*["---"] * 4)
    for name in names:
        (seconds,), (cycles,) = measured_and_estimated(name, 1)
        times = [f"{1000 * each:.1f}" for each in (seconds, cycles / clock)]
        print_row(name, *times, f"{cycles / clock / seconds:.2f}")


def compare_ranks(names: Sequence[str], count: int) -> None:
    head = "model", "schedules", "ms: fastest", "slowest", "chosen", "correlation"
    print_row(*head, "schedules beyond the noise", "their correlation")
    print_row(*["---"] * 8)
    for name in names:
        seconds, cycles = measured_and_estimated(name, count)
        times = [f"{1000 * each:.1f}" for each in (min(seconds), max(seconds), seconds[0])]
        kept = distinguishable(seconds)
        among_kept = spearman([seconds[i] for i in kept], [cycles[i] for i in kept])
        print_row(name, len(seconds), *times, spearman(seconds, cycles), len(kept), among_kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=", ".join(NETWORKS))
    parser.add_argument("--schedules", type=int)
    options = parser.parse_args()
    if options.schedules is None:
        compare_times(options.models or KINDS)
    else:
        compare_ranks(options.models or LAYERS, options.schedules)


if __name__ == "__main__":
    main()
