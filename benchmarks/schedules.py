"""What the scheduler makes of models, by the cost model.

python benchmarks/schedules.py FILE... [--budget SIZE]
"""

import argparse
import time
from pathlib import Path

from tiledialect.analysis.cost import cost_of
from tiledialect.interpreter.run import entry_function
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.passes.manager import run_passes
from tiledialect.text import parse


def row(path: Path, budget: str) -> list[str]:
    module = parse(path.read_text(), path.name)
    run_passes(module, "convert-tensor-to-tile")
    before = cost_of(entry_function(module, None), ASSUMED_LOOP_AXIS)[0]
    start = time.process_time()
    run_passes(module, f"tile-pipeline{{budget={budget} loops=true}}")
    seconds = time.process_time() - start
    after = cost_of(entry_function(module, None), ASSUMED_LOOP_AXIS)[0]
    sizes = before.peak_bytes, after.peak_bytes, after.traffic_bytes, after.least_traffic_bytes
    work = f"{after.work / before.work:.2f}" if after.work and before.work else "unknown"
    cells = ["unknown" if size is None else f"{size / 2**20:,.2f}" for size in sizes]
    return [path.stem, budget, *cells, work, f"{seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--budget", default="1MiB")
    options = parser.parse_args()
    print("| model | budget | peak, MiB: untiled | fused | traffic, MiB | least | work | CPU s |")
    print("| --- " * 8 + "|")
    for path in options.files:
        print("|", " | ".join(row(path, options.budget)), "|", flush=True)


if __name__ == "__main__":
    main()
