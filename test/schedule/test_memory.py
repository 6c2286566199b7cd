"""The memory that a schedule needs: by the search's count, by the written IR's, and under MLIR."""

import os
import re
from random import Random

import pytest

from support.checks import function_of, optimized
from support.graphs import Graph
from support.layers import Layer
from support.networks import Network
from tiledialect.analysis.cost import cost_of
from tiledialect.diagnostics import TileError
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.passes import form_regions
from tiledialect.text import to_text

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "60"))


def fused(text, options):
    return optimized(text, f"convert-tensor-to-tile,form-regions{{{options}}}")


def peak_of(module):
    return cost_of(function_of(module), ASSUMED_LOOP_AXIS, None)[0].peak_bytes


@pytest.fixture
def plans(monkeypatch):
    """Collects the plans that `--form-regions` makes."""
    made, plan_for = [], form_regions.plan_for

    def noting(*arguments, **options):
        made.append(plan_for(*arguments, **options))
        return made[-1]

    monkeypatch.setattr(form_regions, "plan_for", noting)
    return made


def random_program(kind, seed):
    """Returns a text and a budget."""
    random = Random(seed)
    if kind == "layer":
        return Layer(seed, symbolic=seed % 2 == 1).text, random.choice([60, 200])
    if kind == "graph":
        graph = Graph(seed)
        return graph.text, random.choice([100, 300, 600, 1500]) * (300 if graph.is_dynamic else 1)
    if seed % 3:
        return Network(seed).text, random.choice([256, 512, 1024, 2048, 4096])
    return Network(seed, random.choice([1, 2, 7, 33, 50])).text, random.choice([1024, 4096])


@pytest.mark.parametrize("kind", ["graph", "network", "layer"])
def test_the_search_knows_the_peak_of_the_loops_that_are_written(kind, plans):
    """The search may count more, since it prices a tensor before it knows the loop that makes it.

    It counts all of a tensor of which a loop stores only a view, both sides of an update that a
    loop does in place, and a tile that is copied to its place though an inner loop fills that.
    """
    figures = {}
    for seed in range(PROGRAMS):
        text, budget = random_program(kind, seed)
        plans.clear()
        module, _ = fused(text, f"budget={budget}")
        assert len(plans) <= 1
        if "scf.for" in to_text(module):
            figures[seed] = plans[0].schedule.cost.peak, peak_of(module)
    assert len(figures) > PROGRAMS // 3
    assert not {seed: each for seed, each in figures.items() if each[0] < each[1]}
    assert sum(planned == written for planned, written in figures.values()) >= 0.9 * len(figures)


LOOP = """func.func @main(%x: tensor<256x64xf32>, %n: index) -> tensor<256x64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %start = math.exp %x : tensor<256x64xf32>
  %end = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> tensor<256x64xf32> {
    %a = arith.mulf %y, %start : tensor<256x64xf32>
    %b = math.tanh %a : tensor<256x64xf32>
    %c = arith.addf %a, %b : tensor<256x64xf32>
    scf.yield %c : tensor<256x64xf32>
  }
  return %end : tensor<256x64xf32>
}"""


def test_a_peak_also_bounds_what_a_loop_of_the_input_holds():
    with pytest.raises(TileError, match="no schedule fits") as error:
        fused(LOOP, "budget=64KiB peak=100000")
    least = int(re.search(r"the least that was found is (\d+)", str(error.value))[1])
    assert 2**17 < peak_of(fused(LOOP, f"budget=64KiB peak={least}")[0]) <= least < 2**17 + 2**10
