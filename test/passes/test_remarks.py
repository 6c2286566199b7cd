"""What passes say, and the small cases on which they once said or did the wrong thing."""

import cProfile
import pstats
import runpy

import numpy as np
import pytest

from support.checks import EXACT, check_pass, false_dependencies, load, optimized
from support.tools import ROOT
from tiledialect.interpreter import run
from tiledialect.passes.manager import run_passes
from tiledialect.text import to_text


def function(arguments, *lines):
    """Returns the value `%r`, whose type ends the last line."""
    result = lines[-1].split()[-1]
    return "\n".join(
        [f"func.func @f({arguments}) -> {result} {{", *lines, f"return %r : {result} }}"]
    )


@pytest.mark.parametrize(
    "alias",
    [
        "tensor.cast %v : tensor<6x2xf32> to tensor<?x2xf32>",
        "tile.view %v at [0, 0] : tensor<6x2xf32> -> tensor<?x2xf32>",
    ],
)
def test_a_strided_view_is_copied_behind_any_alias(alias):
    text = function(
        "%a: tensor<6x4xf32>",
        "%v = tile.view %a at [0, 1] : tensor<6x4xf32> -> tensor<6x2xf32>",
        f"%c = {alias}",
        "%r = tile.reshape %c : tensor<?x2xf32> -> tensor<12xf32>",
    )
    assert "tile.copy_out %c" in to_text(check_pass(text, "insert-copy-out")[0])


def test_a_stated_valid_shape_that_misses_the_data_is_warned_of():
    text = function(
        "%t: tensor<16x16xf32> {tile.valid = #tile.dims<[3, 4]>}",
        "%r = tile.reshape %t valid [2, 6] : tensor<16x16xf32> -> tensor<16x16xf32>",
    )
    said = optimized(text, "infer-valid-shapes")[1]
    assert "[2, 6]" in said and "drops data" in said and "view" in said


def test_a_view_that_is_left_does_not_count_as_split():
    text = function(
        "%v: tensor<24xf32>",
        "%c = tile.reshape %v : tensor<24xf32> -> tensor<2x3x4xf32>",
        "%r = tile.view %c at [1, 1, 1] : tensor<2x3x4xf32> -> tensor<1x2x2xf32>",
    )
    for passes in ("split-reshape", EXACT):
        module, said = optimized(text, passes)
        assert to_text(module) == to_text(load(text)) and "split 0 of 1 view" in said


def test_advice_and_causes_are_true():
    text = function(
        "%v: tensor<?xf32>",
        "%c = tile.reshape %v : tensor<?xf32> -> tensor<?x4xf32>",
        "%w = tile.view %c at [0, 0] : tensor<?x4xf32> -> tensor<2x2xf32>",
        "%r = tensor.extract_slice %c[0, 0] [2, 2] [1, 2] : tensor<?x4xf32> to tensor<2x2xf32>",
    )
    said = optimized(text, "tile-pipeline")[1]
    assert "is no tile.view" in said and "--infer-shapes" not in said and "all of it" not in said


@pytest.mark.parametrize(
    "lines",
    [
        ["%r = tensor.extract_slice %x[0, 1] [4, 1] [1, 3] : tensor<?x6xf32> to tensor<4xf32>"],
        [
            "%half = arith.divui %n, %two : index",
            "%even = arith.muli %half, %two : index",
            "%s = tensor.extract_slice %x[0, 2] [%even, 3] [1, 1] : tensor<?x6xf32> to tensor<?x3xf32>",
            "%r = tensor.expand_shape %s [[0, 1], [2]] output_shape [%half, 2, 3] : tensor<?x3xf32> into tensor<?x2x3xf32>",
        ],
        [
            "%e = tensor.empty(%n) : tensor<?x6xf32>",
            "%t = tensor.extract_slice %x[0, 0] [1, 6] [1, 1] : tensor<?x6xf32> to tensor<1x6xf32>",
            "%r = tensor.insert_slice %t into %e[0, 0] [1, 6] [1, 1] : tensor<1x6xf32> into tensor<?x6xf32>",
        ],
    ],
)
def test_idle_strides_and_run_time_sizes_are_converted(lines):
    head = "%zero = arith.constant 0 : index\n%two = arith.constant 2 : index\n%n = tensor.dim %x, %zero : tensor<?x6xf32>"
    printed = to_text(
        check_pass(function("%x: tensor<?x6xf32>", head, *lines), "convert-tensor-to-tile")[0]
    )
    assert "_slice" not in printed and "expand_shape" not in printed


