"""Running and tiling linalg, against MLIR's compiled code."""

import re

import numpy as np
import pytest

from support.checks import CONTEXT, false_dependencies, function_of, load, optimized
from support.mlir import needs_clang
from support.native import run_native
from support.tools import EXAMPLES, ROOT
from tiledialect.checker import compare
from tiledialect.interpreter import run
from tiledialect.interpreter.run import random_array
from tiledialect.passes.manager import run_passes
from tiledialect.tensors import bytes_of, element_of, is_tensor, shape_of, static_shape
from tiledialect.text import to_text

KERNELS = (ROOT / "test" / "upstream" / "kernels.mlir").read_text()
BLOCK = (EXAMPLES / "attention-block.mlir").read_text()


def inputs_for(module, length=5):
    random = np.random.default_rng(0)
    shapes = [
        (tuple(n or length for n in shape_of(a)), element_of(a)) for a in function_of(module).args
    ]
    return [random_array(*each, random) for each in shapes]


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.defined.all()
        np.testing.assert_allclose(ours.data, theirs, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def compiled():
    module = load(KERNELS)
    return inputs_for(module), run_native(module, inputs_for(module)).results


@needs_clang
def test_the_interpreter_gives_mlirs_numbers(compiled):
    assert_close(run(load(KERNELS), compiled[0]), compiled[1])


@needs_clang
@pytest.mark.parametrize(
    "options", ["tile=2,3,2,2", "budget=300", "tile=3,2,2,3 loops=true", "budget=300 loops=true"]
)
def test_tiles_give_the_same_bits(compiled, options):
    module = load(KERNELS)
    run_passes(
        module,
        f"convert-tensor-to-tile,tile-pipeline{{{options}}}",
        verify_equivalence=True,
        context=CONTEXT,
    )
    assert "tile.shape" not in to_text(module) and "linalg.conv_2d_nchw_fchw" in to_text(module)
    for ours, theirs in zip(run_native(module, compiled[0]).results, compiled[1], strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_pack_unpack_and_softmax_follow_their_definitions():
    text = """func.func @f(%a: tensor<5x4xf32>) -> (tensor<2x3x2x2xf32>, tensor<5x4xf32>, tensor<5x4xf32>) {
      %nine = arith.constant 9.0 : f32
      %e = tensor.empty() : tensor<2x3x2x2xf32>
      %p = linalg.pack %a padding_value(%nine : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [2, 2] into %e : tensor<5x4xf32> -> tensor<2x3x2x2xf32>
      %u = linalg.unpack %p outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [2, 2] into %a : tensor<2x3x2x2xf32> -> tensor<5x4xf32>
      %s = linalg.softmax dimension(1) ins(%a : tensor<5x4xf32>) outs(%a : tensor<5x4xf32>) -> tensor<5x4xf32>
      func.return %p, %u, %s : tensor<2x3x2x2xf32>, tensor<5x4xf32>, tensor<5x4xf32>
    }"""
    a = np.arange(20, dtype=np.float32).reshape(5, 4) / 7
    packed = (
        np.pad(a, ((0, 1), (0, 0)), constant_values=9).reshape(3, 2, 2, 2).transpose(2, 0, 3, 1)
    )
    assert_close(run(load(text), [a]), [packed, a, np.exp(a) / np.exp(a).sum(1, keepdims=True)])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("arith.constant 2 : index", "arith.constant 1 : index"),
        ("arith.maximumf", "arith.minimumf"),
        (r"at \[0, 0, 4, 0\]", "at [0, 0, 3, 0]"),
    ],
)
def test_the_checker_sees_inside_a_tile(old, new):
    tiled = to_text(optimized(KERNELS, "convert-tensor-to-tile,expand-function{tile=2,3,2,9}")[0])
    assert compare(load(KERNELS), load(tiled)).equivalent and re.search(old, tiled)
    assert not compare(load(KERNELS), load(re.sub(old, new, tiled))).equivalent


