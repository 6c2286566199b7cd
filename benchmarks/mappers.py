"""Sets the DRAM traffic of our plans, and the time to find them, beside ZigZag's.

python benchmarks/mappers.py [WORKLOAD...] [--targets TARGET...] [--python PYTHON] [--keep FOLDER]

It needs `pip install zigzag-dse`, here or in the environment of --python. ZigZag's machine is made
from our target, and both workloads from one description. A layer multiplies i8, sums in i32, and
stores i8. ZigZag minimises the bytes to and from DRAM, while we minimise cycles. It maps one layer
at a time, so its figures for a block are sums. Times are processor seconds, without imports.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from timing import print_row
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.calls import entry_function
from tiledialect.diagnostics import TileError
from tiledialect.passes.manager import run_passes
from tiledialect.target.check import check_target
from tiledialect.target.description import Target, Unit
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import load_target
from tiledialect.text import parse, to_text

HERE = Path(__file__).parent
TARGETS = [str(HERE / "machines" / f"{name}.toml") for name in ("flat", "nested")]
# In bits. ZigZag needs a size for DRAM, and narrows its array to the width of the nearest memory.
AMPLE = 2**40
WIDE = 2**20


class Layer(NamedTuple):
    """A matmul, or a convolution of one image whose border is already padded."""

    points: tuple[int, ...]
    """These are the rows of a matmul, or the height and width of a convolution's result."""
    inputs: int
    outputs: int
    window: int = 1
    stride: int = 1

    @property
    def is_matmul(self) -> bool:
        return len(self.points) == 1

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Gives those of the input, the weights and the result, with the channels last."""
        batch, window = ((), ()) if self.is_matmul else ((1,), (self.window,) * 2)
        read = [(n - 1) * self.stride + self.window for n in self.points]
        return [
            (*batch, *read, self.inputs),
            (*window, self.inputs, self.outputs),
            (*batch, *self.points, self.outputs),
        ]


# ZigZag's tiles divide their loops, so all sizes have many factors. The tensor inside a block is
# larger than the machines' memories, so ZigZag's option to keep whole tensors there cannot apply.
WORKLOADS = {
    "matmul-1024": [Layer((1024,), 1024, 1024)],
    "matmul-bert-up": [Layer((512,), 768, 3072)],
    "matmul-deep": [Layer((256,), 4096, 256)],
    "conv-56x64": [Layer((56, 56), 64, 64, 3)],
    "conv-14x256": [Layer((14, 14), 256, 256, 3)],
    "conv-strided": [Layer((28, 28), 128, 128, 3, 2)],
    "mlp": [Layer((2048,), 128, 512), Layer((2048,), 512, 128)],
    "conv-relu-conv": [Layer((112, 112), 32, 64, 3), Layer((112, 112), 64, 32)],
}


def tensor(shape: Sequence[int], element: str) -> str:
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def layer_text(layer: Layer, i: int) -> str:
    """Makes `%x{i + 1}` from `%x{i}`. The sums are scaled, and clamped as by a ReLU."""
    x, w, y = (tensor(shape, "i8") for shape in layer.shapes)
    sums, rank = tensor(layer.shapes[2], "i32"), len(layer.shapes[2])
    strides = f"{{strides = dense<{layer.stride}> : tensor<2xi64>}}"
    op = "linalg.matmul" if layer.is_matmul else f"linalg.conv_2d_nhwc_hwcf {strides}"
    loops = ", ".join(f"d{axis}" for axis in range(rank))
    same = f"affine_map<({loops}) -> ({loops})>"
    return f"""
      %empty{i} = tensor.empty() : {sums}
      %start{i} = linalg.fill ins(%zero : i32) outs(%empty{i} : {sums}) -> {sums}
      %sums{i} = {op} ins(%x{i}, %w{i} : {x}, {w}) outs(%start{i} : {sums}) -> {sums}
      %into{i} = tensor.empty() : {y}
      %x{i + 1} = linalg.generic
          {{indexing_maps = [{same}, {same}], iterator_types = {json.dumps(["parallel"] * rank)}}}
          ins(%sums{i} : {sums}) outs(%into{i} : {y}) {{
      ^bb0(%sum: i32, %old: i8):
        %scaled = arith.shrsi %sum, %shift : i32
        %positive = arith.maxsi %scaled, %zero : i32
        %clamped = arith.minsi %positive, %most : i32
        %byte = arith.trunci %clamped : i32 to i8
        linalg.yield %byte : i8
      }} -> {y}"""


def program(layers: list[Layer]) -> str:
    x, y = tensor(layers[0].shapes[0], "i8"), tensor(layers[-1].shapes[2], "i8")
    weights = [f"%w{i}: {tensor(each.shapes[1], 'i8')}" for i, each in enumerate(layers)]
    return f"""func.func @main(%x0: {x}, {", ".join(weights)}) -> {y} {{
      %zero = arith.constant 0 : i32
      %shift = arith.constant 10 : i32
      %most = arith.constant 127 : i32
      {"".join(layer_text(each, i) for i, each in enumerate(layers))}
      return %x{len(layers)} : {y}
    }}"""


def least_bytes(layers: list[Layer]) -> int:
    """Reads each argument and writes the result once."""
    shapes = layers[0].shapes[0], *[each.shapes[1] for each in layers], layers[-1].shapes[2]
    return sum(map(prod, shapes))


def planned(layers: list[Layer], target: str) -> tuple[ModuleOp, float]:
    module, start = parse(program(layers)), time.process_time()
    run_passes(module, f'convert-tensor-to-tile,tile-pipeline{{target="{target}"}}')
    return module, time.process_time() - start


def array_of(target: Target) -> Unit:
    return next((unit for unit in target.units if unit.runs == "contraction"), target.general_unit)


def routes(target: Target) -> dict[str, Sequence[str]]:
    """Gives each of ZigZag's operands its memories, from the home memory to the array."""
    unit, home = array_of(target), target.home
    ends = {"I1": unit.reads[0], "I2": unit.reads[:2][-1], "O": unit.writes}
    found = {operand: target.route(home, end) or () for operand, end in ends.items()}
    is_two_way = tuple(found["O"][::-1]) == tuple(target.route(unit.writes, home) or ())
    if target.cores > 1 or target.is_cached or not (all(found.values()) and is_two_way):
        sys.exit(
            f"ZigZag cannot describe {target.name}: it needs one core without caches, "
            "whose accumulators can go to the home memory and back"
        )
    return found


