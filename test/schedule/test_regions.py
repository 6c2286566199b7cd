"""`--form-regions`: whole layers as few loops, against numpy and MLIR's compiled code."""

import os
import re
from math import prod
from random import Random

import numpy as np
import pytest

from support.checks import check_pass, function_of, load, optimized
from support.graphs import LENGTH, Graph
from support.layers import Layer
from support.mlir import needs_clang
from support.native import run_native
from support.tools import EXAMPLES
from tiledialect import backend
from tiledialect.analysis.sizes import Sizes
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import Tiling
from tiledialect.interpreter import run
from tiledialect.interpreter.machine import Machine
from tiledialect.interpreter.run import arguments_for
from tiledialect.passes.manager import run_passes
from tiledialect.symbolic.expr import bounds
from tiledialect.tensors import bytes_of, element_of, is_tensor
from tiledialect.text import to_text
from tiledialect.upstream.traits import trait_of

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "100"))
BLOCK = (EXAMPLES / "attention-block.mlir").read_text()


def pipeline(budget):
    return f"convert-tensor-to-tile,tile-pipeline{{budget={budget} loops=true}}"


def arithmetic_and_results(module, inputs):
    """The points of the loops of all ops that compute, counted while they run."""
    points, run_op = [], Machine.run_op

    def counting(machine, op, operands=()):
        results = run_op(machine, op, operands)
        if (
            op.name.startswith("linalg.")
            and not (space := trait_of(op, Tiling).loops(op)).only_moves
        ):
            points.append(prod(space.sizes([each.shape for each in (*operands, *results)])))
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Machine, "run_op", counting)
        results = run(module, inputs)
    return sum(points), results


def largest_op(module):
    sizes = Sizes()

    def size(value):
        lengths = [
            min(bounds(n)[1], LENGTH) if "?" in str(n) else bounds(n)[1] for n in sizes.shape(value)
        ]
        return bytes_of(prod(lengths), element_of(value))

    # A sum's start is filled at once, before any loop cuts the sum further.
    ops = [op for op in module.walk() if op.name.startswith("linalg.") and op.name != "linalg.fill"]
    return max(
        (sum(map(size, filter(is_tensor, (*op.operands, *op.results)))) for op in ops), default=0
    )


def check_graph(seed):
    """Returns whether any loop holds several ops that compute."""
    graph, budget = Graph(seed), Random(seed).choice([100, 300, 600, 1500])
    budget *= 300 if graph.is_dynamic else 1
    given = optimized(graph.text, "convert-tensor-to-tile,dce")[0]
    module, said = optimized(graph.text, pipeline(budget))
    text = to_text(module)
    module = load(text)
    assert "tile.shape" not in text
    if graph.is_partial:
        assert compare(given, module).equivalent
    else:
        points, results = arithmetic_and_results(module, graph.inputs)
        for result, expected in zip(results, graph.expected, strict=True):
            assert result.valid == expected.shape and result.defined.all()
            np.testing.assert_array_equal(result.data, expected)
        assert points <= 1.1 * arithmetic_and_results(given, graph.inputs)[0]
        is_excused = "no tile fits" in said or "not tiled: in loops it would hold" in said
        if not (graph.states_tiles or graph.is_dynamic or is_excused):
            assert largest_op(module) <= budget
    try:
        run_passes(module, "convert-tile-to-tensor")
    except TileError:
        with pytest.raises(TileError, match="undefined elements"):
            run_passes(given, "convert-tile-to-tensor")
    if not graph.is_partial:
        for result, expected in zip(run(module, graph.inputs), graph.expected, strict=True):
            np.testing.assert_array_equal(result.data, expected)
    return bool(re.search(r"region of ([3-9]|\d\d+) ops", said))


def test_random_graphs_give_numpys_numbers_within_the_budget():
    fused = sum(map(check_graph, range(PROGRAMS)))
    print(f"{fused} of {PROGRAMS} graphs have a region of three ops or more")
    assert fused > PROGRAMS // 5


def test_our_own_ops_keep_their_valid_shapes():
    texts = [Layer(seed, symbolic=True).text for seed in range(40)]
    modules = [check_pass(text, "form-regions{budget=60}")[0] for text in texts]
    assert sum("scf.for" in to_text(module) for module in modules) > 20


