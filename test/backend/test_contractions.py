"""Kernels keep their element types and know their contractions, apart from any code generator."""

import subprocess
import sys

import pytest

from support.checks import load
from tiledialect.analysis.calls import entry_function
from tiledialect.backend.kernels.contractions import contraction_in
from tiledialect.backend.kernels.normal_form import launch_of
from tiledialect.backend.kernels.pruning import prune
from tiledialect.backend.kernels.translation.function import translate

WITHOUT_LLVM = '''
import sys
from tiledialect.analysis.calls import entry_function
from tiledialect.backend.kernels.contractions import contraction_in
from tiledialect.backend.kernels.normal_form import launch_of
from tiledialect.backend.kernels.translation.function import translate
from tiledialect.text import parse

module = parse("""
func.func @main(%a: tensor<2x8x32xbf16>, %b: tensor<2x32x16xbf16>) -> tensor<2x8x16xbf16> {
  %r = tile.matmul %a, %b : (tensor<2x8x32xbf16>, tensor<2x32x16xbf16>) -> tensor<2x8x16xbf16>
  return %r : tensor<2x8x16xbf16>
}""")
(write,) = translate(entry_function(module, None), [("dense",) * 3] * 2, {}).body
kernel = launch_of(write).kernel
found = contraction_in(kernel.term)
print(kernel.sizes, found.batch, found.m, found.n, found.k)
print(*found.input_types, found.accumulator_type, kernel.term.type, "llvmlite" in sys.modules)
'''


def test_a_bf16_matmul_has_its_types_and_groups_without_llvmlite():
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_LLVM], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == [
        "(2, 8, 16) (0,) (1,) (2,) (-1,)",
        "bf16 bf16 f32 bf16 False",
    ]


def contraction(types, body):
    arguments = ", ".join(
        f"%{name}: tensor<{each}>" for name, each in zip("abc", types, strict=True)
    )
    for name, each in zip("ABC", types, strict=True):
        body = body.replace(name, f"tensor<{each}>")
    result = f"tensor<{types[-1]}>"
    main = entry_function(
        load(f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"), None
    )
    function = translate(main, [("dense",) * each.count("x") for each in types], {})
    prune(function)
    return contraction_in(launch_of(function.body[-1]).kernel.term)


@pytest.mark.parametrize(
    ("narrow", "wide"), [("i8", "i32"), ("f16", "f32"), ("f8E4M3FN", "f32"), ("bf16", "f64")]
)
def test_a_convolution_is_a_contraction(narrow, wide):
    types = f"2x3x9x9x{narrow}", f"4x3x2x2x{narrow}", f"2x4x8x8x{wide}"
    found = contraction(types, "%r = linalg.conv_2d_nchw_fchw ins(%a, %b : A, B) outs(%c : C) -> C")
    assert (found.batch, found.m, found.n, found.k) == ((), (0, 2, 3), (1,), (-1, -2, -3))
    assert (*found.input_types, found.accumulator_type) == (narrow, narrow, wide)


def test_our_matmul_keeps_inputs_of_8_bits():
    types = "4x8xf8E5M2", "8x2xf8E5M2", "4x2xf32"
    found = contraction(types, "%r = tile.matmul %a, %b : (A, B) -> C")
    assert (*found.input_types, found.accumulator_type) == ("f8E5M2", "f8E5M2", "f32")


def test_a_product_that_another_op_has_rounded_is_not_fused():
    body = """%p = tile.mul %a, %b : (A, B) -> A
    %r = tile.reduce_sum %p {axes = array<i64: 1>} : (A) -> C"""
    found = contraction(("4x8xf32", "4x8xf32", "4xf32"), body)
    assert found.batch == (0,) and not found.fold.is_fused


def test_a_maximum_is_no_contraction():
    body = "%r = tile.reduce_max %a {axes = array<i64: 1>} : (A) -> C"
    assert contraction(("4x8xf32", "4x8xf32", "4xf32"), body) is None
