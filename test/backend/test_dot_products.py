"""Narrow contractions and depthwise windows, against numpy on small integers.

Such sums are exact in any order, so every form of a kernel must give the same numbers.
"""

import re

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support.checks import load
from support.compiled import compiled_results, finely_shared
from tiledialect import backend
from tiledialect.analysis.calls import entry_function
from tiledialect.backend.cpu.binary import generate
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.translation.function import translate

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX512 = Processor(X86, "cooperlake", "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512vnni,+avx512bf16")
AVX_VNNI = Processor(X86, "alderlake", "+avx,+avx2,+fma,+avxvnni")
NEON = Processor(ARM, "neoverse-v1", "+neon,+dotprod,+bf16")
# Each kind has its tensors' types, and the ops that widen its two factors.
KINDS = {
    "bf16": ("bf16", "bf16", "f32", "extf", "extf"),
    "i8-weights": ("bf16", "i8", "f32", "extf", "sitofp"),
    "signed": ("i8", "i8", "i32", "extsi", "extsi"),
    "unsigned": ("i8", "i8", "i32", "extui", "extsi"),
}
DTYPES = {"bf16": ml_dtypes.bfloat16, "i8": np.int8, "i32": np.int32, "f32": np.float32}
MATMUL, BY_TRANSPOSED = ("m, k", "k, n", "m, n"), ("m, k", "n, k", "m, n")
WINDOWS = "m + i, n + j, k", "f, i, j, k", "m, n, f"


def contraction(kind, maps, shapes, attributes="{tile.sum_in_any_order}"):
    *elements, widen_left, widen_right = KINDS[kind]
    wide, loops = elements[2], sorted(set(re.findall("[a-z]", "".join(maps))))
    types = [f"tensor<{'x'.join(map(str, s))}x{e}>" for s, e in zip(shapes, elements, strict=True)]
    affine = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in maps)
    kinds = ", ".join('"parallel"' if each in maps[2] else '"reduction"' for each in loops)
    return load(f"""func.func @main(%a: {types[0]}, %b: {types[1]}, %c: {types[2]}) -> {types[2]} {{
      %r = linalg.generic {{indexing_maps = [{affine}], iterator_types = [{kinds}]}}
          ins(%a, %b : {types[0]}, {types[1]}) outs(%c : {types[2]}) attrs = {attributes} {{
      ^bb0(%x: {elements[0]}, %y: {elements[1]}, %total: {wide}):
        %u = arith.{widen_left} %x : {elements[0]} to {wide}
        %v = arith.{widen_right} %y : {elements[1]} to {wide}
        %p = arith.mul{wide[0]} %u, %v : {wide}
        %s = arith.add{wide[0]} %total, %p : {wide}
        linalg.yield %s : {wide}
      }} -> {types[2]}
      return %r : {types[2]}
    }}""")


def drawn(kind, shapes):
    """Returns the inputs, and the numbers that they stand for."""
    random = np.random.default_rng(0)
    numbers = [random.integers(-128, 128, shape) for shape in shapes]
    inputs = [each.astype(DTYPES[name]) for each, name in zip(numbers, KINDS[kind], strict=False)]
    return inputs, [numbers[0] % 256 if kind == "unsigned" else numbers[0], *numbers[1:]]


def results_of(program, inputs):
    with finely_shared():
        return compiled_results(program, inputs, {})[0].data


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("maps", [MATMUL, BY_TRANSPOSED], ids=["plain", "transposed"])
def test_matmuls_of_any_size(kind, maps):
    program = backend.compile(contraction(kind, maps, [["?", "?"]] * 3), 2)
    for m, k, n in [(1, 1, 1), (7, 0, 5), (9, 2, 3), (5, 701, 17), (140, 131, 65), (13, 34, 300)]:
        inputs, (a, b, c) = drawn(kind, [(m, k), (k, n) if maps is MATMUL else (n, k), (m, n)])
        assert np.array_equal(results_of(program, inputs), c + a @ (b if maps is MATMUL else b.T))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("m", "k", "n"), [(15, 612, 83), (1, 612, 83), (1, 77, 2)])
def test_rows_that_are_read_where_they_lie(kind, m, k, n):
    shapes = [(m, k), (n, k), (m, n)]
    inputs, (a, b, c) = drawn(kind, shapes)
    program = backend.compile(contraction(kind, BY_TRANSPOSED, shapes), 2)
    assert np.array_equal(results_of(program, inputs), c + a @ b.T)


