"""Time and heap of compiled tile loops: as given, split, and fused by upstream MLIR.

python benchmarks/loops.py [FILE...]

A file is two nests with a reshape between them, and one op on tiles in each. Upstream fuses ops and
not loops, so it is given the two ops on whole tensors. It tiles the second as the file does and
fuses what it can into that, or else fuses the ops themselves and does not tile.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from judge import Measured, proof_seconds, run_native, same_bits
from timing import print_row
from xdsl.dialects.builtin import ModuleOp, UnitAttr

from tiledialect.analysis.calls import entry_function
from tiledialect.analysis.loops import Loop, carrier_of
from tiledialect.analysis.sizes import Sizes
from tiledialect.interpreter.run import random_array
from tiledialect.passes.manager import run_passes
from tiledialect.schedule.tileable import Tileable, computing_ops
from tiledialect.symbolic.expr import bounds
from tiledialect.tensors import element_of, shape_of
from tiledialect.text import parse

RUNS, ROUNDS, LENGTH = 3, 5, 2000
TILE_AND_FUSE = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match attributes {last} in %root
      : (!transform.any_op) -> !transform.any_op
    %all:COUNT = transform.structured.fuse %op tile_sizes SIZES {apply_cleanup}
      : (!transform.any_op) -> (TYPES)
    // Or each fused tile would be a slice of a buffer for the whole tensor.
    %f = transform.structured.match ops{["func.func"]} in %root
      : (!transform.any_op) -> !transform.any_op
    transform.apply_patterns to %f {
      transform.apply_patterns.canonicalization
      transform.apply_patterns.tensor.fold_tensor_empty
    } : !transform.any_op
    transform.yield
  }
}"""
FUSE_OPS = ["--linalg-fuse-elementwise-ops", "--canonicalize", "--cse"]


def on_whole_tensors(module: ModuleOp) -> list[int]:
    """Replaces each nest by its op. Returns the tile sizes of the last."""
    for nest in list(filter(Loop.of, entry_function(module, None).body.block.ops)):
        (op,) = computing_ops(nest)
        sizes = [int(bounds(size)[1]) for size in Tileable.of(op, Sizes()).sizes]
        sources = [operand.owner.operands[0] for operand in op.operands]
        is_own = [carrier_of(v) is not None and nest.is_ancestor(v.owner) for v in sources]
        whole = op.create(
            operands=[
                nest.operands[-1] if own else v for v, own in zip(sources, is_own, strict=True)
            ],
            result_types=nest.result_types,
            properties=op.properties,
            regions=[region.clone() for region in op.regions],
        )
        nest.parent.insert_op_before(whole, nest)
        # A size of 0 leaves a loop whole.
        ends = Tileable.of(whole, Sizes()).sizes
        sizes = [0 if size == end else size for size, end in zip(sizes, ends, strict=True)]
        nest.results[0].replace_all_uses_with(whole.results[0])
        nest.parent.erase_op(nest)
    whole.attributes["last"] = UnitAttr()
    return sizes


def fastest_runs(programs: Sequence[tuple[ModuleOp, Sequence[str]]]) -> list[Measured]:
    """Of each program after its flags of mlir-opt. In turns, so that a busy moment falls on all."""
    random, arguments = np.random.default_rng(0), entry_function(programs[0][0], None).args
    shapes = [tuple([LENGTH if n is None else n for n in shape_of(each)]) for each in arguments]
    inputs = [
        random_array(shape, element_of(each), random)
        for shape, each in zip(shapes, arguments, strict=True)
    ]
    turns = [
        [run_native(module, inputs, runs=RUNS, before=flags) for module, flags in programs]
        for _ in range(ROUNDS)
    ]
    return [min(each, key=lambda run: run.seconds) for each in zip(*turns, strict=True)]


def cell(measured: Measured) -> str:
    return f"{measured.seconds * 1000:.1f} ms, {measured.intermediate_bytes / 2**20:.2f} MiB"


def row(path: Path) -> list[str]:
    given = parse(path.read_text(), path.name)
    split, untiled = given.clone(), given.clone()
    run_passes(split, "convert-tensor-to-tile,split-reshape")
    run_passes(untiled, "convert-tensor-to-tile")
    sizes = on_whole_tensors(untiled)
    results = 1 + sum(size > 0 for size in sizes)
    script = TILE_AND_FUSE.replace("COUNT", str(results)).replace("SIZES", str(sizes))
    with TemporaryDirectory() as folder:
        library = Path(folder, "fuse.mlir")
        library.write_text(script.replace("TYPES", ", ".join(["!transform.any_op"] * results)))
        fuse = [
            f"--transform-preload-library=transform-library-paths={library}",
            "--transform-interpreter",
        ]
        programs = (given, ()), (split, ()), (untiled, fuse), (untiled, FUSE_OPS)
        runs = fastest_runs(programs)
    return [path.stem, *map(cell, runs), same_bits(*runs[:2]), proof_seconds(given, split)]


def main() -> None:
    print_row("program", "given", "split", "tile-and-fuse", "fused ops", "same bits", "proof, s")
    print_row(*["---"] * 7)
    for name in sys.argv[1:] or sorted(Path(__file__).with_name("nests").iterdir()):
        print_row(*row(Path(name)))


if __name__ == "__main__":
    main()
