"""The memory that a schedule needs: by the search's count, by the written IR's, and under MLIR."""

import os
import re
from itertools import pairwise
from random import Random

import numpy as np
import pytest

from support.checks import function_of, load, optimized
from support.graphs import Graph
from support.layers import Layer
from support.mlir import needs_clang
from support.native import run_native
from support.networks import Network
from support.tools import ROOT
from tiledialect.analysis.cost import cost_of
from tiledialect.diagnostics import TileError
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.passes import form_regions
from tiledialect.tensors import shape_of
from tiledialect.text import to_text

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "30"))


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


@pytest.mark.parametrize("seed", [99, 187, 308])
def test_a_tile_that_is_clipped_at_both_ends_counts_at_its_largest(seed, plans):
    text, budget = random_program("network", seed)
    module, _ = fused(text, f"budget={budget}")
    assert peak_of(module) == plans[0].schedule.cost.peak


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


def heaps(text, budget, inputs):
    """Measures the program as it is given and in loops, after checking that their bits agree."""
    passes = f"convert-tensor-to-tile,tile-pipeline{{loops=true budget={budget}}}"
    module, said = optimized(text, passes)
    before, after = (run_native(each, inputs) for each in (load(text), module))
    assert [a.tobytes() for a in after.results] == [a.tobytes() for a in before.results]
    return before, after, said


def heaps_of_file(name, budget, lengths=()):
    text, numbers = (ROOT / "test" / "programs" / name).read_text(), np.random.default_rng(0)

    def array(argument):
        dynamic = iter(lengths)
        return numbers.standard_normal([n or next(dynamic) for n in shape_of(argument)], np.float32)

    return heaps(text, budget, [array(each) / 8 for each in function_of(load(text)).args])


@needs_clang
def test_an_elementwise_loop_overwrites_its_dead_input():
    before, after, said = heaps_of_file("elementwise-after-whole.mlir", 64)
    assert "region" in said and after.peak_bytes <= before.peak_bytes


@needs_clang
def test_loops_that_would_need_their_result_too_early_are_not_written():
    before, after, said = heaps_of_file("reflect-pad.mlir", 2048)
    assert "with its results" in said and after.peak_bytes <= before.peak_bytes


@needs_clang
def test_a_slice_of_a_dynamic_tensor_is_expanded_tile_by_tile():
    before, after, _ = heaps_of_file("dynamic-slice-expand.mlir", 2**18, [4096])
    assert before.intermediate_bytes > 2**22 and after.intermediate_bytes < 2**17


@needs_clang
@pytest.mark.parametrize("steps", ["dense normalize", "unary unary residual", "unary heads"])
def test_a_chain_of_elementwise_ops_is_computed_in_the_output(steps):
    network = Network(1, shape=(1024, 8), steps=steps.split())
    before, after, said = heaps(network.text, 4096, network.inputs)
    assert "region" in said and after.peak_bytes <= before.peak_bytes


@needs_clang
@pytest.mark.parametrize("kind", ["graph", "network"])
def test_random_programs_need_at_most_a_budget_more_under_mlir(kind):
    """A loop holds its tiles beside its results, which matters where the program is small."""
    measured = 0
    for seed in range(PROGRAMS // 4):
        text, budget = random_program(kind, seed)
        if "?" not in text and "tile.valid" not in text and "tile.shape" not in text:
            inputs = (Graph if kind == "graph" else Network)(seed).inputs
            before, after, _ = heaps(text, budget, inputs)
            assert after.peak_bytes <= before.peak_bytes + budget, seed
            measured += 1
    assert measured > PROGRAMS // 16


def stem(channels, size):
    """Convolutions of 3 x 3 with a stride of 2 and padding, each followed by an elementwise op."""
    lines, weights, image = [], [], f"tensor<1x{channels[0]}x{size}x{size}xf32>"
    given = f"%x0: {image}"
    for i, (before, after) in enumerate(pairwise(channels)):
        padded = f"tensor<1x{before}x{size + 2}x{size + 2}xf32>"
        size, weight = size // 2, f"tensor<{after}x{before}x3x3xf32>"
        made = f"tensor<1x{after}x{size}x{size}xf32>"
        weights.append(f"%w{i}: {weight}")
        lines.append(f"""%p{i} = tensor.pad %x{i} low[0, 0, 1, 1] high[0, 0, 1, 1] {{
          ^bb0(%n: index, %c: index, %h: index, %w: index):
            tensor.yield %zero : f32
          }} : {image} to {padded}
          %e{i} = tensor.empty() : {made}
          %z{i} = linalg.fill ins(%zero : f32) outs(%e{i} : {made}) -> {made}
          %y{i} = linalg.conv_2d_nchw_fchw {{dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>}}
            ins(%p{i}, %w{i} : {padded}, {weight}) outs(%z{i} : {made}) -> {made}
          %x{i + 1} = linalg.abs ins(%y{i} : {made}) outs(%e{i} : {made}) -> {made}""")
        image = made
    return f"""func.func @main({given}, {", ".join(weights)}) -> {image} {{
      %zero = arith.constant 0.0 : f32
      {chr(10).join(lines)}
      return %x{len(lines)} : {image}
    }}"""


@needs_clang
def test_mlir_copies_no_window_of_a_stem_of_strided_convolutions():
    text, budget, numbers = stem([3, 32, 64, 128, 128], 512), 2**18, np.random.default_rng(0)
    shapes = map(shape_of, function_of(load(text)).args)
    _, after, _ = heaps(text, budget, [numbers.standard_normal(n, np.float32) for n in shapes])
    planned = peak_of(fused(text, f"budget={budget}")[0])
    assert after.intermediate_bytes < min(1.01 * planned, 3 * budget)
