"""The search, against every tiling of two matmuls that `tile.shape` can state.

Those tilings are written by `--expand-function` and joined by `--split-reshape`, so they share no
code with the search. `TILE_PROGRAMS=40 pytest -s test/schedule/test_best_schedule.py` tries more.
"""

import os
from itertools import product
from random import Random

import pytest

from support.checks import function_of, optimized
from tiledialect.analysis.cost import cost_of
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import target_with_cache

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "3"))


def two_matmuls(rows, width, hidden, tiles=None):
    x, up, down, wide = (
        f"tensor<{a}x{b}xf32>"
        for a, b in [(rows, width), (width, hidden), (hidden, width), (rows, hidden)]
    )
    first, second, third = (
        [f"{{tile.shape = array<i64: {t}>}}" for t in tiles] if tiles else [""] * 3
    )
    return f"""func.func @main(%x: {x}, %up: {up}, %down: {down}) -> {x} {{
      %zero = arith.constant 0.0 : f32
      %wide = tensor.empty() : {wide}
      %start = linalg.fill ins(%zero : f32) outs(%wide : {wide}) -> {wide}
      %hidden = linalg.matmul {first} ins(%x, %up : {x}, {up}) outs(%start : {wide}) -> {wide}
      %active = linalg.abs {second} ins(%hidden : {wide}) outs(%wide : {wide}) -> {wide}
      %narrow = tensor.empty() : {x}
      %sums = linalg.fill ins(%zero : f32) outs(%narrow : {x}) -> {x}
      %y = linalg.matmul {third} ins(%active, %down : {wide}, {down}) outs(%sums : {x}) -> {x}
      return %y : {x} }}"""


def halvings(size):
    return [size >> shift for shift in range(size.bit_length()) if size >> shift >= 16]


def largest_tiles(rows, columns, depth, budget):
    """Each pair of columns and depth that fits beside the sums, if neither could double."""
    fitting = {
        (n, k)
        for n, k in product(halvings(columns), halvings(depth))
        if 4 * (rows * k + k * n + 2 * rows * n) <= budget
    }
    return [(n, k) for n, k in sorted(fitting) if not {(2 * n, k), (n, 2 * k)} & fitting]


def tilings(rows, width, hidden, budget):
    for m in halvings(rows):
        ups, downs = (
            largest_tiles(m, hidden, width, budget),
            largest_tiles(m, width, hidden, budget),
        )
        for (n, k), (n2, k2) in product(ups, downs):
            yield f"{m}, {n}, {k}", f"{m}, {n}", f"{m}, {n2}, {k2}"


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_no_stated_tiling_is_much_faster(seed):
    random = Random(seed)
    sizes = [random.choice(each) for each in ([128, 512], [32, 64, 128], [128, 256, 512])]
    budget = random.choice([8, 16, 32, 64]) * 1024

    def figures(text, options):
        function = function_of(optimized(text, f"tile-pipeline{{loops=true {options}}}")[0])
        peak = cost_of(function)[0].peak_bytes
        return estimate(function, target_with_cache(budget)).cycles, peak

    stated = [figures(two_matmuls(*sizes, each), "") for each in tilings(*sizes, budget)]
    best, peak = min(stated)
    found, held = figures(two_matmuls(*sizes), f"budget={budget} peak={peak}")
    print(f"{found / best:.2f} of the best time of {len(stated)} tilings")
    assert held <= peak and found <= 1.1 * best
