"""Sets our estimates for `ascend-910b` beside published times of hand-written kernels.

python benchmarks/devices.py

The times are from kernels/manual of github.com/hw-native-sys/pto-isa, in microseconds.
"""

import argparse

from timing import print_row

from tiledialect.analysis.calls import entry_function
from tiledialect.passes.manager import run_passes
from tiledialect.target.commands.export import unrolled_plan
from tiledialect.target.commands.timeline import Timeline
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import load_target
from tiledialect.text import parse


def matmul(size: int) -> str:
    a, c = (f"tensor<{size}x{size}x{element}>" for element in ("f16", "f32"))
    return f"""func.func @main(%a: {a}, %b: {a}) -> {c} {{
      %c = tile.matmul %a, %b : ({a}, {a}) -> {c}
      return %c : {c}
    }}"""


def attention(tokens: int) -> str:
    q, k, out = (
        f"tensor<{tokens}x128xf16>",
        f"tensor<128x{tokens}xf16>",
        f"tensor<{tokens}x128xf32>",
    )
    s, h, row = (f"tensor<{tokens}x{e}>" for e in (f"{tokens}xf32", f"{tokens}xf16", "1xf32"))
    return f"""func.func @main(%q: {q}, %k: {k}, %v: {q}) -> {out} {{
      %s = tile.matmul %q, %k : ({q}, {k}) -> {s}
      %t = tile.muls %s {{scalar = 0.0884}} : ({s}) -> {s}
      %m = tile.reduce_max %t {{axes = array<i64: -1>, keepdims = true}} : ({s}) -> {row}
      %d = tile.sub %t, %m : ({s}, {row}) -> {s}
      %p = tile.exp %d : ({s}) -> {s}
      %l = tile.reduce_sum %p {{axes = array<i64: -1>, keepdims = true}} : ({s}) -> {row}
      %h = tile.cast %p : ({s}) -> {h}
      %o = tile.matmul %h, %v : ({h}, {q}) -> {out}
      %r = tile.div %o, %l : ({out}, {row}) -> {out}
      return %r : {out}
    }}"""


KERNELS = {
    "matmul 1,536": (matmul(1536), 38.8),
    "matmul 6,144": (matmul(6144), 1506),
    "attention, 4,096 tokens": (attention(4096), 88.9),
    "attention, 16,384 tokens": (attention(16384), 909),
}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    target = load_target("ascend-910b")
    assert target.megahertz
    print_row("kernel", "us: measured", "our estimate", "ratio", "our timeline")
    print_row(*["---"] * 5)
    for name, (text, measured) in KERNELS.items():
        run_passes(module := parse(text), "tile-pipeline{target=ascend-910b reassociate=true}")
        function = entry_function(module, None)
        estimated = estimate(function, target).cycles / target.megahertz
        simulated = Timeline(unrolled_plan(function, target).runs, target).cycles / target.megahertz
        times = f"{measured:,}", f"{estimated:,.1f}", f"{estimated / measured:.2f}"
        print_row(name, *times, f"{simulated:,.1f}")


if __name__ == "__main__":
    main()
