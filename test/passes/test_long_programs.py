"""Long flat programs need neither a deep stack nor quadratic work."""

import inspect
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from support.checks import EXACT, function_of, load, optimized
from tiledialect import backend
from tiledialect.checker import compare
from tiledialect.interpreter import run
from tiledialect.passes.manager import run_passes
from tiledialect.passes.splitting.nest_plan import JoinPlan

WHOLE = "tensor<8x8xf32>"


def nest(name, sources, rows=2, columns=8):
    tile, at = f"tensor<{rows}x{columns}xf32>", "[%i, 0]" if columns == 8 else "[0, %i]"
    lines = [f"%x{i} = tile.view %{s} at {at} : {WHOLE} -> {tile}" for i, s in enumerate(sources)]
    lines += [f"%y0 = arith.negf %x0 : {tile}"]
    lines += [f"%y{i} = arith.subf %y{i - 1}, %x{i} : {tile}" for i in range(1, len(sources))]
    return f"""%{name} = scf.for %i = %c0 to %c8 step %c{min(rows, columns)} iter_args(%a = %e) -> ({WHOLE}) {{
      {chr(10).join(lines)}
      %z = tile.assemble %y{len(sources) - 1} into %a at {at} : {tile} into {WHOLE}
      scf.yield %z : {WHOLE} }}"""


def program(lines, returned):
    types = ", ".join([WHOLE] * len(returned))
    numbers = [f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 4, 8)]
    head = [f"func.func @f(%v0: {WHOLE}) -> ({types}) {{", f"%e = tensor.empty() : {WHOLE}"]
    end = f"func.return {', '.join(f'%v{i}' for i in returned)} : {types} }}"
    return "\n".join([*head, *numbers, *lines, end])


def nests(n, sources, returned=None, tile=lambda i: (2, 8)):
    lines = [nest(f"v{i}", [f"v{s}" for s in sources(i)], *tile(i)) for i in range(1, n + 1)]
    return program(lines, returned or [n])


GRAPHS = {
    "chain": lambda n: nests(n, lambda i: [i - 1]),
    "chain of several tiles": lambda n: nests(
        n, lambda i: [i - 1], tile=lambda i: (2 ** (i % 3), 8)
    ),
    "all returned": lambda n: nests(n, lambda i: [i - 1], range(1, n + 1)),
    "residual": lambda n: nests(n, lambda i: [i - 1, max(i - 3, 0)]),
    "mirrored": lambda n: nests(n, lambda i: [i - 1, n - i + 1 if 2 * i > n + 1 else 0]),
    "many readers": lambda n: nests(n, lambda i: [min(i - 1, 1)], range(2, n + 1)),
    "many producers": lambda n: nests(n, lambda i: [0] if i < n else range(1, n)),
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_each_nest_is_planned_a_few_times(graph, monkeypatch):
    sizes, plan, text = [], JoinPlan.__init__, GRAPHS[graph](32)

    def counted(self, members, valids):
        sizes.append(sum(op.name == "arith.negf" for each in members for op in each.op.walk()))
        plan(self, members, valids)

    monkeypatch.setattr(JoinPlan, "__init__", counted)
    module, _ = optimized(text, EXACT)
    assert sum(op.name == "scf.for" for op in function_of(module).body.ops) == 1
    assert sum(sizes) < 8 * 32
    assert compare(load(text), module).equivalent


def test_the_search_for_readers_ends_at_its_limit():
    text = nests(20, lambda i: [min(i - 1, 1)], range(2, 21), lambda i: (8, 2) if i > 1 else (2, 8))
    assert "the limit of 16 readers that cannot be joined" in optimized(text, EXACT)[1]


@contextmanager
def shallow_stack():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def stacked(n):
    row, lines = "tensor<1x8x8xf32>", []
    for i in range(n):
        lines += [
            f"%v{i + 1} = linalg.negf ins(%v{i} : {WHOLE}) outs(%v0 : {WHOLE}) -> {WHOLE}",
            f"%r{i} = tensor.expand_shape %v{i + 1} [[0, 1], [2]] output_shape [1, 8, 8] : {WHOLE} into {row}",
        ]
    rows, result = ", ".join(f"%r{i}" for i in range(n)), f"tensor<{n}x8x8xf32>"
    return f"""func.func @f(%v0: {WHOLE}) -> {result} {{ {chr(10).join(lines)}
      %s = tensor.concat dim(0) {rows} : ({", ".join([row] * n)}) -> {result}
      func.return %s : {result} }}"""


def test_nothing_recurses_along_stacked_steps():
    passes = (
        f"convert-tensor-to-tile,infer-shapes,canonicalize,cse,split-reshape,{EXACT},"
        "print-tile-cost,print-tile-stats,convert-tile-to-tensor"
    )
    ones = np.ones((8, 8), np.float32)
    # Imports need a deep stack too.
    backend.compile(optimized(stacked(2), passes)[0])
    with shallow_stack():
        module, _ = optimized(stacked(120), passes)
        for found in (run(module, [ones])[0].data, backend.compile(module)([ones])[0]):
            assert found[:, 0, 0].tolist() == [-1, 1] * 60


def test_a_valid_shape_is_carried_through_any_number_of_loops():
    lines = [
        f"""%v{i + 1} = scf.for %i = %c0 to %c2 step %c1 iter_args(%a = %{f"v{i}" if i else "e"}) -> ({WHOLE}) {{
          %t = tile.view %v0 at [0, 0] valid [n, 2] : {WHOLE} -> tensor<2x2xf32>
          %z = tile.assemble %t into %a at [2 - %i, 0] : tensor<2x2xf32> into {WHOLE}
          scf.yield %z : {WHOLE} }}"""
        for i in range(40)
    ]
    lines.append(f"%v41 = tile.assemble %v40 into %v0 at [0, 0] : {WHOLE} into {WHOLE}")
    module = load(program(lines, [41]))
    optimized(program([], [0]), "convert-tile-to-tensor")
    with shallow_stack():
        run_passes(module, "convert-tile-to-tensor")
    assert all(len(op.results) == 3 for op in module.walk() if op.name == "scf.for")
