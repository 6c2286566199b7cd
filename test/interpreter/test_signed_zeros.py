"""-0 is below +0 in every maximum and minimum: interpreted, after the passes, and compiled by MLIR."""

from itertools import product

import numpy as np
import pytest

from support.batches import DTYPES, mlir_results
from support.checks import load, optimized
from support.mlir import needs_clang
from support.upstream_programs import assert_same_bits
from tiledialect.interpreter import run
from tiledialect.text import to_text

ROWS = np.array(list(product([0.0, -0.0], repeat=3)))
GREATEST = np.where(np.signbit(ROWS).all(1), -0.0, 0.0)
LEAST = np.where(np.signbit(ROWS).any(1), -0.0, 0.0)
ELEMENTS = ["f32", "f64", "f16", "bf16"]


def program(element):
    """Each way to the extreme of three columns."""
    row, rest, whole = (f"tensor<8x{axis}{element}>" for axis in ("", "2x", "3x"))
    lines = [f"%rest = tile.view %x at [0, 1] : {whole} -> {rest}"]
    for i in range(3):
        lines.append(f"%v{i} = tile.view %x at [0, {i}] : {whole} -> tensor<8x1x{element}>")
        lines.append(f"%c{i} = tile.reshape %v{i} : tensor<8x1x{element}> -> {row}")
    for m in ("max", "min"):
        lines += [
            f"%{m}0 = tile.reduce_{m} %x {{axes = array<i64: 1>}} : ({whole}) -> {row}",
            f"%{m}1 = linalg.reduce {{ arith.{m}imumf }} ins(%rest : {rest}) outs(%c0 : {row}) dimensions = [1]",
            f"%{m} = tile.{m}imum %c0, %c1 : ({row}, {row}) -> {row}",
            f"%{m}2 = arith.{m}imumf %{m}, %c2 : {row}",
        ]
    types = ", ".join([row] * 6)
    lines.append(f"return %max0, %max1, %max2, %min0, %min1, %min2 : {types}")
    return "\n".join([f"func.func @main(%x: {whole}) -> ({types}) {{", *lines, "}"])


def assert_ordered(results, element):
    for found, expected in zip(results, [GREATEST] * 3 + [LEAST] * 3, strict=True):
        assert_same_bits(found, expected.astype(DTYPES[element]))


@pytest.mark.parametrize("element", ELEMENTS)
@pytest.mark.parametrize("passes", ["dce", "tile-pipeline{tile=4,1}", "convert-tile-to-tensor"])
def test_the_interpreter_orders_zeros(element, passes):
    module, _ = optimized(program(element), passes)
    assert_ordered([r.data for r in run(module, [ROWS.astype(DTYPES[element])])], element)


@needs_clang
def test_lowered_code_orders_zeros():
    texts = [to_text(optimized(program(e), "convert-tile-to-tensor")[0]) for e in ELEMENTS]
    inputs = [[ROWS.astype(DTYPES[element])] for element in ELEMENTS]
    compiled = mlir_results(list(zip(texts, inputs, strict=True)))
    for element, results in zip(ELEMENTS, compiled, strict=True):
        assert_ordered(results, element)


@pytest.mark.parametrize("passes", ["canonicalize,cse", "convert-tile-to-tensor,canonicalize,cse"])
def test_constants_keep_the_sign_of_zero(passes):
    text = """func.func @main() -> (f32, f32, f32, f32, tensor<f32>, tensor<f32>) {
      %p = arith.constant 0.0 : f32
      %n = arith.constant -0.0 : f32
      %0 = arith.maximumf %p, %n : f32
      %1 = arith.maximumf %n, %p : f32
      %2 = arith.minimumf %p, %n : f32
      %3 = arith.minimumf %n, %p : f32
      %a = arith.constant dense<[0.0, -0.0]> : tensor<2xf32>
      %b = arith.constant dense<[-0.0, 0.0]> : tensor<2xf32>
      %4 = tile.reduce_max %a {axes = array<i64: 0>} : (tensor<2xf32>) -> tensor<f32>
      %5 = tile.reduce_max %b {axes = array<i64: 0>} : (tensor<2xf32>) -> tensor<f32>
      return %0, %1, %2, %3, %4, %5 : f32, f32, f32, f32, tensor<f32>, tensor<f32>
    }"""
    for module in (load(text), optimized(text, passes)[0]):
        assert [np.signbit(result.data) for result in run(module)] == [0, 0, 1, 1, 0, 0]


@pytest.mark.parametrize("start", [0.0, -0.0])
def test_a_sum_is_minus_zero_only_if_its_start_and_each_term_are(start):
    text = """func.func @main(%x: tensor<8x3xf32>, %w: tensor<3xf32>, %s: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
      %0 = linalg.reduce { arith.addf } ins(%x : tensor<8x3xf32>) outs(%s : tensor<8xf32>) dimensions = [1]
      %1 = linalg.matvec ins(%x, %w : tensor<8x3xf32>, tensor<3xf32>) outs(%s : tensor<8xf32>) -> tensor<8xf32>
      return %0, %1 : tensor<8xf32>, tensor<8xf32>
    }"""
    inputs = [np.float32(each) for each in (ROWS, [1] * 3, [start] * 8)]
    for result in run(load(text), inputs):
        assert_same_bits(result.data, np.float32(GREATEST + start))