def test_lowering_is_checked():
    text = (EXAMPLES / "heads.mlir").read_text()
    for program in (text, KERNELS):
        notes = run_passes(
            load(program), "convert-tensor-to-tile,convert-tile-to-tensor", verify_equivalence=True
        )
        assert not [note for note in notes if note.severity == "warning"]


@pytest.mark.parametrize("budget", [2**17, 2**20])
def test_chosen_tiles_fit_the_budget_and_leave_no_barrier(budget):
    tiled, _ = optimized(
        BLOCK, f"convert-tensor-to-tile,choose-tiles{{budget={budget}}},expand-function"
    )
    for op in (op for op in function_of(tiled).body.ops if op.name.startswith("linalg.")):
        values = filter(is_tensor, (*op.operands, *op.results))
        assert sum(bytes_of(np.prod(static_shape(v)), element_of(v)) for v in values) <= budget
    if budget == 2**20:
        assert false_dependencies(tiled) > 500
        run_passes(tiled, "tile-pipeline")
        assert false_dependencies(tiled) == 0


MATMUL = """func.func @f(%a: tensor<8x6xf32>, %b: tensor<6x4xf32>) -> tensor<8x4xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<8x4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%e : tensor<8x4xf32>) -> tensor<8x4xf32>
  %product = linalg.matmul {tile.shape = array<i64: 4, 4, 3>} ins(%a, %b : tensor<8x6xf32>, tensor<6x4xf32>) outs(%zeros : tensor<8x4xf32>) -> tensor<8x4xf32>
  func.return %product : tensor<8x4xf32>
}"""


def test_a_stated_tile_is_kept_and_may_cut_the_reduction():
    text = to_text(optimized(MATMUL, "choose-tiles{budget=100000},expand-function")[0])
    assert text.count("linalg.matmul") == 4 and text.count("tensor<4x3xf32>, tensor<3x4xf32>") == 4
    assert text.count("linalg.fill") == 2 and "outs(%e :" not in text
    assert (
        "%product_tile = linalg.matmul ins(%a_view, %b_view" in text
        and "func.return %product :" in text
    )


def test_what_cannot_be_tiled_gets_a_remark():
    opaque = MATMUL.replace(
        "func.return",
        '%s = tile.opaque "sort"(%a) : (tensor<8x6xf32>) -> tensor<8x6xf32> func.return',
    )
    assert "not tiled: it has no tiling rule" in optimized(opaque, "expand-function{tile=2}")[1]
    assert "no tile fits the budget of 8 bytes" in optimized(KERNELS, "choose-tiles{budget=8}")[1]
    conv = KERNELS.replace(
        "linalg.conv_2d_nchw_fchw {",
        "linalg.conv_2d_nchw_fchw {tile.shape = array<i64: 9, 9, 9, 9, 9, 1>, ",
    )
    assert (
        "reduced axis 1 is not cut: that would change the order"
        in optimized(conv, "expand-function")[1]
    )
    assert (
        "axis 0 is not cut: it is a `?` axis" in optimized(KERNELS, "expand-function{tile=2,2}")[1]
    )


def test_valid_rows_pass_through_linalg():
    text = MATMUL.replace(
        "%a: tensor<8x6xf32>", "%a: tensor<8x6xf32> {tile.valid = #tile.dims<[n, 6]>}"
    )
    for module in (
        load(text),
        optimized(text, "tile-pipeline")[0],
        optimized(text, "tile-pipeline{loops=true}")[0],
    ):
        (result,) = run(module, symbols={"n": 5})
        assert result.valid == (5, 4) and result.defined.sum() == 20


@pytest.mark.parametrize("names", [("strides", "dilations"), ("dilations", "strides")])
def test_properties_are_printed_in_the_order_in_which_they_were_written(names):
    stated = ", ".join(f"{name} = dense<1> : vector<1xi64>" for name in names)
    tensor = "tensor<1x1x1xf32>"
    text = f"""func.func @f(%a: {tensor}) -> {tensor} {{
      %r = linalg.conv_1d_nwc_wcf {{{stated}}} ins(%a, %a : {tensor}, {tensor})
          outs(%a : {tensor}) -> {tensor}
      return %r : {tensor}
    }}"""
    assert stated in to_text(load(text))
