"""Plans models and large matmuls for accelerators, then checks and proves the plans.

python benchmarks/targets.py [MODEL...] [--targets TARGET...]
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

from judge import proof_seconds
from networks import LAYERS, NETWORKS, exported, made
from timing import print_row
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.calls import entry_function
from tiledialect.passes.manager import run_passes
from tiledialect.target.bound import least_traffic
from tiledialect.target.check import check_target
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import load_target
from tiledialect.text import parse

EXAMPLES = Path(__file__).parents[1] / "examples" / "targets"
TARGETS = "ascend-910b", str(EXAMPLES / "dsp.toml"), str(EXAMPLES / "systolic.toml")
MATMULS = (2000, "f32"), (4096, "f16"), (8192, "f32")


def programs(models: list[str]) -> Iterator[tuple[str, str]]:
    for name in models:
        yield name, exported(network := made(name), network.inputs)[0]
    for size, element in MATMULS:
        square = f"tensor<{size}x{size}x{element}>"
        yield (
            f"matmul-{size}-{element}",
            f"""func.func @main(%a: {square}, %b: {square}) -> {square} {{
              %c = tile.matmul %a, %b : ({square}, {square}) -> {square}
              return %c : {square}
            }}""",
        )


def planned(given: ModuleOp, target: str, reassociates: bool) -> ModuleOp:
    option = "reassociate=true" * reassociates
    run_passes(module := given.clone(), f'tile-pipeline{{target="{target}" {option}}}')
    return module


def row(text: str, target: str) -> list[str]:
    """The traffic is that of a plan that may reassociate, which no proof of equal bits covers."""
    given, machine = parse(text), load_target(target)
    run_passes(given, "convert-tensor-to-tile")
    start = time.perf_counter()
    function = entry_function(planned(given, target, reassociates=True), None)
    seconds = time.perf_counter() - start
    least = least_traffic(entry_function(given, None), machine)
    return [
        machine.name,
        "NO" if check_target(function, machine).faults else "yes",
        f"{estimate(function, machine).home_bytes / least:.2f}",
        f"{seconds:.1f}",
        proof_seconds(given, planned(given, target, reassociates=False)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=LAYERS, help=", ".join(NETWORKS))
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    options = parser.parse_args()
    print_row("program", "target", "fits", "traffic over its bound", "s: plan", "proof")
    print_row(*["---"] * 6)
    for name, text in programs(options.models):
        for target in options.targets:
            print_row(name, *row(text, target))


if __name__ == "__main__":
    main()
