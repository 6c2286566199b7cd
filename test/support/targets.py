"""Seeded descriptions of tiny machines, so that small programs need tiles."""

import re
from random import Random

from support.checks import function_of, load, optimized
from tiledialect.limits import MAX_INTEGER
from tiledialect.passes.plan_for_target import plan_function
from tiledialect.target.reading import load_target
from tiledialect.text import to_text

# The paths, then what the matrix unit reads and writes, then what the vector unit does.
KINDS = [
    ("ddr-a a-ddr", "a a", "a", "a", "a"),
    ("ddr-a a-ddr ddr-b b-c b-d e-ddr e-b", "c d", "e", "a", "a"),
    ("ddr-a a-ddr a-b b-a", "", "", "b", "b"),
    ("ddr-a a-ddr a-b c-a a-c", "a b", "c", "a", "a"),
    ("ddr-a a-ddr a-b c-a", "b", "c", "a", "a"),
    ("ddr-a b-ddr ddr-b", "a", "b", "a", "b"),
    ("ddr-a b-ddr", "a", "b", "ddr", "ddr"),
]


def random_target(seed, scale=1):
    random = Random(seed)
    paths, reads, writes, vector_reads, vector_writes = KINDS[seed % len(KINDS)]
    paths = [each.split("-") for each in paths.split()]
    lines = [
        'name = "tiny"',
        f"cores = {random.choice([1, 2, 5])}",
        'home = "ddr"',
        f"paths = {paths}",
    ]
    lines += ["[memory.ddr]", "bytes_per_cycle = 8"]
    for name in sorted({name for path in paths for name in path} - {"ddr"}):
        lines += [f"[memory.{name}]", f"size = {random.choice([2048, 3000, 4096, 8192]) * scale}"]
        lines += [f"alignment = {random.choice([8, 32, 64])}", "bytes_per_cycle = 32"]
        lines += [f"row_multiple = {random.choice([1, 8, 16])}"]
    if reads:
        lines += [
            "[unit.matrix]",
            'runs = "contraction"',
            f"reads = {reads.split()}",
            "per_cycle = 512",
        ]
        lines += [
            f'writes = "{writes}"',
            f"multiple = {[random.choice([1, 2, 3, 4]) for _ in 'MNK']}",
        ]
    lines += ["[unit.vector]", 'runs = "any"', f'reads = ["{vector_reads}"]', "per_cycle = 4"]
    return "\n".join([*lines, f'writes = "{vector_writes}"', ""])


def random_machine(seed):
    """Adds a cache or a shared memory, and two vector units. Also returns the shared memories."""
    random, text = Random(seed), random_target(seed)
    text = text.replace('runs = "any"', f'runs = "any"\ncount = {random.choice([1, 2])}')
    kind, size = (
        random.choice(["", "cache", "shared", "shared"]),
        random.choice([16, 48, 256]) * 1024,
    )
    if kind:
        text += (
            f"[memory.all]\n{kind} = true\nsize = {size}\nalignment = 16\nbytes_per_cycle = 64\n"
        )
    if kind == "shared":
        old = re.search(r"paths = (.*)", text)[1]
        new = old.replace("'ddr'", "'all'")[:-1] + ", ['ddr', 'all'], ['all', 'ddr']]"
        text = text.replace(old, new)
    return text, ["ddr", "all"]


def planned(text, target, options=""):
    passes = f"convert-tensor-to-tile,tile-pipeline{{target={target} {options}}}"
    return load(to_text(optimized(text, passes)[0]))


def streamed(text, target):
    """Plans with `reassociate`, even where the plan without it is faster."""
    module = optimized(text, "convert-tensor-to-tile")[0]
    plan_function(function_of(module), load_target(str(target)), MAX_INTEGER, True)
    return load(to_text(module))


def attention(queries, keys, width, element):
    """The weights are rounded to the type of the values, as in a hand-written kernel."""
    q, v = (f"tensor<{rows}x{width}x{element}>" for rows in (queries, keys))
    k, out = f"tensor<{width}x{keys}x{element}>", f"tensor<{queries}x{width}xf32>"
    s, h, row = (
        f"tensor<{queries}x{each}>" for each in (f"{keys}xf32", f"{keys}x{element}", "1xf32")
    )
    return f"""func.func @main(%q: {q}, %k: {k}, %v: {v}) -> {out} {{
      %s = tile.matmul %q, %k : ({q}, {k}) -> {s}
      %t = tile.muls %s {{scalar = 0.125}} : ({s}) -> {s}
      %m = tile.reduce_max %t {{axes = array<i64: -1>, keepdims = true}} : ({s}) -> {row}
      %d = tile.sub %t, %m : ({s}, {row}) -> {s}
      %p = tile.exp %d : ({s}) -> {s}
      %l = tile.reduce_sum %p {{axes = array<i64: -1>, keepdims = true}} : ({s}) -> {row}
      %h = tile.cast %p : ({s}) -> {h}
      %o = tile.matmul %h, %v : ({h}, {v}) -> {out}
      %r = tile.div %o, %l : ({out}, {row}) -> {out}
      return %r : {out}
    }}"""