def ports(operands: list[str], width: int) -> Iterator[dict[str, Any]]:
    """No two streams share a port, which spares ZigZag the slow part of its model of latency."""
    moves = {"fh": "write", "tl": "read", "fl": "write", "th": "read"}
    streams = [(each, move) for each in operands for move in list(moves)[: 4 if each == "O" else 2]]
    for number, (operand, move) in enumerate(streams, 1):
        yield {
            "name": f"{moves[move][0]}_port_{number}",
            "type": moves[move],
            "bandwidth_min": 8,
            "bandwidth_max": width,
            "allocation": [f"{operand}, {move}"],
        }


def zigzag_machine(target: Target) -> dict[str, Any]:
    """Only a byte to or from the home memory costs energy, so the energy is the traffic."""
    held, axes = routes(target), ["D1", "D2", "D3"]
    depths = {name: depth for route in held.values() for depth, name in enumerate(route)}
    memories = {}
    for name in sorted(depths, key=depths.__getitem__, reverse=True):
        is_home, operands = name == target.home, [each for each in held if name in held[each]]
        memories[name] = {
            "size": AMPLE if is_home else 8 * int(target.memories[name].size),
            **dict.fromkeys(("r_cost", "w_cost"), float(is_home)),
            "area": 0,
            "latency": 1,
            "operands": operands,
            "ports": list(ports(operands, 8 if is_home else WIDE)),
            "served_dimensions": axes,
        }
    sizes = list(array_of(target).multiple)
    array = {"unit_energy": 0, "unit_area": 0, "dimensions": axes, "sizes": sizes}
    return {"name": target.name, "memories": memories, "operational_array": array}


def zigzag_layer(layer: Layer) -> dict[str, Any]:
    sizes = {"K": layer.outputs, "C": layer.inputs, "OX": layer.points[-1]}
    equation, relations = "O[ox][k]+=W[c][k]*I[ox][c]", []
    if not layer.is_matmul:
        sizes |= {"OY": layer.points[0], "FY": layer.window, "FX": layer.window}
        equation = "O[oy][ox][k]+=W[fy][fx][c][k]*I[iy][ix][c]"
        relations = [f"i{axis}={layer.stride}*o{axis}+1*f{axis}" for axis in "xy"]
    return {
        "id": 0,
        "operator_type": "Gemm" if layer.is_matmul else "Conv",
        "equation": equation,
        "dimension_relations": relations,
        "loop_dims": list(sizes),
        "loop_sizes": list(sizes.values()),
        "operand_precision": {"I": 8, "W": 8, "O": 32, "O_final": 8},
        "operand_source": {"I": 0, "W": 0},
    }


