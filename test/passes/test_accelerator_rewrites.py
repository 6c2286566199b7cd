"""The rewrites of `--normalize` for accelerators, against numpy, and faults that are planted in them."""

import numpy as np
import pytest

from support.checks import load, optimized
from support.targets import random_target
from support.tools import ROOT
from tiledialect.checker import compare
from tiledialect.interpreter.run import run
from tiledialect.text import to_text
from tiledialect.upstream.named_ops import NAMED

UPDATE = (ROOT / "test/filecheck/passes/normalize/assemble-updated-rows.mlir").read_text()
UPDATE = UPDATE[UPDATE.index("func.func") :]
ELEMENTS = {"int8": "i8", "int32": "i32", "float16": "f16", "float32": "f32"}


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    """No path leads to the accumulators of this target's matrix unit."""
    path = tmp_path_factory.mktemp("targets") / "tiny.toml"
    path.write_text(random_target(4))
    return f'tile-pipeline{{target="{path}"}},check-target{{target="{path}"}}'


def integers(random, shape, dtype=np.int8):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def type_of(array):
    return f"tensor<{''.join(f'{n}x' for n in array.shape)}{ELEMENTS[array.dtype.name]}>"


def result_of(module, *inputs):
    return run(module, inputs)[0].numpy()


def normalized(text, name):
    return optimized(text, f"normalize{{rewrites={name}}}")[0]


def assert_proved(text, module):
    outcome = compare(load(text), module, prove=True)
    assert outcome.proved, outcome


def quantised(name, x, w, start, properties="", zero_points=("%a", "%b")):
    x, w, c = map(type_of, (x, w, start))
    return f"""func.func @f(%x: {x}, %w: {w}, %a: i32, %b: i32, %c: {c}) -> {c} {{
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %seven = arith.constant 7 : i32
      %least = arith.constant -128 : i32
      %r = linalg.{name} {properties} ins(%x, %w, {", ".join(zero_points)} : {x}, {w}, i32, i32)
          outs(%c : {c}) -> {c}
      return %r : {c} }}"""


def a_quantised_matmul(m=3, k=5, n=2, **options):
    random = np.random.default_rng(0)
    x, w, c = integers(random, (m, k)), integers(random, (k, n)), integers(random, (m, n), np.int32)
    return quantised("quantized_matmul", x, w, c, **options), x, w, c


@pytest.mark.parametrize("name", [name for name, op in NAMED.items() if op.body == "quantized"])
def test_each_quantised_op_by_brute_force(name):
    """A capital letter is an axis that a window slides along, with a stride of 2 and a dilation of 3."""
    loops, *operands = [each for each in NAMED[name].axes.split() if each != "-"]
    sizes, windows = (
        {loop: 2 + i % 2 for i, loop in enumerate(loops)},
        {"D": "z", "H": "y", "W": "x"},
    )

    def index(axes, at):
        return tuple(
            2 * at[i.lower()] + 3 * at[windows[i]] if i in windows else at[i] for i in axes
        )

    random, last = np.random.default_rng(0), {loop: n - 1 for loop, n in sizes.items()}
    shapes = [[n + 1 for n in index(axes, last)] for axes in operands]
    x, w, c = map(integers, [random] * 3, shapes, (np.int8, np.int8, np.int32))
    a, b = integers(random, 2, np.int32)
    every = dict(zip(loops, np.indices(list(sizes.values())), strict=True))
    expected = c.copy()
    terms = (x[index(operands[0], every)] - a) * (w[index(operands[1], every)] - b)
    np.add.at(expected, index(operands[2], every), terms)
    steps = f"tensor<{sum(i in windows for i in operands[0])}xi64>"
    properties = f"{{strides = dense<2> : {steps}, dilations = dense<3> : {steps}}}" * (
        "conv" in name
    )
    module = normalized(quantised(name, x, w, c, properties), "hoist-zero-points")
    assert name not in to_text(module)
    np.testing.assert_array_equal(result_of(module, x, w, a, b, c), expected)


@pytest.mark.parametrize(
    ("a", "b", "sums"), [("least", "zero", 1), ("zero", "one", 1), ("one", "least", 2)]
)
def test_constant_zero_points(a, b, sums):
    text, x, w, c = a_quantised_matmul(zero_points=(f"%{a}", f"%{b}"))
    module, numbers = normalized(text, "hoist-zero-points"), {"zero": 0, "one": 1, "least": -128}
    expected = c + (x.astype(np.int32) - numbers[a]) @ (w.astype(np.int32) - numbers[b])
    np.testing.assert_array_equal(result_of(module, x, w, 0, 0, c), expected)
    assert to_text(module).count("linalg.fill") == sums
    assert_proved(text, module)


