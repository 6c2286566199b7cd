"""Measures `--split-reshape` against stock xDSL, and checks the targets in docs/performance.md."""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from math import log10
from pathlib import Path
from statistics import linear_regression
from tempfile import TemporaryDirectory

from families import FAMILIES
from matplotlib.figure import Figure
from measure import HERE, MODES, SMALL_FILE, Run, interpreter, measure, startup

SIZES = (256, 1024, 4096, 16384)
LARGEST_SIZE = 65536
Results = dict[tuple[str, int, str], Run]


def measure_all(sizes: list[int], jobs: int, folder: Path) -> Results:
    paths = {
        (family, size): folder / f"{family}-{size}.mlir" for size in sizes for family in FAMILIES
    }
    for (family, size), path in paths.items():
        path.write_text(FAMILIES[family](size))
    keys = [(family, size, mode) for family, size in paths for mode in ("stock", *MODES)]
    print("| family | tiles | run | ops in | ops out | parse | verify | pass | print | peak MB |")
    print("| --- " * 10 + "|")
    results = {}
    with ThreadPoolExecutor(jobs) as pool:
        for key, run in zip(
            keys, pool.map(lambda k: measure(paths[k[:2]], k[2]), keys), strict=True
        ):
            stages = [
                run.seconds["parse"],
                run.seconds["verify"],
                run.in_pass,
                run.seconds["print"],
            ]
            cells = [
                *key,
                run.ops_read,
                run.ops_written,
                *[f"{s:.2f}" for s in stages],
                round(run.megabytes),
            ]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
            results[key] = run
    return results


def growth(sizes: list[int], values: list[float]) -> float:
    """The factor for ten times the tiles, from a straight line through all sizes on log axes."""
    fit = linear_regression(list(map(log10, sizes)), [log10(max(value, 1e-4)) for value in values])
    return 10**fit.slope


def report_targets(results: Results, sizes: list[int], idle_megabytes: float) -> None:
    print(
        "\n| family | mode | 10x tiles: pass time | total time | memory "
        "| pass per op / stock parse | reading, stock / ours |"
    )
    print("| --- " * 7 + "|")
    worst = [0.0, 0.0, 0.0, 0.0, float("inf")]
    for family in FAMILIES:
        stock = results[family, sizes[-1], "stock"]
        for mode in MODES:
            runs = [results[family, size, mode] for size in sizes]
            last = runs[-1]
            per_op = last.in_pass / (last.ops_read + last.ops_written)
            figures = [
                growth(sizes, [run.in_pass for run in runs]),
                growth(sizes, [run.total for run in runs]),
                growth(sizes, [run.megabytes - idle_megabytes for run in runs]),
                per_op / (stock.seconds["parse"] / stock.ops_read),
                # Our verify stage also covers the output, so this errs against us.
                (stock.seconds["parse"] + stock.seconds["verify"])
                / (last.seconds["parse"] + last.seconds["verify"]),
            ]
            worst = [*map(max, worst[:4], figures[:4]), min(worst[4], figures[4])]
            print(f"| {family} | {mode} | " + " | ".join(f"{f:.2f}" for f in figures) + " |")
    print("| worst | | " + " | ".join(f"{figure:.2f}" for figure in worst) + " |")
    print("| target | | <= 13 | <= 13 | <= 11 | <= 0.2 | >= 2 |\n")
    for family, mode in product(("symbolic", "symbolic-offset", "index-offset"), MODES):
        symbolic, static = (results[f, sizes[-1], mode].in_pass for f in (family, "one-to-one"))
        print(f"{family} / static pass time, {mode}: {symbolic / static:.2f} (target <= 2)")


def plot(results: Results, sizes: list[int], path: Path) -> None:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    panels = [
        ("default", "in_pass", "pass, default mode (s)"),
        ("exact", "in_pass", "pass, exact mode (s)"),
        ("exact", "megabytes", "peak memory, exact mode (MB)"),
    ]
    for axes, (mode, figure_name, title) in zip(figure.subplots(1, 3), panels, strict=True):
        for family in FAMILIES:
            values = [getattr(results[family, size, mode], figure_name) for size in sizes]
            axes.loglog(sizes, values, marker="o", label=family)
        stock = [results["one-to-one", size, "stock"] for size in sizes]
        baseline = [run.total if figure_name == "in_pass" else run.megabytes for run in stock]
        axes.loglog(sizes, baseline, "k--", label="stock xDSL reads and\nprints one-to-one")
        axes.set(title=title, xlabel="tiles")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help=f"adds {LARGEST_SIZE:,} tiles")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check that it works")
    parser.add_argument("--jobs", type=int, default=2, help="measurements at a time; default: 2")
    parser.add_argument("--plot", type=Path, default=HERE / "out" / "scaling.png")
    options = parser.parse_args()
    sizes = [16, 64] if options.smoke else [*SIZES, *[LARGEST_SIZE] * options.full]

    with TemporaryDirectory() as folder:
        idle = measure(Path(shutil.copy(SMALL_FILE, folder)), "exact").megabytes
        results = measure_all(sizes, options.jobs, Path(folder))
    # At the smallest size, the noise in start-up is as large as what is measured.
    report_targets(results, sizes[1:] if sizes[2:] else sizes, idle)
    ours, theirs = startup(1 if options.smoke else 21)
    print(
        f"small file: tile-opt {ours:.2f} s, xdsl-opt {theirs:.2f} s: "
        f"{ours / theirs:.2f} (target <= 1.2)"
    )
    parsing, running, in_numpy = interpreter(256 if options.smoke else 4096)
    print(
        f"interpreter: parse {parsing:.2f} s, run {running:.2f} s, numpy {in_numpy:.3f} s: "
        f"run / (parse + 3 * numpy) = {running / (parsing + 3 * in_numpy):.2f} (target <= 1)"
    )
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    plot(results, sizes, options.plot)
    print(f"plot: {options.plot}")


if __name__ == "__main__":
    main()