def zigzag_mapping(target: Target) -> dict[str, Any]:
    """Lays the array along the loops that are our M, N and K, and leaves the rest to the search."""
    loops = zip(("D1", "D2", "D3"), ("OX", "K", "C"), array_of(target).multiple, strict=True)
    return {
        "spatial_mapping": {axis: [f"{loop}, {size}"] for axis, loop, size in loops},
        "memory_operand_links": {"O": "O", "W": "I2", "I": "I1"},
    }


def zigzag(layer: Layer, target: Target, options: argparse.Namespace, kept: Path) -> dict[str, Any]:
    """Gives the bytes, seconds and loops of each search. An answer that was kept is used again."""
    files = {
        "accelerator.yaml": zigzag_machine(target),
        "workload.yaml": [zigzag_layer(layer)],
        "mapping.yaml": [
            {"name": name, **zigzag_mapping(target)} for name in ("default", "Gemm", "Conv")
        ],
        "search.json": {key: vars(options)[key] for key in ("factors", "steps", "starts")},
    }
    script = HERE / "zigzag_search.py"
    folder = (
        kept / hashlib.sha256(json.dumps([files, script.read_text()]).encode()).hexdigest()[:12]
    )
    if not (answer := folder / "answer.json").exists():
        folder.mkdir(exist_ok=True)
        for name, content in files.items():
            # JSON is a subset of YAML.
            (folder / name).write_text(json.dumps(content, indent=2))
        if subprocess.run([options.python, script, folder], check=False).returncode:
            sys.exit(f"ZigZag failed. Does {options.python} have zigzag-dse? See --python.")
    return json.loads(answer.read_text())


def row(name: str, target: str, options: argparse.Namespace, kept: Path) -> list[str]:
    layers, machine = WORKLOADS[name], load_target(target)
    answers = [zigzag(each, machine, options, kept) for each in layers]
    best = [min(each.values(), key=lambda found: found["bytes"]) for each in answers]
    theirs = sum(each["bytes"] for each in best)
    cells = [name, machine.name, f"{least_bytes(layers):,}"]
    for search in ("loma", "salsa"):
        size, seconds = (sum(each[search][key] for each in answers) for key in ("bytes", "seconds"))
        cells += [f"{size:,}", f"{seconds:.1f}"]
    stem = f"{name}-{machine.name}"
    (kept / f"{stem}.txt").write_text("\n\n".join(each["loops"] for each in best) + "\n")
    try:
        module, seconds = planned(layers, target)
    except TileError as error:
        return [*cells, f"no plan: {error.diagnostic.message}", "", ""]
    (kept / f"{stem}.mlir").write_text(to_text(module))
    function = entry_function(module, None)
    if check_target(function, machine).faults:
        return [*cells, "DOES NOT FIT", f"{seconds:.1f}", ""]
    ours = estimate(function, machine).home_bytes
    return [*cells, f"{ours:,.0f}", f"{seconds:.1f}", f"{ours / theirs:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    add("--targets", nargs="+", default=TARGETS, help="TOML files of machines with one core")
    add("--python", default=sys.executable, help="a Python that has ZigZag")
    add("--factors", type=int, default=6, help="LOMA tries all orders of so many loops")
    add("--steps", type=int, default=1000, help="of each run of SALSA, which anneals")
    add("--starts", type=int, default=2, help="the runs of SALSA, each with its own seed")
    add("--keep", type=Path, help="a folder for both sides' plans, and ZigZag's answers to reuse")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"{unknown[0]} is none of {', '.join(WORKLOADS)}")
    if min(options.factors, options.steps, options.starts) < 1:
        parser.error("--factors, --steps and --starts must be at least 1")
    # The first plan imports the passes.
    planned([Layer((32,), 32, 32)], TARGETS[0])
    sides = [cell for side in ("LOMA", "SALSA", "ours") for cell in (f"bytes: {side}", "s")]
    print_row("workload", "target", "bytes: each once", *sides, "ours over ZigZag's best")
    print_row(*["---"] * 10)
    with TemporaryDirectory() as scratch:
        (kept := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in options.workloads:
            for target in options.targets:
                print_row(*row(name, target, options, kept))


if __name__ == "__main__":
    main()
