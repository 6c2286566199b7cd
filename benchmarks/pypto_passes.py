"""False dependencies after PyPTO's splitting passes and after ours, on graphs that PyPTO tiles.

python benchmarks/pypto_passes.py [KERNEL...]
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pypto_kernels
from timing import print_row
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.stats import dependency_groups
from tiledialect.checker import compare
from tiledialect.passes.manager import run_passes
from tiledialect.tools.pypto.graph import import_pypto
from tiledialect.tools.tile_translate import read_json


def false_dependencies(module: ModuleOp) -> str:
    """A dump has no loops. Pairs that are not known to be true or false make it a range."""
    pairs = [group.pairs for group in dependency_groups(module)]
    false, unknown = (sum(each[column] for each in pairs) for column in (1, 2))
    return f"{false:,}" + f" to {false + unknown:,}" * bool(unknown)


def dumped(kernel: str) -> list[ModuleOp]:
    """Before PyPTO's two passes, and after each. It keeps state, so each kernel has a process."""
    first, second = pypto_kernels.PASSES
    with TemporaryDirectory() as folder:
        subprocess.run([sys.executable, pypto_kernels.__file__, kernel], cwd=folder, check=True)
        names = f"Before_*_{first}_*", f"After_*_{first}_*", f"After_*_{second}_*"
        return [import_pypto(read_json(str(next(Path(folder).rglob(name))))) for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(pypto_kernels.KERNELS))
    options = parser.parse_args()
    print_row("kernel", "before", "SplitReshape", "and fanout", "default", "exact", "equivalent")
    print_row(*["---"] * 7)
    for kernel in options.kernels:
        before, *theirs = dumped(kernel)
        ours = [before.clone(), before.clone()]
        for module, mode in zip(ours, ("default", "exact"), strict=True):
            run_passes(module, f"split-reshape{{mode={mode}}}")
        is_same = all(compare(before, module).equivalent for module in ours)
        counts = map(false_dependencies, [before, *theirs, *ours])
        print_row(kernel, *counts, "yes" if is_same else "NO")


if __name__ == "__main__":
    main()
