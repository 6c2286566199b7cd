"""Reduced axes of our own ops, cut into tiles that continue from each other."""

import os
import re
from random import Random

import numpy as np
import pytest

from support.checks import check_pass, function_of, load, optimized
from support.layers import Layer
from support.mlir import needs_clang
from support.native import run_native
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.checker import compare
from tiledialect.compute_ops import AccumulatingOp
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.interpreter.run import random_array
from tiledialect.tensors import bytes_of, element_of, static_shape
from tiledialect.text import to_text

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "10"))
PASSES = ["expand-function", "expand-function{loops=true}", "form-regions{budget=100000}"]


def program(op, operands, result, tile="", valids=()):
    types = [f"tensor<{each}>" for each in operands]
    stated = [f" {{tile.valid = #tile.dims<[{each}]>}}" for each in valids] or [""] * len(types)
    arguments = ", ".join(
        f"%a{i}: {t}{v}" for i, (t, v) in enumerate(zip(types, stated, strict=True))
    )
    name, _, attributes = op.partition(" ")
    attributes = ", ".join(filter(None, [attributes, tile and f"tile.shape = array<i64: {tile}>"]))
    return f"""func.func @f({arguments}) -> tensor<{result}> {{
  %r = tile.{name} {", ".join(f"%a{i}" for i in range(len(types)))} {{{attributes}}} : ({", ".join(types)}) -> tensor<{result}>
  func.return %r : tensor<{result}>
}}"""


def matmul(element="f32", tile="4, 4, 3"):
    return program("matmul", [f"6x8x{element}", f"8x4x{element}"], f"6x4x{element}", tile)


def reductions(module):
    return [op for op in module.walk() if isinstance(op, AccumulatingOp)]


def random_reduction(seed):
    random = Random(seed)
    element = random.choice(["f32", "f32", "f16", "bf16", "f8E5M2", "i8", "ui16", "i1"])
    total = "f32" if "f" in element else element
    m, n, k = (random.choice([1, 3, 4, 7]) for _ in range(3))
    if random.random() < 0.5:
        op, inner = "matmul", [random.randint(1, 3)]
        shapes, result = random.choice(
            [([(m, k), (k, n)], (m, n)), ([(k,), (k,)], ()), ([(2, m, k), (k, n)], (2, m, n))]
        )
    else:
        axes, keep = random.choice([(2,), (0, 2), (2, 1), (0, 1, 2)]), random.random() < 0.5
        op = f"reduce_{random.choice(['sum', 'max', 'min'])} axes = array<i64: {str(list(axes))[1:-1]}>, keepdims = {str(keep).lower()}"
        shapes, result = [(m, n, k)], np.zeros((m, n, k)).sum(axes, keepdims=keep).shape
        inner = [1] * random.randrange(len(axes)) + [2]
    elements = [element] * len(shapes)
    if has_start := random.random() < 0.3:
        shapes, elements = [*shapes, result], [*elements, total]
    valids = [
        ", ".join(
            random.choice([str(size), str(size), f"min(n, {size})", f"min(m, {size})"])
            for size in shape
        )
        for shape in shapes * (random.random() < 0.5)
    ]

    def typed(shape, element):
        return "x".join([*map(str, shape), element])

    tile = ", ".join(map(str, [*[random.choice([2, 9]) for _ in result], *inner]))
    result = typed(result, total if has_start else element)
    return program(op, list(map(typed, shapes, elements)), result, tile, valids)


def test_a_start_is_what_the_total_goes_on_from():
    a, b, c = (
        np.arange(6, dtype=np.float32).reshape(2, 3),
        np.ones((3, 1), np.float32),
        np.float32([[10], [1]]),
    )
    (found,) = run(load(program("matmul", ["2x3xf32", "3x1xf32", "2x1xf32"], "2x1xf32")), [a, b, c])
    assert found.data.tolist() == [[13], [13]]
    text = program(
        "reduce_max axes = array<i64: 1>", ["2x3xf32", "2xf32"], "2xf32", valids=["2, 3", "n"]
    )
    assert run(load(text), [a, c[:, 0]], {"n": 2})[0].data.tolist() == [10, 5]
    assert run(load(text), [a, c[:, 0]], {"n": 1})[0].valid == (1,)