@pytest.mark.parametrize("kind", ["bf16", "signed"])
@pytest.mark.parametrize("channels", [3, 68])
def test_windows_with_channels_innermost(kind, channels):
    shapes = [(9, 12, channels), (40, 3, 3, channels), (7, 10, 40)]
    inputs, (image, weights, start) = drawn(kind, shapes)
    windows = sliding_window_view(image, (3, 3), (0, 1))
    program = backend.compile(contraction(kind, WINDOWS, shapes), 2)
    expected = start + np.einsum("mnkij,fijk->mnf", windows, weights)
    assert np.array_equal(results_of(program, inputs), expected)


@pytest.mark.parametrize(("stride", "size", "is_static"), [(1, 3, True), (2, 5, False)])
def test_depthwise_windows(stride, size, is_static):
    maps = f"m + i, n * {stride} + j, c", "c, i, j", "m, n, c"
    shapes = [(4 + size, 18 * stride + size, 300), (300, size, size), (5, 19, 300)]
    stated = shapes if is_static else ["???", ("?", size, size), "???"]
    inputs, (image, weights, start) = drawn("bf16", shapes)
    windows = sliding_window_view(image, (size, size), (0, 1))[:, ::stride]
    program = backend.compile(contraction("bf16", maps, stated, "{}"), 2)
    expected = start + np.einsum("mncij,cij->mnc", windows, weights)
    assert np.array_equal(results_of(program, inputs), expected)


def test_a_nan_in_the_next_row_reaches_no_other_sum():
    """The last word of a row of odd length has room for one more element."""
    shapes = [(8, 5), (20, 5), (8, 20)]
    (a, b, c), _ = drawn("bf16", shapes)
    a[3], b[7] = np.nan, np.inf
    found = backend.compile(contraction("bf16", BY_TRANSPOSED, shapes))([a, b, c])[0]
    assert np.isfinite(np.delete(np.delete(found, 3, 0), 7, 1)).all()


def assembly(kind, processor, attributes="{tile.sum_in_any_order}"):
    module = contraction(kind, BY_TRANSPOSED, [(64, 64)] * 3, attributes)
    function = translate(entry_function(module, None), [("dense",) * 2] * 3, {})
    return processor.machine_code(generate(function, processor).module, as_text=True)


@pytest.mark.parametrize(
    ("kind", "processor", "instruction"),
    [
        ("bf16", AVX512, r"vdpbf16ps\s.*%zmm"),
        ("signed", AVX512, r"vpdpbusd\s.*%zmm"),
        ("signed", AVX_VNNI, r"vpdpbusd\s.*%ymm"),
        ("bf16", NEON, r"bfdot\s"),
        ("signed", NEON, r"sdot\s"),
    ],
    ids=["avx512-bf16", "avx512-vnni", "avx-vnni", "neon-bf16", "neon-i8"],
)
def test_the_instruction_of_each_processor(kind, processor, instruction):
    found = re.findall(instruction, assembly(kind, processor))
    assert len(found) >= processor.tile_rows * processor.tile_vectors


@pytest.mark.parametrize("kind", ["signed", "unsigned"])
def test_the_code_for_avx_vnni_runs(kind, monkeypatch):
    if "+avxvnni" not in Processor.host().features.split(","):
        pytest.skip("this processor lacks AVX-VNNI")
    monkeypatch.setattr(Processor, "host", lambda: AVX_VNNI)
    test_matmuls_of_any_size(kind, BY_TRANSPOSED)
    test_windows_with_channels_innermost(kind, 68)


def test_a_sum_keeps_its_order_unless_it_says_otherwise():
    assert "vdpbf16ps" not in assembly("bf16", AVX512, "{}")


@pytest.mark.parametrize("length", [31, 32, 1001])
def test_the_maximum_of_contiguous_rows_keeps_nans_and_the_sign_of_zero(length):
    given, result = "tensor<?x?xf32>", "tensor<?xf32>"
    module = load(f"""func.func @main(%x: {given}) -> {result} {{
      %r = tile.reduce_max %x {{axes = array<i64: 1>}} : ({given}) -> {result}
      return %r : {result}
    }}""")
    x = -np.random.default_rng(0).random((70, length), np.float32)
    x[1, -1], x[2, -1], x[3, :2] = np.nan, -0.0, (0.0, -0.0)
    found = results_of(backend.compile(module, 2), [x])
    assert np.array_equal(found, x.max(1), equal_nan=True)
    assert np.signbit(found[2]) and not np.signbit(found[3])


def test_blocks_of_one_term():
    shapes = [(9, 5), (5, 20), (9, 20)]
    inputs, (a, b, c) = drawn("bf16", shapes)
    module = contraction("bf16", MATMUL, shapes, "{tile.sum_block = 1 : i64}")
    assert np.array_equal(results_of(backend.compile(module, 1), inputs), c + a @ b)
