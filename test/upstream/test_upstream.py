"""What `--convert-tile-to-tensor` gives compiles upstream, and computes tile-run's numbers."""

import numpy as np
import pytest

from support import oracle
from support.checks import EXACT, function_of, load, optimized
from support.generator import random_program
from support.layers import Layer
from support.mlir import OPT, assert_same_numbers, call, needs_mlir
from support.tools import EXAMPLES, succeeds
from tiledialect.compute_ops import COMPUTE_OPS, PREDICATES
from tiledialect.text import to_text

pytestmark = needs_mlir
KINDS = {
    "f32": "float",
    "f16": "float",
    "bf16": "float",
    "i32": "signed",
    "i8": "signed",
    "ui8": "unsigned",
    "i1": "bool",
}


def function(arguments, lines):
    """`lines` are (op text up to its result type, result type). All results are returned."""
    body = [f"%r{i} = {text} {type_}" for i, (text, type_) in enumerate(lines)]
    names, types = ", ".join(f"%r{i}" for i in range(len(lines))), ", ".join(t for _, t in lines)
    return "\n".join(
        [f"func.func @f({arguments}) -> ({types}) {{", *body, f"func.return {names} : {types}", "}"]
    )


@pytest.mark.parametrize("element", KINDS)
def test_every_op_on_every_type(element):
    square, row, mask = f"tensor<4x4x{element}>", f"tensor<4x{element}>", "tensor<4x4xi1>"
    forms = {
        "cast": [(f"%a : ({square})", f"tensor<4x4x{to}>") for to in KINDS],
        "compare": [
            (f'%a, %v {{predicate = "{p}"}} : ({square}, {row})', mask) for p in PREDICATES
        ],
        "select": [(f"%m, %a, %v : ({mask}, {square}, {row})", square)],
        "addr": [
            (f"%a, %v, %v {{beta = {beta}, alpha = 3}} : ({square}, {row}, {row})", square)
            for beta in (0, 2)
        ],
        "transpose": [(f"%a {{perm = array<i64: 1, 0>}} : ({square})", square)],
        "broadcast": [(f"%v {{shape = array<i64: 4, 4>}} : ({row})", square)],
        "concat": [(f"%v, %v {{axis = 0}} : ({row}, {row})", f"tensor<8x{element}>")],
        "matmul": [
            (f"%a, %a : ({square}, {square})", square),
            (f"%v, %a : ({row}, {square})", row),
        ],
        "adds": [(f"%a {{scalar = -3}} : ({square})", square)],
    }
    forms["muls"] = forms["adds"]
    forms |= {
        f"reduce_{name}": [(f"%a {{axes = array<i64: 0>}} : ({square})", row)]
        for name in ("sum", "max", "min")
    }
    lines = []
    for op in COMPUTE_OPS:
        plain = [(f"%a : ({square})" if op.ARITY == 1 else f"%a, %v : ({square}, {row})", square)]
        if KINDS[element] in op.KINDS:
            lines += [(f"{op.name} {text} ->", t) for text, t in forms.get(op.name[5:], plain)]
    text = function(f"%a: {square}, %v: {row}, %m: {mask}", lines)
    assert_same_numbers(text, tolerance=1e-2 if element in ("f16", "bf16") else 1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_random_moves(seed):
    text = random_program(seed)
    bindings = oracle.bindings_of(function_of(load(text)))
    assert_same_numbers(text, EXACT * (seed % 2), bindings[len(bindings) * 2 // 3])


@pytest.mark.parametrize("seed", range(12))
def test_random_layers(seed):
    layer = Layer(seed, symbolic=True)
    symbols = {"n": seed % 4} if "min(n" in layer.text else {}
    assert_same_numbers(layer.text, "tile-pipeline{tile=2,2}" * (seed % 2), symbols, layer.inputs)


@pytest.mark.parametrize(("i", "rows"), [(0, 1), (5, 6), (9, 6)])
def test_dynamic_axes_and_symbolic_offsets(i, rows):
    t = "tensor<?x4xf32>"
    text = function(
        f"%a: {t}, %b: {t}",
        [
            (
                f"tile.view %a at [(i * 2 - 3) mod 7 + i ceildiv 2 - i floordiv 3, 0] : {t} ->",
                "tensor<2x4xf32>",
            ),
            ("tile.assemble %r0 into %a at [min(i, 4), 0] : tensor<2x4xf32> into", t),
            (f"tile.add %r1, %b : ({t}, {t}) ->", t),
            (f"tile.reshape %r2 : {t} ->", "tensor<2x?x2xf32>"),
            (f"tile.reduce_sum %r2 {{axes = array<i64: 0>}} : ({t}) ->", "tensor<4xf32>"),
            (f"tile.concat %a, %b {{axis = 0}} : ({t}, {t}) ->", t),
            (f"tile.view %a at [i, 1] : {t} ->", "tensor<?x2xf32>"),
            (f"tile.copy_out %b : {t} ->", t),
        ],
    )
    random = np.random.default_rng(0)
    assert_same_numbers(
        text, "", {"i": i}, [random.standard_normal((n, 4), np.float32) for n in (6, rows)]
    )


@pytest.mark.parametrize(
    "form",
    [[], ["--mlir-print-op-generic"], ["--mlir-print-debuginfo", "--mlir-print-local-scope"]],
)
def test_mlir_opt_on_both_sides(form):
    upstream = call([OPT, *form], (EXAMPLES / "upstream.mlir").read_text())
    passes = ["--convert-tensor-to-tile", "--split-reshape=mode=exact", "--convert-tile-to-tensor"]
    result = call([OPT, "--canonicalize"], succeeds("tile-opt", *passes, stdin=upstream).stdout)
    assert "tensor<4x8xf32>" in upstream and "tensor<4x8xf32>" not in result
    assert "tensor.expand_shape %arg0" in result


def test_rank_0_and_an_axis_left_open():
    text = function(
        "%a: tensor<f32>",
        [
            ("tile.reshape %a : tensor<f32> ->", "tensor<1x?xf32>"),
            ("tile.reshape %a : tensor<f32> ->", "tensor<1x1xf32>"),
            ("tile.reshape %r0 : tensor<1x?xf32> ->", "tensor<f32>"),
            ("tile.reshape %r1 : tensor<1x1xf32> ->", "tensor<f32>"),
            ("tile.view %r2 at [] : tensor<f32> ->", "tensor<f32>"),
            ("tile.assemble %r4 into %a at [] : tensor<f32> into", "tensor<f32>"),
        ],
    )
    assert_same_numbers(text)


def test_attributes_reach_upstream():
    t = "tensor<4x6xf32>"
    text = function(
        f"%a: {t}",
        [
            (f"tile.reshape %a {{k = 0}} : {t} ->", "tensor<6x4xf32>"),
            (f"tile.reshape %a {{k = 1}} : {t} ->", "tensor<24xf32>"),
            (f"tile.view %a at [3, 0] {{k = 2}} : {t} ->", "tensor<2x6xf32>"),
            (f"tile.exp %a {{k = 3}} : ({t}) ->", t),
            (f"tile.copy_out %a {{k = 4}} : {t} ->", "tensor<?x6xf32>"),
        ],
    )
    upstream = call([OPT], succeeds("tile-opt", "--convert-tile-to-tensor", stdin=text).stdout)
    assert all(f"k = {k} : i64" in upstream for k in range(5))
    assert_same_numbers(text)


@needs_mlir
def test_one_axis_becomes_two_of_run_time_size():
    text = """func.func @f(%x: tensor<?x8xf32>) -> tensor<?x?x8xf32> {
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : i64
      %c8 = arith.constant 8 : i64
      %rows = tensor.dim %x, %c0 : tensor<?x8xf32>
      %all = arith.index_cast %rows : index to i64
      %batch = arith.divsi %all, %c2 : i64
      %length = arith.divsi %all, %batch : i64
      %sizes = tensor.from_elements %batch, %length, %c8 : tensor<3xi64>
      %r = tensor.reshape %x(%sizes) : (tensor<?x8xf32>, tensor<3xi64>) -> tensor<?x?x8xf32>
      return %r : tensor<?x?x8xf32>
    }"""
    assert "tile.reshape" in to_text(optimized(text, "convert-tensor-to-tile")[0])
    inputs = [np.arange(48, dtype=np.float32).reshape(6, 8)]
    assert_same_numbers(text, "convert-tensor-to-tile", inputs=inputs)
