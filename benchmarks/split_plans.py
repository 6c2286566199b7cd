"""Plans kernels that are tiled by hand, with and without splitting their reshape.

python benchmarks/split_plans.py [KERNEL...] [--targets TARGET...] [--svg FILE]

Each has producer tiles, a reshape and consumer tiles. `max-pieces=0` keeps the pipeline from
splitting. Traffic counts the copies that name the home memory, whether or not a cache serves them.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import NamedTuple

from timing import print_row

from tiledialect.analysis.calls import entry_function
from tiledialect.passes.manager import run_passes
from tiledialect.passes.reports.timeline import as_picture
from tiledialect.target.commands.export import unrolled_plan
from tiledialect.target.commands.timeline import Timeline
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import load_target
from tiledialect.text import parse

TARGETS = str(Path(__file__).parents[1] / "examples" / "targets" / "small.toml"), "ascend-910b"
Shape = tuple[int, ...]


class Kernel(NamedTuple):
    source: Shape
    piece: Shape
    result: Shape
    view: Shape
    depth: int = 0
    """If it is not 0, each piece is a matmul of this depth, and else an elementwise op."""


KERNELS = {
    "project-heads": Kernel((128, 1024), (64, 128), (128, 8, 128), (64, 1, 128), depth=128),
    "rotary-pairs": Kernel((8, 128, 64), (1, 64, 64), (8, 128, 32, 2), (1, 64, 32, 2)),
    "dequantise-groups": Kernel((256, 1024), (16, 512), (2048, 128), (128, 128)),
    "ragged-patches": Kernel((197, 768), (64, 256), (197, 12, 64), (48, 3, 64)),
    "gather-heads": Kernel((8, 12288), (8, 1536), (8, 64, 192), (1, 64, 192)),
}


def tensor(shape: Shape, element: str = "f32") -> str:
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def tiles(shape: Shape, tile: Shape) -> list[tuple[list[int], Shape]]:
    starts = product(*[range(0, size, step) for size, step in zip(shape, tile, strict=True)])
    return [(list(at), tuple(map(lambda n, a, t: min(n - a, t), shape, at, tile))) for at in starts]


def program(kernel: Kernel) -> str:
    source, result, depth = tensor(kernel.source), tensor(kernel.result), kernel.depth
    x, w = (tensor(each, "f16") for each in ((kernel.source[0], depth), (depth, kernel.source[1])))
    lines = [f"%a0 = tensor.empty() : {source}", f"%b0 = tensor.empty() : {result}"]
    for i, (at, size) in enumerate(pieces := tiles(kernel.source, kernel.piece)):
        piece = tensor(size)
        if depth:
            rows, columns = tensor((size[0], depth), "f16"), tensor((depth, size[1]), "f16")
            lines.append(f"%x{i} = tile.view %x at [{at[0]}, 0] : {x} -> {rows}")
            lines.append(f"%w{i} = tile.view %w at [0, {at[1]}] : {w} -> {columns}")
            lines.append(f"%p{i} = tile.matmul %x{i}, %w{i} : ({rows}, {columns}) -> {piece}")
        else:
            lines.append(f"%x{i} = tile.view %x at {at} : {source} -> {piece}")
            lines.append(f"%p{i} = tile.exp %x{i} : ({piece}) -> {piece}")
        lines.append(f"%a{i + 1} = tile.assemble %p{i} into %a{i} at {at} : {piece} into {source}")
    lines.append(f"%r = tile.reshape %a{len(pieces)} : {source} -> {result}")
    for i, (at, size) in enumerate(views := tiles(kernel.result, kernel.view)):
        view = tensor(size)
        lines.append(f"%v{i} = tile.view %r at {at} : {result} -> {view}")
        lines.append(f"%q{i} = tile.sqrt %v{i} : ({view}) -> {view}")
        lines.append(f"%b{i + 1} = tile.assemble %q{i} into %b{i} at {at} : {view} into {result}")
    arguments = f"%x: {x}, %w: {w}" if depth else f"%x: {source}"
    end = f"return %b{len(views)} : {result}"
    return "\n".join([f"func.func @main({arguments}) -> {result} {{", *lines, end, "}"])


def planned(text: str, name: str, options: str) -> tuple[float, Timeline]:
    """Returns the plan's traffic and its timeline."""
    run_passes(module := parse(text), f'tile-pipeline{{target="{name}" {options}}}')
    function, target = entry_function(module, None), load_target(name)
    home = target.home
    paths = {" -> ".join(path): path.count(home) for path in [*target.paths, (home, home)]}
    loads = estimate(function, target).loads
    traffic = sum((each.bytes or 0) * paths.get(each.name, 0) for each in loads)
    return traffic, Timeline(unrolled_plan(function, target).runs, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(KERNELS), help=", ".join(KERNELS))
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--svg", type=Path, help="draws both timelines of the first case")
    options = parser.parse_args()
    print_row("kernel", "target", "KiB: as tiled", "split", "cycles: as tiled", "split", "ratio")
    print_row(*["---"] * 7)
    for position, (target, name) in enumerate(product(options.targets, options.kernels)):
        text = program(KERNELS[name])
        (old, before), (new, after) = (planned(text, target, each) for each in ("max-pieces=0", ""))
        figures = [f"{each:,.0f}" for each in (old / 1024, new / 1024, before.cycles, after.cycles)]
        print_row(name, after.target.name, *figures, f"{after.cycles / before.cycles:.2f}")
        if options.svg and not position:
            options.svg.write_text(as_picture([("As tiled", before), ("Split", after)]))


if __name__ == "__main__":
    main()
