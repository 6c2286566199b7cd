"""The scheduler, against MLIR's compiled code, the prover, exhaustive search and counted runs.

`TILE_PROGRAMS=2000 pytest -s test/schedule/test_scheduler.py -k random_networks` is the long run.
"""

import os
import re
from collections import Counter
from math import prod
from random import Random

import numpy as np
import pytest

from support.batches import IN_PLACE, OPTIMIZING, Failure, mlir_results
from support.checks import function_of, load, optimized
from support.mlir import needs_clang
from support.native import run_native
from support.networks import Network
from support.tools import ROOT
from tiledialect import backend
from tiledialect.analysis.cost import cost_of
from tiledialect.backend.cpu.arena import Planner
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.interpreter.machine import Machine
from tiledialect.limits import ASSUMED_LOOP_AXIS, MAX_REPEATED_WORK
from tiledialect.passes.manager import run_passes
from tiledialect.tensors import shape_of
from tiledialect.text import to_text

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "6"))
FIRST = int(os.environ.get("TILE_FIRST_SEED", "0"))
BATCH = 50
# Proofs and our own compiler take longest, so they see only every tenth of the later networks.
ALL_PROVED = 100
PROGRAM_FILES = ROOT / "test" / "programs"
# Each buffer of the arena begins on a cache line.
ALIGNMENT = 8 * 64


def converted(text):
    return optimized(text, "convert-tensor-to-tile")[0]


def fused(text, options):
    return optimized(text, f"convert-tensor-to-tile,tile-pipeline{{loops=true {options}}}")


def cost(module, budget=None):
    return cost_of(function_of(module), ASSUMED_LOOP_AXIS, budget)[0]


def lowered(module):
    run_passes(module := module.clone(), "convert-tile-to-tensor")
    return to_text(module)


def assert_same_bits(found, expected):
    assert not isinstance(found, Failure), found
    assert [(a.shape, a.tobytes()) for a in found] == [(a.shape, a.tobytes()) for a in expected]


def random_case(seed):
    random = Random(seed)
    if seed % 3:
        return Network(seed), random.choice([256, 512, 1024, 2048, 4096])
    return Network(seed, random.choice([1, 2, 7, 33, 50])), random.choice([1024, 4096])