def test_a_quantised_matmul_with_a_start_runs_on_the_matrix_unit(plan):
    text, x, w, c = a_quantised_matmul(40, 16, 24)
    module, remarks = optimized(text, plan)
    assert "#tile.mem<c>" in to_text(module) and "runs on unit" not in remarks
    expected = c + (x.astype(np.int32) - 7) @ (w.astype(np.int32) + 9)
    np.testing.assert_array_equal(result_of(module, x, w, 7, -9, c), expected)
    assert_proved(text, module)


WIDENED = """func.func @f(%x: tensor<?xi8>, %w: tensor<5x?xi8>, %c: tensor<2x5xi32>) -> tensor<2x5xi32> {
  %half = arith.extui %x : tensor<?xi8> to tensor<?xi16>
  %row = tile.cast %half : (tensor<?xi16>) -> tensor<?xi32>
  %c0 = arith.constant 0 : index
  %k = tensor.dim %x, %c0 : tensor<?xi8>
  %empty = tensor.empty(%k) : tensor<2x?xi32>
  %a = linalg.broadcast ins(%row : tensor<?xi32>) outs(%empty : tensor<2x?xi32>) dimensions = [0]
  %wide = tile.cast %w : (tensor<5x?xi8>) -> tensor<5x?xi32>
  %b = tile.transpose %wide {perm = array<i64: 1, 0>} : (tensor<5x?xi32>) -> tensor<?x5xi32>
  %r = tile.matmul %a, %b, %c : (tensor<2x?xi32>, tensor<?x5xi32>, tensor<2x5xi32>) -> tensor<2x5xi32>
  return %r : tensor<2x5xi32> }"""


def test_narrow_factors_and_a_start_along_an_axis_of_any_length():
    module, random = (
        normalized(WIDENED, "read-narrow-factors,add-starts-afterwards"),
        np.random.default_rng(0),
    )
    assert "?xi32" not in to_text(module) and "?x5xi32" not in to_text(module)
    x, w, c = integers(random, 7), integers(random, (5, 7)), integers(random, (2, 5), np.int32)
    expected = c + w.astype(np.int32) @ x.view(np.uint8).astype(np.int32)
    np.testing.assert_array_equal(result_of(module, x, w, c), expected)
    assert_proved(WIDENED, module)


def softmax(kind, axis=1):
    return f"""func.func @f(%x: {kind}) -> {kind} {{
      %r = linalg.softmax dimension({axis}) ins(%x : {kind}) outs(%x : {kind}) -> {kind}
      return %r : {kind} }}"""


def test_a_softmax_along_a_short_column_is_decomposed_if_its_padding_does_not_fit():
    module = optimized(softmax("tensor<8000x64xf32>", 0), "normalize{target=ascend-910b}")[0]
    assert "linalg.softmax" not in to_text(module)


@pytest.mark.parametrize("length", ["1500", "?"])
def test_a_softmax_of_any_length_is_planned(plan, length):
    module = optimized(text := softmax(f"tensor<2x{length}xf32>"), plan)[0]
    x = np.random.default_rng(0).normal(0, 9, (2, 1500)).astype(np.float32)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(result_of(module, x), weights / weights.sum(1, keepdims=True), 1e-5)
    assert_proved(text, module)


@pytest.mark.parametrize("element", ["f16", "f32", "f64"])
def test_a_softmax_equals_its_steps_without_a_proof(element):
    text = softmax(f"tensor<300x3x{element}>", 0)
    outcome = compare(load(text), normalized(text, "decompose-softmax"))
    assert outcome.equivalent and not outcome.proved, outcome


@pytest.mark.parametrize("positions", [(7, 0), (3, 3)])
def test_the_later_of_two_rows_wins(plan, positions):
    new, old = np.arange(8, dtype=np.float32).reshape(2, 4), -np.ones((8, 4), np.float32)
    module, expected = optimized(UPDATE, plan)[0], old.copy()
    for position, row in zip(positions, new, strict=True):
        expected[position] = row
    np.testing.assert_array_equal(result_of(module, new, np.array(positions), old), expected)


