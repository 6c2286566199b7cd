"""The tuned kernels, against numpy in f64 and against sums in plain order."""

import math
import re
from itertools import product
from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest

from support.checks import load, optimized
from support.compiled import assert_as_interpreted, compiled_results, finely_shared
from support.tools import ROOT
from support.upstream_programs import assert_same_bits
from tiledialect import backend
from tiledialect.analysis.calls import entry_function
from tiledialect.backend.cpu.binary import generate
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.translation.function import translate
from tiledialect.interpreter.run import arguments_for
from tiledialect.text import to_text

BLOCK = (ROOT / "examples" / "attention-block.mlir").read_text()
X86 = "x86_64-unknown-linux-gnu"
AVX2 = Processor(X86, "haswell", "+avx,+avx2,+fma,+f16c")
AVX512 = Processor(X86, "skylake-avx512", "+avx,+avx2,+fma,+f16c,+avx512f,+avx512bw")
NEON = Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
DTYPES = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


def function(arguments, result, body):
    listed = ", ".join(f"%{name}: {type}" for name, type in arguments.items())
    return load(f"func.func @main({listed}) -> {result} {{\n{body}\nreturn %r : {result}\n}}")


def call(module, *inputs, threads=2):
    with finely_shared():
        return compiled_results(backend.compile(module, threads), inputs, {})[0].data


def can_run(processor):
    own = Processor.host()
    return own.triple == processor.triple and {*processor.features.split(",")} <= {
        *own.features.split(",")
    }


@pytest.fixture(params=["host", "avx2"])
def processor(request):
    """AVX2 has no cheap masks, so its remainders are other code."""
    if request.param == "host":
        yield
        return
    if not can_run(AVX2):
        pytest.skip("this processor lacks AVX2")
    with patch.object(Processor, "host", lambda: AVX2):
        yield


@pytest.mark.parametrize(
    ("element", "wide"),
    [("f32", "f32"), ("f64", "f64"), ("bf16", "f32"), ("f16", "f32"), ("i8", "i32")],
)
def test_matmuls_of_any_size_and_layout(element, wide, processor):
    a, c = f"tensor<?x?x{element}>", f"tensor<?x?x{wide}>"
    program = backend.compile(
        function({"a": a, "b": a}, c, f"%r = tile.matmul %a, %b : ({a}, {a}) -> {c}"), 2
    )
    random = np.random.default_rng(0)
    for m, k, n in [(1, 1, 1), (7, 0, 5), (0, 3, 2), (5, 700, 17), (270, 131, 65), (13, 33, 300)]:
        # Small integers, so that every order of the sum is exact.
        a, b = (
            random.integers(-8, 8, s).astype(DTYPES.get(element, np.int8)) for s in ((m, k), (k, n))
        )
        expected = a.astype(np.float64) @ b.astype(np.float64)
        assert np.array_equal(compiled_results(program, [a, b], {})[0].data, expected)
        assert np.array_equal(program([np.asfortranarray(a), np.asfortranarray(b)])[0], expected)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_threads_that_outnumber_the_tasks_add_each_product_once(layout):
    """They share the rows of a task, or its columns where the left factor is packed."""
    t, random = "tensor<?x?xf32>", np.random.default_rng(0)
    body = f"%r = linalg.matmul ins(%a, %b : {t}, {t}) outs(%c : {t}) -> {t}"
    module = function({"a": t, "b": t, "c": t}, t, body)
    with finely_shared():
        for program in [backend.compile(module, threads) for threads in (2, 7)]:
            for m, n in [(1, 1), (7, 65), (100, 190), (300, 64), (130, 600), (0, 9)]:
                a, b, c = (np.float32(random.integers(-8, 8, s)) for s in ((m, 9), (9, n), (m, n)))
                assert np.array_equal(program([layout(a), b, c])[0], a @ b + c)