def faults_of(seeds, counts):
    cases, outputs, faults = list(map(random_case, seeds)), [], []
    for seed, (network, budget) in zip(seeds, cases, strict=True):
        module, _ = fused(network.text, f"budget={budget}")
        outputs.append((text := lowered(module), network.inputs))
        if cost(module).peak_bytes > cost(converted(network.text)).peak_bytes:
            faults.append(f"{seed}: more memory")
        counts.update(networks=1, with_loops="scf.for" in text)
        if seed >= ALL_PROVED and seed % 10:
            continue
        compiled = (backend.compile(each)(network.inputs) for each in (module, load(network.text)))
        assert_same_bits(*compiled)
        outcome = compare(load(network.text), module, prove=True)
        counts.update(proved=outcome.equivalent)
        if not outcome.equivalent:
            faults.append(f"{seed}: {outcome}")
    expected = mlir_results([(network.text, network.inputs) for network, _ in cases])
    found = mlir_results(outputs, OPTIMIZING if seeds[0] // BATCH % 2 else IN_PLACE)
    for seed, one, other in zip(seeds, found, expected, strict=True):
        try:
            assert_same_bits(one, other)
        except AssertionError:
            faults.append(f"{seed}: {one if isinstance(one, Failure) else 'other bits'}")
    return faults


@needs_clang
def test_random_networks_keep_their_bits_are_proved_and_need_no_more_memory():
    seeds, counts, faults = range(FIRST, FIRST + PROGRAMS), Counter(), []
    for start in range(0, PROGRAMS, BATCH):
        faults += (new := faults_of(seeds[start : start + BATCH], counts))
        print(dict(counts), *new, sep="\n", flush=True)
    assert not faults and counts["with_loops"] > PROGRAMS // 2


@needs_clang
def test_a_piece_of_which_a_slice_takes_nothing_is_not_computed():
    assert not faults_of([1314], Counter())


IMAGE, TOKENS = (1, 4, 256, 32), (1024, 8)
KINDS = {
    "halos": (IMAGE, "conv unary conv unary conv"),
    "pooling": (IMAGE, "conv unary pool conv"),
    "upsampling": ((1, 4, 40, 32), "unary upsample conv unary conv"),
    "pixel shuffle": (IMAGE, "unary shuffle conv"),
    "a mask": (TOKENS, "attention attention"),
    "a weight gradient": ((4096, 8), "dense unary gradient"),
    "a gather": ((4096, 8), "unary gather normalize dense"),
    "a fused QKV": (TOKENS, "qkv"),
    "heads": ((4096, 8), "unary heads dense"),
}


def kind(name, length=None):
    shape, steps = KINDS[name]
    return Network(1, length, shape=shape, steps=steps.split())


@needs_clang
@pytest.mark.parametrize("name", KINDS)
def test_each_kind_needs_a_fraction_of_the_memory(name):
    network = kind(name)
    given, (module, _) = converted(network.text), fused(network.text, "budget=16KiB")
    assert cost(module).peak_bytes < cost(given).peak_bytes / 4
    before, after = (run_native(each, network.inputs) for each in (given, module))
    assert_same_bits(after.results, before.results)
    assert after.intermediate_bytes < before.intermediate_bytes / 2


def counted_run(module, inputs, count):
    """The sum of `count(op, operands, results)` over all ops that run."""
    total, run_op = [], Machine.run_op

    def counting(machine, op, operands=()):
        results = run_op(machine, op, operands)
        total.append(count(op, operands, results))
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Machine, "run_op", counting)
        run(module, inputs)
    return sum(total)


def test_halos_add_at_most_a_tenth_to_the_products():
    def products(op, operands, results):
        if "conv" not in op.name:
            return 0
        weight = operands[1].shape
        return prod(results[0].shape) * prod(weight[1:])

    network = kind("halos")
    modules = converted(network.text), fused(network.text, "budget=8KiB")[0]
    before, after = (counted_run(each, network.inputs, products) for each in modules)
    assert 0 < after <= before * (100 + MAX_REPEATED_WORK) / 100


@pytest.mark.parametrize("name", ["halos", "a mask", "a weight gradient"])
def test_a_dynamic_network_is_right_around_each_tile_edge(name):
    module, _ = fused(kind(name, 1).text, "budget=16KiB")
    assert cost(module).peak_bytes < cost(converted(kind(name, 1).text)).peak_bytes / 4
    steps = {int(n) for n in re.findall(r"step %c(\d+)|$", lowered(module)) if n}
    steps |= {int(n) for n in re.findall(r"step \((\d+)", lowered(module))}
    compiled, untiled = backend.compile(module), backend.compile(load(kind(name, 1).text))
    assert steps
    for length in {1, 2} | {
        max(n * step + d, 1) for step in steps for n in (1, 2) for d in (-1, 0, 1)
    }:
        inputs = kind(name, length).inputs
        assert_same_bits(compiled(inputs), untiled(inputs))