def test_a_test_does_not_refute_a_write_at_a_position_that_is_asserted():
    text = UPDATE.replace("tensor<2x", "tensor<1x")
    outcome = compare(load(text), normalized(text, "assemble-updated-rows"))
    assert outcome.equivalent, outcome


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("constant 8", "constant 9"),
        ("constant -1", "constant 0"),
        ("cmpi eq", "cmpi sge"),
        ("%names, %entry, %found", "%names, %found, %entry"),
        ("%names, %entry, %found", "%names, %place, %found"),
        ("sge, %entry", "sgt, %entry"),
        ("maxsi", "minsi"),
        ("%column = linalg.index 1", "%column = linalg.index 0"),
        ("%written, %kept", "%kept, %written"),
        ("tensor<2x4xf32>", "tensor<1x4xf32>"),
    ],
)
def test_another_select_is_left_alone(old, new):
    assert old in UPDATE
    assert "tile.assemble" not in to_text(
        normalized(UPDATE.replace(old, new), "assemble-updated-rows")
    )


def with_round_trip(there, other, back):
    casts = f"""%there = arith.{there} %element : f32 to {other}
      %back = arith.{back} %there : {other} to f32
      linalg.yield %back"""
    return UPDATE.replace("linalg.yield %element", casts)


def test_only_a_round_trip_through_a_wider_float_keeps_the_old_rows():
    wider, narrower = (
        with_round_trip("extf", "f64", "truncf"),
        with_round_trip("truncf", "f16", "extf"),
    )
    module = normalized(wider, "assemble-updated-rows")
    assert "tile.assemble" in to_text(module)
    assert "tile.assemble" not in to_text(normalized(narrower, "assemble-updated-rows"))
    assert_proved(wider, module)
    assert not compare(load(narrower), module, prove=True).passed


QUANTISED = a_quantised_matmul(zero_points=("%least", "%seven"))[0].replace(
    " %a: i32, %b: i32,", ""
)
SOFTMAX = softmax("tensor<3x5xf32>")
BOTH = "hoist-zero-points,add-starts-afterwards"


@pytest.mark.parametrize(
    ("text", "name", "old", "new"),
    [
        (WIDENED, "read-narrow-factors", "arith.extui", "arith.extsi"),
        (WIDENED, "add-starts-afterwards", "arith.addi", "arith.subi"),
        (QUANTISED, BOTH, "constant 0 : i32", "constant 1 : i32"),
        (QUANTISED, BOTH, "ins(%least, %seven,", "ins(%seven, %least,"),
        (QUANTISED, BOTH, "ins(%w, %seven :", "ins(%w, %least :"),
        (QUANTISED, BOTH, "arith.subi", "arith.addi"),
        (QUANTISED, BOTH, "arith.extsi", "arith.extui"),
        (SOFTMAX, "decompose-softmax", "arith.maximumf", "arith.minimumf"),
        (SOFTMAX, "decompose-softmax", "constant 0.0", "constant 1.0"),
        (UPDATE, "assemble-updated-rows", "constant 2 : index", "constant 1 : index"),
        (UPDATE, "assemble-updated-rows", "constant 8 : i64", "constant 7 : i64"),
        (UPDATE, "assemble-updated-rows", "cf.assert", "// cf.assert"),
    ],
    ids=lambda each: "" if "func.func" in each else each,
)
def test_a_planted_fault_is_never_proved(text, name, old, new):
    right = to_text(normalized(text, name))
    assert old in right
    assert not compare(load(text), load(right.replace(old, new, 1)), prove=True).passed


def test_no_law_holds_for_a_zero_point_that_changes_along_the_sum():
    def program(zero_points, flags):
        maps = (
            "affine_map<(k) -> (k)>, " * 2
            + f"affine_map<(k) -> ({zero_points})>, affine_map<(k) -> ()>"
        )
        return f"""func.func @f(%x: tensor<4xi32>, %z: tensor<4xi32>, %c: tensor<i32>) -> tensor<i32> {{
          %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["reduction"]}}
              ins(%x, %x, %z : tensor<4xi32>, tensor<4xi32>, tensor<4xi32>) outs(%c : tensor<i32>) {{
          ^bb0(%a: i32, %b: i32, %zero: i32, %sum: i32):
            %d = arith.subi %a, %zero : i32
            %p = arith.muli %d, %b : i32
            %s = arith.addi %sum, %p {flags} : i32
            linalg.yield %s : i32
          }} -> tensor<i32>
          return %r : tensor<i32> }}"""

    hoisted = normalized(steady := program("0", ""), "hoist-zero-points")
    assert to_text(hoisted).count("linalg.generic") == 3
    assert_proved(steady, hoisted)
    for other in (program("k", ""), program("0", "overflow<nsw>")):
        assert not compare(load(other), hoisted, prove=True).passed
        assert to_text(normalized(other, "hoist-zero-points")).count("linalg.generic") == 1