@pytest.mark.parametrize("element", ["f16", "f32", "f64"])
@pytest.mark.parametrize("name", ["maximumf", "minimumf", "maxnumf", "minnumf"])
def test_extremes_order_zeros_and_treat_nan_as_their_op_says(name, element):
    a, r = f"tensor<?x2x{element}>", f"tensor<?x{element}>"
    body = f"%r = linalg.reduce {{ arith.{name} }} ins(%a : {a}) outs(%o : {r}) dimensions = [1]"
    info = np.finfo(DTYPES[element])
    edges = [0.0, float(info.smallest_subnormal), 1.5, float(info.max), math.inf, math.nan]
    rows = list(product([*edges, *[-each for each in edges]], repeat=3))

    def extreme(row):
        numbers = [each for each in row if not math.isnan(each)]
        if not numbers or ("num" not in name and len(numbers) < len(row)):
            return math.nan
        return (max if "max" in name else min)(numbers, key=lambda x: (x, math.copysign(1, x)))

    x, expected = (np.array(each, info.dtype) for each in (rows, list(map(extreme, rows))))
    found = call(function({"a": a, "o": r}, r, body), x[:, 1:].copy(), x[:, 0].copy())
    assert_same_bits(found, expected)


def test_a_matmul_adds_its_products_in_order_with_one_rounding_each(processor):
    a, b, c = "tensor<9x300xf32>", "tensor<300x21xf32>", "tensor<9x21xf32>"
    module = function({"a": a, "b": b}, c, f"%r = tile.matmul %a, %b : ({a}, {b}) -> {c}")
    x, y = arguments_for(entry_function(module, None), [], {}, 0)
    total = np.zeros((9, 21), np.float32)
    for k in range(300):
        total = (np.outer(x[:, k].astype(np.float64), y[k]) + total).astype(np.float32)
    assert_same_bits(call(module, x, y), total)


@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_sums_keep_their_order(element, axis, processor):
    a, r = f"tensor<?x?x{element}>", f"tensor<?x{element}>"
    body = f"%r = tile.reduce_sum %a {{axes = array<i64: {axis}>}} : ({a}) -> {r}"
    x = np.random.default_rng(0).standard_normal((71, 83)).astype(DTYPES[element])
    assert_same_bits(call(function({"a": a}, r, body), x), np.cumsum(x, axis).take(-1, axis))


@pytest.mark.parametrize(
    ("name", "image", "weights", "result", "stride", "dilation"),
    [
        ("conv_2d_nchw_fchw", "2x5x20x23", "7x5x3x3", "2x7x18x21", 1, 1),
        ("conv_2d_nchw_fchw", "1x3x21x41", "9x3x3x2", "1x9x9x20", 2, 2),
        ("conv_2d_nchw_fchw", "2x3x16x24", "20x3x8x8", "2x20x2x3", 8, 1),
        ("conv_2d_nhwc_hwcf", "2x9x11x5", "3x2x5x19", "2x7x10x19", 1, 1),
        ("depthwise_conv_2d_nchw_chw", "1x4x11x39", "4x3x3", "1x4x5x19", 2, 1),
        ("pooling_nchw_max", "1x3x12x40", "2x2", "1x3x6x20", 2, 1),
    ],
)
def test_convolutions(name, image, weights, result, stride, dilation, processor):
    x, w, r = (f"tensor<{shape}xf32>" for shape in (image, weights, result))
    steps = (
        f"strides = dense<{stride}> : vector<2xi64>, dilations = dense<{dilation}> : vector<2xi64>"
    )
    body = f"%r = linalg.{name} {{{steps}}} ins(%x, %w : {x}, {w}) outs(%o : {r}) -> {r}"
    assert all(assert_as_interpreted(function({"x": x, "w": w, "o": r}, r, body), [((), {})]))


@pytest.mark.parametrize("element", ["i1", "i4", "i8", "bf16", "f32", "i64", "complex<f64>"])
def test_transposes(element, processor):
    a = f"tensor<?x?x?x{element}>"
    module = function(
        {"a": a}, a, f"%r = tile.transpose %a {{perm = array<i64: 2, 0, 1>}} : ({a}) -> {a}"
    )
    sized = function({"a": a.replace("?x?x?", "3x35x18")}, "index", "%r = arith.constant 0 : index")
    (x,) = arguments_for(entry_function(sized, None), [], {}, 0)
    assert call(module, x).tobytes() == x.transpose(2, 0, 1).tobytes()