MLP = """#id = affine_map<(i, j) -> (i, j)>
func.func @main(%x: tensor<ROWSx64xf32>, %up: tensor<64x256xf32>, %down: tensor<256x64xf32>) -> tensor<ROWSx64xf32> {
  %zero = arith.constant 0.0 : f32
  %wide = tensor.empty() : tensor<ROWSx256xf32>
  %start = linalg.fill ins(%zero : f32) outs(%wide : tensor<ROWSx256xf32>) -> tensor<ROWSx256xf32>
  %hidden = linalg.matmul ins(%x, %up : tensor<ROWSx64xf32>, tensor<64x256xf32>) outs(%start : tensor<ROWSx256xf32>) -> tensor<ROWSx256xf32>
  %active = linalg.abs ins(%hidden : tensor<ROWSx256xf32>) outs(%wide : tensor<ROWSx256xf32>) -> tensor<ROWSx256xf32>
  %narrow = tensor.empty() : tensor<ROWSx64xf32>
  %sums = linalg.fill ins(%zero : f32) outs(%narrow : tensor<ROWSx64xf32>) -> tensor<ROWSx64xf32>
  %y = linalg.matmul ins(%active, %down : tensor<ROWSx256xf32>, tensor<256x64xf32>) outs(%sums : tensor<ROWSx64xf32>) -> tensor<ROWSx64xf32>
  return %y : tensor<ROWSx64xf32>
}"""


def is_in_slow_memory(value):
    """By the words of docs/cost.md: it is, or lies in, a tensor that is made outside all loops."""
    while True:
        op = value.owner if hasattr(value, "op") else value.block.parent_op()
        if op.name == "func.func":
            return True
        if not hasattr(value, "op"):
            value = op.operands[value.index - len(value.block.args)]
        elif op.name in ("tile.view", "tile.reshape", "tensor.cast"):
            value = op.operands[0]
        elif op.name.startswith(("linalg.", "scf.")):
            value = op.operands[value.index - len(op.results)]
        else:
            return op.parent_op().name == "func.func"


@pytest.mark.parametrize("rows", [96, 101])
@pytest.mark.parametrize("budget", ["16KiB", "96KiB", "1MiB"])
def test_traffic_is_what_a_run_counts(rows, budget):
    def moved(op, operands, results):
        if not op.name.startswith("linalg.") or not op.results:
            return 0
        pairs = list(zip((*op.operands, *op.results), (*operands, *results), strict=True))
        if op.name != "linalg.matmul":
            del pairs[-2]
        tensors = [(value, data) for value, data in pairs if "tensor" in str(value.type)]
        return sum(4 * prod(data.shape) for value, data in tensors if is_in_slow_memory(value))

    module, _ = fused(MLP.replace("ROWS", str(rows)), f"budget={budget}")
    modelled = cost(module)
    assert modelled.copied_bytes == 0
    assert modelled.traffic_bytes == counted_run(module, [], moved)
    assert modelled.least_traffic_bytes == 4 * (2 * rows * 64 + 2 * 64 * 256)


def test_the_least_traffic_is_the_same_in_each_form():
    network = kind("halos")
    module, _ = fused(network.text, "budget=16KiB")
    forms = load(network.text), converted(network.text), module, load(lowered(module))
    given = sum(array.nbytes for array in (*network.inputs, run(module)[0].data))
    assert [cost(each).least_traffic_bytes for each in forms] == [given] * 4


def test_a_splat_is_no_traffic():
    text = """func.func @main(%x: tensor<4096xf32>) -> tensor<4096xf32> {
      %ones = arith.constant dense<1.0> : tensor<4096xf32>
      %sum = arith.addf %x, %ones : tensor<4096xf32>
      return %sum : tensor<4096xf32> }"""
    found = cost(load(text))
    assert found.traffic_bytes == found.least_traffic_bytes == 2 * 4 * 4096


def test_sums_over_the_same_rows_share_a_loop():
    module, _ = fused((PROGRAM_FILES / "loss-and-gradients.mlir").read_text(), "budget=32KiB")
    assert cost(module).peak_bytes < 2**16


def test_an_axis_that_is_checked_to_be_1_still_lowers():
    text = (PROGRAM_FILES / "axis-of-one.mlir").read_text()
    x = np.arange(300 * 8, dtype=np.float32).reshape(300, 1, 8)
    (found,) = run(load(lowered(module := fused(text, "budget=1KiB")[0])), [x])
    assert "scf.forall" in to_text(module) and (found.data == x[:, 0]).all()