@needs_clang
@pytest.mark.parametrize("seed", range(6))
def test_mlir_compiles_random_regions(seed):
    graph = next(g for g in map(Graph, range(20 * seed, 999)) if not g.is_partial)
    module, _ = optimized(graph.text, pipeline(60000 if graph.is_dynamic else 300))
    for found, expected in zip(
        run_native(module, graph.inputs).results, graph.expected, strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@needs_clang
@pytest.mark.parametrize("tokens", [512, 509])
def test_attention_gives_the_same_bits_in_a_fraction_of_the_memory(tokens):
    given = load(BLOCK.replace("512", str(tokens)))
    module, _ = optimized(to_text(given), pipeline(2**18))
    inputs = [array / 8 for array in arguments_for(function_of(given), [], {}, 0)]
    before, after = run_native(given, inputs), run_native(module, inputs)
    assert after.results[0].tobytes() == before.results[0].tobytes()
    assert after.intermediate_bytes < before.intermediate_bytes / 3


def test_no_weight_is_transposed_and_no_score_matrix_is_whole():
    module, _ = optimized(BLOCK, pipeline(2**20) + ",convert-tile-to-tensor")
    text = to_text(module)
    assert "512x512xf32" not in text and not re.search(r"linalg.transpose ins\(%arg", text)
    assert 3 <= text.count("= scf.forall") <= 5 and "scf.for " not in text
    assert len(text.splitlines()) < 2 * len(BLOCK.splitlines())


def test_a_second_run_changes_nothing():
    once = to_text(optimized(BLOCK, pipeline(2**20))[0])
    assert to_text(optimized(once, "form-regions{budget=1048576}")[0]) == once


MATMUL = """func.func @f(%a: tensor<8x64xf32>, %w: tensor<4x64xf32>) -> tensor<8x4xf32> {
  %zero = arith.constant 0.0 : f32
  %t = tensor.empty() : tensor<64x4xf32>
  %b = linalg.transpose ins(%w : tensor<4x64xf32>) outs(%t : tensor<64x4xf32>) permutation = [1, 0]
  %e = tensor.empty() : tensor<8x4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%e : tensor<8x4xf32>) -> tensor<8x4xf32>
  %p = linalg.matmul ins(%a, %b : tensor<8x64xf32>, tensor<64x4xf32>) outs(%zeros : tensor<8x4xf32>) -> tensor<8x4xf32>
  %r = math.exp %p : tensor<8x4xf32>
  func.return %r : tensor<8x4xf32>
}"""


def test_a_reduction_is_cut_where_the_budget_needs_it():
    module, said = check_pass(MATMUL, "form-regions{budget=256}")
    assert (
        "scf.for %k" in to_text(module) and largest_op(module) <= 256 and "no tile fits" not in said
    )
    assert "scf.for " not in to_text(optimized(MATMUL, "form-regions{budget=4096}")[0])
    assert "no tile fits the budget of 8 bytes" in optimized(MATMUL, "form-regions{budget=8}")[1]


@pytest.mark.parametrize(
    "passes", ["choose-tiles{budget=64KiB},expand-function", "form-regions{budget=64KiB}"]
)
def test_an_op_without_a_destination_gets_tiles_that_fill_the_budget(passes):
    text = """func.func @main(%x: tensor<512x512xf32>) -> tensor<512x512xf32> {
      %y = tile.exp %x : (tensor<512x512xf32>) -> tensor<512x512xf32>
      return %y : tensor<512x512xf32> }"""
    assert ": (tensor<16x512xf32>) -> tensor<16x512xf32>" in to_text(optimized(text, passes)[0])


def test_a_stated_tile_is_kept_inside_a_region():
    stated = MATMUL.replace("linalg.matmul", "linalg.matmul {tile.shape = array<i64: 2, 4, 16>}")
    text = to_text(check_pass(stated, "form-regions{budget=100000 peak=64}")[0])
    assert ": tensor<2x16xf32>, tensor<4x16xf32>) outs" in text
    assert re.search(r"ins\(%p\w* : tensor<2x4xf32>\).*\n.*\n.* math.exp", text)


def test_an_op_that_cannot_read_a_weight_in_place_transposes_its_tile():
    text = re.sub(
        r"%p = .*",
        "%p = tile.matmul %a, %b : (tensor<8x64xf32>, tensor<64x4xf32>) -> tensor<8x4xf32>",
        MATMUL,
    )
    assert "tensor<64x4xf32>" not in to_text(check_pass(text, "form-regions{budget=900}")[0])


def test_chosen_tiles_agree_across_reshapes():
    text = to_text(
        optimized(BLOCK, "convert-tensor-to-tile,choose-tiles{budget=1048576 loops=true}")[0]
    )
    scores, values = re.findall(r"batch_matmul {tile.shape = array<i64: (\d+), (\d+)", text)
    query = re.search(r"linalg.matmul {tile.shape = array<i64: (\d+), (\d+)", text)
    assert scores == values and int(query[1]) % int(scores[1]) == int(query[2]) % 64 == 0


# As torch-mlir exports a broadcast and a reshape of a `?` axis.
DYNAMIC = """#id = affine_map<(d0, d1) -> (d0, d1)>
func.func @f(%x: tensor<2x?x4xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : i64
  %none = arith.constant 0 : i64
  %two = arith.constant 2 : i64
  %dim = tensor.dim %x, %c1 : tensor<2x?x4xf32>
  %n = arith.index_cast %dim : index to i64
  %negative = arith.cmpi slt, %n, %none : i64
  %guarded = arith.select %negative, %c4, %n : i64
  %rows = arith.muli %guarded, %two : i64
  %size = arith.index_cast %rows : i64 to index
  %exp = math.exp %x : tensor<2x?x4xf32>
  %flat = tensor.collapse_shape %exp [[0, 1], [2]] : tensor<2x?x4xf32> into tensor<?x4xf32>
  %e = tensor.empty(%size) : tensor<?x4xf32>
  %copy = linalg.generic {indexing_maps = [#id], iterator_types = ["parallel", "parallel"]} outs(%e : tensor<?x4xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %one = arith.cmpi eq, %size, %c1 : index
    %at = arith.select %one, %c0, %i : index
    %element = tensor.extract %flat[%at, %j] : tensor<?x4xf32>
    %negated = arith.negf %element : f32
    linalg.yield %negated : f32
  } -> tensor<?x4xf32>
  %shape = tensor.from_elements %rows, %c4 : tensor<2xi64>
  %r = tensor.reshape %copy(%shape) : (tensor<?x4xf32>, tensor<2xi64>) -> tensor<?x?xf32>
  func.return %r : tensor<?x?xf32>
}"""


@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 9, 50])
def test_a_dynamic_export_is_one_region_at_every_length(length):
    module, said = optimized(DYNAMIC, pipeline(256))
    assert "tensor.extract" not in to_text(module) and "stays whole" not in said
    x = np.random.default_rng(0).standard_normal((2, length, 4), np.float32)
    (result,) = run(module, [x])
    assert result.valid == (2 * length, 4)
    np.testing.assert_array_equal(result.data, -np.exp(x).reshape(-1, 4))