def floats(dtype, count):
    """Any bits, numbers of moderate size, and the edges."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, 1, 0.5, 2, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, np.pi]
    raw = np.frombuffer(random.bytes(count * info.bits // 8), dtype)
    moderate = random.standard_normal(count) * 10 ** random.uniform(-3, 2, count)
    return np.concatenate(
        [np.array(edges, dtype), -np.array(edges, dtype), raw, moderate.astype(dtype)]
    )


def assert_within_four_units(found, exact):
    rounded = exact.astype(found.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    assert_same_bits(found[special], rounded[special])
    error = np.abs(found - exact)[~special] / np.spacing(
        np.minimum(np.abs(rounded[~special]), np.finfo(found.dtype).max / 2)
    )
    assert error.max() <= 4


FUNCTIONS = """exp exp2 expm1 log log2 log10 log1p erf erfc
sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"""


@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("name", FUNCTIONS.split())
@np.errstate(all="ignore")
def test_elementary_functions(name, element):
    type, x = f"tensor<?x{element}>", floats(DTYPES[element], 100_000)
    found = call(function({"x": type}, type, f"%r = math.{name} %x : {type}"), x)
    if "erf" in name:
        exact = np.vectorize(getattr(math, name))(x)
    else:
        exact = getattr(np, re.sub("^a", "arc", name))(x.astype(np.longdouble))
    assert_within_four_units(found, exact)


@pytest.mark.parametrize(
    ("element", "name", "base", "most"),
    [
        *[("f32", "log2", 2, 127), ("f32", "log10", 10, 10)],
        *[("f64", "log2", 2, 1023), ("f64", "log10", 10, 22)],
    ],
)
def test_logarithms_of_whole_powers_are_exact(element, name, base, most):
    type, whole = f"tensor<?x{element}>", range(most + 1)
    module = function({"x": type}, type, f"%r = math.{name} %x : {type}")
    powers = np.array([float(base**each) for each in whole], DTYPES[element])
    assert np.array_equal(call(module, powers), whole)


def of_two(name, a, b):
    type = f"tensor<?xf{8 * a.itemsize}>"
    return call(function({"a": type, "b": type}, type, f"%r = {name} %a, %b : {type}"), a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "exact"),
    [("math.powf", np.power), ("math.atan2", np.arctan2), ("arith.remf", np.fmod)],
)
@np.errstate(all="ignore")
def test_functions_of_two_numbers(name, exact, dtype):
    x = floats(dtype, 150)
    x = np.concatenate([x, np.arange(-9, 9, dtype=dtype), 1 + x[-50:] / 1000])
    a, b = (each.ravel() for each in np.meshgrid(x, x))
    # A signalling NaN makes even pow(x, 0) a NaN in some libraries.
    expected = exact(a.astype(np.longdouble) * 1, b.astype(np.longdouble) * 1)
    assert_within_four_units(of_two(name, a, b), expected)


def test_remainders_are_exact_where_the_quotient_rounds_up():
    random = np.random.default_rng(0)
    b = random.uniform(1, 2, 20_000)
    a = b * np.floor(2 ** random.uniform(0, 54, len(b)))
    assert_same_bits(of_two("arith.remf", a, b), np.fmod(a, b))


def test_powers_in_f64_hold_up_to_the_ends_of_the_range():
    """There, the error of the logarithm counts 700 times."""
    random = np.random.default_rng(0)
    x = random.uniform(0.5, 2, 50_000)
    y = random.uniform(-745, 709, len(x)) / np.log(x)
    assert_within_four_units(of_two("math.powf", x, y), np.power(x.astype(np.longdouble), y))


def test_whole_powers_that_fit_in_f64_are_exact():
    pairs = [(x, y) for x, y in product(range(-99, 100), range(54)) if abs(x**y) <= 2**53]
    found = of_two("math.powf", *np.array(pairs, np.float64).T.copy())
    assert found.tolist() == [x**y for x, y in pairs]


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_next_to_multiples_of_a_right_angle(name):
    type, turns = "tensor<?xf64>", np.floor(2 ** np.random.default_rng(0).uniform(0, 31, 20_000))
    x = turns * (np.pi / 2)
    found = call(function({"x": type}, type, f"%r = math.{name} %x : {type}"), x)
    assert_within_four_units(found, getattr(np, name)(x.astype(np.longdouble)))


@pytest.mark.parametrize("element", ["bf16", "f32", "f64"])
def test_gathers_near_and_far(element, processor):
    """Those within a few vectors are loads and permutations, in any order of the lanes."""
    table, places = f"tensor<?x{element}>", "tensor<?xi64>"
    body = f"""%r = linalg.map ins(%i : {places}) outs(%o : {table}) (%n: i64, %old: {element}) {{
      %at = arith.index_cast %n : i64 to index
      %e = tensor.extract %t[%at] : {table}
      linalg.yield %e : {element}
    }}"""
    program = backend.compile(function({"t": table, "i": places, "o": table}, table, body), 1)
    random = np.random.default_rng(0)
    x = random.standard_normal(300).astype(DTYPES[element])
    for reach, count in product([1, 7, 16, 17, 33, 64, 65, 130, 300], [1, 15, 203]):
        for i in (random.integers(reach, size=count), 299 - np.arange(count) * reach // count):
            assert_same_bits(program([x, i, x[:count]])[0], x[i])


def test_bits_depend_on_neither_tiles_nor_threads():
    text = BLOCK.replace("512", "131")
    inputs = [each / 8 for each in arguments_for(entry_function(load(text), None), [], {}, 0)]
    whole = call(load(text), *inputs, threads=1)
    for budget, threads in ((40_000, 5), (300_000, 2)):
        module, _ = optimized(
            text, f"convert-tensor-to-tile,tile-pipeline{{budget={budget} loops=true}}"
        )
        assert_same_bits(call(module, *inputs, threads=threads), whole)


def test_a_relu_after_a_bias_keeps_nans_and_gives_no_negative_zero(processor):
    matrix, row = "tensor<6x6xf32>", "tensor<6xf32>"
    body = f"""%s = tile.add %x, %bias : ({matrix}, {row}) -> {matrix}
      %r = tile.relu %s : ({matrix}) -> {matrix}"""
    bias = np.array([-0.0, 0.0, -1.5, 2, np.nan, -np.inf], np.float32)
    x = np.repeat(bias[:, None], 6, 1)
    found = call(function({"x": matrix, "bias": row}, matrix, body), x, bias)
    assert np.array_equal(found, np.maximum(x + bias, 0), equal_nan=True)
    assert not np.signbit(found[~np.isnan(found)]).any()


def test_padding_writes_each_element_once():
    module = load("""func.func @main(%x: tensor<5x7xf32>) -> tensor<8x8xf32> {
      %c = arith.constant 3.0 : f32
      %r = tensor.pad %x low[1, 0] high[2, 1] {
      ^bb0(%i: index, %j: index):
        tensor.yield %c : f32
      } : tensor<5x7xf32> to tensor<8x8xf32>
      return %r : tensor<8x8xf32>
    }""")
    x = np.random.default_rng(0).random((5, 7), np.float32)
    assert np.array_equal(call(module, x), np.pad(x, ((1, 2), (0, 1)), constant_values=3))
    writes = generated(to_text(module), AVX2).launches
    assert sum(math.prod(each.sizes) for each in writes) == 8 * 8


def generated(text, processor):
    main = entry_function(load(text), None)
    layouts = [("dense",) * len(each.type.get_shape()) for each in main.args]
    return generate(translate(main, layouts, {}), processor)


@pytest.mark.parametrize(
    ("processor", "instruction"),
    [(AVX2, r"vfmadd\w+ps\s.*%ymm"), (AVX512, r"vfmadd\w+ps\s.*%zmm"), (NEON, r"fmla\s+v\d+\.4s")],
    ids=["avx2", "avx512", "neon"],
)
def test_code_for_each_processor(processor, instruction):
    assembly = processor.machine_code(generated(BLOCK, processor).module, as_text=True)
    register_tile = assembly[assembly.index("tile.f32.") :]
    assert (
        len(re.findall(instruction, register_tile)) >= processor.tile_rows * processor.tile_vectors
    )


def test_a_chain_is_one_kernel_equal_ones_are_compiled_once_and_unused_work_is_dropped():
    type = "tensor<64x64xf32>"
    layer = """%p{1} = tile.matmul %x{0}, %w : (T, T) -> T
    %unused{1} = tile.sin %p{1} : (T) -> T
    %e{1} = tile.tanh %p{1} : (T) -> T
    %x{1} = tile.add %e{1}, %w : (T, T) -> T"""
    body = "\n".join(layer.format(i, i + 1) for i in range(5)).replace("T", type)
    text = f"func.func @main(%x0: {type}, %w: {type}) -> {type} {{\n{body}\nreturn %x5 : {type}\n}}"
    host = generated(text, AVX2)
    assert len(host.kernels) == 1 and "sin" not in str(host.module)