@pytest.mark.parametrize("empty", ["ROWS", "256"])
def test_tensors_without_elements_are_scheduled(empty):
    text = MLP.replace(empty, "0").replace("ROWS", "96")
    assert_same_bits(
        *[
            backend.compile(m)([np.ones(shape_of(a), np.float32) for a in function_of(m).args])
            for m in (fused(text, "budget=1KiB")[0], load(text))
        ]
    )


def test_a_larger_peak_buys_less_traffic():
    text = MLP.replace("ROWS", "2048")
    small, large = (cost(fused(text, f"budget=32KiB peak={peak}")[0]) for peak in ("8KiB", "1MiB"))
    assert small.peak_bytes <= 2**13 < large.peak_bytes <= 2**20
    assert large.traffic_bytes < 0.75 * small.traffic_bytes


def test_a_peak_that_nothing_fits_names_the_least_and_its_tensor():
    text = kind("a mask").text
    with pytest.raises(
        TileError, match=r"in that schedule is .* a tensor<1024x8xf32>\. It stays whole"
    ) as error:
        fused(text, "budget=16KiB peak=1KiB")
    least = int(re.search(r"the least that was found is (\d+)", str(error.value))[1])
    assert 2**15 <= cost(fused(text, f"budget=16KiB peak={least}")[0]).peak_bytes <= least


def test_remarks_come_largest_first():
    _, said = fused(kind("a mask").text, "budget=16KiB")
    sizes = [
        int(held) if held else 4 * prod(map(int, shape.split("x")))
        for held, shape in re.findall(
            r"(?:holds|keeps) (\d+) bytes|a tensor<([\dx]+)xf32>, stays", said
        )
    ]
    assert len(set(sizes)) > 2 and sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize("name", KINDS)
def test_the_arena_is_the_modelled_peak_and_its_panels(name, monkeypatch):
    network, panels, plan = kind(name), set(), Planner.plan

    def noting(self, threads, panel_bytes, demands):
        panels.add(panel_bytes)
        return plan(self, threads, panel_bytes, demands)

    monkeypatch.setattr(Planner, "plan", noting)
    module, _ = fused(network.text, "budget=16KiB")
    compiled = backend.compile(module, threads=1)
    compiled(network.inputs)
    # Fused into the write of a window, an op keeps the window before it alive.
    windows = 1.5 if "_tail" in to_text(module) else 1
    assert compiled.peak_bytes <= windows * cost(module).peak_bytes + sum(panels) + ALIGNMENT


def test_pieces_from_several_loops_are_written_in_place():
    steps = []
    for i in range(300):
        steps += [
            f"%v{i + 1} = linalg.negf ins(%v{i} : SQUARE) outs(%e : SQUARE) -> SQUARE",
            f"%r{i} = tensor.expand_shape %v{i + 1} [[0, 1], [2]] output_shape [1, 16, 16] : SQUARE into ROW",
        ]
    rows, types = ", ".join(f"%r{i}" for i in range(300)), ", ".join(["ROW"] * 300)
    text = f"""func.func @main(%v0: SQUARE) -> STACK {{
      %e = tensor.empty() : SQUARE
      {chr(10).join(steps)}
      %stack = tensor.concat dim(0) {rows} : ({types}) -> STACK
      return %stack : STACK }}"""
    for name, shape in {"SQUARE": "", "ROW": "1x", "STACK": "300x"}.items():
        text = text.replace(name, f"tensor<{shape}16x16xf32>")
    module, _ = fused(text, "budget=1KiB")
    assert to_text(module).count("scf.forall (") > 1 and cost(module).peak_bytes <= 4096
    (stack,) = run(load(lowered(module)), [np.ones((16, 16), np.float32)])
    assert (stack.data == np.tile([-1, 1], 150)[:, None, None]).all()
