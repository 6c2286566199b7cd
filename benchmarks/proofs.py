"""Rewrites each file, proves the result equivalent, and times the proof.

python benchmarks/proofs.py PASSES FILE...
"""

import sys
import time
from pathlib import Path

from tiledialect.checker import compare
from tiledialect.passes.manager import run_passes
from tiledialect.text import parse


def main() -> None:
    print("| program | seconds | verdict |")
    print("| --- " * 3 + "|")
    for path in map(Path, sys.argv[2:]):
        given = parse(path.read_text(), path.name)
        run_passes(rewritten := given.clone(), sys.argv[1])
        start = time.perf_counter()
        verdict = compare(given, rewritten, prove=True)
        print(f"| {path.stem} | {time.perf_counter() - start:.1f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