@pytest.mark.parametrize(
    "change", [("%one, %c0", "%one, %c1"), ("eq, %size", "eq, %dim"), ("eq, %size", "ne, %size")]
)
def test_another_index_is_no_copy(change):
    assert "tensor.extract" in to_text(optimized(DYNAMIC.replace(*change), pipeline(256))[0])


def test_a_move_keeps_the_valid_shape_that_it_states():
    stated = "permutation = [1, 0] {tile.valid = #tile.dims<[64, n]>}"
    module, _ = check_pass(
        MATMUL.replace("permutation = [1, 0]", stated), "form-regions{budget=600}"
    )
    assert run(module, symbols={"n": 3})[0].valid == (8, 3)


def test_an_op_that_ignores_its_input_is_still_tiled_with_it():
    text = """#m = affine_map<(i, j) -> (i, j)>
    func.func @f(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
      %one = arith.constant 1.0 : f32
      %e = tensor.empty() : tensor<8x8xf32>
      %ones = linalg.generic {indexing_maps = [#m, #m], iterator_types = ["parallel", "parallel"]}
          ins(%x : tensor<8x8xf32>) outs(%e : tensor<8x8xf32>) {
      ^bb0(%unread: f32, %out: f32):
        linalg.yield %one : f32
      } -> tensor<8x8xf32>
      %r = linalg.add ins(%x, %ones : tensor<8x8xf32>, tensor<8x8xf32>) outs(%e : tensor<8x8xf32>) -> tensor<8x8xf32>
      return %r : tensor<8x8xf32>
    }"""
    for passes in ("form-regions{budget=200}", "expand-function{tile=2,8}"):
        assert "tile.view %x" in to_text(check_pass(text, passes)[0])


def test_a_loop_of_the_input_leaves_the_schedule_of_the_rest_alone():
    def foralls(text):
        module = optimized(text, pipeline(2**16))[0]
        assert "given" not in to_text(module)
        return [op.properties for op in module.walk() if op.name == "scf.forall"]

    doubling = """%no = arith.constant 0 : index
    %by = arith.constant 1 : index
    %scale = scf.for %k = %no to %by step %by iter_args(%so_far = %arg1) -> (tensor<256xf32>) {
      %twice = arith.addf %so_far, %so_far : tensor<256xf32>
      scf.yield %twice : tensor<256xf32>
    }
    """
    head, body = BLOCK.split("-> tensor<512x256xf32> {\n", 1)
    body = doubling + body.replace("%arg1", "%scale")
    assert foralls(head + "-> tensor<512x256xf32> {\n" + body) == foralls(BLOCK)


def test_rows_that_a_reshape_cuts_into_blocks_may_be_a_result_too():
    text = """func.func @main(%x: tensor<?x16xf32>, %y: tensor<?x16xf32>) -> (tensor<?x16xf32>, tensor<?x16xf32>) {
      %t = arith.mulf %x, %y : tensor<?x16xf32>
      %blocks = tile.reshape %t : tensor<?x16xf32> -> tensor<?x4x16xf32>
      %tops = tile.reduce_max %blocks {axes = array<i64: 1>} : (tensor<?x4x16xf32>) -> tensor<?x16xf32>
      return %t, %tops : tensor<?x16xf32>, tensor<?x16xf32>
    }"""
    module = optimized(text, "form-regions{budget=4KiB}")[0]
    assert "must be a multiple of 4" in str(module)
    program = backend.compile(module)
    for rows in (0, 4, 1004):
        x, y = np.random.default_rng(rows).standard_normal((2, rows, 16), np.float32)
        products, tops = program([x, y])
        np.testing.assert_array_equal(products, x * y)
        np.testing.assert_array_equal(tops, (x * y).reshape(-1, 4, 16).max(1))
    with pytest.raises(TileError, match=r"multiple of 4|number of elements"):
        program([x[:6], y[:6]])
