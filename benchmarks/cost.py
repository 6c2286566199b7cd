"""The modelled cost of PyPTO's graphs and of linalg models, before and after the passes.

python benchmarks/cost.py FILE...

A file is a model, or a dump NAME.before.json.gz as benchmarks/pypto.py takes it.
"""

import sys
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.cost import cost_of
from tiledialect.interpreter.run import entry_function
from tiledialect.passes.manager import run_passes
from tiledialect.text import parse
from tiledialect.tools.pypto import import_pypto
from tiledialect.tools.tile_translate import read_json

BUDGET, LENGTH = 2**20, 300
# PyPTO cleans up and schedules later, so its graphs get these passes too.
TIDY = "canonicalize,cse,dce,schedule-tiles"
SPLIT = "split-reshape{mode=exact}," + TIDY


def after(module: ModuleOp, passes: str) -> ModuleOp:
    run_passes(module := module.clone(), passes)
    return module


def stages(path: Path) -> list[ModuleOp]:
    if path.suffix == ".mlir":
        given = after(parse(path.read_text(), path.name), "convert-tensor-to-tile")
        tiled = after(given, f"choose-tiles{{budget={BUDGET}}},expand-function")
        looped = after(given, f"tile-pipeline{{budget={BUDGET} loops=true}}")
        return [given, tiled, after(tiled, SPLIT), looped]
    dumps = [path.with_name(path.name.replace("before", name)) for name in ("after", "fanout")]
    theirs = next(each for each in reversed(dumps) if each.exists())
    given, theirs = (import_pypto(read_json(str(each))) for each in (path, theirs))
    return [given, after(theirs, TIDY), after(given, SPLIT)]


def main() -> None:
    print("| program | peak, MiB | critical path, millions | copied, MiB |")
    print("| --- " * 4 + "|")
    for path in map(Path, sys.argv[1:]):
        costs = [cost_of(entry_function(module, None), LENGTH)[0] for module in stages(path)]
        cells = [
            " / ".join(
                "unknown" if (n := getattr(c, name)) is None else f"{n / unit:.2f}" for c in costs
            )
            for name, unit in (
                ("peak_bytes", 2**20),
                ("critical_path", 1e6),
                ("copied_bytes", 2**20),
            )
        ]
        print("|", " | ".join([path.name.split(".")[0], *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