@pytest.mark.parametrize(
    ("start", "result", "message"),
    [
        ("2x2xf32", "2x1xf32", "differ"),
        ("2x1xf64", "2x1xf32", "a start of f64 cannot give a result of f32"),
        ("2x1xf16", "2x1xf16", "would round the total"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(start, result, message):
    with pytest.raises(TileError, match=message):
        load(program("matmul", ["2x3xf16", "3x1xf16", start], result))


def test_an_entry_for_k_cuts_it():
    tiled, said = optimized(matmul("f16"), "expand-function")
    depths = [(static_shape(op.inputs[0])[1], op.start is not None) for op in reductions(tiled)]
    assert depths == [(3, False), (3, True), (2, True)] * 2 and not said
    assert {str(element_of(op.result)) for op in reductions(tiled)} == {"f32"}
    assert to_text(tiled).count("tile.cast") == 2


@pytest.mark.parametrize("element", ["f32", "f16"])
@pytest.mark.parametrize("loops", ["false", "true"])
def test_the_budget_cuts_k(element, loops):
    text = program("matmul", [f"8x256x{element}", f"256x8x{element}"], f"8x8x{element}")
    tiled, said = check_pass(text, f"tile-pipeline{{budget=800 loops={loops}}}")
    assert "no tile fits" not in said and len(reductions(tiled)) > 1
    valids = ValidShapes()
    for op in reductions(tiled):
        sizes = [
            (Lengths(valids, None).most(valids.shape(v)), v) for v in (*op.operands, op.result)
        ]
        assert sum(bytes_of(np.prod(shape), element_of(v)) for shape, v in sizes) <= 800


@pytest.mark.parametrize("passes", PASSES[1:])
def test_a_dynamic_k_may_be_shorter_than_a_tile(passes):
    text = program("matmul", ["6x?xf32", "?x4xf32"], "6x4xf32", "4, 4, 3")
    tiled, _ = optimized(text, passes)
    assert len(reductions(tiled)) == 2 and compare(load(text), tiled, prove=True).equivalent
    for k in (0, 2, 3, 7):
        a, b = (
            np.arange(6.0 * k, dtype="f").reshape(6, k),
            np.arange(4.0 * k, dtype="f").reshape(k, 4),
        )
        np.testing.assert_array_equal(run(tiled, [a, b])[0].data, a @ b)


@pytest.mark.parametrize("passes", PASSES)
def test_random_reductions_are_tested_and_proved(passes):
    cut = 0
    for seed in range(PROGRAMS):
        tiled, said = check_pass(text := random_reduction(seed), passes)
        assert "not cut" not in said, seed
        assert (outcome := compare(load(text), tiled, prove=True)).equivalent, (seed, outcome)
        cut += any(
            op.start is not None and op.start not in function_of(tiled).args
            for op in tiled.walk()
            if isinstance(op, AccumulatingOp)
        )
    assert cut > PROGRAMS // 2


@needs_clang
@pytest.mark.parametrize("seed", range(PROGRAMS // 4))
def test_compiled_tiles_give_the_bits_of_the_whole(seed):
    text, random = random_reduction(seed), np.random.default_rng(seed)
    inputs = [
        random_array(static_shape(a), element_of(a), random) for a in function_of(load(text)).args
    ]
    symbols = {name: value for name, value in {"n": 3, "m": 5}.items() if f"min({name}," in text}
    modules = load(text), optimized(text, PASSES[seed % 3])[0]
    whole, tiled = (run_native(module, inputs, symbols).results[0] for module in modules)
    defined = run(load(text), inputs, symbols)[0].defined
    assert whole[defined].tobytes() == tiled[defined].tobytes()


@pytest.mark.parametrize("prove", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r"(tile.matmul \S+ \S+), \S+ : \((\S+ \S+), \S+\)", r"\1 : (\2)"),
        (r"at \[3, 0\]", "at [2, 0]"),
    ],
    ids=["a start is dropped", "a tile of K is moved"],
)
def test_the_checker_sees_a_wrong_cut(old, new, prove):
    tiled = to_text(optimized(matmul("f16"), "expand-function")[0])
    wrong = load(re.sub(old, new, tiled, count=1))
    assert str(compare(load(matmul("f16")), wrong, prove=prove)).startswith("not equivalent")


PROJECTION = """func.func @f(%a: tensor<8x9xf32>, %b: tensor<9x8xf32>, %c: tensor<4x2xf32>) -> tensor<8x2x2xf32> {
  %0 = tile.matmul %a, %b {tile.shape = array<i64: 4, 4, 4>} : (tensor<8x9xf32>, tensor<9x8xf32>) -> tensor<8x8xf32>
  %1 = tile.reshape %0 : tensor<8x8xf32> -> tensor<8x2x4xf32>
  %2 = tile.matmul %1, %c {tile.shape = array<i64: 4, 1, 2, 2>} : (tensor<8x2x4xf32>, tensor<4x2xf32>) -> tensor<8x2x2xf32>
  func.return %2 : tensor<8x2x2xf32>
}"""


def test_nests_with_a_first_tile_before_their_loop_are_joined():
    joined, said = check_pass(PROJECTION, "expand-function{loops=true},split-reshape")
    assert "4 groups" in said and "tensor<8x8xf32>" not in to_text(joined)
    assert compare(load(PROJECTION), joined, prove=True).equivalent


@pytest.mark.parametrize("loops", ["false", "true"])
def test_random_layers_under_a_budget_that_cuts_reductions(loops):
    layers = [Layer(seed, symbolic=True).text for seed in range(PROGRAMS * 2)]
    passes = f"tile-pipeline{{budget=24 loops={loops}}}"
    tiled = [check_pass(text, passes)[0] for text in layers if re.search("matmul|reduce", text)]
    assert any(op.start is not None for module in tiled for op in reductions(module))
