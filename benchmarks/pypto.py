"""Counts false dependencies in a folder of PyPTO dumps, and checks each of our rewrites.

NAME.before.json.gz and NAME.after.json.gz are from around SplitReshape. NAME.fanout.json.gz, if
there is one, is from after SplitLargeFanoutTensor.
"""

import sys
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.stats import dependency_groups
from tiledialect.checker import compare
from tiledialect.passes.manager import run_passes
from tiledialect.tools.pypto import import_pypto
from tiledialect.tools.tile_translate import read_json


def false_dependencies(module: ModuleOp) -> str:
    """A dump has no loops. Pairs that are not known to be true or false make it a range."""
    pairs = [group.pairs for group in dependency_groups(module)]
    false, unknown = (sum(each[column] for each in pairs) for column in (1, 2))
    return f"{false:,}" + f" to {false + unknown:,}" * bool(unknown)


def main() -> None:
    print("| graph | before | SplitReshape | and fanout | default | exact | both equivalent |")
    print("| --- " * 7 + "|")
    doubts = []
    for path in sorted(Path(sys.argv[1]).glob("*.before.json.gz")):
        name = path.name.removesuffix(".before.json.gz")
        stages = [path.with_name(f"{name}.{s}.json.gz") for s in ("before", "after", "fanout")]
        before, *theirs = (import_pypto(read_json(str(p))) for p in stages if p.exists())
        ours = [before.clone(), before.clone()]
        for module, mode in zip(ours, ("default", "exact"), strict=True):
            run_passes(module, f"split-reshape{{mode={mode}}}")
        outcomes = [compare(before, module, time_limit=600) for module in ours]
        equivalent = "yes" if all(outcome.equivalent for outcome in outcomes) else "NO"
        doubts += [f"{name}: {outcome}" for outcome in outcomes if not outcome.equivalent]
        later = false_dependencies(theirs[1]) if theirs[1:] else "no dump"
        counts = [
            *map(false_dependencies, [before, theirs[0]]),
            later,
            *map(false_dependencies, ours),
        ]
        print("|", " | ".join([name, *counts, equivalent]), "|", flush=True)
    if doubts:
        sys.exit("\n".join(doubts))


if __name__ == "__main__":
    main()
