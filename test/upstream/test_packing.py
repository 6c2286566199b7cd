"""`linalg.pack`, `unpack`, `mmt4d` and `softmax`, against numpy."""

from random import Random

import numpy as np
import pytest

from support.checks import load, optimized
from support.mlir import needs_clang
from support.native import run_native
from tiledialect import backend
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.text import to_text


def typed(shape):
    return f"tensor<{''.join(f'{n}x' for n in shape)}f32>"


def random_packing(seed):
    """A function that packs one argument and unpacks another, its inputs, and its results."""
    random = Random(seed)
    rank, is_padded = random.randint(1, 3), random.random() < 0.6
    tiles = {a: random.randint(1, 3) for a in random.sample(range(rank), random.randint(1, rank))}
    outer = random.sample(range(rank), rank) if random.random() < 0.6 else list(range(rank))
    counts = [random.randint(1, 3) for _ in range(rank)]
    whole = [n * tiles.get(axis, 1) for axis, n in enumerate(counts)]
    shape = [n - random.randrange(tiles.get(a, 1)) * is_padded for a, n in enumerate(whole)]
    packed = [counts[axis] for axis in outer] + list(tiles.values())

    numbers = np.random.default_rng(seed)
    plain, given = numbers.random(shape, np.float32), numbers.random(packed, np.float32)
    expected = [np.full(packed, 9, np.float32), np.zeros(shape, np.float32)]
    for index in np.ndindex(*shape):
        place = [index[a] // tiles.get(a, 1) for a in outer] + [index[a] % tiles[a] for a in tiles]
        expected[0][*place], expected[1][index] = plain[index], given[*place]

    hidden = [axis for axis in range(rank) if seed % 2 and random.random() < 0.6]
    small = typed(["?" if axis in hidden else n for axis, n in enumerate(shape)])
    large = typed(["?" if a in hidden else counts[a] for a in outer] + packed[rank:])
    layout = (
        f"outer_dims_perm = {outer} inner_dims_pos = {list(tiles)} inner_tiles = {packed[rank:]}"
    )
    text = f"""func.func @f(%a: {small}, %b: {large}) -> ({large}, {small}) {{
      %nine = arith.constant 9.0 : f32
      %p = linalg.pack %a {"padding_value(%nine : f32)" * is_padded} {layout} into %b : {small} -> {large}
      %u = linalg.unpack %b {layout} into %a : {large} -> {small}
      func.return %p, %u : {large}, {small}
    }}"""
    return text, [plain, given], expected


@pytest.mark.parametrize("seed", range(12))
def test_the_conversion_moves_each_element_to_its_place(seed):
    text, inputs, expected = random_packing(seed)
    converted, said = optimized(text, "convert-tensor-to-tile")
    assert not said and "pack" not in to_text(converted)
    for module in (load(text), converted):
        for found, wanted in zip(run(module, inputs), expected, strict=True):
            assert found.defined.all()
            np.testing.assert_array_equal(found.data, wanted)
    assert compare(load(text), converted, prove=True).proved
    assert seed > 3 or compare(load(text), converted).equivalent


@needs_clang
@pytest.mark.parametrize("seed", [0, 5])
def test_mlir_compiles_the_tiled_conversion(seed):
    text, inputs, expected = random_packing(seed)
    passes = "convert-tensor-to-tile,tile-pipeline{budget=64 loops=true}"
    results = run_native(optimized(text, passes)[0], inputs).results
    for found, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


PRODUCT = """func.func @f(%a: tensor<3x4xf32>, %w: tensor<2x2x2x2xf32>) -> tensor<3x4xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<2x2x2x2xf32>
  %p = linalg.pack %a padding_value(%zero : f32) inner_dims_pos = [0, 1] inner_tiles = [2, 2] into %e : tensor<3x4xf32> -> tensor<2x2x2x2xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<2x2x2x2xf32>) -> tensor<2x2x2x2xf32>
  %m = linalg.mmt4d ins(%p, %w : tensor<2x2x2x2xf32>, tensor<2x2x2x2xf32>) outs(%z : tensor<2x2x2x2xf32>) -> tensor<2x2x2x2xf32>
  %u = linalg.unpack %m inner_dims_pos = [0, 1] inner_tiles = [2, 2] into %a : tensor<2x2x2x2xf32> -> tensor<3x4xf32>
  %s = linalg.softmax dimension(1) ins(%u : tensor<3x4xf32>) outs(%a : tensor<3x4xf32>) -> tensor<3x4xf32>
  func.return %s : tensor<3x4xf32>
}"""


def test_a_packed_product_runs_and_its_tiles_are_checked():
    numbers = np.random.default_rng(0)
    a, w = numbers.random((3, 4), np.float32), numbers.random((2, 2, 2, 2), np.float32)
    weights = np.exp(a @ w.transpose(1, 3, 0, 2).reshape(4, 4))
    tiled, _ = optimized(PRODUCT, "convert-tensor-to-tile,tile-pipeline{tile=1,1 loops=true}")
    for module in (load(PRODUCT), tiled):
        for found in (run(module, [a, w])[0].data, backend.compile(module)([a, w])[0]):
            np.testing.assert_allclose(found, weights / weights.sum(1, keepdims=True), rtol=1e-5)
    assert compare(load(PRODUCT), tiled).equivalent
    assert compare(load(PRODUCT), tiled, prove=True).proved


@pytest.mark.parametrize("prove", [False, True])
def test_another_layout_differs(prove):
    other = PRODUCT.replace("%m inner_dims_pos = [0, 1]", "%m inner_dims_pos = [1, 0]")
    assert not compare(load(PRODUCT), load(other), prove=prove).passed


@pytest.mark.parametrize("prove", [False, True])
@pytest.mark.parametrize(
    ("rows", "columns", "axis", "is_equal"), [(2, 4, 1, True), (4, 2, 1, False), (4, 4, 0, False)]
)
def test_a_softmax_may_be_cut_only_between_its_rows(rows, columns, axis, is_equal, prove):
    whole, tile = typed([4, 4]), typed([rows, columns])
    head = f"func.func @f(%a: {whole}) -> {tile} {{"
    cut = f"[{4 - rows}, 0] [{rows}, {columns}] [1, 1] : {whole} to {tile}"
    before = f"""{head}
      %s = linalg.softmax dimension(1) ins(%a : {whole}) outs(%a : {whole}) -> {whole}
      %r = tensor.extract_slice %s{cut}
      func.return %r : {tile} }}"""
    after = f"""{head}
      %t = tensor.extract_slice %a{cut}
      %e = tensor.empty() : {tile}
      %r = linalg.softmax dimension({axis}) ins(%t : {tile}) outs(%e : {tile}) -> {tile}
      func.return %r : {tile} }}"""
    assert compare(load(before), load(after), prove=prove).passed == is_equal


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("inner_dims_pos = [0, 1]", "inner_dims_pos = [0, 2]", "out of range for rank 2"),
        ("inner_dims_pos", "outer_dims_perm = [0, 0] inner_dims_pos", "no permutation"),
        ("inner_tiles = [2, 2]", "inner_tiles = [2]", "expected 2 inner tiles"),
        ("dimension(1)", "dimension(2)", "out of range for rank 2"),
    ],
)
def test_a_malformed_op_is_refused(old, new, message):
    with pytest.raises(TileError, match=message):
        load(PRODUCT.replace(old, new))