def test_a_view_of_an_assembled_tensor_is_a_barrier():
    text = function(
        "%x: tensor<8x8xf32>",
        "%e = tile.exp %x {tile.shape = array<i64: 2, 4>} : (tensor<8x8xf32>) -> tensor<8x8xf32>",
        "%r = tile.reduce_sum %e {axes = array<i64: 1>, tile.shape = array<i64: 2>} : (tensor<8x8xf32>) -> tensor<8xf32>",
    )
    assert false_dependencies(optimized(text, "expand-function")[0]) == 4 * (8 - 2)
    assert false_dependencies(check_pass(text, "tile-pipeline")[0]) == 0


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["%r = tensor.extract_slice %x[5] [3] [-2] : tensor<6xf32> to tensor<3xf32>"], [5, 3, 1]),
        (
            [
                "%a = arith.constant 2 : index\n%b = arith.constant 3 : index",
                "%d = tensor.cast %x : tensor<6xf32> to tensor<?xf32>",
                "%e = tensor.expand_shape %d [[0, 1]] output_shape [%a, %b] : tensor<?xf32> into tensor<?x?xf32>",
                "%r = tensor.cast %e : tensor<?x?xf32> to tensor<2x3xf32>",
            ],
            [[0, 1, 2], [3, 4, 5]],
        ),
    ],
)
def test_negative_strides_and_two_run_time_axes_run(lines, expected):
    module = load(function("%x: tensor<6xf32>", *lines))
    assert run(module, [np.arange(6, dtype=np.float32)])[0].data.tolist() == expected


def test_a_symbol_for_each_tile_is_refused_past_the_limit():
    count, big = 100, "tensor<200x4xf32>"
    arguments = [
        f"%p{i}: tensor<2x4xf32> {{tile.valid = #tile.dims<[n{i}, 4]>}}" for i in range(count)
    ]
    writes = [
        f"%w{i + 1} = tile.assemble %p{i} into %w{i} at [{2 * i}, 0] : tensor<2x4xf32> into {big}"
        for i in range(count)
    ]
    text = function(
        ", ".join(arguments),
        f"%w0 = tensor.empty() : {big}",
        *writes,
        f"%s = tile.reshape %w{count} : {big} -> tensor<200x2x2xf32>",
        "%r = tile.view %s at [2, 0, 0] : tensor<200x2x2xf32> -> tensor<2x2x2xf32>",
    )
    module, said = optimized(text, EXACT)
    assert "64 symbols" in said and to_text(module) == to_text(load(text))


def test_a_long_sum_of_symbols_is_kept_as_it_is():
    total = " + ".join(f"n{i}" for i in range(1500))
    text = function(
        "%a: tensor<8xf32>",
        f"%r = tile.view %a at [0] valid [{total}] : tensor<8xf32> -> tensor<8xf32>",
    )
    assert to_text(optimized(text, "infer-valid-shapes")[0]) == to_text(load(text))


def python_calls(text, passes):
    """A measure of work that does not depend on the machine."""
    module, profile = load(text), cProfile.Profile()
    profile.runcall(run_passes, module, passes)
    return pstats.Stats(profile).total_calls


def many_calls(count):
    calls = [f"%x{i} = func.call @g(%c) : (tensor<*xf32>) -> tensor<*xf32>" for i in range(count)]
    callee = function("%a: tensor<*xf32>", "%r = tile.exp %a : (tensor<*xf32>) -> tensor<*xf32>")
    cast = "%c = tensor.cast %a : tensor<8xf32> to tensor<*xf32>"
    caller = function("%a: tensor<8xf32>", cast, *calls, calls[0].replace("%x0", "%r"))
    return callee.replace("@f", "private @g") + caller


@pytest.mark.parametrize("passes", ["canonicalize", EXACT, "infer-shapes"])
def test_ten_times_the_input_is_at_most_13_times_the_work(passes):
    cache = runpy.run_path(ROOT / "benchmarks" / "families.py")["FAMILIES"]["growing-cache"]
    program = many_calls if passes == "infer-shapes" else cache
    assert python_calls(program(500), passes) <= 13 * python_calls(program(50), passes)
